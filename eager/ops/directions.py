"""Dividing vectors by their norms, also where those norms overflow."""

from typing import Any

from eager._core.convert import operand, result
from eager._core.tensor import Tensor
from eager._kernels.reduce import axes_mask
from eager.api.arithmetic import where
from eager.api.reductions import Axis
from eager.linalg import vector_norm
from eager.primitives.ranges import peak, unit_near
from eager.primitives.values import widened


def in_units(name: str, x: Tensor, axis: Axis) -> tuple[Tensor, Tensor]:
    """``x`` in at least float32 and divided by a unit for each vector, so that its squares are in range; the units."""
    value = widened(operand(x))
    unit = unit_near(peak(value, axes_mask(name, axis, x.ndim)))
    return result(value / unit), result(unit)


def normalize(x: Tensor, axis: Axis, order: float, floor: Any) -> Tensor:
    """``x / maximum(norm, floor)``, in at least float32."""
    scaled, unit = in_units("normalize", x, axis)
    size = vector_norm(scaled, axis=axis, keepdims=True, ord=order)
    whole = size if order == 0 else size * unit  # order 0 counts, in any unit
    floored = whole < floor
    return where(floored | (order == 0), x, scaled) / where(floored, floor, size)


def cosine_similarity(x: Tensor, y: Tensor, axis: int, floor: float) -> Tensor:
    """``x . y / maximum(norm(x) * norm(y), floor)``, in at least float32."""
    (first, first_unit), (second, second_unit) = (in_units("cosine_similarity", each, axis) for each in (x, y))
    size = vector_norm(first, axis=axis) * vector_norm(second, axis=axis)
    unit = (first_unit * second_unit).reshape(size.shape)
    floored = size * unit < floor
    return (first * second).sum(axis) / where(floored, floor, size) * where(floored, unit, 1)
