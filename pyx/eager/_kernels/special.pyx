# distutils: include_dirs = opencl
# distutils: depends = opencl/special.cl opencl/activations.cl
"""Loops over the functions of ``special.cl`` and ``activations.cl``, which devices run too.

They compute in double, except for the commonest activations of float32, which are in ``floats.h``.
"""

from eager._core.layout cimport FLOAT32, FLOAT64
from eager._core.loops cimport InnerLoop, Loop, cloned_void, new_loop, real

cdef extern from * nogil:
    """
    #include <math.h>
    #include "floats.h"

    /* lgamma itself writes the sign to a global, which threads would race for. */
    extern double lgamma_r(double, int*);
    static inline double reentrant_lgamma(double x) { int sign; return lgamma_r(x, &sign); }

    static inline double exponential(double x);

    #define EXP exponential
    #define T double
    #define K(literal) literal
    #define NAME(name) special_##name
    #define PI M_PI
    #define lgamma reentrant_lgamma
    #include "special.cl"
    #include "activations.cl"
    #undef EXP
    #undef T
    #undef K
    #undef NAME
    #undef PI
    #undef lgamma

    /* Adding this rounds a small number to a whole one, and leaves that in the lowest bits. */
    #define ROUNDER 0x1.8p52

    static inline double power_of_two(double rounded) {
        union { double number; uint64_t bits; } power = {rounded};
        power.bits = (power.bits + 1023) << 52;
        return power.number;
    }

    /* 2^k exp(r) for a small r, with no branch or table. The power is in two factors, so as to reach the subnormals. */
    static inline double exponential(double x) {
        const double taylor[] = {
            1 / 6227020800.0, 1 / 479001600.0, 1 / 39916800.0, 1 / 3628800.0, 1 / 362880.0, 1 / 40320.0, 1 / 5040.0,
            1 / 720.0, 1 / 120.0, 1 / 24.0, 1 / 6.0, 1 / 2.0,
        };
        const double within = fabs(x) > 750 ? copysign(750, x) : x;
        const double k = (within * M_LOG2E + ROUNDER) - ROUNDER, half = 0.5 * k + ROUNDER;
        const double r = (within - k * 0x1.62e42feep-1) - k * 0x1.a39ef35793c76p-33;
        const double near_one = 1 + (r + r * r * special_polynomial(taylor, 12, r));
        return near_one * power_of_two(half) * power_of_two(k - (half - ROUNDER) + ROUNDER);
    }

    /* A function without branches runs on blocks of one length, so that every element meets the same instructions. */
    #define BLOCK 8
    #define ON_BLOCKS(name, ...) \\
        static EAGER_CLONED void block_##name(double *restrict a, const double *restrict b, int blocks) { \\
            for (; blocks--; a += BLOCK, b += BLOCK) \\
                _Pragma("GCC unroll 1") for (int i = 0; i < BLOCK; i++) a[i] = special_##name(__VA_ARGS__); \\
        }
    ON_BLOCKS(asinh_slope, a[i])
    ON_BLOCKS(erfcx, a[i])
    ON_BLOCKS(expit, a[i])
    ON_BLOCKS(fast_gelu, a[i])
    ON_BLOCKS(fast_gelu_slope, a[i])
    ON_BLOCKS(gelu, a[i])
    ON_BLOCKS(gelu_slope, a[i])
    ON_BLOCKS(mish, a[i])
    ON_BLOCKS(mish_slope, a[i])
    ON_BLOCKS(normal_hazard, a[i])
    ON_BLOCKS(silu, a[i])
    ON_BLOCKS(silu_slope, a[i])
    ON_BLOCKS(softsign, a[i])
    ON_BLOCKS(tanh_gelu, a[i])
    ON_BLOCKS(tanh_gelu_slope, a[i])
    ON_BLOCKS(erfinv_slope, a[i], b[i])
    ON_BLOCKS(exp_of_square, a[i], b[i])
    ON_BLOCKS(ndtri_slope, a[i], b[i])

    /* Networks spend much of their time in these, so for float32 they compute in float, on longer blocks. */
    #define IN_FLOAT(name) \\
        static EAGER_CLONED void floats_##name(char **args, const Py_ssize_t *count, const Py_ssize_t *steps, \\
                                               void *unused) { \\
            for (Py_ssize_t done = 0; done < *count; done += 64) { \\
                const char *from = args[0] + done * steps[0]; \\
                char *to = args[1] + done * steps[1]; \\
                const int part = *count - done < 64 ? *count - done : 64; \\
                const int is_whole = part == 64 && steps[0] == 4 && steps[1] == 4; \\
                float x[64], y[64]; \\
                if (!is_whole) for (int i = 0; i < 64; i++) x[i] = i < part ? *(float *)(from + i * steps[0]) : 0; \\
                const float *source = is_whole ? (const float *)from : x; \\
                for (int i = 0; i < 64; i++) y[i] = eager_##name(source[i]); \\
                if (is_whole) for (int i = 0; i < 64; i++) ((float *)to)[i] = y[i]; \\
                else for (int i = 0; i < part; i++) *(float *)(to + i * steps[1]) = y[i]; \\
            } \\
        }
    IN_FLOAT(gelu)
    IN_FLOAT(gelu_slope)
    IN_FLOAT(expit)
    IN_FLOAT(silu)
    IN_FLOAT(silu_slope)
    IN_FLOAT(tanh_gelu)
    IN_FLOAT(tanh_gelu_slope)
    """
    void floats_gelu(char**, const Py_ssize_t*, const Py_ssize_t*, void*)
    void floats_gelu_slope(char**, const Py_ssize_t*, const Py_ssize_t*, void*)
    void floats_expit(char**, const Py_ssize_t*, const Py_ssize_t*, void*)
    void floats_silu(char**, const Py_ssize_t*, const Py_ssize_t*, void*)
    void floats_silu_slope(char**, const Py_ssize_t*, const Py_ssize_t*, void*)
    void floats_tanh_gelu(char**, const Py_ssize_t*, const Py_ssize_t*, void*)
    void floats_tanh_gelu_slope(char**, const Py_ssize_t*, const Py_ssize_t*, void*)
    enum: BLOCK
    void block_asinh_slope(double*, const double*, int)
    void block_erfcx(double*, const double*, int)
    void block_expit(double*, const double*, int)
    void block_fast_gelu(double*, const double*, int)
    void block_fast_gelu_slope(double*, const double*, int)
    void block_gelu(double*, const double*, int)
    void block_gelu_slope(double*, const double*, int)
    void block_mish(double*, const double*, int)
    void block_mish_slope(double*, const double*, int)
    void block_normal_hazard(double*, const double*, int)
    void block_silu(double*, const double*, int)
    void block_silu_slope(double*, const double*, int)
    void block_softsign(double*, const double*, int)
    void block_tanh_gelu(double*, const double*, int)
    void block_tanh_gelu_slope(double*, const double*, int)
    void block_erfinv_slope(double*, const double*, int)
    void block_exp_of_square(double*, const double*, int)
    void block_ndtri_slope(double*, const double*, int)
    double special_entr(double)
    double special_erf(double)
    double special_erfc(double)
    double special_erfinv(double)
    double special_log_expit(double)
    double special_logit(double)
    double special_gamma(double)
    double special_gammaln(double)
    double special_digamma(double)
    double special_ndtr(double)
    double special_log_ndtr(double)
    double special_ndtri(double)
    double special_tanh_shrink(double)
    double special_logistic_loss(double, double)
    double special_digamma_rise(double, double)
    double special_xlogy(double, double)
    double special_xlog1py(double, double)
    double special_betaln(double, double)
    double special_polygamma(double, double)
    double special_hazard_tail(double, double)

