/* Functions of a float in float arithmetic, with no branch or table, so that a loop over them becomes vectors. */
#ifndef EAGER_FLOATS_H
#define EAGER_FLOATS_H

#include <math.h>

#include "platform.h"

/* factor * exp(x + little), for x <= 0. The power of two comes last and in two steps, so as to reach the subnormals. */
static inline float eager_times_exp(float factor, float x, float little) {
    const float within = x < -150 ? -150 : x, rounded = (within + little) * (float)M_LOG2E + 0x1.8p23f;
    const float k = rounded - 0x1.8p23f;
    const float r = (within - k * 0x1.62e4p-1f) - k * 0x1.7f7d1cp-20f + little;
    const float series = 0.5f + r * (0.16666516f + r * (0.041666263f + r * (0.0083691833f + r * 0.0013946436f)));
    const int32_t power = (int32_t)(eager_bits(rounded) - 0x4b400000), half = power >> 1;
    const float near = factor + factor * (r + r * r * series);
    return near * eager_from_bits((uint32_t)(half + 127) << 23) * eager_from_bits((uint32_t)(power - half + 127) << 23);
}

/* The normal probability beyond z, over exp(-z^2 / 2), for z up to 15: a fit in (z - 4) / (z + 4), to 1e-8. */
static inline float eager_normal_tail(float z) {
    const float share = 1 / (z + 4), u = (z - 4) * share;
    const float fit[] = {-0.000136612733f, 0.000170423751f, 0.00156847565f, -0.00350717479f, -0.00752338352f,
                         0.0604027674f, -0.186523799f, 0.387136976f, -0.607896574f, 0.755285134f};
    float sum = fit[0];
    _Pragma("GCC unroll 16") for (int i = 1; i < 10; i++) sum = sum * u + fit[i];
    return sum * share;
}

/* factor * exp(-z^2 / 2). The square of z's upper 12 bits is exact, and the rest is small. */
static inline float eager_times_bell(float factor, float z) {
    const float upper = eager_from_bits(eager_bits(z) & 0xfffff000);
    return eager_times_exp(factor, -0.5f * upper * upper, -0.5f * (z - upper) * (z + upper));
}

static inline float eager_gelu(float x) {
    const float z = fabsf(x) > 15 ? 15 : fabsf(x), tail = eager_times_bell(z * eager_normal_tail(z), z);
    return x > 0 ? x - tail : copysignf(tail, x);
}

static inline float eager_gelu_slope(float x) {
    const float z = fabsf(x) > 15 ? 15 : fabsf(x), tail = eager_times_bell(eager_normal_tail(z) - 0.39894228f * z, z);
    return x > 0 ? 1 - tail : tail;
}

#endif
