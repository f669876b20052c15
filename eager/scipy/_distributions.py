"""The table of distributions, each in its standard form, with the parameters of ``scipy.stats``.

Their functions get float64 tensors: valid shapes, and points of the support.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from eager.primitives import densities
from eager.primitives.densities import LOG_ROOT_2PI
from eager.primitives.helpers import scale
from eager.primitives.tails import (
    log_beta_density,
    log_beta_tails,
    log_complement,
    log_gamma_density,
    log_gamma_tails,
    on_tensors,
)
from eager.scipy._host import Array
from eager.scipy._special import UFUNCS
from eager.special import betaln, gammaln, log_expit, log_ndtr, xlog1py, xlogy

Tails = tuple[Array, Array]  # logcdf and logsf

_LOG_2, _LOG_PI = math.log(2), math.log(math.pi)
_log_poisson = on_tensors(densities.poisson)


class Certainty(NamedTuple):
    """For counts: whether a parameter is at an end of its range, and ``pmf`` and ``sf`` in a form that holds there."""

    is_at_end: Callable[..., Any]
    mass: Callable[..., Array]
    beyond: Callable[..., Array]


class Law(NamedTuple):
    log_density: Callable[..., Array]
    tails: Callable[..., Tails] | None
    support: Any = (0, np.inf)  # or a function of the shapes
    is_valid: Callable[..., Any] | None = None  # by default, whether all shapes are positive
    is_open: bool = False  # the density is 0 at the ends of the support
    certainty: Any = None


def _from_upper(logsf: Array) -> Tails:
    return log_complement(logsf), logsf


def _from_hazard(logarithm: Array) -> Tails:
    """For ``sf = exp(-exp(logarithm))``."""
    hazard, small = np.exp(logarithm), logarithm < -20
    return np.where(small, logarithm - hazard / 2, log_complement(np.where(small, -1, -hazard))), -hazard


def _symmetric(z: Array, beyond: Callable[[Array], Array]) -> Tails:
    """``beyond`` is ``logsf`` at a point that is not negative."""
    tail = beyond(np.where(z < 0, -z, z))
    return np.where(z < 0, tail, log_complement(tail)), np.where(z < 0, log_complement(tail), tail)


def _beta_of_odds(a: Any, b: Any, odds: Array) -> Tails:
    return log_beta_tails(a, b, np.where(odds == np.inf, 1, odds / (1 + odds)), 1 / (1 + odds))


def _half(model: Array) -> Array:
    return np.full_like(model, 0.5)


def _student(z: Array, df: Array) -> Array:
    n = np.where(df == np.inf, 1, df)
    finite = on_tensors(densities.student_fall)(z, n) + on_tensors(densities.student_peak)(n)
    return np.where(df == np.inf, -z * z / 2 - LOG_ROOT_2PI, finite)


def _student_beyond(z: Array, df: Array) -> Array:
    # The beta function has an infinite slope at 0, where the density's integral does as well; and z * z may overflow.
    n = np.where(df == np.inf, 1, df)
    near, far = z < 0.01 * np.minimum(np.sqrt(n), 1), z > 1e50
    nodes, weights = np.polynomial.legendre.leggauss(5)
    small = np.where(near, z, 0)
    central = np.log(0.5 - small / 2 * (np.exp(_student(small[..., None] * (nodes + 1) / 2, n[..., None])) @ weights))
    usual = _beta_of_odds(_half(n), n / 2, np.where(near | far, 1, z) ** 2 / n)[1] - _LOG_2
    distant = _student(z, n) + np.log(np.where(far, z, 1) / n)
    return np.where(df == np.inf, log_ndtr(-z), np.where(near, central, np.where(far, distant, usual)))


def _cauchy(z: Array) -> Array:
    return -2 * np.log(np.hypot(1, z)) - _LOG_PI


def _log1p_over(c: Array, z: Array) -> Array:
    """``log1p(c * z) / c``, also at ``c = 0``."""
    small = abs(c * z) < 0.01
    series = z * np.polyval([1 / k for k in range(11, 0, -1)], np.where(small, -c * z, 0))
    return np.where(small, series, np.log1p(np.where(small, 0, c * z)) / np.where(small, 1, c))


def _log_mass(low: Array, high: Array) -> Array:
    """Of the normal distribution between two points."""
    near, far = log_ndtr(np.where(low > 0, -low, high)), log_ndtr(np.where(low > 0, -high, low))
    return near + log_complement(far - near)


def _truncated_tails(z: Array, a: Array, b: Array) -> Tails:
    return _smaller(_log_mass(a, z) - _log_mass(a, b), _log_mass(z, b) - _log_mass(a, b))


def _smaller(logcdf: Array, logsf: Array) -> Tails:
    """Each from whichever is the smaller, and so has its digits."""
    first = logcdf < logsf
    other = log_complement(np.where(first, logcdf, logsf))
    return np.where(first, logcdf, other), np.where(first, other, logsf)


def _inverse_gaussian_tails(z: Array, mu: Array) -> Tails:
    near, far = (z / mu - 1) / np.sqrt(z), 2 / mu + log_ndtr(-(z / mu + 1) / np.sqrt(z))
    return _smaller(np.logaddexp(log_ndtr(near), far), log_ndtr(-near) + log_complement(far - log_ndtr(-near)))


def _triangular(z: Array, c: Array) -> tuple[Array, Array, Array]:
    """Whether a point is on the rising side, its distance from that side's end, and the side's width."""
    rises = (z < c) | (c == 1)
    return rises, np.where(rises, z, 1 - z), np.where(rises, c, 1 - c)


def _triangular_tails(z: Array, c: Array) -> Tails:
    rises, distance, width = _triangular(z, c)
    tail = 2 * np.log(distance) - np.log(width)
    return np.where(rises, tail, log_complement(tail)), np.where(rises, log_complement(tail), tail)


def _chi(z: Array, df: Array) -> Array:
    at_zero = xlogy(df - 1, z) - (df / 2 - 1) * _LOG_2 - gammaln(df / 2) - z * z / 2
    inner = np.where(z < 1e-100, 1, z)
    return np.where(z < 1e-100, at_zero, log_gamma_density(inner * inner / 2, df / 2) + np.log(inner))


def _fisher(z: Array, m: Array, n: Array) -> Array:
    return xlogy(m / 2 - 1, z) + m / 2 * np.log(m / n) - (m + n) / 2 * np.log1p(m / n * z) - betaln(m / 2, n / 2)


def _scaled_i0(kappa: Array) -> Array:
    """``i0e``, without its kink at 0."""
    small = np.minimum(kappa, 2)
    return np.where(kappa < 1, UFUNCS["i0"](small) * np.exp(-small), UFUNCS["i0e"](kappa))


def _always(*shapes: Array) -> Any:
    return np.isfinite(shapes[0])


def _is_probability(p: Array) -> Any:
    return (p >= 0) & (p <= 1)


_LINE, _UNIT = (-np.inf, np.inf), (0, 1)

CONTINUOUS = {
    "norm": Law(lambda z: -z * z / 2 - LOG_ROOT_2PI, lambda z: (log_ndtr(z), log_ndtr(-z)), _LINE),
    "t": Law(_student, lambda z, df: _symmetric(z, lambda z: _student_beyond(z, df)), _LINE),
    "cauchy": Law(_cauchy, lambda z: _symmetric(z, lambda z: np.log(np.arctan2(1, z)) - _LOG_PI), _LINE),
    "laplace": Law(lambda z: -abs(z) - _LOG_2, lambda z: _symmetric(z, lambda z: -z - _LOG_2), _LINE),
    "logistic": Law(lambda z: log_expit(z) + log_expit(-z), lambda z: (log_expit(z), log_expit(-z)), _LINE),
    "gumbel_l": Law(lambda z: z - np.exp(z), _from_hazard, _LINE),
    "gumbel_r": Law(lambda z: -z - np.exp(-z), lambda z: _from_hazard(-z)[::-1], _LINE),
    "skewnorm": Law(lambda z, a: _LOG_2 - z * z / 2 - LOG_ROOT_2PI + log_ndtr(a * z), None, _LINE, _always),
    "vonmises": Law(
        lambda z, kappa: -2 * kappa * np.sin(z / 2) ** 2 - np.log(2 * np.pi * _scaled_i0(kappa)),
        *(None, _LINE, lambda kappa: kappa >= 0),
    ),
    "uniform": Law(np.zeros_like, lambda z: (np.log(z), np.log1p(-z)), _UNIT),
    "beta": Law(log_beta_density, lambda z, a, b: log_beta_tails(a, b, z, 1 - z), _UNIT),
    "triang": Law(
        lambda z, c: _LOG_2 + np.log(np.divide(*_triangular(z, c)[1:])), _triangular_tails, _UNIT, _is_probability
    ),
    "truncnorm": Law(
        lambda z, a, b: -z * z / 2 - LOG_ROOT_2PI - _log_mass(a, b), _truncated_tails, lambda a, b: (a, b), np.less
    ),
    "expon": Law(np.negative, lambda z: _from_upper(-z)),
    "gamma": Law(log_gamma_density, lambda z, a: log_gamma_tails(a, z)),
    "erlang": Law(log_gamma_density, lambda z, a: log_gamma_tails(a, z)),
    "chi2": Law(lambda z, df: log_gamma_density(z / 2, df / 2) - _LOG_2, lambda z, df: log_gamma_tails(df / 2, z / 2)),
    "chi": Law(_chi, lambda z, df: log_gamma_tails(df / 2, z * z / 2)),
    "maxwell": Law(lambda z: _chi(z, 6 * _half(z)), lambda z: log_gamma_tails(3 * _half(z), z * z / 2)),
    "rayleigh": Law(lambda z: np.log(z) - z * z / 2, lambda z: _from_hazard(2 * np.log(z) - _LOG_2), is_open=True),
    "halfnorm": Law(lambda z: _LOG_2 - z * z / 2 - LOG_ROOT_2PI, lambda z: log_gamma_tails(_half(z), z * z / 2)),
    "nakagami": Law(
        lambda z, nu: _chi(z * np.sqrt(2 * nu), 2 * nu) + np.log(2 * nu) / 2,
        lambda z, nu: log_gamma_tails(nu, nu * z * z),
    ),
    "invgamma": Law(
        lambda z, a: log_gamma_density(1 / z, a) - 2 * np.log(z),
        lambda z, a: log_gamma_tails(a, 1 / z)[::-1],
        is_open=True,
    ),
    "halfcauchy": Law(
        lambda z: _cauchy(z) + _LOG_2,
        lambda z: _smaller(*[np.log(2 / np.pi * x) for x in (np.arctan(z), np.arctan2(1, z))]),
    ),
    "f": Law(_fisher, lambda z, dfn, dfd: _beta_of_odds(dfn / 2, dfd / 2, dfn / dfd * z)),
    "lognorm": Law(
        lambda z, s: -((np.log(z) / s) ** 2) / 2 - np.log(z) - np.log(s) - LOG_ROOT_2PI,
        lambda z, s: (log_ndtr(np.log(z) / s), log_ndtr(-np.log(z) / s)),
        is_open=True,
    ),
    "invgauss": Law(
        lambda z, mu: -LOG_ROOT_2PI - 1.5 * np.log(z) - (z / mu - 1) ** 2 / (2 * z),
        _inverse_gaussian_tails,
        is_open=True,
    ),
    "weibull_min": Law(lambda z, c: np.log(c) + xlogy(c - 1, z) - z**c, lambda z, c: _from_hazard(c * np.log(z))),
    "fisk": Law(
        lambda z, c: np.log(c) + xlogy(c - 1, z) + 2 * log_expit(-c * np.log(z)),
        lambda z, c: (log_expit(c * np.log(z)), log_expit(-c * np.log(z))),
    ),
    "pareto": Law(lambda z, b: np.log(b) - (b + 1) * np.log(z), lambda z, b: _from_upper(-b * np.log(z)), (1, np.inf)),
    "lomax": Law(lambda z, c: np.log(c) - (c + 1) * np.log1p(z), lambda z, c: _from_upper(-c * np.log1p(z))),
    "genpareto": Law(
        lambda z, c: scale(-1 - c, _log1p_over(c, z)),
        lambda z, c: _from_upper(-_log1p_over(c, z)),
        lambda c: (0, np.where(c < 0, -1 / c, np.inf)),
        _always,
    ),
    "genextreme": Law(
        lambda z, c: (c - 1) * _log1p_over(-c, z) - np.exp(-_log1p_over(-c, z)),
        lambda z, c: _from_hazard(-_log1p_over(-c, z))[::-1],
        lambda c: (np.where(c < 0, 1 / c, -np.inf), np.where(c > 0, 1 / c, np.inf)),
        *(_always, True),
    ),
}


def _log_choices(n: Array, k: Array) -> Array:
    return -np.log1p(n) - betaln(n - k + 1, k + 1)


def _is_count(n: Array) -> Any:
    return (n >= 0) & (n == np.floor(n))


DISCRETE = {
    "poisson": Law(_log_poisson, lambda k, mu: log_gamma_tails(k + 1, mu)[::-1], is_valid=lambda mu: mu >= 0),
    "bernoulli": Law(
        lambda k, p: xlogy(k, p) + xlog1py(1 - k, -p), lambda k, p: (np.log1p(-p), np.log(p)), _UNIT, _is_probability
    ),
    "binom": Law(
        lambda k, n, p: log_beta_density(p, k + 1, n - k + 1) - np.log1p(n),
        lambda k, n, p: log_beta_tails(k + 1, n - k, p, 1 - p)[::-1],
        lambda n, p: (0, n),
        lambda n, p: _is_count(n) & _is_probability(p),
    ),
    "nbinom": Law(
        lambda k, n, p: log_beta_density(p, n, k + 1) + np.log(p / (n + k)),
        lambda k, n, p: log_beta_tails(n, k + 1, p, 1 - p),
        is_valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    ),
    "geom": Law(
        lambda k, p: xlog1py(k - 1, -p) + np.log(p),
        lambda k, p: _from_upper(k * np.log1p(-p)),
        (1, np.inf),
        lambda p: (p > 0) & (p <= 1),
    ),
    "betabinom": Law(
        lambda k, n, a, b: _log_choices(n, k) + betaln(k + a, n - k + b) - betaln(a, b),
        None,
        lambda n, a, b: (0, n),
        lambda n, a, b: _is_count(n) & (a > 0) & (b > 0),
    ),
}


def _is_certain(*shapes: Array) -> Any:
    return (shapes[-1] == 0) | (shapes[-1] == 1)


def _trials(log_factor: Array, p: Array, successes: Array, failures: Array) -> Array:
    return np.exp(np.minimum(log_factor, 700)) * p**successes * (1 - p) ** failures


_CERTAINTIES = {
    "poisson": Certainty(
        lambda mu: mu == 0,
        lambda k, mu: mu**k * np.exp(-mu - gammaln(k + 1)),
        lambda k, mu: UFUNCS["gammainc"](k + 1, mu),
    ),
    "bernoulli": Certainty(_is_certain, lambda k, p: np.where(k == 1, p, 1 - p), lambda k, p: p),
    "binom": Certainty(
        _is_certain,
        lambda k, n, p: _trials(_log_choices(n, k), p, k, n - k),
        lambda k, n, p: UFUNCS["betainc"](k + 1, n - k, p),
    ),
    "nbinom": Certainty(
        _is_certain,
        lambda k, n, p: _trials(-betaln(n, k + 1) - np.log(n + k), p, n, k),
        lambda k, n, p: UFUNCS["betaincc"](n, k + 1, p),
    ),
    "geom": Certainty(_is_certain, lambda k, p: p * (1 - p) ** (k - 1), lambda k, p: (1 - p) ** k),
}
DISCRETE = {name: law._replace(certainty=_CERTAINTIES.get(name)) for name, law in DISCRETE.items()}
