"""Copies, and the rules for who may keep or overwrite a value's memory."""

from cpython.object cimport PyObject
from libc.string cimport memcmp

cimport eager._core.storage as storage
from eager._core.device cimport backend
from eager._core.dispatch cimport Wrapper
from eager._core.layout cimport INT64, MAX_DIMS, TYPE_COUNT, as_tuple, itemsize, parse_dims, type_of
from eager._core.loops cimport cast_loop, copy_tile
from eager._core.ownership cimport has_private_memory
from eager._core.routine cimport Routine, new_routine, sweep
from eager._core.sharded cimport Pieces
from eager._core.shortcuts cimport shortcuts_allowed
from eager._core.storage cimport Storage, forget_snapshot, last_snapshot, remember_snapshot
from eager._core.value cimport (
    STRONG, UNMARKED, abstract, alias, allocate, allocate_ordered, extent, in_host_memory, is_broadcast, is_contiguous,
    step_along, stride_order,
)

cdef enum:
    TINY = 64       # elements
    TRIFLE = 256    # bytes that cost less to copy again or to pin than to think about
    WORTH_COMPARING = 16384

cdef list copiers = [None] * (TYPE_COUNT * TYPE_COUNT)


cdef Routine new_copier(int source, int target):
    cdef int[2] types = [source, target]
    cdef int[2] registers = [0, 1]
    cdef Routine routine = new_routine(types, 1, 2)
    if source != target:
        routine.emit(cast_loop(source, target), registers)
    copiers[source * TYPE_COUNT + target] = routine
    return routine


cdef inline bint is_tiny_copy(Value target, Value source) noexcept:
    # One for which laying out a sweep would cost more than the copy. A rehearsal has to see every launch.
    return (
        0 < target.size <= TINY and target.ndim <= 2 and target.type == source.type and not storage.rehearsals
        and in_host_memory(target) and in_host_memory(source) and shortcuts_allowed()
    )


cdef int copy_into(Value target, Value source) except -1:
    cdef PyObject* operands[2]
    cdef Py_ssize_t rows
    if is_tiny_copy(target, source):
        rows = target.dims[0] if target.ndim == 2 else 1
        copy_tile(
            target.data, step_along(target, -2), step_along(target, -1),
            source.data, step_along(source, -2), step_along(source, -1),
            rows, target.size // rows, itemsize(target.type),
        )
        return 0
    routine = copiers[source.type * TYPE_COUNT + target.type]
    if routine is None:
        routine = new_copier(source.type, target.type)
    if source.device and source.device != target.device:
        source = resident(source, target.device)
    operands[0] = <PyObject*>source
    operands[1] = <PyObject*>target
    return sweep(<Routine>routine, operands, target, 1)


cdef bint overlaps(Value first, Value second) noexcept:
    cdef char* first_low
    cdef char* first_high
    cdef char* second_low
    cdef char* second_high
    extent(first, &first_low, &first_high)
    extent(second, &second_low, &second_high)
    return first_low < second_high and second_low < first_high


cdef Value packed_copy(Value value, int type):
    cdef Value copy = abstract(value.dims, value.ndim, type, value.device)
    allocate(copy)
    copy_into(copy, value)
    return copy


cdef Value distinct_part(Value value):
    # The value with its broadcast axes cut to length 1.
    cdef Value part = alias(value, value.ndim, 0)
    cdef int i
    part.size = 1
    for i in range(value.ndim):
        part.dims[i] = value.dims[i] if value.strides[i] else min(value.dims[i], 1)
        part.strides[i] = value.strides[i]
        part.size *= part.dims[i]
    return part


cdef Value blank_like(Value part, int device):
    cdef int order[MAX_DIMS]
    cdef Value blank = abstract(part.dims, part.ndim, part.type, device)
    stride_order(part, order)
    allocate_ordered(blank, order)
    return blank


cdef Value stretched_like(Value copy, Value value):
    # Restores the broadcast axes that `distinct_part` cut.
    cdef int i
    for i in range(value.ndim):
        if copy.dims[i] != value.dims[i]:
            copy.dims[i] = value.dims[i]
            copy.strides[i] = 0
    copy.size = value.size
    copy.weak, copy.role = value.weak, value.role
    return copy


cdef Value duplicate(Value value):
    cdef Value part = distinct_part(value) if is_broadcast(value) else value
    cdef Value copy = blank_like(part, part.device)
    copy_into(copy, part)
    return stretched_like(copy, value)


cpdef Value resident(Value value, int device):
    """A dense value itself, or a copy if it is on another device. It keeps the memory order and broadcast axes."""
    cdef int i
    if value is None or value.data == NULL:
        raise TypeError("only a dense value can be moved")
    if value.device == device:
        return value
    if value.device and device:
        return resident(resident(value, 0), device)
    cdef Value part = distinct_part(value), copy = blank_like(part, device)
    for i in range(part.ndim):
        if part.dims[i] > 1 and part.strides[i] != copy.strides[i]:
            part = duplicate(part)
            break
    if part.size:
        backend(device | value.device).queue.transfer(copy, part)
    copy = stretched_like(copy, value)
    copy.weak, copy.role = STRONG, UNMARKED
    return copy


