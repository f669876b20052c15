"""The logarithms of the incomplete gamma and beta functions, with derivatives of any order by every argument.

The tail that lies away from the mode is the density at its start times an integral that is of order 1, whatever the
tail's own size. A derivative of that integral is another with one more factor under it, so one quadrature serves all.
The arguments are float64 tensors.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from eager._core.convert import hold, operand
from eager.primitives import densities
from eager.primitives.elementwise import exp, expm1, log, log1p
from eager.primitives.helpers import select
from eager.primitives.hosted import Elementwise
from eager.primitives.special import digamma

Array = Any

_DEPTH = 45  # the integrand ends at the exponential of minus this
_NODES, _AT_ONCE = 64, 2048


@cache
def _rule() -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) / 2, weights / 2


def _integral(exponent: Callable[..., Array], factor: Callable[..., Array], width: Array, *arguments: Array) -> Array:
    """Of ``factor * exp(exponent)`` over all positive ``u``, their first argument. At 0 they vary over ``width``."""
    nodes, weights = _rule()
    found, columns = np.empty(width.size), [np.broadcast_to(x, width.shape).reshape(-1, 1) for x in (width, *arguments)]
    for start in range(0, width.size, _AT_ONCE):
        first, *own = (x[start : start + _AT_ONCE] for x in columns)
        reach = first
        while (short := (exponent(reach, *own) > -_DEPTH) & (reach > 0) & (reach < np.inf)).any():
            reach = np.where(short, 2 * reach, reach)
        for step in (2**-0.5, 2**-0.25, 2**-0.125):
            reach = np.where(exponent(step * reach, *own) > -_DEPTH, reach, step * reach)
        growth = np.log1p(reach / first)  # the nodes spread out, since a slow tail has its features at the start
        u = first * np.expm1(growth * nodes)
        found[start : start + _AT_ONCE] = (factor(u, *own) * np.exp(exponent(u, *own)) * (u + first) * growth) @ weights
    return found.reshape(width.shape)


def _gamma_integral(i: int, j: int, a: Array, x: Array) -> Array:
    """With ``t = x * exp(sense * u)``, of ``t**a * exp(-t)`` over its value at ``x``."""
    return _integral(
        lambda u, a, x, sense: a * sense * u - x * np.expm1(sense * u),
        lambda u, a, x, sense: (sense * u) ** i * (-np.expm1(sense * u)) ** j,
        np.minimum(1 / (abs(a - x) + np.sqrt(x)), 1),
        *(a, x, np.where(x < a + 1, -1, 1)),
    )


@cache
def _gamma_moment(i: int, j: int) -> Callable[..., Array]:
    """That integral's derivative number ``i`` by ``a`` and number ``j`` by ``x``."""
    by_a, by_x = lambda y, *own: _gamma_moment(i + 1, j)(*own), lambda y, *own: _gamma_moment(i, j + 1)(*own)
    return Elementwise("gamma_tail", partial(_gamma_integral, i, j), by_a, by_x).of


def _beta_integral(i: int, j: int, k: int, a: Array, b: Array, odds: Array) -> Array:
    """With ``t = x * exp(-u)``, of ``t**a * (1 - t)**(b - 1)`` over its value at ``x``, which has these odds."""

    def factor(u: Array, a: Array, b: Array, odds: Array) -> Array:
        fall = -np.expm1(-u)
        return (-u) ** i * np.log1p(odds * fall) ** j * (fall / (1 + odds * fall)) ** k

    speed = abs(a - (b - 1) * odds) + np.sqrt(abs(b - 1) * odds * (1 + odds))

    def exponent(u: Array, a: Array, b: Array, odds: Array) -> Array:
        return (b - 1) * np.log1p(-odds * np.expm1(-u)) - a * u

    return _integral(exponent, factor, 1 / np.maximum(speed, 1 + odds), a, b, odds)


@cache
def _beta_moment(i: int, j: int, k: int) -> Callable[..., Array]:
    def by_odds(y: Array, a: Array, b: Array, odds: Array) -> Array:
        found = (b - (1 + k)) * _beta_moment(i, j, k + 1)(a, b, odds)
        return found + j * _beta_moment(i, j - 1, k + 1)(a, b, odds) if j else found

    by_a, by_b = lambda y, *own: _beta_moment(i + 1, j, k)(*own), lambda y, *own: _beta_moment(i, j + 1, k)(*own)
    return Elementwise("beta_tail", partial(_beta_integral, i, j, k), by_a, by_b, by_odds).of


def on_tensors(density: Callable[..., Any]) -> Callable[..., Array]:
    return lambda *arrays: hold(density(*[operand(x) for x in arrays]))


log_gamma_density, log_beta_density = on_tensors(densities.gamma), on_tensors(densities.beta)


def log_complement(logarithm: Array) -> Array:
    """``log(1 - exp(logarithm))``."""
    near = logarithm > -math.log(2)
    return select(near, log(-expm1(select(near, logarithm, -1))), log1p(-exp(select(near, -1, logarithm))))


def _both(is_lower: Array, tail: Array) -> tuple[Array, Array]:
    other = log_complement(tail)
    return select(is_lower, tail, other), select(is_lower, other, tail)


def log_gamma_tails(a: Array, x: Array) -> tuple[Array, Array]:
    """The logarithms of ``gammainc`` and ``gammaincc``."""
    at_end = (x == 0) | (x == math.inf)
    inner = select(at_end, 1, x)
    tail = log_gamma_density(inner, a) + log(inner * _gamma_moment(0, 0)(a, inner))
    return _both(x < a + 1, select(at_end & (a > 0), -math.inf, tail))


def log_beta_tails(a: Array, b: Array, x: Array, rest: Array) -> tuple[Array, Array]:
    """The logarithms of ``betainc`` and ``betaincc``. ``rest`` is ``1 - x``, with digits of its own."""
    is_lower = x * (b + 1) < rest * (a + 1)
    at_end = (x == 0) | (rest == 0)
    x, rest = select(at_end, 0.5, x), select(at_end, 0.5, rest)

    def ordered(keeps: Array) -> list[Array]:
        return [select(keeps, p, q) for p, q in ((a, b), (b, a), (x, rest), (rest, x))]

    (p, q, start, other), (m, n, small, _) = ordered(is_lower), ordered(x < rest)
    tail = log_beta_density(small, m, n) + log(start * _beta_moment(0, 0, 0)(p, q, start / other))
    return _both(is_lower, select(at_end & (a > 0) & (b > 0), -math.inf, tail))


def gamma_drift(a: Array, x: Array) -> Array:
    """How a quantile ``x`` of the gamma distribution moves with its shape."""
    inner = select(x == 0, 1, x)
    drift = x * (_gamma_moment(0, 0)(a, inner) * (log(inner) - digamma(a)) + _gamma_moment(1, 0)(a, inner))
    return select(x == 0, 0, select(x < a + 1, -drift, drift))
