"""Reductions, running totals and ordering."""

from typing import Any

import numpy as np

import eager
from eager import Tensor, linalg, ops, special
from eager.compat._checks import axis_index, is_bool
from eager.compat._spellings import along, numpy
from eager.compat.mindspore import _context
from eager.compat.mindspore._ops_arguments import (
    Count,
    Floats,
    Indices,
    Inexact,
    Ints,
    Kind,
    Mask,
    ranked,
    same_dtype,
    same_shape,
)
from eager.compat.mindspore._ops_slopes import widened
from eager.compat.mindspore._ops_table import Plain, earlier, op, row, rows


def _axes(x: Tensor, axis: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """No axes stand for all, a scalar has an axis 0, and an axis may be named twice."""
    if not axis or (x.ndim == 0 and axis in ((0,), (-1,))):
        return None
    return axis if len(axis) == 1 else tuple({axis_index("a reduction", each, x.ndim) for each in axis})


def _reducing(plain: Plain) -> Plain:
    def call(x: Tensor, axis: Ints | None = (), *, keep_dims: bool = False) -> Any:
        return plain(x, _axes(x, axis), keepdims=keep_dims).astype(x.dtype, copy=False)

    return call


def _logical(plain: Plain) -> Plain:
    def call(x: Tensor, axis: Ints | None = (), *, keep_dims: bool = False) -> Any:
        return plain(x, _axes(x, axis), keepdims=keep_dims)

    return call


rows(
    _reducing,
    {
        "reduce_sum": eager.sum,
        "ReduceMean mean reduce_mean": eager.mean,
        "ReduceProd prod reduce_prod": eager.prod,
        "ReduceMax reduce_max": eager.max,
        "ReduceMin reduce_min": eager.min,
        "+logsumexp": special.logsumexp,
        ".ptp": np.ptp,
    },
)
rows(_logical, {"ReduceAll +all": eager.all, "ReduceAny +any": eager.any})


@op("ReduceSum")
def _reduce_sum(x: Tensor, axis: Ints | None = (), *, keep_dims: bool = False, skip_mode: bool = False) -> Tensor:
    return x if skip_mode and axis == () else x.sum(_axes(x, axis), keepdims=keep_dims).astype(x.dtype, copy=False)


def _total_dtype(x: Tensor, dtype: Any) -> Any:
    return dtype if dtype is not None else np.int64 if is_bool(x.dtype) else x.dtype


@op("sum")
def _sum(x: Tensor, axis: Ints | None = None, keep_dims: bool = False, *, dtype: Kind | None = None) -> Tensor:
    dtype = _total_dtype(x, dtype)
    return _reduce_sum(x.astype(dtype, copy=False), axis, keep_dims=keep_dims)


@op("+nansum")
def _nansum(x: Tensor, axis: Ints | None = None, keep_dims: bool = False, *, dtype: Kind | None = None) -> Tensor:
    return _sum(eager.where(eager.isnan(x), False, x), axis, keep_dims, dtype=dtype)


@op("count_nonzero")
def _count_nonzero(x: Tensor, axis: Ints | None = (), keep_dims: bool = False, dtype: Kind = np.int32) -> Tensor:
    return _sum(x != 0, axis, keep_dims).astype(dtype)


def _extremes(name: str, extreme: Plain, locate: Plain) -> None:
    def bounded(
        x: Tensor, axis: Ints | None = None, keep_dims: bool = False, *, initial: Any = None, where: Any = None
    ) -> Any:
        options = {key: value for key, value in (("initial", initial), ("where", where)) if value is not None}
        return extreme(x, _axes(x, axis), keepdims=keep_dims, **options)

    def with_value(x: Tensor, *, axis: int = 0, keep_dims: bool = False) -> tuple[Tensor, Tensor]:
        if x.ndim == 0:
            return with_value(x.reshape(1), axis=axis)
        index = locate(x, axis, keepdims=True)
        found = index.astype(np.int32), eager.take_along_axis(x, index, axis=axis)
        return found if keep_dims else (found[0].squeeze(axis), found[1].squeeze(axis))

    def with_index(
        x: Tensor, axis: int | None = None, keep_dims: bool = False, *, initial: Any = None, where: Any = None
    ) -> tuple[Tensor, Tensor]:
        if axis is None:
            return bounded(x, None, keep_dims, initial=initial, where=where), eager.zeros((), np.int32)
        if initial is None and where is None:
            return with_value(x, axis=axis, keep_dims=keep_dims)[::-1]
        values = bounded(x, (axis,), keep_dims, initial=initial, where=where)
        candidates = x if where is None else eager.where(where, x, initial)
        return values, locate(candidates, axis, keepdims=keep_dims).astype(np.int32)

    def primitive(x: Tensor, *, axis: int = -1, output_type: Kind = np.int32) -> Any:
        return locate(x, axis).astype(output_type)

    def index(x: Tensor, axis: int | None = None, keep_dims: bool = False) -> Any:
        return locate(x, axis, keepdims=keep_dims).astype(np.int64 if name == "max" else np.int32)

    row(f"+a{name}", bounded)
    row(name, with_index)

    def running(x: Tensor, *, axis: int) -> tuple[Tensor, Tensor]:
        """The extreme so far, and the last place where it was met."""
        values = getattr(np, f"{name}imum").accumulate(x, axis)
        steps = eager.arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis % x.ndim - 1))
        places = numpy.maximum.accumulate(eager.where((x == values) | eager.isnan(x), steps, 0), axis)
        return eager.take_along_axis(x, places, axis=axis), places.astype(np.int64 if name == "max" else np.int32)

    row(f"Cum{name} +cum{name}", running)
    row(f"Arg{name.title()}WithValue", with_value)
    row(f".arg{name}_with_value", lambda x, axis=0, keep_dims=False: with_index(x, axis, keep_dims))
    row(f"Arg{name}", primitive)
    row(f"+arg{name}", index)


