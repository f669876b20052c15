from libc.stdint cimport uint64_t

from eager._core.dispatch cimport Primitive
from eager._core.value cimport Value

cdef Primitive SUM

# A reduction's parameters are (axes, keepdims, dtype), where bit k of `axes` stands for axis -1 - k.
cdef Value sum_over(Value value, uint64_t axes, bint keepdims)
cpdef uint64_t axes_mask(str operation, object axis, int ndim) except? 0
