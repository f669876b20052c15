"""The update rules in which MindSpore differs from PyTorch, for its face."""

from collections.abc import Sequence
from typing import Any

from eager._core.tensor import Tensor
from eager.optim.optimizer import Optimizer, Params, Rate
from eager.optim.rules import SGD, Adam, AdamW
from eager.primitives.elementwise import maximum, sqrt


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
        state["moment1"][...] = first = beta1 * state["moment1"] + (1 - beta1) * grad
        state["moment2"][...] = second = beta2 * state["moment2"] + (1 - beta2) * (grad * grad)
        if options["amsgrad"]:
            state["vhat"][...] = second = maximum(state["vhat"], second)
        elif options["nesterov"]:
            first = beta1 * first + (1 - beta1) * grad
        change: Tensor = factors[0] * first / (sqrt(second) + options["eps"])
        return value - change


class UncorrectedAdamW(AdamW):
    """AdamW without bias correction."""

    def _factors(self, rate: Tensor, step: Tensor, **options: Any) -> Sequence[Tensor]:
        return rate, 0 * rate + options["eps"], 1 - rate * options["weight_decay"]
