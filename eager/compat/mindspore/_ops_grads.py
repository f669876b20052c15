"""The ``G.*Grad`` operators that are not beside their forward ones. Given its input, one takes ``eager``'s slope."""

import math
from functools import partial
from typing import Any, Literal

import eager
from eager import Tensor, ops, where
from eager.compat._spellings import numpy
from eager.compat.mindspore import _ops_losses as losses
from eager.compat.mindspore._conventions import promoted
from eager.compat.mindspore._ops_arguments import Count, Floats, Indices, Inexact, Ints, Mask, Reduction, Shape
from eager.compat.mindspore._ops_indexing import scatter_elements, slices, strided_index
from eager.compat.mindspore._ops_math import logit
from eager.compat.mindspore._ops_reductions import cdist, l2_normalize, masked_select
from eager.compat.mindspore._ops_resizing import mirror_pad
from eager.compat.mindspore._ops_slopes import pull
from eager.compat.mindspore._ops_table import Plain, op, row, rows


def _input_first(forward: Plain) -> Plain:
    def call(x: Tensor, dy: Tensor) -> Any:
        return pull(forward, x, dy)

    return call


def _input_second(forward: Plain) -> Plain:
    def call(dy: Tensor, x: Tensor) -> Any:
        return pull(forward, x, dy)

    return call


def _input_and_output(forward: Plain) -> Plain:
    def call(dy: Floats, x: Floats, y: Floats) -> Any:
        return pull(forward, x, dy)

    return call


def _output_first(rule: Plain) -> Plain:
    def call(y: Inexact, dy: Inexact) -> Any:
        return rule(*promoted(y, dy))

    return call


rows(
    _input_first,
    {"G.AbsGrad": eager.abs, "G.ACosGrad": eager.acos, "G.AsinGrad": eager.asin, "G.AtanGrad": eager.atan},
)
rows(
    _input_second,
    {
        "G.ReluGrad G.ReLUGrad": ops.relu,  # its output is positive where its input is, so either serves
        "G.ReLU6Grad": losses.relu6,
        "G.HSigmoidGrad": ops.hardsigmoid,
        "G.HSwishGrad": ops.hardswish,
        "G.SoftplusGrad": ops.softplus,
        "G.SiLUGrad": ops.silu,
        "G.FastGeLUGrad G.FastGeluGrad": ops.quick_gelu,
    },
)
rows(_input_and_output, {"G.GeLUGrad G.GeluGrad": losses.tanh_gelu})
rows(
    _output_first,
    {
        "G.TanhGrad": lambda y, dy: dy * ((1 - y) * (1 + y)),
        "G.SigmoidGrad": lambda y, dy: dy * (1 - y) * y,
        "G.SqrtGrad": lambda y, dy: dy / (2 * y),
        "G.ReciprocalGrad G.InvGrad": lambda y, dy: -dy * y * y,
        "G.RsqrtGrad": lambda y, dy: -0.5 * dy * y * y * y,
        "G.AsinhGrad": lambda y, dy: dy / pull(eager.sinh, y, eager.ones_like(y)),
        "G.AcoshGrad": lambda y, dy: dy / pull(eager.cosh, y, eager.ones_like(y)),
        "G.SoftmaxGrad": lambda y, dy: y * (dy - eager.sum(y * dy, -1, keepdims=True)),
    },
)


@op("G.EluGrad")
def _elu_grad(dy: Floats, y: Floats) -> Tensor:
    return where(y > 0, dy, dy * (y + 1))


@op("G.LogSoftmaxGrad")
def _log_softmax_grad(y: Floats, dy: Floats, *, axis: int = -1) -> Any:
    # At its own output the sum in log_softmax is 1, where the logarithm has slope 1.
    return pull(lambda z: z - eager.sum(eager.exp(z), axis, keepdims=True), y, dy)


def _of_extremes(forward: Plain) -> Plain:
    def call(x: Tensor, y: Tensor, dy: Tensor, *, grad_x: bool = True, grad_y: bool = True) -> tuple[Tensor, ...]:
        found = zip(pull(forward, (x, y), dy), (grad_x, grad_y), strict=True)
        return tuple(each if wanted else eager.zeros_like(each) for each, wanted in found)

    return call


rows(_of_extremes, {"G.MaximumGrad": eager.maximum, "G.MinimumGrad": eager.minimum})


def _of_shrinking(forward: Plain) -> Plain:
    def call(dy: Floats, x: Floats, *, lambd: float = 0.5) -> Any:
        return pull(partial(forward, lambd=lambd), x, dy)

    return call


rows(_of_shrinking, {"G.HShrinkGrad": losses.hard_shrink, "G.SoftShrinkGrad": losses.soft_shrink})


@op("G.LogitGrad")
def _logit_grad(dy: Floats, x: Floats, *, eps: float = -1.0) -> Any:
    return pull(partial(logit, eps=eps), x, dy)


@op("G.PReLUGrad")
def _prelu_grad(dy: Floats, x: Floats, weight: Floats) -> Any:
    return pull(losses.prelu, (x, weight), dy)


