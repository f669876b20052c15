"""The native shortcuts for common calls give what the general paths and NumPy give."""

import inspect
import itertools
import operator
import pickle

import numpy as np
import pytest

import eager
import eager.numpy as enp
from eager.testing import check_grads

DRAWS = {
    "random": lambda r, size: r.random(size),
    "random32": lambda r, size: r.random(size, np.float32),
    "normal32": lambda r, size: r.standard_normal(size, np.float32),
    "standard_normal": lambda r, size: r.standard_normal(size),
    "normal": lambda r, size: r.normal(0.3, 1.7, size),
    "uniform": lambda r, size: r.uniform(-3, np.float64(0.7), size),
    "integers": lambda r, size: r.integers(-(2**53), 2**53, size),
    "int8": lambda r, size: r.integers(-128, 127, size, np.int8, True),
    "uint16": lambda r, size: r.integers(2**16, None, size, np.uint16),
    "uint64": lambda r, size: r.integers(3, 9, size, np.uint64),
}


def assert_same(ours, theirs):
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_a_whole_draw_has_the_bits_of_its_primitives(draw):
    direct, observed = eager.random.default_rng(5), eager.random.default_rng(5)
    for size in (None, (), 0, 1, 3, 128, 129, (3, 0), (5, 77), 140_001):
        with eager.profile():
            expected = draw(observed, size)
        found = draw(direct, size)
        assert_same(found, expected)
        assert found.flags.writeable == (size is not None)
    assert_same(direct.state_dict()["state"], observed.state_dict()["state"])


def test_a_draw_leaves_snapshots_alone_and_a_refused_one_the_state():
    rng = eager.random.default_rng(1)
    snapshot, first = rng.state_dict(), rng.random(3)
    rng.load_state_dict(snapshot)
    for refused in (
        lambda: rng.normal(0, -1),
        lambda: rng.uniform(1, 0),
        lambda: rng.integers(3, 3),
        lambda: rng.integers(0, 129, dtype=np.int8),
        lambda: rng.integers(-1, 3, dtype=np.uint8),
        lambda: rng.random(-1),
    ):
        with pytest.raises(ValueError, match=r"must not|range|negative"):
            refused()
    assert_same(rng.random(3), first)
    assert_same(snapshot["state"], eager.random.default_rng(1).state_dict()["state"])


WRITES = [
    lambda np, a: np.add(a, a, out=a),
    lambda np, a: np.multiply(a, a[0], out=a),
    lambda np, a: np.subtract(a, a[::-1], out=a),
    lambda np, a: np.arctan2(a, a.T, out=(a,)),
    lambda np, a: np.power(2.0, a, out=a),
    lambda np, a: np.sin(a[0], out=a[:, 1]),
    lambda np, a: np.sin(a[0], out=a),
    lambda np, a: np.maximum(a[1:], a[:-1], out=a[1:]),
]


@pytest.mark.parametrize("library", [np, enp])
@pytest.mark.parametrize("write", WRITES)
def test_out_is_written_as_in_numpy_under_every_transform(write, library):
    def f(x):
        a = x.copy()
        write(library, a)
        return a

    data = np.random.default_rng(0).uniform(1, 2, (3, 3))
    expected = data.copy()
    write(np, expected)
    x = eager.array(data)
    for found in (f(x), eager.jit(f)(x), eager.vmap(f)(x[None])[0]):
        np.testing.assert_allclose(found, expected, rtol=1e-14)
    assert_same(x, data)
    check_grads(f, (x,), order=1)


def test_an_out_that_does_not_fit_is_cast_or_refused():
    x, narrow = eager.array([1.5, 2.5]), eager.zeros(2, np.float32)
    assert np.add(x, x, out=narrow) is narrow
    assert narrow.tolist() == [3, 5]
    assert np.less(eager.array([1, 2], np.int8), 1000, out=eager.zeros(2, bool)).all()
    with pytest.raises(TypeError, match="cannot write float64"):
        enp.add(x, x, out=eager.zeros(2, int))
    for out in (x[0], eager.broadcast_to(x[:1], (2,))):
        with pytest.raises(ValueError, match="read-only"):
            enp.sin(x, out=out)


@pytest.mark.parametrize("dtype", [bool, np.int16, np.float32, complex])
def test_repeat_and_item_follow_numpy_in_every_layout(dtype):
    data = (np.arange(24).reshape(2, 3, 4) % 5).astype(dtype)
    for view in (lambda a: a, lambda a: a.T, lambda a: a[::-1, 1:, ::2], lambda a: a[1, 2], lambda a: a[:, :0]):
        ours, theirs = view(eager.array(data)), view(data)
        for count in (0, 1, 3):
            for axis in (None, *range(-1, theirs.ndim)):
                assert_same(ours.repeat(count, axis), theirs.repeat(count, axis))
        for index in (*np.ndindex(theirs.shape), *[(i,) for i in range(-theirs.size, theirs.size)]):
            assert ours.item(*index) == theirs.item(*index)
        with pytest.raises(IndexError):
            ours.item(theirs.size)


@pytest.mark.parametrize("data", [[1.5, 2.0], (1, -2), [1, 2.5], [2.5, 1], [1, True], [2**63, 2**63], [1, 2**63]])
def test_a_list_of_numbers_has_numpys_dtype(data):
    assert_same(eager.array(data), np.array(data))
    assert_same(eager.array(data, np.float32), np.array(data, np.float32))


def test_mirrored_functions_pickle_and_have_signatures():
    assert pickle.loads(pickle.dumps(enp.take)) is enp.take
    assert inspect.signature(enp.take) == inspect.signature(np.take)
    endless = []
    endless.append(endless)
    with pytest.raises(RecursionError):
        enp.sum(endless)


def test_arithmetic_on_two_numbers_is_numpys():
    numbers = [0.1, -0.0, 0.0, 3.0, np.inf, np.nan, 2.0**53]
    others = [*numbers, 0, -7, 2**53 + 1, 2**70, True, np.int64(5), np.float32(0.1), np.float64(0.3)]
    for name in "add sub mul truediv lt le eq ne gt ge".split():
        for x, y in itertools.product(numbers, others):
            operation, ours, theirs = getattr(operator, name), eager.array([x])[0], np.array(x)
            with np.errstate(all="ignore"):
                np.testing.assert_array_equal(operation(ours, y).numpy(), operation(theirs, y), strict=True)
                np.testing.assert_array_equal(operation(y, ours).numpy(), operation(y, theirs), strict=True)
