"""Layers, activations and losses: PyTorch's values and gradients, under each transform and on a device."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from devices import DEVICE, OTHER_VARIANT
from helpers import peak_bytes
from torch.nn.attention import SDPBackend, sdpa_kernel

import eager
from eager import nn, ops
from eager.testing import assert_allclose

IMAGE, ROWS, LABELS = (2, 4, 7, 6), (5, 3), np.array([0, 2, 1, 1, 0])
PIXELS = np.random.default_rng(0).integers(0, 37, (2, 9, 8), np.uint8)
LINE, VOLUME, HEADS, LONG = (2, 4, 9), (2, 2, 4, 5, 3), [(2, 3, 4, 5), (2, 3, 6, 5), (2, 3, 6, 2)], (1, 2, 150, 2)
SEEN = np.random.default_rng(0).random((4, 6)) < [[0.7], [0], [0.5], [1]]  # one query sees no key


def same_name(name, shapes=(ROWS,), **options):
    return lambda *xs: getattr(ops, name)(*xs, **options), lambda *xs: getattr(F, name)(*xs, **options), shapes


def conv(weight, bias=True, **options):
    return same_name("conv2d", [IMAGE, weight, *[weight[:1]] * bias], **options)


def masked_attention(mask, shapes, **options):
    return (
        lambda *xs: ops.scaled_dot_product_attention(*xs, mask, **options),
        lambda *xs: attention(*xs, torch.tensor(mask), **options),
        shapes,
    )


def attention(*args, **options):
    with sdpa_kernel(SDPBackend.MATH):  # the others have no second derivative
        return F.scaled_dot_product_attention(*args, **options)


def plain_attention(shapes, **options):
    return partial(ops.scaled_dot_product_attention, **options), partial(attention, **options), shapes


def with_labels(name, labels, shape, **options):
    return (
        lambda x: getattr(ops, name)(x, labels, **options),
        lambda x: getattr(F, name)(x, torch.tensor(labels).long(), **options),
        [shape],
    )


def batch_norm(training):
    def ours(x, gamma, beta):
        mean, variance = eager.full(4, 0.5, x.dtype, device=x.device), eager.full(4, 2.0, x.dtype, device=x.device)
        return ops.batch_norm(x, mean, variance, gamma, beta, training=training)

    def theirs(x, gamma, beta):
        return F.batch_norm(x, torch.full((4,), 0.5).double(), torch.full((4,), 2.0).double(), gamma, beta, training)

    return ours, theirs, [IMAGE, (4,), (4,)]


CASES = {
    **{name: same_name(name) for name in ["relu", "leaky_relu", "elu", "sigmoid", "silu", "softplus", "gelu", "tanh"]},
    **{name: same_name(name) for name in ["selu", "hardtanh", "hardswish", "softshrink", "normalize"]},
    "celu": same_name("celu", alpha=0.5),
    "sharpened softplus": same_name("softplus", beta=3, threshold=1),
    "cosine similarity": same_name("cosine_similarity", [ROWS, (1, 3)]),
    "huber": same_name("huber_loss", [ROWS, ROWS], delta=0.7),
    "pixel shuffle": same_name("pixel_shuffle", [IMAGE], upscale_factor=2),
    "adaptive means": same_name("adaptive_avg_pool2d", [IMAGE], output_size=(3, 2)),
    "adaptive maxima": same_name("adaptive_max_pool2d", [IMAGE], output_size=(None, 4)),
    "dilated maxima": same_name("max_pool2d", [IMAGE], kernel_size=2, padding=1, dilation=2, ceil_mode=True),
    "topk": (lambda x: ops.topk(x, 2, 0)[0], lambda x: x.topk(2, 0)[0], [ROWS]),
    "gelu tanh": (lambda x: ops.gelu(x, True), lambda x: F.gelu(x, approximate="tanh"), [ROWS]),
    "softmax": (lambda x: ops.softmax(x, 0), lambda x: F.softmax(x, 0), [ROWS]),
    "log_softmax": (ops.log_softmax, lambda x: F.log_softmax(x, -1), [ROWS]),
    "dense": (ops.dense, F.linear, [(2, 5, 3), (4, 3), (4,)]),
    "dense on a vector": (ops.dense, F.linear, [(3,), (4, 3), (4,)]),
    "dense with no bias": (ops.dense, F.linear, [ROWS, (4, 3)]),
    "embedding": (lambda t: ops.embedding(LABELS, t), lambda t: F.embedding(torch.tensor(LABELS), t), [(3, 4)]),
    "flatten": (ops.flatten, lambda x: x.flatten(1), [IMAGE]),
    "conv": conv((3, 4, 3, 2)),
    "conv 1x1": conv((3, 4, 1, 1), bias=False),
    "conv strided": conv((3, 4, 3, 3), stride=(2, 3), padding=(1, 2)),
    "conv dilated": conv((3, 4, 2, 3), dilation=2, padding="same"),
    "conv grouped": conv((6, 2, 3, 3), groups=2, padding=1),
    "conv depthwise": conv((4, 1, 3, 3), groups=4, stride=2),
    "conv1d": same_name("conv1d", [LINE, (6, 2, 3), (6,)], stride=2, padding=2, dilation=2, groups=2),
    "conv1d of one": same_name("conv1d", [LINE[1:], (3, 4, 3)], padding="same"),
    "conv3d": same_name("conv3d", [VOLUME, (3, 2, 2, 3, 2), (3,)], stride=(1, 2, 1), padding=(1, 0, 2)),
    "transposed conv": same_name("conv_transpose2d", [IMAGE, (4, 3, 3, 2), (3,)], stride=2, padding=(1, 0)),
    "transposed conv with more room": same_name(
        "conv_transpose2d", [IMAGE, (4, 3, 2, 3)], stride=(3, 1), padding=1, output_padding=2, groups=2, dilation=(1, 3)
    ),
    "attention": plain_attention(HEADS, scale=0.3),
    "attention causal": plain_attention(HEADS, is_causal=True),
    "attention with a bias": plain_attention([*HEADS, (3, 1, 6)]),
    "attention masked": masked_attention(SEEN, HEADS),
    "attention grouped": plain_attention([(2, 6, 4, 5), (2, 2, 6, 5), (2, 3, 6, 2), (6, 4, 6)], enable_gqa=True),
    "attention in blocks": plain_attention([LONG, (1, 1, 140, 2), (1, 1, 140, 3)], is_causal=True, enable_gqa=True),
    "attention in blocks with a bias": plain_attention([LONG, LONG, LONG, (150, 150)]),
    "nearest": same_name("interpolate", [IMAGE], scale_factor=(2, 1.6)),
    "nearest-exact": same_name("interpolate", [LINE], size=4, mode="nearest-exact"),
    "area": same_name("interpolate", [IMAGE], size=(3, 8), mode="area"),
    "linear": same_name("interpolate", [LINE], scale_factor=1.7, mode="linear"),
    "bilinear": same_name("interpolate", [IMAGE], size=(4, 9), mode="bilinear", align_corners=True),
    "bicubic": same_name("interpolate", [IMAGE], scale_factor=1.3, mode="bicubic", recompute_scale_factor=True),
    "trilinear": same_name("interpolate", [VOLUME], size=4, mode="trilinear"),
    "max pool": same_name("max_pool2d", [IMAGE], kernel_size=2),
    "max pool overlapping": same_name("max_pool2d", [IMAGE], kernel_size=3, stride=(2, 1), padding=1),
    "average pool": same_name("avg_pool2d", [IMAGE], kernel_size=(3, 2), stride=2, padding=1),
    "layer norm": (
        lambda x, *own: ops.layer_norm(x, (7, 6), *own),
        lambda x, *own: F.layer_norm(x, (7, 6), *own),
        [IMAGE, (7, 6), (7, 6)],
    ),
    "rms norm": (lambda x, w: ops.rms_norm(x, (7, 6), w), lambda x, w: F.rms_norm(x, (7, 6), w), [IMAGE, (7, 6)]),
    "group norm": (
        lambda x, *own: ops.group_norm(x, 2, *own), lambda x, *own: F.group_norm(x, 2, *own), [IMAGE, (4,), (4,)]
    ),
    "batch norm": batch_norm(False),
    "batch norm training": batch_norm(True),
    **{name: same_name(name, [ROWS, ROWS]) for name in ["mse_loss", "l1_loss", "binary_cross_entropy_with_logits"]},
    "smooth_l1_loss": same_name("smooth_l1_loss", [ROWS, ROWS], beta=0.7, reduction="none"),
    "cross_entropy": (
        lambda x: ops.cross_entropy(x, LABELS), lambda x: F.cross_entropy(x, torch.tensor(LABELS)), [ROWS]
    ),
    "cross_entropy by pixel": (
        lambda x: ops.cross_entropy(x, PIXELS, "none"),
        lambda x: F.cross_entropy(x, torch.tensor(PIXELS).long(), reduction="none"),
        [(2, 37, 9, 8)],
    ),
    "cross_entropy of one": (lambda x: ops.cross_entropy(x, 2), lambda x: F.cross_entropy(x, torch.tensor(2)), [(4,)]),
    "cross_entropy of probabilities": same_name("cross_entropy", [ROWS, ROWS], reduction="sum"),
    "cross_entropy of padding": with_labels("cross_entropy", np.array([0, -100, 1, -100, 2]), ROWS),
    "cross_entropy ignoring": with_labels("cross_entropy", PIXELS, (2, 37, 9, 8), reduction="none", ignore_index=3),
    "nll_loss ignoring": with_labels("nll_loss", LABELS, ROWS, reduction="sum", ignore_index=1),
    "nll_loss": (lambda x: ops.nll_loss(x, LABELS), lambda x: F.nll_loss(x, torch.tensor(LABELS)), [ROWS]),
}  # fmt: skip


def inputs(shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape) for shape in shapes]


def with_gradients(f, count):
    """``f``'s value, and the gradients of a loss in which each of its elements counts differently."""

    def loss(*xs):
        y = f(*xs)
        return eager.sin(y + 1).sum(), y

    return eager.grad(loss, tuple(range(count)), has_aux=True)


