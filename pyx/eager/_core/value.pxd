cimport cython
from cpython.object cimport PyObject

from eager._core.layout cimport itemsize
from eager._core.storage cimport Storage


cdef enum:
    STRONG = 0
    WEAK = 1        # a Python number: it takes the other operand's precision
    HUGE = 2        # a Python int past 64 bits, held as a double

# Where a host value came from, which decides whether it may meet a value on a device.
cdef enum:
    UNMARKED = 0
    FROM_TENSOR = 1    # a tensor: it may not
    FROM_NDARRAY = 2       # what would be an ndarray but for a transform, and what is computed from such values alone


@cython.no_gc
cdef class Value:
    # An array that never changes observably. It is dense if `data` is set, a wrapper if `level` is,
    # and otherwise abstract: a shape and a type.
    cdef char* data             # the first element: storage.data + offset; see device.pxd
    cdef Storage storage
    cdef Py_ssize_t offset      # in bytes
    cdef Py_ssize_t* dims
    cdef Py_ssize_t* strides    # in elements
    cdef readonly Py_ssize_t size
    cdef readonly Py_ssize_t level
    cdef readonly int ndim
    cdef signed char type
    cdef readonly signed char weak      # only on the CPU
    cdef readonly signed char device
    cdef signed char role
    cdef Py_ssize_t room[8]     # holds dims and strides up to four axes
    cdef bytes spill            # and beyond


cdef int reserve_dims(Value value, int ndim) except -1
cdef Value abstract(const Py_ssize_t* dims, int ndim, int type, int device=*)

# Gives `value` the shape, type, device and weakness of `model`, less its first `skip` axes.
cdef int describe_as(Value value, Value model, int skip) except -1

# Give an abstract value fresh storage: in C order, or with axes from slowest to fastest as in `order`.
# Only host memory comes `zeroed`.
cdef int allocate(Value value, bint zeroed=*) except -1
cdef int allocate_ordered(Value value, const int* order) except -1
cdef void stride_order(Value value, int* order) noexcept

# A value on the storage of `base`, `shift` elements further on. The caller fills in dims, strides and size.
cdef Value alias(Value base, int ndim, Py_ssize_t shift)

# A weak value for an exact bool, int, float or complex; otherwise None.
cdef Value from_number(object number)
cdef object item_at(const char* data, int type)

# The bytes that a dense value touches are [low, high).
cdef void extent(Value value, char** low, char** high) noexcept


cdef inline Value at(PyObject** values, Py_ssize_t index):
    return <Value>values[index]


cdef inline bint in_host_memory(Value value) noexcept:
    return <Py_ssize_t>value.data > 0


cdef inline int device_of(PyObject** values, int count) noexcept:
    # Where an operation on these runs: values on the CPU follow the others.
    cdef int device = 0, i
    for i in range(count):
        device |= (<Value>values[i]).device
    return device


cdef inline bint is_contiguous(Value value) noexcept:
    cdef Py_ssize_t expected = 1
    cdef int i
    for i in range(value.ndim - 1, -1, -1):
        if value.dims[i] != 1 and value.strides[i] != expected:
            return value.size == 0
        expected *= value.dims[i]
    return True


cdef inline bint is_broadcast(Value value) noexcept:
    cdef int i
    for i in range(value.ndim):
        if value.strides[i] == 0 and value.dims[i] > 1:
            return value.size != 0
    return False


cdef inline bint is_shared(Value value) noexcept:
    return value.data != NULL and value.storage.sharers != 0


cdef inline bint same_shape(Value first, Value second) noexcept:
    cdef int i
    if first.ndim != second.ndim:
        return False
    for i in range(first.ndim):
        if first.dims[i] != second.dims[i]:
            return False
    return True


cdef inline Py_ssize_t step_along(Value value, int axis) noexcept:
    # The byte stride along a negative axis, which is 0 where the value broadcasts.
    axis += value.ndim
    return 0 if axis < 0 or value.dims[axis] == 1 else value.strides[axis] * itemsize(value.type)
