"""Jacobians, Hessians, nests, ``checkpoint`` and ``debug_nans``."""

import inspect
from collections import namedtuple

import numpy as np
import pytest
import scipy.optimize
from helpers import GRADIENTS, sample

import eager
import eager.numpy as enp
from eager._core.storage import release_cache, usage
from eager.testing import assert_allclose, check_grads, check_vmap

JACOBIANS = pytest.mark.parametrize("jacobian", [eager.jacfwd, eager.jacrev, eager.jacobian])


def by_differences(f, x, step=1e-6):
    columns = [(f(x + step * e) - f(x - step * e)) / (2 * step) for e in np.eye(x.size).reshape(-1, *x.shape)]
    return np.stack(columns, -1).reshape(*np.shape(columns[0]), *x.shape)


def looping(x):
    out = np.zeros_like(x[0])
    for i in range(3):
        out[i] = out[i - 1] * x[1, i] + (np.sin(x[0, i]) if x[0, i] > 0 else x[0, i] ** 2)
    return out[:, None] * np.arange(40)


@JACOBIANS
def test_jacobians_of_code_that_branches_and_writes_match_differences(jacobian):
    x, calls = sample((2, 3)), []
    found = jacobian(lambda x: calls.append(1) or looping(x))(x)
    assert type(found) is np.ndarray and found.flags.writeable and len(calls) == 1
    assert_allclose(found, by_differences(looping, x), 1e-6, 1e-6)
    assert_allclose(jacobian(looping)(eager.array(x)), found)


@JACOBIANS
def test_a_jacobian_has_the_results_nest_around_the_arguments(jacobian):
    def f(p, unused, scale):
        return {"y": p["a"] * p["b"] * scale, "n": (p["b"] > 0).sum()}

    found = jacobian(f, (0, 1))({"a": 2.0, "b": np.float32([1, 3])}, np.ones((0, 2)), scale=2)
    assert_allclose(found["y"], ({"a": [2, 6], "b": 4 * np.eye(2)}, np.zeros((2, 0, 2))))
    assert_allclose(found["n"][0], {"a": 0, "b": [0, 0]})
    assert type(jacobian(eager.sin)(0.0)) is np.float64


@JACOBIANS
def test_jacobians_with_one_complex_side_follow_the_gradients_convention(jacobian):
    z = sample((2,), complex)
    assert_allclose(jacobian(lambda z: abs(z) ** 2)(z), np.diag(2 * z))
    assert_allclose(jacobian(lambda x: eager.exp(1j * x))(z.real), np.diag(1j * np.exp(1j * z.real)))
    with pytest.raises(TypeError, match="real and imaginary"):
        jacobian(eager.exp)(z)
    with pytest.raises(TypeError, match="int64"):
        jacobian(eager.exp)(np.arange(2))


@JACOBIANS
def test_jacobians_compose_with_the_other_transforms(jacobian):
    f, x = jacobian(lambda x: eager.tanh(x[:, None] * x * np.arange(10)[:, None, None])), sample((3,))
    check_grads(f, [x], order=1)
    check_vmap(f, [x])
    assert_allclose(eager.jit(f)(x), f(x))


def rosenbrock(x, scale=100.0):
    return (scale * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def test_hessians_and_their_products_are_scipys():
    x, v = sample((5,)), sample((5,), seed=1)
    assert_allclose(eager.hessian(rosenbrock)(x), scipy.optimize.rosen_hess(x))
    assert_allclose(eager.hvp(rosenbrock)(x, v, 100.0), scipy.optimize.rosen_hess_prod(x, v))
    options = {"jac": eager.grad(rosenbrock), "hessp": eager.hvp(rosenbrock), "method": "trust-ncg"}
    assert_allclose(scipy.optimize.minimize(rosenbrock, abs(x), (10.0,), **options).x, 1, 1e-3)
    assert_allclose(eager.hessian(lambda a, b: a * a * b, (0, 1))(3.0, 5.0), ((10, 6), (6, 0)))


def test_elementwise_grad_nests():
    x = sample((2, 3))
    assert_allclose(
        eager.elementwise_grad(eager.elementwise_grad(lambda k, x: np.sin(k * x), 1), 1)(2, x), -4 * np.sin(2 * x)
    )


def test_flatten_goes_there_and_back_with_gradients():
    pair = namedtuple("pair", "a b")
    tree = {"w": pair(np.float32([[1, 2]]), 3.0), "rest": [None, np.array([4])]}
    vector, unflatten = eager.flatten(tree)
    back = unflatten(vector + 0.5)
    assert_allclose(back, eager.tree_map(lambda x: x + 0.5, tree))
    assert (type(vector), back["w"].a.dtype, type(back["w"].b)) == (np.ndarray, np.float32, np.float64)
    assert not np.shares_memory(unflatten(vector)["rest"][1], vector)
    assert_allclose(eager.grad(lambda v: unflatten(v)["w"].a.sum() * unflatten(v)["w"].b)(vector), [3, 3, 3, 0])
    assert_allclose(eager.grad(lambda t: (eager.flatten(t)[0] ** 2).sum())([1.0, np.ones(2)]), [2, [2, 2]])
    with pytest.raises(ValueError, match=r"\(4,\) is needed"):
        unflatten(np.zeros(5))
    with pytest.raises(ValueError, match="another nest"):
        eager.tree_map(max, [1, 2], [1])


@pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=list(GRADIENTS))
def test_a_checkpoint_changes_no_gradient(gradient):
    def loss(wrap, x):
        seen = []

        def stage(state):
            out = eager.zeros(3)
            for i in range(3):
                out[i] = eager.tanh(out[i - 1] + state[i] * x.prod())
                seen.append(out[i])
            state[0] *= 2
            return wrap(eager.sin)(out)

        state = x.copy()
        return wrap(stage)(wrap(stage)(state)).sum() + sum(seen) * state[0]

    x = eager.array(sample((3,)))
    assert_allclose(gradient(lambda x: loss(eager.checkpoint, x))(x), eager.grad(lambda x: loss(lambda f: f, x))(x))
    if gradient is eager.grad:
        check_grads(lambda x: loss(eager.checkpoint, x), [x])


