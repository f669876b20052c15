"""Training on the Paddle face: against what Paddle 3.3.1 gave for the same programs, and on Paddle's files."""

import copy
import gc
import json
import pickle
import re
import runpy
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from mpi_jobs import mpiexec
from numpy.testing import assert_allclose, assert_array_equal
from places import ROOT, SUPPORT

import eager
from eager.compat import install, paddle, uninstall
from eager.compat.paddle import _context

nn, F, dist, optim = paddle.nn, paddle.nn.functional, paddle.distributed, paddle.optimizer
DATA, EXAMPLES = ROOT / "tests/data/frameworks", ROOT / "examples/faces"


def run_on_the_face(path, name=None):
    is_installed = "paddle" in sys.modules
    install("paddle")
    try:
        exec(compile(path.read_text(), path, "exec"), names := {"__name__": name or path.stem, "__file__": str(path)})
    finally:
        if not is_installed:
            uninstall()
    return SimpleNamespace(**names)


cases, sharded = (run_on_the_face(SUPPORT / "frameworks" / f"paddle_{name}.py") for name in ("cases", "sharded"))
const, leaf = cases.const, cases.leaf


def recorded():
    with np.load(DATA / "paddle.npz") as file:
        outlines = json.loads(file["outlines"].item())
        parts = np.split(file["numbers"], np.cumsum([count for _, count in outlines.values()])[:-1])
    return {name: (outline, part) for (name, (outline, _)), part in zip(outlines.items(), parts, strict=True)}


RECORDED = recorded()


@pytest.fixture(autouse=True)
def fresh_state():
    state, stream = _context.snapshot(), np.random.get_state()
    paddle.seed(0)
    yield
    _context.restore(state)
    np.random.set_state(stream)


def flat(tensors):
    return np.concatenate([np.ravel(np.array(each)) for each in tensors])


@pytest.mark.parametrize("name", sorted({*cases.CASES, *RECORDED}))
def test_a_program_gives_what_it_gives_on_paddle(name):
    outline, numbers = cases.result_of(name)
    assert outline == RECORDED[name][0]
    assert_allclose(numbers, RECORDED[name][1], 1e-4, 1e-5)


@pytest.mark.parametrize("form", ["loop", "model"])
def test_lenet_has_paddles_first_twenty_losses(form, tmp_path, monkeypatch, capsys):
    runpy.run_path(str(EXAMPLES / "digits.py"))["write"](tmp_path)
    monkeypatch.setattr(sys, "argv", ["lenet_paddle.py", str(tmp_path), "--form", form, "--epochs", "1"])
    run_on_the_face(EXAMPLES / "lenet_paddle.py", "__main__")
    losses = [float(each) for each in re.findall(r"loss is (\S+)", capsys.readouterr().out)]
    assert_allclose(losses[:20], json.loads((DATA / "paddle_lenet.json").read_text())[form], 0, 1e-4)


# Gradients


def test_memory_does_not_grow_with_the_steps():
    net = nn.Sequential(nn.Linear(3, 64), nn.BatchNorm1D(64), nn.Linear(64, 2))
    optimizer, x, average = optim.Adam(parameters=net.parameters()), const(256, 3), paddle.zeros([256, 2])

    def used_after(count):
        for _ in range(count):
            net(x)  # a graph that no backward pass frees
            y = net(x)
            average.copy_(0.9 * average + 0.1 * y)
            (y - average).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    used_after(5)
    tracemalloc.start()
    try:
        before = used_after(5)
        assert used_after(40) - before < 20_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("write", [lambda y: y.set_value(const(3)), paddle.no_grad(lambda y: y.scale_(2.0))])
def test_no_gradient_is_guessed_for_a_result_that_was_written_unrecorded(write):
    y = leaf(3) * 2
    write(y)
    with pytest.raises(RuntimeError, match="written while recording was off"):
        (y * y).sum().backward()


def test_adding_a_result_into_a_parameter_warns_unless_it_is_an_update():
    weight = nn.Linear(2, 2).weight
    with paddle.no_grad():
        weight -= 0.1 * weight
    with pytest.warns(UserWarning, match=r"w = w \+ x"):
        weight += leaf(2, 2)


def test_a_result_still_serves_where_no_gradient_can_flow():
    y = leaf(2) * 0
    assert y.view("int32").dtype == np.int32
    assert F.dropout(const(2), y[0].abs()).tolist() == const(2).tolist()
    whole = dist.dtensor_from_local(y + 1, sharded.MESH, [dist.Shard(0)])
    assert whole.tolist() == [1] * 4
    with pytest.raises(NotImplementedError, match="a gradient through dtensor_from_local"):
        whole.sum().backward()


