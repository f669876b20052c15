// Adds a source to each of several overlapping boxes of one array. The printer fills in each name that starts with a
// dollar sign.
//
// An item owns a run of one row, and makes all the additions to it in their order, while it is in cache.

#define ADD_TO_BOX(source, is_inside, row, step, low, high)                                                    \
    if (is_inside)                                                                                             \
        for (Offset i = max(first, low); i < min(end, high); i++) {                                            \
            const Offset place = at_whole + i * whole_step;                                                    \
            STORE($add(LOAD(whole, place), LOAD(source, row + (i - low) * step)), whole, place);               \
        }

KERNEL boxes($parameters) {
    $start
    const Index runs = (count + RUN - 1) / RUN, row = get_global_id(0) / runs;
    if (row >= rows) return;
    const Offset first = get_global_id(0) % runs * RUN, end = first + RUN;
    $locate_row
    $additions
}