def expected(name, seed=0):
    _, theirs, shapes = CASES[name]
    xs = [torch.tensor(x, requires_grad=True) for x in inputs(shapes, seed)]
    y = theirs(*xs)
    return tuple(each.numpy() for each in torch.autograd.grad(torch.sin(y + 1).sum(), xs)), y.detach().numpy()


@pytest.mark.parametrize("mode", [lambda f: f, eager.fuse, eager.jit], ids=["eager", "fuse", "jit"])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_pytorchs(name, mode):
    ours, _, shapes = CASES[name]
    f = mode(with_gradients(ours, len(shapes)))
    for seed in range(2):
        assert_allclose(f(*map(eager.array, inputs(shapes, seed))), expected(name, seed), 1e-9, 1e-10)


@pytest.mark.parametrize(
    "device",
    ["cpu", DEVICE, pytest.param(OTHER_VARIANT, marks=pytest.mark.sampled(3))],
    ids=["cpu", "opencl", "other variant"],
)
@pytest.mark.parametrize("name", CASES)
def test_float32_stays_float32_on_every_device(name, device):
    ours, _, shapes = CASES[name]
    xs = [eager.array(x, "f4", device=device) for x in inputs(shapes)]
    grads, y = with_gradients(ours, len(shapes))(*xs)
    assert {(each.dtype, each.device) for each in (y, *grads)} == {(np.dtype("f4"), xs[0].device)}
    assert_allclose((grads, y), expected(name), 2e-3, 1e-4)


