// An elementwise program. The printer fills in each name that starts with a dollar sign.
// An output may be an input, element for element, so every load of an element comes before its stores.

KERNEL sweep($parameters) {
    $start
#if ON_CPU
    // An item takes a run of one row, in a loop that the compiler can vectorise.
    const Index runs = (count + RUN - 1) / RUN, row = get_global_id(0) / runs;
    const Index first = get_global_id(0) % runs * RUN, end = row < rows ? min(first + RUN, count) : first;
    $locate_row
    #pragma clang loop vectorize(assume_safety)
    for (Index i = first; i < end; i++) {
        enum { HELD = 1, k = 0 };
        $declare
        $locate
        $load
        $compute
    }
#else
    // Neighbouring items take neighbouring elements, and each has RUN loads in flight before it needs one.
    enum { HELD = RUN };
    const Index first = (Index)get_group_id(0) * (GROUP * RUN) + get_local_id(0);
    $declare
    #pragma unroll
    for (int k = 0; k < RUN; k++) {
        const Index i = first + k * GROUP;
        if (i < count) {
            $locate
            $load
        }
    }
    #pragma unroll
    for (int k = 0; k < RUN; k++) {
        if (first + k * GROUP < count) {
            $compute
        }
    }
#endif
}
