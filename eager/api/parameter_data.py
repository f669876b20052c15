"""``Parameter.data``, with PyTorch's meaning: the elements, out of sight of differentiation."""

from typing import Any

from eager._core import traits
from eager._core.functions import assign_with
from eager._core.parameter import Parameter
from eager._core.tensor import Tensor
from eager._core.views import broadcast
from eager.api.arithmetic import where
from eager.api.operands import as_operand
from eager.primitives.elementwise import isfinite
from eager.transforms.boundary import keep_python_under_jit
from eager.transforms.reverse import stop_gradient


def _read(self: Parameter) -> Tensor:
    """A view, or while it is differentiated a read-only copy that no gradient flows through. Setting it writes."""
    keep_python_under_jit()  # a transform around the recording may track the Parameter
    return broadcast(stop_gradient(self), self.shape) if traits.is_tracked(self) else self[...]


def _write(self: Parameter, data: Any) -> None:
    keep_python_under_jit()
    value = stop_gradient(as_operand(data))
    if value.shape != self.shape:
        raise ValueError(
            f"data: cannot write shape {value.shape} into parameter {self.name!r} of shape {self.shape}; make a new "
            f"Parameter, or broadcast with p[...] = value"
        )
    if traits.is_tracked(self):
        # A zero of slope one: later uses still count towards the Parameter's gradient, at its new value.
        value = value + where(isfinite(self), self - stop_gradient(self), 0)
    assign_with("data", self, value, None)


Parameter.data = property(_read, _write)
