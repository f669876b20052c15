"""``custom_vjp`` and ``custom_jvp``: functions that state their own derivative."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any, Self, overload

import numpy as np

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.tensor import Tensor
from eager._core.trees import leaves, matching_leaves, tree_map, unflatten
from eager._core.value import Value
from eager._core.views import broadcast
from eager.transforms.boundary import ARRAYS, is_scalar, keep_python_under_jit, output_value, seed_for
from eager.transforms.foreign import call_with_ndarrays
from eager.transforms.nests import tree_map as map_together
from eager.transforms.rules import ForwardRule, ReverseRule, Tensors, follow_rule, zeros_for

__all__ = ["custom_jvp", "custom_vjp"]


class _Call:
    """One call's nests of arguments and results, as flat lists of tensors."""

    def __init__(self, name: str, args: tuple[Any, ...], fixed: Sequence[int]) -> None:
        self.name, self.args = name, args
        self.fixed = [args[i] for i in fixed]
        self.moving = [i for i in range(len(args)) if i not in fixed]
        self.leaves = leaves([args[i] for i in self.moving])
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]
        self.output: Any = None  # whether each result is a scalar, nested as they are

    def nested(self, tensors: Sequence[Any], other: Callable[[Any], Any] = lambda leaf: leaf) -> tuple[Any, ...]:
        """The differentiable arguments, with these in place of their tensors."""
        supply = iter(tensors)
        found = [next(supply) if isinstance(leaf, Tensor) else other(leaf) for leaf in self.leaves]
        moving: tuple[Any, ...] = unflatten(tuple(self.args[i] for i in self.moving), found)
        return moving

    def primals(self, inputs: Tensors) -> tuple[Any, ...]:
        # Read-only, since a rule says nothing of what a write would do.
        return self.nested([x if is_scalar(x) else broadcast(x, x.shape) for x in inputs])

    def results(self, output: Any) -> Tensors:
        self.output = tree_map(is_scalar, output)
        return [hold(output_value(self.name, leaf)) for leaf in leaves(output)]

    def pair(self, what: str, found: Any, holds: str) -> tuple[Any, Any]:
        if not isinstance(found, (tuple, list)) or len(found) != 2:
            raise TypeError(f"{self.name}: its {what} must return ({holds})")
        return found[0], found[1]

    def checked(self, what: str, given: Any, model: Value) -> Tensor:
        if given is None or model.dtype.kind not in "fc":
            return zeros_for(model)
        return hold(seed_for(f"{self.name}: {what}", given, model))


