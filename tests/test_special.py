"""Special functions and densities, against SciPy and finite differences."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
import scipy.stats
from devices import DEVICE, WITHOUT_FLOAT64
from helpers import sample

import eager
from eager import special, stats
from eager.distributed import ProcessMesh, Shard, shard_tensor
from eager.testing import assert_allclose, check_grads

INF, NAN = math.inf, math.nan
UNARY = "entr erf erfc erfcx erfinv expit log_expit logit gamma gammaln digamma ndtr log_ndtr ndtri".split()
BINARY = ["xlogy", "xlog1py", "betaln"]
COMPLEX = "erf erfc erfcx gamma ndtr log_ndtr xlogy xlog1py".split()

_MAGNITUDES = 10 ** sample((200,), low=-300, high=300)
EVERYWHERE = np.concatenate(
    [
        sample((500,), low=-40, high=40),
        sample((500,), seed=1),
        _MAGNITUDES,
        -_MAGNITUDES,
        1 - 10.0 ** -np.arange(1, 17),
        -(10 ** sample((50,), low=1, high=9)),
        np.arange(-5, 5, 0.25),
        [-0.0, INF, -INF, NAN, 800, -800],
    ]
)


def operands(name, shape=(2, 3), dtype=float):
    return [sample(shape, dtype, seed, 0.1, 0.9) for seed in range(1 + (name in BINARY))]


def derivative(f, order=1):
    """Elementwise, and in the two modes by turns."""
    if order == 0:
        return f
    lower = derivative(f, order - 1)
    if order % 2:
        return eager.grad(lambda x: lower(x).sum())
    return lambda x: eager.jvp(lower, (x,), (np.ones(np.shape(x)),))[1]


def close(found, wanted, rtol=1e-12, atol=0.0):
    assert np.shape(found) == np.shape(wanted)
    np.testing.assert_allclose(np.asarray(found), wanted, rtol, atol)


@pytest.mark.parametrize("name", UNARY)
def test_values_are_scipys_over_the_whole_range(name):
    ours, theirs = getattr(special, name), getattr(scipy.special, name)
    # Near the roots of these two, SciPy's own error is absolute.
    close(ours(EVERYWHERE), theirs(EVERYWHERE), atol=2e-15 if name in ("gammaln", "digamma") else 1e-307)
    with np.errstate(over="ignore"):
        single = EVERYWHERE.astype(np.float32)
        close(ours(single[::-1]), theirs(single[::-1].astype(float)).astype(np.float32), 2e-7, 1e-15)


@pytest.mark.parametrize("name", BINARY)
def test_binary_values_are_scipys(name):
    values = np.array([0, -1, -3, -0.5, -20.3, 0.5, 1, 2, 15.9, 16, 170.5, 1e-300, 1e12])
    values = values if name == "betaln" else np.append(values, [INF, -INF, NAN])
    close(getattr(special, name)(values[:, None], values), getattr(scipy.special, name)(values[:, None], values), 1e-11)


def test_accuracy_where_the_plain_formulas_cancel():
    close(special.betaln(1, [1e5, 1e15, 1e300]), -np.log([1e5, 1e15, 1e300]), 1e-15)
    root = 1.4616321449683623 + np.array([-1e-9, 1e-9, 1e-6])
    close(special.digamma(root), scipy.special.digamma(root), 1e-13)
    close(special.logsumexp([0, -40]), math.exp(-40))


def test_polygamma_takes_any_order_and_negative_arguments():
    orders, x = np.array([[0], [1], [2], [3], [8], [30]]), np.append(sample((60,), low=-9, high=60), [0, -2, 1e-5, INF])
    close(special.polygamma(orders, x), scipy.special.polygamma(orders, x), 1e-11)
    assert np.isnan(special.polygamma([-1, 0.5, 1e18, NAN], 2.0).numpy()).all()


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_dtypes_and_shapes(name):
    f = getattr(special, name)
    for given, wanted in ["?d", "bd", "ld", "ee", "ff", "dd"]:
        assert f(*operands(name, (2,), given)).dtype == wanted
    assert f(*operands(name, (0, 2))).shape == (0, 2)
    assert f(*[0.5] * len(operands(name))).shape == ()
    assert pickle.loads(pickle.dumps(f)) is f
    assert special._UFUNCS[getattr(scipy.special, name).__name__] is f


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_derivatives_to_third_order(name):
    check_grads(getattr(special, name), operands(name, (3,)), order=3)
    if name not in [*BINARY, "entr", "erfinv", "ndtri", "logit"]:
        check_grads(getattr(special, name), [np.array([-4.3, -1.6, 2.5, 4.1])])


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_arguments(name):
    z = operands(name, (3,), complex)
    close(getattr(special, name)(*z), getattr(scipy.special, name)(*z))
    assert getattr(special, name)(*operands(name, (3,), np.complex64)).dtype == np.complex64
    check_grads(getattr(special, name), z, order=1 if name == "gamma" else 2)


def test_what_has_no_complex_form_says_so():
    with pytest.raises(TypeError, match="gammaln is not defined for complex128"):
        special.gammaln([1j])
    with pytest.raises(TypeError, match="erf of complex64 runs only on the CPU"):
        special.erf(eager.ones(2, np.complex64, device=DEVICE)).numpy()


def test_only_complex_arguments_need_scipy():
    script = """
