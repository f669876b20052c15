"""Special functions and distributions where finite differences of SciPy cannot follow, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy_cases import COUNTS, LAWS

import eager
from eager.scipy import special, stats


def check(ours, exact, point, rtol=1e-9):
    """The value, and the first two derivatives by each argument."""
    with mp.workdps(80):
        given = [mp.mpf(float(x)) for x in point]
        assert_allclose(eager.jit(ours)(*map(float, point)), float(exact(*given)), rtol, equal_nan=False)
        for k, x in enumerate(given):
            h = (abs(x) or 1) * mp.mpf(10) ** -18
            low, middle, high = (exact(*given[:k], x + step * h, *given[k + 1 :]) for step in (-1, 0, 1))
            first = eager.grad(ours, k)
            slope, bend = float((high - low) / (2 * h)), float((high - 2 * middle + low) / h**2)
            assert_allclose(first(*map(float, point)), slope, rtol, err_msg=f"slope {k}")
            assert_allclose(
                eager.grad(first, k)(*map(float, point)),
                bend,
                100 * rtol,
                1e-12 * abs(slope / float(x or 1)),
                err_msg=f"bend {k}",
            )


def gamma_tail(a, x):
    return mp.gammainc(a, 0, x, regularized=True) if x < a else mp.gammainc(a, x, regularized=True)


def beta_tail(a, b, x):
    return x**a * (1 - x) ** b * mp.hyp2f1(a + b, 1, a + 1, x) / a / mp.beta(a, b)


@pytest.mark.parametrize(
    ("a", "x"),
    [
        (1e-3, 1e-30),
        (1e-3, 0.9),
        (0.01, 30),
        (0.5, 1.4),
        (0.5, 1.6),
        (3.5, 1e-20),
        (2.5, 300),
        (900.5, 800),
        (900.5, 901),
        (900.5, 1200),
    ],
)
def test_incomplete_gamma_functions(a, x):
    check(special.gammainc if x < a else special.gammaincc, gamma_tail, (a, x))


@pytest.mark.parametrize(
    "point",
    [
        (0.01, 0.02, 0.3),
        (0.01, 50.5, 1e-9),
        (2.5, 3.5, 1e-30),
        (2000.5, 0.3, 0.99),
        (300.5, 500.25, 0.2),
        (300.5, 500.25, 0.375),
        (2.5, 1e4, 1e-4),
    ],
)
def test_incomplete_beta_functions(point):
    check(special.betainc, beta_tail, point)


@pytest.mark.parametrize("m", [-1e6, -1e-9, 0, 1e-5, 0.999999])
def test_elliptic_integrals(m):
    check(special.ellipk, mp.ellipk, (m,))
    check(special.ellipe, mp.ellipe, (m,))
    check(special.ellipkinc, mp.ellipf, (4.5, m))
    check(special.ellipeinc, mp.ellipe, (0.01, m))


TAILS = {
    "norm.logsf": (lambda x: mp.log(mp.ncdf(-x)), (200,)),
    "gamma.logsf": (lambda x, a: mp.log(gamma_tail(a, x)), (5000, 2.5)),
    "gamma.logcdf": (lambda x, a: mp.log(gamma_tail(a, x)), (1e-30, 40.5)),
    "chi2.logsf": (lambda x, n: mp.log(gamma_tail(n / 2, x / 2)), (4000, 3.3)),
    "invgamma.logcdf": (lambda x, a: mp.log(gamma_tail(a, 1 / x)), (1e-3, 2.5)),
    "beta.logcdf": (lambda x, a, b: mp.log(beta_tail(a, b, x)), (1e-9, 80.5, 2.5)),
    "t.logsf": (lambda x, n: mp.log(beta_tail(n / 2, 0.5, n / (n + x * x)) / 2), (1e9, 60.5)),
    "t.logcdf": (lambda x, n: mp.log(beta_tail(n / 2, 0.5, n / (n + x * x)) / 2), (-1e80, 2.5)),
    "f.logsf": (lambda x, m, n: mp.log(beta_tail(n / 2, m / 2, n / (n + m * x))), (1e12, 3.5, 90.5)),
    "cauchy.logsf": (lambda x: mp.log(mp.atan(1 / x) / mp.pi), (1e30,)),
    "lognorm.logsf": (lambda x, s: mp.log(mp.ncdf(-mp.log(x) / s)), (1e20, 0.5)),
    "weibull_min.logcdf": (lambda x, c: mp.log(-mp.expm1(-(x**c))), (1e-90, 5.5)),
    "gumbel_r.logsf": (lambda x: mp.log(-mp.expm1(-mp.exp(-x))), (900,)),
    "truncnorm.logsf": (
        lambda x, a, b: mp.log((mp.ncdf(-x) - mp.ncdf(-b)) / (mp.ncdf(-a) - mp.ncdf(-b))),
        (50.1, 50, 50.3),
    ),
}


@pytest.mark.parametrize("name", TAILS)
def test_tails_whose_probability_underflows(name):
    law, method = name.split(".")
    exact, point = TAILS[name]
    ours = getattr(getattr(stats, law), method)
    check(ours, exact, point, 1e-8)
    assert_allclose(ours(*point), eager.jit(ours)(*map(float, point)), 1e-9)


def test_tails_of_counts():
    check(lambda mu: stats.poisson.logsf(900, mu), lambda mu: mp.log(gamma_tail(901, mu)), (3,))
    check(lambda p: stats.binom(5000, p).logsf(4000), lambda p: mp.log(beta_tail(4001, 1000, p)), (0.1,))


def test_parameters_at_the_ends_of_their_range_and_beyond():
    slopes = [
        (lambda p: stats.binom.cdf(0, 5, p), 0, -5),
        (lambda p: stats.binom.pmf(4, 5, p), 1, -5),
        (lambda p: stats.bernoulli.pmf(1, p), 0, 1),
        (lambda p: stats.geom.logcdf(1, p), 1, 1),
        (lambda p: stats.nbinom.sf(0, 3, p), 1, -3),
        (lambda mu: stats.poisson.cdf(0, mu) + 3 * stats.poisson.pmf(1, mu), 0, 2),
        (lambda kappa: stats.vonmises.logpdf(1, kappa), 0, np.cos(1)),
        (lambda scale: stats.norm.logpdf(1, 0, scale), -1, np.nan),
        (stats.norm.ppf, 1.5, np.nan),
    ]
    for f, x, slope in slopes:
        assert_allclose([eager.grad(f)(float(x)), eager.jit(eager.grad(f))(float(x))], slope)


def test_quantiles_far_out():
    for law, shape in [(stats.gamma, 2.5), (stats.t, 4.5), (stats.lognorm, 0.7)]:
        x = law.isf(1e-100, shape)
        assert_allclose(eager.grad(law.isf)(1e-100, shape), -np.exp(-law.logpdf(x, shape)), 1e-9)
        moved = (law.isf(1e-100, shape + 1e-6) - law.isf(1e-100, shape - 1e-6)) / 2e-6
        assert_allclose(eager.grad(law.isf, 1)(1e-100, shape), moved, 1e-6)


EDGES = np.array([-np.inf, -3, -1, 0, 0.5, 1, 2, 2.5, 7, 8, np.inf, np.nan])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", [*LAWS, *COUNTS])
def test_the_edges_of_the_support_and_invalid_parameters_are_as_in_scipy(name):
    shapes = LAWS[name] if name in LAWS else sum(COUNTS[name], ())
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    for given in (shapes, *[[-x for x in shapes]] * bool(shapes)):
        for method in {"pdf", "pmf", "cdf", "sf", "ppf"} & set(ours._methods):
            x = EDGES[1:-2] if method[:2] in ("pd", "pm") else EDGES
            value = eager.jit(getattr(ours, method))(x, *map(float, given))
            slope = 0 * value if method == "ppf" else eager.elementwise_grad(getattr(ours, method))(x, *given)
            assert_allclose(value, getattr(theirs, method)(x, *given), 1e-11, err_msg=f"{method} {given}")
            assert not np.isnan(np.where(np.isfinite(value), slope, 0)).any()


def test_a_tail_whose_width_underflows_has_no_slope_and_does_not_hang():
    with np.errstate(all="ignore"):
        assert np.isnan(eager.grad(lambda b: special.betaincinv(0.6, b, 0.3))(1e308).item())
