"""Sums, extremes and statistics. ``axis`` is an axis, a tuple of them, or None for all."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core.convert import as_tensor, operand, result
from eager._core.dtypes import is_complex, is_half, is_inexact
from eager._core.functions import reduce
from eager._core.layout import as_dtype
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels.reduce import axes_mask, total
from eager.api.arithmetic import astype, imag, real
from eager.primitives import reductions
from eager.primitives.elementwise import square
from eager.primitives.ranges import peak, unit_near
from eager.primitives.squares import Total, line_length, norm, sum_of_squares
from eager.primitives.values import as_type, widened

__all__ = ["all", "any", "argmax", "argmin", "max", "mean", "min", "prod", "std", "sum", "var"]

Axis = int | tuple[int, ...] | None


def sum(x: Any, /, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Tensor:
    """The sum. Small integers give 64 bits, and floats accumulate in double precision."""
    return reduce(total, x, axis, keepdims, dtype, True)


def prod(x: Any, /, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Tensor:
    """The product. Its derivatives are exact where factors are zero."""
    return reduce(reductions.product, x, axis, keepdims, dtype, True)


def max(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The largest element, or NaN if there is one. Ties share the gradient equally."""
    return reduce(reductions.largest, x, axis, keepdims, None, False)


def min(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element, or NaN if there is one. Ties share the gradient equally."""
    return reduce(reductions.smallest, x, axis, keepdims, None, False)


def any(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    return reduce(reductions.any_true, x, axis, keepdims, np.bool_, False)


def all(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    return reduce(reductions.all_true, x, axis, keepdims, np.bool_, False)


def _one_axis(operation: str, axis: int | None) -> int | None:
    if isinstance(axis, tuple):
        raise TypeError(f"{operation}: axis must be an integer or None, not a tuple")
    return axis


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first largest element, in the flattened tensor if no axis is given."""
    return reduce(reductions.first_largest, x, _one_axis("argmax", axis), keepdims, None, False)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The index of the first smallest element, in the flattened tensor if no axis is given."""
    return reduce(reductions.first_smallest, x, _one_axis("argmin", axis), keepdims, None, False)


def _count(operation: str, x: Tensor, axis: Axis) -> int:
    return x.size if axis is None else line_length(x.shape, axes_mask(operation, axis, x.ndim))


def average(name: str, x: Tensor, axis: Axis, dtype: DTypeLike | None, keepdims: bool, less: float) -> Tensor:
    count = builtins.max(_count(name, x, axis) - less, 0)
    wanted = as_dtype(dtype) if dtype is not None else x.dtype if is_inexact(x.dtype) else np.dtype(np.float64)
    summed = sum(x, axis, np.float32 if is_half(wanted) else wanted, keepdims=keepdims)
    return astype(summed / count, wanted, copy=False)


def mean(x: Any, /, axis: Axis = None, dtype: DTypeLike | None = None, *, keepdims: bool = False) -> Tensor:
    """The arithmetic mean: float64 for integers, and NaN over no elements."""
    return average("mean", as_tensor(x), axis, dtype, keepdims, 0)


def squared_magnitude(x: Tensor) -> Tensor:
    return square(real(x)) + square(imag(x)) if is_complex(x.dtype) else square(x)


def in_units(name: str, x: Tensor, axis: Axis) -> tuple[Tensor, Tensor]:
    """``x`` in at least float32 and divided by a unit for each vector, so that its squares are in range; the units."""
    value = widened(operand(x))
    unit = unit_near(peak(value, axes_mask(name, axis, x.ndim)))
    return result(value / unit), result(unit)


def floating(x: Any) -> Value:
    """The value of ``x``, in float64 if it holds integers."""
    value = operand(x)
    return value if is_inexact(value.dtype) else as_type(value, np.dtype(np.float64))


def spread(
    measure: Total, x: Any, axis: Axis, keepdims: bool, less: float, mask: Value | None = None, centred: bool = True
) -> Tensor:
    """The variance or, by ``norm``, its root. Unless it is to be ``centred``, ``x`` holds the deviations."""
    value = floating(x)
    axes = axes_mask("std" if measure.root else "var", axis, value.ndim)
    divisor = builtins.max((value.size if axis is None else line_length(value.shape, axes)) - less, 0)
    return result(measure.of(value, (axes, bool(keepdims), centred, float(divisor)), mask))


def var(x: Any, /, axis: Axis = None, *, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The variance, dividing by the count less ``correction`` (NumPy's ``ddof``)."""
    return spread(sum_of_squares, x, axis, keepdims, correction)


def std(x: Any, /, axis: Axis = None, *, correction: float = 0, keepdims: bool = False) -> Tensor:
    """The square root of ``var``."""
    return spread(norm, x, axis, keepdims, correction)
