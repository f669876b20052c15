// A stable merge sort of rows of `length` elements, in which each item finds the place of one element.
// PRECEDES is the order.

// Sorts runs of `width`, by counting the elements that go before this one.
KERNEL sort_runs(ARRAY(const Stored, keys), ARRAY(Stored, sorted), ARRAY(long, order), const long count,
                 const long length, const long width) {
    SEEK(keys), SEEK(sorted), SEEK(order);
    const long i = get_global_id(0);
    if (i >= count) return;
    const long rank = i % length, first = i - (rank & (width - 1)), end = min(first + width, i - rank + length);
    const T key = LOAD(keys, i);
    long place = first;
    for (long j = first; j < end; j++)
        place += j < i ? !PRECEDES(key, LOAD(keys, j)) : PRECEDES(LOAD(keys, j), key);
    STORE(key, sorted, place);
    order[place] = rank;
}

// Merges pairs of sorted runs of `width`, a power of two, by a binary search in the other run.
KERNEL merge_runs(ARRAY(const Stored, keys), ARRAY(const long, before), ARRAY(Stored, sorted), ARRAY(long, order),
                  const long count, const long length, const long width) {
    SEEK(keys), SEEK(before), SEEK(sorted), SEEK(order);
    const long i = get_global_id(0);
    if (i >= count) return;
    const long rank = i % length, row = i - rank, run = rank & -width, other = min(run ^ width, length);
    const bool later = run & width;
    const T key = LOAD(keys, i);
    long low = other, high = min(other + width, length);
    while (low < high) {
        const long middle = (low + high) >> 1;
        const T found = LOAD(keys, row + middle);
        if (later ? !PRECEDES(key, found) : PRECEDES(found, key)) low = middle + 1;
        else high = middle;
    }
    const long place = i - (later ? width : 0) + low - other;
    STORE(key, sorted, place);
    order[place] = before[i];
}
