from eager._core.layout cimport MAX_DIMS
from eager._core.loops cimport Loop

cdef enum:
    READ, WRITE, ADD

cdef struct Axis:
    Py_ssize_t length, offsets, base, other    # the length, then three byte strides

cdef struct Move:
    int mode, type, ndim
    Py_ssize_t chunks
    Loop add
    void* add_data
    Axis axes[MAX_DIMS + 1]

# A task for a `Move`. Its operands are the byte offsets, the base, and the array that is read or filled in order.
cdef int move_all(void* config, char** data) except -1 nogil
