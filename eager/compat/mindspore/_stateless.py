"""The layers and losses that are an operator with fixed settings.

A row is a function whose keyword-only parameters are the arguments of its Cell's constructor, in order.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

import eager
from eager.compat._checks import is_integer
from eager.compat._spellings import reduced
from eager.compat._tables import Configured, class_of
from eager.compat.mindspore import _ops
from eager.compat.mindspore._cell import Cell
from eager.compat.mindspore._conventions import common_dtype, function, promoted
from eager.compat.mindspore._ops_arguments import ranked
from eager.compat.mindspore._ops_losses import dense_cross_entropy
from eager.compat.mindspore._tensor import Tensor

_F, _P = _ops.FUNCTIONS, _ops.CLASSES
REDUCTIONS = ("mean", "sum", "none")


def _check_reduction(name: str, reduction: Any) -> None:
    if reduction not in REDUCTIONS and (name, reduction) != ("KLDivLoss", "batchmean"):
        raise ValueError(f"{name}: reduction must be one of {REDUCTIONS}, not {reduction!r}")


class LossBase(Cell):
    """The base of the losses. ``get_loss`` applies the ``reduction``."""

    def __init__(self, reduction: str | None = "mean") -> None:
        self.reduction = "none" if reduction is None else reduction
        _check_reduction(self.cls_name, self.reduction)

    def get_loss(self, x: Any, weights: Any = 1.0) -> Any:
        """``x`` times ``weights``, reduced."""
        return reduced(self.cls_name, x * weights, self.reduction)


class _Fixed(Cell, Configured):
    construct = Configured._run

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        Configured.__init__(self, *args, **kwargs)
        name, options = self.cls_name, self._options()
        if "reduction" in options:
            _check_reduction(name, options["reduction"])
        if name in _P and set(options) == set(_P[name].row.attributes):
            _P[name](**options)  # its checks


def _of_operator(name: str) -> Callable[..., Any]:
    return lambda x: _P[name]()(x)


_ACTIVATIONS: dict[str, Any] = {
    **{name: _of_operator(name) for name in "ReLU ReLU6 Tanh Sigmoid HSwish HSigmoid Mish SeLU Softsign".split()},
    "Softplus": lambda x: function(eager.ops.softplus)(x),
    "SiLU": lambda x: function(eager.ops.silu)(x),
    "LogSigmoid": lambda x: _F["logsigmoid"](x),
    "Tanhshrink": lambda x: _F["tanhshrink"](x),
    "Softmin": lambda x, *, axis=-1: _F["softmin"](x, axis),
    "Softmax2d": lambda x: _F["softmax"](ranked("Softmax2d", x, 3, 4), -3),
    "GLU": lambda x, *, axis=-1: _F["glu"](x, axis),
    "Threshold": lambda x, *, threshold, value: _F["threshold"](x, threshold, value),
    "FastGelu": _of_operator("FastGeLU"),
    "LeakyReLU": lambda x, *, alpha=0.2: function(eager.ops.leaky_relu)(x, alpha).astype(x.dtype),
    "ELU": lambda x, *, alpha=1.0: function(eager.ops.elu)(x, alpha),
    "CELU": lambda x, *, alpha=1.0: _P["CeLU"](alpha)(x),
    "GELU": lambda x, *, approximate=True: function(eager.ops.gelu)(x, approximate),
    "Softmax": lambda x, *, axis=-1: _P["Softmax"](axis)(x),
    "LogSoftmax": lambda x, *, axis=-1: _P["LogSoftmax"](axis)(x),
    "Hardtanh": lambda x, *, min_val=-1.0, max_val=1.0: _F["hardtanh"](x, min_val, max_val),
    "HShrink": lambda x, *, lambd=0.5: _P["HShrink"](lambd)(x),
    "SoftShrink": lambda x, *, lambd=0.5: _P["SoftShrink"](lambd)(x),
}


def _padding(mode: str, rank: int) -> Callable[..., Any]:
    return lambda x, *, padding: _F["pad"](x, (padding,) * (2 * rank) if isinstance(padding, int) else padding, mode)


def _upsample(
    x: Any,
    *,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Any:
    return _F["interpolate"](x, size, scale_factor, mode, align_corners, recompute_scale_factor)


_LAYERS: dict[str, Callable[..., Any]] = {
    **_ACTIVATIONS,
    **{
        f"{kind}Pad{rank}d": _padding(mode, rank)
        for kind, mode in [("Reflection", "reflect"), ("Replication", "replicate"), ("Zero", "constant")]
        for rank in (1, 2, 3)
    },
    "AdaptiveAvgPool1d": lambda x, *, output_size: _F["adaptive_avg_pool1d"](x, output_size),
    "AdaptiveMaxPool1d": lambda x, *, output_size: _F["adaptive_max_pool1d"](x, output_size),
    "AdaptiveAvgPool2d": lambda x, *, output_size: _F["adaptive_avg_pool2d"](x, output_size),
    "AdaptiveMaxPool2d": lambda x, *, output_size, return_indices=False: _F["adaptive_max_pool2d"](
        x, output_size, return_indices
    ),
    "PixelShuffle": lambda x, *, upscale_factor: _F["pixel_shuffle"](x, upscale_factor),
    "PixelUnshuffle": lambda x, *, downscale_factor: _F["pixel_unshuffle"](x, downscale_factor),
    "MatMul": lambda x1, x2, *, transpose_x1=False, transpose_x2=False: _F["matmul"](
        x1.mT if transpose_x1 and x1.ndim > 1 else x1, x2.mT if transpose_x2 and x2.ndim > 1 else x2
    ),
    "Norm": lambda x, *, axis=(), keep_dims=False: _P["EuclideanNorm"](keep_dims)(x, None if axis == () else axis),
    "Roll": lambda x, *, shift, axis: _P["Roll"](shift, axis)(x),
    "Identity": lambda x: x,
    "Upsample": _upsample,
    "Flatten": lambda x, *, start_dim=1, end_dim=-1: (
        x.reshape(-1, 1) if x.ndim == 1 and start_dim == 1 else x.flatten(start_dim=start_dim, end_dim=end_dim)
    ),
    "LRN": lambda x, *, depth_radius=5, bias=1.0, alpha=1.0, beta=0.5, norm_region="ACROSS_CHANNELS": _P["LRN"](
        depth_radius, bias, alpha, beta, norm_region
    )(x),
    "OneHot": lambda indices, *, axis=-1, depth=1, on_value=1.0, off_value=0.0, dtype=np.float32: _P["OneHot"](axis)(
        indices, depth, Tensor(on_value, dtype), Tensor(off_value, dtype)
    ),
    "Pad": lambda x, *, paddings, mode="CONSTANT": (
        _P["Pad"](paddings)(x) if mode == "CONSTANT" else _P["MirrorPad"](mode)(x, Tensor(paddings))
    ),
}


def _paired(loss: Callable[..., Any]) -> Callable[..., Any]:
    """``loss`` on operands that are promoted and broadcast, as MindSpore's are."""

    def paired(x: Any, target: Any, *options: Any) -> Any:
        operands = promoted(x, target)
        return loss(*eager.broadcast_arrays(*[eager.asarray(a, common_dtype(*operands)) for a in operands]), *options)

    return function(paired)


