"""The MindSpore face: context, tensors, assignment, graph mode and Cells."""

import copy
import pickle
from collections import OrderedDict

import faces
import numpy as np
import pytest
from eager.compat.mindspore.common import initializer as init
from eager.compat.mindspore.nn.reinforcement._batch_read_write import BatchRead, BatchWrite
from faces import HALVES, INTS, Lambda, Net, close, normal, use_gpu
from numpy.testing import assert_allclose, assert_array_equal

import eager
import eager.compat.mindspore as ms
from eager.compat.mindspore import Parameter, ParameterTuple, Tensor, _context, context, nn, ops

_own_context, mode = faces._own_context, faces.mode  # fixtures


# The context


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"nonsense": 1}, ValueError),
        ({"mode": 2}, ValueError),
        ({"mode": True}, TypeError),
        ({"device_target": "TPU"}, ValueError),
        ({"device_target": 0}, TypeError),
        ({"enable_graph_kernel": 1}, TypeError),
        ({"max_call_depth": 0}, ValueError),
        ({"device_target": "Ascend"}, NotImplementedError),
        ({"device_id": 1}, NotImplementedError),
        ({"precompile_only": True}, NotImplementedError),
        ({"gpu_config": {"matmul_allow_tf32": True}}, NotImplementedError),
    ],
)
def test_a_bad_setting_changes_nothing(settings, error):
    before = _context.snapshot()
    with pytest.raises(error):
        context.set_context(save_graphs=True, **settings)
    assert _context.snapshot() == before


def test_parallelism_is_that_of_one_process():
    context.reset_auto_parallel_context()
    context.set_auto_parallel_context(parallel_mode=context.ParallelMode.STAND_ALONE, device_num=1)
    assert context.get_auto_parallel_context("global_rank") == 0
    for settings in ({"parallel_mode": ms.ParallelMode.DATA_PARALLEL}, {"full_batch": True}):
        with pytest.raises(NotImplementedError, match="automatic parallelism"):
            context.set_auto_parallel_context(**settings)


def test_settings_are_kept():
    assert (context.get_context("mode"), context.get_context("device_target")) == (1, "CPU")
    context.set_context(mode=ms.GRAPH_MODE, max_call_depth=5, device_id=0)
    assert (ms.get_context("mode"), ms.get_context("max_call_depth")) == (0, 5)


def test_gpu_warns_once_when_it_is_none(monkeypatch):
    use_gpu()
    if eager.devices()[1].kind == "gpu":
        pytest.skip("the best device is a GPU")
    monkeypatch.setattr(_context, "_warned", False)
    with pytest.warns(RuntimeWarning, match="no OpenCL driver offers a GPU"):
        context.set_context(device_target="GPU")
    context.set_context(device_target="GPU")


@pytest.mark.parametrize("lookup", [lambda: ms.Nonsense, lambda: nn.Nonsense, lambda: Tensor(1).nonsense])
def test_a_missing_name_says_so(lookup):
    with pytest.raises(AttributeError, match="eager does not provide"):
        lookup()


# Tensors


