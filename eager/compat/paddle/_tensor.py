"""Paddle's Tensor and Parameter. ``_methods.py`` gives them their operators and most of their methods."""

import itertools
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

import eager
from eager.compat._bridge import lower, numpy_call, unsupported
from eager.compat._checks import is_inexact
from eager.compat.paddle import _context
from eager.compat.paddle._promotion import floating, tensor
from eager.extend import (
    copy_as,
    has_data,
    in_transform,
    is_scalar,
    is_tracked,
    leaves,
    map_leaves,
    owner,
    unrecorded,
    view_as,
)

_counters: defaultdict[str, Any] = defaultdict(itertools.count)
_GRAD: Any = eager.Tensor.grad
_OPERATORS = {np.add, np.subtract, np.multiply, np.divide, np.power, np.remainder, np.matmul}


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
    persistable = False
    _is_stopped = False  # it was computed from a leaf, or is a view of one, and yet is a constant
    _leaf: Any = None  # for a view that wants a gradient, zeros that are added to it wherever it is used

    def __init__(self, value: Any = (), place: Any = None) -> None:
        device = _context.device_of(place)
        with _context.under(_context.settings):
            data = tensor(lower(value), None, device)
        eager.Tensor.__init__(self, floating(data) if isinstance(value, (list, tuple)) else data, device=data.device)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"eager does not provide paddle.Tensor.{name}")

    @property
    def name(self) -> Any:
        return (
            vars(self)["name"]
            if "name" in vars(self)
            else vars(self).setdefault("name", unique_name("generated_tensor"))
        )

    @name.setter
    def name(self, name: Any) -> None:
        vars(self)["name"] = name

    @property
    def shape(self) -> Any:
        return Size(super().shape)

    @property
    def place(self) -> _context.Place:
        return _context.place_of(self.device)

    @property
    def stop_gradient(self) -> bool:
        if vars(self).get("requires_grad") or self._leaf is not None:
            return False
        return self._is_stopped or not (is_tracked(self) or lower(self).requires_grad)

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        if stop and is_tracked(self) and in_transform():
            if owner(self) is not self or isinstance(self, eager.Parameter):
                unsupported("stop_gradient = True on a view or a parameter inside a transform; use detach()")
            lower(self)[...] = eager.stop_gradient(lower(self))
        if stop:
            vars(self).update(requires_grad=False, _leaf=None)
            stopped(self)
        elif owner(self) is self or in_transform():
            # `eager` takes a tensor with this flag for a leaf.
            self._is_stopped = False
            vars(self)["requires_grad"] = self.is_leaf or isinstance(self, eager.Parameter)
        elif self.stop_gradient:
            self._leaf = eager.full_like(eager.stop_gradient(lower(self)), -0.0).requires_grad_(is_inexact(self.dtype))

    @property
    def requires_grad(self) -> bool:
        return not self.stop_gradient

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        self.stop_gradient = not flag

    @property
    def is_leaf(self) -> bool:
        return self.stop_gradient or self._leaf is not None or bool(vars(self).get("requires_grad"))

    @property
    def grad(self) -> Any:
        """The sum of what ``backward()`` has found for it, or None."""
        return lifted(_GRAD.__get__(holder_of(self)), fresh=False)

    @grad.setter
    def grad(self, grad: Any) -> None:
        _GRAD.__set__(holder_of(self), lower(grad))

    def gradient(self) -> Any:
        return None if self.grad is None else self.grad.numpy()

    def clear_gradient(self, set_to_zero: bool = True) -> None:
        grad = _GRAD.__get__(holder_of(self))
        self.grad = eager.zeros_like(grad) if set_to_zero and grad is not None else None

    clear_grad = clear_gradient

    @property
    def data(self) -> Any:
        """A view, or inside a transform a copy that no gradient flows through. Setting it is ``set_value``."""
        return self.detach() if is_tracked(self) else stopped(lifted(lower(self), fresh=False))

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

    def backward(self, grad_tensor: Any = None, retain_graph: bool = False) -> None:
        """Add its gradient to the ``grad`` of each leaf that it was computed from. The default seed is ones."""
        if self.stop_gradient:
            warnings.warn("backward: this tensor has stop_gradient=True, so no gradient changes", stacklevel=2)
        else:
            end, seed = ending(self, grad_tensor)
            end.backward(seed, retain_graph)

    def set_value(self, value: Any) -> None:
        """Write ``value``, which must have this shape and dtype, in place."""
        with _context.set_grad_enabled(False):
            put(self, ..., eager.stop_gradient(fitting("set_value", self, value)))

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
            if not has_data(self):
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
        given = [each.item() if isinstance(each, (np.floating, np.signedinteger)) else each for each in inputs]
        if ufunc in _OPERATORS and method == "__call__" and not kwargs:
            return computed(partial(lower(self).__array_ufunc__, ufunc, method), given, {})
        found = lower(self).__array_ufunc__(ufunc, method, *lower(given), **kwargs)
        return found if "out" in kwargs else lifted(found)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return numpy_call(lifted, self, function, types, args, kwargs)


