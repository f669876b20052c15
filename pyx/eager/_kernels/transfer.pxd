from eager._core.value cimport Value

# `value`, strong, in this type and on this device.
cdef Value placed(Value value, int type, int device)