_extremes("max", np.max, eager.argmax)
_extremes("min", np.min, eager.argmin)


@op("ArgminV2")
def _argmin(x: Tensor, axis: int) -> Tensor:
    return eager.argmin(x, axis).astype(np.int32)


@op("aminmax")
def _aminmax(x: Tensor, *, axis: int | None = 0, keep_dims: bool = False) -> tuple[Tensor, Tensor]:
    return x.min(axis, keepdims=keep_dims), x.max(axis, keepdims=keep_dims)


def _spread(plain: Plain) -> Plain:
    def call(x: Inexact, axis: Ints | None = None, ddof: Any = 0, keep_dims: bool = False) -> Any:
        return plain(x, _axes(x, axis), correction=int(ddof), keepdims=keep_dims)

    return call


def _with_mean(plain: Plain) -> Plain:
    return lambda x, axis, correction, keepdims: (
        plain(x, axis, correction=correction, keepdims=keepdims),
        eager.mean(x, axis, keepdims=keepdims),
    )


rows(
    _spread,
    {"+var": eager.var, "+std": eager.std, "var_mean": _with_mean(eager.var), "std_mean": _with_mean(eager.std)},
)


@op("ReduceStd")
def _reduce_std(x: Floats, *, axis: Ints = (), unbiased: bool = True, keep_dims: bool = False) -> Any:
    return _with_mean(eager.std)(x, _axes(x, axis), int(unbiased), keep_dims)


def _std_before_2(x: Floats, axis: Ints = (), unbiased: bool = True, keep_dims: bool = False) -> Any:
    return _reduce_std(x, axis=axis, unbiased=unbiased, keep_dims=keep_dims)


earlier("std", _std_before_2)


@op("EuclideanNorm")
def _euclidean_norm(x: Tensor, axes: Ints | None, *, keep_dims: bool = False) -> Tensor:
    """Unlike in the other reductions, an empty list names no axis."""
    return linalg.vector_norm(x, axis=axes and _axes(x, axes), keepdims=keep_dims).astype(x.dtype, copy=False)


@op("Renorm +renorm")
def _renorm(x: Inexact, *, p: float, axis: int, maxnorm: float) -> Tensor:
    others = tuple(i for i in range(x.ndim) if i != axis_index("renorm", axis, x.ndim))
    norms = linalg.vector_norm(x, axis=others, keepdims=True, ord=p)
    shortened = ops.normalize(widened(x), p, others, maxnorm) * maxnorm
    return eager.where(norms > maxnorm, shortened.astype(x.dtype, copy=False), x)


