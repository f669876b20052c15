// A program for each example of a batch. The printer fills in each name that starts with a dollar sign.

// A work-item's own words. On a GPU its neighbours' lie between them, so that a group's accesses are one.
#define WORD(k) own[ON_CPU ? (k) : (k) * items]
#define SAVED(k) WORD(2 + (k))
#define LARGE(k) WORD(2 + $saved + (k))

enum { PAUSED, GAVE_UP, OUT_OF_ROOM };

KERNEL examples(
    $parameters ARRAY(const uchar, table), ARRAY(ulong, memory), ARRAY(int, status),
    const long count, const long items, const long words, const long allowance, const long resumes
) {
    const long item = get_global_id(0);
    if (item >= items) return;
    SEEK(table), SEEK(status);
    global ulong *const own = memory + memory_start + (ON_CPU ? item * words : item);
    $start

    // Where the examples are more than the work-items, a CPU driver's take neighbouring ones, and a GPU's take turns.
    const long share = (count + items - 1) / items, stride = ON_CPU ? 1 : items;
    const long first = ON_CPU ? item * share : item, last = ON_CPU ? min(first + share, count) : count;
    long fuel = allowance, top = 2 + $saved + $arena;
    int resume = 0;
    $declare
    if (resumes) {
        resume = WORD(0), top = WORD(1);
        if (!resume) return;
        $restore
    }
    $body
    WORD(0) = 0;
    return;
pause:
    $save
    WORD(0) = resume, WORD(1) = top;
    atomic_inc(status + PAUSED);
    return;
give_up:
    status[GAVE_UP] = 1;
    return;
out_of_room:
    status[OUT_OF_ROOM] = 1;
}
