"""Counter-based random numbers: Philox4x32-10 of Salmon, Moraes, Dror and Shaw (2011).

A key is two uint64: the generator's seed, and the number of the draw. An element's bits depend on the key and
its own index alone, so they are the same however the work is divided.
"""

cimport cython
from cpython.object cimport PyObject
from libc.math cimport fabs, isfinite, log, pi
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc, qsort
from libc.string cimport memcpy

from eager._core.device cimport backend, default_number
from eager._core.dispatch cimport Primitive, ThreadState, expect, thread_state
from eager._core.launch cimport WORTH_RELEASING, launch
from eager._core.layout cimport (
    DTYPES, FLOAT32, FLOAT64, INT64, MAX_DIMS, UINT64, UINT8, is_integer, itemsize, merge_dims, parse_dims, type_of,
)
from eager._core.loops cimport InnerLoop, Loop, cast_loop, cloned_void, new_loop, real, ufunc_loop
from eager._core.memory cimport copy_into
from eager._core.ownership cimport has_private_memory, is_only_owner
from eager._core.pool cimport chunk_start, chunks_for, out_of_memory, parallel_for
from eager._core.ref cimport Ref, is_plain, new_root
from eager._core.shortcuts cimport is_unobserved
from eager._core.value cimport Value, abstract, allocate, device_of, is_contiguous

import numpy as np


cdef extern from *:
    """
    /* floor(span * bits / 2**128) for 128 random bits: its bias is below 2**-64. A span of 0 is 2**64. */
    static inline uint64_t eager_below(uint64_t high, uint64_t low, uint64_t span) {
        unsigned __int128 product = (unsigned __int128)high * span + ((unsigned __int128)low * span >> 64);
        return span ? (uint64_t)(product >> 64) : high;
    }

    /* Makes a prefix of the blocks with vector instructions, which compilers do not find, and returns its length.
       Each word has a 64-bit lane, whose upper half the multiplication ignores. */
    #if defined(__x86_64__)
    #include <immintrin.h>
    #define EAGER_PHILOX(name, isa, WIDTH, Native, multiply) \\
    __attribute__((target(isa))) static int name(char *out, const uint64_t *key, uint64_t first, int count) { \\
        typedef uint64_t Lanes __attribute__((vector_size(8 * WIDTH))); \\
        Lanes zero = {0}, ramp = {0}; \\
        int done = 0; \\
        for (int i = 0; i < WIDTH; i++) ramp[i] = i; \\
        for (; done + 2 * WIDTH <= count; done += 2 * WIDTH) { \\
            Lanes a[2], b[2], c[2], d[2], k0 = zero + key[0], k1 = k0 >> 32; \\
            for (int j = 0; j < 2; j++) { \\
                a[j] = ramp + (first + done + j * WIDTH), b[j] = a[j] >> 32; \\
                c[j] = zero + key[1], d[j] = c[j] >> 32; \\
            } \\
            for (int round = 0; round < 10; round++, k0 += 0x9E3779B9U, k1 += 0xBB67AE85U) \\
                for (int j = 0; j < 2; j++) { \\
                    Lanes left = (Lanes)multiply((Native)a[j], (Native)(zero + 0xD2511F53U)); \\
                    Lanes right = (Lanes)multiply((Native)c[j], (Native)(zero + 0xCD9E8D57U)); \\
                    a[j] = right >> 32 ^ b[j] ^ k0, b[j] = right; \\
                    c[j] = left >> 32 ^ d[j] ^ k1, d[j] = left; \\
                } \\
            for (int j = 0; j < 2; j++) { \\
                Lanes low = (a[j] & 0xFFFFFFFFU) | b[j] << 32, high = (c[j] & 0xFFFFFFFFU) | d[j] << 32; \\
                uint64_t halves[2 * WIDTH]; \\
                for (int i = 0; i < WIDTH; i++) halves[2 * i] = low[i], halves[2 * i + 1] = high[i]; \\
                memcpy(out + 16 * (done + j * WIDTH), halves, sizeof(halves)); \\
            } \\
        } \\
        return done; \\
    }
    EAGER_PHILOX(eager_philox_avx512, "avx512f", 8, __m512i, _mm512_mul_epu32)
    EAGER_PHILOX(eager_philox_avx2, "avx2", 4, __m256i, _mm256_mul_epu32)
    static inline int eager_philox_prefix(char *out, const uint64_t *key, uint64_t first, int count) {
        int done = count >= 16 && __builtin_cpu_supports("avx512f") ? eager_philox_avx512(out, key, first, count) : 0;
        if (count - done >= 8 && __builtin_cpu_supports("avx2"))
            done += eager_philox_avx2(out + 16 * done, key, first + done, count - done);
        return done;
    }
    #else
    #define eager_philox_prefix(out, key, first, count) 0
    #endif
    """
    uint64_t below "eager_below"(uint64_t high, uint64_t low, uint64_t span) noexcept nogil
    int philox_prefix "eager_philox_prefix"(char* out, const uint64_t* key, uint64_t first, int count) noexcept nogil

