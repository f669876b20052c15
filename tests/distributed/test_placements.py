"""Meshes, placements, and making and moving shards. Like ``test_sharded.py``, it also runs on every rank of a job."""

import copy
import itertools
import pickle
import random
import tracemalloc

import numpy as np
import pytest
from helpers import DTYPES, assert_same, sample
from meshes import IN_A_JOB, LINE, PAIR, PLANE, RANKS, collectives, every_placement, held, spread

import eager
from eager import distributed as dist
from eager.distributed import Partial, ProcessMesh, Replicate, Shard, reshard, shard_tensor
from eager.testing import assert_allclose


def chunk(length, count, position):
    size = -(-length // count)
    return slice(position * size, (position + 1) * size)


def piece_of(a, mesh, placements, rank):
    for placement, count, position in zip(placements, mesh.shape, np.argwhere(mesh.mesh == rank)[0], strict=True):
        if placement.is_shard():
            a = a[(slice(None),) * placement.dim + (chunk(a.shape[placement.dim], count, position),)]
    return a


@pytest.mark.parametrize(
    "mesh", [LINE, PLANE, PAIR, ProcessMesh(PLANE.mesh[:, None])], ids=["line", "plane", "pair", "cube"]
)
def test_every_transition_keeps_the_value_and_gives_each_rank_its_chunk(mesh):
    a, chance = sample((5, 3)), random.Random(0)
    pairs = list(itertools.product(every_placement(mesh, 2), repeat=2))
    for old, new in chance.sample(pairs, min(len(pairs), 80 if IN_A_JOB else 1000)):
        y = reshard(spread(a, mesh, old), mesh, new)
        assert (y.placements, y.process_mesh, y.shape) == (new, mesh, (5, 3))
        assert_allclose(y, a, err_msg=f"{old} to {new}")
        for rank in held(mesh) if Partial() not in new else ():
            assert_allclose(y.local_value(rank), piece_of(a, mesh, new, rank))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (Replicate(), Shard(0), []),
        (Replicate(), Partial(), []),
        (Shard(0), Partial(), []),
        (Shard(0), Replicate(), ["all_gather"]),
        (Shard(0), Shard(1), ["all_to_all"]),
        (Partial(), Replicate(), ["all_reduce"]),
        (Partial(), Shard(1), ["reduce_scatter"]),
    ],
)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_transition_takes_the_cheapest_collective(old, new, expected, dtype):
    a = sample((7, 6), dtype)
    x = shard_tensor(a, LINE, [old])
    assert collectives(lambda: reshard(x, LINE, [new])) == expected
    assert_same(reshard(x, LINE, [new]), a)


def test_sums_pending_on_two_mesh_axes_take_one_all_reduce():
    x = spread(sample((4,)), PLANE, [Partial(), Partial()])
    assert collectives(lambda: (abs(x), x.max(), x * x)) == ["all_reduce"]


@pytest.mark.parametrize("kind", ["sum", "avg", "prod", "max", "min", "any", "all"])
def test_each_kind_of_partial_reduces_its_pieces(kind):
    pieces = sample((RANKS, 5, 2), bool if kind in ("any", "all") else np.float32)
    if kind in ("max", "min"):
        pieces[RANKS - 1, 2, 0] = np.nan
    expected = getattr(np, "mean" if kind == "avg" else kind)(pieces, 0)
    x = dist.dtensor_from_local(list(pieces), LINE, [Partial(kind)])
    for y in (
        x,
        reshard(x, LINE, [Shard(0)]),
        reshard(x, LINE, [Partial()]),
        shard_tensor(expected, LINE, x.placements),
    ):
        assert_allclose(y, expected)


def test_uneven_shards_are_chunks_of_the_ceiling():
    if RANKS == 4:
        for rows, lengths in [(10, [3, 3, 3, 1]), (5, [2, 2, 1, 0])]:
            x = shard_tensor(np.ones((rows, 2)), LINE, [Shard(0)])
            assert held(LINE) and all(x.local_value(rank).shape == (lengths[rank], 2) for rank in held(LINE))
    assert shard_tensor(np.arange(12).reshape(3, 4), PAIR, [Shard(0)]).mean() == 5.5
    row = shard_tensor([[1.0, -2.0]], PAIR, [Shard(0)])
    assert [each.tolist() for each in (row.mean(0), row.max(0), row.T.min(1), row + row.T)] == [[1, -2]] * 3 + [
        [[2, -1], [-1, -4]]
    ]


