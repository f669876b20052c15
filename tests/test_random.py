"""``eager.random``: distributions, reproducibility, and draws under transforms."""

import itertools
import pickle
from collections import Counter

import numpy as np
import pytest
from helpers import assert_same, run_script
from scipy import stats

import eager
from eager._core.convert import operand, result
from eager._kernels import random as kernels
from eager.random import default_rng
from eager.testing import assert_allclose

DRAWS = {
    "random": lambda rng: rng.random(5, "f4"),
    "uniform": lambda rng: rng.uniform(-1, [1, 2]),
    "normal": lambda rng: rng.normal(1.0, 2.0),
    "standard_normal": lambda rng: rng.standard_normal((2, 3)),
    "integers": lambda rng: rng.integers(-(2**40), 2**40, 3),
    "permutation": lambda rng: rng.permutation(eager.arange(20.0)),
    "shuffle": lambda rng: (rng.shuffle(x := eager.arange(20)), x)[1],
    "choice": lambda rng: rng.choice(1000, 4, replace=False),
    "weighted choice": lambda rng: rng.choice(np.arange(100.0), 9, p=np.full(100, 0.01)),
}
draws = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


def test_the_bits_are_philox():
    # The known answer for a zero key and counter, from the Random123 library.
    bits = result(kernels.uniform(operand(np.zeros(2, "u8")), params=((2,), np.dtype("u8")))).numpy()
    assert bits.view("u4").tolist() == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize(
    ("draw", "law"),
    [
        (lambda rng, n: rng.random(n), stats.uniform()),
        (lambda rng, n: rng.random(n, eager.float32), stats.uniform()),
        (lambda rng, n: rng.uniform(-2, 3, n), stats.uniform(-2, 5)),
        (lambda rng, n: rng.standard_normal(n, eager.float32), stats.norm()),
        (lambda rng, n: rng.normal(3, 0.5, n), stats.norm(3, 0.5)),
        (lambda rng, n: rng.integers(0, 3 << 62, n, eager.uint64) / (3 << 62), stats.uniform()),
        (lambda rng, n: eager.vmap(lambda _: rng.random(), randomness="different")(eager.ones(n)), stats.uniform()),
    ],
)
def test_continuous_draws_follow_their_law_and_are_uncorrelated(draw, law):
    rng = default_rng(0)
    first, second = (draw(rng, 200_000).numpy() for _ in range(2))
    assert stats.kstest(first, law.cdf).pvalue > 1e-3
    assert max(abs(np.corrcoef(first[1:], other)[0, 1]) for other in (first[:-1], second[1:])) < 0.01


@pytest.mark.parametrize(
    ("draw", "chances"),
    [
        (lambda rng: rng.integers(-1, 1, 1, eager.int8, endpoint=True), {(-1,): 1 / 3, (0,): 1 / 3, (1,): 1 / 3}),
        (lambda rng: rng.permutation(3), dict.fromkeys(itertools.permutations(range(3)), 1 / 6)),
        (lambda rng: rng.choice(2, 2), dict.fromkeys(itertools.product(range(2), repeat=2), 1 / 4)),
        (lambda rng: rng.choice([5, 6, 7], 1, p=[0.2, 0, 0.8]), {(5,): 0.2, (7,): 0.8}),
        (lambda rng: rng.choice(3, 2, False, [0.25, 0.75, 0]), {(0, 1): 0.25, (1, 0): 0.75}),
    ],
)
def test_discrete_draws_have_their_probabilities(draw, chances):
    rng = default_rng(1)
    counts = Counter(map(tuple, eager.vmap(lambda _: draw(rng), randomness="different")(np.ones(30_000)).tolist()))
    assert counts.keys() == chances.keys()
    assert stats.chisquare([counts[key] for key in chances], [30_000 * p for p in chances.values()]).pvalue > 1e-3


