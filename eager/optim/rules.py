"""The update rules. They are PyTorch's."""

from collections.abc import Sequence
from typing import Any

from eager._core.tensor import Tensor
from eager.optim.optimizer import Optimizer, Params, Rate
from eager.primitives.elementwise import sqrt

__all__ = ["SGD", "Adam", "AdamW"]


def _check_ranges(name: str, options: dict[str, Any], below_one: Sequence[str] = ()) -> None:
    for key, value in options.items():
        if not 0 <= value < (1 if key in below_one else float("inf")):
            raise ValueError(f"{name}: {key} must be at least 0{' and below 1' * (key in below_one)}, not {value}")


def accelerated(velocity: Tensor, grad: Tensor, momentum: Any, nesterov: bool) -> Tensor:
    """The direction of a step with momentum. It writes ``velocity``."""
    velocity[...] = new = momentum * velocity + grad
    direction: Tensor = grad + momentum * new if nesterov else new
    return direction


def averaged(moment1: Tensor, moment2: Tensor, grad: Tensor, beta1: Any, beta2: Any) -> tuple[Tensor, Tensor]:
    """Adam's next moments, which it also writes."""
    moment1[...] = first = beta1 * moment1 + (1 - beta1) * grad
    moment2[...] = second = beta2 * moment2 + (1 - beta2) * (grad * grad)
    return first, second


class SGD(Optimizer):
    """``v = momentum * v + g; p -= learning_rate * v``, where ``g`` includes ``weight_decay * p``.

    With ``nesterov`` the step is along ``g + momentum * v``.

    >>> p = eager.Parameter([1.0])
    >>> eager.optim.SGD([p], learning_rate=0.25)([eager.array([2.0])])
    >>> p
    Parameter([0.5])
    """

    def __init__(
        self,
        params: Params,
        learning_rate: Rate = 0.1,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
    ) -> None:
        super().__init__(params, learning_rate, momentum=momentum, weight_decay=weight_decay, nesterov=nesterov)

    def _check(self, **options: Any) -> None:
        _check_ranges("SGD", options)
        if options["nesterov"] and not options["momentum"]:
            raise ValueError("SGD: nesterov needs a momentum")

    def _slots_for(self, **options: Any) -> tuple[str, ...]:
        return ("velocity",) if options["momentum"] else ()

    def _updated(
        self, value: Tensor, grad: Tensor, state: dict[str, Tensor], *factors: Tensor, **options: Any
    ) -> Tensor:
        if options["weight_decay"]:
            grad = grad + options["weight_decay"] * value
        if options["momentum"]:
            grad = accelerated(state["velocity"], grad, options["momentum"], options["nesterov"])
        return value - factors[0] * grad


class Adam(Optimizer):
    """Adam with bias correction. ``eps`` is added to the corrected root, and ``weight_decay * p`` to the gradient."""

    _decouples = False

    def __init__(
        self,
        params: Params,
        learning_rate: Rate = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, learning_rate, beta1=beta1, beta2=beta2, eps=eps, weight_decay=weight_decay)

    def _check(self, **options: Any) -> None:
        _check_ranges(type(self).__name__, options, ["beta1", "beta2"])

    def _slots_for(self, **options: Any) -> tuple[str, ...]:
        return "moment1", "moment2"

    def _factors(self, rate: Tensor, step: Tensor, **options: Any) -> Sequence[Tensor]:
        # Both corrections are moved out of the loop over the elements.
        root = sqrt(1 - options["beta2"] ** step)
        return rate * root / (1 - options["beta1"] ** step), options["eps"] * root, 1 - rate * options["weight_decay"]

    def _updated(
        self, value: Tensor, grad: Tensor, state: dict[str, Tensor], *factors: Tensor, **options: Any
    ) -> Tensor:
        (size, eps, shrink), beta1, beta2 = factors, options["beta1"], options["beta2"]
        if options["weight_decay"]:
            value, grad = (value * shrink, grad) if self._decouples else (value, grad + options["weight_decay"] * value)
        first, second = averaged(state["moment1"], state["moment2"], grad, beta1, beta2)
        change: Tensor = size * first / (sqrt(second) + eps)
        return value - change


class AdamW(Adam):
    """Adam in which ``weight_decay`` shrinks the parameter directly, by ``1 - learning_rate * weight_decay``."""

    _decouples = True

    def __init__(
        self,
        params: Params,
        learning_rate: Rate = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        super().__init__(params, learning_rate, beta1, beta2, eps, weight_decay)
