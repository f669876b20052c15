"""Numbers at the edges: tails, infinities, branch cuts, whole powers, Python's bools, and errors in others' loops."""

import operator
from fractions import Fraction

import mpmath as mp
import numpy as np
import pytest
import scipy.special
import torch
from devices import DEVICE

import eager
from eager import ops, special

FLOATS = [np.float16, np.float32, np.float64]
SMOOTH = {
    "sigmoid": (ops.sigmoid, torch.sigmoid),
    "silu": (ops.silu, torch.nn.functional.silu),
    "softplus": (ops.softplus, torch.nn.functional.softplus),
    "gelu": (ops.gelu, torch.nn.functional.gelu),
    "tanh_gelu": (lambda x: ops.gelu(x, True), lambda x: torch.nn.functional.gelu(x, approximate="tanh")),
    "quick_gelu": (ops.quick_gelu, lambda x: x * torch.sigmoid(1.702 * x)),
    "mish": (ops.mish, lambda x: x * torch.tanh(torch.log1p(torch.exp(x)))),
    "softsign": (ops.softsign, lambda x: x / (1 + x.detach().sign() * x)),
    "tanhshrink": (ops.tanhshrink, torch.nn.functional.tanhshrink),
    "asinh": (eager.asinh, torch.asinh),
}


def reverse(f):
    return eager.grad(lambda x: f(x).sum())


def forward(f):
    return lambda x: eager.jvp(f, (x,), (eager.ones_like(x),))[1]


def fused(f):
    def call(*args):
        with eager.fuse():
            return f(*args)

    return call


def bits(x):
    return x.numpy().tobytes()


# Tails


@pytest.mark.parametrize("derive", [reverse, forward])
@pytest.mark.parametrize("x", [np.float16(-9), np.float32(-53), np.float32(-87), np.float64(-700)])
def test_the_logarithm_of_a_sigmoid_keeps_its_slope_in_the_tail(derive, x):
    found = derive(lambda x: eager.log(ops.sigmoid(x)))(eager.array(x))
    assert found.item() == pytest.approx(1, rel=2 * float(np.finfo(x.dtype).eps))


def test_activations_keep_their_digits_in_the_tail():
    assert reverse(ops.silu)(eager.array(np.float16(-9))).item() == np.float16(-9.87e-4)
    assert ops.gelu(np.float32(-7)).item() == pytest.approx(-8.958688e-12, rel=2e-7, abs=0)


