"""MindSpore's spellings of the transforms. Each lowers the arguments, and lifts them again for the user's function."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import eager
from eager.compat._bridge import unsupported
from eager.compat.mindspore import _graph, _integers
from eager.compat.mindspore._conventions import lifted, lifted_like, lowered, settle, snapshot
from eager.compat.mindspore._ops_table import OutOfRange
from eager.compat.mindspore._standins import derivative, followed, restored, seed_like
from eager.compat.mindspore._tensor import converted
from eager.extend import (
    flat_vjp,
    leaves,
    map_leaves,
    matching_leaves,
    unflatten,
    view_as,
)

_Plain = eager.Tensor


def _is_tensor(x: Any) -> bool:
    return isinstance(x, _Plain)


def _check_callable(name: str, fn: Any) -> None:
    if not callable(fn):
        raise TypeError(f"{name}: expected a Cell or a function, not {type(fn).__name__}")


def _with_tensors(args: Sequence[Any]) -> tuple[Any, ...]:
    """Only tensors have gradients, so an ndarray must become one."""
    return tuple(snapshot(converted(each)) if isinstance(each, np.ndarray) else each for each in args)


def _as_weights(weights: Any) -> list[Any]:
    found = [] if weights is None else [weights] if _is_tensor(weights) else list(weights)
    for each in found:
        if not isinstance(each, eager.Parameter):
            raise TypeError(f"weights must be Parameters, not {type(each).__name__}")
    return found


def _split_aux(output: Any) -> tuple[Any, tuple[Any, ...]]:
    if not isinstance(output, (tuple, list)) or len(output) < 2:
        raise ValueError("with has_aux=True the function must return more than one output")
    return output[0], tuple(output[1:])


def _detached(tree: Any) -> Any:
    return lifted(eager.stop_gradient(lowered(tree)))


def _snapshots(tree: Any) -> Any:
    return map_leaves(lambda leaf: snapshot(leaf) if _is_tensor(leaf) else leaf, tree)


def _with_values(output: Any, values: Sequence[Any]) -> Any:
    """``output`` as a transform returns it, given what became of each of its tensors."""
    supply = iter(values)

    def delivered(leaf: Any) -> Any:
        if not _is_tensor(leaf):
            return leaf
        value = next(supply)
        return restored(leaf, value) if _integers.is_whole(leaf) else snapshot(value)

    return map_leaves(delivered, output)


def pulled(
    fn: Callable[..., Any], args: Sequence[Any], kwargs: Any, positions: Sequence[int], weights: Any, has_aux: bool
) -> tuple[Any, Callable[..., tuple[tuple[Any, ...], tuple[Any, ...]]]]:
    """The output, and a function from its cotangent to the gradients of the ``positions`` and of the ``weights``.

    A cotangent of None is all ones.
    """
    weights, chosen = _as_weights(weights), [args[i] for i in positions]
    for each in weights:
        settle(each)
    inputs = [leaf for leaf in leaves(chosen) if _is_tensor(leaf)]
    whole = [each for each in weights if _integers.is_whole(each)]
    kept: list[Any] = []

    def plain(*stand_ins: Any) -> list[Any]:
        supply = map(restored, inputs, stand_ins)
        given = dict(zip(positions, map_leaves(lambda x: next(supply) if _is_tensor(x) else x, chosen), strict=True))
        before = [_integers.carrier_of(each) for each in whole]
        try:
            for each, carrier in zip(whole, stand_ins[len(inputs) :], strict=True):
                each._carrier = carrier if each.requires_grad else None
            output = fn(*_graph.as_face(tuple(given.get(i, x) for i, x in enumerate(args))), **_graph.as_face(kwargs))
            output, aux = _split_aux(output) if has_aux else (output, None)
            kept.extend([_snapshots(output), _detached(aux)])
            return [followed(leaf) for leaf in leaves(output) if _is_tensor(leaf)]
        finally:
            for each, carrier in zip(whole, before, strict=True):
                each._carrier = carrier

    with _integers.differentiating([*inputs, *whole]):
        real = [each for each in weights if not _integers.is_whole(each)]
        values, pullback = flat_vjp(plain, list(map(followed, [*inputs, *whole])), real)
    aux, output = kept.pop(), _with_values(kept.pop(), values)

    def backward(sens: Any, last: bool = True) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        if _is_tensor(output) and isinstance(sens, (tuple, list)) and len(sens) == 1:
            (sens,) = sens
        models = leaves(output)
        given = [1] * len(models) if sens is None else matching_leaves("sens", sens, output)
        seeds = map(seed_like, values, [seed for seed, model in zip(given, models, strict=True) if _is_tensor(model)])
        by_primal, by_weight = map(iter, pullback(list(seeds), last))
        by_input = map_leaves(lambda x: derivative(x, next(by_primal)) if _is_tensor(x) else None, tuple(chosen))
        return by_input, tuple(derivative(x, next(by_primal if _integers.is_whole(x) else by_weight)) for x in weights)

    return ((output, *aux) if has_aux else output), backward


def _positions(name: str, grad_position: Any, weights: Any) -> tuple[int, ...]:
    if grad_position is None and weights is None:
        raise ValueError(f"{name}: grad_position and weights cannot both be None")
    found = () if grad_position is None else grad_position if isinstance(grad_position, tuple) else (grad_position,)
    for each in found:
        if not isinstance(each, int) or isinstance(each, bool):
            raise TypeError(f"{name}: grad_position must be an int, a tuple of ints or None, not {grad_position!r}")
        if each < 0 or found.count(each) > 1:
            raise ValueError(f"{name}: grad_position must hold different ints from 0 up, not {grad_position!r}")
    return found


def _differentiated(
    name: str, fn: Any, grad_position: Any, weights: Any, has_aux: bool, return_ids: bool, sens_param: bool = False
) -> Callable[..., tuple[Any, Any]]:
    _check_callable(name, fn)
    positions, listed = _positions(name, grad_position, weights), _as_weights(weights)
    if not isinstance(has_aux, bool):
        raise TypeError(f"{name}: has_aux must be True or False, not {has_aux!r}")

    def differentiated(*args: Any, **kwargs: Any) -> tuple[Any, Any]:
        args = _with_tensors(args)
        args, sens = (args[:-1], args[-1]) if sens_param else (args, None)
        if any(i >= max(len(args), 1) for i in positions):
            raise OutOfRange(f"{name}: grad_position is {grad_position}, but the call has {len(args)} arguments")
        wanted = [i for i in positions if args and any(map(_is_tensor, leaves(args[i])))]
        with _graph.region(_graph.in_graph_mode()):
            output, backward = pulled(fn, args, kwargs, wanted, listed, has_aux)
            by_input, by_weight = backward(sens)
            del backward  # so that the plan need not keep what the tape saved
        if return_ids:
            by_input = tuple(zip(wanted, by_input, strict=True))
            by_weight = tuple(zip([each.name for each in listed], by_weight, strict=True))
        first = by_input[0] if len(by_input) == 1 else by_input
        second = by_weight[0] if _is_tensor(weights) else by_weight
        return output, first if weights is None else second if grad_position is None else (first, second)

    return differentiated


def grad(
    fn: Callable[..., Any],
    grad_position: Any = 0,
    weights: Any = None,
    has_aux: bool = False,
    return_ids: bool = False,
    *,
    sens_param: bool = False,
) -> Callable[..., Any]:
    """The function that gives the gradient of the sum of ``fn``'s outputs, by arguments, by ``weights`` or by both."""
    both = _differentiated("grad", fn, grad_position, weights, has_aux, return_ids, sens_param)

    def gradient(*args: Any, **kwargs: Any) -> Any:
        output, grads = both(*args, **kwargs)
        return (grads, output[1:]) if has_aux else grads

    return gradient


