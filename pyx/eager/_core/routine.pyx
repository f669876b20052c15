"""The CPU executor: a list of inner loops, run over cache-sized tiles of strided operands.

An eager operation is a routine of one loop and its casts, and a reduction is one that ends in a fold.
"""

cimport cython
from cpython.exc cimport PyErr_Occurred
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from eager._core.device cimport backend
from eager._core.launch cimport MAX_OPERANDS, launch
from eager._core.layout cimport MAX_DIMS, itemsize, magnitude
from eager._core.loops cimport Pair, cast_loop, copy_tile
from eager._core.pool cimport chunk_start, chunks_for, parallel_for
from eager._core.value cimport is_contiguous, step_along

cdef enum:
    REGISTER_BYTES = 8192   # a few of these fit the first-level cache
    SHORT_ROW = 160         # below this, staging several rows beats one call a row
    STREAMING = 1 << 19
    SHORT_FOLD = 12
    SMALL_TILE = 96         # elements that do not repay the setting up of a tile
    TRANSPOSED_ROWS = 32
    TRANSPOSED_BYTES = 1024     # in a row of such a tile
    STACK_PAIRS = 256
    STACK_BYTES = 16 * STACK_PAIRS
    PRIVATE_BYTES = 1 << 18

cdef struct Line:
    # Every operand is one contiguous run or one element, and the temporaries fit on the stack.
    Code* code
    Py_ssize_t count
    Py_ssize_t slot         # bytes a temporary
    Py_ssize_t strides[MAX_OPERANDS]

cdef struct Grid:
    Code* code
    int ndim                # at least 2; the last two axes are a tile's rows and columns
    int width
    Py_ssize_t rows, cols
    bint by_rows            # a tile's rows are long, so only what is transposed needs staging
    Py_ssize_t slot         # scratch bytes a register
    int split               # the axis that chunks divide
    Py_ssize_t chunks
    Py_ssize_t private      # bytes of accumulator that each chunk needs for itself
    Py_ssize_t table[(MAX_DIMS + 1) * (MAX_OPERANDS + 1)]   # an axis: its length, then each byte stride

cdef struct Run:
    Grid* grid
    char** data
    char* accumulators


@cython.final
cdef class Routine:
    def __dealloc__(self):
        PyMem_Free(self.code.steps)

    def listing(self):
        """``(inputs, steps, folded)``, for a back end to print.

        A step is its loop's name and C expression or None for a cast, its dtypes, and its registers. ``folded``
        is the register that a fold takes, or None.
        """
        cdef InnerLoop loop
        cdef bint folds = self.code.fold.function != NULL
        steps = []
        for i in range(self.computing if folds else self.code.length):
            loop = self.loops[i]
            registers = tuple([self.code.steps[i].registers[j] for j in range(loop.arity + 1)])
            steps.append((loop.source, loop.dtypes, registers))
        return self.code.inputs, tuple(steps), self.folded if folds else None

    cdef int temporary(self, int type) except -1:
        cdef int register = 0
        while register < self.code.registers and not self.free >> register & 1:
            register += 1
        if register == MAX_REGISTERS:
            raise ValueError("a routine has run out of registers")
        self.free &= ~(1ULL << register)
        self.code.types[register] = type
        self.code.widest = max(self.code.widest, itemsize(type))
        self.code.registers = max(self.code.registers, register + 1)
        return register

    cdef void release(self, int register) noexcept:
        if register >= self.code.operands:
            self.free |= 1ULL << register

    cdef int emit(self, InnerLoop loop, const int* registers) except -1:
        cdef Step* steps = <Step*>PyMem_Realloc(self.code.steps, (self.code.length + 1) * sizeof(Step))
        cdef int i
        if steps == NULL:
            raise MemoryError()
        self.code.steps = steps
        steps += self.code.length
        describe_step(self, steps, loop)
        for i in range(loop.arity + 1):
            steps.registers[i] = registers[i]
        self.code.length += 1
        return 0

    cdef int converted(self, int register, int type) except -1:
        cdef int registers[2]
        if self.code.types[register] == type:
            return register
        registers[0] = register
        registers[1] = self.temporary(type)
        self.emit(cast_loop(self.code.types[register], type), registers)
        return registers[1]

    cdef int fold_with(self, InnerLoop fold, InnerLoop merge, int register) except -1:
        self.computing, self.folded = self.code.length, register
        self.code.fold.registers[1] = self.converted(register, fold.types[1])
        describe_step(self, &self.code.fold, fold)
        describe_step(self, &self.code.merge, merge)
        self.code.cost -= merge.cost
        return 0


