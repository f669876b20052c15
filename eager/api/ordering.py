"""Running totals and sorting."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core.convert import as_tensor
from eager._core.tensor import Tensor
from eager._kernels.scan import running
from eager._kernels.sort import sorted_along
from eager.api.creation import full
from eager.api.manipulation import concat, flip
from eager.primitives import ordering

__all__ = ["argsort", "cumulative_prod", "cumulative_sum", "sort"]


def _after(initial: int, totals: Tensor, axis: int | None) -> Tensor:
    shape = list(totals.shape)
    shape[axis or 0] = 1
    return concat([full(shape, initial, totals.dtype, device=totals.device), totals], axis or 0)


def cumulative_sum(
    x: Any, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running sums along ``axis``, after a 0 with ``include_initial``. Small integers give 64 bits.

    >>> eager.cumulative_sum(eager.array([1, 2, 3]))
    Tensor([1, 3, 6])
    """
    totals = running(ordering.running_sum, x, axis, dtype, False)
    return _after(0, totals, axis) if include_initial else totals


def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: DTypeLike | None = None, include_initial: bool = False
) -> Tensor:
    """The running products along ``axis``, after a 1 with ``include_initial``. Derivatives are exact at zeros."""
    totals = running(ordering.running_product, x, axis, dtype, False)
    return _after(1, totals, axis) if include_initial else totals


def check_kind(kind: Any, stable: bool | None) -> None:
    """Raise for a method that NumPy refuses. Our one sort is stable, which satisfies any that it accepts."""
    np.empty(0).sort(kind=kind, stable=stable)


def sort(x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """A copy in ascending order along ``axis``, or flattened for None. NaN counts as largest.

    Equal elements keep their order. ``stable=False`` only permits another.
    """
    if not descending:
        return sorted_along(ordering.sort, x, axis)
    x, axis = (as_tensor(x).reshape(-1), 0) if axis is None else (as_tensor(x), axis)
    return flip(sorted_along(ordering.sort, flip(x, axis), axis), axis).copy()


def argsort(x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that ``sort`` puts in order. Equal elements keep theirs; ``stable=False`` only permits another."""
    if not descending:
        return sorted_along(ordering.argsort, x, axis)
    keys = as_tensor(x)
    keys, axis = (keys.reshape(-1), 0) if axis is None or keys.ndim == 0 else (keys, axis)
    from_the_end = flip(sorted_along(ordering.argsort, flip(keys, axis), axis), axis)
    return keys.shape[axis] - 1 - from_the_end
