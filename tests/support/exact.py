"""Each elementwise function in mpmath, its derivative by differences, and the operands at which to compare."""

import zlib
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
import scipy.special

import eager
from eager import ops
from eager._core.functions import Function
from eager.primitives import activations, elementwise, helpers, special

# Operands


def anywhere(rng, dtype, count):
    """Both signs and every binade, with more where functions bend, saturate, and have their roots and poles."""
    limits = np.finfo(dtype)
    low, high = np.log(float(limits.smallest_subnormal)), np.log(float(limits.max))
    underflow = -np.log(float(limits.tiny))
    closeness = 2.0 ** -rng.uniform(1, limits.nmant, count) * rng.choice([-1, 1], count)
    sizes = [
        np.exp(rng.uniform(low, high, count)),
        np.exp(rng.choice([low, -underflow, high / 2, high - 3], count) + rng.uniform(0, 3, count)),
        rng.uniform(0, 1, count),
        rng.uniform(0, 5, count),
        rng.uniform(0, 1.1 * np.sqrt(2 * underflow), count),
        rng.uniform(0, 1.1 * underflow, count),
        rng.choice([np.sqrt(2 * underflow), np.sqrt(underflow), underflow], count) * rng.uniform(0.98, 1.02, count),
        rng.choice([0.5, 1, 1, 2, 3], count) * (1 + closeness),
    ]
    chosen = np.array(sizes)[rng.permutation(count) % len(sizes), np.arange(count)]
    return chosen * rng.choice([-1, 1], count)


def positive(rng, dtype, count):
    return abs(anywhere(rng, dtype, count))


def signed_fraction(rng, dtype, count):
    x = anywhere(rng, dtype, count)
    return np.divide(1, x, out=x, where=abs(x) > 1)


def fraction(rng, dtype, count):
    return abs(signed_fraction(rng, dtype, count))


def above(bound):
    return lambda rng, dtype, count: bound + positive(rng, dtype, count)


def among(*choices):
    return lambda rng, dtype, count: rng.choice(choices, count)


def between(low, high):
    return lambda rng, dtype, count: rng.uniform(low, high, count)


def either(*samplers):
    return lambda rng, dtype, count: np.choose(
        rng.integers(len(samplers), size=count), [each(rng, dtype, count) for each in samplers]
    )


def in_the_plane(rng, dtype, count):
    """Every quadrant, both sides of both axes, and the neighbourhoods of 1, -1, i and -i."""
    along = either(anywhere, between(-4, 4))(rng, dtype, count)
    across = either(among(0.0, -0.0), among(0.0, -0.0), anywhere, between(-4, 4))(rng, dtype, count)
    upright = rng.random(count) < 0.5
    z = np.empty(count, complex)
    z.real, z.imag = np.where(upright, across, along), np.where(upright, along, across)
    return z


# Functions


class Row(NamedTuple):
    value: Callable
    operands: tuple = (anywhere,)
    slopes: tuple = ()  # where differences would be too slow; None for an operand that has no slope
    complex: bool = False
    cancels: int = 1  # the bits that its formulas lose, for each binade between an operand and 1


def exp(x):
    """It is held far beyond every dtype's range, where mpmath would work out an exponent of a thousand digits."""
    return mp.exp(max(-5000, min(5000, x)))


def erfc(x):
    return erfcx(x) * exp(-x * x) if x > 40 else 2 - erfc(-x) if x < -40 else mp.erfc(x)


def erfcx(x):
    if x > 40:  # the asymptotic series, whose next term is below 1e-60
        return sum(mp.fac2(2 * k - 1) / (-2 * x * x) ** k for k in range(30)) / x / mp.sqrt(mp.pi)
    return erfc(x) * exp(x * x)


def erf_slope(x):
    return 2 * exp(-x * x) / mp.sqrt(mp.pi)


def ndtr(x):
    return erfc(-x / mp.sqrt(2)) / 2


def density(x):
    return exp(-x * x / 2) / mp.sqrt(2 * mp.pi)


def hazard(z):
    return mp.sqrt(2 / mp.pi) / erfcx(z / mp.sqrt(2))


