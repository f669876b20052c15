"""The cross-entropy of rows of logits with one label each, and its gradient, a cache-sized block at a time."""

from cpython.object cimport PyObject
from libc.math cimport log
from libc.stdint cimport int64_t, uint64_t

from eager._core.launch cimport launch
from eager._core.layout cimport FLOAT32, FLOAT64, INT64
from eager._core.loops cimport InnerLoop, Loop, cloned_void, ufunc_loop
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.value cimport Value, is_contiguous

import numpy as np

ctypedef fused real:
    float
    double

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


def fill(bint gradient, Value logits not None, Value labels not None, Value each not None, Value room not None):
    """Fill ``each`` with the rows' losses, or for the ``gradient`` fill ``room`` from the cotangents in ``each``."""
    cdef PyObject* places[4]
    cdef Rows r
    cdef Value one
    cdef bint fits = logits.ndim and labels.type == INT64 and logits.type in (FLOAT32, FLOAT64)
    for one in (logits, labels, each, room):
        fits &= one.data != NULL and not one.device and is_contiguous(one) and one.size > 0
    r.count, r.classes = labels.size, logits.dims[logits.ndim - 1] if fits else 1
    fits &= logits.type == each.type == room.type and logits.size == room.size
    if not fits or not r.count == each.size == logits.size // r.classes:
        raise ValueError("cross-entropy takes packed float logits on the CPU, and an int64 label for each row")
    r.gradient, r.doubles, r.chunks = gradient, logits.type == FLOAT64, min(chunks_for(4 * logits.size), r.count)
    r.exp, r.exp_data = (<InnerLoop>EXP[r.doubles]).function, (<InnerLoop>EXP[r.doubles]).data
    places[0], places[1], places[2], places[3] = <PyObject*>logits, <PyObject*>labels, <PyObject*>each, <PyObject*>room
    launch(run_all, &r, sizeof(r), places, 4, logits.size)
