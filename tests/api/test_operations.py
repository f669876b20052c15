"""Every row of the operation table, across dtypes, layouts and transforms."""

import itertools
import operator
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
from helpers import DTYPES, LAYOUTS, assert_same, quietly, sample
from operations import OPERATIONS, dtypes_of, numpy_result, result_kind

import eager
from eager._core.convert import hold, operand
from eager._core.dispatch import Trace
from eager.primitives import elementwise
from eager.testing import assert_allclose, check_grads, check_vmap

each_operation = pytest.mark.parametrize("op", OPERATIONS, ids=str)


def each_operation_in(dtypes, result_kinds):
    cases = [(op, dtype) for dtype in dtypes for op in OPERATIONS if result_kind(op, dtype) in set(result_kinds)]
    return pytest.mark.parametrize(("op", "dtype"), cases, ids=[f"{dtype.__name__}-{op}" for op, dtype in cases])


def test_the_table_has_a_row_for_each_elementwise_function():
    assert set(elementwise.__all__) <= {op.name for op in OPERATIONS}


@each_operation
def test_values_and_dtypes_are_numpys_in_every_layout(op):
    for dtype, layout in itertools.product(DTYPES, LAYOUTS.values()):
        if dtype.kind not in op.kinds:
            continue
        arrays = op.arrays(dtype)
        expected = numpy_result(op, arrays)
        if expected is None:
            with pytest.raises(TypeError):
                op.call(eager, *map(layout, arrays))
            continue
        found = op.call(eager, *map(layout, arrays))
        assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
        if op.exact and layout is eager.array:
            assert_same(found, expected)
        else:
            assert_allclose(found, expected, rtol=0.02 if dtype == np.float16 else None)


@each_operation_in([np.float64, np.complex128], "biufc")
def test_derivatives_match_finite_differences_in_every_mix_of_modes(op, dtype):
    arrays = op.arrays(dtype)
    expected = numpy_result(op, arrays)
    if expected.dtype.kind in "fc":
        check_grads(partial(op.call, eager), arrays, order=2)
    else:
        # An untracked result is one that may leave through np.asarray.
        inside = eager.vjp(lambda *xs: np.asarray(op.call(eager, *xs)), *arrays)[0]
        np.testing.assert_array_equal(inside, expected)


def mappable_arrays(op):
    return next(arrays for dtype in (float, int) if numpy_result(op, arrays := op.arrays(dtype)) is not None)


@each_operation
def test_vmap_is_a_loop(op):
    check_vmap(partial(op.call, eager), mappable_arrays(op))


@each_operation
def test_vmap_composes_with_itself_and_with_derivatives(op):
    arrays = mappable_arrays(op)
    call = partial(op.call, eager)
    inner = eager.vmap(call, (0, *[None] * (len(arrays) - 1)))
    check_vmap(inner, [np.stack([arrays[0], arrays[0]]), *arrays[1:]])
    if numpy_result(op, arrays).dtype.kind == "f" and arrays[0].dtype.kind == "f":
        everything = tuple(range(len(arrays)))
        check_vmap(eager.grad(lambda *xs: eager.sin(call(*xs)).sum(), everything), arrays)
        check_vmap(lambda *xs: eager.jvp(call, xs, xs), arrays)
        check_grads(inner, [np.stack([arrays[0], arrays[0] * 0.99]), *arrays[1:]], order=1)


@each_operation_in([np.float16, np.float32], "f")
def test_gradients_keep_the_dtype_of_narrow_floats(op, dtype):
    arrays = op.arrays(dtype)
    gradient = eager.grad(lambda xs: op.call(eager, *xs).sum())
    found, wide = gradient(arrays), gradient([x.astype(float) for x in arrays])
    assert [x.dtype for x in found] == [x.dtype for x in arrays]
    assert_allclose(found, wide, *([0.03, 0.03] if dtype == np.float16 else [1e-4, 1e-4]))


