"""Convolution, pooling and normalisation."""

import math
from functools import partial
from typing import Any, Literal

import numpy as np

import eager
from eager import Tensor, ops
from eager._core.convert import operand, result
from eager._core.layout import axis_index
from eager.compat._bridge import unsupported
from eager.compat.mindspore._ops_arguments import (
    Count,
    Floats,
    Format,
    Fraction,
    Ints,
    Pair,
    Positive,
    Shape,
    ranked,
    same_dtype,
)
from eager.compat.mindspore._ops_arrays import padded
from eager.compat.mindspore._ops_table import Plain, op, row
from eager.primitives.windows import Slide, unfold

PadMode = Literal["valid", "same", "pad"]
PoolMode = Literal["valid", "same"]


def pull(f: Plain, x: Any, dy: Any) -> Any:
    """The cotangent of ``x`` under ``f``, in ``x``'s dtype. Integers and float16 are differentiated as wider floats."""
    if isinstance(x, tuple):
        wide = tuple(map(_widened, x))
        y, pullback = eager.vjp(f, *wide)
        found = pullback(_cotangent(dy, y))
        return tuple(each.astype(given.dtype, copy=False) for each, given in zip(found, x, strict=True))
    return pull(f, (x,), dy)[0]


def _widened(x: Tensor) -> Tensor:
    return x.astype(np.float32) if x.dtype == np.float16 else x if x.dtype.kind in "fc" else x.astype(np.float64)


