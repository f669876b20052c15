"""Values: the immutable arrays that rules and kernels compute with."""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.list cimport PyList_GET_ITEM
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from eager._core.device cimport check_holds, device_storage
from eager._core.layout cimport (
    BFLOAT16, BOOL, COMPLEX128, COMPLEX64, DTYPES, FLOAT16, FLOAT32, FLOAT64, INT16, INT32, INT64, INT8, MAX_DIMS,
    UINT16, UINT32, UINT64, UINT8, as_tuple, check_rank, checked_size, itemsize, magnitude, parse_dims, type_of,
)
from eager._core.slabs cimport use_slabs
from eager._core.storage cimport new_storage

from struct import pack, unpack

# Name to elementwise function. The elementwise table fills it, so that rules can use operators.
operators = {}

cdef list recent_floats = [None] * 64


@cython.no_gc
cdef class Value:
    """An immutable array, or only the shape and dtype of one."""

    @property
    def shape(self):
        return as_tuple(self.dims, self.ndim)

    @property
    def dtype(self):
        return DTYPES[self.type]

    @property
    def steps(self):
        """The strides of a dense value, in elements."""
        return as_tuple(self.strides, self.ndim)

    def __repr__(self):
        return f"<{type(self).__name__} {self.dtype.name}{list(self.shape)}>"

    def __bool__(self):
        raise TypeError("a rule cannot branch on a value; use where")

    def __neg__(self):
        return operators["negative"](self)

    def __add__(self, other):
        return operators["add"](self, other)

    def __radd__(self, other):
        return operators["add"](other, self)

    def __sub__(self, other):
        return operators["subtract"](self, other)

    def __rsub__(self, other):
        return operators["subtract"](other, self)

    def __mul__(self, other):
        return operators["multiply"](self, other)

    def __rmul__(self, other):
        return operators["multiply"](other, self)

    def __truediv__(self, other):
        return operators["divide"](self, other)

    def __rtruediv__(self, other):
        return operators["divide"](other, self)

    def __pow__(self, other, modulus):
        return operators["pow"](self, other)


use_slabs(Value)


cdef int reserve_dims(Value value, int ndim) except -1:
    if ndim <= 4:
        value.dims = value.room
    else:
        check_rank(ndim)
        value.spill = PyBytes_FromStringAndSize(NULL, 2 * ndim * sizeof(Py_ssize_t))
        value.dims = <Py_ssize_t*><char*>value.spill
    value.strides = value.dims + ndim
    value.ndim = ndim
    return 0


cdef Value abstract(const Py_ssize_t* dims, int ndim, int type, int device=0):
    cdef Value value = Value.__new__(Value)
    cdef int i
    reserve_dims(value, ndim)
    for i in range(ndim):
        value.dims[i] = dims[i]
    value.type = type
    value.device = device
    value.size = checked_size(dims, ndim, type)
    return value


def spec(shape, dtype, int device=0):
    """An abstract value: a shape, a dtype and a device with no data."""
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int ndim = parse_dims("spec", shape, dims)
    return abstract(dims, ndim, type_of(dtype), device)


def spec_like(Value model not None):
    """An abstract value with the shape, dtype, device and weakness of ``model``."""
    cdef Value value = Value.__new__(Value)
    describe_as(value, model, 0)
    return value


cdef int describe_as(Value value, Value model, int skip) except -1:
    cdef int i
    reserve_dims(value, model.ndim - skip)
    value.size = 1
    for i in range(value.ndim):
        value.dims[i] = model.dims[i + skip]
        value.size *= value.dims[i]
    value.type = model.type
    value.weak = model.weak
    value.device = model.device
    return 0


cdef int allocate(Value value, bint zeroed=False) except -1:
    cdef Py_ssize_t stride = 1
    cdef int i
    for i in range(value.ndim - 1, -1, -1):
        value.strides[i] = stride
        if value.dims[i]:
            stride *= value.dims[i]
    if value.device:
        check_holds(value.device, value.type)
        value.storage = device_storage(value.device, value.size * itemsize(value.type))
    else:
        value.storage = new_storage(value.size * itemsize(value.type), zeroed)
    value.data = value.storage.data
    return 0


cdef int allocate_ordered(Value value, const int* order) except -1:
    cdef Py_ssize_t stride = 1
    cdef int i
    allocate(value)
    if value.size:
        for i in range(value.ndim - 1, -1, -1):
            value.strides[order[i]] = stride
            stride *= value.dims[order[i]]
    return 0


