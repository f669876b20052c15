"""Activations as Cells. Each calls the function of its name in ``eager.ops``."""

from typing import Any

from eager import ops
from eager._core.tensor import Tensor
from eager.nn.cell import Cell

__all__ = ["ELU", "GELU", "LeakyReLU", "LogSoftmax", "ReLU", "SiLU", "Sigmoid", "Softmax", "Softplus", "Tanh"]


class ReLU(Cell):
    """``max(x, 0)``."""

    construct = staticmethod(ops.relu)


class Tanh(Cell):
    """The hyperbolic tangent."""

    construct = staticmethod(ops.tanh)


class Sigmoid(Cell):
    """``1 / (1 + exp(-x))``."""

    construct = staticmethod(ops.sigmoid)


class SiLU(Cell):
    """``x * sigmoid(x)``."""

    construct = staticmethod(ops.silu)


class Softplus(Cell):
    """``log(1 + exp(x))``."""

    def construct(self, x: Any) -> Tensor:
        return ops.softplus(x)


class LeakyReLU(Cell):
    """``x`` where it is positive, and ``alpha * x`` elsewhere."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 0.01) -> None:
        self.alpha = alpha

    def construct(self, x: Any) -> Tensor:
        return ops.leaky_relu(x, self.alpha)


class ELU(Cell):
    """``x`` where it is positive, and ``alpha * (exp(x) - 1)`` elsewhere."""

    _shown = ("alpha",)

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def construct(self, x: Any) -> Tensor:
        return ops.elu(x, self.alpha)


class GELU(Cell):
    """``x`` times the normal distribution function of ``x``, or with ``approximate`` its tanh form."""

    _shown = ("approximate",)

    def __init__(self, approximate: bool = False) -> None:
        self.approximate = approximate

    def construct(self, x: Any) -> Tensor:
        return ops.gelu(x, self.approximate)


class Softmax(Cell):
    """``exp(x)``, scaled to sum to 1 along ``axis``."""

    _shown = ("axis",)

    def __init__(self, axis: int = -1) -> None:
        self.axis = axis

    def construct(self, x: Any) -> Tensor:
        return ops.softmax(x, self.axis)


class LogSoftmax(Softmax):
    """The logarithm of ``Softmax``, without overflow."""

    def construct(self, x: Any) -> Tensor:
        return ops.log_softmax(x, self.axis)


def activation_named(name: str) -> Cell:
    """The activation whose class has this name, in any case."""
    for each in __all__:
        if each.lower() == name.lower().replace("_", ""):
            found: Cell = globals()[each]()
            return found
    raise ValueError(f"there is no activation {name!r}; choose from {[each.lower() for each in __all__]}")
