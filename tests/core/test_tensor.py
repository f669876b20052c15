"""Tensor as a Python object: creation, printing, numbers, pickles, and bad input."""

import copy
import itertools
import math
import pickle
import weakref

import numpy as np
import pytest
from helpers import DTYPES, LAYOUTS, assert_same, sample
from places import DATA

import eager


@pytest.mark.parametrize(
    "make",
    [
        lambda xp: xp.array([[1, 2.5]]),
        lambda xp: xp.array(range(3), "u1"),
        lambda xp: xp.array([]),
        lambda xp: xp.array(2**63),
        lambda xp: xp.array(2**70, float),
        lambda xp: xp.asarray(True),
        lambda xp: xp.asarray(np.float16(2)),
        lambda xp: xp.asarray(bytearray(b"ab")),
        lambda xp: xp.zeros((2, 0)),
        lambda xp: xp.zeros([600, 600], "f4"),
        lambda xp: xp.ones(np.array([2, 3]), bool),
        lambda xp: xp.full(2, 7),
        lambda xp: xp.full(300_000, -0.0),
        lambda xp: xp.full((), 2.9, "i2"),
        lambda xp: xp.full_like(xp.arange(3), 2.9),
        lambda xp: xp.ones_like([1.0, 2.0], dtype="c8"),
        lambda xp: xp.zeros_like(xp.empty_like(xp.empty((2, 3), "i1")).T),
        lambda xp: xp.arange(5),
        lambda xp: xp.arange(1, 0, -0.3),
        lambda xp: xp.arange(2, 9, 3, dtype="f2"),
        *(lambda xp, k=k: xp.eye(3, 4, k=k, dtype=int) for k in range(-4, 6)),
    ],
)
def test_creation_matches_numpy(make):
    assert_same(make(eager), make(np))


def test_shape_equals_tuples_and_lists():
    shape = eager.ones((2, 3)).shape
    assert shape == (2, 3) == tuple(shape)
    assert shape == [2, 3]
    assert (shape != [2, 3], shape != [3], {(2, 3): 1}[shape], str(shape)) == (False, True, 1, "(2, 3)")


def test_it_is_a_sequence_of_views():
    x = eager.zeros((2, 2))
    for i, row in enumerate(x):
        row += i
    assert (len(x), x.tolist(), [row.tolist() for row in reversed(x)]) == (2, [[0, 0], [1, 1]], [[1, 1], [0, 0]])
    assert (1 in x, 5 in x, "a" in x) == (True, False, False)
    assert weakref.ref(x)() is x
    for use in (len, iter):
        with pytest.raises(TypeError):
            use(eager.zeros(()))


def test_scalars_behave_as_numbers():
    half, two = eager.array([2.5])[0], eager.array([1, 1]).sum()
    assert (f"{half:.2f}", f"{two:03d}", str(half), round(half), round(half / 3, 2)) == ("2.50", "002", "2.5", 2, 0.83)
    assert ({2.5: "a"}[half], math.floor(half), "abc"[two], [0] * two, list(range(two))) == (
        "a",
        2,
        "c",
        [0, 0],
        [0, 1],
    )
    assert [eager.array([1], dtype)[0].item() for dtype in DTYPES] == [1] * len(DTYPES)
    for use in (hash, float, bool, round, eager.Tensor.item):
        with pytest.raises((TypeError, ValueError)):
            use(eager.ones(2))


def test_repr_is_numpys():
    assert repr(eager.arange(4).reshape(2, 2)) == "Tensor([[0, 1],\n        [2, 3]])"
    assert repr(eager.zeros((0, 2), "f4")) == "Tensor([], shape=(0, 2), dtype=float32)"
    assert repr(eager.Parameter([1.0], "w", False)) == "Parameter([1.], name='w', requires_grad=False)"
    assert str(eager.array([1.5, 2])) == "[1.5 2. ]"