cdef int describe_step(Routine routine, Step* step, InnerLoop loop) except -1:
    routine.loops.append(loop)
    step.function = loop.function
    step.data = loop.data
    step.arity = loop.arity
    step.size = itemsize(loop.types[loop.arity])
    routine.code.cost += loop.cost
    routine.code.raises |= loop.raises
    return 0


cdef Routine new_routine(const int* types, int inputs, int operands):
    cdef Routine routine = Routine.__new__(Routine)
    cdef int i
    routine.loops = []
    routine.prepared = {}
    routine.code.inputs = inputs
    routine.code.operands = operands
    for i in range(operands):
        routine.temporary(types[i])
    return routine


cdef inline void run_steps(Code* code, char** places, Py_ssize_t* strides, Py_ssize_t count) noexcept nogil:
    cdef char* args[4]
    cdef Py_ssize_t steps[4]
    cdef Py_ssize_t moving, length
    cdef Step* step
    cdef int i, j, output
    for i in range(code.length):
        step = code.steps + i
        moving = 0
        for j in range(step.arity):
            args[j] = places[step.registers[j]]
            steps[j] = strides[step.registers[j]]
            moving |= steps[j]
        output = step.registers[step.arity]
        length = count
        if output >= code.operands:
            strides[output] = step.size if moving else 0
            length = count if moving else 1
        args[step.arity] = places[output]
        steps[step.arity] = strides[output] if strides[output] else step.size
        step.function(args, &length, steps, step.data)


cdef int raise_pending() except -1 with gil:
    return -1 if PyErr_Occurred() != NULL else 0


cdef int run_line(void* config, char** data) except -1 nogil:
    cdef Line* line = <Line*>config
    cdef Code* code = line.code
    cdef Pair stack[STACK_PAIRS]
    cdef char* places[MAX_REGISTERS]
    cdef Py_ssize_t strides[MAX_REGISTERS]
    cdef int i
    if code.length == 0:
        copy_tile(data[1], 0, line.strides[1], data[0], 0, line.strides[0], 1, line.count, code.widest)
        return 0
    for i in range(code.operands):
        places[i] = data[i]
        strides[i] = line.strides[i]
    for i in range(code.operands, code.registers):
        places[i] = <char*>stack + (i - code.operands) * line.slot
    run_steps(code, places, strides, line.count)
    return raise_pending() if code.raises else 0


cdef void fold_tile(
    Step* fold, char* total, Py_ssize_t total_row, Py_ssize_t total_col,
    char* source, Py_ssize_t source_row, Py_ssize_t source_col, Py_ssize_t rows, Py_ssize_t cols,
) noexcept nogil:
    cdef char* args[3]
    cdef Py_ssize_t steps[3]
    cdef Py_ssize_t row
    if cols < SHORT_FOLD and rows > cols:
        rows, cols, total_row, total_col, source_row, source_col = (
            cols, rows, total_col, total_row, source_col, source_row
        )
    steps[0] = steps[2] = total_col
    steps[1] = source_col
    for row in range(rows):
        args[0] = args[2] = total + row * total_row
        args[1] = source + row * source_row
        fold.function(args, &cols, steps, fold.data)


