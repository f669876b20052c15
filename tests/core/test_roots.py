"""The square of a root is smooth where the root is not."""

import numpy as np
import pytest
from helpers import peak_bytes

import eager
from eager import grad, jacfwd, jacrev, jit, vmap
from eager._core.storage import usage
from eager.testing import assert_allclose, check_grads

norm = eager.linalg.norm
SQUARES = {
    "norm": lambda d: norm(d) ** 2,
    "sqrt": lambda d: eager.sqrt((d * d).sum()) ** 2,
    "square": lambda d: eager.square(norm(d)),
    "float power": lambda d: norm(d) ** 2.0,
    "product": lambda d: (r := norm(d)) * r,
    "scaled": lambda d: (norm(d) / 0.5) ** 2 / 4,
    "scaled product": lambda d: -0.5 * (r := norm(d)) * (r * -2),
    "negated": lambda d: -(-(r := norm(d)) * r),
    "viewed": lambda d: (norm(d[None], axis=1, keepdims=True).T ** 2).sum(),
    "product of views": lambda d: ((r := abs(d)[::-1, None]) * r).sum(),
    "product of elements": lambda d: (r := abs(d))[0] * r[0] + 2 * r[1] * (r[1] / 2),
    "cast": lambda d: (norm(d).astype(complex) ** 2).real,
    "frobenius": lambda d: norm(d[None]) ** 2,
    "hypot": lambda d: eager.hypot(d[0], d[1]) ** 2,
    "abs": lambda d: (abs(d) ** 2).sum(),
    "complex abs": lambda d: abs(d[0] + 1j * d[1]) ** 2,
    "std": lambda d: eager.concat([d, -d]).std() ** 2 * 2,
    "mapped": lambda d: vmap(lambda k: (norm(d * k) / k) ** 2)(eager.array([1.0, 2.0])).mean(),
}
HESSIANS = {
    "hessian": eager.hessian,
    "forward": lambda f: jacfwd(jacfwd(f)),
    "reverse": lambda f: jacrev(jacrev(f)),
    "reverse over forward": lambda f: jacrev(jacfwd(f)),
    "jit outside": lambda f: jit(eager.hessian(f)),
    "jit inside": lambda f: eager.hessian(jit(f)),
    "checkpoint": lambda f: jacfwd(grad(eager.checkpoint(f))),
}


@pytest.mark.parametrize("hessian", HESSIANS.values(), ids=HESSIANS)
@pytest.mark.parametrize("squared", SQUARES.values(), ids=SQUARES)
def test_a_gaussian_kernel_has_its_curvature_at_its_centre(squared, hessian):
    found = hessian(lambda x: eager.exp(-squared(x - 1)))
    assert_allclose(found(eager.ones(2)), -2 * np.eye(2))
    d = np.array([0.5, 0.0])
    assert_allclose(found(eager.array(1 + d)), (4 * np.outer(d, d) - 2 * np.eye(2)) * np.exp(-d @ d))


def test_the_length_scale_of_a_kernel_matrix_gets_its_mixed_derivatives():
    def kernel(x, length):
        return eager.exp(-((norm(x[:, None] - x, axis=-1) / length) ** 2))

    check_grads(kernel, (eager.array([[0.0, 1.0], [0.0, 1.0], [0.5, 0.2]]), eager.array(0.7)))


def test_the_square_of_a_python_number_stays_one():
    def f(x):
        return eager.ones(1, "float32") * abs(x) ** 2

    for x in (0.0, 1.0, 0j):
        assert eager.jvp(f, (x,), (1.0,))[0].dtype == np.float32


def test_away_from_zero_the_chain_rule_stands():
    assert np.isnan(grad(lambda x: eager.sqrt(x) ** 2)(-1.0))
    big = eager.array([3e21, 0], "float32")
    assert_allclose(grad(lambda x: ((abs(x) / 1e21) ** 2).sum())(big) * 1e21, np.float32([6, 0]))


def test_a_loop_of_roots_keeps_no_chain_of_them():
    def f(x):
        for _ in range(50_000):
            x = abs(-x)
        return x

    assert eager.jvp(f, (2.0,), (1.0,)) == (2, 1)


@pytest.mark.parametrize(
    ("f", "at", "expected"),
    [
        (lambda p: (eager.hypot(p[0], eager.array(200, "int16")) * p[1]) ** 2, np.zeros(2), 80_000),
        (lambda p: (abs(p[0]) * 2.0**90 * p[1]) ** 2, np.float32([2.0**-90, 0]), 2),
    ],
)
def test_a_factor_that_is_zero_is_no_reason_to_leave_the_chain_rule(f, at, expected):
    assert eager.hessian(f)(eager.array(at))[1, 1] == expected


def test_values_keep_their_bits_and_no_hidden_step_gives_nan():
    def f(x):
        r = eager.sqrt(-x)
        return r**2, -r * r, (r * np.inf) ** 2, (r / 0) ** 2

    x = eager.array([0.0, -0.0, -4.0])
    assert str(eager.jvp(f, (x,), (x,))[0]) == str(f(x))
    with eager.debug_nans():
        grad(lambda z: ((abs(z) / 1e19) ** 2).sum())(eager.array([3e19, 0], "complex64"))


def test_squaring_each_row_of_a_root_costs_only_that_row():
    def f(x):
        distances = norm(x[:, None] - x, axis=-1)
        return sum(eager.exp(-(row**2)).sum() for row in distances)

    before = usage()[1]
    grad(f)(eager.linspace(0, 1, 200).reshape(100, 2))
    assert usage()[1] - before < 100 * 100 * 100 * 8


@pytest.mark.unsanitized
def test_a_norm_does_not_keep_its_operand():
    def f(x):
        return sum([eager.checkpoint(lambda x, k=k: norm(x * k))(x) for k in range(1, 50)])

    x = eager.ones(50_000)
    assert peak_bytes(lambda: grad(f)(x)) < 10 * x.nbytes
    assert peak_bytes(lambda: eager.jvp(f, (x,), (x,))) < 10 * x.nbytes


def test_a_root_that_a_factor_broadcasts_may_be_viewed_before_it_is_squared():
    def f(s):
        return eager.square((eager.array([[1.0], [2.0]]) * eager.sqrt(s)).reshape(-1)[1:]).sum()

    assert eager.grad(f)(eager.array([0.0, 4.0])).tolist() == [4, 5]
