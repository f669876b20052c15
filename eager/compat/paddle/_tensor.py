"""Paddle's Tensor and Parameter. ``_methods.py`` gives them their operators and most of their methods."""

import itertools
from collections import defaultdict
from typing import Any, NoReturn

import numpy as np

import eager
from eager._core import cell, traits
from eager._core.caching import cached_property
from eager._core.convert import operand
from eager._core.parameter import twin_of
from eager._core.trees import tree_map
from eager.compat._bridge import lower, numpy_call, unsupported
from eager.compat.paddle import _context
from eager.compat.paddle._promotion import floating, tensor
from eager.ir.folding import is_withheld

_counters: defaultdict[str, Any] = defaultdict(itertools.count)


def unique_name(key: str) -> str:
    """``key`` with a number that it has not had before."""
    return f"{key}_{next(_counters[key])}"


class Size(tuple[int, ...]):
    """A shape that compares, joins and slices as a list does too."""

    __module__ = "eager.compat.paddle"
    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, (list, tuple)) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __add__(self, other: Any) -> Any:
        return Size((*self, *other)) if isinstance(other, (list, tuple)) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        if not isinstance(other, (list, tuple)):
            return NotImplemented
        return [*other, *self] if isinstance(other, list) else (*other, *self)

    def __getitem__(self, key: Any) -> Any:
        return Size(tuple(self)[key]) if isinstance(key, slice) else super().__getitem__(key)

    def __repr__(self) -> str:
        return f"paddle.Size({list(self)})"


class _AnyTensor(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return issubclass(type(instance), eager.Tensor if cls is Tensor else cls)


class Tensor(eager.Tensor, metaclass=_AnyTensor):
    """An ``eager`` tensor with Paddle's methods. Any ``eager`` tensor counts as an instance."""

    __module__ = "eager.compat.paddle"
    requires_grad = False
    persistable = False
    grad = None

    def __init__(self, value: Any = (), place: Any = None) -> None:
        device = _context.device_of(place)
        with _context.under(_context.settings):
            data = tensor(lower(value), None, device)
        eager.Tensor.__init__(self, floating(data) if isinstance(value, (list, tuple)) else data, device=data.device)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"eager does not provide paddle.Tensor.{name}")

    @cached_property
    def name(self) -> Any:
        return unique_name("generated_tensor")

    @property
    def shape(self) -> Any:
        return Size(super().shape)

    @property
    def place(self) -> _context.Place:
        return _context.place_of(self.device)

    @property
    def stop_gradient(self) -> bool:
        return not (self.requires_grad or traits.is_tracked(self))

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if stop and traits.is_tracked(self):
            if not traits.is_root(self) or isinstance(self, eager.Parameter):
                unsupported("stop_gradient = True on a view or a parameter inside a transform; use detach()")
            lower(self)[...] = eager.stop_gradient(lower(self))
        self.requires_grad = not stop

    @property
    def data(self) -> Any:
        """A view, or inside a transform a copy that no gradient flows through. Setting it is ``set_value``."""
        return self.detach() if traits.is_tracked(self) else lifted(lower(self), fresh=False)

    @data.setter
    def data(self, value: Any) -> None:
        self.set_value(value)

    @property
    def _local_shape(self) -> Any:
        return Size((eager.stop_gradient(lower(self)).local_value() if self.is_dist() else self).shape)

    def _local_value(self, rank: int | None = None) -> Any:
        return lifted(lower(self).local_value(rank))

    def is_dense(self) -> bool:
        return not self.is_dist()

    def backward(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not provided: gradients come from ``eager.grad``."""
        unsupported("Tensor.backward(); use eager.grad(loss_function, None, weights=layer.parameters())()")

    def set_value(self, value: Any) -> None:
        """Write ``value``, which must have this shape and dtype, in place."""
        lower(self)[...] = eager.stop_gradient(fitting("set_value", self, value))

    def item(self, *index: int) -> Any:
        """The only element, or the one at a flat or a full index, as a Python number."""
        plain = lower(self)
        return (plain.reshape(-1)[index] if len(index) == 1 else plain[index]).item()

    def _only(self) -> Any:
        return lower(self).reshape(()) if self.size == 1 else lower(self)

    def __int__(self) -> int:
        return int(self._only())

    def __float__(self) -> float:
        return float(self._only())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if self.ndim == 0 or (spec and self.size == 1) else super().__format__(spec)

    def __repr__(self) -> str:
        try:
            if is_withheld(operand(self)):
                return repr(lower(self))
            data = np.array2string(self.numpy(), separator=", ", prefix=" " * 7)
        except (TypeError, RuntimeError):  # it is tracked, or its transform has ended
            return repr(lower(self))
        notes = f"shape={list(self.shape)}, dtype={self.dtype}, place={self.place}, stop_gradient={self.stop_gradient},"
        if self.is_dist():
            mesh = self.process_mesh
            ids, names = ",".join(map(str, mesh.process_ids)), ",".join(mesh.dim_names)
            notes += f" process_mesh={{shape: {mesh.shape}, process_ids: [{ids}], dim_names: [{names}]}},"
            notes += f" placements={self.placements}, GlobalDenseTensor="
        return f"Tensor({notes}\n       {data})"

    def __str__(self) -> str:
        return repr(self)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # `np.sqrt(2) * x` arrives here, and NumPy's scalars are as weak in Paddle as Python's.
        given = [each.item() if isinstance(each, (np.floating, np.signedinteger)) else lower(each) for each in inputs]
        found = lower(self).__array_ufunc__(ufunc, method, *given, **kwargs)
        return found if "out" in kwargs else lifted(found)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return numpy_call(lifted, self, function, types, args, kwargs)


class EagerParamBase(Tensor, eager.Parameter):  # type: ignore[override]
    """A trainable tensor, which ``eager.grad`` takes among its ``weights``. ``create_parameter`` makes one."""

    __module__ = "eager.compat.paddle.base.framework"
    persistable = True

    def __init__(self, data: Any, name: str | None = None, trainable: bool = True) -> None:
        eager.Parameter.__init__(self, data, name or unique_name("param"), trainable, device=data.device)

    @property
    def trainable(self) -> bool:
        return self.requires_grad

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def lifted(tree: Any, *, fresh: bool = True) -> Any:
    """``tree`` with Paddle's tensors for plain ones. Writes reach those that are views or are not ``fresh``."""

    def lift(x: Any) -> Any:
        if type(x) is not eager.Tensor:
            return x
        return (
            twin_of(x, x, Tensor) if traits.is_scalar(x) or (fresh and traits.owner(x) is x) else cell.alias(x, Tensor)
        )

    return tree_map(lift, tree)


def fitting(operation: str, target: Any, value: Any) -> Any:
    """``value`` as a plain tensor, if it has the shape and dtype of ``target``."""
    found = lower(value) if isinstance(value, eager.Tensor) else tensor(value, None, "cpu")
    if found.shape != target.shape or found.dtype != target.dtype:
        raise ValueError(
            f"{operation}: cannot write {found.dtype}{list(found.shape)} into {target.name!r}, which is "
            f"{target.dtype}{list(target.shape)}"
        )
    return found.to_device(target.device) if isinstance(target, eager.Tensor) else found
