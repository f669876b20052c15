"""What a variable holds where paths meet, and how that is laid out as the results of a branch or the carries of a loop.

A *form* is a tuple of options. With none, no one reads the variable. With several, as where it is None on one path and
an array on another, its value is an ``Either``, which matters only if it is read.
"""

import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from eager._core import records, traits
from eager._core.convert import hold, operand
from eager._core.dtypes import is_half, is_inexact, is_integer
from eager._core.hidden import Limit, PathLimit
from eager._core.reach import tensors_in
from eager._core.tensor import Tensor
from eager._core.trees import rebuild, shell_of
from eager._core.value import Value
from eager._kernels.assign import zeros_like
from eager.capture.effects import made, memory_of
from eager.capture.ragged import Ragged
from eager.capture.regions import revealed, unbound
from eager.capture.rows import Rows
from eager.ir.block import is_like
from eager.ir.printer import type_name
from eager.primitives.helpers import select
from eager.primitives.integers import LARGEST_HIDDEN, forbid
from eager.transforms.calling.state import Abort, current
from eager.transforms.control.agreement import converted, is_immutable, joined, leaf_type
from eager.transforms.control.regions import is_hidden

UNSET: Any = type("Unset", (), {})()
NOTHING: Any = type("Nothing", (), {})()  # in place of a value that no one reads

LARGEST_SINGLE = 2**24  # to which a float32 can add 1

_DEEPEST = 8
_CONSTANTS = (bool, int, float, complex, str, bytes, np.generic)


@dataclass(eq=False)
class Same:
    """One object on every path."""

    item: Any

    def leaves(self, _: Any) -> list[Any]:
        return []

    def built(self, _: Iterator[Any]) -> Any:
        return self.item


@dataclass(eq=False)
class Array:
    """An array or a number. If it is ``mutable`` on some paths only, that is None, and a second leaf says on which."""

    kind: Value
    mutable: bool | None
    number: Any = None  # what it is, while it is one Python number
    is_doubtful: bool = False  # on some paths it is a Python number that its dtype may misread

    def __post_init__(self) -> None:
        self.copies: list[Callable[[], Any]] = []

    def leaves(self, x: Any) -> list[Any]:
        scalar, kind = self.mutable is False, self.kind
        if x is NOTHING:
            x = kind.dtype.type(0).item() if kind.weak else hold(zeros_like(kind), scalar)
            if kind.ndim:  # what stands for no array must not tie the other path's to the CPU
                x = traits.marked_as_ndarray(x)
        flag = [] if self.mutable is not None else [_mutability(x)]
        own: Any = leaf_type(x)
        if isinstance(x, np.ndarray):
            self.copies.append(note_copy(x))
        if (own.dtype, own.weak) != (kind.dtype, kind.weak) or is_immutable(x) != scalar:
            x = hold(converted(operand(x), kind), scalar)
        return [x, *flag]

    def built(self, supply: Iterator[Any]) -> Any:
        x = next(supply)
        if self.is_doubtful and isinstance(x, Tensor):
            current().doubtful[id(x)] = x
        if self.mutable is None:
            current().mixed[id(x)] = (x, next(supply))
        if self.copies and isinstance(x, Tensor):
            current().copied[id(traits.owner(x))] = (x, lambda: any(each() is not None for each in self.copies))
        return x


@dataclass(eq=False)
class Nested:
    """A tuple, or a container that is new on each path."""

    model: Any
    parts: dict[Any, Any]
    is_copy: bool = False  # on some path the container is an older one

    def leaves(self, x: Any) -> list[Any]:
        if self.is_copy and x is not NOTHING:
            current().copied[id(x)] = (x, lambda: True)
        items = {} if x is NOTHING else _contents(x)
        return [leaf for key, part in self.parts.items() for leaf in part.leaves(items.get(key, NOTHING))]

    def built(self, supply: Iterator[Any]) -> Any:
        items = [part.built(supply) for part in self.parts.values()]
        if self.model is Ragged:
            return Ragged.selected(*items)
        found = rebuild(self.model, items)
        if self.is_copy:
            current().copied[id(found)] = (found, lambda: True)
        return made(found)


Option = Same | Array | Nested
Form = tuple[Option, ...]


