"""Finding the arrays that an object holds, or that a function can get at without being passed them."""

import dis
import gc
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from eager._core.tensor import Tensor
from eager._core.wrapper import FunctionLike

_OPAQUE = (type, ModuleType, FrameType, CodeType, str, bytes, int, float, complex, type(None))
_LIBRARIES = ("eager", "numpy", "scipy")
_LONGEST = 1000  # a longer list or dict is a data set or a log, and too slow to search at each call


def tensors_in(holder: Any) -> list[Tensor]:
    """Every tensor that an object refers to, at any depth, other than through a module or a class."""
    found, seen, pending = [], {}, [holder]
    while pending:
        item = pending.pop()
        if isinstance(item, _OPAQUE) or id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, FunctionType):
            pending += [item.__closure__, item.__defaults__, item.__kwdefaults__]
        elif isinstance(item, np.ndarray):
            pending += list(item.flat) if item.dtype == object else []
        else:
            pending += gc.get_referents(item)
    return found


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    """The globals that the code reads, the attributes that it reads, and the outer variables that it rebinds."""
    steps = list(dis.get_instructions(code))
    kinds = [("LOAD_GLOBAL",), ("LOAD_ATTR", "LOAD_METHOD"), ("STORE_GLOBAL", "STORE_DEREF")]
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    read, attributes, rebound = (
        frozenset(step.argval for step in steps if step.opname in kind).union(*(each[i] for each in inner))
        for i, kind in enumerate(kinds)
    )
    return read, attributes, rebound


def variables(function: FunctionType) -> dict[str, Any]:
    """The outer variables that a function reads and never rebinds, with what they name now."""
    read, _, rebound = _names_in(function.__code__)
    found = {name: function.__globals__[name] for name in read if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return {name: item for name, item in found.items() if name not in rebound}


def _is_users(function: FunctionType) -> bool:
    return function.__globals__.get("__name__", "").partition(".")[0] not in _LIBRARIES


def _attributes(item: Any, names: set[str]) -> Iterator[Any]:
    """Those attributes and methods of an object. It runs none of the object's code."""
    for name in names:
        for scope in (item, *type(item).__mro__[:-1]):
            with suppress(AttributeError, KeyError):
                found = object.__getattribute__(scope, "__dict__")[name]
                is_slot = type(found).__name__ == "member_descriptor"
                yield found.__get__(item) if is_slot else found.fget if isinstance(found, property) else found
                break


def arrays_within_reach(start: Any, *, in_containers: bool = True) -> list[Any]:
    """The tensors and ndarrays that functions can name: by variables and defaults, and the attributes that they read.

    It goes by the code's text, so it may find one that no call touches, and miss one that ``getattr`` fetches.
    """
    found, seen, pending = [], {}, [start]
    names, objects = {"__call__", "construct", "forward"}, []
    while pending:
        item = pending.pop()
        if isinstance(item, _OPAQUE) or id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, (Tensor, np.ndarray)):
            found.append(item)
        elif isinstance(item, (tuple, list, dict)):
            if in_containers and len(item) <= _LONGEST:
                pending += item.values() if isinstance(item, dict) else item
        elif isinstance(item, FunctionLike):
            pending.append(item._f)
        elif isinstance(item, partial):
            pending += [item.func, *item.args, *item.keywords.values()]
        elif isinstance(item, MethodType):
            pending += [item.__func__, item.__self__]
        elif not isinstance(item, FunctionType):
            objects.append(item)
            pending += _attributes(item, names)
        else:
            new = set(_names_in(item.__code__)[1]) - names if _is_users(item) else set()
            names |= new
            pending += [x for each in objects for x in _attributes(each, new)] if new else []
            if _is_users(item):
                pending += [
                    *variables(item).values(),
                    *(item.__defaults__ or ()),
                    *(item.__kwdefaults__ or {}).values(),
                ]
            pending.append(getattr(item, "__wrapped__", None))
    return found