CREATIONS = [
    lambda rng: eager.ones((5, 6), "f4"),
    lambda rng: eager.full((5, 6), np.arange(6)),
    lambda rng: eager.eye(5, 6, k=1),
    lambda rng: eager.arange(0.1, 3.05, 0.1, dtype="f4").reshape(5, 6),
    lambda rng: eager.arange(9, -50, -2)[:, None] * eager.arange(3.0),
    lambda rng: rng.random((5, 7), "f4"),
    lambda rng: rng.normal(1, np.arange(7), (3, 5, 7)) + rng.uniform(0, 2, (5, 1)),
    lambda rng: rng.integers(-9, 9, (5, 3), "i1"),
    lambda rng: rng.permutation(12).reshape(3, 4),
    lambda rng: eager.vmap(lambda _: rng.random((4, 5)), randomness="different")(np.ones(3)),
    lambda rng: eager.jit(lambda: rng.standard_normal((3, 5), "f4"))(),
]


@pytest.mark.parametrize("make", CREATIONS)
def test_one_seed_gives_one_tensor_on_any_mesh(make):
    expected = make(eager.random.default_rng(7))
    for mesh in (ProcessMesh([0]), PAIR, LINE, PLANE):
        for placements in every_placement(mesh, 2)[:: 1 + 2 * IN_A_JOB]:
            x = dist.dtensor_from_fn(make, mesh, placements, rng=eager.random.default_rng(7))
            assert x.placements == placements
            assert_allclose(x, expected, 0, 0)
    assert not eager.ones((5, 6)).is_dist()


@pytest.mark.parametrize(
    "make",
    [eager.ones, lambda n: eager.arange(float(n[0] * n[1])), lambda n: eager.random.default_rng(0).normal(1, 2, n)],
)
def test_creation_builds_only_the_pieces(make):
    shape = (3001, 4001)
    tracemalloc.start()
    x = dist.dtensor_from_fn(make, LINE, [Shard(-1)], shape)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes * len(held(LINE)) / RANKS + 20e6
    assert_allclose(x[-4:], make(shape)[-4:], 0, 0)


def test_every_rank_draws_the_same_without_a_seed():
    for _ in range(2):
        draws = dist.dtensor_from_local(eager.random.random((1, 3)), LINE, [Shard(0)]).numpy()
        assert (draws == draws[0]).all()
        eager.random.seed()


def test_local_pieces_join_into_a_tensor():
    a = np.arange(10.0).reshape(5, 2)
    pieces = [piece_of(a, LINE, [Shard(0)], rank) for rank in range(RANKS)]
    assert_same(dist.dtensor_from_local(pieces[dist.get_rank()] if IN_A_JOB else pieces, LINE, [Shard(0)]), a)
    assert_same(dist.dtensor_from_local(a, PAIR, [Shard(1)]), np.hstack([a, a]))
    with pytest.raises(ValueError, match="ceil"):
        dist.dtensor_from_local([a[:1], a[1:]], PAIR, [Shard(0)])


def test_a_parameter_stays_one_and_copies_and_pickles_stay_sharded():
    p = shard_tensor(eager.Parameter(np.arange(4.0), "w", requires_grad=False), PLANE, [Shard(0)])
    for twin in (p, copy.deepcopy(p), pickle.loads(pickle.dumps(p))):
        assert (type(twin), twin.name, twin.requires_grad) == (eager.Parameter, "w.dist", False)
        assert (twin.placements, twin.process_mesh.dim_names) == ([Shard(0), Replicate()], ["x", "y"])
        assert twin.tolist() == [0, 1, 2, 3]
    plain = dist.unshard_dtensor(p)
    assert (plain.name, plain.is_dist(), plain.tolist()) == ("w", False, [0, 1, 2, 3])
    assert (
        str(p)
        == f"Tensor([0., 1., 2., 3.], shape=(4,), dtype=float64, process_mesh={PLANE}, placements={p.placements})"
    )
    assert "name='w.dist'" in repr(p)


