"""Limiting gradients. Each function takes a nest of them, and gives a nest of new tensors."""

from functools import reduce
from typing import Any

import numpy as np

from eager._core.convert import as_tensor, operand, result
from eager._core.tensor import Tensor
from eager._core.trees import Nest
from eager._core.value import Value
from eager._kernels.reduce import axes_mask
from eager.api.arithmetic import clip, where
from eager.primitives.elementwise import maximum, sqrt
from eager.primitives.helpers import stop
from eager.primitives.ranges import unit_near
from eager.primitives.squares import Total, norm, sum_of_squares
from eager.primitives.values import as_type
from eager.transforms.nests import tree_map

__all__ = ["clip_by_global_norm", "clip_by_value", "global_norm"]


def _wide(x: Any) -> Value:
    value = operand(x)
    return as_type(value, np.promote_types(value.dtype, np.float32))


def _over_all(measure: Total, x: Value, divisor: float) -> Value:
    return measure.of(x, (axes_mask("global_norm", None, x.ndim), False, False, divisor))


def _norm_and_unit(grads: Any) -> tuple[Tensor, Tensor]:
    """Two numbers whose product is the norm. Both are in range even if it is not."""
    parts = [_wide(x) for x in Nest(grads).leaves] or [operand(0.0)]
    sizes = [_over_all(norm, stop(x), 2.0 * x.size + 1) for x in parts]  # each less than its largest element
    unit = unit_near(reduce(maximum, sizes))
    first, *others = (_over_all(sum_of_squares, x / unit, 1.0) for x in parts)
    return result(sqrt(sum(others, first))), result(unit)


def global_norm(grads: Any) -> Tensor:
    """The Euclidean norm of all their elements together, in at least float32."""
    size, unit = _norm_and_unit(grads)
    return size * unit


def clip_by_global_norm(grads: Any, max_norm: float) -> Any:
    """The gradients, all scaled down alike if their ``global_norm`` is above ``max_norm``.

    >>> eager.optim.clip_by_global_norm([eager.array([3.0]), eager.array([4.0])], 2.5)
    [Tensor([1.5]), Tensor([2.])]
    """
    if not isinstance(max_norm, Tensor) and not max_norm > 0:
        raise ValueError(f"clip_by_global_norm: max_norm must be positive, not {max_norm}")
    size, unit = _norm_and_unit(grads)
    within = size * unit <= max_norm
    factor, unit = where(within, 1, max_norm / size), where(within, 1, unit)

    def clipped(x: Any) -> Tensor:
        scaled: Tensor = x / unit  # the ratio of the limit to the norm itself may underflow
        scaled *= factor
        return scaled.astype(as_tensor(x).dtype, copy=False)

    return tree_map(clipped, grads, dataclasses=True)


def clip_by_value(grads: Any, low: float, high: float) -> Any:
    """The gradients, with each element brought between ``low`` and ``high``."""
    if not isinstance(low, Tensor) and not isinstance(high, Tensor) and not low <= high:
        raise ValueError(f"clip_by_value: low is {low}, which is above high, {high}")
    return tree_map(lambda x: clip(x, low, high), grads, dataclasses=True)
