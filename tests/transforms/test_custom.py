"""Functions with derivatives of their own."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from devices import DEVICE
from helpers import GRADIENTS, sample

import eager
import eager.numpy
from eager.testing import assert_allclose, check_grads, check_vmap


@eager.custom_vjp(nondiff_argnums=[0], numpy=True)
def bessel(order, x):
    assert type(x) is np.ndarray
    return scipy.special.jv(order, x)


bessel.defvjp(
    lambda order, x: (bessel(order, x), x),
    lambda order, x, g: (g * (bessel(order - 1, x) - bessel(order + 1, x)) / 2,),
)


@eager.custom_jvp(numpy=True)
def solve(a, b):
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(a), b)


@solve.defjvp
def _(primals, tangents):
    x = solve(*primals)
    return x, eager.linalg.solve(primals[0], tangents[1] - tangents[0] @ x)


def tripled(kind):
    """The identity times ``scale``, with a rule that is wrong on purpose."""
    f = kind(lambda x, scale=1.0: x * scale)
    if kind is eager.custom_vjp:
        f.defvjp(lambda x, scale: (x * scale, None), lambda _, g: (3 * g, None))
    else:
        f.defjvps(lambda t, y, x, scale: 3 * t, None)
    return f


@pytest.mark.parametrize("kind", [eager.custom_vjp, eager.custom_jvp])
@pytest.mark.parametrize("gradient", GRADIENTS.values(), ids=list(GRADIENTS))
def test_the_rule_is_used_under_every_transform(kind, gradient):
    f, x = tripled(kind), eager.array([1.0, 2.0])
    assert_allclose(gradient(lambda x: (f(x, scale=2.0) * x).sum())(x), 5 * x)
    assert_allclose(gradient(eager.checkpoint(lambda x: eager.jit(eager.jit(f))(x + 1).sum() * 2))(x), [6, 6])


def test_a_numpy_function_has_derivatives_of_every_order_from_a_reverse_rule():
    x = sample((3,))
    check_grads(lambda x: bessel(1, x), [x], order=2)
    assert_allclose(eager.hessian(lambda x: bessel(0, x).sum())(x), np.diag(scipy.special.jvp(0, x, 2)))
    assert type(bessel(0, x)) is np.ndarray and type(bessel(0, eager.array(x))) is eager.Tensor


def test_a_numpy_function_is_looped_and_called_back():
    def f(m, b):
        return eager.sin(solve(m @ m.T + eager.eye(2), b)).sum()

    m, b = sample((2, 2)), sample((2,))
    check_grads(f, [m, b], order=2)
    check_grads(eager.vmap(f, (None, 0)), [m, sample((3, 2))], order=1)
    for g in (f, eager.grad(f, (0, 1))):
        check_vmap(g, [m, b])
        check_vmap(eager.jit(g), [m, b])
        jitted = eager.jit(g)
        assert_allclose([jitted(m, b), jitted(2 * m, b), eager.fuse(g)(m, b)], [g(m, b), g(2 * m, b), g(m, b)])


def test_a_numpy_function_gives_its_result_to_the_device_of_its_argument():
    x = eager.array(sample((3,), np.float32), device=DEVICE)
    for f in (lambda x: bessel(0, x), eager.jit(lambda x: bessel(0, x))):
        assert f(x).device == DEVICE
        assert_allclose(f(x), scipy.special.j0(x.numpy()))


def test_nests_integers_and_unused_results_pass_through_a_rule():
    @eager.custom_vjp
    def f(p, index):
        return {"picked": p["a"][index] * p["b"], "other": p["a"], "count": index + 1}

    def backward(saved, g):
        (a, b), index, label = saved
        assert label == "saved"
        return {"a": g["other"] + (eager.arange(3) == index) * g["picked"] * b, "b": g["picked"] * a[index]}, None

    f.defvjp(lambda p, index: (f(p, index), ((p["a"], p["b"]), index, "saved")), backward)
    check_grads(lambda a, b: f({"a": a, "b": b}, eager.array(1))["picked"], [sample((3,)), 2.0])


def test_mistakes_in_a_rule_are_named():
    def with_rules(fwd=lambda x: (x, None), bwd=lambda _, g: (g,)):
        return eager.grad(lambda x: eager.custom_vjp(lambda x: x).defvjp(fwd, bwd)(x).sum())(np.ones(3))

    for error, match, options in [
        (TypeError, "output, residuals", {"fwd": lambda x: x}),
        (TypeError, "tuple of 1", {"bwd": lambda _, g: g}),
        (ValueError, r"shape \(2,\)", {"bwd": lambda _, g: (g[1:],)}),
        (ValueError, "read-only", {"fwd": lambda x: (x.__iadd__(1), None)}),
    ]:
        with pytest.raises(error, match=match):
            with_rules(**options)
    with pytest.raises(TypeError, match="defjvp"):
        eager.grad(eager.custom_jvp(eager.sin))(1.0)
    with pytest.raises(TypeError, match="nondiff_argnums is tracked"):
        eager.grad(bessel)(1.0, 2.0)
    with pytest.raises(TypeError, match="not one of its arguments"):
        eager.grad(lambda y: eager.custom_vjp(abs).defvjp(lambda x: (x * y, None), lambda _, g: (g,))(y))(1.0)
    positives = eager.jit(eager.custom_vjp(lambda x: x[x > 0], numpy=True))
    positives(eager.ones(2))
    with pytest.raises(ValueError, match="when it was recorded"):
        positives(eager.zeros(2))


@pytest.mark.parametrize("make", [np.ones, eager.ones])
def test_a_fixed_array_that_is_written_later_keeps_its_value_for_the_backward_rule(make):
    times = eager.custom_vjp(np.multiply, [0]).defvjp(lambda c, x: (c * x, None), lambda c, _, g: (c * g,))

    def f(x):
        c = make(2)
        y = times(c, x)
        c[:] = 7
        return y.sum()

    assert eager.grad(f)(np.ones(2)).tolist() == [1, 1]


def test_a_tall_jacobian_only_calls_a_reverse_rule():
    clip = eager.custom_vjp(lambda g: g.clip(-1, 1), numpy=True)
    f = eager.custom_vjp(lambda x: x).defvjp(lambda x: (x, None), lambda _, g: (clip(g),))
    assert eager.jacobian(lambda a: 5 * f(a * np.ones(70)))(1.0).tolist() == [1] * 70


def test_a_pullback_may_be_a_residual():
    f = eager.custom_vjp(np.multiply).defvjp(lambda *args: eager.vjp(np.multiply, *args), lambda pull, g: pull(g))
    check_grads(eager.vmap(eager.vmap(f, (0, None))), [sample((2, 3)), sample((2,))], order=2)


def test_a_rule_draws_random_numbers_as_its_vmap_says():
    f = eager.custom_vjp(lambda x: x).defvjp(lambda x: (x, eager.random.uniform()), lambda r, g: (r * g,))

    def slopes(randomness):
        return set(eager.grad(lambda x: eager.vmap(f, randomness=randomness)(x).sum())(np.ones(3)))

    assert (len(slopes("same")), len(slopes("different"))) == (1, 3)
    with pytest.raises(ValueError, match="randomness"):
        slopes(None)


def test_a_rule_may_call_any_ufunc_under_vmap_and_jit():
    f = eager.custom_vjp(scipy.special.j0, numpy=True)
    f.defvjp(lambda x: (f(x), x), lambda x, g: (-g * scipy.special.j1(x),))
    x, slopes = sample((3,)), eager.vmap(eager.grad(f))
    jitted = eager.jit(slopes)
    assert_allclose([slopes(x), jitted(x), jitted(2 * x)], [-scipy.special.j1(each) for each in (x, x, 2 * x)])
    with pytest.raises(TypeError, match="j1 would drop"):
        eager.vmap(eager.hessian(f))(x)


def test_a_numpy_function_makes_ndarrays_also_when_it_is_given_no_tensor():
    is_ndarray = eager.custom_vjp(lambda n: type(eager.numpy.zeros(n)) is np.ndarray, numpy=True)
    assert eager.grad(lambda x: x * is_ndarray(2))(1.0) == 1
