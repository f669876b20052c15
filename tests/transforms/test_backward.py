"""The imperative style: ``enable_grad``, ``no_grad``, ``backward()`` and ``.grad``, beside ``grad`` and PyTorch."""

import asyncio
import copy
import gc
import pickle
import threading
import tracemalloc
import warnings

import numpy as np
import pytest
import torch

import eager
import eager.numpy as enp
from eager import nn, ops, optim
from eager.testing import assert_allclose


def leaf(*numbers):
    return eager.array(numbers, float).requires_grad_()


def by_backward(f, x):
    x = eager.array(x).requires_grad_()
    with eager.enable_grad():
        loss = f(x)
    loss.backward()
    return x.grad


def recurrence(x):
    out = eager.zeros(len(x))
    for i in range(1, len(x)):
        out[i] = out[i - 1] * x[i] + x[i - 1]
    view = out[1:]
    view *= x[:-1]
    return (out**2).sum()


def branching(v):
    while v < 10:
        v = v * 1.7 if v > 2 else v + v * v
    return v


@eager.custom_vjp
def doubled_slope(x):
    return x * x


doubled_slope.defvjp(lambda x: (x * x, x), lambda x, g: (4 * x * g,))


def solved(x):
    from eager.scipy import optimize

    return optimize.brentq(lambda t: t**3 - x.sum(), 0, 9)


def in_numpy(x):
    out = enp.zeros(4)
    out[1:] = np.sin(x[:3])
    return np.sum(out * x)


def mapped_write(x):
    rows = x[:, None] * eager.ones((4, 2000))
    eager.vmap(lambda row: row.__imul__(row[0]).sum())(rows)
    return rows.mean()


PROGRAMS = {
    "writes and views": recurrence,
    "jit": lambda x: eager.jit(recurrence)(x),
    "jit of a closure": lambda x: eager.jit(lambda: recurrence(x))(),
    "fuse": lambda x: eager.fuse(recurrence)(x),
    "vmap": lambda x: eager.vmap(lambda v: eager.sin(v) * x.sum())(x).sum(),
    "vmap with a loop on data": lambda x: eager.vmap(branching, strict=True)(x).sum(),
    "jit of that": lambda x: eager.jit(eager.vmap(branching), strict=True)(x).sum(),
    "vmap that writes": mapped_write,
    "grad inside": lambda x: (eager.grad(recurrence)(x) ** 2).sum(),
    "jvp inside": lambda x: eager.jvp(recurrence, (x,), (x,))[1],
    "scan": lambda x: eager.scan(lambda c, v: (c * v + x[0], c), eager.ones(()), x)[1].sum(),
    "checkpoint": lambda x: eager.checkpoint(lambda y: recurrence(y * x))(eager.sin(x)),
    "custom rule": lambda x: doubled_slope(x).sum(),
    "custom rule under jit": lambda x: eager.jit(lambda x: doubled_slope(x).sum())(x),
    "a solver's closure": solved,
    "numpy": in_numpy,
    "complex parts": lambda x: (eager.exp(1j * x).imag * x).sum(),
    "several results": lambda x: eager.linalg.eigh(x[:, None] * x + eager.eye(4) * x)[0][-1],
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gives_what_grad_does(name):
    x = [0.5, 1.5, 0.7, 3.0]
    expected = eager.grad(PROGRAMS[name])(eager.array(x))
    assert abs(expected).max() > 0
    for _ in range(2):
        assert_allclose(by_backward(PROGRAMS[name], x), expected)


@pytest.mark.parametrize(("ours", "theirs"), [(optim.SGD, torch.optim.SGD), (optim.Adam, torch.optim.Adam)])
def test_a_training_loop_follows_pytorchs(ours, theirs):
    net, unused = nn.SequentialCell(nn.Dense(3, 5), nn.Tanh(), nn.Dense(5, 2)), eager.Parameter(np.ones(2, "f4"))
    twin = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2))
    twin.load_state_dict({name: torch.tensor(each.numpy()) for name, each in net.state_dict().items()})
    opt, other = ours([*net.trainable_params(), unused], 0.05), theirs(twin.parameters(), 0.05)
    x, y = np.random.default_rng(0).normal(size=(8, 3)).astype("f4"), np.arange(8) % 2
    for _ in range(5):
        other.zero_grad()
        with eager.enable_grad():
            opt.zero_grad()
            for part in (slice(4), slice(4, None)):
                loss = ops.cross_entropy(net(x[part]), y[part])
                loss.backward()
                wanted = torch.nn.functional.cross_entropy(twin(torch.tensor(x[part])), torch.tensor(y[part]))
                wanted.backward()
                assert loss.item() == pytest.approx(wanted.item(), rel=1e-5)
            opt.step()
        other.step()
    assert unused.grad is None and unused.tolist() == [1, 1]