def log_ndtr(x):
    return mp.log1p(-ndtr(-x)) if x > 0 else mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def ndtri(p):
    """By Newton's method from SciPy's value."""
    if p > 0.5:
        return -ndtri(1 - p)
    if p == 0:
        return -mp.inf
    x = mp.mpf(scipy.special.ndtri(float(p)))
    return x - (ndtr(x) - p) / density(x)


def expit(x):
    return 1 / (1 + exp(-x))


def softplus(x):
    return max(x, 0) + mp.log1p(exp(-abs(x)))


def logaddexp(a, b):
    return max(a, b) + softplus(-abs(a - b))


def elu(x, alpha):
    return x if x > 0 else alpha * mp.expm1(max(x, -5000))


def smooth_l1(gap):
    return gap * gap if abs(gap) < 0.5 else abs(gap) - 0.25


def logistic_loss(x, target, weight=1):
    return (1 - target) * softplus(x) + weight * target * softplus(-x)


def betaln(a, b):
    low, high = sorted((a, b))
    with mp.workprec(300 + max(mp.mag(high), 0)):  # at a small operand, more bits would be slow and add nothing
        return mp.loggamma(low, prec=300) + (mp.loggamma(high) - mp.loggamma(high + low))


def rise(a, b):
    return mp.digamma(a + b) - mp.digamma(a)


def analytic(value, *operands, slopes=()):
    return Row(value, operands or (anywhere,), slopes, complex=True)


def flat(value, *operands):
    return Row(value, operands, (None,) * len(operands))


TWO = (anywhere, anywhere)
NEARBY = (either(anywhere, between(-9, 9)),) * 2
EXPONENTS = either(among(*range(-31, 33)), among(-3, -2, -1, 2, 3, 4), between(-4, 4))
GAMMA = either(positive, between(-40, 180), signed_fraction)

