"""Log-densities in standard form, whose large terms are cancelled by hand in the value and in each slope.

The operands have one real dtype, lie in the support, and are valid or NaN. Where a formula has two branches, each gets
a harmless filler for the other's elements, so that neither makes a NaN.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from eager._core.dispatch import recorder
from eager._core.host import concrete, peek
from eager._core.value import Value
from eager.primitives.elementwise import abs as magnitude
from eager.primitives.elementwise import (
    copysign,
    equal,
    greater,
    greater_equal,
    isnan,
    less,
    log,
    log1p,
    logical_and,
    logical_or,
    minimum,
    sqrt,
)
from eager.primitives.helpers import Identity, scale, select, stop
from eager.primitives.ranges import innermost
from eager.primitives.special import betaln, digamma, gammaln, xlog1py, xlogy

_Formula = Callable[..., Value]

LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)

_LARGE = 10  # from here on, the series below reach double precision
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510, 43867 / 798, -174611 / 330)
_DIGAMMA = [number / (2 * k) for k, number in enumerate(_BERNOULLI, 1)]
_STIRLING = [number / (2 * k - 1) for k, number in enumerate(_DIGAMMA[:8], 1)]
_STUDENT_SLOPE = [number * (4**k - 1) for k, number in enumerate(_DIGAMMA, 1)]
_STUDENT = [number / (2 * k - 1) for k, number in enumerate(_STUDENT_SLOPE[:8], 1)]
_ATANH = [1 / k for k in range(3, 21, 2)]


class _WithSlopes(Identity):
    """Gives its first operand, as a function of the others that has these slopes."""

    def __init__(self, name: str, slopes: Sequence[_Formula | None]) -> None:
        super().__init__(name)
        self.slopes = (None, *slopes)

    def axes(self, operands: list[Value], params: None) -> tuple[tuple[str, ...], str]:
        return ("",) * len(operands), ""

    def _terms(self, operands: list[Value], factors: list[Any]) -> list[Any]:
        pairs = zip(self.slopes, factors, strict=True)
        return [None if slope is None or each is None else scale(each, slope(*operands[1:])) for slope, each in pairs]

    def jvp(self, operands: list[Value], result: Value, tangents: list[Any], params: None) -> Any:
        terms = [each for each in self._terms(operands, tangents) if each is not None]
        return sum(terms[1:], terms[0]) if terms else None

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], params: None) -> list[Any]:
        return self._terms(operands, [cotangent if each else None for each in wanted])


def _with_slopes(*slopes: _Formula | None) -> Callable[[_Formula], _Formula]:
    """Makes a formula give only the value. The slope for each operand is a formula of its own."""

    def decorate(formula: _Formula) -> _Formula:
        primitive = _WithSlopes(formula.__name__.lstrip("_"), slopes)
        return lambda *operands: primitive(formula(*map(stop, operands)), *operands)

    return decorate


def _either(flags: Value, if_set: Callable[[], Value], otherwise: Callable[[], Value]) -> Value:
    """``select``, for branches of one shape. Where the flags are at hand, it spares a branch that no element takes."""
    beneath = innermost(flags)
    if not (beneath.level or beneath.device or recorder()):
        known = peek(concrete(beneath))
        if not known.any():
            return otherwise()
        if known.all():
            return if_set()
    return select(flags, if_set(), otherwise())


def _even_series(coefficients: Sequence[float], x: Value) -> Value:
    square = x * x
    found = coefficients[-1] * square
    for each in coefficients[-2:0:-1]:
        found = (found + each) * square
    return found + coefficients[0]


def _stirling_rest(x: Value) -> Value:
    """What Stirling's formula lacks of ``gammaln(x)``, for large ``x``."""
    return _even_series(_STIRLING, 1 / x) / x


def _digamma_rest(x: Value) -> Value:
    """``log(x) - 1 / (2 x) - digamma(x)``, for large ``x``."""
    return _even_series(_DIGAMMA, 1 / x) / x / x


def _large(x: Value) -> tuple[Value, Value]:
    """Where ``x`` is large, and ``x`` with a large filler elsewhere."""
    large = greater_equal(x, _LARGE)
    return large, select(large, x, _LARGE)


