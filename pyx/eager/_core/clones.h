/* The entry of a module that setup.py has compiled once for each of its INSTRUCTION_SETS. Only one copy ever starts. */
#include <Python.h>

#include "platform.h"

/* Every such module has these names. */
#pragma GCC visibility push(hidden)
PyObject *eager_init_sse2(void), *eager_init_avx2(void), *eager_init_avx512(void);
#pragma GCC visibility pop

#define HAS __builtin_cpu_supports

PyMODINIT_FUNC EAGER_ENTRY(void) {
    if (!(HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2"))) return eager_init_sse2();
    if (EAGER_AVX512 && HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl"))
        return eager_init_avx512();
    return eager_init_avx2();
}
