"""Norms, variances and their kin are right wherever the result is in range, whatever their squares do."""

import itertools
import math
from importlib import import_module

import mpmath
import numpy as np
import pytest
from helpers import sample

import eager
from eager import linalg, ops, optim
from eager.compat import mindspore, paddle
from eager.distributed import ProcessMesh, Shard, shard_tensor
from eager.testing import check_grads, check_vmap

SIZES = [
    *((np.float16, size) for size in (2e-7, 2e-4, 1, 300, 1.5e4)),
    *((np.float32, size) for size in (1e-44, 1e-25, 1, 1e19, 1e21, 8e37)),
    *((np.float64, size) for size in (1e-322, 1e-200, 1, 5e153, 1e200, 4e307)),
]
BASE = np.array([3.0, -4.0, 2.0, 4.0])


def exact_norm(order):
    return lambda *x: mpmath.fsum(abs(each) ** order for each in x) ** (1 / mpmath.mpf(order))


def exact_var(*x):
    mean = mpmath.fsum(x) / len(x)
    return mpmath.fsum((each - mean) ** 2 for each in x) / len(x)


def exact_std(*x):
    return mpmath.sqrt(exact_var(*x))


def with_nan(f):
    return lambda x: f(eager.concat([x, eager.full(1, math.nan, x.dtype, device=x.device)]))


MEASURES = {
    "norm": (linalg.norm, exact_norm(2)),
    "frobenius": (lambda x: linalg.matrix_norm(x.reshape(2, 2)), exact_norm(2)),
    "column": (lambda x: linalg.vector_norm(eager.stack([x, x], axis=1), axis=0)[1], exact_norm(2)),
    **{f"order {p}": (lambda x, p=p: linalg.norm(x, p), exact_norm(p)) for p in (3, 10, 0.5, -2)},
    "var": (eager.var, exact_var),
    "std": (eager.std, exact_std),
    "nanvar": (with_nan(np.nanvar), exact_var),
    "nanstd": (with_nan(np.nanstd), exact_std),
}


def exactly(f, x):
    """The value and the gradient."""
    with mpmath.workdps(60):
        point = [mpmath.mpf(float(each)) for each in x]
        step, value = max(map(abs, point)) * mpmath.mpf(10) ** -25, f(*point)
        moved = [f(*point[:i], point[i] + step, *point[i + 1 :]) for i in range(len(x))]
        return float(value), [float((each - value) / step) for each in moved]


def assert_within_units(found, wanted, dtype, units=4):
    limits, found = np.finfo(dtype), np.asarray(found)
    with np.errstate(over="ignore"):
        wanted = np.asarray(wanted).astype(dtype).astype(float)
    assert found.dtype == dtype
    np.testing.assert_allclose(found.astype(float), wanted, units * float(limits.eps), float(limits.smallest_subnormal))


@pytest.mark.parametrize("name", MEASURES)
def test_values_and_gradients_at_every_size(name):
    f, exact = MEASURES[name]
    for dtype, size in SIZES:
        x = (BASE * size).astype(dtype)
        value, gradient = exactly(exact, x)
        units = 16 if name == "order 10" and dtype == np.float64 else 4
        assert_within_units(f(eager.array(x)), value, dtype)
        if name.startswith("order") and not 1e-300 < size < 1e300:
            continue  # the manual lists these gradients as inexact
        for slopes in (eager.grad(f), eager.jacfwd(f), eager.jit(eager.grad(f))):
            assert_within_units(slopes(x), gradient, dtype, units)
        assert_within_units(eager.vmap(eager.grad(f))(np.stack([x, np.ones_like(x)]))[0], gradient, dtype, units)


@pytest.mark.parametrize(
    "placed",
    [
        lambda x: eager.array(x, device=import_module("devices").DEVICE),  # only these need a driver
        lambda x: eager.array(x, device=import_module("devices").WITHOUT_FLOAT64),
        lambda x: shard_tensor(eager.array(x), ProcessMesh([0, 1]), [Shard(0)]),
    ],
    ids=["device", "device without float64", "sharded"],
)
@pytest.mark.full
def test_devices_and_shards_keep_the_range(placed):
    for name, size in itertools.product(["norm", "std", "order 3"], [1e-25, 1, 1e21]):
        (f, exact), x = MEASURES[name], (BASE * size).astype(np.float32)
        for found, wanted in zip(eager.value_and_grad(f)(placed(x)), exactly(exact, x), strict=True):
            assert_within_units(found.numpy(), wanted, np.float32, 8)


def test_complex_norms_and_deviations():
    for dtype, size in [(np.complex64, 1e-25), (np.complex64, 1e21), (np.complex128, 1e200)]:
        z, real = (np.array([3 + 4j, -3 - 4j]) * size).astype(dtype), np.finfo(dtype).dtype
        for f, factor in [(linalg.norm, math.sqrt(2)), (eager.std, 1)]:
            value, gradient = eager.value_and_grad(f)(z)
            assert_within_units(value, 5 * factor * size, real)
            assert_within_units(gradient.view(real), np.array([0.3, 0.4, -0.3, -0.4]) * factor, real)


@pytest.mark.parametrize(("dtype", "offset"), [(np.float16, 2047), (np.float32, 1e7), (np.float64, 2.0**52)])
def test_a_mean_that_must_be_rounded_costs_no_digits(dtype, offset):
    for f in (eager.std, with_nan(np.nanstd)):
        value, gradient = eager.value_and_grad(f)(np.array([offset, offset + 1], dtype))
        assert (value, gradient.tolist()) == (0.5, [-0.5, 0.5])
    assert eager.std(np.full(7, np.finfo(dtype).max, dtype)) == 0


