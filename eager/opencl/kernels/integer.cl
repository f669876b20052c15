// NumPy's arithmetic on one integer type T, or on bool. U is an unsigned type that C does not promote.
// A signed overflow is undefined in C and wraps in NumPy, and a division that overflows or is by zero may trap.

static inline T NAME(add)(T a, T b) { return (U)a + (U)b; }
static inline T NAME(subtract)(T a, T b) { return (U)a - (U)b; }
static inline T NAME(multiply)(T a, T b) { return (U)a * (U)b; }
static inline T NAME(negative)(T x) { return -(U)x; }
static inline T NAME(square)(T x) { return (U)x * (U)x; }
static inline T NAME(abs)(T x) { return abs(x); }
static inline T NAME(reciprocal)(T x) { return abs(x) == 1 ? x : 0; }
static inline T NAME(bitwise_invert)(T x) { return BOOLEAN ? !x : ~x; }

static inline T NAME(ceil)(T x) { return x; }
static inline T NAME(floor)(T x) { return x; }
static inline T NAME(trunc)(T x) { return x; }
static inline bool NAME(isfinite)(T x) { return true; }
static inline bool NAME(isinf)(T x) { return false; }
static inline bool NAME(isnan)(T x) { return false; }
static inline bool NAME(precedes)(T a, T b) { return a < b; }

static inline T NAME(fmod)(T a, T b) {
    return a % (b == 0 || (b < 0 && b == (T)-1) ? 1 : b);
}

static inline T NAME(remainder)(T a, T b) {
    const T rest = NAME(fmod)(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static inline T NAME(floor_divide)(T a, T b) {
    const bool negates = b < 0 && b == (T)-1;
    const T divisor = b == 0 || negates ? 1 : b;
    const T quotient = a / divisor - (a % divisor != 0 && (a < 0) != (b < 0));
    return b == 0 ? 0 : negates ? NAME(negative)(a) : quotient;
}

// The host has refused negative exponents.
static inline T NAME(pow)(T a, T b) {
    U result = 1, base = a;
    for (U left = b; left; left >>= 1, base *= base)
        if (left & 1) result *= base;
    return result;
}

static inline T NAME(bitwise_left_shift)(T a, T b) {
    return (U)b < 8 * sizeof(T) ? (U)a << b : 0;
}

static inline T NAME(bitwise_right_shift)(T a, T b) {
    return (U)b < 8 * sizeof(T) ? a >> b : a < 0 ? (T)-1 : 0;
}
