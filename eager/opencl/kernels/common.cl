// Comes before every other source.

// A buffer, and where in it an array's first element lies.
#define ARRAY(type, name) global type *name, const long name##_start
#define SEEK(name) name += name##_start

// Every kernel runs in one dimension, in work-groups of GROUP items.
#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void

// float16 is only a storage format, which needs no extension: it is computed in float and rounded after each step.
static inline float to_half(float x) {
    ushort bits;
    vstore_half_rte(x, 0, (half *)&bits);
    return vload_half(0, (const half *)&bits);
}

static inline float from_half_bits(ushort bits) {
    return vload_half(0, (const half *)&bits);
}