@pytest.mark.parametrize("name", CASES)
def test_second_derivatives_in_both_modes_are_pytorchs(name):
    ours, theirs, shapes = CASES[name]
    xs, along = inputs(shapes), inputs(shapes, 1)
    both = with_gradients(ours, len(shapes))
    _, found = eager.jvp(lambda *xs: both(*xs)[0], tuple(map(eager.array, xs)), tuple(map(eager.array, along)))
    _, products = torch.autograd.functional.vhp(
        lambda *xs: torch.sin(theirs(*xs) + 1).sum(), tuple(map(torch.tensor, xs)), tuple(map(torch.tensor, along))
    )
    assert_allclose(found, tuple(each.numpy() for each in products), 1e-8, 1e-9)
    again = eager.grad(
        lambda *xs: sum((g * v).sum() for g, v in zip(both(*xs)[0], along, strict=True)), tuple(range(len(xs)))
    )
    assert_allclose(again(*map(eager.array, xs)), found, 1e-8, 1e-9)


@pytest.mark.parametrize("name", [name for name in CASES if name != "batch norm training"])
def test_vmap_is_a_loop(name):
    ours, _, shapes = CASES[name]
    stacked = [eager.stack(pair) for pair in zip(inputs(shapes, 0), inputs(shapes, 1), strict=True)]
    grads, y = eager.vmap(with_gradients(ours, len(shapes)))(*stacked)
    for seed in range(2):
        assert_allclose((tuple(each[seed] for each in grads), y[seed]), expected(name, seed), 1e-9, 1e-10)


