# Part of ref.pyx: reading and writing the views that no path can express.

cdef enum:
    FEW = 256   # elements that are not worth remembering


cdef class Link:
    cdef Value counted(self, Value copy):
        self.copied += stored_size(copy)
        return copy

    cdef Value select(self, Primitive primitive, list others, object params):
        return selection(self.counted(<Value?>self.read()), primitive, others, params)

    cdef int update(self, Primitive primitive, list others, object params) except -1:
        self.write(Link.select(self, primitive, others, params))
        return 0


cdef Value selection(Value value, Primitive primitive, list others, object params):
    return view(value, <Path?>params) if primitive is VIEW else apply_list(primitive, [value, *others], params, False)


cdef Py_ssize_t stored_size(Value value) noexcept:
    while value.level:
        value = (<Wrapper>value).inner
    return value.size


cdef Value read_link(Ref root, Primitive primitive, list others, object params):
    # Each read copies, and a tape would keep every copy. To remember one, the link must hold its owner's value, which
    # the next write then has to copy. So it does that once its reads have cost as much.
    cdef Link link = root.origin.link
    cdef Ref owner = owner_of(root)
    cdef Value source, kept
    if link.copied > max(stored_size(owner.value), FEW):
        source, kept = read(owner), link.kept
        if source is link.source:
            return selection(kept, primitive, others, params)
        if link.source is None and not is_shared(source):
            kept = link.read()
            link.source, link.kept = source, kept
            return selection(kept, primitive, others, params)
        forget(link)
    return link.select(primitive, others, params)


cdef void forget(Link link) noexcept:
    link.source = link.kept = None
    link.copied = 0


cdef inline bint is_linked(Ref root) noexcept:
    return root.origin is not None and root.origin.link is not None