@pytest.mark.parametrize("shape", [(10**6, 10**6), (2,) * 30, (6,) * 12], ids=str)
def test_repr_of_a_huge_tensor_is_short(shape):
    x = eager.broadcast_to(eager.ones(1), shape)
    assert len(repr(x)) < 1000
    assert len(str(x)) < 1000


def test_repr_works_inside_transforms():
    seen = []
    eager.grad(lambda x: seen.append(repr(x)) or x.sum())(eager.ones(1))
    eager.vmap(lambda x: seen.append(repr(x)))(eager.ones((2, 1)))
    assert seen == ["Tensor([1.], tracked=True)", "Tensor(<no data>, shape=(1,), dtype=float64)"]


class Tagged(eager.Parameter):
    def __init__(self, tag):
        super().__init__([1.0], "tagged")
        self.tag = tag


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_clones_are_whole_and_independent(clone):
    for dtype, layout in itertools.product(DTYPES, LAYOUTS.values()):
        x = layout(sample((2, 3), dtype))
        clone(x)[...] = 0
        assert_same(clone(x), sample((2, 3), dtype))
    p, tagged = clone(eager.Parameter([1.0], "w", False)), clone(Tagged([3]))
    assert (type(p), p.name, p.requires_grad, p.tolist()) == (eager.Parameter, "w", False, [1])
    assert (type(tagged), tagged.tag, tagged.name, tagged.tolist()) == (Tagged, [3], "tagged", [1])
    assert hash(clone(eager.ones(2).sum())) == hash(2)
    assert clone(eager.sin) is eager.sin


def test_stored_pickles_still_open():
    tensor, scalar, parameter = pickle.loads((DATA / "tensors.pickle").read_bytes())
    assert_same(tensor, np.arange(6, dtype="f4").reshape(2, 3))
    assert hash(scalar) == hash(15)
    assert (parameter.name, parameter.requires_grad, parameter.tolist()) == ("w", False, [1j])


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: eager.zeros(-1), ValueError),
        (lambda: eager.zeros((2**40, 2**40)), ValueError),
        (lambda: eager.zeros((0, 2**40, 2**40)), ValueError),
        (lambda: eager.zeros(10**30), ValueError),
        (lambda: eager.ones(2**55), MemoryError),
        (lambda: eager.broadcast_to(eager.ones(1), 2**55) + 1, MemoryError),
        (lambda: eager.broadcast_to(eager.ones(1), 2**62), ValueError),
        (lambda: eager.zeros((1,) * 65), ValueError),
        (lambda: eager.zeros(2.0), TypeError),
        (lambda: eager.zeros(2, object), TypeError),
        (lambda: eager.array(2**70), OverflowError),
        (lambda: eager.ones(6).reshape(4, -1), ValueError),
        (lambda: eager.ones((2, 2)).T.reshape(-1, copy=False), ValueError),
        (lambda: eager.ones(2).sum(1), np.exceptions.AxisError),
        (lambda: eager.ones(2).sum((0, -1)), ValueError),
        (lambda: eager.ones((0, 0)).max(0), ValueError),
        (lambda: eager.ones(0).argmax(), ValueError),
        (lambda: eager.ones((2, 3)) @ eager.ones((2, 3)), ValueError),
        (lambda: eager.ones(2) @ 2.0, ValueError),
        (lambda: eager.ones(2) + eager.ones(3), ValueError),
        (lambda: eager.ones(2) + "a", TypeError),
        (lambda: eager.permute_dims(eager.ones((2, 2)), (0, 0)), ValueError),
        (lambda: eager.concat([]), ValueError),
        (lambda: eager.concat([eager.ones((1, 2)), eager.ones((2, 3))], 1), ValueError),
        (lambda: eager.stack([eager.ones(1), eager.ones(2)]), ValueError),
        (lambda: eager.ones(2).__init__([1]), TypeError),
    ],
)
def test_bad_input_raises_what_numpy_would(call, error):
    with pytest.raises(error):
        call()
