"""One update of one tensor, in place, for a caller that holds the state itself. Any setting may be a tensor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eager._core.tensor import Tensor
from eager.optim.rules import accelerated, averaged
from eager.primitives.elementwise import maximum, sqrt

__all__ = ["adam_step", "sgd_step"]


def _widened(name: str, value: Tensor, held: Sequence[Any], *operands: Any) -> list[Any]:
    """The value and the operands in the dtype in which the step is computed. ``held`` must have the value's shape."""
    for each in (value, *held):
        if not isinstance(each, Tensor):
            raise TypeError(f"{name}: the value, its gradient and its state must be tensors, not {type(each).__name__}")
        if each.shape != value.shape:
            raise ValueError(f"{name}: a value of shape {value.shape} has a gradient or a state of shape {each.shape}")
    wide = np.promote_types(value.dtype, np.float32)
    return [each.astype(wide, copy=False) if isinstance(each, Tensor) else each for each in (value, *operands)]


def sgd_step(
    value: Tensor, grad: Tensor, rate: Any, velocity: Tensor | None = None, momentum: Any = 0.0, nesterov: bool = False
) -> None:
    """What ``SGD`` does to ``value``, and to its ``velocity`` if it has one.

    >>> w = eager.ones(1)
    >>> eager.optim.sgd_step(w, eager.ones(1), 0.25)
    >>> w
    Tensor([0.75])
    """
    if velocity is None and (nesterov or isinstance(momentum, Tensor) or momentum):
        raise ValueError("sgd_step: momentum needs a velocity")
    held = [grad] if velocity is None else [grad, velocity]
    wide, grad, rate, momentum = _widened("sgd_step", value, held, grad, rate, momentum)
    value[...] = wide - rate * (grad if velocity is None else accelerated(velocity, grad, momentum, nesterov))


def adam_step(
    value: Tensor,
    grad: Tensor,
    rate: Any,
    moments: Sequence[Tensor],
    betas: Sequence[Any] = (0.9, 0.999),
    powers: Sequence[Any] = (0.0, 0.0),
    eps: Any = 1e-8,
    *,
    shrink: Any = None,
    nesterov: bool = False,
) -> None:
    """``value -= rate * sqrt(1 - powers[1]) / (1 - powers[0]) * m / (sqrt(v) + eps)``, with the next ``moments``.

    ``moments`` is ``(m, v)``. With a third, AMSGrad's greatest ``v`` so far, that takes the place of ``v``. ``powers``
    are the ``betas`` to the number of this step, or zeros for no correction. ``shrink`` is AdamW's weight decay. With
    ``nesterov``, ``m`` takes in the gradient once more for this step.
    """
    if len(moments) not in (2, 3) or len(betas) != 2 or len(powers) != 2:
        raise ValueError("adam_step: expected two or three moments, two betas and two powers")
    size, kept = rate * (1 - powers[1]) ** 0.5 / (1 - powers[0]), None if shrink is None else 1 - rate * shrink
    wide, grad, size, kept, eps, *betas = _widened("adam_step", value, [grad, *moments], grad, size, kept, eps, *betas)
    first, second = averaged(moments[0], moments[1], grad, *betas)
    if len(moments) == 3:
        moments[2][...] = second = maximum(moments[2], second)
    if nesterov:
        first = betas[0] * first + (1 - betas[0]) * grad
    value[...] = (wide if kept is None else wide * kept) - size * first / (sqrt(second) + eps)
