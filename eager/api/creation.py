"""Making tensors. Without a ``device`` they go to the default one, or stay with the tensors they are made from."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eager._core import traits
from eager._core.convert import asarray as asarray
from eager._core.convert import create, hold, operand
from eager._core.creation import counted, filled, filled_like
from eager._core.device import device_number, device_numbered
from eager._core.dispatch import is_differentiated, recorder, thread_state
from eager._core.dtypes import common_dtype, is_half, is_integer
from eager._core.layout import as_dtype, as_shape
from eager._core.memory import fresh, retain
from eager._core.sharded import installed as sharding_engine
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._core.views import broadcast
from eager._kernels.assign import full as fill
from eager._kernels.pointwise import astype as cast
from eager._kernels.transfer import on_device
from eager.api.operands import as_loose_as
from eager.primitives.elementwise import floor
from eager.primitives.families import kind_in_promotion, promoted

__all__ = [
    "arange",
    "array",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]

ShapeLike = SupportsIndex | Sequence[SupportsIndex]

_DLPACK_CPU = 1
_NUMBERS = (int, float, complex, np.number)


def array(data: Any, dtype: DTypeLike | None = None, *, device: str | None = None, copy: bool | None = True) -> Tensor:
    """A tensor holding a copy of ``data``. Tensors inside a list are stacked, and keep their gradients."""
    return create(data, dtype, copy, device)


class _OnHost:
    """Asks an array on another library's device for its numbers on the CPU, as NumPy 2.0's ``from_dlpack`` cannot."""

    def __init__(self, remote: Any, copy: bool | None) -> None:
        self._remote, self._copy = remote, copy

    def __dlpack__(self, **options: Any) -> Any:
        return self._remote.__dlpack__(**options | {"dl_device": (_DLPACK_CPU, 0), "copy": self._copy})


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """Another library's array as a tensor on the same memory, unless ``copy`` or another ``device`` is asked for."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: {type(x).__name__} has no __dlpack__ method; use asarray")
    data: Any
    if isinstance(x, Tensor):
        data, home = x[...], traits.spec_of(x).device
    else:
        source = x if x.__dlpack_device__()[0] == _DLPACK_CPU else _OnHost(x, copy)
        data, home = x if isinstance(x, np.ndarray) else np.from_dlpack(source), 0
    if copy is not None and not copy and device is not None and device_number(device) != home:
        raise BufferError(f"from_dlpack: the data cannot reach {device} without a copy")
    return create(data, None, copy, device_numbered(home) if device is None else device)