@each_operation
@pytest.mark.parametrize("mode", [eager.fuse, eager.jit], ids=["fuse", "jit"])
def test_graph_mode_gives_eagers_results(op, mode):
    # The neighbours give the operation something to be fused with.
    def call(*xs):
        found = op.call(eager, *[x | False if x.dtype == bool else +x for x in xs])
        return found, found == 1

    compiled, layouts = mode(call), itertools.cycle(LAYOUTS.values())
    for dtype in dtypes_of(op):
        tensors = [next(layouts)(x) for x in op.arrays(dtype)]
        (found, _), (expected, _) = compiled(*tensors), call(*tensors)
        assert found.dtype == expected.dtype
        assert_allclose(found, expected, *((0, 0) if op.exact else ()))


class LabelChecker(Trace):
    """Runs each primitive as it is, and checks its einsum labels against the shapes."""

    def interpret(self, primitive, operands, params, *_):
        inners = [x.inner if self.owns(x) else x for x in operands]
        result = primitive(*inners, params=params)
        of_operands, of_result = primitive.axes(inners, params)
        lengths = defaultdict(set)
        for labels, value in zip((*of_operands, of_result), (*inners, result), strict=True):
            for label, length in zip(reversed(labels), reversed(value.shape), strict=False):
                lengths[label].add(length)
        assert all(len(found - {1}) <= 1 for label, found in lengths.items() if label != "*"), primitive
        assert set(of_result) - {"*"} <= set("".join(of_operands)), primitive
        leading = [x.shape[: max(x.ndim - len(labels), 0)] for x, labels in zip(inners, of_operands, strict=True)]
        assert result.shape[: result.ndim - len(of_result)] == np.broadcast_shapes(*leading), primitive
        return self.wrap(result)


@each_operation
def test_axis_labels_describe_the_shapes(op):
    checker, arrays = LabelChecker(differentiates=False), mappable_arrays(op)
    found = op.call(eager, *[hold(checker.wrap(operand(eager.array(x)))) for x in arrays])
    assert_allclose(found, numpy_result(op, arrays))


NUMBERS = [True, 3, -3, 300, 2**63, 2**70, -(2**70), 2.5, 1j, np.float32(2), np.int8(2), np.float64(2)]


@pytest.mark.parametrize("apply", [operator.add, operator.truediv, operator.lt, operator.eq, operator.and_])
def test_promotion_is_numpys(apply):
    arrays = [sample((3,), dtype, low=0.5) for dtype in DTYPES]
    for x, other in itertools.product(arrays, arrays + NUMBERS):
        wrapped = eager.array(other) if isinstance(other, np.ndarray) else other
        for order in (1, -1):
            try:
                with quietly():
                    expected = apply(*(x, other)[::order])
            except (TypeError, OverflowError) as error:
                if x.dtype == bool and apply in (operator.lt, operator.eq):
                    continue  # NumPy cannot compare bools with large ints; eager can
                with pytest.raises(TypeError if isinstance(error, TypeError) else OverflowError):
                    apply(*(eager.array(x), wrapped)[::order])
            else:
                assert_same(apply(*(eager.array(x), wrapped)[::order]), expected)


def test_an_elementwise_function_names_the_keyword_that_it_refuses():
    with pytest.raises(TypeError, match=r"sin\(\) takes its arguments by position, and no out="):
        eager.sin(1.0, out=eager.zeros(()))


def test_every_cast_is_numpys():
    for source, target in itertools.product(DTYPES, DTYPES):
        x = sample((40,), source, low=0 if target.kind == "u" else -100, high=100)
        with quietly():
            for layout in LAYOUTS.values():
                assert_same(layout(x).astype(target), x.astype(target))


def test_float16_conversions_are_exact_for_every_value_and_every_tie():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    with quietly():
        finite = np.sort(halves[np.isfinite(halves)].astype(float))
        ties = (finite[1:] + finite[:-1]) / 2
        doubles = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65520, 1e9, np.nan]])
        for dtype in (np.float32, np.float64):
            assert_same(eager.array(halves).astype(dtype), halves.astype(dtype))
            assert_same(eager.array(doubles.astype(dtype)).astype(np.float16), doubles.astype(dtype).astype("f2"))


