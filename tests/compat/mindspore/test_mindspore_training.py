"""The MindSpore face: transforms and training."""

import copy
import itertools
import json
import re
import runpy
import sys

import faces
import numpy as np
import pytest
from faces import INTS, Lambda, Net, close, normal
from numpy.testing import assert_allclose
from places import DATA, ROOT, SUPPORT

import eager.compat
import eager.compat.mindspore as ms
from eager.compat.mindspore import Parameter, ParameterTuple, Tensor, amp, context, dataset, nn, ops

_own_context, mode = faces._own_context, faces.mode  # fixtures


# Transforms


def test_grad_in_all_its_forms(mode):
    a, b, w = normal(3), normal(3), normal(3)
    x, y, unused = Tensor(a), Tensor(b), Parameter(w, "unused")
    net = Lambda(lambda self, x, y: (self.w * x * y, x * x), w=w)
    close(ms.grad(net)(x, y), w * b + 2 * a)
    (dx, dy), (dw, zero) = ms.grad(net, (0, 1), [net.w, unused])(x, y)
    for found, expected in [(dx, w * b + 2 * a), (dy, w * a), (dw, a * b), (zero, 0 * w)]:
        close(found, expected)
    found, (aux,) = ms.grad(net, has_aux=True)(x, y)
    close(found, w * b)
    close(aux, a * a)
    (out, aux), found = ms.value_and_grad(net, None, net.w, has_aux=True)(x, y)
    close(out, w * a * b)
    close(found, a * b)
    close(ms.get_grad(ms.grad(net, 1, [net.w], return_ids=True)(x, y), net.w), a * b)
    close(ms.grad(ms.grad(lambda x: x**3))(a), 6 * a)


def test_grad_operation_jvp_and_vjp(mode):
    a, b, v = normal(3), normal(3), normal(3)
    x, y, sens = Tensor(a), Tensor(b), Tensor(v)
    net = Lambda(lambda self, x, k, y: self.w * x * y * k, w=2.0)
    close(ops.GradOperation()(net)(x, 3, y), 6 * b)
    (dx, dy), (dw,) = ops.GradOperation(True, True, True)(net, ParameterTuple([net.w]))(x, 3, y, sens)
    for found, expected in [(dx, 6 * b * v), (dy, 6 * a * v), (dw, (3 * a * b * v).sum())]:
        close(found, expected)
    out, tangent = ms.jvp(ops.mul, (x, y), (sens, sens))
    close(tangent, (a + b) * v)
    out, pullback = ms.vjp(ops.square, x)
    close(out, a * a)
    for _ in range(2):
        close(*pullback(sens), 2 * a * v)
    close(ms.vjp(lambda x: x * x, x, sens)[1], 2 * a * v)
    close(ms.vjp(ops.mul, (x, y), sens)[1][1], a * v)
    close(ms.vjp(ops.mul, x, y)[1](sens)[1], a * v)


def test_integer_tensors_have_gradients_but_indices_none(mode):
    def f(self, x, y, i):
        while x < 20:
            x = ops.add(x * y, self.k)
        return x * Tensor([2.0, 3.0])[i]

    net = Lambda(f, k=Tensor(1, ms.int32))
    inputs = Tensor(2, ms.int32), Tensor(3, ms.int32), Tensor(0, ms.int32)
    by_input, by_weight = ops.GradOperation(True, True)(net, [net.k])(*inputs)
    assert [(each.item(), each.dtype) for each in (*by_input, *by_weight)] == [(n, ms.int32) for n in (18, 26, 0, 8)]
    assert ms.grad(ms.grad(lambda x: x * x * x))(inputs[0]).item() == 12


def ints(*numbers):
    return Tensor(np.array(numbers, np.int32))


