"""The attributes of Cells that a function reads while ``jit`` records it.

A recording holds what they were. So it is made again once one of them has been set to something else, and a function
that changes one itself is warned, since a replay would not.
"""

import dataclasses
import inspect
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from types import FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.convert import operand
from eager._core.dispatch import recorder
from eager._core.forwarding import Forwarding
from eager._core.frames import warn, warner
from eager._core.tensor import Tensor
from eager.graph.lazy import is_stepped, keep_constants

_Key = tuple[int, str]  # the id of a Cell, and the name of an attribute
_Contents = dict[tuple[Any, ...], Any]

_UNSET = object()
_SIMPLE = (int, float, complex, str, bytes, frozenset, np.generic)
_MOST_COMPARED = 1 << 16  # elements; a larger ndarray or container is taken to be a table
_MOST_IN_OBJECT = 256  # leaves
_DEEPEST_OBJECT = 6  # containers and objects above it


def _attribute(cell: Any, name: str) -> Any:
    """What an attribute holds, without running a property."""
    own = object.__getattribute__(cell, "__dict__")
    if name in own:
        return own[name]
    shared = getattr(type(cell), name, _UNSET)
    return _UNSET if callable(shared) or hasattr(type(shared), "__get__") else shared


def _is_same(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return isinstance(old, _SIMPLE) and bool(old == new)


def _is_users(kind: type) -> bool:
    """Whether a class and its bases are all the program's own. A library's objects keep caches and locks."""
    for each in kind.__mro__[:-1]:
        package = str(each.__module__).partition(".")[0]
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        is_library = package == "eager" or package in sys.stdlib_module_names or "-packages" in file
        if is_library and package not in ("abc", "typing"):
            return False
    return kind is not object


def _leaves(item: Any, path: tuple[Any, ...], above: tuple[int, ...]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    children: Any = ()
    if id(item) in above or item is None or item is _UNSET:
        return
    if isinstance(item, (dict, list, tuple, deque, set)) and len(item) > _MOST_COMPARED:
        yield path, id(item)
    elif isinstance(item, dict):
        children = item.items()
    elif isinstance(item, (list, tuple, deque)):
        children = enumerate(item)
        yield path, len(item)
    elif isinstance(item, set):
        yield path, frozenset(item)
    elif isinstance(item, np.ndarray) and item.size <= _MOST_COMPARED:
        yield path, (item.shape, item.tobytes())
    elif not isinstance(item, (Watched, type)) and (type(item) is SimpleNamespace or dataclasses.is_dataclass(item)):
        children = getattr(item, "__dict__", {}).items()
    elif len(above) <= _DEEPEST_OBJECT and _is_users(type(item)) and type(item).__dictoffset__:
        own = object.__getattribute__(item, "__dict__")
        inside = list(islice(_leaves(own, path, (*above, id(item))), _MOST_IN_OBJECT + 1))
        yield from inside if len(inside) <= _MOST_IN_OBJECT else [(path, item)]
    else:
        yield path, item
    for key, child in list(children):
        yield from _leaves(child, (*path, key), (*above, id(item)))


def contents(item: Any) -> _Contents:
    """What ``item`` holds now, by path, for ``differs`` to compare. None counts as nothing."""
    return dict(_leaves(item, (), ()))


def differs(before: _Contents, after: _Contents) -> bool:
    """Whether something was replaced or removed, or a tensor added. Anything else that is new may be a cache."""
    if any(isinstance(leaf, Tensor) for path, leaf in after.items() if path not in before):
        return True
    return not all(_is_same(leaf, after.get(path, _UNSET)) for path, leaf in before.items())


def _tensors(found: _Contents) -> list[Tensor]:
    return [leaf for leaf in found.values() if isinstance(leaf, Tensor)]


def _tensors_below(cell: Any, seen: set[int]) -> Iterator[Tensor]:
    """Those of a Cell and of the Cells that it holds."""
    if isinstance(cell, Watched) and id(cell) not in seen:
        seen.add(id(cell))
        found = contents(vars(cell))
        yield from _tensors(found)
        for leaf in found.values():
            yield from _tensors_below(leaf, seen)


def _is_recorded(tensor: Tensor, tracing: Any) -> bool:
    return traits.is_made_since(traits.owner(tensor), tracing.level)


def _is_filled(old: Any, new: Any) -> bool:
    """Whether a flag was raised or a set has grown, which a second run would not do again."""
    return (old is False and new is True) or (type(old) is type(new) is frozenset and old < new)


class _Assumptions:
    """The attributes on which one recording rests. They are one fact, so that its call checks them all at once."""

    def __init__(self) -> None:
        self.items: dict[_Key, Any] = {}
        self.broken: set[_Key] = set()
        self.hold = True

    def add(self, cell: "Watched", name: str, item: Any) -> None:
        self.items[id(cell), name] = item
        if id(cell) not in _dependants:
            _dependants[id(cell)] = weakref.WeakSet()
            weakref.finalize(cell, _dependants.pop, id(cell), None)
        _dependants[id(cell)].add(self)

    def check(self, key: _Key, item: Any) -> None:
        if key in self.items:
            (self.broken.discard if _is_same(self.items[key], item) else self.broken.add)(key)
            self.hold = not self.broken


@dataclasses.dataclass
class _Read:
    cell: "Watched"
    name: str
    item: Any
    contents: _Contents
    warn: Callable[[str], None]
    earlier: list[Any]  # for a flag that was down, the function's effects until it read it
    guarded: list[Any] = dataclasses.field(default_factory=list)  # and those from then until it set it
    stored: list[tuple[Tensor, Any]] = dataclasses.field(default_factory=list)  # each with its value when it was set
    stepped: bool = False


class _Watch:
    """What a running recording has done with attributes. One that it set before reading it is only a variable."""

    def __init__(self, tracing: Any) -> None:
        self.tracing = tracing
        self.reads: dict[_Key, _Read] = {}
        self.variables: dict[_Key, Watched] = {}  # it holds the Cells, so that their ids stay theirs

    def read(self, cell: "Watched", name: str) -> None:
        key = (id(cell), name)
        if key not in self.reads and key not in self.variables:
            item = _attribute(cell, name)
            self.reads[key] = _Read(cell, name, item, contents(item), warner(), self.effects() if item is False else [])
            self.reads[key].stepped = is_stepped(name)

    def write(self, cell: "Watched", name: str, item: Any) -> None:
        key = (id(cell), name)
        if any(key in each.items for each in self.inherited()):
            self.read(cell, name)
        if (read := self.reads.get(key)) is None:
            self.variables[key] = cell
            return
        read.warn = warner()
        read.stepped |= is_stepped(name)
        if isinstance(item, Tensor) and item is not read.item:
            read.stored.append((traits.owner(item), operand(traits.owner(item))))
        if read.item is False:
            earlier = set(map(id, read.earlier))
            read.guarded = [each for each in self.effects() if id(each) not in earlier]

    def inherited(self) -> list[_Assumptions]:
        """Those of the jitted functions that this one has called."""
        return [fact[0] for fact in self.tracing.assumed if isinstance(fact[0], _Assumptions)]

    def effects(self) -> list[Any]:
        """What the function has so far written into older tensors, or left in attributes."""
        written = [
            x for root, own in self.tracing.bindings() if (x := operand(own)) is not self.tracing.initial[id(root)]
        ]
        held = [_attribute(cell, name) for (_, name), cell in self.variables.items()]
        return written + _tensors(contents(held))

    def only_sets_up(self, read: _Read, now: _Contents) -> bool:
        """Whether later runs would leave the attribute as this one has. If so its new tensors get their data."""
        kept = {path: leaf for path, leaf in read.contents.items() if not _is_filled(leaf, now.get(path))}
        if differs(kept, {path: now[path] for path in kept if path in now}):
            return False
        new = {path: leaf for path, leaf in now.items() if not _is_same(read.contents.get(path, _UNSET), leaf)}
        if new and (read.stepped or any(operand(tensor) is not value for tensor, value in read.stored)):
            return False
        if not new:
            return True
        if not all(isinstance(each, Tensor) for each in read.guarded):
            return False
        beside = [*read.guarded, *(x for leaf in new.values() for x in _tensors_below(leaf, set()))]
        return keep_constants(self.tracing, _tensors(new) + [x for x in beside if _is_recorded(x, self.tracing)])

    def finish(self) -> None:
        assumptions, lost = _Assumptions(), []
        for read in self.reads.values():
            item = _attribute(read.cell, read.name)
            if not self.only_sets_up(read, contents(item)):
                lost.append(read)
            assumptions.add(read.cell, read.name, item)
        if lost:
            # It stays as it is: another recording would find, in the attribute, a tensor that has no data.
            self.tracing.assumed = [fact for fact in self.tracing.assumed if not isinstance(fact[0], _Assumptions)]
        elif self.reads:
            self.tracing.assume([(assumptions, "hold", True)])
        for read in lost:
            read.warn(
                f"jit: the function changes {type(read.cell).__name__}.{read.name}, but its Python runs only while it "
                f"is recorded, so later calls will not. Keep state in a tensor that is made beforehand, and write it "
                f"in place, as in self.{read.name}[...] = value; or use eager.fuse, which runs the Python on every call"
            )


_dependants: dict[int, weakref.WeakSet[_Assumptions]] = {}  # by the id of a Cell
_watches: dict[Any, _Watch] = {}  # by the recording
_switching = threading.RLock()


def _current_watch() -> _Watch | None:
    active: Any = recorder()
    while active is not None and active.captures:  # the body of a branch or a loop is part of the function
        active = active.outer
    return _watches.get(active)


class Watched(Forwarding):
    """The base of Cell, which tells recordings of its attributes."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not issubclass(cls.__base__ or object, Watched) and cls.__new__ is Forwarding.__new__:
            # After a mixin, Python allocates it as it does any object, and refuses to copy it by our `__new__`.
            cls.__new__ = lambda kind, *args, **kwargs: object.__new__(kind)  # type: ignore[method-assign]

    def __setattr__(self, name: str, item: Any) -> None:
        if _watches and (watch := _current_watch()):
            watch.write(self, name, item)
        super().__setattr__(name, item)
        if id(self) in _dependants:
            _tell_dependants(self, name)

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        _tell_dependants(self, name)


def _tell_dependants(cell: Watched, name: str) -> None:
    for assumptions in list(_dependants.get(id(cell), ())):
        assumptions.check((id(cell), name), _attribute(cell, name))


def _noting_reads(self: Watched, name: str) -> Any:
    # `training` makes an assumption of its own, which also holds for a function that switches it.
    if (watch := _current_watch()) and name != "_training" and not name.endswith("__"):
        watch.read(self, name)
    return super(Watched, self).__getattribute__(name)


@contextmanager
def watching_attributes(tracing: Any) -> Iterator[None]:
    """Around the Python that ``tracing`` records."""
    watch = _Watch(tracing)
    try:
        with _switching:
            _watches[tracing] = watch
            # Only for so long: a class with this method pays for it at every attribute.
            Watched.__getattribute__ = _noting_reads  # type: ignore[method-assign, assignment]
        yield
    finally:
        with _switching:
            _watches.pop(tracing, None)
            if not _watches and "__getattribute__" in vars(Watched):
                del Watched.__getattribute__
    if not tracing.gave_way:
        watch.finish()


def _outer_variables(f: Any) -> dict[str, Any]:
    """What a function closes over or names as a global."""
    function = inspect.unwrap(getattr(f, "construct", f) if isinstance(f, Watched) else f)
    function = function.__func__ if inspect.ismethod(function) else function
    if not isinstance(function, FunctionType):
        return {}
    code, names = function.__code__, function.__globals__
    found = {name: names[name] for name in code.co_names if name in names}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it has no value yet
            found[name] = cell.cell_contents
    return found


@contextmanager
def watching_variables(tracing: Any, f: Any) -> Iterator[None]:
    """Around a recording of ``f``, to warn if it replaces something in an outer container with a recorded tensor."""
    variables = _outer_variables(f)
    before = {name: dict(islice(_leaves(item, (), ()), _MOST_IN_OBJECT)) for name, item in variables.items()}
    yield
    for name, item in () if tracing.gave_way else variables.items():
        now = islice(_leaves(item, (), ()), _MOST_IN_OBJECT)
        stored = _tensors({path: leaf for path, leaf in now if before[name].get(path, leaf) is not leaf})
        if any(_is_recorded(each, tracing) for each in stored):
            warn(
                f"jit: the function stores a tensor in {name}, but its Python runs only while it is recorded, so later "
                f"calls will not. Write the tensor that is there in place, with [...] = value; or use eager.fuse, "
                f"which runs the Python on every call"
            )
