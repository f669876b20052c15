"""The containers among a jitted function's arguments, and what the function does to them."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np

from eager._core import records, traits
from eager._core.edits import Edits, undo
from eager._core.tensor import Tensor
from eager._core.trees import Branches, Nest, is_edited
from eager.graph._calls import is_opened

_RUN_TIME = (Tensor, np.ndarray, float, complex, np.inexact)


class Containers:
    """The function gets copies of lists, dicts and dataclasses, but a dataclass that is in the signature as it is."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any], static: Collection[int | str]) -> None:
        self._static, self._count = static, len(args)
        self._named: dict[Any, Any] = dict(enumerate(args)) | kwargs
        self._nest = Nest(self._dynamic(args, kwargs), is_opened, numeric=False)
        whole = filter(records.is_record, [*self._nest.leaves, *map(self._named.get, static)])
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
        leaves = [next(tensors) if isinstance(leaf, _RUN_TIME) else leaf for leaf in self._nest.leaves]
        copy = self._nest.rebuilt(leaves)
        self._copies = self._nest.branches(copy)
        self._given = {id(x) for x in leaves if isinstance(x, Tensor)} | {id(x) for x, _ in self._copies}
        named = self._named | copy
        return [named.pop(i) for i in range(self._count)], named

    def is_result(self, record: Any, level: int) -> bool:
        """Whether each call must make this dataclass anew, where the function of this ``level`` has returned it."""
        return not any(record is x for x, _ in self._originals) and any(
            id(x) in self._given or (isinstance(x, Tensor) and traits.is_made_since(x, level))
            for x in records.everything_in(record)
        )

    def note_edits(self) -> list[Any] | None:
        """The leaves that the function has put into the containers, or None if it has changed none."""
        if not is_edited(self._copies + self._originals):
            return None
        self._edits = Edits(self._copies + self._originals, repeated=True)
        leaves, self._edits.leaves = self._edits.leaves, []
        return leaves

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
        self._named, self._copies = {}, []

    def edit(self, args: tuple[Any, ...], kwargs: dict[str, Any], leaves: Iterable[Any]) -> None:
        """Change a call's containers as the function did."""
        assert self._edits is not None, "only a recording that edits asks"
        branches = self._nest.branches(self._dynamic(args, kwargs)) + self._originals
        self._edits.apply("jit", branches, leaves, (args, kwargs))
