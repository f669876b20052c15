"""The optimizers as pure functions, for nests of plain tensors."""

from typing import Any

import numpy as np

from eager._core.convert import operand
from eager._core.dtypes import is_float
from eager._core.parameter import Parameter
from eager._core.results import deliver, holds_tensor
from eager._core.trees import Nest, matching_leaves
from eager.api.creation import array, zeros, zeros_like
from eager.api.operands import as_operand
from eager.optim.optimizer import Optimizer
from eager.transforms.boundary import is_scalar


class Functional:
    """The rule of an optimizer, made with these arguments, as functions that change nothing that they are given.

    Parameters are any nest of arrays. The state is one too, so a step can be a loop's body, mapped or differentiated.

    >>> sgd = eager.optim.Functional(eager.optim.SGD, learning_rate=0.25)
    >>> params = {"w": eager.array([1.0])}
    >>> params, state = sgd.update(params, {"w": eager.array([2.0])}, sgd.init(params))
    >>> params
    {'w': Tensor([0.5])}
    """

    def __init__(self, optimizer: type[Optimizer], *args: Any, **kwargs: Any) -> None:
        if not (isinstance(optimizer, type) and issubclass(optimizer, Optimizer)):
            raise TypeError(f"Functional: expected a class such as eager.optim.Adam, not {optimizer!r}")
        self._rule = optimizer([Parameter(0.0)], *args, **kwargs)
        (self._group,) = self._rule._groups
        self._rate = self._group.rate.item()
        self._slots = self._rule._slots_for(**self._group.options)

    def _arrays(self, params: Any) -> tuple[Nest, list[Any]]:
        nest = Nest(params)
        arrays = list(map(as_operand, nest.leaves))
        if wrong := [x.dtype for x in arrays if not is_float(x.dtype)]:
            raise TypeError(f"Functional: a parameter is {wrong[0]}, and only real floats can be trained")
        return nest, arrays

    def init(self, params: Any) -> dict[str, Any]:
        """The state before the first step: the count of steps, and for each slot of the rule a nest like ``params``."""
        nest, arrays = self._arrays(params)

        def empty() -> Any:
            return nest.rebuilt([zeros_like(x, np.promote_types(x.dtype, np.float32)) for x in arrays])

        return {"step": zeros((), np.int64, device="cpu"), **{slot: empty() for slot in self._slots}}

    def update(self, params: Any, grads: Any, state: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """The parameters and the state after one step. A nest of ndarrays stays one."""
        (nest, arrays), options = self._arrays(params), self._group.options
        if not isinstance(state, dict) or state.keys() != {"step", *self._slots}:
            raise ValueError(f"update: the state must be as init gives it, with the keys {['step', *self._slots]}")
        slots = {
            key: list(map(array, matching_leaves("update: the state", state[key], nest.outline))) for key in self._slots
        }
        step, found = as_operand(state["step"]) + 1, []
        rate = self._group.schedule(step - 1) if self._group.schedule else self._rate
        factors = self._rule._factors(array(rate, float, device="cpu"), step, **options)
        for k, (x, grad) in enumerate(
            zip(arrays, matching_leaves("update: the gradients", grads, nest.outline), strict=True)
        ):
            if np.shape(grad) != x.shape:
                raise ValueError(f"update: a gradient of shape {np.shape(grad)} is for a parameter of shape {x.shape}")
            wide = [
                as_operand(each).astype(np.promote_types(x.dtype, np.float32), copy=False)
                for each in (x, grad, *factors)
            ]
            new = self._rule._updated(
                wide[0], wide[1], {key: own[k] for key, own in slots.items()}, *wide[2:], **options
            )
            leaf = nest.leaves[k]
            found.append(deliver(operand(new.astype(x.dtype, copy=False)), is_scalar(leaf), not holds_tensor(leaf)))
        return nest.rebuilt(found), {"step": step, **{key: nest.rebuilt(own) for key, own in slots.items()}}
