"""``scipy.optimize``: minima and fits. A minimum is a root of the gradient, or lies on its bounds."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from eager import linalg
from eager._core.tensor import Tensor
from eager.numpy._registry import Unsupported
from eager.scipy._callbacks import COUNT, FLAG, ONE, Callback, run_solver
from eager.scipy._defaults import offered
from eager.scipy._host import Array, array, constant, doubles, floats, numbers
from eager.scipy._implicit import (
    at_root,
    exact_to,
    following,
    may_vary,
    order,
    unless_failed,
    unless_singular,
    with_root,
    without_derivative,
)
from eager.scipy._namespace import rule
from eager.scipy._roots import as_tuple, completed, first_guess, is_concerned, optional
from eager.transforms.calling.entry import for_derivatives
from eager.transforms.calling.state import passed_on
from eager.transforms.jacobians import hessian, hvp, jacobian
from eager.transforms.reverse import grad

Objective = Callable[[Array], Array]

_WITHOUT_GRADIENT = ("nelder-mead", "powell", "cobyla", "cobyqa")
_SECOND_DERIVATIVE = {"dogleg": "hess", "trust-exact": "hess", "trust-ncg": "hessp", "trust-krylov": "hessp"}
_UNBOUNDED = ("cg", "bfgs", "newton-cg", *_SECOND_DERIVATIVE)  # they warn, and ignore bounds
# Of the squared residual.
_LOSSES: dict[str, Objective] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: np.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


def _minimum(name: str, objective: Objective, x: Array, least: Array, bounds: Any, failed: Any) -> tuple[Array, Array]:
    """The minimum ``x`` and the ``least`` value, with their derivatives."""
    if not may_vary(objective(x), *(bounds or ())):
        return x, least
    gradient, held, limit = grad(objective), np.False_, x
    if bounds is not None:
        # A solver may stop just short of a bound, which holds if Newton's step along that axis would cross it.
        lower, upper = (np.broadcast_to(constant(each), x.shape) for each in bounds)
        aim = constant(x - gradient(x) / np.maximum(abs(jacobian(gradient)(x).diagonal()), 1e-300))
        low = (aim <= lower) & (abs(x - lower) <= 0.01 * (1 + abs(x)))
        held = low | ((aim >= upper) & (abs(x - upper) <= 0.01 * (1 + abs(x))))
        limit = np.where(held, np.where(low, *bounds), x)

    def residual(x: Array) -> Array:
        return gradient(x) if bounds is None else np.where(held, x - limit, gradient(x))

    steps, singular = at_root(name, residual, x, failed)
    # The value's error is the square of the point's, so its first derivative needs no Hessian. It does need a gradient
    # that vanishes, and at a kink that is no smaller than it is some way off.
    here = constant(np.where(held, 0, gradient(x)))
    size = np.linalg.norm(here)
    away = np.where(singular & (size > 0), 0.03 * (np.linalg.norm(x) + 0.01) / size, 0) * here
    aside = x - away if bounds is None else np.clip(x - away, lower, upper)
    is_kink = (
        singular
        & (size > 0.1 * np.linalg.norm(constant(np.where(held, 0, gradient(aside)))))
        & (size > 1e-7 * abs(least))
    )
    value = unless_singular(name, objective(np.where(held, limit, steps[(len(steps) - 1) // 2])), is_kink & ~failed)
    return with_root(name, x, steps), exact_to(name, following(least, unless_failed(name, value, failed)), order(value))


def _limits(bounds: Any, in_pairs: bool) -> list[Array] | None:
    if isinstance(bounds, optimize.Bounds):
        bounds = bounds.lb, bounds.ub
    elif in_pairs and bounds is not None:
        bounds = [[end if pair[k] is None else pair[k] for pair in bounds] for k, end in enumerate((-np.inf, np.inf))]
    return None if bounds is None else list(map(doubles, bounds))


def _within(x: Any, limits: list[Array] | None) -> Any:
    if limits is None:
        return x
    return np.clip(x, *map(constant if isinstance(x, Tensor) else numbers, limits))


def _as_bounds(given: Any, *limits: Any) -> Any:
    return optimize.Bounds(*limits, getattr(given, "keep_feasible", False)) if limits else None


def _report(found: Any) -> tuple[Any, ...]:
    value = found.cost if "cost" in found else found.fun
    return found.x, value, found.success, found.get("status", not found.success), found.nfev


@rule("optimize", always=True)
def minimize(fun: Any, x0: Any, args: Any = (), method: Any = None, jac: Any = None, **options: Any) -> Any:
    args, start, key = (
        as_tuple(args),
        np.atleast_1d(first_guess(x0)),
        method.lower() if isinstance(method, str) else method,
    )
    if isinstance(given := options.get("bounds"), Iterator):
        given = options["bounds"] = list(given)
    bounds = _limits(given, True)
    is_concern, has_pair, own = is_concerned(x0, args, options.get("bounds")), jac is True, fun
    if is_concern and options.get("constraints"):
        raise Unsupported("a minimum under constraints has no rule")
    takes_ours = jac is None and not callable(key) and key not in _WITHOUT_GRADIENT and start.ndim == 1
    if takes_ours and (both := offered("minimize", fun, _within(start, bounds), args, bounds and bounds[1], True)):
        own, jac = both, True
        if key in _SECOND_DERIVATIVE and options.get("hess") is None and options.get("hessp") is None:
            options[_SECOND_DERIVATIVE[key]] = (hessian if _SECOND_DERIVATIVE[key] == "hess" else hvp)(both.followed)
    if not is_concern:
        return optimize.minimize(own, x0, args, method, jac, **options)
    function = Callback(fun, args)
    options.pop("bounds", None)
    callbacks = [
        Callback(own, args, start),
        optional(jac, args, start),
        optional(options.pop("hess", None), args, start),
    ]
    callbacks.append(optional(options.pop("hessp", None), args, start, start))

    def solve(fun: Any, jac: Any, hess: Any, hessp: Any, x0: Any, *limits: Any) -> Any:
        return optimize.minimize(fun, x0, (), method, jac, hess, hessp, _as_bounds(given, *limits), **options)

    kinds, is_watched = ((start.shape, float), ONE, FLAG, COUNT, COUNT), options.get("callback") is not None
    data = [start, *(bounds or ())]
    result, (x, least, success, status, count) = run_solver(
        solve, callbacks, data, _report, *kinds, in_the_open=is_watched
    )

    def objective(x: Array) -> Array:
        return array(function(x)[0] if has_pair else function(x)).reshape(())

    x, least = _minimum("minimize", objective, x, least, None if key in _UNBOUNDED else bounds, ~success)
    return completed(result, x=x, fun=least, success=success, status=status, nfev=count)


@rule("optimize", calls_back=True)
def minimize_scalar(fun: Any, bracket: Any = None, bounds: Any = None, args: Any = (), **options: Any) -> Any:
    given = {key: doubles(x) for key, x in (("bracket", bracket), ("bounds", bounds)) if x is not None}
    function = Callback(fun, args, np.float64(0))

    def solve(fun: Any, *data: Any) -> Any:
        return optimize.minimize_scalar(fun, **dict(zip(given, data, strict=True)), **options)

    kinds = (((1,), float), ONE, FLAG, COUNT, COUNT)
    result, (x, least, success, status, count) = run_solver(solve, [function], list(given.values()), _report, *kinds)
    limits = list(given["bounds"]) if "bounds" in given else None
    x, least = _minimum("minimize_scalar", lambda x: array(function(x[0])).reshape(()), x, least, limits, ~success)
    return completed(result, x=x[0], fun=least, success=success, status=status, nfev=count)


def _cost(residual: Objective, loss: Any, f_scale: Any) -> Objective:
    if loss not in _LOSSES:
        raise Unsupported(f"the loss {loss!r} has no rule")
    return lambda x: 0.5 * f_scale**2 * _LOSSES[loss]((residual(x) / f_scale) ** 2).sum()


@rule("optimize", always=True)
def least_squares(fun: Any, x0: Any, jac: Any = None, bounds: Any = None, **options: Any) -> Any:
    args, named, start = (
        tuple(options.pop("args", ())),
        options.pop("kwargs", None) or {},
        np.atleast_1d(first_guess(x0)),
    )
    fun, jac = (partial(each, **named) if named and callable(each) else each for each in (fun, jac))
    limits = _limits(bounds, False)
    if jac is None and all(options.get(key) is None for key in ("diff_step", "jac_sparsity", "workers")):
        jac = offered("least_squares", fun, _within(start, limits), args, limits and limits[1])
    jac = jac or "2-point"
    if not is_concerned(x0, args, bounds, options.get("f_scale"), *named.values()):
        return optimize.least_squares(
            fun, x0, jac, (-np.inf, np.inf) if bounds is None else bounds, args=args, **options
        )
    function, loss, f_scale = Callback(fun, args, start), options.get("loss", "linear"), options.pop("f_scale", 1.0)

    def residual(x: Array) -> Array:
        return array(function(x)).reshape(-1)

    cost = _cost(residual, loss, f_scale)

    def solve(fun: Any, jac: Any, x0: Any, f_scale: Any, *limits: Any) -> Any:
        return optimize.least_squares(fun, x0, jac, limits or (-np.inf, np.inf), f_scale=f_scale, **options)

    callbacks, data = [function, optional(jac, args, start)], [start, f_scale, *(limits or ())]
    kinds, is_watched = ((start.shape, float), ONE, FLAG, COUNT, COUNT), options.get("callback") is not None
    result, (x, least, success, status, count) = run_solver(
        solve, callbacks, data, _report, *kinds, in_the_open=is_watched
    )
    x, least = _minimum("least_squares", cost, x, least, limits, ~success)
    fields = {"fun": residual(x)}
    if loss == "linear" and (result is None or (may_vary(least) and isinstance(result.jac, np.ndarray))):
        fields["jac"] = jacobian(residual)(x)
    return completed(result, x=x, cost=least, success=success, status=status, nfev=count, **fields)


def _whitened(errors: Array, sigma: Any) -> Array:
    if sigma is None or sigma.ndim < 2:
        return errors if sigma is None else errors / sigma
    return linalg.solve_triangular(linalg.cholesky(sigma), errors, lower=True, check_finite=False)


@rule("optimize", always=True)
def curve_fit(f: Any, xdata: Any, ydata: Any, p0: Any = None, sigma: Any = None, **options: Any) -> Any:
    jac, bounds = options.pop("jac", None), options.pop("bounds", None)
    is_concern = is_concerned(xdata, ydata, p0, sigma, bounds)
    if options.get("nan_policy") == "omit":
        raise Unsupported("nan_policy='omit' has no rule")
    if sigma is not None and np.size(sigma) == 1:  # beside a Jacobian, SciPy takes no scalar
        sigma = np.reshape(sigma, ()) * np.ones(np.size(ydata))
    kinds = [each.kind for each in inspect.signature(f).parameters.values()] if p0 is None else []
    size = np.size(p0) if p0 is not None else sum(each <= inspect.Parameter.POSITIONAL_OR_KEYWORD for each in kinds) - 1
    limits, is_array = _limits(bounds, False), isinstance(xdata, (list, tuple, np.ndarray, Tensor))
    start = np.atleast_1d(first_guess(np.ones(max(size, 0)) if p0 is None else p0))
    points = (floats(xdata, np.float64) if is_concern else np.asarray(xdata, float)) if is_array else xdata
    converted = for_derivatives(f)

    def model(p: Any, x: Array) -> Array:
        return passed_on(converted)(x, *p)

    slopes = (lambda p, x: passed_on(jac)(x, *p)) if callable(jac) else jac
    if jac is None and size > 0 and not {"epsfcn", "diff_step", "jac_sparsity", "col_deriv"} & set(options):
        slopes = offered("curve_fit", model, _within(start, limits), (points,), limits and limits[1])

    def fit(f: Any, slopes: Any, xdata: Any, ydata: Any, p0: Any, sigma: Any, bounds: Any, **options: Any) -> Any:
        jac = (lambda _, *p: slopes(np.array(p, float))) if callable(slopes) else slopes
        return optimize.curve_fit(f, xdata, ydata, p0, sigma, bounds=bounds or (-np.inf, np.inf), jac=jac, **options)

    if not is_concern:
        given = (lambda p: np.asarray(slopes(p, points))) if callable(slopes) else slopes
        return fit(f, given, xdata, ydata, p0, sigma, bounds, **options)
    heights, sigma = doubles(ydata), None if sigma is None else doubles(sigma)
    named = {
        "xdata": points if is_array else None,
        "ydata": heights,
        "p0": None if p0 is None else start,
        "sigma": sigma,
    }
    keys = [key for key, x in named.items() if x is not None]

    def solve(model: Any, slopes: Any, *data: Any) -> Any:
        def function(_: Any, *p: Any) -> Any:
            return model(np.array(p, float))

        names = [inspect.Parameter(f"p{i}", inspect.Parameter.POSITIONAL_ONLY) for i in range(size + 1)]
        function.__signature__ = inspect.Signature(names)  # type: ignore[attr-defined]  # it tells how many there are
        given = dict.fromkeys(named) | dict(zip(keys, data, strict=False))
        return fit(function, slopes, bounds=data[len(keys) :], **given, **options)

    function = Callback(model, (points,), start)

    def residual(p: Any) -> Array:
        return _whitened((array(function(p)) - heights).reshape(-1), sigma)

    cost = _cost(residual, options.get("loss", "linear"), options.get("f_scale", 1.0))
    found, (p, covariance) = run_solver(
        solve,
        [function, optional(slopes, (points,), start)],
        [*(named[key] for key in keys), *(limits or ())],
        lambda found: found[:2],
        *(((size,), float), ((size, size), float)),
        in_the_open=options.get("full_output", False),
    )
    p, _ = _minimum("curve_fit", cost, p, array(0.0), limits, np.False_)
    if may_vary(p):
        covariance = _covariance(residual, p, covariance, options)
    if not options.get("full_output"):
        return p, covariance
    report = completed(found[2], p=p, fvec=residual(p))
    return report.pop("p"), covariance, report, *found[3:]


def _covariance(residual: Objective, p: Array, value: Array, options: dict[str, Any]) -> Array:
    if options.get("loss", "linear") != "linear":
        return without_derivative("curve_fit: the covariance under a robust loss", value, p)
    slopes = jacobian(residual)(p)
    lengths = constant(np.linalg.norm(slopes, axis=0))
    lengths = np.where(lengths > 0, lengths, 1)
    inverse = linalg.pinv(np.where(np.isfinite(slopes), slopes / lengths, 0)) / lengths[:, None]
    variance = 1 if options.get("absolute_sigma") else (residual(p) ** 2).sum() / (len(slopes) - p.size)
    return following(value, variance * (inverse @ inverse.T))


@rule("optimize")
def rosen(x: Any) -> Array:
    x = floats(x)
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum(0)
