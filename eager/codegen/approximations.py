"""Under ``fast_math``: the common functions as polynomials, which vectorise and need no call.

Each is within 4 units in the last place, and gives infinities and NaN where the exact function does.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from eager._core.loops import InnerLoop
from eager.codegen import scalars as s
from eager.codegen.building import Builder
from eager.codegen.scalars import FLOAT, DType, Scalar, constant

_PI = Fraction("3.14159265358979323846264338327950288419716939937510582")
_LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525")
_LARGEST_ANGLE = 2.0**20  # beyond it, three parts of pi are too few


class _Real:
    """A Scalar with Python's operators."""

    def __init__(self, x: Scalar) -> None:
        self.x, self.dtype = x, x.dtype
        self.whole, self.digits = np.dtype(f"i{x.dtype.itemsize}"), {4: 23, 8: 52}[x.dtype.itemsize]
        self.bias = 2 ** (8 * x.dtype.itemsize - self.digits - 2) - 1

    def _of(self, other: Any) -> Scalar:
        return other.x if isinstance(other, _Real) else constant(other, self.dtype)

    def __add__(self, other: Any) -> "_Real":
        return _Real(s.arithmetic("add", self.x, self._of(other)))

    def __sub__(self, other: Any) -> "_Real":
        return _Real(s.arithmetic("subtract", self.x, self._of(other)))

    def __mul__(self, other: Any) -> "_Real":
        return _Real(s.arithmetic("multiply", self.x, self._of(other)))

    def __truediv__(self, other: Any) -> "_Real":
        return _Real(Scalar("divide", self.dtype, self.x, self._of(other)))

    def __abs__(self) -> "_Real":
        return _Real(Scalar("fabs", self.dtype, self.x))

    def __lt__(self, other: Any) -> Scalar:
        return s.compare("<", self.x, self._of(other))

    def __gt__(self, other: Any) -> Scalar:
        return s.compare(">", self.x, self._of(other))

    def unless(self, flag: Scalar, other: Any) -> "_Real":
        return _Real(s.select(flag, self._of(other), self.x))

    def signed_like(self, other: "_Real") -> "_Real":
        return _Real(Scalar("copysign", self.dtype, self.x, other.x))

    def bits(self, dtype: DType | None = None) -> "_Real":
        return _Real(Scalar("bits", dtype or self.whole, self.x))

    def shifted(self, count: int) -> "_Real":
        return _Real(s.shifted("shift_left" if count > 0 else "shift_right", self.x, self._of(abs(count))))


def _polynomial(x: _Real, coefficients: Sequence[float]) -> _Real:
    found = x * coefficients[-1] + coefficients[-2]
    for each in reversed(coefficients[:-2]):
        found = found * x + each
    return found


def _in_parts(number: Fraction, digits: int, count: int) -> list[float]:
    """Floats that add up to it. All but the last have so few digits that their whole multiples are exact."""
    if count == 1:
        return [float(number)]
    unit = Fraction(2) ** (math.frexp(number)[1] - digits)
    first = number // unit * unit
    return [float(first), *_in_parts(number - first, digits, count - 1)]


def _rounded(x: _Real) -> tuple[_Real, _Real]:
    """The nearest whole number, as a float and as an integer."""
    magic = _Real(constant(1.5 * 2**x.digits, x.dtype))
    return (total := x + magic) - magic, total.bits() - magic.bits()


def _two_to(power: _Real, dtype: DType) -> _Real:
    return (power + int(power.bias)).shifted(power.digits).bits(dtype)


@cache
def _exp_terms(count: int) -> list[float]:
    """Of (exp(x) - 1 - x) / x**2 within ln(2) / 2 of 0, from its series by dropping Chebyshev's highest terms."""
    series = np.polynomial.Polynomial([1 / math.factorial(k) for k in range(2, 18)])
    shortened = series.convert([-0.35, 0.35], np.polynomial.Chebyshev).truncate(count)
    return list(map(float, shortened.convert(kind=np.polynomial.Polynomial).coef))


def _reduced(x: _Real, parts: int) -> tuple[_Real, _Real]:
    """p and n, where exp(x) is (1 + p) * 2**n. With one of the ``parts`` of ln(2), the error grows with n."""
    count, power = _rounded(x * float(1 / _LN2))
    for part in _in_parts(_LN2, x.digits - 11, parts):
        x = x + count * -part
    return _polynomial(x, _exp_terms(10 if x.dtype == FLOAT else 5)) * (x * x) + x, power


