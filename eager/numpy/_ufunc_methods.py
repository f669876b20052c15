"""``reduce``, ``accumulate``, ``reduceat`` and ``at``, for any ufunc that has a row."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.typing import DTypeLike

from eager._core.convert import hold, operand
from eager._core.dispatch import in_transform, is_followed, shortcuts_allowed
from eager._core.dtypes import is_complex, is_inexact
from eager._core.indexing import add_at
from eager._core.tensor import Tensor
from eager._core.traits import is_linked
from eager._core.trees import leaves
from eager.api import creation, ordering, reductions
from eager.api.arithmetic import where
from eager.api.fallback import is_elsewhere
from eager.api.manipulation import broadcast_to, concat, moveaxis, stack
from eager.api.operands import as_operand
from eager.numpy._registry import Unsupported
from eager.numpy._ufunc_rows import UFUNCS, cast, choose, kind_of

_Row = Callable[..., Any]
_NO_VALUE: Any = np._NoValue

_REDUCTIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    np.add: lambda x, axes: reductions.sum(x, axes, x.dtype),
    np.multiply: lambda x, axes: reductions.prod(x, axes, x.dtype),
    np.maximum: reductions.max,
    np.minimum: reductions.min,
    np.fmax: lambda x, axes: _skipping_nan(reductions.max, -np.inf, x, axes),
    np.fmin: lambda x, axes: _skipping_nan(reductions.min, np.inf, x, axes),
    np.logical_and: reductions.all,
    np.logical_or: reductions.any,
}
# With no option but the axes, these reduce exactly as the functions do.
_FUNCTIONS: dict[np.ufunc, Callable[..., Tensor]] = {
    **{ufunc: _REDUCTIONS[ufunc] for ufunc in (np.maximum, np.minimum, np.logical_and, np.logical_or)},
    np.add: reductions.sum,
    np.multiply: reductions.prod,
}
_SCANS = {np.add: ordering.cumulative_sum, np.multiply: ordering.cumulative_prod}
_ASSOCIATIVE = {
    *_REDUCTIONS,
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.logical_xor),
    *(np.hypot, np.logaddexp, np.logaddexp2),
}


def _skipping_nan(extreme: Callable[..., Tensor], loser: float, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    if not is_inexact(x.dtype):
        return extreme(x, axes)
    missing = x != x
    filler = complex(loser, loser) if is_complex(x.dtype) else loser
    return choose(reductions.all(missing, axes), np.nan, extreme(choose(missing, filler, x), axes))


def _numpy_can_have(*arguments: Any) -> bool:
    # Then NumPy's one pass is quicker than our many.
    if in_transform() or not shortcuts_allowed():
        return False
    return not any(is_elsewhere(x) or is_followed(operand(x)) for x in leaves(arguments) if isinstance(x, Tensor))


def _model(x: Tensor) -> Any:
    """A tiny array on which NumPy checks the other arguments and chooses the dtype."""
    return np.ones([min(length, 1) for length in x.shape], x.dtype)


def mask_of(name: str, flags: Any) -> Tensor:
    """The ``where=`` argument as a boolean tensor."""
    mask = as_operand(flags)
    if mask.dtype != bool and isinstance(flags, (Tensor, np.ndarray)):
        raise TypeError(f"{name}: where must be boolean, not {mask.dtype}")
    return mask.astype(bool, copy=False)


def _halving(row: _Row, x: Tensor) -> Tensor:
    while (length := len(x)) > 1:
        half = length // 2
        pairs = row(x[:half], x[half : 2 * half])
        x = concat([pairs, x[-1:]]) if length % 2 else pairs
    return x[0]


def reduce(
    ufunc: Any,
    array: Any,
    axis: Any = 0,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    initial: Any = _NO_VALUE,
    where: Any = True,
) -> Tensor:
    x = as_operand(array)
    if ufunc in _FUNCTIONS and dtype is None and initial is _NO_VALUE and where is True and x.ndim and x.size:
        return _FUNCTIONS[ufunc](x, axis, keepdims=keepdims)
    row, name = UFUNCS[ufunc], f"np.{ufunc.__name__}.reduce"
    given = initial is not _NO_VALUE and initial is not None
    mask = None if where is True else broadcast_to(mask_of(name, where), x.shape)
    checked = {"initial": 1 if given else initial, "where": True if mask is None else np.True_}
    dtype = ufunc.reduce(_model(x), axis, dtype, **checked).dtype
    if given and np.ndim(initial):
        raise ValueError(f"{name}: initial must be a single number")
    if ufunc not in _REDUCTIONS and _numpy_can_have(x, mask, initial):
        chosen = True if mask is None else mask.numpy()
        with np.errstate(all="ignore"):
            found = ufunc.reduce(
                x.numpy(), axis, dtype, None, keepdims, cast(initial, dtype) if given else initial, chosen
            )
        return hold(operand(found), True)
    axes = tuple(range(x.ndim)) if axis is None or x.ndim == 0 else normalize_axis_tuple(axis, x.ndim)
    kept = [length for k, length in enumerate(x.shape) if k not in axes]
    shape = [1 if k in axes else length for k, length in enumerate(x.shape)] if keepdims else kept
    count = math.prod(x.shape[k] for k in axes)
    identity = None if ufunc.identity is None or initial is None else np.array(ufunc.identity).astype(dtype)
    start = cast(initial, dtype) if given else identity
    x = cast(x, dtype)

    def in_rows(y: Tensor) -> Tensor:
        return moveaxis(y, axes, range(len(axes))).reshape(count, *kept)

    if count == 0:
        found = creation.full(kept, start, dtype, device=x.device)
    elif ufunc in _ASSOCIATIVE:
        if mask is not None:  # those with no identity are extremes, which a repeat of the start leaves as they are
            x = choose(mask, x, start if identity is None else identity)
        found = _REDUCTIONS[ufunc](x, axes) if ufunc in _REDUCTIONS else _halving(row, in_rows(x))
        if given or (start is not None and ufunc not in _REDUCTIONS):
            found = row(start, found)
    else:
        terms, flags = in_rows(x), None if mask is None else in_rows(mask)
        found = terms[0] if start is None else start
        for k in range(start is None, count):
            found = row(found, terms[k]) if flags is None else choose(flags[k], row(found, terms[k]), found)
    return hold(operand(found.reshape(shape)), True)


def accumulate(ufunc: np.ufunc, array: Any, axis: Any = 0, dtype: DTypeLike | None = None) -> Tensor:
    x, row = as_operand(array), UFUNCS[ufunc]
    dtype = ufunc.accumulate(_model(x), axis, dtype).dtype
    (axis,) = normalize_axis_tuple(0 if axis is None else axis, x.ndim)
    if ufunc in _SCANS:
        return _SCANS[ufunc](x, axis=axis, dtype=dtype)
    if _numpy_can_have(x):
        with np.errstate(all="ignore"):
            return hold(operand(ufunc.accumulate(x.numpy(), axis, dtype)))
    x, reach = moveaxis(x.astype(dtype), axis, 0), 1
    if ufunc in _ASSOCIATIVE:
        while reach < len(x):
            x, reach = concat([x[:reach], row(x[:-reach], x[reach:])]), 2 * reach
    elif len(x):
        totals = [x[0]]
        for term in x[1:]:
            totals.append(row(totals[-1], term))
        x = stack(totals)
    return moveaxis(x, 0, axis)


def reduceat(ufunc: np.ufunc, array: Any, indices: Any, axis: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    x, starts = as_operand(array), np.asarray(indices) if isinstance(indices, Tensor) else indices
    if _numpy_can_have(x) or x.ndim == 0:
        with np.errstate(all="ignore"):
            return hold(operand(ufunc.reduceat(x.numpy(), starts, axis, dtype)))
    axis = normalize_axis_index(axis, x.ndim)
    dtype = ufunc.reduceat(np.ones(x.shape[axis], x.dtype), starts, 0, dtype).dtype
    x, starts = moveaxis(cast(x, dtype), axis, 0), [int(start) for start in starts]
    stops = [*starts[1:], len(x)]
    parts = [reduce(ufunc, x[i : max(j, i + 1)], 0, dtype, initial=None) for i, j in zip(starts, stops, strict=False)]
    return moveaxis(stack(parts) if parts else x[:0].copy(), 0, axis)


def at(ufunc: np.ufunc, a: Any, indices: Any, *operands: Any) -> None:
    if not isinstance(a, Tensor):
        raise Unsupported("its target is an ndarray")
    if ufunc.nout > 1 or ufunc.signature or len(operands) != ufunc.nin - 1:
        raise Unsupported("these operands are not supported")
    row, dtypes = UFUNCS[ufunc], ufunc.resolve_dtypes((a.dtype, *map(kind_of, operands), None))
    keeps_kind = np.can_cast(dtypes[-1], a.dtype, "same_kind")
    if ufunc in (np.add, np.subtract) and keeps_kind:
        terms = cast(operands[0], dtypes[-1])
        return add_at(a, indices, terms if ufunc is np.add else np.negative(terms))
    if _numpy_can_have(a, indices, operands) and not is_linked(a):
        raise Unsupported("no transform is running")
    places = creation.arange(a.size, device=a.device).reshape(a.shape)[indices]
    others = [broadcast_to(as_operand(cast(b, dtypes[1])), places.shape).flatten() for b in operands]
    places, flat = places.reshape(-1), a.flatten()
    if ufunc in _ASSOCIATIVE and keeps_kind:
        # Once sorted, the terms for one element are a run. Its last place gathers them all, and the last write wins.
        order = ordering.argsort(places)
        places, terms, reach = places[order], creation.asarray(others[0], device=a.device)[order], 1
        while reach < len(terms):
            joined = where(places[reach:] == places[:-reach], row(terms[:-reach], terms[reach:]), terms[reach:])
            terms, reach = concat([terms[:reach], joined]), 2 * reach
        flat[places] = row(flat[places], terms)
    else:
        for k, place in enumerate(places):
            flat[place] = row(flat[place], *[b[k] for b in others])
    a[...] = flat.reshape(a.shape)
    return None
