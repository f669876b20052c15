"""The activations, losses and pooling that MindSpore or Paddle has and ``eager.ops`` does not export, for the faces."""

from typing import Any

from eager._core.dtypes import is_float
from eager._core.tensor import Tensor
from eager.api.arithmetic import where
from eager.api.creation import ones
from eager.api.manipulation import moveaxis
from eager.ops.activations import elu, log_softmax, relu, softplus
from eager.ops.convolution import sum_pool2d
from eager.ops.losses import binary_cross_entropy_with_logits, cross_entropy, nll_loss, paired, reduced, smooth_l1_loss
from eager.ops.precision import rounded_once
from eager.primitives import activations
from eager.primitives.elementwise import expm1, log, sign
from eager.primitives.helpers import scale
from eager.special import logsumexp, xlogy
from eager.transforms.reverse import stop_gradient

fast_gelu, tanh_gelu, mish = activations.fast_gelu, activations.tanh_gelu, activations.mish
softsign, tanh_shrink = activations.softsign, activations.tanh_shrink


def hard_tanh(x: Tensor, low: float, high: float) -> Tensor:
    """``clip``, with no gradient at the bounds."""
    return where(x <= low, low, where(x >= high, high, x))


def relu6(x: Tensor) -> Tensor:
    return where(x > 6, 6, relu(x))


@rounded_once
def hard_sigmoid(x: Tensor) -> Tensor:
    return hard_tanh(x + 3, 0, 6) / 6


@rounded_once
def hard_swish(x: Tensor) -> Tensor:
    return scale(x, hard_sigmoid(x))


@rounded_once
def selu(x: Tensor) -> Tensor:
    return 1.0507009873554805 * elu(x, 1.6732632423543772)


@rounded_once
def celu(x: Tensor, alpha: float) -> Tensor:
    return where(x > 0, x, alpha * expm1(x / alpha))


def hard_shrink(x: Tensor, lambd: float) -> Tensor:
    return where(abs(x) <= lambd, 0, x)


@rounded_once
def soft_shrink(x: Tensor, lambd: float) -> Tensor:
    return where(abs(x) <= lambd, 0, x - lambd * sign(x))


@rounded_once
def sharpened_softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    return where(x * beta > threshold, x, softplus(x * beta) / beta)


def unpadded_avg_pool2d(x: Tensor, kernel_size: Any, stride: Any, padding: Any) -> Tensor:
    """Each window's mean, in which the padding does not count."""
    inside = ones((1, *x.shape[-2:]), x.dtype, device=x.device)
    return sum_pool2d(x, kernel_size, stride, padding) / sum_pool2d(inside, kernel_size, stride, padding)


@rounded_once
def huber_loss(x: Tensor, target: Tensor, delta: float, reduction: str) -> Tensor:
    return delta * smooth_l1_loss(x, target, delta, reduction)


@rounded_once
def soft_margin_loss(x: Tensor, target: Tensor, reduction: str) -> Tensor:
    return reduced("soft_margin_loss", softplus(-x * target), reduction)


@rounded_once
def kl_div(x: Tensor, target: Tensor, reduction: str) -> Tensor:
    """``x`` holds log-probabilities. The reduction ``"batchmean"`` divides the sum by the length of the first axis."""
    losses = where(target > 0, xlogy(target, target) - target * x, 0)
    return losses.sum() / (x.shape or (1,))[0] if reduction == "batchmean" else reduced("kl_div", losses, reduction)


@rounded_once
def binary_cross_entropy(x: Tensor, target: Tensor, weight: Any, reduction: str) -> Tensor:
    losses = -(target * log(x + 1e-12) + (1 - target) * log(1 - x + 1e-12))
    return reduced("binary_cross_entropy", losses if weight is None else losses * weight, reduction)


@rounded_once
def weighted_logistic_loss(x: Tensor, target: Tensor, weight: Any, pos_weight: Any, reduction: str) -> Tensor:
    """``binary_cross_entropy_with_logits``, with a factor for each element and one for the positive class."""
    if pos_weight is None:
        losses = binary_cross_entropy_with_logits(x, target, "none")
    else:
        x, target = paired("binary_cross_entropy_with_logits", x, target)
        losses = scale(1 - target, softplus(x)) + scale(pos_weight * target, softplus(-x))
    return reduced("binary_cross_entropy_with_logits", losses if weight is None else losses * weight, reduction)


def weighted_nll(
    x: Tensor, target: Tensor, weight: Any, ignored: int, reduction: str, smoothing: float = 0.0
) -> tuple[Tensor, Tensor]:
    """``nll_loss`` with a weight for each class, and the total weight of the labels. A mean of no labels is 0."""
    counts = target != ignored
    labels = where(counts, target, 0)
    losses = nll_loss(x, labels, "none", ignore_index=None)
    weights = counts.astype(x.dtype) if weight is None else where(counts, weight[labels], 0)
    losses = where(counts, losses * weights, 0)
    if smoothing:
        classes = moveaxis(x, min(x.ndim - 1, 1), -1)
        spread = -(classes if weight is None else classes * weight).mean(-1)
        losses = (1 - smoothing) * losses + smoothing * where(counts, spread, 0)
    total = weights.sum()
    if reduction == "mean":
        return losses.sum() / where(total == 0, 1, total), total
    return reduced("nll_loss", losses, reduction), total


@rounded_once
def dense_cross_entropy(x: Tensor, target: Tensor) -> Tensor:
    """Each row's ``cross_entropy``, with the gradient ``softmax(x) - target`` whatever the labels sum to."""
    target, totals = stop_gradient(target), logsumexp(x, -1)
    correction: Tensor = (1 - target.sum(-1)) * (totals - stop_gradient(totals))
    return cross_entropy(x, target, "none") + correction


@rounded_once
def weighted_cross_entropy(
    x: Tensor, target: Tensor, weight: Any, ignored: int, reduction: str, smoothing: float = 0.0
) -> Tensor:
    """``cross_entropy`` with a weight for each class, of labels that are mixed with the uniform distribution."""
    axis = min(x.ndim - 1, 1)
    if not is_float(target.dtype):
        return weighted_nll(log_softmax(x, axis), target, weight, ignored, reduction, smoothing)[0]
    target = target * (1 - smoothing) + smoothing / x.shape[axis]
    if weight is not None:
        target = target * weight.reshape(-1, *[1] * (x.ndim - axis - 1))
    return cross_entropy(x, target, reduction)