def fresh(shape, dtype, int device):
    """Memory for a kernel's result, in C order."""
    cdef Py_ssize_t dims[MAX_DIMS]
    cdef int ndim = parse_dims("fresh", shape, dims)
    cdef Value value = abstract(dims, ndim, type_of(dtype), device)
    allocate(value)
    return value


def zeroed(Py_ssize_t count):
    """So many int64 zeros on the CPU."""
    cdef Value value = abstract(&count, 1, INT64)
    allocate(value, True)
    return value


def packed(Value value not None, dtype):
    """A dense value in C order and in ``dtype``: itself if it is so already."""
    if value.data == NULL:
        raise TypeError("only a dense value can be packed")
    return value if value.type == type_of(dtype) and is_contiguous(value) else packed_copy(value, type_of(dtype))


def write_into(Value target not None, Value source not None):
    """Copy and cast into a kernel's result, from one element or a value of its shape."""
    if target.data == NULL or source.data == NULL or (source.ndim and target.shape != source.shape):
        raise ValueError("a copy takes two dense values of one shape")
    copy_into(target, source)


def restrided(Value value not None, shape, steps, Py_ssize_t start=0):
    """Another arrangement of a dense value's memory, beginning ``start`` elements after its first one."""
    cdef Py_ssize_t low = start, high = start + 1
    if value.data == NULL:
        raise TypeError("only a dense value has strides")
    cdef Value other = alias(value, len(shape), 0 if 0 in shape else start)
    other.size = 1
    for i, (length, step) in enumerate(zip(shape, steps, strict=True)):
        other.dims[i], other.strides[i] = length, step
        other.size *= length
        low, high = low + min((length - 1) * step, 0), high + max((length - 1) * step, 0)
    cdef Py_ssize_t size = itemsize(value.type)
    if other.size and (value.offset + low * size < 0 or value.offset + high * size > value.storage.nbytes):
        raise ValueError("these strides reach outside the value's memory")
    return other


cdef Value snapshot(Value value):
    # Reuses the last snapshot of the same array while the bytes are equal: otherwise a loop over `A @ v`
    # would keep a copy of `A` for every step.
    cdef Value part = distinct_part(value), copy = None
    cdef Py_ssize_t nbytes = part.size * itemsize(part.type), stride = 1
    cdef int order[MAX_DIMS]
    cdef int i
    if nbytes <= TRIFLE:
        return duplicate(value)
    key = (<size_t>value.data, value.type, as_tuple(value.dims, 2 * value.ndim))
    cdef Storage last = last_snapshot(key)
    cdef Value reused = alias(part, part.ndim, 0)
    stride_order(part, order)
    for i in range(part.ndim - 1, -1, -1):
        reused.dims[order[i]] = part.dims[order[i]]
        reused.strides[order[i]] = stride
        if part.dims[order[i]] > 1 and part.strides[order[i]] != stride and copy is None:
            copy = duplicate(value)
        stride *= part.dims[order[i]]
    if last is not None and memcmp(last.data, part.data if copy is None else copy.data, nbytes) == 0:
        reused.storage = last
        reused.data = last.data
        reused.offset = 0
        return stretched_like(reused, value)
    if copy is None:
        copy = duplicate(value)
    remember_snapshot(copy.storage, key)
    return copy


cdef bint reusable(Value value) except -1:
    if value.storage.sharers:
        return True
    if not has_private_memory(value, 1):
        return False
    value.storage.compacted = 0
    forget_snapshot(value.storage)
    return True


cpdef Value retain(Value value):
    """``value``, on memory that nothing else can change and that is no larger than it needs."""
    return retained(value, False)


cpdef Value retain_for_tape(Value value):
    """``retain``, which pins a larger buffer once copies of its slices have cost as much as a copy of it would."""
    return retained(value, True)


cdef Value retained(Value value, bint may_pin):
    if value is None:
        raise TypeError("retain takes a value")
    if type(value) is Pieces:
        (<Pieces>value).values[:] = [retained(piece, may_pin) for piece in (<Pieces>value).values]
        return value
    if value.level:
        # Wrappers never hold shared memory, and an equal inner value is no observable change.
        (<Wrapper>value).inner = retained((<Wrapper>value).inner, may_pin)
        if (<Wrapper>value).extra is not None:
            (<Wrapper>value).extra = retained((<Wrapper>value).extra, may_pin)
        return value
    if value.data == NULL:
        return value
    if value.storage.sharers:
        return snapshot(value)
    cdef Py_ssize_t nbytes = value.size * itemsize(value.type)
    if value.storage.nbytes <= TRIFLE or nbytes > value.storage.nbytes // 2:
        return value
    if may_pin and nbytes > TRIFLE:
        if value.storage.compacted >= value.storage.nbytes:
            return value
        value.storage.compacted += nbytes
        if nbytes >= WORTH_COMPARING and not value.device:
            return snapshot(value)      # the buffer may be written elsewhere between two uses
    return duplicate(value)


cdef Value in_c_order(Value value):
    if value.level:
        (<Wrapper>value).inner = in_c_order((<Wrapper>value).inner)
        if (<Wrapper>value).extra is not None:
            (<Wrapper>value).extra = in_c_order((<Wrapper>value).extra)
        return value
    if value.data == NULL or value.storage.sharers or is_contiguous(value):
        return value
    return packed_copy(value, value.type)
