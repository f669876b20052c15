"""Normalisation as Cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager import ops
from eager._core.layout import as_shape
from eager._core.parameter import Parameter
from eager._core.tensor import Tensor
from eager.nn.cell import Cell
from eager.nn.initializers import initializer
from eager.ops.arguments import count, fraction, pair, real
from eager.ops.convolution import Pair

__all__ = ["LRN", "BatchNorm1d", "BatchNorm2d", "GroupNorm", "LayerNorm", "RMSNorm"]


def _filled(wanted: bool, number: int, shape: int | Sequence[int], dtype: DTypeLike) -> Parameter | None:
    return Parameter(initializer(number, shape, dtype)) if wanted else None


def _check_channels(name: str, x: Any, channels: int) -> None:
    if np.shape(x)[1:2] != (channels,):
        raise ValueError(f"{name}: shape {np.shape(x)} does not have {channels} channels on axis 1")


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


class BatchNorm1d(Cell):
    """Normalises each channel of ``(batch, channels)`` or ``(batch, channels, length)``, as PyTorch's class does.

    In training it updates ``running_mean`` and ``running_var``. ``momentum`` is the share of the new value, unlike
    ``BatchNorm2d``'s; None weighs all batches alike. Without ``track_running_stats`` it always uses the batch's own.
    """

    _shown = ("num_features", "eps", "momentum", "affine", "track_running_stats")

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.num_features = count("BatchNorm1d", "num_features", num_features, 1)
        self.eps = real("BatchNorm1d", "eps", eps)
        self.momentum = None if momentum is None else fraction("BatchNorm1d", "momentum", momentum)
        self.affine, self.track_running_stats = affine, track_running_stats
        self.weight, self.bias = _filled(affine, 1, num_features, dtype), _filled(affine, 0, num_features, dtype)
        if track_running_stats:
            self.running_mean = Parameter(initializer(0, num_features, dtype), requires_grad=False)
            self.running_var = Parameter(initializer(1, num_features, dtype), requires_grad=False)
            self.num_batches_tracked = Parameter(initializer(0, (), np.int64), requires_grad=False)

    def construct(self, x: Any) -> Tensor:
        if np.ndim(x) not in (2, 3):
            raise ValueError(
                f"BatchNorm1d: x must have shape (batch, channels) or (batch, channels, length), not {np.shape(x)}"
            )
        _check_channels("BatchNorm1d", x, self.num_features)
        if not self.track_running_stats:
            return ops.batch_norm(x, None, None, self.weight, self.bias, True, eps=self.eps)
        statistics, batches = (self.running_mean, self.running_var), self.num_batches_tracked
        if not self.training:
            return ops.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)
        share: Any = self.momentum
        if share is None:
            share = 1 / (batches + 1).astype(np.promote_types(self.running_mean.dtype, np.float32))
        y = ops.batch_norm(x, *statistics, self.weight, self.bias, True, 1 - share, self.eps)
        batches += 1
        return y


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


class RMSNorm(Cell):
    """Divides each example by its root mean square over the last axes, then scales by ``weight``."""

    _shown = ("normalized_shape", "eps", "elementwise_affine")

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.normalized_shape, self.elementwise_affine = as_shape("RMSNorm", normalized_shape), elementwise_affine
        self.eps = None if eps is None else real("RMSNorm", "eps", eps)
        self.weight = _filled(elementwise_affine, 1, normalized_shape, dtype)

    def construct(self, x: Any) -> Tensor:
        return ops.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Cell):
    """Normalises each example over each group of its channels, then scales by ``weight`` and adds ``bias``."""

    _shown = ("num_groups", "num_channels", "eps", "affine")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        *,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self.num_groups = count("GroupNorm", "num_groups", num_groups, 1)
        self.num_channels = count("GroupNorm", "num_channels", num_channels, 1)
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_groups} groups do not divide {num_channels} channels")
        self.eps, self.affine = real("GroupNorm", "eps", eps), affine
        self.weight, self.bias = _filled(affine, 1, num_channels, dtype), _filled(affine, 0, num_channels, dtype)

    def construct(self, x: Any) -> Tensor:
        _check_channels("GroupNorm", x, self.num_channels)
        return ops.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)
