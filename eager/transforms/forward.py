"""Forward mode: each followed value is a wrapper whose ``extra`` is its tangent."""

from collections.abc import Callable, Sequence
from typing import Any

from eager._core.convert import operand
from eager._core.dispatch import Primitive, Trace
from eager._core.dtypes import is_inexact
from eager._core.memory import retain
from eager._core.results import deliver
from eager._core.tape import fit
from eager._core.tensor import Tensor
from eager._core.trees import Nest, matching_leaves
from eager._core.value import Value
from eager._kernels.assign import zeros_like
from eager.transforms.boundary import (
    Boundary,
    differentiable,
    is_ndarray,
    is_scalar,
    output_value,
    seed_for,
)
from eager.transforms.calling.entry import for_derivatives

__all__ = ["jvp"]


class Forward(Trace):
    """One call of ``jvp``."""

    def __init__(self) -> None:
        super().__init__(differentiates=True)

    def interpret(self, primitive: Any, operands: list[Any], params: Any, owns_primal: bool, owns_tangent: bool) -> Any:
        level = self.level
        primals = [x.inner if x.level == level else x for x in operands]
        if not primitive.differentiable:
            return primitive(*primals, params=params, donate=owns_primal)
        tangents = [x.extra if x.level == level else None for x in operands]
        linear, multilinear = primitive.linear, getattr(primitive, "multilinear", False)
        if not (linear or multilinear or hasattr(primitive, "jvp")):
            return self.follow_decomposition(primitive, operands, params)
        result = primitive(*primals, params=params, donate=linear and owns_primal)
        several = type(result) is tuple
        if not several and not is_inexact(result.dtype):
            return result
        if linear:
            change = _linear_tangent(primitive, primals, tangents, params, owns_tangent)
        elif multilinear:
            change = _multilinear_tangent(primitive, primals, tangents, params)
        else:
            change = primitive.jvp(primals, result, tangents, params)
        return tuple(map(self._dual, result, change)) if several else self._dual(result, change)

    def _dual(self, primal: Value, tangent: Value | None) -> Value:
        if not is_inexact(primal.dtype):
            return primal
        # A zero tangent stays followed, so that what raises on a followed value is the same in both modes.
        return self.wrap(primal, zeros_like(primal) if tangent is None else fit(tangent, primal))


def _linear_tangent(primitive: Primitive, primals: list[Value], tangents: list[Any], params: Any, donate: bool) -> Any:
    count = len(primals) if primitive.linear < 0 else primitive.linear
    moving = [zeros_like(x) if t is None else t for x, t in zip(primals[:count], tangents, strict=False)]
    return primitive(*moving, *primals[count:], params=params, donate=donate)


def _multilinear_tangent(primitive: Primitive, primals: list[Value], tangents: list[Any], params: Any) -> Any:
    terms: list[Any] = [
        primitive(*primals[:i], tangent, *primals[i + 1 :], params=params)
        for i, tangent in enumerate(tangents)
        if tangent is not None
    ]
    if type(terms[0]) is tuple:
        return [sum(others, first) for first, *others in zip(*terms, strict=True)]
    return sum(terms[1:], terms[0])


def jvp(f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """``(f(*primals), its derivative along tangents)``. The two sequences have the same structure.

    >>> eager.jvp(eager.square, (eager.array([1.0, 3.0]),), (eager.array([1.0, 10.0]),))
    (Tensor([1., 9.]), Tensor([ 2., 60.]))
    """
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise TypeError("jvp: primals and tangents must be tuples or lists, with one entry for each argument")
    return push_forward(for_derivatives(f), primals, tangents)


def push_forward(f: Callable[..., Any], primals: Any, tangents: Any, others: tuple[Any, ...] = ()) -> tuple[Any, Any]:
    """One call of ``jvp``. ``others`` is the ``(args, kwargs)`` that ``f`` has been given already."""
    inputs = Nest(primals)
    # Read first: a tangent may well be the very tensor that is about to be lent to the function.
    seeds = iter([retain(operand(leaf)) for leaf in matching_leaves("jvp: tangents", tangents, inputs.outline)])
    trace = Forward()

    def follow(argument: Any) -> Tensor:
        primal = differentiable("jvp", call.value_of(argument))
        dual = trace.wrap(primal, seed_for("jvp: a tangent", next(seeds), primal))
        return call.stand_in(argument, dual, write_back=not is_ndarray(argument))

    with Boundary("jvp", trace) as call:
        call.others, call.function = (primals, *others), f
        outputs = Nest(f(*call.copy_of(inputs, primals, list(map(follow, inputs.leaves)))))
        values: list[Any] = [output_value("jvp", leaf) for leaf in outputs.leaves]
    call.pass_on_edits()
    slopes = [value.extra if trace.owns(value) else zeros_like(value) for value in values]
    scalars = [is_scalar(leaf) for leaf in outputs.leaves]

    def tree_of(found: list[Value]) -> Any:
        pairs = zip(found, scalars, strict=True)
        return outputs.rebuilt([deliver(x, scalar=scalar, numpy=not call.saw_tensor) for x, scalar in pairs])

    return tree_of(values), tree_of(slopes)
