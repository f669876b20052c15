from eager._core.ref cimport Ref
from eager._core.value cimport Value
from eager._kernels.pointwise cimport Pointwise

cdef Value apply_binary(Pointwise primitive, Value first, Value second, object params)

# `target = primitive(target, data)`, written in place.
cdef int update_with(Ref target, Pointwise primitive, object data, str operation) except -1
