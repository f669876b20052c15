"""MindSpore's operators and ``mindspore.numpy``, against NumPy and PyTorch."""

import copy
import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as tf
from eager.compat.mindspore.ops import operations as P
from eager.compat.mindspore.ops.operations import _grad_ops as G

from eager.compat import mindspore as ms
from eager.compat.mindspore import numpy as mnp
from eager.compat.mindspore import ops

T = ms.Tensor
rng = np.random.default_rng(0)
A, B, IMAGE, KERNELS = (rng.normal(size=s).astype("f") for s in [(3, 4), (3, 4), (2, 2, 5, 5), (2, 2, 3, 3)])
UNIT = rng.uniform(0.1, 0.9, (3, 4)).astype("f")
WHOLE = np.array([[7, -7, 3], [-1, 4, 4]], "i")
ROWS, CELLS = np.array([2, 0, 2], "i"), np.array([[0, 1], [2, 3], [0, 1]], "i")
b, unit, kernels, rows = (torch.tensor(each) for each in (B, UNIT, KERNELS, ROWS.astype("l")))


@pytest.fixture(autouse=True)
def context():
    ms.set_context(mode=ms.PYNATIVE_MODE, device_target="CPU")
    yield
    ms.set_context(mode=ms.PYNATIVE_MODE, device_target="CPU")


def same(found, expected, tolerance=2e-5):
    if isinstance(expected, (tuple, list)):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            same(*pair, tolerance)
        return
    expected = expected.detach().numpy() if isinstance(expected, torch.Tensor) else np.asarray(expected)
    assert type(found) is T
    np.testing.assert_allclose(found.asnumpy(), expected, tolerance, tolerance, strict=True)


