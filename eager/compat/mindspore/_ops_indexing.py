"""Operators that select, slice, gather and scatter."""

from typing import Any, Literal

import numpy as np

import eager
from eager import Tensor, where
from eager.compat._checks import axis_index, is_float, is_integer
from eager.compat._spellings import along, numpy
from eager.compat.mindspore._conventions import common_dtype, promoted
from eager.compat.mindspore._ops_arguments import Count, Indices, Ints, Mask, Positive, Shape, same_dtype
from eager.compat.mindspore._ops_table import Plain, op, row


@op("Select select where")
def _select(condition: Mask, x: Any, y: Any) -> Tensor:
    return where(condition, *promoted(x, y))


@op(".select .where")
def _select_method(x: Tensor, condition: Mask, y: Any) -> Tensor:
    return _select(condition, x, y)


@op("MaskedFill +masked_fill")
def _masked_fill(x: Tensor, mask: Mask, value: Any) -> Tensor:
    return _select(mask, value, x).astype(x.dtype, copy=False)


def slices(shape: tuple[int, ...], begin: tuple[int, ...], size: tuple[int, ...]) -> tuple[slice, ...]:
    if len(begin) == len(size) == len(shape):
        found = tuple(slice(i, n if count == -1 else i + count) for n, i, count in zip(shape, begin, size, strict=True))
        if all(0 <= each.start <= each.stop <= n for each, n in zip(found, shape, strict=True)):
            return found
    raise ValueError(f"Slice: shape {shape} has no block of size {size} at {begin}")


@op("Slice slice tensor_slice")
def _slice(x: Tensor, begin: Ints, size: Ints) -> Tensor:
    return x[slices(x.shape, begin, size)]


@op("+narrow")
def _narrow(x: Tensor, axis: int, start: Count, length: Count) -> Tensor:
    axis = axis_index("narrow", axis, x.ndim)
    return x[along(axis, slices(x.shape[axis : axis + 1], (start,), (length,))[0])]


def strided_index(begin: tuple[int, ...], end: tuple[int, ...], strides: tuple[int, ...], *masks: int) -> Any:
    """The index that StridedSlice's arguments spell."""
    if not len(begin) == len(end) == len(strides) or 0 in strides:
        raise ValueError(f"StridedSlice: {begin}, {end} and {strides} must have one length, and no stride may be 0")
    index: list[Any] = []
    for i, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        open_start, open_stop, ellipsis, new, shrunk = (mask >> i & 1 for mask in masks)
        whole = slice(None if open_start else start, None if open_stop else stop, step)
        index.append(... if ellipsis else None if new else start if shrunk else whole)
    return tuple(index)


@op("StridedSlice strided_slice")
def _strided_slice(
    x: Tensor,
    begin: Ints,
    end: Ints,
    strides: Ints,
    *,
    begin_mask: Count = 0,
    end_mask: Count = 0,
    ellipsis_mask: Count = 0,
    new_axis_mask: Count = 0,
    shrink_axis_mask: Count = 0,
) -> Tensor:
    return x[strided_index(begin, end, strides, begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)]


@op("TensorCopySlices")
def _copy_slices(x: Tensor, value: Tensor, begin: Ints, end: Ints, strides: Ints) -> Tensor:
    index = strided_index(begin, end, strides, 0, 0, 0, 0, 0)
    return _scattered(None, x, index, value.reshape(x[index].shape) if value.size == x[index].size else value)


def _zero_outside(x: Tensor, indices: Tensor, axis: int, known: Tensor) -> Tensor:
    found = x[along(axis, where(known, indices, 0))]
    return where(known.reshape(*known.shape, *[1] * (x.ndim - axis - 1)) if known.ndim else known, found, False)


@op("Gather GatherV2 SparseGatherV2 +gather")
def _gather(x: Tensor, indices: Indices, axis: int, *, batch_dims: int = 0) -> Any:
    """An index outside the axis gives zeros."""
    axis = axis_index("Gather", axis, x.ndim)
    batch_dims += indices.ndim if batch_dims < 0 else 0
    if not 0 <= batch_dims <= min(axis, indices.ndim):
        raise ValueError(f"Gather: batch_dims must be from 0 to the axis, {axis}, not {batch_dims}")
    if batch_dims:
        return eager.vmap(lambda each, at: _gather(each, at, axis - 1, batch_dims=batch_dims - 1))(x, indices)
    return _zero_outside(x, indices, axis, (indices >= -x.shape[axis]) & (indices < x.shape[axis]))


@op("EmbeddingLookup")
def _embedding_lookup(x: Tensor, indices: Indices, offset: int) -> Tensor:
    rows = indices - offset
    return _zero_outside(x, rows, 0, (rows >= 0) & (rows < len(x)))


