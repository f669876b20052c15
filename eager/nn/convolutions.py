"""Convolution and pooling as Cells. The parameters start as ``Dense``'s do."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager import ops
from eager._core.tensor import Tensor
from eager.nn.cell import Cell
from eager.nn.layers import Affine
from eager.ops.arguments import count, pair, per_axis
from eager.ops.convolution import Pair, PerAxis

__all__ = ["AvgPool2d", "Conv1d", "Conv2d", "Conv3d", "ConvTranspose2d", "MaxPool2d"]


class _Windowed(Affine):
    _shown: tuple[str, ...] = (
        "in_channels",
        "out_channels",
        "kernel_size",
        "stride",
        "padding",
        "dilation",
        "groups",
        "has_bias",
    )
    _rank: int

    def _set_up(self, in_channels: int, out_channels: int, size: Any, stride: Any, dilation: Any, groups: int) -> None:
        name, rank = type(self).__name__, self._rank
        self.in_channels = count(name, "in_channels", in_channels, 1)
        self.out_channels = count(name, "out_channels", out_channels, 1)
        self.kernel_size = per_axis(name, "kernel_size", size, 1, rank)
        self.stride = per_axis(name, "stride", stride, 1, rank)
        self.dilation = per_axis(name, "dilation", dilation, 1, rank)
        self.groups = count(name, "groups", groups, 1)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"{name}: {groups} groups do not divide {in_channels} and {out_channels} channels")


class _Convolution(_Windowed):
    _function: Any

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        name = type(self).__name__
        self._set_up(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = padding if padding in ("same", "valid") else per_axis(name, "padding", padding, 0, self._rank)
        shape = (self.out_channels, self.in_channels // self.groups, *self.kernel_size)
        self._make(shape, weight_init, bias_init, bias, dtype, self.out_channels)

    def construct(self, x: Any) -> Tensor:
        y: Tensor = self._function(x, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups)
        return y


class Conv1d(_Convolution):
    """Convolution of ``(..., in_channels, length)``."""

    _rank, _function = 1, staticmethod(ops.conv1d)


class Conv2d(_Convolution):
    """Convolution of ``(..., in_channels, height, width)``. ``bias`` is PyTorch's name for ``has_bias``."""

    _rank, _function = 2, staticmethod(ops.conv2d)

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
        *,
        bias: bool | None = None,
    ) -> None:
        if bias and not has_bias:
            raise ValueError("Conv2d: bias and has_bias are two names for one setting, and they disagree")
        settings = kernel_size, stride, padding, dilation, groups, has_bias if bias is None else bias
        super().__init__(
            in_channels, out_channels, *settings, weight_init=weight_init, bias_init=bias_init, dtype=dtype
        )


class Conv3d(_Convolution):
    """Convolution of ``(..., in_channels, depth, height, width)``."""

    _rank, _function = 3, staticmethod(ops.conv3d)


class ConvTranspose2d(_Windowed):
    """The transpose of a ``Conv2d`` from ``out_channels`` to ``in_channels``, by ``ops.conv_transpose2d``."""

    _shown, _rank = (*_Windowed._shown, "output_padding"), 2

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        output_padding: Pair = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Pair = 1,
        *,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: DTypeLike = np.float32,
    ) -> None:
        self._set_up(in_channels, out_channels, kernel_size, stride, dilation, groups)
        self.padding = pair("ConvTranspose2d", "padding", padding, 0)
        self.output_padding = pair("ConvTranspose2d", "output_padding", output_padding, 0)
        shape = (self.in_channels, self.out_channels // self.groups, *self.kernel_size)
        self._make(shape, weight_init, bias_init, bias, dtype, self.out_channels)

    def construct(self, x: Any) -> Tensor:
        settings: Any = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return ops.conv_transpose2d(x, self.weight, self.bias, *settings)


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
        y: Tensor = ops.max_pool2d(x, self.kernel_size, self.stride, self.padding)
        return y


class AvgPool2d(_Pool):
    """Each window's mean. ``stride`` defaults to ``kernel_size``."""

    def construct(self, x: Any) -> Tensor:
        return ops.avg_pool2d(x, self.kernel_size, self.stride, self.padding)
