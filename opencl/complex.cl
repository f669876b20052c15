// Complex functions. T is a pair of R: the real part, then the imaginary one.
// The inverse functions use the formulas of Kahan, "Branch cuts for complex elementary functions" (1987).

static inline T NAME(turned)(T z) { return (T)(-z.y, z.x); }
static inline T NAME(turned_back)(T z) { return (T)(z.y, -z.x); }
static inline R NAME(product)(R a, R b) { return a == 0 || b == 0 ? 0 : a * b; }
static inline R NAME(part)(R a, R b) { return a > b || a != a ? 1 : a == b ? 0.5f : 0; }

static inline bool NAME(isnan)(T z) { return isnan(z.x) || isnan(z.y); }
static inline bool NAME(isinf)(T z) { return isinf(z.x) || isinf(z.y); }
static inline bool NAME(isfinite)(T z) { return isfinite(z.x) && isfinite(z.y); }
static inline bool NAME(logical_not)(T z) { return z.x == 0 && z.y == 0; }
static inline bool NAME(logical_and)(T a, T b) { return !NAME(logical_not)(a) && !NAME(logical_not)(b); }
static inline bool NAME(logical_or)(T a, T b) { return !NAME(logical_not)(a) || !NAME(logical_not)(b); }
static inline bool NAME(logical_xor)(T a, T b) { return NAME(logical_not)(a) != NAME(logical_not)(b); }

// The order is by the real part first.
static inline bool NAME(equal)(T a, T b) { return a.x == b.x && a.y == b.y; }
static inline bool NAME(not_equal)(T a, T b) { return !NAME(equal)(a, b); }
static inline bool NAME(less)(T a, T b) { return a.x == b.x ? a.y < b.y : a.x < b.x && a.y == a.y && b.y == b.y; }
static inline bool NAME(less_equal)(T a, T b) { return NAME(less)(a, b) || NAME(equal)(a, b); }
static inline bool NAME(greater)(T a, T b) { return NAME(less)(b, a); }
static inline bool NAME(greater_equal)(T a, T b) { return NAME(less_equal)(b, a); }
static inline T NAME(maximum)(T a, T b) { return NAME(isnan)(a) || NAME(less_equal)(b, a) ? a : b; }
static inline T NAME(minimum)(T a, T b) { return NAME(isnan)(a) || NAME(less_equal)(a, b) ? a : b; }

// Sorted last come a NaN in the imaginary part, then in the real part, then in both.
static inline bool NAME(precedes)(T a, T b) {
    const int first = 2 * (a.x != a.x) + (a.y != a.y), second = 2 * (b.x != b.x) + (b.y != b.y);
    return first != second ? first < second : a.x < b.x || (!(a.x > b.x) && a.y < b.y);
}

