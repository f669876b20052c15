"""The containers among a jitted function's arguments, and what the function does to them."""

from collections.abc import Collection, Iterable, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from eager._core import records, traits
from eager._core.convert import operand
from eager._core.dispatch import is_followed
from eager._core.dtypes import Bfloat16Scalar
from eager._core.edits import Edits, undo, warn_of_lost_edits
from eager._core.frames import warn
from eager._core.host import concrete, peek
from eager._core.overlap import any_shared, warn_of_second_name
from eager._core.reach import arrays_within_reach
from eager._core.tensor import Tensor
from eager._core.trees import Branches, Nest, is_edited, is_intact, leaves
from eager.graph._calls import is_opened
from eager.graph.attributes import Watched, contents, differs

_RUN_TIME = (Tensor, np.ndarray, float, complex, np.inexact, Bfloat16Scalar)


def _is_plain(item: Any) -> bool:
    """Whether it is an instance of a user's class that is neither a Cell nor a dataclass."""
    if isinstance(item, (*_RUN_TIME, Watched, type, ModuleType)) or records.is_record(item):
        return False
    return type(item).__dictoffset__ != 0 and type(item).__module__.partition(".")[0] != "eager"


def _at(path: Any, held: dict[Any, Any]) -> dict[Any, Any]:
    return {path: held[path]} if path in held else {}


def check_second_names(f: Any, written: list[Tensor]) -> None:
    """Warn if ``f`` closes over an ndarray on the memory of an argument that it writes. The recording has a copy."""
    values = [operand(each) for each in written if traits.is_on_shared_memory(each)]
    if shared := [peek(concrete(each)) for each in values if not is_followed(each)]:
        named = [each for each in arrays_within_reach(f) if isinstance(each, np.ndarray)]
        if named and any_shared(shared + named, range(len(shared))):
            warn_of_second_name("jit")


class Containers:
    """The function gets copies of lists, dicts and dataclasses, but a dataclass that is in the signature as it is."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], static: Collection[int | str]) -> None:
        self._static, self._count = static, len(args)
        self._named: dict[Any, Any] = dict(enumerate(args)) | kwargs
        self._nest = Nest(self._dynamic(args, kwargs), is_opened, numeric=False)
        unopened = [*self._nest.leaves, *leaves(list(map(self._named.get, static)))]
        self._objects = [(x, contents(vars(x))) for x in {id(x): x for x in unopened if _is_plain(x)}.values()]
        whole = filter(records.is_record, unopened)
        inside = {id(x): x for each in whole for x in records.everything_in(each) if records.is_container(x)}
        self._originals: Branches = [
            (x, tuple(x) if isinstance(x, (tuple, list)) else records.contents(x)) for x in inside.values()
        ]
        self._copies: Branches = []
        self._given: set[int] = set()
        self._edits: Edits | None = None

    def _dynamic(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[Any, Any]:
        return {name: each for name, each in [*enumerate(args), *kwargs.items()] if name not in self._static}

    def filled(self, tensors: Iterator[Tensor]) -> tuple[list[Any], dict[str, Any]]:
        """The function's arguments, with these as the run-time inputs."""
        given = [next(tensors) if isinstance(leaf, _RUN_TIME) else leaf for leaf in self._nest.leaves]
        copy = self._nest.rebuilt(given)
        self._copies = self._nest.branches(copy)
        self._given = {id(x) for x in given if isinstance(x, Tensor)} | {id(x) for x, _ in self._copies}
        named = self._named | copy
        return [named.pop(i) for i in range(self._count)], named

    def is_result(self, record: Any, level: int) -> bool:
        """Whether each call must make this dataclass anew, where the function of this ``level`` has returned it."""
        return not any(record is x for x, _ in self._originals) and any(
            id(x) in self._given or (isinstance(x, Tensor) and traits.is_made_since(x, level))
            for x in records.everything_in(record)
        )

    def note_edits(self) -> list[Any] | None:
        """The leaves that the function has put into dataclasses, or None if it has changed none."""
        self._check_objects()
        branches = self._copies + self._originals
        if not is_edited(branches):
            return None
        warn_of_lost_edits("jit", branches)
        self._edits = Edits(branches, repeated=True)
        stored, self._edits.leaves = self._edits.leaves, []
        return stored if self._edits else None

    def hand_back(self, args: tuple[Any, ...], kwargs: dict[str, Any], refs: dict[int, Tensor]) -> None:
        """The function has run as plain Python, so the caller's containers are to be as it left their copies."""
        pairs = list(zip(self._copies, self._nest.branches(self._dynamic(args, kwargs)), strict=True))
        members = [zip(*(records.contents(x[1]).values() for x in pair), strict=True) for pair in pairs]
        theirs = refs | {id(copy): own for each in members for copy, own in each}
        undo(
            [
                (own, {key: theirs.get(id(x), x) for key, x in records.contents(copy).items()})
                for (copy, before), (own, _) in pairs
                if not is_intact(copy, before)
            ]
        )
        self._originals = []

    def _check_objects(self) -> None:
        for item, before in self._objects:
            if differs(before, now := contents(vars(item))):
                name = next(path[0] for path in before | now if differs(_at(path, before), _at(path, now)))
                warn(
                    f"jit: the function changes {type(item).__name__}.{name}, but its Python runs only while it is "
                    f"recorded, so later calls will not. Write a tensor in place, keep the state in a dataclass, or "
                    f"use eager.fuse, which runs the Python on every call"
                )

    def signature_was_edited(self) -> bool:
        return is_edited(self._originals)

    def assumptions(self) -> list[tuple[object, str, object]]:
        """The arrays that the signature's dataclasses hold. Their hashes need not tell when one is replaced."""
        found = [(x, held) for x, held in self._originals if records.is_record(x)]
        return [(x, name, item) for x, held in found for name, item in held.items() if isinstance(item, Tensor)]

    def close(self) -> None:
        """End the recording: the caller's objects are as they were, and its arrays are let go."""
        undo(self._originals)
        self._nest.leaves.clear()
        self._named, self._copies, self._objects = {}, [], []

    def edit(self, args: tuple[Any, ...], kwargs: dict[str, Any], stored: Iterable[Any]) -> None:
        """Change a call's dataclasses as the function did."""
        assert self._edits is not None, "only a recording that edits asks"
        branches = self._nest.branches(self._dynamic(args, kwargs)) + self._originals
        self._edits.apply("jit", branches, stored, (args, kwargs))
