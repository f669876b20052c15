from eager._core.value cimport Value

# Whether a value can use this ndarray's memory as it is.
cpdef bint shareable(object array) except -1

# A value on an ndarray's own memory, or on a native copy if that cannot be shared.
cpdef Value borrow(object array)
cdef Value from_numpy_scalar(object scalar)

# Whatever NumPy makes of `data`, which holds no tensor.
cdef Value from_python(object data, object dtype)
cdef int refuse_mask(object array) except -1

# An ndarray on a dense value's memory. While it lives, the storage counts as shared.
cdef object export(Value value, bint writable)

# A read-only ndarray on a dense value's memory, for use within one call.
cpdef object peek(Value value)

cpdef Value concrete(Value value)
cpdef Value plain(Value value, str action)
