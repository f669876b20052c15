"""A few rows times a large matrix of halves, as in decoding a token. The matrix is widened only in registers."""

from cpython.object cimport PyObject
from libc.string cimport memset

cimport eager._core.pool as pool
from eager._core.launch cimport launch
from eager._core.layout cimport BFLOAT16, FLOAT32, itemsize
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.value cimport abstract, allocate

cdef extern from * nogil:
    """
    #if defined(__x86_64__)
    #include <immintrin.h>
    #endif
    enum { EAGER_SINGLE, EAGER_UPPER, EAGER_HALF };
    #define EAGER_ON_VECTORS "thin.h"
    #include "vectors.h"
    #define eager_use_lines(lanes, ...) EAGER_FOR_LANES(lanes, use_lines)(__VA_ARGS__)
    """
    enum: EAGER_UPPER, EAGER_HALF
    void eager_use_lines(int, bint, int, const char*, ptrdiff_t, int, const float*, ptrdiff_t, float*)

cdef enum:
    MOST_PARTS = 16

cdef struct Product:
    # The matrix is `lines` runs of `length` elements. They are its columns, or if it `adds`, its rows.
    Py_ssize_t rows, lines, length, step, chunks
    int lanes, format
    bint adds

cdef struct Job:
    Product* product
    char** data     # the result, the rows, the matrix, and if it adds, a result for each chunk


cdef int run_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Product* p = (<Job*>context).product
    cdef char** data = (<Job*>context).data
    cdef Py_ssize_t fours = (p.lines + 3) // 4, four, line, row
    cdef float* x = <float*>data[1]
    cdef float* out = <float*>data[3] + chunk * p.rows * p.length if p.adds else <float*>data[0]
    if p.adds:
        memset(out, 0, 4 * p.rows * p.length)
    for four in range(chunk_start(fours, p.chunks, chunk), chunk_start(fours, p.chunks, chunk + 1)):
        line = 4 * four
        for row in range(p.rows):
            eager_use_lines(
                p.lanes, p.adds, p.format, data[2] + line * p.step, p.step, min(p.lines - line, 4),
                x + (row * p.lines + line if p.adds else row * p.length), p.length,
                out + (row * p.length if p.adds else row * p.lines + line),
            )
    return 0


cdef int run_all(void* config, char** data) except -1 nogil:
    cdef Product* p = <Product*>config
    cdef Job job = Job(p, data)
    cdef Py_ssize_t size = p.rows * p.length, chunk, i
    parallel_for(run_chunk, &job, p.chunks)
    if p.adds:
        memset(data[0], 0, 4 * size)
        for chunk in range(p.chunks):
            for i in range(size):
                (<float*>data[0])[i] += (<float*>data[3])[chunk * size + i]
    return 0


cdef int thin_product(Value out, Value rows, Value matrix) except -1:
    cdef PyObject* places[4]
    cdef Product p
    cdef Value parts = out
    cdef Py_ssize_t size
    p.adds = matrix.strides[0] != 1
    p.lines, p.length = matrix.dims[not p.adds], matrix.dims[p.adds]
    p.rows, p.step, p.lanes = rows.dims[0], matrix.strides[not p.adds] * itemsize(matrix.type), pool.lanes
    p.format = EAGER_UPPER if matrix.type == BFLOAT16 else EAGER_HALF
    p.chunks = min(chunks_for(matrix.size), (p.lines + 3) // 4)
    if p.adds:
        p.chunks = min(p.chunks, MOST_PARTS, p.lines // 64 + 1)
        size = p.chunks * out.size
        parts = abstract(&size, 1, FLOAT32)
        allocate(parts)
    places[0], places[1], places[2], places[3] = <PyObject*>out, <PyObject*>rows, <PyObject*>matrix, <PyObject*>parts
    return launch(run_all, &p, sizeof(p), places, 4, matrix.size)
