cimport cython
from cpython.object cimport PyObject
from cpython.slice cimport PySlice_AdjustIndices, PySlice_Unpack

from eager._core.path cimport Path
from eager._core.ref cimport Ref


cdef extern from "Python.h":
    # With no exception class this cannot fail on an int: it saturates.
    Py_ssize_t clamped "PyNumber_AsSsize_t"(PyObject* number, PyObject* exception) noexcept
    bint is_int "PyLong_CheckExact"(PyObject* item) noexcept

    ctypedef struct PySliceObject:
        PyObject* start
        PyObject* stop


@cython.final
@cython.no_gc
cdef class Key:
    # A parsed index. With arrays, the axes that they address come first in `path`.
    cdef Path path
    cdef bint element           # it names one element, with integers alone
    cdef list arrays            # integer and boolean values, or None
    cdef dict windows           # or None. By its place in `arrays`, each slice that has its hidden start there
    cdef int covered            # how many axes they address
    cdef int position           # where NumPy puts the index shape in the result
    cdef bint picks             # every array is a scalar whose number is not known, so the result is a view
    cdef bint ellipsis


cdef Key parse(Path base, object key)

# The key's arrays as integer indices, and the parameters of the gather or scatter that takes those.
cdef list integer_indices(Key key, Ref root)
cdef tuple selection_params(Key key, list indices)

# Whether two keys of hidden scalars and windows hold the very same values.
cdef bint has_same_numbers(Key first, Key second) except -1

# Kept out of line, so that a slice of ints pays for two comparisons and no more.
cdef bint is_unusual_tensor(object bound) noexcept


cdef inline bint may_be_hidden(PyObject* bound) noexcept:
    return bound != <PyObject*>None and not is_int(bound) and is_unusual_tensor(<object>bound)


cdef inline bint is_plain_slice(object item) noexcept:
    # A slice whose bounds are certainly visible.
    return type(item) is slice and not (
        may_be_hidden((<PySliceObject*>item).start) or may_be_hidden((<PySliceObject*>item).stop)
    )


cdef inline Py_ssize_t position_on(object index, Py_ssize_t length, int axis) except -1:
    cdef Py_ssize_t position = clamped(<PyObject*>index, NULL)
    if not -length <= position < length:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {length}")
    return position + length if position < 0 else position


cdef inline int slice_axis(Path path, int index, Path base, int axis, object cut) except -1:
    cdef Py_ssize_t start, stop, step
    PySlice_Unpack(cut, &start, &stop, &step)
    path.copy_axis(index, base, axis)
    path.dims[index] = PySlice_AdjustIndices(base.dims[axis], &start, &stop, step)
    if path.dims[index]:
        path.advance(base, axis, start)
    if path.dims[index] > 1:
        path.step[index] *= step
    return 0
