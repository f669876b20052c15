"""Initial values for parameters. They draw from the default generator, on the default device."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager import random
from eager._core.dtypes import is_float
from eager._core.layout import as_dtype, as_shape
from eager._core.tensor import Tensor
from eager.api.creation import ShapeLike, asarray, full

__all__ = ["Constant", "HeNormal", "HeUniform", "Normal", "Uniform", "XavierNormal", "XavierUniform", "initializer"]

Shape = tuple[int, ...]
DType = np.dtype[Any]


def _drawn_in(dtype: DType) -> type:
    if not is_float(dtype):
        raise TypeError(f"a random initializer needs a floating dtype, not {dtype}")
    return np.float64 if dtype == np.float64 else np.float32


def _fans(shape: Shape) -> tuple[int, int]:
    """The inputs that reach each output, and the reverse, for a weight of shape ``(out, in, ...)``."""
    shape = as_shape("initializer", shape)
    if len(shape) < 2:
        raise ValueError(f"this initializer needs a weight with at least two axes, not shape {shape}")
    return max(math.prod(shape[1:]), 1), max(shape[0] * math.prod(shape[2:]), 1)


@dataclass(frozen=True)
class Constant:
    """One number everywhere."""

    value: complex

    def __call__(self, shape: Shape, dtype: DType) -> Tensor:
        return full(shape, self.value, dtype)


@dataclass(frozen=True)
class Uniform:
    """Uniform between ``-scale`` and ``scale``."""

    scale: float = 0.07

    def __call__(self, shape: Shape, dtype: DType) -> Tensor:
        return ((2 * random.random(shape, _drawn_in(dtype)) - 1) * self.scale).astype(dtype)


@dataclass(frozen=True)
class Normal:
    """Normal with standard deviation ``sigma``."""

    sigma: float = 0.01
    mean: float = 0.0

    def __call__(self, shape: Shape, dtype: DType) -> Tensor:
        return (random.standard_normal(shape, _drawn_in(dtype)) * self.sigma + self.mean).astype(dtype)


@dataclass(frozen=True)
class XavierNormal:
    """Normal with variance ``gain**2 * 2 / (fan_in + fan_out)``."""

    gain: float = 1.0

    def __call__(self, shape: Shape, dtype: DType) -> Tensor:
        return Normal(self.gain * math.sqrt(2 / sum(_fans(shape))))(shape, dtype)


@dataclass(frozen=True)
class XavierUniform:
    """Uniform with the variance of ``XavierNormal``."""

    gain: float = 1.0

    def __call__(self, shape: Shape, dtype: DType) -> Tensor:
        return Uniform(self.gain * math.sqrt(6 / sum(_fans(shape))))(shape, dtype)


@dataclass(frozen=True)
class HeNormal:
    """Normal with variance ``2 / (1 + negative_slope**2) / fan_in``, for a leaky ReLU of that slope."""

    negative_slope: float = 0.0

    def __call__(self, shape: Shape, dtype: DType) -> Tensor:
        return Normal(math.sqrt(2 / (1 + self.negative_slope**2) / _fans(shape)[0]))(shape, dtype)


@dataclass(frozen=True)
class HeUniform:
    """Uniform with the variance of ``HeNormal``."""

    negative_slope: float = 0.0

    def __call__(self, shape: Shape, dtype: DType) -> Tensor:
        return Uniform(math.sqrt(6 / (1 + self.negative_slope**2) / _fans(shape)[0]))(shape, dtype)


_NAMED: dict[str, Any] = {
    "zeros": Constant(0),
    "ones": Constant(1),
    "uniform": Uniform(),
    "normal": Normal(),
    "xavier_uniform": XavierUniform(),
    "xavier_normal": XavierNormal(),
    "he_uniform": HeUniform(),
    "he_normal": HeNormal(),
}


def initializer(init: Any, shape: ShapeLike, dtype: DTypeLike = np.float32) -> Tensor:
    """A new tensor from a name such as ``"he_normal"``, a number, an array of that shape, or ``init(shape, dtype)``."""
    dims, kind = as_shape("initializer", shape), as_dtype(dtype)
    if isinstance(init, str):
        if init not in _NAMED:
            raise ValueError(f"there is no initializer {init!r}; choose from {list(_NAMED)}")
        init = _NAMED[init]
    elif isinstance(init, numbers.Complex):
        init = Constant(init)  # type: ignore[arg-type]
    made = asarray(init(dims, kind) if callable(init) else init, kind, copy=True)
    if made.shape != dims:
        raise ValueError(f"initializer: the initial value has shape {made.shape} where {dims} is needed")
    return made
