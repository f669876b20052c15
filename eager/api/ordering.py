"""Running totals and sorting."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core.convert import as_tensor, operand, result
from eager._core.dispatch import Primitive
from eager._core.layout import as_dtype, axis_index
from eager._core.tensor import Tensor
from eager.api.arithmetic import astype
from eager.api.creation import full
from eager.api.manipulation import concat, flip
from eager.primitives import ordering

__all__ = ["argsort", "cumulative_prod", "cumulative_sum", "sort"]


def _along(primitive: Primitive, x: Tensor, axis: int) -> Tensor:
    return result(primitive(operand(x), params=axis_index(primitive.name, axis, x.ndim) - x.ndim))


def _running(primitive: Primitive, x: Any, axis: int | None, dtype: DTypeLike | None, initial: int | None) -> Tensor:
    x = as_tensor(x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"{primitive.name}: shape {x.shape} has several axes, so name one")
    if dtype is None:
        dtype = x.dtype if x.dtype.kind in "fc" else np.uint64 if x.dtype.kind == "u" else np.int64
    axis = 0 if axis is None else axis
    totals = _along(primitive, astype(x if x.ndim else x.reshape(1), as_dtype(dtype), copy=False), axis)
    if initial is None:
        return totals
    shape = list(totals.shape)
    shape[axis] = 1
    return concat([full(shape, initial, totals.dtype, device=totals.device), totals], axis)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running sums along ``axis``, after a 0 with ``include_initial``. Small integers give 64 bits.

    >>> eager.cumulative_sum(eager.array([1, 2, 3]))
    Tensor([1, 3, 6])
    """
    return _running(ordering.running_sum, x, axis, dtype, 0 if include_initial else None)


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running products along ``axis``, after a 1 with ``include_initial``. Derivatives are exact at zeros."""
    return _running(ordering.running_product, x, axis, dtype, 1 if include_initial else None)


def sort(x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """A copy in ascending order along ``axis``, or flattened for None. NaN counts as largest.

    Equal elements keep their order. ``stable=False`` only permits another.
    """
    x, axis = (as_tensor(x).reshape(-1), 0) if axis is None else (as_tensor(x), axis)
    if descending:
        return flip(_along(ordering.sort, flip(x, axis), axis), axis).copy()
    return _along(ordering.sort, x, axis)


def argsort(x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that ``sort`` puts in order. Equal elements keep theirs; ``stable=False`` only permits another."""
    keys, axis = (as_tensor(x).reshape(-1), 0) if axis is None or np.ndim(x) == 0 else (as_tensor(x), axis)
    if descending:
        from_the_end = flip(_along(ordering.argsort, flip(keys, axis), axis), axis)
        return keys.shape[axis] - 1 - from_the_end
    return _along(ordering.argsort, keys, axis)
