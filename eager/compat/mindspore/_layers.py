"""The layers that hold Parameters or depend on training, with MindSpore's arguments and defaults."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

import eager
from eager.compat._bridge import unsupported
from eager.compat._checks import axis_index, flag, fraction, integer, integers, real
from eager.compat._tables import also, by_name
from eager.compat.mindspore import _initializers, _ops
from eager.compat.mindspore._cell import Cell
from eager.compat.mindspore._conventions import as_dtype, function, promoted, snapshot, writable
from eager.compat.mindspore._initializers import initializer
from eager.compat.mindspore._ops_arguments import ranked
from eager.compat.mindspore._parameter import Parameter
from eager.compat.mindspore._stateless import get_activation


def _flag(layer: Cell, name: str, value: Any) -> bool:
    return flag(f"{layer.cls_name}: {name}", value)


def _channels_last(layer: Cell, data_format: str) -> bool:
    if data_format not in ("NCHW", "NHWC"):
        raise ValueError(f'{layer.cls_name}: data_format must be "NCHW" or "NHWC", not {data_format!r}')
    return data_format == "NHWC"


def _started(init: Any, shape: tuple[int, ...], weight_shape: tuple[int, ...], dtype: Any) -> Parameter:
    default = _initializers.CLASSES["Uniform"](1 / math.sqrt(math.prod(weight_shape[1:])))
    return Parameter(initializer(default if init is None else init, shape, dtype))


class _Affine(Cell):
    def _make(self, shape: tuple[int, ...], weight_init: Any, bias_init: Any, has_bias: bool, dtype: Any) -> None:
        self.has_bias = _flag(self, "has_bias", has_bias)
        self.weight = _started(weight_init, shape, shape, dtype)
        self.bias = _started(bias_init, shape[:1], shape, dtype) if has_bias else None


_dense = function(lambda x, weight, bias: eager.ops.dense(*promoted(x, weight, bias)), is_product=True)


class Dense(_Affine):
    """``activation(x @ weight.T + bias)``. Both Parameters start uniform within ``1 / sqrt(in_channels)``."""

    _shown = ("in_channels", "out_channels", "has_bias")

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        weight_init: Any = None,
        bias_init: Any = None,
        has_bias: bool = True,
        activation: Any = None,
        dtype: Any = np.float32,
    ) -> None:
        self.in_channels = integer("Dense: in_channels", in_channels, 1)
        self.out_channels = integer("Dense: out_channels", out_channels, 1)
        self._make((self.out_channels, self.in_channels), weight_init, bias_init, has_bias, dtype)
        self.activation = get_activation(activation) if isinstance(activation, str) else activation
        if self.activation is not None and not callable(self.activation):
            raise TypeError(f"Dense: activation must be None, a name, a Cell or a Primitive, not {activation!r}")

    def construct(self, x: Any) -> Any:
        y = _dense(x, self.weight, self.bias)
        return y if self.activation is None else self.activation(y)


class _Convolution(_Affine):
    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "pad_mode", "padding", "group", "has_bias")

    def _set_up(self, rank: int, in_channels: int, out_channels: int, *window: Any) -> None:
        name, (kernel_size, stride, self.pad_mode, self.padding, dilation, group) = self.cls_name, window
        self.in_channels, self.out_channels, self.group = integers(
            f"{name}: a count", (in_channels, out_channels, group), 1
        )
        self.kernel_size, self.stride, self.dilation = (
            integers(f"{name}: kernel_size, stride and dilation", each, 1, rank)
            for each in (kernel_size, stride, dilation)
        )
        if in_channels % group or out_channels % group:
            raise ValueError(f"{name}: {group} groups do not divide {in_channels} and {out_channels} channels")
        if self.pad_mode not in ("same", "valid", "pad") or (self.pad_mode != "pad" and np.any(self.padding)):
            raise ValueError(f'{name}: pad_mode must be "same", "valid" or "pad", and only "pad" takes a padding')


class Conv2d(_Convolution):
    """Convolution of images. By default it has no bias, and pads so that a stride of 1 keeps their size."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        data_format: str = "NCHW",
        dtype: Any = np.float32,
    ) -> None:
        self._set_up(2, in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group)
        self.data_format = data_format
        self.conv2d = _ops.CLASSES["Conv2D"](
            out_channels, self.kernel_size, 1, pad_mode, padding, self.stride, self.dilation, group, data_format
        )
        depth, last = in_channels // group, _channels_last(self, data_format)
        shape = (out_channels, *self.kernel_size, depth) if last else (out_channels, depth, *self.kernel_size)
        self._make(shape, weight_init, bias_init, has_bias, dtype)

    def _convolved(self, x: Any) -> Any:
        return self.conv2d(x, self.weight)

    def construct(self, x: Any) -> Any:
        y = self._convolved(x)
        if self.bias is None:
            return y
        return y + (self.bias if self.data_format == "NHWC" else self.bias.reshape(-1, 1, 1))


