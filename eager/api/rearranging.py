"""Copies in which elements are repeated, shifted, masked or subtracted from their neighbours."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from eager._core.convert import hold, operand
from eager._core.creation import repeated
from eager._core.dtypes import is_bool, is_exact
from eager._core.functions import join
from eager._core.host import borrow, concrete, peek
from eager._core.layout import as_shape, axis_index
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._core.views import broadcast, narrow, reshape
from eager._kernels.assign import full
from eager.api.creation import ShapeLike
from eager.api.operands import as_operand, is_at_hand, one_or_several
from eager.api.searching import beside, take
from eager.primitives.elementwise import not_equal, subtract
from eager.primitives.helpers import select

__all__ = ["diff", "meshgrid", "repeat", "roll", "tile", "tril", "triu"]


def _stretched(value: Value, before: Sequence[int], after: Sequence[int]) -> Value:
    """A packed copy of ``value``, taken in the shape ``before`` and broadcast to ``after``."""
    return full(broadcast(reshape(value, before, None), after), params=())


def tile(x: Any, repetitions: ShapeLike, /) -> Tensor:
    """``x`` laid end to end so many times along each of the last axes. Missing axes are added in front."""
    value, counts = operand(x), as_shape("tile", repetitions)
    missing = len(counts) - value.ndim
    before, after, shape = [], [], []
    for count, length in zip((1,) * -missing + tuple(counts), (1,) * missing + tuple(value.shape), strict=True):
        if count != 1:
            before.append(1)
            after.append(count)
        if length != 1:
            before.append(length)
            after.append(length)
        shape.append(count * length)
    return hold(reshape(_stretched(value, before, after), shape, None))


def _counts(repeats: Any) -> Any:
    counts = peek(concrete(operand(repeats)))
    if not is_exact(counts.dtype) and counts.size:
        raise TypeError(f"repeat: repeats must be integers, not {counts.dtype}")
    if counts.ndim > 1:
        raise ValueError(f"repeat: repeats must be a number or a vector, not of shape {counts.shape}")
    return int(counts.item()) if counts.size == 1 else counts.astype(np.int64)


def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Tensor:
    """Each slice along ``axis``, or each element for None, ``repeats`` times: one count, or a count for each.

    >>> eager.repeat(eager.array([1, 2, 3]), [2, 0, 1])
    Tensor([1, 1, 3])
    """
    if (copies := repeated(x, repeats, axis)) is not None:
        return copies
    value, counts = operand(x), repeats if type(repeats) is int else _counts(repeats)
    if value.ndim != 1 and (axis is None or value.ndim == 0):
        value = reshape(value, -1, None)
    axis = 0 if axis is None else axis_index("repeat", axis, value.ndim)
    shape = value.shape
    if isinstance(counts, int):
        if counts < 0:
            raise ValueError(f"repeat: cannot repeat {counts} times")
        front, length, back = shape[:axis], shape[axis], shape[axis + 1 :]
        runs = _stretched(value, (*front, length, 1, *back), (*front, length, counts, *back))
        return hold(reshape(runs, (*front, length * counts, *back), None))
    if len(counts) != shape[axis]:
        raise ValueError(f"repeat: {len(counts)} counts do not fit axis {axis} of shape {shape}")
    if is_at_hand(value):
        return beside(as_operand(x), peek(concrete(value)).repeat(counts, axis))
    return take(reshape(as_operand(x), shape, None), np.arange(shape[axis]).repeat(counts), axis)


def _rolled(value: Value, shift: int, axis: int) -> Value:
    length = value.shape[axis]
    cut = -shift % length if length else 0
    return join([narrow(value, axis, cut, length), narrow(value, axis, 0, cut)], axis, False) if cut else value


def _integers(numbers: Any) -> list[int]:
    return [operator.index(each) for each in one_or_several(numbers)]


def roll(x: Any, /, shift: int | Sequence[int], axis: int | Sequence[int] | None = None) -> Tensor:
    """``x`` shifted along each axis, with what leaves one end entering at the other. None shifts in C order."""
    value, shifts = operand(x), _integers(shift)
    if axis is None:
        return hold(reshape(_rolled(reshape(value, -1, None), sum(shifts), 0), value.shape, None))
    axes = [axis_index("roll", each, value.ndim) for each in _integers(axis)]
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        shifts = [sum(shifts)]
    if len(shifts) != len(axes):
        raise ValueError(f"roll: shift {shift} does not match axis {axis}")
    for places, along in zip(shifts, axes, strict=True):
        value = _rolled(value, places, along)
    return hold(value)


def _triangle(operation: str, x: Any, k: int, lower: bool) -> Tensor:
    value = operand(x)
    if value.ndim == 0:
        raise ValueError(f"{operation}: a 0-d tensor is no matrix")
    rows, cols = value.shape[-2:] if value.ndim > 1 else value.shape * 2
    # The mask is constant along diagonals, so each of its rows is a window on one vector.
    diagonals, first = np.zeros(rows + cols, bool), rows + operator.index(k)
    diagonals[slice(max(first + 1, 0)) if lower else slice(max(first, 0), None)] = True
    mask = np.ndarray((rows, cols), bool, diagonals, rows if cols else 0, (-1, 1))
    return hold(select(borrow(mask), value, False))


def tril(x: Any, /, k: int = 0) -> Tensor:
    """Each matrix with zeros above diagonal ``k``: 0 is the main one, and positive ones lie above it."""
    return _triangle("tril", x, k, True)


def triu(x: Any, /, k: int = 0) -> Tensor:
    """Each matrix with zeros below diagonal ``k``: 0 is the main one, and positive ones lie above it."""
    return _triangle("triu", x, k, False)


def meshgrid(*arrays: Any, indexing: Literal["xy", "ij"] = "xy") -> tuple[Tensor, ...]:
    """The coordinates of the grid that the vectors span. With ``"xy"`` the first two axes are exchanged."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f'meshgrid: indexing must be "xy" or "ij", not {indexing!r}')
    values, places = [operand(each) for each in arrays], list(range(len(arrays)))
    if indexing == "xy":
        places[:2] = places[:2][::-1]
    shape = [values[place].size for place in places]
    return tuple(
        hold(_stretched(value, [length if i == place else 1 for i, length in enumerate(shape)], shape))
        for value, place in zip(values, places, strict=True)
    )


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """Each element less the one before it along ``axis``, ``n`` times over, after joining the two ends to ``x``.

    >>> eager.diff(eager.array([1, 4, 9]), prepend=0)
    Tensor([1, 3, 5])
    """
    value, n = operand(x), operator.index(n)
    if n < 0:
        raise ValueError(f"diff: the order n cannot be {n}")
    axis = axis_index("diff", axis, value.ndim)
    if n and (prepend is not None or append is not None):
        edge = (*value.shape[:axis], 1, *value.shape[axis + 1 :])
        parts = [operand(as_operand(each)) for each in (prepend, x, append) if each is not None]
        value = join([part if part.ndim else broadcast(part, edge) for part in parts], axis, False)
    step, length = not_equal if is_bool(value.dtype) else subtract, value.shape[axis]
    for last in range(length - 1, max(length - 1 - n, -1), -1):
        value = step(narrow(value, axis, 1, last + 1), narrow(value, axis, 0, last))
    return hold(value)