def _through_assignment(x):
    y = ints(0, 0)
    ops.assign_add(y, x * 2)
    return y * x


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (lambda x: ops.concat((x, ints(1, 2))) * 3, [3, 3]),
        (lambda x: ops.split(x, 1)[1] * 5, [0, 5]),
        (lambda x: ops.sort(x, descending=True)[0] * ints(1, 10), [10, 1]),
        (lambda x: Tensor(x) * Tensor([x[0], x[0]]), [4, 1]),
        (lambda x: ops.gather(x, x - 1, 0) + ops.masked_select(x, x > 1), [1, 3]),
        (lambda x: ops.MatMul()(x[None], ints([1, 2], [3, 4])), [3, 7]),
        (lambda x: ops.scatter_mul(Parameter(ints(3, 4)), ints(1, 0), x), [4, 3]),
        (lambda x: np.sum(np.square(x)), [2, 4]),
        (_through_assignment, [4, 8]),
    ],
)
def test_integer_gradients_pass_through_every_kind_of_operator(f, expected):
    close(ms.grad(f)(ints(1, 2)), expected)


def test_an_integer_gradient_through_a_random_operator_raises():
    with pytest.raises(NotImplementedError, match="random"):
        ms.grad(ops.shuffle)(ints(1, 2))


@pytest.mark.parametrize(
    "loss", [nn.SoftmaxCrossEntropyWithLogits(), lambda *pair: ops.SoftmaxCrossEntropyWithLogits()(*pair)[0]]
)
def test_softmax_cross_entropy_has_mindspores_gradient_whatever_the_labels_sum_to(mode, loss):
    x, labels = normal(2, 3), np.ones((2, 3), np.float32)
    chances = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    value, (by_logits, by_labels) = ms.value_and_grad(loss, (0, 1))(Tensor(x), Tensor(labels))
    close(value, -np.log(chances).sum(1))
    close(by_logits, chances - labels)
    close(by_labels, 0 * labels)


def test_grad_operation_does_not_guess_the_weights():
    with pytest.raises(NotImplementedError, match="without weights"):
        ops.GradOperation(get_by_list=True)(Net())(Tensor(normal(1, 3)))


def test_check_bprop_checks():
    class Shrunk(nn.Cell):
        def construct(self, x):
            return x

        def bprop(self, x, out, dout):
            return dout.sum()

    close(ms.grad(Shrunk())(Tensor([1.0, 1.0])), [2, 2])
    context.set_context(check_bprop=True)
    with pytest.raises(ValueError, match="input 0 has shape"):
        ms.grad(Shrunk())(Tensor([1.0, 1.0]))


@pytest.mark.parametrize("kind", [nn.Adam, nn.AdamWeightDecay])
def test_weight_decay_may_follow_a_schedule(kind):
    data = normal(3)
    fixed, scheduled = (Parameter(data, "w") for _ in range(2))
    schedule = Lambda(lambda self, step: 0.5 + 0 * step)
    for parameter, decay in [(fixed, 0.5), (scheduled, schedule)]:
        optimizer = kind([parameter], 0.1, weight_decay=decay)
        for grad in ([1.0, -2.0, 0.1], [0.3, 0.2, -1.0]):
            optimizer((Tensor(grad),))
    close(scheduled, fixed.asnumpy())


def test_a_parameter_keeps_its_gradient_and_takes_none_when_assigned():
    def f(self, x):
        ops.assign(self.p, x)
        return self.p * 3 + x

    net = Lambda(f, p=1.0)
    assert [each.item() for each in ms.grad(net, 0, net.p)(Tensor(5.0))] == [1, 3]
    close(net.p, 5)


@pytest.mark.parametrize("dtype", [ms.float32, ms.int32])
def test_a_gradient_flows_through_another_name_for_a_parameter(mode, dtype):
    def f(self, x):
        y = self.p
        y *= x
        y += x
        self.q += x
        return y

    net = Lambda(f, p=Tensor(5, dtype), q=Tensor(1, dtype))
    close(ms.grad(net)(Tensor(2, dtype)), 6)
    close(net.p, 12)
    close(net.q, 3)


