"""``scipy.interpolate``. An interpolant of plain data is SciPy's object, and takes followed points too."""

import operator
from typing import Any

import numpy as np
from scipy import interpolate

from eager._core.dtypes import is_complex, is_float
from eager.api.coercion import checked
from eager.numpy._registry import Unsupported
from eager.scipy._host import Array, array, beside, constant, doubles
from eager.scipy._namespace import Followed, class_rule, exported, is_followed_in, ours_for, rule
from eager.scipy._resampling import weighted_sum
from eager.scipy._splines import Pieces, Spline, as_column, hermite, placed, samples, solved, through

_DEGREES = {"zero": 0, "slinear": 1, "quadratic": 2, "cubic": 3, "quintic": 5}
_CONDITIONS = {"natural": (2, 0.0), "clamped": (1, 0.0), "not-a-knot": (3, 0.0)}


def _end_row(condition: Any, sense: int, widths: Array, secants: Array, is_parabola: bool) -> tuple[Any, Any, Array]:
    """The weights of the slopes at an end and beside it, and the right side. Intervals count from that end."""
    order, value = _CONDITIONS.get(condition, (0, 0)) if isinstance(condition, str) else condition
    if order == 3 and isinstance(condition, str):
        if len(widths) == 1 or is_parabola:
            return 1.0, float(is_parabola), secants[0] * (1 + is_parabola)
        near, far = widths[0], widths[1]
        return far, near + far, ((3 * near + 2 * far) * far * secants[0] + near**2 * secants[1]) / (near + far)
    if order not in (1, 2):
        raise ValueError(f"bc_type={condition!r} is not allowed; a condition is on derivative 1 or 2")
    value = np.broadcast_to(doubles(value), secants.shape[1:])
    return (1.0, 0.0, value) if order == 1 else (2.0, 1.0, 3 * secants[0] - sense * value * widths[0] / 2)


def _cubic_spline(x: Any, y: Any, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None) -> Pieces:
    x, y = samples(x, y, axis)
    n, widths = len(x), np.diff(x)
    secants, is_periodic = np.diff(y, axis=0) / as_column(widths, y), isinstance(bc_type, str) and bc_type == "periodic"
    # The second derivative is continuous at each of these points.
    inner = np.arange(n - 1) if is_periodic else np.arange(1, n - 1)
    before, after = widths[inner - 1], widths[inner]
    rows, columns = np.tile(inner, 3), np.concatenate([inner - 1, inner, inner + 1])
    values = np.concatenate([after, 2 * (before + after), before])
    sides = 3 * (as_column(after, y) * secants[inner - 1] + as_column(before, y) * secants[inner])
    if is_periodic:
        unequal = ~np.isclose(y[0], y[-1], 1e-15, 1e-15)
        sides = checked(
            sides, unequal, ValueError, "The first and last `y` point must be identical when bc_type='periodic'."
        )
        slopes = solved(rows, columns % (n - 1), values, sides)[np.arange(n) % (n - 1)]
        return hermite(x, y, slopes, "periodic" if extrapolate is None else extrapolate, axis)
    ends = [bc_type] * 2 if isinstance(bc_type, str) else bc_type
    is_parabola = n == 3 and all(isinstance(each, str) and each == "not-a-knot" for each in ends)
    first, last = (
        _end_row(each, k, widths[::k], secants[::k], is_parabola) for each, k in zip(ends, (1, -1), strict=True)
    )
    rows, columns = np.r_[rows, 0, 0, n - 1, n - 1], np.r_[columns, 0, 1, n - 1, n - 2]
    values, sides = (
        np.concatenate([values, array([*first[:2], *last[:2]])]),
        np.concatenate([first[2][None], sides, last[2][None]]),
    )
    return hermite(x, y, solved(rows, columns, values, sides), extrapolate, axis)


def _cubic_hermite(x: Any, y: Any, dydx: Any, axis: int = 0, extrapolate: Any = None) -> Pieces:
    if np.shape(y) != np.shape(dydx):
        raise ValueError("The shapes of `y` and `dydx` must be identical.")
    return hermite(*samples(x, y, axis), samples(x, dydx, axis)[1], extrapolate, axis)