def test_printing_a_large_tensor_gathers_nothing():
    x = shard_tensor(np.arange(6000).reshape(60, 100), PLANE, [Shard(0), Shard(1)])
    assert "all_gather" not in collectives(x.__repr__)
    assert "5997, 5998, 5999]]" in repr(x)


@pytest.mark.parametrize(
    ("call", "error", "says"),
    [
        (lambda x: ProcessMesh([0, 1, 0]), ValueError, "rank 0 is repeated"),
        (lambda x: ProcessMesh([0, -1]), ValueError, "negative"),
        (lambda x: ProcessMesh([[0], [1, 2]]), ValueError, "equally long"),
        (lambda x: ProcessMesh([]), ValueError, "at least one"),
        (lambda x: ProcessMesh([0.0]), TypeError, "integers"),
        (lambda x: ProcessMesh([0, 1], ["x", "y"]), ValueError, "names"),
        (lambda x: reshard(x, LINE, [Shard(2)]), ValueError, "out of range"),
        (lambda x: reshard(x, LINE, [Shard(-3)]), ValueError, "out of range"),
        (lambda x: reshard(x, LINE, [Shard(0), Shard(1)]), ValueError, "too many"),
        (lambda x: reshard(x, LINE, Shard(0)), TypeError, "list"),
        (lambda x: reshard(x, [0, 1], []), TypeError, "ProcessMesh"),
        (lambda x: reshard(x, PLANE, [Partial(), Partial("max")]), ValueError, "one reduce_type"),
        (lambda x: reshard(x, LINE, [Partial("any")]), TypeError, "cannot be"),
        (lambda x: x + reshard(x, PAIR, []), ValueError, "different meshes"),
        (lambda x: x + x.T, ValueError, r"\(2, 3\) and \(3, 2\)"),
        (lambda x: x.local_value(9), ValueError, "not in"),
        (lambda x: dist.unshard_dtensor(eager.ones(2)), ValueError, "not sharded"),
        (lambda x: eager.grad(lambda x: x.local_value().sum())(x), TypeError, "drop the gradient"),
        (lambda x: eager.jit(lambda x: x.local_value(), strict=True)(x), TypeError, "jit"),
        (lambda x: dist.DistAttr(PLANE, ["x", "x"]), ValueError, "at most once"),
    ],
)
def test_misuse_is_explained(call, error, says):
    with pytest.raises(error, match=says):
        call(shard_tensor(np.ones((2, 3)), LINE, [Shard(-1)]))


def test_a_mesh_fits_the_job_or_else_one_process_plays_any():
    if IN_A_JOB:
        with pytest.raises(ValueError, match=f"only {RANKS} ranks"):
            ProcessMesh([0, RANKS])
        with pytest.raises(ValueError, match="another process"):
            shard_tensor([1, 2], LINE, []).local_value((dist.get_rank() + 1) % RANKS)
        return
    mesh = ProcessMesh(np.arange(10, 22).reshape(2, 3, 2), ["a", "b", "c"])
    assert (mesh.shape, mesh.ndim, mesh.get_dim_size("b"), mesh == ProcessMesh(mesh.mesh)) == ([2, 3, 2], 3, 3, True)
    assert mesh.get_mesh_with_dim("c").dim_names == ["c", "a", "b"] and mesh[1, :, 0].process_ids == [16, 18, 20]
    assert shard_tensor(np.arange(24), mesh, [Shard(0)] * 3).local_value(13).tolist() == [6, 7]


def test_placements_print_and_compare_as_paddles_do():
    assert str([Replicate(), Shard(1), Partial()]) == "[Replicate(), Shard(dim=1), Partial(reduce_type=SUM)]"
    assert len({Shard(1), Shard(1), Shard(0), Replicate(), Partial("SUM"), Partial()}) == 4
    assert Shard(1).is_shard(1) and not Shard(1).is_shard(0) and Shard(1).get_dim() == 1
    assert dist.DistAttr(PLANE, ["y", None]).dims_mapping == [1, -1]


def test_visualize_draws_each_block_with_its_ranks():
    picture = dist.visualize(shard_tensor(np.ones((3, 4)), PAIR, [Shard(0)]))
    assert [line.split() for line in picture.splitlines()[3::2]] == [
        ["0:2", "|", "rank", "1", "|"],
        ["2:3", "|", "rank", "0", "|"],
    ]
    assert picture._repr_html_().count("<td") == 2
