"""MindSpore's initializers, on those of ``eager.nn``."""

import math
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

import eager
from eager import nn
from eager.compat._checks import DType, integers, is_exact
from eager.compat.mindspore import _dataset
from eager.compat.mindspore._conventions import as_dtype, function, snapshot
from eager.compat.mindspore._tensor import converted

Shape = tuple[int, ...]

_GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "sigmoid": 1.0, "linear": 1.0}
_GAINS |= {f"{kind}{rank}d": 1.0 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)}


class Initializer:
    """The base of the initializers. A subclass of a program's own fills an ndarray in ``_initialize(arr)``."""

    def __init__(self, **kwargs: Any) -> None:
        self._kwargs = kwargs

    def _initialize(self, arr: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define _initialize")

    def _make(self, shape: Shape, dtype: DType) -> eager.Tensor:
        filled = np.zeros(shape, dtype)
        self._initialize(filled)
        return converted(filled)

    def __call__(self, arr: Any) -> None:
        arr[...] = self._make(arr.shape, arr.dtype).numpy()


class _Ours(Initializer):
    def __init__(self, make: Callable[[Shape, DType], eager.Tensor]) -> None:
        self._maker = make

    def _make(self, shape: Shape, dtype: DType) -> eager.Tensor:
        if is_exact(dtype) and not isinstance(self._maker, nn.Constant):
            return self._maker(shape, np.dtype(np.float32)).astype(dtype)
        return self._maker(shape, dtype)


def _named(name: str, plain: Callable[..., Any]) -> type:
    """The class whose arguments are those of ``plain``, which gives an initializer of ``eager``'s."""

    def __init__(self: _Ours, *args: Any, **kwargs: Any) -> None:
        _Ours.__init__(self, plain(*args, **kwargs))

    return type(name, (_Ours,), {"__init__": __init__, "__module__": "eager.compat.mindspore.common.initializer"})


def _he(plain: Callable[[], Callable[[Shape, DType], eager.Tensor]]) -> Callable[..., Any]:
    def he(negative_slope: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Any:
        gains = _GAINS | {"leaky_relu": math.sqrt(2 / (1 + negative_slope**2))}
        if mode not in ("fan_in", "fan_out") or nonlinearity not in gains:
            raise ValueError(f'mode must be "fan_in" or "fan_out", and nonlinearity one of {list(gains)}')

        def make(shape: Shape, dtype: DType) -> eager.Tensor:
            unit = plain()(shape, dtype)
            fans = shape[1] / shape[0] if mode == "fan_out" else 1
            return unit * (gains[nonlinearity] * math.sqrt(fans / 2))

        return make

    return he


def _truncated(sigma: float = 0.01, mean: float = 0.0, a: float = -2.0, b: float = 2.0) -> Any:
    if not math.erf(b / math.sqrt(2)) - math.erf(a / math.sqrt(2)) > 0.01:
        raise ValueError(f"TruncatedNormal: too few draws fall between a={a} and b={b}")

    def make(shape: Shape, dtype: DType) -> eager.Tensor:
        draws = nn.Normal(1.0)(shape, dtype)
        while (outside := (draws < a) | (draws > b)).any():
            draws = eager.where(outside, nn.Normal(1.0)(shape, dtype), draws)
        return draws * sigma + mean

    return make


def _identity(shape: Shape, dtype: DType) -> eager.Tensor:
    if len(shape) != 2:
        raise ValueError(f"Identity: the shape must have two axes, unlike {shape}")
    return eager.eye(*shape, dtype=dtype)


_ROWS: dict[str, Callable[..., Any]] = {
    "Zero": lambda: nn.Constant(0),
    "One": lambda: nn.Constant(1),
    "Constant": nn.Constant,
    "Uniform": nn.Uniform,
    "Normal": nn.Normal,
    "TruncatedNormal": _truncated,
    "XavierUniform": nn.XavierUniform,
    "XavierNormal": nn.XavierNormal,
    "HeUniform": _he(nn.HeUniform),
    "HeNormal": _he(nn.HeNormal),
    "Identity": lambda: _identity,
}
CLASSES = {name: _named(name, plain) for name, plain in _ROWS.items()}
_BY_NAME = {name.lower(): kind for name, kind in CLASSES.items()} | {"zeros": CLASSES["Zero"], "ones": CLASSES["One"]}


@function
def _made(init: Initializer, shape: Shape, dtype: DType) -> eager.Tensor:
    return init._make(shape, dtype)


def initializer(init: Any, shape: Any = None, dtype: Any = np.float32) -> Any:
    """A tensor from a name such as ``"normal"``, an Initializer or a number, or a copy of a Tensor of that shape."""
    if isinstance(init, (eager.Tensor, np.ndarray)):
        if shape is not None and integers("initializer: shape", shape) != init.shape:
            raise ValueError(f"initializer: the initial value has shape {init.shape} where {shape} is needed")
        return snapshot(converted(init))
    if isinstance(init, str):
        if (kind := _BY_NAME.get(init.lower().replace("_", ""))) is None:
            raise ValueError(f"eager does not provide the initializer {init!r}; choose from {list(_BY_NAME)}")
        init = kind()
    elif isinstance(init, numbers.Number):
        init = CLASSES["Constant"](init)
    if not isinstance(init, Initializer):
        raise TypeError(f"initializer: expected a name, an Initializer, a number or a Tensor, not {init!r}")
    if shape is None:
        raise TypeError("initializer: a shape is needed, unless init is a Tensor")
    return _made(init, integers("initializer: shape", shape), as_dtype(dtype))


_seed: int | None = None


def set_seed(seed: int) -> None:
    """Seed ``eager.random``, which initializers and random operators draw from, the data sets, and NumPy."""
    global _seed
    if not isinstance(seed, int) or isinstance(seed, bool):
        raise TypeError(f"set_seed: expected an int, not {type(seed).__name__}")
    if not 0 <= seed < 2**32:
        raise ValueError(f"set_seed: the seed must be from 0 to 2**32 - 1, not {seed}")
    eager.random.seed(seed)
    np.random.seed(seed)
    _dataset.config.set_seed(seed)
    _seed = seed


def get_seed() -> int | None:
    """The last seed that ``set_seed`` was given."""
    return _seed


NAMES: dict[str, Any] = {**CLASSES, "Initializer": Initializer, "initializer": initializer}