# The input, the operator, and PyTorch's.
DIFFERENTIABLE = {
    "rsqrt": (UNIT, P.Rsqrt(), torch.rsqrt),
    "erfc": (A, ops.erfc, torch.erfc),
    "pow": (UNIT, lambda x: P.Pow()(x, T(B)), lambda x: x**b),
    "div_no_nan": (A, lambda x: P.DivNoNan()(x, T(B * (B > 0))), lambda x: (b > 0) * x / b),
    "clip": (A, lambda x: ops.clip_by_value(x, -0.2, T(0.4)), lambda x: x.clamp(-0.2, 0.4)),
    "matmul": (A, lambda x: P.MatMul(transpose_a=True)(x, T(B)), lambda x: x.T @ b),
    "mean": (IMAGE, lambda x: P.ReduceMean(True)(x, (1, -1)), lambda x: x.mean((1, -1), True)),
    "prod": (A, P.ReduceProd(), torch.prod),
    "max": (A, lambda x: ops.max(x, 1)[0], lambda x: x.max(1)[0]),
    "cumsum": (A, lambda x: P.CumSum(True, True)(x, 1), lambda x: x.flip(1).cumsum(1).flip(1) - x),
    "cummin": (A, lambda x: ops.cummin(x, 1)[0], lambda x: x.cummin(1)[0]),
    "topk": (A, lambda x: P.TopK()(x, 2)[0], lambda x: x.topk(2)[0]),
    "tile": (A, lambda x: P.Tile()(x, (2, 1, 2)), lambda x: x.tile(2, 1, 2)),
    "split": (A, lambda x: P.Pack(-1)(P.Split(1, 2)(x)), lambda x: torch.stack(x.chunk(2, 1), -1)),
    "broadcast": (A, P.BroadcastTo((2, -1, 4)), lambda x: x.expand(2, -1, 4)),
    "pad": (IMAGE, lambda x: ops.pad(x, (1, 2, 0, -1), "reflect"), lambda x: tf.pad(x, (1, 2, 0, -1), "reflect")),
    "unshuffle": (IMAGE[..., :4, :4], lambda x: ops.pixel_unshuffle(x, 2), lambda x: tf.pixel_unshuffle(x, 2)),
    "slice": (A, lambda x: P.Slice()(x, (1, 0), (2, -1)), lambda x: x[1:]),
    "masks": (
        IMAGE,
        lambda x: P.StridedSlice(8, 8, 2, 4, 1)(x, (1, 0, 0, 3), (0, 0, 0, 1), (1, 1, 1, 2)),
        lambda x: x[1, ..., None, ::2],
    ),
    "gather": (A, lambda x: P.GatherV2()(x, T(ROWS), 1), lambda x: x[:, rows]),
    "gather_batches": (A, lambda x: ops.gather(x, T(ROWS[:, None]), 1, 1), lambda x: x.gather(1, rows[:, None])),
    "gather_d": (A, lambda x: P.GatherD()(x, 0, T(ROWS[None])), lambda x: x.gather(0, rows[None])),
    "gather_nd": (A, lambda x: P.GatherNd()(x, T(CELLS)), lambda x: x[[0, 2, 0], [1, 3, 1]]),
    "segments": (A, lambda x: P.UnsortedSegmentSum()(x, T(ROWS), 3), lambda x: (0 * b).index_add(0, rows, x)),
    "masked_fill": (A, lambda x: x.masked_fill(T(B > 0), 2.0), lambda x: x.masked_fill(b > 0, 2)),
    "gelu": (A, P.Gelu(), lambda x: tf.gelu(x, approximate="tanh")),
    "hswish": (A * 4, P.HSwish(), tf.hardswish),
    "selu": (A, P.SeLU(), tf.selu),
    "prelu": (A, lambda x: P.PReLU()(x, T(B[0])), lambda x: tf.prelu(x, b[0])),
    "log_softmax": (A, P.LogSoftmax(0), lambda x: x.log_softmax(0)),
    "cross_entropy": (
        A,
        lambda x: ops.cross_entropy(x, T(ROWS), T(UNIT[0]), 0, label_smoothing=0.1),
        lambda x: tf.cross_entropy(x, rows, unit[0], ignore_index=0, label_smoothing=0.1),
    ),
    "bce": (
        A,
        lambda x: P.BCEWithLogitsLoss()(x, T(UNIT), T(UNIT[0]), T(UNIT[1])),
        lambda x: tf.binary_cross_entropy_with_logits(x, unit, unit[0], pos_weight=unit[1]),
    ),
    "conv": (
        IMAGE,
        lambda x: P.Conv2D(2, 3, pad_mode="pad", pad=(1, 0, 2, 1), stride=2)(x, T(KERNELS)),
        lambda x: tf.conv2d(tf.pad(x, (2, 1, 1, 0)), kernels, stride=2),
    ),
    "conv_transpose": (
        IMAGE,
        lambda x: P.Conv2DBackpropInput(2, 3, stride=2)(x, T(KERNELS), (2, 2, 11, 11)),
        lambda x: tf.conv_transpose2d(x, kernels, stride=2),
    ),
    "max_pool": (IMAGE, P.MaxPool(2, 2, "SAME"), lambda x: tf.max_pool2d(x, 2, ceil_mode=True)),
    "dilated_pool": (IMAGE, lambda x: ops.max_pool2d(x, 2, 2, 1, 2), lambda x: tf.max_pool2d(x, 2, 2, 1, 2)),
    "avg_pool": (IMAGE, P.AvgPool(2, 2, "same"), lambda x: tf.avg_pool2d(x, 2, ceil_mode=True)),
    "padded_pool": (IMAGE, lambda x: ops.avg_pool2d(x, 3, 3, 1, True), lambda x: tf.avg_pool2d(x, 3, 3, 1, True)),
    "adaptive_pool": (IMAGE, P.AdaptiveAvgPool2D((2, 3)), lambda x: tf.adaptive_avg_pool2d(x, (2, 3))),
    "adaptive_max": (
        IMAGE,
        lambda x: ops.adaptive_max_pool2d(x, (2, 3), True)[0],
        lambda x: tf.adaptive_max_pool2d(x, (2, 3)),
    ),
    "renorm": (A, lambda x: ops.renorm(x, 2, 0, 1.5), lambda x: x.renorm(2, 0, 1.5)),
    "batch_dot": (IMAGE[0], lambda x: ops.batch_dot(x, x), lambda x: x @ x),
    "old_interpolate": (
        IMAGE,
        lambda x: ops.interpolate(x, None, None, (3, 7), "align_corners", "bilinear"),
        lambda x: tf.interpolate(x, (3, 7), mode="bilinear", align_corners=True),
    ),
    "bilinear": (
        IMAGE,
        lambda x: ops.interpolate(x, (3, 7), mode="bilinear"),
        lambda x: tf.interpolate(x, (3, 7), mode="bilinear"),
    ),
    "lrn": (IMAGE, P.LRN(1, 2.0, 0.1, 0.75), lambda x: tf.local_response_norm(x, 3, 0.3, 0.75, 2.0)),
    "layer_norm": (
        A,
        lambda x: P.LayerNorm()(x, T(B[0]), T(B[1]))[0],
        lambda x: tf.layer_norm(x, (4,), b[0], b[1], 1e-7),
    ),
    "numpy": (A, lambda x: mnp.dot(mnp.tril(x), mnp.sin(x.T)), lambda x: x.tril() @ x.T.sin()),
}