def test_a_checkpoint_keeps_weights_draws_and_side_effects():
    def run(wrap):
        eager.random.seed(0)
        nn = eager.nn
        net = nn.SequentialCell(nn.BatchNorm2d(2), nn.Dropout(), nn.Flatten(), nn.Dense(2, 1)).set_train()
        x = eager.array(sample((4, 2, 1, 1), np.float32))
        return eager.grad(lambda: (wrap(net)(x) ** 2).sum(), None, weights=net.trainable_params())(), net.state_dict()

    assert_allclose(run(eager.checkpoint), run(lambda f: f))


def test_a_checkpoint_keeps_only_the_inputs_of_its_stretches():
    def stage(x):
        for _ in range(10):
            x = eager.sin(x)
        return x

    def held(wrap):
        def f(x):
            for _ in range(5):
                x = wrap(stage)(x)
            return x

        release_cache()
        before = usage()[0]
        kept = eager.vjp(f, eager.ones(100_000))
        return (usage()[0] - before) / kept[0].nbytes

    assert held(eager.checkpoint) < 8 and held(lambda f: f) > 45


def test_an_exception_inside_a_checkpoint_leaves_the_tape_usable():
    def f(x):
        with pytest.raises(IndexError):
            eager.checkpoint(lambda: (x * 2)[5])()
        return (x * x).sum()

    assert_allclose(eager.grad(f)(np.ones(2)), [2, 2])


@pytest.mark.parametrize("wrap", [lambda f: f, eager.fuse, eager.jit, eager.vmap, eager.elementwise_grad])
def test_debug_nans_names_the_line_of_the_first_nan(wrap):
    def f(x):
        y = eager.log(x - 2)
        return y + 1

    wrapped, line = wrap(f), inspect.getsourcelines(f)[1] + 1
    wrapped(eager.ones(2))
    with eager.debug_nans():
        wrapped(eager.full(2, 3.0))
        with pytest.raises(FloatingPointError, match=f"log gave NaN at .*test_jacobians.py, line {line}$"):
            wrapped(eager.ones(2))
    assert eager.isnan(f(eager.ones(2))).all()


def test_debug_nans_names_the_forward_line_of_a_nan_in_the_backward_pass():
    def f(x):
        y = x @ np.array([[0.0]])
        return eager.sqrt(y).sum()

    line = inspect.getsourcelines(f)[1] + 1
    with eager.debug_nans():
        assert_allclose(eager.grad(lambda x: eager.sqrt(x * x).sum())(np.zeros(1)), [0])
        with pytest.raises(FloatingPointError, match=f"gradient of matmul gave NaN at .*, line {line}$"):
            eager.grad(f)(np.ones((1, 1)))


def partly_filled(x):
    np.full(50, np.nan)  # leaves NaNs in the memory that NumPy hands out next
    buffer = enp.empty(50)
    buffer[:4] = x
    return buffer[:4]


@pytest.mark.parametrize(
    "f",
    [
        partly_filled,
        lambda x: np.log(x, out=np.zeros_like(x), where=x > 0),
        lambda x: np.divide(x, x, out=np.zeros_like(x), where=x != 0),
        lambda x: x * np.isclose(x + np.inf, np.inf, rtol=0),
        lambda x: eager.stats.gamma.pdf(x, 2) + eager.stats.beta.pdf(x, 2, 3),
        lambda x: eager.stats.t.logpdf(x, np.inf) + x * eager.stats.poisson.pmf(-1, 0),
    ],
)
def test_debug_nans_does_not_stop_at_what_the_program_never_sees(f):
    x, both = np.array([-1, 0, 0.5, 2]), eager.value_and_grad(lambda x: f(x).sum())
    with eager.debug_nans():
        found = both(x)
    assert_allclose(found, both(x))