import sys
sys.modules["scipy"] = None
import eager
print(eager.grad(eager.stats.gamma.logpdf, 1)(1.0, 1.0))
eager.special.erf(1j)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    close(float(done.stdout), np.euler_gamma)
    assert "ImportError: erf of complex numbers needs SciPy" in done.stderr


def test_derivatives_in_the_tails():
    x = np.array([-1e150, -1e8, -1e4, -300.0])
    close(derivative(special.log_ndtr)(x), -x - 1 / x + 2 * (1 / x) ** 3)
    close(derivative(special.log_ndtr, 2)(x), -1 + (1 / x) ** 2 - 6 * (1 / x) ** 4)
    x = np.array([-30, -12, -5, 0, 9, 30, 50, INF])
    close(derivative(special.log_ndtr)(x), scipy.stats.norm.pdf(x) / scipy.special.ndtr(x))
    close(derivative(special.erfcx)(np.array([1e9])), [-1e-18 / math.sqrt(math.pi)])
    x = np.array([-800.0, -50, 50, 800])
    close(derivative(special.expit)(x), np.exp(-abs(x)))
    close(derivative(special.expit, 2)(x), -np.sign(x) * np.exp(-abs(x)))
    close(derivative(special.log_expit)(x), [1, 1, math.exp(-50), 0])
    x = np.array([-7.3, 1e-3, 2.0, 1e8])
    close(derivative(special.gammaln, 5)(x), scipy.special.polygamma(4, x))


def test_xlogy_has_no_nan_at_zero():
    close(derivative(lambda y: special.xlogy(0, y))(np.array([0.0, 1.0])), [0, 0])
    close(derivative(lambda y: special.xlogy(0, y), 2)(np.array([0.0, 1.0])), [0, 0])
    close(derivative(lambda y: special.xlog1py(0, y))(np.array([-1.0])), [0])
    close(derivative(lambda p: special.xlogy(p, p))(np.array([0, 1e-320])), [-INF, math.log(1e-320) + 1])


def everything(x):
    rows = [getattr(special, name)(x) for name in UNARY] + [getattr(special, name)(x, 1 - x) for name in BINARY]
    return eager.stack([*rows, special.polygamma(2, x), special.logsumexp(x, -1, x, keepdims=True) * x])


@pytest.mark.parametrize("transform", [eager.jit, eager.fuse, lambda f: eager.vmap(f, out_axes=1)])
def test_transforms_change_nothing(transform):
    x = eager.array(operands("erf")[0])
    assert_allclose(transform(everything)(x), everything(x))
    assert_allclose(derivative(transform(everything))(x), derivative(everything)(x))


def test_sharding_changes_nothing():
    x = eager.array(operands("erf", (2, 4))[0])
    assert_allclose(everything(shard_tensor(x, ProcessMesh([0, 1]), [Shard(1)])), everything(x))


@pytest.mark.parametrize(
    ("device", "dtype", "rtol"), [(DEVICE, np.float64, 1e-12), (WITHOUT_FLOAT64, np.float32, 1e-4)]
)
def test_a_device_agrees_with_the_cpu(device, dtype, rtol):
    @eager.fuse  # into few kernels, since each takes a second to compile
    def rows(x):
        slopes = [eager.jvp(f, (x,), (x,))[1] for f in (special.digamma, special.log_ndtr, special.erfcx)]
        return [*(getattr(special, name)(x) for name in UNARY), special.betaln(x, 20), special.xlogy(x, x), *slopes]

    x = np.array([-30.2, -8.7, -2, -0.3, 0, 1e-20, 0.1, 0.6, 0.99, 1, 3.3, 8.5, 25, 1e6, INF, -INF, NAN], dtype)
    for found, wanted in zip(rows(eager.array(x, device=device)), rows(eager.array(x)), strict=True):
        assert found.device == device and found.dtype == dtype
        close(found.numpy(), wanted.numpy(), rtol, 1e-37)


