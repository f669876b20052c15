"""Biases and normalisation."""

from typing import Any, Literal

import eager
from eager import Tensor, ops
from eager.compat._checks import axis_index
from eager.compat.mindspore._integers import only_slope
from eager.compat.mindspore._ops_arguments import Count, Floats, Format, Fraction, ranked, same_dtype
from eager.compat.mindspore._ops_slopes import pull, widened
from eager.compat.mindspore._ops_table import op, row


def _channel_axis(operation: str, x: Tensor, data_format: str) -> int:
    if x.ndim < 2:
        raise ValueError(f"{operation} takes a batch with channels, not shape {x.shape}")
    return x.ndim - 1 if data_format == "NHWC" else 1


@op("BiasAdd bias_add")
def bias_add(x: Tensor, bias: Tensor, *, data_format: Literal["NCHW", "NHWC", "NCDHW"] = "NCHW") -> Tensor:
    axis = _channel_axis("BiasAdd", x, data_format)
    same_dtype("BiasAdd: x and bias", x, bias)
    if bias.shape != (x.shape[axis],):
        raise ValueError(f"BiasAdd: a bias of shape {bias.shape} does not fit the channels of shape {x.shape}")
    return x + bias.reshape(-1, *[1] * (x.ndim - axis - 1))


@op("G.BiasAddGrad")
def _bias_add_grad(dy: Tensor, *, data_format: Literal["NCHW", "NHWC", "NCDHW"] = "NCHW") -> Any:
    bias = eager.zeros(dy.shape[_channel_axis("BiasAddGrad", dy, data_format)], dy.dtype)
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


@op("batch_norm", writes="running_mean running_var", when="training")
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


@op("BatchNorm", writes="mean variance", when="is_training")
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
    axis = _channel_axis("BatchNorm", x, data_format)
    x = eager.moveaxis(x, axis, 1)
    y = _batch_norm_function(x, mean, variance, scale, bias, is_training, momentum, epsilon)
    if is_training:
        wide, axes = x.astype(mean.dtype, copy=False), (0, *range(2, x.ndim))
        mean, variance = wide.mean(axes), wide.var(axes)
    return eager.moveaxis(y, 1, axis), eager.zeros_like(mean), eager.zeros_like(mean), mean, variance


def _normalisation_gradients(dy: Tensor, x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, *rest: Any) -> Any:
    """Those of ``x``, the scale and the offset at saved statistics, which depend on ``x`` along ``axes`` if any.

    Unless ``x`` is taken to be ``centred`` on the mean, the variance depends on it through the mean too.
    """
    axes, epsilon, centred = rest

    def normalised(x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
        y: Tensor = (x - mean) / eager.sqrt(variance + epsilon) * scale + offset
        return y

    def moments(x: Tensor) -> tuple[Tensor, Tensor]:
        own = x.mean(axes, keepdims=True)
        return own, eager.square(x - (mean if centred else mean + only_slope(own))).mean(axes, keepdims=True)

    wide, mean, variance = map(widened, (x, mean, variance))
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
    axis = _channel_axis("BatchNormGrad", x, data_format)
    spread = [-1 if i == axis else 1 for i in range(x.ndim)]
    axes = tuple(i for i in range(x.ndim) if i != axis and is_training)
    scale, mean, variance = (eager.reshape(each, spread) for each in (scale, mean, variance))
    dx, dscale, dbias = _normalisation_gradients(dy, x, scale, mean, variance, axes, epsilon, True)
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
    axes, wide = _layer_axes(x, gamma, begin_norm_axis, begin_params_axis), widened(x)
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
    return _normalisation_gradients(dy, x, gamma, mean, variance, axes, epsilon, False)


@op("RmsNorm rms_norm")
def _rms_norm(x: Floats, gamma: Floats, *, epsilon: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The result, and the reciprocal of each root."""
    squares = eager.square(widened(x)).mean(tuple(range(-gamma.ndim, 0)), keepdims=True)
    return ops.rms_norm(x, gamma.shape, gamma, epsilon), 1 / eager.sqrt(squares + epsilon)


row("layer_norm", ops.layer_norm)
row("group_norm", ops.group_norm)
