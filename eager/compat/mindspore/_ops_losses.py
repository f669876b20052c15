"""Activations and losses."""

from functools import partial
from typing import Any, Literal

import numpy as np

import eager
from eager import Tensor, ops, special, where
from eager.compat._checks import is_float
from eager.compat._spellings import over_labels
from eager.compat.mindspore._integers import only_slope
from eager.compat.mindspore._ops_arguments import Floats, Fraction, Indices, Ints, Kind, Reduction, ranked
from eager.compat.mindspore._ops_slopes import widened
from eager.compat.mindspore._ops_table import Plain, op, row, rows


def _of_floats(plain: Plain) -> Plain:
    def call(x: Floats) -> Any:
        return plain(x)

    return call


@op("ReLU relu")
def _relu(x: Tensor) -> Tensor:
    return ops.relu(x)


def relu6(x: Tensor) -> Any:
    """Its slope is 1 at 6."""
    return where(x > 6, 6, ops.relu(x))


tanh_gelu = partial(ops.gelu, approximate=True)
rows(
    _of_floats,
    {
        "ReLU6 relu6": relu6,
        "Sigmoid +sigmoid": special.expit,
        "logsigmoid": special.log_expit,
        "HSigmoid hardsigmoid": ops.hardsigmoid,
        "HSwish hardswish": ops.hardswish,
        "GeLU Gelu": tanh_gelu,
        "FastGeLU FastGelu fast_gelu": ops.quick_gelu,
        "SiLU silu": ops.silu,
        "Softplus": ops.softplus,
        "Softsign softsign": ops.softsign,
        "Mish mish": ops.mish,
        "tanhshrink": ops.tanhshrink,
    },
)


@op("SeLU selu")
def _selu(x: Tensor) -> Tensor:
    return ops.selu(widened(x)).astype(x.dtype, copy=False)


@op("gelu")
def _gelu(x: Floats, approximate: Literal["none", "tanh"] = "none") -> Any:
    return ops.gelu(x, approximate == "tanh")


@op("softplus")
def _softplus(x: Floats, beta: float = 1, threshold: float = 20) -> Tensor:
    return ops.softplus(x, beta, threshold)


@op("Elu elu")
def _elu(x: Floats, *, alpha: float = 1.0) -> Tensor:
    return ops.elu(x, alpha)


@op("CeLU celu")
def _celu(x: Floats, *, alpha: float = 1.0) -> Tensor:
    return ops.celu(x, alpha)


@op("leaky_relu")
def _leaky_relu(x: Floats, alpha: float = 0.2) -> Tensor:
    return ops.leaky_relu(x, alpha)


@op("PReLU prelu")
def prelu(x: Floats, weight: Floats) -> Any:
    if ranked("PReLU's weight", weight, 1).size not in (1, *x.shape[1:2]):
        raise ValueError(f"PReLU: {weight.size} weights are not one, or one for each channel of shape {x.shape}")
    leaky: Plain = ops.leaky_relu
    return leaky(x, weight.reshape((-1, *[1] * (x.ndim - 2)) if x.ndim else ()))


