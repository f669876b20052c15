"""Reverse mode: ``grad``, ``value_and_grad`` and ``vjp``."""

import operator
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from eager._core.convert import hold, operand
from eager._core.parameter import Parameter
from eager._core.tensor import Tensor
from eager._core.trees import tree_map
from eager.primitives.helpers import stop
from eager.transforms.boundary import is_scalar, output_value, seed_for
from eager.transforms.taping import Taping, differentiate, linearize

__all__ = ["grad", "stop_gradient", "value_and_grad", "vjp"]

Argnums = int | Sequence[int] | None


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


def _differentiate(
    name: str, f: Callable[..., Any], argnums: Argnums, weights: Any, has_aux: bool, with_value: bool
) -> Callable[..., Any]:
    argnums = as_argnums(name, argnums)
    parameters = _check_options(name, f, argnums, weights)

    @wraps(f, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        return differentiate(name, f, argnums, parameters, has_aux, with_value, args, kwargs)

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
    return linearize(f, primals)


def weighted_vjp(
    f: Callable[..., list[Any]], primals: Sequence[Tensor], weights: Sequence[Parameter]
) -> tuple[list[Tensor], Callable[[list[Tensor], bool], tuple[list[Tensor], list[Tensor]]]]:
    """``vjp`` on flat lists, by ``weights`` too. The pullback's second argument says that this is its last call."""
    with Taping("grad", primals) as call:
        arguments = list(map(call.watch, primals))
        call.watch_weights(weights)
        values = [output_value("grad", each) for each in f(*arguments)]
    count = len(primals)

    def pullback(cotangents: list[Tensor], last: bool) -> tuple[list[Tensor], list[Tensor]]:
        seeds = [seed_for("grad: a cotangent", each, value) for each, value in zip(cotangents, values, strict=True)]
        found = call.gradients(values, seeds, consume=last)
        return found[:count], found[count:]

    return list(map(hold, values)), pullback


def stop_gradient(x: Any) -> Any:
    """A copy of ``x``, or of each tensor in a nest of them, that no derivative flows through."""
    return tree_map(lambda leaf: hold(stop(operand(leaf)), is_scalar(leaf)) if isinstance(leaf, Tensor) else leaf, x)