@pytest.mark.parametrize(
    ("make", "dtype", "expected"),
    [
        (lambda: Tensor(0.5), ms.float32, 0.5),
        (lambda: Tensor([1, 2]), ms.int64, [1, 2]),
        (lambda: Tensor([[1, 2.5]]), ms.float32, [[1, 2.5]]),
        (lambda: Tensor(np.ones(1)), ms.float64, [1]),
        (lambda: Tensor([-1], ms.uint8), ms.uint8, [255]),
        (lambda: Tensor([Tensor(1.0), Tensor(2.0)]), ms.float32, [1, 2]),
        (lambda: Tensor(shape=(2,), dtype=ms.float16, init=init.One()), ms.float16, [1, 1]),
        (lambda: Tensor(INTS) * 0.5, ms.float32, [0.5, 1]),
        (lambda: Tensor(INTS) / 2, ms.float32, [0.5, 1]),
        (lambda: 1 - Tensor(INTS), ms.int32, [0, -1]),
        (lambda: Tensor([1, 2]) + Tensor(1.0), ms.float32, [2, 3]),
        (lambda: Tensor([1, 2]) * Tensor(HALVES), ms.float16, [1, 4]),
        (lambda: np.float64(2) * Tensor(HALVES), ms.float16, [2, 4]),
        (lambda: INTS + Tensor(1.0), ms.float32, [2, 3]),
        (lambda: eager.array(INTS) * Tensor(1.0), ms.float32, [1, 2]),
        (lambda: Tensor(INTS) > 1.5, ms.bool_, [False, True]),
        (lambda: Tensor(INTS).sum(), ms.int32, 3),
        (lambda: Tensor([[1.0, 3]]).mean(1, True), ms.float32, [[2]]),
        (lambda: Tensor([[1.0, 3]]).mean(axis=(), keepdims=True), ms.float32, [[2]]),
        (lambda: Tensor([1.0, 3]).max(initial=2, where=Tensor([True, False])), ms.float32, 2),
        (lambda: Tensor([3.0, 1]).sort()[1], ms.int32, [1, 0]),
        (lambda: Tensor(INTS).view(2, 1).T, ms.int32, [[1, 2]]),
        (lambda: Tensor(INTS).astype(float), ms.float64, [1, 2]),
        (lambda: Tensor(INTS)[Tensor([1])], ms.int32, [2]),
    ],
)
def test_dtypes_follow_mindspore(make, dtype, expected):
    found = make()
    assert found.dtype == dtype
    assert dtype == found.dtype
    close(found, expected)


def test_constructors_copy_and_from_numpy_shares():
    array = np.zeros(2, np.float32)
    copied, shared = Tensor(array), Tensor.from_numpy(array)
    parameter = Parameter(shared)
    array[0], shared[1] = 1, 2
    assert (copied.tolist(), parameter.tolist(), shared.tolist(), array.tolist()) == ([0, 0], [0, 0], [1, 2], [1, 2])


def test_augmented_assignment_rebinds_except_on_a_parameter():
    b = c = Tensor([1.0])
    p = q = Parameter(b)
    c += 1
    q += 1
    assert (b.item(), c.item(), p.item()) == (1, 2, 2)
    assert q is p


def test_item_assignment_writes_through_and_reads_are_snapshots():
    x = same = Tensor(np.zeros((2, 2, 2), np.float32))
    row, flat = x[1], x.reshape(-1)
    x[0][1][1] = 5
    x[1, 0] = [1, 2]
    close(same, [[[0, 0], [0, 5]], [[1, 2], [0, 0]]])
    assert not row.any()
    assert not flat.any()


def test_cells_and_jit_rebind_even_the_tensors_of_eager(mode):
    def bump(x):
        x += 1
        return x

    plain = eager.ones(2, np.float32)
    for f in (Lambda(lambda _, x: bump(x)), ms.ms_function(bump), ms.vmap(bump)):
        close(f(plain), [2, 2])
    assert isinstance(plain, Tensor)
    assert not isinstance(plain, Parameter)
    plain += 2
    assert plain.tolist() == [3, 3]


def test_face_tensors_work_with_eager_numpy_pickle_and_copy():
    data = normal(2, 3)
    x, p = Tensor(data), Parameter(data, "p", requires_grad=False)
    assert_allclose(eager.grad(lambda y: (y * y).sum())(x).numpy(), 2 * data)
    assert_allclose(eager.ops.softmax(x).numpy(), np.exp(data) / np.exp(data).sum(1, keepdims=True), rtol=1e-5)
    assert_allclose(eager.jit(lambda y: y * p)(x).numpy(), data * data)
    assert_allclose(np.sum(x, axis=0), data.sum(0), rtol=1e-6)
    assert len({x, x, p}) == 2
    for twin in (pickle.loads(pickle.dumps(p)), copy.deepcopy(p), p.clone()):
        assert (type(twin), twin.name, twin.requires_grad) == (Parameter, "p", False)
        twin += 1
        close(twin, data + 1)
    close(p, data)


# Assignment


