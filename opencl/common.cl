// Comes before every other source.

// A buffer, and where in it an array's first element lies.
#define ARRAY(type, name) global type *name, const long name##_start
#define SEEK(name) name += name##_start

// Every kernel runs in one dimension, in work-groups of GROUP items.
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void

// float16 is only a storage format, which needs no extension: it is computed in float and rounded after each step.
static inline float to_float16(float x) {
    ushort bits;
    vstore_half_rte(x, 0, (half *)&bits);
    return vload_half(0, (const half *)&bits);
}

static inline float from_float16_bits(ushort bits) {
    return vload_half(0, (const half *)&bits);
}

// So is bfloat16, which is the upper half of a float.
static inline ushort bfloat16_bits(float x) {
    return x != x ? as_uint(x) >> 16 | 0x40 : (as_uint(x) + 0x7fff + (as_uint(x) >> 16 & 1)) >> 16;
}

static inline float from_bfloat16_bits(ushort bits) { return as_float((uint)bits << 16); }

static inline float to_bfloat16(float x) { return from_bfloat16_bits(bfloat16_bits(x)); }

// An integer as a float that is cut short, and marked as inexact in its last bit, for a later rounding.
#define integer_to_odd(x) as_float(as_uint(convert_float_rtz(x)) | (convert_float_rtp(x) != convert_float_rtn(x)))