class Conv1d(Conv2d):
    """Convolution of ``(batch, channels, length)``. Its weight is ``(out, in / group, 1, kernel_size)``."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        pad_mode: str = "same",
        padding: int = 0,
        dilation: int = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: Any = np.float32,
    ) -> None:
        if isinstance(weight_init, eager.Tensor) and weight_init.ndim == 3:
            weight_init = weight_init[:, :, None]
        window = (1, kernel_size), (1, stride), pad_mode, (0, 0, padding, padding), (1, dilation)
        super().__init__(in_channels, out_channels, *window, group, has_bias, weight_init, bias_init, dtype=dtype)

    def construct(self, x: Any) -> Any:
        if x.ndim != 3:
            raise ValueError(f"Conv1d: x must have shape (batch, channels, length), not {x.shape}")
        return super().construct(x[:, :, None]).squeeze(2)


class Conv2dTranspose(Conv2d):
    """The transpose of a ``Conv2d`` from ``out_channels`` to ``in_channels``, whose weight it has."""

    output_padding: tuple[int, ...] = (0, 0)

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        dtype: Any = np.float32,
    ) -> None:
        self.output_padding = integers("Conv2dTranspose: output_padding", output_padding, 0, 2)
        window = kernel_size, stride, pad_mode, padding, dilation, group
        super().__init__(out_channels, in_channels, *window, False, weight_init, dtype=dtype)
        limits = np.maximum(self.stride, self.dilation) if pad_mode == "pad" else 1
        if np.greater_equal(self.output_padding, limits).any():
            raise ValueError('Conv2dTranspose: output_padding needs pad_mode="pad", and a greater stride or dilation')
        self.in_channels, self.out_channels, self.has_bias = (
            in_channels,
            out_channels,
            _flag(self, "has_bias", has_bias),
        )
        if has_bias:
            self.bias = _started(bias_init, (out_channels,), self.weight.shape, dtype)
        self.conv2d = _ops.CLASSES["Conv2DTranspose"](**self.conv2d.attrs)

    def _convolved(self, x: Any) -> Any:
        pads = np.broadcast_to(self.padding, 4).reshape(2, 2).sum(1).tolist()
        lengths = []
        for n, size, step, spacing, pad in zip(
            ranked(self.cls_name, x, 4).shape[2:], self.kernel_size, self.stride, self.dilation, pads, strict=True
        ):
            overhang = spacing * (size - 1) + 1 - step
            lengths.append(n * step + {"same": 0, "valid": max(overhang, 0), "pad": overhang - pad}[self.pad_mode])
        return self.conv2d(x, self.weight, (len(x), self.out_channels, *lengths))

    def construct(self, x: Any) -> Any:
        # MindSpore appends zeros, after the bias, where PyTorch lets the kernel reach further.
        y, (below, right) = super().construct(x), self.output_padding
        return _ops.FUNCTIONS["pad"](y, (0, right, 0, below)) if below or right else y


class Conv3d(_Convolution):
    """``Conv2d`` for volumes. ``padding`` is one amount, or one for each of the six sides."""

    @also(data_format="NCDHW")
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        pad_mode: str = "same",
        padding: Any = 0,
        dilation: Any = 1,
        group: int = 1,
        has_bias: bool = False,
        weight_init: Any = None,
        bias_init: Any = None,
        *,
        dtype: Any = np.float32,
    ) -> None:
        self._set_up(3, in_channels, out_channels, kernel_size, stride, pad_mode, padding, dilation, group)
        self._make((out_channels, in_channels // group, *self.kernel_size), weight_init, bias_init, has_bias, dtype)

    def construct(self, x: Any) -> Any:
        window = self.stride, self.pad_mode, self.padding, self.dilation, self.group
        return _ops.FUNCTIONS["conv3d"](x, self.weight, self.bias, *window)


@function
def _batch_norm(x: Any, mean: Any, variance: Any, gamma: Any, beta: Any, *options: Any) -> Any:
    statistics = mean.copy(), variance.copy()
    return eager.ops.batch_norm(x, *statistics, gamma, beta, *options), statistics


class BatchNorm2d(Cell):
    """Normalises each channel. In training it uses the batch's statistics, and updates its moving ones."""

    _shown = ("num_features", "eps", "momentum")
    _ranks: tuple[int, ...] = (4,)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.9,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        moving_mean_init: Any = "zeros",
        moving_var_init: Any = "ones",
        use_batch_statistics: bool | None = None,
        data_format: str = "NCHW",
        dtype: Any = np.float32,
    ) -> None:
        self.num_features = integer(f"{self.cls_name}: num_features", num_features, 1)
        self.eps, self.momentum = real(f"{self.cls_name}: eps", eps), fraction(f"{self.cls_name}: momentum", momentum)
        if use_batch_statistics is not None:
            _flag(self, "use_batch_statistics", use_batch_statistics)
        self.use_batch_statistics, self._last = use_batch_statistics, _channels_last(self, data_format)
        self.moving_mean = Parameter(initializer(moving_mean_init, num_features, dtype), requires_grad=False)
        self.moving_variance = Parameter(initializer(moving_var_init, num_features, dtype), requires_grad=False)
        self.gamma = Parameter(initializer(gamma_init, num_features, dtype), requires_grad=affine)
        self.beta = Parameter(initializer(beta_init, num_features, dtype), requires_grad=affine)

    def construct(self, x: Any) -> Any:
        if x.ndim not in self._ranks:
            raise ValueError(f"{self.cls_name}: x must have a rank in {self._ranks}, unlike shape {x.shape}")
        training = self.training if self.use_batch_statistics is None else self.use_batch_statistics
        moving = self.moving_mean, self.moving_variance
        x = x.swapaxes(1, -1) if self._last else x
        y, updated = _batch_norm(x, *map(snapshot, moving), self.gamma, self.beta, training, self.momentum, self.eps)
        if training:
            eager.ops.batch_assign(list(map(writable, moving)), updated)
        return y.swapaxes(1, -1) if self._last else y


