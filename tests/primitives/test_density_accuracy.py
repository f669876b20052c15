"""Densities and logsumexp against mpmath, in value and in every slope, for large parameters and in the tails."""

import importlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
from devices import WITHOUT_FLOAT64
from mpmath import mp

import eager
from eager import special, stats


def normal(x, loc, scale):
    return -(((x - loc) / scale) ** 2) / 2 - mp.log(scale * mp.sqrt(2 * mp.pi))


def student(x, n):
    return mp.loggamma((n + 1) / 2) - mp.loggamma(n / 2) - mp.log(n * mp.pi) / 2 - (n + 1) / 2 * mp.log1p(x * x / n)


def gamma(x, a, loc=0, scale=1):
    return (a - 1) * mp.log((x - loc) / scale) - (x - loc) / scale - mp.loggamma(a) - mp.log(scale)


def beta(x, a, b):
    return (a - 1) * mp.log(x) + (b - 1) * mp.log1p(-x) + mp.loggamma(a + b) - mp.loggamma(a) - mp.loggamma(b)


def poisson(k, mu):
    return k * mp.log(mu) - mu - mp.loggamma(k + 1)


LARGE = [0.01, 1.5, 9, 10, 11, 25, 300, 1e4, 1e7, 1e12, 1e20, 1e100]
AROUND = [(n, each) for n in LARGE for each in (n, n + 3 * n**0.5, 0.7 * n, 1.2 * n, 40 * n, n / 1e3, 1e-30)]
CASES = {
    "norm": (stats.norm.logpdf, normal, [(300, 0, 1), (6e4, -6e4, 1e3), (0.1, 0.3, 0.01), (3e38, -3e38, 1e30)]),
    "t": (stats.t.logpdf, student, [(x, n) for x in (0, 1e-3, 1.5, -30, 3e4, 1e25, 1e200) for n in LARGE]),
    "gamma": (stats.gamma.logpdf, gamma, [(x, a) for a, x in AROUND]),
    "scaled gamma": (stats.gamma.logpdf, gamma, [(4e4 + 992, 1e4, 32, 4), (2e7 + 4096, 1e7, -8, 2)]),
    "poisson": (stats.poisson.logpmf, poisson, [(np.ceil(k), mu) for k, mu in AROUND]),
    "beta": (
        stats.beta.logpdf,
        beta,
        [
            *((x, n, 3 * n) for n in LARGE[:-1] for x in (0.25, 0.25 + 2**-10, 2**-14, 0.875)),
            *((x, a, b) for n in LARGE[:-3] for x in (0.125, 1 - 2**-10) for a, b in [(n, 2.5), (0.5, n)]),
        ],
    ),
}


def representable(points, dtype):
    with np.errstate(over="ignore"):
        rounded = np.array(points, float).astype(dtype)
    return rounded[(np.isfinite(rounded) & ((rounded != 0) == np.not_equal(points, 0))).all(1)]


