"""Normalisation: by a window of channels, by a batch, by a group of channels and by a layer."""

import math
from collections.abc import Sequence
from typing import Any

from eager._core.convert import result
from eager._core.dtypes import float_info
from eager._core.layout import as_shape, axis_index
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels.pointwise import astype
from eager.api.operands import as_operand
from eager.ops.arguments import count, real, real_array, widened
from eager.ops.assignment import batch_assign
from eager.ops.standardizing import Form, standardized
from eager.primitives import normalization
from eager.primitives.elementwise import sqrt
from eager.primitives.normalization import Response, Window

__all__ = ["batch_norm", "group_norm", "layer_norm", "local_response_norm", "lrn", "lrn_grad", "rms_norm"]

_Radius = int | tuple[int, int]


def _response(operation: str, x: Value, axis: int, radius: Any, bias: Any, alpha: Any, beta: Any) -> Response:
    pair = radius if isinstance(radius, (tuple, list)) else (radius, radius)
    if len(pair) != 2:
        raise ValueError(f"{operation}: depth_radius must be an integer or a (before, after) pair, not {radius!r}")
    before, after = (count(operation, "depth_radius", each, 0) for each in pair)
    window = Window(axis_index(operation, axis, x.ndim) - x.ndim, before, after)
    return Response(
        window, real(operation, "bias", bias), real(operation, "alpha", alpha), real(operation, "beta", beta)
    )


def lrn(
    x: Any, depth_radius: _Radius = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5, *, axis: int = 1
) -> Tensor:
    """Local response normalisation: ``x * (bias + alpha * sum of x**2 over a window) ** -beta``.

    The window reaches ``depth_radius`` places each way along ``axis``, or ``(before, after)`` places, and is
    clipped at the ends. ``alpha`` is not divided by its size. float16 is computed in float32 and rounded once.

    >>> eager.ops.lrn(eager.array([[3.0, 4.0]]), bias=0.0)
    Tensor([[0.6, 0.8]])
    """
    value = real_array("lrn", "x", x)
    return result(normalization.lrn(value, params=_response("lrn", value, axis, depth_radius, bias, alpha, beta)))


def lrn_grad(
    dy: Any,
    x: Any,
    depth_radius: _Radius = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    *,
    axis: int = 1,
) -> Tensor:
    """The gradient of ``(lrn(x, ...) * dy).sum()`` with respect to ``x``, in one kernel and in ``x``'s dtype."""
    cotangent, value = real_array("lrn_grad", "dy", dy), real_array("lrn_grad", "x", x)
    if cotangent.shape != value.shape:
        raise ValueError(f"lrn_grad: dy has shape {cotangent.shape}, but x has shape {value.shape}")
    params = _response("lrn_grad", value, axis, depth_radius, bias, alpha, beta)
    if cotangent.dtype != value.dtype:
        cotangent = astype(cotangent, params=value.dtype)
    return result(normalization.lrn_grad(cotangent, value, params=params))