class BatchNorm1d(BatchNorm2d):
    """``BatchNorm2d`` for ``(batch, channels)`` and ``(batch, channels, length)``."""

    _ranks = (2, 3)


class BatchNorm3d(BatchNorm2d):
    """``BatchNorm2d`` for volumes. Its Parameters are named as in MindSpore, where a child ``bn2d`` holds them."""

    _ranks = (5,)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.update_parameters_name()

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        return ((f"bn2d.{name}", item) for name, item in super()._attributes())


_standardized = function(eager.ops.layer_norm)


class LayerNorm(Cell):
    """Normalises the axes from ``begin_norm_axis`` on, then scales and shifts those from ``begin_params_axis``."""

    _shown = ("normalized_shape", "begin_norm_axis", "begin_params_axis", "epsilon")

    def __init__(
        self,
        normalized_shape: Any,
        begin_norm_axis: int = -1,
        begin_params_axis: int = -1,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        epsilon: float = 1e-7,
        dtype: Any = np.float32,
    ) -> None:
        if not isinstance(normalized_shape, (tuple, list)):
            raise TypeError(f"LayerNorm: normalized_shape must be a tuple or a list, not {normalized_shape!r}")
        self.normalized_shape, self.epsilon = tuple(normalized_shape), real("LayerNorm: epsilon", epsilon)
        self.begin_norm_axis, self.begin_params_axis = begin_norm_axis, begin_params_axis
        self.gamma = Parameter(initializer(gamma_init, normalized_shape, dtype))
        self.beta = Parameter(initializer(beta_init, normalized_shape, dtype))

    def construct(self, x: Any) -> Any:
        first, scaled = (axis_index("LayerNorm", k, x.ndim) for k in (self.begin_norm_axis, self.begin_params_axis))
        if x.shape[scaled:] != self.normalized_shape:
            raise ValueError(f"LayerNorm: shape {x.shape} is not {self.normalized_shape} from axis {scaled} on")
        return (_standardized(x, x.shape[first:], eps=self.epsilon) * self.gamma + self.beta).astype(x.dtype)


