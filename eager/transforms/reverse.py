"""Reverse mode: ``grad``, ``value_and_grad`` and ``vjp``."""

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from eager._core import cell
from eager._core.convert import hold, operand
from eager._core.parameter import Parameter
from eager._core.results import deliver
from eager._core.tape import Tape
from eager._core.tensor import Tensor
from eager._core.trees import leaves, matching_leaves, tree_map, unflatten
from eager._core.value import Value
from eager.primitives.helpers import stop
from eager.transforms.boundary import (
    Boundary,
    deliver_aux,
    differentiable,
    freeze_aux,
    is_ndarray,
    is_scalar,
    output_value,
    seed_for,
    without_trace,
)

__all__ = ["grad", "stop_gradient", "value_and_grad", "vjp"]

Argnums = int | Sequence[int] | None


class _Recording(Boundary):
    """A call under a tape, with the leaves that gradients are wanted for."""

    def __init__(self, name: str) -> None:
        self.tape = Tape()
        super().__init__(name, self.tape, without_trace)
        self.leaves: list[Value] = []
        self.scalars: list[bool] = []

    def watch(self, argument: Any) -> Tensor:
        tracked = self.tape.watch(differentiable(self.name, self.value_of(argument)))
        self.leaves.append(tracked.extra)
        self.scalars.append(is_scalar(argument))
        return self.stand_in(argument, tracked, write_back=not is_ndarray(argument))

    def watch_weights(self, weights: Sequence[Parameter]) -> None:
        seen: dict[int, Value] = {}
        for weight in weights:
            if id(weight) not in seen:
                value = self.value_of(weight)
                tracked = self.tape.watch(differentiable(self.name, value) if weight.requires_grad else value)
                if weight.requires_grad:
                    cell.follow_weight(weight, tracked)
                seen[id(weight)] = tracked.extra
            self.leaves.append(seen[id(weight)])
            self.scalars.append(False)

    def gradients(self, outputs: list[Value], cotangents: list[Value], *, consume: bool) -> list[Any]:
        found = self.tape.backward(outputs, cotangents, self.leaves, consume=consume)
        found.reverse()
        return [deliver(found.pop(), scalar=scalar, numpy=not self.saw_tensor) for scalar in self.scalars]


def positions_of(name: str, argnums: Argnums, count: int) -> list[int]:
    wanted = [] if argnums is None else [argnums] if isinstance(argnums, int) else list(argnums)
    if any(not -count <= position < count for position in wanted):
        raise TypeError(f"{name}: argnums is {argnums}, but the call has {count} positional arguments")
    positions = [position % count for position in wanted]
    if len(set(positions)) < len(positions):
        raise ValueError(f"{name}: argnums {argnums} names an argument twice")
    return positions


def as_argnums(name: str, argnums: Any) -> Argnums:
    try:
        if isinstance(argnums, (tuple, list, range)):
            return [operator.index(number) for number in argnums]
        return None if argnums is None else operator.index(argnums)
    except TypeError:
        raise TypeError(f"{name}: argnums must be an int, a sequence of ints or None, not {argnums!r}") from None


def _check_options(name: str, f: Any, argnums: Any, weights: Any) -> tuple[Parameter, ...] | None:
    if not callable(f):
        raise TypeError(f"{name}: expected a function, not {type(f).__name__}")
    if weights is None:
        if argnums is None:
            raise ValueError(f"{name}: with argnums=None there must be weights to differentiate")
        return None
    parameters = None if isinstance(weights, Tensor) else tuple(weights)
    if parameters is None or not all(isinstance(weight, Parameter) for weight in parameters):
        raise TypeError(f"{name}: weights must be a sequence of Parameters")
    return parameters


def _loss(name: str, output: Any) -> Value:
    if isinstance(output, (tuple, list)):
        raise TypeError(f"{name}: the function must return one scalar; to return more, pass has_aux=True")
    value = output_value(name, output)
    if value.ndim:
        raise TypeError(f"{name}: the function must return a scalar, not shape {value.shape}; sum it or use vjp")
    if value.dtype.kind == "c":
        raise TypeError(f"{name}: the function must return a real number, not {value.dtype}; use vjp")
    return value


