"""Sharded tensors. ``test_mpi.py`` runs this file again under ``mpiexec``, so every rank must take the same path."""

import copy
import itertools
import pickle
import random
import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import pytest
from devices import DEVICE
from helpers import DTYPES, GRADIENTS, WRAPPINGS, assert_same, sample
from operations import OPERATIONS, numpy_result

import eager
from eager import distributed as dist
from eager import nn, ops, optim
from eager._core import storage
from eager.distributed import Partial, ProcessMesh, Replicate, Shard, reshard, shard_tensor
from eager.testing import assert_allclose, check_grads, check_vmap

IN_A_JOB = dist.get_world_size() > 1
RANKS = dist.get_world_size() if IN_A_JOB else 4
LINE = ProcessMesh(range(RANKS))
PLANE = ProcessMesh(np.arange(RANKS).reshape(2, -1), ["x", "y"])
PAIR = ProcessMesh([1, 0])  # backwards, and in a larger job only a part of it
COLLECTIVES = {"all_gather", "all_to_all", "all_reduce", "reduce_scatter"}

wrappings = pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)


def collectives(f):
    with eager.profile() as run:
        f()
    return [event.name for event in run.events if event.name in COLLECTIVES]


def held(mesh):
    return [rank for rank in mesh.process_ids if rank == dist.get_rank() or not IN_A_JOB]


def spread(a, mesh, placements):
    """``shard_tensor``, but with partial sums whose pieces all count and have mixed signs."""
    x = shard_tensor(a, mesh, placements)
    if Partial() not in placements or a.dtype.kind not in "fc":
        return x
    weights = dict.fromkeys(mesh.process_ids, 1.0)
    for axis, placement in enumerate(placements):
        count = mesh.shape[axis]
        for place, rank in np.ndenumerate(mesh.mesh):
            if placement == Partial() and count > 1:
                weights[rank] *= [2.0, -1.0, 0.5, -0.5][place[axis]]
    whole = shard_tensor(a, mesh, [Replicate() if each == Partial() else each for each in placements])
    pieces = [whole.local_value(rank) * weights[rank] if rank in held(mesh) else a for rank in mesh.process_ids]
    return dist.dtensor_from_local(pieces, mesh, placements)


def every_placement(mesh, ndim):
    return list(map(list, itertools.product([Replicate(), Partial(), *map(Shard, range(ndim))], repeat=mesh.ndim)))


@pytest.mark.parametrize("op", OPERATIONS, ids=str)
def test_every_operation_gives_the_unsharded_values_and_gradients(op, full):
    arrays = next(arrays for dtype in (float, int) if numpy_result(op, arrays := op.arrays(dtype)) is not None)
    expected, chance = numpy_result(op, arrays), random.Random(op.name)
    gradient = eager.grad(lambda xs: eager.sin(op.call(eager, *xs)).real.sum())
    slopes = gradient(arrays) if expected.dtype.kind in "fc" and arrays[0].dtype.kind == "f" else None
    for mesh in (LINE, PLANE, PAIR):
        choices = list(itertools.product(*[[None, *every_placement(mesh, x.ndim)] for x in arrays]))[1:]
        count = 200 if full else 2 if IN_A_JOB else 12
        for placements in chance.sample(choices, min(count, len(choices))):
            tensors = [
                eager.array(x) if p is None else spread(x, mesh, p) for x, p in zip(arrays, placements, strict=True)
            ]
            found, where = op.call(eager, *tensors), f"{mesh} {placements}"
            assert found.dtype == expected.dtype
            assert_allclose(found, expected, err_msg=where)
            if slopes is not None:
                grads = chance.choice([gradient, eager.fuse(gradient), eager.jit(gradient)])(tensors)
                assert [x.placements for x in grads] == list(placements), where
                assert_allclose(grads, slopes, err_msg=where)


