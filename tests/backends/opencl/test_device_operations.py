"""The operation table on an OpenCL device, against NumPy.

A program takes a CPU driver a third of a second to build, so this runs half of the rows in float32, and some in
another seeded dtype. With ``--full`` it runs every row, dtype and layout, and both variants of the kernels.
"""

import itertools
import random
from functools import partial

import numpy as np
import pytest
from devices import DEVICE, OTHER_VARIANT
from helpers import DTYPES, LAYOUTS, assert_same, quietly, sample
from operations import OPERATIONS, dtypes_of, numpy_result, result_kind

import eager
from eager.primitives import elementwise
from eager.testing import assert_allclose

each_operation = pytest.mark.parametrize("op", OPERATIONS, ids=str)
each_variant = pytest.mark.parametrize("device", [DEVICE, OTHER_VARIANT], ids=str)
STRIDED = [LAYOUTS[name] for name in ("transposed", "reversed", "strided")]


def check(op, dtype, layout, device):
    arrays = op.arrays(dtype)
    expected = numpy_result(op, arrays)
    with eager.default_device(device):
        tensors = [layout(x) for x in arrays]
        with eager.profile() as run:
            found = op.call(eager, *tensors)
    assert (found.dtype, found.shape, found.device) == (expected.dtype, expected.shape, device)
    assert {event.device for event in run.events if event.name != "to_device"} <= {device}
    if op.name == "reciprocal" and dtype.kind in "iu":
        expected = np.where(arrays[0] == 0, 0, expected)  # NumPy casts an infinity, which C leaves undefined
    assert_allclose(found, expected, rtol=0.02 if dtype == np.float16 else None, err_msg=str(dtype))


@pytest.mark.sampled(2)
@each_operation
def test_values_and_dtypes_are_numpys(op, full):
    dtypes, chance = dtypes_of(op), random.Random(op.name)
    if full:
        for dtype, layout in itertools.product(dtypes, [eager.array, *STRIDED]):
            check(op, dtype, layout, DEVICE)
        for dtype in dtypes:
            check(op, dtype, chance.choice(STRIDED), OTHER_VARIANT)
        return
    if np.float32 in dtypes:
        check(op, np.dtype(np.float32), chance.choice(STRIDED), DEVICE)
    others = [dtype for dtype in dtypes if dtype != np.float32]
    if others and (np.float32 not in dtypes or chance.random() < 1 / 3):
        check(op, chance.choice(others), chance.choice(STRIDED), DEVICE)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("op", [op for op in OPERATIONS if result_kind(op, np.float32) == "f"], ids=str)
def test_mapped_gradients_are_the_cpus(op, full):
    batches = [np.stack([x, x * np.float32(0.97)]) for x in op.arrays(np.float32)]
    gradient = eager.vmap(eager.grad(lambda xs: (op.call(eager, *xs) * 1.5).sum()))
    expected = gradient(batches)
    for wrap in [lambda f: f, eager.jit, eager.fuse][: 3 if full else 1]:
        with eager.default_device(DEVICE):
            found = wrap(gradient)([eager.array(x) for x in batches])
        assert {x.device for x in found} == {DEVICE}
        assert_allclose(found, expected, 1e-4, 1e-5)


def special_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        numbers = [0, 1, 2, 7, info.bits - 1, info.bits, 100, info.max, info.min, -1, -2, -7]
        return np.array([n for n in numbers if n >= info.min], dtype)
    if dtype.kind == "c":
        parts = [0.0, 1e-3, -0.5, 1.0, -3.0]
        return np.array([complex(a, b) for a in parts for b in parts], dtype)
    return np.array([0.0, -0.0, 0.1, 0.5, 1, -1, 2, -2.5, 7, np.inf, -np.inf, np.nan], dtype)


def by_default_only(*names):
    return [pytest.param(dtype, marks=() if dtype.name in names else pytest.mark.full) for dtype in DTYPES]


