"""Warning where a derivative of eigenvectors or singular vectors at repeated values may be wrong.

Vectors whose values tie are held still. That is right for a loss on the tied values alone, or on the span of their
vectors. But a function such as ``(v * f(w)) @ v.T`` also changes by ``f'(w)`` times the change of the matrix between
the tied vectors: the limit of a turn without bound times a difference that vanishes, which no factor's derivative
holds.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import permutations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eager._core.dispatch import is_followed
from eager._core.frames import warn
from eager._core.host import concrete, peek
from eager._core.value import Value
from eager._core.views import broadcast
from eager._kernels.assign import zeros_like
from eager._kernels.pointwise import Pointwise
from eager.primitives.elementwise import abs as magnitude
from eager.primitives.elementwise import (
    equal,
    greater,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    maximum,
    not_equal,
)
from eager.primitives.guards import Refuse
from eager.primitives.helpers import stop
from eager.primitives.matrices import COLUMNS, ROWS, adjoint, identity_mask, summed
from eager.primitives.ranges import innermost, peak
from eager.primitives.reductions import Extreme, any_true
from eager.primitives.values import as_type

_BOOL = np.dtype(bool)
# Their second derivative by two different operands is 0, so in them a value and a vector do not meet.
_ADDITIVE = ("add", "subtract", "where")


class Caution(Refuse):
    """Only warns if a flag is set. Its parameter is the name of the factorization."""

    def on_host(self, arrays: Sequence[NDArray[Any]], name: Any) -> Any:
        if arrays[0].any():
            warn(
                f"{name}: this derivative may be wrong, because the matrix has repeated values and the derivative "
                f"depends on their vectors, which are not unique; use expm, solve, cholesky, pinv or slogdet if one "
                f"of them serves, or move the values apart"
            )
        return arrays[0]


caution = Caution("caution", differentiable=False, checks_data=True)


def may_hold(flags: Value) -> bool:
    """False if no flag is set in any example, which only ``jit`` hides."""
    return is_followed(flags := innermost(flags)) or bool(peek(concrete(flags)).any())


def any_along(flags: Value, axes: int, keepdims: bool = True) -> Value:
    return any_true(flags, params=(axes, keepdims, _BOOL))


def stands_out(x: Value, size: Value | float) -> Value:
    """Where ``x`` is more than the rounding errors of sums of numbers of this size."""
    return greater(magnitude(x), 64 * x.shape[-1] * float(np.finfo(x.dtype).eps) * size)


def largest_entry(x: Value) -> Value:
    return peak(x, ROWS | COLUMNS)


def _all_of(*flags: Value) -> Value:
    return reduce(logical_and, flags)


def _any_of(*flags: Value) -> Value:
    return reduce(logical_or, flags)


class Cotangents(NamedTuple):
    """What a loss does with a factorization, in the basis of its vectors."""

    turns: Value  # entry (i, j) is its slope as vector j moves towards vector i
    vectors: Value  # a row: the largest slope by any element of each vector
    values: Value | None  # a row: its slopes by the values, if it uses them


def needs_limit(uses: Cotangents, spectrum: Value, noise: Value, unitary: bool) -> Value:
    """Flags the pairs between which, if they tie, these cotangents may be those of a loss with a missing term.

    A function ``f`` of the matrix shows in ``turns``, unless ``f`` is 0 there, or it undoes the vectors by their
    inverse. What is left to go by is then that it uses both values and vectors. ``spectrum`` is the row of values.
    """
    size = largest_entry(uses.vectors)
    turned = stands_out(uses.turns, size)
    picks_a_basis = stands_out(uses.turns - adjoint(uses.turns), size) if unitary else turned
    if uses.values is None:
        return picks_a_basis
    slope_size = largest_entry(uses.values)
    moves = stands_out(uses.values, slope_size)
    idle = equal(slope_size, 0)
    if not unitary:
        return _any_of(picks_a_basis, moves, logical_and(idle, equal(size, 0)))
    differ = stands_out(uses.values - adjoint(uses.values), slope_size)
    by_values = slope_size * largest_entry(spectrum)
    unseen = logical_not(stands_out(uses.vectors, maximum(size, by_values)))
    # With f != 0, the diagonal of `turns` is to the values' slopes as f is to f'. So there f' = 0 shows too.
    flat = logical_and(logical_not(moves), any_along(logical_and(turned, identity_mask(turned.shape[-1])), ROWS))
    shows = _all_of(turned, logical_not(flat), logical_not(adjoint(flat)))
    # A share such as w[-1] / w.sum(), beside other vectors, is let pass, except where the usual functions are 0.
    may_vanish = _any_of(
        stands_out(broadcast(summed(uses.values * spectrum, COLUMNS, True), spectrum.shape), by_values),
        logical_not(any_along(logical_not(unseen), COLUMNS)),
        *(less_equal(magnitude(spectrum - root), noise) for root in (0, 1)),
    )
    hides = logical_and(unseen, _any_of(differ, idle, logical_and(moves, may_vanish)))
    # Where all values tie, the rounding errors of an f that is 0 there have nothing larger to be measured by.
    all_tie = less_equal(largest_entry(spectrum - adjoint(spectrum)), noise)
    return _any_of(picks_a_basis, shows, hides, logical_and(all_tie, idle))


def _anywhere(flags: Value) -> Value:
    return any_along(flags, (1 << flags.ndim) - 1, False)


class _Marks(NamedTuple):
    """The elements of an array that depend on tied values, and those that depend on their vectors."""

    values: Value | None = None
    vectors: Value | None = None


_UNMARKED = _Marks()


class Watch:
    """Follows a ``jvp`` from a tie onwards, and warns where a tied value meets a tied vector.

    A reverse rule can judge by its cotangents, but a forward rule runs before its results are used. So this steps in
    front of that one trace's ``interpret``, and a trace that meets no tie pays nothing.
    """

    def __init__(self, trace: Any) -> None:
        self._trace, self._interpret, self._wrap, self._name = trace, trace.interpret, trace.wrap, ""
        # By the identity of the trace's wrappers, since holding those would keep every intermediate result alive.
        self._marks: dict[int, _Marks] = {}
        self._latest = 0, _UNMARKED  # the identity of the last operation's tangent, and its marks
        trace.interpret, trace.wrap, trace.ties = self.interpret, self.wrap, self

    @staticmethod
    def mark(wrapper: Any, name: str, flags: Value, *, vectors: bool) -> None:
        """Start from these elements of a factorization's result."""
        watch = getattr(wrapper.trace, "ties", None) or Watch(wrapper.trace)
        flags = broadcast(flags, wrapper.shape)
        watch._name, watch._marks[id(wrapper)] = name, _Marks(vectors=flags) if vectors else _Marks(values=flags)

    def wrap(self, *args: Any, **kwargs: Any) -> Value:
        wrapper: Value = self._wrap(*args, **kwargs)
        self._marks.pop(id(wrapper), None)  # those of a dead wrapper at the same address
        return wrapper

    def interpret(self, primitive: Any, operands: list[Any], params: Any, *donations: bool) -> Any:
        owns = self._trace.owns
        marks = [self._marks.get(id(x), _UNMARKED) if owns(x) else _UNMARKED for x in operands]
        found = self._interpret(primitive, operands, params, *donations)
        results = list(filter(owns, found if type(found) is tuple else [found]))
        if any(each is not _UNMARKED for each in marks) and results:
            decomposed = not (primitive.linear or hasattr(primitive, "multilinear") or hasattr(primitive, "jvp"))
            if decomposed and id(results[0].extra) == self._latest[0]:  # its steps have passed through here
                self._add(results[0], self._latest[1])
            else:
                self._follow(primitive, [stop(x.inner if owns(x) else x) for x in operands], params, marks, results)
        if results:
            self._latest = id(results[0].extra), self._marks.get(id(results[0]), _UNMARKED)
        return found

    def _follow(self, primitive: Any, primals: list[Value], params: Any, marks: list[_Marks], results: Any) -> None:
        if not primitive.linear and primitive.name not in _ADDITIVE:
            self._check_meetings(marks, isinstance(primitive, Pointwise))
        for result in results:
            kinds = zip(*marks, strict=True)
            self._add(result, _Marks(*(_passed_on(primitive, primals, params, result.inner, kind) for kind in kinds)))

    def _add(self, wrapper: Value, marks: _Marks) -> None:
        """A further factorization's results have marks of their own."""
        if marks.values is not None or marks.vectors is not None:
            self._marks[id(wrapper)] = _Marks(*map(_union, marks, self._marks.get(id(wrapper), _UNMARKED)))

    def _check_meetings(self, marks: list[_Marks], elementwise: bool) -> None:
        for (values, _), (_, vectors) in permutations(marks, 2):
            if values is not None and vectors is not None:
                pair = (values, vectors) if elementwise else map(_anywhere, (values, vectors))
                caution(_all_of(*pair), params=self._name)


