"""``scipy.integrate``: the integrals of functions."""

from typing import Any

import numpy as np
from scipy import integrate, special

from eager._core.trees import leaves
from eager.numpy._registry import Unsupported
from eager.scipy import _sensitivities
from eager.scipy._callbacks import FLAG, ONE, Callback, run_solver
from eager.scipy._host import Array, array, constant, doubles, numbers
from eager.scipy._implicit import (
    change_of,
    exact_to,
    following,
    may_vary,
    order,
    refusing,
    unless_failed,
    without_derivative,
)
from eager.scipy._namespace import rule
from eager.transforms.calling.state import passed_on


def _beyond(function: Callback, limit: Array) -> Array:
    """The integral from where the limit is to where it moves. Gauss's n points make 2 n derivatives exact."""
    nodes, weights = special.roots_sh_legendre(count := (order(limit) + 1) // 2)
    change = change_of(np.where(np.isfinite(limit), limit, 0))
    start = np.where(np.isfinite(limit), constant(limit), 0.5)
    heights = [array(function((start + x * change)[()])).reshape(()) for x in nodes]
    return exact_to("quad", change_of(change * sum(map(np.multiply, weights, heights))), 2 * count)


@rule("integrate", calls_back=True)
def quad(func: Any, a: Any, b: Any, args: Any = (), full_output: Any = 0, **options: Any) -> Any:
    if not callable(func):
        raise Unsupported("a LowLevelCallable has no derivative")
    if options.pop("complex_func", False):
        parts = [lambda *given, part=part: part(passed_on(func)(*given)) for part in (np.real, np.imag)]
        real, imag = (quad(each, a, b, args, full_output, **options) for each in parts)
        report = [{"real": real[2:], "imag": imag[2:]}] if full_output else []
        return real[0] + 1j * imag[0], real[1] + 1j * imag[1], *report
    low, high, function = doubles(a).reshape(()), doubles(b).reshape(()), Callback(func, args, np.float64(0))
    weighted = [low, high, options.get("wvar")] if options.get("weight") else []
    options = {"epsabs": 1.49e-8, "epsrel": 1.49e-8} | {key: numbers(x) for key, x in options.items()}

    def solve(function: Any, low: Any, high: Any) -> Any:
        found = integrate.quad(function, low, high, (), True, **options)
        if len(found) > 3 and not full_output:
            integrate.quad(function, low, high, **options)  # which then warns
        return found

    def summary(found: Any) -> Any:
        return (*found[:2], len(found) > 3)

    result, (value, error, failed) = run_solver(
        solve, [function], [low, high], summary, ONE, ONE, FLAG, in_the_open=full_output
    )
    advice = "quad: with a weight, the limits and wvar have no derivative; put the weight in the function"
    changes = [refusing(change_of(x.sum()), True, TypeError, advice) for x in leaves(weighted) if may_vary(x)]
    changes += [sign * _beyond(function, x) for sign, x in ((-1, low), (1, high)) if may_vary(x) and not weighted]
    if order() and (function.closes_over_tracked or may_vary(*function.closed()[1])):
        pure, parameters = function.wholly_closed("quad")
        ends = low, np.where(failed, low, high), value
        changes.append(_sensitivities.change(_sensitivities.Integral, "quad", pure, (), options, *ends, *parameters))
    if changes:
        value = following(value, function.minding_jumps("quad", unless_failed("quad", sum(changes), failed)))
        error = without_derivative("quad: its estimate of the error", error, value)
    return (value, error, *result[2:]) if full_output else (value, error)


@rule("integrate", calls_back=True)
def dblquad(func: Any, a: Any, b: Any, gfun: Any, hfun: Any, args: Any = (), **options: Any) -> Any:
    def across(x: Any, *args: Any) -> Array:
        low, high = (passed_on(each)(x) if callable(each) else each for each in (gfun, hfun))
        return quad(func, low, high, (x, *args), **options)[0]

    return quad(across, a, b, tuple(args), **options)


@rule("integrate", calls_back=True)
def fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: int = 5) -> tuple[Array, None]:
    nodes, weights = special.roots_sh_legendre(n)
    return (b - a) * (weights * array(passed_on(func)(array(a + (b - a) * nodes), *args))).sum(-1), None
