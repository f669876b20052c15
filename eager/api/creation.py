"""Making tensors. Without a ``device`` they go to the default one, or stay with the tensors they are made from."""

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike

from eager._core.convert import create, hold, operand
from eager._core.device import device_number
from eager._core.dispatch import is_differentiated
from eager._core.layout import as_dtype, as_shape
from eager._core.tensor import Tensor
from eager._core.views import broadcast
from eager._kernels.assign import full as fill
from eager._kernels.transfer import on_device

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


def array(data: Any, dtype: DTypeLike | None = None, *, device: str | None = None, copy: bool | None = True) -> Tensor:
    """A tensor holding a copy of ``data``. Tensors inside a list are stacked, and keep their gradients."""
    return create(data, dtype, copy, device)


def asarray(
    data: Any, dtype: DTypeLike | None = None, *, device: str | None = None, copy: bool | None = None
) -> Tensor:
    """``data`` as a tensor, sharing its memory if it can. ``copy=False`` raises ValueError if it cannot."""
    return create(data, dtype, copy, device)


def full(shape: ShapeLike, fill_value: Any, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor of ``shape`` filled with ``fill_value``, in that value's dtype unless another is given."""
    dims = as_shape("full", shape)
    value = operand(create(fill_value, dtype, True, device))
    return hold(fill(value, params=dims) if value.ndim == 0 else fill(broadcast(value, dims), params=()))


def _filled(name: str, shape: ShapeLike, number: int, dtype: DTypeLike | None, device: str | None) -> Tensor:
    dims = as_shape(name, shape)
    return hold(fill(on_device(operand(as_dtype(dtype).type(number)), device_number(device)), params=dims))


def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor of zeros, float64 by default."""
    return _filled("zeros", shape, 0, dtype, device)


def ones(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor of ones, float64 by default."""
    return _filled("ones", shape, 1, dtype, device)


def empty(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor whose contents are unspecified, float64 by default."""
    return _filled("empty", shape, 0, dtype, device)


def _like(x: Any, dtype: DTypeLike | None, device: str | None) -> dict[str, Any]:
    model = x if isinstance(x, Tensor) else operand(x)
    if device is None and isinstance(x, Tensor):
        device = x.device
    return {"shape": model.shape, "dtype": model.dtype if dtype is None else dtype, "device": device}


def full_like(x: Any, /, fill_value: Any, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """``full`` with the shape, dtype and device of ``x``."""
    return full(fill_value=fill_value, **_like(x, dtype, device))


def zeros_like(x: Any, /, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """``zeros`` with the shape, dtype and device of ``x``."""
    return zeros(**_like(x, dtype, device))


def ones_like(x: Any, /, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """``ones`` with the shape, dtype and device of ``x``."""
    return ones(**_like(x, dtype, device))


def empty_like(x: Any, /, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """``empty`` with the shape, dtype and device of ``x``."""
    return empty(**_like(x, dtype, device))


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None, *, device: str | None = None
) -> Tensor:
    """Evenly spaced values from ``start`` up to ``stop``, or from 0 up to a lone argument."""
    if stop is None:
        start, stop = 0, start
    bounds: Any = [bound.numpy()[()] if isinstance(bound, Tensor) else bound for bound in (start, stop, step)]
    values = array(np.arange(*bounds, dtype=None if dtype is None else as_dtype(dtype)), device=device)
    if any(isinstance(bound, Tensor) and is_differentiated(operand(bound)) for bound in (start, step)):
        # The added terms are zero, so the values stay NumPy's to the last bit.
        moved: Tensor = values + (start - bounds[0]) + arange(values.size, device=device) * (step - bounds[2])
        return moved.astype(values.dtype)
    return values


def eye(
    n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: DTypeLike | None = None, *, device: str | None = None
) -> Tensor:
    """A matrix with ones on diagonal ``k``: 0 is the main one, and positive ones lie above it."""
    matrix = _filled("eye", (n_rows, n_rows if n_cols is None else n_cols), 0, dtype, device)
    rows, cols = matrix.shape
    k = operator.index(k)
    length = min(rows + min(k, 0), cols - max(k, 0))
    if length > 0:
        matrix.reshape(-1)[k if k >= 0 else -k * cols :: cols + 1][:length] = 1
    return matrix
