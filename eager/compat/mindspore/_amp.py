"""Mixed precision: which Cells and operators work in halves at each level, and scaling the loss."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import eager
from eager.compat._checks import choice, integer, real
from eager.compat._tables import also, by_name
from eager.compat.mindspore._cell import Cell
from eager.compat.mindspore._conventions import Precision, as_dtype, function, in_precision
from eager.compat.mindspore._layers import BatchNorm2d, LayerNorm
from eager.compat.mindspore._parameter import Parameter
from eager.compat.mindspore._training import TrainOneStepCell, WithLossCell
from eager.compat.mindspore._transforms import pulled
from eager.extend import leaves, map_leaves

_LEVELS = ("O0", "O1", "O2", "O3", "auto")


def auto_mixed_precision(network: Any, amp_level: str = "O0", dtype: Any = np.float16) -> Any:
    """``network``, changed to work in ``dtype`` and to give float32. Its Parameters keep their dtype.

    At ``"O1"`` and ``"auto"`` only products and convolutions do, at ``"O2"`` all but the norms, and at ``"O3"`` all.
    """
    level, half = choice(_LEVELS, "amp_level", amp_level), as_dtype(dtype)
    if half.name not in ("float16", "bfloat16"):
        raise ValueError(f"auto_mixed_precision: dtype must be float16 or bfloat16, not {half}")
    if not isinstance(network, Cell):
        if level != "auto" or not callable(network):
            raise TypeError(f'auto_mixed_precision: expected a Cell, or at "auto" a function, not {network!r}')
        return partial(in_precision, Precision(products=half), network)
    if level in ("O1", "auto"):
        network._precision = Precision(products=half)
    elif level != "O0":
        for _, each in network.to_float(half).cells_and_names():
            if level == "O2" and isinstance(each, (BatchNorm2d, LayerNorm)):
                each._precision = Precision(np.float32, None, half)
        network._precision = replace(network._precision or Precision(), result=np.float32)
    return network


@function
def all_finite(inputs: Any) -> Any:
    """Whether no tensor of them holds an infinity or NaN."""
    return eager.stack([eager.isfinite(each).all() for each in leaves(inputs)]).all()


class LossScaler:
    """Multiplies a loss by ``scale_value``, so that small gradients survive in halves, and divides those again."""

    def __init__(self, scale_value: float) -> None:
        if not real("scale_value", scale_value) >= 1:
            raise ValueError(f"a loss scale must be at least 1, not {scale_value}")
        self.scale_value = Parameter(float(scale_value), "scale_value", requires_grad=False)

    def scale(self, inputs: Any) -> Any:
        return map_leaves(lambda x: x * self.scale_value.astype(x.dtype), inputs)

    def unscale(self, inputs: Any) -> Any:
        return map_leaves(lambda x: (x / self.scale_value).astype(x.dtype), inputs)

    def adjust(self, grads_finite: Any) -> bool:
        return False


class StaticLossScaler(LossScaler):
    """Its scale stays as it is."""


class DynamicLossScaler(LossScaler):
    """Its scale falls by ``scale_factor`` at an overflow, and rises by it after ``scale_window`` steps without one."""

    def __init__(self, scale_value: float, scale_factor: float, scale_window: int) -> None:
        super().__init__(scale_value)
        self.scale_factor, self.scale_window = (
            real("scale_factor", scale_factor),
            integer("scale_window", scale_window, 1),
        )
        self.counter = Parameter(np.int32(0), "counter", requires_grad=False)

    def adjust(self, grads_finite: Any) -> bool:
        self.counter.set_data((self.counter.item() + 1) % self.scale_window if grads_finite else 0)
        scale = self.scale_value.item()
        if not grads_finite:
            self.scale_value.set_data(max(scale / self.scale_factor, 1.0))
        elif not self.counter and scale * self.scale_factor <= float(np.finfo(np.float32).max):
            self.scale_value.set_data(scale * self.scale_factor)
        return True


class FixedLossScaleUpdateCell(Cell):
    """Tells ``TrainOneStepWithLossScaleCell`` its scale."""

    def __init__(self, loss_scale_value: float) -> None:
        self.scaler: LossScaler = StaticLossScaler(loss_scale_value)

    def get_loss_scale(self) -> Any:
        return self.scaler.scale_value.item()


class DynamicLossScaleUpdateCell(FixedLossScaleUpdateCell):
    """Tells it to adjust the scale as a ``DynamicLossScaler`` does."""

    def __init__(self, loss_scale_value: float, scale_factor: float, scale_window: int) -> None:
        self.scaler = DynamicLossScaler(loss_scale_value, scale_factor, scale_window)


class FixedLossScaleManager:
    """Without ``drop_overflow_update`` the gradients stay scaled, for an optimizer that has the same ``loss_scale``."""

    def __init__(self, loss_scale: float = 128.0, drop_overflow_update: bool = True) -> None:
        self._cell, self._drops = FixedLossScaleUpdateCell(loss_scale), drop_overflow_update

    def get_loss_scale(self) -> Any:
        return self._cell.get_loss_scale()

    def get_drop_overflow_update(self) -> bool:
        return self._drops

    def get_update_cell(self) -> Any:
        return self._cell if self._drops else None


class DynamicLossScaleManager(FixedLossScaleManager):
    """Gives a ``DynamicLossScaleUpdateCell``."""

    def __init__(self, init_loss_scale: float = 2**24, scale_factor: float = 2, scale_window: int = 2000) -> None:
        self._cell, self._drops = DynamicLossScaleUpdateCell(init_loss_scale, scale_factor, scale_window), True


class TrainOneStepWithLossScaleCell(TrainOneStepCell):
    """Gives ``(loss, overflow, scale)``, and takes no step if the gradients overflow."""

    def __init__(self, network: Any, optimizer: Any, scale_sense: Any) -> None:
        super().__init__(network, optimizer)
        self._scaler = scale_sense.scaler if isinstance(scale_sense, Cell) else StaticLossScaler(scale_sense.item())
        self.scale_sense = self._scaler.scale_value
        self.scale_sense.name = "scale_sense"

    def construct(self, *inputs: Any) -> Any:
        scale = self.scale_sense.value()
        loss, backward = pulled(self.network, inputs, {}, (), self.weights, False)
        grads = self._scaler.unscale(backward(scale)[1])
        self._scaler.adjust(is_finite := all_finite(grads))
        if is_finite:
            self.optimizer(grads)
        return loss, ~is_finite, scale


_USUAL: Any = object()


@also(boost_level="O0")
def build_train_network(
    network: Any,
    optimizer: Any,
    loss_fn: Callable[..., Any] | None = None,
    level: str = "O0",
    *,
    loss_scale_manager: Any = _USUAL,
    keep_batchnorm_fp32: bool | None = None,
) -> Any:
    """The Cell that takes one step at this ``level`` of precision. At ``"O2"`` the loss is scaled dynamically."""
    if loss_scale_manager is _USUAL:
        loss_scale_manager = DynamicLossScaleManager() if level == "O2" else None
    if keep_batchnorm_fp32 is not None and level in ("O2", "O3"):
        level = "O2" if keep_batchnorm_fp32 else "O3"
    network = network if level == "O0" else auto_mixed_precision(network, level)
    network = network if loss_fn is None else WithLossCell(network, loss_fn)
    if loss_scale_manager is not None and (cell := loss_scale_manager.get_update_cell()) is not None:
        return TrainOneStepWithLossScaleCell(network, optimizer, cell).set_train()
    return TrainOneStepCell(network, optimizer, loss_scale_manager and loss_scale_manager.get_loss_scale()).set_train()


CELLS = by_name(FixedLossScaleUpdateCell, DynamicLossScaleUpdateCell, TrainOneStepWithLossScaleCell)
MANAGERS = by_name(FixedLossScaleManager, DynamicLossScaleManager, build_train_network)
NAMES = MANAGERS | by_name(auto_mixed_precision, all_finite, LossScaler, StaticLossScaler, DynamicLossScaler)
