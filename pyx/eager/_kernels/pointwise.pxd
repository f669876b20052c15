cimport cython
from cpython.object cimport PyObject

from eager._core.dispatch cimport Primitive
from eager._core.loops cimport InnerLoop
from eager._core.routine cimport Routine
from eager._core.value cimport Value


@cython.final
cdef class Signature:
    # A pointwise primitive on one combination of operand types.
    cdef Routine routine
    cdef InnerLoop loop
    cdef int result
    cdef bint narrows           # a Python int goes into an integer type, where it may not fit

    cdef int rounded            # a bit for each Python number that becomes bfloat16 first


cdef class Pointwise(Primitive):
    cdef readonly int arity
    cdef readonly bint compares
    cdef public str expression         # in OpenCL C
    cdef object resolve
    cdef list signatures
    cdef public Primitive in_place      # the primitive behind its augmented assignment


cdef Primitive CAST

# The rows of the table that native rules use.
cdef enum:
    ADD, NEGATIVE, SCALE, CONJ

cdef Primitive rule_primitive(int which)

# As a pointwise primitive's parameter: the result is weak if every operand is.
cdef object KEEP_WEAK

cdef Signature signature_of(Pointwise primitive, PyObject** operands)

# Appends one call to a routine and returns its register, which is a new temporary if `target` is -1.
cdef int emit_call(Routine routine, Signature signature, const int* sources, int target) except -1
cdef Value describe_result(Pointwise primitive, Signature signature, PyObject** operands, object params)
cdef int allocate_result(Value result, PyObject** operands, int count) except -1
cdef Value cast(Value value, int type)
cdef Value conjugate(Value value)
cdef Value add(Value first, Value second, bint donate)
cdef int check_fits(Value number, int type) except -1