def test_bprop_replaces_the_derivative(mode):
    class Odd(nn.Cell):
        def construct(self, x, y):
            return x * y

        def bprop(self, x, y, out, dout):
            return dout * out, x + 1

    for dtype in (ms.float32, ms.int32):
        grads = ms.grad(lambda x, y: Odd()(x, y) * 2, (0, 1))(Tensor(2, dtype), Tensor(3, dtype))
        assert [(each.item(), each.dtype) for each in grads] == [(12, dtype), (3, dtype)]


def test_integer_gradients_pass_through_jvp_vmap_and_item_assignment(mode):
    def overwritten(x):
        y = x * 3
        y[0] = x[1] * x[1]
        return y

    x = Tensor(INTS)
    close(ms.jvp(lambda x: x * x, x, x)[1], [2, 8])
    close(ms.grad(ms.vmap(lambda x: x * x))(x), [2, 4])
    close(ms.grad(overwritten)(x), [0, 7])


@pytest.mark.parametrize("jacobian", [ms.jacfwd, ms.jacrev])
def test_jacobians_are_nested_by_output_and_then_by_input(mode, jacobian):
    x, y = Tensor([1.0, 2.0]), Tensor([3.0, 4.0])
    close(jacobian(lambda x, y: (x + y, x * y), (0, 1))(x, y)[1][0], np.diag([3, 4]))
    found, aux = jacobian(lambda x: (x * x, x + 1), has_aux=True)(x)
    close(found, np.diag([2, 4]))
    close(aux, [2, 3])


@pytest.mark.parametrize(("shape", "axis"), [((3,), 0), ((3, 2), 0), ((2, 3), -1)])
def test_vmap_writes_a_mapped_target_and_an_unmapped_effect_once(mode, shape, axis):
    def step(p, x, count):
        p += x
        ops.assign_add(count, 1)
        return p

    data, count = normal(*shape), Parameter(0)
    p = Parameter(data)
    close(ms.vmap(step, (axis, axis, None), axis)(p, Tensor(data), count), 2 * data)
    close(p, 2 * data)
    assert count.item() == 1
    with pytest.raises(ValueError, match="not mapped"):
        ms.vmap(lambda x: ops.assign(count, x))(Tensor([1, 2]))


def test_vmap_runs_a_cell_list_as_an_ensemble(mode):
    def step(self, x):
        self.a += 1
        return self.a * x

    members = nn.CellList([Lambda(step, a=a) for a in (1.0, 2.0)])
    close(ms.vmap(members, None)(Tensor([1.0, 10.0])), [[2, 20], [3, 30]])
    assert [each.a.item() for each in members] == [2, 3]
    draws = ms.vmap(nn.Dropout().set_train())(Tensor(np.ones((2, 64), np.float32)))
    assert (draws[0] != draws[1]).any()


def test_hyper_map_dispatches_on_types():
    scale = ops.MultitypeFuncGraph("scale")
    scale.register("Number", "Tensor")(lambda k, x: k * x)
    first, (second,) = ops.HyperMap()(ops.partial(scale, 2), (Tensor(1.0), (Tensor(2.0),)))
    assert (first.item(), second.item()) == (2, 4)
    with pytest.raises(ValueError, match="no function"):
        scale(1, 2)


# Training


def momentum_step(p, g, s, t):
    s["v"] = 0.9 * s.get("v", 0) + g / 4 + 0.1 * p
    return p - 0.1 * s["v"]


def sgd_step(p, g, s, t):
    s["v"] = g if t == 1 else 0.9 * s["v"] + 0.75 * g
    return p - [0.1, 0.2, 0.3][t - 1] * s["v"]


def moments(g, s):
    s["m"], s["v"] = 0.9 * s.get("m", 0) + 0.1 * g, 0.999 * s.get("v", 0) + 0.001 * g * g
    return s["m"] / (np.sqrt(s["v"]) + 0.01)


