// The functions on one floating type T for which OpenCL has no built-in with NumPy's results.

static inline bool NAME(precedes)(T a, T b) { return a < b || (b != b && a == a); }

static inline T NAME(remainder)(T a, T b) {
    const T rest = fmod(a, b);
    if (b == 0) return rest;
    return rest == 0 ? copysign((T)0, b) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// From the remainder, since floor(a / b) is one too large where the quotient rounds up to an integer.
static inline T NAME(floor_divide)(T a, T b) {
    if (b == 0 || isinf(a) || isinf(b)) return a / b;
    const T rest = fmod(a, b);
    const T near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    if (near == 0) return copysign((T)0, a / b);
    return floor(near) + (near - floor(near) > 0.5f);
}

// A small whole power is a product, by squaring and multiplying. `low` gathers what the roundings of `high` have lost.
static inline T NAME(pow)(T a, T b) {
    if (!(fabs(b) <= 31) || b != rint(b)) return pow(a, b);
    const int n = (int)fabs(b);
    T high = n ? a : 1, low = 0;
    for (int bit = 8; bit; bit >>= 1) {
        if (n < 2 * bit) continue;
        const T square = high * high;
        low = fma(2 * high, low, fma(high, high, -square));
        high = square;
        if (n & bit) {
            high = square * a;
            low = fma(a, low, fma(square, a, -high));
        }
    }
    const T plain = b < 0 ? 1 / high : high;
    if (a == 0 || n < 2 || b == 2) return plain;
    if (!isnormal(high) || !isnormal(plain)) return pow(a, b);
    return b < 0 ? fma(plain, fma(-low, plain, fma(-high, plain, (T)1)), plain) : high + low;
}

static inline T NAME(logaddexp)(T a, T b) {
    return a == b ? a + LN2 : (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

static inline T NAME(logaddexp2)(T a, T b) {
    return a == b ? a + 1 : (a > b ? a : b) + log1p(exp2(-fabs(a - b))) / LN2;
}

#if HALF  // 1 for float16, and 2 for bfloat16
static inline T NAME(nextafter)(T a, T b) {
    if (a != a || b != b) return a + b;
    if (a == b) return a;
    if (a == 0) return copysign(HALF == 2 ? 0x1p-133f : 0x1p-24f, b);
    if (HALF == 2) return from_bfloat16_bits(bfloat16_bits(a) + ((a < b) == (a > 0) ? 1 : -1));
    ushort bits;
    vstore_half(a, 0, (half *)&bits);
    return from_float16_bits((a < b) == (a > 0) ? bits + 1 : bits - 1);
}
#else
static inline T NAME(nextafter)(T a, T b) { return nextafter(a, b); }
#endif