@pytest.mark.parametrize(
    "dtype", by_default_only("bool", "int8", "int64", "uint32", "float16", "float32", "complex64"), ids=str
)
def test_special_values_give_what_they_give_on_the_cpu(dtype):
    # Fused, so that a few programs hold the whole table.
    a, b = (x.ravel() for x in np.meshgrid(*[special_values(dtype)] * 2))
    calls = {}
    for name in elementwise.__all__:
        function = getattr(eager, name)
        if dtype.kind not in "fc" and name in ("pow", "reciprocal"):
            continue
        try:
            function(*[a, b][: function.primitive.arity])
        except TypeError:
            continue
        calls[name] = lambda *xs, f=function: f(*xs[: f.primitive.arity])
    assert len(calls) > 30

    def everything(*xs):
        return {name: call(*xs) for name, call in calls.items()}

    expected = everything(a, b)
    found = eager.fuse(everything)(eager.array(a, device=DEVICE), eager.array(b, device=DEVICE))
    for name in calls:
        ours, theirs = found[name].numpy(), expected[name].numpy()
        if dtype.kind == "c":  # at a pole, only that there is one
            assert (np.isfinite(ours) == np.isfinite(theirs)).all(), name
            ours, theirs = ours[np.isfinite(theirs)], theirs[np.isfinite(theirs)]
        assert ours.dtype == theirs.dtype
        assert_allclose(ours, theirs, err_msg=name)


def test_every_cast_is_numpys(full):
    for source in DTYPES if full else map(np.dtype, ["bool", "int16", "uint64", "float16", "float64", "complex64"]):
        x = sample((40,), source, low=0, high=100)
        with quietly():
            found = eager.fuse(lambda t: [(+t if t.dtype != bool else t).astype(each) for each in DTYPES])(
                eager.array(x, device=DEVICE)
            )
            for ours, target in zip(found, DTYPES, strict=True):
                assert_same(ours, x.astype(target))


def test_float16_is_rounded_once_to_nearest_even():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with quietly():
        finite = np.sort(halves[np.isfinite(halves)].astype(float))
        ties = (finite[1:] + finite[:-1]) / 2
        doubles = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520, 1e9, np.nan]])
        assert_same(eager.array(halves, device=DEVICE).astype(np.float32), halves.astype(np.float32))
        for x in (doubles, doubles.astype(np.float32)):
            assert_same(eager.array(x, device=DEVICE).astype(np.float16), x.astype(np.float16))


def test_integers_of_mixed_signs_and_powers_are_as_on_the_cpu():
    signed, unsigned = np.array([-1, 5, 2**62]), np.array([2**64 - 1, 5, 1], np.uint64)
    a, b = eager.array(signed, device=DEVICE), eager.array(unsigned, device=DEVICE)
    assert_same(a < b, signed < unsigned)
    assert_same(b == a, unsigned == signed)
    assert_same(a**3, signed**3)
    for exponent in (-1, a):
        with pytest.raises(ValueError, match="negative integer powers"):
            a **= exponent
    assert_same(a, signed)


SHAPES = [(70_001,), (20_000, 3), (3, 20_000), (301, 303), (5, 7, 61, 33), (2, 3, 2, 3, 2, 3, 2)]


@each_variant
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_large_sweeps_match_numpy_in_any_layout(device, shape):
    a, b = sample(shape, np.float32), sample(shape, np.float32, seed=1)
    with eager.default_device(device):
        for first, second in zip([eager.array, *STRIDED], [eager.array, eager.array, *STRIDED], strict=False):
            x, y = first(a), second(b)
            assert_same(x * y, a * b)
            assert_same(x * y[..., :1], a * b[..., :1])
            x *= y
            assert_same(x, a * b)
        assert_same(eager.array(a) * eager.array(np.asfortranarray(b)), a * b)


