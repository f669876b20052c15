"""``custom_vjp`` and ``custom_jvp``: functions that state their own derivative."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial, update_wrapper
from typing import Any, Self, overload

from eager._core import records, traits
from eager._core.convert import hold, operand
from eager._core.dispatch import is_followed
from eager._core.dtypes import is_inexact
from eager._core.frames import warn
from eager._core.tensor import Tensor
from eager._core.trees import Nest, is_edited, leaves, matching_leaves, unflatten
from eager._core.value import Value
from eager._core.views import broadcast
from eager._core.wrapper import described
from eager.transforms.boundary import ARRAYS, is_scalar, keep_python_under_jit, output_value, seed_for
from eager.transforms.calling.state import passed_on
from eager.transforms.closures import Closure, snapshot
from eager.transforms.control.calls import record_custom
from eager.transforms.control.regions import in_region
from eager.transforms.foreign import call_with_ndarrays
from eager.transforms.nests import tree_map as map_together
from eager.transforms.rules import ForwardRule, ReverseRule, Tensors, follow_rule, zeros_for

__all__ = ["custom_jvp", "custom_vjp"]


def _is_tracked(leaf: Any) -> bool:
    if isinstance(leaf, Tensor):
        return traits.is_tracked(leaf)
    inside = records.everything_in(leaf) if records.is_record(leaf) else ()
    return any(isinstance(each, Tensor) and traits.is_tracked(each) for each in inside)


_holds_followed = records.holding(lambda leaf: isinstance(leaf, Tensor) and is_followed(operand(leaf)))


def _nest(tree: Any) -> Nest:
    """A rule gets a dataclass as it is, unless a transform follows something in it."""
    return Nest(tree, _holds_followed, numeric=False)


class _Call:
    """One call's nests of arguments and results, as flat lists of tensors."""

    def __init__(self, name: str, args: tuple[Any, ...], fixed: Sequence[int]) -> None:
        self.name, self.args = name, args
        self.fixed = [args[i] for i in fixed]
        self.moving = [i for i in range(len(args)) if i not in fixed]
        self.nest = _nest(tuple(args[i] for i in self.moving))
        self.leaves = self.nest.leaves
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]
        self.output: Any = None  # the results' outline
        self.scalars: list[bool] = []  # whether each of them is a scalar

    def nested(self, tensors: Sequence[Any], other: Callable[[Any], Any] = lambda leaf: leaf) -> tuple[Any, ...]:
        """The differentiable arguments, with these in place of their tensors."""
        supply = iter(tensors)
        found = [next(supply) if isinstance(leaf, Tensor) else other(leaf) for leaf in self.leaves]
        moving: tuple[Any, ...] = self.nest.rebuilt(found)
        return moving

    def run(self, rule: Callable[[tuple[Any, ...]], Any], inputs: Tensors) -> Any:
        """``rule(the differentiable arguments)``. They are read-only: a rule says nothing of what a write would do."""
        primals = self.nested([x if is_scalar(x) else broadcast(x, x.shape) for x in inputs])
        copies = self.nest.branches(primals) if self.nest.mutable else []
        found = rule(primals)
        if is_edited(copies):
            warn(
                f"{self.name}: its rule changed a list, a dict or a dataclass among its arguments, but has only a "
                f"copy, so the caller will not see the change; return the new items"
            )
        return found

    def results(self, output: Any) -> Tensors:
        nest = Nest(output)
        self.output, self.scalars = nest.outline, list(map(is_scalar, nest.leaves))
        return [hold(output_value(self.name, leaf)) for leaf in nest.leaves]

    def pair(self, what: str, found: Any, holds: str) -> tuple[Any, Any]:
        if not isinstance(found, (tuple, list)) or len(found) != 2:
            raise TypeError(f"{self.name}: its {what} must return ({holds})")
        return found[0], found[1]

    def checked(self, what: str, given: Any, model: Value) -> Tensor:
        if given is None or not is_inexact(model.dtype):
            return zeros_for(model)
        return hold(seed_for(f"{self.name}: {what}", given, model))


class _Custom:
    _definer: str

    def __init__(self, f: Callable[..., Any], nondiff_argnums: Sequence[int], numpy: bool) -> None:
        kind = self._kind = "custom_" + self._definer.removeprefix("def")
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

    def _plain(self, /, *args: Any, **kwargs: Any) -> Any:
        if not self._numpy:
            return passed_on(self._f)(*args, **kwargs)
        return call_with_ndarrays(self._f, *(self._positional(args, kwargs) if kwargs else args))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        keep_python_under_jit()
        if not any(map(_is_tracked, leaves((args, kwargs)))):
            if in_region():
                return record_custom(self._name, self, self._plain, (self._f, self._rules), (args, kwargs))
            return self._plain(*args, **kwargs)
        args = self._positional(args, kwargs)
        if not self._rules:
            raise TypeError(f"{self._name} has no derivative yet; give it one with {self._name}.{self._definer}")
        if self._fixed and self._fixed[-1] >= len(args):
            raise TypeError(f"{self._name}: nondiff_argnums is {self._fixed}, but the call has {len(args)} arguments")
        call = _Call(self._name, args, self._fixed)
        if any(map(_is_tracked, leaves(call.fixed))):
            raise TypeError(f"{self._name}: an argument in nondiff_argnums is tracked; pass eager.stop_gradient(x)")
        found = follow_rule(self._name, self._rule(call), call.tensors)
        return unflatten(call.output, map(hold, found, call.scalars))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def __reduce__(self) -> str:
        return str(getattr(self, "__qualname__", self._name))

    def __repr__(self) -> str:
        return described(self._kind, self._f)


