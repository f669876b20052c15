"""``scipy.optimize``: the roots of functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize

from eager._core.dispatch import in_transform
from eager._core.dtypes import is_inexact
from eager.scipy._callbacks import COUNT, FLAG, Callback, run_solver
from eager.scipy._defaults import offered
from eager.scipy._host import Array, array, constant, doubles
from eager.scipy._implicit import at_root, may_vary, with_root, without_derivative
from eager.scipy._namespace import is_followed_in, rule


def as_tuple(args: Any) -> tuple[Any, ...]:
    return args if isinstance(args, tuple) else (args,)


def optional(function: Any, args: Any, *examples: Any) -> Any:
    """A Callback for an argument that may be a function."""
    return Callback(function, args, *examples) if callable(function) else function


def is_concerned(*arguments: Any) -> bool:
    """Whether a transform may follow a solver's problem."""
    return in_transform() or is_followed_in(*arguments)


def completed(result: Any, **fields: Any) -> Any:
    """SciPy's result with these fields. Its other arrays depend on what they do, so a derivative of one raises."""
    result = optimize.OptimizeResult() if result is None else result
    causes = [x for x in fields.values() if may_vary(x)]
    for key, value in result.items() if causes else ():
        if key not in fields and isinstance(value, (np.ndarray, float)) and is_inexact(np.asarray(value).dtype):
            result[key] = without_derivative(f"the {key} of a solver's result", value, causes[0])
    result.update({key: x for key, x in fields.items() if key not in result or is_inexact(x.dtype)})
    return result


def _first(found: Any) -> Array:
    return array(found[0] if isinstance(found, tuple) else found)


def _of_one_variable(name: str, solve: Callable[..., Any], callbacks: list[Any], data: list[Any]) -> Any:
    """The RootResults that ``solve`` gives."""
    kind = ((), callbacks[0].examples[0].dtype)

    def summary(found: Any) -> Any:
        return (found.root, found.converged, found.iterations, found.function_calls)

    report, (x, converged, iterations, calls) = run_solver(solve, callbacks, data, summary, kind, FLAG, COUNT, COUNT)
    if report is None:
        report = optimize.RootResults.__new__(optimize.RootResults)
        report.update(converged=converged, iterations=iterations, function_calls=calls)
    steps = at_root(name, lambda x: _first(callbacks[0](x[()])).reshape(()), x, ~converged, elementwise=True)[0]
    report.root = with_root(name, x, steps)
    return report


def _bracketing(name: str, f: Any, a: Any, b: Any, args: Any = (), full_output: bool = False, **options: Any) -> Any:
    def solve(f: Any, a: Any, b: Any) -> Any:
        return getattr(optimize, name)(f, a, b, full_output=True, **options)[1]

    report = _of_one_variable(name, solve, [Callback(f, args, np.float64(0))], [a, b])
    return (report.root, report) if full_output else report.root


def _bracketing_rule(name: str) -> None:
    @rule("optimize", name, calls_back=True)
    def solver(f: Any, a: Any, b: Any, args: Any = (), **options: Any) -> Any:
        return _bracketing(name, f, a, b, args, **options)


for _name in ("brentq", "brenth", "bisect", "ridder", "toms748"):
    _bracketing_rule(_name)


def _start(function: Any, x0: Any, args: Any) -> Array:
    """``x0`` in the dtype of the root, which is complex if the function is."""
    x = constant(doubles(x0))
    return x.astype(np.promote_types(x.dtype, _first(Callback(function, args)(x[()])).dtype))[()]


@rule("optimize", calls_back=True)
def newton(
    func: Any, x0: Any, fprime: Any = None, args: Any = (), *, fprime2: Any = None, x1: Any = None, **options: Any
) -> Any:
    start, full_output = _start(func, x0, args), options.pop("full_output", False)
    callbacks = [Callback(func, args, start), optional(fprime, args, start), optional(fprime2, args, start)]

    def solve(f: Any, first: Any, second: Any, x0: Any, x1: Any = None) -> Any:
        found = optimize.newton(f, x0, first, fprime2=second, x1=x1, full_output=True, **options)
        return found if start.size > 1 else found[1]

    data = [start] if x1 is None else [start, x1]
    if start.size == 1:
        report = _of_one_variable("newton", solve, callbacks, data)
        report.root = report.root.reshape(start.shape)[()]
        return (report.root, report) if full_output else report.root
    flags = (start.shape, bool)
    report, (x, converged, flat) = run_solver(solve, callbacks, data, tuple, (start.shape, start.dtype), flags, flags)
    x = with_root("newton", x, at_root("newton", callbacks[0], x, ~converged | flat, elementwise=True)[0])
    if not full_output:
        return x
    return (x, converged, flat) if report is None else report._replace(root=x)