def test_assign_add_changes_the_parameter_and_no_earlier_result(mode):
    def step(self, y):
        ops.AssignAdd()(self.var, y)
        return self.var

    data = normal(2, 3)
    x = Tensor(data)
    net = Lambda(step, var=x)
    first, second = net(x), net(x)
    close(net.var, 3 * data)
    close(x, data)
    close(second, 3 * data)
    if mode == ms.GRAPH_MODE:
        close(first, 2 * data)
    else:
        assert first is net.var


@pytest.mark.parametrize(
    ("value", "error"),
    [(Tensor([1.0]), ValueError), (1.0, ValueError), (Tensor(np.ones(2)), TypeError), ("1", TypeError)],
)
def test_assign_neither_broadcasts_nor_narrows(value, error):
    p = Parameter([3.0, 4.0])
    with pytest.raises(error):
        ops.assign(p, value)
    close(p, [3, 4])


def test_assign_casts_up_and_mixes_one_element_shapes():
    p = Parameter([3.0])
    close(ops.assign_sub(p, Tensor(1)), [2])
    with pytest.raises(TypeError):
        ops.assign(Parameter(1), 0.5)


@pytest.mark.parametrize("copier", [BatchRead, BatchWrite])
def test_a_batch_copy_reaches_every_parameter_or_none(mode, copier):
    dst, src = Net(0.1), Net(0.5)
    expected = [each.asnumpy() for each in src.trainable_params()]
    assert copier()(ParameterTuple(dst.trainable_params()), ParameterTuple(src.trainable_params())) is True
    for each in src.trainable_params():
        each += 1
    with pytest.raises(ValueError, match="shape"):
        copier()(dst.trainable_params(), [*src.trainable_params()[:2], Tensor([1.0])])
    for each, value in zip(dst.trainable_params(), expected, strict=True):
        close(each, value)


# Graph mode and the device


def kernels(f, *args):
    with eager.profile() as profile:
        found = f(*args)
    return found, profile.events


def test_graph_kernel_fusion_launches_fewer_kernels():
    data, counts = normal(64), []
    net = Lambda(lambda _, x: ops.tanh(x * x + 1) * x)
    for fusing in (True, False):
        context.set_context(mode=ms.GRAPH_MODE, enable_graph_kernel=fusing)
        found, launched = kernels(net, Tensor(data))
        close(found, np.tanh(data * data + 1) * data)
        counts.append(len(launched))
    assert counts == [1, 4]


def test_gpu_work_runs_on_opencl_also_for_older_tensors():
    data, shared, plain = normal(4), np.ones(4, np.float32), eager.ones(4, np.float32)
    net, x = Lambda(lambda self, x: ops.assign_add(self.var, x), var=data), Tensor(data)
    use_gpu()
    context.set_context(mode=ms.GRAPH_MODE, enable_graph_kernel=True)
    close(net(x), 2 * data)
    moves = eager._core.ref.move_count()
    found, launched = kernels(net, x)
    assert launched
    assert all(each.device.startswith("opencl") for each in launched)
    assert eager._core.ref.move_count() == moves
    close(found, 3 * data)

    ops.assign_add(Tensor.from_numpy(shared), x)
    close(net(plain), 3 * data + 1)
    assert_array_equal(shared, 1 + data)
    assert plain.device == "cpu"

    context.set_context(device_target="CPU")
    assert net(x).device == net.var.device == "cpu"
    close(net.var, 4 * data + 1)


def test_a_layer_of_eager_and_a_batch_copy_follow_the_target():
    net, twin = (nn.SequentialCell([eager.nn.Dense(2, 2, dtype=np.float32)]) for _ in range(2))
    x = eager.array(normal(2, 2))
    expected = net(x).asnumpy()
    use_gpu()
    assert net(x).device != "cpu"
    BatchWrite()(twin.trainable_params(), net.trainable_params())
    assert twin[0].weight.device != "cpu"
    close(twin(x), expected)


def test_training_follows_the_target_there_and_back():
    net = Lambda(lambda self, x: self.w * x, w=[1.0, 2.0])
    step = nn.TrainOneStepCell(net, nn.Momentum(net.trainable_params(), 0.5, 0.5))
    x = Tensor([1.0, 2.0])
    step(x)
    use_gpu()
    assert step(x).device == net.w.device != "cpu"
    context.set_context(device_target="CPU")
    step(x)
    close(net.w, np.array([1, 2]) * (1 - 0.5 * (1 + 1.5 + 1.75)))


