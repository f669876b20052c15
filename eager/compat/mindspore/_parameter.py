"""The face's Parameter and ParameterTuple."""

import copy
from collections.abc import Callable, Iterable
from typing import Any, Self

import eager
from eager.compat._bridge import unsupported
from eager.compat._checks import is_inexact
from eager.compat.mindspore import _methods
from eager.compat.mindspore._conventions import assign, snapshot
from eager.compat.mindspore._initializers import initializer
from eager.compat.mindspore._integers import carrier_of, carrying, is_followed
from eager.compat.mindspore._tensor import Tensor, converted
from eager.extend import copy_as


class Parameter(Tensor, eager.Parameter):
    """A named, trainable tensor holding a copy of ``default_input``. Unlike on a Tensor, ``+=`` writes it in place."""

    __module__ = "eager.compat.mindspore"
    _is_optional = False  # a checkpoint that lacks it has lost nothing
    _is_wide = False  # it has 64 bits where MindSpore has 32, so even a strict load converts

    def __init__(
        self,
        default_input: Any,
        name: str | None = None,
        requires_grad: bool = True,
        layerwise_parallel: bool = False,
        parallel_optimizer: bool = True,  # it acts only under automatic parallelism
    ) -> None:
        if layerwise_parallel:
            unsupported("Parameter(layerwise_parallel=True)")
        if name is not None and not isinstance(name, str):
            raise TypeError(f"Parameter: name must be a string or None, not {type(name).__name__}")
        if not isinstance(requires_grad, bool):
            raise TypeError(f"Parameter: requires_grad must be True or False, not {requires_grad!r}")
        eager.Tensor.__init__(self, converted(default_input))
        self.name, self.requires_grad = name, requires_grad

    @property
    def data(self) -> Self:
        return self

    @data.setter
    def data(self, data: Any) -> None:
        self.set_data(data)

    def value(self) -> Any:
        """A Tensor with the present value."""
        return snapshot(self)

    def set_data(self, data: Any, slice_shape: bool = False) -> Self:
        """Write ``data``, which has the same shape and a dtype that can be cast up, or is a number."""
        if isinstance(data, (int, float)):
            data = converted(data, self.dtype if is_inexact(self.dtype) or isinstance(data, int) else None)
            data = eager.broadcast_to(data, self.shape)
        if slice_shape and data.shape != self.shape:
            unsupported("set_data(slice_shape=True) with another shape")
        assign("assign", self, data)
        return self

    def clone(self, init: Any = "same") -> Self:
        """An independent Parameter of the same name, with the same values or with those of an initializer."""
        if isinstance(init, str) and init == "same":
            return copy.copy(self)
        return copy_as(initializer(init, self.shape, self.dtype), type(self), self)

    def copy(self, order: str | None = "C") -> Self:
        return copy_as(super().copy(order), type(self), self)

    def __repr__(self) -> str:
        dtype = _methods.dtype_label(self.dtype)
        return f"Parameter (name={self.name}, shape={self.shape}, dtype={dtype}, requires_grad={self.requires_grad})"

    __str__ = __repr__


class _Updated(Tensor):
    """What ``p += x`` gives while ``x`` is differentiated, since no gradient would flow through ``p`` itself.

    So after ``y = self.weight; y *= x``, ``y`` has its gradient, and a further ``y += z`` still writes the Parameter.
    """

    parameter: Parameter


def _in_place(name: str) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        found = getattr(self, f"__{name}__")(other)
        if found is NotImplemented:
            return found
        parameter = self if isinstance(self, Parameter) else self.parameter
        parameter.set_data(found)
        if parameter is self and not is_followed(other):
            return self
        updated = carrying(copy_as(found, _Updated, found), carrier_of(found))
        updated.parameter = parameter
        return updated

    return method


for _name in _methods.BINARY:
    setattr(Parameter, f"__i{_name}__", _in_place(_name))
    setattr(_Updated, f"__i{_name}__", _in_place(_name))


class ParameterTuple(eager.ParameterTuple):
    """Parameters with different names. As an attribute of a Cell it registers them."""

    __module__ = "eager.compat.mindspore"
    __slots__ = ()

    def __new__(cls, parameters: Iterable[Any] = ()) -> Self:
        members = tuple(parameters)
        eager.ParameterTuple(members)  # its checks; it would drop a Parameter that comes again
        return tuple.__new__(cls, members)

    def clone(self, prefix: str, init: Any = "same") -> Self:
        """Clones named ``<prefix>.<name>``."""
        clones = [copy_as(each, Parameter, each).clone(init) for each in self]
        for i, each in enumerate(clones):
            each.name = f"{prefix}.{i if each.name is None else each.name}"
        return type(self)(clones)
