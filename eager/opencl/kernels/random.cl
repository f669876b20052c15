// Philox4x32-10, block for block as on the CPU. Each of `keys` is two ulong, and gives `length` results.

static inline ulong2 philox(global const ulong *key, ulong number) {
    uint4 v = (uint4)((uint)number, number >> 32, (uint)key[1], key[1] >> 32);
    uint2 k = (uint2)((uint)key[0], key[0] >> 32);
    for (int round = 0; round < 10; round++) {
        v = (uint4)(mul_hi(v.z, 0xCD9E8D57u) ^ v.y ^ k.x, v.z * 0xCD9E8D57u, mul_hi(v.x, 0xD2511F53u) ^ v.w ^ k.y,
                    v.x * 0xD2511F53u);
        k += (uint2)(0x9E3779B9u, 0xBB67AE85u);
    }
    return (ulong2)(upsample(v.y, v.x), upsample(v.w, v.z));
}

// Element j of a block of 16 bytes.
static inline T element(ulong2 bits, int j) {
    const ulong word = j * sizeof(T) < 8 ? bits.x : bits.y;
#if DIGITS == 24
    return ((uint)(word >> j % 2 * 32) >> 8) * 0x1p-24f;
#elif DIGITS == 53
    return (word >> 11) * (T)0x1p-53f;
#else
    return word;
#endif
}

// An item makes one block.
KERNEL fill(ARRAY(const ulong, keys), ARRAY(T, out), const long count, const long length) {
    SEEK(keys), SEEK(out);
    const long i = get_global_id(0), each = 16 / sizeof(T), blocks = (length + each - 1) / each;
    if (i >= count) return;
    const long row = i / blocks, block = i - row * blocks;
    const ulong2 bits = philox(keys + 2 * row, block);
    for (int j = 0; j < each && block * each + j < length; j++) out[row * length + block * each + j] = element(bits, j);
}

// An item makes one element. Each key's results start at its own place in its stream.
KERNEL fill_from(ARRAY(const ulong, keys), ARRAY(const ulong, firsts), ARRAY(T, out), const long count,
                 const long length) {
    SEEK(keys), SEEK(firsts), SEEK(out);
    const long i = get_global_id(0), row = i / length, each = 16 / sizeof(T);
    if (i >= count) return;
    const ulong number = firsts[row] + (i - row * length);
    out[i] = element(philox(keys + 2 * row, number / each), number % each);
}

#if !DIGITS

KERNEL fold_in(ARRAY(const ulong, keys), ARRAY(const ulong, numbers), ARRAY(T, out), const long count) {
    SEEK(keys), SEEK(numbers), SEEK(out);
    const long i = get_global_id(0);
    if (i >= count) return;
    const ulong2 bits = philox(keys + 2 * i, ~numbers[i]);
    out[2 * i] = bits.x;
    out[2 * i + 1] = bits.y;
}

// The CPU shuffles in steps: step i moves what is at a random place j <= i to i, and puts i at j. This draws each j.
KERNEL draw_places(ARRAY(const ulong, keys), ARRAY(long, places), const long count, const long length) {
    SEEK(keys), SEEK(places);
    const long i = get_global_id(0);
    if (i >= count) return;
    const ulong span = i % length + 1;
    const ulong2 bits = philox(keys + 2 * (i / length), span - 1);
    places[i] = mul_hi(bits.x, span) + (bits.x * span + mul_hi(bits.y, span) < bits.x * span);
}

// Follows one place back through those steps, which `steps` lists in the order of their `sorted` places. It holds the
// last step that chose it, or else whatever its own step moved there.
KERNEL trace_back(ARRAY(const long, places), ARRAY(const long, sorted), ARRAY(const long, steps), ARRAY(T, out),
                  const long count, const long length) {
    SEEK(places), SEEK(sorted), SEEK(steps), SEEK(out);
    const long i = get_global_id(0), row = i - i % length;
    if (i >= count) return;
    for (long place = i - row, until = length;; until = place, place = places[row + place]) {
        long low = row, high = row + length;
        while (low < high) {
            const long middle = (low + high) >> 1;
            if (sorted[middle] < place || (sorted[middle] == place && steps[middle] < until)) low = middle + 1;
            else high = middle;
        }
        if (low > row && sorted[low - 1] == place) {
            out[i] = steps[low - 1];
            return;
        }
    }
}

#elif DIGITS == 53

static inline T unit(global const ulong *key, ulong number) { return (philox(key, number).x >> 11) * (T)0x1p-53f; }

// The first of `choices` whose running sum passes a random goal. Rounding must not pick one of weight 0.
KERNEL choose(ARRAY(const ulong, keys), ARRAY(const T, weights), ARRAY(const T, sums), ARRAY(long, out),
              const long count, const long length, const long choices) {
    SEEK(keys), SEEK(weights), SEEK(sums), SEEK(out);
    const long i = get_global_id(0), row = i / length * choices;
    if (i >= count) return;
    const T goal = unit(keys + 2 * (i / length), i % length) * sums[row + choices - 1];
    long low = 0, high = choices - 1;
    while (low < high) {
        const long middle = (low + high) >> 1;
        if (sums[row + middle] > goal) high = middle;
        else low = middle + 1;
    }
    while (low > 0 && weights[row + low] == 0) low--;
    while (low < choices - 1 && weights[row + low] == 0) low++;
    out[i] = low;
}

// Without replacement, the earliest of exponential clocks win.
KERNEL set_clocks(ARRAY(const ulong, keys), ARRAY(const T, weights), ARRAY(T, clocks), const long count,
                  const long choices) {
    SEEK(keys), SEEK(weights), SEEK(clocks);
    const long i = get_global_id(0);
    if (i < count) clocks[i] = weights[i] > 0 ? -log(1 - unit(keys + 2 * (i / choices), i % choices)) / weights[i] : NAN;
}

#endif
