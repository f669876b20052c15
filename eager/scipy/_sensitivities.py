"""Integrals and stiff equations, whose derivatives SciPy finds by solving a larger problem of the same kind.

That problem's derivatives come from a larger one again, so every order has the solver's own error control.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import integrate

from eager._core.caching import cached_property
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
STRAYED = "solved again for its derivative, the equation has quite another solution; lower rtol or max_step"


def has_strayed(states: Array, values: Array, atol: Any) -> Any:
    """Whether two solutions at the same times have parted, as when one steps over a pulse, or in chaos."""
    size = np.maximum(abs(states), abs(values))
    return (abs(states - values) > 0.5 * size.max(0) + 1e-3 * size.max() + 1e3 * atol).any()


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
    given = [constant(array(x)) if k < kind.fixed else array(x) for k, x in enumerate(operands)]
    (found,) = _solution(*map(operand, given), params=kind(name, pure, shape, given, options))
    return hold(found).reshape(shape)


def _with_chosen(function: Callable[..., Array], moving: Moving, parameters: Sequence[Any], *given: Any) -> Array:
    """``given`` are the function's first arguments, and then those of the parameters that move."""
    count = len(given) - len(moving)
    chosen = dict(zip(moving, given[count:], strict=True))
    return function(*given[:count], *[chosen.get(k, x) for k, x in enumerate(parameters)])


def _units(orders: Sequence[Moving], parameters: Sequence[Any]) -> Any:
    """For each element of a derivative, the product of the sizes of the parameters by which it is taken."""
    sizes = [np.concatenate([abs(parameters[k]).ravel() for k in moving]) for moving in orders]
    return np.ravel(reduce(np.multiply.outer, [np.where(x > 0, x, 1) for x in sizes], np.ones(1)))


class Integral(Problem):
    """The integral of ``pure(x, *parameters)``. Its fixed operands are the two limits and its value."""

    fixed = 3

    def _integrand(self, orders: tuple[Moving, ...]) -> Callable[..., Array]:
        def derived(function: Callable[..., Array], moving: Moving, x: Array, *parameters: Array) -> Array:
            own = partial(_with_chosen, function, moving, parameters, x)
            found = jacobian(own, range(len(moving)))(*[array(parameters[k]) for k in moving])
            return np.concatenate([each.reshape(len(each), -1) for each in found], 1).reshape(-1)

        function: Callable[..., Array] = lambda *arrays: array(self.pure(*arrays)).reshape(1)  # noqa: E731
        for moving in orders:
            function = partial(derived, function, moving)
        return function

    def _integrals(self, orders: tuple[Moving, ...], low: Any, high: Any, parameters: Sequence[Any]) -> list[Any]:
        """What ``quad`` reports for each element."""
        function, seen = self.pure.compiled(("integrand", orders), partial(self._integrand, orders)), {}

        def element(x: float, k: int) -> float:
            if x not in seen:  # most points serve every element
                seen[x] = np.asarray(function(np.asarray(x), *parameters)).tolist()
            return seen[x][k]  # type: ignore[no-any-return]

        options = [self.options | {"epsabs": self.options["epsabs"] / max(x, 1)} for x in _units(orders, parameters)]
        return [integrate.quad(element, low, high, (k,), True, **own) for k, own in enumerate(options)]

    def _check_smooth(self, found: Any, low: Any, high: Any, parameters: Sequence[Any], noise: float) -> None:
        """The derivative of an integral is the integral of a derivative only if no jump or pole moves."""
        rng, (*lower, moving) = np.random.default_rng(0), self.orders
        moves = {k: rng.uniform(0.5, 1, parameters[k].shape) * (abs(parameters[k]) + 0.01) for k in moving}

        def moved(step: float) -> Any:
            given = [np.asarray(x + step * moves[k]) if k in moves else x for k, x in enumerate(parameters)]
            return np.array([each[0] for each in self._integrals(tuple(lower), low, high, given)])

        ours = found.reshape(len(units := _units(lower, parameters)), -1) @ np.concatenate(
            [x.ravel() for x in moves.values()]
        )
        doubted, estimates = np.ones(len(ours), bool), []
        for step in (2e-3, 1e-3, 5e-4, 2.5e-4):
            try:
                estimates.append((moved(step) - moved(-step)) / (2 * step))
            except (ArithmeticError, ValueError):  # it has left the function's domain
                return
            doubted &= abs(ours - estimates[-1]) > 1e-3 * abs(ours) + 5 * noise / step / units
            if not doubted.any():
                return
            # Differences count if two agree, unless their steps have gone clean across a narrow peak.
            last, counts = estimates[-1], doubted & (abs(estimates[-1]) > 0.01 * abs(ours))
            if any((counts & (10 * abs(each - last) < abs(ours - last))).any() for each in estimates[:-1]):
                raise ValueError(
                    f"{self.name}: the function or a derivative of it jumps at a place that moves, so finite "
                    f"differences disagree with derivative number {len(self.orders)}; split the integral there"
                )

    def solve(self, low: Any, high: Any, value: Any, *parameters: Any) -> Any:
        noise = max(self.options["epsabs"], max(self.options["epsrel"], 1e-12) * abs(value))
        reports = self._integrals(self.orders, low, high, parameters)
        for (_, error, _, *complaint), unit in zip(reports, _units(self.orders, parameters), strict=True):
            if complaint and not error * unit <= 10 * noise:  # rounding stops one that cancels to 0
                raise self.failure(" ".join(complaint[0].split()))
        found = np.array([each[0] for each in reports])
        if all(parameters[k].dtype == np.float64 for k in self.orders[-1]):
            self._check_smooth(found, low, high, parameters, noise)
        return found


