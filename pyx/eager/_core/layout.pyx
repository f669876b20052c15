"""Element types, shapes and axes."""

cimport numpy as cnp
from cpython.number cimport PyIndex_Check, PyNumber_AsSsize_t
from cpython.object cimport Py_TYPE, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM

import sys

import numpy as np

cnp.import_array()

DTYPES = [
    name and np.dtype(name) for name in (
        "bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
        None, "float16", "float32", "float64", "complex64", "complex128",
    )
]

cdef enum:
    NUMBERS = 24  # NumPy's built-in type numbers

cdef extern from "Python.h":
    PyTypeObject PyType_Type

cdef dict by_class = {each: np.dtype(each) for each in (bool, int, float, complex)}
cdef int by_number[NUMBERS]
cdef int promotions[TYPE_COUNT][TYPE_COUNT]
cdef int bfloat16_number = -1


cdef int fill_tables() except -1:
    cdef int i, j
    cdef dict types = {dtype: i for i, dtype in enumerate(DTYPES) if dtype is not None}
    by_class.update({dtype.type: dtype for dtype in types})
    for i in range(NUMBERS):
        by_number[i] = -1
    for character in "?bhilqBHILQefdFD":
        by_number[<int>np.dtype(character).num] = types[np.dtype(character)]
    for first, i in types.items():
        for second, j in types.items():
            promotions[i][j] = types[np.promote_types(first, second)]
    for i in range(TYPE_COUNT):     # bfloat16 goes as float16 does, except with float16 itself
        j = BFLOAT16 if i == BFLOAT16 else FLOAT32 if i == FLOAT16 else promotions[<int>FLOAT16][i]
        promotions[<int>BFLOAT16][i] = promotions[i][<int>BFLOAT16] = BFLOAT16 if j == FLOAT16 else j
    return 0


fill_tables()


class Shape(tuple):
    """A tuple that also equals a list of the same numbers."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other):
        return tuple.__eq__(self, tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other):
        return tuple.__ne__(self, tuple(other) if isinstance(other, list) else other)

    def __reduce__(self):
        return tuple, (list(self),)


cdef int type_numbered(int number) noexcept:
    global bfloat16_number
    if 0 <= number < NUMBERS:
        return by_number[number]
    if bfloat16_number < 0 and (scalar := getattr(sys.modules.get("ml_dtypes"), "bfloat16", None)) is not None:
        DTYPES[<int>BFLOAT16] = np.dtype(scalar)
        bfloat16_number = np.dtype(scalar).num
    return BFLOAT16 if 0 <= number == bfloat16_number else -1


cdef int type_of(object dtype) except -1:
    if dtype is None:
        return FLOAT64
    if isinstance(dtype, str) and dtype == "bfloat16":
        from ml_dtypes import bfloat16 as dtype
    if not isinstance(dtype, cnp.dtype):
        dtype = by_class[dtype] if Py_TYPE(dtype) == &PyType_Type and dtype in by_class else np.dtype(dtype)
    cdef int code = type_numbered((<cnp.dtype>dtype).type_num)
    if code < 0:
        raise TypeError(
            f"a tensor cannot hold dtype {dtype}; use bool, an integer type, bfloat16, float16, float32, "
            f"float64, complex64 or complex128"
        )
    return code


def as_dtype(dtype):
    """The native NumPy dtype that ``dtype`` names; TypeError if tensors cannot hold it."""
    return DTYPES[type_of(dtype)]


cdef int promote(int first, int second) except -1:
    return promotions[first][second]


cdef tuple as_tuple(const Py_ssize_t* numbers, int count):
    cdef tuple found = PyTuple_New(count)
    cdef int i
    for i in range(count):
        number = <object>numbers[i]
        Py_INCREF(number)
        PyTuple_SET_ITEM(found, i, number)
    return found


cdef list recent_shapes = [Shape()] * 64


cdef object public_shape(const Py_ssize_t* dims, int ndim):
    # An instance of a subclass of tuple takes several times as long to make as to look up.
    cdef size_t slot = ndim
    cdef int i
    for i in range(ndim):
        slot = slot * 31 + dims[i]
    slot = slot * 0x9E3779B97F4A7C15ULL >> 58
    shape = recent_shapes[slot]
    cdef bint same = PyTuple_GET_SIZE(shape) == ndim
    for i in range(ndim if same else 0):
        same &= <Py_ssize_t><object>PyTuple_GET_ITEM(shape, i) == dims[i]
    if not same:
        shape = recent_shapes[slot] = Shape(as_tuple(dims, ndim))
    return shape


cdef int check_rank(Py_ssize_t ndim) except -1:
    if ndim > MAX_DIMS:
        raise ValueError(f"a tensor has at most {<int>MAX_DIMS} dimensions, and this one would have {ndim}")
    return 0


cdef Py_ssize_t parse_dim(str operation, object dim) except? -1:
    if isinstance(dim, bool) or not PyIndex_Check(dim):
        raise TypeError(f"{operation}: a shape holds integers, not {type(dim).__name__}")
    return PyNumber_AsSsize_t(dim, ValueError)


cdef int parse_dims(str operation, object shape, Py_ssize_t* dims) except -1:
    cdef int count = 0
    if type(shape) is int or (not isinstance(shape, (tuple, list, range)) and not getattr(shape, "ndim", 0)):
        dims[0] = parse_dim(operation, shape)
        return 1
    for dim in shape:
        check_rank(count + 1)
        dims[count] = parse_dim(operation, dim)
        count += 1
    return count


def as_shape(str operation not None, shape):
    """An integer or a sequence of integers as a tuple of ints."""
    cdef Py_ssize_t dims[MAX_DIMS]
    return as_tuple(dims, parse_dims(operation, shape, dims))


cdef Py_ssize_t checked_size(const Py_ssize_t* dims, int ndim, int type) except -1:
    # Empty axes are left out of the check so that strides cannot overflow either.
    cdef Py_ssize_t size = 1, nbytes = itemsize(type)
    cdef int i
    for i in range(ndim):
        if dims[i] < 0:
            raise ValueError(f"negative dimensions are not allowed: {as_tuple(dims, ndim)}")
        if dims[i] and multiply_overflows(nbytes, dims[i], &nbytes):
            raise ValueError(f"a {DTYPES[type]} tensor of shape {as_tuple(dims, ndim)} is too big")
        size *= dims[i]
    return size


cpdef int axis_index(str operation, object axis, int ndim) except -1:
    """``axis`` counted from the left; AxisError if it is out of range."""
    if isinstance(axis, bool) or not PyIndex_Check(axis):
        raise TypeError(f"{operation}: axis must be an integer, not {type(axis).__name__}")
    cdef Py_ssize_t index = PyNumber_AsSsize_t(axis, OverflowError)
    if not -ndim <= index < ndim:
        raise np.exceptions.AxisError(index, ndim, operation)
    return index + ndim if index < 0 else index


cdef bint merge_dims(Py_ssize_t* dims, int ndim, const Py_ssize_t* other, int count) noexcept:
    cdef int i
    dims += ndim - count
    for i in range(count):
        if dims[i] == 1:
            dims[i] = other[i]
        elif other[i] != 1 and other[i] != dims[i]:
            return False
    return True
