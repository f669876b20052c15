"""Sums of products of two float32 arrays with any strides, such as the overlapping ones of a convolution's windows.

One operand is packed into panels a block at a time, and fills the lanes of vectors. The other is read where it lies, so
its windows are never laid out. If each element of the first meets the other's only once, as in a depthwise
convolution, neighbouring problems fill the lanes instead, and are computed *abreast*.
"""

from cpython.object cimport PyObject
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

cimport eager._core.pool as pool
from eager._core.launch cimport launch
from eager._core.layout cimport FLOAT32, MAX_DIMS
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.value cimport Value, in_host_memory, is_contiguous

cdef extern from * nogil:
    """
    #define EAGER_ON_VECTORS "tiles.h"
    #include "vectors.h"
    #define eager_pack(lanes, ...) EAGER_FOR_LANES(lanes, pack)(__VA_ARGS__)
    #define eager_unpack(lanes, ...) EAGER_FOR_LANES(lanes, unpack)(__VA_ARGS__)
    #define eager_add_products(lanes, ...) EAGER_FOR_LANES(lanes, add_products)(__VA_ARGS__)
    """
    void eager_pack(int, float*, const ptrdiff_t*, ptrdiff_t, const ptrdiff_t*, int, float*, int)
    void eager_unpack(int, float*, const ptrdiff_t*, ptrdiff_t, const ptrdiff_t*, int, float*, int)
    void eager_add_products(
        int, int, float*, const ptrdiff_t*, ptrdiff_t, const float*, const float*, const ptrdiff_t*, ptrdiff_t, bint
    )

cdef enum:
    PACKED, READ, OUT

cdef enum:
    ROWS = 960      # of the result, in a block
    DEPTH = 288     # terms in a panel
    SPARE = 8       # rows, for the last tile
    WIDEST = 64

cdef struct Index:
    # Several axes, counted through as one.
    int rank
    Py_ssize_t count
    Py_ssize_t lengths[MAX_DIMS]
    Py_ssize_t steps[MAX_DIMS][3]

cdef struct Contraction:
    Index problems, columns, rows, terms    # the axes of all three; all but READ; all but PACKED; all but OUT
    Py_ssize_t parts, part_step             # the terms are cut into so many parts, each with a result of its own
    Py_ssize_t row_blocks, column_blocks, tasks, chunks
    int lanes, width
    bint abreast

cdef struct Job:
    Contraction* contraction
    float** data

cdef struct Scratch:
    float totals[(ROWS + SPARE) * WIDEST]
    float panel[DEPTH * WIDEST]
    ptrdiff_t rows[3][ROWS + SPARE]
    ptrdiff_t terms[3][DEPTH]
    ptrdiff_t columns[3][WIDEST]


cdef void locate(Index* index, int which, Py_ssize_t start, Py_ssize_t count, ptrdiff_t* offsets) noexcept nogil:
    cdef Py_ssize_t position[MAX_DIMS]
    cdef Py_ssize_t offset = 0, done = 0, run, step, i
    cdef int last = index.rank - 1, axis
    for axis in range(last, -1, -1):
        position[axis], start = start % index.lengths[axis], start // index.lengths[axis]
        offset += position[axis] * index.steps[axis][which]
    while done < count:
        run, step = min(index.lengths[last] - position[last], count - done), index.steps[last][which]
        for i in range(run):
            offsets[done + i] = offset + i * step
        done, axis = done + run, last
        offset -= position[last] * step
        position[last] = 0
        for axis in range(last - 1, -1, -1):
            position[axis] += 1
            offset += index.steps[axis][which]
            if position[axis] < index.lengths[axis]:
                break
            offset -= position[axis] * index.steps[axis][which]
            position[axis] = 0


cdef inline (ptrdiff_t, ptrdiff_t) bounds(const ptrdiff_t* offsets, Py_ssize_t count) noexcept nogil:
    cdef ptrdiff_t low = offsets[0], high = offsets[0]
    cdef Py_ssize_t i
    for i in range(count):
        low, high = min(low, offsets[i]), max(high, offsets[i])
    return low, high


cdef float* pack_span(
    Contraction* c, Scratch* s, float* source, Py_ssize_t count, Py_ssize_t depth, int used, char** memory,
    Py_ssize_t* room,
) noexcept nogil:
    # Packs all that lies between the elements of a block. It returns where offset 0 would be, or NULL with no memory.
    cdef ptrdiff_t counting[DEPTH]
    cdef ptrdiff_t first, last, low, high, done = 0, part, i
    first, last = bounds(s.rows[<int>READ], count)
    low, high = bounds(s.terms[<int>READ], depth)
    low, high = first + low, last + high + 1
    if high - low > room[0]:
        free(memory[0])
        memory[0], room[0] = <char*>malloc((high - low) * 4 * c.lanes + 64), high - low
        if memory[0] == NULL:
            return NULL
    cdef float* span = <float*>(memory[0] + (-<size_t>memory[0] & 63))
    for i in range(DEPTH):
        counting[i] = i
    while done < high - low:
        part = high - low - done if high - low - done <= DEPTH else DEPTH - c.lanes
        eager_pack(
            c.lanes, source + low + done, counting, part, s.columns[<int>READ], used, span + done * c.lanes, c.lanes
        )
        done += part
    return <float*>(<size_t>span - low * 4 * c.lanes)