@function
def _softmax_cross_entropy(logits: Any, labels: Any, *, sparse: bool = False, reduction: str = "none") -> Any:
    if logits.ndim != 2 or (sparse and not is_integer(labels.dtype)):
        raise (ValueError if logits.ndim != 2 else TypeError)(
            "SoftmaxCrossEntropyWithLogits: logits must have shape (batch, classes), and sparse labels be integers"
        )
    if sparse:
        return eager.ops.cross_entropy(logits, labels, reduction, ignore_index=None)
    return reduced("SoftmaxCrossEntropyWithLogits", dense_cross_entropy(logits, labels.astype(logits.dtype)), reduction)


def _cross_entropy(
    logits: Any,
    labels: Any,
    *,
    weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    return _F["cross_entropy"](logits, labels, weight, ignore_index, reduction, label_smoothing)


_mse, _l1, _smooth_l1 = _paired(eager.ops.mse_loss), _paired(eager.ops.l1_loss), _paired(eager.ops.smooth_l1_loss)
_rmse = _paired(lambda x, target: eager.linalg.vector_norm((x - target) / x.size**0.5))

_LOSSES: dict[str, Callable[..., Any]] = {
    "MSELoss": lambda logits, labels, *, reduction="mean": _mse(logits, labels, reduction),
    "RMSELoss": lambda logits, label: _rmse(logits, label),
    "L1Loss": lambda logits, labels, *, reduction="mean": _l1(logits, labels, reduction),
    "MAELoss": lambda logits, label, *, reduction="mean": _l1(logits, label, reduction),
    "SmoothL1Loss": lambda logits, labels, *, beta=1.0, reduction="none": _smooth_l1(logits, labels, beta, reduction),
    "SoftmaxCrossEntropyWithLogits": _softmax_cross_entropy,
    "HuberLoss": lambda logits, labels, *, reduction="mean", delta=1.0: _F["huber_loss"](
        logits, labels, reduction, delta
    ),
    "KLDivLoss": lambda logits, labels, *, reduction="mean": _F["kl_div"](logits, labels, reduction),
    "SoftMarginLoss": lambda logits, labels, *, reduction="mean": _F["soft_margin_loss"](logits, labels, reduction),
    "CrossEntropyLoss": _cross_entropy,
    "NLLLoss": lambda logits, labels, *, weight=None, ignore_index=-100, reduction="mean": _F["nll_loss"](
        logits, labels, weight, ignore_index, reduction
    ),
    "BCELoss": lambda logits, labels, *, weight=None, reduction="mean": _F["binary_cross_entropy"](
        logits, labels, weight, reduction
    ),
    "BCEWithLogitsLoss": lambda logits, labels, *, reduction="mean", weight=None, pos_weight=None: _F[
        "binary_cross_entropy_with_logits"
    ](logits, labels, weight, pos_weight, reduction),
}

LAYERS: dict[str, Any] = {name: class_of(name, row, _Fixed) for name, row in _LAYERS.items()}
LOSSES: dict[str, Any] = {name: class_of(name, row, _Fixed, LossBase) for name, row in _LOSSES.items()}
LOSSES["LossBase"] = LossBase


def get_activation(name: str | None) -> Any:
    """The activation whose class has this name in lower case, or None."""
    found = {each.lower(): each for each in _ACTIVATIONS}
    if name is not None and name.lower().replace("_", "") not in found:
        raise KeyError(f"eager does not provide the activation {name!r}; choose from {list(found)}")
    return None if name is None else LAYERS[found[name.lower().replace("_", "")]]()
