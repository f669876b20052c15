// An elementwise program that ends in a reduction. The printer fills in each name that starts with a dollar sign.
//
// The `length` elements of each of `rows` results are cut into `chunks` of `span`, and a `team` of items folds
// each chunk. No item adds up more than about a hundred terms, which keeps float sums accurate with no wider type.
// The host folds the chunks' totals with this kernel again.

typedef struct {
    $total value;
#if SEARCHES
    long position;  // negative until there is one
#endif
} Total;

static inline Total combined(Total a, Total b) {
#if SEARCHES
    // The first NaN, or else the first extreme.
    const bool a_is_nan = $isnan(a.value), b_is_nan = $isnan(b.value);
    const bool a_wins = !b_is_nan && (a_is_nan || $combine(a.value, b.value));
    const bool b_wins = !a_is_nan && (b_is_nan || $combine(b.value, a.value));
    if (a.position < 0 || b.position < 0) return a.position < 0 ? b : a;
    return b_wins || (!a_wins && b.position < a.position) ? b : a;
#else
    a.value = $combine(a.value, b.value);
    return a;
#endif
}

KERNEL fold($parameters) {
    $start
    // Neighbouring items read neighbouring memory: they are in different teams if that runs `across` the results.
    const uint me = get_local_id(0), teams = GROUP / team;
    const uint lane = across ? me / teams : me % team;
    const Index slot = (Index)get_group_id(0) * teams + (across ? me % teams : me / team);
    const Index row = across ? slot % rows : slot / chunks, chunk = across ? slot / rows : slot % chunks;
    const bool busy = row < rows && chunk < chunks;
    const Index end = busy ? min((chunk + 1) * span, length) : 0;
    $locate_row
    Total total;
    total.value = identity;
#if SEARCHES
    total.position = -1;
#endif
#if !ON_CPU
    #pragma unroll 4
#endif
    for (Index i = chunk * span + lane; i < end; i += team) {
        enum { HELD = 1, k = 0 };
        $declare
        $locate
        $load
        $compute
        const Total element = {$element};
        total = combined(total, element);
    }
#if !ON_CPU
    local Total totals[GROUP];
    totals[me] = total;
    for (uint reach = team / 2; reach; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (lane < reach) totals[me] = total = combined(total, totals[me + reach * (across ? teams : 1)]);
    }
#endif
    if (busy && lane == 0) {
        $finish
    }
}
