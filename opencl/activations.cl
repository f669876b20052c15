// The smooth activations and their slopes. The file follows special.cl, and is both C and OpenCL C in the same way.
// Where an exponential is subnormal its product with x may not be, so it is applied as two equal factors.

// Beyond this limit every exponential here is 0, which must not meet an infinity. A NaN stays.
static inline T NAME(within_reach)(T x) { return x < -2000 ? -2000 : x > 2000 ? 2000 : x; }

// x expit(u), for a u with the sign of x.
static inline T NAME(gated)(T x, T u) {
    const T root = EXP(-K(0.5) * fabs(u));
    return (x < 0 ? NAME(within_reach)(x) * root * root : x) / (1 + root * root);
}

// Its slope, where `rate` is x times the slope of u.
static inline T NAME(gated_slope)(T u, T rate) {
    const T root = EXP(-K(0.5) * fabs(u)), small = root * root;
    return (u < 0 ? (1 + rate + small) * root * root : 1 + small + rate * small) / (1 + small * (2 + small));
}

static inline T NAME(silu)(T x) { return NAME(gated)(x, x); }

static inline T NAME(silu_slope)(T x) { return NAME(gated_slope)(x, NAME(within_reach)(x)); }

static inline T NAME(fast_gelu)(T x) { return NAME(gated)(x, K(1.702) * x); }

static inline T NAME(fast_gelu_slope)(T x) { return NAME(silu_slope)(K(1.702) * x); }

static inline T NAME(tanh_gelu)(T x) {
    return NAME(gated)(x, x * (K(1.5957691216057308) + K(0.07135481627260025) * x * x));
}

static inline T NAME(tanh_gelu_slope)(T x) {
    x = NAME(within_reach)(x);
    const T cubic = K(0.07135481627260025) * x * x;
    return NAME(gated_slope)(x * (K(1.5957691216057308) + cubic), x * (K(1.5957691216057308) + 3 * cubic));
}

static inline T NAME(gelu)(T x) {
    const T size = fabs(NAME(within_reach)(x));
    const T tail = NAME(normal_density)(size) * (size / NAME(upper_hazard)(size));
    return x > 0 ? x - tail : copysign(tail, x);
}

static inline T NAME(gelu_slope)(T x) {
    const T size = fabs(NAME(within_reach)(x)), root = NAME(exp_of_square)(-K(0.25), size);
    const T tail = (K(0.3989422804014327) / NAME(upper_hazard)(size) - K(0.3989422804014327) * size) * root * root;
    return x > 0 ? 1 - tail : tail;
}

// tanh(softplus(x)) is n / (n + 2), where n = exp(x) (exp(x) + 2).
static inline T NAME(mish)(T x) {
    const T root = EXP(-K(0.5) * fabs(x)), small = root * root;
    const T below = NAME(within_reach)(x) * (2 + small) / (2 + small * (2 + small)) * root * root;
    return x < 0 ? below : x / (1 + 2 * small * small / (1 + 2 * small));
}

static inline T NAME(mish_slope)(T x) {
    x = NAME(within_reach)(x);
    const T root = EXP(-K(0.5) * fabs(x)), small = root * root;
    const T sum = x < 0 ? 2 + small * (2 + small) : 1 + 2 * small * (1 + small), rate = 4 * x * (1 + small) / sum;
    return x < 0 ? (2 + small + rate) / sum * root * root : (1 + small * (2 + rate * small)) / sum;
}

static inline T NAME(softsign)(T x) { return isinf(x) ? copysign((T)1, x) : x / (1 + fabs(x)); }

// Near 0, tanh(x) is x / (1 + above / below), by Lambert's continued fraction.
static inline T NAME(tanh_shrink)(T x) {
    if (!(fabs(x) < 2)) return x - tanh(x);
    T above = 0, below = 1;
    for (int k = 25; k > 1; k -= 2) {
        const T next = k * below + above;
        above = x * x * below;
        below = next;
    }
    return x * (above / (above + below));
}

// The cross-entropy of expit(x) against a probability. A class that has none adds nothing, even at an infinite x.
static inline T NAME(logistic_loss)(T x, T target) {
    const T miss = x < 0 ? -target : 1 - target;
    return (miss == 0 ? 0 : miss * x) + log1p(exp(-fabs(x)));
}
