"""The elementwise table. A row is a NumPy ufunc, a slope for each operand and a C expression; the rest is derived.

A slope takes the result ``y`` and the operands. For complex values it is the holomorphic derivative, or,
where the result is real, the factor whose product with a tangent has the derivative as its real part.
A pair of slopes is one for real results and one for complex results. docs/accuracy.md says how exact a slope must be.
"""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from eager._core.dtypes import is_complex
from eager._core.functions import Function
from eager._core.value import Value
from eager._kernels.arithmetic import DIRECTION_LOOPS
from eager._kernels.slopes import Antilinear, Sloped
from eager.primitives.families import own_pointwise, pointwise, shared_pointwise
from eager.primitives.helpers import expit as _expit
from eager.primitives.helpers import quotient as _quotient
from eager.primitives.helpers import scale as _scale
from eager.primitives.helpers import share as _share
from eager.primitives.helpers import turned as _turned

_LN2 = math.log(2)

# Rows that an earlier row's slope uses.
conj: Function
cos: Function
cosh: Function
log: Function
rint: Function
_direction: Function


class _Sign(Sloped):
    """Flat on real numbers. On complex ones only the part of a change that turns ``x`` counts."""

    saves_result = True

    def jvp(self, operands: list[Value], result: Value, tangents: list[Any], params: Any) -> Value | None:
        if not is_complex(result.dtype):
            return None
        return _scale(tangents[0] * abs(result) - result * result * conj(tangents[0]), 0.5 / abs(operands[0]))

    def vjp(
        self, operands: list[Value], result: Value, cotangent: Value, wanted: list[bool], params: Any
    ) -> list[Value | None]:
        return [self.jvp(operands, result, [cotangent], params)]


def _over_squares(a: Value, b: Value) -> Value:
    """``a / (a*a + b*b)``, in units that keep the squares from overflowing."""
    unit = maximum(abs(a), abs(b))
    u, v = _quotient(a, unit), _quotient(b, unit)
    return _quotient(_quotient(u, u * u + v * v), unit)


def _plus_one(z: Value) -> Value:
    """``z + 1``, in which an imaginary part of -0 stays so, and with it the side of a branch cut."""
    return z - -1


def _complex_asin_slope(y: Value, z: Value) -> Value:
    return 1 / sqrt(-(z - 1)) / sqrt(_plus_one(z))


def _complex_atanh_slope(y: Value, z: Value) -> Value:
    return 1 / (1 - z) / (1 + z)


_asinh_slope = shared_pointwise("asinh_slope", lambda y, x: -_scale(x, y) * y * y)


# Arithmetic
add = pointwise(np.add, 1, 1, c="a + b")
subtract = pointwise(np.subtract, 1, -1, c="a - b")
multiply = pointwise(np.multiply, lambda y, a, b: b, lambda y, a, b: a, c="a * b")
divide = pointwise(np.divide, lambda y, a, b: 1 / b, lambda y, a, b: y / -b, c="a / b")
floor_divide = pointwise(np.floor_divide)
remainder = pointwise(np.remainder, 1, lambda y, a, b: -floor_divide(a, b))
fmod = pointwise(np.fmod, 1, lambda y, a, b: rint((y - a) / b))
pow = pointwise(np.power, lambda y, a, b: _scale(b, a ** (b - 1)), lambda y, a, b: _scale(y, log(a)), name="pow")
negative = pointwise(np.negative, -1, c="-x")
positive = pointwise(np.positive, 1, c="x")
reciprocal = pointwise(np.reciprocal, lambda y, x: -(y * y), c="1 / x")
square = pointwise(np.square, lambda y, x: 2 * x, c="x * x")
sqrt = pointwise(np.sqrt, lambda y, x: 0.5 / y)
cbrt = pointwise(np.cbrt, lambda y, x: (1 / 3) / (y * y))
hypot = pointwise(np.hypot, lambda y, a, b: _quotient(a, y), lambda y, a, b: _quotient(b, y))

# Signs and parts
abs = pointwise(np.absolute, lambda y, x: conj(_direction(x)), name="abs", c="fabs(x)")
conj = pointwise(np.conjugate, 1, name="conj", family=Antilinear, c="x")
copysign = pointwise(np.copysign, lambda y, a, b: _direction(a) * _direction(y), None)
nextafter = pointwise(np.nextafter, 1, None)
signbit = pointwise(np.signbit)
sign = pointwise(np.sign, 0, family=_Sign, c="x > 0 ? 1 : x < 0 ? -1 : x == 0 ? 0 : x")
# For slopes, which need not have the last bit of NumPy's slow loops.
_direction = own_pointwise("direction", DIRECTION_LOOPS, 0, family=_Sign, c="x > 0 ? 1 : x < 0 ? -1 : x")

