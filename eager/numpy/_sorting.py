"""NumPy's sorting, searching, medians and quantiles."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eager._core import callers
from eager._core.calls import peeked
from eager._core.convert import hold, operand
from eager._core.dispatch import is_differentiated, is_followed
from eager._core.dtypes import category_of, is_bfloat16, is_complex, is_exact, is_float, is_half, is_inexact, is_integer
from eager._core.layout import as_shape, axis_index
from eager._core.results import holds_tensor
from eager._core.tensor import Tensor
from eager._core.views import permute
from eager.api import ordering, reductions, searching
from eager.api.arithmetic import where
from eager.api.coercion import array_like, at, axes_or_all, cast, checked, inexact, tensor, tensors
from eager.api.manipulation import moveaxis, stack, swapaxes
from eager.api.reductions import Axis
from eager.numpy._registry import Unsupported, implements
from eager.numpy._shapes import is_fortran
from eager.primitives import partition as partial_order
from eager.primitives.elementwise import isnan, maximum


def _check_kind(name: str, kind: str, stable: bool | None, descending: bool | None) -> None:
    ordering.check_kind(kind, stable)
    if descending is not None:
        raise ValueError(f"{name}: kind and descending cannot both be given; leave out kind, as every sort is stable")


def _mirrored(x: Tensor) -> Tensor:
    """Keys in the opposite order, in which NaN is still last, as NumPy has it either way. It is its own inverse."""
    return ~x if is_exact(x.dtype) else -x


@implements(np.sort)
def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Tensor:
    if kind is not None:
        _check_kind("sort", kind, stable, descending)
    return _mirrored(ordering.sort(_mirrored(tensor(a)), axis)) if descending else ordering.sort(a, axis)


@implements(np.argsort)
def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Tensor:
    if kind is not None:
        _check_kind("argsort", kind, stable, descending)
    return ordering.argsort(_mirrored(tensor(a)) if descending else a, axis)


@implements(np.sort_complex)
def sort_complex(a: Any) -> Tensor:
    x = ordering.sort(a)
    return x if is_complex(x.dtype) else cast(x, np.complex64 if x.dtype.char in "bhBH" else np.complex128)


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Tensor:
    columns = tensors(*keys)
    if not columns:
        raise TypeError("lexsort: there are no keys")
    if any(column.shape != columns[0].shape for column in columns):
        raise ValueError(f"lexsort: the keys have different shapes, {[column.shape for column in columns]}")
    order = ordering.argsort(columns[0], axis)
    if columns[0].ndim == 0:
        return order[0]
    for column in columns[1:]:
        within = ordering.argsort(searching.take_along_axis(column, order, axis), axis)
        order = searching.take_along_axis(order, within, axis)
    return order


@implements(np.argpartition)
def argpartition(a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    x, axis = (tensor(a).reshape(-1), 0) if axis is None else (tensor(a), axis)
    length, places = x.shape[axis_index("partition", axis, x.ndim)], np.asarray(kth)
    if kind != "introselect":
        raise ValueError(f"partition: kind must be 'introselect', not {kind!r}")
    if not is_integer(places.dtype):
        raise TypeError(f"partition: kth must hold integers, not {places.dtype}")
    if places.ndim > 1 or (x.size and not all(-length <= place < length for place in places.flat)):
        raise ValueError(f"partition: kth {kth} is out of bounds for an axis of length {length}")
    order = partial_order.argpartition(operand(swapaxes(x, axis, -1)), params=tuple(places.ravel().tolist()))
    return swapaxes(hold(order), axis, -1)


@implements(np.partition)
def partition(a: Any, kth: Any, axis: int | None = -1, kind: str = "introselect") -> Tensor:
    return searching.take_along_axis(a, argpartition(a, kth, axis, kind), axis)


def _rows(x: Tensor, axis: Axis, keepdims: bool) -> tuple[Tensor, list[int]]:
    """``x`` with the axes to reduce merged into its last, and the shape of the reduction."""
    shape = x.shape
    axes = axes_or_all(axis, x.ndim)
    others = [k for k in range(x.ndim) if k not in axes]
    batch = [shape[k] for k in others]
    rows = permute(x, [*others, *axes]).reshape(*batch, math.prod(shape[k] for k in axes))
    return rows, [1 if k in axes else n for k, n in enumerate(shape)] if keepdims else batch


def _midway(low: Tensor, high: Tensor) -> Tensor:
    wide = np.promote_types(inexact(low).dtype, np.float32)
    return cast((cast(low, wide) + high) / 2, low.dtype if is_half(low.dtype) else None)


# `overwrite_input` only permits a write.
@implements(np.median)
def median(a: Any, axis: Axis = None, *, overwrite_input: bool = False, keepdims: bool = False) -> Tensor:
    rows, shape = _rows(tensor(a), axis, keepdims)
    half, odd = divmod(rows.shape[-1], 2)
    if rows.size == 0:
        return reductions.mean(rows, -1).reshape(shape)[()]
    order = hold(partial_order.argpartition(operand(rows), params=(half,)))
    middle = searching.take_along_axis(rows, order[..., half : half + 1])[..., 0]
    if not odd:
        middle = _midway(reductions.max(searching.take_along_axis(rows, order[..., :half]), -1), middle)
    if is_inexact(rows.dtype):
        middle = where(reductions.any(isnan(rows), -1), math.nan, middle)
    return inexact(middle).reshape(shape)[()]


@implements(np.nanmedian)
def nanmedian(a: Any, axis: Axis = None, *, overwrite_input: bool = False, keepdims: bool = False) -> Tensor:
    x = tensor(a)
    if x.size == 0 or not is_inexact(x.dtype):
        return median(x, axis, keepdims=keepdims)
    rows, shape = _rows(x, axis, keepdims)
    count = reductions.sum(rows == rows, -1)
    pair = searching.take_along_axis(ordering.sort(rows), stack([maximum(count - 1, 0) // 2, count // 2], -1))
    low, high = pair[..., 0], pair[..., 1]
    return where(count % 2, low, _midway(low, high)).reshape(shape)[()]


# For a method that interpolates, where in the sorted elements the quantile q lies: (n + 1 - a - b) q + a - 1.
_PLOTTING_POSITIONS = {
    "linear": (1, 1),
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.rint,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
}


def _quantile(
    skips_nan: bool,
    whole: int,
    a: Any,
    q: Any,
    axis: Axis = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Tensor:
    if not holds_tensor((a, q)):
        raise Unsupported("only its output is a tensor")
    if (plain := peeked((a, q))) and isinstance(plain[0], np.ndarray):  # NumPy need not sort them all
        theirs: Any = getattr(np, "nan" * skips_nan + ("quantile" if whole == 1 else "percentile"))
        return tensor(theirs(*plain, axis, method=method, keepdims=keepdims))[()]
    x, shares = tensors(a, q)
    if (
        category_of(x.dtype) not in "fiu"
        or not x.size
        or (method not in _PLOTTING_POSITIONS and method not in _ROUNDINGS)
    ):
        raise Unsupported(f"it has no rule for {x.size} elements of {x.dtype} by the method {method!r}")
    message = f"{'Quantiles' if whole == 1 else 'Percentiles'} must be in the range [0, {whole}]"
    shares = checked(shares, ~((shares >= 0) & (shares <= whole)), ValueError, message)
    rows, shape = _rows(x, axis, keepdims)
    valid = reductions.sum(rows == rows, -1, keepdims=True)
    count, (alpha, beta) = valid if skips_nan else rows.shape[-1], _PLOTTING_POSITIONS.get(method, (1, 1))
    places: Any = (count + 1 - alpha - beta) * (cast(shares, np.float64).reshape(-1) / whole) + (alpha - 1)
    places = np.broadcast_to(_ROUNDINGS.get(method, np.positive)(places), (*rows.shape[:-1], shares.size))
    last = np.maximum(count - 1, 0)
    places = where(places < 0, 0, where(places > last, last, places))
    below, ordered = np.floor(places).astype(np.int64), ordering.sort(rows)
    if method in _ROUNDINGS and method != "midpoint":
        found = searching.take_along_axis(ordered, below)
    else:
        below = np.minimum(below, np.maximum(last - 1, 0))  # so that the largest quantile has the slope on its left
        low, high = (inexact(searching.take_along_axis(ordered, each)) for each in (below, np.minimum(below + 1, last)))
        is_weak = isinstance(q, (int, float)) and not isinstance(q, np.generic)
        share = cast(places - below, low.dtype if is_weak else np.promote_types(low.dtype, inexact(shares).dtype))
        found = where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    if is_float(rows.dtype) and not skips_nan:
        found = where(valid < rows.shape[-1], math.nan, found)
    return moveaxis(found, -1, 0).reshape((*shares.shape, *shape))[()]


implements(np.quantile)(partial(_quantile, False, 1))
implements(np.percentile)(partial(_quantile, False, 100))
implements(np.nanquantile)(partial(_quantile, True, 1))
implements(np.nanpercentile)(partial(_quantile, True, 100))


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Tensor:
    return searching.searchsorted(a, v, side, sorter)


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Tensor:
    keys, edges = tensors(x, bins)
    if is_complex(keys.dtype):
        raise TypeError("digitize: x may not be complex")
    if edges.ndim != 1:
        raise ValueError(f"digitize: bins must have one axis, not shape {edges.shape}")
    falls = (edges[1:] < edges[:-1]).any()
    edges = checked(edges, falls & (edges[1:] > edges[:-1]), ValueError, "digitize: bins must be monotonic")
    found = searching.searchsorted(where(falls, edges[::-1], edges), keys, "left" if right else "right")
    return where(falls, edges.size - found, found)[()]


# `assume_unique` and `kind` only choose among algorithms.
@implements(np.isin)
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: str | None = None
) -> Tensor:
    if kind not in (None, "sort", "table"):
        raise ValueError(f"isin: kind must be None, 'sort' or 'table', not {kind!r}")
    return searching.isin(element, test_elements, invert=invert)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return searching.count_nonzero(a, axis, keepdims=keepdims)


implements(np.nonzero)(searching.nonzero)


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Tensor:
    return searching.nonzero(tensor(a).reshape(-1))[0]


@implements(np.argwhere)
def argwhere(a: Any) -> Tensor:
    x = tensor(a)
    return searching.beside(x, np.argwhere(x.numpy()))


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any, order: str = "C") -> tuple[Tensor, ...]:
    flat, dims = tensor(indices), as_shape("unravel_index", shape)
    if not is_exact(flat.dtype):
        raise TypeError(f"unravel_index: the indices must be integers, not {flat.dtype}")
    flat, fortran = cast(flat, np.int64), is_fortran("unravel_index", flat, order, "CF")
    outside = (flat < 0) | (flat >= math.prod(dims))
    flat = checked(flat, outside, ValueError, f"unravel_index: an index is out of bounds for shape {dims}")
    return tuple(flat // math.prod(dims[:k] if fortran else dims[k + 1 :]) % n for k, n in enumerate(dims))


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Tensor, ...]:
    found = []
    for k, x in enumerate(map(array_like, args)):
        if x.ndim != 1:
            raise ValueError(f"ix_: each index must have one axis, not shape {x.shape}")
        if x.dtype == bool or not (x.size or hasattr(args[k], "dtype")):  # an empty list holds no floats
            (x,) = x.nonzero()
        found.append(x.reshape([x.size if axis == k else 1 for axis in range(len(args))]))
    return tuple(tensors(*found))


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,  # False only permits another order
) -> Any:
    x = tensor(ar)
    tracked = is_differentiated(operand(x))
    wanted: Any = (bool(return_index) or tracked, return_inverse, return_counts)
    elements = x.numpy().astype(np.float32) if is_bfloat16(x.dtype) else x.numpy()  # in which NumPy knows a NaN
    found = np.unique(elements, *wanted, axis=axis, equal_nan=equal_nan)  # type: ignore[call-overload]
    values, *others = [searching.beside(x, each) for each in (found if any(wanted) else [found])]
    values = values.astype(x.dtype, copy=False)
    if tracked:
        values, others = searching.take(x, others[0], axis), others[not return_index :]
    return (values, *others) if others else values


for _name in ("unique_all", "unique_counts", "unique_inverse", "unique_values"):
    implements(getattr(np, _name))(getattr(searching, _name))


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb", axis: Axis = None) -> Tensor:
    x = tensor(filt)
    if trim.lower() not in ("fb", "bf", "f", "b"):
        raise ValueError(f"trim_zeros: trim must hold 'f', 'b' or both, not {trim!r}")
    if is_followed(operand(x)) and callers.is_poly1d():
        return x
    places = np.argwhere(x.numpy())
    for k in axes_or_all(axis, x.ndim):
        start = places[:, k].min() if places.size and "f" in trim.lower() else 0
        stop = 0 if not places.size else places[:, k].max() + 1 if "b" in trim.lower() else None
        x = x[at(k, slice(start, stop))]
    return x
