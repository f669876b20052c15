"""The sum of squared magnitudes, which is a norm's work in one pass and with no temporary."""

from cpython.object cimport PyObject

from eager._core.dispatch cimport Primitive, expect
from eager._core.launch cimport launch
from eager._core.layout cimport COMPLEX64, FLOAT32, FLOAT64, MAX_DIMS, is_complex
from eager._core.loops cimport cloned_void, real
from eager._core.memory cimport packed_copy
from eager._core.pool cimport MAX_CHUNKS, chunk_start, chunks_for, parallel_for
from eager._core.value cimport Value, abstract, alias, allocate, is_contiguous, stride_order

cdef enum:
    LANES = 32

cdef struct Runs:
    Py_ssize_t rows, length, chunks
    bint single

cdef struct Work:
    Runs runs
    char** data
    double parts[MAX_CHUNKS]    # of a lone row


cdef inline double squares_of(const real* x, Py_ssize_t count) noexcept nogil:
    cdef double lanes[LANES]
    cdef double total = 0
    cdef Py_ssize_t blocks = count // LANES, i, j
    if blocks:
        for j in range(LANES):
            lanes[j] = 0
        for i in range(blocks):
            for j in range(LANES):
                lanes[j] += <double>x[i * LANES + j] * x[i * LANES + j]
        for j in range(LANES):
            total += lanes[j]
    for i in range(blocks * LANES, count):
        total += <double>x[i] * x[i]
    return total


cdef cloned_void add_squares(Work* work, Py_ssize_t start, Py_ssize_t count, double* total) noexcept nogil:
    if work.runs.single:
        total[0] += squares_of(<float*>work.data[0] + start, count)
    else:
        total[0] += squares_of(<double*>work.data[0] + start, count)


cdef inline void store(Work* work, Py_ssize_t row, double total) noexcept nogil:
    if work.runs.single:
        (<float*>work.data[1])[row] = total
    else:
        (<double*>work.data[1])[row] = total


cdef int sum_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Work* work = <Work*>context
    cdef Py_ssize_t whole = work.runs.length if work.runs.rows == 1 else work.runs.rows, row
    cdef Py_ssize_t start = chunk_start(whole, work.runs.chunks, chunk)
    cdef Py_ssize_t end = chunk_start(whole, work.runs.chunks, chunk + 1)
    cdef double total
    work.parts[chunk] = 0
    if work.runs.rows == 1:
        add_squares(work, start, end - start, &work.parts[chunk])
        return 0
    for row in range(start, end):
        total = 0
        add_squares(work, row * work.runs.length, work.runs.length, &total)
        store(work, row, total)
    return 0


cdef int sum_runs(void* config, char** data) except -1 nogil:
    cdef Work work
    cdef Py_ssize_t chunk
    work.runs, work.data = (<Runs*>config)[0], data
    parallel_for(sum_chunk, &work, work.runs.chunks)
    if work.runs.rows == 1:
        for chunk in range(1, work.runs.chunks):
            work.parts[0] += work.parts[chunk]
        store(&work, 0, work.parts[0])
    return 0


cdef Value in_memory_order(Value x, int lead):
    # The order of the summed axes is free, so a transposed matrix needs no copy.
    cdef int order[MAX_DIMS]
    cdef Value turned = alias(x, x.ndim, 0)
    cdef int filled = lead, i
    turned.size = x.size
    stride_order(x, order)
    for i in range(x.ndim):
        if i < lead:
            turned.dims[i], turned.strides[i] = x.dims[i], x.strides[i]
        if order[i] >= lead:
            turned.dims[filled], turned.strides[filled] = x.dims[order[i]], x.strides[order[i]]
            filled += 1
    return turned


cdef class SumOfSquares(Primitive):
    """Over as many last axes as its parameter says, on the CPU, and accumulated in double precision."""

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 1, 1)
        cdef Value x = <Value>operands[0]
        cdef int summed = params
        if x.type < FLOAT32 or x.device or not 0 <= summed <= x.ndim:
            raise TypeError(f"{self.name} cannot take {summed} axes of {x!r}")
        return abstract(x.dims, x.ndim - summed, FLOAT32 if x.type in (FLOAT32, COMPLEX64) else FLOAT64)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[2]
        cdef Runs runs
        cdef Value result = self.deduce(operands, count, params), x = <Value>operands[0]
        allocate(result)
        if result.size == 0:
            return result
        if not is_contiguous(x):
            x = in_memory_order(x, result.ndim)
            if not is_contiguous(x):
                x = packed_copy(x, x.type)
        runs.rows, runs.length = result.size, x.size // result.size * (2 if is_complex(x.type) else 1)
        runs.chunks, runs.single = chunks_for(x.size), result.type == FLOAT32
        places[0], places[1] = <PyObject*>x, <PyObject*>result
        launch(sum_runs, &runs, sizeof(runs), places, 2, x.size)
        return result
