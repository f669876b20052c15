// Gathers and scatters, with an item for each element of the selection. The printer fills in each name that starts
// with a dollar sign. Offsets are in bytes, and have been checked.

KERNEL move($parameters) {
    $start
    const Index i = get_global_id(0);
    if (i >= count) return;
    $locate
    const long offset = offsets[at_offsets];
    const long place = at_base + offset / ITEM_BYTES;
#if GATHERS
    other[at_other] = base[place];
#else
    // The `length` offsets of a row are sorted stably, and `order` says where each came from. One item makes all
    // the writes to an element, in their own order, so duplicates give what they give on the CPU.
#if ADDS
    if (at_rank > 0 && offsets[at_offsets - 1] == offset) return;
    T total = LOAD(base, place);
    for (long k = 0; at_rank + k < length && offsets[at_offsets + k] == offset; k++)
        total = ROUND($add(total, LOAD(other, at_other + order[at_order + k] * step)));
    STORE(total, base, place);
#else
    if (at_rank + 1 == length || offsets[at_offsets + 1] != offset)
        base[place] = other[at_other + order[at_order] * step];
#endif
#endif
}
