"""Computing on sharded tensors. ``test_mpi.py`` runs this again under ``mpiexec``, so all ranks must take one path."""

import copy
import itertools
import random
from collections import Counter
from functools import partial

import numpy as np
import pytest
from devices import DEVICE
from helpers import GRADIENTS, WRAPPINGS, assert_same, sample
from meshes import IN_A_JOB, LINE, PAIR, PLANE, RANKS, collectives, every_placement, spread
from operations import OPERATIONS, numpy_result

import eager
from eager import distributed as dist
from eager import nn, ops, optim
from eager._core import storage
from eager.distributed import Partial, Replicate, Shard, reshard, shard_tensor
from eager.testing import assert_allclose, check_grads, check_vmap

wrappings = pytest.mark.parametrize("wrap", WRAPPINGS.values(), ids=WRAPPINGS)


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


def test_a_data_parallel_step_reduces_its_loss_and_its_gradients_once_and_gathers_nothing():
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
        assert Counter(collectives(partial(step, *batch, place))) == {"all_reduce": 2}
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


@pytest.mark.parametrize("axis", [0, 1])
def test_a_layers_norm_leaves_its_rows_where_they_are(axis):
    a, found = sample((3, 5, 4), "f4"), []
    x = shard_tensor(a, LINE, [Shard(axis)])
    assert not collectives(lambda: found.append(ops.layer_norm(x, 4)))
    assert_allclose(found[0], ops.layer_norm(a, 4), atol=1e-6)


def test_a_sharded_checkpoint_is_whole_and_loads_onto_any_mesh(tmp_path):
    folder = dist.job.collectives.exchange(tmp_path)[0]
    a = sample((5, 3), "f4")
    eager.save(folder / "model", {"weight": shard_tensor(a, PLANE, [Shard(0), Partial()])})
    net = nn.Dense(3, 5, has_bias=False)
    net.weight = shard_tensor(net.weight, LINE, [Shard(1)])
    net.load_state_dict(eager.load(folder / "model"))
    assert net.weight.placements == [Shard(1)]
    assert_same(net.weight, a)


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