def test_nothing_is_recorded_until_it_is_asked_for():
    w = eager.Parameter([1.0, 2.0])
    loss = (w * w).sum()
    assert not loss.requires_grad and not eager.is_grad_enabled()
    with pytest.raises(RuntimeError, match="enable_grad"):
        loss.backward()
    with eager.enable_grad():
        loss = (w * w).sum()
    assert loss.requires_grad and float(loss) == 5 and np.asarray(loss) == 5
    with pytest.raises(RuntimeError, match="was not recorded"):
        (loss + w.sum()).backward()


def test_gradients_accumulate_in_place_and_a_graph_is_used_once():
    x = leaf(1, 2)
    with eager.enable_grad():
        loss = (x * x).sum()
    loss.backward(retain_graph=True)
    first = x.grad
    loss.backward()
    assert x.grad is first and first.tolist() == [4, 8]
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()
    assert first.tolist() == [4, 8]


def test_a_pass_leaves_other_graphs_alone():
    x, y = leaf(1), leaf(2)
    with eager.enable_grad():
        first, second = x * x, y * y * x
    first.backward()
    assert y.grad is None
    second.backward()
    assert (x.grad.tolist(), y.grad.tolist()) == ([6], [4])


def test_gradients_share_no_memory():
    x, y, seed = leaf(1, 2), leaf(3, 4), eager.ones(2)
    with eager.enable_grad():
        (x + y).backward(seed)
    x.grad[0] = 7
    assert y.grad.tolist() == seed.tolist() == [1, 1]


def test_a_graph_that_nobody_holds_is_freed():
    w = eager.Parameter(np.ones(100_000))
    gc.disable()
    tracemalloc.start()
    try:
        with eager.enable_grad():
            for _ in range(50):
                loss = eager.tanh(eager.tanh(w)).sum()
        assert 1_000_000 < tracemalloc.get_traced_memory()[0] < 3_000_000
        del loss
        assert tracemalloc.get_traced_memory()[0] < 100_000
    finally:
        tracemalloc.stop()
        gc.enable()


def test_a_long_chain_needs_no_recursion():
    x = leaf(1)
    with eager.enable_grad():
        y = z = x
        for _ in range(100_000):
            y, z = y + 1, z + 1
    y.backward()
    del z
    assert x.grad.tolist() == [1]


def test_an_update_between_the_passes_changes_no_gradient():
    x = leaf(1, 2)
    with eager.enable_grad():
        loss = (x * x).sum()
        with eager.no_grad():
            x *= 10
    loss.backward()
    assert x.grad.tolist() == [2, 4]


@pytest.mark.parametrize(
    "write",
    [
        lambda w: w.__isub__(1),
        lambda w: w.__setitem__(0, 1.0),
        lambda w: w[1:].fill(0),
        lambda w: ops.batch_assign([w], [eager.zeros(2)]),
        eager.jit(lambda w: w.__imul__(2)),
    ],
)
def test_a_leaf_is_written_only_outside_the_recording(write):
    w = eager.Parameter([3.0, 4.0])
    with eager.enable_grad():
        with pytest.raises(RuntimeError, match="no_grad"):
            write(w)
        assert w.tolist() == [3, 4]
        with eager.no_grad():
            write(w)
    assert w.tolist() != [3, 4]


