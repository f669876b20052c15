"""The table of special functions. A row is a name in ``opencl/special.cl`` and a slope for each operand."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.functions import Function
from eager._core.loops import InnerLoop, ufunc_loop
from eager._core.value import Value
from eager.primitives import helpers
from eager.primitives.elementwise import equal, less, log, log1p, logical_and
from eager.primitives.families import Slope, shared_pointwise
from eager.primitives.helpers import scale, select

_ROOT_2, _ROOT_PI, _ROOT_2PI = math.sqrt(2), math.sqrt(math.pi), math.sqrt(2 * math.pi)


def _from_scipy(name: str) -> Any:
    try:
        return getattr(import_module("scipy.special"), name)
    except ImportError as error:
        raise ImportError(f"{name} of complex numbers needs SciPy; install it, or pass real numbers") from error


def _complex_hazard(z: NDArray[Any], out: NDArray[Any]) -> None:
    out[...] = (2 / _ROOT_2PI) / _from_scipy("erfcx")(z / _ROOT_2)


def _complex_tail(order: NDArray[Any], z: NDArray[Any], out: NDArray[Any]) -> None:
    tail = np.empty_like(out)
    _complex_hazard(z, tail)
    for k in range(int(order.real.max(initial=0))):
        tail = (k / tail if k else tail) - z
    out[...] = tail


def _complex_exp_of_square(c: NDArray[Any], z: NDArray[Any], out: NDArray[Any]) -> None:
    np.exp(c * z * z, out)


# What stands in for a ufunc on complex numbers: SciPy's of the same name, or a function of arrays.
_COMPLEX: dict[str, Callable[..., None] | None] = {
    **dict.fromkeys(["digamma", "erf", "erfc", "erfcx", "gamma", "log_ndtr", "ndtr", "xlog1py", "xlogy"]),
    "normal_hazard": _complex_hazard,
    "hazard_tail": _complex_tail,
    "exp_of_square": _complex_exp_of_square,
}


def _complex_loop(name: str, arity: int, dtype: np.dtype[Any]) -> InnerLoop:
    ufunc: Any = _COMPLEX[name] or _from_scipy(name)
    return ufunc_loop(ufunc, (dtype,) * (arity + 1))


def _described(function: Function, summary: str) -> Function:
    function.__module__, function.__doc__ = "eager.special", summary
    return function


def _row(name: str, summary: str, *slopes: Slope) -> Function:
    on_complex = partial(_complex_loop, name, len(slopes)) if name in _COMPLEX else None
    return _described(shared_pointwise(name, *slopes, on_complex=on_complex), summary)


def _over(a: Value, b: Value) -> Value:
    """``a / b``, with 0 for 0 / 0."""
    return a / select(logical_and(equal(a, 0), equal(b, 0)), 1, b)


# Rows that their own slope, or an earlier row's, uses.
digamma: Function
hazard_tail: Function
polygamma: Function

# Logistic functions and entropies
expit = _described(helpers.expit, "The logistic function ``1 / (1 + exp(-x))``.")
log_expit = _row("log_expit", "``log(expit(x))``, accurate in both tails.", lambda y, x: expit(-x))
logit = _row("logit", "``log(x / (1 - x))``, the inverse of ``expit``.", lambda y, x: 1 / (x * (1 - x)))
entr = _row("entr", "``-x * log(x)``: 0 at 0, and ``-inf`` below.", lambda y, x: select(less(x, 0), 0, -1 - log(x)))
xlogy = _row("xlogy", "``x1 * log(x2)``, and 0 where ``x1`` is 0.", lambda y, a, b: log(b), lambda y, a, b: _over(a, b))
xlog1py = _row(
    "xlog1py", "``x1 * log1p(x2)``, and 0 where ``x1`` is 0.", lambda y, a, b: log1p(b), lambda y, a, b: _over(a, 1 + b)
)

# The gamma function and its kin
gamma = _row("gamma", "The gamma function.", lambda y, x: y * digamma(x))
gammaln = _row("gammaln", "``log(abs(gamma(x)))``, without overflow.", lambda y, x: digamma(x))
digamma = _row("digamma", "The derivative of ``gammaln``.", lambda y, x: polygamma(1, x))
polygamma = _row(
    "polygamma", "Derivative number ``x1`` of ``digamma``, at ``x2``.", None, lambda y, n, x: polygamma(n + 1, x)
)
digamma_rise = _row(
    "digamma_rise",
    "``digamma(x1 + x2) - digamma(x1)``, accurate also where ``x2`` is much the smaller.",
    lambda y, a, b: polygamma(1, a + b) - polygamma(1, a),
    lambda y, a, b: polygamma(1, a + b),
)
betaln = _row(
    "betaln",
    "``gammaln(x1) + gammaln(x2) - gammaln(x1 + x2)``, accurate also where one argument is large.",
    lambda y, a, b: -digamma_rise(a, b),
    lambda y, a, b: -digamma_rise(b, a),
)

# The normal distribution. Its hazard is z + t(1), where t(n) = n / (z + t(n + 1)). Slopes that are written in these
# terms do not subtract nearly equal numbers far out in the tail.
hazard_tail = _row("hazard_tail", "``t(x1)`` at ``x2``.", None, lambda y, n, z: y * (y - hazard_tail(n + 1, z)))
normal_hazard = _row("normal_hazard", "The density over ``ndtr(-x)``.", lambda y, z: scale(y, hazard_tail(1, z)))
exp_of_square = _row(
    "exp_of_square", "``exp(x1 * x2**2)``, for a power of two ``x1``.", None, lambda y, c, x: scale(y, 2 * c * x)
)
# Of an inverse function's result and operand. The operand only lends its digits, so the whole slope is the result's.
_erfinv_slope = shared_pointwise("erfinv_slope", lambda slope, y, x: 2 * y * slope, None)
_ndtri_slope = shared_pointwise("ndtri_slope", lambda slope, y, x: y * slope, None)
erf = _row("erf", "The error function.", lambda y, x: (2 / _ROOT_PI) * exp_of_square(-1, x))
erfc = _row("erfc", "``1 - erf(x)``, accurate for large ``x``.", lambda y, x: (-2 / _ROOT_PI) * exp_of_square(-1, x))
erfcx = _row("erfcx", "``exp(x**2) * erfc(x)``.", lambda y, x: -_ROOT_2 * y * hazard_tail(1, _ROOT_2 * x))
erfinv = _row("erfinv", "The inverse of ``erf``.", _erfinv_slope)
ndtr = _row("ndtr", "The standard normal distribution function.", lambda y, x: exp_of_square(-0.5, x) / _ROOT_2PI)
log_ndtr = _row("log_ndtr", "``log(ndtr(x))``, accurate in both tails.", lambda y, x: normal_hazard(-x))
ndtri = _row("ndtri", "The inverse of ``ndtr``.", _ndtri_slope)
