"""``paddle.nn.functional``, as functions of plain tensors."""

from typing import Any

import numpy as np

import eager
from eager import ops, special
from eager.compat._bridge import unsupported
from eager.compat._checks import axis_index, choice, is_float, is_integer
from eager.compat._spellings import convolved, in_pairs, over_labels, padded
from eager.compat._tables import by_name, only
from eager.compat.paddle._calls import Function
from eager.compat.paddle._context import dtype_of
from eager.compat.paddle._math import matmul, norm
from eager.compat.paddle._promotion import constant, floating, integer, integers, promoted, tensor
from eager.extend import map_leaves, unrecorded

_CHANNEL_AXES = {"NCL": 1, "NCHW": 1, "NCDHW": 1, "NLC": -1, "NHWC": -1, "NDHWC": -1}


def local_response_norm(
    x: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0, data_format: str = "NCHW"
) -> Any:
    """``x * (k + alpha * mean of x**2 over size channels) ** -beta``. ``data_format`` says where the channels are."""
    if data_format not in _CHANNEL_AXES:
        raise ValueError(f"local_response_norm: data_format must be one of {list(_CHANNEL_AXES)}, not {data_format!r}")
    x = tensor(x)
    if not is_float(x.dtype):
        raise TypeError(f"local_response_norm: expected a floating tensor, not {x.dtype}")
    if x.ndim < 3:
        raise ValueError(f"local_response_norm: expected at least 3 axes, not shape {list(x.shape)}")
    return ops.local_response_norm(x, size, alpha, beta, k, axis=_CHANNEL_AXES[data_format])


def linear(x: Any, weight: Any, bias: Any = None) -> Any:
    """``x @ weight + bias``, for a ``weight`` of shape ``(in, out)``."""
    product = matmul(x, weight)
    return product if bias is None else eager.add(*promoted(product, bias))


def gelu(x: Any, approximate: Any = False) -> Any:
    return ops.gelu(x, approximate == "tanh" if approximate in ("tanh", "none") else approximate)


def softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    return ops.softplus(x, beta, threshold)


def _normalized(function: Any) -> Function:
    return lambda x, axis=-1, dtype=None: function(floating(x) if dtype is None else x.astype(dtype_of(dtype)), axis)


def dropout(
    x: Any,
    p: float = 0.5,
    axis: Any = None,
    training: bool = True,
    inplace: bool = False,
    mode: str = "upscale_in_train",
) -> Any:
    """Zero each element, or with ``axis`` each slice along those axes, with probability ``p``."""
    only("dropout", inplace=(bool(inplace), False))
    if mode not in ("upscale_in_train", "downscale_in_infer"):
        raise ValueError(f'dropout: mode must be "upscale_in_train" or "downscale_in_infer", not {mode!r}')
    p = constant(p)
    if axis is None:
        kept = ops.dropout(x, p, training)
    else:
        axes = [axis_index("dropout", each, x.ndim) for each in integers(axis)]
        shape = [length if i in axes else 1 for i, length in enumerate(x.shape)]
        kept = x * ops.dropout(eager.ones(shape, x.dtype, device=x.device), p, training)
    return kept.copy() if mode == "upscale_in_train" else kept * (1 - p)


def one_hot(x: Any, num_classes: Any) -> Any:
    return ops.embedding(x, eager.eye(integer(num_classes), dtype=np.float32, device=x.device))


def embedding(x: Any, weight: Any, padding_idx: int | None = None, *, sparse: bool = False) -> Any:
    """``sparse`` chooses how Paddle stores a gradient, and changes no result."""
    rows = ops.embedding(x, weight)
    if padding_idx is None:
        return rows
    return eager.where((x == axis_index("embedding", padding_idx, len(weight)))[..., None], 0, rows)


def layer_norm(x: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, epsilon: float = 1e-5) -> Any:
    shape = integers(normalized_shape)
    weight, bias = (None if each is None else each.reshape(shape) for each in (weight, bias))
    return ops.layer_norm(x, shape, weight, bias, epsilon)


def normalize(x: Any, p: Any = 2, axis: int = 1, epsilon: float = 1e-12) -> Any:
    x, axis = floating(x), 0 if x.ndim == 1 else axis
    if type(axis) is not int or p in (None, "fro"):
        return x / eager.maximum(norm(x, p, axis, keepdim=True), epsilon)
    return ops.normalize(x, p, axis, epsilon)


def _channels_first(name: str, x: Any, data_format: str | None, function: Function, rank: int | None = 2) -> Any:
    """``function`` of ``x``, which has so many axes beside its batch and its channels."""
    if x.ndim < (2 if rank is None else 3):
        raise ValueError(f"{name}: expected a batch with channels, not shape {list(x.shape)}")
    formats = tuple(each for each in _CHANNEL_AXES if rank in (None, len(each) - 2))
    is_last = _CHANNEL_AXES[choice(formats, f"{name}: data_format", data_format or formats[0])] < 0
    if rank not in (None, x.ndim - 2):
        raise ValueError(f"{name}: expected {rank + 2} axes, not shape {list(x.shape)}")
    found = function(eager.moveaxis(x, -1, 1) if is_last else x)
    return map_leaves(lambda y: eager.moveaxis(y, 1, -1), found) if is_last else found


