"""``vmap``: axes, nests, and what it refuses."""

import itertools

import numpy as np
import pytest
from helpers import sample

import eager
from eager.testing import assert_allclose


def loop(f, in_axes, out_axis):
    def looped(*args):
        size = next(x.shape[axis] for x, axis in zip(args, in_axes, strict=True) if axis is not None)
        results = [
            f(*(x if axis is None else np.take(x, i, axis) for x, axis in zip(args, in_axes, strict=True)))
            for i in range(size)
        ]
        return np.stack(results, out_axis)

    return looped


def with_batch(shape, size, axis):
    return shape if axis is None else tuple(np.insert(shape, axis % (len(shape) + 1), size))


def body(a, b):
    return (a @ b)[:, None] * b + a.max()


@pytest.mark.parametrize("size", [0, 1, 4])
def test_every_axis_gives_loop_then_stack(size):
    for *in_axes, out_axis in itertools.product([0, 1, -1, -3, None], [0, -1, None], [0, 1, -1, -2]):
        if in_axes == [None, None]:
            continue
        args = [
            sample(with_batch(shape, size, axis), "f4") for shape, axis in zip([(2, 3), (3,)], in_axes, strict=True)
        ]
        found = eager.vmap(body, in_axes, out_axis)(*args)
        assert (found.shape, found.dtype) == (with_batch((2, 3), size, out_axis), np.float32)
        if size:
            assert_allclose(found, loop(body, in_axes, out_axis)(*args))


def test_two_deep():
    choices = [(0, None), (None, -1), (-1, 0)]
    for inner, outer, out_inner, out_outer in itertools.product(choices, choices, (0, -1), (1, -1)):
        args = [
            sample(with_batch(with_batch(shape, 4, first), 5, second))
            for shape, first, second in zip([(2, 3), (3,)], inner, outer, strict=True)
        ]
        expected = loop(loop(body, inner, out_inner), outer, out_outer)(*args)
        assert_allclose(eager.vmap(eager.vmap(body, inner, out_inner), outer, out_outer)(*args), expected)


def test_axes_follow_nests():
    def f(tree, *, shift):
        return {"sum": tree["a"] + tree["b"][0] + shift, "shared": tree["b"][1], "constant": 7}

    mapped = eager.vmap(f, ({"a": 0, "b": [1, None]},), {"sum": -1, "shared": None, "constant": 0})
    found = mapped({"a": eager.arange(3), "b": [eager.ones((2, 3)), eager.zeros(1)]}, shift=10)
    assert_allclose(found, {"sum": [[11, 12, 13]] * 2, "shared": [0], "constant": [7, 7, 7]})


def test_the_function_runs_once_on_one_batch():
    calls, x = [], eager.ones((100, 3))
    with eager.profile() as p:
        eager.vmap(lambda x: calls.append(x.shape) or eager.exp(x).sum())(x)
    assert (calls, [event.name for event in p.events]) == ([(3,)], ["exp", "sum"])


def test_a_tensor_made_inside_can_be_filled_from_the_argument():
    def f(x):
        out = eager.zeros(3)
        out[0] = x
        x += 1  # an element of a mapped vector is a scalar, so this rebinds
        out[1:] += x
        return out

    x = eager.array([1.0, 5.0])
    assert eager.vmap(f)(x).tolist() == [[1, 2, 2], [5, 6, 6]]
    assert x.tolist() == [1, 5]


@pytest.mark.parametrize("read", [hash, np.asarray, eager.Tensor.tolist])
def test_reading_a_mapped_value_names_where(read):
    with pytest.raises(TypeError, match="where"):
        eager.vmap(read, strict=True)(eager.ones(2))


def test_a_mapped_tensor_that_outlives_its_call_raises():
    kept = []
    eager.vmap(kept.append)(eager.ones((2, 2)))
    for use in (lambda x: x + 1, lambda x: x.fill(0), lambda x: x[0], np.asarray):
        with pytest.raises(RuntimeError, match="finished"):
            use(kept[0])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: eager.vmap(eager.add)(x, x[:1]), ValueError, "one length"),
        (lambda x: eager.vmap(eager.sin, None)(x), ValueError, "nothing is mapped"),
        (lambda x: eager.vmap(eager.sin, (0, 0))(x), ValueError, "2 entries"),
        (lambda x: eager.vmap(eager.sin, 2)(x), np.exceptions.AxisError, "in_axes"),
        (lambda x: eager.vmap(eager.sin, 0, 2)(x), np.exceptions.AxisError, "out_axes"),
        (lambda x: eager.vmap(eager.sin, 0, None)(x), ValueError, "out_axes"),
        (lambda x: eager.vmap(eager.sin, 0.5), TypeError, "in_axes"),
        (lambda x: eager.vmap(eager.sin)(1.0), np.exceptions.AxisError, "in_axes"),
        (lambda x: eager.vmap(lambda row: row + eager.ones(2))(x), ValueError, r"\(3,\) and \(2,\)"),
    ],
)
def test_misuse_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call(eager.ones((2, 3)))


def _accumulated(q):
    p = np.zeros(())
    p += q
    return p


@pytest.mark.parametrize(
    ("f", "mended", "dtype"),
    [
        (np.array([1.0, 2.0]).__getitem__, "eager.asarray(table)[i]", int),
        (lambda i: [1.0, 2][i], "eager.asarray(table)[i]", int),
        (_accumulated, "p = p + q", float),
    ],
)
def test_mixing_hidden_values_into_ndarrays_names_the_way_out(f, mended, dtype):
    for hidden in (eager.vmap(f, strict=True), eager.jit(lambda x: f(x[0]), strict=True)):
        with pytest.raises(TypeError) as caught:
            hidden(eager.ones(2, dtype))
        assert mended in str(caught.value) and "where" not in str(caught.value)


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_hidden_mask_without_axes_may_guard_a_write(shape):
    def f(x):
        y = eager.array(eager.zeros(shape) + x)
        y[x > 0] = 7
        return y

    x = eager.array([-1.0, 1.0])
    expected = [np.full(shape, each).tolist() for each in (-1, 7)]
    assert eager.vmap(f)(x).tolist() == [eager.jit(f)(each).tolist() for each in x] == expected