EXACT = {
    "add": analytic(lambda a, b: a + b, *TWO),
    "subtract": analytic(lambda a, b: a - b, *TWO),
    "multiply": analytic(lambda a, b: a * b, *TWO),
    "divide": analytic(lambda a, b: a / b, *TWO),
    "floor_divide": flat(lambda a, b: mp.floor(a / b), *TWO),
    "remainder": Row(lambda a, b: a - b * mp.floor(a / b), TWO, (lambda a, b: 1, lambda a, b: -mp.floor(a / b))),
    "fmod": Row(lambda a, b: a - b * int(a / b), TWO, (lambda a, b: 1, lambda a, b: -int(a / b))),
    "pow": analytic(mp.power, either(positive, between(-9, 9)), EXPONENTS),
    "negative": analytic(lambda x: -x),
    "positive": analytic(lambda x: x),
    "reciprocal": analytic(lambda x: 1 / x),
    "square": analytic(lambda x: x * x),
    "sqrt": analytic(mp.sqrt, positive),
    "cbrt": Row(lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "hypot": Row(mp.hypot, TWO),
    "abs": analytic(abs),
    "conj": analytic(mp.conj),
    "copysign": Row(lambda a, b: abs(a) * mp.sign(b), TWO),
    "nextafter": Row(lambda a, b: a, TWO),  # to within a unit
    "signbit": flat(lambda x: x < 0, anywhere),
    "sign": analytic(mp.sign),
    "direction": analytic(mp.sign),
    "maximum": Row(max, TWO),
    "minimum": Row(min, TWO),
    "exp": analytic(mp.exp),
    "exp2": analytic(lambda x: 2**x),
    "expm1": analytic(mp.expm1),
    "log": analytic(mp.log, positive),
    "log2": analytic(lambda x: mp.log(x) / mp.ln2, positive),
    "log10": analytic(lambda x: mp.log(x) / mp.ln10, positive),
    "log1p": analytic(mp.log1p, either(positive, signed_fraction)),
    "logaddexp": Row(logaddexp, NEARBY),
    "logaddexp2": Row(lambda a, b: logaddexp(a * mp.ln2, b * mp.ln2) / mp.ln2, NEARBY),
    **{name: analytic(getattr(mp, name)) for name in "sin cos tan atan sinh cosh tanh asinh".split()},
    **{name: analytic(getattr(mp, name), signed_fraction) for name in "asin acos atanh".split()},
    "acosh": analytic(lambda x: mp.log(x + mp.sqrt(x + 1) * mp.sqrt(x - 1)), above(1)),  # mpmath's mistakes the side
    "atan2": Row(mp.atan2, TWO),
    "deg2rad": Row(mp.radians),
    "rad2deg": Row(mp.degrees),
    "ceil": flat(mp.ceil, anywhere),
    "floor": flat(mp.floor, anywhere),
    "rint": flat(mp.nint, anywhere),
    "trunc": flat(int, anywhere),
    "equal": flat(lambda a, b: a == b, *TWO),
    "not_equal": flat(lambda a, b: a != b, *TWO),
    "less": flat(lambda a, b: a < b, *TWO),
    "less_equal": flat(lambda a, b: a <= b, *TWO),
    "greater": flat(lambda a, b: a > b, *TWO),
    "greater_equal": flat(lambda a, b: a >= b, *TWO),
    **{name: flat(getattr(mp, name), anywhere) for name in "isfinite isinf isnan".split()},
    "logical_and": flat(lambda a, b: bool(a and b), *TWO),
    "logical_or": flat(lambda a, b: bool(a or b), *TWO),
    "logical_xor": flat(lambda a, b: bool(a) != bool(b), *TWO),
    "logical_not": flat(lambda x: not x, anywhere),
    # What the rules are built from
    "scale": analytic(lambda a, b: a * b, *TWO),
    "quotient": Row(lambda a, b: a / b, (anywhere, positive)),
    "share": flat(lambda a, b: (1 + mp.sign(a - b)) / 2, *TWO),
    "asinh_slope": Row(lambda x: 1 / mp.sqrt(1 + x * x)),
    # Special functions
    "expit": Row(expit),
    "log_expit": Row(lambda x: -softplus(-x)),
    "logit": Row(lambda x: mp.log(x / (1 - x)), (fraction,)),
    "entr": Row(lambda x: -x * mp.log(x), (positive,)),
    "xlogy": Row(lambda a, b: a * mp.log(b), (anywhere, positive)),
    "xlog1py": Row(lambda a, b: a * mp.log1p(b), (anywhere, either(positive, signed_fraction))),
    "gamma": Row(mp.gamma, (GAMMA,), (lambda x: mp.gamma(x) * mp.digamma(x),), cancels=0),
    "gammaln": Row(lambda x: mp.loggamma(x).real, (GAMMA,), (mp.digamma,), cancels=0),
    "digamma": Row(mp.digamma, (GAMMA,), (lambda x: mp.psi(1, x),), cancels=0),
    "polygamma": Row(mp.psi, (among(1, 2, 3, 6), GAMMA), (None, lambda n, x: mp.psi(n + 1, x)), cancels=0),
    "betaln": Row(betaln, (positive, positive), (lambda a, b: -rise(a, b), lambda a, b: -rise(b, a))),
    "erf": Row(mp.erf, slopes=(erf_slope,)),
    "erfc": Row(erfc, slopes=(lambda x: -erf_slope(x),)),
    "erfcx": Row(erfcx, slopes=(lambda x: 2 * x * erfcx(x) - erf_slope(0),), cancels=2),
    "erfinv": Row(mp.erfinv, (signed_fraction,), (lambda x: 1 / erf_slope(mp.erfinv(x)),)),
    "ndtr": Row(ndtr, slopes=(density,), cancels=0),
    "log_ndtr": Row(log_ndtr, slopes=(lambda x: hazard(-x),), cancels=0),
    "ndtri": Row(ndtri, (fraction,), (lambda p: 1 / density(ndtri(p)),), cancels=0),
    "normal_hazard": Row(hazard, slopes=(lambda z: hazard(z) * (hazard(z) - z),), cancels=2),
    # Activations
    "relu": Row(lambda x: max(x, 0)),
    "clip": Row(lambda x, low, high: min(max(x, low), high), (anywhere,) * 3),
    "leaky_relu": Row(lambda x: x if x > 0 else x / 100),
    "elu": Row(lambda x: elu(x, 1)),
    "selu": Row(lambda x: 1.0507009873554805 * elu(x, 1.6732632423543772)),
    "celu": Row(lambda x: 2 * elu(x / 2, 1)),
    "sigmoid": Row(expit),
    "silu": Row(lambda x: x * expit(x)),
    "softplus": Row(softplus),
    "sharpened_softplus": Row(lambda x: x if x > 10 else softplus(2 * x) / 2),
    "gelu": Row(lambda x: x * ndtr(x), slopes=(lambda x: ndtr(x) + x * density(x),), cancels=0),
    "tanh_gelu": Row(lambda x: x * expit(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3))),
    "quick_gelu": Row(lambda x: x * expit(mp.mpf("1.702") * x)),
    "mish": Row(lambda x: x * mp.tanh(softplus(x))),
    "softsign": Row(lambda x: x / (1 + abs(x))),
    "tanhshrink": Row(lambda x: x - mp.tanh(x), cancels=2),
    "hardtanh": Row(lambda x: min(max(x, -1), 2)),
    "relu6": Row(lambda x: min(max(x, 0), 6)),
    "hardsigmoid": Row(lambda x: min(max(x + 3, 0), 6) / 6),
    "hardswish": Row(lambda x: x * min(max(x + 3, 0), 6) / 6),
    "hardshrink": Row(lambda x: x * (abs(x) > 0.5)),
    "softshrink": Row(lambda x: mp.sign(x) * max(abs(x) - 0.5, 0)),
    # The first of two classes, whose other logit is 0
    "softmax": Row(expit),
    "log_softmax": Row(lambda x: -softplus(-x)),
    "cross_entropy": Row(lambda x: softplus(-x)),
    # Losses
    "mse_loss": Row(lambda a, b: (a - b) ** 2, TWO),
    "l1_loss": Row(lambda a, b: abs(a - b), TWO),
    "smooth_l1_loss": Row(lambda a, b: smooth_l1(a - b), TWO),
    "huber_loss": Row(lambda a, b: smooth_l1(a - b) / 2, TWO),
    "binary_cross_entropy_with_logits": Row(logistic_loss, (anywhere, either(among(0, 1), fraction))),
    "weighted_logistic_loss": Row(lambda x, t: logistic_loss(x, t, 0.25), (anywhere, among(0, 1)), (..., None)),
    "soft_margin_loss": Row(lambda x, sign: softplus(-x * sign), (anywhere, among(-1, 1))),
    "kl_div": Row(lambda x, p: p * (mp.log(p) - x), (anywhere, fraction)),
    "binary_cross_entropy": Row(
        lambda x, t: -t * mp.log(x + 1e-12) - (1 - t) * mp.log(1 - x + 1e-12), (fraction, among(0, 1)), (..., None)
    ),
}