def _exp(x: _Real) -> _Real:
    limit = (x.bias + x.digits + 2) * math.log(2)
    p, power = _reduced((above := x.unless(x < -limit, -limit)).unless(above > limit, limit), 2)
    half = power.shifted(-1)  # in two factors, it reaches the subnormal numbers and infinity
    return (p * (first := _two_to(half, x.dtype)) + first) * _two_to(power - half, x.dtype)


def _log(x: _Real) -> _Real:
    is_tiny, root = x < float(np.finfo(x.dtype).tiny), _Real(constant(math.sqrt(0.5), x.dtype))
    bits = x.unless(is_tiny, x * 2.0**x.digits).bits()
    power = (bits - root.bits()).shifted(-x.digits)
    f = (bits - power.shifted(x.digits)).bits(x.dtype) - 1
    power = power.unless(is_tiny, power - x.digits)
    count, ratio = _Real(s.converted(s.converted(power.x, np.dtype(np.int32)), x.dtype)), f / (f + 2)
    series = _polynomial(ratio * ratio, [2 / k for k in range(3, 23 if x.dtype == FLOAT else 11, 2)]) * (ratio * ratio)
    high, low = _in_parts(_LN2, x.digits - 11, 2)
    found = count * high + (f + (ratio * (series - f) + count * low))
    found = found.unless(s.negation(x < math.inf), x).unless(s.compare("==", x.x, constant(0, x.dtype)), -math.inf)
    return found.unless(x < 0, math.nan)


def _tanh(x: _Real) -> _Real:
    p, power = _reduced(abs(x).unless(abs(x) > 20, 20) * 2, 1)
    less_one = p * (scale := _two_to(power, x.dtype)) + (scale - 1)
    return (less_one / (less_one + 2)).signed_like(x)


def _sine(x: _Real, half_turns: float) -> _Real:
    """sin(x + half_turns * pi), for a moderate x. It is computed in doubles."""
    angle = _Real(s.converted(x.x, FLOAT))
    count, whole = _rounded(angle * float(1 / _PI) + half_turns)
    count = count - half_turns if half_turns else count
    for part in _in_parts(_PI, 32, 3 if x.dtype == FLOAT else 2):
        angle = angle - count * part
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11 if x.dtype == FLOAT else 7)]
    found = (angle * _polynomial(angle * angle, terms)).bits()
    return _Real(s.converted(_Real(s.bitwise("xor", found.x, whole.shifted(63).x)).bits(FLOAT).x, x.dtype))


def _periodic(half_turns: float) -> Callable[..., Scalar]:
    def function(builder: Builder, loop: InnerLoop, x: Scalar) -> Scalar:
        is_far = abs(_Real(x)) > _LARGEST_ANGLE
        return s.select(is_far, builder.apply(loop, [x], is_far), _sine(_Real(x), half_turns).x)  # type: ignore[arg-type]

    return function


@cache
def _erfc_terms(degree: int) -> list[float]:
    """erfc(x) * exp(x * x) from 1 to 6, as a polynomial in (13 * x - 33) / (5 * x + 15), which goes from -1 to 1."""
    scaled = np.vectorize(lambda t: math.erfc(x := (33 + 15 * t) / (13 - 5 * t)) * math.exp(x * x))
    places = np.cos(np.linspace(0, math.pi, 400))  # many, so that their errors cancel
    return np.polynomial.chebyshev.cheb2poly(np.polynomial.chebyshev.chebfit(places, scaled(places), degree)).tolist()


def _erf(x: _Real) -> _Real:
    count, degree = (18, 21) if x.dtype == FLOAT else (10, 6)
    terms = [(-1) ** k * 2 / math.sqrt(math.pi) / math.factorial(k) / (2 * k + 1) for k in range(count)]
    size = abs(x).unless(abs(x) > 6, 6)
    tail = _exp(size * size * -1) * _polynomial((size * 13 - 33) / (size * 5 + 15), _erfc_terms(degree))
    return (tail * -1 + 1).signed_like(x).unless(size < 1, x * _polynomial(x * x, terms))


def _plain(f: Callable[[_Real], _Real]) -> Callable[..., Scalar]:
    return lambda builder, loop, x: f(_Real(x)).x


_FUNCTIONS = {
    "exp": _plain(_exp),
    "log": _plain(_log),
    "tanh": _plain(_tanh),
    "erf": _plain(_erf),
    "sin": _periodic(0),
    "cos": _periodic(0.5),
}
# By a row's name and dtype: a function of the Builder, the row's own loop and the operand.
TABLE = {(name, np.dtype(dtype)): f for name, f in _FUNCTIONS.items() for dtype in (np.float32, np.float64)}
