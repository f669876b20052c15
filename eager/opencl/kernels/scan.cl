// Running totals along the middle axis of (outer, length, inner), by COMBINE. Each chunk of the axis is scanned
// alone and leaves its total. The host scans the totals, and `carry` combines them with the later chunks.

// An item walks one chunk of one column, next to its neighbours' columns.
KERNEL scan_columns(ARRAY(const T, x), ARRAY(T, out), ARRAY(T, totals), const long count, const long length,
                    const long inner, const long span, const long chunks) {
    SEEK(x), SEEK(out), SEEK(totals);
    const long i = get_global_id(0), chunk = i / inner % chunks;
    if (i >= count) return;
    long place = (i / inner / chunks * length + chunk * span) * inner + i % inner;
    T total = out[place] = x[place];
    for (long left = min(span, length - chunk * span) - 1; left > 0; left--) {
        place += inner;
        out[place] = total = COMBINE(total, x[place]);
    }
    totals[i] = total;
}

#if !ON_CPU
// For an `inner` of 1. A work-group takes a chunk of GROUP * RUN elements through local memory.
KERNEL scan_rows(ARRAY(const T, x), ARRAY(T, out), ARRAY(T, totals), const long length, const long chunks) {
    SEEK(x), SEEK(out), SEEK(totals);
    local T tile[GROUP * RUN], sums[GROUP];
    const int me = get_local_id(0);
    const long start = get_group_id(0) % chunks * (GROUP * RUN), first = get_group_id(0) / chunks * length + start;
    const int size = min((long)(GROUP * RUN), length - start);
    for (int j = me; j < GROUP * RUN; j += GROUP) tile[j] = x[first + min(j, size - 1)];
    barrier(CLK_LOCAL_MEM_FENCE);
    T total = tile[me * RUN];
    for (int k = 1; k < RUN; k++) tile[me * RUN + k] = total = COMBINE(total, tile[me * RUN + k]);
    sums[me] = total;
    for (int reach = 1; reach < GROUP; reach *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (me >= reach) total = COMBINE(sums[me - reach], total);
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[me] = total;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int j = me; j < size; j += GROUP) {
        out[first + j] = total = j < RUN ? tile[j] : COMBINE(sums[j / RUN - 1], tile[j]);
        if (j == size - 1) totals[get_group_id(0)] = total;
    }
}
#endif

KERNEL carry(ARRAY(T, out), ARRAY(const T, totals), const long count, const long length, const long inner,
             const long span, const long chunks) {
    SEEK(out), SEEK(totals);
    const long i = get_global_id(0), line = i / inner, chunk = line % length / span;
    if (i < count && chunk) out[i] = COMBINE(totals[(line / length * chunks + chunk - 1) * inner + i % inner], out[i]);
}
