"""Plans, maps, loops and stencils on sharded tensors. ``test_mpi.py`` runs this again under ``mpiexec``."""

import os
import random
from collections import Counter

import numpy as np
import pytest
from devices import DEVICE
from helpers import sample
from meshes import IN_A_JOB, LINE, PAIR, PLANE, RANKS, collectives, every_placement, spread

import eager
from eager import distributed as dist
from eager import grad, jit, vmap
from eager.distributed import Partial, Replicate, Shard, rule, shard_tensor
from eager.testing import assert_allclose

SEEDS = range(int(os.environ.get("SHARDED_PROGRAMS", 12 if IN_A_JOB else 30)))
OTHERS = [] if IN_A_JOB else [dist.ProcessMesh(np.arange(a * b).reshape(a, b)) for a, b in [(3, 2), (1, 3), (2, 1)]]
MESHES = [LINE, LINE, PLANE, PAIR, *OTHERS]


def rows(a, mesh=LINE):
    return shard_tensor(a, mesh, [Shard(0)])


def communication(f, *args):
    found = []
    names = Counter(collectives(lambda: found.append(f(*args))))
    return found[0], names


# Plans


def test_jit_fuses_the_work_between_collectives_and_asks_no_rule_again(monkeypatch):
    def f(x):
        y = eager.tanh(x * x + 1) * x
        return eager.exp(-abs(y - y.mean(0))) * 2

    a, compiled = sample((9, 3)), jit(f)
    x = rows(a)
    compiled(x)
    monkeypatch.setattr("eager.distributed.engine.decide", None)
    with eager.profile() as run:
        y = compiled(x)
    monkeypatch.undo()
    names = [event.name for event in run.events]
    assert names.count("all_reduce") == 1 and "tanh" not in names and y.placements == [Shard(0)]
    assert "all_reduce(" in compiled.explain(x)
    assert_allclose(y, f(eager.array(a)))


def test_a_plan_reads_and_writes_outer_sharded_tensors_afresh():
    a = sample((5, 2))
    total, kept = spread(a, LINE, [Partial()]), []
    step = jit(lambda x: (total.__iadd__(x * total.max()), total[1, 1])[1])
    for _ in range(3):
        kept.append((total.copy(), a.copy()))
        a += a.max() * sample((5, 2), seed=1)
        assert_allclose(step(rows(sample((5, 2), seed=1))), a[1, 1])
    assert total.placements == [Partial()]
    for found, expected in [*kept, (total, a)]:
        assert_allclose(found, expected)


@pytest.mark.parametrize(
    ("trip", "rolls"),
    [
        (lambda i, x, y: (eager.sin(x) + y, y), True),
        (lambda i, x, y: (x, y * 0.5 + x.mean(0)), True),
        (lambda i, x, y: (y * 0.5, eager.sin(x)), False),
        (lambda i, x, y: (x, y * 0.5 + x[i % 5]), False),
    ],
)
def test_a_long_loop_is_rolled_only_if_that_moves_nothing(trip, rolls):
    def f(x, y):
        for i in range(101):
            x, y = trip(i, x, y)
        return x, y

    given, compiled = (rows(sample((5, 2))), shard_tensor(sample((5, 2), seed=1), LINE, [])), jit(f)
    found, expected = compiled(*given), f(*given)
    assert [x.placements for x in found] == [x.placements for x in expected]
    assert ("a loop, rolled" in compiled.explain(*given)) == rolls
    assert_allclose(found, expected)


@pytest.mark.parametrize("mesh", [LINE, PAIR])
def test_all_ranks_follow_a_condition_on_a_sharded_value(mesh):
    def f(x):
        trips = 0
        while (x * x).sum() > 0.01:
            x = x * 0.5 if x.max() > 0.3 else x - x.mean() * 0.9 - x * 0.25
            trips += 1
        return x, trips

    a = sample((RANKS + 1,))
    assert_allclose(jit(f, strict=True)(rows(a, mesh)), f(a))
    slope = grad(lambda x: f(x)[0].sum())
    assert_allclose(jit(slope, strict=True)(rows(a, mesh)), slope(a))