class _Custom:
    _definer: str

    def __init__(self, f: Callable[..., Any], nondiff_argnums: Sequence[int], numpy: bool) -> None:
        kind = "custom_" + self._definer.removeprefix("def")
        if not callable(f):
            raise TypeError(f"{kind}: expected a function, not {type(f).__name__}")
        if not isinstance(nondiff_argnums, (tuple, list, range)) or any(
            type(i) is not int or i < 0 for i in nondiff_argnums
        ):
            raise TypeError(f"{kind}: nondiff_argnums must be a sequence of positions, not {nondiff_argnums!r}")
        update_wrapper(self, f, updated=())
        self._f, self._name = f, getattr(f, "__name__", kind)
        self._fixed, self._numpy = sorted(set(nondiff_argnums)), numpy
        self._rules: tuple[Callable[..., Any], ...] = ()

    def _define(self, *rules: Callable[..., Any]) -> None:
        if not all(map(callable, rules)):
            raise TypeError(f"{self._definer}: expected functions, not {rules!r}")
        self._rules = rules

    def _rule(self, call: _Call) -> ForwardRule | ReverseRule:
        raise NotImplementedError

    def _positional(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        try:
            signature = inspect.signature(self._f)
        except ValueError:  # a ufunc, or another built-in that does not say
            signature = inspect.signature(lambda *args: None)
        if not kwargs and (len(args) >= len(signature.parameters) or not inspect.isfunction(inspect.unwrap(self._f))):
            return args
        bound = signature.bind(*args, **kwargs)
        by_name = [name for name in kwargs if name in bound.kwargs and signature.parameters.get(name) is None]
        by_name += [
            name for name, each in signature.parameters.items() if each.kind is each.KEYWORD_ONLY and name in kwargs
        ]
        if by_name:
            raise TypeError(f"{self._name}: its rules take arguments by position, and {by_name[0]!r} has none")
        bound.apply_defaults()
        return bound.args

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        keep_python_under_jit()
        if not any(map(_is_tracked, leaves((args, kwargs)))):
            if not self._numpy:
                return self._f(*args, **kwargs)
            return call_with_ndarrays(self._f, *(self._positional(args, kwargs) if kwargs else args))
        args = self._positional(args, kwargs)
        if not self._rules:
            raise TypeError(f"{self._name} has no derivative yet; give it one with {self._name}.{self._definer}")
        if self._fixed and self._fixed[-1] >= len(args):
            raise TypeError(f"{self._name}: nondiff_argnums is {self._fixed}, but the call has {len(args)} arguments")
        call = _Call(self._name, args, self._fixed)
        if any(map(_is_tracked, leaves(call.fixed))):
            raise TypeError(f"{self._name}: an argument in nondiff_argnums is tracked; pass eager.stop_gradient(x)")
        found = follow_rule(self._name, self._rule(call), call.tensors)
        return unflatten(call.output, map(hold, found, leaves(call.output)))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def __reduce__(self) -> str:
        return str(getattr(self, "__qualname__", self._name))


def _is_tracked(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and traits.is_tracked(leaf)


class _CustomVjp(_Custom):
    _definer = "defvjp"

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> Self:
        """``fwd(*args)`` gives ``(output, residuals)``; ``bwd(*nondiff_args, residuals, cotangent)`` gives a tuple with
        a cotangent, or None, for each other argument."""
        self._define(fwd, bwd)
        return self

    def _rule(self, call: _Call) -> ReverseRule:
        (fwd, bwd), specs = self._rules, list(map(traits.spec_of, call.tensors))
        kept: list[Any] = [None]  # the residuals, with a flag for each tensor: whether it is a scalar
        outline, where = (
            call.nested([False] * len(specs), lambda _: False),
            [isinstance(x, Tensor) for x in call.leaves],
        )
        name, fixed = call.name, list(call.fixed)

        def forward(inputs: Tensors) -> tuple[Tensors, Tensors]:
            given = dict(zip(call.moving, call.primals(inputs), strict=True))
            found = fwd(*[given.get(i, each) for i, each in enumerate(call.args)])
            output, residuals = call.pair("forward rule", found, "output, residuals")
            kept[0], fixed[:] = tree_map(_Kept.of, residuals), map(_snapshot, call.fixed)
            return call.results(output), [hold(operand(x)) for x in leaves(residuals) if isinstance(x, Tensor)]

        def backward(residuals: Tensors, cotangents: Tensors) -> Tensors:
            supply = iter(residuals)
            saved = tree_map(lambda x: hold(operand(next(supply)), x.scalar) if type(x) is _Kept else x, kept[0])
            found = bwd(*fixed, saved, unflatten(call.output, cotangents))
            if not isinstance(found, (tuple, list)) or len(found) != len(outline):
                raise TypeError(
                    f"{name}: its backward rule must return a tuple of {len(outline)}, one for each argument"
                )
            each = _cotangent_leaves(f"{name}: its backward rule's result", tuple(found), outline)
            given = [leaf for leaf, is_tensor in zip(each, where, strict=True) if is_tensor]
            return [call.checked("a cotangent", leaf, model) for leaf, model in zip(given, specs, strict=True)]

        def left_closure() -> bool:
            return any(callable(x) and not any(x is y for y in leaves(call.args)) for x in leaves(kept[0]))

        return ReverseRule(forward, backward, left_closure)


def _snapshot(x: Any) -> Any:
    """An array as it is now, since the program may write it before the backward pass."""
    return x.copy() if isinstance(x, (Tensor, np.ndarray)) and not is_scalar(x) else x


class _Kept:
    """The place of a tensor among the residuals."""

    def __init__(self, scalar: bool) -> None:
        self.scalar = scalar

    @classmethod
    def of(cls, leaf: Any) -> Any:
        return cls(traits.is_scalar(leaf)) if isinstance(leaf, Tensor) else _snapshot(leaf)


def _cotangent_leaves(what: str, given: Any, outline: Any) -> list[Any]:
    if given is None or outline is None:
        return [None] * len(leaves(outline))
    if isinstance(outline, dict) and isinstance(given, dict) and given.keys() == outline.keys():
        return [leaf for key in outline for leaf in _cotangent_leaves(what, given[key], outline[key])]
    if isinstance(outline, (tuple, list)) and isinstance(given, (tuple, list)) and len(given) == len(outline):
        return [leaf for pair in zip(given, outline, strict=True) for leaf in _cotangent_leaves(what, *pair)]
    return matching_leaves(what, given, outline)


class _CustomJvp(_Custom):
    _definer = "defjvp"

    def defjvp(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """``rule(*nondiff_args, primals, tangents)`` gives ``(output, tangent)``, linear in ``tangents``."""
        self._define(rule)
        return rule

    def defjvps(self, *rules: Callable[..., Any] | None) -> None:
        """One ``rule(tangent, output, *primals)``, or None, for each argument. Their results are added."""
        if self._fixed:
            raise TypeError(f"{self._name}: defjvps cannot be used with nondiff_argnums")

        def rule(primals: Any, tangents: Any) -> Any:
            if len(rules) != len(primals):
                raise TypeError(f"{self._name}: defjvps was given {len(rules)} rules for {len(primals)} arguments")
            output = self(*primals)
            terms = [each(t, output, *primals) for each, t in zip(rules, tangents, strict=True) if each is not None]
            return output, map_together(lambda y, *parts: sum(parts, zeros_for(operand(y))), output, *terms)

        self._define(rule)

    def _rule(self, call: _Call) -> ForwardRule:
        def still(leaf: Any) -> Any:
            return zeros_for(operand(leaf)) if isinstance(leaf, ARRAYS) else None

        def push(inputs: Tensors, tangents: Tensors) -> tuple[Tensors, Tensors]:
            found = self._rules[0](*call.fixed, call.primals(inputs), call.nested(tangents, still))
            output, slope = call.pair("rule", found, "output, tangent")
            outputs, slopes = call.results(output), _cotangent_leaves(f"{call.name}: its tangent", slope, output)
            return outputs, [
                call.checked("a tangent", t, traits.spec_of(y)) for t, y in zip(slopes, outputs, strict=True)
            ]

        return ForwardRule(push)


_Function = Callable[..., Any]


@overload
def custom_vjp(f: _Function, nondiff_argnums: Sequence[int] = (), *, numpy: bool = False) -> _CustomVjp: ...
@overload
def custom_vjp(*, nondiff_argnums: Sequence[int] = (), numpy: bool = False) -> Callable[[_Function], _CustomVjp]: ...
def custom_vjp(f: _Function | None = None, nondiff_argnums: Sequence[int] = (), *, numpy: bool = False) -> Any:
    """``f`` with a reverse rule of your own, which its ``defvjp(fwd, bwd)`` sets. Forward mode is its transpose.

    With ``numpy=True``, ``f`` takes and returns plain ndarrays. Without ``f`` this gives a decorator.

    >>> clipped = eager.custom_vjp(lambda x: x).defvjp(lambda x: (x, None), lambda _, g: (eager.clip(g, -1, 1),))
    >>> eager.grad(lambda x: 5 * clipped(x))(eager.array(2.0))
    Tensor(1.)
    """
    if f is None:
        return partial(custom_vjp, nondiff_argnums=nondiff_argnums, numpy=numpy)
    return _CustomVjp(f, nondiff_argnums, numpy)


@overload
def custom_jvp(f: _Function, nondiff_argnums: Sequence[int] = (), *, numpy: bool = False) -> _CustomJvp: ...
@overload
def custom_jvp(*, nondiff_argnums: Sequence[int] = (), numpy: bool = False) -> Callable[[_Function], _CustomJvp]: ...
def custom_jvp(f: _Function | None = None, nondiff_argnums: Sequence[int] = (), *, numpy: bool = False) -> Any:
    """``f`` with a forward rule of your own, which its ``defjvp(rule)`` sets. Reverse mode is its transpose.

    With ``numpy=True``, ``f`` takes and returns plain ndarrays. Without ``f`` this gives a decorator.
    """
    if f is None:
        return partial(custom_jvp, nondiff_argnums=nondiff_argnums, numpy=numpy)
    return _CustomJvp(f, nondiff_argnums, numpy)
