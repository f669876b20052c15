"""The kernels that work along axes or through masks, at sizes and layouts that reach each of their loops."""

import itertools

import numpy as np
import pytest
from helpers import assert_same

import eager
from eager.testing import check_grads

DTYPES = "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()
LAYOUTS = {
    "contiguous": lambda xp, a: xp.array(a),
    "transposed": lambda xp, a: xp.array(a.T.copy()).T,
    "reversed": lambda xp, a: xp.array(a)[::-1, ..., ::-2],
    "broadcast": lambda xp, a: xp.broadcast_to(xp.array(a[0]), a.shape),
}


def sample(dtype, shape, seed=0):
    """With ties, and with the extremes and the special values of the dtype."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        wide = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return np.where(rng.random(shape) < 0.5, wide, rng.integers(0, 4, shape, dtype))
    special = [0.0, -0.0, 1, 1 + np.finfo(dtype).eps, 1 + 2 * np.finfo(dtype).eps, np.inf, -np.inf, np.nan, -np.nan]
    a = np.where(rng.random(shape) < 0.2, rng.choice(special, shape), rng.standard_normal(shape)).astype(dtype)
    if dtype.kind == "c":
        a.imag = rng.integers(0, 3, shape)
    return a


def pairs(a, count=None):
    return [(layout(eager, a), layout(np, a)) for layout in list(LAYOUTS.values())[:count]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_orders_extremes_and_totals_match_numpy_along_every_axis(dtype):
    for shape in [(3, 2), (1, 1), (40, 3, 21), (2, 1100)]:
        for x, a in pairs(sample(dtype, shape)):
            for axis in [None, *range(a.ndim)]:
                assert_same(eager.argsort(x, axis), a.argsort(axis, stable=True))
                ordered, wanted = eager.sort(x, axis).numpy(), np.sort(a, axis, stable=True)
                np.testing.assert_array_equal(ordered, wanted, strict=True)
                np.testing.assert_array_equal(*[np.signbit(each.real[wanted == 0] * 1.0) for each in (ordered, wanted)])
                for name in ("argmax", "argmin", "count_nonzero", "any", "all"):
                    assert_same(getattr(eager, name)(x, axis), np.asarray(getattr(np, name)(a, axis), None)[()])
        for x, a in pairs(np.minimum(sample("u1", shape), 1).astype(dtype)):
            for axis, name, wide in itertools.product(range(a.ndim), ["cumsum", "cumprod"], [None, dtype]):
                assert_same(getattr(x, name)(axis, wide), getattr(a, name)(axis, wide))


def test_argsort_is_stable_when_keys_differ_only_in_their_last_bits():
    rng = np.random.default_rng(0)
    near = 1 + rng.integers(0, 50, 5000) * 2.0**-52
    for a in [np.append(near, [-1e300, 1e300]), rng.integers(0, 5, 5000), np.arange(99.0), np.arange(99)[::-1] // 2]:
        assert_same(eager.argsort(a), a.argsort(stable=True))


@pytest.mark.parametrize("dtype", DTYPES[1:9])
def test_integers_in_a_narrow_range_sort_at_either_end_of_their_dtype(dtype):
    steps = np.random.default_rng(0).integers(0, 100, 600, dtype)
    for a in (np.iinfo(dtype).min + steps, np.iinfo(dtype).max - steps):
        assert_same(eager.sort(a), np.sort(a))
        assert_same(eager.argsort(a), a.argsort(stable=True))


def test_work_that_is_split_between_threads_matches_numpy():
    a = np.random.default_rng(0).integers(-9, 9, (530, 1030)).astype("f4")
    mask = a > 3
    for x, axis in itertools.product([eager.array(a), eager.array(a.T.copy()).T], [0, 1]):
        assert_same(x.cumsum(axis), a.cumsum(axis))
        assert_same(x.argmax(axis), a.argmax(axis))
        assert_same(eager.argsort(x, axis), a.argsort(axis, stable=True))
        assert_same((x > 3).sum(axis), mask.sum(axis))
        assert_same(x[mask], a[mask])
        assert eager.count_nonzero(x) == np.count_nonzero(a)
    for found, wanted in zip(eager.nonzero(a), a.nonzero(), strict=True):
        assert_same(found, wanted)
    x[mask] = -a[mask]
    assert_same(x, np.where(mask, -a, a))
    row = eager.grad(lambda v: eager.broadcast_to(v, a.shape)[mask].sum())(eager.array(a[0]))
    assert_same(row, mask.sum(0).astype("f4"))


@pytest.mark.parametrize("dtype", ["?", "i2", "f4", "f8", "c16"])
def test_masks_read_and_write_as_in_numpy(dtype):
    for shape, density in itertools.product([(2, 3), (0, 4), (3, 1, 5), (5, 1100)], [0, 0.02, 0.5, 1]):
        masks = np.random.default_rng(1).random(shape) < density
        for (x, a), (p, mask) in zip(pairs(sample(dtype, shape), 3), pairs(masks, 3), strict=True):
            assert_same(x[p], a[mask])
            for found, wanted in zip(eager.nonzero(x), a.nonzero(), strict=True):
                assert_same(found, wanted)
            kept, before = x.copy(), a.copy()
            x[p], a[mask] = x[p][::-1], a[mask][::-1]
            assert_same(x, a)
            x[mask], a[mask] = 1, 1
            assert_same(x, a)
            assert_same(kept, before)
        assert eager.zeros(shape, dtype)[masks].shape == (masks.sum(),)


def test_a_masked_write_of_the_wrong_length_writes_nothing():
    x = eager.arange(4.0)
    with pytest.raises(ValueError, match=r"shape \(2,\) into a selection of shape \(3,\)"):
        x[x > 0] = [1.0, 2.0]
    assert x.tolist() == [0, 1, 2, 3]


def test_a_masked_write_may_read_the_memory_that_it_writes():
    a = np.arange(6.0)
    eager.asarray(a)[a > 0] = a[:5]
    assert a.tolist() == [0, 0, 1, 2, 3, 4]
    flags = np.array([True, False, True] * 900)
    wanted = flags & ~flags[::-1]
    eager.asarray(flags)[flags[::-1]] = False
    assert_same(eager.array(flags), wanted)


RULES = {
    "prod": lambda x, axis: x.prod(axis),
    "max": lambda x, axis: x.max(axis),
    "cumprod": lambda x, axis: x.cumprod(axis),
    "sort": eager.sort,
}


@pytest.mark.parametrize("name", RULES)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_gradient_kernels_agree_with_forward_mode_at_zeros_and_ties(name, dtype):
    rng = np.random.default_rng(0)
    a = rng.choice([0, 1, -1, 1.25, 0.75], (9, 2, 20), p=[0.02, 0.38, 0.2, 0.2, 0.2]).astype(dtype)
    axes = [None, 0, 1, 2, *([(0, 2), (1, 2), ()] if name in ("prod", "max") else [])]
    for (x, _), axis in itertools.product([*pairs(a), pairs(a[..., :3].copy())[0]], axes):
        f = lambda x: RULES[name](x, axis)  # noqa: B023, E731
        y, pull = eager.vjp(f, x)
        tangent, cotangents = rng.standard_normal(x.shape).astype(dtype), rng.random((2, *y.shape)).astype(dtype)
        gradients = eager.vmap(pull)(eager.array(cotangents))[0].numpy()
        assert_same(pull(eager.array(cotangents[1]))[0], gradients[1])
        slope = eager.jvp(f, (x,), (tangent,))[1].numpy()
        terms = gradients[0] * tangent
        assert abs(terms.sum() - (slope * cotangents[0]).sum()) <= 50 * np.finfo(dtype).eps * abs(terms).sum()


@pytest.mark.parametrize("shape", [(1, 4), (9, 4)])
def test_zero_beats_infinity_in_the_gradient_of_a_product(shape):
    x = eager.array(np.broadcast_to([2.0, np.inf, 3.0, 5.0], shape))
    assert eager.grad(lambda x: x.cumprod(1)[:, 0].sum())(x).tolist() == [[1, 0, 0, 0]] * shape[0]


@pytest.mark.parametrize("name", ["prod", "cumprod"])
def test_products_have_exact_second_derivatives_at_zeros(name):
    check_grads(lambda x: RULES[name](x, 1), (eager.array([[2.0, 0.0, 3.0, 0.0, 0.5], [1, 2, 0, 3, -1]]),), order=2)


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0), (1, 1), ()])
@pytest.mark.parametrize("name", ["prod", "cumprod", "sort"])
def test_gradients_of_empty_and_single_elements(name, shape):
    x = eager.ones(shape)
    gradient, curvature = eager.jvp(eager.grad(lambda x: RULES[name](x, None).sum()), (x,), (x,))
    assert_same(gradient, np.ones(shape))
    assert_same(curvature, np.zeros(shape))