EDGES = np.array([[1000, 1000, -INF], [-INF, -INF, -INF], [INF, 0, 1], [NAN, 0, 1], [-1000, -1001, -1002]])


@pytest.mark.parametrize("axis", [None, 0, -1, (0, 1)])
@pytest.mark.parametrize("b", [None, 2, [0, 1, 3], [[-1.0], [2], [-1], [0], [0.5]], [1, -3, 1]])
def test_logsumexp_is_scipys(axis, b):
    for a in (sample((5, 3)), EDGES, sample((5, 3), int), sample((5, 3), complex), sample((3,))[None]):
        # SciPy lets NaN through a weight of 0 when no other term is left.
        masked = np.where(np.equal(b, 0), -INF, a) if a is EDGES else a
        for keepdims in (False, True):
            close(special.logsumexp(a, axis, b, keepdims), scipy.special.logsumexp(masked, axis, b, keepdims))
        found = special.logsumexp(a, axis, b, return_sign=True)
        close(found, scipy.special.logsumexp(masked, axis, b, return_sign=True), atol=1e-15)


def test_logsumexp_of_nothing_of_a_number_and_in_each_dtype():
    close(special.logsumexp([]), -INF)
    close(special.logsumexp(np.zeros((2, 0)), 1), [-INF, -INF])
    close(special.logsumexp(np.zeros((2, 0)), 0), np.zeros(0))
    close(special.logsumexp(3), 3)
    for dtype in ("float16", "float32"):
        found = special.logsumexp(np.zeros(100_000, dtype), b=2.0)
        assert found.dtype == dtype
        close(found, math.log(200_000), 1e-3)
    with pytest.raises(np.exceptions.AxisError, match="logsumexp"):
        special.logsumexp([1.0], 1)


def test_logsumexp_gradients():
    check_grads(lambda a: special.logsumexp(a, 1), [np.array([[1.0, 1.0, 0.0], [3, -2, 0.5]])])
    weights = np.array([0.0, -2.0, 1.0])
    check_grads(lambda a, b: special.logsumexp(a, -1, b, return_sign=True)[0], [sample((2, 3)), weights])
    close(derivative(lambda a: special.logsumexp(a, 1))(EDGES[:2]), [[0.5, 0.5, 0], [0, 0, 0]])


# Each with the parameters that follow x, at which it is smooth.
DENSITIES = {
    "norm.logpdf": (0.1, 1.5),
    "norm.pdf": (0.1, 1.5),
    "norm.cdf": (0.1, 1.5),
    "norm.logcdf": (0.1, 1.5),
    "norm.sf": (0.1, 1.5),
    "norm.logsf": (0.1, 1.5),
    "t.logpdf": (3.5, 0.1, 1.5),
    "gamma.logpdf": (2.5, 0.1, 1.5),
    "gamma.pdf": (2.5, 0.1, 1.5),
    "beta.logpdf": (2.5, 0.7, 0.1, 1.5),
}


def both(name):
    family, method = name.split(".")
    return [getattr(getattr(module, family), method) for module in (stats, scipy.stats)]


@pytest.mark.parametrize("name", [*DENSITIES, "poisson.logpmf", "poisson.pmf"])
def test_densities_are_scipys_inside_and_outside_the_support_and_for_invalid_parameters(name):
    ours, theirs = both(name)
    x, parameter = [-50, -1, 0, 0.25, 1, 2, 3, 40, NAN], [-1, 0, 0.5, 1, 3, NAN]
    grid = np.ix_(x, *[parameter] * len(DENSITIES.get(name, "ab")))
    with np.errstate(all="ignore"):
        close(ours(*grid), theirs(*grid), atol=1e-15)


@pytest.mark.parametrize("name", DENSITIES)
def test_densities_are_differentiable_in_every_argument(name):
    f, parameters, x = both(name)[0], DENSITIES[name], np.array([0.3, 0.9])
    check_grads(f, (x, *parameters))
    assert f(x.astype(np.float32), *parameters).dtype == np.float32
    for transformed in (eager.jit(f), eager.vmap(f, (0, *[None] * len(parameters)))):
        close(transformed(x, *parameters), f(x, *parameters).numpy())


def test_limits_of_the_densities():
    df = np.array([1e-3, 1e7, 1e15, INF])
    close(stats.t.logpdf(1.5, df), scipy.stats.t.logpdf(1.5, df))
    close(eager.grad(stats.t.logpdf, (0, 1))(1.5, INF), (-1.5, 0))
    close(stats.gamma.logpdf([INF, -INF], 2), [-INF, -INF])
    close(eager.grad(stats.gamma.logpdf)(0.0, 1), -1)
    close(eager.grad(stats.poisson.logpmf, 1)(0, 0.0), -1)
    check_grads(lambda mu: stats.poisson.logpmf([0, 1, 7], mu), (2.5,))