@pytest.mark.parametrize(
    ("make", "reference"),
    [
        (lambda ps: nn.Momentum(ps, 0.1, 0.9, 0.1, loss_scale=4.0), momentum_step),
        (lambda ps: nn.SGD(ps, [0.1, 0.2, 0.3], 0.9, 0.25), sgd_step),
        (lambda ps: nn.SGD(ps, nn.ExponentialDecayLR(1.0, 0.5, 1)), lambda p, g, s, t: p - 0.5 ** (t - 1) * g),
        (
            lambda ps: nn.Adam(ps, 0.1, eps=0.01),
            lambda p, g, s, t: p - 0.1 * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t) * moments(g, s),
        ),
        (
            lambda ps: nn.AdamWeightDecay(ps, 0.1, eps=0.01, weight_decay=0.5),
            lambda p, g, s, t: p - 0.1 * (moments(g, s) + 0.5 * p),
        ),
    ],
)
def test_optimizers_have_mindspores_formulas(mode, make, reference):
    expected, state = normal(4), {}
    optimizer = make([Parameter(expected, "w")])
    for t in (1, 2, 3):
        grad = normal(4)
        optimizer((Tensor(grad),))
        expected = reference(expected, grad, state, t)
        optimizer = copy.deepcopy(optimizer) if t == 1 else optimizer
    close(optimizer.parameters[0], expected)
    close(optimizer.global_step, [3])


def test_groups_order_decay_and_a_new_rate():
    w, gamma, ones = Parameter(1.0, "w"), Parameter(1.0, "gamma"), (Tensor(1.0), Tensor(0.0))
    optimizer = nn.Momentum([w, gamma], 1.0, 0.0, weight_decay=0.5)
    ops.assign(optimizer.learning_rate, Tensor(0.5))
    optimizer(ones)
    assert (w.item(), gamma.item()) == (0.25, 1)
    optimizer = nn.SGD([{"params": [w], "lr": 2.0}, {"params": [gamma]}, {"order_params": [gamma, w]}], 0.5)
    optimizer(ones)
    assert (w.item(), gamma.item()) == (0.25, 0.5)


def test_one_training_step_updates_every_parameter(mode):
    net, x, y = Net(), normal(5, 3), normal(5, 2)
    a, weight, bias = (each.asnumpy() for each in net.trainable_params())
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params(), 0.1), sens=2.0)
    error = x @ weight.T + bias + a - y
    close(step(Tensor(x), Tensor(y)), (error**2).mean())
    slope = 0.1 * 2 * 2 * error / error.size
    expected = [a - slope.sum(), weight - slope.T @ x, bias - slope.sum(0)]
    for each, value in zip(net.trainable_params(), expected, strict=True):
        close(each, value)


def test_checkpoints_restore_a_network_and_its_optimizer(tmp_path):
    steps = [nn.TrainOneStepCell(net, nn.Adam(net.trainable_params())) for net in (Net(), Net())]
    x = Tensor(normal(2, 3))
    steps[0](x)
    ms.save_checkpoint(steps[0], str(tmp_path / "net"), append_dict={"epoch": 3})
    saved = ms.load_checkpoint(str(tmp_path / "net.ckpt"))
    assert ms.load_param_into_net(steps[1], saved) == ([], ["epoch"])
    for each in steps:
        each(x)
    for ours, theirs in zip(*(each.get_parameters() for each in steps), strict=True):
        close(ours, theirs.asnumpy(), 0)


def test_an_optimizer_of_a_programs_own(mode):
    class Plain(nn.Optimizer):
        def construct(self, grads):
            rate = self.get_lr()
            return self.hyper_map(lambda p, g: ops.assign_sub(p, rate * g), self.parameters, self.decay_weight(grads))

    w = Parameter(8.0, "w")
    optimizer = Plain([1.0, 0.5], [w], weight_decay=0.25)
    for expected in (5, 3.875):
        optimizer((Tensor(1.0),))
        close(w, expected)


# Against what MindSpore 2.10.0 gave

RECORD = dict(np.load(DATA / "frameworks/mindspore.npz"))
RECORDED = [name for name in RECORD if not name.endswith(".outline")]
LENET = json.loads((DATA / "frameworks/mindspore_lenet.json").read_text())