@pytest.mark.parametrize("op", OPERATIONS[::5], ids=str)
def test_operations_on_shards_can_be_mapped_and_differentiated_twice(op):
    arrays = next(arrays for dtype in (float, int) if numpy_result(op, arrays := op.arrays(dtype)) is not None)
    call = partial(op.call, eager)
    batches = [np.stack([x, x, x]) for x in arrays]
    split = [shard_tensor(x, PLANE, [Shard(0), Shard(-1)]) for x in batches]
    assert_allclose(eager.vmap(call)(*split), eager.vmap(call)(*batches))
    if not IN_A_JOB:
        tensors = [shard_tensor(x, PLANE, [Shard(-1), Shard(0)] if x.ndim else []) for x in arrays]
        check_vmap(call, tensors)
        if numpy_result(op, arrays).dtype.kind in "fc" and arrays[0].dtype.kind == "f":
            check_grads(call, tensors)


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
            assert all(x.local_value(rank).shape == (lengths[rank], 2) for rank in held(LINE))
    assert shard_tensor(np.arange(12).reshape(3, 4), PAIR, [Shard(0)]).mean() == 5.5
    row = shard_tensor([[1.0, -2.0]], PAIR, [Shard(0)])
    assert [each.tolist() for each in (row.mean(0), row.max(0), row.T.min(1), row + row.T)] == [[1, -2]] * 3 + [
        [[2, -1], [-1, -4]]
    ]


def test_a_partial_sum_is_finished_before_anything_that_is_not_linear():
    assert shard_tensor(np.arange(10), LINE, [Shard(0)]).sum() + 10 == 55
    a = np.array([1.0, -2.0, 3.0])
    x = spread(a, LINE, [Partial()])
    assert [(x + 10).tolist(), abs(x).tolist(), x.max(), x.astype(int).tolist()] == [
        [11, 8, 13],
        [1, 2, 3],
        3,
        [1, -2, 3],
    ]
    assert eager.grad(lambda x: abs(x).sum() + x.max())(x).tolist() == [1, -1, 2]
    assert (shard_tensor(a, LINE, [Partial()]) / 0).tolist() == [np.inf, -np.inf, np.inf]


def test_placements_follow_the_labels():
    x, w = shard_tensor(sample((8, 4)), LINE, [Shard(0)]), sample((4, 4))
    for y, placement in [
        (x * w[0] + 1, Shard(0)),
        (x.T, Shard(1)),
        (x @ w, Shard(0)),
        (x.T @ x, Partial()),
        (x.sum(0), Partial()),
        (x.max(0), Partial("max")),
        (x.sum(1), Shard(0)),
        (x.sum(), Replicate()),
        (x[:, 1:], Shard(0)),
        (x.reshape(-1), Shard(0)),
        (x.reshape(4, 2, 2, 2).reshape(8, 4), Shard(0)),
        (eager.zeros_like(x), Shard(0)),
        (eager.array(w)[shard_tensor([0, 1, 3, 3], LINE, [Shard(0)])], Shard(0)),
    ]:
        assert y.is_dist() and y.placements == [placement]
    dense = eager.ones(2)
    assert (dense.is_dist(), dense.placements, dense.process_mesh) == (False, None, None)


@pytest.mark.parametrize("wrap", [lambda f: f, eager.fuse, eager.jit])
def test_elementwise_work_and_lrn_on_a_sharded_batch_communicate_nothing(wrap):
    a = sample((7, 6, 3, 2))
    x, found = shard_tensor(a, LINE, [Shard(0)]), []

    def f(x):
        y = ops.lrn(eager.tanh(x * x + a) + a[0], 2)
        y[:, 1] += x[:, 0]
        y[2:5] = 1
        return eager.vjp(lambda y: ops.lrn(y).reshape(7, -1), y)[1](y.reshape(7, 36))[0]

    assert collectives(lambda: found.append(wrap(f)(x))) == []
    assert_allclose(found[0], f(eager.array(a)))


def test_fuse_fuses_each_piece():
    x = shard_tensor(sample((8, 3)), LINE, [Shard(0)])
    chain = eager.fuse(lambda x: eager.tanh(x * x + 1) * x)
    with eager.profile() as run:
        chain(x)
    assert {event.name for event in run.events} == {"fused"} and "tanh" in chain.explain(x)


def test_a_data_parallel_step_reduces_each_gradient_once_and_gathers_nothing():
    x, y = sample((8, 3, 5)), sample((8, 3, 5), seed=1)

    def step(x, y, place):
        w, b = (place(eager.Parameter(sample(shape))) for shape in [(5, 5), (2, 5)])

        def loss():
            hidden = eager.tanh(x @ w + b[0])
            return ((hidden @ w.T + b[1] - y) ** 2).mean() + 0.1 * (w * w).sum()

        value, grads = eager.value_and_grad(loss, None, weights=[w, b])()
        assert [g.placements for g in grads] == [w.placements, b.placements]
        w -= 0.1 * grads[0]
        return value, grads, w

    expected = step(x, y, lambda p: p)
    batch = [shard_tensor(each, LINE, [Shard(0)]) for each in (x, y)]
    for place in (lambda p: p, lambda p: shard_tensor(p, LINE, [])):
        assert Counter(collectives(partial(step, *batch, place))) == {"all_reduce": 3}
        assert_allclose(step(*batch, place), expected)


