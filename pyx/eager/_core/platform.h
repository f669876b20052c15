/* What Cython cannot spell: per-CPU clones, huge pages and atomics. */
#ifndef EAGER_PLATFORM_H
#define EAGER_PLATFORM_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifndef EAGER_AVX512
#define EAGER_AVX512 1  /* A build with 0 lets a processor that has it time the code for AVX2. */
#endif

/* A function marked so is compiled once per instruction set, and the loader picks one. That takes GCC and glibc.
   Without them, setup.py compiles the whole module once per instruction set, and `clones.h` picks. */
#if !defined(__OPTIMIZE__) || !defined(__x86_64__)
#define EAGER_CLONED
#elif !defined(__GLIBC__) || defined(__clang__)
#define EAGER_CLONED
#define EAGER_CLONES_MODULES
#elif !EAGER_AVX512
#define EAGER_CLONED __attribute__((flatten, target_clones("arch=x86-64-v3", "default")))
#elif __GNUC__ >= 12
#define EAGER_CLONED __attribute__((flatten, target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define EAGER_CLONED __attribute__((flatten, target_clones("avx512f", "avx2", "default")))
#endif

/* The widest of those that this processor runs. */
static inline const char *eager_instruction_set(void) {
#if defined(__x86_64__)
    if (EAGER_AVX512 && __builtin_cpu_supports("avx512f")) return "AVX-512";
    return __builtin_cpu_supports("avx2") ? "AVX2" : "SSE2";
#elif defined(__aarch64__)
    return "NEON";
#else
    return "the compiler's baseline";
#endif
}

/* The floats in the widest vectors of `vectors.h` that this processor runs. */
static inline int eager_most_lanes(void) {
#if defined(__x86_64__)
    if (EAGER_AVX512 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw")) return 16;
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return 8;
#endif
    return 4;
}

#define EAGER_TRACE_DOMAIN 0xEA6E   /* ours in tracemalloc */

static inline void eager_use_huge_pages(char *data, size_t nbytes) {
#ifdef MADV_HUGEPAGE
    size_t skip = -(uintptr_t)data & (sysconf(_SC_PAGESIZE) - 1);
    if (skip < nbytes) madvise(data + skip, nbytes - skip, MADV_HUGEPAGE);
#endif
}

#define eager_fetch_add(pointer, amount) __atomic_fetch_add(pointer, amount, __ATOMIC_ACQ_REL)
#define eager_load(pointer) __atomic_load_n(pointer, __ATOMIC_ACQUIRE)

static inline uint32_t eager_bits(float x) { uint32_t b; memcpy(&b, &x, 4); return b; }
static inline float eager_from_bits(uint32_t b) { float x; memcpy(&x, &b, 4); return x; }

#endif
