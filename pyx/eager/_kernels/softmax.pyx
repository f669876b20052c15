"""The softmax of rows of float32, and its gradient, a row at a time while it is in the cache."""

from cpython.object cimport PyObject
from libc.math cimport INFINITY

from eager._core.dispatch cimport DATA, NOTHING, RESULT, Primitive
from eager._core.launch cimport launch
from eager._core.layout cimport FLOAT32
from eager._core.loops cimport cloned_void
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.value cimport Value, in_host_memory, is_contiguous, same_shape

cdef extern from "floats.h" nogil:
    float eager_times_exp(float, float, float)
    int eager_bits(float)
    float eager_from_bits(int)

cdef enum:
    LANES = 16
    PIECE = 256     # elements that are added up in float, before they join a total in double

cdef struct Rows:
    Py_ssize_t count, length, chunks
    bint gradient, masked

cdef struct Job:
    Rows* rows
    float** data    # the result, the logits or the softmax, and the cotangent


cdef inline float largest(const float* x, Py_ssize_t count) noexcept nogil:
    # By integers that are in the same order, whose maximum the compiler may regroup. A NaN spoils the sum anyway.
    cdef int top = -0x7fffffff - 1, bits
    cdef Py_ssize_t i
    for i in range(count):
        bits = eager_bits(x[i])
        top = max(top, bits ^ (bits >> 31 & 0x7fffffff))
    return eager_from_bits(top ^ (top >> 31 & 0x7fffffff))


cdef inline float total(const float* x, Py_ssize_t count) noexcept nogil:
    cdef float lanes[LANES]
    cdef double found = 0
    cdef Py_ssize_t blocks, block, i, k
    while count >= LANES:
        blocks = min(count, PIECE) // LANES
        for k in range(LANES):
            lanes[k] = x[k]
        for block in range(1, blocks):
            for k in range(LANES):
                lanes[k] += x[block * LANES + k]
        for k in range(4):
            found += (lanes[k] + lanes[k + 8]) + (lanes[k + 4] + lanes[k + 12])
        x, count = x + blocks * LANES, count - blocks * LANES
    for i in range(count):
        found += x[i]
    return found


cdef inline float scaled(float first, float second) noexcept nogil:
    # Zero beats NaN, as in every other derivative.
    cdef float product = first * second
    return <float>0 if (first == 0) | (second == 0) else product


cdef cloned_void run_rows(Rows* r, float** data, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t length = r.length, row, i
    cdef float* out
    cdef float* x
    cdef float* cotangent
    cdef float common
    cdef bint blank
    for row in range(start, stop):
        out, x, cotangent = data[0] + row * length, data[1] + row * length, data[2] + row * length
        if r.gradient:
            for i in range(length):
                out[i] = scaled(x[i], cotangent[i])
            common = total(out, length)
            for i in range(length):
                out[i] = scaled(x[i], cotangent[i] - common)
        else:
            common = largest(x, length)
            blank = r.masked and common == -INFINITY
            common = 0 if blank else common
            for i in range(length):
                out[i] = eager_times_exp(1, x[i] - common, -0.0)
            common = <float>1 / (total(out, length) + blank)
            for i in range(length):
                out[i] *= common


cdef int run_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Rows* r = (<Job*>context).rows
    run_rows(r, (<Job*>context).data, chunk_start(r.count, r.chunks, chunk), chunk_start(r.count, r.chunks, chunk + 1))
    return 0


cdef int run_all(void* config, char** data) except -1 nogil:
    cdef Job job = Job(<Rows*>config, <float**>data)
    return parallel_for(run_chunk, &job, job.rows.chunks)


def softmax_into(bint masked, Value out not None, Value x not None, Value cotangent=None):
    """Along the last axis. With a ``cotangent``, ``x`` is the softmax and ``out`` gets the logits' cotangent.

    If it is ``masked``, a row that is all -inf gives zeros.
    """
    cdef PyObject* places[3]
    cdef Rows r
    cdef Value each
    for i, each in enumerate((out, x, x if cotangent is None else cotangent)):
        if not (in_host_memory(each) and is_contiguous(each) and each.type == FLOAT32 and same_shape(each, out)):
            raise ValueError("a softmax takes float32 values of one shape, on the CPU and in C order")
        places[i] = <PyObject*>each
    if out.size and out.ndim:
        r.length, r.gradient = out.dims[out.ndim - 1], cotangent is not None
        r.masked = masked
        r.count = out.size // r.length
        r.chunks = min(chunks_for(3 * out.size), r.count)
        launch(run_all, &r, sizeof(r), places, 3, out.size)


cdef class FromResult(Primitive):
    """A primitive whose reverse rule needs its result alone."""

    cdef int saves(self, int slot, unsigned long long active) except -1:
        return DATA if slot == RESULT else NOTHING