cdef void run_tile(Grid* grid, char** corner, Py_ssize_t rows, Py_ssize_t cols, char* scratch) noexcept nogil:
    cdef Code* code = grid.code
    cdef Py_ssize_t* down = grid.table + (grid.ndim - 2) * grid.width + 1
    cdef Py_ssize_t* across = down + grid.width
    cdef char* places[MAX_REGISTERS]
    cdef Py_ssize_t strides[MAX_REGISTERS]
    cdef Py_ssize_t jumps[MAX_OPERANDS]
    cdef bint staged[MAX_OPERANDS]
    cdef Py_ssize_t at_once = 1 if grid.by_rows else rows, turn
    cdef bint folds = code.fold.function != NULL
    cdef int last = code.operands - 1, i
    if code.length == 0 and folds:
        fold_tile(&code.fold, corner[last], down[last], across[last], corner[0], down[0], across[0], rows, cols)
        return
    if code.length == 0:
        copy_tile(corner[1], down[1], across[1], corner[0], down[0], across[0], rows, cols, code.widest)
        return
    for i in range(code.registers):
        places[i] = scratch + i * grid.slot
    for i in range(code.operands - folds):
        # NumPy's loops take slower code, which also rounds differently, for negative strides.
        staged[i] = across[i] < 0 or (rows > 1 and down[i] != cols * across[i])
        if grid.by_rows:
            staged[i] = across[i] != 0 and across[i] != itemsize(code.types[i])
        if not staged[i]:
            places[i], strides[i], jumps[i] = corner[i], across[i], down[i]
            continue
        strides[i] = itemsize(code.types[i])
        jumps[i] = cols * strides[i]
        if i < code.inputs:
            copy_tile(places[i], jumps[i], strides[i], corner[i], down[i], across[i], rows, cols, strides[i])
    for turn in range(rows // at_once):
        run_steps(code, places, strides, at_once * cols)
        if folds:
            i = code.fold.registers[1]
            fold_tile(
                &code.fold, corner[last] + turn * down[last], down[last], across[last], places[i], cols * strides[i],
                strides[i], at_once, cols,
            )
        for i in range(code.operands - folds):
            places[i] += jumps[i]
    for i in range(code.inputs, code.operands - folds):
        if staged[i]:
            copy_tile(
                corner[i], down[i], across[i], scratch + i * grid.slot, jumps[i], strides[i], rows, cols, strides[i]
            )


cdef int run_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Run* run = <Run*>context
    cdef Grid* grid = run.grid
    cdef int operands = grid.code.operands, last = grid.ndim - 1, axis, i
    cdef Py_ssize_t* entry = grid.table + grid.split * grid.width
    cdef Py_ssize_t start = chunk_start(entry[0], grid.chunks, chunk)
    cdef Py_ssize_t lengths[MAX_DIMS + 1]
    cdef Py_ssize_t position[MAX_DIMS + 1]
    cdef Py_ssize_t step
    cdef char* corner[MAX_OPERANDS]
    cdef char stack[STACK_BYTES + 64]
    cdef char* heap = NULL
    cdef char* scratch = stack
    if grid.slot * grid.code.registers > STACK_BYTES:
        heap = <char*>malloc(grid.slot * grid.code.registers + 64)
        if heap == NULL:
            return 1
        scratch = heap
    scratch += -<size_t>scratch & 63
    for axis in range(grid.ndim):
        lengths[axis] = grid.table[axis * grid.width]
        position[axis] = 0
    lengths[grid.split] = chunk_start(entry[0], grid.chunks, chunk + 1) - start
    for i in range(operands):
        corner[i] = run.data[i] + start * entry[1 + i]
    if grid.private:
        corner[operands - 1] = run.accumulators + chunk * grid.private
    axis = last
    while axis >= 0:
        run_tile(
            grid, corner, min(grid.rows, lengths[last - 1] - position[last - 1]),
            min(grid.cols, lengths[last] - position[last]), scratch,
        )
        axis = last
        while axis >= 0:
            step = grid.cols if axis == last else grid.rows if axis == last - 1 else 1
            if position[axis] + step >= lengths[axis]:
                step = -position[axis]
            position[axis] += step
            entry = grid.table + axis * grid.width + 1
            for i in range(operands):
                corner[i] += step * entry[i]
            if step > 0:
                break
            axis -= 1
    free(heap)
    return 0


cdef int copy_accumulator(void* context, Py_ssize_t _chunk) noexcept nogil:
    # Each chunk folds into its own copy of the accumulator, which holds the identity to begin with.
    cdef Run* run = <Run*>context
    cdef Grid* grid = run.grid
    cdef Py_ssize_t chunk
    run.accumulators = <char*>malloc(grid.chunks * grid.private)
    if run.accumulators == NULL:
        return 1
    for chunk in range(grid.chunks):
        memcpy(run.accumulators + chunk * grid.private, run.data[grid.code.operands - 1], grid.private)
    return 0


cdef int run_grid(void* config, char** data) except -1 nogil:
    cdef Grid* grid = <Grid*>config
    cdef Step* merge = &grid.code.merge
    cdef Run run = Run(grid, data, NULL)
    if not grid.private:
        parallel_for(run_chunk, &run, grid.chunks)
        return raise_pending() if grid.code.raises else 0
    parallel_for(copy_accumulator, &run, 1)
    try:
        parallel_for(run_chunk, &run, grid.chunks)
        fold_tile(
            merge, data[grid.code.operands - 1], 0, merge.size, run.accumulators, grid.private, merge.size,
            grid.chunks, grid.private // merge.size,
        )
    finally:
        free(run.accumulators)
    return 0


cdef void swap_axes(Grid* grid, int first, int second) noexcept:
    cdef Py_ssize_t* one = grid.table + first * grid.width
    cdef Py_ssize_t* other = grid.table + second * grid.width
    cdef int i
    for i in range(grid.width):
        one[i], other[i] = other[i], one[i]


cdef inline Py_ssize_t stride_of(Grid* grid, int axis, int operand) noexcept:
    return grid.table[axis * grid.width + 1 + operand]


cdef void lay_out_axes(Grid* grid, PyObject** operands, Value space, int lead) noexcept:
    # Sorts the axes by the lead's strides and merges those that every operand walks as one.
    cdef int count = 0, axis, i
    cdef Py_ssize_t* entry
    cdef Py_ssize_t* outer
    for axis in range(-space.ndim, 0):
        if space.dims[space.ndim + axis] == 1:
            continue
        entry = grid.table + count * grid.width
        entry[0] = space.dims[space.ndim + axis]
        for i in range(grid.code.operands):
            entry[1 + i] = step_along(<Value>operands[i], axis)
        i = count
        while i and magnitude(stride_of(grid, i - 1, lead)) < magnitude(stride_of(grid, i, lead)):
            if stride_of(grid, i - 1, lead) == 0:
                break
            swap_axes(grid, i - 1, i)
            i -= 1
        count += 1
    grid.ndim = min(count, 1)
    for axis in range(1, count):
        entry = grid.table + axis * grid.width
        outer = grid.table + (grid.ndim - 1) * grid.width
        for i in range(1, grid.width):
            if outer[i] != entry[0] * entry[i]:
                swap_axes(grid, grid.ndim, axis)
                grid.ndim += 1
                break
        else:
            entry[0] *= outer[0]
            swap_axes(grid, grid.ndim - 1, axis)
    while grid.ndim < 2:
        entry = grid.table + grid.ndim * grid.width
        entry[0] = 1
        for i in range(1, grid.width):
            entry[i] = 0
        swap_axes(grid, 0, grid.ndim)
        grid.ndim += 1


cdef bint find_transposed_input(Grid* grid) noexcept:
    # If an input is contiguous along an outer axis only, makes that axis the tile's rows.
    cdef int last = grid.ndim - 1, axis, i
    for i in range(grid.code.inputs):
        if magnitude(stride_of(grid, last, i)) < 64:
            continue
        for axis in range(last):
            if magnitude(stride_of(grid, axis, i)) == itemsize(grid.code.types[i]):
                swap_axes(grid, axis, last - 1)
                return True
    return False


cdef void lengthen_tile(Grid* grid) noexcept:
    # In a stack of small matrices, the nearest long axis becomes the tile's rows.
    cdef int rows = grid.ndim - 2, axis, longest = rows
    cdef Py_ssize_t cols = grid.table[(rows + 1) * grid.width]
    for axis in range(rows - 1, -1, -1):
        if grid.table[longest * grid.width] * cols >= SMALL_TILE:
            break
        if grid.table[axis * grid.width] > grid.table[longest * grid.width]:
            longest = axis
    for axis in range(longest, rows):
        swap_axes(grid, axis, axis + 1)


cdef void choose_tile(Grid* grid, Py_ssize_t size) noexcept:
    cdef Code* code = grid.code
    cdef int last = grid.ndim - 1, i
    cdef Py_ssize_t block = REGISTER_BYTES // code.widest, cols = grid.table[last * grid.width]
    cdef bint staged = code.registers > code.operands
    if code.length > 2 and size > STREAMING:
        block //= 4         # short turns keep every operand's memory stream going while the others compute
    for i in range(code.operands):
        staged |= stride_of(grid, last, i) < 0
    grid.by_rows = size > 4 * block and cols >= 2 * TRANSPOSED_ROWS and find_transposed_input(grid)
    if grid.by_rows:
        grid.rows = TRANSPOSED_ROWS
        grid.cols = TRANSPOSED_BYTES // code.widest
    elif cols < SHORT_ROW or (code.length == 0 and cols < block):
        grid.rows = max(block // cols, 1)
        grid.cols = cols
    else:
        grid.rows = 1
        # Folding in pieces keeps the rounding error of a long sum small.
        grid.cols = block if staged else 8 * block if code.fold.function != NULL else cols
    grid.rows = min(grid.rows, grid.table[(last - 1) * grid.width])
    grid.cols = min(grid.cols, cols)
    grid.slot = 0
    if code.length and (staged or grid.rows > 1):
        grid.slot = (grid.rows * grid.cols * code.widest + 63) // 64 * 64


cdef void choose_split(Grid* grid, Py_ssize_t work, Value accumulator) noexcept:
    cdef Py_ssize_t wanted = 1 if grid.code.raises else chunks_for(work)
    cdef Py_ssize_t private = 0, pieces
    cdef int axis
    cdef bint reduced
    grid.split = 0
    grid.chunks = 1
    grid.private = 0
    if accumulator is not None:
        private = accumulator.size * itemsize(accumulator.type)
    for axis in range(grid.ndim):
        if grid.chunks >= min(wanted, 8):
            break
        pieces = grid.table[axis * grid.width]
        if axis == grid.ndim - 1:
            pieces //= 1024
        reduced = accumulator is not None and stride_of(grid, axis, grid.code.operands - 1) == 0
        if reduced:
            pieces = min(pieces, 16, PRIVATE_BYTES // private)
        if min(pieces, wanted) > grid.chunks:
            grid.split = axis
            grid.chunks = min(pieces, wanted)
            grid.private = private if reduced else 0


cdef bint fits_a_line(Line* line, PyObject** operands, Py_ssize_t size) noexcept:
    cdef Code* code = line.code
    cdef Step* step
    cdef int i, j
    line.count = size
    for i in range(code.operands):
        if (<Value>operands[i]).size == 1 and i < code.inputs:
            line.strides[i] = 0
        elif (<Value>operands[i]).size == size and is_contiguous(<Value>operands[i]):
            line.strides[i] = itemsize(code.types[i])
        else:
            return False
    line.slot = (size * code.widest + 15) // 16 * 16
    if line.slot * (code.registers - code.operands) <= STACK_BYTES:
        return True
    line.slot = 16
    for i in range(code.length):
        step = code.steps + i
        if step.registers[step.arity] >= code.operands:
            for j in range(step.arity):
                if step.registers[j] < code.operands and line.strides[step.registers[j]]:
                    return False
    return True


cdef int sweep_grid(Code* code, PyObject** operands, Value space, int lead, Py_ssize_t work) except -1:
    cdef Grid grid
    grid.code = code
    grid.width = code.operands + 1
    lay_out_axes(&grid, operands, space, lead)
    lengthen_tile(&grid)
    choose_tile(&grid, space.size)
    choose_split(&grid, work, <Value>operands[code.operands - 1] if code.fold.function != NULL else None)
    return launch(
        run_grid, &grid, <char*>(grid.table + grid.ndim * grid.width) - <char*>&grid, operands, code.operands, work
    )


cdef int sweep_on_device(Routine routine, PyObject** operands, Value space, int lead) except -1:
    backend(space.device).sweep(routine, [<object>operands[i] for i in range(routine.code.operands)], space, lead)
    return 0


cdef int sweep(Routine routine, PyObject** operands, Value space, int lead) except -1:
    cdef Line line
    cdef Py_ssize_t work = min(space.size, 1 << 30) * max(routine.code.cost, 1)
    if space.size == 0:
        return 0
    if space.device:
        return sweep_on_device(routine, operands, space, lead)
    line.code = &routine.code
    if routine.code.fold.function != NULL or chunks_for(work) > 1 or not fits_a_line(&line, operands, space.size):
        return sweep_grid(line.code, operands, space, lead, work)
    return launch(
        run_line, &line, <char*>(line.strides + line.code.operands) - <char*>&line, operands, line.code.operands,
        work,
    )
