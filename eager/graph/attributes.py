"""The attributes of Cells that a function reads while ``jit`` records it.

A recording holds what they were. So it is made again once one of them has been set to something else, and a function
that changes one itself is warned, since a replay would not.
"""

import dataclasses
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from eager._core.dispatch import recorder
from eager._core.forwarding import Forwarding
from eager._core.frames import warner
from eager._core.tensor import Tensor

_Key = tuple[int, str]  # the id of a Cell, and the name of an attribute
_Contents = dict[tuple[Any, ...], Any]

_UNSET = object()
_SIMPLE = (int, float, complex, str, bytes, frozenset, np.generic)
_MOST_COMPARED = 1 << 16  # elements; a larger ndarray or container is taken to be a table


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
            self.reads[key] = _Read(cell, name, item, contents(item), warner())

    def write(self, cell: "Watched", name: str) -> None:
        key = (id(cell), name)
        if any(key in each.items for each in self.inherited()):
            self.read(cell, name)
        if key in self.reads:
            self.reads[key].warn = warner()
        else:
            self.variables[key] = cell

    def inherited(self) -> list[_Assumptions]:
        """Those of the jitted functions that this one has called."""
        return [fact[0] for fact in self.tracing.assumed if isinstance(fact[0], _Assumptions)]

    def finish(self) -> None:
        assumptions, lost, filled = _Assumptions(), [], False
        for read in self.reads.values():
            now = contents(_attribute(read.cell, read.name))
            if differs(read.contents, now):
                lost.append(read)
            filled |= len(now) > len(read.contents)
            assumptions.add(read.cell, read.name, read.item)
        if lost:
            # It stays as it is: another recording would find, in the attribute, a tensor that has no data.
            self.tracing.assumed = [fact for fact in self.tracing.assumed if not isinstance(fact[0], _Assumptions)]
        elif filled:
            # Only a second run tells a cache from the first step of a count.
            self.tracing.assume([(assumptions, "hold", None)])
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


class Watched(Forwarding):
    """The base of Cell, which tells recordings of its attributes."""

    def __setattr__(self, name: str, item: Any) -> None:
        if _watches and (watch := _watches.get(recorder())):
            watch.write(self, name)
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
    if (watch := _watches.get(recorder())) and name != "_training" and not name.endswith("__"):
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
    watch.finish()