cdef int run_task(
    Contraction* c, float** data, Scratch* s, Py_ssize_t task, char** memory, Py_ssize_t* room
) noexcept nogil:
    cdef Py_ssize_t column = task % c.column_blocks * c.width, block = task // c.column_blocks % c.row_blocks
    cdef Py_ssize_t outer = task // (c.column_blocks * c.row_blocks), part = outer % c.parts
    cdef Py_ssize_t row = chunk_start(c.rows.count, c.row_blocks, block), i
    cdef Py_ssize_t count = chunk_start(c.rows.count, c.row_blocks, block + 1) - row
    cdef Py_ssize_t start = chunk_start(c.terms.count, c.parts, part)
    cdef Py_ssize_t terms = chunk_start(c.terms.count, c.parts, part + 1) - start
    cdef Py_ssize_t panels = (terms + DEPTH - 1) // DEPTH, panel, term, depth
    cdef Index* across = &c.problems if c.abreast else &c.columns
    cdef int used = min(across.count - column, c.width), vectors = (used + c.lanes - 1) // c.lanes, k
    cdef ptrdiff_t corner[3]
    cdef float* source
    for k in range(3):
        locate(&c.problems, k, 0 if c.abreast else outer // c.parts, 1, corner + k)
        locate(across, k, column, used, s.columns[k])
    for k in range(READ, OUT + 1):
        locate(&c.rows, k, row, count, s.rows[k])
    for i in range(count, count + SPARE):
        s.rows[<int>READ][i] = s.rows[<int>READ][count - 1]
    for panel in range(panels):
        term = chunk_start(terms, panels, panel)
        depth = chunk_start(terms, panels, panel + 1) - term
        for k in range(OUT):
            locate(&c.terms, k, start + term, depth, s.terms[k])
        eager_pack(
            c.lanes, data[<int>PACKED] + corner[<int>PACKED], s.terms[<int>PACKED], depth, s.columns[<int>PACKED], used,
            s.panel, vectors * c.lanes,
        )
        source = data[<int>READ] + corner[<int>READ]
        if c.abreast:
            source = pack_span(c, s, source, count, depth, used, memory, room)
            if memory[0] == NULL:
                return 1
        eager_add_products(
            c.lanes, 0 if c.abreast else vectors, s.totals, s.rows[<int>READ], count, s.panel, source,
            s.terms[<int>READ], depth, panel == 0,
        )
    eager_unpack(
        c.lanes, data[<int>OUT] + corner[<int>OUT] + part * c.part_step, s.rows[<int>OUT], count, s.columns[<int>OUT],
        used, s.totals, vectors * c.lanes,
    )
    return 0


cdef int run_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Contraction* c = (<Job*>context).contraction
    cdef char* block = <char*>malloc(sizeof(Scratch) + 64)
    cdef char* memory = NULL
    cdef Py_ssize_t room = 0, task
    cdef int failed = block == NULL
    for task in range(chunk_start(c.tasks, c.chunks, chunk), chunk_start(c.tasks, c.chunks, chunk + 1)):
        if not failed:
            failed = run_task(c, (<Job*>context).data, <Scratch*>(block + (-<size_t>block & 63)), task, &memory, &room)
    free(block)
    free(memory)
    return failed


cdef int run_all(void* config, char** data) except -1 nogil:
    cdef Job job = Job(<Contraction*>config, <float**>data)
    return parallel_for(run_chunk, &job, job.contraction.chunks)


cdef void extend(Index* index, Py_ssize_t length, const Py_ssize_t* steps) noexcept:
    cdef int last = index.rank - 1, k
    cdef bint merges = True
    for k in range(3):
        merges &= index.steps[last][k] == length * steps[k] or index.count == 1
    if not merges:
        last, index.rank = last + 1, index.rank + 1
        index.lengths[last] = 1
    index.lengths[last] *= length
    index.count *= length
    for k in range(3):
        index.steps[last][k] = steps[k]


def contract(Value packed not None, Value read not None, Value out not None, bint abreast):
    """Fill ``out`` with ``packed * read``, summed over the axes along which it has length 1.

    The two broadcast together. ``out`` has one more axis, in front, for the sums of so many parts of the terms.
    ``abreast`` says that the elements of ``read`` for each problem lie close together.
    """
    cdef PyObject* places[3]
    cdef Py_ssize_t steps[3]
    cdef Contraction c
    cdef Index* indices = &c.problems
    cdef Py_ssize_t length
    cdef Value each
    cdef int axis, k
    memset(&c, 0, sizeof(c))
    for k in range(4):
        indices[k].rank = indices[k].count = indices[k].lengths[0] = 1
    for k, each in enumerate((packed, read, out)):
        if not in_host_memory(each) or each.type != FLOAT32 or not each.size or each.ndim != packed.ndim + (k == OUT):
            raise ValueError("a contraction takes float32 values on the CPU, with like axes and some elements")
        places[k] = <PyObject*>each
    for axis in range(packed.ndim):
        lengths = (packed.dims[axis], read.dims[axis], out.dims[axis + 1])
        length = max(lengths[:2])
        if not set(lengths) <= {1, length}:
            raise ValueError(f"shapes {packed.shape} and {read.shape} do not contract to {out.shape}")
        for k in range(3):
            steps[k] = (<Value>places[k]).strides[axis + (k == OUT)] if lengths[k] > 1 else 0
        if length > 1:
            k = 3 if lengths[2] == 1 else 2 if lengths[0] == 1 else 1 if lengths[1] == 1 else 0
            extend(indices + k, length, steps)
    c.parts, c.part_step, c.lanes = out.dims[0], out.strides[0], pool.lanes
    if c.parts > c.terms.count:
        raise ValueError("each part of a contraction needs a term")
    c.abreast = abreast and c.columns.count == 1 and 4 * c.problems.count >= c.lanes
    cdef Py_ssize_t across = c.problems.count if c.abreast else c.columns.count
    cdef Py_ssize_t vectors = (across + c.lanes - 1) // c.lanes, most = 1 if c.abreast else 4 if c.lanes == 16 else 2
    c.column_blocks = (vectors + most - 1) // most
    c.width = (vectors + c.column_blocks - 1) // c.column_blocks * c.lanes
    cdef Py_ssize_t others = c.column_blocks * c.parts * (1 if c.abreast else c.problems.count)
    cdef Py_ssize_t depth = min(c.terms.count // c.parts, 1 << 30)
    cdef Py_ssize_t work = min(out.size, 1 << 30) * (depth // (4 if c.abreast else 16) + 1)
    cdef Py_ssize_t wanted = (min(chunks_for(work), 8) + others - 1) // others
    c.row_blocks = max((c.rows.count + ROWS - 1) // ROWS, min(wanted, c.rows.count // 96))
    c.tasks = others * c.row_blocks
    c.chunks = min(chunks_for(work), c.tasks)
    launch(run_all, &c, sizeof(c), places, 3, work)


cdef struct Border:
    Py_ssize_t planes, chunks
    Py_ssize_t inner[3]
    Py_ssize_t outer[3]
    Py_ssize_t before[3]

cdef struct Bordering:
    Border* border
    float** data


cdef int border_planes(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Border* b = (<Bordering*>context).border
    cdef Py_ssize_t small = b.inner[0] * b.inner[1] * b.inner[2], large = b.outer[0] * b.outer[1] * b.outer[2]
    cdef Py_ssize_t plane, z, y
    cdef float* source
    cdef float* target
    for plane in range(chunk_start(b.planes, b.chunks, chunk), chunk_start(b.planes, b.chunks, chunk + 1)):
        source, target = (<Bordering*>context).data[0] + plane * small, (<Bordering*>context).data[1] + plane * large
        memset(target, 0, 4 * large)
        for z in range(b.before[0], b.before[0] + b.inner[0]):
            for y in range(b.before[1], b.before[1] + b.inner[1]):
                memcpy(target + (z * b.outer[1] + y) * b.outer[2] + b.before[2], source, 4 * b.inner[2])
                source += b.inner[2]
    return 0


cdef int border_all(void* config, char** data) except -1 nogil:
    cdef Bordering job = Bordering(<Border*>config, <float**>data)
    return parallel_for(border_planes, &job, job.border.chunks)


def surround(Value x not None, Value out not None, list before not None):
    """Fill ``out`` with zeros, and with ``x`` from these places along the last axes, a plane at a time."""
    cdef PyObject* places[2]
    cdef int rank = len(before), k
    cdef Border b
    cdef bint fits = 0 < rank <= min(3, x.ndim) and x.size and x.shape[:-rank] == out.shape[:-rank]
    cdef Value each
    for each in (x, out):
        fits &= in_host_memory(each) and is_contiguous(each) and each.type == FLOAT32 and each.ndim == x.ndim
    for k in range(3 if fits else 0):
        b.inner[k], b.outer[k], b.before[k] = 1, 1, 0
        if k >= 3 - rank:
            b.inner[k], b.outer[k], b.before[k] = x.dims[x.ndim + k - 3], out.dims[x.ndim + k - 3], before[k - 3]
        fits &= 0 <= b.before[k] <= b.outer[k] - b.inner[k]
    if not fits:
        raise ValueError("a border takes float32 values in C order, the second with room for the first")
    b.planes = x.size // (b.inner[0] * b.inner[1] * b.inner[2])
    b.chunks = min(chunks_for(out.size), b.planes)
    places[0], places[1] = <PyObject*>x, <PyObject*>out
    launch(border_all, &b, sizeof(b), places, 2, out.size)
