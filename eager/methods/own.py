"""The methods of Tensor that an ndarray lacks, and Python's protocols. ``ndarray.py`` has ndarray's."""

import copy
import math
import operator
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from eager._core import ref, traits
from eager._core.convert import hold, operand
from eager._core.device import device_number
from eager._core.dispatch import is_grad_enabled, unrecorded
from eager._core.host import concrete, peek
from eager._core.parameter import twin_of
from eager._core.tensor import Tensor, add_attribute
from eager._kernels.transfer import on_device
from eager.api import arithmetic
from eager.methods import pickling, printing


def numpy(self: Tensor) -> NDArray[Any]:
    """A copy as an ndarray. No gradient flows through it."""
    return peek(concrete(operand(self))).copy()


def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers. No gradient flows through them."""
    return peek(concrete(operand(self))).tolist()


def copy_of(self: Tensor) -> Tensor:
    """An independent tensor with the same contents. Memory is duplicated when one of the two is written."""
    return hold(operand(self), traits.is_scalar(self))


def to_device(self: Tensor, device: str, /, *, stream: None = None) -> Tensor:
    """The tensor itself if it is on ``device``, and otherwise a copy there, through which gradients flow.

    The copy of a Parameter is a Parameter of the same name, unless ``enable_grad`` records it.
    """
    if stream is not None:
        raise ValueError(f"to_device: a device has one queue, so stream must be None, not {stream!r}")
    if device is None:
        raise TypeError('to_device: expected a name such as "cpu" or "opencl", not None')
    number, value = device_number(device), operand(self)
    if number == value.device:
        return self
    moved = hold(on_device(value, number), traits.is_scalar(self))
    is_recorded = is_grad_enabled() and ref.is_leaf(self)  # a Parameter would keep the gradient for itself
    return moved if type(self) is Tensor or is_recorded else twin_of(self, moved)


def is_dist(self: Tensor) -> bool:
    """Whether the tensor is sharded over a mesh."""
    return traits.layout_in(self) is not None


def placements(self: Tensor) -> Any:
    """A sharded tensor's placement along each axis of its mesh; otherwise None."""
    layout = traits.layout_in(self)
    return layout and layout.placements(self.ndim)


def process_mesh(self: Tensor) -> Any:
    """A sharded tensor's mesh; otherwise None."""
    layout = traits.layout_in(self)
    return layout and layout.mesh


def local_value(self: Tensor, rank: int | None = None) -> Tensor:
    """A copy of one rank's piece: by default this process's. Under MPI no other is at hand."""
    if not is_dist(self):
        raise ValueError("local_value: the tensor is not sharded")
    from eager.distributed import tensors

    return tensors.local_value(self, None if rank is None else operator.index(rank))


def _format(self: Tensor, spec: str) -> str:
    if not spec:
        return str(self)
    if self.ndim:
        raise TypeError(f"format {spec!r} needs a 0-d tensor, not one of shape {self.shape}")
    return format(self.item(), spec)


def _round(self: Tensor, ndigits: int | None = None) -> Any:
    if self.ndim:
        raise TypeError(f"round() needs a 0-d tensor, not one of shape {self.shape}; use x.round()")
    return round(self.item()) if ndigits is None else arithmetic.round(self, ndigits)


def _to_integer(function: Callable[[Any], int]) -> Callable[[Tensor], int]:
    def method(self: Tensor) -> int:
        if self.ndim:
            raise TypeError(f"math.{function.__name__} needs a 0-d tensor, not one of shape {self.shape}")
        return function(self.item())

    return method


def _copy(self: Tensor) -> Tensor:
    if not ref.is_leaf(self):
        return copy_of(self) if type(self) is Tensor else twin_of(self, self)
    with unrecorded():
        return twin_of(self, self) if type(self) is not Tensor else copy_of(self).requires_grad_()


def _deepcopy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    twin = memo[id(self)] = _copy(self)
    if hasattr(twin, "__dict__"):
        twin.__dict__.update(copy.deepcopy(twin.__dict__, memo))
    return twin


_ATTRIBUTES: dict[str, Any] = {
    **{f.__name__: f for f in (is_dist, local_value, numpy, to_device, tolist)},
    "asnumpy": numpy,
    "placements": property(placements),
    "process_mesh": property(process_mesh),
    "_text": printing.text,
    "__format__": _format,
    "__round__": _round,
    **{f"__{f.__name__}__": _to_integer(f) for f in (math.ceil, math.floor, math.trunc)},
    "__copy__": _copy,
    "__deepcopy__": _deepcopy,
    "__reduce__": pickling.reduce,
    "__setstate__": pickling.set_state,
}

for _name, _attribute in _ATTRIBUTES.items():
    add_attribute(_name, _attribute)