static inline R NAME(abs)(T z) { return hypot(z.x, z.y); }
static inline T NAME(conj)(T z) { return (T)(z.x, -z.y); }
static inline T NAME(rint)(T z) { return rint(z); }
static inline T NAME(multiply)(T a, T b) { return (T)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
static inline T NAME(square)(T z) { return NAME(multiply)(z, z); }
static inline T NAME(share)(T a, T b) { return (T)(a.x == b.x ? NAME(part)(a.y, b.y) : NAME(part)(a.x, b.x), 0); }

static inline T NAME(scale)(T a, T b) {
    return (T)(NAME(product)(a.x, b.x) - NAME(product)(a.y, b.y), NAME(product)(a.x, b.y) + NAME(product)(a.y, b.x));
}

static inline T NAME(sign)(T z) {
    if (isinf(z.x) != isinf(z.y)) return isinf(z.x) ? (T)(sign(z.x), 0) : (T)(0, sign(z.y));
    return NAME(logical_not)(z) ? (T)(0, 0) : z / NAME(abs)(z);
}

static inline T NAME(direction)(T z) { return NAME(sign)(z); }

// Smith's method, which does not square the divisor.
static inline T NAME(divide)(T a, T b) {
    if (NAME(logical_not)(b)) return a / fabs(b.x);
    if (!(fabs(b.x) >= fabs(b.y))) {
        a = NAME(turned_back)(a);
        b = NAME(turned_back)(b);
    }
    const R ratio = b.y / b.x;
    return (T)(a.x + a.y * ratio, a.y - a.x * ratio) * (1 / (b.x + b.y * ratio));
}

static inline T NAME(reciprocal)(T z) { return NAME(divide)((T)(1, 0), z); }

static inline T NAME(sqrt)(T z) {
    if (isinf(z.y)) return (T)(INFINITY, z.y);
    if (NAME(logical_not)(z)) return (T)(0, z.y);
    const R shrink = fmax(fabs(z.x), fabs(z.y)) > 1 ? 0.5f : 2;
    const T w = z * (shrink * shrink);
    const R large = sqrt((fabs(w.x) + NAME(abs)(w)) / 2) / shrink, small = fabs(z.y) / large / 2;
    return z.x < 0 ? (T)(small, copysign(large, z.y)) : (T)(large, copysign(small, z.y));
}

static inline T NAME(exp)(T z) { return z.y == 0 ? (T)(exp(z.x), z.y) : exp(z.x) * (T)(cos(z.y), sin(z.y)); }
static inline T NAME(exp2)(T z) { return NAME(exp)(z * LN2); }

static inline T NAME(expm1)(T z) {
    if (z.x == -INFINITY) return (T)(-1, isfinite(z.y) ? 0 * sin(z.y) : 0);
    if (z.x == INFINITY && !isfinite(z.y)) return (T)(z.x, NAN);
    if (z.y == 0) return (T)(z.x == 0 ? 0 : expm1(z.x), z.y);
    const R s = sin(z.y / 2);
    return (T)(expm1(z.x) * cos(z.y) - 2 * s * s, NAME(product)(exp(z.x), sin(z.y)));
}

static inline T NAME(log)(T z) {
    const R large = fmax(fabs(z.x), fabs(z.y)), small = fmin(fabs(z.x), fabs(z.y)), size = NAME(abs)(z);
    const bool near_one = size > 0.75f && size < 1.5f;
    return (T)(near_one ? log1p((large - 1) * (large + 1) + small * small) / 2 : log(size), atan2(z.y, z.x));
}

static inline T NAME(log2)(T z) { return NAME(log)(z) / LN2; }
static inline T NAME(log10)(T z) { return NAME(log)(z) / LN10; }

static inline T NAME(log1p)(T z) {
    if (fabs(z.x) < 0.5f && fabs(z.y) < 0.5f) return (T)(log1p(z.x * (2 + z.x) + z.y * z.y) / 2, atan2(z.y, 1 + z.x));
    return NAME(log)((T)(z.x + 1, z.y));
}

// Small integer powers are products, which are exact where they can be.
static inline T NAME(pow)(T a, T b) {
    if (NAME(logical_not)(b)) return (T)(1, 0);
    if (NAME(logical_not)(a)) return b.x > 0 ? (T)(0, 0) : (T)(NAN, NAN);
    if (b.y != 0 || b.x != trunc(b.x) || !(fabs(b.x) < 100)) return NAME(exp)(NAME(multiply)(b, NAME(log)(a)));
    const bool finite = NAME(isfinite)(a);
    T result = (T)(1, 0);
    for (int left = fabs(b.x); left; left >>= 1, a = NAME(square)(a))
        if (left & 1) result = NAME(multiply)(result, a);
    if (b.x > 0) return result;
    return finite && !NAME(isfinite)(result) ? (T)(0, 0) : NAME(reciprocal)(result);
}

static inline T NAME(sinh)(T z) { return (T)(NAME(product)(sinh(z.x), cos(z.y)), NAME(product)(cosh(z.x), sin(z.y))); }
static inline T NAME(cosh)(T z) { return (T)(NAME(product)(cosh(z.x), cos(z.y)), NAME(product)(sinh(z.x), sin(z.y))); }

static inline T NAME(tanh)(T z) {
    if (isinf(z.x)) return (T)(sign(z.x), copysign((R)0, z.y));
    if (fabs(z.x) > 20) return (T)(sign(z.x), 4 * sin(z.y) * cos(z.y) * exp(-2 * fabs(z.x)));
    const R t = tan(z.y), s = sinh(z.x), secant = 1 + t * t;
    return (T)(secant * cosh(z.x) * s, t) / (1 + secant * s * s);
}

static inline T NAME(sin)(T z) { return NAME(turned_back)(NAME(sinh)(NAME(turned)(z))); }
static inline T NAME(cos)(T z) { return NAME(cosh)(NAME(turned)(z)); }
static inline T NAME(tan)(T z) { return NAME(turned_back)(NAME(tanh)(NAME(turned)(z))); }

static inline T NAME(asin)(T z) {
    const T a = NAME(sqrt)((T)(1 - z.x, -z.y)), b = NAME(sqrt)((T)(1 + z.x, z.y));
    return (T)(atan2(z.x, a.x * b.x - a.y * b.y), asinh(a.x * b.y - a.y * b.x));
}

static inline T NAME(acos)(T z) {
    const T a = NAME(sqrt)((T)(1 - z.x, -z.y)), b = NAME(sqrt)((T)(1 + z.x, z.y));
    return (T)(2 * atan2(a.x, b.x), asinh(b.x * a.y - b.y * a.x));
}

static inline T NAME(acosh)(T z) {
    const T a = NAME(sqrt)((T)(z.x - 1, z.y)), b = NAME(sqrt)((T)(z.x + 1, z.y));
    return (T)(asinh(a.x * b.x + a.y * b.y), 2 * atan2(a.y, b.x));
}

static inline T NAME(atanh)(T z) {
    const bool far_out = NAME(isfinite)(z) && fmax(fabs(z.x), fabs(z.y)) > 1e9f;
    if (far_out) return NAME(reciprocal)(z) + (T)(0, copysign(PI / 2, z.y));
    const R x = fabs(z.x), gap = hypot(1 - x, z.y);
    return (T)(copysign(log1p(4 * (x / gap) / gap) / 4, z.x), atan2(2 * z.y, (1 - x) * (1 + x) - z.y * z.y) / 2);
}

static inline T NAME(asinh)(T z) { return NAME(turned_back)(NAME(asin)(NAME(turned)(z))); }
static inline T NAME(atan)(T z) { return NAME(turned_back)(NAME(atanh)(NAME(turned)(z))); }
