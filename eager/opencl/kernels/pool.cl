// Max pooling over planes of `height` x `width`, which have `rows` x `columns` windows.

#define WINDOWS                                                                                                   \
    const long height, const long rows, const long tall, const long down, const long above, const long width,    \
    const long columns, const long wide, const long across, const long before
#define SEARCH(row, column) \
    search(keys + keys_start + plane * height * width, width, max(row * down - above, 0L), \
           min(row * down - above + tall, height), max(column * across - before, 0L),      \
           min(column * across - before + wide, width))

// The place in the plane of a window's first NaN, or else its first maximum.
static inline int search(global const T *keys, int width, int top, int bottom, int left, int right) {
    int place = top * width + left;
    T best = keys[place];
    for (int y = top; y < bottom; y++)
        for (int x = left; x < right; x++) {
            const T key = keys[y * width + x];
            if (best == best && !(key <= best)) {
                best = key;
                place = y * width + x;
            }
        }
    return place;
}

// An item for each window.
KERNEL pick(ARRAY(const T, moved), ARRAY(const T, keys), ARRAY(T, out), const long count, WINDOWS) {
    const long i = get_global_id(0), line = i / columns, plane = line / rows, row = line - plane * rows;
    const long column = i - line * columns;
    if (i < count) out[out_start + i] = moved[moved_start + plane * height * width + SEARCH(row, column)];
}

// An item for each element, which asks every window around it whether it is the one.
KERNEL spread(ARRAY(const T, moved), ARRAY(const T, keys), ARRAY(T, out), const long count, WINDOWS) {
    const long i = get_global_id(0), line = i / width, plane = line / height;
    const int y = line - plane * height, x = i - line * width;
    if (i >= count) return;
    const int last_row = min((int)(y + above) / (int)down, (int)rows - 1);
    const int last_column = min((int)(x + before) / (int)across, (int)columns - 1);
    T total = 0;
    for (int row = max((int)(y + above - tall + down) / (int)down, 0); row <= last_row; row++)
        for (int column = max((int)(x + before - wide + across) / (int)across, 0); column <= last_column; column++)
            if (SEARCH(row, column) == y * width + x) total += moved[moved_start + (plane * rows + row) * columns + column];
    out[out_start + i] = total;
}
