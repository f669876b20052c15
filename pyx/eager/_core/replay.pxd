cimport cython
from cpython.object cimport PyObject
from libc.string cimport memcmp

from eager._core.launch cimport Task
from eager._core.value cimport Value

cdef struct Place:
    Py_ssize_t buffer       # 0 for an absolute address, then the inputs, the results and the arenas
    Py_ssize_t offset

cdef struct Call:
    Task task
    void* config
    Place* places
    int count
    int target              # the call that comes next if the task returns 1, or -1
    Py_ssize_t work         # of one trip, if that is an earlier call


@cython.final
cdef class Plan:
    cdef Call* calls
    cdef Place* places      # of every call's operands, end to end
    cdef list inputs        # values with the layouts it was made for
    cdef list models        # the rehearsed results
    cdef Py_ssize_t* homes  # the buffer of each; results that share one number it after the first of them
    cdef list kernels       # (its name for a profile or None, device, the number of calls up to its end, overwrites)
    cdef list keep
    cdef Py_ssize_t length
    cdef list arenas        # (device, bytes)
    cdef bint heavy
    cdef bint logs          # it uses the journal or the stacks
    cdef public object describe     # gives the text for `explain`
    cdef public list origins        # (the first call, the one after the last, the user's line) of what may raise
    cdef Py_ssize_t work            # of a run in which each loop makes one trip
    cdef Plan quicker
    cdef object upgrade             # makes that from the inputs
    cdef Py_ssize_t allowance, patience, overhead
    cdef bint restarts

    cdef bint suits(self, PyObject** inputs) noexcept

    # A result may lie in an input's memory.
    cdef list run(self, PyObject** inputs)
    cdef list replay(self, PyObject** inputs, bint gives_up)


# A task that looks for signals, at most ten times a second.
cdef int poll(void* config, char** data) except -1 nogil

# Names the user's line in the exception that is pending.
cdef void blame_pending(PyObject* line) noexcept with gil


cdef inline bint same_layout(Value first, Value second) noexcept:
    return (
        first.ndim == second.ndim and first.type == second.type and first.device == second.device
        and memcmp(first.dims, second.dims, 2 * first.ndim * sizeof(Py_ssize_t)) == 0
    )
