// Special functions of one floating type T, whose literals are K(...). The file is both C and OpenCL C: the CPU's loops
// include it too, with its widest type.

// Logistic functions and entropies

static inline T NAME(expit)(T x) { return 1 / (1 + exp(-x)); }

static inline T NAME(log_expit)(T x) { return x < 0 ? x - log1p(exp(x)) : -log1p(exp(-x)); }

static inline T NAME(logit)(T x) {
    return x > K(0.25) && x < K(0.75) ? log1p((2 * x - 1) / (1 - x)) : log(x / (1 - x));
}

static inline T NAME(xlogy)(T a, T b) { return a == 0 && b == b ? 0 : a * log(b); }

static inline T NAME(xlog1py)(T a, T b) { return a == 0 && b == b ? 0 : a * log1p(b); }

// The gamma function and its kin

static inline T NAME(gammaln)(T x) { return isinf(x) ? x : lgamma(x); }

static inline T NAME(gamma)(T x) { return x < 0 && x == floor(x) ? NAN : tgamma(x); }

// What Stirling's formula lacks of gammaln(x), for x >= 16.
static inline T NAME(stirling_rest)(T x) {
    const T w = 1 / (x * x);
    return (1 / K(12.0) - w * (1 / K(360.0) - w * (1 / K(1260.0) - w * (1 / K(1680.0) - w / 1188)))) / x;
}

static inline T NAME(betaln)(T a, T b) {
    const T low = a < b ? a : b, high = a < b ? b : a;
    if (low > 0 && high >= 16) {
        // The large parts of gammaln(high) and gammaln(high + low) are cancelled by hand.
        if (isinf(high)) return isinf(low) ? NAN : -INFINITY;
        const T rest = NAME(stirling_rest)(high) - NAME(stirling_rest)(high + low);
        return lgamma(low) - low * log(high + low) + (low - (high - K(0.5)) * log1p(low / high) + rest);
    }
    if (low <= 0 && low == floor(low)) {
        if (high != high) return high;
        if (high != floor(high) || high <= 0 || low + high > 0) return INFINITY;
        return lgamma(1 - low - high) + lgamma(high) - lgamma(1 - low);  // two poles cancel
    }
    return lgamma(a) + lgamma(b) - lgamma(a + b);
}

static inline T NAME(positive_digamma)(T x) {
    if (!(x < 12)) {
        const T w = 1 / (x * x);
        const T late = 1 / K(240.0) - w * (1 / K(132.0) - w * (691 / K(32760.0)));
        return log(x) - K(0.5) / x - w * (1 / K(12.0) - w * (1 / K(120.0) - w * (1 / K(252.0) - w * late)));
    }
    // The recurrence brings x into [1, 2]. Its terms are summed as one fraction, to divide once.
    T above = 0, below = 1;
    if (x < 1) {
        above = -1;
        below = x;
        x += 1;
    }
    while (x > 2) {
        x -= 1;
        above = above * x + below;
        below *= x;
    }
    // A Chebyshev fit of digamma(x) x (x + 1) / (x - root) in x - 3/2. The root is in two parts, of which the first is
    // exact in any type, so the result is accurate right up to it.
    const T fit[] = {
        K(-1.6118384502575828e-08), K(5.766756463549883e-08), K(-1.9369005194115507e-07), K(7.055666083154274e-07),
        K(-2.6106561304999995e-06), K(9.82844925649363e-06), K(-3.803566297286451e-05), K(0.0001533186145462289),
        K(-0.0006580250114228293), K(0.003130508724393092), K(-0.017975945770499064), K(0.1585805068089286),
        K(2.2156206743218547), K(3.5664595351193733),
    };
    T sum = 0;
    for (int k = 0; k < 14; k++) sum = sum * (x - K(1.5)) + fit[k];
    return ((x - K(1.4616317749023438)) - K(3.7006601859126265e-07)) * sum / (x * (x + 1)) + above / below;
}

static inline T NAME(digamma)(T x) {
    if (x == 0) return -1 / x;
    if (!(x < 0)) return NAME(positive_digamma)(x);
    if (x == floor(x)) return NAN;
    const T turn = x - rint(x);
    const T cotangent = fabs(turn) < K(0.25) ? 1 / tan(PI * turn) : tan(PI * (copysign(K(0.5), turn) - turn));
    return NAME(positive_digamma)(1 - x) - PI * cotangent;
}

static inline T NAME(whole_power)(T x, int n) {
    T power = n & 1 ? x : 1;
    while (n >>= 1) {
        x *= x;
        if (n & 1) power *= x;
    }
    return power;
}

// The sum of (x + k)^-(n + 1) over k >= 0, for x > 0: its first terms, and the rest by Euler and Maclaurin's formula.
static inline T NAME(hurwitz)(int n, T x) {
    // The Bernoulli numbers B(2k) / (2k)!
    const T weights[] = {
        K(0.08333333333333333), K(-0.001388888888888889), K(3.306878306878307e-05), K(-8.267195767195768e-07),
        K(2.08767569878681e-08), K(-5.284190138687493e-10), K(1.3382536530684679e-11), K(-3.3896802963225827e-13),
        K(8.586062056277845e-15),
    };
    T sum = 0;
    for (; x < 10 + 2 * n; x += 1) sum += NAME(whole_power)(1 / x, n + 1);
    const T w = 1 / (x * x);
    T series = 0;
    for (int k = 8; k >= 0; k--) series = weights[k] + series * w * ((n + 2 * k + 2) * (n + 2 * k + 3));
    return sum + NAME(whole_power)(1 / x, n) * (1 / (T)n + K(0.5) / x + series * w * (n + 1));
}

