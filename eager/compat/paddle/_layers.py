"""The layers of ``paddle.nn``. One without parameters is a row that names its function."""

import inspect
import math
from typing import Any

from eager.compat import _checks
from eager.compat._tables import ANY, Configured, also, by_name, class_of, settings_of
from eager.compat.paddle import _functional, _shapes
from eager.compat.paddle._calls import Function, operation, operations
from eager.compat.paddle._context import in_dynamic_mode
from eager.compat.paddle._layer import Layer, LayerList, ParameterList, Sequential
from eager.compat.paddle._parameters import Constant, Normal, ParamAttr
from eager.compat.paddle._promotion import integers

FUNCTIONAL = operations(_functional.FUNCTIONS)


class Linear(Layer):
    """``x @ weight + bias``, with a weight of shape ``(in_features, out_features)``."""

    def __init__(
        self, in_features: int, out_features: int, weight_attr: Any = None, bias_attr: Any = None, name: Any = None
    ) -> None:
        super().__init__()
        self.name = name
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Any) -> Any:
        return FUNCTIONAL["linear"](input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return f"in_features={self.weight.shape[0]}, out_features={self.weight.shape[1]}, dtype={self._dtype}"


class Embedding(Layer):
    """A row of ``weight`` for each integer, and zeros for ``padding_idx``."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        *,
        sparse: bool = False,
        weight_attr: Any = None,
        name: Any = None,
    ) -> None:
        super().__init__()
        _checks.integers("Embedding: num_embeddings and embedding_dim", (num_embeddings, embedding_dim), 1)
        self._padding_idx, self._sparse, self.name = padding_idx, sparse, name
        self.weight = self.create_parameter([num_embeddings, embedding_dim], weight_attr)
        if padding_idx is not None and in_dynamic_mode():
            self.weight[padding_idx] = 0

    def forward(self, x: Any) -> Any:
        return FUNCTIONAL["embedding"](x, self.weight, self._padding_idx, sparse=self._sparse)


def _filters(layer: Layer, rank: int, inputs: int, outputs: int, kernel_size: Any, groups: int) -> list[int]:
    name = type(layer).__name__
    _checks.integers(f"{name}: the channels and the groups", (inputs, outputs, groups), 1)
    if inputs % groups or outputs % groups:
        raise ValueError(f"{name}: {groups} groups do not divide {inputs} and {outputs} channels")
    return [outputs, inputs // groups, *_checks.integers(f"{name}: kernel_size", kernel_size, 1, rank)]


class Conv2D(Layer):
    """A convolution, with a weight of shape ``(out_channels, in_channels / groups, height, width)``."""

    _rank = 2

    @also(padding_mode="zeros", device=None, dtype=None)
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str | None = None,
    ) -> None:
        super().__init__()
        self._options = (stride, padding, dilation, groups, data_format)
        shape = _filters(self, self._rank, in_channels, out_channels, kernel_size, groups)
        initial = Normal(0.0, math.sqrt(2 / (groups * math.prod(shape[1:]))))
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=initial)
        self.bias = self.create_parameter([out_channels], bias and bias_attr, is_bias=True)

    def forward(self, x: Any) -> Any:
        return FUNCTIONAL[f"conv{self._rank}d"](x, self.weight, self.bias, *self._options)


class Conv1D(Conv2D):
    _rank = 1


class Conv3D(Conv2D):
    _rank = 3


class Conv2DTranspose(Layer):
    """The transpose of a ``Conv2D`` from ``out_channels`` to ``in_channels``, whose weight it has."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        self._options, self._data_format = (stride, padding, output_padding, dilation, groups), data_format
        self.weight = self.create_parameter(
            _filters(self, 2, out_channels, in_channels, kernel_size, groups), weight_attr
        )
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Any) -> Any:
        return FUNCTIONAL["conv2d_transpose"](x, self.weight, self.bias, *self._options, data_format=self._data_format)


class _Scaling(Layer):
    def _make(self, size: int, weight_attr: Any, bias_attr: Any) -> None:
        self.weight = self.create_parameter([size], weight_attr, default_initializer=Constant(1.0))
        self.bias = self.create_parameter([size], bias_attr, is_bias=True)


class LayerNorm(_Scaling):
    """Normalises each example over its last axes. Its parameters are flat."""

    def __init__(
        self,
        normalized_shape: Any,
        epsilon: float = 1e-5,
        *,
        weight_attr: Any = None,
        bias_attr: Any = None,
        name: Any = None,
    ) -> None:
        super().__init__()
        self._normalized_shape, self._epsilon, self.name = integers(normalized_shape), epsilon, name
        self._make(math.prod(self._normalized_shape), weight_attr, bias_attr)

    def forward(self, input: Any) -> Any:
        return FUNCTIONAL["layer_norm"](input, self._normalized_shape, self.weight, self.bias, self._epsilon)


