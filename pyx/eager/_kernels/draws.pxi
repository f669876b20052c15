# Whole draws in the common case: on the CPU, from plain numbers, with nothing mapping, recording or sharding.
# Each gives the very bits that `eager.random` computes with primitives. In any other case, bad arguments included, it
# gives None and leaves the generator's state alone.

cdef enum:
    BLOCK = 2 * LANES

cdef enum:
    UNIFORM, NORMAL, INTEGERS

cdef struct Step:
    Loop function
    void* data

cdef struct Whole:
    int formula, type
    uint64_t keys[4]
    char* out
    Py_ssize_t size, chunks
    double factor, offset
    bint stretches
    uint64_t first, span
    Step narrow

# The primitives' own loops: another logarithm or cosine would round otherwise, and a compiler may fuse a product
# with a sum.
cdef Step LOG[2]
cdef Step COS[2]
cdef Step SQRT[2]
cdef Step ADD
cdef list kept = []


cdef Step step_of(InnerLoop loop):
    kept.append(loop)
    return Step(loop.function, loop.data)


cdef int find_loops() except -1:
    global ADD
    for wide, dtype in enumerate((DTYPES[FLOAT32], DTYPES[FLOAT64])):
        LOG[wide] = step_of(ufunc_loop(np.log, (dtype, dtype)))
        COS[wide] = step_of(ufunc_loop(np.cos, (dtype, dtype)))
        SQRT[wide] = step_of(ufunc_loop(np.sqrt, (dtype, dtype)))
    ADD = step_of(ufunc_loop(np.add, (DTYPES[FLOAT64],) * 3))
    return 0


find_loops()


cdef inline void each(
    Step step, void* source, Py_ssize_t source_size, void* target, Py_ssize_t target_size, Py_ssize_t count
) noexcept nogil:
    cdef char* args[2]
    cdef Py_ssize_t steps[2]
    args[0], args[1], steps[0], steps[1] = <char*>source, <char*>target, source_size, target_size
    step.function(args, &count, steps, step.data)


cdef void stretch(double* out, Py_ssize_t count, double factor, double offset) noexcept nogil:
    cdef double products[BLOCK]
    cdef char* args[3]
    cdef Py_ssize_t steps[3]
    cdef Py_ssize_t i
    for i in range(count):
        products[i] = out[i] * factor
    args[0], args[1], args[2] = <char*>products, <char*>&offset, <char*>out
    steps[0], steps[1], steps[2] = 8, 0, 8
    ADD.function(args, &count, steps, ADD.data)