def _with_zero(x):
    return eager.stack([x, eager.zeros_like(x)], axis=-1)


# Found by looking, so that a new row fails the test until EXACT has it.
FUNCTIONS = {
    **{
        row.primitive.name: row
        for table in (elementwise, helpers, special, activations)
        for row in vars(table).values()
        if isinstance(row, Function)
    },
    **{name: getattr(ops, name) for name in [*ops.activations.__all__, *ops.losses.__all__]},
    "relu6": lambda x: ops.hardtanh(x, 0, 6),
    "celu": lambda x: ops.celu(x, 2.0),
    "sharpened_softplus": lambda x: ops.softplus(x, 2, 20),
    "hardtanh": lambda x: ops.hardtanh(x, -1, 2),
    "hardshrink": lambda x: ops.hardshrink(x, 0.5),
    "softshrink": lambda x: ops.softshrink(x, 0.5),
    "softmax": lambda x: ops.softmax(_with_zero(x))[:, 0],
    "log_softmax": lambda x: ops.log_softmax(_with_zero(x))[:, 0],
    "cross_entropy": lambda x: ops.cross_entropy(_with_zero(x), np.zeros(len(x), int), "none"),
    "mse_loss": lambda a, b: ops.mse_loss(a, b, "none"),
    "l1_loss": lambda a, b: ops.l1_loss(a, b, "none"),
    "smooth_l1_loss": lambda a, b: ops.smooth_l1_loss(a, b, 0.5, "none"),
    "huber_loss": lambda a, b: ops.huber_loss(a, b, 0.5, "none"),
    "binary_cross_entropy_with_logits": lambda x, t: ops.binary_cross_entropy_with_logits(x, t, "none"),
    "weighted_logistic_loss": lambda x, t: ops.binary_cross_entropy_with_logits(x, t, "none", pos_weight=0.25),
    "soft_margin_loss": lambda x, sign: ops.soft_margin_loss(x, sign, "none"),
    "kl_div": lambda x, p: ops.kl_div(x, p, "none"),
    "binary_cross_entropy": lambda x, t: ops.binary_cross_entropy(x, t, "none"),
}