def _cotangent(dy: Any, y: Any) -> Any:
    if isinstance(y, tuple):
        return tuple(map(_cotangent, dy, y))
    return eager.broadcast_to(dy.reshape(y.shape) if dy.size == y.size == 1 else dy, y.shape).astype(
        y.dtype, copy=False
    )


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
            # Programs give either side's channels as ``out_channel``, and MindSpore reads the weight's.
            return _conv2d(
                x.astype(unknown.dtype, copy=False),
                weight.astype(unknown.dtype, copy=False),
                out_channel=len(weight),
                kernel_size=kernel_size,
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
    """Means in which padding does not count."""
    means = ops.avg_pool2d(x, size, strides, pad_mode)
    if pad_mode == "valid":
        return means
    return means / ops.avg_pool2d(eager.ones((1, *x.shape[-2:]), x.dtype), size, strides, pad_mode)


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


def _slides(x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> list[Slide]:
    slides = []
    for settings in zip(x.shape[-2:], size, stride, dilation, (padding[0], padding[-1]), strict=True):
        slide = Slide(*settings, settings[-1])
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
    if dilation == (1, 1) and not return_indices and not ceil_mode:
        return ops.max_pool2d(x, kernel_size, stride, (padding[0], padding[-1]))
    found = _maxima(x, _slides(x, kernel_size, stride or kernel_size, padding, dilation, ceil_mode))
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
    pairs = [padding[:2], padding[2:]] if len(padding) == 4 else [padding[:1] * 2, padding[-1:] * 2]
    counted = padded(eager.ones(x.shape[-2:], x.dtype), pairs, value=int(count_include_pad))
    slides = _slides(counted, kernel_size, stride, (0,), (1, 1), ceil_mode)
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


row("AdaptiveAvgPool2D adaptive_avg_pool2d", _adaptive(eager.mean))
row("adaptive_max_pool2d", _adaptive(eager.max))


def channel_axis(operation: str, x: Tensor, data_format: str) -> int:
    if x.ndim < 2:
        raise ValueError(f"{operation} takes a batch with channels, not shape {x.shape}")
    return x.ndim - 1 if data_format == "NHWC" else 1


@op("BiasAdd bias_add")
def bias_add(x: Tensor, bias: Tensor, *, data_format: Literal["NCHW", "NHWC", "NCDHW"] = "NCHW") -> Tensor:
    axis = channel_axis("BiasAdd", x, data_format)
    same_dtype("BiasAdd: x and bias", x, bias)
    if bias.shape != (x.shape[axis],):
        raise ValueError(f"BiasAdd: a bias of shape {bias.shape} does not fit the channels of shape {x.shape}")
    return x + bias.reshape(-1, *[1] * (x.ndim - axis - 1))


@op("G.BiasAddGrad")
def _bias_add_grad(dy: Tensor, *, data_format: Literal["NCHW", "NHWC", "NCDHW"] = "NCHW") -> Any:
    bias = eager.zeros(dy.shape[channel_axis("BiasAddGrad", dy, data_format)], dy.dtype)
    return pull(lambda b: bias_add(dy.astype(b.dtype, copy=False), b, data_format=data_format), bias, dy)


@op("LRN lrn")
def _lrn(
    x: Floats,
    *,
    depth_radius: Count = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    norm_region: Literal["ACROSS_CHANNELS"] = "ACROSS_CHANNELS",
) -> Tensor:
    return ops.lrn(ranked("LRN", x, 4), depth_radius, bias, alpha, beta)


@op("G.LRNGrad")
def _lrn_grad(
    dy: Floats,
    x: Floats,
    y: Floats,
    *,
    depth_radius: Count = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Tensor:
    return ops.lrn_grad(dy, ranked("LRNGrad", x, 4), depth_radius, bias, alpha, beta)


@op("batch_norm", writes="running_mean running_var")
def _batch_norm_function(
    x: Floats,
    running_mean: Floats,
    running_var: Floats,
    weight: Floats | None = None,
    bias: Floats | None = None,
    training: bool = False,
    momentum: Fraction = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    return ops.batch_norm(x, running_mean, running_var, weight, bias, training, 1 - momentum, eps)


@op("BatchNorm", writes="mean variance")
def _batch_norm(
    x: Floats,
    scale: Floats,
    bias: Floats,
    mean: Floats,
    variance: Floats,
    *,
    is_training: bool = False,
    epsilon: Fraction = 1e-5,
    momentum: Fraction = 0.1,
    data_format: Format = "NCHW",
) -> tuple[Tensor, ...]:
    """The result, two reserved tensors, and the statistics that were used."""
    axis = channel_axis("BatchNorm", x, data_format)
    x = eager.moveaxis(x, axis, 1)
    y = _batch_norm_function(x, mean, variance, scale, bias, is_training, momentum, epsilon)
    if is_training:
        wide, axes = x.astype(mean.dtype, copy=False), (0, *range(2, x.ndim))
        mean, variance = wide.mean(axes), wide.var(axes)
    return eager.moveaxis(y, 1, axis), eager.zeros_like(mean), eager.zeros_like(mean), mean, variance


def _normalisation_gradients(dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, *rest: Any) -> Any:
    """Those of ``x``, the scale and the offset at saved statistics, which depend on ``x`` along ``axes`` if any."""
    axes, epsilon = rest

    def normalised(x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        return (x - mean) / eager.sqrt(variance + epsilon) * scale + offset

    def moments(x: Tensor) -> tuple[Tensor, Tensor]:
        return x.mean(axes, keepdims=True), eager.square(x - mean).mean(axes, keepdims=True)

    wide, mean, variance = map(_widened, (x, mean, variance))
    dx, dscale, doffset, *dmoments = pull(normalised, (wide, scale, eager.zeros_like(scale), mean, variance), dy)
    if axes:
        dx = dx + pull(moments, wide, tuple(dmoments))
    return dx.astype(x.dtype, copy=False), dscale, doffset


@op("G.BatchNormGrad")
def _batch_norm_grad(
    dy: Floats,
    x: Floats,
    scale: Floats,
    mean: Floats,
    variance: Floats,
    reserve: Any = None,
    *,
    is_training: bool = False,
    epsilon: Fraction = 1e-5,
    data_format: Format = "NCHW",
) -> tuple[Tensor, ...]:
    axis = channel_axis("BatchNormGrad", x, data_format)
    spread = [-1 if i == axis else 1 for i in range(x.ndim)]
    axes = tuple(i for i in range(x.ndim) if i != axis and is_training)
    scale, mean, variance = (eager.reshape(each, spread) for each in (scale, mean, variance))
    dx, dscale, dbias = _normalisation_gradients(dy, x, scale, mean, variance, axes, epsilon)
    return dx, dscale.reshape(-1), dbias.reshape(-1)


def _layer_axes(x: Tensor, gamma: Tensor, begin_norm_axis: int, begin_params_axis: int) -> tuple[int, ...]:
    if gamma.shape != x.shape[axis_index("LayerNorm", begin_params_axis, x.ndim) :]:
        raise ValueError(f"LayerNorm: shape {gamma.shape} is not that of {x.shape} from axis {begin_params_axis}")
    return tuple(range(axis_index("LayerNorm", begin_norm_axis, x.ndim), x.ndim))


@op("LayerNorm")
def _layer_norm(
    x: Floats,
    gamma: Floats,
    beta: Floats,
    *,
    begin_norm_axis: int = 1,
    begin_params_axis: int = 1,
    epsilon: float = 1e-7,
) -> tuple[Tensor, ...]:
    _layer_axes(x, beta, begin_norm_axis, begin_params_axis)
    axes, wide = _layer_axes(x, gamma, begin_norm_axis, begin_params_axis), _widened(x)
    y = ops.layer_norm(wide, x.shape[axes[0] :], eps=epsilon) * gamma + beta
    return y.astype(x.dtype, copy=False), wide.mean(axes, keepdims=True), wide.var(axes, keepdims=True)


@op("G.LayerNormGrad")
def _layer_norm_grad(
    x: Floats,
    dy: Floats,
    variance: Floats,
    mean: Floats,
    gamma: Floats,
    *,
    begin_norm_axis: int = 1,
    begin_params_axis: int = 1,
    epsilon: float = 1e-12,
) -> Any:
    axes = _layer_axes(x, gamma, begin_norm_axis, begin_params_axis)
    return _normalisation_gradients(dy, x, gamma, mean, variance, axes, epsilon)


@op("ResizeNearestNeighbor")
def _resize_nearest(x: Tensor, *, size: Ints, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
    if half_pixel_centers:
        unsupported("ResizeNearestNeighbor with half_pixel_centers")
    if len(size) != 2 or min(size) < 1:
        raise ValueError(f"ResizeNearestNeighbor: size must be a positive height and width, not {size}")
    for axis, (old, new) in enumerate(zip(ranked("ResizeNearestNeighbor", x, 4).shape[2:], size, strict=True), 2):
        places = np.arange(new) * (old - 1) / max(new - 1, 1) + 0.5 if align_corners else np.arange(new) * old // new
        x = eager.take(x, places.astype(np.int64), axis=axis)
    return x
