"""What both frameworks ask of ``eager`` in the same way, on plain tensors."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

import eager
from eager import Tensor, ops
from eager.compat._bridge import lower
from eager.compat._checks import choice
from eager.extend import unrecorded

numpy: Any = np  # its functions give tensors for tensors


def along(axis: int, index: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, index)


def padded(x: Tensor, pairs: Sequence[Sequence[int]], mode: str = "constant", value: Any = 0) -> Tensor:
    """``x`` with its last axes padded by a (before, after) pair each. A negative amount crops."""
    if len(pairs) > x.ndim or any(len(pair) != 2 for pair in pairs):
        raise ValueError(f"pad: {pairs} is not a pair for each of some axes of shape {x.shape}")
    pairs, mode = [*[(0, 0)] * (x.ndim - len(pairs)), *pairs], {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    widths = [(max(before, 0), max(after, 0)) for before, after in pairs]
    if mode in ("reflect", "symmetric") and any(
        max(pair) > n - (mode == "reflect") for pair, n in zip(widths, x.shape, strict=True)
    ):
        raise ValueError(f"pad: shape {x.shape} is too small to be mirrored by {pairs}")
    if any(map(any, widths)):
        x = numpy.pad(x, widths, mode, **({"constant_values": value} if mode == "constant" else {}))
    return x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in pairs)]


def in_pairs(amounts: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(amounts[::2], amounts[1::2], strict=True))


def convolved(x: Tensor, weight: Tensor, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Tensor:
    """Of the weight's rank. ``padding`` is a word, or amounts: one, one for each axis, or one for each side."""
    rank = weight.ndim - 2
    if not isinstance(padding, str) and len(padding) == 2 * rank:
        x, padding = padded(x, in_pairs(padding)), (0,)
    convolve: Any = getattr(ops, f"conv{rank}d")
    y: Tensor = convolve(x, weight, bias, stride, padding[0] if len(padding) == 1 else padding, dilation, groups)
    return y


def reduced(label: str, losses: Any, reduction: str) -> Any:
    how = choice(("mean", "sum", "none"), f"{label}: reduction", reduction)
    return losses if how == "none" else getattr(losses, how)()


def over_labels(loss: Any, x: Tensor, labels: Tensor, weight: Any, ignored: int, reduction: str, **more: Any) -> Any:
    """``nll_loss`` or ``cross_entropy``, and the total weight of the labels. Here a mean of no labels is 0."""
    wide, counts = x.astype(np.promote_types(x.dtype, np.float32), copy=False), labels != ignored
    found = loss(wide, labels, "sum" if reduction == "mean" else reduction, ignore_index=ignored, weight=weight, **more)
    total = (counts if weight is None else eager.where(counts, weight[labels * counts], 0)).sum(dtype=found.dtype)
    found = found / (total + (total == 0)) if reduction == "mean" else found
    dtype = eager.result_type(x, x if weight is None else weight)
    return found.astype(dtype, copy=False), total.astype(dtype, copy=False)


def decayed(value: Tensor, grad: Tensor, decay: Any) -> Tensor:
    """The gradient with a weight decay, or None, added in at least float32."""
    wide = np.promote_types(value.dtype, np.float32)
    decay = decay.astype(wide) if isinstance(decay, Tensor) else decay
    return grad if decay is None else grad.astype(wide, copy=False) + decay * value.astype(wide, copy=False)


def _each_row(rule: Callable[..., None], shared: dict[str, Any], rows: list[dict[str, Any]]) -> None:
    for row in rows:
        rule(**lower(shared | row))


_plans: WeakKeyDictionary[Any, Callable[..., None]] = WeakKeyDictionary()


def update(optimizer: Any, rule: Callable[..., None], shared: dict[str, Any], rows: list[dict[str, Any]]) -> None:
    """``rule(**shared, **row)`` for each parameter's row, as one plan."""
    if optimizer not in _plans:
        _plans[optimizer] = eager.jit(_each_row)
    with unrecorded():
        _plans[optimizer](rule, shared, rows)