class Either:
    """One of several values that no one type holds. A hidden ``tag`` says which."""

    def __init__(self, name: str, tag: Any, items: list[Any]) -> None:
        self.name, self.tag, self.items = name, tag, items

    def is_none(self) -> Any:
        self._rule_out(UNSET)
        return next((self.tag == k for k, x in enumerate(self.items) if x is None), False)

    def _rule_out(self, item: Any) -> None:
        for k in [k for k, x in enumerate(self.items) if x is item]:
            error = unbound(self.name) if item is UNSET else PathLimit(f"{self.name} is None for some data only")
            forbid(operand(self.tag == k), type(error), str(error))

    def resolved(self) -> Any:
        """The value to go on with. If that is one array or None, the data must never make it None here."""
        real = [x for x in self.items if x is not UNSET and x is not None]
        if not is_hidden(self.tag):
            if (found := self.items[int(self.tag)]) is UNSET:
                raise unbound(self.name)
            return found
        self._rule_out(UNSET)
        try:
            if len(real) == 1:
                self._rule_out(None)
            if len(real) <= 1:
                return real[0] if real else None
        except Limit:
            pass
        kinds = " or ".join(_described(x) for x in self.items if x is not UNSET)
        cause = Abort(f"{self.name} is {kinds}, as the data decide", "Give it one type and shape on every path")
        return self.items[revealed(self.tag, cause)]


def _described(x: Any) -> str:
    kind = leaf_type(x)
    return type_name(kind) if kind is not None else repr(x) if isinstance(x, str | None) else f"a {type(x).__name__}"


def _mutability(x: Any) -> Any:
    return current().mixed[id(x)][1] if id(x) in current().mixed else not is_immutable(x)


def note_copy(array: Any) -> Callable[[], Any]:
    """A merge has copied an ndarray, so that a write to it would now miss the copy."""
    memory = memory_of(array)
    alive = weakref.ref(memory)
    current().copied[id(memory)] = (alive, alive)
    return alive


def _contents(x: Any) -> dict[Any, Any]:
    return dict(enumerate(x.as_selection())) if isinstance(x, Ragged) else records.contents(x)


def _opened(x: Any, region: Any, is_older: bool) -> Option | None:
    if type(x) is int and abs(x) > LARGEST_HIDDEN:
        return None
    if (kind := leaf_type(x)) is not None:
        mutable = None if id(x) in current().mixed else not is_immutable(x)
        return Array(kind, mutable, x if type(x) in (bool, int, float, complex) else None, id(x) in current().doubtful)
    if isinstance(x, Ragged) and x.as_selection():
        return Nested(Ragged, {k: option_of(each, region) for k, each in _contents(x).items()})
    if records.is_container(x):
        parts = {key: option_of(each, region) for key, each in _contents(x).items()}
        return Nested(shell_of(x), parts, is_older and not isinstance(x, tuple))
    return None


def _is_new(x: Any, region: Any, depth: int = 0) -> bool:
    """Whether it must be made again after the region."""
    if isinstance(x, Tensor):
        return traits.is_made_since(x, region.level)
    if isinstance(x, (Ragged, Rows)):
        return x.region is region
    if isinstance(x, slice):
        return any(_is_new(each, region) for each in (x.start, x.stop, x.step))
    if id(x) in region.fresh and not isinstance(x, (*_CONSTANTS, tuple, range, FunctionType)):
        return True
    if isinstance(x, (FunctionType, MethodType)):
        return any(traits.is_made_since(each, region.level) for each in tensors_in(x))
    inside = records.contents(x).values() if depth < _DEEPEST and records.is_container(x) else ()
    return any(_is_new(each, region, depth + 1) for each in inside)


def option_of(x: Any, region: Any) -> Option:
    """For a value as a ``region`` ends, or with None as one begins."""
    if region is None or not _is_new(x, region):
        return Same(x)
    x = x.items() if type(x) is Rows else x
    if not isinstance(x, (Tensor, tuple, Ragged)):
        if id(x) in region.merged:
            raise Abort(f"a branch or a loop gives a new {type(x).__name__} two names", "Copy it")
        region.merged.add(id(x))
    if (found := _opened(x, region, False)) is None:
        raise Abort(f"a {type(x).__name__} is made in a branch or a loop, and used after it", "Pass on its tensors")
    return found


def form_of(x: Any, region: Any, opens: bool = False) -> Form:
    """With ``opens``, a number or an array is taken to change."""
    items = [] if x is NOTHING else x.items if type(x) is Either else [x]
    options = [option_of(each, region) for each in items]
    return tuple((opens and leaf_type(x) is not None and _opened(x, None, True)) or each for each in options)


