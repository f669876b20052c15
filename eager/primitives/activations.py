"""The elementwise rows that networks need and NumPy has no ufunc for."""

import math

from eager._core.functions import Function
from eager._core.value import Value
from eager._kernels import arithmetic
from eager.primitives.elementwise import abs, greater, logaddexp, maximum, square, tanh
from eager.primitives.families import Formula, own_pointwise, shared_pointwise
from eager.primitives.helpers import expit, scale, share
from eager.primitives.special import exp_of_square

# The tanh form of gelu is x * expit(LINEAR * x + CUBIC * x**3), and the fast one x * expit(STEEPNESS * x).
LINEAR = math.sqrt(8 / math.pi)
CUBIC = 0.044715 * LINEAR
_STEEPNESS = 1.702

relu = own_pointwise("relu", arithmetic.RELU_LOOPS, lambda y, x: greater(y, 0), c="x <= 0 ? 0 : x")

# minimum(maximum(x, low), high) of floats and the common integers, in one pass.
between = own_pointwise(
    "clip",
    arithmetic.CLIP_LOOPS,
    lambda y, x, low, high: share(x, low) * share(high, x),
    lambda y, x, low, high: (1 - share(x, low)) * share(high, maximum(x, low)),
    lambda y, x, low, high: 1 - share(high, maximum(x, low)),
    c="a != a ? a : (c < a ? a : c) > b || b != b ? b : c < a ? a : c",
)


def _smooth(name: str, curvature: Formula) -> Function:
    """A row of ``opencl/activations.cl``, whose slope is a function of that file too. ``curvature`` is the next."""
    slope = shared_pointwise(f"{name}_slope", lambda y, x: curvature(x))
    return shared_pointwise(name, lambda y, x: slope(x))


def _gated_curvature(u: Value, rate: Value, rest: Value | float) -> Value:
    """Of ``x * expit(u)``, where ``rate`` is ``x * u'**2`` and ``rest`` is ``2 * u' + x * u''``."""
    on, off = expit(u), expit(-u)
    return scale(on * off, rest + rate * (off - on))


def _silu_curvature(x: Value) -> Value:
    return _gated_curvature(x, x, 2)


def _tanh_gelu_curvature(x: Value) -> Value:
    cubic = CUBIC * x * x
    return _gated_curvature(x * (LINEAR + cubic), x * square(LINEAR + 3 * cubic), 2 * LINEAR + 12 * cubic)


def _mish_curvature(x: Value) -> Value:
    on, off, gate = expit(x), expit(-x), tanh(logaddexp(x, 0))
    return scale(square(off * (1 + gate)) * on, 2 + x * (off - 2 * gate * on))


silu = _smooth("silu", _silu_curvature)
fast_gelu = _smooth("fast_gelu", lambda x: _STEEPNESS * _silu_curvature(_STEEPNESS * x))
tanh_gelu = _smooth("tanh_gelu", _tanh_gelu_curvature)
gelu = _smooth("gelu", lambda x: scale(exp_of_square(-0.5, x), (2 - x * x) / math.sqrt(2 * math.pi)))
mish = _smooth("mish", _mish_curvature)
softsign = shared_pointwise("softsign", lambda y, x: square(1 / (1 + abs(x))))
tanh_shrink = shared_pointwise("tanh_shrink", lambda y, x: square(tanh(x)))

# Of a logit and a probability.
logistic_loss = shared_pointwise(
    "logistic_loss", lambda y, x, target: (1 - target) * expit(x) - target * expit(-x), lambda y, x, target: -x
)
