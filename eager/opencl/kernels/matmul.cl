// Products of stacks of (m, k) and (k, n) matrices. The stack has two axes, and `out` is in C order.

#pragma OPENCL FP_CONTRACT ON

#if COMPLEX
#define ACCUMULATE(total, a, b) total += (T)(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x)
#elif BOOLEAN
#define ACCUMULATE(total, a, b) total |= a & b
#else
#define ACCUMULATE(total, a, b) total += a * b
#endif

#define STRIDES(name) const long name##_stack, const long name##_matrix, const long name##_row, const long name##_column
#define SEEK_MATRIX(name, number) name += name##_start + number / depth * name##_stack + number % depth * name##_matrix

#if !PANELS

// A work-group of SIDE x SIDE items computes a tile of TILE x TILE, taking STEP of the contraction at a time through
// local memory. An item has PER x PER of it, in strips of 4 so that it reads local memory in whole words.
#define TILE (SIDE * PER)
#define STRIP(lane, i) ((i) / 4 * (4 * SIDE) + 4 * (lane) + (i) % 4)
#define FETCHES (TILE * STEP / GROUP)

// Which element of a tile an item fetches: neighbouring items go along the axis that is contiguous in memory.
#define ALONG(deep, j) ((deep) ? (j) / STEP : (j) % TILE)
#define WITHIN(deep, j) ((deep) ? (j) % STEP : (j) / TILE)

static inline void fetch(T *held, global const T *matrix, long line_stride, long deep_stride, long lines, long depth,
                         bool deep) {
    #pragma unroll
    for (int f = 0; f < FETCHES; f++) {
        const int j = get_local_id(0) + f * GROUP, line = ALONG(deep, j), step = WITHIN(deep, j);
        held[f] = line < lines && step < depth ? matrix[line * line_stride + step * deep_stride] : (T)0;
    }
}

KERNEL multiply_tiles(ARRAY(const T, left), ARRAY(const T, right), ARRAY(T, out), const long m, const long n,
                      const long k, const long depth, STRIDES(left), STRIDES(right)) {
    local T lefts[STEP][TILE + 4] __attribute__((aligned(16))), rights[STEP][TILE + 4] __attribute__((aligned(16)));
    const long across = (n + TILE - 1) / TILE, down = (m + TILE - 1) / TILE, number = get_group_id(0) / (across * down);
    const long row = get_group_id(0) / across % down * TILE, column = get_group_id(0) % across * TILE;
    const int me = get_local_id(0), x = me % SIDE, y = me / SIDE;
    const bool left_deep = abs(left_column) <= abs(left_row), right_deep = abs(right_row) < abs(right_column);
    SEEK_MATRIX(left, number) + row * left_row;
    SEEK_MATRIX(right, number) + column * right_column;
    out += out_start + (number * m + row) * n + column;
    T totals[PER][PER], next_left[FETCHES], next_right[FETCHES];
    #pragma unroll
    for (int i = 0; i < PER * PER; i++) totals[i / PER][i % PER] = (T)0;
    fetch(next_left, left, left_row, left_column, m - row, k, left_deep);
    fetch(next_right, right, right_column, right_row, n - column, k, right_deep);
    for (long done = STEP; done < k + STEP; done += STEP) {
        #pragma unroll
        for (int f = 0; f < FETCHES; f++) {
            const int j = me + f * GROUP;
            lefts[WITHIN(left_deep, j)][ALONG(left_deep, j)] = next_left[f];
            rights[WITHIN(right_deep, j)][ALONG(right_deep, j)] = next_right[f];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        // The next step is on its way from global memory while this one is multiplied.
        fetch(next_left, left + done * left_column, left_row, left_column, m - row, k - done, left_deep);
        fetch(next_right, right + done * right_row, right_column, right_row, n - column, k - done, right_deep);
        #pragma unroll
        for (int step = 0; step < STEP; step++) {
            T a[PER], b[PER];
            #pragma unroll
            for (int i = 0; i < PER; i++) {
                a[i] = lefts[step][STRIP(y, i)];
                b[i] = rights[step][STRIP(x, i)];
            }
            #pragma unroll
            for (int i = 0; i < PER * PER; i++) ACCUMULATE(totals[i / PER][i % PER], a[i / PER], b[i % PER]);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    #pragma unroll
    for (int i = 0; i < PER * PER; i++) {
        const int below = STRIP(y, i / PER), beside = STRIP(x, i % PER);
        if (row + below < m && column + beside < n) out[below * n + beside] = totals[i / PER][i % PER];
    }
}

#else

// For CPU drivers, whose local memory is only slower cache. `right` is first copied into panels of 16 columns, and
// then an item keeps ROWS rows of one panel in vector registers.
KERNEL make_panels(ARRAY(const T, right), ARRAY(T, panels), const long count, const long n, const long k,
                   const long depth, STRIDES(right)) {
    const long i = get_global_id(0), across = (n + 15) / 16, number = i / across, column = i % across * 16;
    if (i >= count) return;
    SEEK_MATRIX(right, number) + column * right_column;
    panels += panels_start + i * k * 16;
    for (long step = 0; step < k; step++)
        for (int j = 0; j < 16; j++)
            panels[step * 16 + j] = column + j < n ? right[step * right_row + j * right_column] : 0;
}

KERNEL multiply_panels(ARRAY(const T, left), ARRAY(const T, panels), ARRAY(T, out), const long count, const long m,
                       const long n, const long k, const long depth, STRIDES(left), const int stacked) {
    const long i = get_global_id(0), across = (n + 15) / 16, down = (m + ROWS - 1) / ROWS;
    const long number = i / (across * down), row = i / across % down * ROWS, panel = i % across;
    if (i >= count) return;
    SEEK_MATRIX(left, number);
    panels += panels_start + ((stacked ? number : 0) * across + panel) * k * 16;
    out += out_start + number * m * n + panel * 16;
    VECTOR totals[ROWS];
    long lines[ROWS];
    #pragma unroll
    for (int r = 0; r < ROWS; r++) {
        totals[r] = 0;
        lines[r] = min(row + r, m - 1) * left_row;
    }
    for (long step = 0; step < k; step++, left += left_column) {
        const VECTOR b = vload16(step, panels);
        #pragma unroll
        for (int r = 0; r < ROWS; r++) ACCUMULATE(totals[r], left[lines[r]], b);
    }
    #pragma unroll
    for (int r = 0; r < ROWS; r++) {
        T found[16];
        vstore16(totals[r], 0, found);
        for (int j = 0; j < (row + r < m ? min(16L, n - panel * 16) : 0); j++) out[(row + r) * n + j] = found[j];
    }
}

#endif