def _log1p_shortfall(u: Value) -> tuple[Value, Value]:
    """Where ``u`` is small, and there ``u - log1p(u)``, from the series of ``log1p(u) = 2 atanh(u / (2 + u))``."""
    small = less(magnitude(u), 0.25)
    u = select(small, u, 0)
    v = u / (2 + u)
    return small, v * (u - 2 * v * v * _even_series(_ATANH, v))


@_with_slopes(lambda a, b, gap: 1 / a, lambda a, b, gap: -1 / b, None)
def _log_ratio(a: Value, b: Value, gap: Value) -> Value:
    """``log(a / b)``, given ``a - b`` more accurately than the rounded operands may tell it."""
    growth = magnitude(gap) / minimum(a, b)
    return _either(less(growth, math.inf), lambda: copysign(log1p(growth), gap), lambda: log(a) - log(b))


def _deviance(k: Value, mean: Value, gap: Value) -> Value:
    """``k log(k / mean) + gap``, where ``gap`` is ``mean - k``."""
    near, shortfall = _log1p_shortfall(gap / k)
    return select(near, k * shortfall, gap - k * _log_ratio(mean, k, gap))


def _over(a: Value, b: Value) -> Value:
    """``a / b``, as the slope of ``xlogy(a, b)``: 0 for 0 / 0."""
    return a / select(logical_and(equal(a, 0), equal(b, 0)), 1, b)


# Poisson's and the gamma distribution, which are one function: k log(x) - x - gammaln(k + 1)


@_with_slopes(lambda k, x, gap: 1 / x, lambda k, x, gap: -_over(_over(k, x), x), None)
def _excess(k: Value, x: Value, gap: Value) -> Value:
    """``k / x - 1``, where ``gap`` is ``x - k``."""
    vanishes = logical_or(equal(k, 0), equal(x, math.inf))
    return select(vanishes, -1, -gap / select(vanishes, 1, x))


def _power_law(k: Value, successor: Value, x: Value, gap: Value) -> Value:
    large, n = _large(k)

    def saddle() -> Value:
        return -_deviance(n, x, select(large, gap, x - n)) - (_stirling_rest(n) + (0.5 * log(n) + LOG_ROOT_2PI))

    return _either(large, saddle, lambda: xlogy(select(large, 0, k), x) - gammaln(select(large, 1, successor)) - x)


def _log_less_digamma(x: Value, a: Value, shift: int) -> Value:
    """``log(x) - digamma(a + shift)``, for a shift of 0 or 1."""
    large, n = _large(a)
    return _either(
        large,
        lambda: _log_ratio(x, n, x - n) + ((0.5 - shift) / n + _digamma_rest(n)),
        lambda: log(x) - digamma(a + shift),
    )


@_with_slopes(lambda k, mean: _log_less_digamma(mean, k, 1), lambda k, mean: _excess(k, mean, mean - k))
def poisson(k: Value, mean: Value) -> Value:
    return _power_law(k, k + 1, mean, mean - k)


def _beyond_mode(x: Value, a: Value) -> Value:
    """``x - (a - 1)``, with the subtraction that may cancel done on exact operands."""
    return select(greater(a, 2), (x - a) + 1, x - (a - 1))


@_with_slopes(lambda x, a: _excess(a - 1, x, _beyond_mode(x, a)), lambda x, a: _log_less_digamma(x, a, 0))
def gamma(x: Value, a: Value) -> Value:
    return _power_law(a - 1, a, x, _beyond_mode(x, a))


# The beta distribution


def _beyond_mean(x: Value, a: Value, b: Value) -> Value:
    """``(a + b) x - a``."""
    return b * x - a * (1 - x)


def _beta_by_shape(logarithm: Value, a: Value, b: Value, gap: Value) -> Value:
    """``log(x) + digamma(a + b) - digamma(a)``, given that logarithm and ``(a + b) x - a``."""
    large, n = _large(a)

    def by_series() -> Value:
        near = logical_and(large, less(magnitude(gap), 0.5 * n))
        leading = select(near, log1p(select(near, gap, 0) / n), logarithm + log1p(b / n))
        return leading + (0.5 * (b / (n + b)) / n + (_digamma_rest(n) - _digamma_rest(n + b)))

    return _either(large, by_series, lambda: logarithm + (digamma(a + b) - digamma(a)))


