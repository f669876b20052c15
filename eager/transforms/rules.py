"""Applying a derivative rule that a user wrote, as a function on flat lists of tensors.

A call peels off the innermost transform, as a primitive does, and hands the rest to the rule. Each mode is the other's
transpose, so one rule serves both.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.dispatch import Primitive, settled, thread_state
from eager._core.dtypes import is_inexact
from eager._core.functions import join, reduce
from eager._core.memory import retain
from eager._core.tape import Tape, fit
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels.assign import zeros_like
from eager._kernels.reduce import total
from eager.transforms.batching import Batching
from eager.transforms.boundary import is_scalar
from eager.transforms.reverse import vjp
from eager.transforms.vectorizing import vmap

Tensors = list[Tensor]
Pullback = Callable[[Tensors], Sequence[Tensor]]

_MOST_ELEMENTS = 2**19


class _Uses(threading.local):
    reverse_rules = 0  # put on a tape by this thread


uses = _Uses()


def zeros_for(model: Any) -> Tensor:
    return hold(zeros_like(traits.spec_of(model) if isinstance(model, Tensor) else model), model.ndim == 0)


def _transposed(linear: Callable[[Tensors], Any], models: Tensors) -> tuple[Tensors, Pullback]:
    """``linear`` gives ``(other results, linear results)``. This gives the former, and the latter's transpose."""
    moving = [i for i, x in enumerate(models) if is_inexact(x.dtype)]
    others: Tensors = []

    def at(*chosen: Tensor) -> Any:
        given = dict(zip(moving, chosen, strict=True))
        others[:], found = linear([given[i] if i in given else zeros_for(x) for i, x in enumerate(models)])
        return list(found)

    pullback = vjp(at, *[zeros_for(models[i]) for i in moving])[1]

    def transpose(cotangents: Tensors) -> Tensors:
        found = dict(zip(moving, pullback(cotangents), strict=True))
        return [found[i] if i in found else zeros_for(x) for i, x in enumerate(models)]

    return others, transpose


class ForwardRule:
    """A rule on flat lists of tensors. ``push(inputs, tangents)`` gives ``(outputs, their tangents)``."""

    def __init__(self, push: Callable[[Tensors, Tensors], Any]) -> None:
        self.push = push

    def linearize(self, inputs: Tensors) -> tuple[Tensors, Pullback]:
        return _transposed(partial(self.push, inputs), inputs)

    def mapped(self, axes: list[int | None], randomness: Any) -> "ForwardRule":
        return ForwardRule(vmap(self.push, (axes, axes), randomness=randomness))


class ReverseRule:
    """``forward(inputs)`` gives ``(outputs, residuals)``, and ``backward(residuals, cotangents)`` the inputs'.

    ``left_closure()`` tells whether ``forward`` left a function for ``backward``, which may hold more tensors.
    """

    def __init__(
        self,
        forward: Callable[[Tensors], Any],
        backward: Callable[[Tensors, Tensors], Any],
        left_closure: Callable[[], bool] = bool,
    ) -> None:
        self.forward, self.backward, self.left_closure = forward, backward, left_closure

    def linearize(self, inputs: Tensors) -> tuple[Tensors, Pullback]:
        uses.reverse_rules += 1
        outputs, residuals = self.forward(inputs)
        return outputs, partial(self.backward, residuals)

    def push(self, inputs: Tensors, tangents: Tensors) -> tuple[Tensors, Sequence[Tensor]]:
        outputs, pullback = self.linearize(inputs)
        return outputs, _transposed(lambda cotangents: ([], pullback(cotangents)), outputs)[1](tangents)

    def mapped(self, axes: list[int | None], randomness: Any) -> "ReverseRule":
        shared: list[int] = []  # the sizes of the inputs that are not mapped

        # A closure's tensors end with the vmap that made them, so the backward pass must make its own.
        def forward(inputs: Tensors) -> tuple[Tensors, Tensors]:
            shared[:] = [x.size for x, axis in zip(inputs, axes, strict=True) if axis is None]
            outputs, residuals = self.forward(inputs)
            return outputs, inputs if self.left_closure() else residuals

        def again(inputs: Tensors, cotangents: Tensors) -> Any:
            return self.backward(self.forward(inputs)[1], cotangents)

        def backward(saved: Tensors, cotangents: Tensors) -> Tensors:
            pull = vmap(again) if self.left_closure() else vmap(self.backward, randomness=randomness)
            count = len(cotangents[0])
            step = count if randomness == "same" else _examples_at_once(count, sum(shared), cotangents)
            if step >= count:
                return [x if axis == 0 else summed(x) for x, axis in zip(pull(saved, cotangents), axes, strict=True)]
            found: list[list[Any]] = [[] for _ in axes]
            for start in range(0, count, step):
                part = pull(*[[x[start : start + step] for x in each] for each in (saved, cotangents)])
                found = [
                    [*so_far, x] if axis == 0 else [sum(so_far, summed(x))]
                    for so_far, x, axis in zip(found, part, axes, strict=True)
                ]
                del part
            return [join(each, 0, False) if axis == 0 else each[0] for each, axis in zip(found, axes, strict=True)]

        def summed(x: Tensor) -> Any:
            return reduce(total, x, 0, False, None, False)

        return ReverseRule(vmap(forward, (axes,), randomness=randomness), backward)


