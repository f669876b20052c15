"""Dividing vectors by their norms, also where those norms overflow."""

from typing import Any

from eager._core.tensor import Tensor
from eager.api.arithmetic import where
from eager.api.manipulation import broadcast_arrays
from eager.api.operands import as_operand
from eager.api.reductions import Axis, in_units
from eager.linalg import vector_norm
from eager.ops.precision import rounded_once

__all__ = ["cosine_similarity", "normalize"]


@rounded_once
def normalize(x: Any, p: float = 2.0, axis: Axis = 1, eps: float = 1e-12) -> Tensor:
    """``x`` divided by its ``p``-norm along ``axis``, or by ``eps`` if that is larger."""
    x = as_operand(x)
    scaled, unit = in_units("normalize", x, axis)
    size = vector_norm(scaled, axis=axis, keepdims=True, ord=p)
    whole = size if p == 0 else size * unit  # order 0 counts, in any unit
    floored = whole < eps
    return where(floored | (p == 0), x, scaled) / where(floored, eps, size)


@rounded_once
def cosine_similarity(x: Any, y: Any, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """``x . y / maximum(norm(x) * norm(y), eps)`` along ``axis``, once the two are broadcast."""
    x, y = broadcast_arrays(as_operand(x), as_operand(y))
    (first, first_unit), (second, second_unit) = (in_units("cosine_similarity", each, axis) for each in (x, y))
    size = vector_norm(first, axis=axis) * vector_norm(second, axis=axis)
    unit = (first_unit * second_unit).reshape(size.shape)
    floored = size * unit < eps
    return (first * second).sum(axis) / where(floored, eps, size) * where(floored, unit, 1)
