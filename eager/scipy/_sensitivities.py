"""Integrals and stiff equations, whose derivatives SciPy finds by solving a larger problem of the same kind.

That problem's derivatives come from a larger one again, so every order has the solver's own error control.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import integrate

from eager._core.convert import hold, operand
from eager._core.value import Value, spec
from eager.primitives.hosted import OneAtATime
from eager.scipy._callbacks import Pure, apart
from eager.scipy._host import Array, array, constant
from eager.transforms.forward import jvp
from eager.transforms.jacobians import jacobian
from eager.transforms.vectorizing import vmap

Moving = tuple[int, ...]  # the positions of the parameters by which one derivative is taken

MOST_PARAMETERS = 4096  # for each of which a stiff equation is solved again


class Problem:
    """It takes so many ``fixed`` operands, which have no derivative, and then the function's parameters.

    Its result is the derivative of an array of ``shape`` by each of ``orders`` in turn, with an axis for each.
    """

    fixed = 0

    def __init__(self, name: str, pure: Pure, shape: tuple[int, ...], operands: Sequence[Array], options: Any) -> None:
        self.name, self.pure, self.shape, self.options = name, pure, shape, options
        self.shapes, self.ranks = [x.shape for x in operands], tuple(x.ndim for x in operands)
        self.orders: tuple[Moving, ...] = ()
        self.larger: dict[Moving, Problem] = {}

    def by(self, moving: Moving) -> "Problem":
        if moving not in self.larger:
            found = self.larger[moving] = object.__new__(type(self))
            vars(found).update({key: x for key, x in vars(self).items() if key != "specs"})
            found.orders, found.larger = (*self.orders, moving), {}
        return self.larger[moving]

    def count(self, moving: Moving) -> int:
        return sum(math.prod(self.shapes[self.fixed + k]) for k in moving)

    @cached_property
    def specs(self) -> tuple[Value]:
        return (spec((math.prod(self.shape) * math.prod(map(self.count, self.orders)),), np.float64),)

    def compute(self, arrays: Sequence[Any]) -> list[Any]:
        """The values themselves are known already, so those are zeros."""
        if not (self.orders and self.specs[0].size):
            return [np.zeros(self.specs[0].shape)]
        return [np.ravel(apart(self.solve, *map(np.array, arrays)))]

    def solve(self, *arrays: Any) -> Any:
        raise NotImplementedError

    def failure(self, reason: str) -> RuntimeError:
        return RuntimeError(f"{self.name} did not converge for the derivative of its result: {reason}")


class _Solution(OneAtATime):
    def _slopes(self, operands: list[Value], given: Sequence[Any], problem: Problem) -> dict[int, Array]:
        """The Jacobian by each operand that is ``given``, with the operand's elements along its last axis."""
        moving = tuple(k for k, each in enumerate(given[problem.fixed :]) if each)
        (found,) = map(hold, self(*operands, params=problem.by(moving)))  # type: ignore[call-overload]
        matrix = found.reshape(*found.shape[:-1], problem.specs[0].size, problem.count(moving))
        ends = np.cumsum([problem.count((k,)) for k in moving])
        return dict(zip([problem.fixed + k for k in moving], np.split(matrix, ends[:-1], -1), strict=True))

    def jvp(self, operands: list[Value], result: Any, tangents: list[Any], problem: Problem) -> list[Value]:
        total: Any = 0
        for k, matrix in self._slopes(operands, [t is not None for t in tangents], problem).items():
            lead = tangents[k].shape[: tangents[k].ndim - problem.ranks[k]]
            total = total + (matrix @ hold(tangents[k]).reshape(*lead, matrix.shape[-1], 1))[..., 0]
        return [operand(total)]

    def vjp(
        self, operands: list[Value], result: Any, cotangents: Any, wanted: list[bool], problem: Problem
    ) -> list[Any]:
        found: list[Any] = [None] * len(operands)
        for k, matrix in self._slopes(operands, wanted, problem).items():
            row = hold(cotangents[0])[..., None, :] @ matrix
            found[k] = operand(row.reshape((*row.shape[:-2], *problem.shapes[k])))
        return found


_solution: Any = _Solution("callback", checks_data=True)


def change(kind: type[Problem], name: str, pure: Pure, shape: Any, options: Any, *operands: Any) -> Array:
    """Zeros that have the derivatives of a problem's solution."""
    given = [
        constant(x) if k < kind.fixed else array(x) if not hasattr(x, "dtype") else x for k, x in enumerate(operands)
    ]
    (found,) = _solution(*map(operand, given), params=kind(name, pure, shape, given, options))
    return hold(found).reshape(shape)


def _with_chosen(function: Callable[..., Array], moving: Moving, parameters: Sequence[Any], *given: Any) -> Array:
    """``given`` are the function's first arguments, and then those of the parameters that move."""
    count = len(given) - len(moving)
    chosen = dict(zip(moving, given[count:], strict=True))
    return function(*given[:count], *[chosen.get(k, x) for k, x in enumerate(parameters)])


