"""Convolution and pooling."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

import eager
from eager import ops
from eager._core.convert import operand, result
from eager._core.tensor import Tensor
from eager.compat.mindspore._ops_arguments import (
    Count,
    Floats,
    Format,
    Indices,
    Pair,
    Positive,
    Shape,
    ranked,
    same_dtype,
)
from eager.compat.mindspore._ops_resizing import padded
from eager.compat.mindspore._ops_slopes import pull
from eager.compat.mindspore._ops_table import Plain, op, row, rows
from eager.ops import variants
from eager.primitives.windows import Slide, unfold

PadMode = Literal["valid", "same", "pad"]
PoolMode = Literal["valid", "same"]


def _channels_first(operation: str, x: Tensor, data_format: str) -> Tensor:
    return ranked(operation, x, 4) if data_format == "NCHW" else eager.moveaxis(ranked(operation, x, 4), -1, 1)


def _restored(y: Tensor, data_format: str) -> Tensor:
    return y if data_format == "NCHW" else eager.moveaxis(y, 1, -1)


def _convolved(x: Tensor, weight: Tensor, bias: Any, pad_mode: str, pad: Any, *settings: Any) -> Tensor:
    """``pad`` is one amount, (height, width), or (top, bottom, left, right)."""
    stride, dilation, groups = settings
    if len(pad) not in (1, 2, 4) or (pad_mode != "pad" and any(pad)):
        raise ValueError(f'Conv2D: padding {pad} must be 1, 2 or 4 amounts, and 0 unless pad_mode is "pad"')
    if len(pad) == 4:
        x, pad = padded(x, [pad[:2], pad[2:]]), (0,)
    return ops.conv2d(x, weight, bias, stride, (pad[0], pad[-1]) if pad_mode == "pad" else pad_mode, dilation, groups)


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
    return _restored(_convolved(x, weight, None, pad_mode, pad, stride, dilation, group), data_format)


@op("conv2d")
def _conv2d_function(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    pad_mode: PadMode = "valid",
    padding: Shape = (0,),
    dilation: Pair = 1,
    groups: Positive = 1,
) -> Tensor:
    return _convolved(ranked("conv2d", x, 4), weight, bias, pad_mode, padding, stride, dilation, groups)


@op("conv1d")
def _conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = 1,
    pad_mode: PadMode = "valid",
    padding: Shape = (0,),
    dilation: Pair = 1,
    groups: Positive = 1,
) -> Tensor:
    x, weight = (ranked("conv1d", each, 3)[:, :, None] for each in (x, weight))
    return _convolved(x, weight, bias, pad_mode, (0, 0, padding[0], padding[-1]), stride, dilation, groups)[:, :, 0]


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


def _window_means(x: Tensor, size: Any, strides: Any, pad_mode: str) -> Tensor:
    return (ops.avg_pool2d if pad_mode == "valid" else variants.unpadded_avg_pool2d)(x, size, strides, pad_mode)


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
_pooling("AvgPool", _window_means)


def _sides(padding: tuple[int, ...]) -> list[tuple[int, ...]]:
    if len(padding) not in (1, 2, 4):
        raise ValueError(f"pooling: padding {padding} must be 1, 2 or 4 amounts")
    return [padding[:2], padding[2:]] if len(padding) == 4 else [padding[:1] * 2, padding[-1:] * 2]


def _slides(x: Tensor, size: Any, stride: Any, pairs: Any, dilation: Any, ceil_mode: bool) -> list[Slide]:
    slides = []
    for *settings, pair in zip(x.shape[-2:], size, stride, dilation, pairs, strict=True):
        slide = Slide(*settings, *pair)
        longer = slide._replace(after=slide.after + slide.stride - 1)
        # With ``ceil_mode`` a last, partial window counts if it starts inside the image.
        fits = (longer.windows - 1) * slide.stride < slide.before + slide.length
        slides.append(longer if ceil_mode and fits else slide)
    if any(each.windows < 1 for each in slides):
        raise ValueError(f"pooling: a window of {size} does not fit shape {x.shape}")
    return slides


def _windows(x: Tensor, slides: list[Slide], fill: float) -> Tensor:
    """Shape (..., place in the window, rows of windows, columns of windows)."""
    x = padded(x, [(each.before, each.after) for each in slides], value=fill)
    inside = tuple(each._replace(length=each.padded, before=0, after=0) for each in slides)
    return ops.flatten(result(unfold(operand(x), params=inside)), -4, -3)


def _maxima(x: Tensor, slides: list[Slide]) -> tuple[Tensor, Tensor]:
    """Each window's maximum, and its index in the flattened plane."""
    windows, (down, across) = _windows(x, slides, -math.inf), slides
    place = windows.argmax(-3)
    top = eager.arange(down.windows)[:, None] * down.stride - down.before + place // across.size * down.dilation
    left = eager.arange(across.windows) * across.stride - across.before + place % across.size * across.dilation
    return eager.take_along_axis(windows, place[..., None, :, :], axis=-3)[..., 0, :, :], top * across.length + left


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
    if len(padding) < 3 and dilation == (1, 1) and not return_indices and not ceil_mode:
        return ops.max_pool2d(x, kernel_size, stride, (padding[0], padding[-1]))
    found = _maxima(x, _slides(x, kernel_size, stride or kernel_size, _sides(padding), dilation, ceil_mode))
    return found if return_indices else found[0]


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
    slides = []
    for length, size, stride in zip(ranked("MaxPoolWithArgmax", x, 4).shape[2:], kernel_size, strides, strict=True):
        total = max((length - 1) // stride * stride + size - length, 0) if pad_mode == "same" else 0
        slides.append(Slide(length, size, stride, 1, total // 2, total - total // 2))
    values, places = _maxima(x, slides)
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
    pairs = _sides(padding)
    counted = padded(eager.ones(x.shape[-2:], x.dtype), pairs, value=int(count_include_pad))
    # The padding is made here, since it may count where the overhang of a partial window never does.
    slides = [
        each._replace(length=each.padded - overhang, before=0, after=overhang)
        for each, pair in zip(_slides(x, kernel_size, stride, pairs, (1, 1), ceil_mode), pairs, strict=True)
        for overhang in [each.after - pair[1]]
    ]
    sums = _windows(padded(x, pairs), slides, 0).sum(-3)
    return sums / (divisor_override or _windows(counted, slides, 0).sum(-3))


def _adaptive(plain: Plain) -> Plain:
    def call(x: Floats, *, output_size: Any) -> Tensor:
        sizes = output_size if isinstance(output_size, (tuple, list)) else (output_size, output_size)
        for axis, size in zip((-2, -1), sizes, strict=True):
            moved = eager.moveaxis(ranked("adaptive pooling", x, 3, 4), axis, 0)
            n = len(moved)
            if size is not None:
                x = eager.stack([plain(moved[i * n // size : -(-(i + 1) * n // size)], 0) for i in range(size)], axis)
        return x

    return call


_adaptive_means, _adaptive_maxima = _adaptive(eager.mean), _adaptive(eager.max)
row("AdaptiveAvgPool2D adaptive_avg_pool2d", _adaptive_means)


@op("G.AdaptiveAvgPool2DGrad")
def _adaptive_means_grad(x: Floats, dy: Floats) -> Any:
    return pull(partial(_adaptive_means, output_size=dy.shape[-2:]), x, dy)


@op("AdaptiveMaxPool2D +adaptive_max_pool2d")
def _adaptive_max_pool2d(x: Floats, *, output_size: Any, return_indices: bool = False) -> Any:
    if not return_indices:
        return _adaptive_maxima(x, output_size=output_size)
    # The elements are ranked, the first of equals highest, so that the greatest rank in a window names its place.
    flat = ops.flatten(ranked("adaptive pooling", x, 3, 4), -2)
    order = eager.argsort(flat, -1, descending=True)
    ranks = -_adaptive_maxima(-eager.argsort(order, -1).reshape(x.shape), output_size=output_size)
    places = eager.take_along_axis(order, ops.flatten(ranks, -2), axis=-1)
    return eager.take_along_axis(flat, places, axis=-1).reshape(ranks.shape), places.reshape(ranks.shape)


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
