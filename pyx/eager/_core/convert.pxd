from eager._core.ref cimport Ref
from eager._core.value cimport Value

# The value of a tensor, a number, an ndarray or a nested list of them; None for anything else.
# It may be on shared memory, so it is for use at once.
cdef Value try_operand(object data)

# The same for anything that NumPy can make an array of. Python numbers are weak.
cpdef Value operand(object data)

# A value of its own: strong, retained, and of `dtype` unless that is None.
cdef Value owned_value(object data, object dtype)

# The same on the device that a user named. For None that is where its tensors are, or else the default one.
cdef Value owned_value_on(object data, object dtype, object device)

# `value` as a write to an array of `type` takes it: Python numbers must fit.
cdef Value fitted(Value value, int type)
cpdef Ref as_tensor(object data)
cpdef Ref hold(Value value, bint scalar=*)
