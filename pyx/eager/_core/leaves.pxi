# Part of ref.pyx: what `enable_grad` and `no_grad` do to reads and writes.
# A leaf holds plain data, and only what is read from it is on the tape. So to update one costs what it always does.


@cython.final
cdef class Leaf:
    pass


cpdef Leaf leaf_of(Ref root):
    if root is None:
        raise TypeError("expected a tensor")
    if root.leaf is None:
        root.leaf = Leaf.__new__(Leaf)
    return root.leaf


cpdef bint is_leaf(Ref root) except -1:
    """Whether ``backward()`` gives it a gradient."""
    if root is None or root.root is not None or not is_inexact(root.value.type):
        return False
    if type(root) is not tensor_class and (flag := getattr(root, "__dict__", {}).get("requires_grad")) is not None:
        return flag
    return root.leaf is not None and root.leaf.wanted


def is_recorded(Ref ref not None):
    """Whether it was computed from a leaf while the standing tape recorded."""
    cdef Value value = owner_of(ref).value
    while value.level > STANDING:
        value = (<Wrapper>value).inner
    return value.level == STANDING


def become_root(Ref ref not None):
    """Give a view its elements as its own, if no one could tell. Returns whether it is now a root."""
    cdef Value value
    if ref.root is not None and is_only_owner(<PyObject*>ref.root, 1) and is_direct(ref.root):
        if not is_shared(ref.root.value):
            value = retain(view(ref.root.value, ref.path))
            ref.value, ref.root, ref.path = value, None, None
    return ref.root is None and not is_linked(ref)


cdef inline bint is_tracing(Py_ssize_t level) except -1:
    # Whether this thread records a Block, which it began at that level or before.
    cdef Recorder active = recorder()
    return active is not None and active.tracing and active.level <= level


cdef Value as_read(Ref root, Value value):
    cdef Switch switch = gradient_switch()
    cdef Leaf leaf
    if switch is not None and switch.tape is not None:
        if value.level > STANDING or not is_leaf(root) or is_tracing(dispatch.newest_level):
            return value
        leaf = leaf_of(root)
        value = (<Wrapper>value).inner if value.level == STANDING else retain(value)
        value = switch.tape.as_leaf(value, leaf.node, root)
        leaf.node = (<Wrapper>value).extra
        return value
    if value.level == STANDING:
        return (<Wrapper>value).inner
    if value.data != NULL or not is_stopped(switch, value):
        return value
    return apply1(switch.stop, value, None) if is_differentiated(value) or is_tracing(switch.level) else value


cdef inline bint is_stopped(Switch switch, Value value) noexcept:
    # A transform that began inside `no_grad` has read its arguments there, and is left alone.
    return switch is not None and switch.stop is not None and value.level <= switch.level and is_inexact(value.type)


@cython.final
cdef class Detached(Link):
    # Shows another root's elements as constants, and writes them out of the standing tape's sight.
    cdef Ref target
    cdef Primitive stop

    def read(self):
        with Switch(None, self.stop).opened():
            return read(self.target)

    cdef Value select(self, Primitive primitive, list others, object params):
        with Switch(None, self.stop).opened():
            if primitive is VIEW:
                return read_along(self.target, params)
            return read_through(self.target, primitive, others, params)

    cdef int update(self, Primitive primitive, list others, object params) except -1:
        with unrecorded():
            rewrite(self.target, primitive, others, params)
        return 0


cpdef Ref detached(Ref root, Primitive stop):
    """A root that shares the elements of this one, and through which no gradient flows."""
    if root is None or root.root is not None or stop is None:
        raise TypeError("only a root can be detached")
    cdef Detached link = Detached.__new__(Detached)
    link.target, link.stop = root, stop
    cdef Ref twin = new_linked(link, root, root.value, root.value.type)
    if root.origin is not None:
        twin.origin.strides, twin.origin.interleaved = root.origin.strides, root.origin.interleaved
    twin.for_ndarray = root.for_ndarray
    return twin


cpdef bint is_detached(Ref ref) except -1:
    return ref is not None and is_linked(root_of(ref)) and type(root_of(ref).origin.link) is Detached


cdef Ref root_for_view(Ref root, Switch switch):
    # A view that is taken inside `no_grad` stays a constant afterwards.
    cdef Ref owner = owner_of(root)
    cdef Value value = value_held(in_effect(owner))
    if is_detached(root) or not is_stopped(switch, value):
        return root
    cdef bint is_unknown = lease_of(owner) is not None or (is_tracing(switch.level) and recorder().captures)
    if is_unknown or is_leaf(owner) or is_differentiated(value):
        return detached(root, switch.stop)
    if is_tracing(switch.level):
        recorder().has_rules = True     # so that a derivative of the function comes here again
    return root


cdef Value value_held(Ref root):
    cdef Entry entry = find_entry(root)
    return root.value if entry is None or entry.value is None else entry.value


cdef int prepare_write(Ref root) except -1:
    # Returns whether the write cuts the root's history.
    cdef Switch switch = gradient_switch()
    if switch is not None and switch.tape is not None:
        if is_leaf(root) and not is_tracing(dispatch.newest_level):
            raise RuntimeError(
                "a tensor that requires a gradient cannot be written inside enable_grad. To update it, write it "
                "inside `with eager.no_grad():`; to differentiate the write, write to x.copy()"
            )
        return 0
    cdef bint severs = root.value.level == STANDING and not is_leaf(root)
    if root.value.level == STANDING:
        root.value = (<Wrapper>root.value).inner
    if severs:
        root.value = standing_tape.severed(root.value)
    cdef Value value = value_held(root)
    if value.data == NULL and is_stopped(switch, value):
        if value.level > STANDING and is_differentiated(value):
            raise RuntimeError("a tracked tensor cannot be written inside no_grad; write to the copy x.detach()")
        if is_tracing(switch.level):
            recorder().has_rules = True     # so that a derivative of the function comes here again
    return severs
