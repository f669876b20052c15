"""Finding the arrays that an object holds, or that a function can get at without being passed them."""

import dis
import gc
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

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
        elif type(item) is FunctionType:
            pending += [item.__closure__, item.__defaults__, item.__kwdefaults__]
        elif isinstance(item, np.ndarray):
            pending += list(item.flat) if item.dtype == object else []
        else:
            pending += gc.get_referents(item)
    return found


@lru_cache(maxsize=1024)
def _names_in(code: CodeType) -> tuple[frozenset[str], ...]:
    """The globals that the code reads, the attributes that it reads, the outer variables it rebinds, its strings."""
    steps = [step for step in dis.get_instructions(code) if isinstance(step.argval, str)]
    kinds = [("LOAD_GLOBAL",), ("LOAD_ATTR", "LOAD_METHOD"), ("STORE_GLOBAL", "STORE_DEREF"), ("LOAD_CONST",)]
    inner = [_names_in(each) for each in code.co_consts if isinstance(each, CodeType)]
    return tuple(
        frozenset(step.argval for step in steps if step.opname in kind).union(*(each[i] for each in inner))
        for i, kind in enumerate(kinds)
    )


class Place(NamedTuple):
    """A variable, an attribute or an item, and what it held when it was found."""

    kind: str
    holder: Any
    key: Any
    item: Any

    def now(self) -> Any:
        """What it holds now, or what it held if it is gone."""
        with suppress(LookupError, ValueError):
            if self.kind == "attribute":
                return next(_attributes(self.holder, [self.key]), self).item
            if isinstance(self.holder, CellType):
                return self.holder.cell_contents
            return self.holder[self.key] if isinstance(self.holder, list) else self.holder.get(self.key, self.item)
        return self.item


def _variables(function: FunctionType, rebound_too: bool) -> list[Place]:
    """The outer variables that a function reads, and never rebinds unless those are wanted too."""
    read, _, rebound, _ = _names_in(function.__code__)
    scope = function.__globals__
    found = [Place("variable", scope, name, scope[name]) for name in read if name in scope]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found.append(Place("variable", cell, name, cell.cell_contents))
    return [place for place in found if rebound_too or place.key not in rebound]


def is_users(function: FunctionType) -> bool:
    return function.__globals__.get("__name__", "").partition(".")[0] not in _LIBRARIES


def _attributes(item: Any, names: Iterable[str]) -> Iterator[Place]:
    """Those attributes and methods of an object. It runs none of the object's code."""
    for name in names:
        for scope in (item, *type(item).__mro__[:-1]):
            with suppress(AttributeError, KeyError):
                found = object.__getattribute__(scope, "__dict__")[name]
                is_slot = type(found).__name__ == "member_descriptor"
                found = found.__get__(item) if is_slot else found.fget if isinstance(found, property) else found
                yield Place("attribute", item, name, found)
                break


def arrays_within_reach(start: Any) -> list[Any]:
    """The tensors and ndarrays that functions can name: by variables and defaults, and the attributes that they read.

    It goes by the code's text, so it may find one that no call touches, and miss one that ``getattr`` fetches.
    """
    return within_reach(start)[0]


def within_reach(start: Any, rebound_too: bool = False) -> tuple[list[Any], list[Place]]:
    """``arrays_within_reach``, and the places that the functions' code can read."""
    found, seen, pending = [], {}, [start]
    names, objects = {"__call__", "construct", "forward"}, []
    places: list[Place] = []
    strings: set[str] = set()
    while pending:
        item, inside = pending.pop(), []
        if isinstance(item, _OPAQUE) or id(item) in seen:
            continue
        seen[id(item)] = item
        if isinstance(item, (Tensor, np.ndarray)):
            found.append(item)
        elif isinstance(item, (tuple, list, dict)):
            if len(item) > _LONGEST:
                continue
            if isinstance(item, tuple):
                pending += item
            else:
                pairs = item.items() if isinstance(item, dict) else enumerate(item)
                inside = [Place("item", item, *pair) for pair in list(pairs)]
        elif isinstance(item, FunctionLike):
            pending.append(item._f)
        elif isinstance(item, partial):
            pending += [item.func, *item.args, *item.keywords.values()]
        elif isinstance(item, MethodType):
            pending += [item.__func__, item.__self__]
        elif not isinstance(item, FunctionType):
            objects.append(item)
            inside = list(_attributes(item, names))
        else:
            if is_users(item):
                _, attributes, _, constants = _names_in(item.__code__)
                new = attributes - names
                names |= new
                strings |= constants
                inside = [place for each in objects for place in _attributes(each, new)]
                inside += _variables(item, rebound_too)
                pending += [*(item.__defaults__ or ()), *(item.__kwdefaults__ or {}).values()]
            pending.append(getattr(item, "__wrapped__", None))
        places += inside
        pending += [place.item for place in inside]
    strings.update(place.item for place in places if place.kind != "item" and type(place.item) is str)
    return found, [x for x in places if x.kind != "item" or type(x.key) is not str or x.key in strings]
