# Part of tape.pyx: which reads and writes go past a stretch of `checkpoint`, whose inputs a write would have to copy.

cdef enum:
    FEW = 8                 # a read is small if it takes at most one element in so many
    SPARE = 16              # reads that one node of a stretch can have before it

cdef Py_ssize_t large = 4096    # elements from which a value is worth the trouble


def bypass_from(Py_ssize_t size):
    """Set the size from which values bypass a stretch, so that tests can do it with small ones. Returns the last."""
    global large
    large, size = size, large
    return size


cdef Py_ssize_t elements_used(Primitive primitive, PyObject** operands, int count, object params) except -2:
    # How many elements of its first operand a read or a write selects, at most all. -1 for any other operation.
    cdef Py_ssize_t dims[2 * MAX_DIMS]
    cdef bint indexed = primitive is GATHER or primitive is SCATTER or primitive is SCATTER_ADD
    if not indexed and primitive is not VIEW and not (primitive.writes and primitive.linear and type(params) is Path):
        return -1
    cdef Value base = <Value>operands[0], index
    cdef Path path = <Path?>(params[0] if indexed else params)
    cdef int first = 2 if primitive.writes else 1, rank = params[1] if indexed else 0, i, k
    cdef int lead = base.ndim - path.rank, rest = path.ndim - (count - first)
    cdef double used = 1
    if lead < 0 or rest < 0 or not 0 <= rank <= MAX_DIMS:
        return -1
    if primitive.writes and (<Value>operands[1]).ndim > lead + rank + rest:
        return -1   # the result is larger than the base
    # The selection's axes before the last `rest`, from the right.
    for k in range(2 * MAX_DIMS):
        dims[k] = base.dims[lead + rank - 1 - k] if rank <= k < lead + rank else 1
    for i in range(first, count):
        index = <Value>operands[i]
        if primitive.writes and index.ndim > lead + rank:
            return -1
        for k in range(index.ndim):
            dims[k] = max(dims[k], index.dims[index.ndim - 1 - k])
    for k in range(2 * MAX_DIMS):
        used *= dims[k]
    for k in range(path.ndim - rest, path.ndim):
        used *= path.dims[k]
    return <Py_ssize_t>used if used < base.size else base.size


cdef Value innermost(Value value):
    while value.level:
        value = (<Wrapper>value).inner
    return value


cdef bint is_reusable(PyObject* value) noexcept:
    # Whether a donated value will be written in place.
    while (<Value>value).level:
        value = <PyObject*>(<Wrapper>value).inner
        if not is_only_owner(value, 1):
            return False
    return (<Value>value).data != NULL and has_private_memory(<Value>value, 1)


cdef bint charge(Value data, double elements) noexcept:
    # Counts elements that are kept in place of an array, unless keeping the array has become the cheaper.
    if elements > (data.storage.nbytes - data.storage.compacted) // itemsize(data.type):
        return False
    data.storage.compacted += <Py_ssize_t>elements * itemsize(data.type)
    return True
