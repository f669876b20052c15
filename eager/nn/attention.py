"""Multi-head attention as a Cell."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core.functions import linear
from eager._core.parameter import Parameter
from eager._core.tensor import Tensor
from eager.api.operands import as_operand
from eager.nn.cell import Cell
from eager.nn.initializers import initializer
from eager.nn.layers import Dense
from eager.ops.arguments import count, fraction
from eager.ops.attention import as_mask, multi_head_attention

__all__ = ["MultiheadAttention"]

_NAME = "MultiheadAttention"


def _allowed(name: str, mask: Any, layouts: dict[tuple[int, ...], tuple[int, ...]]) -> Tensor:
    """A mask of what is hidden as one of what is seen, in the layout that is listed for its shape."""
    found = as_mask(_NAME, name, mask)
    if found.shape not in layouts:
        raise ValueError(f"{_NAME}: {name} has shape {found.shape} where {' or '.join(map(str, layouts))} is needed")
    laid_out: Tensor = (~found if found.dtype == bool else found).reshape(layouts[found.shape])
    return laid_out


class MultiheadAttention(Cell):
    """Attention in ``num_heads`` heads, between projections, with the arguments and Parameters of PyTorch's class.

    Inputs are ``(length, batch, width)``, with ``batch_first`` ``(batch, length, width)``, or ``(length, width)``.

    >>> x = eager.ones((5, 2, 8), "f4")
    >>> [each.shape for each in eager.nn.MultiheadAttention(8, 4)(x, x, x)]
    [(5, 2, 8), (2, 5, 5)]
    """

    _shown = ("embed_dim", "num_heads", "dropout", "kdim", "vdim", "batch_first")

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        *,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.embed_dim = width = count(_NAME, "embed_dim", embed_dim, 1)
        self.num_heads = count(_NAME, "num_heads", num_heads, 1)
        if width % self.num_heads:
            raise ValueError(f"{_NAME}: {num_heads} heads do not divide an embed_dim of {width}")
        self.kdim = width if kdim is None else count(_NAME, "kdim", kdim, 1)
        self.vdim = width if vdim is None else count(_NAME, "vdim", vdim, 1)
        self.dropout, self.batch_first = fraction(_NAME, "dropout", dropout), batch_first

        def projection(*shape: int) -> Parameter:
            return Parameter(initializer("xavier_uniform", shape, dtype))

        self.in_proj_weight = projection(3 * width, width) if self.kdim == self.vdim == width else None
        if self.in_proj_weight is None:
            self.q_proj_weight = projection(width, width)
            self.k_proj_weight = projection(width, self.kdim)
            self.v_proj_weight = projection(width, self.vdim)
        self.in_proj_bias = Parameter(initializer(0, 3 * width, dtype)) if bias else None
        self.out_proj = Dense(width, width, bias_init=0 if bias else None, has_bias=bias, dtype=dtype)

    def _batched(self, *inputs: Tensor) -> list[Tensor]:
        """Query, key and value as ``(batch, length, width)``."""
        shapes = f"query, key and value of shapes {', '.join(str(x.shape) for x in inputs)}"
        if {x.ndim for x in inputs} not in ({2}, {3}):
            raise ValueError(f"{_NAME}: {shapes} must all have 3 axes, or all 2")
        query, key, value = found = [
            x[None] if x.ndim == 2 else x if self.batch_first else x.transpose(1, 0, 2) for x in inputs
        ]
        widths = [self.embed_dim, self.kdim, self.vdim]
        if [x.shape[-1] for x in found] != widths or len(query) != len(key) or key.shape[:2] != value.shape[:2]:
            raise ValueError(
                f"{_NAME}: {shapes} need the widths {widths} and one batch, and the last two one length; "
                f"batch_first is {self.batch_first}"
            )
        return found

    def _projected(self, x: Tensor, which: int) -> Tensor:
        """The projection of the query, the key or the value."""
        rows = slice(which * self.embed_dim, (which + 1) * self.embed_dim)
        packed, bias = self.in_proj_weight, self.in_proj_bias
        weight = getattr(self, f"{'qkv'[which]}_proj_weight") if packed is None else packed[rows]
        y: Tensor = linear(x, weight, None if bias is None else bias[rows])
        return y

    def construct(
        self,
        query: Any,
        key: Any,
        value: Any,
        key_padding_mask: Any = None,
        need_weights: bool = True,
        attn_mask: Any = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and the weights if they are needed. Without them, memory is linear in the length.

        Here a mask is True where a key is hidden, or holds floats that are added to the scores. ``key_padding_mask``
        is ``(batch, keys)``; ``attn_mask`` is ``(queries, keys)`` or ``(batch * num_heads, queries, keys)``.
        ``is_causal`` also hides the later keys, and needs no mask.
        """
        inputs = [as_operand(each) for each in (query, key, value)]
        single = inputs[0].ndim == 2
        q, k, v = (self._projected(x, which) for which, x in enumerate(self._batched(*inputs)))
        (batch, length, _), keys = q.shape, k.shape[1]
        masks, grid = [], (length, keys)
        if key_padding_mask is not None:
            shape = (keys,) if single else (batch, keys)
            masks.append(_allowed("key_padding_mask", key_padding_mask, {shape: (batch, 1, 1, keys)}))
        if attn_mask is not None:
            stacked, by_head = (batch * self.num_heads, *grid), (batch, self.num_heads, *grid)
            masks.append(_allowed("attn_mask", attn_mask, {grid: grid, stacked: by_head}))
        dropout = self.dropout if self.training else 0.0
        y, weights = multi_head_attention(q, k, v, self.num_heads, masks, dropout, is_causal, need_weights=need_weights)
        y, weights = self.out_proj(y), weights.mean(1) if weights is not None and average_attn_weights else weights
        if single:
            return y[0], None if weights is None else weights[0]
        return y if self.batch_first else y.transpose(1, 0, 2), weights