def test_eagers_own_gradients_agree_with_backward():
    net, x = cases.small(), const(4, 3)
    grads = eager.grad(lambda: net(x).square().sum(), None, weights=net.parameters())()
    assert all(each.grad is None for each in net.parameters())
    net(x).square().sum().backward()
    assert_allclose(flat(grads), flat(each.grad for each in net.parameters()), 1e-6)


def test_a_jitted_layer_is_recorded_once_under_grad(capsys):
    net = cases.small()
    slope = eager.grad(eager.jit(lambda x: (print("recorded"), net(x).sum())[1]))
    assert_array_equal(slope(const(4, 3)), slope(const(4, 3)))
    assert capsys.readouterr().out == "recorded\n"


# Data


def test_each_epoch_has_every_sample_in_a_new_order():
    loader = paddle.io.DataLoader(paddle.io.TensorDataset([paddle.arange(30)]), batch_size=7, shuffle=True)
    first, second = (flat(x for (x,) in loader).tolist() for _ in range(2))
    assert first != second and sorted(first) == sorted(second) == list(range(30))


def test_a_random_split_shares_no_sample():
    first, second = map(list, paddle.io.random_split(range(30), [20, 10]))
    assert first != sorted(first) and sorted(first + second) == list(range(30))


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("optim.Lamb", "eager does not provide paddle.optimizer.Lamb"),
        ("optim.lr.OneCycleLR", "eager does not provide paddle.optimizer.lr.OneCycleLR"),
        ("leaf(2).register_hook", "eager does not provide paddle.Tensor.register_hook"),
        ("optim.Adam(parameters=[leaf(2)], lazy_mode=True)", "eager does not provide Adam with another lazy_mode"),
        ("optim.SGD(parameters=[leaf(2)], rate=1)", "eager does not provide the argument 'rate'"),
        ("optim.SGD(parameters=[{'params': [leaf(2)], 'lr': 1}])", r"a group that has \['lr'\]"),
        ("optim.SGD(0.1)", "parameters must list tensors"),
        ("optim.lr.MultiStepDecay(0.1, [5, 2])", "rising order"),
        ("optim.lr.PiecewiseDecay([2, 5], [0.1, 0.2])", "2 boundaries need 3 values"),
        ("nn.LSTM(2, 2, proj_size=1)", "eager does not provide .* proj_size"),
        ("nn.Conv2D(1, 1, 1, padding_mode='reflect')", "eager does not provide .* padding_mode"),
        ("F.interpolate(const(1, 1, 3, 3), [1, 2], mode='bilinear')", "down to a length of 1"),
        ("paddle.vision.transforms.CenterCrop(1)(leaf(1, 2, 2))", "a gradient through CenterCrop"),
        ("paddle.Model(cases.small()).prepare(amp_configs='O1')", "eager does not provide .* amp_configs"),
        ("paddle.io.DataLoader([1], worker_init_fn=print)", "eager does not provide .* worker_init_fn"),
        ("paddle.set_device('npu')", r'paddle.set_device\("cpu"\)'),
    ],
)
def test_an_error_says_what_is_lacking_or_wrong(source, says):
    with pytest.raises((AttributeError, NotImplementedError, TypeError, ValueError), match=says):
        eval(source)


# Sharding


@pytest.mark.parametrize("plan", sharded.PLANS)
def test_a_sharded_loop_trains_as_the_plain_one_does(plan):
    net, optimizer, _ = sharded.check(plan)
    weight = net[0].weight
    moment = optimizer.state_dict()[f"{weight.name}_moment1_0"]
    if plan == "tensor":
        assert weight.placements == weight.grad.placements == moment.placements == [dist.Shard(1)]
    if plan == "stage1":
        assert (weight.placements, moment.placements) == ([dist.Replicate()], [dist.Shard(0)])


@pytest.mark.parametrize(("first", "second"), [("tensor", None), (None, "tensor"), ("stage1", "stage1")])
def test_training_resumes_under_another_plan(first, second, tmp_path):
    before, after = sharded.prepared(first), sharded.prepared(second)
    sharded.epoch(first, *before)
    for old, new in zip(before[:2], after[:2], strict=True):
        paddle.save(old.state_dict(), tmp_path / "state")
        new.set_state_dict(paddle.load(tmp_path / "state"))
    assert_allclose(sharded.epoch(second, *after), sharded.epoch(first, *before), 1e-4, 1e-5)


def test_the_sharded_loops_run_as_a_job():
    status, output = mpiexec(2, "-m", "eager.compat", "tests/support/frameworks/paddle_sharded.py", timeout=120)
    assert status == 0 and "rank 0 agrees" in output and "rank 1 agrees" in output, output


# Files


@pytest.fixture(params=["paddle's", "the face's"])
def folder(request, tmp_path):
    if request.param == "paddle's":
        return DATA
    cases.write_files(tmp_path)
    return tmp_path