def test_ties_go_as_in_pytorch():
    x = np.random.default_rng(0).integers(-1, 2, IMAGE).astype(float)
    peer = torch.tensor(x, requires_grad=True)
    F.max_pool2d(F.relu(peer), 3, 2, 1).sum().backward()
    for device in ("cpu", DEVICE):
        found = eager.grad(lambda x: ops.max_pool2d(ops.relu(x), 3, 2, 1).sum())(eager.array(x, "f4", device=device))
        assert_allclose(found, peer.grad.numpy(), 0, 0)


def test_extreme_logits_stay_finite():
    x = eager.array([[1e4, -1e4, 0.0]], "f4")
    for f in [ops.sigmoid, ops.softplus, ops.silu, ops.elu, ops.softmax, lambda x: ops.cross_entropy(x, [1])]:
        value, grad = eager.value_and_grad(lambda x, f=f: f(x).sum())(x)
        assert np.isfinite(value) and np.isfinite(grad).all()


@pytest.mark.parametrize("shape", [(3000, 50), (9, 20_000), (0, 3)])
def test_cross_entropy_of_many_rows_long_rows_and_none(shape):
    x, labels = inputs([shape])[0], np.arange(shape[0]) % shape[1]
    x[1:2, -1], x[2:3, 0] = np.nan, -np.inf
    losses = F.cross_entropy(peer := torch.tensor(x, requires_grad=True), torch.tensor(labels), reduction="none")
    losses.sum().backward()
    found, pullback = eager.vjp(lambda x: ops.cross_entropy(x, labels, "none"), eager.array(x))
    np.testing.assert_allclose(found, losses.detach(), 1e-12)
    np.testing.assert_allclose(pullback(eager.ones_like(found))[0], peer.grad, 1e-10)


def test_batch_norm_keeps_pytorchs_statistics():
    layer, peer = nn.BatchNorm2d(4).set_train(), torch.nn.BatchNorm2d(4)
    step = eager.jit(layer)
    for x in inputs([IMAGE] * 3):
        assert_allclose(step(eager.array(x, "f4")), peer(torch.tensor(x).float()).detach().numpy(), 1e-4, 1e-5)
    assert_allclose([layer.moving_mean, layer.moving_variance], [peer.running_mean.numpy(), peer.running_var.numpy()])
    layer.set_train(False)
    assert_allclose(step(eager.array(x, "f4")), peer.eval()(torch.tensor(x).float()).detach().numpy(), 1e-4, 1e-5)