# Extremes
maximum = pointwise(
    np.maximum, lambda y, a, b: _share(a, b), lambda y, a, b: 1 - _share(a, b), c="a >= b || a != a ? a : b"
)
minimum = pointwise(
    np.minimum, lambda y, a, b: _share(-a, -b), lambda y, a, b: 1 - _share(-a, -b), c="a <= b || a != a ? a : b"
)

# Exponentials
exp = pointwise(np.exp, lambda y, x: y)
exp2 = pointwise(np.exp2, lambda y, x: y * _LN2)
expm1 = pointwise(np.expm1, lambda y, x: exp(x))
log = pointwise(np.log, lambda y, x: 1 / x)
log2 = pointwise(np.log2, lambda y, x: (1 / _LN2) / x)
log10 = pointwise(np.log10, lambda y, x: (1 / math.log(10)) / x)
log1p = pointwise(np.log1p, lambda y, x: 1 / (1 + x))
logaddexp = pointwise(np.logaddexp, lambda y, a, b: _expit(a - b), lambda y, a, b: _expit(b - a))
logaddexp2 = pointwise(np.logaddexp2, lambda y, a, b: 1 / (1 + exp2(b - a)), lambda y, a, b: 1 / (1 + exp2(a - b)))

# Trigonometry
sin = pointwise(np.sin, lambda y, x: cos(x))
cos = pointwise(np.cos, lambda y, x: -sin(x))
tan = pointwise(np.tan, lambda y, x: 1 + y * y)
asin = pointwise(np.arcsin, (lambda y, x: 1 / sqrt((1 - x) * (1 + x)), _complex_asin_slope), name="asin")
acos = pointwise(
    np.arccos, (lambda y, x: -1 / sqrt((1 - x) * (1 + x)), lambda y, z: -_complex_asin_slope(y, z)), name="acos"
)
atan = pointwise(
    np.arctan, (lambda y, x: 1 / (1 + x * x), lambda y, z: _complex_atanh_slope(y, _turned(z))), name="atan"
)
atan2 = pointwise(np.arctan2, lambda y, a, b: _over_squares(b, a), lambda y, a, b: -_over_squares(a, b), name="atan2")
sinh = pointwise(np.sinh, lambda y, x: cosh(x))
cosh = pointwise(np.cosh, lambda y, x: sinh(x))
tanh = pointwise(np.tanh, lambda y, x: 1 - y * y)
asinh = pointwise(
    np.arcsinh, (lambda y, x: _asinh_slope(x), lambda y, z: _complex_asin_slope(y, _turned(z))), name="asinh"
)
acosh = pointwise(np.arccosh, lambda y, x: 1 / (sqrt(x - 1) * sqrt(_plus_one(x))), name="acosh")
atanh = pointwise(np.arctanh, (lambda y, x: 1 / ((1 - x) * (1 + x)), _complex_atanh_slope), name="atanh")
deg2rad = pointwise(np.deg2rad, math.pi / 180, c="x * (PI / 180)")
rad2deg = pointwise(np.rad2deg, 180 / math.pi, c="x * (180 / PI)")

# Rounding
ceil = pointwise(np.ceil)
floor = pointwise(np.floor)
rint = pointwise(np.rint)
trunc = pointwise(np.trunc)

# Comparisons and tests
equal = pointwise(np.equal, c="a == b")
not_equal = pointwise(np.not_equal, c="a != b")
less = pointwise(np.less, c="a < b")
less_equal = pointwise(np.less_equal, c="a <= b")
greater = pointwise(np.greater, c="a > b")
greater_equal = pointwise(np.greater_equal, c="a >= b")
isfinite = pointwise(np.isfinite)
isinf = pointwise(np.isinf)
isnan = pointwise(np.isnan)

# Logic and bits
logical_and = pointwise(np.logical_and, c="a != 0 && b != 0")
logical_or = pointwise(np.logical_or, c="a != 0 || b != 0")
logical_xor = pointwise(np.logical_xor, c="(a != 0) != (b != 0)")
logical_not = pointwise(np.logical_not, c="x == 0")
bitwise_and = pointwise(np.bitwise_and, c="a & b")
bitwise_or = pointwise(np.bitwise_or, c="a | b")
bitwise_xor = pointwise(np.bitwise_xor, c="a ^ b")
bitwise_invert = pointwise(np.invert, name="bitwise_invert", c="~x")
bitwise_left_shift = pointwise(np.left_shift, name="bitwise_left_shift")
bitwise_right_shift = pointwise(np.right_shift, name="bitwise_right_shift")

if not TYPE_CHECKING:  # a type checker reads the rows themselves
    __all__ = [name for name, row in list(globals().items()) if isinstance(row, Function) and name[0] != "_"]