class GroupNorm(Cell):
    """Normalises each example within each group of channels, then scales and shifts each channel."""

    _shown = ("num_groups", "num_channels", "eps")

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        gamma_init: Any = "ones",
        beta_init: Any = "zeros",
        dtype: Any = np.float32,
    ) -> None:
        self.num_groups = integer("GroupNorm: num_groups", num_groups, 1)
        self.num_channels, self.eps = integer("GroupNorm: num_channels", num_channels, 1), real("GroupNorm: eps", eps)
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_groups} groups do not divide {num_channels} channels")
        self.gamma = Parameter(initializer(gamma_init, num_channels, dtype), requires_grad=affine)
        self.beta = Parameter(initializer(beta_init, num_channels, dtype), requires_grad=affine)

    def construct(self, x: Any) -> Any:
        if x.shape[1:2] != (self.num_channels,):
            raise ValueError(f"GroupNorm: shape {x.shape} does not have {self.num_channels} channels on axis 1")
        return _ops.FUNCTIONS["group_norm"](x, self.num_groups, self.gamma, self.beta, self.eps)


_dropout = function(eager.ops.dropout)


class Dropout(Cell):
    """In training, keeps each element with probability ``keep_prob``, or zeroes it with probability ``p`` if given."""

    _shown = ("keep_prob", "p")

    def __init__(self, keep_prob: float = 0.5, p: float | None = None, dtype: Any = np.float32) -> None:
        as_dtype(dtype)  # the result has the input's, in MindSpore too
        self.keep_prob, self.p = fraction("Dropout: keep_prob", keep_prob), p
        if self._dropped() == 1:
            raise ValueError("Dropout: keep_prob must be above 0, and p below 1")

    def _dropped(self) -> float:
        return 1 - self.keep_prob if self.p is None else fraction("Dropout: p", self.p)

    def construct(self, x: Any) -> Any:
        return _dropout(x, self._dropped(), self.training)


class Dropout2d(Cell):
    """In training, zeroes each channel with probability ``p``."""

    _shown = ("p",)
    _function = "dropout2d"

    def __init__(self, p: float = 0.5) -> None:
        self.p = fraction(f"{self.cls_name}: p", p)

    def construct(self, x: Any) -> Any:
        return _ops.FUNCTIONS[self._function](x, self.p, self.training)


class Dropout3d(Dropout2d):
    """``Dropout2d`` for volumes."""

    _function = "dropout3d"


class PReLU(Cell):
    """A leaky ReLU whose slope ``w``, one for each channel, is trained."""

    def __init__(self, channel: int = 1, w: Any = 0.25, dtype: Any = np.float32) -> None:
        values = np.array(w) if isinstance(w, list) else w
        self.w = Parameter(initializer(values, integer("PReLU: channel", channel, 1), dtype).astype(dtype))

    def construct(self, x: Any) -> Any:
        return _ops.FUNCTIONS["prelu"](x, self.w.astype(x.dtype))


_embedding = function(eager.ops.embedding)


