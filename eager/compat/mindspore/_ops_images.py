"""Convolution and pooling."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

import eager
from eager import Tensor, ops
from eager.compat._spellings import convolved, in_pairs
from eager.compat.mindspore._ops_arguments import (
    Count,
    Floats,
    Format,
    Indices,
    Ints,
    Pair,
    Positive,
    Shape,
    check_for,
    ranked,
    same_dtype,
)
from eager.compat.mindspore._ops_slopes import pull
from eager.compat.mindspore._ops_table import Plain, op, row, rows

PadMode = Literal["valid", "same", "pad"]
PoolMode = Literal["valid", "same"]


def _channels_first(operation: str, x: Tensor, data_format: str) -> Tensor:
    return ranked(operation, x, 4) if data_format == "NCHW" else eager.moveaxis(ranked(operation, x, 4), -1, 1)


def _restored(y: Tensor, data_format: str) -> Tensor:
    return y if data_format == "NCHW" else eager.moveaxis(y, 1, -1)


def _padding(pad_mode: str, amounts: tuple[int, ...]) -> Any:
    if pad_mode != "pad" and any(amounts):
        raise ValueError(f'a convolution takes the padding {amounts} only if pad_mode is "pad"')
    return amounts if pad_mode == "pad" else pad_mode


@op("Conv2D")
def _conv2d(
    x: Tensor,
    weight: Tensor,
    *,
    out_channel: Positive,
    kernel_size: Pair,
    mode: int = 1,
    pad_mode: PadMode = "valid",
    pad: Shape = (0,),
    stride: Pair = 1,
    dilation: Pair = 1,
    group: Positive = 1,
    data_format: Format = "NCHW",
) -> Tensor:
    if mode != 1:
        raise ValueError(f"Conv2D: mode must be 1, not {mode}")
    same_dtype("Conv2D: x and weight", x, weight)
    x, weight = (_channels_first("Conv2D", each, data_format) for each in (x, weight))
    if weight.shape[0] != out_channel or weight.shape[2:] != kernel_size:
        raise ValueError(f"Conv2D: a weight of shape {weight.shape} is not {out_channel} kernels of size {kernel_size}")
    return _restored(convolved(x, weight, None, stride, _padding(pad_mode, pad), dilation, group), data_format)


def _convolution(rank: int) -> Plain:
    def call(
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = (1,),
        pad_mode: PadMode = "valid",
        padding: Shape = (0,),
        dilation: Ints = (1,),
        groups: Positive = 1,
    ) -> Tensor:
        x, weight = (ranked(f"conv{rank}d", each, rank + 2) for each in (x, weight))
        stride, dilation = (
            each * rank if len(each) == 1 else each if rank == 3 else check_for(Pair)("a step", each)[-rank:]
            for each in (stride, dilation)
        )
        return convolved(x, weight, bias, stride, _padding(pad_mode, padding), dilation, groups)

    return call


for _rank in (1, 2, 3):
    row(f"conv{_rank}d", _convolution(_rank))
row("conv_transpose2d", ops.conv_transpose2d)


def _convolution_gradient(names: str, of_filter: bool) -> None:
    def call(
        dy: Floats,
        other: Floats,
        shape: Shape,
        *,
        out_channel: Positive,
        kernel_size: Pair,
        pad_mode: PadMode = "valid",
        pad: Shape = (0,),
        pad_list: Shape | None = None,
        mode: int = 1,
        stride: Pair = 1,
        dilation: Pair = 1,
        group: Positive = 1,
        data_format: Format = "NCHW",
    ) -> Any:
        if pad_list and any(pad_list):
            pad_mode, pad = "pad", pad_list

        def forward(unknown: Tensor) -> Tensor:
            x, weight = (other, unknown) if of_filter else (unknown, other)
            # Programs give any ``out_channel`` and ``kernel_size`` here, and MindSpore reads the weight's.
            return _conv2d(
                x.astype(unknown.dtype, copy=False),
                weight.astype(unknown.dtype, copy=False),
                out_channel=len(weight),
                kernel_size=_channels_first("Conv2D", weight, data_format).shape[2:],
                mode=mode,
                pad_mode=pad_mode,
                pad=pad,
                stride=stride,
                dilation=dilation,
                group=group,
                data_format=data_format,
            )

        return pull(forward, eager.zeros(shape, dy.dtype), dy)

    row(names, call)


_convolution_gradient("Conv2DBackpropInput Conv2DTranspose G.Conv2DBackpropInput", of_filter=False)
_convolution_gradient("G.Conv2DBackpropFilter", of_filter=True)


def _pooling(name: str, plain: Plain) -> None:
    def forward(
        x: Floats,
        *,
        kernel_size: Pair = 1,
        strides: Pair = 1,
        pad_mode: PoolMode = "valid",
        data_format: Format = "NCHW",
    ) -> Tensor:
        return _restored(plain(_channels_first(name, x, data_format), kernel_size, strides, pad_mode), data_format)

    def backward(
        x: Floats,
        y: Floats,
        dy: Floats,
        *,
        kernel_size: Pair = 1,
        strides: Pair = 1,
        pad_mode: PoolMode = "valid",
        data_format: Format = "NCHW",
    ) -> Any:
        settings = {"kernel_size": kernel_size, "strides": strides, "pad_mode": pad_mode, "data_format": data_format}
        return pull(partial(forward, **settings), x, dy)

    row(name, forward)
    row(f"G.{name}Grad", backward)


_pooling("MaxPool", ops.max_pool2d)
_pooling("AvgPool", partial(ops.avg_pool2d, count_include_pad=False))


def _sides(padding: tuple[int, ...]) -> Any:
    if len(padding) not in (1, 2, 4):
        raise ValueError(f"pooling: padding {padding} must be 1, 2 or 4 amounts")
    return in_pairs(padding) if len(padding) == 4 else [padding[:1] * 2, padding[-1:] * 2]


@op("max_pool2d")
def _max_pool2d(
    x: Floats,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Shape = (0,),
    dilation: Pair = (1, 1),
    return_indices: bool = False,
    ceil_mode: bool = False,
) -> Any:
    return ops.max_pool2d(x, kernel_size, stride, _sides(padding), dilation, ceil_mode, return_indices)


@op("MaxPoolWithArgmax")
def _max_pool_with_argmax(
    x: Floats,
    *,
    kernel_size: Pair = (1, 1),
    strides: Pair = (1, 1),
    pad_mode: PoolMode = "valid",
    data_format: Literal["NCHW"] = "NCHW",
) -> tuple[Tensor, Tensor]:
    """The indices count through the channels of one example."""
    values, places = ops.max_pool2d(ranked("MaxPoolWithArgmax", x, 4), kernel_size, strides, pad_mode, 1, False, True)
    return values, (places + eager.arange(x.shape[1])[:, None, None] * math.prod(x.shape[2:])).astype(np.int32)


@op("G.MaxPoolGradWithArgmax")
def _max_pool_grad_with_argmax(
    x: Floats, dy: Floats, indices: Indices, *, kernel_size: Pair = 1, strides: Pair = 1, pad_mode: PoolMode = "valid"
) -> Any:
    """The indices say all that the window's settings would."""
    places = indices.reshape(len(x), -1)
    return pull(lambda x: eager.take_along_axis(x.reshape(len(x), -1), places, axis=1).reshape(dy.shape), x, dy)