@each_variant
@pytest.mark.parametrize("shape", SHAPES[:-1], ids=str)
def test_large_reductions_scans_and_sorts_match_numpy(device, shape):
    a = sample(shape, np.float32).round(2)
    a.flat[[11, 5000]] = np.nan if len(shape) == 4 else 9
    for layout in (eager.array, LAYOUTS["transposed"]):
        with eager.default_device(device):
            x = layout(a)
        for axis in [axes for n in range(1, a.ndim + 1) for axes in itertools.combinations(range(a.ndim), n)]:
            assert_allclose(x.sum(axis), a.sum(axis, dtype=float), rtol=1e-5, atol=1e-4)
        assert_same(x.argmax(), a.argmax())
        for axis in range(a.ndim):
            assert_same(x.max(axis), a.max(axis))
            assert_same(x.argmax(axis), a.argmax(axis))
            assert_allclose(x.cumsum(axis), a.cumsum(axis, dtype=float), rtol=1e-5, atol=1e-3)
            assert_same(eager.sort(x, axis), np.sort(a, axis))
            assert_same(x.argsort(axis), a.argsort(axis, stable=True))


@each_variant
def test_float32_sums_do_not_drift(device):
    assert eager.ones((20_000_000, 2), eager.float32, device=device).mean(0).tolist() == [1, 1]
    assert_allclose(eager.full(3_000_000, 0.1, eager.float32, device=device).sum(), 3e5, rtol=3e-6)


@each_variant
@pytest.mark.parametrize("dtype", [np.float32, np.complex128, np.int16, bool])
def test_matrix_products_match_numpy_across_tile_edges(device, dtype):
    pairs = [
        ((67, 35), (35, 130)),
        ((3, 1, 9, 17), (2, 17, 20)),
        ((5, 1500), (1500, 6)),
        ((2, 1, 3, 4, 5), (3, 1, 5, 6)),
    ]
    if dtype == np.float32:
        pairs += [((1500, 19), (19, 1450)), ((300, 200), (200,)), ((200,), (200, 300))]
    for (left, right), layout in itertools.product(pairs, [eager.array, LAYOUTS["transposed"]]):
        a, b = sample(left, dtype), sample(right, dtype, seed=1)
        with eager.default_device(device):
            assert_allclose(layout(a) @ layout(b), a @ b, *[1e-4, 1e-3] * (dtype == np.float32))


@pytest.mark.parametrize("place", [np.asarray, partial(eager.array, device=DEVICE)], ids=["host", "device"])
def test_duplicate_indices_give_the_cpus_bits(place):
    rows, columns = np.random.default_rng(0).integers(-7, 7, (2, 40, 50))
    base, values = sample((7, 3, 9), np.float32), sample((40, 50, 3), np.float32, seed=1)

    def program(x, v, i, j):
        y = x.copy()
        y[i, :, j] = v
        return (y * y).sum() + (x[i, :, j] * v).sum(), y

    derive = eager.grad(program, (0, 1), has_aux=True)
    expected = derive(base, values, rows, columns)
    found = derive(*[eager.array(x, device=DEVICE) for x in (base, values)], place(rows), place(columns))
    assert_allclose(found, expected, 0, 0)


@each_variant
def test_draws_are_the_cpus(device):
    weights = np.array([0.1, 0, 0.2, 0.05, 0.4, 0.25, 0])

    def draws():
        rng = eager.random.default_rng(5)
        exact = [
            rng.random((7, 33), np.float32),
            rng.random(101),
            rng.uniform(-1, 3, 9),
            rng.integers(-5, 2**40, 50),
            rng.permutation(3000),
            rng.permutation(eager.arange(12).reshape(3, 4), axis=1),
            rng.choice(7, 200, p=weights),
            rng.choice(7, 4, replace=False, p=weights),
            rng.choice(eager.arange(9.0), 5, replace=False),
            eager.vmap(lambda x: x + rng.permutation(40) + rng.random(40), randomness="different")(eager.zeros(3)),
            eager.jit(lambda: rng.random(5))(),
        ]
        return exact, [rng.standard_normal(99, np.float32), rng.normal(1, 2, 50)]

    expected = draws()
    with eager.default_device(device):
        found = draws()
        with pytest.raises(ValueError, match="sum to 1"):
            eager.random.choice(7, p=weights * 2)
        with pytest.raises(ValueError, match="fewer nonzero"):
            eager.random.choice(7, 6, replace=False, p=weights)
    assert {x.device for x in found[0] + found[1]} == {device}
    assert_allclose(found[0], expected[0], 0, 0)
    assert_allclose(found[1], expected[1])