class Embedding(Cell):
    """Looks up rows of ``embedding_table``, whose row ``padding_idx`` starts as zeros."""

    _shown = ("vocab_size", "embedding_size", "padding_idx")

    def __init__(
        self,
        vocab_size: int,
        embedding_size: int,
        use_one_hot: bool = False,  # a way to compute the same rows
        embedding_table: Any = "normal",
        dtype: Any = np.float32,
        padding_idx: int | None = None,
    ) -> None:
        self.vocab_size = integer("Embedding: vocab_size", vocab_size, 1)
        self.embedding_size = integer("Embedding: embedding_size", embedding_size, 1)
        self.use_one_hot, self.padding_idx = _flag(self, "use_one_hot", use_one_hot), padding_idx
        self.embedding_table = Parameter(initializer(embedding_table, (vocab_size, embedding_size), dtype))
        if padding_idx is not None:
            if not 0 <= padding_idx < vocab_size:
                raise ValueError(f"Embedding: padding_idx must be from 0 to {vocab_size - 1}, not {padding_idx}")
            self.embedding_table[padding_idx] = 0

    def construct(self, ids: Any) -> Any:
        return _embedding(ids, self.embedding_table)


class _Pool(Cell):
    _shown = ("kernel_size", "stride", "pad_mode", "padding")

    def _prepare(self, kind: str, window: tuple[Any, Any, str, Any], data_format: str, **unusual: bool) -> None:
        self.kernel_size, self.stride, self.pad_mode, self.padding = window
        for name in (name for name, asked in unusual.items() if asked):
            unsupported(f"{self.cls_name} with {name}")
        mode = str(self.pad_mode).lower()
        if mode not in ("same", "valid", "pad") or (mode != "pad" and np.any(self.padding)):
            raise ValueError(f'{self.cls_name}: pad_mode is "same", "valid" or "pad", and only "pad" takes a padding')
        if mode == "pad" and _channels_last(self, data_format):
            unsupported(f'{self.cls_name} with pad_mode="pad" in NHWC')
        self._kind, self._in_line = kind, isinstance(self, (MaxPool1d, AvgPool1d))
        size, step = ((1, each) if self._in_line else each for each in (self.kernel_size, self.stride))
        self._window = size, step, (0, self.padding) if self._in_line else self.padding
        self._pool = None if mode == "pad" else _ops.CLASSES[f"{kind.title()}Pool"](size, step, mode, data_format)

    def construct(self, x: Any) -> Any:
        if x.ndim not in ((2, 3) if self._in_line else (3, 4)):
            raise ValueError(f"{self.cls_name}: x cannot have shape {x.shape}")
        images = x[..., None, :] if self._in_line else x
        if self._pool is None:
            y = function(getattr(eager.ops, f"{self._kind}_pool2d"))(images, *self._window)
        else:
            y = self._pool(images) if images.ndim == 4 else self._pool(images[None]).squeeze(0)
        return y.squeeze(-2) if self._in_line else y


class MaxPool2d(_Pool):
    """Each window's maximum. The stride is 1 unless given."""

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        dilation: Any = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        data_format: str = "NCHW",
    ) -> None:
        unusual = {"dilation": np.max(dilation) != 1, "return_indices": return_indices, "ceil_mode": ceil_mode}
        self._prepare("max", (kernel_size, stride, pad_mode, padding), data_format, **unusual)


class AvgPool2d(_Pool):
    """Each window's mean. The padding of ``"pad"`` counts as zeros, and that of ``"same"`` does not count."""

    def __init__(
        self,
        kernel_size: Any = 1,
        stride: Any = 1,
        pad_mode: str = "valid",
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        data_format: str = "NCHW",
    ) -> None:
        unusual = {"ceil_mode": ceil_mode, "divisor_override": divisor_override is not None}
        unusual["count_include_pad=False"] = not count_include_pad and bool(np.any(padding))
        self._prepare("avg", (kernel_size, stride, pad_mode, padding), data_format, **unusual)


class MaxPool1d(MaxPool2d):
    """``MaxPool2d`` along the last axis of ``(batch, channels, length)``."""


class AvgPool1d(AvgPool2d):
    """``AvgPool2d`` along the last axis of ``(batch, channels, length)``."""


NAMES = {
    **by_name(Dense, Conv1d, Conv2d, Conv3d, Conv2dTranspose, Embedding, PReLU, Dropout, Dropout2d, Dropout3d),
    **by_name(BatchNorm1d, BatchNorm2d, BatchNorm3d, LayerNorm, GroupNorm, MaxPool1d, MaxPool2d, AvgPool1d, AvgPool2d),
}
