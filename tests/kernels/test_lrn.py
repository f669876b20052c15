"""Local response normalisation against other frameworks' results and against its formula."""

import itertools
import json

import numpy as np
import pytest
from helpers import GRADIENTS, LAYOUTS, WRAPPINGS, assert_same, sample
from operations import lrn_formula
from places import DATA

import eager
from eager.ops import local_response_norm, lrn, lrn_grad
from eager.testing import assert_allclose, check_grads, check_vmap

CASES = json.loads((DATA / "lrn_reference.json").read_text())["cases"]


def gradient_formula(dy, x, before, after, bias, alpha, beta, axis):
    dy, wide = (np.moveaxis(each.astype(np.float64), axis, 0) for each in (dy, x))
    s = np.array([bias + alpha * np.square(wide[max(c - before, 0) : c + after + 1]).sum(0) for c in range(len(dy))])
    t = dy * wide * s ** (-beta - 1)
    spread = np.array([t[max(j - after, 0) : j + before + 1].sum(0) for j in range(len(dy))])
    return np.moveaxis(dy * s**-beta - 2 * alpha * beta * wide * spread, 0, axis).astype(x.dtype)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_results_match_the_reference_frameworks(case):
    with np.load(DATA / "lrn_reference.npz") as stored:
        arrays = {role: stored[name] for role, name in case["arrays"].items()}
    c, tolerances = case["canonical"], {"rtol": case["rtol"], "atol": case["atol"]}
    options = ((c["before"], c["after"]), c["bias"], c["coef"], c["beta"])
    y = lrn(arrays["x"], *options, axis=c["axis"])
    assert y.dtype == case["dtype"]
    assert_allclose(y, arrays["y"], **tolerances)
    if case["framework"] in ("torch", "paddle"):
        given = {key: value for key, value in case["args"].items() if key != "data_format"}
        assert_allclose(local_response_norm(arrays["x"], **given, axis=c["axis"]), arrays["y"], **tolerances)
    if "dx" in arrays:
        assert_allclose(lrn_grad(arrays["dy"], arrays["x"], *options, axis=c["axis"]), arrays["dx"], **tolerances)
        pullback = eager.vjp(lambda x: lrn(x, *options, axis=c["axis"]), arrays["x"])[1]
        assert_allclose(pullback(arrays["dy"])[0], arrays["dx"], **tolerances)


@pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)
class TestUnderEveryTransform:
    def test_defaults(self, wrap):
        assert_allclose(wrap(lrn)(eager.array([[0.1, 0.3]])), [[0.09534626, 0.28603878]], atol=1e-8)

    def test_even_windows_lean_as_each_convention_says(self, wrap):
        x = eager.array([[1.0, 2.0, 3.0]])
        assert_allclose(wrap(lambda x: local_response_norm(x, 2, 2, 1, 1))(x), [[1 / 2, 1 / 3, 3 / 14]])
        assert_allclose(wrap(lambda x: lrn(x, (0, 1), 1, 1, 1))(x), [[1 / 6, 1 / 7, 3 / 10]])

    def test_a_large_value_does_not_spoil_distant_windows(self, wrap):
        y = wrap(lambda x: lrn(x, 1, beta=0.75))(eager.array([[1e4] + [1] * 7], eager.float32))
        assert_allclose(y[0, 2:7], 0.353553)

    def test_a_nan_reaches_only_its_own_windows(self, wrap):
        x = eager.ones((2, 8))
        x[0, 4] = np.nan
        assert eager.isnan(wrap(lambda x: lrn(x, 1))(x)).sum() == 3

    def test_float16_widens_before_squaring(self, wrap):
        y = wrap(lambda x: local_response_norm(x, 5))(eager.full((1, 5), 300, eager.float16))
        assert y.dtype == np.float16
        assert y[0, 2].item() == np.float16(300 / 10**0.75)

    def test_a_radius_beyond_the_channels_is_clipped(self, wrap):
        x = sample((2, 4, 3))
        for radius in (7, 10**9, 10**30):
            assert_allclose(wrap(lambda x, r=radius: lrn(x, r))(eager.array(x)), lrn_formula(x, 3, 3, 1, 1, 0.5, 1))

    @pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2), (2, 3, 0)])
    def test_empty_input_gives_an_empty_result(self, wrap, shape):
        assert wrap(lrn)(eager.ones(shape)).shape == shape
        assert wrap(lambda x: lrn_grad(x, x))(eager.ones(shape)).shape == shape


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize(
    "shape", [(23,), (3, 13, 5), (2, 9, 300), (1, 40, 2500), (700, 11, 3), (2, 3, 4, 5, 6)], ids=str
)
def test_kernels_match_the_formula_on_any_axis_window_and_exponent(dtype, shape):
    x, dy = sample(shape, dtype), sample(shape, dtype, seed=1)
    windows = itertools.cycle([(2, 2), (0, 0), (3, 0), (1, 6), (7, 8), (1, 1)])
    for axis, beta in itertools.product(range(len(shape)), (0.75, 0.5, 1.0, 0.6, -0.3)):
        options = (next(windows), 0.8, 0.9, beta)
        flat = (*options[0], *options[1:], axis)
        assert_allclose(lrn(x, *options, axis=axis), lrn_formula(x, *flat))
        assert_allclose(lrn_grad(dy, x, *options, axis=axis), gradient_formula(dy, x, *flat))