@op("avg_pool2d")
def _avg_pool2d(
    x: Floats,
    kernel_size: Pair = (1, 1),
    stride: Pair = (1, 1),
    padding: Shape = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Count = 0,
) -> Tensor:
    return ops.avg_pool2d(
        x, kernel_size, stride, _sides(padding), ceil_mode, count_include_pad, divisor_override or None
    )


@op("AdaptiveAvgPool2D adaptive_avg_pool2d")
def _adaptive_means(x: Floats, *, output_size: Any) -> Tensor:
    return ops.adaptive_avg_pool2d(ranked("adaptive pooling", x, 3, 4), output_size)


@op("G.AdaptiveAvgPool2DGrad")
def _adaptive_means_grad(x: Floats, dy: Floats) -> Any:
    return pull(partial(_adaptive_means, output_size=dy.shape[-2:]), x, dy)


@op("AdaptiveMaxPool2D +adaptive_max_pool2d")
def _adaptive_maxima(x: Floats, *, output_size: Any, return_indices: bool = False) -> Any:
    return ops.adaptive_max_pool2d(ranked("adaptive pooling", x, 3, 4), output_size, return_indices)


def _in_line(pool: Plain) -> Plain:
    def call(x: Floats, output_size: Positive) -> Any:
        return pool(ranked("adaptive pooling", x, 2, 3)[..., None, :], output_size=(1, output_size))[..., 0, :]

    return call


rows(_in_line, {"adaptive_avg_pool1d": _adaptive_means, "adaptive_max_pool1d": _adaptive_maxima})


@op("avg_pool1d")
def _avg_pool1d(
    x: Floats,
    kernel_size: Positive = 1,
    stride: Positive = 1,
    padding: Shape = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    image, sides = ranked("avg_pool1d", x, 3)[:, :, None], (0, 0, padding[0], padding[-1])
    return _avg_pool2d(image, (1, kernel_size), (1, stride), sides, ceil_mode, count_include_pad)[:, :, 0]
