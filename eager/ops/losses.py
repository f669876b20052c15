"""Losses. ``reduction`` is ``"mean"``, ``"sum"`` or ``"none"``."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from eager._core.convert import operand, result
from eager._core.dispatch import recorder
from eager._core.dtypes import category_of, is_float, is_inexact, is_integer
from eager._core.host import peek
from eager._core.tensor import Tensor
from eager.api.arithmetic import where
from eager.api.operands import as_operand
from eager.ops.activations import log_softmax, softplus
from eager.ops.arguments import count, fraction, real, widened
from eager.ops.entropy import labelled_entropy, surprise
from eager.ops.layers import take_rows
from eager.ops.precision import rounded_once
from eager.primitives.activations import logistic_loss
from eager.primitives.elementwise import log, square
from eager.primitives.helpers import scale
from eager.primitives.special import xlogy

__all__ = [
    "binary_cross_entropy", "binary_cross_entropy_with_logits", "cross_entropy", "huber_loss", "kl_div", "l1_loss",
    "mse_loss", "nll_loss", "smooth_l1_loss", "soft_margin_loss",
]  # fmt: skip

REDUCTIONS = ("mean", "sum", "none")
IGNORED = -100  # the label with which PyTorch's programs mark padding


def reduced(operation: str, losses: Tensor, reduction: str) -> Tensor:
    if reduction not in REDUCTIONS:
        raise ValueError(f"{operation}: reduction must be one of {REDUCTIONS}, not {reduction!r}")
    return losses.mean() if reduction == "mean" else losses.sum() if reduction == "sum" else losses


def paired(operation: str, x: Any, target: Any) -> tuple[Tensor, Tensor]:
    x, target = as_operand(x), as_operand(target)
    if x.shape != target.shape:  # broadcasting (n, 1) against (n,) would quietly compare every pair
        raise ValueError(f"{operation}: the input has shape {x.shape}, but the target has shape {target.shape}")
    if (category_of(x.dtype) in "bu" or x.dtype.char in "bh") and not is_inexact(target.dtype):
        x = x.astype(np.float64)  # a difference of small or unsigned integers, such as pixels, would wrap around
    return x, target if is_inexact(target.dtype) else target.astype(x.dtype)


@rounded_once
def mse_loss(x: Any, target: Any, reduction: str = "mean") -> Tensor:
    """``(x - target) ** 2``."""
    x, target = paired("mse_loss", x, target)
    return reduced("mse_loss", square(x - target), reduction)


@rounded_once
def l1_loss(x: Any, target: Any, reduction: str = "mean") -> Tensor:
    """``abs(x - target)``."""
    x, target = paired("l1_loss", x, target)
    return reduced("l1_loss", abs(x - target), reduction)


@rounded_once
def smooth_l1_loss(x: Any, target: Any, beta: float = 1.0, reduction: str = "mean") -> Tensor:
    """Quadratic where the difference is below ``beta``, and ``abs(x - target) - beta / 2`` beyond."""
    if not real("smooth_l1_loss", "beta", beta) > 0:
        raise ValueError(f"smooth_l1_loss: beta must be positive, not {beta}")
    x, target = paired("smooth_l1_loss", x, target)
    difference = x - target
    gap = abs(difference)
    return reduced("smooth_l1_loss", where(gap < beta, square(difference) * (0.5 / beta), gap - 0.5 * beta), reduction)


@rounded_once
def huber_loss(x: Any, target: Any, delta: float = 1.0, reduction: str = "mean") -> Tensor:
    """``delta`` times ``smooth_l1_loss``: half the squared difference, up to a difference of ``delta``."""
    return delta * smooth_l1_loss(x, target, delta, reduction)


@rounded_once
def soft_margin_loss(x: Any, target: Any, reduction: str = "mean") -> Tensor:
    """``log(1 + exp(-x * target))``, for a target of 1 or -1."""
    x, target = paired("soft_margin_loss", x, target)
    return reduced("soft_margin_loss", softplus(-x * target), reduction)


@rounded_once
def kl_div(x: Any, target: Any, reduction: str = "mean") -> Tensor:
    """``target * (log(target) - x)`` where the target is positive, and 0 elsewhere. ``x`` holds log-probabilities.

    The reduction ``"batchmean"`` divides the sum by the length of the first axis.
    """
    x, target = paired("kl_div", x, target)
    losses = where(target <= 0, 0, xlogy(target, target) - target * x)
    return losses.sum() / (x.shape or (1,))[0] if reduction == "batchmean" else reduced("kl_div", losses, reduction)


def _weighted(losses: Tensor, weight: Any) -> Tensor:
    if weight is None:
        return losses
    return losses * (weight if isinstance(weight, (int, float)) else as_operand(weight))  # a number widens nothing


@rounded_once
def binary_cross_entropy(x: Any, target: Any, reduction: str = "mean", *, weight: Any = None) -> Tensor:
    """The cross-entropy of probabilities, times ``weight``. It adds 1e-12 to each before it takes the logarithm."""
    x, target = paired("binary_cross_entropy", x, target)
    losses = -(target * log(x + 1e-12) + (1 - target) * log(1 - x + 1e-12))
    return reduced("binary_cross_entropy", _weighted(losses, weight), reduction)


@rounded_once
def binary_cross_entropy_with_logits(
    logits: Any, target: Any, reduction: str = "mean", *, weight: Any = None, pos_weight: Any = None
) -> Tensor:
    """The cross-entropy of ``sigmoid(logits)`` against probabilities, without overflow.

    ``weight`` multiplies each element's loss, and ``pos_weight`` the part of it that the positive class causes.
    """
    logits, target = paired("binary_cross_entropy_with_logits", logits, target)
    if pos_weight is None:
        losses = logistic_loss(logits, target)
    else:
        losses = scale(1 - target, softplus(logits)) + scale(_weighted(target, pos_weight), softplus(-logits))
    return reduced("binary_cross_entropy_with_logits", _weighted(losses, weight), reduction)


def _classes_last(operation: str, x: Tensor, labels: Tensor) -> Tensor:
    shape = x.shape
    if not shape or labels.shape != (shape[:1] + shape[2:] if len(shape) > 1 else ()):
        raise ValueError(f"{operation}: labels of shape {labels.shape} do not fit {shape}, with classes on axis 1")
    return x if len(shape) < 3 else x.transpose(0, *range(2, len(shape)), 1)


def _may_hold(labels: Tensor, label: int) -> bool:
    """False if a quick look shows that ``label`` is not there. That saves a small network's step four operations."""
    value = operand(labels)
    return bool(value.level or value.device or recorder() is not None or label in peek(value))


