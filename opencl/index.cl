// From indices to offsets.

// `fault` starts as zeros. The first item to meet a bad index claims it, and leaves that index and the length.
KERNEL add_offsets(ARRAY(const long, indices), ARRAY(long, offsets), ARRAY(long, fault), const long count,
                   const long length, const long step, const int first) {
    SEEK(indices), SEEK(offsets), SEEK(fault);
    const long i = get_global_id(0);
    if (i >= count) return;
    const long index = indices[i], wrapped = index < 0 ? index + length : index;
    const bool inside = wrapped >= 0 && wrapped < length;
    if (!inside && atomic_xchg((volatile global int *)fault, 1) == 0) {
        fault[1] = index;
        fault[2] = length;
    }
    offsets[i] = (inside ? wrapped * step : 0) + (first ? 0 : offsets[i]);
}

// Each offset becomes `length` offsets that are `step` apart.
KERNEL spread_offsets(ARRAY(const long, offsets), ARRAY(long, spread), const long count, const long length,
                      const long step) {
    SEEK(offsets), SEEK(spread);
    const long i = get_global_id(0);
    if (i < count) spread[i] = offsets[i / length] + i % length * step;
}

// Whether each offset is the last of its value in its row, given the rows sorted stably.
KERNEL mark_last(ARRAY(const long, offsets), ARRAY(const long, order), ARRAY(uchar, marks), const long count,
                 const long length) {
    SEEK(offsets), SEEK(order), SEEK(marks);
    const long i = get_global_id(0), rank = i % length;
    if (i < count) marks[i - rank + order[i]] = rank + 1 == length || offsets[i + 1] != offsets[i];
}