class Integral(Problem):
    """The integral of ``pure(x, *parameters)`` between two limits."""

    fixed = 2

    def _integrand(self) -> Callable[..., Array]:
        def derived(function: Callable[..., Array], moving: Moving, x: Array, *parameters: Array) -> Array:
            own = partial(_with_chosen, function, moving, parameters, x)
            found = jacobian(own, range(len(moving)))(*[array(parameters[k]) for k in moving])
            return np.concatenate([each.reshape(len(each), -1) for each in found], 1).reshape(-1)

        function: Callable[..., Array] = lambda *arrays: array(self.pure(*arrays)).reshape(1)  # noqa: E731
        for moving in self.orders:
            function = partial(derived, function, moving)
        return function

    def solve(self, low: Any, high: Any, *parameters: Any) -> Any:
        function, seen = self.pure.compiled(("integrand", self.orders), self._integrand), {}

        def element(x: float, k: int) -> float:
            if x not in seen:  # most points serve every element
                seen[x] = np.asarray(function(np.asarray(x), *parameters)).tolist()
            return seen[x][k]  # type: ignore[no-any-return]

        found = [integrate.quad(element, low, high, (k,), True, **self.options) for k in range(self.specs[0].size)]
        for each in found:
            if len(each) > 3:
                raise self.failure(" ".join(each[3].split()))
        return [each[0] for each in found]


class Flow(Problem):
    """The solution of ``y' = pure(t, y, *parameters)`` at some times, of which the first is the start.

    Here the first state counts as the first parameter. A derivative's state is a stack: the state, and then its change
    along each element of the parameters.
    """

    fixed = 1

    def _rate(self) -> Callable[..., Array]:
        def derived(
            function: Callable[..., Array], moving: Moving, t: Array, stack: Array, *parameters: Array
        ) -> Array:
            own = partial(_with_chosen, function, moving, parameters, t)
            primals = (stack[0], *[array(parameters[k]) for k in moving])
            slopes = vmap(lambda *changes: jvp(own, primals, changes)[1])(stack[1:], *self._units(moving, parameters))
            return np.concatenate([own(*primals)[None], slopes])

        function: Callable[..., Array] = lambda t, y, _, *others: array(self.pure(t, y, *others))  # noqa: E731
        for moving in self.orders:
            function = partial(derived, function, moving)
        return function

    def _units(self, moving: Moving, parameters: Sequence[Any]) -> list[Any]:
        count, ends = self.count(moving), np.cumsum([0, *[self.count((k,)) for k in moving]])
        blocks = [
            np.eye(count, self.count((k,)), -start, parameters[k].dtype) for k, start in zip(moving, ends, strict=False)
        ]
        return [x.reshape(count, *parameters[k].shape) for k, x in zip(moving, blocks, strict=True)]

    def solve(self, times: Any, *parameters: Any) -> Any:
        if (count := math.prod(map(self.count, self.orders))) > MOST_PARAMETERS:
            raise ValueError(
                f"{self.name}: a derivative by {count} numbers would solve the equation for each, and at most "
                f"{MOST_PARAMETERS} are allowed; use solve_ivp with an explicit method, such as RK45"
            )
        start, size, (rtol, atol, hmax) = parameters[0], parameters[0].size, self.options
        atol = np.broadcast_to(atol, start.shape)
        for moving in self.orders:
            changes = np.zeros((self.count(moving), *start.shape))
            if moving[0] == 0:
                changes.reshape(len(changes), -1)[:size, :size] = np.eye(size)
            scales = np.concatenate([[1], *[abs(parameters[k]).ravel() + 0.01 for k in moving]])
            start, atol = np.concatenate([start[None], changes]), np.multiply.outer(1 / scales, atol)
        rate = self.pure.compiled(("rate", self.orders, *self.shapes[1:]), self._rate)
        slopes = self.pure.compiled("jacobian", lambda: jacobian(lambda *arrays: array(self.pure(*arrays)), 1))
        rows, columns = np.indices((size, size))

        def bands(state: Any, t: float) -> Any:
            """Newton's iteration converges without the blocks that lie beneath the diagonal."""
            block = np.zeros((2 * size - 1, size))
            block[rows - columns + size - 1, columns] = slopes(np.asarray(t), state[:size].copy(), *parameters[1:])
            return np.tile(block, start.size // size)

        states, report = (
            integrate.odeint(
                lambda state, t: np.ravel(rate(np.asarray(t), state.reshape(start.shape), *parameters)),
                *(start.ravel(), times, (), bands),
                ml=size - 1,
                mu=size - 1,
                rtol=rtol,
                atol=atol.ravel(),
                hmax=hmax,
                mxstep=10**6,
                tcrit=times[-1:],
                full_output=True,
            )
            if times[0] != times[-1]
            else (np.tile(start.ravel(), (len(times), 1)), None)
        )
        if report is not None and report["message"] != "Integration successful.":
            raise self.failure(report["message"])
        depth = len(self.orders)
        found = states.reshape(len(times), *start.shape)[(slice(1, None), *[slice(1, None)] * depth)]
        return found.transpose(0, *range(depth + 1, 0, -1))