def local_response_norm(
    x: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0, *, axis: int = 1
) -> Tensor:
    """``lrn`` in PyTorch's convention: a window of ``size`` places, by which ``alpha`` is divided."""
    name = "local_response_norm"
    value, size = real_array(name, "x", x), count(name, "size", size, 1)
    radius = (size // 2, (size - 1) // 2)
    params = _response(name, value, axis, radius, real(name, "k", k), real(name, "alpha", alpha) / size, beta)
    return result(normalization.lrn(value, params=params))


def _checked(name: str, weight: Any, bias: Any, shape: tuple[int, ...]) -> tuple[Any, Any]:
    weight, bias = (None if each is None else as_operand(each) for each in (weight, bias))
    for label, each in (("weight", weight), ("bias", bias)):
        if each is not None and each.shape != shape:
            raise ValueError(f"{name}: {label} has shape {each.shape} where {shape} is needed")
    return weight, bias


def _scaled(name: str, y: Tensor, weight: Any, bias: Any, shape: tuple[int, ...], trailing: int = 0) -> Tensor:
    (weight, bias), spread = _checked(name, weight, bias, shape), (*shape, *[1] * trailing)
    y = y if weight is None else y * weight.reshape(spread)
    return y if bias is None else y + bias.reshape(spread)


def _by_batch(x: Tensor, weight: Any, bias: Any, eps: float, unbiased: bool) -> tuple[Tensor, Tensor, Tensor]:
    """``x`` normalised, and the mean and the variance of each channel, as constants."""
    samples = math.prod(x.shape[:1] + x.shape[2:])
    if x.ndim < 2 or samples < 1 + bool(unbiased):
        raise ValueError(f"batch_norm: training needs more than one value for each channel, unlike shape {x.shape}")
    shape, form = (*x.shape[:2], samples // len(x)), Form(True, True, eps)
    y, mean, variance = standardized(x, shape, *_checked("batch_norm", weight, bias, x.shape[1:2]), form)
    return y, mean, variance * (samples / (samples - 1)) if unbiased else variance


def batch_norm(
    x: Any,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.9,
    eps: float = 1e-5,
    *,
    unbiased: bool = True,
) -> Tensor:
    """Normalise each channel, on axis 1: by the running statistics, or in ``training`` by the batch's own.

    Training also updates the running ones in place. ``momentum`` is the share of the old value that is kept, so it
    is 1 minus PyTorch's. With None for both, training keeps no statistics. Without ``unbiased``, the variance that is
    kept is the one by which the batch was normalised.
    """
    x, wide = widened("batch_norm", x)
    if training and running_mean is None and running_var is None:
        return _narrowed(_by_batch(wide, weight, bias, eps, unbiased)[0], x)
    if running_mean is None or running_var is None:
        raise TypeError("batch_norm: running_mean and running_var may be None only together, and in training")
    if not training:
        running_mean, running_var = as_operand(running_mean), as_operand(running_var)
    elif not isinstance(running_mean, Tensor) or not isinstance(running_var, Tensor):
        raise TypeError("batch_norm: training writes running_mean and running_var, so they must be tensors")
    if x.ndim < 2 or not running_mean.shape == running_var.shape == x.shape[1:2]:
        raise ValueError(
            f"batch_norm: shape {x.shape} does not have the channels of statistics of shapes {running_mean.shape} and "
            f"{running_var.shape} on axis 1"
        )
    channels, trailing = x.shape[1:2], x.ndim - 2
    if not training:
        # Folded into one factor and one offset, which leaves two passes over x.
        factor = _scaled("batch_norm", 1 / sqrt(running_var + eps), weight, None, channels)
        offset = _scaled("batch_norm", -running_mean * factor, None, bias, channels)
        return _narrowed(_scaled("batch_norm", wide, factor, offset, channels, trailing), x)
    y, *news = _by_batch(wide, weight, bias, eps, unbiased)
    olds = [running_mean, running_var]
    blends = [momentum * old + (1 - momentum) * new.reshape(channels) for old, new in zip(olds, news, strict=True)]
    batch_assign(olds, [blend.astype(old.dtype, copy=False) for old, blend in zip(olds, blends, strict=True)])
    return _narrowed(y, x)


def _narrowed(y: Tensor, x: Tensor) -> Tensor:
    return y.astype(x.dtype, copy=False) if x.dtype.itemsize == 2 else y


def _by_layer(name: str, x: Tensor, last: int | Sequence[int], weight: Any, bias: Any, form: Form) -> Tensor:
    shape: tuple[int, ...] = as_shape(name, last)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"{name}: shape {x.shape} does not end in {shape}")
    rows = (*x.shape[: -len(shape)], 1, 1, math.prod(shape))
    return standardized(x, rows, *_checked(name, weight, bias, shape), form)[0]


def layer_norm(
    x: Any, normalized_shape: int | Sequence[int], weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Tensor:
    """Normalise each example over its last axes, which have ``normalized_shape``."""
    x, wide = widened("layer_norm", x)
    return _narrowed(_by_layer("layer_norm", wide, normalized_shape, weight, bias, Form(True, False, eps)), x)


def rms_norm(x: Any, normalized_shape: int | Sequence[int], weight: Any = None, eps: float | None = None) -> Tensor:
    """``x / sqrt(mean(x**2) + eps) * weight``, with the mean over the last axes, which have ``normalized_shape``.

    ``eps`` defaults to the machine epsilon of float64 for that dtype, and of float32 otherwise.

    >>> eager.ops.rms_norm(eager.array([1.0, -7.0]), 2)
    Tensor([ 0.2, -1.4])
    """
    x, wide = widened("rms_norm", x)
    eps = float(float_info(wide.dtype).eps) if eps is None else eps
    return _narrowed(_by_layer("rms_norm", wide, normalized_shape, weight, None, Form(False, False, eps)), x)


def group_norm(x: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Tensor:
    """Normalise each example of ``(batch, channels, ...)`` over each of ``num_groups`` runs of its channels.

    ``weight`` and ``bias`` have an entry for each channel.
    """
    (x, wide), groups = widened("group_norm", x), count("group_norm", "num_groups", num_groups, 1)
    if x.ndim < 2 or x.shape[1] % groups:
        raise ValueError(f"group_norm: shape {x.shape} does not have {groups} equal groups of channels on axis 1")
    rows = (len(x), 1, groups, math.prod(x.shape[1:]) // groups)
    y = standardized(wide, rows, None, None, Form(True, True, eps))[0]
    return _narrowed(_scaled("group_norm", y, weight, bias, x.shape[1:2], x.ndim - 2), x)