@pytest.mark.parametrize(
    "write",
    [
        lambda y: y.__setitem__(0, 0),
        lambda y: y.__setitem__(y > 3, 0),
        lambda y: y.__itruediv__(2),
        lambda y: y.sort(),
        eager.jit(lambda y: y[:1].fill(0)),
    ],
)
def test_a_write_that_was_not_recorded_is_reported(write):
    x = leaf(1, 2)
    with eager.enable_grad():
        y = x * 2
    write(y)
    with eager.enable_grad(), pytest.raises(RuntimeError, match="written while recording was off"):
        (y + x).sum().backward()
    assert x.grad is None


def test_data_is_swapped_and_restored_as_outside():
    a, b = eager.Parameter([1.0]), eager.Parameter([2.0])
    with eager.enable_grad():
        a.data, b.data = b.data, a.data
    assert (a.tolist(), b.tolist()) == ([2], [1])


def test_a_jitted_training_step_works_while_it_records():
    w = eager.Parameter([1.0, 2.0])
    opt = optim.SGD([w], 0.25)
    step = eager.jit(lambda: opt(eager.grad(lambda: (w * w).sum(), None, weights=[w])()))
    with eager.enable_grad():
        step()
    step()
    assert w.tolist() == [0.25, 0.5]


def test_a_jit_that_gives_way_takes_and_updates_parameters():
    w, v = eager.Parameter([1.0, 2.0]), eager.Parameter([1.0])

    def f(w):
        with eager.no_grad():
            v[...] *= 2
        return ((w * w).sum() + v * v) * max(w.tolist())

    with eager.enable_grad(), warnings.catch_warnings(action="ignore", category=eager.EagerWarning):
        eager.jit(f)(w).backward()
        eager.jit(f)(w.detach()).backward()
    assert (w.grad.tolist(), v.tolist(), v.grad.tolist()) == ([4, 8], [4], [8 + 16])


def test_a_jitted_function_sees_the_mode_of_each_call():
    x, f = leaf(1), eager.jit(lambda x: x * (2 + eager.is_grad_enabled() + (x + 1).requires_grad))
    with eager.enable_grad():
        inside = f(x).item()
    assert (inside, f(x).item()) == (4, 2)


def test_a_backward_rule_may_close_over_a_parameter():
    w, f = eager.Parameter([3.0]), eager.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, None), lambda _, g: (g * w,))
    assert by_backward(lambda x: f(x).sum(), [1.0]).tolist() == [3]


def test_housekeeping_works_while_it_records(tmp_path):
    with eager.enable_grad():
        net = nn.Dense(2, 2)
        eager.save(tmp_path / "net", {"weight": net.weight, "bias": net.state_dict()["bias"]})
        for twin in (copy.deepcopy(net), pickle.loads(pickle.dumps(net)), eager.stop_gradient(net)):
            twin.load_state_dict(eager.load(tmp_path / "net"))
            twin(leaf(1, 2)).sum().backward()
        assert net.weight.grad is None
        net.weight.data[...] = 2
        net.weight.data -= 0.5 * net.weight
        (net.weight * net.weight.data).sum().backward()
    assert net.weight.tolist() == net.weight.grad.tolist() == [[1, 1], [1, 1]]
    net.zero_grad()
    assert net.weight.grad is None


def half_stopped(x):
    with eager.no_grad():
        factor = eager.exp(x)
        factor[0] += 1
    return (factor * x).sum()


def through_a_view(x):
    with eager.no_grad():
        view = x[::-1]
    return (view * x).sum()


def passing_through(x):
    y = x * 3
    with eager.no_grad():
        while y.max() > 100:
            y = y / 2
        if y.max() > 100:
            y = y / y.max()
    return (y * x).sum()


def gives_way(x):
    before = x * x
    with eager.no_grad():
        top = max(x.tolist())
    return before.sum() * top