class EagerParamBase(Tensor, eager.Parameter):
    """A trainable tensor, which ``eager.grad`` takes among its ``weights``. ``create_parameter`` makes one."""

    __module__ = "eager.compat.paddle.base.framework"
    persistable = True
    requires_grad = True  # a plain flag, which `weights=` and `jit` read
    optimize_attr: Any = MappingProxyType({"learning_rate": 1.0})
    regularizer: Any = None
    need_clip = True

    def __init__(self, data: Any, name: str | None = None, trainable: bool = True) -> None:
        eager.Parameter.__init__(self, data, name or unique_name("param"), trainable, device=data.device)

    @property
    def trainable(self) -> bool:
        return self.requires_grad

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def __deepcopy__(self, memo: Any) -> Any:
        twin = super().__deepcopy__(memo)  # type: ignore[misc]
        twin.name = f"{self.name}{unique_name('_deepcopy')}"  # an optimizer's state goes by the names
        return twin

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def lifted(tree: Any, *, fresh: bool = True) -> Any:
    """``tree`` with Paddle's tensors for plain ones. Writes reach those that are views or are not ``fresh``."""

    def lift(x: Any) -> Any:
        if type(x) is not eager.Tensor:
            return x
        return copy_as(x, Tensor) if is_scalar(x) or (fresh and owner(x) is x) else view_as(x, Tensor)

    return map_leaves(lift, tree)


def stopped(x: Any) -> Any:
    """``x``, marked as a constant if a gradient would otherwise flow through it."""
    if issubclass(type(x), Tensor) and not in_transform():
        x._is_stopped = lower(x).requires_grad
    return x


def holder_of(x: Any) -> Any:
    """The tensor whose gradient is that of ``x``."""
    return x if getattr(x, "_leaf", None) is None else x._leaf


def _entered(x: Any) -> Any:
    """A plain tensor for an operation to read."""
    if not issubclass(type(x), Tensor):
        return lower(x)
    plain = view_as(x, eager.Tensor)
    if x._is_stopped:
        with eager.no_grad():
            plain = plain[...]
    return plain if x._leaf is None or not eager.is_grad_enabled() else plain + x._leaf


def _linked(found: Any, inputs: Any) -> Any:
    """``eager`` does not follow a result such as that of ``floor``. In Paddle it has a gradient, of zero."""
    if not isinstance(found, eager.Tensor) or not is_inexact(found.dtype) or is_tracked(found):
        return found
    tracked = [x.real.sum() for x in leaves(inputs) if isinstance(x, eager.Tensor) and is_tracked(x)]
    return eager.where(False, eager.stack(tracked).sum().astype(found.dtype), found) if tracked else found


def computed(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Paddle's result of a function of plain tensors, recorded for ``backward()`` unless that is turned off."""
    with _context.recording():
        args, kwargs = map_leaves(_entered, (args, kwargs))
        found = function(*args, **kwargs)
        if _context.thread.grad_enabled:
            is_linked = getattr(function, "stops_gradient", False) or in_transform()
            return lifted(found if is_linked else _linked(found, (args, kwargs)))
    found = map_leaves(lambda x: eager.stop_gradient(x) if isinstance(x, eager.Tensor) and is_tracked(x) else x, found)
    return map_leaves(stopped, lifted(found))


def put(target: Any, key: Any, value: Any) -> None:
    """``target[key] = value``. To write a leaf is to update it, and no gradient flows through that."""
    root, is_stopped = owner(target), getattr(target, "_is_stopped", False)
    is_leaf = isinstance(root, eager.Parameter) or getattr(root, "__dict__", {}).get("requires_grad")
    if is_leaf or holder_of(target) is not target or (is_stopped and root is not target):
        with unrecorded():
            lower(target)[lower(key)] = lower(value)
        return
    with _context.recording():
        value = map_leaves(_entered, value)
        if is_stopped and any(isinstance(x, eager.Tensor) and is_tracked(x) for x in leaves(value)):
            lower(target)[...], target._is_stopped = eager.stop_gradient(lower(target)), False
        lower(target)[lower(key)] = value


def ending(output: Any, seed: Any) -> tuple[Any, Any]:
    """Where a backward pass from ``output`` starts, and its cotangent."""
    with eager.enable_grad():
        end = _entered(output)
        return end, eager.ones(end.shape, end.dtype, device=end.device) if seed is None else _entered(seed)


def fitting(operation: str, target: Any, value: Any) -> Any:
    """``value`` as a plain tensor, if it has the shape and dtype of ``target``."""
    found = lower(value) if isinstance(value, eager.Tensor) else tensor(value, None, "cpu")
    if found.shape != target.shape or found.dtype != target.dtype:
        raise ValueError(
            f"{operation}: cannot write {found.dtype}{list(found.shape)} into {target.name!r}, which is "
            f"{target.dtype}{list(target.shape)}"
        )
    return found.to_device(target.device) if isinstance(target, eager.Tensor) else found