class GroupNorm(_Scaling):
    """Normalises each example within each group of channels."""

    @also(affine=True, name=ANY)
    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        self._num_groups, self._epsilon, self._data_format = num_groups, epsilon, data_format
        self._make(num_channels, weight_attr, bias_attr)

    def forward(self, input: Any) -> Any:
        return FUNCTIONAL["group_norm"](
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )


class BatchNorm2D(_Scaling):
    """Normalises each channel. In training it uses the batch's statistics, and updates its running ones."""

    _ranks: tuple[int, ...] = (4,)

    @also(name=ANY)
    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
        use_global_stats: bool | None = None,
    ) -> None:
        super().__init__()
        self._momentum, self._epsilon, self._data_format = momentum, epsilon, data_format
        self._use_global_stats = use_global_stats
        self._make(num_features, weight_attr, bias_attr)
        self._mean, self._variance = (
            self.create_parameter([num_features], ParamAttr(initializer=Constant(start), trainable=False))
            for start in (0, 1)
        )

    def forward(self, input: Any) -> Any:
        if input.ndim not in self._ranks:
            raise ValueError(f"{type(self).__name__}: expected a rank in {self._ranks}, not shape {list(input.shape)}")
        options = (self.training, self._momentum, self._epsilon, self._data_format, self._use_global_stats)
        return FUNCTIONAL["batch_norm"](input, self._mean, self._variance, self.weight, self.bias, *options)


class BatchNorm1D(BatchNorm2D):
    _ranks = (2, 3)


class BatchNorm3D(BatchNorm2D):
    _ranks = (5,)


class Identity(Layer):
    """Gives its input."""

    def forward(self, input: Any) -> Any:
        return input


class _Fixed(Layer, Configured):
    _trains = False  # its function takes `training`

    def __init__(self, *args: Any, name: str | None = None, **kwargs: Any) -> None:
        Layer.__init__(self)
        if len(args) == len(self._shown) + 1 and isinstance(args[-1], (str, type(None))):
            args, name = args[:-1], args[-1]
        self.name = name
        Configured.__init__(self, *args, **kwargs)

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._run(*inputs, **kwargs, **({"training": self.training} if self._trains else {}))


def _layer_of(name: str, function: Function, inputs: int = 1) -> Any:
    """A Layer that is built with the arguments of ``function`` after its ``inputs``."""
    made = class_of(name, function, _Fixed, settings=settings_of(function, inputs, ("training", "dtype")))
    made._trains = "training" in inspect.signature(function).parameters
    return made


_ROWS = {
    "ReLU": "relu",
    "ReLU6": "relu6",
    "LeakyReLU": "leaky_relu",
    "ELU": "elu",
    "GELU": "gelu",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "LogSigmoid": "log_sigmoid",
    "Silu": "silu",
    "Swish": "swish",
    "Softplus": "softplus",
    "Hardtanh": "hardtanh",
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
    "LocalResponseNorm": "local_response_norm",
    "MaxPool2D": "max_pool2d",
    "AvgPool2D": "avg_pool2d",
    "AdaptiveAvgPool2D": "adaptive_avg_pool2d",
    "Upsample": "interpolate",
    "Hardswish": "hardswish",
    "Mish": "mish",
    "Softsign": "softsign",
    "SELU": "selu",
}
_LOSSES = {
    "MSELoss": "mse_loss",
    "L1Loss": "l1_loss",
    "BCELoss": "binary_cross_entropy",
    "KLDivLoss": "kl_div",
    "SmoothL1Loss": "smooth_l1_loss",
    "NLLLoss": "nll_loss",
    "CrossEntropyLoss": "cross_entropy",
    "BCEWithLogitsLoss": "binary_cross_entropy_with_logits",
}
# These layers have other orders or defaults than their functions.
_dropout = operation(
    "dropout",
    lambda x, p=0.5, inplace=False, axis=None, mode="upscale_in_train", training=True: _functional.dropout(
        x, p, axis, training, inplace, mode
    ),
)
_flatten = operation("flatten", lambda x, start_axis=1, stop_axis=-1: _shapes.flatten(x, start_axis, stop_axis))

LAYERS: dict[str, Any] = {
    **by_name(Layer, LayerList, ParameterList, Sequential, Identity, Linear, Embedding, LayerNorm, GroupNorm),
    **by_name(Conv1D, Conv2D, Conv3D, Conv2DTranspose, BatchNorm1D, BatchNorm2D, BatchNorm3D),
    **{name: _layer_of(name, FUNCTIONAL[function]) for name, function in _ROWS.items()},
    **{name: _layer_of(name, FUNCTIONAL[function], 2) for name, function in _LOSSES.items()},
    "Dropout": _layer_of("Dropout", _dropout),
    "Flatten": _layer_of("Flatten", _flatten),
}
