"""Losses as Cells, called as ``loss(input, target)``. ``reduction`` is ``"mean"``, ``"sum"`` or ``"none"``."""

from typing import Any

from eager import ops
from eager._core.tensor import Tensor
from eager.nn.cell import Cell
from eager.ops.losses import IGNORED, REDUCTIONS

__all__ = ["BCEWithLogitsLoss", "CrossEntropyLoss", "L1Loss", "MSELoss", "NLLLoss", "SmoothL1Loss"]


class _Loss(Cell):
    _shown: tuple[str, ...] = ("reduction",)
    _function: Any

    def __init__(self, reduction: str = "mean") -> None:
        if reduction not in REDUCTIONS:
            raise ValueError(f"{type(self).__name__}: reduction must be one of {REDUCTIONS}, not {reduction!r}")
        self.reduction = reduction

    def construct(self, x: Any, target: Any) -> Tensor:
        loss: Tensor = self._function(x, target, reduction=self.reduction)
        return loss


class MSELoss(_Loss):
    """The squared difference, by ``ops.mse_loss``."""

    _function = staticmethod(ops.mse_loss)


class L1Loss(_Loss):
    """The absolute difference, by ``ops.l1_loss``."""

    _function = staticmethod(ops.l1_loss)


class _LabelledLoss(_Loss):
    _shown = ("reduction", "ignore_index")
    ignore_index: int | None = IGNORED  # for pickles that have none

    def __init__(self, reduction: str = "mean", *, ignore_index: int | None = IGNORED) -> None:
        super().__init__(reduction)
        self.ignore_index = ignore_index

    def construct(self, x: Any, target: Any) -> Tensor:
        loss: Tensor = self._function(x, target, self.reduction, ignore_index=self.ignore_index)
        return loss


class CrossEntropyLoss(_LabelledLoss):
    """The cross-entropy of logits, by ``ops.cross_entropy``."""

    _function = staticmethod(ops.cross_entropy)


class NLLLoss(_LabelledLoss):
    """The negative log-probability of the target class, by ``ops.nll_loss``."""

    _function = staticmethod(ops.nll_loss)


class BCEWithLogitsLoss(_Loss):
    """The binary cross-entropy of logits, by ``ops.binary_cross_entropy_with_logits``."""

    _function = staticmethod(ops.binary_cross_entropy_with_logits)


class SmoothL1Loss(_Loss):
    """A loss that is quadratic within ``beta`` of the target and linear beyond, by ``ops.smooth_l1_loss``."""

    _shown = ("beta", "reduction")

    def __init__(self, beta: float = 1.0, reduction: str = "mean") -> None:
        super().__init__(reduction)
        self.beta = beta

    def construct(self, x: Any, target: Any) -> Tensor:
        return ops.smooth_l1_loss(x, target, self.beta, self.reduction)
