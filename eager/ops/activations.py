"""Activations. Their values and gradients are PyTorch's, also at the kinks."""

from typing import Any

from eager._core.convert import as_tensor, operand, result
from eager._core.dtypes import is_complex, is_inexact
from eager._core.tensor import Tensor
from eager.api.arithmetic import where
from eager.ops.arguments import widened
from eager.ops.precision import rounded_once
from eager.ops.probabilities import shifted, softmax_along
from eager.primitives import activations
from eager.primitives.elementwise import exp, expm1, log, logaddexp, maximum, tanh
from eager.primitives.special import expit, ndtr

__all__ = ["elu", "gelu", "leaky_relu", "log_softmax", "relu", "sigmoid", "silu", "softmax", "softplus", "tanh"]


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


def softplus(x: Any) -> Tensor:
    """``log(1 + exp(x))``, without overflow."""
    return logaddexp(as_tensor(x), 0)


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