@pytest.fixture(scope="module")
def installed():
    eager.compat.install("mindspore")
    yield
    eager.compat.uninstall()


@pytest.fixture(scope="module")
def cases(installed):
    return runpy.run_path(SUPPORT / "frameworks/mindspore_cases.py")


def test_every_case_is_recorded(cases):
    assert sorted(cases["CASES"]) == sorted(RECORDED)


@pytest.mark.parametrize("name", RECORDED)
def test_a_case_gives_what_mindspore_gave(cases, name):
    outline, numbers = cases["run"](name)
    assert json.loads(outline) == json.loads(RECORD[f"{name}.outline"].item())
    # MindSpore reads the weights of a cubic from a table with 1,024 steps.
    is_coarse = name.startswith(("half_level", "half_model", "layer_upsample_bicubic"))
    assert_allclose(numbers, RECORD[name], rtol=1e-4, atol=3e-3 if is_coarse else 1e-5)


@pytest.fixture
def _one_thread():
    """On a busy machine, threads that wait for each other make small steps many times slower."""
    count = eager.get_num_threads()
    eager.set_num_threads(1)
    yield
    eager.set_num_threads(count)


@pytest.mark.usefixtures("installed", "_one_thread")
@pytest.mark.parametrize("options", LENET)
def test_lenet_has_mindspores_first_losses(options, tmp_path, monkeypatch, capsys):
    pytest.importorskip("sklearn")
    examples = ROOT / "examples/faces"
    runpy.run_path(examples / "digits.py")["write"](tmp_path)
    monkeypatch.setattr(sys, "argv", ["lenet", str(tmp_path), "--epochs", "1", *options.split()])
    runpy.run_path(examples / "lenet_mindspore.py")
    losses = [float(each) for each in re.findall(r"loss is (\S+)", capsys.readouterr().out)]
    assert_allclose(losses[:20], LENET[options], rtol=0, atol=1e-4)


# What cannot be recorded


def numbers(count=40, **options):
    return dataset.NumpySlicesDataset(np.arange(count), "n", **options)


def listed(data):
    return [row[0].tolist() for row in data]


@pytest.mark.parametrize("make", [numbers, lambda: numbers(shuffle=False).shuffle(8)], ids=["source", "buffer"])
def test_shuffling_gives_every_row_in_a_new_order_that_the_seed_repeats(make):
    runs = []
    for _ in range(2):
        ms.set_seed(1)
        data = make()
        runs.append([listed(data), listed(data)])
    assert runs[0] == runs[1]
    first, second = runs[0]
    assert first != second != sorted(first) == sorted(second) == list(range(40))


def test_shards_and_the_parts_of_a_split_share_no_row():
    shards = [numbers(num_shards=2, shard_id=i) for i in range(2)]
    for parts in [shards, numbers().split([0.8, 0.2]), numbers(shuffle=False).map(abs).split([30, 10])] * 2:
        assert sorted(n for part in parts for n in listed(part)) == list(range(40))


def test_an_iterator_lasts_for_many_epochs_and_is_read_only_as_far_as_needed(caplog):
    data = dataset.GeneratorDataset(iter([1, 2, 3]), "n", shuffle=True)
    assert (len(data), listed(data), listed(data)) == (3, [1, 2, 3], [1, 2, 3])
    assert "only a source with __getitem__ is shuffled" in caplog.text
    endless = dataset.GeneratorDataset((n for n in itertools.count()), "n").take(2)
    assert listed(endless) == listed(endless) == [0, 1]


def test_a_source_may_fill_one_buffer_again_and_again():
    def rows(buffer=np.zeros(1)):  # noqa: B008
        for buffer[0] in range(4):
            yield buffer

    assert listed(dataset.GeneratorDataset(rows, "n").batch(4)) == [[[0], [1], [2], [3]]]