def test_per_example_gradients_stay_with_their_examples():
    w, a, found = sample((3,)), sample((8, 3)), []
    each = eager.vmap(eager.grad(lambda w, x: eager.tanh(x @ w)), (None, 0))
    x = shard_tensor(a, LINE, [Shard(0)])
    assert collectives(lambda: found.append(each(eager.array(w), x))) == []
    assert found[0].placements == [Shard(0)]
    assert_allclose(found[0], each(w, a))


@pytest.mark.parametrize("derive", GRADIENTS.values(), ids=GRADIENTS)
def test_gradients_flow_through_sharding_resharding_and_other_meshes(derive):
    def f(x):
        y = reshard(eager.sin(shard_tensor(x, LINE, [Shard(1)])), LINE, [Shard(0)])
        z = reshard(y * y, PLANE, [Partial(), Shard(1)])
        return (dist.unshard_dtensor(z * x) * x).sum()

    a = sample((3, 5))
    found = derive(f)(eager.array(a))
    assert not found.is_dist()
    assert_allclose(found, eager.grad(lambda x: (eager.sin(x) ** 2 * x * x).sum())(a))


def writes(a):
    a += a.T
    a[1:] = a[:-1]
    a[::-2] *= a[0]
    a[3, 1:4] = a[1, 2]
    a[[4, 0]] = a[:2]
    a.reshape(-1)[7] = 9
    a[a > 3] = 3
    row = a[a[:, 0].argmax()]
    row -= 1
    return a


@wrappings
@pytest.mark.parametrize(
    "placements", [[Shard(0)], [Shard(1), Shard(0)], [Shard(0), Shard(0)], [Partial(), Shard(1)]], ids=str
)
def test_writes_go_through_views_and_keep_the_placements(wrap, placements):
    a = sample((5, 5))
    x = spread(a, PLANE, placements)
    before, untouched = x.placements, x.copy()
    assert_allclose([wrap(writes)(x), x, untouched], [writes(a.copy())] * 2 + [a])
    assert x.placements == before


def test_a_dense_target_stays_dense_and_numpy_sees_the_write():
    a, x = np.zeros(4), shard_tensor(np.arange(4.0), PAIR, [Shard(0)])
    shared = eager.asarray(a)
    shared += x
    shared[:2] = x[2:]
    assert not shared.is_dist() and a.tolist() == [2, 3, 2, 3]
    with pytest.raises(ValueError, match="read-only"):
        np.asarray(x)[0] = 1


def test_reading_a_few_rows_moves_only_those_and_keeps_their_bits():
    a = np.array([-0.0, np.nan, np.inf, 0.0] * 3)[:, None] * np.ones(2)
    x = shard_tensor(a, PLANE, [Shard(0), Shard(0)])
    for key in (4, -3, np.s_[1:7], np.s_[10:2:-3], (8, 1)):
        assert "all_gather" not in collectives(lambda key=key: x[key].numpy())
        assert x[key].numpy().tobytes() == a[key].tobytes()


