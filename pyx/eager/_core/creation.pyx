"""New tensors in the common case: on the CPU, with nothing recording or sharding. Otherwise each gives None."""

from libc.stdint cimport int64_t

from eager._core.device cimport default_number
from eager._core.dispatch cimport thread_state
from eager._core.layout cimport INT64, MAX_DIMS, axis_index, itemsize, parse_dims, type_of
from eager._core.memory cimport copy_into, packed_copy
from eager._core.path cimport Path
from eager._core.ref cimport Ref, new_root, path_of, read, root_of
from eager._core.shortcuts cimport is_plain_value, is_unobserved
from eager._core.value cimport Value, abstract, alias, allocate, from_number


cdef enum:
    # Between these sizes a recycled buffer is filled. Smaller ones are zeroed at once, and larger ones lazily.
    FEW_BYTES = 1 << 15
    MANY_BYTES = 1 << 20


cdef inline bint is_common(object device) except -1:
    return device is None and is_unobserved() and not default_number() and thread_state().creator is None


cdef Ref made(Value value, object number):
    cdef bint zeroed = number == 0 and not FEW_BYTES <= value.size * itemsize(value.type) < MANY_BYTES
    allocate(value, zeroed)
    if number is not None and not zeroed:
        copy_into(value, from_number(number))
    return new_root(value, False)


def filled(str operation not None, shape, number, dtype, device):
    """A tensor of 0, 1, or for None of whatever its memory holds."""
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int ndim = parse_dims(operation, shape, dims)
    return made(abstract(dims, ndim, type_of(dtype)), number) if is_common(device) else None


def filled_like(x, number, dtype, device):
    """The same with the shape of a plain tensor, and by default its dtype."""
    if not isinstance(x, Ref) or not is_common(device):
        return None
    cdef Ref root = root_of(<Ref>x)
    cdef Path path = path_of(<Ref>x)
    if root.for_ndarray or not is_plain_value(root.value):
        return None
    return made(abstract(path.dims, path.ndim, root.value.type if dtype is None else type_of(dtype)), number)


def counted(start, stop, step, device):
    """``arange`` of Python ints, in int64."""
    cdef Py_ssize_t length, i
    cdef int64_t first, stride
    if not (type(start) is type(stop) is type(step) is int and step and is_common(device)):
        return None
    if max(abs(start), abs(stop), abs(step)) >> 48:
        return None
    length, first, stride = len(range(start, stop, step)), start, step
    cdef Value value = abstract(&length, 1, INT64)
    allocate(value)
    cdef int64_t* numbers = <int64_t*>value.data
    for i in range(length):
        numbers[i] = first + i * stride
    return new_root(value, False)


def repeated(x, count, axis):
    """``repeat`` of a plain tensor by one count."""
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int i
    if not isinstance(x, Ref) or type(count) is not int or not 0 <= count < 1 << 20:
        return None
    if not is_plain_value(root_of(<Ref>x).value):
        return None
    cdef Value value = read(<Ref>x)
    if not is_plain_value(value) or not 0 < value.ndim < MAX_DIMS or value.size >> 40:
        return None
    cdef int last = value.ndim - 1 if axis is None else axis_index("repeat", axis, value.ndim)
    # The copies lie along a new axis after `last`, which the result merges with it.
    cdef Value copies = alias(value, value.ndim + 1, 0)
    for i in range(value.ndim):
        copies.dims[i + (i > last)], copies.strides[i + (i > last)] = value.dims[i], value.strides[i]
        dims[i] = value.dims[i]
    copies.dims[last + 1], copies.strides[last + 1], copies.size = count, 0, value.size * count
    copies = packed_copy(copies, value.type)
    dims[last] *= count
    cdef Value result = alias(copies, 1 if axis is None else value.ndim, 0)
    cdef Py_ssize_t stride = 1
    for i in range(result.ndim - 1, -1, -1):
        result.dims[i], result.strides[i] = copies.size if axis is None else dims[i], stride
        stride *= max(result.dims[i], 1)
    result.size = copies.size
    return new_root(result, False)
