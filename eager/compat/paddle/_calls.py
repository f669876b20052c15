"""Turning a function of plain tensors into one of Paddle's, which computes or, in static mode, records."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import eager
from eager._core import traits
from eager._core.dtypes import is_inexact
from eager._core.trees import leaves, tree_map
from eager.compat._bridge import lower
from eager.compat.paddle import _context
from eager.compat.paddle._graph import Value, record
from eager.compat.paddle._tensor import Tensor, lifted

Function = Callable[..., Any]

# Other spellings that Paddle takes for an argument.
_ALIASES = {
    "keepdims": "keepdim",
    "input": "x",
    "other": "y",
    "dim": "axis",
    "size": "shape",
    "tensors": "x",
    "exponent": "y",
}


def _is_trainable(leaf: Any) -> bool:
    if isinstance(leaf, Value):
        return not leaf.stop_gradient
    return isinstance(leaf, eager.Tensor) and getattr(leaf, "__dict__", {}).get("requires_grad", False)


def _detached(leaf: Any) -> Any:
    return eager.stop_gradient(leaf) if isinstance(leaf, eager.Tensor) and traits.is_tracked(leaf) else leaf


def call(name: str, function: Function, args: Any, kwargs: dict[str, Any], *, records: bool) -> Any:
    """Paddle's result of ``function``: Values if it ``records`` or is given one, and otherwise Tensors."""
    given, enabled = leaves((args, kwargs)), _context.thread.grad_enabled
    if records or any(isinstance(each, Value) for each in given):
        found = record(name, function, args, kwargs)
    else:
        args, kwargs = lower((args, kwargs))
        if _context.settings.device == "cpu":
            found = function(*args, **kwargs)
        else:
            with _context.under(_context.settings):
                found = function(*args, **kwargs)
        found = lifted(found if enabled else tree_map(_detached, found))
    if enabled and not getattr(function, "stops_gradient", False) and any(map(_is_trainable, given)):
        for each in leaves(found):
            if isinstance(each, (Tensor, Value)) and is_inexact(each.dtype):
                each.stop_gradient = False
    return found


def write(target: Any, value: Any) -> Any:
    """Make ``target`` hold ``value``, which has its shape and dtype."""
    if not isinstance(target, (eager.Tensor, Value)) or isinstance(target, Value) != isinstance(value, Value):
        raise TypeError(f"cannot write a {type(value).__name__} into a {type(target).__name__}")
    if target.shape != value.shape or target.dtype != value.dtype:
        raise ValueError(f"cannot write {value.dtype}{list(value.shape)} into {target.dtype}{list(target.shape)}")
    if not isinstance(target, Value):
        lower(target)[...] = lower(value)
    elif target.persistable:
        raise TypeError(f"a static program cannot write the parameter {target.name!r}; use set_value between runs")
    else:
        target._output = value._output
    return target


def operation(name: str, function: Function, *, method: bool = False) -> Function:
    """``function`` as Paddle has it, with ``name=`` and ``out=``. A Tensor's ``method`` computes in static mode too."""
    signature = inspect.signature(function)
    aliases = {alias: own for alias, own in _ALIASES.items() if alias not in signature.parameters}
    positional = [each for each in signature.parameters.values() if each.kind < each.KEYWORD_ONLY]
    most = math.inf if any(each.kind is each.VAR_POSITIONAL for each in positional) else len(positional)
    if "<lambda>" in function.__qualname__:
        function.__qualname__ = name  # which Python's own errors about arguments show

    def paddles(*args: Any, **kwargs: Any) -> Any:
        label, out = kwargs.pop("name", None), kwargs.pop("out", None)
        if len(args) == most + 1 and isinstance(args[-1], str):
            args, label = args[:-1], args[-1]
        if kwargs:
            spelled = {aliases.get(key, key): each for key, each in kwargs.items()}
            unknown = [key for key in kwargs if aliases.get(key, key) not in signature.parameters]
            if unknown or len(spelled) < len(kwargs):
                raise TypeError(f"eager does not provide paddle's {name} with {unknown or list(kwargs)}")
            kwargs = spelled
        found = call(name, function, args, kwargs, records=_context.settings.static and not method)
        if label is not None and isinstance(found, (Tensor, Value)):
            found.name = label
        return found if out is None else write(out, found)

    paddles.__name__ = paddles.__qualname__ = name
    paddles.__doc__ = function.__doc__ or f"Paddle's ``{name}``."
    vars(paddles)["__signature__"] = signature
    return paddles


def operations(table: dict[str, Function]) -> dict[str, Function]:
    return {name: operation(name, function) for name, function in table.items()}


def by_name(*functions: Function) -> dict[str, Function]:
    """A table of functions. A trailing underscore only keeps a built-in from being hidden."""
    return {each.__name__.rstrip("_"): each for each in functions}


def marked(**marks: Any) -> Callable[[Function], Function]:
    """Give a function an ``outline``, or say that it ``stops_gradient``."""

    def mark(function: Function) -> Function:
        vars(function).update(marks)
        return function

    return mark