@pytest.mark.parametrize("wrap", [lambda f: f, eager.grad], ids=["plain", "backward"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_loop_of_row_writes_allocates_in_proportion_to_its_length(wrap, axis):
    def allocated(steps):
        def f(w):
            out = dist.dtensor_from_fn(eager.ones, LINE, [Shard(axis)], (steps, 200))
            for i in range(1, steps):
                out[i] = out[i - 1] * w
            return out.sum()

        before = storage.usage()[1]
        wrap(f)(eager.full(200, 0.5))
        return storage.usage()[1] - before

    assert allocated(80) < 5 * allocated(20)


def test_a_refused_write_changes_no_piece():
    x = shard_tensor(np.arange(8).reshape(4, 2), LINE, [Shard(0)])
    for write, error in [(lambda: x.__setitem__((..., [0, 2]), 5), IndexError), (lambda: x.__iadd__(1.5), TypeError)]:
        with pytest.raises(error):
            write()
    assert x.ravel().tolist() == list(range(8))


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


def test_one_rank_alone_can_read_a_scalar():
    for mesh in (LINE, PAIR):
        x = shard_tensor(np.arange(6.0), mesh, [Shard(0)])
        scalars = [
            x.mean(),
            x[4],
            x[3, ...],
            x @ x,
            x.sum(keepdims=True).squeeze(),
            eager.value_and_grad(eager.sum)(x)[0],
        ]
        scalars.append(shard_tensor(7.0, mesh, [Partial()]))
        if dist.get_rank() == RANKS - 1 or not IN_A_JOB:
            assert [float(each) for each in scalars] == [2.5, 4, 3, 55, 15, 15, 7]
            assert f"{scalars[0] / 2}" == "1.25"


def test_float16_is_combined_before_it_is_rounded():
    x = shard_tensor(np.float16([[60000, 60000, -60000, -60000], [2048, 1, -2048, 0]]), PAIR, [Shard(1)])
    assert x.sum(1).tolist() == (x @ np.ones(4, "f2")).tolist() == [0, 1]
    assert shard_tensor(np.float16([40000]), PAIR, [Partial("avg")]).tolist() == [40000]


def test_a_layer_is_sharded_in_place_and_trains_as_before():
    def shard(name, cell, mesh):
        visited.append(name)
        if name == "0":
            cell.weight = shard_tensor(cell.weight, mesh, [Shard(0)])

    eager.random.seed(0)
    plain, visited = nn.SequentialCell(nn.Dense(3, 5, activation="tanh"), nn.Dense(5, 2)), []
    net = copy.deepcopy(plain)
    bias = net[1].bias
    assert dist.shard_layer(net, LINE, shard) is net and visited[:2] == ["", "0"]
    assert net[1].bias is bias and (bias.name, bias.placements) == ("1.bias.dist", [Replicate()])
    assert (net[0].weight.name, net[0].weight.placements) == ("0.weight.dist", [Shard(0)])
    x, labels = sample((6, 3), "f4"), np.arange(6) % 2
    for each, place in [(plain, eager.array), (net, lambda a: shard_tensor(a, LINE, [Shard(0)]))]:
        optimizer = optim.Adam(each.trainable_params(), 0.1)
        for _ in range(3):
            loss = partial(lambda f, a, b: ops.cross_entropy(f(a), b), each, place(x), place(labels))
            optimizer(eager.grad(loss, None, weights=optimizer.parameters)())
    assert_allclose(net.state_dict(), plain.state_dict())


def test_a_data_parallel_convolutional_network_gathers_nothing():
    eager.random.seed(0)
    layers = [nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.LRN(1), nn.MaxPool2d(2), nn.Dropout(0.3)]
    net = nn.SequentialCell(*layers, nn.Flatten(), nn.Dense(16, 3)).set_train()
    x, labels, found = sample((7, 2, 4, 4), "f4"), np.arange(7) % 3, []
    derive = eager.grad(lambda x, labels: ops.cross_entropy(net(x), labels), None, weights=net.trainable_params())
    for place in (eager.array, lambda a: shard_tensor(a, LINE, [Shard(0)])):
        eager.random.seed(1)
        assert set(collectives(lambda place=place: found.append(derive(place(x), place(labels))))) <= {"all_reduce"}
    assert_allclose(found[1], found[0])


def test_a_sharded_checkpoint_is_whole_and_loads_onto_any_mesh(tmp_path):
    folder = dist.job.collectives.exchange(tmp_path)[0]
    a = sample((5, 3), "f4")
    eager.save(folder / "model", {"weight": shard_tensor(a, PLANE, [Shard(0), Partial()])})
    net = nn.Dense(3, 5, has_bias=False)
    net.weight = shard_tensor(net.weight, LINE, [Shard(1)])
    net.load_state_dict(eager.load(folder / "model"))
    assert net.weight.placements == [Shard(1)]
    assert_same(net.weight, a)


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


def test_pieces_may_be_on_a_device():
    a = sample((6, 4), "f4")

    def f(x):
        x[1] += 1
        return eager.grad(lambda x: eager.tanh(x.T @ x).sum() + x.cumsum(0).max())(x * 0.3)

    x = shard_tensor(a, LINE, [Shard(0)]).to_device(DEVICE)
    found = f(x)
    assert found.device == found.local_value().device == DEVICE and found.placements == [Shard(0)]
    assert_allclose(found, f(eager.array(a)), 1e-4, 1e-4)
    draw = dist.dtensor_from_fn(eager.random.default_rng(1).random, LINE, [Shard(1)], (3, 9), "f4", device=DEVICE)
    assert draw.device == DEVICE
    assert_same(draw, eager.random.default_rng(1).random((3, 9), "f4").numpy())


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
        (lambda x: eager.jit(lambda x: x.local_value())(x), TypeError, "jit"),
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
