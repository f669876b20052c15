"""Boolean masks on dense values in host memory. The size of a result depends on the data, so no plan holds these."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from eager._core.convert cimport operand
from eager._core.dispatch cimport Primitive, expect
from eager._core.launch cimport WORTH_RELEASING
from eager._core.layout cimport BOOL, INT64, MAX_DIMS, is_complex, is_inexact, itemsize
from eager._core.loops cimport Pair, cloned_void, copy_tile, word
from eager._core.memory cimport duplicate, overlaps, packed_copy
from eager._core.path cimport Path
from eager._core.pool cimport MAX_CHUNKS, Job, chunk_start, chunks_for, parallel_for
from eager._core.ref cimport new_root
from eager._core.shortcuts cimport is_plain_value
from eager._core.value cimport (
    Value, abstract, allocate, in_host_memory, is_contiguous, is_shared, same_shape, step_along, stride_order,
)
from eager._kernels.assign cimport writable

ctypedef fused bits:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    COUNT, READ, WRITE, LOCATE

cdef enum:
    BLOCK = 256
    COUNTED_BLOCK = 1 << 15

cdef struct Axis:
    Py_ssize_t length, flags, array     # the length, then two byte strides

cdef struct Walk:
    int mode, ndim
    int flag_type               # only a count takes other types than bool
    Py_ssize_t size, chunks
    Py_ssize_t item             # bytes of an element of `array`
    Py_ssize_t step             # in `packed`
    char* flags
    char* array
    char* packed[MAX_DIMS]      # the selected elements, or their indices along each axis
    Py_ssize_t starts[MAX_CHUNKS + 1]   # how many are selected before each chunk
    Axis axes[MAX_DIMS + 1]     # fastest first


cdef void lay_out(Walk* walk, Value flags, Value array, const int* order, bint merges) noexcept:
    cdef Axis axis
    cdef Axis* last = NULL
    cdef int i, k
    walk.flags, walk.flag_type, walk.size, walk.chunks = flags.data, flags.type, flags.size, chunks_for(flags.size)
    walk.array, walk.item, walk.ndim = array.data, itemsize(array.type), 0
    walk.axes[0] = Axis(1, 0, 0)
    for i in range(flags.ndim - 1, -1, -1):
        k = i if order == NULL else order[i]
        axis = Axis(flags.dims[k], step_along(flags, k - flags.ndim), step_along(array, k - flags.ndim))
        if merges and axis.length == 1:
            continue
        if merges and walk.ndim and axis.flags == last.flags * last.length and axis.array == last.array * last.length:
            last.length *= axis.length
        else:
            last = walk.axes + walk.ndim
            last[0] = axis
            walk.ndim += 1


cdef inline Py_ssize_t count_bits(bits* x, Py_ssize_t step, Py_ssize_t count, bint has_sign) noexcept nogil:
    # A float's sign bit alone leaves it zero.
    cdef bits matter = <bits>(<bits>(-1) >> has_sign)
    cdef uint16_t found = 0
    cdef Py_ssize_t i
    if step == sizeof(bits):
        for i in range(count):
            found += x[i] & matter != 0
    else:
        for i in range(count):
            found += (<bits*>(<char*>x + i * step))[0] & matter != 0
    return found


cdef cloned_void count_block(int type, char* x, Py_ssize_t step, Py_ssize_t count, Py_ssize_t* total) noexcept nogil:
    if itemsize(type) == 1:
        total[0] += count_bits(<uint8_t*>x, step, count, False)
    elif itemsize(type) == 2:
        total[0] += count_bits(<uint16_t*>x, step, count, is_inexact(type))
    elif itemsize(type) == 4:
        total[0] += count_bits(<uint32_t*>x, step, count, is_inexact(type))
    else:
        total[0] += count_bits(<uint64_t*>x, step, count, is_inexact(type))


cdef inline Py_ssize_t find_block(char* flags, Py_ssize_t step, Py_ssize_t count, uint16_t* places) noexcept nogil:
    # It has no branch on a single flag, which would be mispredicted.
    cdef Py_ssize_t found = 0, done = 0, i
    cdef uint64_t eight
    while step == 1 and done + 8 <= count:
        memcpy(&eight, flags + done, 8)
        if eight == 0x0101010101010101ULL:
            for i in range(8):
                places[found + i] = done + i
            found += 8
        elif eight:
            for i in range(8):
                places[found] = done + i
                found += flags[done + i] != 0
        done += 8
    for i in range(done, count):
        places[found] = i
        found += flags[i * step] != 0
    return found


cdef inline void move_block(word* packed, Walk* walk, char* array, uint16_t* places, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t step = walk.axes[0].array, packed_step = walk.step, i
    if walk.mode == READ:
        for i in range(count):
            packed[i] = (<word*>(array + places[i] * step))[0]
    else:
        for i in range(count):
            (<word*>(array + places[i] * step))[0] = (<word*>(<char*>packed + i * packed_step))[0]


cdef inline void use_block(
    Walk* walk, Py_ssize_t* position, char* array, uint16_t* places, Py_ssize_t count, Py_ssize_t done
) noexcept nogil:
    cdef char* packed = walk.packed[0] + done * walk.step
    cdef Py_ssize_t index = position[0], i
    cdef int axis
    if walk.mode == LOCATE:
        for i in range(count):
            (<int64_t*>packed)[i] = index + places[i]
        for axis in range(1, walk.ndim):
            packed, index = walk.packed[axis] + done * walk.step, position[axis]
            for i in range(count):
                (<int64_t*>packed)[i] = index
    elif walk.item == 8:
        move_block(<uint64_t*>packed, walk, array, places, count)
    elif walk.item == 4:
        move_block(<uint32_t*>packed, walk, array, places, count)
    elif walk.item == 2:
        move_block(<uint16_t*>packed, walk, array, places, count)
    elif walk.item == 1:
        move_block(<uint8_t*>packed, walk, array, places, count)
    else:
        move_block(<Pair*>packed, walk, array, places, count)


cdef inline Py_ssize_t select_block(
    Walk* walk, Py_ssize_t* position, char* flags, char* array, Py_ssize_t count, Py_ssize_t done, Py_ssize_t room
) noexcept nogil:
    # `room` holds even if NumPy has changed a shared mask since it was counted.
    cdef char* packed = walk.packed[0] + done * walk.step
    cdef Py_ssize_t step = walk.axes[0].array, found = 0
    cdef uint16_t places[BLOCK]
    if count == BLOCK and walk.axes[0].flags == 1:
        count_block(BOOL, flags, 1, count, &found)
        if found == 0:
            return 0
    if found == count <= room and walk.mode == READ:
        copy_tile(packed, 0, walk.step, array, 0, step, 1, count, walk.item)
    elif found == count <= room and walk.mode == WRITE:
        copy_tile(array, 0, step, packed, 0, walk.step, 1, count, walk.item)
    else:
        found = min(find_block(flags, walk.axes[0].flags, count, places), room)
        use_block(walk, position, array, places, found, done)
    return found


cdef int walk_chunk(void* context, Py_ssize_t chunk) noexcept nogil:
    cdef Walk* walk = <Walk*>context
    cdef Py_ssize_t first = 0, left = walk.size, done = 0, count
    cdef Py_ssize_t position[MAX_DIMS + 1]
    cdef char* flags = walk.flags
    cdef char* array = walk.array
    cdef int axis
    if walk.chunks > 1:
        first = chunk_start(walk.size, walk.chunks, chunk)
        left = chunk_start(walk.size, walk.chunks, chunk + 1) - first
    for axis in range(max(walk.ndim, 1)):
        position[axis] = first % walk.axes[axis].length if first else 0
        first = first // walk.axes[axis].length if first else 0
        flags += position[axis] * walk.axes[axis].flags
        array += position[axis] * walk.axes[axis].array
    if walk.mode != COUNT:
        done = walk.starts[chunk]
    while left:
        count = min(left, walk.axes[0].length - position[0], COUNTED_BLOCK if walk.mode == COUNT else BLOCK)
        if walk.mode == COUNT:
            count_block(walk.flag_type, flags, walk.axes[0].flags, count, &done)
        else:
            done += select_block(walk, position, flags, array, count, done, walk.starts[chunk + 1] - done)
        left -= count
        axis = 0
        while left:
            if position[axis] + count == walk.axes[axis].length:
                count = -position[axis]
            position[axis] += count
            flags += count * walk.axes[axis].flags
            array += count * walk.axes[axis].array
            if count > 0:
                break
            axis, count = axis + 1, 1
    if walk.mode == COUNT:
        walk.starts[chunk + 1] = done
    elif walk.mode != WRITE and done < walk.starts[chunk + 1]:
        for axis in range(walk.ndim if walk.mode == LOCATE else 1):
            memset(walk.packed[axis] + done * walk.step, 0, (walk.starts[chunk + 1] - done) * walk.step)
    return 0


cdef int sweep(Walk* walk, int mode) except -1:
    walk.mode = mode
    if walk.size < WORTH_RELEASING:
        return walk_chunk(walk, 0)
    with nogil:
        parallel_for(<Job>walk_chunk, walk, walk.chunks)
    return 0


cdef Py_ssize_t count_selected(Walk* walk) except -1:
    cdef Py_ssize_t chunk
    sweep(walk, COUNT)
    walk.starts[0] = 0
    for chunk in range(walk.chunks):
        walk.starts[chunk + 1] += walk.starts[chunk]
    return walk.starts[walk.chunks]


cdef int check(Value mask, Value array) except -1:
    if not (in_host_memory(mask) and in_host_memory(array) and mask.type == BOOL and same_shape(mask, array)):
        raise TypeError("a mask and its array must be dense values of one shape on the CPU")
    return 0


cdef Value vector(Py_ssize_t length, int type):
    cdef Value value = abstract(&length, 1, type)
    allocate(value)
    return value


def count_now(x):
    """A tensor of how many elements are nonzero, or None if that takes primitives."""
    cdef Value value = operand(x), total
    cdef int order[MAX_DIMS]
    cdef Walk walk
    if not is_plain_value(value) or is_complex(value.type):
        return None
    stride_order(value, order)
    lay_out(&walk, value, value, order, True)
    total = abstract(NULL, 0, INT64)
    allocate(total)
    (<int64_t*>total.data)[0] = count_selected(&walk)
    return new_root(total, True)


def positions(Value flags not None, bint flat):
    """Where the nonzero elements are, in C order: a vector of indices for each axis, or one into all of them."""
    cdef Walk walk
    cdef int i
    if flags.type != BOOL and in_host_memory(flags) or flat and not is_contiguous(flags):
        flags = packed_copy(flags, BOOL)
    check(flags, flags)
    lay_out(&walk, flags, flags, NULL, True)
    cdef Py_ssize_t count = count_selected(&walk)
    if not flat:
        lay_out(&walk, flags, flags, NULL, False)
    cdef list found = [vector(count, INT64) for _ in range(1 if flat else max(flags.ndim, 1))]
    for i in range(len(found)):
        walk.packed[i] = (<Value>found[len(found) - 1 - i]).data
    walk.step = sizeof(int64_t)
    if count:
        sweep(&walk, LOCATE)
    return found


def selected(Value array not None, Value mask not None):
    """``array[mask]``."""
    cdef Walk walk
    check(mask, array)
    lay_out(&walk, mask, array, NULL, True)
    cdef Value result = vector(count_selected(&walk), array.type)
    walk.packed[0], walk.step = result.data, walk.item
    if result.size:
        sweep(&walk, READ)
    return result


@cython.final
cdef class Place(Primitive):
    """The base with a vector, or one element, written where a mask is set. Its parameter is the masked view's path."""

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        expect(self, count, 3, 3)
        cdef Value base = <Value>operands[0], values = <Value>operands[1], mask = <Value>operands[2]
        cdef Path path = <Path?>params
        cdef Walk walk
        if values.type != base.type:
            values = packed_copy(values, base.type)
        cdef Value result = writable(base, abstract(base.dims, base.ndim, base.type), path, donate, False)
        cdef Value target = result if path.is_whole() else path.locate(result)
        check(mask, target)
        if is_shared(target):
            values = duplicate(values) if overlaps(target, values) else values
            mask = duplicate(mask) if overlaps(target, mask) else mask
        lay_out(&walk, mask, target, NULL, True)
        cdef Py_ssize_t length = count_selected(&walk)
        if values.ndim > 1 or values.size not in (1, length):
            raise ValueError(f"cannot write shape {values.shape} into a selection of shape ({length},)")
        walk.packed[0], walk.step = values.data, step_along(values, -1)
        if length:
            sweep(&walk, WRITE)
        return result


place = Place("scatter", differentiable=False)
place.checks_data = True