def _union(*flags: Value | None) -> Value | None:
    given = [each for each in flags if each is not None]
    return _any_of(*given) if given else None


def _passed_on(primitive: Any, primals: list[Value], params: Any, result: Value, flags: Sequence[Any]) -> Value | None:
    """The elements of the result that the flagged elements of the operands move. For most primitives, all of them."""
    probes = {i: as_type(each, primals[i].dtype) for i, each in enumerate(flags) if each is not None}
    moved: list[Any]
    if probes and primitive.linear:
        count = len(primals) if primitive.linear < 0 else primitive.linear
        moving = [probes[i] if i in probes else zeros_like(primals[i]) for i in range(count)]
        moved = [primitive(*moving, *primals[count:], params=params)]
    elif getattr(primitive, "multilinear", False):
        sizes = [as_type(not_equal(x, 0), x.dtype) for x in primals]
        moved = [primitive(*sizes[:i], probe, *sizes[i + 1 :], params=params) for i, probe in probes.items()]
    elif isinstance(primitive, (Pointwise, Extreme)) and hasattr(primitive, "jvp"):
        alone = [[probe if k == i else None for k in range(len(primals))] for i, probe in probes.items()]
        moved = [primitive.jvp(primals, stop(result), each, params) for each in alone]
    else:
        moved = [_anywhere(flags[i]) for i in probes]
    reached = _union(*(not_equal(each, 0) for each in moved if each is not None))
    return None if reached is None else broadcast(reached, result.shape)