def test_every_dtype_is_loaded(folder):
    found = paddle.load(folder / "paddle_dtypes.pdparams")
    assert list(found) == [each.dtype.name for each in found.values()] == cases.DTYPES
    assert all(x.tolist() == [[0, 1, 1 if name == "bool" else 2]] for name, x in found.items())


def test_a_nest_is_loaded(folder):
    found = paddle.load(folder / "paddle_nest.pdparams")
    vector, (scalar, *plain) = found["list"]
    assert (found["epoch"], found["name"], plain, found["inner"]["w"].tolist()) == (3, "é", [None, 0.5], [1, 2])
    assert type(vector) is paddle.Tensor and (vector.tolist(), scalar.tolist()) == (const(2).tolist(), const().item())


def test_training_resumes_with_paddles_next_steps(folder):
    net, optimizer, rates = cases.trainee()
    net.set_state_dict(paddle.load(folder / "paddle_net.pdparams"))
    optimizer.set_state_dict(paddle.load(folder / "paddle_net.pdopt"))
    expected = np.split(RECORDED["training_that_the_files_interrupt"][1], 2)[1]
    assert_allclose(flat(cases.steps(net, optimizer, 3, rates)), expected, 1e-4, 1e-5)


def resumes(make, rearranged=dict):
    net, twin = make(), make()
    first, second = (optim.Adam(0.1, parameters=each.parameters()) for each in (net, twin))
    cases.steps(net, first)
    twin.set_state_dict(net.state_dict())
    second.set_state_dict(rearranged(first.state_dict().items()))
    assert_array_equal(flat(cases.steps(twin, second)), flat(cases.steps(net, first)))


def test_an_optimizers_state_may_come_in_any_order():
    def make():
        return nn.Sequential(nn.Linear(3, 2), *[nn.Linear(2, 2) for _ in range(3)])

    resumes(make, lambda items: dict(reversed(items)))


def test_copies_of_a_layer_each_have_their_own_state():
    def make():
        block = nn.Linear(2, 2)
        return nn.Sequential(nn.Linear(3, 2), block, copy.deepcopy(block), copy.deepcopy(block))

    resumes(make)


def test_the_face_names_a_state_as_paddle_needs_it_named():
    def names(state):
        return {re.sub(r"_\d+\.", ".", key) for key in state}

    net, optimizer, _ = cases.trainee()
    cases.steps(net, optimizer, 1)
    assert names(optimizer.state_dict()) == names(paddle.load(DATA / "paddle_net.pdopt"))


def test_a_state_is_refused_if_names_repeat_or_are_of_other_layers():
    layer = nn.Linear(3, 2)
    with pytest.raises(ValueError, match="names, which repeat"):
        optim.Adam(parameters=[layer.weight, pickle.loads(pickle.dumps(layer.weight))]).state_dict()
    with pytest.raises(ValueError, match="but the parameters are"):
        optim.Adam(parameters=layer.parameters()).set_state_dict(paddle.load(DATA / "paddle_net.pdopt"))


CALLS = []


def mark():
    CALLS.append("called")


class Calling:
    def __reduce__(self):
        return mark, ()


@pytest.mark.parametrize("suffix", ["pdparams", "pdopt"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: b"",
        lambda content: content[: len(content) // 2],
        lambda content: content[:-1],
        lambda content: b"name,value\nweight,1\n",
        lambda content: (DATA / "paddle.npz").read_bytes(),
        lambda content: pickle.dumps({"0.weight": Calling()}),
        lambda content: pickle.dumps([1, 2]),
        lambda content: pickle.dumps({"0.weight": "text"}),
    ],
    ids="empty halved short text archive function list strings".split(),
)
def test_a_bad_file_is_named_and_changes_nothing(spoil, suffix, tmp_path):
    for each in ("pdparams", "pdopt"):
        content = (DATA / f"paddle_net.{each}").read_bytes()
        (tmp_path / f"saved.{each}").write_bytes(spoil(content) if each == suffix else content)
    net, optimizer, _ = cases.trainee()
    model, before, state = paddle.Model(net), flat(net.parameters()), optimizer.state_dict()
    model.prepare(optimizer)
    with pytest.raises(ValueError, match=f"saved.{suffix}"):
        model.load(tmp_path / "saved")
    assert_array_equal(flat(net.parameters()), before)
    assert optimizer.state_dict() == state and not CALLS


def test_layers_that_the_release_pickled_compute_and_train():
    found = pickle.loads((DATA.parent / "faces.pickle").read_bytes())
    layers, x = found["layers"], paddle.to_tensor(found["x"])
    assert_allclose(layers(x).numpy(), found["expected"]["layers"], 1e-5)
    optimizer, losses = optim.SGD(0.05, layers.parameters()), []
    for _ in range(2):
        losses.append(found["loss"](layers(x), paddle.to_tensor([1])))
        losses[-1].backward()
        optimizer.step()
    assert losses[1] < losses[0]