def test_dropout_draws_afresh_in_training_only():
    layer, x = nn.Dropout(0.25), eager.ones(20_000, "f4")
    step = eager.jit(layer)
    assert (step(x) == 1).all()
    layer.set_train()
    first, second = step(x), step(x)
    assert set(first.tolist()) == {0, np.float32(1 / 0.75)}
    assert abs(first.mean() - 1) < 0.03 and (first != second).any()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Dense(3, 2)(eager.ones((2, 4))), ValueError, r"dense.*\(2, 4\)"),
        (lambda: nn.Conv2d(3, 2, 3)(eager.ones((1, 2, 5, 5))), ValueError, "does not fit"),
        (lambda: nn.Conv2d(3, 2, 7)(eager.ones((1, 3, 5, 5))), ValueError, "window"),
        (lambda: nn.Conv2d(3, 2, 3, groups=2), ValueError, "groups"),
        (lambda: nn.Conv2d(3, 2, 3, stride=0), ValueError, "stride"),
        (lambda: ops.max_pool2d(eager.ones((1, 4, 4)), 2, padding=2), ValueError, "half"),
        (lambda: ops.cross_entropy(eager.ones(ROWS), [0, 1, 2, 3, 0]), IndexError, "from 0 to 2"),
        (lambda: ops.cross_entropy(eager.ones(ROWS), [0, 1, 2, -1, 0]), IndexError, "cross_entropy"),
        (lambda: ops.mse_loss(eager.ones((5, 1)), eager.ones(5)), ValueError, "shape"),
        (lambda: ops.cross_entropy(eager.ones(2), -100, ignore_index=None), IndexError, "from 0 to 1"),
        (lambda: ops.cross_entropy(eager.ones(2), eager.ones(2), ignore_index=0), ValueError, "integer labels"),
        (lambda: ops.conv3d(eager.ones(VOLUME), eager.ones((1, 2, 1, 1, 1)), stride=(1, 2)), ValueError, "of 3"),
        (lambda: nn.Conv2d(1, 1, 1, has_bias=False, bias=True), ValueError, "disagree"),
        (lambda: nn.ConvTranspose2d(4, 1, 2, output_padding=1)(eager.ones(IMAGE)), ValueError, "output_padding"),
        (lambda: nn.ConvTranspose2d(4, 1, 2, padding=4)(eager.ones(IMAGE)), ValueError, "no output"),
        (lambda: ops.scaled_dot_product_attention(*inputs(HEADS), SEEN.astype(int)), TypeError, "booleans or floats"),
        (lambda: ops.scaled_dot_product_attention(*inputs(HEADS), SEEN[:, :5]), ValueError, "broadcast"),
        (lambda: ops.scaled_dot_product_attention(*inputs([(4, 2, 3), *[(2, 2, 3)] * 2])), ValueError, "enable_gqa"),
        (lambda: ops.interpolate(eager.ones(IMAGE), 3, mode="linear"), ValueError, "1 further"),
        (lambda: ops.interpolate(eager.ones(IMAGE), 3, 2.0), ValueError, "either"),
        (lambda: ops.interpolate(eager.ones(IMAGE), 3, align_corners=True), ValueError, "align_corners"),
        (lambda: ops.group_norm(eager.ones(IMAGE), 3), ValueError, "equal groups"),
        (lambda: ops.batch_norm(eager.ones(ROWS), None, None), TypeError, "in training"),
        (lambda: nn.Conv1d(2, 2, 3, 1, 0, 1, 1, True, "zeros"), TypeError, "positional"),  # PyTorch's padding_mode
        (lambda: nn.Dropout(2), ValueError, "between"),
        (lambda: nn.MSELoss("average"), ValueError, "reduction"),
    ],
)
def test_bad_input_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("mode", [lambda f: f, eager.fuse, eager.jit], ids=["eager", "fuse", "jit"])
def test_cross_entropy_maps_over_either_operand_and_checks_each_calls_labels(mode):
    x, labels = eager.array(inputs([(2, *ROWS)])[0]), eager.array([LABELS, LABELS[::-1]])
    f = eager.value_and_grad(ops.cross_entropy)
    assert_allclose([each[1] for each in mode(eager.vmap(f, (None, 0)))(x[0], labels)], list(f(x[0], labels[1])))
    assert_allclose([each[1] for each in mode(eager.vmap(f, (0, None)))(x, labels[0])], list(f(x[1], labels[0])))
    compiled = mode(f)
    assert_allclose(compiled(x[0, ::-1], labels[1]), (f(x[0], labels[0])[0], f(x[0], labels[0])[1][::-1]))
    with pytest.raises(IndexError, match="from 0 to 2"):
        compiled(x[0, ::-1], labels[1] + 1)


