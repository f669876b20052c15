# Element types, shapes and axes.

cdef extern from *:
    """
    static const unsigned char eager_itemsizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
    #define eager_itemsize(type) ((Py_ssize_t)eager_itemsizes[type])
    """
    Py_ssize_t itemsize "eager_itemsize"(int type) noexcept nogil
    bint multiply_overflows "__builtin_mul_overflow"(Py_ssize_t, Py_ssize_t, Py_ssize_t*) noexcept nogil

cdef enum:
    MAX_DIMS = 64

cdef enum:
    BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64
    BFLOAT16, FLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128
    TYPE_COUNT


cdef inline bint is_integer(int type) noexcept nogil:
    return INT8 <= type <= UINT64


cdef inline bint is_inexact(int type) noexcept nogil:
    return type >= BFLOAT16


cdef inline bint is_half(int type) noexcept nogil:
    return BFLOAT16 <= type <= FLOAT16


cdef inline bint is_complex(int type) noexcept nogil:
    return type >= COMPLEX64


cdef inline Py_ssize_t magnitude(Py_ssize_t n) noexcept nogil:
    return -n if n < 0 else n


# bfloat16's is None until a program has that dtype, since ml_dtypes takes longer to import than all of eager.
cdef list DTYPES

# The type with NumPy's type number, or -1 if tensors cannot hold it.
cdef int type_numbered(int number) noexcept
cdef int type_of(object dtype) except -1
cdef int promote(int first, int second) except -1

cdef tuple as_tuple(const Py_ssize_t* numbers, int count)
cdef object public_shape(const Py_ssize_t* dims, int ndim)

# Reads an integer or a sequence of them into `dims` and returns the count.
cdef int parse_dims(str operation, object shape, Py_ssize_t* dims) except -1
cdef int check_rank(Py_ssize_t ndim) except -1
cdef Py_ssize_t checked_size(const Py_ssize_t* dims, int ndim, int type) except -1
cpdef int axis_index(str operation, object axis, int ndim) except -1

# Broadcasts `other` into the `ndim` entries of `dims`, aligned on the right; false on a mismatch.
cdef bint merge_dims(Py_ssize_t* dims, int ndim, const Py_ssize_t* other, int count) noexcept