def _class_weights(operation: str, weight: Any, classes: int) -> Any:
    found = None if weight is None else as_operand(weight)
    if found is not None and found.shape != (classes,):
        raise ValueError(f"{operation}: weight has shape {found.shape}, but there are {classes} classes")
    return found


def _over_labels(
    operation: str,
    losses_of: Callable[[Tensor], Tensor],
    labels: Tensor,
    reduction: str,
    ignore_index: int | None,
    weight: Any = None,
) -> Tensor:
    """``losses_of(labels)`` reduced. A label of ``ignore_index`` costs 0, and a mean counts the others' weights."""
    if ignore_index is not None:
        ignore_index = count(operation, "ignore_index", ignore_index, -(2**63))
    if ignore_index is None or not is_integer(labels.dtype) or not _may_hold(labels, ignore_index):
        found, shares = reduced(operation, losses_of(labels), reduction), None
    else:
        shares = labels != ignore_index
        labels = where(shares, labels, 0)
        found = reduced(operation, where(shares, losses_of(labels), 0), reduction)
    if weight is not None:
        shares = where(True if shares is None else shares, take_rows(operation, "labels", weight, labels), 0)
    # A share of exactly 1 leaves the bits of the plain mean.
    return found if shares is None or reduction != "mean" else found / shares.astype(found.dtype).mean()


