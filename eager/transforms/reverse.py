"""Reverse mode: ``grad``, ``value_and_grad`` and ``vjp``."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from eager._core import records, traits
from eager._core.convert import hold, operand
from eager._core.parameter import Parameter, twin_of
from eager._core.reach import tensors_in
from eager._core.tensor import Tensor
from eager._core.trees import Nest
from eager._core.wrapper import Transformed
from eager.primitives.helpers import stop
from eager.transforms.boundary import is_scalar, keep_python_under_jit, output_value, seed_for
from eager.transforms.calling.entry import for_derivatives
from eager.transforms.taping import Differentiation, Taping, linearize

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
    transform: Callable[..., Any], f: Callable[..., Any], argnums: Argnums, weights: Any, has_aux: bool
) -> Callable[..., Any]:
    name = transform.__name__
    argnums = as_argnums(name, argnums)
    parameters = _check_options(name, f, argnums, weights)
    differentiated = Transformed(
        Differentiation(name, for_derivatives(f, (argnums,)), argnums, parameters, has_aux, transform is value_and_grad)
    )
    return differentiated.made_by(transform, f, argnums=argnums, weights=parameters, has_aux=has_aux)


def grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    weights: Sequence[Parameter] | None = None,
    has_aux: bool = False,
) -> Callable[..., Any]:
    """The function that gives the gradient of the real scalar ``f``.

    ``argnums`` picks the arguments, which may be nested tuples, lists, dicts and dataclasses; a sequence of
    positions gives a tuple of gradients.
    ``weights`` are Parameters that ``f`` uses: the result is then
    ``(argument_grads, weight_grads)``, or just the weights' gradients with ``argnums=None``. With ``has_aux``,
    ``f`` returns ``(value, aux)`` and the result is ``(grads, aux)``.

    >>> eager.grad(lambda x: (x * x).sum())(eager.array([1.0, 2.0]))
    Tensor([2., 4.])
    """
    return _differentiate(grad, f, argnums, weights, has_aux)


def value_and_grad(
    f: Callable[..., Any],
    argnums: Argnums = 0,
    *,
    weights: Sequence[Parameter] | None = None,
    has_aux: bool = False,
) -> Callable[..., Any]:
    """As ``grad``, but the result is ``(value, grads)``, or ``((value, aux), grads)`` with ``has_aux``."""
    return _differentiate(value_and_grad, f, argnums, weights, has_aux)


def vjp(f: Callable[..., Any], *primals: Any) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """``(f(*primals), pullback)``. The pullback maps a cotangent of the output to one for each primal.

    >>> out, pullback = eager.vjp(eager.square, eager.array([1.0, 3.0]))
    >>> pullback(eager.array([1.0, 10.0]))
    (Tensor([ 2., 60.]),)
    """
    return linearize(for_derivatives(f), primals)


def weighted_vjp(
    f: Callable[..., list[Any]], primals: Sequence[Tensor], weights: Sequence[Parameter]
) -> tuple[list[Tensor], Callable[[list[Tensor], bool], tuple[list[Tensor], list[Tensor]]]]:
    """``vjp`` on flat lists, by ``weights`` too. The pullback's second argument says that this is its last call."""
    with Taping("grad", primals) as call:
        arguments = list(map(call.watch, primals))
        call.watch_weights(weights)
        outputs = f(*arguments)
        values = [output_value("grad", each) for each in outputs]
        if not any(map(call.trace.owns, values)):
            call.check_weights_reached(outputs)
    count = len(primals)

    def pullback(cotangents: list[Tensor], last: bool) -> tuple[list[Tensor], list[Tensor]]:
        seeds = [seed_for("grad: a cotangent", each, value) for each, value in zip(cotangents, values, strict=True)]
        found = call.gradients(values, seeds, consume=last)
        return found[:count], found[count:]

    return list(map(hold, values)), pullback


def stop_gradient(x: Any) -> Any:
    """A copy of ``x``, or of each tensor in a nest, that no derivative flows through.

    In a Cell only the tracked tensors are replaced. Any other object stays as it is, and raises TypeError if it holds
    a tracked tensor.
    """
    if isinstance(x, Tensor):
        return hold(stop(operand(x)), is_scalar(x))
    nest = Nest(x, records.holds_tensors, numeric=False)
    return nest.rebuilt([stop_gradient(leaf) if isinstance(leaf, Tensor) else _stopped(leaf) for leaf in nest.leaves])


def _stopped(holder: Any) -> Any:
    """An object that is neither a tensor nor a nest, once it is sure that no derivative flows through it."""
    tensors = tensors_in(holder)
    if tensors:
        keep_python_under_jit()  # which of them are tracked may differ in a later call
    if not any(map(_is_tracked, tensors)):
        return holder
    copies: dict[int, Tensor] = {}  # by their originals, so that tied weights stay tied

    def copy_of(tensor: Tensor) -> Tensor:
        if id(tensor) not in copies and _is_tracked(tensor):
            plain = stop_gradient(tensor)
            copies[id(tensor)] = plain if type(tensor) is Tensor else twin_of(tensor, plain)
            if _is_tracked(copies[id(tensor)]):  # as any Parameter is, inside enable_grad
                copies[id(tensor)].requires_grad = False
        return copies.get(id(tensor), tensor)

    if hasattr(type(holder), "_replaced"):
        holder = holder._replaced(copy_of, {})
    if any(map(_is_tracked, tensors_in(holder))):
        raise TypeError(
            f"stop_gradient: a {type(holder).__name__} holds a tracked tensor where it cannot be replaced; stop the "
            f"gradient of that tensor, or keep it in a tuple, a list, a dict or a dataclass"
        )
    return holder


def _is_tracked(tensor: Tensor) -> bool:
    try:
        return traits.is_tracked(tensor)
    except RuntimeError:  # it outlived its vmap
        return False
