"""The loops of gather and scatter: they read, write or add elements at byte offsets that have been checked."""

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy

from eager._core.layout cimport FLOAT32, FLOAT64, itemsize
from eager._core.loops cimport Pair, copy_tile, real, word
from eager._core.pool cimport chunk_start, parallel_for

cdef enum:
    SHORT_ROW = 32
    BAND = 256      # rows

cdef struct MoveJob:
    Move* move
    char** data


cdef inline void move_words(word* other, int mode, Axis axis, char* offsets, char* base) noexcept nogil:
    cdef Py_ssize_t i
    cdef word* place
    if axis.base == 0 and axis.offsets == sizeof(int64_t) and axis.other == sizeof(word):
        for i in range(axis.length):
            if mode == READ:
                other[i] = (<word*>(base + (<int64_t*>offsets)[i]))[0]
            else:
                (<word*>(base + (<int64_t*>offsets)[i]))[0] = other[i]
        return
    for i in range(axis.length):
        place = <word*>(base + i * axis.base + (<int64_t*>(offsets + i * axis.offsets))[0])
        if mode == READ:
            (<word*>(<char*>other + i * axis.other))[0] = place[0]
        else:
            place[0] = (<word*>(<char*>other + i * axis.other))[0]


cdef inline void add_reals(real* other, Axis axis, char* offsets, char* base) noexcept nogil:
    cdef Py_ssize_t _i
    for _i in range(axis.length):
        (<real*>(base + (<int64_t*>offsets)[0]))[0] += other[0]
        offsets, base, other = offsets + axis.offsets, base + axis.base, <real*>(<char*>other + axis.other)


cdef inline void add_row(real* total, real* terms, Py_ssize_t length) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(length):
        total[i] += terms[i]


cdef void add_run(Move* move, Axis axis, char* offsets, char* base, char* other) noexcept nogil:
    cdef char* args[3]
    cdef Py_ssize_t[3] steps = [axis.base, axis.other, axis.base]
    cdef Py_ssize_t one = 1, i
    if axis.offsets == 0 and axis.length > 8:
        args[0] = args[2] = base + (<int64_t*>offsets)[0]
        args[1] = other
        move.add(args, &axis.length, steps, move.add_data)
    elif move.type == FLOAT32:
        add_reals(<float*>other, axis, offsets, base)
    elif move.type == FLOAT64:
        add_reals(<double*>other, axis, offsets, base)
    else:
        for i in range(axis.length):
            args[0] = args[2] = base + i * axis.base + (<int64_t*>(offsets + i * axis.offsets))[0]
            args[1] = other + i * axis.other
            move.add(args, &one, steps, move.add_data)


cdef void move_run(Move* move, Axis axis, char* offsets, char* base, char* other) noexcept nogil:
    cdef Py_ssize_t size = itemsize(move.type)
    if move.mode == ADD:
        add_run(move, axis, offsets, base, other)
    elif axis.offsets == 0 and axis.length > 8:
        base += (<int64_t*>offsets)[0]
        if move.mode == READ:
            copy_tile(other, 0, axis.other, base, 0, axis.base, 1, axis.length, size)
        else:
            copy_tile(base, 0, axis.base, other, 0, axis.other, 1, axis.length, size)
    elif size == 4:
        move_words(<uint32_t*>other, move.mode, axis, offsets, base)
    elif size == 8:
        move_words(<uint64_t*>other, move.mode, axis, offsets, base)
    elif size == 1:
        move_words(<uint8_t*>other, move.mode, axis, offsets, base)
    elif size == 2:
        move_words(<uint16_t*>other, move.mode, axis, offsets, base)
    else:
        move_words(<Pair*>other, move.mode, axis, offsets, base)


cdef bint move_rows(Move* move, Axis axis, Axis row, char* offsets, char* base, char* other) noexcept nogil:
    # Whole rows, as in a table of embeddings, without a round of dispatch for each. False if they are not such.
    cdef Py_ssize_t size = itemsize(move.type), i
    cdef int mode = move.mode, type = move.type
    cdef char* place
    if row.offsets or row.base != size or row.other != size:
        return False
    if mode == ADD and (row.length > SHORT_ROW or type not in (FLOAT32, FLOAT64)):
        return False
    for i in range(axis.length):
        place = base + i * axis.base + (<int64_t*>(offsets + i * axis.offsets))[0]
        if mode == READ:
            memcpy(other + i * axis.other, place, row.length * size)
        elif mode == WRITE:
            memcpy(place, other + i * axis.other, row.length * size)
        elif type == FLOAT32:
            add_row(<float*>place, <float*>(other + i * axis.other), row.length)
        else:
            add_row(<double*>place, <double*>(other + i * axis.other), row.length)
    return True


cdef bint read_columns(Move* move, Axis axis, Axis row, char* offsets, char* base, char* other) noexcept nogil:
    # Many short rows are read down their columns, a band at a time. False if they are not such.
    cdef Py_ssize_t left = axis.length, i
    if move.mode != READ or row.length > (8 if row.offsets else 4) or axis.length < 2 * row.length:
        return False
    while left:
        axis.length = min(left, BAND)
        for i in range(row.length):
            move_run(move, axis, offsets + i * row.offsets, base + i * row.base, other + i * row.other)
        offsets += axis.length * axis.offsets
        base += axis.length * axis.base
        other += axis.length * axis.other
        left -= axis.length
    return True


cdef void move_axes(Move* move, int depth, Axis axis, char* offsets, char* base, char* other) noexcept nogil:
    cdef Py_ssize_t i
    if depth == move.ndim - 1:
        move_run(move, axis, offsets, base, other)
        return
    if depth == move.ndim - 2 and read_columns(move, axis, move.axes[depth + 1], offsets, base, other):
        return
    if depth == move.ndim - 2 and move_rows(move, axis, move.axes[depth + 1], offsets, base, other):
        return
    for i in range(axis.length):
        move_axes(
            move, depth + 1, move.axes[depth + 1], offsets + i * axis.offsets, base + i * axis.base,
            other + i * axis.other,
        )


cdef int move_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Move* move = (<MoveJob*>context).move
    cdef char** data = (<MoveJob*>context).data
    cdef Axis axis = move.axes[0]
    cdef Py_ssize_t start = chunk_start(axis.length, move.chunks, chunk)
    axis.length = chunk_start(axis.length, move.chunks, chunk + 1) - start
    move_axes(
        move, 0, axis, data[0] + start * axis.offsets, data[1] + start * axis.base, data[2] + start * axis.other
    )
    return 0


cdef int move_all(void* config, char** data) except -1 nogil:
    cdef MoveJob job = MoveJob(<Move*>config, data)
    return parallel_for(move_chunk, &job, job.move.chunks)
