/* A contiguous conversion loop for every pair of element types, with NumPy's results. */
#ifndef EAGER_CASTS_H
#define EAGER_CASTS_H

#include <math.h>

#include "platform.h"

static inline float eager_half_value(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = (uint32_t)(half & 0x7fff) << 13;
    if (rest >= 0x0f800000) return eager_from_bits(sign | 0x7f800000 | rest);
    if (rest < 0x00800000) return eager_from_bits(sign | eager_bits((half & 0x3ff) * 0x1p-24f));
    return eager_from_bits(sign | (rest + 0x38000000));
}

/* Rounds once, to nearest even. A double holds every other type closely enough for that. */
static inline uint16_t eager_half_nearest(double x) {
    uint16_t sign = signbit(x) ? 0x8000 : 0;
    uint64_t bits;
    x = fabs(x);
    if (!(x < 65520)) return sign | (x == x ? 0x7c00 : 0x7e00);
    if (x < 0x1p-14) return sign | (uint16_t)(x * 0x1p24 + 0x1p52 - 0x1p52);
    memcpy(&bits, &x, 8);
    bits += ((uint64_t)1 << 41) - 1 + (bits >> 42 & 1);
    return sign | (uint16_t)((bits >> 42) - (1008 << 10));
}

/* bfloat16 is the upper half of a float. */
static inline uint16_t eager_upper_nearest(float x) {
    const uint32_t bits = eager_bits(x);
    return x != x ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

/* The float on the way is cut short and marked as inexact in its last bit, so that there is only one rounding. */
static inline uint16_t eager_upper_of_double(double x) {
    const float near = (float)x;
    return eager_upper_nearest(eager_from_bits((eager_bits(near) - (fabs(near) > fabs(x))) | (near != x)));
}

/* For each kind of type: the real and imaginary parts of element i, and how to store them. */
#define RE_flag(p) (p[i] != 0)
#define RE_real(p) p[i]
#define RE_half(p) eager_half_value(p[i])
#define RE_upper(p) eager_from_bits((uint32_t)p[i] << 16)
#define RE_pair(p) p[2 * i]
#define IM_flag(p) 0
#define IM_real(p) 0
#define IM_half(p) 0
#define IM_upper(p) 0
#define IM_pair(p) p[2 * i + 1]
#define PUT_flag(p, re, im) p[i] = ((re) != 0) | ((im) != 0)
#define PUT_real(p, re, im) p[i] = re
#define PUT_half(p, re, im) p[i] = eager_half_nearest(re)
#define PUT_upper(p, re, im) p[i] = _Generic((re), float: eager_upper_nearest, default: eager_upper_of_double)(re)
#define PUT_pair(p, re, im) p[2 * i] = re, p[2 * i + 1] = im

/* In the order of layout.pxd. A macro cannot expand inside itself, so the list stands twice. */
#define EACH_SOURCE(X) \
    X(b, uint8_t, flag) X(i8, int8_t, real) X(i16, int16_t, real) X(i32, int32_t, real) \
    X(i64, int64_t, real) X(u8, uint8_t, real) X(u16, uint16_t, real) X(u32, uint32_t, real) \
    X(u64, uint64_t, real) X(bf16, uint16_t, upper) X(f16, uint16_t, half) X(f32, float, real) \
    X(f64, double, real) X(c64, float, pair) X(c128, double, pair)
#define EACH_TARGET(X, ...) \
    X(b, uint8_t, flag, __VA_ARGS__) X(i8, int8_t, real, __VA_ARGS__) X(i16, int16_t, real, __VA_ARGS__) \
    X(i32, int32_t, real, __VA_ARGS__) X(i64, int64_t, real, __VA_ARGS__) X(u8, uint8_t, real, __VA_ARGS__) \
    X(u16, uint16_t, real, __VA_ARGS__) X(u32, uint32_t, real, __VA_ARGS__) \
    X(u64, uint64_t, real, __VA_ARGS__) X(bf16, uint16_t, upper, __VA_ARGS__) \
    X(f16, uint16_t, half, __VA_ARGS__) X(f32, float, real, __VA_ARGS__) \
    X(f64, double, real, __VA_ARGS__) X(c64, float, pair, __VA_ARGS__) X(c128, double, pair, __VA_ARGS__)

/* The baseline's instructions cannot narrow a comparison to bytes, or words to their upper halves. */
#define CLONED_flag EAGER_CLONED
#define CLONED_real
#define CLONED_upper EAGER_CLONED
#define CLONED_half
#define CLONED_pair

#define DEFINE_CAST(to, To, to_kind, from, From, from_kind) \
    static CLONED_##to_kind void eager_cast_##from##_##to(const void *source, void *target, ptrdiff_t count) { \
        const From *restrict in = source; \
        To *restrict out = target; \
        for (ptrdiff_t i = 0; i < count; i++) PUT_##to_kind(out, RE_##from_kind(in), IM_##from_kind(in)); \
    }
#define DEFINE_CASTS(from, From, kind) EACH_TARGET(DEFINE_CAST, from, From, kind)
EACH_SOURCE(DEFINE_CASTS)

#define NAME_CAST(to, To, to_kind, from) eager_cast_##from##_##to,
#define NAME_CASTS(from, From, kind) {EACH_TARGET(NAME_CAST, from)},
static void (*const eager_casts[15][15])(const void *, void *, ptrdiff_t) = {EACH_SOURCE(NAME_CASTS)};

#endif
