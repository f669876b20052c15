// Special functions of one floating type T, whose literals are K(...). The file is both C and OpenCL C: the CPU's loops
// include it too, with its widest type. There EXP is an exponential that the compiler can vectorise.

// An even number of coefficients, the highest first. They are taken in pairs, and alternate pairs are summed apart, to
// overlap their latencies.
static inline T NAME(polynomial)(const T *coefficients, int count, T x) {
    const T square = x * x, fourth = square * square;
    T earlier = coefficients[0] * x + coefficients[1], later = coefficients[2] * x + coefficients[3];
#pragma GCC unroll 16
    for (int k = 4; k < count; k += 2) {
        const T next = earlier * fourth + (coefficients[k] * x + coefficients[k + 1]);
        earlier = later;
        later = next;
    }
    return earlier * square + later;
}

// Far out the square would overflow, and the 1 no longer counts.
static inline T NAME(asinh_slope)(T x) { return 1 / (fabs(x) > K(1e9) ? fabs(x) : sqrt(1 + x * x)); }

// Logistic functions and entropies

static inline T NAME(expit)(T x) {
    const T small = EXP(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

static inline T NAME(log_expit)(T x) { return x < 0 ? x - log1p(exp(x)) : -log1p(exp(-x)); }

static inline T NAME(logit)(T x) {
    return x > K(0.25) && x < K(0.75) ? log1p((2 * x - 1) / (1 - x)) : log(x / (1 - x));
}

static inline T NAME(entr)(T x) { return x == 0 ? 0 : x < 0 ? -INFINITY : -x * log(x); }

static inline T NAME(xlogy)(T a, T b) { return a == 0 && b == b ? 0 : a * log(b); }

static inline T NAME(xlog1py)(T a, T b) { return a == 0 && b == b ? 0 : a * log1p(b); }

// The gamma function and its kin

static inline T NAME(gammaln)(T x) { return isinf(x) ? x : lgamma(x); }

static inline T NAME(gamma)(T x) {
    if (!(x > 0 && x < 24)) return x < 0 && x == floor(x) ? NAN : tgamma(x);
    // Faster than tgamma: the recurrence into [1, 2], and there a Chebyshev fit of 1 / gamma(x) in x - 3/2.
    const T fit[] = {
        K(1.6830710938973937e-08), K(-9.002261834603835e-08), K(5.80540732549556e-08), K(2.1565577829270528e-06),
        K(-1.3896829354060864e-05), K(2.5355130539175535e-05), K(0.00015235762354157663), K(-0.001110730245918119),
        K(0.002120731442396242), K(0.006612897826273515), K(-0.042155169368530074), K(0.050966860247723254),
        K(0.1751020260439345), K(-0.5266544355255447), K(-0.0411745264452831), K(1.1283791670955126),
    };
    if (x < 1) return 1 / NAME(polynomial)(fit, 16, x - K(0.5)) / x;
    T product = 1;
    while (x >= 2) product *= --x;
    return x == 1 ? product : product / NAME(polynomial)(fit, 16, x - K(1.5));
}

// What Stirling's formula lacks of gammaln(x), for x >= 16.
static inline T NAME(stirling_rest)(T x) {
    const T w = 1 / (x * x);
    return (1 / K(12.0) - w * (1 / K(360.0) - w * (1 / K(1260.0) - w * (1 / K(1680.0) - w / 1188)))) / x;
}

static inline T NAME(betaln)(T a, T b) {
    const T low = a < b ? a : b, high = a < b ? b : a;
    if (low <= 0 && low == floor(low)) {
        if (high != high) return high;
        if (high != floor(high) || high <= 0 || low + high > 0) return INFINITY;
        return lgamma(1 - low - high) + lgamma(high) - lgamma(1 - low);  // two poles cancel
    }
    if (high >= 16 && high + low >= 16) {
        // The large parts of gammaln(high) and gammaln(high + low) are cancelled by hand.
        if (isinf(high)) return isinf(low) ? NAN : -low * high;
        const T rest = NAME(stirling_rest)(high) - NAME(stirling_rest)(high + low);
        if (low >= 16) {  // and so are those of gammaln(low)
            const T small = NAME(stirling_rest)(low) + rest + K(0.9189385332046728) - K(0.5) * log(high);
            return small - (low - K(0.5)) * log1p(high / low) - high * log1p(low / high);
        }
        return lgamma(low) - low * log(high + low) + (low - (high - K(0.5)) * log1p(low / high) + rest);
    }
    if (low > 0 && low < 4 && high > 3) {
        // Two logarithms would cancel, and magnify what the rounding of the sum has lost.
        const T sum = high + low, lost = (high - sum) + low;
        return lgamma(low) + log(NAME(gamma)(high) / NAME(gamma)(sum)) - lost * log(sum - K(0.5));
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
    const T sum = NAME(polynomial)(fit, 14, x - K(1.5));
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

// digamma(a + b) - digamma(a), which keeps its digits where b is much less than a.
static inline T NAME(digamma_rise)(T a, T b) {
    if (a > 0 && a + b == INFINITY) return log1p(b / a);
    const int cancels = a > 0 && b > -a / 2 && (b < a || b < K(1e-30) || a >= 12);
    if (!cancels) return NAME(digamma)(a + b) - NAME(digamma)(a);
    // The recurrence brings both ends past 12, two steps for each division. Only the first can overflow.
    const T first = b / (a + b) / a;
    T sum = 0;
    for (a += 1; a < 12 || a + b < 12; a += 2) {
        const T one = a * (a + b), next = (a + 1) * (a + 1 + b);
        sum += (one + next) / (one * next);
    }
    // The asymptotic series in 1 / x^2, as its divided difference between the two ends.
    const T series[] = {
        1 / K(12.0), -691 / K(32760.0), 1 / K(132.0), -1 / K(240.0), 1 / K(252.0), -1 / K(120.0), 1 / K(12.0),
    };
    const T r = 1 / a, s = 1 / (a + b);
    T value = 0, difference = 0;
    for (int k = 0; k < 7; k++) {
        value = value * (r * r) + series[k];
        difference = difference * (s * s) + value;
    }
    return first + b * sum + log1p(b / a) + b * s * r * (K(0.5) + (r + s) * difference);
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

// The same for n = 1, which every gradient of digamma needs: two terms for each division, and no weights to compute.
static inline T NAME(trigamma)(T x) {
    const T bernoulli[] = {
        K(-7.092156862745098), K(1.1666666666666667), K(-0.2531135531135531), K(0.07575757575757576),
        K(-0.03333333333333333), K(0.023809523809523808), K(-0.03333333333333333), K(0.16666666666666666),
    };
    T sum = 0;
    for (; x < 10; x += 2) {
        const T both = 1 / (x * (x + 1));
        sum += both * (both + 2);
    }
    const T r = 1 / x;
    return sum + r * (1 + r * (K(0.5) + r * NAME(polynomial)(bernoulli, 8, r * r)));
}

static inline T NAME(polygamma)(T order, T x) {
    if (order == 1 && x > 0) return NAME(trigamma)(x);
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

// exp(c x^2) for a power of two c, without the error that rounding the square would bring.
static inline T NAME(exp_of_square)(T c, T x) {
    const T square = x * x, lost = fma(x, x, -square);
    return EXP(c * square) * (square < 4096 ? 1 + c * lost : 1);
}

static inline T NAME(normal_density)(T x) { return K(0.3989422804014327) * NAME(exp_of_square)(-K(0.5), x); }

// t(n) = n / (z + t(n + 1)), the tail of Laplace's continued fraction, for z >= 4.
static inline T NAME(laplace_fraction)(int n, T z) {
    T tail = 0;
    for (int k = n + 6 + (int)((140 + 12 * n) / z); k >= n; k--) tail = k / (z + tail);
    return tail;
}

// t(1) at z >= 0, over its value at 0. It is 1 / (1 + z q), with a Chebyshev fit of q in (z - 5) / (z + 5).
static inline T NAME(relative_tail)(T z) {
    const T fit[] = {
        K(-5.713573849970911e-08), K(1.5137430360827056e-08), K(5.301569182682178e-07), K(-2.400229176501567e-07),
        K(-2.3821277567180048e-06), K(1.7603594002311218e-06), K(6.868823141084221e-06), K(-8.295721098080198e-06),
        K(-1.3501490668290663e-05), K(2.883680319500728e-05), K(1.3931259194932096e-05), K(-7.879326696359155e-05),
        K(2.3466678449759414e-05), K(0.00017004098541594092), K(-0.00018412778344961163), K(-0.0002607007462670419),
        K(0.00064245534055427), K(9.544682807377254e-05), K(-0.0016143206953365377), K(0.0011864713716468484),
        K(0.002872625152211166), K(-0.00578620311199184), K(-0.0015520889809303477), K(0.01801214401017219),
        K(-0.017732273892491303), K(-0.04232549332550935), K(0.18876636684101694), K(0.6556220793571633),
    };
    return 1 / (1 + z * NAME(polynomial)(fit, 28, 1 - 10 / (z + 5)));
}

// The density at z over the probability beyond z, which is z + t(1), for z >= 0.
static inline T NAME(upper_hazard)(T z) { return z + K(0.7978845608028654) * NAME(relative_tail)(z); }

// The left tail magnifies what the rounding of x / sqrt(2) has lost. That constant's first part is exact in any type.
static inline T NAME(ndtr)(T x) {
    const T scaled = -K(0.7071067811865476) * x;
    if (!(x < -2 && x > -40)) return K(0.5) * erfc(scaled);
    const T plain = K(0.5) * erfc(scaled), lost = fma(-K(0.7071067690849304), x, -scaled) - K(1.210161710447897e-08) * x;
    return plain - plain * (2 * scaled * lost);
}

static inline T NAME(normal_hazard)(T z) {
    const T upper = NAME(upper_hazard)(fabs(z)), density = NAME(normal_density)(z);
    return z < 0 ? density / (1 - density / upper) : upper;
}

static inline T NAME(upper_erfcx)(T x) {
    return K(0.5641895835477563) / (x + K(0.5641895835477563) * NAME(relative_tail)(K(1.4142135623730951) * x));
}

static inline T NAME(erfcx)(T x) {
    const T upper = NAME(upper_erfcx)(fabs(x)), growth = NAME(exp_of_square)(1, x);
    return x < 0 ? 2 * growth - upper : upper;
}

// t(n) for any z. Going up from t(1) subtracts, which is harmless only where z is small or negative.
static inline T NAME(hazard_tail)(T order, T z) {
    if (z >= 4 && order > 1) return NAME(laplace_fraction)((int)order, z);
    T tail = z < 0 ? NAME(normal_hazard)(z) - z : K(0.7978845608028654) * NAME(relative_tail)(z);
    for (int k = 1; k < order; k++) tail = k / tail - z;
    return tail;
}

// The slopes of the inverses at x, where they have the value y. As exponentials of y^2 they would magnify y's rounding.
static inline T NAME(ndtri_slope)(T y, T x) {
    return isinf(y) ? INFINITY : 1 / NAME(upper_hazard)(fabs(y)) / (x < K(0.5) ? x : 1 - x);
}

static inline T NAME(erfinv_slope)(T y, T x) {
    return isinf(y) ? INFINITY : K(0.886226925452758) * NAME(upper_erfcx)(fabs(y)) / (1 - fabs(x));
}

static inline T NAME(log_ndtr)(T x) {
    if (x > 0) return log1p(-NAME(ndtr)(-x));
    return -K(0.5) * x * x - log(K(2.5066282746310007) * NAME(upper_hazard)(-x));
}

// The inverse of erf on [-0.8, 0.8], from a Chebyshev fit of erfinv(y) / y in y^2 - 5/16.
static inline T NAME(central_erfinv)(T y) {
    const T fit[] = {
        K(595.4031965591894), K(309.482372452721), K(-163.7490531166644), K(-45.77786351374777), K(78.1574232334092),
        K(37.17945377537385), K(8.319641434788217), K(9.0904347652368), K(8.67908391079154), K(6.068131708471393),
        K(4.322412635727067), K(3.2207775998644066), K(2.4056057115306926), K(1.8015142709561485),
        K(1.3595465233420072), K(1.0352742189710475), K(0.7967099442305919), K(0.6211320214717603),
        K(0.4922289242060108), K(0.39842860169131467), K(0.33183555029256523), K(0.2877832587958842),
        K(0.26548310528491026), K(0.2722337833565419), K(0.3486004386335742), K(0.974657385009158),
    };
    return y * NAME(polynomial)(fit, 26, y * y - K(0.3125));
}

// The inverse of ndtr on [0, 1/4], from a Chebyshev fit of ndtri(p) / s in log(s) - 2, where s = sqrt(-2 log(p)).
static inline T NAME(lower_ndtri)(T p) {
    if (p == 0) return -INFINITY;
    const T fit[] = {
        K(-2.9255165633155048e-15), K(2.847360380171381e-14), K(-2.4641158628432686e-14), K(-4.86814450109952e-13),
        K(1.2780526661273432e-12), K(3.1620174460753855e-12), K(-1.625811520074447e-11), K(-1.8977740620552401e-13),
        K(1.1490916154946865e-10), K(-1.8608470495590084e-10), K(-4.196398862527788e-10), K(1.983339110314191e-09),
        K(-1.1131782121718026e-09), K(-1.1243766711358961e-08), K(3.189145707427986e-08), K(1.3982904303011375e-08),
        K(-2.9966051688841976e-07), K(7.708942957995087e-07), K(-7.469048593586425e-07), K(7.2097501319340466e-06),
        K(-0.00010538445392871063), K(0.0007888766231639703), K(-0.003950637160172929), K(0.014436241037885437),
        K(-0.03889911672139015), K(0.07440874504669719), K(-0.09121263483066241), K(-0.9457295568356869),
    };
    const T square = -2 * log(p);
    return sqrt(square) * NAME(polynomial)(fit, 28, K(0.5) * log(square) - 2);
}

static inline T NAME(ndtri)(T p) {
    if (p < K(0.1)) return NAME(lower_ndtri)(p);
    if (p > K(0.9)) return -NAME(lower_ndtri)(1 - p);
    return K(1.4142135623730951) * NAME(central_erfinv)(2 * p - 1);
}

static inline T NAME(erfinv)(T y) {
    if (!(fabs(y) > K(0.8))) return NAME(central_erfinv)(y);
    return copysign(K(0.7071067811865476) * NAME(lower_ndtri)(K(0.5) * (1 - fabs(y))), y);
}