@pytest.mark.parametrize(("name", "x"), [("gamma.logpdf", -1.0), ("beta.logpdf", 7.0), ("poisson.logpmf", -1.0)])
def test_derivatives_are_zero_outside_the_support(name, x):
    point = np.array([x, *DENSITIES.get(name, (2.0,))])
    gradient = eager.grad(lambda p: both(name)[0](*p))
    value, slope = eager.jvp(gradient, (point,), (np.ones_like(point),))
    assert not value.any() and not slope.any()


def test_frozen_distributions_and_bad_arguments():
    close(stats.gamma(2, scale=3).logpdf(1.5), scipy.stats.gamma(2, scale=3).logpdf(1.5))
    close(stats.poisson(2).pmf(k=[1, 2]), scipy.stats.poisson(2).pmf(k=[1, 2]))
    with pytest.raises(TypeError, match="takes only x"):
        stats.norm(1).pdf(0, 2)
    with pytest.raises(TypeError, match="df"):
        stats.t(scale=2)
    with pytest.raises(TypeError, match=r"norm\.logpdf: the arguments must be real"):
        stats.norm.logpdf(1j)


_FACTOR = sample((3, 3), seed=5)
COV, MEAN = _FACTOR @ _FACTOR.T + np.eye(3), sample((3,), seed=6)
mvn, scipys_mvn = both("multivariate_normal.logpdf")


@pytest.mark.parametrize("allow_singular", [False, True])
def test_multivariate_normal_takes_scipys_forms(allow_singular):
    for shape in [(), (3,), (1, 3), (4, 3), (2, 1, 3), (4, 1), (0, 3)]:
        for mean, cov in [(MEAN, COV), (None, COV), (MEAN, 2), (MEAN, None), (MEAN, [1, 2, 3])]:
            close(mvn(sample(shape), mean, cov, allow_singular), scipys_mvn(sample(shape), mean, cov))
    close(mvn([[NAN, 0, 0], MEAN], MEAN, COV, allow_singular), [NAN, scipys_mvn(MEAN, MEAN, COV)])
    for shape in [(), (1,), (4,), (4, 1)]:
        for mean, cov in [(None, 1), (0.5, 2), ([0.5], [[2]])]:
            close(mvn(sample(shape), mean, cov, allow_singular), scipys_mvn(sample(shape), mean, cov))


@pytest.mark.parametrize("allow_singular", [False, True])
def test_multivariate_normal_under_transforms(allow_singular):
    def f(x, mean, cov):
        return mvn(x, mean, (cov + cov.T) / 2 if cov.ndim == 2 else cov, allow_singular)

    x = sample((2, 3))
    for cov in (COV, np.eye(3), np.diag(COV), np.array(2.0)):
        check_grads(f, (x, MEAN, cov))
    wanted = [scipys_mvn(x[0], MEAN, COV), scipys_mvn(x[1], MEAN, 2 * COV)]
    close(eager.jit(eager.vmap(f, (0, None, 0)))(x, MEAN, np.stack([COV, 2 * COV])), wanted)
    assert f(*(each.astype(np.float32) for each in (x, MEAN, COV))).dtype == np.float32


def test_a_singular_covariance_is_refused_unless_it_is_allowed():
    factor = _FACTOR[:, :2]
    cov, x = factor @ factor.T, np.stack([factor @ [0.3, -1], np.ones(3)])
    close(mvn(x, cov=cov, allow_singular=True), scipys_mvn(x, cov=cov, allow_singular=True))
    close(mvn([[1, 0], [1, 1]], cov=[2, 0], allow_singular=True), [scipy.stats.norm.logpdf(1, 0, 2**0.5), -INF])
    check_grads(lambda a, u: mvn(a @ u, cov=a @ a.T, allow_singular=True), (factor, np.array([0.3, -1])), order=1)
    flat = [sample((3, 2), seed=seed) for seed in range(20)]
    for bad in (*(a @ a.T for a in flat), [1, 0, 1], 0):
        with pytest.raises(np.linalg.LinAlgError, match="allow_singular"):
            mvn(MEAN, MEAN, bad)
    with pytest.raises(np.linalg.LinAlgError):
        mvn(MEAN, cov=-COV, allow_singular=True)
    for arguments, message in [((x, MEAN, np.eye(2)), "cov must"), ((x, COV), "mean must"), ((x.T, MEAN), "axis of x")]:
        with pytest.raises(ValueError, match=message):
            mvn(*arguments)
