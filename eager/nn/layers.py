"""The layers. Each holds parameters and settings for the function of its name in ``eager.ops``.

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
from eager._core.layout import as_shape
from eager._core.parameter import Parameter
from eager._core.tensor import Tensor
from eager.nn.activations import activation_named
from eager.nn.cell import Cell
from eager.nn.initializers import Normal, Uniform, initializer
from eager.ops.arguments import count, fraction, pair, real
from eager.ops.convolution import Pair

__all__ = [
    "LRN",
    "AvgPool2d",
    "BatchNorm2d",
    "Conv2d",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "LayerNorm",
    "MaxPool2d",
]


class _Affine(Cell):
    def _make(self, shape: tuple[int, ...], weight_init: Any, bias_init: Any, has_bias: bool, dtype: DTypeLike) -> None:
        default = Uniform(1 / math.sqrt(math.prod(shape[1:])))
        self.has_bias = has_bias
        self.weight = Parameter(initializer(default if weight_init is None else weight_init, shape, dtype))
        self.bias: Parameter | None = None
        if has_bias:
            self.bias = Parameter(initializer(default if bias_init is None else bias_init, shape[:1], dtype))
        elif bias_init is not None:
            raise ValueError(f"{type(self).__name__}: bias_init is given, but has_bias is False")


class Dense(_Affine):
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
        self._make((self.out_channels, self.in_channels), weight_init, bias_init, has_bias, dtype)
        self.activation = activation_named(activation) if isinstance(activation, str) else activation
        if self.activation is not None and not callable(self.activation):
            raise TypeError(f"Dense: activation must be None, a name or a function, not {activation!r}")

    def construct(self, x: Any) -> Tensor:
        y = linear(x, self.weight, self.bias)
        return y if self.activation is None else self.activation(y)


class Conv2d(_Affine):
    """Convolution of ``(..., in_channels, height, width)``. The parameters start as ``Dense``'s do."""

    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "has_bias")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair | str = 0,
        dilation: Pair = 1,
        groups: int = 1,
        has_bias: bool = True,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.in_channels = count("Conv2d", "in_channels", in_channels, 1)
        self.out_channels = count("Conv2d", "out_channels", out_channels, 1)
        self.kernel_size, self.stride = (
            pair("Conv2d", "kernel_size", kernel_size, 1),
            pair("Conv2d", "stride", stride, 1),
        )
        self.padding = padding if padding in ("same", "valid") else pair("Conv2d", "padding", padding, 0)
        self.dilation, self.groups = pair("Conv2d", "dilation", dilation, 1), count("Conv2d", "groups", groups, 1)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"Conv2d: {groups} groups do not divide {in_channels} and {out_channels} channels")
        self._make((out_channels, in_channels // groups, *self.kernel_size), weight_init, bias_init, has_bias, dtype)

    def construct(self, x: Any) -> Tensor:
        return ops.conv2d(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)


class _Pool(Cell):
    _shown = ("kernel_size", "stride", "padding")

    def __init__(self, kernel_size: Pair, stride: Pair | None = None, padding: Pair | str = 0) -> None:
        name = type(self).__name__
        self.kernel_size = pair(name, "kernel_size", kernel_size, 1)
        self.stride = self.kernel_size if stride is None else pair(name, "stride", stride, 1)
        self.padding = padding if padding in ("same", "valid") else pair(name, "padding", padding, 0)


class MaxPool2d(_Pool):
    """Each window's maximum. ``stride`` defaults to ``kernel_size``."""

    def construct(self, x: Any) -> Tensor:
        return ops.max_pool2d(x, self.kernel_size, self.stride, self.padding)


class AvgPool2d(_Pool):
    """Each window's mean. ``stride`` defaults to ``kernel_size``."""

    def construct(self, x: Any) -> Tensor:
        return ops.avg_pool2d(x, self.kernel_size, self.stride, self.padding)


class LRN(Cell):
    """Local response normalisation across channels. ``alpha`` is not divided by the window's size."""

    _shown = ("depth_radius", "bias", "alpha", "beta")

    def __init__(self, depth_radius: Pair = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5) -> None:
        pair("LRN", "depth_radius", depth_radius, 0)
        self.depth_radius = depth_radius
        self.bias, self.alpha, self.beta = (
            real("LRN", "bias", bias),
            real("LRN", "alpha", alpha),
            real("LRN", "beta", beta),
        )

    def construct(self, x: Any) -> Tensor:
        return ops.lrn(x, self.depth_radius, self.bias, self.alpha, self.beta)


class BatchNorm2d(Cell):
    """Normalises each channel of ``(batch, channels, height, width)``, then scales by ``gamma`` and adds ``beta``.

    In training it uses the batch's statistics and updates ``moving_mean`` and ``moving_variance``, keeping
    ``momentum`` of their old values. Otherwise it uses those. Without ``affine``, ``gamma`` and ``beta`` are frozen.
    """

    _shown = ("num_features", "eps", "momentum")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.num_features = count("BatchNorm2d", "num_features", num_features, 1)
        self.eps, self.momentum = real("BatchNorm2d", "eps", eps), fraction("BatchNorm2d", "momentum", momentum)
        self.moving_mean = Parameter(initializer(0, num_features, dtype), requires_grad=False)
        self.moving_variance = Parameter(initializer(1, num_features, dtype), requires_grad=False)
        self.gamma = Parameter(initializer(1, num_features, dtype), requires_grad=affine)
        self.beta = Parameter(initializer(0, num_features, dtype), requires_grad=affine)

    def construct(self, x: Any) -> Tensor:
        if np.ndim(x) != 4:
            raise ValueError(f"BatchNorm2d: x must have shape (batch, channels, height, width), not {np.shape(x)}")
        statistics = self.moving_mean, self.moving_variance
        return ops.batch_norm(x, *statistics, self.gamma, self.beta, self.training, self.momentum, self.eps)


class LayerNorm(Cell):
    """Normalises each example over its last axes, then scales by ``gamma`` and adds ``beta``."""

    _shown = ("normalized_shape", "eps")

    def __init__(self, normalized_shape: int | Sequence[int], eps: float = 1e-5, dtype: DTypeLike = np.float32) -> None:
        self.normalized_shape, self.eps = as_shape("LayerNorm", normalized_shape), real("LayerNorm", "eps", eps)
        self.gamma = Parameter(initializer(1, normalized_shape, dtype))
        self.beta = Parameter(initializer(0, normalized_shape, dtype))

    def construct(self, x: Any) -> Tensor:
        return ops.layer_norm(x, self.normalized_shape, self.gamma, self.beta, self.eps)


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
