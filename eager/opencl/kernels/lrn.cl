// Local response normalisation along the middle axis of (outer, channels, inner).
//
//     s[c] = bias + alpha * (x[c - before]^2 + ... + x[c + after]^2)
//     y[c] = x[c] * s[c]^-beta
//     dx[c] = dy[c] * s[c]^-beta - 2 alpha beta x[c] * (t[c - after] + ... + t[c + before]),  t = dy * y / s
//
// Every window is summed afresh: a running sum would let one large value spoil all the later ones.

#pragma OPENCL FP_CONTRACT ON

#define GEOMETRY const long count, const long channels, const long inner
#define RESPONSE const T bias, const T alpha, const T beta

#ifdef BEFORE

// For a short window, whose reach is known when this is compiled. An item keeps CHUNK channels of LANES neighbouring
// columns in registers, with the channels around them that the windows reach.
#define REACH (BEFORE + AFTER)
#define UNROLLED _Pragma("unroll") for

static inline void load_channels(V *held, int size, global const Stored *array, Index first, Index channels, Index inner) {
    UNROLLED (int j = 0; j < size; j++)
        held[j] = first + j < channels ? LOAD_LANES(array + (first + j) * inner) : (V)0;
}

static inline V window(const V *terms) {
    V total = terms[0];
    UNROLLED (int j = 1; j <= REACH; j++) total += terms[j];
    return total;
}

// Of a reciprocal root. A GPU takes several times longer over a correctly rounded sqrt than over rsqrt.
static inline V quick_sqrt(V root) {
    return sizeof(V) == 4 ? root * rsqrt(fmin(fmax(root, (V)1e-30f), (V)1e30f)) : sqrt(root);
}

// 1 / s and s^-beta for `size` channels. The usual exponents, of 2 and 3 QUARTERS, need only reciprocal roots.
static inline void respond(V *inverse, V *factor, int size, const V *x, RESPONSE) {
    V squares[CHUNK + 2 * REACH];
    UNROLLED (int j = 0; j < size + REACH; j++) squares[j] = x[j] * x[j];
    UNROLLED (int j = 0; j < size; j++) {
        const V s = bias + alpha * window(squares + j);
#if QUARTERS
        const V root = rsqrt(s);
        inverse[j] = root * root;
        factor[j] = QUARTERS == 2 ? root : root * quick_sqrt(root);
#else
        inverse[j] = 1 / s;
        factor[j] = pow(s, (V)-beta);
#endif
    }
}

// The last lanes of a row step back to fit, and write some results a second time. Index is unsigned, so a channel
// before the first compares as one past the last.
#define LOCATE                                                                                                 \
    const Index i = get_global_id(0), depth = channels, width = inner;                                         \
    const Index columns = (width + LANES - 1) / LANES, chunks = (depth + CHUNK - 1) / CHUNK;                   \
    if (i >= count) return;                                                                                    \
    const Index line = i / columns, first = line % chunks * CHUNK;                                             \
    const Index place = line / chunks * depth * width + min((i - line * columns) * LANES, width - LANES)

#if !GRADIENT

KERNEL lrn(ARRAY(const Stored, x), ARRAY(Stored, y), GEOMETRY, RESPONSE) {
    LOCATE;
    V xs[CHUNK + REACH], inverse[CHUNK], factor[CHUNK];
    load_channels(xs, CHUNK + REACH, x + x_start + place, first - BEFORE, depth, width);
    respond(inverse, factor, CHUNK, xs, bias, alpha, beta);
    UNROLLED (int j = 0; j < CHUNK; j++)
        if (first + j < depth) STORE_LANES(xs[j + BEFORE] * factor[j], y + y_start + place + (first + j) * width);
}

#else

KERNEL lrn_grad(ARRAY(const Stored, x), ARRAY(const Stored, dy), ARRAY(Stored, dx), GEOMETRY, RESPONSE) {
    LOCATE;
    V xs[CHUNK + 2 * REACH], direct[CHUNK + REACH], inverse[CHUNK + REACH], terms[CHUNK + REACH];
    load_channels(xs, CHUNK + 2 * REACH, x + x_start + place, first - REACH, depth, width);
    load_channels(direct, CHUNK + REACH, dy + dy_start + place, first - AFTER, depth, width);
    respond(inverse, terms, CHUNK + REACH, xs, bias, alpha, beta);
    UNROLLED (int j = 0; j < CHUNK + REACH; j++) {
        direct[j] *= terms[j];
        terms[j] = first - AFTER + j < depth ? direct[j] * xs[j + BEFORE] * inverse[j] : (V)0;
    }
    UNROLLED (int j = 0; j < CHUNK; j++) {
        const V result = direct[j + AFTER] - 2 * alpha * beta * xs[j + REACH] * window(terms + j);
        if (first + j < depth) STORE_LANES(result, dx + dx_start + place + (first + j) * width);
    }
}

#endif
#else

// For any window, with an item for each element.
#define WINDOW const long before, const long after
#define LOCATE                                                       \
    const long i = get_global_id(0), channel = i / inner % channels; \
    if (i >= count) return
#define OVER(behind, ahead) \
    for (long j = i - min(behind, channel) * inner; j <= i + min(ahead, channels - 1 - channel) * inner; j += inner)

static inline T denominator(global const Stored *x, long i, long channel, long channels, long inner, WINDOW,
                            const T bias, const T alpha) {
    T total = 0;
    OVER(before, after) total += LOAD(x, j) * LOAD(x, j);
    return bias + alpha * total;
}

KERNEL window_sum(ARRAY(const Stored, x), ARRAY(Stored, y), GEOMETRY, WINDOW) {
    SEEK(x), SEEK(y);
    LOCATE;
    T total = 0;
    OVER(before, after) total += LOAD(x, j);
    STORE(total, y, i);
}

KERNEL lrn(ARRAY(const Stored, x), ARRAY(Stored, y), GEOMETRY, WINDOW, RESPONSE) {
    SEEK(x), SEEK(y);
    LOCATE;
    STORE(LOAD(x, i) * pow(denominator(x, i, channel, channels, inner, before, after, bias, alpha), -beta), y, i);
}

// The gradient takes two passes. `parts` holds dy * s^-beta for every element, and then t.
KERNEL lrn_terms(ARRAY(const Stored, x), ARRAY(const Stored, dy), ARRAY(T, parts), GEOMETRY, WINDOW, RESPONSE) {
    SEEK(x), SEEK(dy), SEEK(parts);
    LOCATE;
    const T s = denominator(x, i, channel, channels, inner, before, after, bias, alpha);
    parts[i] = LOAD(dy, i) * pow(s, -beta);
    parts[count + i] = parts[i] * LOAD(x, i) / s;
}

KERNEL lrn_grad(ARRAY(const Stored, x), ARRAY(const T, parts), ARRAY(Stored, dx), GEOMETRY, WINDOW, RESPONSE) {
    SEEK(x), SEEK(parts), SEEK(dx);
    LOCATE;
    T total = 0;
    OVER(after, before) total += parts[count + j];
    STORE(parts[i] - 2 * alpha * beta * LOAD(x, i) * total, dx, i);
}

#endif
