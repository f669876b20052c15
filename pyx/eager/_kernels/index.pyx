"""Integer-array indexing: ``gather``, ``scatter`` and ``scatter_add``.

A third parameter, after the path and the rank, promises that the indices name no element twice.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memchr

from eager._core.device cimport backend
from eager._core.dispatch cimport Pull, apply_list, as_list, expect, items, recorder
from eager._core.host cimport peek
from eager._core.launch cimport launch
from eager._core.layout cimport FLOAT32, INT64, MAX_DIMS, TYPE_COUNT, is_half, magnitude, merge_dims
from eager._core.logs cimport Reach, save_for_undo
from eager._core.loops cimport InnerLoop, cloned_void, ufunc_loop
from eager._core.memory cimport copy_into, duplicate, overlaps, packed_copy, resident
from eager._core.ownership cimport is_only_owner
from eager._core.path cimport Path, whole
from eager._core.pool cimport chunks_for, out_of_memory
from eager._core.shortcuts cimport is_plain_value
from eager._core.storage cimport rehearsal
from eager._core.value cimport (
    Value, abstract, allocate, allocate_ordered, device_of, in_host_memory, is_contiguous, is_shared, step_along,
    stride_order,
)
from eager._kernels.assign cimport led_by, own_axes_first, reshape, writable, zero
from eager._kernels.moves cimport ADD, READ, WRITE, Axis, Move, move_all
from eager._kernels.pointwise cimport cast, check_fits

import numpy as np

from eager._core.value import operators, spec

cdef struct Bounds:
    Py_ssize_t count, length, step
    bint first

cdef struct Runs:
    Py_ssize_t count, length

cdef enum:
    FEW_PICKS = 8

cdef list add_loops = [None] * TYPE_COUNT


cpdef int out_of_bounds(int64_t index, Py_ssize_t length) except -1 with gil:
    raise IndexError(f"index {index} is out of bounds for an axis of size {length}")


cdef cloned_void offsets_of(Bounds bounds, int64_t* indices, int64_t* offsets, bint* outside) noexcept nogil:
    # Each index is read once, so memory that NumPy changes meanwhile cannot get past the check.
    cdef uint64_t wrapped, furthest = 0
    cdef Py_ssize_t i
    for i in range(bounds.count):
        wrapped = indices[i]
        wrapped += bounds.length if <int64_t>wrapped < 0 else 0
        furthest = max(furthest, wrapped)
        offsets[i] = wrapped * bounds.step + (0 if bounds.first else offsets[i])
    outside[0] = bounds.count and furthest >= <uint64_t>bounds.length


cdef int add_offsets(void* config, char** data) except -1 nogil:
    cdef Bounds bounds = (<Bounds*>config)[0]
    cdef int64_t* indices = <int64_t*>data[0]
    cdef Py_ssize_t i = 0
    cdef bint outside
    offsets_of(bounds, indices, <int64_t*>data[1], &outside)
    if not outside:
        return 0
    while i < bounds.count - 1 and -bounds.length <= indices[i] < bounds.length:
        i += 1
    return out_of_bounds(indices[i], bounds.length)


cdef bint may_overlap_itself(Value value) noexcept:
    cdef int order[MAX_DIMS]
    cdef Py_ssize_t reach = 0
    cdef int i
    stride_order(value, order)
    for i in range(value.ndim - 1, -1, -1):
        if value.dims[order[i]] > 1 and magnitude(value.strides[order[i]]) <= reach:
            return True
        reach += (value.dims[order[i]] - 1) * magnitude(value.strides[order[i]])
    return False


@cython.final
cdef class Selection:
    # The geometry of one gather or scatter.
    cdef Path path
    cdef PyObject** indices
    cdef int count              # of index operands
    cdef int lead, rank, rest   # the selection's leading, index and remaining axes
    cdef bint distinct          # no element is named twice
    cdef Value shape

    cdef Value offsets(self, Value located):
        # Byte offsets into `located` for each leading and index position. This checks the bounds.
        cdef Py_ssize_t dims[MAX_DIMS]
        cdef PyObject* places[2]
        cdef int ndim = self.lead + self.rank, axis, i
        cdef Value offsets, index, full
        cdef Bounds bounds
        for i in range(ndim):
            dims[i] = 1
        for i in range(self.count):
            merge_dims(dims, ndim, (<Value>self.indices[i]).dims, (<Value>self.indices[i]).ndim)
        offsets = abstract(dims, ndim, INT64, device_of(self.indices, self.count))
        allocate(offsets)
        if offsets.device:
            axes = [(self.path.dims[i], step_along(located, i - self.path.ndim)) for i in range(self.count)]
            backend(offsets.device).locate(as_list(self.indices, self.count), axes, offsets)
            return offsets
        for i in range(self.count):
            index = <Value>self.indices[i]
            if index.size != offsets.size or not is_contiguous(index):
                full = abstract(dims, ndim, INT64)
                allocate(full)
                copy_into(full, index)
                index = full
            axis = i - self.path.ndim
            bounds = Bounds(offsets.size, self.path.dims[i], step_along(located, axis), i == 0)
            places[0], places[1] = <PyObject*>index, <PyObject*>offsets
            launch(add_offsets, &bounds, sizeof(bounds), places, 2, offsets.size)
        return offsets

    cdef Selection checked(self):
        # `jit` runs no kernel while it records, but constant indices can still be checked at their line.
        cdef int i
        for i in range(self.count if recorder() is not None and recorder().tracing else 0):
            if in_host_memory(<Value>self.indices[i]) and (<Value>self.indices[i]).size and self.shape.size:
                for index in (peek(<Value>self.indices[i]).min(), peek(<Value>self.indices[i]).max()):
                    if not -self.path.dims[i] <= index < self.path.dims[i]:
                        out_of_bounds(index, self.path.dims[i])
        return self

    cdef void order_axes(self, Value located, int* order) noexcept:
        # Axes that are slower in memory than every indexed one go outside the index axes.
        cdef Py_ssize_t widest = 0
        cdef int placed = self.lead, first = self.lead + self.rank, slow, i
        for i in range(self.count):
            widest = max(widest, magnitude(step_along(located, i - self.path.ndim)))
        for i in range(self.lead):
            order[i] = i
        for slow in range(1, -1, -1):
            for i in range(self.rest):
                if (0 < widest < magnitude(step_along(located, i - self.rest))) == slow:
                    order[placed] = first + i
                    placed += 1
            for i in range(self.rank if slow else 0):
                order[placed] = self.lead + i
                placed += 1

    cdef int move(self, int mode, Value offsets, Value located, Value other) except -1:
        cdef PyObject* places[3]
        cdef int order[MAX_DIMS]
        cdef Reach reach[MAX_DIMS + 1]
        cdef Move move
        cdef Axis axis
        cdef Axis* last
        cdef int ndim = self.shape.ndim, first = self.lead + self.rank, i, k
        if self.shape.size == 0:
            return 0
        if self.shape.device:
            name = ("gather", "scatter", "scatter_add")[mode]
            backend(self.shape.device).move(name, self.shape.shape, self.lead, self.count, offsets, located, other)
            return 0
        self.order_axes(located, order)
        move.mode, move.type, move.ndim = mode, located.type, 0
        for i in range(ndim):
            k = order[i]
            axis = Axis(self.shape.dims[k], 0, 0, step_along(other, k - ndim))
            if k < first:
                axis.offsets = step_along(offsets, k - first)
            if k < self.lead:
                axis.base = step_along(located, k - self.lead - self.path.ndim)
            elif k >= first:
                axis.base = step_along(located, k - ndim)
            last = move.axes + max(move.ndim - 1, 0)
            if axis.length == 1:
                continue
            if (
                move.ndim and last.offsets == axis.offsets * axis.length and last.base == axis.base * axis.length
                and last.other == axis.other * axis.length
            ):
                axis.length *= last.length
                move.ndim -= 1
            move.axes[move.ndim] = axis
            move.ndim += 1
        if move.ndim == 0:
            move.axes[0] = Axis(1, 0, 0, 0)
            move.ndim = 1
        # Writes that may meet keep their order, on which duplicates depend.
        move.chunks = min(chunks_for(2 * self.shape.size), move.axes[0].length)
        if mode != READ and move.chunks > 1:
            if not (self.distinct or move.axes[0].offsets == 0) or may_overlap_itself(located):
                move.chunks = 1
        if mode == ADD:
            if add_loops[located.type] is None:
                add_loops[located.type] = ufunc_loop(np.add, (located.dtype,) * 3)
            move.add = (<InnerLoop>add_loops[located.type]).function
            move.add_data = (<InnerLoop>add_loops[located.type]).data
        if mode != READ and rehearsal() is not None:
            for i in range(move.ndim):
                reach[i] = Reach(move.axes[i].length, move.axes[i].offsets, move.axes[i].base)
            save_for_undo(located, offsets, reach, move.ndim)
        places[0], places[1], places[2] = <PyObject*>offsets, <PyObject*>located, <PyObject*>other
        return launch(move_all, &move, <char*>(move.axes + move.ndim) - <char*>&move, places, 3, self.shape.size)


cdef Selection select(Primitive primitive, PyObject** operands, int count, int skip, object params):
    # The operands are the base, the values if `skip` is 2, and the indices.
    cdef Py_ssize_t dims[3 * MAX_DIMS]
    cdef Selection selection = Selection.__new__(Selection)
    cdef Value base, values, index
    cdef int base_lead, ndim, i
    selection.path, selection.rank = (<tuple?>params)[0], (<tuple>params)[1]
    selection.distinct = len(<tuple>params) > 2
    if selection.path is None or not 0 <= selection.rank <= MAX_DIMS:
        raise TypeError(f"{primitive.name} takes a path and the rank of its indices")
    expect(primitive, count, skip + 1, skip + selection.path.ndim)
    base, values = <Value>operands[0], <Value>operands[skip - 1]
    selection.indices = operands + skip
    selection.count = count - skip
    selection.rest = selection.path.ndim - selection.count
    selection.lead = base_lead = selection.path.leading_axes(base)
    for i in range(skip, count):
        selection.lead = max(selection.lead, (<Value>operands[i]).ndim - selection.rank)
    if skip == 2:
        selection.lead = max(selection.lead, values.ndim - selection.rank - selection.rest)
    ndim = selection.lead + selection.rank
    for i in range(ndim + selection.rest):
        dims[i] = 1 if i < ndim else selection.path.dims[selection.count + i - ndim]
    merge_dims(dims, selection.lead, base.dims, base_lead)
    for i in range(skip, count):
        index = <Value>operands[i]
        if index.type != INT64:
            raise TypeError(f"{primitive.name}: indices must be int64")
        if not merge_dims(dims, ndim, index.dims, index.ndim):
            shapes = " ".join([str((<Value>operands[i]).shape) for i in range(skip, count)])
            raise IndexError(f"index arrays of shapes {shapes} cannot be broadcast together")
    ndim += selection.rest
    if skip == 2:
        if not merge_dims(dims, selection.lead, values.dims, max(values.ndim - ndim + selection.lead, 0)):
            raise ValueError(f"{primitive.name}: the leading axes of its operands do not match")
    selection.shape = abstract(dims, ndim, base.type, device_of(operands, count))
    for i in range(1, min(values.ndim, ndim) + 1 if skip == 2 else 0):
        if values.dims[values.ndim - i] not in (1, dims[ndim - i]):
            raise ValueError(
                f"cannot write shape {values.shape} into a selection of shape {selection.shape.shape}"
            )
    return selection


cdef tuple selection_labels(Path path, int rank, int count):
    # (the base's, an index's, the selection's)
    source, selected = path.labels()
    for label in selected[:count]:
        source = source.replace(label, "*")
    index = "".join([chr(0x100 + k) for k in range(rank)])
    return source, index, index + selected[count:]


@cython.final
cdef class Gather(Primitive):
    def axes(self, operands, params):
        source, index, selected = selection_labels(params[0], params[1], len(operands) - 1)
        return (source,) + (index,) * (len(operands) - 1), selected

    cdef object deduce(self, PyObject** operands, int count, object params):
        return select(self, operands, count, 1, params).checked().shape

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef int order[MAX_DIMS]
        cdef Selection selection = select(self, operands, count, 1, params)
        cdef Value base = resident(<Value>operands[0], selection.shape.device), located = selection.path.locate(base)
        if located is None:
            located = selection.path.locate(packed_copy(base, base.type))
        cdef Value offsets = selection.offsets(located)
        selection.order_axes(located, order)
        allocate_ordered(selection.shape, order)
        selection.move(READ, offsets, located, selection.shape)
        return selection.shape

    cdef int pull(self, Pull step, object cotangent) except -1:
        # The sum so far has the base's shape, and must not be broadcast. So the leading axes along which only the
        # indices vary, as under a vmap that shares the base, become axes of the indices.
        cdef Value base = <Value>step.operands[0], total = step.take(0)
        cdef Path path = step.params[0]
        cdef int rank = step.params[1], lead = (<Value>cotangent).ndim - rank - path.ndim + step.count - 1
        cdef list sources = [cotangent, *as_list(step.operands + 1, step.count - 1)]
        cdef Py_ssize_t dims[MAX_DIMS]
        cdef int order[MAX_DIMS]
        cdef int kept = own_axes_first(base, base.ndim - path.rank, <Value>cotangent, lead, order), i
        cdef bint regrouped = kept < lead and base.ndim > path.rank
        if regrouped:
            for i in range(kept + path.rank):
                dims[i] = (<Value>cotangent).dims[order[i]] if i < kept else path.source[i - kept]
            total = reshape(total, dims, kept + path.rank)
            for i in range(len(sources)):
                sources[i] = led_by(sources[i], lead + rank if i else (<Value>cotangent).ndim, order, lead)
        params = step.params if kept == lead else (path, rank + lead - kept)
        # An element that is picked often, as a common word's row is, would stop growing in a sum of halves.
        if is_half(base.type) and len(params) == 2 and max([(<Value>each).size for each in sources[1:]]) > FEW_PICKS:
            total, sources[0] = cast(total, FLOAT32), cast(sources[0], FLOAT32)
        cdef bint owned = is_only_owner(<PyObject*>total, 1)
        total = apply_list(SCATTER_ADD, [total, *sources], params, owned)
        return step.give(0, reshape(total, base.dims, base.ndim) if regrouped else total)


@cython.final
cdef class Scatter(Primitive):
    """The base with values written, or added, at a selection. Of duplicate writes the last wins."""

    cdef int mode

    def axes(self, operands, params):
        source, index, selected = selection_labels(params[0], params[1], len(operands) - 2)
        if self.mode == WRITE:      # which of two writes is the last depends on all the indices
            index = "*" * len(index)
        return (source, index + selected[len(index):]) + (index,) * (len(operands) - 2), source

    cdef Value result_of(self, Selection selection):
        cdef Py_ssize_t dims[2 * MAX_DIMS]
        cdef int lead = selection.lead, i
        for i in range(lead + selection.path.rank):
            dims[i] = selection.shape.dims[i] if i < lead else selection.path.source[i - lead]
        return abstract(dims, lead + selection.path.rank, selection.shape.type, selection.shape.device)

    cdef object deduce(self, PyObject** operands, int count, object params):
        cdef Value result = self.result_of(select(self, operands, count, 2, params).checked())
        check_fits(<Value>operands[1], result.type)
        return result

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef Selection selection = select(self, operands, count, 2, params)
        cdef Value values = <Value>operands[1], result = self.result_of(selection)
        check_fits(values, result.type)
        if values.type != result.type:
            values = packed_copy(values, result.type)
        result = writable(<Value>operands[0], result, selection.path, donate, False)
        cdef Value located = selection.path.locate(result)
        if is_shared(located) and overlaps(located, values):
            values = duplicate(values)
        selection.move(self.mode, selection.offsets(located), located, values)
        return result

    cdef int pull(self, Pull step, object cotangent) except -1:
        cdef list indices = as_list(step.operands + 2, step.count - 2)
        cdef Value picked, winners = None
        cdef Py_ssize_t dims[MAX_DIMS]
        cdef Path path = step.params[0]
        cdef int i
        cdef bint owned
        if step.wants(1):
            picked = apply_list(GATHER, [cotangent, *indices], step.params, False)
            if self.mode == WRITE and step.params[1] and len(step.params) == 2:
                winners = apply_list(LAST_WRITE, indices, (path.shape[:len(indices)], step.params[1]), False)
            if winners is not None and not surely_all(winners):
                for i in range(winners.ndim + path.ndim - len(indices)):
                    dims[i] = winners.dims[i] if i < winners.ndim else 1
                winners = reshape(winners, dims, winners.ndim + path.ndim - len(indices))
                picked = apply_list(operators["where"].primitive, [winners, picked, zero(picked.type)], None, False)
            step.give(1, picked)
        if step.wants(0) and self.mode == ADD:
            step.give(0, <Value>cotangent)
        elif step.wants(0):
            owned = is_only_owner(<PyObject*>cotangent, 1)
            step.give(0, apply_list(self, [cotangent, zero((<Value>cotangent).type), *indices], step.params, owned))
        return 0


cdef bint surely_all(Value flags) noexcept:
    return is_plain_value(flags) and memchr(flags.data, 0, flags.size) == NULL


cdef int mark_last(void* config, char** data) except -1 nogil:
    # Walks each run backwards through a hash set of the offsets seen so far.
    cdef Runs runs = (<Runs*>config)[0]
    cdef int bits = 1
    while <Py_ssize_t>1 << bits < 2 * runs.length:
        bits += 1
    cdef uint64_t mask = (<uint64_t>1 << bits) - 1, slot
    cdef int64_t* seen = <int64_t*>malloc((mask + 1) * sizeof(int64_t))
    cdef int64_t offset
    cdef Py_ssize_t run, i
    if seen == NULL:
        return out_of_memory()
    for run in range(runs.count):
        for slot in range(mask + 1):
            seen[slot] = -1
        for i in range((run + 1) * runs.length - 1, run * runs.length - 1, -1):
            offset = (<int64_t*>data[0])[i]
            slot = <uint64_t>offset * 0x9E3779B97F4A7C15ULL >> (64 - bits)
            while seen[slot] != -1 and seen[slot] != offset:
                slot = (slot + 1) & mask
            data[1][i] = seen[slot] == -1
            seen[slot] = offset
    free(seen)
    return 0


@cython.final
cdef class LastWrite(Primitive):
    """Whether each position of the indices is the last to name its element.

    Its parameters are the shape of the indexed axes and the rank of the indices.
    """

    def axes(self, operands, params):
        return ("*" * params[1],) * len(operands), "*" * params[1]

    cdef Selection selection(self, list operands, object params):
        operands.insert(0, spec(params[0], bool))
        cdef Value grid = operands[0]
        cdef Py_ssize_t stride = 1
        cdef int i
        for i in range(grid.ndim - 1, -1, -1):
            grid.strides[i] = stride
            stride *= grid.dims[i]
        return select(self, items(operands), len(operands), 1, (whole(grid.dims, grid.ndim), params[1]))

    cdef object deduce(self, PyObject** operands, int count, object params):
        return self.selection(as_list(operands, count), params).shape

    cdef object run(self, PyObject** operands, int count, object params, bint donate):
        cdef PyObject* places[2]
        cdef list held = as_list(operands, count)
        cdef Selection selection = self.selection(held, params)
        cdef Value offsets = selection.offsets(held[0]), result = selection.shape
        cdef Runs runs = Runs(1, 1)
        cdef int i
        allocate(result)
        for i in range(result.ndim):
            if i < selection.lead:
                runs.count *= result.dims[i]
            else:
                runs.length *= result.dims[i]
        if result.device:
            backend(result.device).mark_last(offsets, runs.count, result)
            return result
        places[0], places[1] = <PyObject*>offsets, <PyObject*>result
        launch(mark_last, &runs, sizeof(runs), places, 2, result.size)
        return result


GATHER = Gather("gather", linear=1)
SCATTER = Scatter("scatter", linear=2)
SCATTER_ADD = Scatter("scatter_add", linear=2)
(<Scatter>SCATTER).mode = WRITE
(<Scatter>SCATTER_ADD).mode = ADD
GATHER.checks_data = SCATTER.checks_data = SCATTER_ADD.checks_data = True
GATHER.reversible = SCATTER.reversible = SCATTER_ADD.reversible = True
SCATTER.writes = SCATTER_ADD.writes = True
gather, scatter, scatter_add = GATHER, SCATTER, SCATTER_ADD
cdef Primitive LAST_WRITE = LastWrite("last_write", differentiable=False)