@op("+index_select")
def _index_select(x: Tensor, axis: int, indices: Indices) -> Tensor:
    return x[along(axis_index("index_select", axis, x.ndim), indices)]


@op(".take")
def _take(x: Tensor, indices: Indices, axis: int | None = None, mode: Literal["raise", "wrap", "clip"] = "clip") -> Any:
    return numpy.take(x, indices, axis, mode=mode)


def _elements(operation: str, x: Tensor, axis: int, indices: Tensor) -> tuple[Any, ...]:
    """The index of the elements that ``indices`` names along ``axis``, each at its own place on the other axes."""
    if indices.ndim != x.ndim:
        raise ValueError(f"{operation}: indices of shape {indices.shape} do not have the rank of shape {x.shape}")
    index: list[Any] = list(np.indices(indices.shape, sparse=True))
    index[axis_index(operation, axis, x.ndim)] = indices
    return tuple(index)


@op("GatherD gather_d +gather_elements")
def gather_elements(x: Tensor, axis: int, indices: Indices) -> Tensor:
    return x[_elements("GatherD", x, axis, indices)]


def _coordinates(x: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    if not indices.ndim or not 0 < indices.shape[-1] <= x.ndim:
        raise ValueError(f"the last axis of indices of shape {indices.shape} does not address shape {x.shape}")
    return tuple(indices[..., i] for i in range(indices.shape[-1]))


@op("GatherNd +gather_nd")
def _gather_nd(x: Tensor, indices: Indices) -> Tensor:
    return x[_coordinates(x, indices)]


def _scattered(combine: Any, x: Tensor, index: Any, updates: Tensor) -> Tensor:
    """A copy of ``x`` with ``updates`` written at ``index``, or combined by a ufunc once for each mention."""
    if common_dtype(x, updates) != x.dtype:
        raise TypeError(f"scatter: cannot write {updates.dtype} into {x.dtype}; cast the updates")
    x, updates = x.copy(), updates.astype(x.dtype, copy=False)
    if combine is None:
        x[index] = updates
    elif combine is np.divide and is_integer(x.dtype):
        divisors = _scattered(np.multiply, eager.ones_like(x), index, updates)
        return (x - eager.fmod(x, divisors)) // divisors
    else:
        combine.at(x, index, updates)
    return x


def _at_coordinates(combine: Any, x: Tensor, index: tuple[Tensor, ...], updates: Tensor) -> Tensor:
    needed = (*index[0].shape, *x.shape[len(index) :])
    if updates.shape != needed:
        raise ValueError(
            f"scatter: these indices into shape {x.shape} need updates of shape {needed}, not {updates.shape}"
        )
    return _scattered(combine, x, index, updates)


def _scatters(name: str, combine: Any) -> None:
    # ``use_locking`` has nothing to choose: the target is replaced in one step.
    def by_rows(x: Tensor, indices: Indices, updates: Tensor, *, use_locking: bool = False) -> Tensor:
        x[...] = _at_coordinates(combine, x, (indices,), updates)
        return x

    def copying(x: Tensor, indices: Indices, updates: Tensor) -> Tensor:
        if indices.dtype.itemsize < 4:
            raise TypeError(f"scatter: indices must be of int32 or int64, not {indices.dtype}")
        return _at_coordinates(combine, x, _coordinates(x, indices), updates)

    def in_place(x: Tensor, indices: Indices, updates: Tensor, *, use_locking: bool = False) -> Tensor:
        x[...] = copying(x, indices, updates)
        return x

    row(f"Scatter{name.title()} scatter_{name}", by_rows, writes="x")
    row(f"ScatterNd{name.title()} scatter_nd_{name}", in_place, writes="x")
    row(f"TensorScatter{name.title()} tensor_scatter_{name} .scatter_{name}", copying)


_COMBINERS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide}
for _name, _combine in {**_COMBINERS, "max": np.maximum, "min": np.minimum, "update": None}.items():
    _scatters(_name, _combine)


@op("ScatterNd scatter_nd")
def _scatter_nd(indices: Indices, updates: Tensor, shape: Shape) -> Tensor:
    blank = eager.zeros(shape, updates.dtype)
    return _at_coordinates(np.add, blank, _coordinates(blank, indices), updates)


@op("TensorScatterElements tensor_scatter_elements")
def scatter_elements(
    x: Tensor, indices: Indices, updates: Tensor, *, axis: int = 0, reduction: Literal["none", "add", "mul"] = "none"
) -> Tensor:
    if updates.shape != indices.shape:
        raise ValueError(f"scatter: indices have shape {indices.shape}, but updates have shape {updates.shape}")
    return _scattered(_COMBINERS.get(reduction), x, _elements("scatter", x, axis, indices), updates)