def test_a_loss_of_ndarrays_can_be_weighted_on_a_device():
    x, weight = inputs([ROWS])[0].astype("f4"), eager.full((), 2, "f4", device=DEVICE)
    found = eager.grad(lambda x: ops.cross_entropy(x, LABELS).to_device(DEVICE) * weight)(x)
    assert_allclose(found, 2 * eager.grad(ops.cross_entropy)(x, LABELS))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8"])
def test_small_integers_do_not_wrap_around_in_activations_and_losses(dtype):
    x, target = np.array([[1, 100, 128], [20, 0, 127]]).astype(dtype)
    for f in (ops.sigmoid, ops.silu):
        assert_allclose(f(x), f(x.astype(float)))
    for loss in (ops.mse_loss, ops.l1_loss, ops.smooth_l1_loss):
        assert_allclose(loss(x, target), loss(x.astype(float), target.astype(float)))


def test_a_softmax_over_no_classes_is_empty():
    assert ops.softmax(eager.ones((2, 0))).shape == ops.log_softmax(eager.ones((2, 0))).shape == (2, 0)


@pytest.mark.parametrize("mode", [lambda f: f, eager.jit], ids=["eager", "jit"])
def test_a_batch_of_nothing_but_padding_has_no_gradient(mode):
    loss, grad = mode(eager.value_and_grad(nn.CrossEntropyLoss(ignore_index=7)))(eager.ones(ROWS), eager.full(5, 7))
    assert np.isnan(loss) and not grad.any()


def test_rms_norm_of_huge_and_of_half_precision_numbers():
    assert_allclose(ops.rms_norm(eager.array([1e30, -7e30], "f4"), 2), [0.2, -1.4])
    x = eager.array([100, -700], "f2")
    assert ops.rms_norm(x, 2).tolist() == np.array([0.2, -1.4], "f2").tolist() and x.tolist() == [100, -700]


@pytest.mark.parametrize(
    ("mode", "is_causal"), [(lambda f: f, True), (eager.fuse, False), (eager.jit, False)], ids=["eager", "fuse", "jit"]
)
def test_attention_and_its_gradient_never_hold_all_scores(mode, is_causal):
    x = eager.array(inputs([(4096, 4)])[0], "f4")
    f = mode(eager.grad(lambda x: eager.sin(ops.scaled_dot_product_attention(x, x, x, is_causal=is_causal)).sum()))
    assert peak_bytes(lambda: f(x)) < len(x) ** 2 * x.itemsize / 2


def test_few_labels_among_much_padding_keep_their_digits_in_half_precision():
    labels = np.r_[1, np.full(99_999, -100)]
    loss, grad = eager.value_and_grad(ops.nll_loss)(eager.full((len(labels), 2), -1e-4, "f2"), labels)
    assert (loss, grad[0, 1], loss.dtype) == (np.float16(1e-4), -1, np.float16)


def test_interpolation_of_infinite_and_huge_numbers():
    found = ops.interpolate(eager.array([[[-np.inf, 1]], [[-3e38, 3e38]]], "f4"), 4, mode="linear")
    np.testing.assert_allclose(found[:, 0], [[-np.inf] * 3 + [1], [-3e38, -1.5e38, 1.5e38, 3e38]], 1e-6)


def test_attention_over_an_empty_batch_of_keys():
    assert ops.scaled_dot_product_attention(*inputs([(1, 3, 3), (0, 2, 3), (0, 2, 2)])).shape == (0, 3, 2)
