"""Scaled dot-product attention.

Queries are taken a block at a time, and reverse mode computes a block's weights again. So only one block's weights
are ever in memory, which grows with the length and not with its square.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from eager._core.dtypes import category_of, common_dtype
from eager._core.tensor import Tensor
from eager.api.arithmetic import matmul, where
from eager.api.manipulation import concat
from eager.api.operands import as_operand
from eager.ops.arguments import count, fraction, real, real_array, widened
from eager.ops.layers import dropout
from eager.ops.precision import rounded_once
from eager.ops.probabilities import softmax_along
from eager.transforms.checkpointing import checkpoint

__all__ = ["multi_head_attention", "scaled_dot_product_attention"]

_NAME = "scaled_dot_product_attention"
_BLOCK = 128  # queries


def _product(left: Tensor, right: Tensor) -> Tensor:
    """``left @ right``, where a head of ``right`` may serve a run of the heads of ``left``, without being copied."""
    if min(left.ndim, right.ndim) < 3 or not 0 < right.shape[-3] < left.shape[-3]:
        return matmul(left, right)
    *lead, heads, rows, width = left.shape
    shared = right.shape[-3]
    found = matmul(left.reshape(*lead, shared, heads // shared * rows, width), right)
    spread: Tensor = found.reshape(*found.shape[:-3], heads, rows, found.shape[-1])
    return spread


def _weights(query: Tensor, key: Tensor, masks: Sequence[Tensor], dropout_p: float) -> Tensor:
    """The softmax of each query's scores, or zeros if the masks leave it no key. ``query`` is already scaled."""
    scores = _product(query, key.mT)
    for mask in masks:
        scores = where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask.astype(scores.dtype, copy=False)
    return dropout(softmax_along(scores, -1, masked=True), dropout_p)


def _attend(query: Tensor, key: Tensor, value: Tensor, masks: Sequence[Tensor], dropout_p: float) -> Tensor:
    return _product(_weights(query, key, masks, dropout_p), value)


def _part(mask: Tensor, start: int, stop: int, keys: int) -> Tensor:
    """What a mask says of these queries and of the first ``keys`` keys. An axis of 1 stands for all."""
    return mask[..., slice(None) if mask.shape[-2] == 1 else slice(start, stop), :keys]


def _attended(
    query: Tensor, key: Tensor, value: Tensor, masks: Sequence[Tensor], dropout_p: float, is_causal: bool
) -> Tensor:
    """Attention with checked arguments. ``query`` is already scaled, and each mask has at least two axes."""
    length, keys = query.shape[-2], key.shape[-2]
    attend = _attend if length <= _BLOCK else checkpoint(_attend)
    if is_causal:
        # Each block's mask is a view of this one. Masks of their own would be kept for the gradient.
        positions = as_operand(np.arange(2 * length, dtype=np.int32)).to_device(query.device)
        earlier = positions <= positions[length : length + _BLOCK, None]
    blocks = []
    for start in range(0, max(length, 1), _BLOCK):
        stop = min(start + _BLOCK, length)
        seen = min(stop, keys) if is_causal else keys
        own = [_part(mask, start, stop, seen) for mask in masks]
        if is_causal:
            own.append(earlier[: stop - start, length - start : length - start + seen])
        blocks.append(attend(query[..., start:stop, :], key[..., :seen, :], value[..., :seen, :], own, dropout_p))
    return blocks[0] if len(blocks) == 1 else concat(blocks, axis=-2)


def _scores_shape(enable_gqa: bool, query: Tensor, key: Tensor, value: Tensor) -> tuple[int, ...]:
    shapes = f"query, key and value of shapes {query.shape}, {key.shape} and {value.shape}"
    if min(query.ndim, key.ndim, value.ndim) < (3 if enable_gqa else 2):
        raise ValueError(f"{_NAME}: {shapes} need the axes {'heads, ' * bool(enable_gqa)}length and width")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ValueError(f"{_NAME}: of {shapes}, the first two need one width, and the last two one length")
    leads = [each.shape[:-2] for each in (query, key, value)]
    if enable_gqa:
        heads = query.shape[-3]
        if any(lead[-1] != heads and (not 0 < lead[-1] < heads or heads % lead[-1]) for lead in leads):
            raise ValueError(f"{_NAME}: of {shapes}, the heads of key and of value must divide those of query")
        leads = [(*lead[:-1], heads) for lead in leads]
    try:
        np.broadcast_shapes(*leads)
    except ValueError:
        hint = "" if enable_gqa else "; pass enable_gqa=True if several heads of query share a head of key"
        raise ValueError(f"{_NAME}: the leading axes of {shapes} do not broadcast{hint}") from None
    return (*np.broadcast_shapes(*leads[:2]), query.shape[-2], key.shape[-2])