def test_collectives_keep_their_order_around_a_loop():
    def f(x, y):
        return eager.fori_loop(0, 2, lambda i, x: x - x.mean(), x), dist.unshard_dtensor(y)

    x = rows(sample((5,)))
    assert collectives(lambda: jit(f)(x, x)) == ["all_reduce", "all_reduce", "all_gather"]


@pytest.mark.skipif(not IN_A_JOB, reason="one process has one copy of a replica")
def test_replicas_that_differ_in_their_rounding_make_the_same_trips():
    def f(limit, x):
        return eager.while_loop(lambda c: c[0] < limit, lambda c: (c[0] + 1, c[1] + c[1].sum()), (0.0, x))[1]

    limit = dist.dtensor_from_local(np.array(2 + 1e-15 * dist.get_rank()), LINE, [Replicate()])
    assert jit(f)(limit, rows(np.ones(4))).tolist() == [25] * 4


# Maps


def unlike_trips(x, w):
    while x.sum() < 6:
        x = x + eager.tanh(x * w) ** 2 + 0.3 if x[0] > 0.5 else x * 1.1 + 0.4
    return (x * x).sum()


def like_trips(x, w):
    return eager.fori_loop(0, 5, lambda i, y: eager.sin(y * w) + x, x).sum()


def inner_loop(x, w):
    return eager.fori_loop(0, 2, lambda i, total: total + unlike_trips(x + i, w), 0.0)


@pytest.mark.parametrize("f", [unlike_trips, like_trips, inner_loop])
@pytest.mark.parametrize("size", [1, 2 * RANKS + 1, 70])
def test_each_rank_maps_its_own_examples(f, size):
    a, w = abs(sample((size, 3))), eager.array(sample((3,), seed=1))
    each = vmap(eager.value_and_grad(f, (0, 1)), (0, None))
    expected = each(eager.array(a), w)
    for call in (each, jit(each, strict=True)):
        found, names = communication(call, rows(a), w)
        assert not names and [x.placements for x in (found[0], *found[1])] == [[Shard(0)]] * 3
        assert_allclose(found, expected)
    summed = grad(lambda x, w: vmap(f, (0, None))(x, w).sum(), (0, 1))
    found, names = communication(jit(summed, strict=True), rows(a), w)
    assert set(names) == {"all_reduce"}
    assert_allclose(found, [expected[1][0], expected[1][1].sum(0)])


@pytest.mark.parametrize("f", [unlike_trips, like_trips])
@pytest.mark.parametrize(
    ("mesh", "placements", "shared"),
    [
        (PAIR, [Shard(0)], []),
        (PLANE, [Shard(0), Shard(0)], [Partial()]),
        (PLANE, [Replicate(), Shard(0)], [Shard(0)]),
        (PLANE, [Shard(1), Shard(0)], []),
        (PLANE, [Partial(), Replicate()], []),
    ],
)
def test_a_map_is_right_however_its_operands_lie(f, mesh, placements, shared):
    a, w = abs(sample((5, 3))), sample((3,), seed=1)
    each = vmap(grad(f, (0, 1)), (0, None))
    assert_allclose(jit(each)(spread(a, mesh, placements), spread(w, mesh, shared)), each(a, w))


@pytest.mark.parametrize("mesh", [LINE, PAIR])
@pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["plain", "jit"])
def test_what_one_example_raises_every_rank_raises(wrap, mesh):
    def f(x):
        while x < 5:
            if x < 0:
                raise ValueError("negative")
            x = x * 2
        return x

    each = wrap(vmap(f))
    assert each(rows(np.arange(1.0, 6), mesh)).tolist() == [8, 8, 6, 8, 5]
    with pytest.raises(ValueError, match="negative"):
        each(rows(np.array([1.0, 2, 3, 4, -1]), mesh))


def test_a_result_that_all_examples_share_stays_shared():
    def f(x, w):
        def loss(x, w):
            x, v = eager.fori_loop(0, 3, lambda i, c: (eager.sin(c[0]), eager.sin(c[1])), (x, w))
            return x.sum() + v.sum()

        return grad(loss, (0, 1))(x, w)

    a, w = sample((5, 3)), sample((3,))
    assert_allclose(jit(vmap(f, (0, None)))(rows(a), w), vmap(f, (0, None))(a, w))


