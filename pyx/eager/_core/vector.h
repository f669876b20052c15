/* A vector of LANES floats. See `vectors.h`. */
#undef V
#undef INLINED
#undef ZIP_LOW
#undef ZIP_HIGH
#define V NAME(vector)
#define INLINED static inline __attribute__((always_inline)) TARGET
#define UNROLLED _Pragma("GCC unroll 16")

typedef float V __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int32_t NAME(places) __attribute__((vector_size(4 * LANES)));

#if LANES == 16
#define ZIP_LOW 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define ZIP_HIGH 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif LANES == 8
#define ZIP_LOW 0, 8, 1, 9, 2, 10, 3, 11
#define ZIP_HIGH 4, 12, 5, 13, 6, 14, 7, 15
#else
#define ZIP_LOW 0, 4, 1, 5
#define ZIP_HIGH 2, 6, 3, 7
#endif

#if defined(__clang__)
#define SHUFFLED(a, b, order) __builtin_shufflevector(a, b, order)
#else
#define SHUFFLED(a, b, order) __builtin_shuffle(a, b, (NAME(places)){order})
#endif

/* Interleaving the two halves of the rows rotates the bits of an element's place by one. */
INLINED void NAME(transpose)(V *rows) {
    V zipped[LANES];
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = SHUFFLED(rows[i], rows[i + LANES / 2], ZIP_LOW);
            zipped[2 * i + 1] = SHUFFLED(rows[i], rows[i + LANES / 2], ZIP_HIGH);
        }
        UNROLLED for (int i = 0; i < LANES; i++) rows[i] = zipped[i];
    }
}
