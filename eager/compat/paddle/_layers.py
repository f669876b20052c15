"""The layers of ``paddle.nn``. One without parameters is a row that names its function."""

import inspect
import math
from typing import Any

from eager.compat._bridge import unsupported
from eager.compat.paddle import _functional, _shapes
from eager.compat.paddle._calls import Function, operation, operations
from eager.compat.paddle._context import in_dynamic_mode
from eager.compat.paddle._layer import Layer, LayerList, ParameterList, Sequential
from eager.compat.paddle._parameters import Constant, Normal
from eager.compat.paddle._promotion import integers

FUNCTIONAL = operations(_functional.FUNCTIONS)


def _positive(layer: str, **lengths: Any) -> None:
    for name, length in lengths.items():
        if min(integers(length), default=0) < 1:
            raise ValueError(f"{layer}: {name} must be positive, not {length}")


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
        _positive("Embedding", num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        self._padding_idx, self._sparse, self.name = padding_idx, sparse, name
        self.weight = self.create_parameter([num_embeddings, embedding_dim], weight_attr)
        if padding_idx is not None and in_dynamic_mode():
            self.weight[padding_idx] = 0

    def forward(self, x: Any) -> Any:
        return FUNCTIONAL["embedding"](x, self.weight, self._padding_idx, sparse=self._sparse)


class LayerNorm(Layer):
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
        size = math.prod(self._normalized_shape)
        self.weight = self.create_parameter([size], weight_attr, default_initializer=Constant(1.0))
        self.bias = self.create_parameter([size], bias_attr, is_bias=True)

    def forward(self, input: Any) -> Any:
        return FUNCTIONAL["layer_norm"](input, self._normalized_shape, self.weight, self.bias, self._epsilon)


class Conv2D(Layer):
    """A convolution, with a weight of shape ``(out_channels, in_channels / groups, height, width)``."""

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
        padding_mode: str = "zeros",
        weight_attr: Any = None,
        bias_attr: Any = None,
        data_format: str = "NCHW",
    ) -> None:
        super().__init__()
        if padding_mode != "zeros":
            unsupported(f"paddle.nn.Conv2D with padding_mode={padding_mode!r}")
        _positive("Conv2D", in_channels=in_channels, out_channels=out_channels, kernel_size=kernel_size, groups=groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"Conv2D: {groups} groups do not divide {in_channels} and {out_channels} channels")
        self._options = (stride, padding, dilation, groups, data_format)
        kernel = (kernel_size,) * 2 if isinstance(kernel_size, int) else integers(kernel_size)
        initial = Normal(0.0, math.sqrt(2 / (in_channels * math.prod(kernel))))
        shape = [out_channels, in_channels // groups, *kernel]
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=initial)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Any) -> Any:
        return FUNCTIONAL["conv2d"](x, self.weight, self.bias, *self._options)


class Identity(Layer):
    """Gives its input."""

    def forward(self, input: Any) -> Any:
        return input


def _layer_of(name: str, function: Function, inputs: int = 1) -> type[Layer]:
    """A Layer that is built with the arguments of ``function`` after its ``inputs``."""
    parameters = list(inspect.signature(function).parameters.values())[inputs:]
    trains = any(each.name == "training" for each in parameters)
    signature = inspect.Signature([each for each in parameters if each.name not in ("training", "dtype")])

    def __init__(self: Any, *args: Any, name: str | None = None, **kwargs: Any) -> None:
        Layer.__init__(self)
        if len(args) == len(signature.parameters) + 1 and isinstance(args[-1], (str, type(None))):
            args, name = args[:-1], args[-1]
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}{signature}: {error}") from None
        bound.apply_defaults()
        vars(self).update(bound.arguments, name=name)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        options = {key: getattr(self, key) for key in signature.parameters}
        return function(*args, **kwargs, **options, **({"training": self.training} if trains else {}))

    members = {"__init__": __init__, "forward": forward, "_shown": tuple(signature.parameters)}
    return type(name, (Layer,), {**members, "__doc__": f"``{function.__name__}`` as a Layer."})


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
}
_LOSSES = {
    "MSELoss": "mse_loss",
    "L1Loss": "l1_loss",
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
_WRITTEN = (Layer, LayerList, ParameterList, Sequential, Linear, Embedding, LayerNorm, Conv2D, Identity)

LAYERS: dict[str, type[Layer]] = {
    **{each.__name__: each for each in _WRITTEN},
    **{name: _layer_of(name, FUNCTIONAL[function]) for name, function in _ROWS.items()},
    **{name: _layer_of(name, FUNCTIONAL[function], 2) for name, function in _LOSSES.items()},
    "Dropout": _layer_of("Dropout", _dropout),
    "Flatten": _layer_of("Flatten", _flatten),
}
for _each in LAYERS.values():
    _each.__module__ = Layer.__module__  # where a pickle finds it