LARGE_SHAPES = [(700_001,), (200_000, 3), (3, 200_000), (801, 803), (50, 7, 61, 33), (2, 20_001, 3, 3)]


@pytest.mark.parametrize("shape", LARGE_SHAPES, ids=str)
def test_tiled_and_threaded_sweeps_match_numpy(shape):
    a, b = sample(shape, np.float32), sample(shape, np.float64, seed=1)
    for first, second in itertools.product(LAYOUTS.values(), list(LAYOUTS.values())[:3]):
        x, y = first(a), second(b)
        assert_same(x * y, a * b)
        assert_same(x - y[..., :1], a - b[..., :1])
        assert_same(eager.where(x > 0, y[0], 1), np.where(a > 0, b[0], 1))
        x += y
        assert_same(x, (a + b).astype(np.float32))
        x[...] = y
        assert_same(x, b.astype(np.float32))


@pytest.mark.parametrize("shape", LARGE_SHAPES, ids=str)
def test_tiled_and_threaded_reductions_match_numpy(shape):
    a = sample(shape, np.float32)
    axes = [axes for n in range(1, a.ndim + 1) for axes in itertools.combinations(range(a.ndim), n)]
    for layout, axis in itertools.product(LAYOUTS.values(), axes):
        x = layout(a)
        assert_allclose(x.sum(axis), a.sum(axis, dtype=float), rtol=1e-6, atol=1e-6)
        assert_same(x.max(axis), a.max(axis))
        assert_same((x > 1).sum(axis), (a > 1).sum(axis))
        assert_same(x.argmin(axis[0]), a.argmin(axis[0]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floor_division_and_remainders_have_numpys_bits(dtype):
    rng, info, count = np.random.default_rng(0), np.finfo(dtype), 100_000
    b = rng.standard_normal(count).astype(dtype) * np.exp2(rng.integers(-20, 20, count), dtype=dtype)
    wholes = np.rint(rng.standard_normal(count) * np.exp2(np.sort(rng.integers(0, info.nmant + 4, count))))
    multiples = b * wholes.astype(dtype)
    tiny = rng.integers(-999, 999, (2, count)).astype(dtype) * info.smallest_subnormal
    edges = np.array([0, info.smallest_subnormal, info.tiny, 0.1, 1, 3, info.max, np.nan], dtype)
    edges = np.concatenate([edges, -edges])
    pairs = [(multiples, b), (np.nextafter(multiples, 0), b), (np.nextafter(multiples, np.inf), b), (b[::-1], b), tiny]
    pairs += [(multiples[::3], dtype(0.1)), *itertools.product(edges[:, None], repeat=2)]
    for x, y in pairs:
        with np.errstate(all="ignore"):
            wanted = np.array(divmod(x, y))
        found = np.array(divmod(eager.array(x), y))
        np.testing.assert_array_equal(found, wanted)
        np.testing.assert_array_equal(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]))


def test_float32_sums_do_not_drift_along_a_slow_axis():
    assert eager.ones((20_000_000, 2), eager.float32).mean(0).tolist() == [1, 1]
    rows = eager.broadcast_to(eager.array([100, -100], eager.float32), (1_000_000, 2)).copy()
    assert rows.std(0).tolist() == [0, 0]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_the_gradient_of_a_long_complex_abs_is_its_direction_at_every_scale(dtype):
    z = np.random.default_rng(0).standard_normal(2000).view(complex).astype(dtype)
    z[[300, 600, 900]] *= [0, np.finfo(dtype).tiny * 16, np.finfo(dtype).max / 16]
    found = eager.grad(lambda z: abs(z).sum())(eager.array(z))
    assert found.dtype == dtype
    assert_allclose(found, np.exp(1j * np.angle(z)) * (z != 0), rtol=1e-6)


def test_floating_point_errors_give_inf_and_nan_in_silence():
    with np.errstate(all="raise"):
        assert_same(eager.array([1.0, 0.0]) / 0, [np.inf, np.nan])
        assert_same(eager.array([1]) // 0, [0])
        assert np.isnan(eager.zeros(0).mean().item())
        assert np.ones(2).sum() == 2  # and no flag is left for NumPy to trip over
