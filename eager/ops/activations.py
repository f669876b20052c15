"""Activations. Their values and gradients are PyTorch's, also at the kinks."""

from typing import Any

from eager._core.convert import as_tensor, operand, result
from eager._core.dtypes import is_complex, is_inexact
from eager._core.tensor import Tensor
from eager.api.arithmetic import where
from eager.ops.arguments import real, widened
from eager.ops.precision import rounded_once
from eager.ops.probabilities import shifted, softmax_along
from eager.primitives import activations
from eager.primitives.elementwise import exp, expm1, log, logaddexp, maximum, sign, tanh
from eager.primitives.helpers import scale
from eager.primitives.special import expit, ndtr

__all__ = [
    "celu", "elu", "gelu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "leaky_relu", "log_softmax", "mish",
    "quick_gelu", "relu", "selu", "sigmoid", "silu", "softmax", "softplus", "softshrink", "softsign", "tanh",
    "tanhshrink",
]  # fmt: skip


def relu(x: Any) -> Tensor:
    """``maximum(x, 0)``, with a slope of 0 at 0."""
    value = operand(x)
    return result(activations.relu(value) if is_inexact(value.dtype) else maximum(value, False))


@rounded_once
def leaky_relu(x: Any, alpha: float = 0.01) -> Tensor:
    """``x`` where it is positive, and ``alpha * x`` elsewhere."""
    x = as_tensor(x)
    return where(x > 0, x, alpha * x)


@rounded_once
def elu(x: Any, alpha: float = 1.0) -> Tensor:
    """``x`` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere."""
    x = as_tensor(x)
    return where(x > 0, x, alpha * expm1(x))


def sigmoid(x: Any) -> Tensor:
    """``1 / (1 + exp(-x))``."""
    x = as_tensor(x)
    y: Tensor = 1 / (1 + exp(-x)) if is_complex(x.dtype) else expit(x)
    return y


def silu(x: Any) -> Tensor:
    """``x * sigmoid(x)``."""
    x = as_tensor(x)
    y: Tensor = x * sigmoid(x) if is_complex(x.dtype) else activations.silu(x)
    return y


def softplus(x: Any, beta: float = 1.0, threshold: float | None = None) -> Tensor:
    """``log(1 + exp(beta * x)) / beta``, without overflow. It is ``x`` where ``beta * x`` is above ``threshold``."""
    if threshold is None and real("softplus", "beta", beta) == 1:
        return logaddexp(as_tensor(x), 0)
    return _sharpened(as_tensor(x), beta, threshold)


@rounded_once
def _sharpened(x: Tensor, beta: float, threshold: float | None) -> Tensor:
    y = softplus(x * beta) / beta
    return y if threshold is None else where(x * beta > threshold, x, y)


@rounded_once
def selu(x: Any) -> Tensor:
    """``elu``, with the two constants that keep a mean of 0 and a variance of 1."""
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@rounded_once
def celu(x: Any, alpha: float = 1.0) -> Tensor:
    """``x`` where it is positive, and ``alpha * (exp(x / alpha) - 1)`` elsewhere."""
    if real("celu", "alpha", alpha) == 0:
        raise ValueError("celu: alpha must not be 0")
    x = as_tensor(x)
    return where(x > 0, x, alpha * expm1(x / alpha))


def hardtanh(x: Any, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """``clip``, with no gradient at the bounds."""
    x = as_tensor(x)
    return where(x <= min_val, min_val, where(x >= max_val, max_val, x))


@rounded_once
def hardsigmoid(x: Any) -> Tensor:
    """``clip(x + 3, 0, 6) / 6``."""
    return hardtanh(as_tensor(x) + 3, 0, 6) / 6


@rounded_once
def hardswish(x: Any) -> Tensor:
    """``x * hardsigmoid(x)``."""
    return scale(as_tensor(x), hardsigmoid(x))


def hardshrink(x: Any, lambd: float = 0.5) -> Tensor:
    """0 within ``lambd`` of 0, and ``x`` elsewhere."""
    x = as_tensor(x)
    return where(abs(x) <= lambd, 0, x)


@rounded_once
def softshrink(x: Any, lambd: float = 0.5) -> Tensor:
    """``x`` moved towards 0 by ``lambd``, and no further than 0."""
    if real("softshrink", "lambd", lambd) < 0:
        raise ValueError(f"softshrink: lambd must be at least 0, not {lambd}")
    x = as_tensor(x)
    return where(abs(x) <= lambd, 0, x - lambd * sign(x))


def tanhshrink(x: Any) -> Tensor:
    """``x - tanh(x)``."""
    return activations.tanh_shrink(as_tensor(x))


def softsign(x: Any) -> Tensor:
    """``x / (1 + abs(x))``."""
    return activations.softsign(as_tensor(x))


def mish(x: Any) -> Tensor:
    """``x * tanh(softplus(x))``."""
    return activations.mish(as_tensor(x))


def quick_gelu(x: Any) -> Tensor:
    """``x * sigmoid(1.702 * x)``, which is near ``gelu``."""
    return activations.fast_gelu(as_tensor(x))


def gelu(x: Any, approximate: bool = False) -> Tensor:
    """``x`` times the normal distribution function at ``x``, or with ``approximate`` its form in ``tanh``."""
    if not isinstance(approximate, bool):
        raise TypeError(f"gelu: approximate must be True or False, not {approximate!r}")
    x = as_tensor(x)
    if is_complex(x.dtype):
        y: Tensor = x * (sigmoid(x * (activations.LINEAR + activations.CUBIC * x * x)) if approximate else ndtr(x))
    else:
        y = activations.tanh_gelu(x) if approximate else activations.gelu(x)
    return y


def softmax(x: Any, axis: int = -1) -> Tensor:
    """``exp(x)``, scaled to sum to 1 along ``axis``.

    >>> eager.ops.softmax(eager.array([1000.0, 1000.0]))
    Tensor([0.5, 0.5])
    """
    x, wide = widened("softmax", x)
    return softmax_along(wide, axis).astype(x.dtype, copy=False)


def log_softmax(x: Any, axis: int = -1) -> Tensor:
    """``log(softmax(x))``, without overflow or underflow."""
    x, wide = widened("log_softmax", x)
    z = shifted(wide, axis)
    return (z - log(exp(z).sum(axis, keepdims=True))).astype(x.dtype, copy=False)