@op("hardtanh")
def _hardtanh(x: Floats, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    return ops.hardtanh(x, min_val, max_val)


@op("HShrink +hardshrink")
def hard_shrink(x: Floats, *, lambd: float = 0.5) -> Tensor:
    return ops.hardshrink(x, lambd)


@op("SoftShrink softshrink +soft_shrink")
def soft_shrink(x: Floats, *, lambd: float = 0.5) -> Tensor:
    return ops.softshrink(x, lambd)


@op("threshold")
def _threshold(x: Floats, thr: float, value: float) -> Tensor:
    return where(x > thr, x, value)


@op("GLU glu")
def _glu(x: Floats, *, axis: int = -1) -> Any:
    values, gates = np.split(x, 2, axis)
    return values * special.expit(gates)


@op("Softmax")
def _softmax(x: Floats, *, axis: Ints = (-1,)) -> Tensor:
    if len(axis) != 1:
        raise ValueError(f"Softmax takes one axis, not {axis}")
    return ops.softmax(x, axis[0])


@op("+softmax")
def _softmax_function(x: Tensor, axis: Ints = (-1,), *, dtype: Kind | None = None) -> Tensor:
    return _softmax(x if dtype is None else x.astype(dtype), axis=axis)


@op("softmin")
def _softmin(x: Tensor, axis: Ints = (-1,), *, dtype: Kind | None = None) -> Tensor:
    return _softmax_function(-x, axis, dtype=dtype)


@op("LogSoftmax +log_softmax")
def _log_softmax(x: Floats, *, axis: int = -1) -> Tensor:
    return ops.log_softmax(x, axis)


def _broadcasting(plain: Plain) -> Plain:
    def call(x: Tensor, target: Tensor, reduction: Reduction = "mean") -> Any:
        return plain(*eager.broadcast_arrays(x, target), reduction)

    return call


rows(_broadcasting, {"mse_loss": ops.mse_loss, "l1_loss": ops.l1_loss})


@op("SmoothL1Loss smooth_l1_loss")
def smooth_l1_loss(x: Floats, target: Floats, *, beta: float = 1.0, reduction: Reduction = "none") -> Tensor:
    return ops.smooth_l1_loss(x, target, beta, reduction)


@op("huber_loss")
def _huber_loss(x: Floats, target: Floats, reduction: Reduction = "mean", delta: float = 1.0) -> Tensor:
    return ops.huber_loss(x, target, delta, reduction)


@op("SoftMarginLoss soft_margin_loss")
def soft_margin_loss(x: Floats, target: Floats, *, reduction: Reduction = "mean") -> Tensor:
    return ops.soft_margin_loss(x, target, reduction)


@op("KLDivLoss kl_div")
def kl_div(x: Floats, target: Floats, *, reduction: Literal["mean", "sum", "none", "batchmean"] = "mean") -> Tensor:
    return ops.kl_div(x, target, reduction)


@op("BinaryCrossEntropy binary_cross_entropy")
def binary_cross_entropy(
    x: Floats, target: Floats, weight: Floats | None = None, *, reduction: Reduction = "mean"
) -> Tensor:
    return ops.binary_cross_entropy(x, target, reduction, weight=weight)


@op("SigmoidCrossEntropyWithLogits")
def sigmoid_cross_entropy(x: Floats, target: Floats) -> Tensor:
    return ops.binary_cross_entropy_with_logits(x, target, "none")


@op("BCEWithLogitsLoss binary_cross_entropy_with_logits")
def _bce_with_logits(
    x: Floats,
    target: Floats,
    weight: Floats | None = None,
    pos_weight: Floats | None = None,
    *,
    reduction: Reduction = "mean",
) -> Tensor:
    return ops.binary_cross_entropy_with_logits(x, target, reduction, weight=weight, pos_weight=pos_weight)


def dense_cross_entropy(x: Tensor, target: Tensor) -> Any:
    """Each row's loss, with the gradient ``softmax(x) - target`` whatever the labels sum to."""
    wide, labels = widened(x), eager.stop_gradient(widened(target))
    found = ops.cross_entropy(wide, labels, "none") + (1 - labels.sum(-1)) * only_slope(special.logsumexp(wide, -1))
    return found.astype(eager.result_type(x, target), copy=False)


@op("SoftmaxCrossEntropyWithLogits")
def _softmax_cross_entropy(x: Floats, target: Floats) -> tuple[Tensor, Tensor]:
    """The losses, and their gradient."""
    x, target = eager.broadcast_arrays(ranked("SoftmaxCrossEntropyWithLogits", x, 2), target)
    return dense_cross_entropy(x, target), ops.softmax(x) - target


@op("SparseSoftmaxCrossEntropyWithLogits")
def _sparse_cross_entropy(x: Floats, target: Indices, *, is_grad: bool = False) -> Any:
    return (eager.grad(ops.cross_entropy) if is_grad else ops.cross_entropy)(x, target, ignore_index=None)


@op("NLLLoss")
def nll_loss(
    x: Floats, target: Indices, weight: Floats, *, reduction: Reduction = "mean", ignore_index: int = -100
) -> Any:
    return over_labels(ops.nll_loss, x, target, weight, ignore_index, reduction)


@op("nll_loss")
def _nll_loss_function(
    x: Floats,
    target: Indices,
    weight: Floats | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: Fraction = 0.0,
) -> Any:
    return over_labels(ops.nll_loss, x, target, weight, ignore_index, reduction, label_smoothing=label_smoothing)[0]


@op("cross_entropy")
def _cross_entropy(
    x: Floats,
    target: Tensor,
    weight: Floats | None = None,
    ignore_index: int = -100,
    reduction: Reduction = "mean",
    label_smoothing: Fraction = 0.0,
) -> Any:
    if is_float(target.dtype):
        return ops.cross_entropy(x, target, reduction, weight=weight, label_smoothing=label_smoothing)
    return over_labels(ops.cross_entropy, x, target, weight, ignore_index, reduction, label_smoothing=label_smoothing)[
        0
    ]


row("dense", lambda x, weight, bias=None: ops.dense(x, weight, bias))