# Cells


def test_parameters_are_named_by_their_paths():
    net = Net()
    assert [each.name for each in net.trainable_params()] == ["a", "dense.weight", "dense.bias"]
    nn.WithLossCell(net, nn.MSELoss())
    assert net.a.name == "a"
    nn.CellList().append(net)
    assert list(net.parameters_dict()) == ["0.a", "0.dense.weight", "0.dense.bias"]
    named = nn.SequentialCell(OrderedDict(first=nn.Dense(1, 1, has_bias=False), second=nn.ReLU()))
    assert ([each.name for each in named.get_parameters()], list(named.name_cells())) == (
        ["first.weight"],
        ["first", "second"],
    )
    clones = ParameterTuple(net.get_parameters(expand=False)).clone("m", "zeros")
    assert [(each.name, each.item()) for each in clones] == [("m.0.a", 0)]


def test_a_parent_renames_the_members_of_a_parameter_tuple():
    def averaged():
        net = nn.Dense(1, 1, has_bias=False)
        net.listed = ParameterTuple(net.trainable_params())
        net.means = net.listed.clone("mean")
        return net

    both = nn.SequentialCell(nn.CellList([averaged(), averaged()]))
    names = ["0.0.weight", "0.0.mean.weight", "0.1.weight", "0.1.mean.weight"]
    assert list(both.parameters_dict()) == [name for name, _ in copy.deepcopy(both).parameters_and_names()] == names
    both.first, both.second = (ParameterTuple([Parameter(1.0, "same")]) for _ in range(2))
    assert len(both.state_dict()) == 6


def test_a_parameter_tuple_keeps_repeats():
    p = Parameter(2.0, "p")
    assert [each.item() for each in ms.grad(lambda: p * p, None, ParameterTuple([p, p]))()] == [4, 4]


def test_setting_a_parameter_attribute_writes_it(mode):
    def step(self, x):
        self.p = x
        self.p *= 3

    net = Lambda(step, p=[0.0])
    p = net.p
    net(Tensor([2.0]))
    assert net.p is p
    close(p, [6])


def test_hooks_and_declared_inputs():
    net = nn.Identity()
    net.register_forward_pre_hook(lambda _, inputs: inputs[0] + 1)
    handle = net.register_forward_hook(lambda _, inputs, output: output * 2)
    net.set_inputs(Tensor(shape=[None], dtype=ms.float32))
    close(net(Tensor([1.0])), [4])
    handle.remove()
    close(net(Tensor([1.0, 2.0])), [2, 3])
    with pytest.raises(ValueError, match="set_inputs"):
        net(Tensor(1.0))


def test_initializers_have_mindspores_spread():
    ms.set_seed(1)
    shape = (400, 100)
    rows = [("normal", 0.01), ("he_normal", 0.02**0.5), (init.HeUniform(mode="fan_out"), 0.005**0.5)]
    for kind, spread in [*rows, ("xavier_uniform", 0.004**0.5), (init.TruncatedNormal(1.0), 0.8796)]:
        assert init.initializer(kind, shape).asnumpy().std() == pytest.approx(spread, rel=0.02)
    ms.set_seed(1)
    first = nn.Dense(3, 2).weight
    ms.set_seed(1)
    close(nn.Dense(3, 2).weight, first.asnumpy())
    close(nn.Dense(2, 1, weight_init=0).weight, [[0, 0]])


def standardized(x, axes, eps):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


def windows(x, size, pad=(0, 0), fill=0):
    padded = np.pad(x, [(0, 0), (0, 0), pad, pad], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (size, size), (2, 3))