def _beta_by_point(x: Value, a: Value, b: Value) -> Value:
    large = greater(minimum(a, b), _LARGE)
    inner, outer = select(large, x, 0.5), select(large, 0.5, x)
    return _either(
        large,
        lambda: ((2 * inner - 1) - _beyond_mean(inner, a, b)) / (inner * (1 - inner)),
        lambda: _over(a - 1, outer) - _over(b - 1, 1 - outer),
    )


@_with_slopes(
    _beta_by_point,
    lambda x, a, b: _beta_by_shape(log(x), a, b, _beyond_mean(x, a, b)),
    lambda x, a, b: _beta_by_shape(log1p(-x), b, a, -_beyond_mean(x, a, b)),
)
def beta(x: Value, a: Value, b: Value) -> Value:
    large = greater(minimum(a, b), _LARGE)

    def saddle() -> Value:
        inside = logical_and(greater(x, 0), less(x, 1))
        z, p, q = select(inside, x, 0.5), select(large, a, _LARGE), select(large, b, _LARGE)
        n, gap = p + q, _beyond_mean(z, p, q)
        constant = 0.5 * log(p * (q / n)) - LOG_ROOT_2PI + (_stirling_rest(n) - _stirling_rest(p) - _stirling_rest(q))
        found = (constant - log(z * (1 - z))) - (_deviance(p, n * z, gap) + _deviance(q, n * (1 - z), -gap))
        return select(inside, found, select(isnan(x), x, -math.inf))

    return _either(large, saddle, lambda: xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b))


# Student's t distribution, with finitely many degrees of freedom


def _student_peak_slope(n: Value) -> Value:
    # Each step of 2 towards the series' range adds a positive term, where digamma's difference would cancel.
    far = n + 2 * _LARGE
    found = _even_series(_STUDENT_SLOPE, 1 / far) / far / far
    for step in reversed(range(0, 2 * _LARGE, 2)):
        found = found + 1 / ((n + step) * (n + (step + 1)) * (n + (step + 2)))
    return found


@_with_slopes(_student_peak_slope)
def student_peak(n: Value) -> Value:
    """The log-density at 0."""
    large, half = _large(0.5 * n)
    return -_either(
        large,
        lambda: _even_series(_STUDENT, 0.5 / half) * (0.5 / half) + LOG_ROOT_2PI,
        lambda: betaln(0.5 * n, 0.5) + 0.5 * log(n),
    )


def _tail_and_body(x: Value, n: Value) -> tuple[Value, Value, Value]:
    """Where ``x`` is so far out that its square might overflow, and ``x`` with fillers for each of the two cases."""
    far = greater(magnitude(x), sqrt(n))
    return far, select(far, x, 1), select(far, 0, x)


def _log_growth(x: Value, n: Value) -> Value:
    """``log1p(x**2 / n)``."""
    growth = x / n * x
    overflows = equal(growth, math.inf)
    return _either(
        overflows,
        lambda: 2 * log(magnitude(select(overflows, x, 1))) - log(n),
        lambda: log1p(select(overflows, 0, growth)),
    )


def _student_by_point(x: Value, n: Value) -> Value:
    far, tail, body = _tail_and_body(x, n)
    return -select(far, (n + 1) / (tail + n / tail), body * ((n + 1) / (n + body * body)))


def _student_by_freedom(x: Value, n: Value) -> Value:
    far, tail, body = _tail_and_body(x, n)
    share = select(far, 1 / (1 + n / tail / tail), body * body / (n + body * body))
    near, shortfall = _log1p_shortfall(-share)
    return 0.5 * (share / n - select(near, shortfall, _log_growth(x, n) - share))


@_with_slopes(_student_by_point, _student_by_freedom)
def student_fall(x: Value, n: Value) -> Value:
    """The log-density less that at 0."""
    return -0.5 * (n + 1) * _log_growth(x, n)
