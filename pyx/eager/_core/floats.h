/* Functions of a float in float arithmetic, with no branch or table, so that a loop over them becomes vectors. */
#ifndef EAGER_FLOATS_H
#define EAGER_FLOATS_H

#include <math.h>

#include "platform.h"

/* Adding this rounds a small number to a whole one, and leaves that in the lowest bits. */
#define EAGER_ROUNDER 0x1.8p23f

/* factor * 2^k * exp(r), for a factor below 2^27, and a k from -226 to 0 that has had the rounder added. r is small, and
   its reduction has used only the first 16 bits of log(2). The power of two comes last and in two steps, so as to
   reach the subnormals. */
static inline float eager_reduced_exp(float factor, float rounded, float r) {
    r -= (rounded - EAGER_ROUNDER) * 0x1.7f7d1cp-20f;
    const float series = 0.5f + r * (0.16666516f + r * (0.041666263f + r * (0.0083691833f + r * 0.0013946436f)));
    return (factor + factor * (r + r * r * series)) * eager_from_bits((eager_bits(rounded) + 227) << 23) * 0x1p-100f;
}

/* factor * exp(x + little), for x <= 0. */
static inline float eager_times_exp(float factor, float x, float little) {
    const float within = x < -150 ? -150 : x, rounded = within * (float)M_LOG2E + EAGER_ROUNDER;
    return eager_reduced_exp(factor, rounded, within - (rounded - EAGER_ROUNDER) * 0x1.62e4p-1f + little);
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

/* factor * exp(-z^2 / 2), for z up to 15. The square is reduced before it is rounded. */
static inline float eager_times_bell(float factor, float z) {
    const float half = -0.5f * z, rounded = half * (float)M_LOG2E * z + EAGER_ROUNDER;
    return eager_reduced_exp(factor, rounded, fmaf(half, z, (rounded - EAGER_ROUNDER) * -0x1.62e4p-1f));
}

static inline float eager_gelu(float x) {
    const float z = fabsf(x) > 15 ? 15 : fabsf(x), tail = eager_times_bell(z * eager_normal_tail(z), z);
    return x > 0 ? x - tail : copysignf(tail, x);
}

static inline float eager_gelu_slope(float x) {
    const float z = fabsf(x) > 15 ? 15 : fabsf(x), tail = eager_times_bell(eager_normal_tail(z) - 0.39894228f * z, z);
    return x > 0 ? 1 - tail : tail;
}

static inline float eager_within_reach(float x) { return x < -2000 ? -2000 : x > 2000 ? 2000 : x; }

/* x expit(u), for a u that has the sign of x, and whose size is `size + little`. */
static inline float eager_gated(float x, float size, float little) {
    const float small = eager_times_exp(1, -size, -little);
    const float below = eager_times_exp(eager_within_reach(x), -size, -little);
    return (x < 0 ? below : x) / (1 + small);
}

/* Its slope, where `rate` is x times the slope of u. */
static inline float eager_gated_slope(float rate, float size, float little) {
    const float small = eager_times_exp(1, -size, -little), below = eager_times_exp(1 + rate + small, -size, -little);
    return (rate < 0 ? below : 1 + small + rate * small) / (1 + small * (2 + small));
}

static inline float eager_expit(float x) {
    const float small = eager_times_exp(1, -fabsf(x), -0.0f);
    return (x < 0 ? small : 1) / (1 + small);
}

static inline float eager_silu(float x) { return eager_gated(x, fabsf(x), 0); }

static inline float eager_silu_slope(float x) { return eager_gated_slope(eager_within_reach(x), fabsf(x), 0); }

/* The exponential would magnify the rounding of its argument, so that is found in double. */
static inline double eager_gelu_gate(double z) { return z * (1.5957691216057308 + 0.07135481627260025 * z * z); }

static inline float eager_tanh_gelu(float x) {
    const double size = eager_gelu_gate(fabsf(x) > 15 ? 15 : fabsf(x));
    return eager_gated(x, size, size - (float)size);
}

static inline float eager_tanh_gelu_slope(float x) {
    const float z = fabsf(x) > 15 ? 15 : fabsf(x);
    const double size = eager_gelu_gate(z);
    return eager_gated_slope(copysignf(z * (1.5957691f + 0.21406445f * z * z), x), size, size - (float)size);
}

#endif