@op("G.L2NormalizeGrad")
def _l2_normalize_grad(x: Floats, y: Floats, dy: Floats, *, axis: Ints = (0,), epsilon: float = 1e-4) -> Any:
    return pull(partial(l2_normalize, axis=axis, epsilon=epsilon), x, dy)


@op("G.CdistGrad")
def _cdist_grad(dy: Floats, x: Floats, y: Floats, distances: Floats, *, p: float = 2.0) -> Any:
    if 0 < p < math.inf:  # the slope divides by a power of the distances given, which may not be the true ones
        dy = where(distances == 0, 0, dy * (cdist(x, y, p=p) / distances) ** (p - 1))
    return pull(lambda x: cdist(x, y, p=p), x, dy)


@op("G.TraceGrad")
def _trace_grad(dy: Tensor, shape: Shape) -> Any:
    return pull(numpy.trace, eager.zeros(shape, dy.dtype), dy)


@op("G.DropoutGrad")
def _dropout_grad(dy: Floats, mask: Tensor, *, keep_prob: float = 0.5) -> Any:
    return pull(lambda x: x * mask.astype(x.dtype) / keep_prob, dy, dy)


@op("G.SigmoidCrossEntropyWithLogitsGrad")
def _sigmoid_cross_entropy_grad(x: Floats, target: Floats, dy: Floats) -> Any:
    return pull(lambda x: losses.sigmoid_cross_entropy(x, target), x, dy)


@op("G.SmoothL1LossGrad")
def _smooth_l1_grad(x: Floats, target: Floats, dy: Floats, *, beta: float = 1.0, reduction: Reduction = "none") -> Any:
    return pull(lambda x: losses.smooth_l1_loss(x, target, beta=beta, reduction=reduction), x, dy)


@op("G.SoftMarginLossGrad")
def _soft_margin_grad(x: Floats, target: Floats, dy: Floats, *, reduction: Reduction = "mean") -> Any:
    return pull(lambda x: losses.soft_margin_loss(x, target, reduction=reduction), x, dy)


@op("G.KLDivLossGrad")
def _kl_div_grad(
    dy: Floats, x: Floats, target: Floats, *, reduction: Literal["mean", "sum", "none", "batchmean"] = "mean"
) -> Any:
    return pull(lambda x: losses.kl_div(x, target, reduction=reduction), x, dy)


@op("G.BinaryCrossEntropyGrad")
def _binary_cross_entropy_grad(
    x: Floats, target: Floats, dy: Floats, weight: Floats | None = None, *, reduction: Reduction = "mean"
) -> Any:
    return pull(lambda x: losses.binary_cross_entropy(x, target, weight, reduction=reduction), x, dy)


@op("G.NLLLossGrad")
def _nll_grad(
    x: Floats,
    dy: Floats,
    target: Indices,
    weight: Floats,
    total_weight: Floats,
    *,
    reduction: Reduction = "mean",
    ignore_index: int = -100,
) -> Any:
    def forward(x: Tensor) -> Any:
        kind: Reduction = "none" if reduction == "none" else "sum"
        loss = losses.nll_loss(x, target, weight, reduction=kind, ignore_index=ignore_index)[0]
        return loss / total_weight.reshape(()) if reduction == "mean" else loss

    return pull(forward, x, dy)


def _placed(shape: Any, index: Any, dy: Tensor) -> Tensor:
    """The transpose of a slice is a write into zeros, which is exact for integers too."""
    dx = eager.zeros(shape, dy.dtype)
    dx[index] = dy.reshape(dx[index].shape)
    return dx


@op("G.SliceGrad")
def _slice_grad(dy: Tensor, x: Tensor, begin: Ints, size: Ints) -> Tensor:
    return _placed(x.shape, slices(x.shape, begin, size), dy)


@op("G.StridedSliceGrad")
def _strided_slice_grad(
    dy: Tensor,
    shape: Shape,
    begin: Ints,
    end: Ints,
    strides: Ints,
    *,
    begin_mask: Count = 0,
    end_mask: Count = 0,
    ellipsis_mask: Count = 0,
    new_axis_mask: Count = 0,
    shrink_axis_mask: Count = 0,
) -> Tensor:
    masks = (begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return _placed(shape, strided_index(begin, end, strides, *masks), dy)


@op("G.GatherDGrad")
def _gather_d_grad(indices: Indices, dy: Tensor, *, dim: int = 0, shape: Shape) -> Tensor:
    return scatter_elements(eager.zeros(shape, dy.dtype), indices, dy, axis=dim, reduction="add")


@op("G.MaskedSelectGrad")
def _masked_select_grad(x: Tensor, mask: Mask, dy: Tensor) -> Any:
    return pull(lambda x: masked_select(x, mask), x, dy)


@op("G.MirrorPadGrad")
def _mirror_pad_grad(dy: Tensor, paddings: Indices, *, mode: Literal["reflect", "symmetric"] = "reflect") -> Any:
    shape = [n - sum(pair) for n, pair in zip(dy.shape, paddings.tolist(), strict=True)]
    return pull(lambda x: mirror_pad(x, paddings, mode=mode), eager.zeros(shape, dy.dtype), dy)


row("G.FlattenGrad", lambda dy, shape: eager.reshape(dy, shape))
