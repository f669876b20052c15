"""What the results of two branches, or a carry before and after a trip, must have in common."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from eager._core import records, traits
from eager._core.convert import hold, operand
from eager._core.frames import users_line
from eager._core.recorder import new_type, type_of
from eager._core.sharded import layout_of
from eager._core.tensor import Tensor
from eager._core.trees import Nest, matching_leaves
from eager._core.value import Value
from eager._kernels.numbers import as_number
from eager._kernels.pointwise import astype
from eager._kernels.transfer import on_device
from eager.ir.printer import type_name
from eager.primitives.families import kind_in_promotion, promoted
from eager.transforms.boundary import ARRAYS

_NUMBERS = {kind: new_type((), kind, weak=True) for kind in (bool, int, float, complex)}


class Mismatch(TypeError, ValueError):
    """Two nests that must be alike are not."""


def leaf_type(leaf: Any) -> Value | None:
    """The type of an array or a number, without reading it, and None for anything else."""
    if isinstance(leaf, Tensor):
        model = traits.spec_of(leaf)
        return new_type(model.shape, model.dtype, model.device, bool(model.weak), traits.layout_in(leaf))
    if type(leaf) in _NUMBERS:
        return _NUMBERS[type(leaf)]
    return type_of(operand(leaf)) if isinstance(leaf, ARRAYS) else None


def is_immutable(leaf: Any) -> bool:
    return traits.is_scalar(leaf) if isinstance(leaf, Tensor) else not isinstance(leaf, np.ndarray)


def joined(first: Value, second: Value, widens: bool = False) -> Value | None:
    """The type that holds both, or None. Only a Python number gives way, unless the first ``widens``."""
    dtype = promoted((kind_in_promotion(first), kind_in_promotion(second)))
    if first.shape != second.shape or (first.device and second.device and first.device != second.device):
        return None
    if not widens and any(each.dtype != dtype and not each.weak for each in (first, second)):
        return None
    layout = layout_of(first) or layout_of(second)
    return new_type(first.shape, dtype, first.device or second.device, bool(first.weak and second.weak), layout)


def converted(value: Value, kind: Value) -> Value:
    if value.dtype != kind.dtype or (value.weak and not kind.weak):
        value = astype(value, params=kind.dtype)
    return as_number(value) if kind.weak and not value.weak else on_device(value, kind.device)


def converted_leaf(leaf: Any, kind: Value) -> Any:
    """A number or an array in another dtype, as the same sort of object where that can be."""
    if isinstance(leaf, Tensor):
        return hold(converted(operand(leaf), kind), traits.is_scalar(leaf))
    if kind.weak:
        return type(kind.dtype.type(0).item())(leaf)
    return leaf.astype(kind.dtype) if hasattr(leaf, "astype") else hold(converted(operand(leaf), kind), True)


def _children(tree: Any) -> dict[Any, Any] | None:
    is_branch = isinstance(tree, (tuple, list, dict)) or (records.is_record(tree) and records.holds_numbers(tree))
    return records.contents(tree) if is_branch else None


def _step(tree: Any, key: Any) -> str:
    if hasattr(tree, "_fields"):
        return f".{tree._fields[key]}"
    return f".{key}" if records.is_record(tree) else f"[{key!r}]"


def _paths(tree: Any, path: str, in_record: bool = False) -> Iterator[str]:
    if (children := _children(tree)) is not None:
        for key, child in children.items():
            yield from _paths(child, path + _step(tree, key), in_record or records.is_record(tree))
    elif tree is not None and (not in_record or records.is_number(tree)):
        yield path


def _described(tree: Any) -> str:
    if (children := _children(tree)) is not None:
        sized = isinstance(tree, (tuple, list))
        return f"a {type(tree).__name__} " + (f"of {len(children)}" if sized else f"with {list(children)}")
    if (kind := leaf_type(tree)) is None:
        return repr(tree) if tree is None or isinstance(tree, str) else f"a {type(tree).__name__}"
    return _spelled(kind)


def _spelled(kind: Value) -> str:
    if kind.weak:
        return f"a Python {type_name(kind)} of shape ()"
    return f"{kind.dtype.name} of shape {tuple(kind.shape)}{type_name(kind).partition(']')[2]}"


def _difference(first: Any, second: Any, path: str) -> tuple[str, Any, Any] | None:
    """The first place where two nests have other containers, and what each has there."""
    mine, theirs = _children(first), _children(second)
    if mine is None and theirs is None:
        return (path, first, second) if (first is None) != (second is None) else None
    if mine is None or theirs is None or mine.keys() != theirs.keys():
        return path, first, second
    found = (_difference(mine[key], theirs[key], path + _step(first, key)) for key in mine)
    return next(filter(None, found), None)


class Model:
    """A nest that others must match. ``types`` are those that hold all the nests seen so far.

    ``wording`` has places for a leaf's name, what it is here, and what it is in the other nest.
    """

    def __init__(self, name: str, root: str, wording: str, tree: Any) -> None:
        self.name, self.root, self.wording, self.nest = name, root, wording, Nest(tree)
        self.leaves = self.nest.leaves
        self.types: list[Any] = list(map(leaf_type, self.leaves))
        self.widening = [False] * len(self.leaves)

    def _mismatch(self, place: str, mine: str, theirs: str) -> Mismatch:
        return Mismatch(f"{self.name}: {users_line()}: {self.wording.format(place, mine, theirs)}")

    def flattened(self, other: Any) -> list[Any]:
        """The leaves of another nest, in this one's order."""
        try:
            return matching_leaves(self.name, other, self.nest.outline)
        except ValueError as error:
            own = self.nest.rebuilt(self.leaves)
            place, mine, theirs = _difference(own, other, self.root) or (self.root, own, other)
            raise self._mismatch(place, _described(mine), _described(theirs)) from error

    def admit(self, k: int, leaf: Any) -> Value | None:
        """Make leaf ``k`` able to hold this one too, or raise. It returns the other's own type."""
        old, new = self.types[k], leaf_type(leaf)
        if old is None and new is None:
            if leaf is self.leaves[k] or (type(leaf) is type(self.leaves[k]) and leaf == self.leaves[k]):
                return None
        elif old is not None and new is not None and (both := joined(old, new, self.widening[k])) is not None:
            self.types[k] = both
            return new
        mine = _described(self.leaves[k]) if old is None else _spelled(old)
        raise self._mismatch(self.place(k), mine, _described(leaf))

    def place(self, k: int) -> str:
        """The name of a leaf, such as ``carry[0]['h']``."""
        return list(_paths(self.nest.rebuilt(self.leaves), self.root))[k]