def reference(data, theirs):
    """PyTorch's output, a cotangent for it, and the input's gradient."""
    x = torch.tensor(data, requires_grad=True)
    y = theirs(x)
    dy = np.random.default_rng(1).normal(size=y.shape).astype("f")
    return y.detach().numpy(), dy, torch.autograd.grad(y, x, torch.tensor(dy))[0]


def check_differentiable(name):
    data, ours, theirs = DIFFERENTIABLE[name]
    y, dy, dx = reference(data, theirs)
    same(ours(T(data)), y)
    same(ms.grad(lambda x: (ours(x) * T(dy)).sum())(T(data)), dx)
    return data, ours, theirs, y


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_operators_match_pytorch_under_every_transform(name):
    data, ours, theirs, y = check_differentiable(name)
    same(ms.vmap(ours)(T(np.stack([data, data / 2]))), np.stack([y, theirs(torch.tensor(data / 2))]))
    same(ms.jit(lambda x: ours(x))(T(data)), y)


@pytest.mark.filterwarnings("ignore:.*GPU")
@pytest.mark.parametrize("name", ["gather_nd", "segments"])
def test_operators_run_on_a_device(name):
    ms.set_context(device_target="GPU")
    data, ours, *_ = check_differentiable(name)
    assert ours(T(data)).device != "cpu"


