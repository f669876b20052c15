/* The inner loops of `thin.pyx`, for one width of vector. */
#include "vector.h"

typedef uint16_t NAME(halves) __attribute__((vector_size(2 * LANES), aligned(2)));
typedef uint32_t NAME(words) __attribute__((vector_size(4 * LANES)));

/* Without the instruction for it, a float16's bits are moved to a float's places, and the exponent scaled to suit. */
INLINED V NAME(widened)(int format, const char *at) {
    if (format == EAGER_SINGLE) return *(const V *)at;
#if LANES == 16
    const __m256i loaded = _mm256_loadu_si256((const __m256i *)at);
    if (format == EAGER_UPPER) return (V)_mm512_slli_epi32(_mm512_cvtepu16_epi32(loaded), 16);
    return (V)_mm512_cvtph_ps(loaded);
#elif LANES == 8
    const __m128i loaded = _mm_loadu_si128((const __m128i *)at);
    if (format == EAGER_UPPER) return (V)_mm256_slli_epi32(_mm256_cvtepu16_epi32(loaded), 16);
    return (V)_mm256_cvtph_ps(loaded);
#else
    const NAME(words) bits = __builtin_convertvector(*(const NAME(halves) *)at, NAME(words)), size = bits & 0x7fff;
    if (format == EAGER_UPPER) return (V)(bits << 16);
    const NAME(words) special = (NAME(words))(size >= 0x7c00) & 0x7f800000;
    return (V)((NAME(words))((V)(size << 13) * 0x1p112f) | special | (bits ^ size) << 16);
#endif
}

/* The same for the first `count` elements there, with zeros after them. */
INLINED V NAME(widened_part)(int format, const char *at, ptrdiff_t count) {
    char part[4 * LANES] = {0};
    memcpy(part, at, count * (format == EAGER_SINGLE ? 4 : 2));
    return NAME(widened)(format, part);
}

/* The next four lines are asked for in the order of their memory, which is a fifth quicker than four streams. */
#define FETCH_NEXT(element) __builtin_prefetch((const void *)((uintptr_t)first + 4 * step + 2 * (element)))

/* out[i] = the sum over j of line i's element j times x[j], for four lines that are `step` bytes apart. */
INLINED void NAME(dot_lines)(int format, const char *first, ptrdiff_t step, int lines, const float *x, ptrdiff_t depth,
                             float *out) {
    const ptrdiff_t whole = depth - depth % (2 * LANES);
    const char *at[4];
    V sums[4][2] = {{{0}}};
    UNROLLED for (int i = 0; i < 4; i++) at[i] = first + (i < lines ? i : 0) * step;
    for (ptrdiff_t j = 0; j < whole; j += 2 * LANES)
        UNROLLED for (int i = 0; i < 4; i++)
            UNROLLED for (int k = 0; k < 2; k++) {
                if (k == 0) FETCH_NEXT(4 * j + 2 * i * LANES);
                sums[i][k] += NAME(widened)(format, at[i] + 2 * (j + k * LANES)) * *(const V *)(x + j + k * LANES);
            }
    for (ptrdiff_t j = whole; j < depth; j += LANES) {
        const ptrdiff_t count = depth - j < LANES ? depth - j : LANES;
        const V factors = NAME(widened_part)(EAGER_SINGLE, (const char *)(x + j), count);
        UNROLLED for (int i = 0; i < 4; i++)
            sums[i][0] += NAME(widened_part)(format, at[i] + 2 * j, count) * factors;
    }
    UNROLLED for (int i = 0; i < 4; i++) {
        V sum = sums[i][0] + sums[i][1];
        UNROLLED for (int half = LANES / 2; half; half /= 2)
            UNROLLED for (int k = 0; k < half; k++) sum[k] += sum[k + half];
        if (i < lines) out[i] = sum[0];
    }
}

/* out[j] += the sum over i of x[i] times line i's element j. */
INLINED void NAME(add_lines)(int format, const char *first, ptrdiff_t step, int lines, const float *x, ptrdiff_t length,
                             float *out) {
    const ptrdiff_t whole = lines == 4 ? length - length % LANES : 0;
    for (ptrdiff_t j = 0; j < whole; j += LANES) {
        V sum = *(V *)(out + j);
        UNROLLED for (int i = 0; i < 4; i++) {
            FETCH_NEXT(4 * j + i * LANES);
            sum += NAME(widened)(format, first + i * step + 2 * j) * x[i];
        }
        *(V *)(out + j) = sum;
    }
    for (ptrdiff_t j = whole; j < length; j += LANES) {
        const ptrdiff_t count = length - j < LANES ? length - j : LANES;
        V sum = NAME(widened_part)(EAGER_SINGLE, (const char *)(out + j), count);
        for (int i = 0; i < lines; i++) sum += NAME(widened_part)(format, first + i * step + 2 * j, count) * x[i];
        memcpy(out + j, &sum, 4 * count);
    }
}

static TARGET void NAME(use_lines)(int adds, int format, const char *first, ptrdiff_t step, int lines, const float *x,
                                   ptrdiff_t length, float *out) {
#define IN(format) (adds ? NAME(add_lines)(format, first, step, lines, x, length, out) \
                         : NAME(dot_lines)(format, first, step, lines, x, length, out))
    format == EAGER_UPPER ? IN(EAGER_UPPER) : IN(EAGER_HALF);
#undef IN
}