def _differentiate(
    name: str, f: Callable[..., Any], argnums: Argnums, weights: Any, has_aux: bool, with_value: bool
) -> Callable[..., Any]:
    argnums = as_argnums(name, argnums)
    parameters = _check_options(name, f, argnums, weights)

    @wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        positions = positions_of(name, argnums, len(args))
        arguments = list(args)
        with _Recording(name) as call:
            call.others = (args, kwargs)
            for position in positions:
                arguments[position] = tree_map(call.watch, args[position])
            count = len(call.leaves)
            if parameters is not None:
                call.saw_tensor = True
                call.watch_weights(parameters)
            output = f(*arguments, **kwargs)
            if has_aux:
                if not isinstance(output, (tuple, list)) or len(output) != 2:
                    raise TypeError(f"{name}: with has_aux=True the function must return (value, aux)")
                output, aux = output[0], freeze_aux(output[1])
            loss = _loss(name, output)
        del arguments, output
        found = call.gradients([loss], [operand(1.0)], consume=True)
        grads: Any = unflatten(tuple([args[position] for position in positions]), found) if positions else ()
        if isinstance(argnums, int):
            grads = grads[0]
        if parameters is not None:
            grads = tuple(found[count:]) if argnums is None else (grads, tuple(found[count:]))
        numpy = not call.saw_tensor
        if not with_value:
            return (grads, deliver_aux(aux, numpy=numpy)) if has_aux else grads
        value = deliver(loss, scalar=True, numpy=numpy)
        return ((value, deliver_aux(aux, numpy=numpy)) if has_aux else value), grads

    return differentiated


def grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    weights: Sequence[Parameter] | None = None,
    has_aux: bool = False,
) -> Callable[..., Any]:
    """The function that gives the gradient of the real scalar ``f``.

    ``argnums`` picks the arguments, which may be nested tuples, lists and dicts; a sequence of positions gives
    a tuple of gradients. ``weights`` are Parameters that ``f`` uses: the result is then
    ``(argument_grads, weight_grads)``, or just the weights' gradients with ``argnums=None``. With ``has_aux``,
    ``f`` returns ``(value, aux)`` and the result is ``(grads, aux)``.

    >>> eager.grad(lambda x: (x * x).sum())(eager.array([1.0, 2.0]))
    Tensor([2., 4.])
    """
    return _differentiate("grad", f, argnums, weights, has_aux, with_value=False)


def value_and_grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    weights: Sequence[Parameter] | None = None,
    has_aux: bool = False,
) -> Callable[..., Any]:
    """As ``grad``, but the result is ``(value, grads)``, or ``((value, aux), grads)`` with ``has_aux``."""
    return _differentiate("value_and_grad", f, argnums, weights, has_aux, with_value=True)


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """``(f(*primals), pullback)``. The pullback maps a cotangent of the output to one for each primal.

    >>> out, pullback = eager.vjp(eager.square, eager.array([1.0, 3.0]))
    >>> pullback(eager.array([1.0, 10.0]))
    (Tensor([ 2., 60.]),)
    """
    with _Recording("vjp") as call:
        call.others = primals
        output = f(*tree_map(call.watch, primals))
        values = [output_value("vjp", leaf) for leaf in leaves(output)]
    call.others = None
    call.loans.clear()
    scalars = [is_scalar(leaf) for leaf in leaves(output)]
    inputs, outputs = tree_map(lambda _: 0, primals), tree_map(lambda _: 0, output)

    def pullback(cotangent: Any) -> tuple[Any, ...]:
        given = matching_leaves("vjp: the cotangent", cotangent, outputs)
        seeds = [seed_for("vjp: a cotangent", leaf, value) for leaf, value in zip(given, values, strict=True)]
        grads: tuple[Any, ...] = unflatten(inputs, call.gradients(values, seeds, consume=False))
        return grads

    numpy = not call.saw_tensor
    results = [deliver(value, scalar=scalar, numpy=numpy) for value, scalar in zip(values, scalars, strict=True)]
    return unflatten(outputs, results), pullback


def weighted_vjp(
    f: Callable[..., list[Any]], primals: Sequence[Tensor], weights: Sequence[Parameter]
) -> tuple[list[Tensor], Callable[[list[Tensor], bool], tuple[list[Tensor], list[Tensor]]]]:
    """``vjp`` on flat lists, by ``weights`` too. The pullback's second argument says that this is its last call."""
    with _Recording("grad") as call:
        call.others, call.saw_tensor = primals, True
        arguments = list(map(call.watch, primals))
        call.watch_weights(weights)
        values = [output_value("grad", each) for each in f(*arguments)]
    call.others, count = None, len(primals)
    call.loans.clear()

    def pullback(cotangents: list[Tensor], last: bool) -> tuple[list[Tensor], list[Tensor]]:
        seeds = [seed_for("grad: a cotangent", each, value) for each, value in zip(cotangents, values, strict=True)]
        found = call.gradients(values, seeds, consume=last)
        return found[:count], found[count:]

    return list(map(hold, values)), pullback


def stop_gradient(x: Any) -> Any:
    """A copy of ``x``, or of each tensor in a nest of them, that no derivative flows through."""
    return tree_map(lambda leaf: hold(stop(operand(leaf)), is_scalar(leaf)) if isinstance(leaf, Tensor) else leaf, x)