# The input, PyTorch's forward function, and the operator on (x, y, dy).
GRADIENTS = {
    "relu": (A, torch.relu, lambda x, y, dy: G.ReluGrad()(dy, y)),
    "relu6": (A * 9, tf.relu6, lambda x, y, dy: G.ReLU6Grad()(dy, x)),
    "tanh": (A, torch.tanh, lambda x, y, dy: G.TanhGrad()(y, dy)),
    "sigmoid": (A, torch.sigmoid, lambda x, y, dy: G.SigmoidGrad()(y, dy)),
    "sqrt": (UNIT, torch.sqrt, lambda x, y, dy: G.SqrtGrad()(y, dy)),
    "rsqrt": (UNIT, torch.rsqrt, lambda x, y, dy: G.RsqrtGrad()(y, dy)),
    "reciprocal": (UNIT, torch.reciprocal, lambda x, y, dy: G.ReciprocalGrad()(y, dy)),
    "asinh": (A, torch.asinh, lambda x, y, dy: G.AsinhGrad()(y, dy)),
    "acosh": (UNIT + 1, torch.acosh, lambda x, y, dy: G.AcoshGrad()(y, dy)),
    "acos": (UNIT, torch.acos, lambda x, y, dy: G.ACosGrad()(x, dy)),
    "elu": (A, tf.elu, lambda x, y, dy: G.EluGrad()(dy, y)),
    "gelu": (A, lambda x: tf.gelu(x, approximate="tanh"), lambda x, y, dy: G.GeLUGrad()(dy, x, y)),
    "softmax": (A, lambda x: x.softmax(-1), lambda x, y, dy: G.SoftmaxGrad()(y, dy)),
    "log_softmax": (A, lambda x: x.log_softmax(0), lambda x, y, dy: G.LogSoftmaxGrad(0)(y, dy)),
    "minimum": (A[0], lambda x: torch.minimum(b, x), lambda x, y, dy: G.MinimumGrad()(T(B), x, dy)[1]),
    "bias": (A[0], lambda x: b + x, lambda x, y, dy: G.BiasAddGrad()(dy)),
    "slice": (A, lambda x: x[1:, :2], lambda x, y, dy: G.SliceGrad()(dy, x, (1, 0), (2, 2))),
    "strided": (A, lambda x: x[1:, ::2], lambda x, y, dy: G.StridedSliceGrad()(dy, x.shape, (1, 0), (3, 4), (1, 2))),
    "max_pool": (IMAGE, lambda x: tf.max_pool2d(x, 3, 2), lambda x, y, dy: G.MaxPoolGrad(3, 2)(x, y, dy)),
    "avg_pool": (IMAGE, lambda x: tf.avg_pool2d(x, 3, 2), lambda x, y, dy: G.AvgPoolGrad(3, 2)(x, y, dy)),
    "argmax_pool": (
        IMAGE,
        lambda x: tf.max_pool2d(x, 3, 2),
        lambda x, y, dy: G.MaxPoolGradWithArgmax(3, 2)(x, dy, P.MaxPoolWithArgmax(3, 2)(x)[1]),
    ),
    "adaptive": (IMAGE, lambda x: tf.adaptive_avg_pool2d(x, 3), lambda x, y, dy: G.AdaptiveAvgPool2DGrad()(x, dy)),
    "cdist": (A, lambda x: torch.cdist(x, b), lambda x, y, dy: G.CdistGrad()(dy, x, T(B), y)),
    "trace": (A, torch.trace, lambda x, y, dy: G.TraceGrad()(dy, x.shape)),
    "filter": (
        KERNELS,
        lambda w: tf.conv2d(torch.tensor(IMAGE), w, padding=1),
        lambda w, y, dy: G.Conv2DBackpropFilter(2, 3, "same")(dy, T(IMAGE), w.shape),
    ),
    "lrn": (IMAGE, lambda x: tf.local_response_norm(x, 3, 3.0, 0.5), lambda x, y, dy: G.LRNGrad(1)(dy, x, y)),
    "layer_norm": (
        A,
        lambda x: tf.layer_norm(x, (4,), b[0], None, 1e-12),
        lambda x, y, dy: G.LayerNormGrad()(x, dy, x.var(1, keepdims=True), x.mean(1, True), T(B[0]))[0],
    ),
    "batch_norm": (
        A,
        lambda x: tf.batch_norm(x, None, None, b[0], training=True),
        lambda x, y, dy: G.BatchNormGrad(True)(dy, x, T(B[0]), x.mean(0), x.var(0), x)[0],
    ),
    "smooth_l1": (
        A,
        lambda x: tf.smooth_l1_loss(x, b, reduction="none"),
        lambda x, y, dy: G.SmoothL1LossGrad()(x, T(B), dy),
    ),
}


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradient_operators_match_pytorch(name):
    data, theirs, ours = GRADIENTS[name]
    y, dy, dx = reference(data, theirs)
    same(ours(T(data), T(y), T(dy)), dx)
    same(ms.vmap(ours, (None, None, 0))(T(data), T(y), T(np.stack([dy, -dy]))), torch.stack([dx, -dx]))


def test_a_gradient_operator_is_differentiable_in_its_output():
    same(ms.grad(lambda y: G.TanhGrad()(y, T(B)).sum())(T(A)), -2 * A * B)


def i32(*numbers):
    return np.array(numbers, "i")


