from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from eager._core.dispatch cimport Primitive
from eager._core.routine cimport Routine
from eager._core.value cimport Value


cdef class Reduction(Primitive):
    cdef readonly object ufunc
    cdef readonly object identity
    cdef list identities
    cdef list routines

    cdef int accumulator_type(self, int result) noexcept

    # Ends a routine, whose last operand is the accumulator, with this fold of one register.
    cdef int emit_fold(self, Routine routine, int register, int result) except -1

    # Runs such a routine over `space` into the abstract `result`. It fills in the last operand itself.
    cdef int fold(
        self, Routine routine, PyObject** operands, Value space, int lead, uint64_t axes, Value result
    ) except -1


cdef Primitive SUM

# A reduction's parameters are (axes, keepdims, dtype), where bit k of `axes` stands for axis -1 - k.
cdef Value sum_over(Value value, uint64_t axes, bint keepdims)
cpdef uint64_t axes_mask(str operation, object axis, int ndim) except? 0