def value_and_grad(
    fn: Callable[..., Any], grad_position: Any = 0, weights: Any = None, has_aux: bool = False, return_ids: bool = False
) -> Callable[..., Any]:
    """As ``grad``, but the result is ``(output, grads)``."""
    return _differentiated("value_and_grad", fn, grad_position, weights, has_aux, return_ids)


def get_grad(gradients: Any, identifier: Any) -> Any:
    """The gradient of a position or a Parameter, from what ``grad(..., return_ids=True)`` gave."""
    key, pending = identifier.name if _is_tensor(identifier) else identifier, [gradients]
    while pending:
        if isinstance(item := pending.pop(), tuple):
            if len(item) == 2 and isinstance(item[0], (int, str)) and item[0] == key:
                return item[1]
            pending += item
    raise RuntimeError(f"get_grad: there is no gradient of {key!r}")


class GradOperation:
    """``GradOperation(...)(fn[, weights])(*args[, sens])``: the first input's gradient, or those asked for."""

    def __init__(self, get_all: bool = False, get_by_list: bool = False, sens_param: bool = False) -> None:
        for name, flag in [("get_all", get_all), ("get_by_list", get_by_list), ("sens_param", sens_param)]:
            if not isinstance(flag, bool):
                raise TypeError(f"GradOperation: {name} must be True or False, not {flag!r}")
        self.get_all, self.get_by_list, self.sens_param = get_all, get_by_list, sens_param

    def with_output(self, fn: Any, weights: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
        args, sens = _with_tensors(args), None
        if self.sens_param and "sens" in kwargs:
            sens = kwargs.pop("sens")
        elif self.sens_param:
            if not args:
                raise TypeError("GradOperation: with sens_param=True the last argument must be the sensitivity")
            args, sens = args[:-1], args[-1]
        implied = self.get_by_list and weights is None and not _graph.in_graph_mode()
        if implied and isinstance(fn, eager.nn.Cell) and fn.trainable_params():
            unsupported("get_by_list=True without weights; pass ParameterTuple(net.trainable_params())")
        candidates = args if self.get_all else () if self.get_by_list else args[:1]
        wanted = [i for i, each in enumerate(candidates) if isinstance(each, (_Plain, _graph.Mutable))]
        with _graph.region(_graph.in_graph_mode()):
            output, backward = pulled(fn, args, kwargs, wanted, weights if self.get_by_list else None, False)
            by_input, by_weight = backward(sens)
            del backward
        if not self.get_by_list:
            return output, by_input[0] if by_input and not self.get_all else by_input
        second = by_weight[0] if _is_tensor(weights) else by_weight
        return output, (by_input, second) if self.get_all else second

    def __call__(self, fn: Callable[..., Any], weights: Any = None) -> Callable[..., Any]:
        _check_callable("GradOperation", fn)
        return lambda *args, **kwargs: self.with_output(fn, weights, args, kwargs)[1]


def vjp_along(fn: Callable[..., Any], inputs: Sequence[Any], v: Any) -> tuple[Any, Any]:
    """The output, and the pullback of ``v``: to the one input, or to each of several."""
    output, backward = pulled(fn, inputs, {}, range(len(inputs)), None, False)
    grads = backward(v)[0]
    return output, grads[0] if len(grads) == 1 else grads


def _takes_two(fn: Callable[..., Any], first: Any) -> bool:
    try:
        found = inspect.signature(getattr(fn, "construct", fn)).parameters.values()
    except ValueError:  # a built-in that does not say
        return True
    gathers = any(each.kind is each.VAR_POSITIONAL for each in found)
    return not isinstance(first, (tuple, list)) and (gathers or len(found) > 1)


def vjp(fn: Callable[..., Any], *inputs: Any, weights: Any = None, has_aux: bool = False) -> tuple[Any, ...]:
    """``(output, pullback)``, and then the rest of the outputs with ``has_aux``. The pullback gives a tuple.

    MindSpore 1's ``vjp(fn, inputs, v)``, known by a tuple of inputs or an ``fn`` of one, gives ``(output, grads)``.
    """
    _check_callable("vjp", fn)
    if not all(map(_is_tensor, leaves(inputs))):
        raise TypeError("vjp: the inputs must be Tensors")
    if len(inputs) == 2 and weights is None and not has_aux and not _takes_two(fn, inputs[0]):
        return vjp_along(fn, leaves(inputs[0]), inputs[1])
    output, backward = pulled(fn, inputs, {}, range(len(inputs)), weights, has_aux)

    def pullback(*v: Any) -> Any:
        by_input, by_weight = backward(v[0] if len(v) == 1 else v, False)
        return by_input if weights is None else (by_input, by_weight[0] if _is_tensor(weights) else by_weight)

    if not has_aux:
        return output, pullback
    return output[0], pullback, output[1] if len(output) == 2 else output[1:]


def jvp(fn: Callable[..., Any], inputs: Any, v: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """``(output, its derivative along v)``, and then the rest of the outputs with ``has_aux``."""
    _check_callable("jvp", fn)
    inputs, v = (tuple(each) if isinstance(each, (tuple, list)) else (each,) for each in (inputs, v))
    if not all(map(_is_tensor, leaves((inputs, v)))):
        raise TypeError("jvp: inputs and v must be Tensors, or tuples or lists of them")
    models = leaves(inputs)
    kept: list[Any] = []

    def plain(*stand_ins: Any) -> list[Any]:
        output = fn(*unflatten(inputs, map(restored, models, stand_ins)))
        if has_aux:
            output, aux = _split_aux(output)
            kept.append(_detached(aux[0] if len(aux) == 1 else aux))
        kept.append(map_leaves(lambda leaf: snapshot(leaf if _is_tensor(leaf) else converted(leaf)), output))
        return list(map(followed, leaves(kept[-1])))

    with _graph.region(_graph.in_graph_mode()), _integers.differentiating(models):
        primals = list(map(followed, models))
        values, slopes = eager.jvp(plain, primals, list(map(seed_like, primals, matching_leaves("jvp: v", v, inputs))))
        output = _with_values(kept.pop(), values)
        return output, unflatten(output, map(derivative, leaves(output), slopes)), *kept


def _jacobian(name: str) -> Callable[..., Any]:
    def jacobian(fn: Callable[..., Any], grad_position: Any = 0, has_aux: bool = False) -> Callable[..., Any]:
        positions = _positions(name, grad_position, None)

        def differentiated(*args: Any) -> Any:
            def plain(*stand_ins: Any) -> Any:
                output = fn(*unflatten(args, map(lifted_like, leaves(args), leaves(stand_ins))))
                return lowered(_split_aux(output)[0] if has_aux else output)

            found = getattr(eager, name)(plain, positions[0] if len(positions) == 1 else positions)(*lowered(args))
            if not has_aux:
                return lifted(found)
            aux = _split_aux(fn(*_graph.as_face(args)))[1]
            return lifted(found), _detached(aux[0] if len(aux) == 1 else aux)

        return differentiated

    jacobian.__name__, jacobian.__doc__ = (
        name,
        f"``eager.{name}``. With ``has_aux``, ``fn`` runs once more for the rest.",
    )
    return jacobian


def _for_each(in_axes: Any, args: tuple[Any, ...]) -> Any:
    if not isinstance(in_axes, (tuple, list)):
        return [in_axes] * len(args)
    return [in_axes] if len(args) == 1 and len(in_axes) > 1 and isinstance(args[0], (tuple, list)) else in_axes


def _map(fn: Callable[..., Any], in_axes: Any, out_axes: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
    each = _for_each(in_axes, args)
    models, axes = leaves(args), matching_leaves("vmap: in_axes", each, args, prefix=True)
    mapped = [i for i, axis in enumerate(axes) if axis is not None]
    if not all(_is_tensor(models[i]) for i in mapped):
        raise TypeError("vmap: only Tensors can be mapped; give None as the axis of any other argument")
    # The elements of a vector would be scalars, which cannot be written, so it is mapped as a column.
    columns = {i for i in mapped if models[i].ndim == 1 and axes[i] in (0, -1)}
    given = [lowered(models[i])[:, None] if i in columns else lowered(models[i]) for i in mapped]

    carried = [i for i in mapped if _integers.carrier_of(models[i]) is not None]
    counting = bool(_integers.users)

    def plain(*stand_ins: Any) -> Any:
        found = {i: x[0, ...] if i in columns else x for i, x in zip(mapped, stand_ins, strict=False)}
        entered = [lifted_like(model, found.get(i, model)) for i, model in enumerate(models)]
        for i, carrier in zip(carried, stand_ins[len(mapped) :], strict=True):
            entered[i]._carrier = carrier
        output = fn(*unflatten(args, entered), **kwargs)
        output = map_leaves(lambda leaf: leaf if _is_tensor(leaf) else converted(leaf), output)
        return [lowered(output), *([map_leaves(followed, output)] if counting else [])]

    places = [0 if i in columns else axes[i] for i in mapped] + [axes[i] for i in carried]
    results = out_axes[0] if isinstance(out_axes, (tuple, list)) and len(out_axes) == 1 else out_axes
    transformed = eager.vmap(plain, places, [results] * (1 + counting), randomness="different")
    output, *values = transformed(*given, *[followed(models[i]) for i in carried])
    return _with_values(lifted(output), leaves(values)) if values else lifted(output)


def vmap(fn: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """``fn`` mapped over an axis of its arguments. Each example draws its own numbers. A CellList is an ensemble."""
    _check_callable("vmap", fn)

    def over_members(one: Callable[..., Any], members: Any, count: int, *args: Any) -> Any:
        each = _for_each(in_axes, args)

        def member(own: Any, *rest: Any) -> Any:
            return one([view_as(x, _Plain) for x in own], *rest)

        return _map(member, (0, 0, *each), out_axes, (members, converted(range(count)), *args), {})

    def mapped(*args: Any, **kwargs: Any) -> Any:
        with _graph.region(_graph.in_graph_mode()):
            if not isinstance(fn, eager.nn.CellList):
                return _map(fn, in_axes, out_axes, args, kwargs)
            for _, each in fn._walk(_Plain):
                settle(each)
            return fn._as_ensemble(over_members, *args, **kwargs)

    return mapped


def stop_gradient(value: Any) -> Any:
    """A copy of ``value`` that no gradient flows through."""
    return _detached(value)


NAMES: dict[str, Any] = {
    **{each.__name__: each for each in (grad, value_and_grad, get_grad, vjp, jvp, vmap)},
    **{name: _jacobian(name) for name in ("jacfwd", "jacrev")},
}