def _is_same(first: Any, second: Any) -> bool:
    if first is second or type(first) is not type(second):
        return first is second
    if type(first) is tuple:
        return len(first) == len(second) and all(map(_is_same, first, second))
    return isinstance(first, _CONSTANTS) and repr(first) == repr(second)


def _keeps_its_meaning(number: Array, kind: Value, exact: bool) -> bool:
    """Whether a Python number computes in this dtype as it would have, or if not ``exact`` apart from rounding."""
    x = number.number
    if type(x) is int and is_inexact(kind.dtype) and abs(x) > 2**53:
        return False
    if kind.weak or not number.kind.weak or kind.dtype.name in ("bool", "int64", "float64", "complex128"):
        return True
    if is_integer(kind.dtype):
        return kind.dtype.name == "int32" and (not exact if x is None else abs(x) < 2**31)
    if x is None or is_half(kind.dtype):
        return not exact and not is_half(kind.dtype)
    with np.errstate(all="ignore"):
        return bool(x != x or x == kind.dtype.type(x).item() or (not exact and 1e-37 < abs(x) < 1e38))


def _is_misread(number: Array, kind: Value) -> bool:
    """Whether arithmetic in this dtype could differ from the Python number's by more than rounding."""
    if kind.dtype == np.float32:
        return number.number is not None and LARGEST_SINGLE <= abs(number.number) < np.inf
    return bool(number.kind.weak) and kind.dtype.name in ("bool", "int32", "int64")


def _joined_arrays(first: Array, second: Array, exact: bool) -> Array | None:
    kind = joined(first.kind, second.kind)
    if kind is None or not all(_keeps_its_meaning(each, kind, exact) for each in (first, second)):
        return None
    mutable = first.mutable if first.mutable == second.mutable else None
    doubtful = not kind.weak and any(x.is_doubtful or _is_misread(x, kind) for x in (first, second))
    is_first = is_like(kind, first.kind) and (mutable, doubtful) == (first.mutable, first.is_doubtful)
    return first if is_first else Array(kind, mutable, None, doubtful)


def _joined(first: Any, second: Any, exact: bool) -> Option | None:
    """It is ``first`` itself if that holds both."""
    if type(first) is Same and type(second) is Same and _is_same(first.item, second.item):
        return first
    one, other = (_opened(x.item, None, True) if type(x) is Same else x for x in (first, second))
    if type(one) is Array and type(other) is Array:
        return _joined_arrays(one, other, exact)
    if type(one) is not Nested or type(other) is not Nested or list(one.parts) != list(other.parts):
        return None
    if type(one.model) is not type(other.model) or (one.model is Ragged) != (other.model is Ragged):
        return None
    parts = {key: _joined(part, other.parts[key], exact) for key, part in one.parts.items()}
    if None in parts.values():
        return None
    is_unchanged = parts == one.parts and one.is_copy >= other.is_copy
    return one if is_unchanged else Nested(one.model, parts, one.is_copy or other.is_copy)


def join(first: Form, second: Form, exact: bool) -> Form:
    options = list(first)
    for new in second:
        for k, old in enumerate(options):
            if (both := _joined(old, new, exact)) is not None:
                options[k] = both
                break
        else:
            options.append(new)
    return tuple(options)


def leaves_of(form: Form, x: Any) -> list[Any]:
    x = x.items() if type(x) is Rows and type(form[0]) is not Same else x
    if len(form) == 1 and type(x) is not Either:
        return form[0].leaves(x)
    items = [] if x is NOTHING else x.items if type(x) is Either else [x]
    places = [next(k for k, old in enumerate(form) if _joined(old, Same(each), False)) for each in items]
    if len(set(places)) < len(places):
        raise Abort("a variable has unlike types on the paths through several branches", "Give it one type")
    tag: Any = places[0] if places else 0
    for k, place in enumerate(places[1:], 1):
        tag = hold(converted(select(operand(x.tag == k), place, operand(tag)), traits.spec_of(x.tag)), True)
    given = dict(zip(places, items, strict=True))
    return [tag] * (len(form) > 1) + [y for k, each in enumerate(form) for y in each.leaves(given.get(k, NOTHING))]


def built(name: str, form: Form, supply: Iterator[Any]) -> Any:
    if len(form) < 2:
        return form[0].built(supply) if form else UNSET
    return Either(name if name.isidentifier() else "a result", next(supply), [each.built(supply) for each in form])
