"""Dataclass instances as containers of their attributes.

None of a class's own code runs. ``__post_init__`` could reject a gradient, or scale a field for a second time.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from types import MemberDescriptorType
from typing import Any

import numpy as np

from eager._core.tensor import Tensor


def is_record(item: Any) -> bool:
    """Whether it is an instance of a dataclass whose attributes are all of its state."""
    kind: Any = type(item)
    return hasattr(kind, "__dataclass_fields__") and kind.__new__ is object.__new__


def attributes(record: Any) -> dict[str, Any]:
    """Its fields in order, and then its other attributes. A cached property is left to be computed again."""
    kind, state = type(record), object.__getstate__(record)
    own, slots = state if isinstance(state, tuple) else (state, None)
    found = {**(own or {}), **(slots or {})}
    found = {name: found[name] for name in kind.__dataclass_fields__ if name in found} | found
    return {name: item for name, item in found.items() if not isinstance(getattr(kind, name, None), cached_property)}


def assign(record: Any, items: Iterable[tuple[str, Any]]) -> Any:
    """Set attributes, even of a frozen record, and return it."""
    for name, item in items:
        if isinstance(getattr(type(record), name, None), MemberDescriptorType):
            object.__setattr__(record, name, item)
        else:
            vars(record)[name] = item
    return record


def contents(branch: Any) -> dict[Any, Any]:
    """What a tuple, list, dict or record holds now, by position, key or name."""
    if isinstance(branch, (tuple, list)):
        return dict(enumerate(branch))
    return dict(branch) if isinstance(branch, dict) else attributes(branch)


def is_container(item: Any) -> bool:
    return isinstance(item, (tuple, list, dict)) or is_record(item)


def everything_in(tree: Any) -> list[Any]:
    """The containers and leaves of a tree, at any depth. One that holds itself is no tree, and counts as empty."""
    found: list[Any] = []
    entered: dict[int, bool] = {}  # whether the walk is still inside each container
    pending = [(tree, True)]
    while pending:
        item, entering = pending.pop()
        if not entering:
            entered[id(item)] = False
        elif entered.get(id(item)):
            return []
        else:
            found.append(item)
            if id(item) not in entered and is_container(item):
                entered[id(item)] = True
                pending += [(item, False), *((child, True) for child in contents(item).values())]
    return found


def is_number(leaf: Any) -> bool:
    """Whether it is an array or a number. A bool is a setting."""
    return isinstance(leaf, (Tensor, np.ndarray, int, float, complex, np.number)) and not isinstance(leaf, bool)


def holding(test: Callable[[Any], bool]) -> Callable[[Any], bool]:
    """The function that tells whether anything in a tree passes ``test``."""
    return lambda tree: any(map(test, everything_in(tree)))


holds_numbers = holding(is_number)
holds_arrays = holding(lambda leaf: isinstance(leaf, (Tensor, np.ndarray, np.number)))
holds_tensors = holding(lambda leaf: isinstance(leaf, Tensor))