@op("LpNorm")
def _lp_norm(x: Floats, *, axis: Ints, p: int = 2, keep_dims: bool = False, epsilon: float = 1e-12) -> Tensor:
    return eager.maximum(linalg.vector_norm(x, axis=_axes(x, axis), keepdims=keep_dims, ord=p), epsilon)


@op("+norm")
def _norm(x: Inexact, ord: Any = None, axis: Any = None, keep_dims: bool = False, *, dtype: Kind | None = None) -> Any:
    return numpy.linalg.norm(x if dtype is None else x.astype(dtype), ord, axis, keep_dims)


@op("L2Normalize")
def l2_normalize(x: Floats, *, axis: Ints = (0,), epsilon: float = 1e-4) -> Tensor:
    return ops.normalize(x, 2, axis, max(epsilon, 0) ** 0.5)


@op("L2Loss")
def _l2_loss(x: Floats) -> Tensor:
    wide = widened(x)
    return (wide * (wide / 2)).sum().astype(x.dtype, copy=False)


@op("SquareSumAll")
def _square_sum_all(x: Floats, y: Floats) -> tuple[Tensor, Tensor]:
    same_dtype("SquareSumAll: the inputs", x, y)
    same_shape("SquareSumAll", x, y)
    return eager.square(x).sum(), eager.square(y).sum()


def _running(name: str, plain: Plain) -> None:
    def primitive(x: Tensor, axis: int, *, exclusive: bool = False, reverse: bool = False) -> Any:
        axis = axis_index(name, axis, x.ndim)
        totals = plain(eager.flip(x, axis) if reverse else x, axis=axis, include_initial=exclusive)
        totals = totals[along(axis, slice(x.shape[axis]))].astype(x.dtype, copy=False)
        return eager.flip(totals, axis) if reverse else totals

    def call(x: Tensor, axis: int | None = None, dtype: Kind | None = None) -> Any:
        x = x.astype(_total_dtype(x, dtype), copy=False)
        return primitive(x.reshape(-1), 0) if axis is None else primitive(x, axis)

    row(name, primitive)
    row(name.lower(), call)
    if name == "CumProd":
        row(".cumprod", call)


_running("CumSum", eager.cumulative_sum)
_running("CumProd", eager.cumulative_prod)


