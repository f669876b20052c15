"""The cross-entropy of rows of logits with one label each, and its gradient, a cache-sized block at a time."""

from cpython.object cimport PyObject
from libc.math cimport log
from libc.stdint cimport int64_t, uint64_t

from eager._core.dispatch cimport Primitive, expect
from eager._core.launch cimport launch
from eager._core.layout cimport FLOAT32, FLOAT64, INT64, MAX_DIMS, check_rank, merge_dims
from eager._core.loops cimport InnerLoop, Loop, cloned_void, real, ufunc_loop
from eager._core.memory cimport copy_into
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.value cimport Value, abstract, allocate, at, device_of, is_contiguous, same_shape

import numpy as np

cdef enum:
    BLOCK = 4096    # elements, or one row if that is longer
    LANES = 16

cdef struct Rows:
    Py_ssize_t count, classes, chunks
    bint doubles, gradient
    Loop exp
    void* exp_data

cdef struct Job:
    Rows* rows
    char** data     # logits, labels, each row's loss or cotangent, and room for the powers or the gradient

cdef list EXP = [ufunc_loop(np.exp, (np.dtype(name),) * 2) for name in ("f4", "f8")]


cdef inline real largest(const real* x, Py_ssize_t count) noexcept nogil:
    # It may pass over a NaN, which the sum of the powers then brings back.
    cdef real lanes[LANES]
    cdef real top = x[0]
    cdef Py_ssize_t whole = count // LANES, i, j
    if whole:
        for j in range(LANES):
            lanes[j] = top
        for i in range(whole):
            for j in range(LANES):
                lanes[j] = max(lanes[j], x[i * LANES + j])
        for j in range(LANES):
            top = max(top, lanes[j])
    for i in range(whole * LANES, count):
        top = max(top, x[i])
    return top


cdef inline double total(const real* x, Py_ssize_t count) noexcept nogil:
    cdef double lanes[LANES]
    cdef double found = 0
    cdef Py_ssize_t whole = count // LANES, i, j
    if whole:
        for j in range(LANES):
            lanes[j] = 0
        for i in range(whole):
            for j in range(LANES):
                lanes[j] += x[i * LANES + j]
        for j in range(LANES):
            found += lanes[j]
    for i in range(whole * LANES, count):
        found += x[i]
    return found


cdef inline void run_block(
    Rows* r, const real* logits, const int64_t* labels, real* each, real* powers, Py_ssize_t count
) noexcept nogil:
    cdef Py_ssize_t width = r.classes, size = count * width, row, j
    cdef Py_ssize_t[2] steps = [sizeof(real), sizeof(real)]
    cdef char* places[2]
    cdef real top, factor
    cdef real* line
    for row in range(count):
        top = largest(logits + row * width, width)
        for j in range(row * width, (row + 1) * width):
            powers[j] = logits[j] - top
        if not r.gradient:
            each[row] = powers[row * width + labels[row]]
    places[0] = places[1] = <char*>powers
    r.exp(places, &size, steps, r.exp_data)
    for row in range(count):
        line = powers + row * width
        if r.gradient:
            factor = <real>(each[row] / total(line, width))
            for j in range(width):
                line[j] *= factor
            line[labels[row]] -= each[row]
        else:
            each[row] = <real>(log(total(line, width)) - each[row])


cdef cloned_void run_rows(Rows* r, char** data, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t row = start, count, first, room
    cdef int64_t* labels = <int64_t*>data[1]
    while row < stop:
        count, first = min(max(BLOCK // r.classes, 1), stop - row), row * r.classes
        room = first if r.gradient else start * r.classes
        if r.doubles:
            run_block(r, <double*>data[0] + first, labels + row, <double*>data[2] + row, <double*>data[3] + room, count)
        else:
            run_block(r, <float*>data[0] + first, labels + row, <float*>data[2] + row, <float*>data[3] + room, count)
        row += count


cdef int run_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Rows* r = (<Job*>context).rows
    run_rows(r, (<Job*>context).data, chunk_start(r.count, r.chunks, chunk), chunk_start(r.count, r.chunks, chunk + 1))
    return 0


cdef int run_all(void* config, char** data) except -1 nogil:
    cdef Job job = Job(<Rows*>config, data)
    cdef Py_ssize_t row
    for row in range(job.rows.count):
        if (<uint64_t*>data[1])[row] >= <uint64_t>job.rows.classes:
            with gil:
                raise IndexError(f"cross_entropy: labels must be from 0 to {job.rows.classes - 1}")
    return parallel_for(run_chunk, &job, job.rows.chunks)


cdef Value laid_out(Value x, const Py_ssize_t* dims, int ndim, int type):
    cdef Value packed = abstract(dims, ndim, type)
    if x.type == type and same_shape(x, packed) and is_contiguous(x):
        return x
    allocate(packed)
    copy_into(packed, x)
    return packed


cdef class Entropy(Primitive):
    """Each row's loss, from logits and int64 labels. With a third operand, the rows' cotangents, it is the gradient."""

    has_kernel = True

    def __init__(self, str name not None):
        super().__init__(name)
        self.checks_data = True

    cdef object deduce(self, PyObject** operands, int count, object params):
        expect(self, count, 2, 3)
        cdef Value logits = <Value>operands[0], labels = <Value>operands[1], last = <Value>operands[count - 1]
        cdef Py_ssize_t dims[MAX_DIMS]
        cdef int ndim = max(logits.ndim - 1, labels.ndim, last.ndim), i
        if logits.type not in (FLOAT32, FLOAT64) or labels.type != INT64 or device_of(operands, count):
            raise TypeError(f"{self.name} takes float32 or float64 logits and int64 labels, on the CPU")
        if logits.ndim == 0 or logits.dims[logits.ndim - 1] == 0:
            raise ValueError(f"{self.name}: logits of shape {logits.shape} have no classes")
        check_rank(ndim + 1)
        for i in range(ndim):
            dims[i] = 1
        for i in range(count):
            if not merge_dims(dims, ndim, at(operands, i).dims, at(operands, i).ndim - (i == 0)):
                raise ValueError(f"{self.name}: shape {at(operands, i).shape} does not fit logits of {logits.shape}")
        dims[ndim] = logits.dims[logits.ndim - 1]
        return abstract(dims, ndim + (count == 3), logits.type)

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[4]
        cdef Py_ssize_t dims[MAX_DIMS]
        cdef Rows r
        cdef Value result = self.deduce(operands, count, params), logits = <Value>operands[0], labels, each, room
        cdef int ndim = result.ndim - (count == 3), i
        allocate(result)
        if result.size == 0:
            return result
        for i in range(ndim):
            dims[i] = result.dims[i]
        dims[ndim] = logits.dims[logits.ndim - 1]
        logits, labels = laid_out(logits, dims, ndim + 1, logits.type), laid_out(at(operands, 1), dims, ndim, INT64)
        if count == 3:
            each, room = laid_out(at(operands, 2), dims, ndim, logits.type), result
        else:
            each, room = result, abstract(dims, ndim + 1, logits.type)
            allocate(room)
        r.count, r.classes, r.gradient, r.doubles = labels.size, dims[ndim], count == 3, logits.type == FLOAT64
        r.chunks = min(chunks_for(4 * logits.size), r.count)
        r.exp, r.exp_data = (<InnerLoop>EXP[r.doubles]).function, (<InnerLoop>EXP[r.doubles]).data
        places[0], places[1] = <PyObject*>logits, <PyObject*>labels
        places[2], places[3] = <PyObject*>each, <PyObject*>room
        launch(run_all, &r, sizeof(r), places, 4, logits.size)
        return result
