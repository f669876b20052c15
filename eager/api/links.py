"""Diagonals, and views that no path can express. Each of those is a root that reads and writes through a link."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from eager._core import diagonals, ref, traits, views
from eager._core.convert import hold, operand
from eager._core.layout import axis_index
from eager._core.memory import retain
from eager._core.tensor import Tensor
from eager._core.value import Value


class Derived(ref.Link):
    """The link that makes ``select(source)`` a read-only view, for a selection that no path can express."""

    def __init__(self, source: Tensor, select: Callable[[Tensor], Tensor]) -> None:
        self.source = source
        self.select = select
        self.last: tuple[Value, Value] | None = None

    def read(self) -> Value:
        # Without the memory of the last reading, a loop over the view would select all of it at each step.
        whole, last = retain(operand(traits.owner(self.source))), self.last
        if last is None or last[0] is not whole:
            last = self.last = whole, operand(self.select(self.source))
        return last[1]

    def write(self, value: Value) -> None:
        raise ValueError("this view is read-only")

    def view(self, strides: Sequence[int]) -> Tensor:
        return ref.linked(self, self.source, self.read(), strides)


class Selected(Derived):
    """The link that makes ``source[key]`` a writable view."""

    def __init__(self, source: Tensor, key: tuple[Any, ...]) -> None:
        super().__init__(source, operator.itemgetter(key))
        self.key = key

    def write(self, value: Value) -> None:
        self.last = None
        self.source[self.key] = hold(value)


def read_only(x: Tensor) -> Tensor:
    return views.broadcast(x, x.shape)


def diagonal_view(x: Tensor, offset: int, axis1: int, axis2: int, readonly: bool = False) -> Tensor:
    """A view with the two axes removed and their diagonal last."""
    view = diagonals.diagonal(x, offset, axis1, axis2, readonly)
    if view is not None:
        return view
    first, second = axis_index("diagonal", axis1, x.ndim), axis_index("diagonal", axis2, x.ndim)
    offset, strides = operator.index(offset), traits.logical_strides(x)
    others = [axis for axis in range(x.ndim) if axis not in (first, second)]
    top, left = min(max(-offset, 0), x.shape[first]), min(max(offset, 0), x.shape[second])
    length = min(x.shape[first] - top, x.shape[second] - left)
    key = (..., np.arange(top, top + length), np.arange(left, left + length))
    link = Selected(views.permute(x, [*others, first, second]), key)
    view = link.view([*[strides[axis] for axis in others], strides[first] + strides[second]])
    return read_only(view) if readonly else view