def _padding(padding: Any) -> Any:
    return padding.lower() if isinstance(padding, str) else integers(padding)


def _convolution(rank: int) -> Function:
    def convolution(
        x: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        data_format: str = ("NCL", "NCHW", "NCDHW")[rank - 1],
    ) -> Any:
        if weight.ndim != rank + 2:
            raise ValueError(f"conv{rank}d: expected a weight of {rank + 2} axes, not shape {list(weight.shape)}")
        options = (weight, bias, stride, _padding(padding), dilation, groups)
        return _channels_first(f"conv{rank}d", x, data_format, lambda x: convolved(x, *options), rank)

    return convolution


def conv2d_transpose(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    data_format: str = "NCHW",
) -> Any:
    options = (weight, bias, stride, padding, output_padding, groups, dilation)
    return _channels_first("conv2d_transpose", x, data_format, lambda x: ops.conv_transpose2d(x, *options))


def _around_windows(padding: Any) -> Any:
    found = _padding(padding)
    return found if isinstance(found, str) else in_pairs(found) if len(found) == 4 else found * (2 // len(found))


def max_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Any:
    options = (kernel_size, stride, _around_windows(padding), 1, ceil_mode, return_mask)
    found = _channels_first("max_pool2d", x, data_format, lambda x: ops.max_pool2d(x, *options))
    return (found[0], found[1].astype(np.int32)) if return_mask else found


def avg_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: Any = None,
    data_format: str = "NCHW",
) -> Any:
    """Each window's mean, in which the padding counts unless it is ``exclusive``."""
    only("avg_pool2d", divisor_override=(divisor_override, None))
    options = (kernel_size, stride, _around_windows(padding), ceil_mode, not exclusive)
    return _channels_first("avg_pool2d", x, data_format, lambda x: ops.avg_pool2d(x, *options))


def adaptive_avg_pool2d(x: Any, output_size: Any, data_format: str = "NCHW") -> Any:
    return _channels_first("adaptive_avg_pool2d", x, data_format, lambda x: ops.adaptive_avg_pool2d(x, output_size))


def interpolate(
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
) -> Any:
    only("interpolate", align_mode=(0 if align_corners else align_mode, 0))
    size = None if size is None else size if isinstance(size, int) else integers(size)
    options = (size, scale_factor, mode.lower(), align_corners or None, recompute_scale_factor)

    def resized(x: Any) -> Any:
        y = ops.interpolate(x, *options)
        is_centred = not align_corners and mode.lower() not in ("nearest", "area")
        if is_centred and any(old > new == 1 for old, new in zip(x.shape, y.shape, strict=True)):
            unsupported(f"{mode} interpolation down to a length of 1, where Paddle takes the first element")
        return y

    return _channels_first("interpolate", x, data_format, resized, x.ndim - 2)


def pad(x: Any, pad: Any, mode: str = "constant", value: float = 0.0, data_format: str | None = None) -> Any:
    """Amounts for every axis start from the first. Fewer start from the last of the axes beside the channels."""
    pairs = in_pairs(integers(pad))
    how = choice(("constant", "reflect", "replicate", "circular"), "pad: mode", mode)
    if len(pairs) == x.ndim and how == "constant":
        return padded(x, pairs, how, value).copy()
    return _channels_first("pad", x, data_format, lambda x: padded(x, pairs[::-1], how, value).copy(), None)


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
) -> Any:
    """As in Paddle, the running variance is the biased one, and training on one value a channel gives it back."""
    training = training if use_global_stats is None else not use_global_stats

    def normalized(x: Any) -> Any:
        if training and x.size == x.shape[1]:
            return eager.where(True, x, ops.batch_norm(x, None, None, weight, bias, True, unbiased=False))
        # They stay statistics when a script unfreezes all of a layer's parameters.
        mean, var = (constant(each) if each.requires_grad else each for each in (running_mean, running_var))
        y = ops.batch_norm(x, mean, var, weight, bias, training, momentum, epsilon, unbiased=False)
        if training and (mean is not running_mean or var is not running_var):
            with unrecorded():
                running_mean[...], running_var[...] = mean, var
        return y

    return _channels_first("batch_norm", x, "NCL" if data_format == "NC" else data_format, normalized, None)


def group_norm(
    x: Any, num_groups: int, epsilon: float = 1e-5, weight: Any = None, bias: Any = None, data_format: str = "NCHW"
) -> Any:
    return _channels_first(
        "group_norm", x, data_format, lambda x: ops.group_norm(x, num_groups, weight, bias, epsilon), None
    )


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: float = 1e-5) -> Any:
    return ops.rms_norm(input, integers(normalized_shape), weight, eps)


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    *,
    scale: float | None = None,
    enable_gqa: bool = True,
) -> Any:
    """Of arrays of shape ``(batch, length, heads, width)``."""
    q, k, v = (each.swapaxes(-2, -3) for each in (query, key, value))
    options: Any = {"dropout_p": dropout_p * training, "is_causal": is_causal, "scale": scale, "enable_gqa": enable_gqa}
    return ops.scaled_dot_product_attention(q, k, v, attn_mask, **options).swapaxes(-2, -3).copy()


