/* float16 conversion in hardware. Only loops.pyx includes this: immintrin.h takes half a second to parse. */
#ifndef EAGER_HALF_H
#define EAGER_HALF_H

#include <stddef.h>
#include <stdint.h>

/* Each converts a prefix in hardware and returns its length; the caller converts the rest. */
#if defined(__x86_64__)
#include <immintrin.h>

__attribute__((target("avx,f16c")))
static inline ptrdiff_t eager_widen_f16c(const uint16_t *from, float *to, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 8 <= n; i += 8)
        _mm256_storeu_ps(to + i, _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from + i))));
    return i;
}

__attribute__((target("avx,f16c")))
static inline ptrdiff_t eager_narrow_f16c(const float *from, uint16_t *to, ptrdiff_t n) {
    ptrdiff_t i = 0;
    for (; i + 8 <= n; i += 8)
        _mm_storeu_si128((__m128i *)(to + i),
                         _mm256_cvtps_ph(_mm256_loadu_ps(from + i), _MM_FROUND_TO_NEAREST_INT));
    return i;
}

/* Every processor with AVX2 has F16C, and older compilers cannot ask for F16C itself. */
#define eager_widen(from, to, n) (__builtin_cpu_supports("avx2") ? eager_widen_f16c(from, to, n) : 0)
#define eager_narrow(from, to, n) (__builtin_cpu_supports("avx2") ? eager_narrow_f16c(from, to, n) : 0)

#elif defined(__aarch64__)

static inline ptrdiff_t eager_widen(const uint16_t *from, float *to, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) to[i] = ((const __fp16 *)from)[i];
    return n;
}

static inline ptrdiff_t eager_narrow(const float *from, uint16_t *to, ptrdiff_t n) {
    for (ptrdiff_t i = 0; i < n; i++) ((__fp16 *)to)[i] = from[i];
    return n;
}

#else
#define eager_widen(from, to, n) 0
#define eager_narrow(from, to, n) 0
#endif

#endif
