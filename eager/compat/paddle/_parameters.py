"""``create_parameter``, with ``ParamAttr`` and the initializers."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import eager
from eager.compat._bridge import lower
from eager.compat._tables import by_name
from eager.compat.paddle import _context, _graph
from eager.compat.paddle._creation import full, gaussian, uniform
from eager.compat.paddle._promotion import integers
from eager.compat.paddle._tensor import EagerParamBase, unique_name

Shape = tuple[int, ...]


class Initializer:
    """The base of initializers. Calling one on a parameter fills it."""

    def draw(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define draw(shape, dtype)")

    def __call__(self, param: Any) -> None:
        param.set_value(self.draw(tuple(param.shape), param.dtype))


@dataclass
class Constant(Initializer):
    """One number everywhere."""

    value: float = 0.0

    def draw(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        return full(shape, self.value, dtype)


@dataclass
class Normal(Initializer):
    """Normal numbers."""

    mean: float = 0.0
    std: float = 1.0
    name: str | None = None

    def draw(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        return gaussian(shape, self.mean, self.std, dtype)


@dataclass
class Uniform(Initializer):
    """Uniform numbers."""

    low: float = -1.0
    high: float = 1.0
    name: str | None = None

    def draw(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        return uniform(shape, dtype, self.low, self.high)


@dataclass
class Assign(Initializer):
    """The numbers of an array, a list or a tensor."""

    value: Any
    name: str | None = None

    def draw(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        found = eager.array(lower(self.value), dtype)
        if found.shape != shape:
            raise ValueError(f"Assign: the value has shape {list(found.shape)} where {list(shape)} is needed")
        return found


def _fans(shape: Shape) -> tuple[int, int]:
    """A matrix is (in, out), and a convolution's weight (out, in, ...)."""
    if len(shape) <= 2:
        return (max(shape[0], 1), max(shape[-1], 1)) if shape else (1, 1)
    return max(math.prod(shape[1:]), 1), max(shape[0] * math.prod(shape[2:]), 1)


def _with_deviation(deviation: float, normal: bool) -> Initializer:
    return Normal(0.0, deviation) if normal else Uniform(-math.sqrt(3) * deviation, math.sqrt(3) * deviation)


@dataclass
class _Xavier(Initializer):
    fan_in: float | None = None
    fan_out: float | None = None
    gain: float = 1.0
    name: str | None = None

    def draw(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        fan_in, fan_out = _fans(shape)
        deviation = self.gain * math.sqrt(2 / ((self.fan_in or fan_in) + (self.fan_out or fan_out)))
        return _with_deviation(deviation, isinstance(self, XavierNormal)).draw(shape, dtype)


class XavierNormal(_Xavier):
    """Normal with variance ``gain**2 * 2 / (fan_in + fan_out)``."""


class XavierUniform(_Xavier):
    """Uniform with the variance of ``XavierNormal``."""


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps a signal's variance through an activation."""
    gains = dict.fromkeys(("linear", "sigmoid", "conv1d", "conv2d", "conv3d"), 1.0)
    gains |= {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}
    gains["leaky_relu"] = math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in gains:
        raise ValueError(f"there is no gain for {nonlinearity!r}; choose from {list(gains)}")
    return gains[nonlinearity]


@dataclass
class _Kaiming(Initializer):
    fan_in: float | None = None
    negative_slope: float = 0.0
    nonlinearity: str = "relu"
    mode: str = "fan_in"

    def draw(self, shape: Shape, dtype: np.dtype[Any]) -> Any:
        if self.mode not in ("fan_in", "fan_out"):
            raise ValueError(f'{type(self).__name__}: mode must be "fan_in" or "fan_out", not {self.mode!r}')
        fan = self.fan_in or _fans(shape)[self.mode == "fan_out"]
        deviation = calculate_gain(self.nonlinearity, self.negative_slope) / math.sqrt(fan)
        return _with_deviation(deviation, isinstance(self, KaimingNormal)).draw(shape, dtype)


class KaimingNormal(_Kaiming):
    """Normal with variance ``gain**2 / fan_in``."""


class KaimingUniform(_Kaiming):
    """Uniform with the variance of ``KaimingNormal``."""


@dataclass
class ParamAttr:
    """A parameter's name, its initializer, and how it is trained. ``learning_rate`` multiplies the optimizer's."""

    name: str | None = None
    initializer: Initializer | None = None
    learning_rate: float = 1.0
    regularizer: Any = None
    trainable: bool = True
    do_model_average: bool = True  # it matters only to an optimizer that the face lacks
    need_clip: bool = True


def attributes_of(attr: Any) -> ParamAttr:
    if attr is None or attr is True:
        return ParamAttr()
    if isinstance(attr, (str, Initializer)):
        return ParamAttr(attr) if isinstance(attr, str) else ParamAttr(initializer=attr)
    if not isinstance(attr, ParamAttr):
        raise TypeError(f"a parameter's attr must be a ParamAttr, a name, an initializer or a bool, not {attr!r}")
    return attr


def create_parameter(
    shape: Any,
    dtype: Any,
    name: str | None = None,
    attr: Any = None,
    is_bias: bool = False,
    default_initializer: Initializer | None = None,
) -> Any:
    """A new parameter: by default zeros if it ``is_bias``, and otherwise from ``XavierUniform``."""
    if attr is False:
        return None
    attr, dims, kind = attributes_of(attr), integers(shape), _context.dtype_of(dtype)
    initializer = attr.initializer or default_initializer or (Constant() if is_bias else XavierUniform())
    if not isinstance(initializer, Initializer):
        raise TypeError(f"create_parameter: expected an initializer, not {type(initializer).__name__}")
    name = attr.name or name or f"{unique_name('create_parameter')}.{'b' if is_bias else 'w'}_0"
    if not _context.settings.static:
        with _context.under(_context.settings):
            made = EagerParamBase(lower(initializer.draw(dims, kind)), name, bool(attr.trainable))
        made.optimize_attr, made.regularizer = {"learning_rate": attr.learning_rate}, attr.regularizer
        made.need_clip = attr.need_clip
        return made
    output = _graph.record("create_parameter", initializer.draw, (dims, kind), {})._output
    output.node.persistent = True
    parameter = _graph.Parameter(output, name, attr.trainable, output.node)
    _graph.programs["main"]._parameters.append(parameter)
    _graph.programs["startup"]._initializes.append(output.node)
    return parameter


INITIALIZERS = {
    **by_name(Initializer, Constant, Normal, Uniform, Assign, calculate_gain),
    **by_name(XavierNormal, XavierUniform, KaimingNormal, KaimingUniform),
}