@pytest.mark.parametrize(
    "derivative",
    [
        by_backward,
        lambda f, x: by_backward(eager.jit(f), x),
        lambda f, x: eager.grad(f)(x),
        lambda f, x: eager.jacfwd(f)(x),
        lambda f, x: eager.grad(eager.jit(f))(x),
        lambda f, x: eager.jit(eager.grad(f))(x),
        lambda f, x: eager.grad(lambda x: eager.vmap(f)(x[None]).sum())(x),
        lambda f, x: eager.grad(lambda x: eager.fori_loop(0, 1, lambda i, c: c + f(x), 0.0))(x),
    ],
)
@pytest.mark.parametrize("size", [2, 5000])
def test_no_grad_means_the_same_under_every_transform(derivative, size):
    x = eager.linspace(0, 1, size)
    assert_allclose(derivative(half_stopped, x), eager.exp(x) + (x == 0))
    assert_allclose(derivative(through_a_view, x), x[::-1])
    with warnings.catch_warnings(action="ignore", category=eager.EagerWarning):
        assert_allclose(derivative(passing_through, x), 6 * x)
    assert_allclose(derivative(lambda x: (eager.no_grad(eager.exp)(x) * x).sum(), x), eager.exp(x))


def test_a_jit_that_gives_way_inside_no_grad_keeps_what_came_before():
    with warnings.catch_warnings(action="ignore", category=eager.EagerWarning):
        assert by_backward(eager.jit(gives_way), [1.0, 3.0]).tolist() == [6, 18]


def test_a_transform_inside_no_grad_works_and_a_recording_made_there_serves_outside():
    x, cube = leaf(2), eager.jit(lambda x: x**3)
    with eager.enable_grad():
        with eager.no_grad():
            assert eager.grad(lambda x: cube(x).sum())(x).tolist() == [12] and not cube(x).requires_grad
        cube(x).backward()
    assert x.grad.tolist() == [12]


def test_no_grad_keeps_a_python_number_weak():
    assert eager.jit(eager.no_grad(lambda x, k: x * k))(eager.ones(2, "f4"), 2.0).dtype == np.float32


def test_decorators_cover_generators_and_tasks():
    @eager.enable_grad()
    def steps():
        yield (yield eager.is_grad_enabled()), eager.is_grad_enabled()

    @eager.enable_grad
    async def task():
        await asyncio.sleep(0)
        return eager.is_grad_enabled()

    async def other():
        return eager.is_grad_enabled()

    async def both():
        return await asyncio.gather(task(), other())

    each = steps()
    assert [next(each), eager.is_grad_enabled(), each.send(3), list(each)] == [True, False, (3, True), []]
    assert asyncio.run(both()) == [True, False]


def test_the_switch_serves_a_repl_a_block_and_a_decorator():
    seen = []
    with eager.no_grad():
        for mode in (True, False, True):
            eager.set_grad_enabled(mode)
            seen.append(eager.is_grad_enabled())
        with eager.set_grad_enabled(False):
            seen.append(eager.is_grad_enabled())
        decorated = eager.set_grad_enabled(False)(eager.is_grad_enabled)
        seen += [eager.is_grad_enabled(), decorated()]
    assert [*seen, eager.is_grad_enabled()] == [True, False, True, False, True, False, False]
    eager.no_grad(lambda: eager.set_grad_enabled(True))()
    assert not eager._core.dispatch.gradient_switches()


def test_threads_record_apart_and_add_to_one_gradient():
    w, seen = eager.Parameter(np.ones(50_000)), []

    def work():
        seen.append(eager.is_grad_enabled())
        with eager.enable_grad():
            for _ in range(30):
                eager.checkpoint(lambda: (w * w).sum())().backward()

    with eager.enable_grad():
        threads = [threading.Thread(target=work) for _ in range(3)]
        for each in threads:
            each.start()
        for each in threads:
            each.join()
    assert seen == [False] * 3 and (w.grad == 180).all()


def test_a_fresh_view_can_be_a_leaf():
    x = eager.arange(4.0).reshape(2, 2).T.requires_grad_()
    with eager.enable_grad():
        (x[0] * x[1]).sum().backward()
    assert x.grad.tolist() == [[1, 3], [0, 2]]


