"""Learning-rate schedules: functions of the number of steps taken. They use tensors, so they work under jit."""

import math
from dataclasses import dataclass
from typing import Any

from eager._core.tensor import Tensor
from eager.api.arithmetic import where
from eager.ops.arguments import count
from eager.optim.optimizer import Rate
from eager.primitives.elementwise import cos, floor_divide, maximum, minimum, pow

__all__ = ["CosineDecay", "ExponentialDecay", "LinearDecay", "Warmup"]


@dataclass(frozen=True)
class ExponentialDecay:
    """Falls by ``decay_rate`` every ``decay_steps``: smoothly, or with ``staircase`` all at once."""

    learning_rate: float
    decay_rate: float
    decay_steps: int = 1
    staircase: bool = False

    def __post_init__(self) -> None:
        count("ExponentialDecay", "decay_steps", self.decay_steps, 1)

    def __call__(self, step: Any) -> Tensor:
        periods = floor_divide(step, self.decay_steps) if self.staircase else step / self.decay_steps
        return self.learning_rate * pow(float(self.decay_rate), periods)


@dataclass(frozen=True)
class LinearDecay:
    """Falls in a straight line to ``final_rate`` over ``decay_steps``, and stays there."""

    learning_rate: float
    decay_steps: int
    final_rate: float = 0.0

    def __post_init__(self) -> None:
        count(type(self).__name__, "decay_steps", self.decay_steps, 1)

    def _left(self, done: Tensor) -> Tensor:
        return 1 - done

    def __call__(self, step: Any) -> Tensor:
        return self.final_rate + (self.learning_rate - self.final_rate) * self._left(
            minimum(step / self.decay_steps, 1)
        )


class CosineDecay(LinearDecay):
    """Falls along half a cosine to ``final_rate`` over ``decay_steps``, and stays there."""

    def _left(self, done: Tensor) -> Tensor:
        return (1 + cos(math.pi * done)) / 2


@dataclass(frozen=True)
class Warmup:
    """Rises in equal steps to the start of ``then``, a number or a schedule, which begins after ``warmup_steps``."""

    then: Rate
    warmup_steps: int

    def __post_init__(self) -> None:
        count("Warmup", "warmup_steps", self.warmup_steps, 1)

    def __call__(self, step: Any) -> Tensor:
        rate = self.then(maximum(step - self.warmup_steps, 0)) if callable(self.then) else self.then
        return rate * where(step < self.warmup_steps, (step + 1) / self.warmup_steps, 1.0)