@pytest.mark.parametrize("dtype", [np.float32, np.float64, pytest.param(np.complex128, marks=pytest.mark.full)])
def test_every_layout_and_choice_of_axes_agrees_with_numpy(dtype):
    a = sample((3, 1, 40, 5), dtype)
    wide = sample((530, 520), dtype)  # enough for several threads and panels
    arrays = [a, a.T, a[::-1, :, ::2], a.transpose(2, 0, 3, 1), np.broadcast_to(a, (3, 2, 40, 5)), wide, wide.T]
    for x, keepdims in itertools.product(arrays, [False, True]):
        for axis in [axes for count in range(x.ndim + 1) for axes in itertools.combinations(range(x.ndim), count)]:
            size = np.sqrt((abs(x) ** 2).sum(axis, np.float64, keepdims=True))
            found, pull = eager.vjp(lambda x: linalg.vector_norm(x, axis=axis, keepdims=keepdims), x)  # noqa: B023
            np.testing.assert_allclose(found, size if keepdims else size.squeeze(axis), 1e-6)
            np.testing.assert_allclose(pull(np.ones_like(found))[0], x / size, 1e-6)
            wanted = x.astype(complex).var(axis, keepdims=keepdims)
            np.testing.assert_allclose(eager.var(x, axis, keepdims=keepdims), wanted, 1e-6, 1e-30)


def test_lines_of_different_sizes_each_keep_their_range():
    sizes = np.array([1e-200, 1, 1e200, 0])
    columns = np.outer([3, 4], sizes)
    assert_within_units(linalg.vector_norm(columns, axis=0), 5 * sizes, np.float64)
    assert_within_units(linalg.vector_norm(columns.T.copy(), axis=1), 5 * sizes, np.float64)
    assert_within_units(eager.std(columns, 0), sizes / 2, np.float64)
    assert_within_units(linalg.norm(np.full(640_000, 1e200)), 8e202, np.float64, 512)


@pytest.mark.parametrize("dtype", [float, complex])
def test_higher_derivatives_and_batching(dtype):
    x, mask = sample((2, 3), dtype), np.array([True, False, True])
    for f in (
        lambda x: linalg.vector_norm(x, axis=0),
        lambda x: eager.std(x, -1, correction=1),
        lambda x: eager.var(x, keepdims=True),
        lambda x: np.std(x, where=mask, ddof=1),
        lambda x: np.var(x, -1, mean=x[..., :1]),
    ):
        check_grads(f, (x,))
        check_vmap(f, (sample((4, 2, 3), dtype),))
    masks = np.array([mask, ~mask])
    np.testing.assert_allclose(
        eager.vmap(lambda m: np.std(eager.array(x), where=m))(masks), [x.std(where=m) for m in masks]
    )


@pytest.mark.parametrize(("dtype", "size"), [each for each in SIZES if each[1] > 1])
def test_clipping_gives_the_direction(dtype, size):
    grads = [eager.array([3 * size], dtype), eager.array([4 * size], dtype)]
    for clip in (optim.clip_by_global_norm, eager.jit(optim.clip_by_global_norm)):
        assert_within_units(eager.concat(clip(grads, 1.0)), [0.6, 0.8], dtype)
        assert_within_units(eager.concat(clip(grads, 2.0**-12)), np.array([0.6, 0.8]) / 4096, dtype)
        assert eager.concat(clip(grads, math.inf)).tolist() == eager.concat(grads).tolist()


def test_the_global_norm_of_tiny_gradients_and_its_curvature_at_a_leaf_of_zeros():
    grads = [np.float32([3e-25]), np.float32([4e-25])]
    assert_within_units(optim.global_norm(grads), 5e-25, np.float32)
    assert_within_units(eager.concat(optim.clip_by_global_norm(grads, 1e-25)), [6e-26, 8e-26], np.float32)
    assert eager.hessian(lambda x: optim.global_norm([x, np.array([4.0])]))(0.0) == 0.25
    assert optim.global_norm([]) == 0


@pytest.mark.parametrize(("dtype", "size"), [each for each in SIZES if each[1] > 1])
def test_normalizing_gives_the_direction(dtype, size):
    x = np.array([[3 * size, 4 * size]], dtype)
    ms, pd = mindspore.Tensor(x), paddle.to_tensor(x)
    for found in (
        paddle.nn.functional.normalize(pd),
        mindspore.ops.L2Normalize(1)(ms),
        mindspore.ops.renorm(ms, 2, 0, 1.0),
    ):
        assert_within_units(found.numpy(), [[0.6, 0.8]], dtype)
    assert_within_units(mindspore.ops.cosine_similarity(ms, ms[:, ::-1]).numpy(), [0.96], dtype)
    assert_within_units(mindspore.nn.RMSELoss()(ms, 0 * ms).numpy(), 12.5**0.5 * size, dtype)
    assert_within_units(ops.layer_norm(x / 2, 2), [[-1, 1]], dtype)
    statistics = eager.zeros(1, dtype), eager.ones(1, dtype)
    assert_within_units(ops.batch_norm(x.T / 2, *statistics, training=True), [[-1], [1]], dtype)


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_correlations_do_not_depend_on_the_units(size):
    x = sample((2, 5))
    np.testing.assert_allclose(np.corrcoef(eager.array(x * [[size], [1]])), np.corrcoef(x))
    np.testing.assert_allclose(np.corrcoef(eager.array(x.T * [size, 1]), rowvar=False), np.corrcoef(x))
