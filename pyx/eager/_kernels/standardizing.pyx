"""The norms of networks, and their gradients, in two passes over each channel while it is in the cache.

The data are float32 of shape ``(problems, outer, channels, inner)``. Each channel of each problem has its own mean and
variance, from sums of the distances to a guess at the mean. In double no square overflows, and any guess will do. A
layer's row is first tried in float, which is kept if the guess was good and the variance is moderate.
"""

from cpython.object cimport PyObject
from libc.math cimport isfinite, sqrt
from libc.string cimport memset

from eager._core.launch cimport launch
from eager._core.layout cimport FLOAT32
from eager._core.loops cimport cloned_void, real
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.value cimport Value, in_host_memory, is_contiguous

cdef enum:
    LANES = 32
    LONGEST_IN_FLOAT = 1 << 13

cdef enum:
    X, WEIGHT, OTHER, OUT, FIRST, SECOND

cdef enum:
    # The sums of d = x - guess, and of g = the cotangent times the weight if that differs within a channel.
    D, DD, G, GD

cdef struct Norm:
    Py_ssize_t problems, outer, channels, inner
    Py_ssize_t parts, chunks    # the channels of a problem are cut into parts, and all the parts into chunks
    double eps
    bint centred, by_channel, gradient

cdef struct Job:
    Norm* norm
    float** data