static inline T NAME(polygamma)(T order, T x) {
    if (!(order >= 0 && order <= 170) || order != floor(order)) return NAN;  // 171! overflows every type
    const int n = (int)order;
    if (n == 0) return NAME(digamma)(x);
    T factor = n & 1 ? 1 : -1;
    for (int k = 2; k <= n; k++) factor *= k;
    if (!(x <= 0)) return factor * NAME(hurwitz)(n, x);
    if (x == floor(x)) return factor * INFINITY;
    // The terms right of zero, and those left of it as the difference of two whole sums.
    const T right = NAME(hurwitz)(n, x - floor(x)), left = NAME(hurwitz)(n, ceil(x) - x);
    const T beyond = NAME(hurwitz)(n, 1 - x);
    return factor * (n & 1 ? right + left - beyond : right - left + beyond);
}

// The normal distribution

static inline T NAME(erf)(T x) { return erf(x); }

static inline T NAME(erfc)(T x) { return erfc(x); }

static inline T NAME(ndtr)(T x) { return K(0.5) * erfc(-K(0.7071067811865476) * x); }

// exp(c x^2) for a power of two c, without the error that rounding the square would bring.
static inline T NAME(exp_of_square)(T c, T x) {
    const T square = x * x;
    return isinf(square) ? exp(c * square) : exp(c * square) * (1 + c * fma(x, x, -square));
}

// t(n) = n / (z + t(n + 1)), the tail of Laplace's continued fraction, for z >= 4.
static inline T NAME(laplace_fraction)(int n, T z) {
    T tail = 0;
    for (int k = n + 6 + (int)((140 + 12 * n) / z); k >= n; k--) tail = k / (z + tail);
    return tail;
}

static inline T NAME(erfcx)(T x) {
    if (!(x > 8)) return x < -27 ? INFINITY : NAME(exp_of_square)(1, x) * erfc(x);
    if (x > K(1e9)) return K(0.5641895835477563) / x;
    const T z = K(1.4142135623730951) * x;
    return K(0.7978845608028654) / (z + NAME(laplace_fraction)(1, z));
}

// The density at z over the probability beyond z. It is z + t(1).
static inline T NAME(normal_hazard)(T z) {
    if (z > 0) return z > K(1e9) ? z : K(0.7978845608028654) / NAME(erfcx)(K(0.7071067811865476) * z);
    return z < -40 ? 0 : K(0.3989422804014327) * NAME(exp_of_square)(-K(0.5), z) / NAME(ndtr)(-z);
}

// t(n) for any z. Going up from the hazard subtracts, which is harmless only where z is small or negative.
static inline T NAME(hazard_tail)(T order, T z) {
    if (z >= 4) return NAME(laplace_fraction)((int)order, z);
    T tail = NAME(normal_hazard)(z) - z;
    for (int k = 1; k < order; k++) tail = k / tail - z;
    return tail;
}

static inline T NAME(log_ndtr)(T x) {
    if (x > 0) return log1p(-NAME(ndtr)(-x));
    if (x > -12) return log(NAME(ndtr)(x));
    return -K(0.5) * x * x - log(NAME(normal_hazard)(-x)) - K(0.9189385332046728);
}

// The inverse of erf on [-1/2, 1/2]: the start of its series, and then Halley's method.
static inline T NAME(central_erfinv)(T y) {
    const T u = K(0.886226925452758) * y, w = u * u;
    T x = u * (1 + w * (1 / K(3.0) + w * (7 / K(30.0) + w * (127 / K(630.0) + w * (4369 / K(22680.0))))));
    for (int k = 0; k < 2; k++) {
        const T step = (erf(x) - y) * K(0.886226925452758) * exp(x * x);
        x -= step / (1 + x * step);
    }
    return x;
}

// The inverse of ndtr on [0, 1/4]: an asymptotic guess, and then Halley's method on log_ndtr.
static inline T NAME(lower_ndtri)(T p) {
    if (p == 0) return -INFINITY;
    const T target = log(p), square = -2 * target;
    T x = -sqrt(square - log(2 * PI * square - 8));
    for (int k = 0; k < 3; k++) {
        const T slope = NAME(normal_hazard)(-x), step = (NAME(log_ndtr)(x) - target) / slope;
        x -= step / (1 + K(0.5) * step * (x + slope));
        if (fabs(step) < K(1e-6)) break;
    }
    return x;
}

static inline T NAME(ndtri)(T p) {
    if (p < K(0.25)) return NAME(lower_ndtri)(p);
    if (p > K(0.75)) return -NAME(lower_ndtri)(1 - p);
    return K(1.4142135623730951) * NAME(central_erfinv)(2 * p - 1);
}

static inline T NAME(erfinv)(T y) {
    if (!(fabs(y) > K(0.5))) return y == 0 ? y : NAME(central_erfinv)(y);
    return copysign(K(0.7071067811865476) * NAME(lower_ndtri)(K(0.5) * (1 - fabs(y))), y);
}