LEFT_OUT = {
    "takes only integers": "bitwise_and bitwise_or bitwise_xor bitwise_invert bitwise_left_shift bitwise_right_shift",
    "only moves numbers": "where imag complex turned nll_loss",
    "is compared as another's value or slope": "logistic_loss digamma_rise exp_of_square hazard_tail erfinv_slope "
    "ndtri_slope fast_gelu tanh_shrink",
}


# Exact numbers


def operands_for(name, dtype, count):
    """An array for each operand, none of them infinite."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    samplers = EXACT[name].operands
    if dtype.kind == "c":
        samplers = [EXPONENTS if each is EXPONENTS else in_the_plane for each in samplers]
    with np.errstate(all="ignore"):
        arrays = [each(rng, dtype, count).astype(dtype) for each in samplers]
    return [each[np.isfinite(arrays).all(0)] for each in arrays]


def _as_exact(number):
    """mpmath has no signed zero, so a complex number on an axis is moved a hair to the side that it is on."""
    if not isinstance(number, np.complexfloating):
        return mp.mpf(float(number))
    parts = float(number.real), float(number.imag)
    hair = mp.ldexp(min(max(map(abs, parts)), 1), -200)
    return mp.mpc(*[part or hair * int(np.copysign(1, part)) for part in parts])


def direction_at(row, x):
    """A step that stays on its side of a branch cut. ``sign`` has none, and changes only as ``x`` turns."""
    if x.dtype.kind != "c":
        return np.ones_like(x)
    return np.where(abs(x.real) > abs(x.imag) if row.value == mp.sign else x.real == 0, 1j, 1).astype(x.dtype)


def _by_differences(function, point, index, direction, bits):
    """None at a kink. The precision rises until the differences have digits, or are known to be of no account."""
    x = point[index]
    step = mp.ldexp(min(abs(x), 1) or 1, -110) * direction
    for precision in (bits, bits + 300, bits + 1200):
        with mp.workprec(precision):
            before, here, after = (function(*point[:index], x + k * step, *point[index + 1 :]) for k in (-1, 0, 1))
            left, right = here - before, after - here
            if abs(right) > mp.ldexp(abs(here), 90 - precision) and abs(left - right) < 1e-20 * abs(right):
                return right / abs(step)
    return 0 if max(abs(left), abs(right)) / abs(step) < mp.ldexp(1, -1080) else None


def movement(row, numbers, place):
    """How far, to first order, one of the exact numbers goes when each operand moves by a unit in its last place."""
    total, here = 0, exact_at(row, numbers)[place]
    for index, x in enumerate(numbers):
        if not row.slopes or row.slopes[index] is not None:
            part = mp.ldexp(1, -20) / max(float(abs(x / 2)), 1)
            unit = 2 * float(np.spacing(abs(x / 2))) * direction_at(row, np.array(x)).item()
            moved = exact_at(row, numbers, {index: part * unit})[place]
            total += 0 if moved is None else abs(moved - here) / part
    return total


def exact_at(row, numbers, nudges=()):
    """The value and each slope, with None for any that does not exist."""
    point = list(map(_as_exact, numbers))
    for index in nudges:
        point[index] = mp.fadd(point[index], nudges[index], exact=True)
    lost = row.cancels * sum(abs(mp.mag(x)) for x in point if x)
    bits = 300 + lost // 64 * 64  # mpmath prepares tables for each precision that it meets
    try:
        with mp.workprec(bits):
            found = [row.value(*point)]
            for index, slope in enumerate(row.slopes or [...] * len(point)):
                if slope is ...:
                    direction = mp.mpmathify(direction_at(row, np.array(numbers[index])).item())
                    found.append(_by_differences(row.value, point, index, direction, bits))
                else:
                    found.append(slope and slope(*point))
    except (ZeroDivisionError, ValueError):  # a pole
        return [None] * (1 + len(point))
    is_real = not isinstance(numbers[0], np.complexfloating)
    found = [None if each is None else mp.mpmathify(each) for each in found]
    found = [None if each is None or not mp.isfinite(each) or (is_real and each.imag) else each for each in found]
    return [None] * len(found) if found[0] is None else found