def _smoothed(x: Tensor, weight: Any, smoothing: float, labels: Tensor) -> Tensor:
    x = _weighted(x, weight)
    losses = surprise("nll_loss", x, labels)
    return (1 - smoothing) * losses - smoothing * x.mean(-1) if smoothing else losses


@rounded_once
def nll_loss(
    log_probabilities: Any,
    labels: Any,
    reduction: str = "mean",
    *,
    ignore_index: int | None = IGNORED,
    weight: Any = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """Minus the log-probability of each label. Classes are on axis 1, or on the only axis.

    A label that equals ``ignore_index`` costs 0, and does not count in the mean. The mean of no labels is NaN.
    ``weight`` has a factor for each class, and a mean divides by those of the labels. ``label_smoothing`` is the share
    of each label that is spread evenly over the classes.
    """
    labels = as_operand(labels)
    x = _classes_last("nll_loss", as_operand(log_probabilities), labels)
    weight = _class_weights("nll_loss", weight, x.shape[-1])
    losses_of = partial(_smoothed, x, weight, fraction("nll_loss", "label_smoothing", label_smoothing))
    return _over_labels("nll_loss", losses_of, labels, reduction, ignore_index, weight)


def _entropies(logits: Tensor, target: Tensor) -> Tensor:
    x, labels = operand(logits), operand(target)
    if x.device or labels.device or not is_integer(labels.dtype) or not x.size:
        return surprise("cross_entropy", log_softmax(logits), target)
    if labels.dtype != np.int64:
        labels = operand(target.astype(np.int64))
    return result(labelled_entropy(x, labels))


def cross_entropy(
    logits: Any,
    target: Any,
    reduction: str = "mean",
    *,
    ignore_index: int | None = IGNORED,
    weight: Any = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """``nll_loss`` of ``log_softmax(logits)``. ``target`` holds integer labels, or probabilities shaped as ``logits``.

    >>> eager.ops.cross_entropy(eager.zeros((1, 2)), eager.array([1]))
    Tensor(0.69314718)
    """
    (logits, wide), target = widened("cross_entropy", logits), as_operand(target)
    if wide is logits and weight is None and label_smoothing == 0 and not is_float(target.dtype):
        logits = _classes_last("cross_entropy", logits, target)
        return _over_labels("cross_entropy", partial(_entropies, logits), target, reduction, ignore_index)
    return _general_cross_entropy(logits, target, reduction, ignore_index, weight, label_smoothing)


@rounded_once  # which on the common case would cost a small network's step a fiftieth
def _general_cross_entropy(
    logits: Tensor, target: Tensor, reduction: str, ignore_index: int | None, weight: Any, smoothing: float
) -> Tensor:
    axis, smoothing = min(logits.ndim - 1, 1), fraction("cross_entropy", "label_smoothing", smoothing)
    if not is_float(target.dtype):
        if weight is None and not smoothing:
            return cross_entropy(logits, target, reduction, ignore_index=ignore_index)
        x = log_softmax(logits, axis)
        return nll_loss(x, target, reduction, ignore_index=ignore_index, weight=weight, label_smoothing=smoothing)
    if ignore_index not in (IGNORED, None):
        raise ValueError("cross_entropy: ignore_index needs integer labels, but the target holds probabilities")
    paired("cross_entropy", logits, target)
    x = log_softmax(logits, axis)
    if smoothing:
        target = target * (1 - smoothing) + smoothing / x.shape[axis]
    if (weight := _class_weights("cross_entropy", weight, x.shape[axis])) is not None:
        target = target * weight.reshape(-1, *[1] * (x.ndim - axis - 1))
    return reduced("cross_entropy", -scale(target, x).sum(axis), reduction)
