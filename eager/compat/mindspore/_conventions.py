"""MindSpore's conventions at the edge of a call into ``eager``: the device, precision, promotion and assignment."""

import threading
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

import eager
from eager.compat._checks import DType, category_of, is_float, is_inexact
from eager.compat.mindspore import _context, _integers
from eager.compat.mindspore._dtypes import DEFAULTS, as_dtype
from eager.compat.mindspore._tensor import Tensor, converted
from eager.extend import is_scalar, is_tracked, leaves, map_leaves, move, owner, unflatten, view_as

__all__ = ["as_dtype", "assign", "function", "lifted", "lowered", "promoted", "settle", "writable"]

_Plain = eager.Tensor
_moving = threading.RLock()  # or a late move would undo what another thread wrote after its own
_WRITES = {"assign": eager.ops.assign, "assignadd": eager.ops.assign_add, "assignsub": eager.ops.assign_sub}


def settle(x: eager.Tensor) -> None:
    """Move a tensor to the context's device in place, if it is the face's or a Parameter, and nothing forbids it."""
    root = owner(x)
    if root.device == _context.device() or not issubclass(type(root), (Tensor, eager.Parameter)):
        return
    with _moving:
        if root.device != _context.device():
            move(root, _context.device())


def writable(x: eager.Tensor) -> eager.Tensor:
    """A plain view of ``x`` that writes reach, which may therefore be on another device than the context's."""
    settle(x)
    return x if type(x) is _Plain else view_as(x, _Plain)


def _lowered(leaf: Any) -> Any:
    if not isinstance(leaf, _Plain):
        return leaf
    if leaf.device != _context.device():
        return writable(leaf).to_device(_context.device())
    return leaf if type(leaf) is _Plain else view_as(leaf, _Plain)


def lowered(tree: Any) -> Any:
    """``tree`` with each tensor as a plain one on the context's device: a view, or a copy if it cannot be moved."""
    return map_leaves(_lowered, tree)


def snapshot(x: eager.Tensor) -> Any:
    """A face tensor with the present value of ``x``, and its gradient. Memory is shared until one is written."""
    made: Any = _Plain.__new__(Tensor)
    _Plain.__init__(made, x)
    if _integers.users:
        made._carrier = _integers.carrier_of(x)
    return made


def lifted(tree: Any) -> Any:
    """``tree`` with each plain tensor as a face tensor that no later write to another one changes."""
    return map_leaves(lambda leaf: snapshot(leaf) if type(leaf) is _Plain else leaf, tree)


def lifted_like(model: Any, x: Any) -> Any:
    """The plain tensor ``x`` for user code that expects ``model``: writes reach ``x``, and a Parameter stays one."""
    if type(x) is not _Plain:
        return x
    if is_scalar(x):
        return snapshot(x)
    view = view_as(x, type(model) if issubclass(type(model), Tensor) else Tensor)
    vars(view).update(getattr(model, "__dict__", {}))
    return view