def full(shape: ShapeLike, fill_value: Any, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor of ``shape`` filled with ``fill_value``, in that value's dtype unless another is given."""
    dims = as_shape("full", shape)
    value = operand(create(fill_value, dtype, True, device))
    return hold(_repeated(value, dims))


def creator_for(shape: tuple[int, ...]) -> Any:
    """What makes a new value of this shape sharded, inside ``dtensor_from_fn``; otherwise None."""
    creator = thread_state().creator
    return creator if creator is not None and creator.suits(shape) else None


def _repeated(value: Value, shape: tuple[int, ...]) -> Value:
    if (creator := creator_for(shape)) is not None:
        sharded: Value = creator.filled(value, shape)
        return sharded
    return fill(value, params=shape) if value.ndim == 0 else fill(broadcast(value, shape), params=())


def _filled(name: str, shape: ShapeLike, number: int | None, dtype: DTypeLike | None, device: str | None) -> Tensor:
    dims, place = as_shape(name, shape), device_number(device)
    if number is None and place and recorder() is None and thread_state().creator is None:
        return hold(fresh(dims, as_dtype(dtype), place))  # the device need build no program
    return hold(_repeated(on_device(operand(as_dtype(dtype).type(number or 0)), place), dims))


def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor of zeros, float64 by default."""
    made = filled("zeros", shape, 0, dtype, device)
    return _filled("zeros", shape, 0, dtype, device) if made is None else made


def ones(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor of ones, float64 by default."""
    made = filled("ones", shape, 1, dtype, device)
    return _filled("ones", shape, 1, dtype, device) if made is None else made


def empty(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor whose contents are unspecified, float64 by default."""
    made = filled("empty", shape, None, dtype, device)
    return _filled("empty", shape, None, dtype, device) if made is None else made


def made_like(make: Callable[..., Tensor], x: Any, dtype: DTypeLike | None, device: str | None) -> Tensor:
    model = x if isinstance(x, Tensor) else operand(x)
    options = {"shape": model.shape, "dtype": model.dtype if dtype is None else dtype, "device": device}
    if not isinstance(x, Tensor):
        return make(**options)
    options["device"] = x.device if device is None else device
    if x.is_dist():
        made: Tensor = sharding_engine().made_like(make, x, options)
        return made
    return as_loose_as(x, make(**options))


def full_like(x: Any, /, fill_value: Any, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """``full`` with the shape, dtype, device and shards of ``x``."""
    if type(fill_value) in (int, float) and (made := filled_like(x, None, dtype, device)) is not None:
        made[...] = fill_value
        return made
    return made_like(partial(full, fill_value=fill_value), x, dtype, device)


def zeros_like(x: Any, /, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """``zeros`` with the shape, dtype, device and shards of ``x``."""
    return made_like(zeros, x, dtype, device) if (made := filled_like(x, 0, dtype, device)) is None else made


def ones_like(x: Any, /, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """``ones`` with the shape, dtype, device and shards of ``x``."""
    return made_like(ones, x, dtype, device) if (made := filled_like(x, 1, dtype, device)) is None else made


def empty_like(x: Any, /, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """``empty`` with the shape, dtype, device and shards of ``x``."""
    return made_like(empty, x, dtype, device) if (made := filled_like(x, None, dtype, device)) is None else made


def _from_numpy(
    block: Callable[..., NDArray[Any]], shape: tuple[int, ...], dtype: np.dtype[Any], device: str | None
) -> Tensor:
    """A sharded tensor for which NumPy makes each block, given a range for each axis."""

    def make(box: tuple[tuple[int, int], ...], token: Value) -> Value:
        return on_device(retain(operand(block(*[np.arange(*part) for part in box]).astype(dtype))), token.device)

    token = on_device(retain(operand(np.zeros(1, bool))), device_number(device))
    return hold(creator_for(shape).blockwise(make, shape, dtype, token))


def _evenly_spaced(start: Any, stop: Any, step: Any, dtype: np.dtype[Any] | None, device: str | None) -> Tensor:
    length = math.ceil((stop - start) / step) if creator_for((0,)) is not None else 0
    if length < 3:
        return array(np.arange(start, stop, step, dtype=dtype), device=device)
    # NumPy rounds the first two elements to the dtype, and continues with their difference.
    first, second = np.array(
        [start, start + step], dtype or common_dtype(*map(np.asarray, (start, stop, step)), np.int64)
    )
    wide = np.float32 if is_half(first.dtype) else first.dtype

    def block(index: NDArray[Any]) -> Any:
        with np.errstate(over="ignore"):
            return np.where(index == 1, second, first + index.astype(wide) * np.subtract(second, first, dtype=wide))

    return _from_numpy(block, (length,), first.dtype, device)


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: DTypeLike | None = None, *, device: str | None = None
) -> Tensor:
    """Evenly spaced values from ``start`` up to ``stop``, or from 0 up to a lone argument."""
    if stop is None:
        start, stop = 0, start
    if dtype is None and (made := counted(start, stop, step, device)) is not None:
        return made
    bounds: Any = [bound.numpy()[()] if isinstance(bound, Tensor) else bound for bound in (start, stop, step)]
    values = _evenly_spaced(bounds[0], bounds[1], bounds[2], None if dtype is None else as_dtype(dtype), device)
    if any(isinstance(bound, Tensor) and is_differentiated(operand(bound)) for bound in (start, step)):
        # The added terms are zero, so the values stay NumPy's to the last bit.
        moved: Tensor = values + (start - bounds[0]) + arange(values.size, device=device) * (step - bounds[2])
        return moved.astype(values.dtype)
    return values


def _between_numbers(
    start: Any, stop: Any, num: int, endpoint: bool, dtype: np.dtype[Any] | None, device: str | None
) -> Tensor:
    with np.errstate(all="ignore"):
        values = np.linspace(start, stop, num, endpoint, dtype=dtype)
    if creator_for(values.shape) is not None:
        return _from_numpy(lambda *index: values[np.ix_(*index)], values.shape, values.dtype, device)
    return array(values, device=device)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: int = 50,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Tensor:
    """``num`` evenly spaced values from ``start`` to ``stop``. Ends that are arrays get the new axis in front.

    >>> eager.linspace(0, 1, 5)
    Tensor([0.  , 0.25, 0.5 , 0.75, 1.  ])
    """
    num, wanted = operator.index(num), None if dtype is None else as_dtype(dtype)
    if num < 0:
        raise ValueError(f"linspace: cannot make {num} values")
    if isinstance(start, _NUMBERS) and isinstance(stop, _NUMBERS):
        return _between_numbers(start, stop, num, endpoint, wanted, device)
    first, last = operand(start), operand(stop)
    common = promoted((kind_in_promotion(first), kind_in_promotion(last), float))
    first, last = cast(first, params=common), cast(last, params=common)
    span, intervals = last - first, num - 1 if endpoint else num
    counts = np.arange(num, dtype=common).reshape(num, *[1] * span.ndim)
    values = hold(operand(counts) * (span / max(intervals, 1)) + first)
    if endpoint and num > 1:
        values[-1] = last  # type: ignore[assignment]
    if wanted is not None and is_integer(wanted):
        values = floor(values)
    if device is None and not any(isinstance(end, Tensor) for end in (start, stop)) and not values.is_dist():
        device = values.device if span.device else device_numbered(device_number(None))
    return create(values, wanted, None, device)


def eye(
    n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: DTypeLike | None = None, *, device: str | None = None
) -> Tensor:
    """A matrix with ones on diagonal ``k``: 0 is the main one, and positive ones lie above it."""
    rows, cols = shape = as_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    k = operator.index(k)
    if creator_for(shape) is not None:
        return _from_numpy(lambda i, j: i[:, None] + k == j, shape, as_dtype(dtype), device)
    matrix = zeros(shape, dtype, device=device)
    length = min(rows + min(k, 0), cols - max(k, 0))
    if length > 0:
        matrix.reshape(-1)[k if k >= 0 else -k * cols :: cols + 1][:length] = 1
    return matrix
