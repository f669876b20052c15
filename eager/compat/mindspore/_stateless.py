"""The layers and losses that are an operator with fixed settings.

A row is a function whose keyword-only parameters are the arguments of its Cell's constructor, in order.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

import eager
from eager.compat.mindspore import _ops
from eager.compat.mindspore._cell import Cell
from eager.compat.mindspore._conventions import function, promoted
from eager.compat.mindspore._tensor import Tensor
from eager.ops.losses import REDUCTIONS

_F, _P = _ops.FUNCTIONS, _ops.CLASSES


def _check_reduction(name: str, reduction: Any) -> None:
    if reduction not in REDUCTIONS:
        raise ValueError(f"{name}: reduction must be one of {REDUCTIONS}, not {reduction!r}")


class LossBase(Cell):
    """The base of the losses. ``get_loss`` applies the ``reduction``."""

    def __init__(self, reduction: str | None = "mean") -> None:
        self.reduction = "none" if reduction is None else reduction
        _check_reduction(self.cls_name, self.reduction)

    def get_loss(self, x: Any, weights: Any = 1.0) -> Any:
        """``x`` times ``weights``, reduced."""
        return _reduced(x * weights, self.reduction)


def _reduced(losses: Any, reduction: str) -> Any:
    return losses if reduction == "none" else getattr(losses, reduction)()


def _cell(name: str, row: Callable[..., Any], base: type[Cell]) -> type:
    found = inspect.signature(row).parameters.values()
    settings = inspect.Signature(
        [p.replace(kind=p.POSITIONAL_OR_KEYWORD, annotation=p.empty) for p in found if p.kind is p.KEYWORD_ONLY]
    )

    def __init__(self: Cell, *args: Any, **kwargs: Any) -> None:
        try:
            bound = settings.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{name}{settings}: {error}") from None
        bound.apply_defaults()
        if "reduction" in bound.arguments:
            _check_reduction(name, bound.arguments["reduction"])
        vars(self).update(bound.arguments)

    def construct(self: Cell, *inputs: Any, **named: Any) -> Any:
        return row(*inputs, **named, **{key: getattr(self, key) for key in settings.parameters})

    body = {"__init__": __init__, "construct": construct, "_shown": tuple(settings.parameters)}
    return type(name, (base,), {**body, "__doc__": f"MindSpore's ``nn.{name}{settings}``."})


def _of_operator(name: str) -> Callable[..., Any]:
    return lambda x: _P[name]()(x)


_ACTIVATIONS: dict[str, Any] = {
    **{name: _of_operator(name) for name in "ReLU ReLU6 Tanh Sigmoid HSwish HSigmoid Mish SeLU Softsign".split()},
    "Softplus": lambda x: function(eager.ops.softplus)(x),
    "SiLU": lambda x: function(eager.ops.silu)(x),
    "LogSigmoid": lambda x: _F["logsigmoid"](x),
    "FastGelu": _of_operator("FastGeLU"),
    "LeakyReLU": lambda x, *, alpha=0.2: function(eager.ops.leaky_relu)(x, alpha).astype(x.dtype),
    "ELU": lambda x, *, alpha=1.0: function(eager.ops.elu)(x, alpha),
    "CELU": lambda x, *, alpha=1.0: _P["CeLU"](alpha)(x),
    "GELU": lambda x, *, approximate=True: function(eager.ops.gelu)(x, approximate),
    "Softmax": lambda x, *, axis=-1: _P["Softmax"](axis)(x),
    "LogSoftmax": lambda x, *, axis=-1: _P["LogSoftmax"](axis)(x),
    "Hardtanh": lambda x, *, min_val=-1.0, max_val=1.0: x.clip(min_val, max_val),
    "HShrink": lambda x, *, lambd=0.5: _P["HShrink"](lambd)(x),
    "SoftShrink": lambda x, *, lambd=0.5: _P["SoftShrink"](lambd)(x),
}

_LAYERS: dict[str, Callable[..., Any]] = {
    **_ACTIVATIONS,
    "Identity": lambda x: x,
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
    return function(lambda x, target, *options: loss(*eager.broadcast_arrays(*promoted(x, target)), *options))


@function
def _softmax_cross_entropy(logits: Any, labels: Any, *, sparse: bool = False, reduction: str = "none") -> Any:
    if logits.ndim != 2 or (sparse and labels.dtype.kind not in "iu"):
        raise (ValueError if logits.ndim != 2 else TypeError)(
            "SoftmaxCrossEntropyWithLogits: logits must have shape (batch, classes), and sparse labels be integers"
        )
    return eager.ops.cross_entropy(logits, labels if sparse else labels.astype(logits.dtype), reduction)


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

_LOSSES: dict[str, Callable[..., Any]] = {
    "MSELoss": lambda logits, labels, *, reduction="mean": _mse(logits, labels, reduction),
    "RMSELoss": lambda logits, label: _mse(logits, label).sqrt(),
    "L1Loss": lambda logits, labels, *, reduction="mean": _l1(logits, labels, reduction),
    "MAELoss": lambda logits, label, *, reduction="mean": _l1(logits, label, reduction),
    "SmoothL1Loss": lambda logits, labels, *, beta=1.0, reduction="none": _smooth_l1(logits, labels, beta, reduction),
    "SoftmaxCrossEntropyWithLogits": _softmax_cross_entropy,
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

LAYERS: dict[str, Any] = {name: _cell(name, row, Cell) for name, row in _LAYERS.items()}
LOSSES: dict[str, Any] = {name: _cell(name, row, LossBase) for name, row in _LOSSES.items()} | {"LossBase": LossBase}


def get_activation(name: str | None) -> Any:
    """The activation whose class has this name in lower case, or None."""
    found = {each.lower(): each for each in _ACTIVATIONS}
    if name is not None and name.lower().replace("_", "") not in found:
        raise KeyError(f"eager does not provide the activation {name!r}; choose from {list(found)}")
    return None if name is None else LAYERS[found[name.lower().replace("_", "")]]()
