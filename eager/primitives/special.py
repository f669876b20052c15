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
from eager._kernels.slopes import Sloped
from eager._kernels.special import LOOPS
from eager.primitives.elementwise import equal, exp, less, log, log1p, logical_and
from eager.primitives.families import Kind, promoted, refusal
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


# What stands in for a ufunc on complex numbers: SciPy's of the same name, or a function of arrays.
_COMPLEX: dict[str, Callable[..., None] | None] = {
    **dict.fromkeys(["digamma", "erf", "erfc", "erfcx", "gamma", "log_ndtr", "ndtr", "xlog1py", "xlogy"]),
    "normal_hazard": _complex_hazard,
    "hazard_tail": _complex_tail,
}


def _resolve(name: str, kinds: tuple[Kind, ...]) -> tuple[InnerLoop, np.dtype[Any]]:
    dtype = promoted(kinds)
    if dtype.kind == "c":
        if name not in _COMPLEX:
            raise refusal(name, kinds)
        ufunc: Any = _COMPLEX[name] or _from_scipy(name)
        return ufunc_loop(ufunc, (dtype,) * (len(kinds) + 1)), dtype
    single, double = LOOPS[name]
    return (single, dtype) if dtype.kind == "f" and dtype.itemsize < 8 else (double, np.dtype(np.float64))


def _row(name: str, summary: str, *slopes: Callable[..., Any] | None) -> Function:
    function = Function(Sloped(name, len(slopes), partial(_resolve, name), slopes))
    function.__module__, function.__doc__ = "eager.special", summary
    return function


def _over(a: Value, b: Value) -> Value:
    """``a / b``, with 0 for 0 / 0."""
    return a / select(logical_and(equal(a, 0), equal(b, 0)), 1, b)


# Rows that their own slope, or an earlier row's, uses.
digamma: Function
expit: Function
hazard_tail: Function
polygamma: Function

# Logistic functions and entropies
expit = _row("expit", "The logistic function ``1 / (1 + exp(-x))``.", lambda y, x: y * expit(-x))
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
betaln = _row(
    "betaln",
    "``gammaln(x1) + gammaln(x2) - gammaln(x1 + x2)``, accurate also where one argument is large.",
    lambda y, a, b: digamma(a) - digamma(a + b),
    lambda y, a, b: digamma(b) - digamma(a + b),
)

# The normal distribution. Its hazard is z + t(1), where t(n) = n / (z + t(n + 1)). Slopes that are written in these
# terms do not subtract nearly equal numbers far out in the tail.
hazard_tail = _row("hazard_tail", "``t(x1)`` at ``x2``.", None, lambda y, n, z: y * (y - hazard_tail(n + 1, z)))
normal_hazard = _row("normal_hazard", "The density over ``ndtr(-x)``.", lambda y, z: scale(y, hazard_tail(1, z)))
erf = _row("erf", "The error function.", lambda y, x: (2 / _ROOT_PI) * exp(-(x * x)))
erfc = _row("erfc", "``1 - erf(x)``, accurate for large ``x``.", lambda y, x: (-2 / _ROOT_PI) * exp(-(x * x)))
erfcx = _row("erfcx", "``exp(x**2) * erfc(x)``.", lambda y, x: -_ROOT_2 * y * hazard_tail(1, _ROOT_2 * x))
erfinv = _row("erfinv", "The inverse of ``erf``.", lambda y, x: (_ROOT_PI / 2) * exp(y * y))
ndtr = _row("ndtr", "The standard normal distribution function.", lambda y, x: exp(-0.5 * x * x) / _ROOT_2PI)
log_ndtr = _row("log_ndtr", "``log(ndtr(x))``, accurate in both tails.", lambda y, x: normal_hazard(-x))
ndtri = _row("ndtri", "The inverse of ``ndtr``.", lambda y, x: _ROOT_2PI * exp(0.5 * y * y))
