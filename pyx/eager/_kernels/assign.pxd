from eager._core.dispatch cimport Primitive
from eager._core.path cimport Path
from eager._core.value cimport Value
from eager._kernels.pointwise cimport Pointwise

cdef Primitive VIEW
cdef Primitive UPDATE
cdef Primitive FULL

# The primitive for `view[...] = operation(view, operand)`.
cdef Primitive in_place(Pointwise operation)
cpdef Primitive accumulator()

cdef Value view(Value value, Path path)
cdef Value broadcast(Value value, const Py_ssize_t* dims, int ndim)
cdef Value reshape(Value value, const Py_ssize_t* dims, int ndim)
cdef Value zero(int type)

# Zeros that take no memory until something is written into them.
cpdef Value zeros_like(Value model)

# Where a kernel writes `result`, which starts out as `base`: in `base` itself if that was donated.
cdef Value writable(Value base, Value result, Path path, bint donate, bint overwritten)

# For reverse rules. Orders a result's `lead` leading axes: first those that an operand with `own` leading axes spans,
# whose number it returns, and then those along which that operand was broadcast.
cdef int own_axes_first(Value operand, int own, Value result, int lead, int* order) noexcept

# `value` with unit axes in front to make `ndim`, and its first `lead` axes in that order.
cdef Value led_by(Value value, int ndim, const int* order, int lead)