@pytest.mark.parametrize(
    "call",
    [
        lambda rng: rng.random(),
        lambda rng: rng.random(()),
        lambda rng: rng.random((2, 0), np.float32),
        lambda rng: rng.uniform([0, 1], 2, (3, 2)),
        lambda rng: rng.normal(np.float32([[0], [1]]), [1, 2]),
        lambda rng: rng.integers(5),
        lambda rng: rng.integers([0, 5], 9, dtype="u1"),
        lambda rng: rng.integers(2**64, size=2, dtype="u8"),
        lambda rng: rng.integers(2, size=3, dtype=bool),
        lambda rng: rng.permutation(np.ones((2, 3), "f2"), axis=-1),
        lambda rng: rng.choice(4),
        lambda rng: rng.choice(np.ones((2, 3)), axis=1),
        lambda rng: rng.choice(np.ones((4, 3)), (2, 2), replace=False),
        lambda rng: rng.choice(0, 0),
    ],
)
def test_shapes_and_dtypes_are_numpys(call):
    found, expected = call(default_rng(0)), np.asarray(call(np.random.default_rng(0)))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda rng: rng.random(-1), ValueError),
        (lambda rng: rng.random(dtype=int), TypeError),
        (lambda rng: rng.uniform(2, 1), ValueError),
        (lambda rng: rng.uniform(0, np.inf), OverflowError),
        (lambda rng: rng.normal(0, -1), ValueError),
        (lambda rng: rng.normal([0, 1], size=3), ValueError),
        (lambda rng: rng.integers(0), ValueError),
        (lambda rng: rng.integers([1, 5], 5), ValueError),
        (lambda rng: rng.integers(300, dtype="u1"), ValueError),
        (lambda rng: rng.integers(2**70), ValueError),
        (lambda rng: rng.choice(2, 3, replace=False), ValueError),
        (lambda rng: rng.choice(2, p=[0.5, 0.6]), ValueError),
        (lambda rng: rng.choice(2, p=[1.5, -0.5]), ValueError),
        (lambda rng: rng.choice(2, 2, False, [1, 0]), ValueError),
        (lambda rng: rng.shuffle((1, 2)), TypeError),
        (lambda rng: type(rng)(-1), ValueError),
    ],
)
def test_bad_arguments_raise(call, error):
    with pytest.raises(error):
        call(default_rng(0))


@draws
def test_a_seed_fixes_the_stream(draw):
    rng = default_rng(7)
    eager.random.seed(7)
    assert_same(draw(rng), draw(eager.random))
    resumed = pickle.loads(pickle.dumps(rng))
    assert_same(draw(rng), draw(resumed))
    assert (draw(default_rng(7)) != draw(default_rng(8))).any()


def test_an_element_depends_on_its_index_and_not_on_the_size():
    assert_same(default_rng(0).standard_normal((1000, 1001)).reshape(-1)[:77], default_rng(0).standard_normal(77))


def test_shuffle_keeps_whole_rows_of_any_container():
    for rows in (np.arange(40).reshape(20, 2), eager.arange(40).reshape(20, 2), [[i, i + 1] for i in range(0, 40, 2)]):
        default_rng(0).shuffle(rows)
        assert np.asarray(rows).tolist() != sorted(np.asarray(rows).tolist()) == np.arange(40).reshape(20, 2).tolist()


@draws
@pytest.mark.parametrize("mode", [eager.fuse, eager.jit], ids=["fuse", "jit"])
def test_graph_mode_draws_eagers_fresh_numbers(draw, mode):
    ours, plain = default_rng(3), default_rng(3)
    twice = mode(lambda: eager.stack([draw(ours), draw(ours)]))
    found = eager.concat([twice(), twice()])
    assert_same(found, eager.stack([draw(plain) for _ in range(4)]))
    assert len({each.numpy().tobytes() for each in found}) == 4


def test_the_default_generator_is_fresh_even_if_jit_is_first_to_use_it():
    run_script("""
        import eager
        f = eager.jit(lambda: eager.random.random())
        assert f() != f()
    """)
    with pytest.raises(TypeError, match="freeze"):
        eager.jit(lambda: default_rng().random())()


@draws
def test_vmap_draws_as_randomness_says(draw):
    def outcomes(randomness, inner=lambda f: f, outer=lambda f: f):
        rng = default_rng(0)
        mapped = outer(eager.vmap(inner(lambda _: draw(rng)), randomness=randomness))
        return eager.stack([mapped(eager.ones(3)), mapped(eager.ones(3))])

    for randomness, distinct in (("different", 6), ("same", 2)):
        expected = outcomes(randomness)
        assert len({each.numpy().tobytes() for call in expected for each in call}) == distinct
        for mode in (eager.fuse, eager.jit):
            assert_same(outcomes(randomness, inner=mode), expected)
            assert_same(outcomes(randomness, outer=mode), expected)
    for inner in (lambda f: f, eager.jit):
        with pytest.raises(ValueError, match="randomness"):
            outcomes(None, inner)


def test_nested_maps_each_have_their_own_randomness():
    def grid(outer, inner):
        one = eager.vmap(lambda _: eager.random.random(), randomness=inner)
        return eager.vmap(one, randomness=outer)(np.ones((3, 4)))

    for outer, inner in itertools.product(("same", "different"), repeat=2):
        assert len(np.unique(grid(outer, inner))) == (3 if outer == "different" else 1) * (
            4 if inner == "different" else 1
        )
    with pytest.raises(ValueError, match="randomness"):
        eager.vmap(abs, randomness="error")


def test_location_and_scale_are_differentiable():
    found = eager.grad(lambda loc, scale: default_rng(0).normal(loc, scale, 5).sum(), (0, 1))(1.0, 2.0)
    assert_allclose(found, (5, default_rng(0).standard_normal(5).sum()))
