"""Making tensors."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from eager._core.convert import convert, hold, operand
from eager._core.dispatch import is_differentiated
from eager._core.layout import as_dtype, as_shape
from eager._core.tensor import Tensor
from eager._core.views import broadcast
from eager._kernels.assign import full as fill

__all__ = [
    "arange",
    "array",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]

ShapeLike = SupportsIndex | Sequence[SupportsIndex]


def array(data: Any, dtype: DTypeLike | None = None, *, copy: bool | None = True) -> Tensor:
    """A tensor holding a copy of ``data``. Tensors inside a list are stacked, and keep their gradients."""
    return convert(data, dtype, copy)


def asarray(data: Any, dtype: DTypeLike | None = None, *, copy: bool | None = None) -> Tensor:
    """``data`` as a tensor, sharing its memory if it can. ``copy=False`` raises ValueError if it cannot."""
    return convert(data, dtype, copy)


def full(shape: ShapeLike, fill_value: Any, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of ``shape`` filled with ``fill_value``, in that value's dtype unless another is given."""
    dims = as_shape("full", shape)
    value = operand(convert(fill_value, dtype, True))
    return hold(fill(value, params=dims) if value.ndim == 0 else fill(broadcast(value, dims), params=()))


def _filled(name: str, shape: ShapeLike, number: int, dtype: DTypeLike | None) -> Tensor:
    return hold(fill(operand(as_dtype(dtype).type(number)), params=as_shape(name, shape)))


def zeros(shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of zeros, float64 by default."""
    return _filled("zeros", shape, 0, dtype)


def ones(shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor of ones, float64 by default."""
    return _filled("ones", shape, 1, dtype)


def empty(shape: ShapeLike, dtype: DTypeLike | None = None) -> Tensor:
    """A tensor whose contents are unspecified, float64 by default."""
    return _filled("empty", shape, 0, dtype)


def _like(x: Any, dtype: DTypeLike | None) -> tuple[tuple[int, ...], DTypeLike]:
    model = x if isinstance(x, Tensor) else operand(x)
    return model.shape, model.dtype if dtype is None else dtype


def full_like(x: Any, /, fill_value: Any, dtype: DTypeLike | None = None) -> Tensor:
    """``full`` with the shape and dtype of ``x``."""
    shape, dtype = _like(x, dtype)
    return full(shape, fill_value, dtype)


def zeros_like(x: Any, /, dtype: DTypeLike | None = None) -> Tensor:
    """``zeros`` with the shape and dtype of ``x``."""
    return zeros(*_like(x, dtype))


def ones_like(x: Any, /, dtype: DTypeLike | None = None) -> Tensor:
    """``ones`` with the shape and dtype of ``x``."""
    return ones(*_like(x, dtype))


def empty_like(x: Any, /, dtype: DTypeLike | None = None) -> Tensor:
    """``empty`` with the shape and dtype of ``x``."""
    return empty(*_like(x, dtype))


def arange(start: Any, /, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None) -> Tensor:
    """Evenly spaced values from ``start`` up to ``stop``, or from 0 up to a lone argument."""
    if stop is None:
        start, stop = 0, start
    bounds: Any = [bound.numpy()[()] if isinstance(bound, Tensor) else bound for bound in (start, stop, step)]
    values = convert(np.arange(*bounds, dtype=None if dtype is None else as_dtype(dtype)), None, True)
    if any(isinstance(bound, Tensor) and is_differentiated(operand(bound)) for bound in (start, step)):
        # The added terms are zero, so the values stay NumPy's to the last bit.
        moved: Tensor = values + (start - bounds[0]) + arange(values.size) * (step - bounds[2])
        return moved.astype(values.dtype)
    return values


def eye(n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """A matrix with ones on diagonal ``k``: 0 is the main one, and positive ones lie above it."""
    matrix = _filled("eye", (n_rows, n_rows if n_cols is None else n_cols), 0, dtype)
    rows, cols = matrix.shape
    k = operator.index(k)
    length = min(rows + min(k, 0), cols - max(k, 0))
    if length > 0:
        matrix.reshape(-1)[k if k >= 0 else -k * cols :: cols + 1][:length] = 1
    return matrix
