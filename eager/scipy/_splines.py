"""Piecewise polynomials and B-splines on tensors, which stand for SciPy's where a transform follows data or points."""

import math
from typing import Any

import numpy as np
from scipy import interpolate, sparse

from eager._core.dtypes import is_complex
from eager.api.coercion import checked
from eager.numpy._registry import Unsupported
from eager.scipy._host import Array, array, beside, constant, doubles, numbers
from eager.scipy._namespace import Followed
from eager.scipy._resampling import weighted_sum
from eager.scipy._sparse import Sparse
from eager.scipy._sparse_linalg import spsolve


def as_column(x: Array, model: Array, lead: int = 1) -> Array:
    """With an axis for each of those that ``model`` has after so many."""
    return x[(..., *[None] * (model.ndim - lead))]


def samples(x: Any, y: Any, axis: int, least: int = 2) -> tuple[Array, Array]:
    """Points that increase, and their values along the first axis."""
    x, y = doubles(x), np.moveaxis(doubles(y), axis, 0)
    if x.ndim != 1 or len(x) < least or len(x) != len(y) or is_complex(x.dtype):
        raise ValueError(f"x must be {least} or more real points, one for each value, not {x.shape} for {y.shape}")
    y = checked(y, ~np.isfinite(y), ValueError, "`y` must contain only finite values.")
    return checked(x, ~(np.diff(x) > 0), ValueError, "`x` must be strictly increasing sequence."), y


def solved(rows: Any, columns: Any, values: Array, sides: Array) -> Array:
    """The solution of a sparse system, for each column of an array."""
    layout = sparse.coo_array((np.ones(len(rows)), (rows, columns)), (len(sides),) * 2)
    return spsolve(Sparse(layout, values), sides.reshape(len(sides), -1)).reshape(sides.shape)


def placed(values: Array, rank: int, axis: int) -> Array:
    """With the axes of the query points, which are the first so many, where the data had theirs."""
    return np.moveaxis(values, range(rank), range(axis, axis + rank))


