# The walk that kernels along an axis share: it hands them panels of neighbouring lines, in parallel.

from cpython.object cimport PyObject
from libc.stdint cimport uint64_t
from libc.stdlib cimport free, malloc

from eager._core.launch cimport launch
from eager._core.layout cimport MAX_DIMS, magnitude
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.value cimport Value, step_along

cdef enum:
    LINE_OPERANDS = 4
    PANEL = 512         # the most lines in one panel
    FEW_LINES = 8       # fewer are not worth walking abreast
    STACK_SCRATCH = 256

cdef struct Extent:
    Py_ssize_t length
    Py_ssize_t steps[LINE_OPERANDS]     # in bytes

cdef struct Panel:
    Lines* lines
    char* corner[LINE_OPERANDS]
    Py_ssize_t width
    char* scratch
    bint failed         # it ran out of memory

ctypedef void (*PanelKernel)(Panel* panel) noexcept nogil

cdef struct Lines:
    PanelKernel kernel
    void* function      # these four are the kernel's own
    void* data
    int type
    bint option
    bint abreast        # neighbouring lines are closer in memory than a line's own elements
    int operands, ndim
    Py_ssize_t count, chunks, scratch
    Extent along
    Extent across[MAX_DIMS + 1]     # the other axes, fastest first

cdef struct LineJob:
    Lines* lines
    char** data


cdef inline bint absorb(Extent* inner, Extent* outer, int operands) noexcept:
    # Merges two axes if every operand walks them as one.
    cdef int i
    if inner.length == 1:
        inner[0] = outer[0]
        return True
    for i in range(operands):
        if outer.steps[i] != inner.steps[i] * inner.length:
            return False
    inner.length *= outer.length
    return True


cdef bint find_lines(
    Lines* lines, PyObject** operands, int count, Value space, uint64_t axes, const int* order
) noexcept:
    # Lines run along the masked axes of `space`, taken in `order`. False if those do not merge into one.
    cdef Extent extent
    cdef int axis, i, k
    extent.length = 1
    for i in range(LINE_OPERANDS):
        extent.steps[i] = 0
    lines.along = lines.across[0] = extent
    lines.operands, lines.ndim, lines.count, lines.scratch = count, 1, 1, 0
    for k in range(space.ndim - 1, -1, -1):
        axis = order[k] - space.ndim
        extent.length = space.dims[order[k]]
        if extent.length == 1:
            continue
        for i in range(count):
            extent.steps[i] = step_along(<Value>operands[i], axis)
        if axes >> (-1 - axis) & 1:
            if not absorb(&lines.along, &extent, count):
                return False
            continue
        lines.count *= extent.length
        if not absorb(lines.across + lines.ndim - 1, &extent, count):
            lines.across[lines.ndim] = extent
            lines.ndim += 1
    lines.abreast = (
        lines.across[0].length >= FEW_LINES
        and magnitude(lines.across[0].steps[0]) < magnitude(lines.along.steps[0])
    )
    return True


cdef inline void masked_last(int* order, int ndim, uint64_t axes) noexcept:
    # Moves the masked axes to the fast end of an order.
    cdef int last = ndim - 1, i, j
    for i in range(ndim - 1, -1, -1):
        if axes >> (ndim - 1 - order[i]) & 1:
            for j in range(i, last):
                order[j], order[j + 1] = order[j + 1], order[j]
            last -= 1


cdef int walk_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Lines* lines = (<LineJob*>context).lines
    cdef Py_ssize_t line = 0, end = lines.count, rest, position
    cdef uint64_t stack[STACK_SCRATCH]
    cdef Panel panel
    cdef int axis, i
    if lines.chunks > 1:
        line, end = chunk_start(end, lines.chunks, chunk), chunk_start(end, lines.chunks, chunk + 1)
    panel.lines = lines
    panel.scratch = <char*>stack if lines.scratch <= 8 * STACK_SCRATCH else <char*>malloc(lines.scratch)
    panel.failed = panel.scratch == NULL
    while line < end and not panel.failed:
        panel.width = min(end - line, PANEL, lines.across[0].length)
        for i in range(lines.operands):
            panel.corner[i] = (<LineJob*>context).data[i]
        rest, axis = line, 0
        while rest:
            rest, position = rest // lines.across[axis].length, rest % lines.across[axis].length
            for i in range(lines.operands):
                panel.corner[i] += position * lines.across[axis].steps[i]
            if axis == 0:
                panel.width = min(panel.width, lines.across[0].length - position)
            axis += 1
        lines.kernel(&panel)
        line += panel.width
    if panel.scratch != <char*>stack:
        free(panel.scratch)
    return panel.failed


cdef int walk_all(void* config, char** data) except -1 nogil:
    cdef LineJob job = LineJob(<Lines*>config, data)
    return parallel_for(walk_chunk, &job, job.lines.chunks)


cdef int walk_lines(Lines* lines, PyObject** operands, int cost) except -1:
    cdef Py_ssize_t work = min(lines.count * lines.along.length, 1 << 30) * cost
    if work == 0:
        return 0
    lines.chunks = min(chunks_for(work), (lines.count + PANEL - 1) // PANEL if lines.abreast else lines.count)
    return launch(walk_all, lines, <char*>(lines.across + lines.ndim) - <char*>lines, operands, lines.operands, work)


cdef inline char* line_of(Panel* panel, int operand, Py_ssize_t line) noexcept nogil:
    return panel.corner[operand] + line * panel.lines.across[0].steps[operand]


cdef inline char* row_of(Panel* panel, int operand, Py_ssize_t position) noexcept nogil:
    return panel.corner[operand] + position * panel.lines.along.steps[operand]
