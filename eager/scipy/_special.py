"""``scipy.special``. A row is one of SciPy's functions, which computes the value, and a slope for each argument."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import special

from eager import special as ours
from eager._core.dtypes import is_complex
from eager.numpy._registry import Unsupported
from eager.numpy._series import RECURRENCES
from eager.primitives.hosted import Elementwise
from eager.primitives.tails import gamma_drift, log_beta_density, log_beta_tails, log_gamma_density, log_gamma_tails
from eager.scipy._elliptic import by_shifts, complete_slope, legendre_slopes
from eager.scipy._host import Array, array, constant, doubles, floats, numbers
from eager.scipy._namespace import MAKERS, routed, rule
from eager.transforms.forward import jvp

Function = Callable[..., Array]

UFUNCS: dict[str, Function] = {}  # by name

_FIXED = "has no derivative by this argument, only by its last"
_ROOT_PI = math.sqrt(math.pi)


def _ufunc(name: str, function: Function) -> None:
    def of_inputs(*inputs: Any) -> Any:
        if len(inputs) != getattr(getattr(special, name), "nin", len(inputs)):
            raise Unsupported("its output is given by position; write out=")
        return function(*inputs)

    def make(title: str, theirs: Any) -> Any:
        found = routed(title, theirs, of_inputs)
        vars(found).update(
            {key: getattr(theirs, key) for key in dir(theirs) if key[0] != "_" and isinstance(theirs, np.ufunc)}
        )
        return found

    UFUNCS[name], MAKERS["special"][name] = of_inputs, make


def _row(name: str, *slopes: Function | str, real: bool = False, part: int | None = None) -> Function:
    """SciPy's ufunc, or one ``part`` of its results. Unless its rule is only ``real``, it must be analytic."""
    theirs = getattr(special, name)
    primitive = Elementwise(f"scipy.special.{name}", theirs if part is None else lambda *x: theirs(*x)[part], *slopes)

    def function(*inputs: Any) -> Array:
        with np.errstate(all="ignore"):
            model = theirs(*[x if type(x) in (int, float) else np.ones(1, array(x).dtype) for x in inputs])
        dtype = (model if part is None else model[part]).dtype
        if real and is_complex(dtype):
            raise Unsupported("it has no rule for complex numbers")
        *others, last = map(doubles, inputs)
        return primitive.of(*others, last.astype(np.promote_types(dtype, last.dtype))).astype(dtype, copy=False)

    if part is None:
        _ufunc(name, function)
    return function


def _rows(name: str, *slopes: list[Function | str]) -> list[Function]:
    parts = [_row(name, *own, part=k) for k, own in enumerate(slopes)]
    _ufunc(name, lambda *inputs: tuple(each(*inputs) for each in parts))
    return parts


def _of(name: str, *inputs: Any) -> Array:
    return UFUNCS[name](*inputs)


for _name, _function in ours._UFUNCS.items():
    _ufunc(_name, _function)
_ufunc("digamma", ours.digamma)
rule("special")(ours.logsumexp)
rule("special", "polygamma")(lambda n, x: ours.polygamma(n, x))


# Incomplete gamma and beta functions


def _tail_slope(tails: Callable[..., tuple[Array, Array]], k: int, sign: int, y: Array, *inputs: Array) -> Array:
    """Of the lower tail by argument ``k``, times ``sign``. It is taken from the smaller tail, which has the digits."""
    given = np.broadcast_arrays(*inputs)

    def moved(x: Array) -> Any:
        return tuple(map(np.exp, tails(*given[:k], x, *given[k + 1 :])))

    (lower, _), (rise, fall) = jvp(moved, (given[k].copy(),), (np.ones(given[k].shape),))
    return sign * np.where(lower < 0.5, rise, -fall)


def _beta_tails(a: Array, b: Array, x: Array) -> tuple[Array, Array]:
    return log_beta_tails(a, b, x, 1 - x)


def _gamma_density(a: Array, x: Array) -> Array:
    return np.where(x == np.inf, 0, np.exp(log_gamma_density(np.where(x == np.inf, 1, x), a)))


def _incomplete(suffix: str, sign: int) -> None:
    by_shape = partial(_tail_slope, log_gamma_tails, 0, sign)
    _row(f"gammainc{suffix}", by_shape, lambda y, a, x: sign * _gamma_density(a, x))
    _row(f"gammainc{suffix}inv", lambda x, a, p: gamma_drift(a, x), lambda x, a, p: sign / _gamma_density(a, x))
    by_shapes = [partial(_tail_slope, _beta_tails, k, sign) for k in range(2)]
    _row(f"betainc{suffix}", *by_shapes, lambda y, a, b, x: sign * np.exp(log_beta_density(x, a, b)))

    def drift(k: int, x: Array, a: Array, b: Array, p: Array) -> Array:
        return np.where(
            (x == 0) | (x == 1), 0, _tail_slope(_beta_tails, k, -1, p, a, b, x) / np.exp(log_beta_density(x, a, b))
        )

    _row(
        f"betainc{suffix}inv",
        partial(drift, 0),
        partial(drift, 1),
        lambda x, a, b, p: sign / np.exp(log_beta_density(x, a, b)),
    )