class _Piecewise(Followed):
    c: Array
    axis: int
    extrapolate: Any

    def _ends(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def _at(self, x: Array, nu: int) -> Array:
        raise NotImplementedError

    def antiderivative(self, nu: int = 1) -> "_Piecewise":
        raise NotImplementedError

    def __call__(self, x: Any, nu: int = 0, extrapolate: Any = None) -> Array:
        given, x, (low, high), extrapolate = (
            x,
            doubles(x),
            self._ends(),
            self.extrapolate if extrapolate is None else extrapolate,
        )
        if nu < 0:
            raise ValueError("Order of derivative cannot be negative")
        found = self._at(low + (x - low) % (high - low) if extrapolate == "periodic" else x, nu)
        known = ~np.isnan(x) if extrapolate else (x >= low) & (x <= high)
        return beside(given, placed(found * np.where(as_column(known, found, x.ndim), 1, np.nan), x.ndim, self.axis))

    def integrate(self, a: Any, b: Any, extrapolate: Any = None) -> Array:
        (low, high), extrapolate = self._ends(), self.extrapolate if extrapolate is None else extrapolate
        total = self.antiderivative()

        def up_to(x: Array) -> Array:
            if extrapolate != "periodic":
                return total(
                    x if extrapolate or isinstance(self, Pieces) else np.clip(x, low, high), 0, bool(extrapolate)
                )
            turns = np.floor(constant((x - low) / (high - low)))
            return turns * (total(high, 0, True) - total(low, 0, True)) + total(x - turns * (high - low), 0, True)

        return up_to(doubles(b)) - up_to(doubles(a))


class Pieces(_Piecewise):
    """``c[k, i]`` multiplies the power ``len(c) - 1 - k`` of the distance from ``x[i]``."""

    title, kind = "scipy.interpolate.PPoly", interpolate.PPoly

    def __init__(self, c: Any, x: Any, extrapolate: Any, axis: int) -> None:
        self.c, self.x, self.extrapolate, self.axis = doubles(c), doubles(x), extrapolate is None or extrapolate, axis

    def _ends(self) -> tuple[Array, Array]:
        return np.minimum(self.x[0], self.x[-1]), np.maximum(self.x[0], self.x[-1])

    def _at(self, x: Array, nu: int) -> Array:
        sense = np.sign(constant(self.x[-1] - self.x[0]))
        cells = np.searchsorted(sense * self.x[1:-1], sense * x, "right")
        offsets = as_column(x - self.x[cells], self.c, 2)
        found, *others = self.derivative(nu).c[:, cells]
        for each in others:
            found = found * offsets + each
        return found

    def derivative(self, nu: int = 1) -> "Pieces":
        if nu <= 0:
            return self.antiderivative(-nu)
        factors = np.array([math.perm(k, nu) for k in reversed(range(nu, len(self.c)))], float)
        c = (
            self.c[:-nu] * as_column(factors, self.c)
            if len(factors)
            else np.zeros((1, *self.c.shape[1:]), self.c.dtype)
        )
        return Pieces(c, self.x, self.extrapolate, self.axis)

    def antiderivative(self, nu: int = 1) -> "Pieces":
        if nu <= 0:
            return self.derivative(-nu) if nu else self
        powers = as_column(np.arange(len(self.c), 0, -1), self.c)
        areas = ((c := self.c / powers) * as_column(np.diff(self.x), c, 2) ** powers).sum(0)
        starts = np.cumsum(np.concatenate([np.zeros_like(areas[:1]), areas[:-1]]), 0)
        extrapolate = self.extrapolate != "periodic" and self.extrapolate
        return Pieces(np.concatenate([c, starts[None]]), self.x, extrapolate, self.axis).antiderivative(nu - 1)


def hermite(x: Array, y: Array, slopes: Array, extrapolate: Any, axis: int) -> Pieces:
    """The cubics with these values and slopes at their ends."""
    widths = as_column(np.diff(x), y)
    secants = np.diff(y, axis=0) / widths
    twists = (slopes[:-1] + slopes[1:] - 2 * secants) / widths
    c = np.stack([twists / widths, (secants - slopes[:-1]) / widths - twists, slopes[:-1], y[:-1]])
    return Pieces(c, x.copy(), extrapolate, axis % y.ndim)


def basis(t: Array, k: int, x: Array, cells: Any, nu: int = 0) -> tuple[Any, Array]:
    """The B-splines that reach each point, which lies after knot number ``cells``, and their values or derivatives."""
    values, edge = np.full((*x.shape, 1), float(nu <= k)), np.zeros((*x.shape, 1))
    for degree in range(1, k + 1):
        ahead = cells[..., None] + np.arange(1, degree + 1)
        left, right = t[ahead - degree], t[ahead]
        shares = np.where(right > left, values / np.where(right > left, right - left, 1), 0)
        down, up = (-degree, degree) if degree > k - nu else (right - x[..., None], x[..., None] - left)
        values = np.concatenate([down * shares, edge], -1) + np.concatenate([edge, up * shares], -1)
    return cells[..., None] + np.arange(-k, 1), values


class Spline(_Piecewise):
    title, kind = "scipy.interpolate.BSpline", interpolate.BSpline

    def __init__(self, t: Any, c: Any, k: int, extrapolate: Any, axis: int) -> None:
        self.t, self.c, self.k, self.extrapolate, self.axis = doubles(t), doubles(c), k, extrapolate, axis

    @property
    def tck(self) -> tuple[Array, Array, int]:
        return self.t, self.c, self.k

    def _ends(self) -> tuple[Array, Array]:
        return self.t[self.k], self.t[-self.k - 1]

    def taps(self, x: Array, nu: int = 0) -> tuple[Array, Array]:
        cells = np.searchsorted(self.t[self.k + 1 : -self.k - 1], x, "right") + self.k
        return basis(self.t, self.k, x, cells, nu)

    def _at(self, x: Array, nu: int) -> Array:
        return weighted_sum(self.c, [self.taps(x, nu)])

    def _widths(self, shift: int) -> Array:
        return as_column(self.t[self.k + 1 - shift :] - self.t[: shift - self.k - 1 or None], self.c) / (
            self.k + 1 - shift
        )

    def derivative(self, nu: int = 1) -> "Spline":
        if nu <= 0:
            return self.antiderivative(-nu)
        if nu > self.k:
            raise ValueError(f"Order of derivative (n = {nu}) must be <= order of spline (k = {self.k})")
        c = np.diff(self.c[: len(self.t) - self.k - 1], axis=0) / self._widths(1)[1:-1]
        c = np.concatenate([c, np.zeros((self.k, *c.shape[1:]), c.dtype)])  # SciPy has one for each knot
        return Spline(self.t[1:-1], c, self.k - 1, self.extrapolate, self.axis).derivative(nu - 1)

    def antiderivative(self, nu: int = 1) -> "Spline":
        if nu <= 0:
            return self.derivative(-nu) if nu else self
        c = np.cumsum(
            np.concatenate([np.zeros_like(self.c[:1]), self.c[: len(self.t) - self.k - 1] * self._widths(0)]), 0
        )
        t, extrapolate = (
            np.concatenate([self.t[:1], self.t, self.t[-1:]]),
            self.extrapolate != "periodic" and self.extrapolate,
        )
        c = np.concatenate([c, c[[-1] * (self.k + 2)]])
        return Spline(t, c, self.k + 1, extrapolate, self.axis).antiderivative(nu - 1)


def _knots(x: Any, k: int, has_conditions: bool) -> Any:
    if k == 0:
        return np.concatenate([x, x[-1:]])
    inner = x[1:-1] if has_conditions else (x if k % 2 else (x[1:] + x[:-1]) / 2)[(k + 1) // 2 : -((k + 1) // 2)]
    return np.concatenate([x[[0] * (k + 1)], inner, x[[-1] * (k + 1)]])


def through(x: Any, y: Any, k: int, t: Any, bc_type: Any, axis: int) -> Spline:
    """As ``make_interp_spline``."""
    if bc_type == "periodic":
        raise Unsupported("a periodic spline has no rule; use CubicSpline")
    x, y = samples(x, y, axis)
    named: dict[Any, Any] = {None: [], "not-a-knot": [], "clamped": [(1, 0.0)], "natural": [(2, 0.0)]}
    ends = [bc_type] * 2 if bc_type is None or isinstance(bc_type, str) else bc_type
    left, right = (named[each] if each is None or isinstance(each, str) else list(each) for each in ends)
    # Which B-splines reach which point follows from their order alone, so it is known also where they are hidden.
    points = np.arange(len(x), dtype=float) if t is None else numbers(x)
    knots = _knots(points, k, bool(left or right)) if t is None else numbers(array(t))
    t = _knots(x, k, bool(left or right)) if t is None else doubles(t)
    if len(t) - k - 1 != len(x) + len(left) + len(right) or points[0] < knots[k] or points[-1] > knots[-k - 1]:
        raise ValueError(f"{len(t)} knots of degree {k} do not suit {len(x)} points and their boundary conditions")
    cells = np.searchsorted(knots[k + 1 : -k - 1], points, "right") + k
    parts: list[Any] = (
        [(slice(1), *each) for each in left] + [(slice(None), 0, y)] + [(slice(-1, None), *each) for each in right]
    )
    columns, values = map(np.concatenate, zip(*[basis(t, k, x[at], cells[at], nu) for at, nu, _ in parts], strict=True))
    sides = np.concatenate([np.broadcast_to(doubles(side), y[at].shape) for at, _, side in parts])
    c = (
        solved(np.repeat(np.arange(len(sides)), k + 1), columns.ravel(), array(values).reshape(-1), sides)
        if k
        else y.copy()
    )
    return Spline(t, c, k, True, axis % y.ndim)
