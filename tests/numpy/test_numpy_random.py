"""``eager.numpy.random``: NumPy's streams, for tensors too, and no draw reused in silence."""

import abc
import copy
import pickle
import random
import threading

import numpy
import pytest
from helpers import WRAPPINGS

import eager
import eager.numpy as np
from eager import EagerWarning

ROWS = numpy.arange(12.0).reshape(6, 2)


@pytest.fixture(autouse=True)
def one_thread_and_restored_generators(monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 1)  # earlier tests may have left idle ones
    states = numpy.random.get_state(), random.getstate()
    yield
    numpy.random.set_state(states[0])
    random.setstate(states[1])


def seeded(np):
    np.random.seed(3)
    return np.random


IN_PLACE = [
    lambda np, x: seeded(np).shuffle(x),
    lambda np, x: seeded(np).shuffle(x=x[:, 0]),
    lambda np, x: np.random.RandomState(3).shuffle(x[::-1]),
    lambda np, x: np.random.default_rng(3).shuffle(x),
    lambda np, x: np.random.default_rng(3).shuffle(x[:0]),
    lambda np, x: np.random.default_rng(3).shuffle(x.T, axis=-1),
    lambda np, x: np.random.Generator(np.random.Philox(3)).spawn(1)[0].shuffle(x.T, 1),
    lambda np, x: np.random.default_rng(3).permuted(x, axis=0, out=x),
    lambda np, x: np.random.default_rng(3).permuted(x.T, out=x.T),
    lambda np, x: np.random.default_rng(3).standard_normal(out=x[1]),
    lambda np, x: random.Random(3).shuffle(x[:, 1]),
]
COPYING = [
    lambda np, x: seeded(np).permutation(x),
    lambda np, x: seeded(np).choice(x[:, 0], (2, 2), p=[0.5, 0, 0, 0.25, 0.25, 0]),
    lambda np, x: np.random.default_rng(3).permutation(x.T, axis=1),
    lambda np, x: np.random.default_rng(3).permuted(x, axis=1),
    lambda np, x: np.random.default_rng(3).choice(x),
    lambda np, x: np.random.default_rng(3).choice(x.T, (2, 2), False, None, 1),
]


@pytest.mark.parametrize("call", IN_PLACE + COPYING)
@pytest.mark.parametrize("wrapping", ["plain", "grad", "vmap", "jit"])
def test_a_tensor_is_reordered_as_an_ndarray_is(call, wrapping):
    def program(np, x):
        x = x.copy()
        found = call(np, x)
        return x if call in IN_PLACE else found

    found = WRAPPINGS[wrapping](lambda x: program(np, x))(eager.array(ROWS))
    numpy.testing.assert_array_equal(numpy.asarray(found), program(numpy, ROWS), strict=True)


def test_a_shuffle_inside_grad_keeps_every_row_and_its_gradient():
    def f(k):
        rows = np.arange(12.0).reshape(6, 2) * k
        np.random.shuffle(rows)
        return rows.sum()

    assert eager.value_and_grad(f)(1.0) == (66, 66)


def drawers():
    generator, legacy = np.random.default_rng(0), np.random.RandomState(0)
    yield from (np.random.normal, np.random.rand, generator.normal, legacy.rand, copy.deepcopy(generator).random)
    yield from (generator.spawn(1)[0].random, lambda: np.random.default_rng().random())
    yield lambda: np.random.Generator(np.random.PCG64()).random()


@pytest.mark.parametrize("draw", list(drawers()))
@pytest.mark.parametrize(
    ("name", "wrap"),
    [
        ("jit", eager.jit),
        ("jit", lambda f: eager.jit(eager.vmap(eager.grad(f), randomness="same"))),
        ("vmap", eager.vmap),
        ("vmap", lambda f: eager.vmap(eager.vmap(f, randomness="same"), randomness="different")),
    ],
)
def test_a_draw_that_calls_or_examples_would_share_warns(draw, name, wrap):
    with pytest.warns(EagerWarning, match=rf"{name}: a draw .*eager\.random") as caught:
        wrap(lambda x: (x * draw()).sum())(eager.ones((2, 2)))
    assert {each.filename for each in caught} == {__file__}