def _examples_at_once(count: int, shared: int, cotangents: Tensors) -> int:
    """A rule gives each example its own cotangent for the ``shared`` elements. This many keep those in bounds."""
    room = max(_MOST_ELEMENTS, sum(x.size for x in cotangents))
    return max(1, room // shared) if shared else count


class _Pulled(Primitive):
    """A node whose reverse rule is a user's."""

    def __init__(self, name: str, pullback: Pullback, outputs: Tensors) -> None:
        super().__init__(name)
        self.pullback, self.specs = pullback, list(map(traits.spec_of, outputs))

    def vjp(self, operands: Any, result: Any, cotangents: dict[int, Value], wanted: list[bool], _: Any) -> list[Value]:
        given = [hold(cotangents[i], True) if i in cotangents else zeros_for(x) for i, x in enumerate(self.specs)]
        return [retain(operand(each)) for each in self.pullback(given)]


def follow_rule(name: str, rule: ForwardRule | ReverseRule, tensors: Tensors) -> list[Value]:
    values: list[Any] = [retain(settled(operand(each))) for each in tensors]
    trace = max(values, key=lambda x: x.level).trace
    inputs = [hold(x.inner if trace.owns(x) else x, is_scalar(t)) for x, t in zip(values, tensors, strict=True)]
    for each, model in zip(inputs, tensors, strict=True):
        traits.marked_as_ndarray(each, traits.is_from_ndarray(model))

    def beneath(results: Sequence[Tensor]) -> list[Value]:
        found = [retain(settled(operand(each))) for each in results]
        if any(x.level >= trace.level for x in found):
            raise TypeError(f"{name} uses a tracked or mapped tensor that is not one of its arguments; pass it as one")
        return found

    if isinstance(trace, Batching):
        state, axes = thread_state(), [0 if trace.owns(x) else None for x in values]
        maps, state.maps = (
            state.maps,
            [each for each in state.maps if each is not trace],
        )  # the rule's vmap draws for it
        try:
            batch = follow_rule(name, rule.mapped(axes, trace.randomness), inputs)
        finally:
            state.maps = maps
        return [trace.wrap(x, hidden_axes=1) for x in beneath(list(map(hold, batch)))]
    if isinstance(trace, Tape):
        outputs, pullback = rule.linearize(inputs)
        found, node = beneath(outputs), trace.reserve()
        trace.connect(node, _Pulled(name, pullback, outputs), values)
        return [trace.part(node, i, x) for i, x in enumerate(found)]
    tangents = [hold(x.extra, True) if trace.owns(x) else zeros_for(x) for x in values]
    primals, slopes = map(beneath, rule.push(inputs, tangents))
    return [trace.wrap(x, fit(t, x)) if is_inexact(x.dtype) else x for x, t in zip(primals, slopes, strict=True)]
