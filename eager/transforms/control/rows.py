"""Some of a batch's examples, left where they are and reached by their row numbers."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.caching import cached_property
from eager._core.host import borrow
from eager._core.memory import retain
from eager._core.path import Path, make_path
from eager._core.value import Value
from eager._core.views import broadcast, reshape
from eager._kernels.index import gather, scatter
from eager.ir.block import whole_path
from eager.ir.interpreter import apply_node


class Numbers:
    """Distinct row numbers."""

    def __init__(self, array: NDArray[np.int64]) -> None:
        self.array = array
        self._within: dict[Numbers, Numbers] = {}

    @cached_property
    def value(self) -> Value:
        return retain(borrow(self.array))

    def within(self, rows: "Numbers | None") -> "Numbers":
        """These of some other rows, or of all for None."""
        if rows is not None and rows not in self._within:
            self._within[rows] = Numbers(rows.array[self.array])
        return self if rows is None else self._within[rows]


class Rows:
    """A mapped value: some ``rows`` of ``whole``, or all of them for None.

    ``copy`` is those rows alone, once something has needed that. If it is ``newer``, ``whole`` lacks some writes.
    """

    __slots__ = ("copy", "newer", "rows", "weak", "whole")

    def __init__(self, whole: Value, rows: Numbers | None = None, weak: int = 0, newer: Value | None = None) -> None:
        self.whole, self.rows, self.weak = whole, rows, weak
        self.copy, self.newer = newer, newer is not None

    @property
    def example_size(self) -> int:
        return math.prod(self.whole.shape[1:])

    def batch(self) -> Value:
        if self.rows is None:
            return self.whole
        if self.copy is None:
            self.copy = gather(self.whole, self.rows.value, params=(whole_path(self.whole.shape), 1, "distinct"))
        return self.copy


def batch_of(x: Any, count: int) -> Value:
    return x.batch() if type(x) is Rows else broadcast(x, (count, *x.shape))


def among(x: Any, chosen: Numbers) -> Any:
    """A mapped or a shared value, for some of its examples."""
    if type(x) is not Rows:
        return x
    if x.newer and x.copy is not None:
        return Rows(x.copy, chosen, x.weak)
    return Rows(x.whole, chosen.within(x.rows), x.weak)


def put(box: list[Value], rows: Numbers, source: Value) -> None:
    """Write some rows of the one value in ``box``, in place if nothing else holds it."""
    params = (whole_path(box[0].shape), 1, "distinct")
    box.append(apply_node(scatter, [box.pop(), source, rows.value], params))


def with_examples(path: Path, count: int) -> Path:
    """The same path in each of so many rows."""
    source, flat, start, axes = path.parts()
    if flat:
        return make_path((count, *source), True, start, ((count, 0, math.prod(source)), *axes))
    shifted = [(length, axis + (axis >= 0), step) for length, axis, step in axes]
    return make_path((count, *source), False, (0, *start), ((count, 0, 1), *shifted))


def aligned(x: Any, ndim: int) -> Value:
    """An operand of a selection whose examples have so many axes."""
    if type(x) is not Rows:
        return x  # type: ignore[no-any-return]
    count, *shape = x.batch().shape
    return reshape(x.batch(), (count, *[1] * (ndim - len(shape)), *shape), None)
