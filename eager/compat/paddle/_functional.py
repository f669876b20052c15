"""``paddle.nn.functional``, as functions of plain tensors."""

from typing import Any

import numpy as np

import eager
from eager import ops, special
from eager._core.dtypes import is_float, is_integer
from eager._core.layout import axis_index
from eager.compat._bridge import unsupported
from eager.compat.paddle._calls import Function, by_name
from eager.compat.paddle._context import dtype_of
from eager.compat.paddle._math import matmul, norm
from eager.compat.paddle._promotion import floating, integer, integers, promoted, tensor
from eager.ops import directions, variants

_CHANNEL_AXES = {"NCL": 1, "NCHW": 1, "NCDHW": 1, "NLC": -1, "NHWC": -1, "NDHWC": -1}


def _only(function: str, **given: tuple[Any, Any]) -> None:
    """Refuse each argument that is not the default that it is paired with."""
    for name, (value, default) in given.items():
        if value is not default and (default is None or value != default):
            unsupported(f"paddle.nn.functional.{function} with another {name} than {default!r}")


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
    return variants.sharpened_softplus(x, beta, threshold)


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
    _only("dropout", inplace=(bool(inplace), False))
    if mode not in ("upscale_in_train", "downscale_in_infer"):
        raise ValueError(f'dropout: mode must be "upscale_in_train" or "downscale_in_infer", not {mode!r}')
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
    return directions.normalize(x, axis, p, epsilon).astype(x.dtype, copy=False)


def _on_images(name: str, x: Any, data_format: str, function: Function) -> Any:
    if data_format not in ("NCHW", "NHWC"):
        raise ValueError(f'{name}: data_format must be "NCHW" or "NHWC", not {data_format!r}')
    if x.ndim != 4:
        raise ValueError(f"{name}: expected 4 axes, not shape {list(x.shape)}")
    return function(x) if data_format == "NCHW" else eager.moveaxis(function(eager.moveaxis(x, -1, 1)), 1, -1)


def _padding(padding: Any) -> Any:
    if isinstance(padding, (list, tuple)) and len(padding) == 4:
        unsupported(f"a padding for each side, such as {padding}; give one amount, or one for each of height and width")
    return padding.lower() if isinstance(padding, str) else padding


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    data_format: str = "NCHW",
) -> Any:
    options = (weight, bias, stride, _padding(padding), dilation, groups)
    return _on_images("conv2d", x, data_format, lambda image: ops.conv2d(image, *options))


def max_pool2d(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
) -> Any:
    _only("max_pool2d", return_mask=(return_mask, False), ceil_mode=(ceil_mode, False))
    options = (kernel_size, stride, _padding(padding))
    return _on_images("max_pool2d", x, data_format, lambda image: ops.max_pool2d(image, *options))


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
    _only("avg_pool2d", ceil_mode=(ceil_mode, False), divisor_override=(divisor_override, None))
    options = (kernel_size, stride, _padding(padding))
    pool = variants.unpadded_avg_pool2d if exclusive and padding != 0 else ops.avg_pool2d
    return _on_images("avg_pool2d", x, data_format, lambda image: pool(image, *options))


def nll_loss(input: Any, label: Any, weight: Any = None, ignore_index: int = -100, reduction: str = "mean") -> Any:
    return variants.weighted_nll(input, tensor(label), weight, ignore_index, reduction)[0]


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
    _only("cross_entropy", label_smoothing=(label_smoothing, 0.0))
    label, axis = tensor(label), axis_index("cross_entropy", axis, input.ndim)
    place, kept = min(input.ndim - 1, 1), label.ndim == input.ndim
    x = eager.moveaxis(input, axis, place)
    if soft_label:
        _only("cross_entropy of soft labels", weight=(weight, None), use_softmax=(use_softmax, True))
        found = ops.cross_entropy(x, eager.moveaxis(label.astype(x.dtype), axis, place), reduction)
    elif not is_integer(label.dtype):
        raise TypeError(f"cross_entropy: labels must be integers, not {label.dtype}, unless soft_label=True")
    else:
        x = ops.log_softmax(x, place) if use_softmax else eager.log(x)
        found = nll_loss(x, label.squeeze(axis) if kept else label, weight, ignore_index, reduction)
    return eager.expand_dims(found, axis) if kept and reduction == "none" else found


def _paired(loss: Any) -> Function:
    return lambda input, label, reduction="mean": loss(*eager.broadcast_arrays(*promoted(input, label)), reduction)


def smooth_l1_loss(input: Any, label: Any, reduction: str = "mean", delta: float = 1.0, is_huber: bool = True) -> Any:
    return (variants.huber_loss if is_huber else ops.smooth_l1_loss)(input, label, delta, reduction)


def binary_cross_entropy_with_logits(
    logit: Any, label: Any, weight: Any = None, reduction: str = "mean", pos_weight: Any = None
) -> Any:
    return variants.weighted_logistic_loss(logit, label, weight, pos_weight, reduction)


FUNCTIONS: dict[str, Any] = {
    "relu": lambda x: ops.relu(x),
    "relu6": lambda x: variants.hard_tanh(x, 0, 6),
    "hardtanh": lambda x, min=-1.0, max=1.0: variants.hard_tanh(x, min, max),
    "leaky_relu": lambda x, negative_slope=0.01: ops.leaky_relu(x, negative_slope),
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
    **by_name(conv2d, max_pool2d, avg_pool2d),
    **by_name(nll_loss, cross_entropy, smooth_l1_loss, binary_cross_entropy_with_logits),
}