@pytest.mark.parametrize(
    ("make", "scales"),
    [
        (lambda: Tensor(4.0), [4] * 6),
        (lambda: amp.FixedLossScaleManager(4.0).get_update_cell(), [4] * 6),
        (lambda: amp.DynamicLossScaleManager(4, 2, 2).get_update_cell(), [4, 4, 8, 4, 4, 8]),
    ],
    ids=["tensor", "fixed", "dynamic"],
)
def test_a_scaled_step_is_the_plain_one_unless_it_overflows(mode, make, scales):
    net = Lambda(lambda self, x: self.w * x, w=0.0)
    step = nn.TrainOneStepWithLossScaleCell(net, nn.SGD([net.w], 1.0), make())
    found = [step(Tensor(x)) for x in (1.0, 2.0, 3e38, 4.0, 8.0, 16.0)]
    assert [bool(overflow) for _, overflow, _ in found] == [False, False, True, False, False, False]
    assert [scale.item() for *_, scale in found] == scales
    close(net.w, -31)


def test_the_loss_monitor_stops_at_a_loss_that_is_not_finite():
    net = Lambda(lambda self, x: self.w * x, w=np.nan)
    with pytest.raises(ValueError, match="the loss is nan at epoch: 1 step: 1"):
        ms.Model(net, optimizer=nn.SGD([net.w])).train(1, numbers(), ms.LossMonitor())


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: dataset.Cifar10Dataset, "eager does not provide .*Cifar10Dataset"),
        (lambda: numbers().bucket_batch_by_length, "eager does not provide .*bucket_batch_by_length"),
        (lambda: numbers().batch(2, per_batch_map=abs), "eager does not provide .*per_batch_map"),
        (lambda: numbers(sampler=[0]), "eager does not provide .*sampler"),
        (lambda: numbers(colour=1), "eager does not provide the argument 'colour'"),
        (lambda: numbers().map(abs, "m"), "there is no column 'm'"),
        (lambda: numbers().map(lambda n: (n, n), "n", ["m", "m"]), "different names"),
        (lambda: numbers().take(-2), "take: count"),
        (lambda: dataset.vision.Resize(2, antialias=True), "eager does not provide the argument 'antialias'"),
        (lambda: dataset.vision.Normalize([0], [0])(np.ones((2, 2))), "std must not be 0"),
        (lambda: dataset.vision.RandomHorizontalFlip(50)(np.ones((2, 2))), "between 0 and 1"),
        (lambda: ms.Model(Net(), nn.MSELoss(), metrics={"f1"}), "eager does not provide the metric 'f1'"),
        (lambda: ms.Model(Net()).train(2, numbers(), initial_epoch=2), "epoch must be at least 3"),
        (lambda: ms.Model(Net()).train(1, numbers(), None, True, 5), "eager does not provide .*sink_size"),
        (lambda: ms.CheckpointConfig(enc_key=b"key"), "eager does not provide .*enc_key"),
        (lambda: amp.auto_mixed_precision(Net(), "O4"), "amp_level must be one of"),
        (lambda: nn.MultiheadAttention(2, 1, add_bias_kv=True), "eager does not provide .*add_bias_kv"),
        (lambda: nn.Conv2dTranspose(1, 1, 2, 2, "pad", 0, 2), "output_padding"),
        (lambda: nn.Upsample(3, mode="bicubic")(ops.ones((1, 1, 2, 2))), "eager does not provide bicubic"),
        (lambda: ms.set_device("Ascend"), 'device_target="CPU".*device_target="GPU"'),
        (lambda: ms.set_context(device_target="Ascend", device_id=3), "OpenCL"),
    ],
)
def test_an_error_says_what_is_lacking_or_wrong(ask, message):
    with pytest.raises(Exception, match=message):
        ask()


def test_a_number_as_a_label_and_a_tensor_as_a_dtype_keep_float32():
    x = ops.ones(2)
    assert nn.RMSELoss()(x, 1.5).dtype == nn.MSELoss()(x, 1).dtype == ops.cast(Tensor(INTS), x).dtype == np.float32