cdef enum:
    STAGE = 256     # elements: enough blocks for the processor to work on several at once

ctypedef const Py_ssize_t* Sizes
ctypedef double (*Unary)(double) noexcept nogil
ctypedef double (*Binary)(double, double) noexcept nogil
ctypedef void (*Blockwise)(double*, const double*, int) noexcept nogil


cdef inline void map_unary(real* out, char** args, Py_ssize_t count, Sizes steps, Unary function) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        (<real*>(<char*>out + i * steps[1]))[0] = <real>function((<real*>(args[0] + i * steps[0]))[0])


cdef inline void map_binary(real* out, char** args, Py_ssize_t count, Sizes steps, Binary function) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(count):
        (<real*>(<char*>out + i * steps[2]))[0] = <real>function(
            (<real*>(args[0] + i * steps[0]))[0], (<real*>(args[1] + i * steps[1]))[0]
        )


cdef void unary_float(char** args, Sizes count, Sizes steps, void* function) noexcept nogil:
    map_unary(<float*>args[1], args, count[0], steps, <Unary>function)


cdef void unary_double(char** args, Sizes count, Sizes steps, void* function) noexcept nogil:
    map_unary(<double*>args[1], args, count[0], steps, <Unary>function)


cdef void binary_float(char** args, Sizes count, Sizes steps, void* function) noexcept nogil:
    map_binary(<float*>args[2], args, count[0], steps, <Binary>function)


