"""How far apart the bounds of a slice are, where a transform hides the bounds themselves.

The answer only proposes a length, which ``window_start`` checks against the real bounds on every run. So this may
overlook a narrow integer that wraps, or the axis along which a batch lies: those end in an error, not a wrong element.
"""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.dispatch import Wrapper, is_followed, recorder, settled
from eager._core.dtypes import is_integer
from eager._core.host import concrete, peek
from eager._core.recorder import recorders
from eager._core.value import Value

Definition = tuple[Any, Any, list[Value]]  # the primitive, its parameters and its operands
Sum = dict[int, int]  # the coefficient of each atom, none of them 0

_ONE = 0  # the atom whose coefficient is the constant term
# Bounds usually part a few operations back, and the counter of an unrolled loop has a long history before that.
_BUDGETS = (16, 256, 4096)
_SIGNS = {
    "add": (1, 1),
    "subtract": (1, -1),
    "negative": (-1,),
    **dict.fromkeys(["positive", "astype", "as_number", "to_device", "stop_gradient"], (1,)),
}


def resolve(value: Value) -> tuple[Value, Definition | None]:
    """What lies beneath a value's wrappers, and the recorded operation that made it, if that is known.

    Two values with no definition count as equal only if they resolve to the same object.
    """
    value = _unwrapped(_source(value))[0]
    definitions = (each.definition(value) for each in recorders())
    return value, next(filter(None, definitions), None)


def _source(value: Value) -> Value:
    """The value outside that an input of a branch or a loop stands for."""
    for each in recorders():
        if each.captures and each.owns(inner := _unwrapped(value)[0]) and each.definition(inner) is None:
            value = each.source_of(inner)
    return value


def is_hidden(value: Value) -> bool:
    """Whether ``vmap`` or a recording keeps the number in a 0-d value from Python."""
    inner, maps = _unwrapped(value)
    return bool(maps) or not _has_data(inner)


def distance(start: Value, stop: Value) -> int | None:
    """``stop - start`` for two 0-d integers, or None unless it is the same in every call and every example."""
    (first, first_maps), (last, last_maps) = _unwrapped(_source(start)), _unwrapped(_source(stop))
    if _has_data(first) and _has_data(last):
        maps = sorted({*first_maps, *last_maps})
        gaps = _examples(last, last_maps, maps) - _examples(first, first_maps, maps)
        return int(gaps.flat[0]) if gaps.size and (gaps == gaps.flat[0]).all() else None
    for budget in _BUDGETS:
        expansion = _Expansion([start, stop], budget)
        gap = _combined([(1, expansion.sum_for(stop)), (-1, expansion.sum_for(start))])
        if _is_constant(gap):
            return gap.get(_ONE, 0)
        if expansion.is_complete:
            break
    return None


def _unwrapped(value: Value) -> tuple[Value, list[int]]:
    """The value beneath all transforms, and the level of each ``vmap`` that maps it."""
    maps = []
    while isinstance(value := settled(value), Wrapper) and value.level > 1:
        maps += [value.level] * (value.inner.ndim - value.ndim)
        value = value.inner
    return value, maps


def _has_data(value: Value) -> bool:
    active = recorder()
    return not is_followed(value) and not (value.level and active is not None and active.tracing)


def _examples(batch: Value, own: list[int], maps: list[int]) -> NDArray[np.int64]:
    lengths = dict(zip(sorted(own), batch.shape, strict=True))
    return np.array(peek(concrete(batch))).astype(np.int64).reshape(1, *[lengths.get(level, 1) for level in maps])


def _is_constant(total: Sum) -> bool:
    return total.keys() <= {_ONE}


def _combined(terms: list[tuple[int, Sum]]) -> Sum:
    total: Sum = {}
    for factor, each in terms:
        for atom, coefficient in each.items():
            # It wraps as int64 does, which also keeps repeated products small.
            total[atom] = (total.get(atom, 0) + factor * coefficient + 2**63) % 2**64 - 2**63
    return {atom: coefficient for atom, coefficient in total.items() if coefficient}


def _keeps_elements(path: Any) -> bool:
    """Whether a view only adds, drops or stretches axes of length 1."""
    source, flat, _, axes = path.parts()
    moving = [(length, axis, step) for length, axis, step in axes if length > 1 and step]
    return not flat and moving == [(length, axis, 1) for axis, length in enumerate(source) if length > 1]


class _Expansion:
    """Values as sums of atoms, by the definitions of the ``budget`` values that are nearest to them."""

    def __init__(self, values: list[Value], budget: int) -> None:
        self.definitions: dict[int, tuple[Value, Definition | None]] = {}
        self.sums: dict[int, Sum] = {}
        self.atoms: dict[Any, int] = {}
        self.is_complete = True
        waiting = deque(values)
        while waiting:
            value, definition = resolve(waiting.popleft())
            if id(value) in self.definitions:
                continue
            if definition is not None and len(self.definitions) >= budget:
                definition, self.is_complete = None, False
            self.definitions[id(value)] = value, definition
            waiting.extend(definition[2] if definition else ())

    def sum_for(self, wanted: Value) -> Sum:
        goal = id(resolve(wanted)[0])
        stack = [goal]
        while stack:
            value, definition = self.definitions[stack[-1]]
            operands = [id(resolve(each)[0]) for each in definition[2]] if definition else []
            if missing := [each for each in operands if each not in self.sums]:
                stack += missing
            elif definition is None:
                self.sums[stack.pop()] = self._leaf(value)
            else:
                self.sums[stack.pop()] = self._node(value, definition, [self.sums[each] for each in operands])
        return self.sums[goal]

    def _atom(self, *key: Any) -> Sum:
        return {self.atoms.setdefault(key, len(self.atoms) + 1): 1}

    def _leaf(self, value: Value) -> Sum:
        if value.size != 1 or not _has_data(value):
            return self._atom(id(value))
        number = peek(concrete(value))
        if is_integer(value.dtype):
            return _combined([(number.item(), {_ONE: 1})])
        return self._atom(value.dtype, number.tobytes())

    def _node(self, value: Value, definition: Definition, sums: list[Sum]) -> Sum:
        primitive, params, operands = definition
        name = "" if primitive is None else primitive.name
        if name.startswith("assign_") and params.covers_all:
            name = name.removeprefix("assign_")
        if all(is_integer(each.dtype) for each in [value, *operands]):
            if name in _SIGNS:
                return _combined(list(zip(_SIGNS[name], sums, strict=True)))
            if name == "multiply" and any(map(_is_constant, sums)):
                factor, other = sums if _is_constant(sums[0]) else sums[::-1]
                return _combined([(factor.get(_ONE, 0), other)])
            if name == "view" and (_keeps_elements(params) or _is_constant(sums[0])):
                return sums[0]
        return self._atom(primitive, params, value.shape, value.dtype, *[frozenset(each.items()) for each in sums])
