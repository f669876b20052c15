"""The update rules in which MindSpore differs from PyTorch, for its face.

The functions take one step in place, with state that the caller holds and settings that may be tensors.
"""

from collections.abc import Sequence
from typing import Any

from eager._core.tensor import Tensor
from eager.optim.optimizer import Optimizer, Params, Rate
from eager.optim.rules import SGD, Adam, AdamW, accelerated, averaged
from eager.primitives.elementwise import maximum, sqrt


def _ahead(first: Tensor, grad: Tensor, beta1: Any) -> Any:
    return beta1 * first + (1 - beta1) * grad


class DampenedSGD(SGD):
    """SGD whose velocity takes ``1 - dampening`` of each gradient after the first."""

    def __init__(self, params: Params, learning_rate: Rate, **options: Any) -> None:
        Optimizer.__init__(self, params, learning_rate, **options)

    def _factors(self, rate: Tensor, step: Tensor, **options: Any) -> Sequence[Tensor]:
        return (rate, 1 - options["dampening"] * (step > 1)) if options["dampening"] else (rate,)

    def _updated(
        self, value: Tensor, grad: Tensor, state: dict[str, Tensor], *factors: Tensor, **options: Any
    ) -> Tensor:
        if options["dampening"] and options["momentum"]:
            grad = (grad + options["weight_decay"] * value) * factors[1]
            options["weight_decay"] = 0
        return super()._updated(value, grad, state, *factors, **options)


class FoldedAdam(Adam):
    """Adam that adds ``eps`` to the uncorrected root, with the options ``nesterov`` and ``amsgrad``."""

    def __init__(self, params: Params, learning_rate: Rate, **options: Any) -> None:
        Optimizer.__init__(self, params, learning_rate, **options)

    def _slots_for(self, **options: Any) -> tuple[str, ...]:
        return (*super()._slots_for(**options), *["vhat"] * options["amsgrad"])

    def _factors(self, rate: Tensor, step: Tensor, **options: Any) -> Sequence[Tensor]:
        return super()._factors(rate, step, **options)[:1]

    def _updated(
        self, value: Tensor, grad: Tensor, state: dict[str, Tensor], *factors: Tensor, **options: Any
    ) -> Tensor:
        beta1, beta2 = options["beta1"], options["beta2"]
        if options["weight_decay"]:
            grad = grad + options["weight_decay"] * value
        first, second = averaged(state["moment1"], state["moment2"], grad, beta1, beta2)
        if options["amsgrad"]:
            state["vhat"][...] = second = maximum(state["vhat"], second)
        elif options["nesterov"]:
            first = _ahead(first, grad, beta1)
        change: Tensor = factors[0] * first / (sqrt(second) + options["eps"])
        return value - change


class UncorrectedAdamW(AdamW):
    """AdamW without bias correction."""

    def _factors(self, rate: Tensor, step: Tensor, **options: Any) -> Sequence[Tensor]:
        return rate, 0 * rate + options["eps"], 1 - rate * options["weight_decay"]


def momentum_step(value: Tensor, velocity: Tensor, grad: Tensor, rate: Any, momentum: Any, nesterov: bool) -> None:
    value -= rate * accelerated(velocity, grad, momentum, nesterov)


def folded_adam_step(
    value: Tensor, moments: Any, grad: Tensor, rate: Any, betas: Any, powers: Any, eps: Any, nesterov: bool
) -> None:
    first, second = averaged(moments[0], moments[1], grad, *betas)
    direction = _ahead(first, grad, betas[0]) if nesterov else first
    value -= rate * (1 - powers[1]) ** 0.5 / (1 - powers[0]) * direction / (sqrt(second) + eps)


def uncorrected_adamw_step(
    value: Tensor, moments: Any, grad: Tensor, rate: Any, betas: Any, eps: Any, decay: Any
) -> None:
    first, second = averaged(moments[0], moments[1], grad, *betas)
    value -= rate * (first / (sqrt(second) + eps) + decay * value)
