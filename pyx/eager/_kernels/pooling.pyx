"""Max pooling: moving one number between each window and the place of its first maximum."""

from cpython.object cimport PyObject
from libc.string cimport memset

from eager._core.launch cimport launch
from eager._core.layout cimport FLOAT32, FLOAT64
from eager._core.loops cimport cloned_void, real
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.value cimport Value, is_contiguous

cdef enum:
    LANES = 64      # windows of one row that are searched together

cdef struct Axis:
    Py_ssize_t length, windows, size, stride, padding

cdef struct Pooling:
    Axis down, across
    Py_ssize_t planes, chunks
    bint spreads, doubles

cdef struct Job:
    Pooling* pooling
    char** data     # the numbers to move, those to compare, and the result


cdef inline void search(
    Pooling* p, const real* keys, Py_ssize_t row, Py_ssize_t first, int count, int* places
) noexcept nogil:
    # The place in the plane of the first NaN, or else the first maximum, for `count` windows of a row.
    cdef real best[LANES]
    cdef real key
    cdef Py_ssize_t top = row * p.down.stride - p.down.padding, left = first * p.across.stride - p.across.padding
    cdef int stride = p.across.stride, start, low, high, y, x, i
    cdef bint better
    for i in range(count):
        places[i] = max(top, 0) * p.across.length + max(left + i * stride, 0)
        best[i] = keys[places[i]]
    for y in range(max(top, 0), min(top + p.down.size, p.down.length)):
        for x in range(p.across.size):
            low = max((stride - 1 - left - x) // stride, 0)
            high = min((p.across.length - left - x + stride - 1) // stride, count)
            start = y * p.across.length + left + x
            for i in range(low, high):
                key = keys[start + i * stride]
                better = (best[i] == best[i]) & (not key <= best[i])
                best[i] = key if better else best[i]
                places[i] = start + i * stride if better else places[i]


cdef inline void pool_plane(Pooling* p, const real* moved, const real* keys, real* out) noexcept nogil:
    cdef int places[LANES]
    cdef Py_ssize_t row, block, first
    cdef int count, i
    if p.spreads:
        memset(out, 0, p.down.length * p.across.length * sizeof(real))
    for row in range(p.down.windows):
        for block in range((p.across.windows + LANES - 1) // LANES):
            count, first = min(p.across.windows - block * LANES, LANES), row * p.across.windows + block * LANES
            search(p, keys, row, block * LANES, count, places)
            for i in range(count):
                if p.spreads:
                    out[places[i]] += moved[first + i]
                else:
                    out[first + i] = moved[places[i]]


cdef cloned_void pool_planes(Pooling* p, char** data, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Py_ssize_t large = p.down.length * p.across.length, small = p.down.windows * p.across.windows, i
    cdef Py_ssize_t source = small if p.spreads else large, target = large if p.spreads else small
    for i in range(start, stop):
        if p.doubles:
            pool_plane(p, <double*>data[0] + i * source, <double*>data[1] + i * large, <double*>data[2] + i * target)
        else:
            pool_plane(p, <float*>data[0] + i * source, <float*>data[1] + i * large, <float*>data[2] + i * target)


cdef int pool_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Pooling* p = (<Job*>context).pooling
    pool_planes(
        p, (<Job*>context).data, chunk_start(p.planes, p.chunks, chunk), chunk_start(p.planes, p.chunks, chunk + 1)
    )
    return 0


cdef int pool_all(void* config, char** data) except -1 nogil:
    cdef Job job = Job(<Pooling*>config, data)
    return parallel_for(pool_chunk, &job, job.pooling.chunks)


def pool(bint spreads, Value moved not None, Value keys not None, Value out not None, down, across):
    """Fill ``out`` with ``moved`` at each window's maximum of ``keys``, or add ``moved`` there if it ``spreads``.

    ``down`` and ``across`` are each ``(length, windows, size, stride, padding)``.
    """
    cdef PyObject* places[3]
    cdef Pooling p
    cdef Value each
    p.down, p.across = Axis(down[0], down[1], down[2], down[3], down[4]), Axis(
        across[0], across[1], across[2], across[3], across[4]
    )
    fits = all([0 <= pad < size and 0 < stride and 0 <= (n - 1) * stride < length + pad < 2**31 - size - stride
                for length, n, size, stride, pad in (down, across)]) and 0 < down[0] * across[0] < 2**31
    p.planes = keys.size // (down[0] * across[0]) if fits else 0
    for each, axis in zip((moved, keys, out), (spreads, 0, not spreads)):
        fits &= each.data != NULL and is_contiguous(each) and each.size == p.planes * down[axis] * across[axis]
        fits &= each.type == keys.type and each.type in (FLOAT32, FLOAT64)
    if not fits:
        raise ValueError("max pooling takes float planes of fewer than 2**31 elements, and no empty window")
    p.spreads, p.doubles, p.chunks = spreads, keys.type == FLOAT64, min(chunks_for(4 * keys.size), p.planes)
    places[0], places[1], places[2] = <PyObject*>moved, <PyObject*>keys, <PyObject*>out
    launch(pool_all, &p, sizeof(p), places, 3, keys.size)