def _monotone_end(widths: Array, secants: Array) -> Array:
    slope = secants[0] + (secants[0] - secants[1]) * widths[0] / (widths[0] + widths[1])
    overshoots = (np.sign(secants[0]) != np.sign(secants[1])) & (abs(slope) > 3 * abs(secants[0]))
    return np.where(np.sign(slope) != np.sign(secants[0]), 0, np.where(overshoots, 3 * secants[0], slope))[None]


def _pchip(x: Any, y: Any, axis: int = 0, extrapolate: Any = None) -> Pieces:
    x, y = samples(x, y, axis)
    if is_complex(y.dtype):
        raise ValueError("`PchipInterpolator` only works with real values for `y`.")
    widths = as_column(np.diff(x), y)
    secants = np.diff(y, axis=0) / widths
    if len(x) == 2:
        return hermite(x, y, secants[[0, 0]], extrapolate, axis)
    agree = np.sign(secants[1:]) * np.sign(secants[:-1]) > 0
    early, late = 2 * widths[1:] + widths[:-1], widths[1:] + 2 * widths[:-1]
    means = (early + late) / (early / np.where(agree, secants[:-1], 1) + late / np.where(agree, secants[1:], 1))
    slopes = [_monotone_end(widths, secants), np.where(agree, means, 0), _monotone_end(widths[::-1], secants[::-1])]
    return hermite(x, y, np.concatenate(slopes), extrapolate, axis)


def _ppoly(c: Any, x: Any, extrapolate: Any = None, axis: int = 0) -> Pieces:
    c, x = np.moveaxis(doubles(c), (axis, axis + 1), (0, 1)), doubles(x)
    if x.ndim != 1 or c.shape[1] != len(x) - 1 or not c.size:
        raise ValueError("number of coefficients != len(x)-1")
    disorder = np.diff(x) * (x[-1] - x[0]) < 0
    return Pieces(
        c, checked(x, disorder, ValueError, "`x` must be strictly increasing or decreasing."), extrapolate, axis
    )


def _bspline(t: Any, c: Any, k: int, extrapolate: Any = True, axis: int = 0) -> Spline:
    t, c, k = doubles(t), np.moveaxis(doubles(c), axis, 0), operator.index(k)
    if t.ndim != 1 or k < 0 or len(t) < 2 * k + 2 or len(c) < len(t) - k - 1:
        raise ValueError("Knots, coefficients and degree are inconsistent.")
    t = checked(t, ~(np.diff(t) >= 0), ValueError, "Knots must be in a non-decreasing order.")
    return Spline(t, c, k, extrapolate, axis % c.ndim)


def _as_spline(theirs: Any) -> Spline:
    return Spline(theirs.t, theirs.c, theirs.k, theirs.extrapolate, theirs.axis)


for _name, _build in [
    ("CubicSpline", _cubic_spline),
    ("CubicHermiteSpline", _cubic_hermite),
    ("PchipInterpolator", _pchip),
    ("PPoly", _ppoly),
]:
    class_rule("interpolate", _name, _build, lambda x: Pieces(x.c, x.x, x.extrapolate, x.axis), "__call__ integrate")  # type: ignore[arg-type]
class_rule("interpolate", "BSpline", _bspline, _as_spline, "__call__ integrate")


@rule("interpolate", always=True)
def make_interp_spline(
    x: Any, y: Any, k: int = 3, t: Any = None, bc_type: Any = None, axis: int = 0, check_finite: bool = True
) -> Any:
    if is_followed_in(x, y, t, bc_type):
        return through(x, y, k, t, bc_type, axis)  # which always checks
    found = interpolate.make_interp_spline(*exported((x, y, k, t, bc_type), "make_interp_spline"), axis, check_finite)
    found.__class__ = ours_for("interpolate", "BSpline", interpolate.BSpline)
    return found


