"""A backward rule runs late, so the arrays that it closes over are shown to it as they were in the forward pass."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.dispatch import settled, unrecorded
from eager._core.frames import warn
from eager._core.host import concrete, peek, shareable
from eager._core.memory import retain
from eager._core.reach import Place, within_reach
from eager._core.records import holds_tensors, is_number
from eager._core.tensor import Tensor
from eager._core.trees import Nest
from eager._core.value import Value

# Arrays that a rule has been seen to write, as one that collects gradients does. Those are never rewound.
_outputs: WeakValueDictionary[int, Any] = WeakValueDictionary()

_States = list[tuple[Any, Value]]


def snapshot(x: Any) -> Any:
    """An array as it is now, since the program may write it before it is used."""
    is_array = isinstance(x, np.ndarray) or (isinstance(x, Tensor) and not traits.is_scalar(x))
    return x.copy() if is_array else x


def _states(arrays: list[Any]) -> _States:
    found = []
    for each in arrays:
        with suppress(RuntimeError), unrecorded():  # the error is of one that outlived its vmap
            found.append((each, retain(operand(each))))
    return found


def _has_changed(array: Any, before: Value) -> bool:
    try:
        with unrecorded():
            now, before = settled(operand(array)), settled(before)
    except RuntimeError:  # it outlived its vmap
        return False
    if now is before:
        return False
    if isinstance(array, Tensor) and (now.level or before.level or not traits.has_shared_value(now)):
        return True
    first, second = peek(concrete(now)), peek(concrete(before))
    return not (np.array_equal(first, second) or np.array_equal(first, second, equal_nan=True))


def _can_change(array: Any) -> bool:
    if isinstance(array, Tensor):
        return not traits.is_scalar(array)
    return type(array) is np.ndarray and shareable(array)


def _owners(arrays: list[Any]) -> dict[int, Any]:
    return {id(x): x for x in (traits.owner(x) if isinstance(x, Tensor) else x for x in arrays)}


def _is_among(array: Any, others: dict[int, Any]) -> bool:
    if id(array) in others or isinstance(array, Tensor):
        return id(array) in others
    return any(isinstance(x, np.ndarray) and np.may_share_memory(array, x) for x in others.values())


class Closure:
    """What ``rule`` can reach now, by itself or through the ``others`` that it will be passed.

    ``forward`` holds the functions and arguments of the forward pass. What they do not reach, the rule may be meant to
    read late: an integer may be a counter that it logs, and an array a mask that is filled in afterwards.
    """

    def __init__(self, name: str, rule: Callable[..., Any], others: Any, forward: Any) -> None:
        self.name, self.rule = name, rule
        arrays, places = within_reach((tuple(others), rule))
        self.states = _states([x for x in _owners(arrays).values() if _can_change(x)])
        places = [place for place in places if is_number(place.item)]
        arrays, used = within_reach(forward) if self.states or places else ([], [])
        owners, keys = _owners(arrays), {(id(place.holder), place.key) for place in used}
        self.backward_only = {id(x) for x, _ in self.states if not _is_among(x, owners)}
        self.places = [x for x in places if not isinstance(x.item, (int, np.integer)) or (id(x.holder), x.key) in keys]

    def __call__(self, *args: Any) -> Any:
        rebound = [(place, now) for place in self.places if not _is_same(now := place.now(), place.item)]
        found = self._rewound(args)
        for place, before in rebound:
            if place.now() is before:  # otherwise the rule itself keeps something there
                self._warn_of(place)
                break
        return found

    def _rewound(self, args: tuple[Any, ...]) -> Any:
        if not self.states:
            return self.rule(*args)
        stale = [(x, before) for x, before in self.states if id(x) not in _outputs and _has_changed(x, before)]
        if not stale:
            return self._watching(args, self.states)
        present = _states([x for x, _ in self.states])
        try:
            self._put(stale)
            found = self._watching(args, _states([x for x, _ in self.states]))
            if not any(id(x) in _outputs for x, _ in stale):
                present = [(x, value) for x, value in present if any(x is y for y, _ in stale)]
                if any(id(x) in self.backward_only for x, _ in stale):
                    warn(
                        f"{self.name}: its backward rule closes over an array that was written after the forward pass, "
                        f"and sees it as it was then; to keep that, return it as a residual, and to use the later "
                        f"contents, apply them outside the rule"
                    )
                return _detached(found)
        finally:
            self._put([(x, value) for x, value in present if _has_changed(x, value)])
        return self._rewound(args)  # it wrote one of them, and must do so to what that holds now

    def _watching(self, args: tuple[Any, ...], states: _States) -> Any:
        found = self.rule(*args)
        _outputs.update({id(x): x for x, before in states if id(x) not in _outputs and _has_changed(x, before)})
        return found

    def _put(self, states: _States) -> None:
        for array, value in states:
            if traits.is_readonly(array) if isinstance(array, Tensor) else not array.flags.writeable:
                raise ValueError(
                    f"{self.name}: its backward rule closes over an array that was written after the forward pass; "
                    f"return the array as a residual"
                )
            array[...] = hold(settled(value))

    def _warn_of(self, place: Place) -> None:
        warn(
            f"{self.name}: its backward rule reads the {place.kind} {place.key!r}, which was rebound after the "
            f"forward pass; return it as a residual, or bind it as a default argument"
        )


def _is_same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    return all(isinstance(x, (int, float, complex, np.number)) for x in (first, second)) and bool(first == second)


def _detached(found: Any) -> Any:
    """A rule's result, safe from the writes that undo a rewinding."""
    nest = Nest(found, holds_tensors, numeric=False)
    return nest.rebuilt(map(snapshot, nest.leaves))