cdef inline void add_up(
    real* sums, const float* x, const float* dy, const float* weight, Py_ssize_t count, real guess, int factors
) noexcept nogil:
    cdef Py_ssize_t whole = count - count % LANES, block, i, k
    cdef real own[4][LANES]
    cdef real d, g
    for i in range(4 if factors else 2):
        for k in range(LANES):
            own[i][k] = sums[i * LANES + k]
    for block in range(count // LANES):
        for k in range(LANES):
            i = block * LANES + k
            d = x[i] - guess
            own[<int>D][k] += d
            own[<int>DD][k] += d * d
            if factors:
                g = <real>dy[i] if factors == 1 else <real>dy[i] * weight[i]
                own[<int>G][k] += g
                own[<int>GD][k] += g * d
    for i in range(4 if factors else 2):
        for k in range(LANES):
            sums[i * LANES + k] = own[i][k]
    for k in range(count - whole):
        d = x[whole + k] - guess
        sums[D * LANES + k] += d
        sums[DD * LANES + k] += d * d
        if factors:
            g = <real>dy[whole + k] if factors == 1 else <real>dy[whole + k] * weight[whole + k]
            sums[G * LANES + k] += g
            sums[GD * LANES + k] += g * d


cdef inline double total(const real* lanes) noexcept nogil:
    cdef real eights[8]
    cdef int k
    for k in range(8):
        eights[k] = (lanes[k] + lanes[k + 16]) + (lanes[k + 8] + lanes[k + 24])
    for k in range(4):
        eights[k] += eights[k + 4]
    return (eights[0] + eights[2]) + (eights[1] + eights[3])


cdef inline bint is_unwanted(Norm* n, const float* dy) noexcept nogil:
    cdef Py_ssize_t a, i
    for a in range(n.outer):
        for i in range(n.inner):
            if dy[a * n.channels * n.inner + i] != 0:
                return False
    return True


cdef inline bint run_channel(
    Norm* n, float** data, Py_ssize_t problem, Py_ssize_t channel, Py_ssize_t part, real guess
) noexcept nogil:
    # False, with nothing written, if float will not do.
    cdef Py_ssize_t inner = n.inner, step = n.channels * inner, first = problem * n.outer * step + channel * inner
    cdef Py_ssize_t place = problem * n.channels + channel if n.by_channel else problem * inner, a, _a, i
    cdef float* x = data[<int>X] + first
    cdef float* out = data[<int>OUT] + first
    cdef float* weight = data[<int>WEIGHT] + place
    cdef float* other = data[<int>OTHER] + (first if n.gradient else place)
    # Where its two further results go.
    cdef Py_ssize_t own = part * inner if n.gradient and not n.by_channel else problem * n.channels + channel
    cdef float* first_extra = data[<int>FIRST] + own
    cdef float* second_extra = data[<int>SECOND] + own
    cdef bint by_channel = real is double and n.by_channel
    cdef real sums[4 * LANES]
    memset(sums, 0, sizeof(sums))
    if n.centred:
        guess = total(x) / LANES if real is float else x[0]
    for a in range(n.outer):
        if not n.gradient:
            add_up(&sums[0], x + a * step, NULL, NULL, inner, guess, 0)
        elif by_channel:
            add_up(&sums[0], x + a * step, other + a * step, NULL, inner, guess, 1)
        else:
            add_up(&sums[0], x + a * step, other + a * step, weight, inner, guess, 2)
    cdef double share = 1.0 / (n.outer * inner), excess = total(&sums[D * LANES]) * share if n.centred else 0
    cdef double variance = total(&sums[DD * LANES]) * share - excess * excess
    variance = 0 if variance < 0 else variance
    cdef double wide = 1 / sqrt(variance + n.eps), g = total(&sums[G * LANES]) if n.gradient else 0
    cdef double along = wide * (total(&sums[GD * LANES]) - excess * g) if n.gradient else 0
    if real is float and not (1e-12 < variance < 1e12 and excess * excess < variance and isfinite(along)):
        return False
    cdef real scale = wide, rest = excess, factor = wide * weight[0], offset = other[0], slope = along * share * wide
    if not n.gradient:
        first_extra[0], second_extra[0] = guess + excess, variance
        for _a in range(n.outer):
            if by_channel:
                for i in range(inner):
                    out[i] = (x[i] - (guess + rest)) * factor + offset
            else:
                for i in range(inner):
                    out[i] = (x[i] - guess - rest) * scale * weight[i] + other[i]
            x, out = x + step, out + step
        return True
    if not isfinite(along) and is_unwanted(n, other):   # zero beats NaN, as in every derivative
        for a in range(n.outer):
            memset(out + a * step, 0, 4 * inner)
        if by_channel:
            first_extra[0] = second_extra[0] = 0
        return True
    offset = g * share if n.centred else 0
    if by_channel:
        first_extra[0], second_extra[0] = along, g
    for _a in range(n.outer):
        if by_channel:
            for i in range(inner):
                out[i] = factor * (other[i] - offset - (x[i] - (guess + rest)) * slope)
        else:
            for i in range(inner):
                first_extra[i] += other[i] * ((x[i] - guess - rest) * scale)
                second_extra[i] += other[i]
            for i in range(inner):
                out[i] = scale * (<real>other[i] * weight[i] - offset - (x[i] - guess - rest) * slope)
        x, other, out = x + step, other + step, out + step
    return True


cdef cloned_void run_part(Norm* n, float** data, Py_ssize_t number) noexcept nogil:
    cdef Py_ssize_t problem = number // n.parts, part = number % n.parts, channel
    cdef bint may_be_float = not n.by_channel and n.outer == 1 and LANES <= n.inner <= LONGEST_IN_FLOAT
    if n.gradient and not n.by_channel:
        memset(data[<int>FIRST] + number * n.inner, 0, 4 * n.inner)
        memset(data[<int>SECOND] + number * n.inner, 0, 4 * n.inner)
    for channel in range(chunk_start(n.channels, n.parts, part), chunk_start(n.channels, n.parts, part + 1)):
        if not (may_be_float and run_channel(n, data, problem, channel, number, <float>0)):
            run_channel(n, data, problem, channel, number, <double>0)


cdef int run_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Norm* n = (<Job*>context).norm
    cdef Py_ssize_t count = n.problems * n.parts, number
    for number in range(chunk_start(count, n.chunks, chunk), chunk_start(count, n.chunks, chunk + 1)):
        run_part(n, (<Job*>context).data, number)
    return 0


cdef int run_all(void* config, char** data) except -1 nogil:
    cdef Job job = Job(<Norm*>config, <float**>data)
    return parallel_for(run_chunk, &job, job.norm.chunks)


def parts_for(Py_ssize_t outer, Py_ssize_t channels, Py_ssize_t inner):
    """Into how many parts the channels are cut. The weight's cotangent is added up in float within each."""
    return max(min(chunks_for(3 * outer * channels * inner), channels, 32), channels // 1024, 1)


def standardize(bint gradient, list values not None, bint centred, bint by_channel, double eps):
    """The weight and the bias have an element for each problem and each channel, or else each inner place.

    ``values`` are x, the weight, the bias, and room for the result, each channel's mean and its variance. For the
    ``gradient`` the third is the cotangent, and the last two get the weight's and the bias's: for each problem, and if
    they are not ``by_channel`` for each part.
    """
    cdef PyObject* places[6]
    cdef Norm n
    cdef Value x = <Value?>values[0], each
    cdef int i
    n.problems, n.outer, n.channels, n.inner = x.shape
    n.parts = parts_for(n.outer, n.channels, n.inner)
    n.chunks = min(chunks_for(3 * x.size), n.problems * n.parts)
    n.eps, n.centred, n.by_channel, n.gradient = eps, centred, by_channel, gradient
    weights = n.problems * (n.channels if by_channel else n.inner)
    extra = weights * n.parts if gradient and not by_channel else n.problems * n.channels
    sizes = (x.size, weights, x.size if gradient else weights, x.size, extra, extra)
    for i, (each, size) in enumerate(zip(values, sizes, strict=True)):
        if each is None or not (in_host_memory(each) and is_contiguous(each) and 0 < each.size == size):
            raise ValueError("a norm takes values on the CPU, in C order and of fitting sizes")
        if each.type != FLOAT32:
            raise TypeError(f"a norm cannot take {each.dtype}")
        places[i] = <PyObject*>each
    launch(run_all, &n, sizeof(n), places, 6, x.size)