def nll_loss(input: Any, label: Any, weight: Any = None, ignore_index: int = -100, reduction: str = "mean") -> Any:
    label = tensor(label)
    label = label.squeeze(1) if input.ndim == label.ndim == 2 else label
    return over_labels(ops.nll_loss, input, label, weight, ignore_index, reduction)[0]


def cross_entropy(
    input: Any,
    label: Any,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    soft_label: bool = False,
    axis: int = -1,
    use_softmax: bool = True,
    label_smoothing: float = 0.0,
) -> Any:
    """The classes are on ``axis``, where integer labels have length 1 or no axis."""
    only("cross_entropy", label_smoothing=(label_smoothing, 0.0))
    label, axis = tensor(label), axis_index("cross_entropy", axis, input.ndim)
    place, kept = min(input.ndim - 1, 1), label.ndim == input.ndim
    x = eager.moveaxis(input, axis, place)
    if soft_label:
        only("cross_entropy of soft labels", weight=(weight, None), use_softmax=(use_softmax, True))
        found = ops.cross_entropy(x, eager.moveaxis(constant(label).astype(x.dtype), axis, place), reduction)
    elif not is_integer(label.dtype):
        raise TypeError(f"cross_entropy: labels must be integers, not {label.dtype}, unless soft_label=True")
    else:
        loss, x = (ops.cross_entropy, x) if use_softmax else (ops.nll_loss, eager.log(x))
        found = over_labels(loss, x, label.squeeze(axis) if kept else label, weight, ignore_index, reduction)[0]
    return eager.expand_dims(found, axis) if kept and reduction == "none" else found


def binary_cross_entropy(input: Any, label: Any, weight: Any = None, reduction: str = "mean") -> Any:
    return ops.binary_cross_entropy(input, constant(label), reduction, weight=weight)


def _paired(loss: Any) -> Function:
    return lambda input, label, reduction="mean": loss(*eager.broadcast_arrays(*promoted(input, label)), reduction)


def smooth_l1_loss(input: Any, label: Any, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True) -> Any:
    return (ops.huber_loss if is_huber else ops.smooth_l1_loss)(input, label, delta, reduction)


def binary_cross_entropy_with_logits(
    logit: Any, label: Any, weight: Any = None, reduction: str = "mean", pos_weight: Any = None
) -> Any:
    return ops.binary_cross_entropy_with_logits(logit, constant(label), reduction, weight=weight, pos_weight=pos_weight)


FUNCTIONS: dict[str, Any] = {
    "relu": lambda x: ops.relu(x),
    "relu6": lambda x: ops.hardtanh(x, 0, 6),
    "hardtanh": lambda x, min=-1.0, max=1.0: ops.hardtanh(x, min, max),
    "hardswish": lambda x: ops.hardswish(x),
    "mish": lambda x: ops.mish(x),
    "softsign": lambda x: ops.softsign(x),
    "selu": lambda x: ops.selu(x),
    "leaky_relu": lambda x, negative_slope=0.01: eager.where(x < 0, negative_slope * x, x),  # the slope at 0 is 1
    "elu": lambda x, alpha=1.0: ops.elu(x, alpha),
    "sigmoid": lambda x: ops.sigmoid(floating(x)),
    "log_sigmoid": lambda x: special.log_expit(floating(x)),
    "tanh": lambda x: eager.tanh(floating(x)),
    "silu": lambda x: ops.silu(x),
    "swish": lambda x: ops.silu(x),
    "softmax": _normalized(ops.softmax),
    "log_softmax": _normalized(ops.log_softmax),
    "mse_loss": _paired(ops.mse_loss),
    "l1_loss": _paired(ops.l1_loss),
    **by_name(local_response_norm, linear, gelu, softplus, dropout, one_hot, embedding, layer_norm, normalize),
    "square_error_cost": lambda input, label: _paired(ops.mse_loss)(input, label, "none"),
    "kl_div": lambda input, label, reduction="mean": ops.kl_div(input, constant(label), reduction),
    "cosine_similarity": lambda x1, x2, axis=1, eps=1e-8: ops.cosine_similarity(x1, x2, axis, eps),
    **{f"conv{rank}d": _convolution(rank) for rank in (1, 2, 3)},
    **by_name(conv2d_transpose, max_pool2d, avg_pool2d, adaptive_avg_pool2d, interpolate, pad, binary_cross_entropy),
    **by_name(batch_norm, group_norm, rms_norm, scaled_dot_product_attention),
    **by_name(nll_loss, cross_entropy, smooth_l1_loss, binary_cross_entropy_with_logits),
}