def test_gradients_are_where_their_tensors_are():
    from eager import distributed as dist

    mesh, net = dist.ProcessMesh([0, 1]), nn.Dense(4, 2)
    x = np.arange(16, dtype="f4").reshape(4, 4)
    with eager.enable_grad():
        net(x).sum().backward()
        once = net.weight.grad.numpy()
        moved = copy.deepcopy(net).to_device("opencl")
        moved(x).sum().backward()
        net.weight.to_device("opencl").sum().backward()
        dist.shard_layer(net, mesh)
        net(dist.shard_tensor(x, mesh, [dist.Shard(0)])).sum().backward()
    assert moved.weight.grad.device == moved.weight.device and net.weight.grad.placements == net.weight.placements
    assert_allclose([moved.weight.grad, net.weight.grad], [once, 2 * once + 1])


def inside_no_grad(x):
    y = x * 2
    with eager.no_grad():
        y[0] = 0
    return y.sum()


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: (x * 2).backward(), ValueError, "gradient="),
        (lambda x: (x * 2).backward(eager.ones(3)), ValueError, "shape"),
        (lambda x: x.sum().backward(retain_graph="yes"), TypeError, "retain_graph"),
        (lambda x: (x * 2).requires_grad_(False), RuntimeError, "detach"),
        (lambda x: x.detach().astype(int).requires_grad_(), TypeError, "int64"),
        (lambda x: [(y := x.detach()), y[:1].requires_grad_()], RuntimeError, "view"),
        (lambda x: setattr(x, "grad", eager.ones(3)), ValueError, "shape"),
        (lambda x: float(x.sum()), TypeError, "drop the gradient"),
        (lambda x: np.asarray(x), TypeError, "gradient"),
        (lambda x: eager.jit(lambda: x.sum().backward())(), RuntimeError, "inside jit"),
        (lambda x: eager.jit(lambda: x - x.grad)(), RuntimeError, "inside jit"),
        (lambda x: eager.jit(eager.enable_grad(eager.sin))(x), RuntimeError, "inside jit"),
        (lambda x: eager.vmap(lambda v: v.backward())(x), RuntimeError, "inside a transform"),
        (lambda x: eager.grad(inside_no_grad)(x), RuntimeError, "inside no_grad"),
        (lambda x: eager.grad(eager.jit(inside_no_grad))(x), RuntimeError, "inside no_grad"),
        (eager.grad(lambda x: eager.set_grad_enabled(False)), RuntimeError, "inside a transform"),
        (lambda x: eager.set_grad_enabled(1), TypeError, "True or False"),
    ],
)
def test_misuse_is_refused(call, error, text):
    x = leaf(1, 2)
    with eager.enable_grad(), pytest.raises(error, match=text):
        call(x)
    assert x.grad is None


def hooked(library, cell, array):
    seen = []
    cell.register_forward_pre_hook(lambda _, args: args[0] * 2)
    handle = cell.register_forward_hook(lambda *_: 1 / 0)
    cell.register_forward_hook(lambda _, args, y: y + args[0][..., :1] ** 2)
    cell.register_full_backward_hook(lambda _, into, out: seen.extend([into[0].tolist(), out[0].tolist()]))
    cell.register_full_backward_hook(lambda _, into, out: (into[0] * 3,))
    handle.remove()
    x = array([[1.0, -2.0]]).requires_grad_()
    with library.enable_grad():
        (cell(x) ** 2).sum().backward()
    return [*seen, x.grad.tolist()]


def test_hooks_see_what_pytorchs_do():
    assert_allclose(
        *(np.array(x) for x in (hooked(eager, nn.Tanh(), eager.array), hooked(torch, torch.nn.Tanh(), torch.tensor))),
        rtol=1e-4,
    )


def test_a_backward_hook_is_called_where_no_input_has_a_gradient():
    net, seen = nn.Dense(2, 1), []
    with net.register_full_backward_hook(lambda _, into, out: seen.append((into, out[0].tolist()))):
        eager.grad(lambda: 3 * net(eager.ones(2, "f4")).sum(), None, weights=net.trainable_params())()
    assert seen == [((None,), [3])] and net._eager_hooks is None


