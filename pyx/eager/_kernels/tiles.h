/* The inner loops of `contraction.pyx`, for one width of vector. A panel is rows of whole vectors, one after another.
   In an array, element (row, column) of a panel is at rows[row] + columns[column]. */
#include "vector.h"

/* Moves `count` rows of `used` columns between an array and a panel. On the way in, the other columns become 0. */
INLINED void NAME(exchange)(int inward, float *array, const ptrdiff_t *rows, ptrdiff_t count, const ptrdiff_t *columns,
                            int used, float *panel, int width) {
    for (int first = 0; first < used; first += LANES, columns += LANES, panel += LANES) {
        const int lanes = used - first < LANES ? used - first : LANES;
        int adjacent = lanes == LANES;
        for (int k = 1; k < lanes; k++) adjacent &= columns[k] == columns[0] + k;
        for (ptrdiff_t row = 0, run; row < count; row += run) {
            for (run = 1; row + run < count && rows[row + run] == rows[row] + run;) run++;
            if (run >= LANES) {
                for (ptrdiff_t next = 0; next < run; next += LANES) {
                    const ptrdiff_t at = next + LANES > run ? run - LANES : next;
                    float *const place = array + rows[row] + at, *const tile = panel + (row + at) * width;
                    V square[LANES];
                    UNROLLED for (int k = 0; k < LANES; k++)
                        square[k] = !inward ? *(V *)(tile + k * width) : k < lanes ? *(V *)(place + columns[k]) : (V){0};
                    NAME(transpose)(square);
                    UNROLLED for (int k = 0; k < LANES; k++)
                        if (inward) *(V *)(tile + k * width) = square[k];
                        else if (k < lanes) *(V *)(place + columns[k]) = square[k];
                }
                continue;
            }
            for (ptrdiff_t at = row; at < row + run; at++) {
                float *const place = array + rows[at], *const line = panel + at * width;
                if (adjacent && inward) *(V *)line = *(V *)(place + columns[0]);
                else if (adjacent) *(V *)(place + columns[0]) = *(V *)line;
                else if (inward) for (int k = 0; k < LANES; k++) line[k] = k < lanes ? place[columns[k]] : 0;
                else for (int k = 0; k < lanes; k++) place[columns[k]] = line[k];
            }
        }
    }
}

static TARGET void NAME(pack)(float *array, const ptrdiff_t *rows, ptrdiff_t count, const ptrdiff_t *columns, int used,
                              float *panel, int width) {
    NAME(exchange)(1, array, rows, count, columns, used, panel, width);
}

static TARGET void NAME(unpack)(float *array, const ptrdiff_t *rows, ptrdiff_t count, const ptrdiff_t *columns,
                                int used, float *panel, int width) {
    NAME(exchange)(0, array, rows, count, columns, used, panel, width);
}

/* totals[i] += the sum over j of panel[j] * source[places[i] + terms[j]], a tile of registers at a time. The last
   factor is one float, or with `abreast` one vector. `places` and `totals` have room for a last whole tile. */
INLINED void NAME(add_tiles)(int height, int vectors, int abreast, V *totals, const ptrdiff_t *places, ptrdiff_t count,
                             const V *panel, const float *source, const ptrdiff_t *terms, ptrdiff_t depth, int first) {
    for (ptrdiff_t i = 0; i < count; i += height, totals += height * vectors) {
        V sums[8][4];
        const float *lines[8];
        UNROLLED for (int r = 0; r < height; r++) {
            lines[r] = source + places[i + r] * (abreast ? LANES : 1);
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = (V){0};
        }
        for (ptrdiff_t j = 0; j < depth; j++) {
            const ptrdiff_t term = terms[j] * (abreast ? LANES : 1);
            V factors[4];
            UNROLLED for (int v = 0; v < vectors; v++) factors[v] = panel[j * vectors + v];
            if (!abreast) __builtin_prefetch((const void *)((uintptr_t)(lines[0] + term) + 128));
            UNROLLED for (int r = 0; r < height; r++)
                UNROLLED for (int v = 0; v < vectors; v++)
                    if (abreast) sums[r][v] += factors[v] * *(const V *)(lines[r] + term);
                    else sums[r][v] += factors[v] * lines[r][term];
        }
        UNROLLED for (int r = 0; r < height; r++)
            UNROLLED for (int v = 0; v < vectors; v++)
                if (first) totals[r * vectors + v] = sums[r][v];
                else totals[r * vectors + v] += sums[r][v];
    }
}

/* With no vectors, it works abreast. */
static TARGET void NAME(add_products)(int vectors, float *totals, const ptrdiff_t *places, ptrdiff_t count,
                                      const float *panel, const float *source, const ptrdiff_t *terms,
                                      ptrdiff_t depth, int first) {
#define TILES(...) NAME(add_tiles)(__VA_ARGS__, (V *)totals, places, count, (const V *)panel, source, terms, depth, first)
    if (vectors == 0) TILES(5, 1, 1);
    if (vectors == 1) TILES(8, 1, 0);
    if (vectors == 2) TILES(LANES == 16 ? 8 : 6, 2, 0);
    if (vectors == 3 && LANES == 16) TILES(8, 3, 0);
    if (vectors == 4 && LANES == 16) TILES(6, 4, 0);
#undef TILES
}