@op("+scatter")
def _scatter(x: Tensor, axis: int, indices: Indices, src: Tensor) -> Tensor:
    return scatter_elements(x, indices, src, axis=axis)


@op("IndexAdd index_add", writes="x")
def _index_add(
    x: Tensor, indices: Indices, y: Tensor, *, axis: int, use_lock: bool = True, check_index_bound: bool = True
) -> Tensor:
    """Bounds are always checked."""
    same_dtype("IndexAdd: x and y", x, y)
    moved = eager.moveaxis(x, axis, 0)
    moved[...] = _at_coordinates(np.add, moved, (indices,), eager.moveaxis(y, axis, 0))
    return x


@op(".index_add")
def _index_add_method(x: Tensor, axis: int, indices: Indices, source: Tensor, *, alpha: Any = 1) -> Tensor:
    return _index_add(x.copy(), indices, source * alpha, axis=axis)


@op("IndexFill +index_fill")
def _index_fill(x: Tensor, axis: int, indices: Indices, value: Any) -> Tensor:
    x = x.copy()
    x[along(axis_index("index_fill", axis, x.ndim), indices)] = value
    return x


def _by_listed_rows(name: str, combine: Any) -> None:
    def call(x: Tensor, v: Tensor, *, indices: Ints) -> Tensor:
        return _at_coordinates(combine, x, (eager.array(indices),), v)

    row(f"Inplace{name.title()} +inplace_{name}", call)


for _name in ("add", "sub", "update"):
    _by_listed_rows(_name, _COMBINERS.get(_name))


def _limit(dtype: np.dtype[Any], sign: int) -> Any:
    limits = eager.finfo(dtype) if is_float(dtype) else np.iinfo(dtype)
    return limits.max if sign > 0 else limits.min


def _segments(name: str, combine: Any, start: Plain) -> None:
    def call(x: Tensor, segment_ids: Indices, num_segments: Positive) -> Tensor:
        # Elements whose id names no segment go to an extra one, which is dropped.
        ids = where((segment_ids < 0) | (segment_ids >= num_segments), num_segments, segment_ids)
        blank = eager.full((num_segments + 1, *x.shape[ids.ndim :]), start(x.dtype), x.dtype)
        return _at_coordinates(combine, blank, (ids,), x)[:-1]

    row(f"UnsortedSegment{name.title()} +unsorted_segment_{name}", call)


_segments("sum", np.add, lambda dtype: 0)
_segments("prod", np.multiply, lambda dtype: 1)
_segments("max", np.maximum, lambda dtype: _limit(dtype, -1))
_segments("min", np.minimum, lambda dtype: _limit(dtype, 1))


@op("OneHot one_hot")
def _one_hot(indices: Indices, depth: Count, on_value: Any = 1, off_value: Any = 0, *, axis: int = -1) -> Tensor:
    hot = indices[..., None] == eager.arange(depth)
    return eager.moveaxis(_select(hot, on_value, off_value), -1, axis)


@op("sequence_mask")
def _sequence_mask(lengths: Indices, maxlen: Positive | None = None) -> Tensor:
    return eager.arange(int(lengths.max()) if maxlen is None else maxlen) < lengths[..., None]


@op("ReverseSequence +reverse_sequence")
def _reverse_sequence(x: Tensor, seq_lengths: Indices, *, seq_dim: int, batch_dim: int = 0) -> Tensor:
    moved = eager.moveaxis(x, (batch_dim, seq_dim), (0, 1))
    if seq_lengths.shape != moved.shape[:1]:
        raise ValueError(f"ReverseSequence: lengths of shape {seq_lengths.shape} do not fit a batch of {len(moved)}")
    steps, ends = eager.arange(moved.shape[1]), seq_lengths[:, None]
    found = moved[eager.arange(len(moved))[:, None], where(steps < ends, ends - 1 - steps, steps)]
    return eager.moveaxis(found, (0, 1), (batch_dim, seq_dim))


@op("InvertPermutation")
def _invert_permutation(x: Ints) -> tuple[int, ...]:
    if sorted(x) != list(range(len(x))):
        raise ValueError(f"InvertPermutation: {x} is no permutation")
    return tuple(map(x.index, range(len(x))))


@op("MatrixBandPart matrix_band_part")
def _band_part(x: Tensor, lower: int, upper: int) -> Tensor:
    """A negative count keeps that whole triangle."""
    x = x if lower < 0 else eager.triu(x, k=-lower)
    return x if upper < 0 else eager.tril(x, k=upper)


@op("IndexPut")
def _index_put(x: Tensor, values: Tensor, indices: Any, *, accumulate: Any = 0) -> Tensor:
    return _scattered(np.add if accumulate else None, x, tuple(indices), values)


row(".index_put", lambda x, indices, values, accumulate=False: _index_put(x, values, indices, accumulate=accumulate))
