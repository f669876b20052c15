"""Turning a function of plain tensors into one of Paddle's, which computes or, in static mode, records."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import eager
from eager.compat._checks import is_inexact
from eager.compat.paddle import _context
from eager.compat.paddle._graph import Value, record
from eager.compat.paddle._tensor import Tensor, computed, put
from eager.extend import leaves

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


def call(name: str, function: Function, args: Any, kwargs: dict[str, Any], *, records: bool) -> Any:
    """Paddle's result of ``function``: Values if it ``records`` or is given one, and otherwise Tensors."""
    given = leaves((args, kwargs))
    if not records and not any(isinstance(each, Value) for each in given):
        if _context.settings.device == "cpu":
            return computed(function, args, kwargs)
        with _context.under(_context.settings):
            return computed(function, args, kwargs)
    found, flows = record(name, function, args, kwargs), not getattr(function, "stops_gradient", False)
    if flows and _context.thread.grad_enabled and not all(getattr(each, "stop_gradient", True) for each in given):
        for each in leaves(found):
            each.stop_gradient = not is_inexact(each.dtype)
    return found


def write(target: Any, value: Any) -> Any:
    """Make ``target`` hold ``value``, which has its shape and dtype."""
    if not isinstance(target, (eager.Tensor, Value)) or isinstance(target, Value) != isinstance(value, Value):
        raise TypeError(f"cannot write a {type(value).__name__} into a {type(target).__name__}")
    if target.shape != value.shape or target.dtype != value.dtype:
        raise ValueError(f"cannot write {value.dtype}{list(value.shape)} into {target.dtype}{list(target.shape)}")
    if not isinstance(target, Value):
        put(target, ..., value)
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


def marked(**marks: Any) -> Callable[[Function], Function]:
    """Give a function an ``outline``, or say that it ``stops_gradient``."""

    def mark(function: Function) -> Function:
        vars(function).update(marks)
        return function

    return mark