def test_maps_nest_with_either_batch_sharded():
    a, w = abs(sample((3, 5, 2))), sample((2,))
    each = jit(vmap(vmap(grad(lambda x: unlike_trips(x, w) + like_trips(x, w)))))
    for axis in (0, 1):
        assert_allclose(each(shard_tensor(a, LINE, [Shard(axis)])), each(a))


# Stencils


def heat(u, rate):
    u[1:-1, 1:-1] += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return u


def unrolled(u, rate):
    u = u.copy()
    for _ in range(3):
        heat(u, rate)
    return (u * u).sum()


def looped(u, rate):
    return (eager.fori_loop(0, 3, lambda i, u: heat(u, rate), u.copy()) ** 2).sum()


@pytest.mark.parametrize(("mesh", "placements"), [(LINE, [Shard(0)]), (PLANE, [Shard(0), Shard(1)])][: RANKS // 2])
@pytest.mark.parametrize("f", [unrolled, jit(unrolled), jit(looped)], ids=["plain", "jit", "loop"])
def test_a_stencil_sends_only_edges_in_both_directions(f, mesh, placements, monkeypatch):
    a, sizes, deliver = sample((41, 38)), [], dist.job.collectives.deliver

    def counted(sent, *others):
        sizes.extend(each.value.size for each in sent)
        return deliver(sent, *others)

    monkeypatch.setattr(dist.job.collectives, "deliver", counted)
    rate = eager.array(0.1)
    for derive in (
        lambda u: grad(f, (0, 1))(u, rate),
        jit(lambda u: grad(f, (0, 1))(u, rate)),
        lambda u: eager.jvp(lambda u: f(u, rate), (u,), (u,)),
    ):
        found, names = communication(derive, shard_tensor(a, mesh, placements))
        assert set(names) == {"halo", "all_reduce"} and max(sizes) <= RANKS * 41
        assert_allclose(found, derive(eager.array(a)))


def test_stencils_and_maps_run_on_a_devices_pieces():
    a, w = abs(sample((9, 6), "f4")), eager.array(sample((6,), "f4"))

    def centred(u, w):
        return eager.fori_loop(0, 3, lambda i, u: eager.sin(u - u.mean()), u)

    for f in (lambda u, w: grad(looped)(u, w[0]), centred, vmap(grad(unlike_trips), (0, None))):
        found = jit(f)(rows(a).to_device(DEVICE), w.to_device(DEVICE))
        assert found.device == DEVICE and found.placements == [Shard(0)]
        assert_allclose(found, f(eager.array(a), w), 1e-3, 1e-3)


def test_a_slice_across_blocks_is_placed_as_a_replica():
    a = sample((16, 2))
    y = rows(a)[2:] * 2
    assert y.placements == y.sum(0).placements == y.T.placements == [Replicate()]
    assert_allclose(y.local_value(), a[2:] * 2)
    assert (y + rows(a[2:])).placements == [Shard(0)]


def random_stencil(chance, shape):
    def window(lengths):
        steps = [chance.choice([1, 1, 1, -1, 2]) for _ in shape]
        steps = [step if (k - 1) * abs(step) < n else 1 for step, k, n in zip(steps, lengths, shape, strict=True)]
        spans = [(k - 1) * abs(step) + 1 for k, step in zip(lengths, steps, strict=True)]
        starts = [chance.randint(0, n - span) for n, span in zip(shape, spans, strict=True)]
        return tuple(
            slice(start, start + span, step) if step > 0 else slice(start + span - 1, start - 1 if start else None, -1)
            for start, span, step in zip(starts, spans, steps, strict=True)
        )

    statements = []
    for _ in range(chance.randint(1, 3)):
        lengths = [max(n - chance.choice([0, 1, 2, 3, n // 2]), 1) for n in shape]
        statements.append((chance.choice("=+*"), chance.randrange(2), *(window(lengths) for _ in range(3))))
    last, axis = window(lengths), chance.randrange(len(shape))

    def step(u, v):
        for kind, k, target, first, second in statements:
            out, term = (u, v)[k], eager.sin(u[first]) * v[second] + u[second] / 2
            if kind == "=":
                out[target] = term
            elif kind == "+":
                out[target] += term
            else:
                out[target] *= eager.cos(term)
        return u, v

    def f(u, v, loops):
        u, v = u.copy(), v.copy()
        u, v = eager.fori_loop(0, 2, lambda i, c: step(*c), (u, v)) if loops else step(u, v)
        x = u[last] * v[last]
        return (
            u,
            v,
            x,
            x.sum(axis),
            x.max(axis),
            x.T.cumsum(0),
            x.reshape(-1),
            x.reshape(len(x), -1).T @ x.reshape(len(x), -1),
        )

    return f


@pytest.mark.parametrize("seed", SEEDS)
def test_random_stencils_agree_with_dense_ones_and_are_placed_as_without_halos(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr("eager.distributed.seams._LEAST_SIZE", chance.choice([1, 1, 1 << 14]))
    shape = tuple(chance.randint(2, 13) for _ in range(chance.randint(1, 3)))
    f, mesh, loops = random_stencil(chance, shape), chance.choice(MESHES), chance.random() < 0.4
    arrays = [sample(shape, seed=k) for k in range(2)]
    first = [Shard(chance.randrange(len(shape))) for _ in range(mesh.ndim)]
    second = chance.choice([first, chance.choice(every_placement(mesh, len(shape)))])
    place = shard_tensor if 3 in mesh.shape else spread
    tensors = [place(a, mesh, placements) for a, placements in zip(arrays, (first, second), strict=True)]

    def values(u, v):
        return f(u, v, loops)

    def loss(u, v):
        return sum(eager.sin(x).sum() for x in values(u, v))

    derived = chance.choice(
        [
            grad(loss, (0, 1)),
            lambda u, v: eager.jvp(values, (u, v), (v, u))[1],
            lambda u, v: eager.jvp(grad(loss), (u, v), (v, u))[1],
            grad(lambda u, v: (grad(loss)(u, v) * v).sum()),
            lambda u, v: vmap(grad(loss), (0, None))(eager.stack([u, v, u * v]), v),
        ]
    )
    found = [values(*tensors), jit(values)(*tensors)]
    assert_allclose(found, [values(*map(eager.array, arrays))] * 2, atol=1e-10)
    expected = derived(*map(eager.array, arrays))
    assert_allclose([derived(*tensors), jit(derived)(*tensors)], [expected] * 2, atol=1e-8)
    placed = [[x.placements for x in each] for each in found]
    monkeypatch.setattr("eager.distributed.engine.decide", lambda *given: rule._decided(*given, False))
    assert placed == [[x.placements for x in values(*tensors)]] * 2


# Gradients


@pytest.mark.parametrize("wrap", [lambda f: f, jit], ids=["plain", "jit"])
def test_small_gradients_share_an_all_reduce_and_no_memory(wrap):
    weights = [sample(shape) for shape in [(3,), (3, 3), (2, 3), (3, 3000)]]

    def loss(weights, x):
        return eager.tanh((x * weights[0]) @ weights[1] + weights[2][1]) @ weights[3]

    def derive(weights, x):
        y, pull = eager.vjp(lambda weights: loss(weights, x), weights)
        return pull(y)[0]

    a = sample((7, 3))
    found, names = communication(wrap(derive), list(map(eager.array, weights)), rows(a))
    assert names == {"all_reduce": 2} and not any(x.is_dist() for x in found)
    expected = derive(list(map(eager.array, weights)), eager.array(a))
    found[0][...] = expected[0][...] = 0
    assert_allclose(found, expected)


def test_backward_shares_an_all_reduce_too():
    weights, a = [eager.Parameter(sample((3,), seed=k)) for k in range(3)], sample((7, 3))
    with eager.enable_grad():
        loss = (rows(a) * weights[0] * weights[1] + weights[2]).sum()
    assert collectives(loss.backward) == ["all_reduce"]
    assert_allclose([w.grad for w in weights], [a.sum(0) * weights[1], a.sum(0) * weights[0], np.full(3, 7.0)])