def as_mask(operation: str, name: str, mask: Any) -> Tensor:
    found = as_operand(mask)
    if category_of(found.dtype) not in "bf":  # a mask of 0 and 1 would be added to the scores, and hide nothing
        raise TypeError(f"{operation}: {name} must hold booleans or floats, not {found.dtype}")
    return found


def _fitted(mask: Tensor, shape: tuple[int, ...]) -> Tensor:
    if mask.ndim > len(shape) or any(n not in (1, m) for n, m in zip(mask.shape[::-1], shape[::-1], strict=False)):
        raise ValueError(f"{_NAME}: attn_mask of shape {mask.shape} does not broadcast to the scores' {shape}")
    return mask[(None,) * (2 - mask.ndim)] if mask.ndim < 2 else mask


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """``softmax(query @ key.mT * scale) @ value``, for arrays of shape ``(..., heads, length, width)``.

    ``attn_mask`` is True where a query may see a key, or holds floats that are added to the scores. With ``is_causal``,
    query ``i`` sees no key after key ``i``. A query that sees no key gives zeros. ``scale`` defaults to
    ``1 / sqrt(width)``. With ``enable_gqa``, key and value may have fewer heads, each of which serves a run of query's.

    >>> x = eager.zeros((2, 1))
    >>> eager.ops.scaled_dot_product_attention(x, x, eager.array([[2.0], [4.0]]), is_causal=True).ravel()
    Tensor([2., 3.])
    """
    arrays = [as_operand(each) for each in (query, key, value)]
    for name, each in zip(("query", "key", "value"), arrays, strict=True):
        real_array(_NAME, name, each)
    shape, dropout_p = _scores_shape(enable_gqa, *arrays), fraction(_NAME, "dropout_p", dropout_p)
    masks = [] if attn_mask is None else [_fitted(as_mask(_NAME, "attn_mask", attn_mask), shape)]
    factor = 1 / math.sqrt(max(arrays[0].shape[-1], 1)) if scale is None else real(_NAME, "scale", scale)
    return rounded_once(lambda q, k, v: _attended(q * factor, k, v, masks, dropout_p, is_causal))(*arrays)


def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    num_heads: int,
    masks: Sequence[Any] = (),
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    need_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """``scaled_dot_product_attention`` in each of ``num_heads`` equal parts of ``(batch, length, width)``.

    It gives the parts' results joined again, and if they are needed the weights, ``(batch, heads, queries, keys)``.
    Each of the ``masks`` is an ``attn_mask`` for that shape.
    """
    name, arrays = "multi_head_attention", [as_operand(each) for each in (query, key, value)]
    heads, dtype = count(name, "num_heads", num_heads, 1), common_dtype(*[each.dtype for each in arrays])
    if any(each.ndim != 3 or each.shape[2] % heads for each in arrays):
        raise ValueError(f"{name}: shapes {[x.shape for x in arrays]} are not (batch, length, a multiple of {heads})")
    q, k, v = (widened(name, x)[1].reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2) for x in arrays)
    shape, dropout_p = _scores_shape(False, q, k, v), fraction(name, "dropout_p", dropout_p)
    fitted = [_fitted(as_mask(name, "a mask", each), shape) for each in masks]
    q, weights = q * (1 / math.sqrt(max(q.shape[-1], 1))), None
    if need_weights:
        causal = [as_operand(np.tri(*shape[-2:], dtype=bool))] if is_causal else []
        weights = _weights(q, k, fitted + causal, dropout_p)
        y, weights = weights @ v, weights.astype(dtype, copy=False)
    else:
        y = _attended(q, k, v, fitted, dropout_p, is_causal)
    return y.astype(dtype, copy=False).swapaxes(1, 2).reshape(len(y), shape[-2], arrays[2].shape[2]), weights
