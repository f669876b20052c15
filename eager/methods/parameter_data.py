"""``Parameter.data``, with PyTorch's meaning: the elements, out of sight of differentiation."""

from typing import Any
from weakref import WeakValueDictionary

from eager._core import ref, traits
from eager._core.dispatch import recorder, unrecorded
from eager._core.functions import assign_with
from eager._core.parameter import Parameter
from eager._core.tensor import Tensor
from eager._core.views import broadcast
from eager.api.arithmetic import where
from eager.api.operands import as_operand
from eager.primitives.elementwise import isfinite
from eager.primitives.helpers import stop
from eager.transforms.boundary import keep_python_under_jit
from eager.transforms.reverse import stop_gradient

# The view that `data` has given out since it was last set. It holds its Parameter, so the id in its key stays valid.
_views: WeakValueDictionary[tuple[int, Any], Tensor] = WeakValueDictionary()
_RECORDED = object()  # in the key of the one that `enable_grad` does not see


def _key(parameter: Parameter) -> tuple[int, Any]:
    """Each recording of ``jit`` has its own view, since what it computes cannot be put in an older one."""
    active = recorder()
    return id(parameter), active if active is not None and active.tracing else None


def _read(self: Parameter) -> Tensor:
    """A view, or while it is differentiated a read-only copy that no gradient flows through.

    Setting it writes the Parameter, and leaves the old contents to what it gave before.
    """
    keep_python_under_jit()  # a transform around the recording may track the Parameter
    with unrecorded():
        is_tracked = traits.is_tracked(self)
    if not is_tracked and traits.is_tracked(self) and traits.is_root(self):
        return _views.setdefault((id(self), _RECORDED), ref.detached(self, stop)[...])
    if traits.is_tracked(self):
        copy: Tensor = broadcast(stop_gradient(self), self.shape)
        return copy
    view: Tensor = _views.setdefault(_key(self), self[...]) if traits.is_root(self) else self[...]
    return view


def _write(self: Parameter, data: Any) -> None:
    with unrecorded():
        _assign(self, data)


def _assign(self: Parameter, data: Any) -> None:
    keep_python_under_jit()
    views = {key: view for key in (_key(self), (id(self), _RECORDED)) if (view := _views.get(key)) is not None}
    if any(data is view for view in views.values()):  # the end of `p.data -= step`
        return
    value = stop_gradient(as_operand(data))
    if value.shape != self.shape:
        raise ValueError(
            f"data: cannot write shape {value.shape} into parameter {self.name!r} of shape {self.shape}; make a new "
            f"Parameter, or broadcast with p[...] = value"
        )
    if traits.is_tracked(self):
        # A zero of slope one: later uses still count towards the Parameter's gradient, at its new value.
        value = value + where(isfinite(self), self - stop_gradient(self), 0)
    old = stop_gradient(self).copy() if views else self
    assign_with("data", self, value, None)
    for key in views:
        traits.redirect(_views.pop(key), old)


Parameter.data = property(_read, _write)