def exactly(f, point):
    """The value, and the slope by each argument."""
    with mp.workdps(400 if np.abs(point).max().item() > 1e30 else 130):
        point = [mp.mpf(float(each)) for each in point]
        value, found = f(*point), []
        for i, each in enumerate(point):
            step = (abs(each) or 1) * mp.mpf(10) ** (-mp.dps // 3)
            above, below = (f(*point[:i], each + side, *point[i + 1 :]) for side in (step, -step))
            found.append(mp.chop((above - below) / (2 * step), mp.mpf(10) ** (-mp.dps // 2) / (abs(each) or 1)))
        return [float(each) for each in (value, *found)]


def assert_accurate(found, wanted, dtype, tolerance=None):
    with np.errstate(over="ignore"):
        rounded = np.asarray(wanted).astype(dtype).astype(float)
    limits = np.finfo(dtype)
    assert found.dtype == dtype
    tolerance = tolerance or max(float(limits.eps), 1e-13)
    np.testing.assert_allclose(np.asarray(found).astype(float), rounded, tolerance, float(limits.smallest_subnormal))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", CASES)
def test_log_densities_and_their_slopes(name, dtype):
    f, exact, points = CASES[name]
    points = representable(points, dtype)
    wanted, columns = np.array([exactly(exact, point) for point in points]).T, tuple(points.T)
    assert_accurate(f(*columns), wanted[0], dtype)
    assert_accurate(eager.stack([f(*point) for point in points]), wanted[0], dtype)
    for i in range(len(columns)):
        assert_accurate(eager.grad(lambda *x: f(*x).sum(), i)(*columns), wanted[1 + i], dtype)
        assert_accurate(eager.jit(eager.vmap(eager.jacfwd(f, i)))(*columns), wanted[1 + i], dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_probabilities_are_rounded_once(dtype):
    x, scale = dtype(-2.7 if dtype == np.float16 else -8.3), dtype(0.7)
    z = mp.mpf(float(x)) / float(scale)
    assert_accurate(stats.norm.pdf(x, 0, scale), float(mp.npdf(z) / float(scale)), dtype)
    assert_accurate(stats.norm.cdf(x, 0, scale), float(mp.ncdf(z)), dtype)
    assert_accurate(stats.norm.sf(-x, 0, scale), float(mp.ncdf(z)), dtype)
    assert_accurate(stats.poisson.pmf(dtype(1000), 1024), float(mp.exp(poisson(1000, 1024))), dtype)


@pytest.mark.parametrize(
    ("name", "point"), [("t", (1.5, 1e6)), ("gamma", (1e9, 1e9)), ("poisson", (3, 1e9)), ("beta", (0.25, 1e6, 3e6))]
)
def test_second_derivatives_for_large_parameters(name, point):
    f, exact, _ = CASES[name]
    with mp.workdps(60):
        unit = np.eye(len(point), dtype=int)
        wanted = [[float(mp.diff(exact, point, (i + j).tolist())) for j in unit] for i in unit]
    np.testing.assert_allclose(eager.hessian(lambda p: f(*p))(np.array(point, float)), wanted, 1e-9)


def test_valid_arguments_make_no_nan_on_the_way():
    with eager.debug_nans():
        for f, _, points in CASES.values():
            columns = tuple(np.array(points, float).T)
            slopes = eager.grad(lambda *x, f=f: f(*x).sum(), tuple(range(len(columns))))(*columns)
            assert not np.isnan(slopes).any()


@pytest.mark.full
def test_a_device_without_float64_keeps_the_digits():
    for name, point, by in [("poisson", (1e7, 1e7 + 4096), 1), ("t", (1.5, 1e4), 1), ("gamma", (1e6, 1e6), 1)]:
        f, exact, _ = CASES[name]
        found = eager.jit(eager.value_and_grad(f, by))(
            *(eager.array(x, np.float32, device=WITHOUT_FLOAT64) for x in point)
        )
        wanted = exactly(exact, point)
        assert_accurate(eager.stack(found).numpy(), [wanted[0], wanted[1 + by]], np.float32, 2e-6)


def test_a_point_rounded_like_the_edge_of_the_support_lies_on_it():
    assert stats.gamma.logpdf(np.float32(0.7), 1, loc=0.7) == 0
    assert stats.beta.pdf(np.float32(0.3), 1, 1, scale=0.3) == pytest.approx(1 / 0.3)


def test_an_ill_conditioned_covariance_in_float32():
    cov, x = np.float32([[1, 0.9999], [0.9999, 1]]), np.float32([0.3, 0.31])
    matrix, point = mp.matrix(cov.tolist()), mp.matrix(x.tolist())
    wanted = -(point.T * matrix**-1 * point)[0] / 2 - mp.log(2 * mp.pi) - mp.log(mp.det(matrix)) / 2
    assert_accurate(stats.multivariate_normal.logpdf(x, cov=cov), float(wanted), np.float32)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_logsumexp_and_its_slopes(dtype):
    points = [(0.3, -9.1, 1, 1), (0, -40, 1, 1), (0, -110, 1e-30, 1e30), (1, 1, 3e38, 3e38), (1, 1, 1e308, 1e308)]
    points += [(0, -600, 1e-150, 1e150), (2, 2, 3, -2), (0.3, -70.1, 1, 1)]
    for point in representable(points, dtype):
        value, *slopes = exactly(lambda x, y, p, q: mp.log(p * mp.exp(x) + q * mp.exp(y)), point)
        found, gradient = eager.value_and_grad(lambda p: special.logsumexp(p[:2], b=p[2:]))(point)
        assert_accurate(found, value, dtype)
        assert_accurate(gradient, slopes, dtype)
        if (point[2:] == 1).all():
            assert_accurate(special.logsumexp(point[:2]), value, dtype)
            assert_accurate(eager.grad(special.logsumexp)(point[:2]), slopes[:2], dtype)


@pytest.mark.parametrize("name", stats.__all__)
def test_each_distribution_can_be_imported(name):
    distribution, names = getattr(stats, name), {}
    assert importlib.import_module(f"eager.stats.{name}") is distribution
    exec(f"from eager.stats.{name} import *", names)
    method = "logpmf" if name == "poisson" else "logpdf"
    assert names[method] == getattr(distribution, method)
    assert pickle.loads(f"ceager.stats\n{name}\n.".encode()) is distribution


def test_a_distribution_can_be_the_first_thing_imported():
    script = "import eager.stats.norm as n; from eager.stats.t import pdf; print(n.cdf(0.0).item(), pdf.__name__)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["0.5", "pdf"]
