"""A carry that starts as a Python number and becomes an array, as ``total = 0`` does in a sum of vectors.

A ``While`` has one type for it, and a trip may tell a number from an array. So the first trip is made apart.
"""

from collections.abc import Callable, Sequence
from typing import Any

from eager._core.convert import hold, operand
from eager._core.dtypes import is_half, is_integer
from eager._core.trees import Nest
from eager._core.value import Value
from eager._core.views import broadcast
from eager.primitives.elementwise import logical_not
from eager.transforms.control.agreement import converted, converted_leaf, leaf_type
from eager.transforms.control.regions import recorded_branch


def would_show(first: Value, settled: Value) -> bool:
    """Whether a trip could compute otherwise with a number in the type that it settles on, beyond rounding."""
    is_narrow = settled.dtype.name != "int64" if is_integer(settled.dtype) else is_half(settled.dtype)
    return first.shape != settled.shape or (bool(first.weak) and is_narrow)


def spread(tree: Any, types: Sequence[Any]) -> Any:
    """What a loop of no trips gives: its first carry, with each number in the type that trips would give it."""
    nest = Nest(tree)
    return nest.rebuilt([_spread(leaf, kind) for leaf, kind in zip(nest.leaves, types, strict=True)])


def _spread(leaf: Any, kind: Any) -> Any:
    own = leaf_type(leaf)
    if own is None or own.ndim:
        return leaf
    if kind.ndim:
        return hold(broadcast(converted(operand(leaf), kind), kind.shape)).copy()
    return leaf if own.dtype == kind.dtype else converted_leaf(leaf, kind)


def if_it_starts(name: str, starts: Value, tree: Any, loop: Callable[[], Any]) -> Any:
    """``loop()``, which makes at least one trip from this carry, where a hidden flag says so."""
    types: list[Any] = []

    def some_trips() -> Any:
        found = loop()
        types.extend(map(leaf_type, Nest(found).leaves))
        return found

    return recorded_branch(name, logical_not(starts), [some_trips, lambda: spread(tree, types)])
