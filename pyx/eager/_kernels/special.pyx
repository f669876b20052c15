# distutils: include_dirs = opencl
# distutils: depends = opencl/special.cl
"""Loops over the special functions in ``opencl/special.cl``, which devices run too. float32 is computed in double."""

from eager._core.layout cimport FLOAT32, FLOAT64
from eager._core.loops cimport InnerLoop, new_loop, real

cdef extern from * nogil:
    """
    #include <math.h>

    /* lgamma itself writes the sign to a global, which threads would race for. */
    extern double lgamma_r(double, int*);
    static inline double reentrant_lgamma(double x) { int sign; return lgamma_r(x, &sign); }

    #define T double
    #define K(literal) literal
    #define NAME(name) special_##name
    #define PI M_PI
    #define lgamma reentrant_lgamma
    #include "special.cl"
    #undef T
    #undef K
    #undef NAME
    #undef PI
    #undef lgamma
    """
    double special_entr(double)
    double special_erf(double)
    double special_erfc(double)
    double special_erfcx(double)
    double special_erfinv(double)
    double special_expit(double)
    double special_log_expit(double)
    double special_logit(double)
    double special_gamma(double)
    double special_gammaln(double)
    double special_digamma(double)
    double special_ndtr(double)
    double special_log_ndtr(double)
    double special_ndtri(double)
    double special_normal_hazard(double)
    double special_xlogy(double, double)
    double special_xlog1py(double, double)
    double special_betaln(double, double)
    double special_polygamma(double, double)
    double special_hazard_tail(double, double)

ctypedef const Py_ssize_t* Sizes
ctypedef double (*Unary)(double) noexcept nogil
ctypedef double (*Binary)(double, double) noexcept nogil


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


cdef tuple loops(void* function, int arity, int cost):
    cdef InnerLoop single = new_loop(unary_float if arity == 1 else binary_float, (FLOAT32,) * (arity + 1), cost)
    cdef InnerLoop wide = new_loop(unary_double if arity == 1 else binary_double, (FLOAT64,) * (arity + 1), cost)
    single.data = wide.data = function
    return single, wide


# Each function's loops for float32 and for float64.
LOOPS = {
    "entr": loops(<void*>special_entr, 1, 12),
    "erf": loops(<void*>special_erf, 1, 24),
    "erfc": loops(<void*>special_erfc, 1, 24),
    "erfcx": loops(<void*>special_erfcx, 1, 24),
    "erfinv": loops(<void*>special_erfinv, 1, 96),
    "expit": loops(<void*>special_expit, 1, 12),
    "log_expit": loops(<void*>special_log_expit, 1, 24),
    "logit": loops(<void*>special_logit, 1, 12),
    "gamma": loops(<void*>special_gamma, 1, 48),
    "gammaln": loops(<void*>special_gammaln, 1, 24),
    "digamma": loops(<void*>special_digamma, 1, 24),
    "ndtr": loops(<void*>special_ndtr, 1, 24),
    "log_ndtr": loops(<void*>special_log_ndtr, 1, 24),
    "ndtri": loops(<void*>special_ndtri, 1, 96),
    "normal_hazard": loops(<void*>special_normal_hazard, 1, 24),
    "xlogy": loops(<void*>special_xlogy, 2, 12),
    "xlog1py": loops(<void*>special_xlog1py, 2, 12),
    "betaln": loops(<void*>special_betaln, 2, 64),
    "polygamma": loops(<void*>special_polygamma, 2, 48),
    "hazard_tail": loops(<void*>special_hazard_tail, 2, 48),
}
