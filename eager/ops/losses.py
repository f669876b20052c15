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
from eager.ops.activations import log_softmax
from eager.ops.arguments import count, real, widened
from eager.ops.entropy import labelled_entropy, surprise
from eager.ops.precision import rounded_once
from eager.primitives.activations import logistic_loss
from eager.primitives.elementwise import square
from eager.primitives.helpers import scale

__all__ = ["binary_cross_entropy_with_logits", "cross_entropy", "l1_loss", "mse_loss", "nll_loss", "smooth_l1_loss"]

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
def binary_cross_entropy_with_logits(logits: Any, target: Any, reduction: str = "mean") -> Tensor:
    """The cross-entropy of ``sigmoid(logits)`` against probabilities, without overflow."""
    logits, target = paired("binary_cross_entropy_with_logits", logits, target)
    return reduced("binary_cross_entropy_with_logits", logistic_loss(logits, target), reduction)


def _classes_last(operation: str, x: Tensor, labels: Tensor) -> Tensor:
    shape = x.shape
    if not shape or labels.shape != (shape[:1] + shape[2:] if len(shape) > 1 else ()):
        raise ValueError(f"{operation}: labels of shape {labels.shape} do not fit {shape}, with classes on axis 1")
    return x if len(shape) < 3 else x.transpose(0, *range(2, len(shape)), 1)


def _may_hold(labels: Tensor, label: int) -> bool:
    """False if a quick look shows that ``label`` is not there. That saves a small network's step four operations."""
    value = operand(labels)
    return bool(value.level or value.device or recorder() is not None or label in peek(value))


def _over_labels(
    operation: str, losses_of: Callable[[Tensor], Tensor], labels: Tensor, reduction: str, ignore_index: int | None
) -> Tensor:
    """``losses_of(labels)`` reduced. Labels that equal ``ignore_index`` cost 0, and do not count in a mean."""
    if ignore_index is not None:
        ignore_index = count(operation, "ignore_index", ignore_index, -(2**63))
    if ignore_index is None or not is_integer(labels.dtype) or not _may_hold(labels, ignore_index):
        return reduced(operation, losses_of(labels), reduction)
    counts = labels != ignore_index
    found = reduced(operation, where(counts, losses_of(where(counts, labels, 0)), 0), reduction)
    # A share of exactly 1 leaves the bits of the plain mean.
    return found / counts.astype(found.dtype).mean() if reduction == "mean" else found


@rounded_once
def nll_loss(
    log_probabilities: Any, labels: Any, reduction: str = "mean", *, ignore_index: int | None = IGNORED
) -> Tensor:
    """Minus the log-probability of each label. Classes are on axis 1, or on the only axis.

    A label that equals ``ignore_index`` costs 0, and does not count in the mean. The mean of no labels is NaN.
    """
    labels = as_operand(labels)
    x = _classes_last("nll_loss", as_operand(log_probabilities), labels)
    return _over_labels("nll_loss", partial(surprise, "nll_loss", x), labels, reduction, ignore_index)


def _entropies(logits: Tensor, target: Tensor) -> Tensor:
    x, labels = operand(logits), operand(target)
    if x.device or labels.device or not is_integer(labels.dtype) or not x.size:
        return surprise("cross_entropy", log_softmax(logits), target)
    if labels.dtype != np.int64:
        labels = operand(target.astype(np.int64))
    return result(labelled_entropy(x, labels))


def cross_entropy(logits: Any, target: Any, reduction: str = "mean", *, ignore_index: int | None = IGNORED) -> Tensor:
    """``nll_loss`` of ``log_softmax(logits)``. ``target`` holds integer labels, or probabilities shaped as ``logits``.

    >>> eager.ops.cross_entropy(eager.zeros((1, 2)), eager.array([1]))
    Tensor(0.69314718)
    """
    (logits, wide), target = widened("cross_entropy", logits), as_operand(target)
    if wide is not logits:  # as a decorator it would cost a small network's step a fiftieth
        return rounded_once(cross_entropy)(logits, target, reduction, ignore_index=ignore_index)
    if is_float(target.dtype):
        if ignore_index not in (IGNORED, None):
            raise ValueError("cross_entropy: ignore_index needs integer labels, but the target holds probabilities")
        paired("cross_entropy", logits, target)
        axis = min(logits.ndim - 1, 1)
        return reduced("cross_entropy", -scale(target, log_softmax(logits, axis)).sum(axis), reduction)
    logits = _classes_last("cross_entropy", logits, target)
    return _over_labels("cross_entropy", partial(_entropies, logits), target, reduction, ignore_index)
