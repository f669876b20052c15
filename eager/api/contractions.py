"""Sums of products over chosen axes, each as one matrix product."""

import math
import operator
from typing import Any

from eager._core.convert import hold, operand, result
from eager._core.functions import product
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._core.views import permute, reshape
from eager.api.manipulation import distinct_axes, is_several
from eager.primitives.elementwise import conj

__all__ = ["tensordot", "vecdot"]


def _as_matrix(value: Value, rows: list[int], cols: list[int]) -> Value:
    shape = value.shape
    lengths = (math.prod([shape[i] for i in rows]), math.prod([shape[i] for i in cols]))
    return reshape(permute(value, rows + cols), lengths, None)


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
    summed = product(_as_matrix(a, rows, of_a), _as_matrix(b, of_b, cols))
    return hold(reshape(summed, [first[i] for i in rows] + [second[i] for i in cols], None))


def _vectors(x: Any, axis: int) -> Value:
    value = operand(x)
    axis = axis_index("vecdot", axis, value.ndim)
    return value if axis == value.ndim - 1 else permute(value, [*range(axis), *range(axis + 1, value.ndim), axis])


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The sum of ``conj(x1) * x2`` along ``axis``. The other axes broadcast."""
    a, b = _vectors(x1, axis), _vectors(x2, axis)
    first, second = a.shape, b.shape
    if first[-1] != second[-1]:
        raise ValueError(f"vecdot: the vectors have lengths {first[-1]} and {second[-1]}")
    if a.dtype.kind == "c":
        a = conj(a)
    if a.ndim == 1 or b.ndim == 1:
        return result(product(a, b) if b.ndim == 1 else product(b, a))
    sums = product(reshape(a, (*first[:-1], 1, first[-1]), None), reshape(b, (*second, 1), None))
    return hold(reshape(sums, sums.shape[:-2], None))