EXACT = [
    (lambda: P.Div()(T(WHOLE), 2), i32([3, -3, 1], [0, 2, 2])),
    (lambda: P.Mod()(T(WHOLE), 2), np.fmod(WHOLE, 2)),
    (lambda: P.Pow()(T(WHOLE), -1), i32([0, 0, 0], [-1, 0, 0])),
    (lambda: P.TensorAdd()(T(WHOLE), 0.5), WHOLE.astype("f") + 0.5),
    (lambda: P.ReduceSum()(T(WHOLE)), np.int32(10)),
    (lambda: P.ReduceSum(skip_mode=True)(T(WHOLE), ()), WHOLE),
    (lambda: P.CumProd(exclusive=True)(T(WHOLE), 1), i32([1, 7, -49], [1, -1, -4])),
    (lambda: P.ArgMaxWithValue(1)(T(WHOLE)), (i32(0, 1), i32(7, 4))),
    (lambda: P.Argmin()(T(WHOLE)), i32(1, 0)),
    (lambda: P.Sort(descending=True)(T(WHOLE[1])), (i32(4, 4, -1), i32(1, 2, 0))),
    (lambda: P.Unique()(T(i32(3, 1, 3, 2))), (i32(3, 1, 2), i32(0, 1, 0, 2))),
    (lambda: P.Gather()(T(WHOLE), T(i32(-1, 9)), 0), i32([-1, 4, 4], [0, 0, 0])),
    (lambda: P.OneHot(0)(T(i32(1, -1)), 2, T(3.0), T(1.0)), np.array([[1, 1], [3, 1]], "f")),
    (lambda: P.ScatterNd()(T(i32([1], [1])), T(i32(2, 3)), (3,)), i32(0, 5, 0)),
    (lambda: P.UnsortedSegmentMax()(T(i32(1, 5, 9)), T(i32(0, 0, -1)), 2), i32(5, -(2**31))),
    (lambda: P.MaxPoolWithArgmax(5)(T(IMAGE))[1].ravel(), (IMAGE.reshape(4, 25).argmax(1) + [0, 25] * 2).astype("i")),
    (lambda: P.BatchToSpace(2, [[1, 0], [0, 1]])(P.SpaceToBatch(2, [[1, 0], [0, 1]])(T(IMAGE))), IMAGE),
    (lambda: G.MaximumGrad()(T(WHOLE), T(i32(0, 0, 9)), T(WHOLE)), (i32([7, 0, 0], [0, 4, 0]), i32(-1, -7, 7))),
    (lambda: ops.sum(input=T(WHOLE), dim=0, keepdim=True), i32([6, -3, 7])),
    (lambda: ops.split(T(ROWS), 2), (ROWS[:2], ROWS[2:])),
    (lambda: ops.split(T(ROWS), axis=0, output_num=3), np.split(ROWS, 3)),
    (lambda: (ops.ones(2), ops.arange(2), ops.eye(1)), (np.ones(2, "f"), np.arange(2), np.ones((1, 1), "f"))),
    (lambda: ops.gcd(T(i32(12, 9)), T(i32(8, 6))), i32(4, 3)),
    (lambda: P.ReduceSum()(T(WHOLE), (1, -1)), i32(3, 7)),
    (lambda: P.TopK(False)(T(WHOLE[1]), 3), (WHOLE[1], i32(0, 1, 2))),
    (lambda: ops.unique_consecutive(T(i32(1, 1, 2, 1)), True, True), (i32(1, 2, 1), i32(0, 0, 1, 2), i32(2, 1, 1))),
    (lambda: P.UniqueWithPad()(T(ROWS), -1), (i32(2, 0, -1), i32(0, 1, 0))),
    (lambda: P.TrilIndices(2, 2)(), i32([0, 1, 1], [0, 0, 1])),
    (lambda: ops.triu_indices(1, 2), np.array([[0, 0], [0, 1]])),
    (lambda: T(WHOLE).max(1, return_indices=True), (i32(7, 4), i32(0, 1))),
    (lambda: T(i32(0, 9)).choose([T(i32(1, 2)), T(i32(3, 4))]), i32(1, 4)),
    (lambda: T(i32(1, 5)).searchsorted(T(ROWS)), i32(1, 0, 1)),
    (lambda: ops.addmv(T(i32(1, 1)), mat=T(WHOLE), vec=T(ROWS)), (1 + WHOLE @ ROWS).astype("i")),
    (lambda: ops.mv(mat=T(WHOLE), vec=T(ROWS)).mul(value=2), (2 * WHOLE @ ROWS).astype("i")),
    (lambda: mnp.subtract(x2=T(ROWS), x1=1), 1 - ROWS),
    (lambda: mnp.where(y=1, x=T(ROWS), condition=T(ROWS) > 0), i32(2, 1, 2)),
    (lambda: mnp.trapz(y=T([1.0, 1.0]), x=T([0.0, 3.0])), np.float32(3)),
    (lambda: ops.meshgrid((T(i32(1)), T(i32(2, 3))), "ij"), (i32([1, 1]), i32([2, 3]))),
    (lambda: ops.std(T([1.0, 3.0]), unbiased=False), (np.float32(1), np.float32(2))),
    (lambda: (T(ROWS).resize(2, 2), T(WHOLE).itemset(4, 0)[1]), (i32([2, 0], [2, 0]), i32(-1, 0, 4))),
    (
        lambda: ops.adaptive_max_pool2d(T(IMAGE.round()), 2, True),
        tf.adaptive_max_pool2d(torch.tensor(IMAGE.round()), 2, True),
    ),
    (lambda: G.ConcatOffset(2, -1)((T(A), T(B))), np.array([[0, 0], [0, 4]])),
    (lambda: P.DynamicBroadcastGradientArgs()((2, 1), (3,)), (np.array([1]), np.array([0]))),
    (lambda: ops.Primitive("Add")(T(ROWS), 1), ROWS + 1),
    (lambda: (mnp.arange(2), mnp.zeros(1), mnp.ones(1, int)), (i32(0, 1), np.zeros(1, "f"), i32(1))),
    (lambda: mnp.array([mnp.ones(2), [2, 3]]), np.array([[1, 1], [2, 3]], "f")),
    (lambda: (mnp.sum(T(WHOLE)), mnp.divide(T(ROWS), 4)), (np.int32(10), ROWS.astype("f") / 4)),
    (lambda: (mnp.zeros(1, mnp.float64), mnp.cumsum(T(np.ones(1)))), (np.zeros(1), np.ones(1))),
    (lambda: mnp.add(T(ROWS), 1, mnp.float16), (ROWS + 1).astype("e")),
    (lambda: mnp.take(T(ROWS), T(i32(1, 9))), i32(0, 2)),
    (lambda: mnp.apply_along_axis(lambda row: mnp.amax(row), 1, T(WHOLE)), i32(7, 4)),
    (lambda: mnp.mgrid[0:2, 0:1], np.mgrid[0:2, 0:1].astype("i")),
]