cdef enum:
    LANES = 64              # blocks of 16 bytes made at once

cdef enum:
    FILL, FILL_FROM, FOLD, SHUFFLE, WEIGHTED, WEIGHTED_ONCE

cdef tuple MODES = ("fill", "fill_from", "fold", "shuffle", "weighted", "weighted_once")

cdef struct Draw:
    int mode, type
    Py_ssize_t keys, length     # how many keys, and how many results each gives
    Py_ssize_t choices
    Py_ssize_t chunks
    double tolerance

cdef struct Job:
    Draw* draw
    char** data                 # keys, results, and the other operand

cdef struct Ranked:
    double rank
    int64_t index


cdef inline void philox(uint32_t* words, const uint64_t* key, uint64_t first, int count) noexcept nogil:
    cdef uint32_t a, b, c, d, k0, k1
    cdef uint64_t left, right
    cdef int done = philox_prefix(<char*>words, key, first, count), i, _round
    for i in range(done, count):
        a, b = <uint32_t>(first + i), <uint32_t>((first + i) >> 32)
        c, d = <uint32_t>key[1], <uint32_t>(key[1] >> 32)
        k0, k1 = <uint32_t>key[0], <uint32_t>(key[0] >> 32)
        for _round in range(10):
            left, right = <uint64_t>a * 0xD2511F53U, <uint64_t>c * 0xCD9E8D57U
            a, b = <uint32_t>(right >> 32) ^ b ^ k0, <uint32_t>right
            c, d = <uint32_t>(left >> 32) ^ d ^ k1, <uint32_t>left
            k0 += 0x9E3779B9U
            k1 += 0xBB67AE85U
        words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3] = a, b, c, d


cdef inline double unit(uint64_t bits) noexcept nogil:
    return <int64_t>(bits >> 11) * (1.0 / 9007199254740992.0)


