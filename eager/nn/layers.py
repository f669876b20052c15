"""The simplest layers. Each holds parameters and settings for the function of its name in ``eager.ops``.

An ``..._init`` argument is anything that ``initializer`` takes. Parameters are float32 unless ``dtype`` says otherwise.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager import ops
from eager._core.functions import linear
from eager._core.parameter import Parameter
from eager._core.tensor import Tensor
from eager.nn.activations import activation_named
from eager.nn.cell import Cell
from eager.nn.initializers import Normal, Uniform, initializer
from eager.ops.arguments import count, fraction

__all__ = ["Dense", "Dropout", "Embedding", "Flatten", "Upsample"]


class Affine(Cell):
    def _make(
        self, shape: tuple[int, ...], weight_init: Any, bias_init: Any, has_bias: bool, dtype: DTypeLike, outputs: int
    ) -> None:
        default = Uniform(1 / math.sqrt(math.prod(shape[1:])))
        self.has_bias = has_bias
        self.weight = Parameter(initializer(default if weight_init is None else weight_init, shape, dtype))
        self.bias: Parameter | None = None
        if has_bias:
            self.bias = Parameter(initializer(default if bias_init is None else bias_init, outputs, dtype))
        elif bias_init is not None:
            raise ValueError(f"{type(self).__name__}: bias_init is given, but has_bias is False")


class Dense(Affine):
    """``activation(x @ weight.T + bias)``. The weight is ``(out, in)``, and both start uniform within ``1/sqrt(in)``.

    ``activation`` is None, a name such as ``"relu"``, or a function or a Cell.
    """

    _shown = ("in_channels", "out_channels", "has_bias")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: bool = True,
        activation: Any = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.in_channels = count("Dense", "in_channels", in_channels, 1)
        self.out_channels = count("Dense", "out_channels", out_channels, 1)
        self._make((self.out_channels, self.in_channels), weight_init, bias_init, has_bias, dtype, self.out_channels)
        self.activation = activation_named(activation) if isinstance(activation, str) else activation
        if self.activation is not None and not callable(self.activation):
            raise TypeError(f"Dense: activation must be None, a name or a function, not {activation!r}")

    def construct(self, x: Any) -> Tensor:
        y = linear(x, self.weight, self.bias)
        return y if self.activation is None else self.activation(y)


class Dropout(Cell):
    """In training, zeroes each element with probability ``p`` and scales up the others."""

    _shown = ("p",)

    def __init__(self, p: float = 0.5) -> None:
        self.p = fraction("Dropout", "p", p)

    def construct(self, x: Any) -> Tensor:
        return ops.dropout(x, self.p, self.training)


class Embedding(Cell):
    """Looks up rows of its ``embedding_table``, which is standard normal unless that argument initialises it."""

    _shown = ("vocab_size", "embedding_size")

    def __init__(
        self, vocab_size: int, embedding_size: int, embedding_table: Any = None, dtype: DTypeLike = np.float32
    ) -> None:
        self.vocab_size = count("Embedding", "vocab_size", vocab_size, 1)
        self.embedding_size = count("Embedding", "embedding_size", embedding_size, 1)
        init = Normal(1.0) if embedding_table is None else embedding_table
        self.embedding_table = Parameter(initializer(init, (vocab_size, embedding_size), dtype))

    def construct(self, ids: Any) -> Tensor:
        return ops.embedding(ids, self.embedding_table)


class Flatten(Cell):
    """Merges the axes from ``start_dim`` through ``end_dim``."""

    _shown = ("start_dim", "end_dim")

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def construct(self, x: Any) -> Tensor:
        return ops.flatten(x, self.start_dim, self.end_dim)


class Upsample(Cell):
    """Resizes the axes after the channels, by ``ops.interpolate``."""

    _shown = ("size", "scale_factor", "mode")

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def construct(self, x: Any) -> Tensor:
        return ops.interpolate(
            x, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )
