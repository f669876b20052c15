"""The norms of networks, and their gradients, in two passes over each channel while it is in the cache.

The data are float32 of shape ``(problems, outer, channels, inner)``. Each channel of each problem has its own mean and
variance. All arithmetic is in double, in which no square overflows and a shifted sum of squares loses nothing.
"""

from cpython.object cimport PyObject
from libc.math cimport isfinite, sqrt
from libc.string cimport memset

from eager._core.launch cimport launch
from eager._core.layout cimport FLOAT32, FLOAT64
from eager._core.loops cimport cloned_void
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.value cimport Value, in_host_memory, is_contiguous

cdef enum:
    LANES = 16

cdef enum:
    X, WEIGHT, OTHER, OUT, EXTRA

cdef struct Norm:
    Py_ssize_t problems, outer, channels, inner
    Py_ssize_t parts, chunks    # the channels of a problem are cut into parts, and all the parts into chunks
    double eps
    bint centred, by_channel, gradient

cdef struct Job:
    Norm* norm
    char** data

cdef struct Sums:
    # Of d = x - shift, and of g = the cotangent times the weight if that differs within a channel.
    double d[LANES]
    double dd[LANES]
    double g[LANES]
    double gd[LANES]


cdef inline void add_up(
    Sums* s, const float* x, const float* dy, const float* weight, Py_ssize_t count, double shift, int factors
) noexcept nogil:
    cdef Py_ssize_t whole = count - count % LANES, block, i, k
    cdef Sums own = s[0]
    cdef double d, g
    for block in range(count // LANES):
        for k in range(LANES):
            i = block * LANES + k
            d = x[i] - shift
            own.d[k] += d
            own.dd[k] += d * d
            if factors:
                g = dy[i] if factors == 1 else <double>dy[i] * weight[i]
                own.g[k] += g
                own.gd[k] += g * d
    s[0] = own
    for i in range(whole, count):
        d = x[i] - shift
        g = 0 if factors == 0 else dy[i] if factors == 1 else <double>dy[i] * weight[i]
        s.d[i - whole] += d
        s.dd[i - whole] += d * d
        s.g[i - whole] += g
        s.gd[i - whole] += g * d


cdef inline double total(const double* lanes) noexcept nogil:
    cdef double fours[4]
    cdef int k
    for k in range(4):
        fours[k] = (lanes[k] + lanes[k + 8]) + (lanes[k + 4] + lanes[k + 12])
    return (fours[0] + fours[2]) + (fours[1] + fours[3])


cdef inline bint is_unwanted(Norm* n, const float* dy) noexcept nogil:
    cdef Py_ssize_t a, i
    for a in range(n.outer):
        for i in range(n.inner):
            if dy[a * n.channels * n.inner + i] != 0:
                return False
    return True


cdef inline void run_channel(Norm* n, char** data, Py_ssize_t problem, Py_ssize_t channel, double* by) noexcept nogil:
    cdef Py_ssize_t inner = n.inner, step = n.channels * inner, first = problem * n.outer * step + channel * inner
    cdef Py_ssize_t place = problem * n.channels + channel if n.by_channel else problem * inner, a, _a, i
    cdef float* x = <float*>data[<int>X] + first
    cdef float* out = <float*>data[<int>OUT] + first
    cdef float* weight = <float*>data[<int>WEIGHT] + place
    cdef float* other = <float*>data[<int>OTHER] + (first if n.gradient else place)
    cdef double shift = x[0] if n.centred else 0, share = 1.0 / (n.outer * inner), factor, offset, slope
    cdef Sums s
    memset(&s, 0, sizeof(s))
    for a in range(n.outer):
        if not n.gradient:
            add_up(&s, x + a * step, NULL, NULL, inner, shift, 0)
        elif n.by_channel:
            add_up(&s, x + a * step, other + a * step, NULL, inner, shift, 1)
        else:
            add_up(&s, x + a * step, other + a * step, weight, inner, shift, 2)
    cdef double excess = total(s.d) * share if n.centred else 0, mean = shift + excess
    cdef double variance = total(s.dd) * share - excess * excess
    variance = 0 if variance < 0 else variance
    cdef double scale = 1 / sqrt(variance + n.eps), g = total(s.g), along = scale * (total(s.gd) - excess * g)
    factor, offset = scale * weight[0] if n.by_channel else scale, other[0]
    if not n.gradient:
        (<float*>data[<int>EXTRA])[2 * (problem * n.channels + channel)] = mean
        (<float*>data[<int>EXTRA])[2 * (problem * n.channels + channel) + 1] = variance
        for _a in range(n.outer):
            if n.by_channel:
                for i in range(inner):
                    out[i] = (x[i] - mean) * factor + offset
            else:
                for i in range(inner):
                    out[i] = (x[i] - mean) * scale * weight[i] + other[i]
            x, out = x + step, out + step
        return
    if not isfinite(along) and is_unwanted(n, other):   # zero beats NaN, as in every derivative
        for a in range(n.outer):
            memset(out + a * step, 0, 4 * inner)
        return
    offset, slope = g * share if n.centred else 0, along * share
    if n.by_channel:
        by[channel], by[n.channels + channel] = along, g
    for _a in range(n.outer):
        if n.by_channel:
            for i in range(inner):
                out[i] = factor * (other[i] - offset - (x[i] - mean) * (scale * slope))
        else:
            for i in range(inner):
                by[i] += other[i] * ((x[i] - mean) * scale)
                by[inner + i] += other[i]
            for i in range(inner):
                out[i] = scale * (<double>other[i] * weight[i] - offset - (x[i] - mean) * (scale * slope))
        x, other, out = x + step, other + step, out + step


cdef cloned_void run_part(Norm* n, char** data, Py_ssize_t number) noexcept nogil:
    cdef Py_ssize_t problem = number // n.parts, part = number % n.parts, channel
    cdef double* by = <double*>data[<int>EXTRA]
    if n.gradient and n.by_channel:
        by += problem * 2 * n.channels
    elif n.gradient:
        by += number * 2 * n.inner
        memset(by, 0, 16 * n.inner)
    for channel in range(chunk_start(n.channels, n.parts, part), chunk_start(n.channels, n.parts, part + 1)):
        if n.gradient and n.by_channel:
            by[channel] = by[n.channels + channel] = 0
        run_channel(n, data, problem, channel, by)


cdef int run_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Norm* n = (<Job*>context).norm
    cdef Py_ssize_t count = n.problems * n.parts, number
    for number in range(chunk_start(count, n.chunks, chunk), chunk_start(count, n.chunks, chunk + 1)):
        run_part(n, (<Job*>context).data, number)
    return 0


cdef int run_all(void* config, char** data) except -1 nogil:
    cdef Job job = Job(<Norm*>config, data)
    return parallel_for(run_chunk, &job, job.norm.chunks)


def parts_for(Py_ssize_t outer, Py_ssize_t channels, Py_ssize_t inner):
    """Into how many parts the channels are cut."""
    return max(min(chunks_for(3 * outer * channels * inner), channels, 32), 1)


def standardize(bint gradient, list values not None, bint centred, bint by_channel, double eps):
    """The weight and the bias have an element for each problem and each channel, or else each inner place.

    ``values`` are x, the weight, the bias, room for the result, and room for each channel's mean and variance. For the
    ``gradient`` the third is the cotangent, and the last gets, as doubles, the weight's cotangent and the bias's: for
    each problem, and if they are not ``by_channel`` for each part.
    """
    cdef PyObject* places[5]
    cdef Norm n
    cdef Value x = <Value?>values[0], each
    cdef int i
    n.problems, n.outer, n.channels, n.inner = x.shape
    n.parts = parts_for(n.outer, n.channels, n.inner)
    n.chunks = min(chunks_for(3 * x.size), n.problems * n.parts)
    n.eps, n.centred, n.by_channel, n.gradient = eps, centred, by_channel, gradient
    weights = n.problems * (n.channels if by_channel else n.inner)
    extra = 2 * (weights * n.parts if gradient and not by_channel else n.problems * n.channels)
    sizes = (x.size, weights, x.size if gradient else weights, x.size, extra)
    for i, (each, size) in enumerate(zip(values, sizes, strict=True)):
        type = FLOAT64 if gradient and i == EXTRA else FLOAT32
        if each is None or not (in_host_memory(each) and is_contiguous(each) and 0 < each.size == size):
            raise ValueError("a norm takes values on the CPU, in C order and of fitting sizes")
        if each.type != type:
            raise TypeError(f"a norm cannot take {each.dtype}")
        places[i] = <PyObject*>each
    launch(run_all, &n, sizeof(n), places, 5, x.size)