cdef cloned_void fill(int type, char* out, const uint64_t* key, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    # Elements `first` to `first + count` of the stream, which are at most LANES blocks' worth.
    cdef uint64_t blocks[2 * LANES + 2]
    cdef Py_ssize_t size = itemsize(type), skipped = first * size % 16, i
    cdef char* bits = <char*>blocks + skipped
    philox(<uint32_t*>blocks, key, first * size // 16, (skipped + count * size + 15) // 16)
    if type == FLOAT32:
        for i in range(count):
            (<float*>out)[i] = <int>((<uint32_t*>bits)[i] >> 8) * <float>(1.0 / 16777216.0)
    elif type == FLOAT64:
        for i in range(count):
            (<double*>out)[i] = unit((<uint64_t*>bits)[i])
    else:
        memcpy(out, bits, count * size)


cdef int fill_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Draw* draw = (<Job*>context).draw
    cdef char** data = (<Job*>context).data
    cdef Py_ssize_t batch = 16 * LANES // itemsize(draw.type), batches = (draw.length + batch - 1) // batch
    cdef Py_ssize_t total = draw.keys * batches, row, first, piece
    for piece in range(chunk_start(total, draw.chunks, chunk), chunk_start(total, draw.chunks, chunk + 1)):
        row, first = piece // batches, piece % batches * batch
        fill(
            draw.type, data[1] + (row * draw.length + first) * itemsize(draw.type), <uint64_t*>data[0] + 2 * row,
            first + ((<int64_t*>data[2])[row] if draw.mode == FILL_FROM else 0), min(batch, draw.length - first),
        )
    return 0


cdef cloned_void shuffle(int64_t* out, const uint64_t* key, Py_ssize_t length) noexcept nogil:
    cdef uint64_t bits[2 * LANES]
    cdef Py_ssize_t i, j
    for i in range(length):
        if i % LANES == 0:
            philox(<uint32_t*>bits, key, i, min(LANES, length - i))
        j = below(bits[2 * (i % LANES)], bits[2 * (i % LANES) + 1], i + 1)
        out[i] = i
        out[i], out[j] = out[j], i


cpdef int bad_weights(bint too_few) except -1 with gil:
    if too_few:
        raise ValueError("choice: p has fewer nonzero entries than the draws without replacement")
    raise ValueError("choice: p must be non-negative and sum to 1")


cdef int by_rank(const void* first, const void* second) noexcept nogil:
    return ((<Ranked*>first).rank > (<Ranked*>second).rank) - ((<Ranked*>first).rank < (<Ranked*>second).rank)


cdef int choose(Draw* draw, int64_t* out, const uint64_t* key, const double* p, Ranked* ranks) except -1 nogil:
    # With replacement it searches the running sums. Without, the earliest of exponential clocks win.
    cdef uint64_t bits[2]
    cdef Py_ssize_t possible = 0, low, high, i
    cdef double total = 0, goal
    for i in range(draw.choices):
        if not p[i] >= 0:
            return bad_weights(False)
        total += p[i]
        if p[i] > 0:
            ranks[possible] = Ranked(total, i)
            if draw.mode == WEIGHTED_ONCE:
                philox(<uint32_t*>bits, key, i, 1)
                ranks[possible].rank = -log(1 - unit(bits[0])) / p[i]
            possible += 1
    if not fabs(total - 1) <= draw.tolerance or (draw.mode == WEIGHTED_ONCE and possible < draw.length):
        return bad_weights(fabs(total - 1) <= draw.tolerance)
    if draw.mode == WEIGHTED_ONCE:
        qsort(ranks, possible, sizeof(Ranked), by_rank)
    for i in range(draw.length):
        low = i
        if draw.mode == WEIGHTED:
            philox(<uint32_t*>bits, key, i, 1)
            goal, low, high = unit(bits[0]) * total, 0, possible - 1
            while low < high:
                if ranks[(low + high) // 2].rank > goal:
                    high = (low + high) // 2
                else:
                    low = (low + high) // 2 + 1
        out[i] = ranks[low].index
    return 0


cdef int run_draw(void* config, char** data) except -1 nogil:
    cdef Draw* draw = <Draw*>config
    cdef Job job = Job(draw, data)
    cdef uint64_t* keys = <uint64_t*>data[0]
    cdef int64_t* out = <int64_t*>data[1]
    cdef Ranked* ranks
    cdef Py_ssize_t row
    if draw.mode <= FILL_FROM:
        return parallel_for(fill_chunk, &job, draw.chunks)
    if draw.mode == FOLD or draw.mode == SHUFFLE:
        for row in range(draw.keys):
            if draw.mode == SHUFFLE:
                shuffle(out + row * draw.length, keys + 2 * row, draw.length)
            else:
                # Counting down from the top keeps these blocks apart from any that a draw uses.
                philox(<uint32_t*>(out + 2 * row), keys + 2 * row, ~(<uint64_t*>data[2])[row], 1)
        return 0
    ranks = <Ranked*>malloc(draw.choices * sizeof(Ranked) + 1)
    if ranks == NULL:
        return out_of_memory()
    try:
        for row in range(draw.keys):
            choose(draw, out + row * draw.length, keys + 2 * row, <double*>data[2] + row * draw.choices, ranks)
    finally:
        free(ranks)
    return 0


cdef Value spread_over_keys(Value value, Value result, int lead, int own, int type):
    # The value in C order, with the result's leading axes and `own` of its own.
    cdef Py_ssize_t dims[MAX_DIMS + 1]
    cdef int i
    for i in range(lead + own):
        dims[i] = result.dims[i] if i < lead else value.dims[value.ndim - 1]
    cdef Value packed = abstract(dims, lead + own, type, result.device)
    if packed.size == value.size and value.type == type and value.device == result.device and is_contiguous(value):
        return value
    allocate(packed)
    copy_into(packed, value)
    return packed


@cython.final
cdef class Sampler(Primitive):
    """Takes a key, and an index or weights if its mode needs them. Its parameters are ``(shape, dtype)``."""

    cdef int mode

    def __init__(self, str name not None, int mode):
        Primitive.__init__(self, name, differentiable=False)
        self.mode = mode
        self.checks_data = mode >= WEIGHTED

    def axes(self, operands, params):
        return ("*", "" if self.mode in (FILL_FROM, FOLD) else "*")[:len(operands)], "*" * len(params[0])

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Py_ssize_t dims[2 * MAX_DIMS]
        cdef int wanted = 1 if self.mode in (FILL, SHUFFLE) else 2, type = type_of(params[1]), i
        expect(self, count, wanted, wanted)
        cdef Value key = <Value>operands[0], other = <Value>operands[count - 1]
        cdef int other_lead = other.ndim - (self.mode not in (FILL_FROM, FOLD)), lead = max(key.ndim - 1, other_lead)
        if key.ndim == 0 or key.dims[key.ndim - 1] != 2 or key.type != UINT64 or other_lead < 0:
            raise ValueError(f"{self.name} takes a key of two uint64")
        if type not in (FLOAT32, FLOAT64, INT64, UINT64) or (self.mode > FILL_FROM and type not in (INT64, UINT64)):
            raise TypeError(f"{self.name} cannot give {params[1]}")
        for i in range(lead):
            dims[i] = 1
        if not (merge_dims(dims, lead, key.dims, key.ndim - 1) and merge_dims(dims, lead, other.dims, other_lead)):
            raise ValueError(f"{self.name}: the leading axes of its operands do not match")
        lead += parse_dims(self.name, (2,) if self.mode == FOLD else params[0], dims + lead)
        return abstract(dims, lead, type, device_of(operands, count))

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[3]
        cdef Value result = self.deduce(operands, count, params), other = <Value>operands[count - 1]
        cdef int lead = max((<Value>operands[0]).ndim - 1, other.ndim - (self.mode not in (FILL_FROM, FOLD)))
        cdef Value keys = spread_over_keys(<Value>operands[0], result, lead, 1, UINT64)
        cdef Draw draw = Draw(
            self.mode, result.type, keys.size // 2, result.size // max(keys.size // 2, 1), 0,
            chunks_for(2 * result.size), 1.5e-8 if other.type == FLOAT64 else 3.5e-4,
        )
        if self.mode in (FILL_FROM, FOLD):
            other = spread_over_keys(other, result, lead, 0, UINT64)
        elif self.mode >= WEIGHTED:
            draw.choices = other.dims[other.ndim - 1]
            other = spread_over_keys(other, result, lead, 1, FLOAT64)
        allocate(result)
        if result.device:
            backend(result.device).draw(MODES[self.mode], keys, other, draw.tolerance, result)
            return result
        places[0], places[1], places[2] = <PyObject*>keys, <PyObject*>result, <PyObject*>other
        launch(run_draw, &draw, sizeof(draw), places, 3, 4 * (result.size + other.size))
        return result


cdef void below_loop(char** args, const Py_ssize_t* count, const Py_ssize_t* steps, void* _data) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count[0]):
        (<uint64_t*>(args[3] + i * steps[3]))[0] = below(
            (<uint64_t*>(args[0] + i * steps[0]))[0], (<uint64_t*>(args[1] + i * steps[1]))[0],
            (<uint64_t*>(args[2] + i * steps[2]))[0],
        )


BELOW_LOOPS = [new_loop(below_loop, (UINT64, UINT64, UINT64, UINT64), 2)]

# Uniform floats in [0, 1), or raw bits for an integer dtype.
uniform = Sampler("random", FILL)
# The same, from the element that the second operand numbers on.
uniform_from = Sampler("random", FILL_FROM)
fold_in = Sampler("fold_in", FOLD)
permutation = Sampler("permutation", SHUFFLE)
weighted = Sampler("choice", WEIGHTED)
weighted_once = Sampler("choice", WEIGHTED_ONCE)

include "draws.pxi"