@rule("optimize", calls_back=True)
def root_scalar(f: Any, args: Any = (), **options: Any) -> Any:
    given = {key: array(x) for key in ("bracket", "x0", "x1") if (x := options.pop(key, None)) is not None}
    start = _start(f, given["x0"], args) if "x0" in given and "bracket" not in given else np.float64(0)
    slopes = [optional(options.pop(key, None), args, start) for key in ("fprime", "fprime2")]

    def solve(f: Any, first: Any, second: Any, *data: Any) -> Any:
        return optimize.root_scalar(f, fprime=first, fprime2=second, **dict(zip(given, data, strict=True)), **options)

    return _of_one_variable("root_scalar", solve, [Callback(f, args, start), *slopes], list(given.values()))


def first_guess(x0: Any) -> Any:
    """With no derivative, since the solution does not depend on it."""
    if is_concerned(x0):
        return constant(doubles(x0))
    return (found := np.array(x0)).astype(np.promote_types(found.dtype, np.float64))


def _system_root(name: str, residual: Callable[[Array], Array], x: Array, failed: Any) -> Array:
    def flat(vector: Array) -> Array:
        found = residual(vector.reshape(x.shape)).reshape(-1)
        if found.size != x.size:
            raise TypeError(f"{name}: {found.size} equations in {x.size} unknowns have no root; use least_squares")
        return found

    steps = at_root(name, flat, x.reshape(-1), failed)[0] if may_vary(residual(x)) else [x]
    return with_root(name, x, [each.reshape(x.shape) for each in steps])


@rule("optimize", always=True)
def root(fun: Any, x0: Any, args: Any = (), method: str = "hybr", jac: Any = None, **options: Any) -> Any:
    args, is_minpack = as_tuple(args), method.lower() in ("hybr", "lm")
    start = first_guess(x0).reshape(-1) if is_minpack else first_guess(x0)
    if jac is None and is_minpack and not {"band", "eps", "col_deriv"} & set(options.get("options") or ()):
        jac = offered("root", fun, start, args)
    if not is_concerned(x0, args):
        return optimize.root(fun, start, args, method, jac, **options)
    callbacks = [Callback(fun, args, start), optional(jac, args, start)]
    result, (x, success, status, count) = run_solver(
        lambda fun, jac, x0: optimize.root(fun, x0, (), method, jac, **options),
        callbacks,
        [start],
        lambda found: (found.x, found.success, found.get("status", found.success), found.get("nfev", -1)),
        *((start.shape, start.dtype), FLAG, COUNT, COUNT),
        in_the_open=options.get("callback") is not None,
    )

    def residual(x: Array) -> Array:
        return array(callbacks[0](x)[0] if jac is True else callbacks[0](x))

    remainder = constant(residual(x)) if result is None else array(result.fun)  # it is 0 wherever the problem moves
    x = _system_root("root", residual, x, ~success)
    return completed(result, x=x, fun=remainder, success=success, status=status, nfev=count)


@rule("optimize", always=True)
def fsolve(func: Any, x0: Any, args: Any = (), fprime: Any = None, full_output: Any = 0, **options: Any) -> Any:
    args, start = as_tuple(args), first_guess(x0).reshape(-1)
    if fprime is None and not any(options.get(key) for key in ("band", "epsfcn", "col_deriv")):
        fprime = offered("fsolve", func, start, args)
    if not is_concerned(x0, args):
        return optimize.fsolve(func, start, args, fprime, full_output, **options)

    def solve(func: Any, fprime: Any, x0: Any) -> Any:
        found = optimize.fsolve(func, x0, (), fprime, True, **options)
        if found[2] != 1 and not full_output:
            optimize.fsolve(func, x0, (), fprime, **options)  # which then warns
        return found

    callbacks = [Callback(func, args, start), optional(fprime, args, start)]

    def summary(found: Any) -> Any:
        return (found[0], found[2], found[1]["nfev"])

    found, (x, status, count) = run_solver(solve, callbacks, [start], summary, (start.shape, float), COUNT, COUNT)
    x = _system_root("fsolve", lambda x: array(callbacks[0](x)), x, status != 1)
    if not full_output:
        return x
    if found is None:
        return x, {"nfev": count, "fvec": constant(array(callbacks[0](x)))}, status, None
    report = completed(found[1], x=x, fvec=array(found[1]["fvec"]))
    return report.pop("x"), report, *found[2:]


@rule("optimize", calls_back=True)
def fixed_point(func: Any, x0: Any, args: Any = (), **options: Any) -> Array:
    start = _start(func, x0, args)
    callback, solve = Callback(func, args, start), partial(optimize.fixed_point, **options)
    _, (x,) = run_solver(solve, [callback], [start], lambda found: [found], (start.shape, start.dtype))
    return _system_root("fixed_point", lambda x: array(callback(x[()])) - x, x, np.False_)[()]
