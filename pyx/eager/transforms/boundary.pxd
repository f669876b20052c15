from eager._core.dispatch cimport ThreadState, Trace
from eager._core.trees cimport Nest
from eager._core.value cimport Value


cdef class Boundary:
    cdef readonly str name
    cdef readonly Trace trace
    cdef public bint saw_tensor
    cdef public object others       # the call's arguments, in which an ndarray could overlap a stand-in's
    cdef public object function     # which could close over one too
    cdef object restore
    cdef object primals             # those of the arguments that are differentiated
    cdef list copies                # the function's containers, as they were at the call
    cdef list originals             # and the caller's, if a dataclass is among them
    cdef list loans
    cdef ThreadState state

    cpdef Value value_of(self, argument)
    cpdef object stand_in(self, argument, Value value, bint write_back, without_axis=*)
    cpdef object copy_of(self, Nest nest, tree, list stand_ins)
    cpdef pass_on_edits(self)
    cdef int leave(self, bint failed) except -1


cpdef bint is_ndarray(leaf) except -1
cpdef bint is_scalar(leaf) except -1
cpdef Value output_value(str name, leaf)
cpdef Value differentiable(str name, Value value)
cpdef Value seed_for(str what, given, Value model)