_incomplete("", 1)
_incomplete("c", -1)


# Bessel functions. The derivative of each is half the sum of its two neighbours, with these signs.


def _bessel(name: str, before: int, after: int, own: Function | None = None) -> None:
    """``own`` is the logarithmic slope of the factor by which a function is scaled."""

    def slope(y: Array, v: Any, x: Array) -> Array:
        found = (before * _of(name, v - 1, x) + after * _of(name, v + 1, x)) / 2
        return found + own(x) * y if own else found

    _row(name, _FIXED, slope, real=name == "ive")
    for order in (0, 1) if name[1:2] == "v" else ():
        _row(f"{name[0]}{order}{name[2:]}", lambda y, x, order=order: slope(y, order, x))
    if name in ("yv", "kv"):
        _row(f"{name[0]}n", _FIXED, lambda y, n, x: slope(y, np.trunc(n), x))


for _name in ("jv", "yv", "hankel1", "hankel2"):
    _bessel(_name, 1, -1)
_ufunc("jn", UFUNCS["jv"])
_bessel("iv", 1, 1)
_bessel("kv", -1, -1)
_bessel("ive", 1, 1, lambda x: -np.sign(x))
_bessel("kve", -1, -1, lambda x: 1)


def _spherical(name: str, before: int, after: int) -> None:
    def slope(y: Any, n: Array, z: Array) -> Array:
        return (before * n * function(np.maximum(n - 1, 0), z) + after * (n + 1) * function(n + 1, z)) / (2 * n + 1)

    theirs = getattr(special, name)
    function = Elementwise(f"scipy.special.{name}", lambda n, z: theirs(n.astype(int), z), _FIXED, slope).of
    rule("special", name)(
        lambda n, z, derivative=False: (
            slope(None, doubles(n), doubles(z)) if derivative else function(doubles(n), doubles(z))
        )
    )


for _name, _before, _after in [("jn", 1, -1), ("yn", 1, -1), ("in", 1, 1), ("kn", -1, -1)]:
    _spherical(f"spherical_{_name}", _before, _after)

_airy: list[Function] = _rows(
    "airy",
    [lambda y, x: _airy[1](x)],
    [lambda y, x: x * _airy[0](x)],
    [lambda y, x: _airy[3](x)],
    [lambda y, x: x * _airy[2](x)],
)


# Elliptic integrals


def _incomplete_elliptic(name: str, q: float) -> None:
    by_phi, by_rest = legendre_slopes(0, q)
    _row(name, lambda y, phi, m: by_phi(y, phi, 1 - m), lambda y, phi, m: -by_rest(y, phi, 1 - m))


_row("ellipk", lambda y, m: -complete_slope(0.5, 1 - m))
_row("ellipkm1", lambda y, p: complete_slope(0.5, p))
_row("ellipe", lambda y, m: -complete_slope(-0.5, 1 - m))
_incomplete_elliptic("ellipkinc", 0.5)
_incomplete_elliptic("ellipeinc", -0.5)
_row("elliprf", *by_shifts(0.5, 0.5, 0.5, 0.5), real=True)
_row("elliprc", *by_shifts(0.5, 0.5, 1), real=True)
_row("elliprd", *by_shifts(1.5, 0.5, 0.5, 1.5), real=True)
_row("elliprj", *by_shifts(1.5, 0.5, 0.5, 0.5, 1), real=True)


def _delta(phi: Array, m: Array) -> Array:
    return np.sqrt(np.cos(phi) ** 2 + (1 - m) * np.sin(phi) ** 2)


_amplitude = _row(
    "ellipj",
    lambda phi, u, m: _delta(phi, m),
    lambda phi, u, m: _delta(phi, m) * legendre_slopes(0, 0.5)[1](None, phi, 1 - m),
    part=3,
)
_ufunc("ellipj", lambda u, m: (np.sin(phi := _amplitude(u, m)), np.cos(phi), _delta(phi, m), phi))


# Orthogonal polynomials, as recurrences: (n, x, *parameters) gives the factors of degrees n and n - 1 in degree n + 1.


def _jacobi(n: int, x: Array, a: Any, b: Any) -> tuple[Any, Any]:
    if not n:
        return (a - b + (a + b + 2) * x) / 2, 0
    s, lead = 2 * n + a + b, 2 * (n + 1) * (n + a + b + 1)
    return (s + 1) * ((s + 2) * s * x + a * a - b * b) / (lead * s), -2 * (n + a) * (n + b) * (s + 2) / (lead * s)