def test_jit_follows_the_hooks_as_they_come_and_go():
    net, x = nn.ReLU(), eager.ones(2)
    call = eager.jit(lambda x: net(x), strict=True)
    assert call(x).tolist() == [1, 1]
    with net.register_forward_hook(lambda cell, args, y: y * 2 if y.sum() > 0 else y):
        assert call(x).tolist() == [2, 2]
    assert call(x).tolist() == [1, 1]


def test_an_ensemble_needs_the_same_hooks_on_each_member():
    nets = nn.CellList([nn.ReLU(), nn.ReLU()])
    nets[1].register_forward_hook(hook := lambda cell, args, y: y * 2)
    with pytest.raises(ValueError, match="hooks"):
        eager.vmap(nets)(eager.ones(2))
    nets[0].register_forward_hook(hook)
    assert eager.vmap(nets)(eager.ones(2)).tolist() == [2, 2]


# gradients()


def test_gradients_of_leaves_and_of_results_change_no_grad():
    x, unused = leaf(1, 2), leaf(3)
    with eager.enable_grad():
        middle = x * x
        y = (middle * x).sum()
    found = eager.gradients(y, {"x": x, "rest": [middle, unused, eager.ones(2)]})
    assert found["x"].tolist() == [3, 12] and found["rest"][0].tolist() == [1, 2]
    assert found["rest"][1:] == [None, None] and x.grad is None
    with pytest.raises(RuntimeError, match="retain_graph"):
        eager.gradients(y, x)


def test_gradients_adds_up_several_outputs_with_their_cotangents():
    x = leaf(1, 2)
    with eager.enable_grad():
        a = x * 3
        b = a * x
    for _ in range(2):
        found = eager.gradients([a, b, a], x, [eager.array([1.0, 0]), eager.ones(2), eager.ones(2)], retain_graph=True)
        assert found.tolist() == [12, 15]


PENALISED = {
    "products": lambda xp, w, x: xp.tanh(xp.tanh(x @ w) @ w.T),
    "reductions": lambda xp, w, x: xp.log(xp.exp(x @ w).sum(1)) * (w * w).mean(),
    "views": lambda xp, w, x: xp.sin(x[1:, :2] * w[:2, 0]) / (1 + x[:-1, 1:] ** 2),
}


@pytest.mark.parametrize("name", [*PENALISED, "writes"])
def test_a_penalty_on_recorded_gradients_is_pytorchs(name):
    def writes(xp, w, x):
        y = x @ w
        y[0] = xp.sin(x[1, :2]) * w[0]
        return y * y

    f, rng = PENALISED.get(name, writes), np.random.default_rng(0)
    arrays = rng.normal(size=(3, 2)), rng.normal(size=(4, 3))
    theirs, ours = ([make(each).requires_grad_() for each in arrays] for make in (torch.tensor, eager.array))
    (slope,) = torch.autograd.grad(f(torch, *theirs).sum(), theirs[1], create_graph=True)
    (slope**2).sum().backward()
    with eager.enable_grad():
        (eager.gradients(f(eager, *ours).sum(), ours[1], create_graph=True) ** 2).sum().backward()
    assert_allclose([each.grad for each in ours], [each.grad.numpy() for each in theirs], 1e-10, 1e-12)


def test_gradients_refuses_to_record_a_backward_pass_that_it_cannot_follow():
    x = leaf(2)
    with eager.enable_grad():
        y = eager.checkpoint(lambda x: (x**3).sum())(x)
    with pytest.raises(NotImplementedError, match="create_graph"):
        eager.gradients(y, x, create_graph=True)
    assert eager.gradients(y, x).tolist() == [12]


def test_gradients_refuses_a_view_and_a_missing_cotangent():
    x = leaf(1, 2)
    with eager.enable_grad():
        y = x * x
    with pytest.raises(ValueError, match="view"):
        eager.gradients(y, x[:1], eager.ones(2))
    with pytest.raises(ValueError, match="cotangents="):
        eager.gradients(y, x)