class Flow(Problem):
    """The solution of ``y' = pure(t, y, *parameters)`` at some times, of which the first is the start.

    Here the first state counts as the first parameter. A derivative's state is a stack: the state, and then its change
    along each element of the parameters.
    """

    fixed = 2  # the times, and the states that the user's solver found

    def _rate(self) -> Callable[..., Array]:
        def derived(
            function: Callable[..., Array], moving: Moving, t: Array, stack: Array, *parameters: Array
        ) -> Array:
            own = partial(_with_chosen, function, moving, parameters, t)
            primals = (stack[0], *[array(parameters[k]) for k in moving])
            slopes = vmap(lambda *changes: jvp(own, primals, changes)[1])(stack[1:], *self._basis(moving, parameters))
            return np.concatenate([own(*primals)[None], slopes])

        function: Callable[..., Array] = lambda t, y, _, *others: array(self.pure(t, y, *others))  # noqa: E731
        for moving in self.orders:
            function = partial(derived, function, moving)
        return function

    def _basis(self, moving: Moving, parameters: Sequence[Any]) -> list[Any]:
        count, ends = self.count(moving), np.cumsum([0, *[self.count((k,)) for k in moving]])
        blocks = [
            np.eye(count, self.count((k,)), -start, parameters[k].dtype) for k, start in zip(moving, ends, strict=False)
        ]
        return [x.reshape(count, *parameters[k].shape) for k, x in zip(moving, blocks, strict=True)]

    def solve(self, times: Any, values: Any, *parameters: Any) -> Any:
        if (count := math.prod(map(self.count, self.orders))) > MOST_PARAMETERS:
            raise ValueError(
                f"{self.name}: a derivative by {count} numbers would solve the equation for each, and at most "
                f"{MOST_PARAMETERS} are allowed; use solve_ivp with an explicit method, such as RK45"
            )
        start, size, (rtol, atol, hmax, corners) = parameters[0], parameters[0].size, self.options
        # A derivative starts at 0, where a relative tolerance alone cannot be met.
        atol = np.broadcast_to(np.where(atol > 0, atol, 1e-9 * rtol * (abs(start).max() or 1)), start.shape)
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

        def slope(state: Any, t: float) -> Any:
            return np.ravel(rate(np.asarray(t), state.reshape(start.shape), *parameters))

        states = np.tile(start.ravel(), (len(times), 1))
        if times[0] != times[-1]:
            options = {"ml": size - 1, "mu": size - 1, "rtol": rtol, "atol": atol.ravel(), "hmax": hmax}
            options["tcrit"] = np.r_[corners[(corners - times[0]) * (times[-1] - corners) >= 0], times[-1]]
            states, report = integrate.odeint(
                slope, start.ravel(), times, (), bands, full_output=True, mxstep=10**6, **options
            )
            if report["message"] != "Integration successful.":
                raise self.failure(report["message"])
        if has_strayed(states[1:, :size], values, self.options[1]):
            raise RuntimeError(f"{self.name}: {STRAYED}")
        depth = len(self.orders)
        found = states.reshape(len(times), *start.shape)[(slice(1, None), *[slice(1, None)] * depth)]
        return found.transpose(0, *range(depth + 1, 0, -1))