_RECURRENCES: dict[str, Callable[..., tuple[Any, Any]]] = {
    "legendre": RECURRENCES["leg"],
    "sh_legendre": lambda n, x: RECURRENCES["leg"](n, 2 * x - 1),
    "chebyt": RECURRENCES["cheb"],
    "sh_chebyt": lambda n, x: RECURRENCES["cheb"](n, 2 * x - 1),
    "chebyu": lambda n, x: (2 * x, -1),
    "sh_chebyu": lambda n, x: (4 * x - 2, -1),
    "chebys": lambda n, x: (x, -1),
    "hermite": RECURRENCES["herm"],
    "hermitenorm": RECURRENCES["herme"],
    "laguerre": RECURRENCES["lag"],
    "genlaguerre": RECURRENCES["lag"],
    "gegenbauer": lambda n, x, a: (2 * (n + a) * x / (n + 1), -(n + 2 * a - 1) / (n + 1)),
    "jacobi": _jacobi,
}


def _polynomial(family: str, n: Any, *inputs: Any) -> Array:
    degrees, (*parameters, x) = np.asarray(numbers(n)), np.broadcast_arrays(*map(doubles, inputs))
    if (degrees < 0).any() or (degrees % 1).any():
        raise Unsupported("a degree is negative or not whole")
    earlier, last = 0, array(np.where(np.isnan(x), np.nan, np.ones(x.shape)))
    found = last * np.ones(degrees.shape)
    for k in range(int(degrees.max(initial=0))):
        of_last, of_earlier = _RECURRENCES[family](k, x, *parameters)
        earlier, last = last, of_last * last + of_earlier * earlier
        found = np.where(degrees == k + 1, last, found) if (degrees == k + 1).any() else found
    for each in parameters if family == "genlaguerre" else ():
        found = np.where(each > -1, found, np.nan)
    return found[()]


for _name in _RECURRENCES:
    _ufunc(f"eval_{_name}", partial(_polynomial, _name))


# The rest

_lambert = Elementwise(
    "scipy.special.lambertw",
    lambda k, tol, z: special.lambertw(z, k.astype(int), tol),
    *(_FIXED, _FIXED, lambda w, k, tol, z: np.exp(-w) / (1 + w)),
)
rule("special", "lambertw")(lambda z, k=0, tol=1e-8: _lambert.of(doubles(k), doubles(tol), array(z).astype(complex)))

_row("beta", lambda y, a, b: y * (ours.psi(a) - ours.psi(a + b)), lambda y, a, b: y * (ours.psi(b) - ours.psi(a + b)))
_row("loggamma", lambda y, x: ours.psi(x))
_row("erfcinv", lambda y, x: -_ROOT_PI / 2 * np.exp(y * y))
_row("erfi", lambda y, x: 2 / _ROOT_PI * np.exp(x * x))
_row("dawsn", lambda y, x: 1 - 2 * x * y)
_row("wofz", lambda y, z: 2j / _ROOT_PI - 2 * z * y)
_row("expi", lambda y, x: np.exp(x) / x)
_row("exp1", lambda y, x: -np.exp(-x) / x)
_row("hyp0f1", _FIXED, lambda y, b, x: _of("hyp0f1", b + 1, x) / b)
_row("hyp1f1", _FIXED, _FIXED, lambda y, a, b, x: a / b * _of("hyp1f1", a + 1, b + 1, x))
_row("hyp2f1", *[_FIXED] * 3, lambda y, a, b, c, x: a * b / c * _of("hyp2f1", a + 1, b + 1, c + 1, x))
_row("rel_entr", lambda y, p, q: np.log(p / q) + 1, lambda y, p, q: np.where(p == 0, 0, -p / q))
_rows("fresnel", [lambda y, x: np.sin(np.pi / 2 * x * x)], [lambda y, x: np.cos(np.pi / 2 * x * x)])
_rows("sici", [lambda y, x: np.sinc(x / np.pi)], [lambda y, x: np.cos(x) / x])
_ufunc("cbrt", lambda x: np.cbrt(floats(x)))
_ufunc("exp2", lambda x: np.exp2(floats(x)))
_ufunc("exp10", lambda x: 10 ** floats(x))
_row("huber", lambda y, d, r: np.maximum(abs(r) - d, 0), lambda y, d, r: np.clip(r, -d, d))
rule("special", "sinc")(lambda x: np.sinc(floats(x)))


@rule("special")
def log_softmax(x: Any, axis: Any = None) -> Array:
    x = floats(x)
    x = x - np.nan_to_num(constant(x).max(axis, keepdims=True), posinf=0, neginf=0)
    return x - ours.logsumexp(x, axis, keepdims=True).reshape(x.max(axis, keepdims=True).shape)


@rule("special")
def softmax(x: Any, axis: Any = None) -> Array:
    return np.exp(log_softmax(x, axis))
