cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

cdef extern from "platform.h":
    # As a return type, this compiles the function once for each instruction set.
    ctypedef void cloned_void "EAGER_CLONED void"

cdef struct Pair:
    uint64_t low, high

# Any element, as far as moving it goes.
ctypedef fused word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t
    Pair

ctypedef fused real:
    float
    double

# The types that are common enough for comparing loops of their own.
ctypedef fused ordered:
    float
    double
    uint8_t
    int32_t
    int64_t

ctypedef const Py_ssize_t* Sizes

# NumPy's inner-loop signature: pointers, the count, byte strides and the loop's own data.
ctypedef void (*Loop)(char** args, Sizes count, Sizes steps, void* data) noexcept nogil


@cython.final
cdef class InnerLoop:
    cdef Loop function
    cdef void* data
    cdef object keep            # what `data` points into
    cdef int arity
    cdef int types[4]           # the inputs', then the output's
    cdef int cost               # per element, in cheap operations
    cdef tuple source           # its name and its C expression, or None for a cast
    cdef bint raises            # it may set a Python error, so it runs on the calling thread


cdef InnerLoop new_loop(Loop function, tuple types, int cost)
cpdef InnerLoop ufunc_loop(object ufunc, tuple dtypes)
cdef InnerLoop cast_loop(int source, int target)

cdef void widen_halves(const uint16_t* source, float* target, Py_ssize_t count) noexcept nogil
cdef void narrow_to_halves(const float* source, uint16_t* target, Py_ssize_t count) noexcept nogil

# Copies rows x cols elements of `size` bytes between two strided places.
cdef void copy_tile(
    char* target, Py_ssize_t target_row, Py_ssize_t target_col,
    const char* source, Py_ssize_t source_row, Py_ssize_t source_col,
    Py_ssize_t rows, Py_ssize_t cols, Py_ssize_t size,
) noexcept nogil
