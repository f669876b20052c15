"""NumPy's reductions and running totals, with ``where`` and ``initial``, and their variants that skip NaN."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eager._core.convert import as_tensor, operand
from eager._core.dtypes import float_info, is_float, is_half, is_inexact
from eager._core.host import concrete, peek
from eager._core.layout import as_dtype
from eager._core.tensor import Tensor
from eager._core.views import broadcast
from eager.api import arithmetic, ordering, reductions
from eager.api.coercion import cast, checked, scalar_if_0d, tensor, tensors
from eager.api.operands import is_at_hand
from eager.api.reductions import Axis
from eager.api.searching import beside
from eager.numpy._registry import implements
from eager.primitives.elementwise import isnan, maximum, minimum, sqrt
from eager.primitives.squares import Total, norm, sum_of_squares

_DType = DTypeLike | None


def _with_mask(operation: str, a: Any, where: Any) -> tuple[Tensor, Tensor]:
    x, mask = tensors(a, where)
    if mask.dtype != bool and isinstance(where, (Tensor, np.ndarray)):
        raise TypeError(f"{operation}: where must be boolean, not {mask.dtype}")
    return x, broadcast(cast(mask, bool), x.shape)


def _selected(operation: str, a: Any, where: Any, filler: Any) -> Any:
    """``a`` with ``filler`` in the places that ``where`` leaves out."""
    if where is True:
        return a
    x, mask = _with_mask(operation, a, where)
    return arithmetic.where(mask, x, filler)


def _start(operation: str, initial: Any, dtype: np.dtype[Any]) -> Tensor | NDArray[Any]:
    if np.ndim(initial):
        raise ValueError(f"{operation}: initial must be one number, not of shape {np.shape(initial)}")
    return cast(tensor(initial), dtype) if isinstance(initial, Tensor) else np.array(initial, dtype)


@implements(np.sum)
def sum(
    a: Any, axis: Axis = None, dtype: _DType = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    found = reductions.sum(a if where is True else _selected("sum", a, where, False), axis, dtype, keepdims=keepdims)
    return found if initial is None else found + _start("sum", initial, found.dtype)


@implements(np.prod)
def prod(
    a: Any, axis: Axis = None, dtype: _DType = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Tensor:
    found = reductions.prod(_selected("prod", a, where, True), axis, dtype, keepdims=keepdims)
    return found if initial is None else found * _start("prod", initial, found.dtype)


def _extreme(largest: bool, a: Any, axis: Axis, keepdims: bool, initial: Any, where: Any) -> Tensor:
    name, reduce, combine = ("max", reductions.max, maximum) if largest else ("min", reductions.min, minimum)
    if initial is None:
        if where is not True:
            raise ValueError(f"{name}: where needs initial too, in case that it selects nothing")
        return reduce(a, axis, keepdims=keepdims)
    x = tensor(a)
    start = _start(name, initial, x.dtype)
    if x.size == 0:
        return cast(reductions.sum(x, axis, keepdims=keepdims), x.dtype) + start
    return combine(reduce(_selected(name, x, where, start), axis, keepdims=keepdims), start)


@implements(np.max, np.amax)
def max(a: Any, axis: Axis = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    return _extreme(True, a, axis, keepdims, initial, where)


@implements(np.min, np.amin)
def min(a: Any, axis: Axis = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    return _extreme(False, a, axis, keepdims, initial, where)


@implements(np.ptp)
def ptp(a: Any, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    return reductions.max(a, axis, keepdims=keepdims) - reductions.min(a, axis, keepdims=keepdims)


@implements(np.any)
def any(a: Any, axis: Axis = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    return reductions.any(_selected("any", a, where, False), axis, keepdims=keepdims)


@implements(np.all)
def all(a: Any, axis: Axis = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    return reductions.all(_selected("all", a, where, True), axis, keepdims=keepdims)


@implements(np.argmax)
def argmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return reductions.argmax(a, axis, keepdims=keepdims)


@implements(np.argmin)
def argmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return reductions.argmin(a, axis, keepdims=keepdims)


def _average(x: Tensor, mask: Tensor | None, axis: Axis, dtype: _DType, keepdims: bool, less: float) -> Tensor:
    """The sum of the selected elements over their count, less ``less``."""
    if mask is None:
        return reductions.average("var", x, axis, dtype, keepdims, less)
    wanted = as_dtype(dtype if dtype is not None else x.dtype if is_inexact(x.dtype) else np.float64)
    wide = np.dtype(np.float32) if is_half(wanted) else wanted
    real = float_info(wide).dtype if is_inexact(wide) else np.float64
    count = maximum(reductions.sum(mask, axis, real, keepdims=keepdims) - float(less), 0)
    x = arithmetic.where(mask, x, False)
    return cast(reductions.sum(x, axis, wide, keepdims=keepdims) / count, wanted)


@implements(np.mean)
def mean(a: Any, axis: Axis = None, dtype: _DType = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    if where is True:
        return reductions.mean(a, axis, dtype, keepdims=keepdims)
    return _average(*_with_mask("mean", a, where), axis, dtype, keepdims, 0)


def _correction(ddof: float, correction: float | None) -> float:
    if correction is not None and ddof != 0:
        raise ValueError("var: give ddof or correction, but not both")
    return ddof if correction is None else correction


def _spread(
    measure: Total,
    a: Any,
    axis: Axis = None,
    dtype: _DType = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Tensor:
    less = _correction(ddof, correction)
    if where is True and dtype is None and mean is None:
        return reductions.spread(measure, a, axis, keepdims, less)
    x, mask = (tensor(a), None) if where is True else _with_mask("var", a, where)
    x = x if mean is None else tensors(a, mean)[0]
    if dtype is not None and not is_float(np.dtype(dtype)):
        # NumPy rounds the mean, and then the variance, to such a dtype.
        deviation = x - (_average(x, mask, axis, dtype, True, 0) if mean is None else mean)
        found = _average(reductions.squared_magnitude(deviation), mask, axis, dtype, keepdims, less)
        return cast(sqrt(found), found.dtype) if measure.root else found
    x = x if dtype is None else cast(x, np.promote_types(x.dtype, dtype))
    x = x if mean is None else x - mean
    chosen = None if mask is None else operand(broadcast(mask, x.shape))
    found = reductions.spread(measure, x, axis, keepdims, less, chosen, centred=mean is None)
    return found if dtype is None else cast(found, dtype)


var = implements(np.var)(partial(_spread, sum_of_squares))
std = implements(np.std)(partial(_spread, norm))


def _flat_unless(a: Any, axis: int | None) -> Tensor:
    x = as_tensor(a)
    return x.reshape(-1) if axis is None or x.ndim == 0 else x


@implements(np.cumsum)
def cumsum(a: Any, axis: int | None = None, dtype: _DType = None) -> Tensor:
    return ordering.cumulative_sum(_flat_unless(a, axis), axis=axis, dtype=dtype)


@implements(np.cumprod)
def cumprod(a: Any, axis: int | None = None, dtype: _DType = None) -> Tensor:
    return ordering.cumulative_prod(_flat_unless(a, axis), axis=axis, dtype=dtype)


implements(getattr(np, "cumulative_sum", None))(ordering.cumulative_sum)
implements(getattr(np, "cumulative_prod", None))(ordering.cumulative_prod)


def _nan_as(a: Any, filler: Any) -> Tensor:
    x = tensor(a)
    return arithmetic.where(isnan(x), filler, x) if is_inexact(x.dtype) else x


def _numbers(operation: str, a: Any, dtype: _DType, where: Any) -> tuple[Tensor, Any]:
    """The tensor, and ``where`` without the places of its NaNs."""
    x, mask = (tensor(a), True) if where is True else _with_mask(operation, a, where)
    if not is_inexact(x.dtype):
        return x, mask
    if dtype is not None and not is_inexact(np.dtype(dtype)):
        raise TypeError(f"{operation}: dtype must be floating-point for {x.dtype} input, not {np.dtype(dtype)}")
    return x, x == x if mask is True else (x == x) & mask


@implements(np.nansum)
def nansum(a: Any, axis: Axis = None, dtype: _DType = None, **options: Any) -> Tensor:
    return sum(_nan_as(a, 0), axis, dtype, **options)


@implements(np.nanprod)
def nanprod(a: Any, axis: Axis = None, dtype: _DType = None, **options: Any) -> Tensor:
    return prod(_nan_as(a, 1), axis, dtype, **options)


@implements(np.nancumsum)
def nancumsum(a: Any, axis: int | None = None, dtype: _DType = None) -> Tensor:
    return cumsum(_nan_as(a, 0), axis, dtype)


@implements(np.nancumprod)
def nancumprod(a: Any, axis: int | None = None, dtype: _DType = None) -> Tensor:
    return cumprod(_nan_as(a, 1), axis, dtype)


@implements(np.nanmean)
def nanmean(a: Any, axis: Axis = None, dtype: _DType = None, *, keepdims: bool = False, where: Any = True) -> Tensor:
    x, mask = _numbers("nanmean", a, dtype, where)
    return mean(x, axis, dtype, keepdims=keepdims, where=mask)


def _nan_spread(
    measure: Total, a: Any, axis: Axis = None, dtype: _DType = None, *, where: Any = True, **options: Any
) -> Tensor:
    x, mask = _numbers("nanvar", a, dtype, where)
    found = _spread(measure, x, axis, dtype, where=mask, **options)
    less = _correction(options.get("ddof", 0), options.get("correction"))
    if not less or not is_inexact(x.dtype):
        return found
    # Where var gives infinity for want of degrees of freedom, this gives NaN.
    too_few = reductions.sum(mask, axis, keepdims=options.get("keepdims", False)) <= less
    return arithmetic.where(too_few, math.nan, found)[()]


nanvar = implements(np.nanvar)(partial(_nan_spread, sum_of_squares))
nanstd = implements(np.nanstd)(partial(_nan_spread, norm))


def _nan_extreme(largest: bool, a: Any, axis: Axis, keepdims: bool, initial: Any, where: Any) -> Tensor:
    x = tensor(a)
    if initial is None and where is True and x.size and is_float(x.dtype) and is_at_hand(value := operand(x)):
        skipping: Any = np.fmax if largest else np.fmin
        extremes = skipping.reduce(peek(concrete(value)), axis, keepdims=keepdims)
        return scalar_if_0d(beside(x, np.asarray(extremes, order="C")))
    found = _extreme(largest, _nan_as(x, -math.inf if largest else math.inf), axis, keepdims, initial, where)
    if initial is not None or not is_inexact(x.dtype):
        return found
    return arithmetic.where(reductions.all(isnan(x), axis, keepdims=keepdims), math.nan, found)[()]


@implements(np.nanmax)
def nanmax(a: Any, axis: Axis = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    return _nan_extreme(True, a, axis, keepdims, initial, where)


@implements(np.nanmin)
def nanmin(a: Any, axis: Axis = None, *, keepdims: bool = False, initial: Any = None, where: Any = True) -> Tensor:
    return _nan_extreme(False, a, axis, keepdims, initial, where)


@implements(np.nanargmax)
def nanargmax(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return argmax(_nan_as(_with_numbers("nanargmax", a, axis), -math.inf), axis, keepdims=keepdims)


@implements(np.nanargmin)
def nanargmin(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    return argmin(_nan_as(_with_numbers("nanargmin", a, axis), math.inf), axis, keepdims=keepdims)


def _with_numbers(operation: str, a: Any, axis: int | None) -> Tensor:
    x = tensor(a)
    return checked(x, reductions.all(isnan(x), axis), ValueError, f"{operation}: a slice holds nothing but NaN")
