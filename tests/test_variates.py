"""The draws of eager.random that have shapes: their distributions, and the gradients of their means."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import eager
from eager.random import default_rng
from eager.testing import check_grads

COUNT = 20_000
LAWS = {
    "gamma": ((0.3, 2.0), lambda a, scale: stats.gamma(a, scale=scale)),
    "standard_gamma": ((40.0,), stats.gamma),
    "chisquare": ((3.0,), stats.chi2),
    "beta": ((0.7, 2.5), stats.beta),
    "standard_t": ((6.0,), stats.t),
    "exponential": ((2.0,), lambda scale: stats.expon(scale=scale)),
    "lognormal": ((0.3, 0.6), lambda mean, sigma: stats.lognorm(sigma, scale=np.exp(mean))),
}


@pytest.mark.parametrize("name", LAWS)
def test_a_draw_has_its_distribution_and_an_unbiased_gradient(name):
    point, law = LAWS[name]
    draw = lambda *given: getattr(default_rng(0), name)(*given, COUNT)  # noqa: E731
    assert stats.kstest(draw(*point), law(*point).cdf).pvalue > 0.001
    height = lambda x: np.sqrt(1 + x * x)  # noqa: E731
    for k, step in enumerate(1e-4 * np.eye(len(point))):
        low, high = (law(*each).expect(height) for each in (point - step, point + step))
        slopes = np.asarray(eager.jacfwd(lambda *given: height(draw(*given)), k)(*point))
        assert abs(slopes.mean() - (high - low) / 2e-4) < 4 * stats.sem(slopes)


def test_a_gamma_draw_moves_as_its_quantile_does():
    draw = lambda a: default_rng(3).gamma(a)  # noqa: E731
    for a in (0.05, 2.0, 300.0):
        share, h = special.gammainc(a, float(draw(a))), 1e-4 * a
        low, middle, high = special.gammaincinv([a - h, a, a + h], share)
        assert_allclose(eager.grad(draw)(a), (high - low) / (2 * h), 1e-4)
        assert_allclose(eager.grad(eager.grad(draw))(a), (high - 2 * middle + low) / h**2, 1e-3)


def test_vectors():
    alpha, mean, cov = np.array([0.5, 2.0, 1.5]), np.array([1.0, -2.0]), np.array([[2.0, 0.6], [0.6, 1.0]])
    shares = default_rng(0).dirichlet(alpha, COUNT)
    assert stats.kstest(shares[:, 0], stats.beta(0.5, 3.5).cdf).pvalue > 0.001
    assert_allclose(
        eager.grad(lambda a: default_rng(0).dirichlet(a, COUNT)[:, 0].mean())(alpha),
        np.array([3.5, -0.5, -0.5]) / 16,
        0.05,
    )
    assert_allclose(default_rng(0).dirichlet([1e-4, 1e-4], 100).sum(1), 1)
    points = np.asarray(default_rng(0).multivariate_normal(mean, cov, COUNT))
    assert_allclose([points.mean(0), *np.cov(points.T)], [mean, *cov], atol=0.06)
    check_grads(lambda m, a: default_rng(0).multivariate_normal(m, a @ a.T, 2), (mean, cov))
    x, y = default_rng(0).multivariate_normal([0, 0], np.ones((2, 2)), 5).T
    assert_allclose(x, y, atol=1e-6)


def test_counts():
    for found, law in [
        (default_rng(0).poisson(3.5, COUNT), stats.poisson(3.5)),
        (default_rng(0).binomial(9, 0.3, COUNT), stats.binom(9, 0.3)),
    ]:
        assert found.dtype == np.int64
        assert_allclose(np.bincount(found)[:8] / COUNT, law.pmf(range(8)), atol=0.01)


@pytest.mark.parametrize("name", ["standard_gamma", "standard_t", "poisson"])
def test_draws_are_fresh_under_jit_and_follow_the_randomness_of_vmap(name):
    plain, rng, a = default_rng(1), default_rng(1), eager.full(6, 50.0)
    jitted = eager.jit(getattr(rng, name), strict=True)
    for _ in range(2):
        assert_allclose(jitted(a), getattr(plain, name)(a), 1e-14)
    assert len(set(eager.vmap(getattr(rng, name), randomness="same")(a).tolist())) == 1
    assert len(set(eager.vmap(getattr(rng, name), randomness="different")(a).tolist())) > 2


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("gamma", (-1,)),
        ("gamma", (1, -1)),
        ("beta", (1, 0)),
        ("dirichlet", ([[1]],)),
        ("poisson", (-1,)),
        ("binomial", (3, 2)),
        ("exponential", ([1, 2], 3)),
        ("multivariate_normal", ([0, 0], [[1, 2], [2, 1]])),
        ("multivariate_normal", ([0, 0], [[1, 0], [0.5, 1]])),
    ],
)
def test_invalid_parameters_raise(name, given):
    with pytest.raises(ValueError):
        getattr(eager.random, name)(*given)