cdef void binary_double(char** args, Sizes count, Sizes steps, void* function) noexcept nogil:
    map_binary(<double*>args[2], args, count[0], steps, <Binary>function)


cdef inline void load_blocks(double* blocks, const real* source, Py_ssize_t step, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if step == sizeof(real):
        for i in range(count):
            blocks[i] = source[i]
    else:
        for i in range(count):
            blocks[i] = (<real*>(<char*>source + i * step))[0]
    for i in range(count, (count + BLOCK - 1) // BLOCK * BLOCK):
        blocks[i] = blocks[0]


cdef inline void map_blocks(
    real* out, int arity, char** args, Py_ssize_t count, Sizes steps, Blockwise function
) noexcept nogil:
    cdef double a[STAGE]
    cdef double b[STAGE]
    cdef Py_ssize_t done = 0, part, i
    while done < count:
        part, out = min(count - done, STAGE), <real*>(args[arity] + done * steps[arity])
        load_blocks(a, <real*>(args[0] + done * steps[0]), steps[0], part)
        if arity == 2:
            load_blocks(b, <real*>(args[1] + done * steps[1]), steps[1], part)
        function(a, b, (part + BLOCK - 1) // BLOCK)
        if steps[arity] == sizeof(real):
            for i in range(part):
                out[i] = <real>a[i]
        else:
            for i in range(part):
                (<real*>(<char*>out + i * steps[arity]))[0] = <real>a[i]
        done += part


cdef cloned_void unary_float_blocks(char** args, Sizes count, Sizes steps, void* function) noexcept nogil:
    map_blocks(<float*>args[1], 1, args, count[0], steps, <Blockwise>function)


cdef cloned_void unary_double_blocks(char** args, Sizes count, Sizes steps, void* function) noexcept nogil:
    map_blocks(<double*>args[1], 1, args, count[0], steps, <Blockwise>function)


cdef cloned_void binary_float_blocks(char** args, Sizes count, Sizes steps, void* function) noexcept nogil:
    map_blocks(<float*>args[2], 2, args, count[0], steps, <Blockwise>function)


cdef cloned_void binary_double_blocks(char** args, Sizes count, Sizes steps, void* function) noexcept nogil:
    map_blocks(<double*>args[2], 2, args, count[0], steps, <Blockwise>function)


cdef tuple both_loops(Loop on_floats, Loop on_doubles, void* function, int arity, int cost):
    cdef InnerLoop single = new_loop(on_floats, (FLOAT32,) * (arity + 1), cost)
    cdef InnerLoop wide = new_loop(on_doubles, (FLOAT64,) * (arity + 1), cost)
    single.data = wide.data = function
    return single, wide


cdef tuple loops(void* function, int arity, int cost):
    if arity == 1:
        return both_loops(unary_float, unary_double, function, 1, cost)
    return both_loops(binary_float, binary_double, function, 2, cost)


cdef tuple block_loops(void* function, int arity, int cost):
    if arity == 1:
        return both_loops(<Loop>unary_float_blocks, <Loop>unary_double_blocks, function, 1, cost)
    return both_loops(<Loop>binary_float_blocks, <Loop>binary_double_blocks, function, 2, cost)


cdef tuple in_float(Loop on_floats, void* on_blocks):
    return both_loops(on_floats, <Loop>unary_double_blocks, on_blocks, 1, 12)


# Each function's loops for float32 and for float64.
LOOPS = {
    "entr": loops(<void*>special_entr, 1, 12),
    "erf": loops(<void*>special_erf, 1, 24),
    "erfc": loops(<void*>special_erfc, 1, 24),
    "erfinv": loops(<void*>special_erfinv, 1, 96),
    "log_expit": loops(<void*>special_log_expit, 1, 24),
    "logit": loops(<void*>special_logit, 1, 12),
    "gamma": loops(<void*>special_gamma, 1, 48),
    "gammaln": loops(<void*>special_gammaln, 1, 24),
    "digamma": loops(<void*>special_digamma, 1, 24),
    "ndtr": loops(<void*>special_ndtr, 1, 24),
    "log_ndtr": loops(<void*>special_log_ndtr, 1, 24),
    "ndtri": loops(<void*>special_ndtri, 1, 96),
    "xlogy": loops(<void*>special_xlogy, 2, 12),
    "xlog1py": loops(<void*>special_xlog1py, 2, 12),
    "betaln": loops(<void*>special_betaln, 2, 64),
    "polygamma": loops(<void*>special_polygamma, 2, 48),
    "hazard_tail": loops(<void*>special_hazard_tail, 2, 48),
    "digamma_rise": loops(<void*>special_digamma_rise, 2, 48),
    "tanh_shrink": loops(<void*>special_tanh_shrink, 1, 24),
    "logistic_loss": loops(<void*>special_logistic_loss, 2, 24),
    "asinh_slope": block_loops(<void*>block_asinh_slope, 1, 6),
    "erfcx": block_loops(<void*>block_erfcx, 1, 12),
    "expit": in_float(<Loop>floats_expit, <void*>block_expit),
    "fast_gelu": block_loops(<void*>block_fast_gelu, 1, 12),
    "fast_gelu_slope": block_loops(<void*>block_fast_gelu_slope, 1, 12),
    "gelu": in_float(<Loop>floats_gelu, <void*>block_gelu),
    "gelu_slope": in_float(<Loop>floats_gelu_slope, <void*>block_gelu_slope),
    "mish": block_loops(<void*>block_mish, 1, 12),
    "mish_slope": block_loops(<void*>block_mish_slope, 1, 12),
    "normal_hazard": block_loops(<void*>block_normal_hazard, 1, 12),
    "silu": in_float(<Loop>floats_silu, <void*>block_silu),
    "silu_slope": in_float(<Loop>floats_silu_slope, <void*>block_silu_slope),
    "softsign": block_loops(<void*>block_softsign, 1, 2),
    "tanh_gelu": in_float(<Loop>floats_tanh_gelu, <void*>block_tanh_gelu),
    "tanh_gelu_slope": in_float(<Loop>floats_tanh_gelu_slope, <void*>block_tanh_gelu_slope),
    "erfinv_slope": block_loops(<void*>block_erfinv_slope, 2, 12),
    "exp_of_square": block_loops(<void*>block_exp_of_square, 2, 6),
    "ndtri_slope": block_loops(<void*>block_ndtri_slope, 2, 12),
}