def test_every_layout_gives_the_result_of_the_contiguous_copy():
    x, dy = sample((3, 7, 9, 11), np.float32), sample((3, 7, 9, 11), np.float32, seed=1)
    for first, second in itertools.product(LAYOUTS.values(), repeat=2):
        assert_allclose(lrn(first(x), 2), lrn(x, 2), rtol=1e-6, atol=0)
        assert_allclose(lrn_grad(second(dy), first(x), 2), lrn_grad(dy, x, 2))


def test_a_general_exponent_is_accurate_over_the_whole_float32_range():
    x = np.float32(10) ** np.linspace(-18, 18, 5000, dtype=np.float32)[None]
    for beta in (0.6, 0.01, 2.5, 11.0):
        with np.errstate(all="ignore"):
            expected = x * ((x * x).astype(float) ** -float(np.float32(beta))).astype(np.float32)
        assert_allclose(lrn(x, 0, 0.0, 1.0, beta), expected, rtol=5e-7, atol=1e-37)
    assert_same(lrn(np.float32([[0, 1]]), 0, -1.0, 0.5, 0.6), np.float32([[np.nan, np.nan]]))


def test_zero_bias_leaves_no_nan_between_short_rows():
    x, dy = sample((50, 6), low=0.5), sample((50, 6), seed=1)
    assert_allclose(lrn_grad(dy, x, 2, 0.0), gradient_formula(dy, x, 2, 2, 0, 1, 0.5, 1))


@pytest.mark.parametrize("derive", GRADIENTS.values(), ids=GRADIENTS)
def test_the_gradients_window_is_mirrored(derive):
    x, dy = sample((2, 5)), sample((2, 5), seed=1)
    found = derive(lambda x: (lrn(x, (0, 2)) * dy).sum())(eager.array(x))
    assert_allclose(found, gradient_formula(dy, x, 0, 2, 1, 1, 0.5, 1))


def test_lrn_grad_is_differentiable_and_mappable():
    args = (sample((2, 5, 3)), sample((2, 5, 3), seed=1))
    check_grads(lambda dy, x: lrn_grad(dy, x, (1, 2), 1.2, 0.8, 0.75), args)
    check_vmap(lambda dy, x: lrn_grad(dy, x, (1, 2), 1.2, 0.8, 0.75), args)


def test_grad_runs_the_one_gradient_kernel():
    x = eager.ones((2, 5, 3))
    with eager.profile() as p:
        eager.vjp(lrn, x)[1](x)
    assert [event.name for event in p.events] == ["lrn", "lrn_grad"]


@pytest.mark.parametrize(
    ("call", "error", "named"),
    [
        (lambda x: lrn(x, 0.1), TypeError, "depth_radius"),
        (lambda x: lrn(x, -1), ValueError, "depth_radius"),
        (lambda x: lrn(x, (1, 2, 3)), ValueError, "depth_radius"),
        (lambda x: lrn(x.astype(int)), TypeError, "x must be"),
        (lambda x: lrn(x, beta="1"), TypeError, "beta"),
        (lambda x: lrn(x, axis=2), np.exceptions.AxisError, "lrn"),
        (lambda x: lrn_grad(x[:1], x), ValueError, "dy has shape"),
        (lambda x: local_response_norm(x, 0), ValueError, "size"),
        (lambda x: eager.grad(lambda a: lrn(x, alpha=a).sum())(1.0), TypeError, "alpha would drop the gradient"),
    ],
)
def test_bad_arguments_are_named(call, error, named):
    with pytest.raises(error, match=named):
        call(eager.ones((2, 3)))