cdef void stride_order(Value value, int* order) noexcept:
    # A stable sort in which broadcast and unit axes, whose strides say nothing, keep their places.
    cdef int places[MAX_DIMS]
    cdef int count = 0, i, j
    for i in range(value.ndim):
        order[i] = i
        if value.dims[i] > 1 and value.strides[i]:
            places[count] = i
            j = count
            while j and magnitude(value.strides[order[places[j - 1]]]) < magnitude(value.strides[i]):
                order[places[j]] = order[places[j - 1]]
                j -= 1
            order[places[j]] = i
            count += 1


cdef Value alias(Value base, int ndim, Py_ssize_t shift):
    cdef Value value = Value.__new__(Value)
    reserve_dims(value, ndim)
    shift *= itemsize(base.type)
    value.type = base.type
    value.device = base.device
    value.storage = base.storage
    value.offset = base.offset + shift
    value.data = base.data + shift
    return value


cdef inline Value weak_scalar(int type):
    cdef Value value = Value.__new__(Value)
    value.dims = value.strides = value.room
    value.size = 1
    value.type = type
    value.weak = WEAK
    value.storage = Storage.__new__(Storage)    # real even in a rehearsal, since no kernel fills it
    value.storage.nbytes = itemsize(type)
    value.data = value.storage.data = <char*>value.storage.payload
    return value


cdef Value from_float(double number):
    # A program uses the same few constants over and over, and a tape would keep a copy for each use.
    cdef uint64_t bits = (<uint64_t*>&number)[0]
    cdef Py_ssize_t slot = bits * 0x9E3779B97F4A7C15ULL >> 58
    cdef Value value = <Value>PyList_GET_ITEM(recent_floats, slot)
    if value is None or (<uint64_t*>value.data)[0] != bits:
        value = recent_floats[slot] = weak_scalar(FLOAT64)
        (<double*>value.data)[0] = number
    return value


cdef Value from_number(object number):
    cdef Value value = None
    cdef int overflow
    cdef int64_t integer
    if type(number) is float:
        return from_float(number)
    elif type(number) is int:
        integer = PyLong_AsLongLongAndOverflow(number, &overflow)
        if not overflow:
            value = weak_scalar(INT64)
            (<int64_t*>value.data)[0] = integer
        elif overflow > 0 and number.bit_length() == 64:
            value = weak_scalar(UINT64)
            (<uint64_t*>value.data)[0] = number
        else:
            value = weak_scalar(FLOAT64)
            (<double*>value.data)[0] = number
            value.weak = HUGE
    elif type(number) is bool:
        value = weak_scalar(BOOL)
        value.data[0] = number is True
    elif type(number) is complex:
        value = weak_scalar(COMPLEX128)
        (<double*>value.data)[0] = number.real
        (<double*>value.data)[1] = number.imag
    return value


cdef object item_at(const char* data, int type):
    if type == FLOAT64:
        return (<double*>data)[0]
    if type == FLOAT32:
        return (<float*>data)[0]
    if type == INT64:
        return (<int64_t*>data)[0]
    if type == BOOL:
        return data[0] != 0
    if type == INT32:
        return (<int32_t*>data)[0]
    if type == INT16:
        return (<int16_t*>data)[0]
    if type == INT8:
        return (<int8_t*>data)[0]
    if type == UINT64:
        return (<uint64_t*>data)[0]
    if type == UINT32:
        return (<uint32_t*>data)[0]
    if type == UINT16:
        return (<uint16_t*>data)[0]
    if type == UINT8:
        return (<uint8_t*>data)[0]
    if type == BFLOAT16:
        return unpack("=f", pack("=I", <uint32_t>(<uint16_t*>data)[0] << 16))[0]
    if type == FLOAT16:
        return unpack("=e", data[:2])[0]
    if type == COMPLEX64:
        return complex((<float*>data)[0], (<float*>data)[1])
    return complex((<double*>data)[0], (<double*>data)[1])


cdef void extent(Value value, char** low, char** high) noexcept:
    cdef Py_ssize_t reach
    cdef int i
    low[0] = high[0] = value.data
    if value.size == 0:
        return
    high[0] += itemsize(value.type)
    for i in range(value.ndim):
        reach = (value.dims[i] - 1) * value.strides[i] * itemsize(value.type)
        if reach < 0:
            low[0] += reach
        else:
            high[0] += reach