@op("Sort +sort")
def _sort(x: Tensor, *, axis: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    order = eager.argsort(x, axis, descending=descending)
    return eager.take_along_axis(x, order, axis=axis), order.astype(np.int32)


@op("+argsort")
def _argsort(x: Tensor, axis: int = -1, descending: bool = False) -> Tensor:
    return eager.argsort(x, axis, descending=descending).astype(np.int32)


@op("+topk")
def _topk(x: Tensor, k: Count, axis: int | None = None, largest: bool = True, sorted: bool = True) -> Any:
    # ``sorted=False`` only permits another order.
    values, order = ops.topk(x, k, -1 if axis is None else axis, largest)
    return values, order.astype(np.int32)


@op("TopK +top_k")
def _top_k(x: Tensor, k: Count, *, sorted: bool = True) -> Any:
    values, order = _topk(x, k)
    if sorted or _context.settings["device_target"] != "CPU":
        return values, order
    order = eager.sort(order)  # MindSpore's CPU kernel leaves them as they come
    return eager.take_along_axis(x, order, axis=-1), order


@op("InTopK intopk")
def _in_top_k(x: Floats, y: Indices, *, k: int) -> Tensor:
    known = (y >= 0) & (y < ranked("InTopK", x, 2).shape[1])
    scores = eager.take_along_axis(x, eager.where(known, y, 0)[:, None], axis=1)
    return known & ((x > scores).sum(1) < k)


@op("+median")
def _median(x: Tensor, axis: int = -1, keep_dims: bool = False) -> tuple[Tensor, Tensor]:
    """The lower of the middle two, and its index."""
    axis = axis_index("median", axis, x.ndim)
    middle = (x.shape[axis] - 1) // 2
    index = eager.argsort(x, axis)[along(axis, slice(middle, middle + 1))]
    values = eager.take_along_axis(x, index, axis=axis)
    return (values, index) if keep_dims else (values.squeeze(axis), index.squeeze(axis))


@op("Unique unique")
def _unique(x: Tensor) -> tuple[Tensor, Tensor]:
    """The values, sorted on a GPU and otherwise in order of first appearance, and each element's place among them."""
    found = eager.unique_all(x)
    order = eager.argsort(found.indices if _context.settings["device_target"] == "CPU" else found.values)
    places = eager.argsort(order)[found.inverse_indices]
    return found.values[order], places.astype(np.int64 if x.dtype == np.int64 else np.int32)


@op("UniqueWithPad +unique_with_pad")
def _unique_with_pad(x: Tensor, pad_num: Any) -> tuple[Tensor, Tensor]:
    values, places = _unique(ranked("UniqueWithPad", x, 1))
    return eager.concat([values, eager.full(len(x) - len(values), pad_num, x.dtype)]), places


@op("UniqueConsecutive +unique_consecutive")
def _unique_consecutive(
    x: Tensor, *, return_idx: bool = False, return_counts: bool = False, axis: int | None = None
) -> Any:
    items = x.reshape(-1) if axis is None else eager.moveaxis(x, axis, 0)
    changes = (items[1:] != items[:-1]).any(tuple(range(1, items.ndim)))
    starts = eager.concat([eager.ones(min(len(items), 1), bool), changes])
    runs, kind = starts.cumsum() - 1, np.int64 if x.dtype == np.int64 else np.int32
    found = [items[starts] if axis is None else eager.moveaxis(items[starts], 0, axis)]
    found += [(runs.reshape(x.shape) if axis is None else runs).astype(kind)] * return_idx
    found += [numpy.bincount(runs).astype(kind)] * return_counts
    return tuple(found) if len(found) > 1 else found[0]


@op("SearchSorted")
def _search_sorted(sorted_sequence: Tensor, values: Tensor, *, dtype: Kind = np.int64, right: bool = False) -> Any:
    def search(sequence: Tensor, wanted: Tensor) -> Tensor:
        return eager.searchsorted(sequence, wanted, side="right" if right else "left")

    batched: Plain = search
    for _ in range(sorted_sequence.ndim - 1):
        batched = eager.vmap(batched)
    return batched(sorted_sequence, values).astype(dtype)


@op("searchsorted")
def _searchsorted(sorted_sequence: Tensor, values: Tensor, *, out_int32: bool = False, right: bool = False) -> Any:
    return _search_sorted(sorted_sequence, values, dtype=np.int32 if out_int32 else np.int64, right=right)


def _bound(right: bool) -> Plain:
    def call(sorted_x: Tensor, values: Tensor, *, out_type: Kind = np.int32) -> Any:
        return _search_sorted(sorted_x, values, dtype=out_type, right=right)

    return call


row("LowerBound", _bound(right=False))
row("UpperBound", _bound(right=True))


@op("Bucketize")
def _bucketize(x: Tensor, *, boundaries: Any) -> Any:
    return _search_sorted(eager.array(boundaries, float), x, dtype=np.int32, right=True)


@op("NonZero +nonzero +argwhere")
def _nonzero(x: Tensor) -> Tensor:
    return eager.stack(eager.nonzero(x), 1)


@op("MaskedSelect +masked_select")
def masked_select(x: Tensor, mask: Mask) -> Tensor:
    x, mask = eager.broadcast_arrays(x, mask)
    return x[mask]


@op("Cdist cdist")
def cdist(x: Floats, y: Floats, *, p: float = 2.0) -> Tensor:
    if p < 0:
        raise ValueError(f"Cdist: p must be at least 0, not {p}")
    return linalg.vector_norm(x[..., :, None, :] - y[..., None, :, :], axis=-1, ord=p)


@op("cosine_similarity")
def _cosine_similarity(x: Floats, y: Floats, axis: int = 1, eps: float = 1e-8) -> Tensor:
    return ops.cosine_similarity(x, y, axis, eps)


@op("+bincount")
def _bincount(x: Indices, weights: Tensor | None = None, minlength: Count = 0) -> Any:
    return numpy.bincount(x, weights, minlength).astype(np.float32)
