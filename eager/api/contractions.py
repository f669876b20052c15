"""Products of vectors, and sums of products over chosen axes. Most are one matrix product."""

import math
import operator
from typing import Any

from eager._core.convert import hold, operand, result
from eager._core.dtypes import is_complex
from eager._core.functions import product
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._core.views import permute, reshape
from eager._kernels.matmul import inner_products, outer_products
from eager.api.operands import distinct_axes, is_several
from eager.primitives.elementwise import conj

__all__ = ["tensordot", "vecdot"]


def _merged(value: Value, *groups: list[int]) -> Value:
    """The value with one axis for each group of its own."""
    shape, order = value.shape, [i for group in groups for i in group]
    if order != sorted(order):
        value = permute(value, order)
    return reshape(value, [math.prod([shape[i] for i in group]) for group in groups], None)


def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Tensor:
    """The products summed over pairs of axes: the last ``axes`` of ``x1`` with the first of ``x2``, or two lists.

    The result has the other axes of ``x1`` and then those of ``x2``. Nothing is conjugated.
    """
    a, b = operand(x1), operand(x2)
    if is_several(axes):
        if len(axes) != 2:
            raise ValueError(f"tensordot: axes must be a count, or the axes of each tensor, not {axes}")
        of_a, of_b = distinct_axes("tensordot", axes[0], a.ndim), distinct_axes("tensordot", axes[1], b.ndim)
    elif 0 <= (count := operator.index(axes)) <= min(a.ndim, b.ndim):
        of_a, of_b = list(range(a.ndim - count, a.ndim)), list(range(count))
    else:
        raise ValueError(f"tensordot: cannot sum over {axes} axes of shapes {a.shape} and {b.shape}")
    first, second = a.shape, b.shape
    if [first[i] for i in of_a] != [second[i] for i in of_b]:
        raise ValueError(f"tensordot: axes {of_a} of shape {first} do not match axes {of_b} of shape {second}")
    rows, cols = [i for i in range(a.ndim) if i not in of_a], [i for i in range(b.ndim) if i not in of_b]
    summed = product(
        _merged(a, rows, of_a) if rows else _merged(a, of_a), _merged(b, of_b, cols) if cols else _merged(b, of_b)
    )
    if len(rows) > 1 or len(cols) > 1:
        summed = reshape(summed, [first[i] for i in rows] + [second[i] for i in cols], None)
    return hold(summed)


def _vectors(value: Value, axis: int) -> Value:
    axis = axis_index("vecdot", axis, value.ndim)
    return value if axis == value.ndim - 1 else permute(value, [*range(axis), *range(axis + 1, value.ndim), axis])


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The sum of ``conj(x1) * x2`` along ``axis``. The other axes broadcast."""
    a, b = operand(x1), operand(x2)
    if axis != -1 or type(axis) is not int or not (a.ndim and b.ndim):
        a, b = _vectors(a, axis), _vectors(b, axis)
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vecdot: the vectors have lengths {a.shape[-1]} and {b.shape[-1]}")
    return result(inner_products(conj(a) if is_complex(a.dtype) else a, b))


def outer(x: Tensor, y: Tensor) -> Tensor:
    """All the products of two vectors' elements."""
    column, row = operand(x), operand(y)
    if column.dtype.char in "fd" and row.dtype.char in "fd":  # as a matrix product, its gradients need no temporary
        return result(outer_products(column, row))
    return x[:, None] * y


def cross(u: list[Tensor], v: list[Tensor]) -> list[Tensor]:
    """The three components of a cross product, from those of its factors."""
    last = u[0] * v[1] - u[1] * v[0]
    return [u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], last]
