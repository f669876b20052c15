cimport cython
from cpython.object cimport PyObject

from eager._core.loops cimport InnerLoop, Loop
from eager._core.value cimport Value

cdef enum:
    MAX_REGISTERS = 64

cdef struct Step:
    Loop function
    void* data
    int arity
    int size                # of an output element
    int registers[4]        # the inputs', then the output's

cdef struct Code:
    # Registers are numbered: inputs, outputs, the accumulator if there is one, temporaries.
    int inputs
    int operands
    int registers
    int types[MAX_REGISTERS]
    int widest              # the largest element in any register
    int length
    Step* steps
    int cost
    bint raises
    Step fold               # accumulator = fold(accumulator, register), if its function is set
    Step merge              # combines two accumulators


@cython.final
cdef class Routine:
    # Inner loops over registers, run block by block. With no step and no fold it copies its input.
    cdef Code code
    cdef list loops
    cdef int computing              # how many steps come before those that only prepare the fold
    cdef int folded                 # the register that those steps start from
    cdef readonly dict prepared     # for a back end's use
    cdef unsigned long long free    # a bit for each temporary that may be used again

    cdef int temporary(self, int type) except -1
    cdef void release(self, int register) noexcept
    cdef int emit(self, InnerLoop loop, const int* registers) except -1
    cdef int converted(self, int register, int type) except -1
    cdef int fold_with(self, InnerLoop fold, InnerLoop merge, int register) except -1


cdef Routine new_routine(const int* types, int inputs, int operands)

# Runs a routine over the shape of `space`, to which every operand broadcasts, in the memory order of the
# operand numbered `lead`, on the device of `space`.
# An output may be an input, element for element, and must not overlap otherwise.
cdef int sweep(Routine routine, PyObject** operands, Value space, int lead) except -1