@pytest.mark.parametrize(("call", "expected"), EXACT)
def test_values_and_dtypes_follow_mindspore(call, expected):
    same(call(), expected, 0)


UFUNCS = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide, "Max": np.maximum, "Min": np.minimum}


@pytest.mark.parametrize("kind", UFUNCS)
def test_scatters_count_every_mention_and_write_only_where_they_should(kind):
    by_rows, by_cells = A.copy(), A.copy()
    UFUNCS[kind].at(by_rows, ROWS, B)
    UFUNCS[kind].at(by_cells, tuple(CELLS.T), B[0, :3])
    target = ms.Parameter(T(A))
    same(getattr(P, f"TensorScatter{kind}")()(target, T(CELLS), T(B[0, :3])), by_cells)
    returned = getattr(P, f"Scatter{kind}")()(target, T(ROWS), T(B))
    same(target + 0, by_rows)
    P.Assign()(target, T(A))
    same(returned, by_rows)
    ms.jit(lambda: getattr(P, f"ScatterNd{kind}")()(target, T(CELLS), T(B[0, :3])))()
    same(target + 0, by_cells)


def test_a_scatter_writes_a_mapped_target_and_refuses_an_unmapped_one():
    stacked, single = ms.Parameter(T(np.zeros((2, 3), "f"))), ms.Parameter(T(np.zeros(3, "f")))
    ms.vmap(P.ScatterAdd(), (0, None, 0))(stacked, T(ROWS), T(A[:2, :3]))
    same(stacked + 0, np.stack([A[:2, 1], 0 * A[:2, 0], A[:2, 0] + A[:2, 2]], 1))
    with pytest.raises(ValueError):
        ms.vmap(P.ScatterAdd(), (None, None, 0))(single, T(ROWS), T(A[:2, :3]))
    with pytest.raises(RuntimeError, match="ScatterUpdate"):
        P.ScatterUpdate()(single, T(i32(0, 7)), T(A[0, :2]))
    assert not single.asnumpy().any()


def test_batch_norm_updates_its_statistics_only_in_training():
    mean, variance = ms.Parameter(T(B[2])), ms.Parameter(T(UNIT[0]))
    theirs = b[2].clone(), unit[0].clone()
    for training in (False, True):
        y = P.BatchNorm(training)(T(A), T(B[0]), T(B[1]), mean, variance)[0]
        same(y, tf.batch_norm(torch.tensor(A), *theirs, b[0], b[1], training))
        same((mean + 0, variance + 0), theirs)