def test_a_generator_seeded_inside_jit_still_warns_inside_vmap():
    def f(x):
        generator = np.random.default_rng(0)
        return eager.vmap(lambda x: x + generator.normal())(x)

    with pytest.warns(EagerWarning, match="vmap"):
        eager.jit(f)(eager.ones(2))


@pytest.mark.parametrize("wrap", [eager.grad, eager.fuse, eager.hessian, lambda f: eager.vmap(f, randomness="same")])
def test_draws_are_silent_and_fresh_where_the_python_runs(wrap):
    f = wrap(lambda x: (x * x * np.random.normal()).sum())
    assert (f(eager.ones(2)) != f(eager.ones(2))).any()


@pytest.mark.parametrize("module", [np, numpy])
@pytest.mark.parametrize("wrap", [eager.jit, eager.vmap, lambda f: eager.jit(eager.jit(f))])
def test_a_function_that_seeds_itself_or_is_called_back_is_silent(wrap, module):
    numpy.random.seed(4)
    assert wrap(lambda x: x * seeded(module).normal())(eager.ones(1)) == seeded(numpy).normal()
    noisy = wrap(eager.custom_vjp(lambda x: x + module.random.normal(), numpy=True))
    assert noisy(eager.ones(1)) != noisy(eager.ones(1))


@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("numpy.random", numpy.random.normal),
        ("numpy.random", lambda: numpy.random.rand(50_000).sum()),
        ("Python's random", random.random),
        ("Python's random", random.gauss),
    ],
)
def test_jit_notices_the_global_generators(name, draw):
    for _ in range(2):  # the second normal number is a spare of the first
        with pytest.warns(EagerWarning, match=f"draws from {name} only while") as caught:
            eager.jit(eager.jit(lambda x: x + draw()))(1.0)
        assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize("draw", [numpy.random.normal, random.random, np.random.normal])
@pytest.mark.parametrize("wrap", [lambda f: f, eager.jit])
def test_vmap_notices_the_global_generators_if_draws_are_to_differ(draw, wrap):
    for _ in range(2):  # the second normal number is a spare of the first
        with pytest.warns(EagerWarning, match="every example gets the same") as caught:
            wrap(eager.vmap(lambda x: x + draw(), randomness="different"))(eager.zeros(2))
        assert [each.filename for each in caught] == [__file__]
    called_back = eager.custom_vjp(lambda x: x + draw(), numpy=True)
    assert wrap(eager.vmap(called_back, randomness="different"))(eager.zeros(2)).std() > 0


def test_generators_pass_for_numpys():
    stats = pytest.importorskip("scipy.stats")
    assert dir(np.random) == dir(numpy.random) and np.random.PCG64 is numpy.random.PCG64
    for name in ("Generator", "RandomState"):
        ours, theirs = (getattr(module.random, name)(numpy.random.PCG64(1)) for module in (np, numpy))
        assert isinstance(ours, type(theirs)) and isinstance(theirs, type(ours))
        assert ours.normal() == theirs.normal()
        twin = pickle.loads(pickle.dumps(ours))
        assert type(twin) is type(ours) and twin.normal() == ours.normal() == theirs.normal()
    generator = np.random.default_rng(1)
    assert np.random.default_rng(generator) is generator
    assert pickle.loads(pickle.dumps(np.random.normal)) is np.random.normal
    assert stats.norm.rvs(random_state=seeded(np)) == stats.norm.rvs(random_state=seeded(numpy))


@pytest.mark.parametrize("base", [np.random.RandomState, np.random.Generator])
def test_a_generator_can_be_the_base_of_an_abstract_class(base):
    class Own(base, abc.ABC):
        pass

    own = Own(numpy.random.PCG64(1))
    assert isinstance(own, Own) and isinstance(own, base) and not isinstance(base(numpy.random.PCG64(1)), Own)
    assert own.normal() == base(numpy.random.PCG64(1)).normal()