def _with_carriers(plain: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    low = lowered((args, kwargs))
    carriers = list(map(_integers.carrier_of, leaves((args, kwargs))))
    if all(each is None for each in carriers):
        return lifted(plain(*low[0], **low[1]))
    before = eager.stop_gradient(low)  # the call may write its arguments
    output = plain(*low[0], **low[1])

    def joined(result: Any, carrier: Any) -> Any:
        if carrier is None:
            return lifted(result)
        if is_inexact(result.dtype):
            return snapshot(result + carrier.astype(result.dtype))
        return _integers.carrying(snapshot(result), carrier)

    return unflatten(output, map(joined, leaves(output), _integers.carried(plain, before, carriers, leaves(output))))


@dataclass(frozen=True)
class Precision:
    """The floating dtypes in which a Cell works. None leaves one as it is."""

    inside: Any = None  # of its inputs, and of each Parameter that an operator reads
    products: Any = None  # of matrix products and convolutions, whose results are float32
    result: Any = None


_precision: ContextVar[Precision | None] = ContextVar("precision", default=None)


def cast(tree: Any, dtype: Any, kind: type[eager.Tensor] = _Plain) -> Any:
    """``tree`` with its floating tensors of this class in ``dtype``, unless that is None."""

    def one(x: Any) -> Any:
        return (
            snapshot(lowered(x).astype(dtype)) if isinstance(x, kind) and is_float(x.dtype) and x.dtype != dtype else x
        )

    return tree if dtype is None else map_leaves(one, tree)


def in_precision(precision: Precision, f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    token = _precision.set(precision)
    try:
        return cast(f(*cast(args, precision.inside), **cast(kwargs, precision.inside)), precision.result)
    finally:
        _precision.reset(token)


def function(plain: Callable[..., Any], is_product: bool = False) -> Callable[..., Any]:
    """``plain`` as a function of the face: it gets lowered arguments, and makes tensors on the context's device."""

    @wraps(plain, updated=())
    def lifting(*args: Any, **kwargs: Any) -> Any:
        if (precision := _precision.get()) is not None:
            if is_product and precision.products is not None:
                return in_precision(Precision(precision.products, None, np.float32), lifting, *args, **kwargs)
            args, kwargs = cast((args, kwargs), precision.inside, eager.Parameter)
        with eager.default_device(_context.device()):
            if _integers.users:
                return _with_carriers(plain, args, kwargs)
            return lifted(plain(*lowered(args), **lowered(kwargs)) if kwargs else plain(*lowered(args)))

    return lifting


def _as_operand(x: Any) -> Any:
    if isinstance(x, np.generic):
        return x.item()
    return converted(x) if isinstance(x, (np.ndarray, list, tuple)) else x


def common_dtype(*operands: Any) -> DType:
    """The dtype in which tensors and Python numbers meet. The highest kind decides, and within it the tensors."""
    for kinds in ("fc", "iu", "b"):
        strong = [x.dtype for x in operands if isinstance(x, _Plain) and category_of(x.dtype) in kinds]
        weak = [x for x in operands if type(x) in DEFAULTS and category_of(DEFAULTS[type(x)]) in kinds]
        if strong or weak:
            found = eager.result_type(*(strong or [DEFAULTS[type(x)] for x in weak]), *weak)
            return found if category_of(found) in kinds else DEFAULTS[int]
    raise TypeError(f"expected tensors or numbers, not {', '.join(type(x).__name__ for x in operands)}")


def promoted(*operands: Any) -> tuple[Any, ...]:
    """Lowered operands in their common dtype. A Python number stays one if there is a tensor, and None stays None."""
    given = [_as_operand(x) for x in operands]
    dtype = common_dtype(*given)
    if not any(isinstance(x, _Plain) for x in given):
        return tuple(converted(x, dtype) if type(x) in DEFAULTS else x for x in given)
    return tuple(x.astype(dtype) if isinstance(x, _Plain) and x.dtype != dtype else x for x in given)


def assign(kind: str, target: Any, value: Any) -> Any:
    """Do ``"assign"``, ``"assign_add"`` or ``"assign_sub"``, and return a Tensor with the new value.

    ``target`` must not have been lowered, which may have copied it.
    """
    if not isinstance(target, _Plain):
        raise TypeError(f"{kind}: the target must be a Parameter or a Tensor, not {type(target).__name__}")
    label = f"parameter {name!r}" if (name := getattr(target, "name", None)) else "a tensor"
    if _integers.carrier_of(value) is not None and is_float(target.dtype):
        value = value.astype(target.dtype)
    given, view, value = value, writable(target), _as_operand(lowered(value))
    if not isinstance(value, (_Plain, *DEFAULTS)):
        raise TypeError(f"{kind}: the value must be a Tensor or a number, not {type(value).__name__}")
    if common_dtype(view, value) != view.dtype:
        found = value.dtype if isinstance(value, _Plain) else type(value).__name__
        raise TypeError(f"{kind}: cannot write {found} into {label} of {view.dtype}; cast the value")
    shape = tuple(getattr(value, "shape", ()))
    if shape != view.shape and {shape, tuple(view.shape)} != {(), (1,)}:
        raise ValueError(f"{kind}: cannot write shape {shape} into {label} of shape {view.shape}")
    if isinstance(value, _Plain):
        value = value.reshape(view.shape).astype(view.dtype, copy=False).to_device(view.device)
    write = _WRITES[kind.lower().replace("_", "")]
    if isinstance(target, eager.Parameter):
        # As in MindSpore, what is read from a Parameter counts towards its own gradient, whatever was written.
        value = eager.stop_gradient(value)
        if write is eager.ops.assign and is_tracked(view):
            value = value + _integers.only_slope(view)
    made = snapshot(write(view, value))
    if _integers.users and _integers.is_whole(view):
        own, added = _integers.carrier_of(target), _integers.carrier_of(given)
        if not isinstance(target, eager.Parameter) and (own is not None or added is not None):
            own = write(_integers.new_carrier(target), 0.0 if added is None else added.reshape(view.shape))
        _integers.follow_write(target, _integers.carrying(made, own))
    return made