@pytest.mark.parametrize("name", ["silu", "softplus", "gelu", "tanh_gelu", "quick_gelu", "mish"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_rectifiers_have_their_limits_at_infinity(name, dtype):
    f, x = SMOOTH[name][0], eager.array([-np.inf, np.inf, np.nan], dtype)
    np.testing.assert_array_equal(f(x).numpy(), [0, np.inf, np.nan])
    np.testing.assert_array_equal(reverse(f)(x).numpy(), [0, 1, np.nan])
    assert reverse(reverse(f))(x).tolist()[:2] == [0, 0]


@pytest.mark.parametrize("name", SMOOTH)
def test_higher_derivatives_of_activations_are_pytorchs(name):
    (ours, theirs), points = SMOOTH[name], np.array([-6, -1.3, -0.2, 0.01, 0.7, 2.5, 6])
    x = torch.tensor(points, requires_grad=True)
    wanted = theirs(x)
    for derive in (reverse, forward, reverse):
        ours, (wanted,) = derive(ours), torch.autograd.grad(wanted.sum(), x, create_graph=True)
        np.testing.assert_allclose(ours(eager.array(points)).numpy(), wanted.detach().numpy(), 1e-9, 1e-13)


@pytest.mark.parametrize("name", SMOOTH)
@pytest.mark.parametrize("dtype", FLOATS)
def test_activations_and_their_slopes_have_the_same_bits_in_a_plan(name, dtype):
    x = eager.array(np.random.default_rng(0).normal(0, 4, (37, 5)), dtype).T
    for f in (SMOOTH[name][0], reverse(SMOOTH[name][0])):
        assert bits(eager.jit(f)(x)) == bits(f(x)) == bits(eager.vmap(f)(x))


def test_activations_take_integers_and_complex_numbers():
    z, n = np.array([0.5 - 1j, -2 + 0.3j]), np.array([-128, 3], np.int8)
    for x, wide in ((z, z), (n, n.astype(float))):
        curve = np.tanh(np.sqrt(2 / np.pi) * (wide + 0.044715 * wide**3))
        np.testing.assert_allclose(ops.sigmoid(x).numpy(), 1 / (1 + np.exp(-wide)), 1e-13)
        np.testing.assert_allclose(ops.silu(x).numpy(), wide / (1 + np.exp(-wide)), 1e-13)
        np.testing.assert_allclose(ops.gelu(x).numpy(), wide * scipy.special.ndtr(wide), 1e-13)
        np.testing.assert_allclose(ops.gelu(x, True).numpy(), wide * (1 + curve) / 2, 1e-13)


# Losses


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("weight", [None, 1.0])
def test_the_logistic_loss_of_an_infinite_logit_is_its_limit(dtype, weight):
    x, target = eager.array([-np.inf, np.inf] * 2, dtype), eager.array([0, 1, 1, 0], dtype)

    def loss(x):
        return ops.binary_cross_entropy_with_logits(x, target, "none", pos_weight=weight)

    assert loss(x).tolist() == [0, 0, np.inf, np.inf]
    assert reverse(loss)(x).tolist() == [0, 0, -1, 1]


def test_the_logistic_loss_of_a_confident_logit_keeps_its_digits():
    found = ops.binary_cross_entropy_with_logits(np.float32(15), np.float32(1))
    assert found.dtype == np.float32 and found.item() == pytest.approx(3.0590227e-7, rel=2e-7, abs=0)


def test_a_float16_loss_is_finite_where_only_its_terms_overflow():
    x, zeros = np.array([6e4, *[0] * 99], np.float16), np.zeros(100, np.float16)
    assert bits(ops.mse_loss(x / 100, target=zeros)) == np.float16(3600).tobytes()
    assert bits(ops.l1_loss(x, -x)) == np.float16(1200).tobytes()
    assert ops.cross_entropy(np.stack([x, -x], 1), np.ones(100, int)).item() == 1201
    assert ops.mse_loss(x, zeros.astype(np.float32)).dtype == np.float32


# Branch cuts


@pytest.mark.parametrize("derive", [reverse, forward])
def test_on_a_branch_cut_the_slope_is_of_the_side_that_the_value_took(derive):
    assert derive(lambda x: eager.asin(x + 0j).imag)(eager.array(3.0)).item() == pytest.approx(8**-0.5)


@pytest.mark.parametrize("name", ["arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh", "sqrt", "log1p"])
def test_slopes_along_both_sides_of_both_axes_are_those_of_numpys_values(name):
    f, lying = getattr(np, name), [(x, zero) for x in (-3, -0.4, 0.4, 3) for zero in (0.0, -0.0)]
    for order in (1, -1):
        before, z, after = (np.array([complex(*(x + h, zero)[::order]) for x, zero in lying]) for h in (-1e-6, 0, 1e-6))
        found = eager.jvp(f, (eager.array(z),), (np.full(8, complex(*(1, 0)[::order])),))[1]
        np.testing.assert_allclose(found.numpy(), (f(after) - f(before)) / 2e-6, 1e-7)


# Whole powers


def bases(dtype, count=600):
    """They span the range in which a small power is finite, and some way beyond."""
    rng, reach = np.random.default_rng(1), np.finfo(dtype).maxexp
    sizes = 2.0 ** (rng.uniform(-1, 1, count) * reach / rng.choice([1.1, 2, 3, 7, 31], count))
    return (sizes * rng.choice([-1, 1], count)).astype(dtype)


def raised_in_place(x, n):
    x = x.copy()
    x **= n
    return x


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("n", [-31, -7, -3, -2, -1, 0, 1, 2, 3, 4, 5, 16, 31])
def test_whole_powers_have_the_same_bits_however_they_are_asked_for(dtype, n):
    x = eager.array(bases(dtype))
    spellings = [
        lambda x: x**n,
        lambda x: x ** float(n),
        lambda x: pow(x, n),
        lambda x: np.power(x, n),
        lambda x: raised_in_place(x, n),
        lambda x: (x[::-1] ** n)[::-1],
        lambda x: x ** np.full(x.shape, n, dtype),
        lambda x: (x[:, None] ** np.array([0.3, n], dtype))[:, 1],
    ]
    assert len({bits(way(f)(x)) for f in spellings for way in (lambda f: f, eager.jit, fused)}) == 1


@pytest.mark.parametrize("device", ["cpu", DEVICE])
@pytest.mark.parametrize("dtype", FLOATS)
def test_whole_powers_are_right_to_the_last_place_and_at_zeros_and_infinities(device, dtype):
    x, edges = bases(dtype, 150), np.array([0, -0.0, np.inf, -np.inf, 1, -1], dtype)
    for n in (-31, -3, -2, -1, 0, 1, 3, 4, 11, 31):
        with np.errstate(all="ignore"):
            wanted = np.array([float(mp.mpf(float(each)) ** n) for each in x]).astype(dtype)
            assert bits(eager.pow(eager.array(edges, device=device), n)) == np.power(edges, dtype(n)).tobytes()
        found = (eager.array(x, device=device) ** n).numpy()
        np.testing.assert_allclose(found, wanted, np.finfo(dtype).eps, 2 * np.finfo(dtype).smallest_subnormal)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("derive", [reverse, forward])
def test_slopes_of_whole_powers_have_the_same_bits_in_a_plan(dtype, derive):
    x = eager.array(bases(dtype))
    for n in (3, 3.0, -2, 9):
        slope = derive(lambda x, n=n: x**n)
        assert bits(slope(x)) == bits(eager.jit(slope)(x)) == bits(fused(slope)(x))


def test_whole_powers_of_doubles_are_rounded_once():
    x = np.random.default_rng(2).uniform(-9, 9, 200)
    for n in (-5, -2, 3, 10, 31):
        assert (eager.array(x) ** n).tolist() == [float(Fraction(each) ** n) for each in x]


@pytest.mark.parametrize("device", ["cpu", DEVICE])
def test_a_negative_power_of_a_huge_complex_number_is_zero(device):
    assert (eager.array([1e20 + 1e20j, 2j], np.complex64, device=device) ** -3).tolist() == [0, 0.125j]


# Python's bools

TRANSFORMS = {
    "jit": lambda f, r: eager.jit(f)(r),
    "grad": lambda f, r: eager.value_and_grad(f)(r)[0],
    "jvp": lambda f, r: eager.jvp(f, (r,), (1.0,))[0],
    "jit of grad": lambda f, r: eager.jit(eager.value_and_grad(f))(r)[0],
    "grad of jit": lambda f, r: eager.value_and_grad(eager.jit(f))(r)[0],
    "checkpoint": lambda f, r: eager.value_and_grad(eager.checkpoint(f))(r)[0],
}
WITH_BOOLS = {
    **{
        name: lambda r, name=name: getattr(operator, name)(r > 1, r > 0)
        for name in "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor".split()
    },
    "neg": lambda r: -(r > 1),
    "pos": lambda r: +(r > 1),
    "abs": lambda r: abs(r > 1) + np.True_,
    "a constant on the left": lambda r: True + (r > 1),
    "a constant on the right": lambda r: (r > 1) - True,
    "a product that is added": lambda r: (r > 0) * (r > 1) + (r > 0),
    "a negative power": lambda r: ((r > 0) + (r > 1)) ** -2,
    "in place": lambda r: operator.iadd(r > 0, r > 1),
    "divmod": lambda r: divmod(r > 1, r > 0)[0],
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("name", WITH_BOOLS)
def test_comparisons_of_python_numbers_compute_as_pythons_bools(transform, name):
    def f(r):
        return r * (WITH_BOOLS[name](r) * 1000)  # which would not fit a small integer

    assert [TRANSFORMS[transform](f, r) for r in (0.5, 2.0)] == [f(0.5), f(2.0)]


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_numpys_bools_still_add_as_numpys(transform):
    assert TRANSFORMS[transform](lambda r: r * ((r > 0) + (r > 1)), np.float64(2)) == 2
    assert TRANSFORMS[transform](lambda r: r * np.add(r > 0, r > 1), 2.0) == 2
    assert TRANSFORMS[transform](lambda r: r * ((r > 0) + np.True_), 2.0) == 2


# Errors in SciPy's loops


@pytest.mark.parametrize("f", [special.digamma, special.gamma])
@pytest.mark.parametrize("way", [lambda f: f, eager.jit, fused, eager.vmap], ids=["eager", "jit", "fuse", "vmap"])
@pytest.mark.parametrize("count", [1, 200_000])
def test_an_error_in_scipys_loop_is_raised_as_it_is(f, way, count):
    z = eager.full(count, 30 + 0j)
    z[-1] = -1
    with scipy.special.errstate(all="raise"), pytest.raises(scipy.special.SpecialFunctionError):
        way(lambda z: f(z) + 1)(z)
    with scipy.special.errstate(all="warn"), pytest.warns(scipy.special.SpecialFunctionWarning):
        way(lambda z: f(z) + 1)(z)


def test_scipy_is_not_told_of_an_earlier_overflow():
    huge, z = eager.array([1e308]), eager.array([2 + 0j])
    with scipy.special.errstate(all="raise"):
        assert (huge * huge).item() == np.inf and special.digamma(z).item() == pytest.approx(1 - np.euler_gamma)


def test_inverting_a_comparison_of_python_numbers_gives_pythons_int_and_says_so():
    with pytest.warns(eager.EagerWarning, match="logical_not"):
        assert eager.jit(lambda r: ~(r > 1))(2.0) == -2