def test_optimizer_operators_take_their_known_first_steps():
    weight, m, v = (ms.Parameter(T(each)) for each in (A, 0 * A, 0 * A))
    P.Adam()(weight, m, v, 0.9, 0.999, 0.1, 0.9, 0.999, 0.0, T(B))
    same((weight + 0, m + 0), (A - 0.1 * np.sign(B), B / 10))
    weight, m = (ms.Parameter(T(each)) for each in (A, 0 * A))
    P.ApplyMomentum(use_nesterov=True)(weight, m, 0.1, T(B), 0.9)
    same((weight + 0, m + 0), (A - 0.19 * B, B))


def test_random_operators_have_their_distributions_and_follow_seeds():
    ms.set_seed(1)
    y, mask = P.Dropout(0.8)(ops.ones(4000))
    same(y, mask.asnumpy() / 0.8)
    assert abs(mask.asnumpy().mean() - 0.8) < 0.03
    noise = ops.normal((4000,), 3, T(2.0)).asnumpy()
    assert noise.dtype == "f" and abs(noise.mean() - 3) < 0.2 and abs(noise.std() - 2) < 0.2
    assert set(P.UniformInt()((99,), T(1), T(4)).asnumpy()) == {1, 2, 3}
    same(ops.rand(3, seed=5), ops.rand(3, seed=5).asnumpy())
    assert (ops.rand(3) != ops.rand(3)).all() and ops.rand(9999, dtype=ms.float16).max() < 1
    draw = P.StandardNormal(seed=5)
    first = draw((3,))
    same(P.StandardNormal(seed=5)((3,)), first.asnumpy())
    assert (draw((3,)) != first).all()


def test_a_primitive_keeps_its_attributes_and_obeys_them():
    total = P.ReduceSum().shard(((1, 1),)).add_prim_attr("keep_dims", True)
    for each in (total, copy.deepcopy(total), pickle.loads(pickle.dumps(total))):
        assert each.keep_dims and each(T(A), 0).shape == (1, 4)

    class Scale(ops.PrimitiveWithInfer):
        @ops.prim_attr_register
        def __init__(self, factor=2):
            pass

    assert Scale().attrs == {"factor": 2} and Scale(3).factor == 3
    with pytest.raises(NotImplementedError, match="Scale"):
        Scale()(T(A))


BAD = [
    (TypeError, "keep_dims", lambda: P.ReduceSum(keep_dims=1)),
    (TypeError, "axis", lambda: P.ExpandDims()(T(A), 1.0)),
    (TypeError, "Tensor", lambda: P.Sin()(A)),
    (TypeError, "integers", lambda: P.Gather()(T(A), T(A), 0)),
    (TypeError, "one dtype", lambda: P.Concat()((T(A), T(WHOLE)))),
    (TypeError, "one dtype", lambda: P.MatMul()(T(WHOLE), T(A))),
    (TypeError, "cannot write", lambda: P.TensorScatterAdd()(T(ROWS), T(i32([0])), T([0.5]))),
    (TypeError, "does not provide", lambda: ops.relu(T(A), inplace=True)),
    (TypeError, "NoneType", lambda: mnp.array(None)),
    (ValueError, "pad_mode", lambda: P.MaxPool(pad_mode="full")),
    (ValueError, "norm_region", lambda: P.LRN(norm_region="WITHIN_CHANNEL")),
    (ValueError, "rank 4", lambda: P.LRN()(T(A))),
    (ValueError, "keep_prob", lambda: P.Dropout(1.5)),
    (ValueError, "divide", lambda: P.Split(0, 2)(T(A))),
    (ValueError, "no block", lambda: P.Slice()(T(A), (2, 0), (2, 1))),
    (ValueError, "need updates", lambda: P.ScatterAdd()(T(A), T(ROWS), T(A[0]))),
    (ValueError, "kernels of size", lambda: P.Conv2D(2, 2)(T(IMAGE), T(KERNELS))),
    (RuntimeError, "GatherNd", lambda: P.GatherNd()(T(A), T(CELLS + 5))),
]


@pytest.mark.parametrize(("error", "words", "call"), BAD)
def test_bad_input_is_refused(error, words, call):
    with pytest.raises(error, match=words):
        call()