@pytest.mark.parametrize(
    ("make", "reference"),
    [
        (lambda: nn.Dense(4, 2, "ones", 1, activation="relu"), lambda x: np.maximum(x @ np.ones((4, 2)) + 1, 0)),
        (lambda: nn.Conv2d(2, 1, 2, weight_init="ones"), lambda x: windows(x, 2, (0, 1)).sum((1, 4, 5))[:, None]),
        (
            lambda: nn.Conv2dTranspose(2, 1, 2, 2, has_bias=True, weight_init="ones", bias_init=1),
            lambda x: x.sum(1, keepdims=True).repeat(2, 2).repeat(2, 3) + 1,
        ),
        (
            lambda: nn.Conv2dTranspose(2, 1, 3, 1, "pad", 1, weight_init="ones"),
            lambda x: windows(x, 3, (1, 1)).sum((1, 4, 5))[:, None],
        ),
        (lambda: nn.PReLU(2, [0.5, 0.0]), lambda x: np.where(x > 0, x, x * [[[0.5]], [[0]]])),
        (lambda: nn.Dropout2d(1.0), lambda x: x),
        (lambda: nn.Dropout2d(1.0).set_train(), lambda x: 0 * x),
        (lambda: nn.MaxPool2d(2), lambda x: windows(x, 2).max((4, 5))),
        (lambda: nn.MaxPool2d(2, 1, "pad", 1), lambda x: windows(x, 2, (1, 1), -np.inf).max((4, 5))),
        (lambda: nn.AvgPool2d(3, 1, "same"), lambda x: np.nanmean(windows(x, 3, (1, 1), np.nan), (4, 5))),
        (lambda: nn.BatchNorm2d(2).set_train(), lambda x: standardized(x, (0, 2, 3), 1e-5)),
        (lambda: nn.BatchNorm2d(2), lambda x: x),
        (lambda: nn.LayerNorm([4], 2, 3), lambda x: standardized(x, (2, 3), 1e-7)),
        (lambda: nn.GroupNorm(1, 2), lambda x: standardized(x, (1, 2, 3), 1e-5)),
        (lambda: nn.LeakyReLU(), lambda x: np.where(x > 0, x, 0.2 * x)),
        (lambda: nn.Softmax(1), lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        (lambda: nn.SequentialCell([nn.Dropout(), nn.Flatten()]), lambda x: x.reshape(3, -1)),
    ],
)
def test_layers_have_mindspores_defaults(mode, make, reference):
    x = normal(3, 2, 4, 4)
    found = pickle.loads(pickle.dumps(make()))(Tensor(x))
    assert found.dtype == ms.float32
    close(found, reference(x), 1e-4)


def test_batch_norm_and_dropout_in_training(mode):
    x, layer = normal(8, 3), nn.BatchNorm1d(3).set_train()
    ms.grad(layer)(Tensor(x))
    close(layer.moving_mean, 0.1 * x.mean(0))
    close(layer.moving_variance, 0.9 + 0.1 * x.var(0, ddof=1))
    for dropout in (nn.Dropout(0.8), nn.Dropout(p=0.2)):
        kept = dropout.set_train()(Tensor(np.ones(4000, np.float32))).asnumpy()
        assert set(kept) == {0, 1.25}
        assert (kept > 0).mean() == pytest.approx(0.8, abs=0.04)


def test_losses():
    x, labels = normal(3, 4), np.array([0, 3, 1], np.int32)
    logs = x - np.log(np.exp(x).sum(1, keepdims=True))
    each, dense = -logs[range(3), labels], np.eye(4, dtype=np.float32)[labels]
    for loss, inputs, expected in [
        (nn.SoftmaxCrossEntropyWithLogits(), (x, dense), each),
        (nn.SoftmaxCrossEntropyWithLogits(True, "mean"), (x, labels), each.mean()),
        (nn.CrossEntropyLoss(ignore_index=3), (x, labels), each[[0, 2]].mean()),
        (nn.NLLLoss(reduction="sum"), (logs, labels), each.sum()),
        (nn.MSELoss(), (x, x[0]), ((x - x[0]) ** 2).mean()),
        (nn.L1Loss("none"), (x, dense), abs(x - dense)),
        (nn.BCEWithLogitsLoss(), (x, dense), (np.logaddexp(x, 0) - x * dense).mean()),
        (nn.BCELoss(), (np.exp(logs), dense), -np.where(dense, logs, np.log1p(-np.exp(logs))).mean()),
    ]:
        close(loss(*map(Tensor, inputs)), expected)