def has_rule_on_tensors(f: Any) -> bool:
    """Whether it has a custom rule, and converts its own function as any of the user's is converted."""
    return isinstance(f, _Custom) and not f._numpy


class _CustomVjp(_Custom):
    _definer = "defvjp"

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> Self:
        """``fwd(*args)`` gives ``(output, residuals)``; ``bwd(*nondiff_args, residuals, cotangent)`` gives a tuple with
        a cotangent, or None, for each other argument."""
        self._define(fwd, bwd)
        return self

    def _rule(self, call: _Call) -> ReverseRule:
        (fwd, bwd), specs = self._rules, list(map(traits.spec_of, call.tensors))
        outline, where = call.nest.outline, [isinstance(x, Tensor) for x in call.leaves]
        name, fixed = call.name, list(call.fixed)
        kept: list[Any] = []  # the residuals' leaves, with a mark in place of each tensor
        nested: Any = None  # and their outline
        rules = [fwd, bwd]  # after the forward pass, each with what it closed over then

        def with_fixed(primals: tuple[Any, ...]) -> Any:
            given = dict(zip(call.moving, primals, strict=True))
            return passed_on(rules[0])(*[given.get(i, each) for i, each in enumerate(call.args)])

        def forward(inputs: Tensors) -> tuple[Tensors, Tensors]:
            nonlocal nested
            output, residuals = call.pair("forward rule", call.run(with_fixed, inputs), "output, residuals")
            nest = _nest(residuals)
            nested, kept[:] = nest.outline, map(_Kept.of, nest.leaves)
            if rules[1] is bwd:
                fixed[:] = map(snapshot, call.fixed)
                others = [x for x in (*kept, *fixed) if not isinstance(x, (_Kept, *ARRAYS))]
                rules[1] = Closure(name, bwd, others, (fwd, self._f, call.args))
                if left_closure():  # then `fwd` may have to run again
                    rules[0] = Closure(name, fwd, call.fixed, (fwd, call.fixed))
            return call.results(output), [hold(operand(x)) for x in nest.leaves if isinstance(x, Tensor)]

        def backward(residuals: Tensors, cotangents: Tensors) -> Tensors:
            supply = iter(residuals)
            saved = [hold(operand(next(supply)), x.scalar) if type(x) is _Kept else x for x in kept]
            found = rules[1](*fixed, unflatten(nested, saved), unflatten(call.output, cotangents))
            if not isinstance(found, (tuple, list)) or len(found) != len(outline):
                raise TypeError(
                    f"{name}: its backward rule must return a tuple of {len(outline)}, one for each argument"
                )
            each = _cotangent_leaves(f"{name}: its backward rule's result", tuple(found), outline)
            given = [leaf for leaf, is_tensor in zip(each, where, strict=True) if is_tensor]
            return [call.checked("a cotangent", leaf, model) for leaf, model in zip(given, specs, strict=True)]

        def left_closure() -> bool:
            return any(callable(x) and not any(x is y for y in leaves(call.args)) for x in kept)

        return ReverseRule(forward, backward, left_closure)


class _Kept:
    """The place of a tensor among the residuals."""

    def __init__(self, scalar: bool) -> None:
        self.scalar = scalar

    @classmethod
    def of(cls, leaf: Any) -> Any:
        return cls(traits.is_scalar(leaf)) if isinstance(leaf, Tensor) else snapshot(leaf)


def _cotangent_leaves(what: str, given: Any, outline: Any) -> list[Any]:
    if given is None or outline is None:
        return [None] * len(leaves(outline))
    if isinstance(outline, dict) and records.is_record(given):
        given = records.attributes(given)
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
            if records.is_record(leaf) and records.holds_arrays(leaf):
                return map_together(still, leaf)
            return zeros_for(operand(leaf)) if isinstance(leaf, ARRAYS) else None

        def push(inputs: Tensors, tangents: Tensors) -> tuple[Tensors, Tensors]:
            found = call.run(
                lambda primals: passed_on(self._rules[0])(*call.fixed, primals, call.nested(tangents, still)), inputs
            )
            output, slope = call.pair("rule", found, "output, tangent")
            outputs = call.results(output)
            slopes = _cotangent_leaves(f"{call.name}: its tangent", slope, call.output)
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