cdef void box_muller(real* out, real* u, real* v, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t size = sizeof(real), i
    for i in range(count):
        u[i], v[i] = <real>1 - u[i], <real>(2 * pi) * v[i]
    each(LOG[size == 8], u, size, out, size, count)
    for i in range(count):
        u[i] = <real>-2 * out[i]
    each(SQRT[size == 8], u, size, out, size, count)
    each(COS[size == 8], v, size, u, size, count)
    for i in range(count):
        out[i] *= u[i]


cdef void draw_block(Whole* whole, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    cdef uint64_t u[BLOCK + 1]      # with room to spare, since NumPy takes adjacent operands for overlapping ones
    cdef uint64_t v[BLOCK + 1]
    cdef char* out = whole.out + first * itemsize(whole.type)
    cdef int type = UINT64 if whole.formula == INTEGERS else whole.type
    cdef Py_ssize_t i
    if whole.formula == UNIFORM:
        fill(type, out, whole.keys, first, count)
    else:
        fill(type, <char*>u, whole.keys, first, count)
        fill(type, <char*>v, whole.keys + 2, first, count)
        if type == FLOAT32:
            box_muller(<float*>out, <float*>u, <float*>v, count)
        elif type == FLOAT64:
            box_muller(<double*>out, <double*>u, <double*>v, count)
        else:
            for i in range(count):
                u[i] = whole.first + below(u[i], v[i], whole.span)
            each(whole.narrow, u, 8, out, itemsize(whole.type), count)
    if whole.stretches:
        stretch(<double*>out, count, whole.factor, whole.offset)


cdef int draw_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Whole* whole = <Whole*>context
    cdef Py_ssize_t blocks = (whole.size + BLOCK - 1) // BLOCK, block
    for block in range(chunk_start(blocks, whole.chunks, chunk), chunk_start(blocks, whole.chunks, chunk + 1)):
        draw_block(whole, block * BLOCK, min(BLOCK, whole.size - block * BLOCK))
    return 0


cdef bint take_keys(Ref state, uint64_t* keys, int count) noexcept:
    # No one else can see the state's memory, and the GIL is held, so it is counted up where it lies.
    cdef int i
    if state.root is not None or not is_plain(state) or state.writer != NULL:
        return False
    if state.value.type != UINT64 or state.value.size != 2 or not is_contiguous(state.value):
        return False
    if not (is_only_owner(<PyObject*>state.value, 1) and has_private_memory(state.value, 1)):
        return False
    cdef uint64_t* words = <uint64_t*>state.value.data
    for i in range(count):
        words[1] += 1
        keys[2 * i], keys[2 * i + 1] = words[0], words[1]
    return True


cdef inline bint is_small(object number) except -1:
    return type(number) is int and -0x20000000000000 <= number <= 0x20000000000000


cdef inline bint is_real(object number) except -1:
    return isinstance(number, float) or is_small(number)


cdef Ref drawn(Whole* whole, Ref state, object size, object device):
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef ThreadState modes = thread_state()
    if device is not None or not is_unobserved() or modes.maps or modes.creator is not None or default_number():
        return None
    if size is not None:
        for length in size if isinstance(size, tuple) else (size,):
            if type(length) is not int or not 0 <= length < 1 << 30:
                return None
    cdef Value result = abstract(dims, 0 if size is None else parse_dims("random", size, dims), whole.type)
    allocate(result)
    if not take_keys(state, whole.keys, 1 if whole.formula == UNIFORM else 2):
        return None
    cdef Py_ssize_t work = result.size * (2 if whole.formula == UNIFORM else 16 if whole.formula == NORMAL else 6)
    whole.out, whole.size, whole.chunks = result.data, result.size, chunks_for(work)
    if work < WORTH_RELEASING:
        draw_chunk(whole, 0)
    else:
        with nogil:
            parallel_for(draw_chunk, whole, whole.chunks)
    return new_root(result, size is None)


def standard(Ref state not None, bint normal, size, dtype, device):
    """Floats that are standard normal, or else uniform in [0, 1)."""
    cdef Whole whole
    whole.formula, whole.type, whole.stretches = NORMAL if normal else UNIFORM, type_of(dtype), False
    return drawn(&whole, state, size, device) if whole.type in (FLOAT32, FLOAT64) else None


def stretched(Ref state not None, bint normal, first, second, size, device):
    """Floats that are normal with this mean and deviation, or else uniform between these bounds."""
    cdef Whole whole
    if not (is_real(first) and is_real(second)):
        return None
    whole.formula, whole.type, whole.stretches = NORMAL if normal else UNIFORM, FLOAT64, True
    whole.offset, whole.factor = first, second
    if not normal:
        whole.factor -= whole.offset
    return drawn(&whole, state, size, device) if whole.factor >= 0 and isfinite(whole.factor) else None


def integers(Ref state not None, low, high, size, dtype, bint endpoint, device):
    """Integers from ``low`` up to ``high``, or through it."""
    cdef Whole whole
    whole.formula, whole.type, whole.stretches = INTEGERS, type_of(dtype), False
    if not (is_small(low) and is_small(high) and is_integer(whole.type)):
        return None
    cdef int64_t first = low, last = <int64_t>high - (not endpoint)
    cdef int64_t limit = <int64_t>1 << min(8 * itemsize(whole.type) - (whole.type < UINT8), 62)
    if not (0 if whole.type >= UINT8 else -limit) <= first <= last < limit:
        return None
    cdef InnerLoop narrow = cast_loop(UINT64, whole.type)
    whole.first, whole.span, whole.narrow = first, last - first + 1, Step(narrow.function, narrow.data)
    return drawn(&whole, state, size, device)