@rule("interpolate")
def splev(x: Any, tck: Any, der: int = 0) -> Array:
    if not isinstance(tck, (tuple, list)):
        return (tck if isinstance(tck, Spline) else _as_spline(tck))(x, der, True)
    spline = _bspline(tck[0], array(tck[1]).T, tck[2])
    return spline(x, der) if spline.c.ndim == 1 else list(np.moveaxis(spline(x, der), -1, 0))


def _spline_through(x: Array, y: Array, k: int) -> Spline:
    found = make_interp_spline(x, y, k)
    return found if isinstance(found, Spline) else _as_spline(found)


def _line(knots: Array, x: Array, side: str) -> tuple[Array, Array]:
    """The two knots about each point, and their weights."""
    if len(knots) == 1:
        return np.zeros((*x.shape, 2), int), np.full((*x.shape, 2), 0.5)
    cells = np.searchsorted(knots[1:-1], x, side)  # type: ignore[call-overload]
    share = (x - knots[cells]) / (knots[cells + 1] - knots[cells])
    return np.stack([cells, cells + 1], -1), np.stack([1 - share, share], -1)


class _Interp1d(Followed):
    _kind: Any  # a name, or a spline's degree

    def __init__(
        self,
        x: Any,
        y: Any,
        kind: Any = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: Any = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        x, y = doubles(x), doubles(y)
        self.axis, self._kind, self.fill_value = axis % max(y.ndim, 1), _DEGREES.get(kind, kind), fill_value
        if x.ndim != 1 or not y.ndim or len(x) != y.shape[axis] or len(x) < 2:
            raise ValueError("x must be a vector of two or more points, as long as y is along the interpolation axis.")
        if not isinstance(self._kind, int) and kind not in ("linear", "nearest", "nearest-up", "previous", "next"):
            raise NotImplementedError(f"{kind} is unsupported: Use fitpack routines for other types.")
        self._extrapolates = isinstance(fill_value, str) and fill_value == "extrapolate"
        if self._extrapolates and bounds_error:
            raise ValueError("Cannot extrapolate and raise at the same time.")
        self.bounds_error = not self._extrapolates if bounds_error is None else bounds_error
        if not assume_sorted:
            x, y = x[ranks := np.argsort(x, kind="stable")], np.take(y, ranks, axis)
        self.x, self.y = (x.copy(), y.copy()) if copy else (x, y)
        self._spline = _spline_through(x, np.moveaxis(y, axis, 0), self._kind) if isinstance(self._kind, int) else None

    def _inside(self, x: Array, y: Array) -> Array:
        if self._spline is not None:
            return self._spline(x)
        if self._kind == "linear" and y.ndim == 1 and is_float(y.dtype) and not self._extrapolates:
            return np.interp(x, self.x, y)  # as in SciPy, which matters at repeated knots and beside NaN
        if self._kind == "linear":
            return weighted_sum(y, [_line(self.x, x, "left")])
        knots = {"previous": self.x[1:], "next": self.x[:-1]}.get(self._kind, self.x[1:] / 2 + self.x[:-1] / 2)
        return y[np.searchsorted(knots, x, "right" if self._kind in ("previous", "nearest-up") else "left")]

    def __call__(self, x: Any) -> Array:
        given, x, y = x, doubles(x), np.moveaxis(self.y, self.axis, 0)
        below, above = x < self.x[0], x > self.x[-1]
        if self.bounds_error:
            x = checked(x, below | above, ValueError, "A value in x_new is outside the interpolation range.")
        found, fills = self._inside(x, y), self.fill_value
        if self._extrapolates:
            fills = {"previous": (np.nan, None), "next": (None, np.nan)}.get(self._kind, (None, None))
        for outside, fill in zip((below, above), fills if isinstance(fills, tuple) else (fills, fills), strict=True):
            found = found if fill is None else np.where(as_column(outside, y), doubles(fill), found)
        return beside(given, placed(found, x.ndim, self.axis))


def _as_interp1d(x: Any) -> _Interp1d:
    kind = x._spline.k if hasattr(x, "_spline") else x._kind
    return _Interp1d(x.x, x.y, kind, x.axis, False, x.bounds_error, x.fill_value, True)


class_rule("interpolate", "interp1d", _Interp1d, _as_interp1d, "__call__")


class _OnGrid(Followed):
    def __init__(
        self,
        points: Any,
        values: Any,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
        *,
        solver: Any = None,
    ) -> None:
        if getattr(solver, "__name__", "spsolve") != "spsolve":
            raise Unsupported("its rule solves for a spline directly, as solver=spsolve does")
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        self.values, self.grid = doubles(values), tuple(map(doubles, points))
        if [x.shape for x in self.grid] != [(n,) for n in self.values.shape[: len(self.grid)]]:
            raise ValueError(f"The points do not fit the values' shape {self.values.shape}")

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Array:
        method, count, table, taps = method or self.method, len(self.grid), self.values, []
        if method not in ("linear", "nearest", "slinear", "cubic", "quintic") or (nu and method not in _DEGREES):
            raise TypeError(f"RegularGridInterpolator has no rule for the method {method!r}{' with nu' * bool(nu)}")
        points = (
            np.stack(np.broadcast_arrays(*map(doubles, xi)), -1)
            if isinstance(xi, tuple) and len(xi) > 1
            else doubles(xi[0] if isinstance(xi, tuple) else xi)
        )
        points = (
            points.reshape(-1, count) if points.ndim == 1 and not (isinstance(xi, tuple) and len(xi) > 1) else points
        )
        if points.shape[-1:] != (count,):
            raise ValueError(f"The sample points have shape {points.shape}, but the grid has dimension {count}")
        outside = np.False_
        for axis, (knots, x) in enumerate(zip(self.grid, np.moveaxis(points, -1, 0), strict=True)):
            sense = np.sign(constant(knots[-1] - knots[0]))  # so that the knots increase
            knots, x = (
                checked(
                    sense * knots,
                    ~(np.diff(sense * knots) > 0),
                    ValueError,
                    "The points must be strictly ascending or descending",
                ),
                sense * x,
            )
            outside = outside | (x < knots[0]) | (x > knots[-1])
            if method in _DEGREES:
                spline = _spline_through(knots, np.moveaxis(table, axis, 0), _DEGREES[method])
                table, (places, weights) = np.moveaxis(spline.c, 0, axis), spline.taps(x, nu[axis] if nu else 0)
                taps.append((places, weights * sense ** (nu[axis] if nu else 0)))
            else:
                places, weights = _line(knots, x, "right")
                is_first = np.where(sense > 0, weights[..., 1:] <= 0.5, weights[..., 1:] < 0.5)
                nearest = (
                    np.where(is_first, places[..., :1], places[..., 1:]),
                    np.where(np.isnan(x), np.nan, 1)[..., None],
                )
                taps.append((places, weights) if method == "linear" else nearest)
        found = beside(xi, weighted_sum(table, taps))
        outside = beside(xi, outside)
        if self.bounds_error:
            return checked(
                found,
                outside | beside(xi, np.isnan(points).any()),
                ValueError,
                "One of the requested xi is out of bounds",
            )
        return found if self.fill_value is None else np.where(as_column(outside, table, count), self.fill_value, found)


def _as_grid(x: Any) -> _OnGrid:
    return _OnGrid(x.grid, x.values, x.method, x.bounds_error, x.fill_value)


class_rule("interpolate", "RegularGridInterpolator", _OnGrid, _as_grid, "__call__")


@rule("interpolate")
def interpn(
    points: Any, values: Any, xi: Any, method: str = "linear", bounds_error: bool = True, fill_value: Any = np.nan
) -> Array:
    if method not in ("linear", "nearest", "slinear", "cubic", "quintic"):
        raise Unsupported(f"the method {method!r} has no rule")
    return np.atleast_1d(_OnGrid(points, values, method, bounds_error, fill_value)(xi))
