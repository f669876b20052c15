"""Elementwise functions that are more than one row of the table, and ``matmul``."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core import traits
from eager._core.convert import as_tensor, create, hold, operand, result
from eager._core.dtypes import category_of, is_float, is_integer
from eager._core.functions import product
from eager._core.layout import as_dtype
from eager._core.parts import imag as imag
from eager._core.parts import real as real
from eager._core.tensor import Tensor
from eager._kernels.pointwise import astype as cast
from eager.primitives.activations import between
from eager.primitives.elementwise import maximum, minimum, rint
from eager.primitives.helpers import select

__all__ = ["astype", "clip", "imag", "matmul", "real", "round", "where"]


def astype(x: Any, /, dtype: DTypeLike, *, copy: bool = True, device: str | None = None) -> Tensor:
    """``x`` converted to ``dtype``. With ``copy=False`` a tensor that already has it is returned as it is."""
    tensor, dtype = as_tensor(x), as_dtype(dtype)
    if not copy and tensor.dtype == dtype and device is None:
        return tensor
    converted = create(tensor, dtype, bool(copy) or None, device)
    return converted[()] if traits.is_scalar(tensor) else converted


def where(condition: Any, x1: Any, x2: Any, /) -> Tensor:
    """``x1`` where ``condition`` holds and ``x2`` elsewhere. The side not taken adds nothing to a gradient."""
    flags = operand(condition)
    if flags.dtype != bool:
        flags = cast(flags, params=np.dtype(bool))
    return hold(select(flags, operand(x1), operand(x2)))


def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """``minimum(maximum(x, min), max)``; a bound of None is left out."""
    value = operand(x if isinstance(x, np.ndarray) else as_tensor(x))
    if is_integer(value.dtype):
        limits = np.iinfo(value.dtype)
        min = None if type(min) is int and min <= limits.min else min
        max = None if type(max) is int and max >= limits.max else max
        if type(min) is int and type(max) is int and value.dtype.char in "Bil":
            return hold(between(value, operand(min), operand(max)), True)
    if min is not None and max is not None and is_float(value.dtype):
        low, high = operand(min), operand(max)
        if "c" not in (category_of(low.dtype), category_of(high.dtype)):
            return hold(between(value, low, high), True)
    if min is not None:
        value = maximum(value, operand(min))
    if max is not None:
        value = minimum(value, operand(max))
    return hold(value, True)


def round(x: Any, /, decimals: int = 0) -> Tensor:
    """``x`` rounded to ``decimals`` places, halves to even."""
    value, decimals = operand(as_tensor(x)), operator.index(decimals)
    if is_integer(value.dtype) and decimals >= 0:
        return hold(value, True)
    factor = 10.0 ** abs(decimals) if abs(decimals) <= 308 else np.inf
    if decimals == 0:
        return result(rint(value))
    rounded = rint(value * factor) / factor if decimals > 0 else rint(value / factor) * factor
    return result(cast(rounded, params=value.dtype) if is_integer(value.dtype) else rounded)


def matmul(x1: Any, x2: Any, /) -> Tensor:
    """The matrix product, with NumPy's rules for vectors and batches."""
    found: Tensor = product(x1, x2)
    return found
