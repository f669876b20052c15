"""An array while a Block is lowered: in memory, or a way to compute its elements. Both can be viewed at no cost."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from eager._core.caching import cached_property
from eager.codegen.nests import Buffer
from eager.codegen.scalars import ZERO, Affine, DType, Element, Scalar

Shape = tuple[int, ...]
Index = tuple[Affine, ...]
Axes = Sequence[tuple[int, int, int]]  # as a Path's: a length, the source's axis or -1, and a step

_TRIVIAL = 16  # operations


class Span(NamedTuple):
    """The positions from ``low`` up to ``high`` on an ``axis``, which is counted from the right and so is negative."""

    axis: int
    low: Scalar
    high: Scalar


@dataclass(eq=False)
class Stored:
    shape: Shape
    dtype: DType
    buffer: Buffer
    offset: Affine  # in bytes, as the strides are
    strides: Shape
    limits: tuple[int, int] | None = None  # of its integers, if they are known
    is_lent: bool = False  # to the Block that is being lowered, which may only read it

    cost, calls = 1, False

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def reads(self) -> tuple["Stored", ...]:
        return (self,)

    def address(self, index: Index) -> Affine:
        found = self.offset
        for position, stride in zip(index, self.strides, strict=True):
            found += position * stride
        return found

    def moves(self) -> list[tuple[int, int]]:
        """The strides and the lengths of the axes that are longer than 1."""
        return [(stride, length) for stride, length in zip(self.strides, self.shape, strict=True) if length > 1]

    def is_at(self, other: Any) -> bool:
        """Whether it is the other, element for element."""
        if type(other) is not Stored or self.buffer is not other.buffer:
            return False
        return (self.offset, self.dtype, self.moves()) == (other.offset, other.dtype, other.moves())

    def reach(self) -> tuple[int, int]:
        """Its bytes lie between these distances from its first element."""
        ends = [stride * (length - 1) for stride, length in self.moves()]
        return sum(min(x, 0) for x in ends), sum(max(x, 0) for x in ends) + self.dtype.itemsize

    def overlaps(self, other: "Stored") -> bool:
        """False only if they surely share no byte."""
        if self.buffer is not other.buffer or not (self.size and other.size):
            return False
        gap, (low, high), (start, stop) = other.offset - self.offset, self.reach(), other.reach()
        least, most, size = gap.lowest(), gap.highest(), max(self.dtype.itemsize, other.dtype.itemsize)
        if least + start >= high or most + stop <= low:
            return False
        # Two columns, say, whose elements take turns in memory.
        period = math.gcd(*(stride for stride, _ in self.moves() + other.moves()))
        return (
            not period
            or least // period != most // period
            or not size <= least % period <= most % period <= period - size
        )

    def overlaps_itself(self) -> bool:
        reach = 0
        for stride, length in sorted((abs(stride), length) for stride, length in self.moves()):
            if stride <= reach:
                return True
            reach += stride * (length - 1)
        return False

    def unit(self) -> int | None:
        """Its stride as one axis in C order, if it is one."""
        moves = self.moves()[::-1]
        is_even = all(outer == inner * length for (inner, length), (outer, _) in pairwise(moves))
        return (moves[0][0] if moves else self.dtype.itemsize) if is_even else None


@dataclass(eq=False)
class Lazy:
    """``at(index)`` computes an element where statements are being added, from what it ``reads`` in memory then.

    More may be known. Every element is one ``value``. Or it is a ``ramp``: its position on an axis, plus a start. Or it
    is ``inside`` within a ``span`` and ``outside`` elsewhere, as an array with a hidden length is.
    """

    shape: Shape
    dtype: DType
    at: Callable[[Index], Element]
    reads: tuple[Stored, ...] = ()
    cost: int = 0
    calls: bool = False  # an inner loop
    value: Element | None = None
    ramp: tuple[int, Affine] | None = None
    span: Span | None = None
    inside: Any = None
    outside: Any = None

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)


Array = Stored | Lazy


def uniform(value: Element, shape: Shape, dtype: DType) -> Lazy:
    return Lazy(shape, dtype, lambda _: value, value=value)


def ramp(shape: Shape, dtype: DType, axis: int, start: Affine) -> Lazy:
    return Lazy(shape, dtype, lambda index: (index[axis] + start).scalar(), ramp=(axis, start))


def value_of(array: Array) -> Any:
    return array.value if type(array) is Lazy else None


def is_trivial(array: Array) -> bool:
    """Whether it may as well be computed wherever it is needed."""
    return type(array) is Stored or not (array.reads or array.calls or array.cost > _TRIVIAL)


def c_strides(shape: Shape, dtype: DType) -> Shape:
    return tuple(math.prod(shape[k + 1 :]) * dtype.itemsize for k in range(len(shape)))


def scratch(shape: Shape, dtype: DType) -> Stored:
    return Stored(shape, dtype, Buffer(math.prod(shape) * dtype.itemsize), ZERO, c_strides(shape, dtype))


def within(array: Array, index: Index) -> Index:
    """The array's own index, where it is broadcast."""
    own = index[len(index) - len(array.shape) :]
    return tuple(ZERO if length == 1 else position for position, length in zip(own, array.shape, strict=True))


def shifted(index: Index, starts: Index) -> Index:
    return tuple(x + y for x, y in zip(index, starts, strict=True))


def viewed(array: Array, starts: Sequence[Affine], axes: Axes, element: Callable[[Array, Index], Element]) -> Array:
    shape = tuple(length for length, _, _ in axes)
    if isinstance(array, Stored):
        strides = tuple(array.strides[axis] * step if axis >= 0 else 0 for _, axis, step in axes)
        return replace(array, shape=shape, offset=array.address(tuple(starts)), strides=strides)
    if array.value is not None:
        return uniform(array.value, shape, array.dtype)

    def moved(axis: int) -> int | None:
        """Where an axis of the source goes, if it keeps its steps."""
        found = [(k - len(axes), step) for k, (n, own, step) in enumerate(axes) if own == axis % len(starts) and n > 1]
        return found[0][0] if len(found) == 1 and found[0][1] == 1 else None

    if array.ramp is not None and (axis := moved(array.ramp[0])) is not None:
        return ramp(shape, array.dtype, axis, array.ramp[1] + starts[array.ramp[0]])

    def at(index: Index) -> Element:
        own = list(starts)
        for position, (_, axis, step) in zip(index, axes, strict=True):
            if axis >= 0:
                own[axis] += position * step
        return element(array, tuple(own))

    found = Lazy(shape, array.dtype, at, array.reads, array.cost, array.calls)
    if array.span is None or starts[array.span.axis] != ZERO or (axis := moved(array.span.axis)) is None:
        return found
    sides = [viewed(each, starts, axes, element) for each in (array.inside, array.outside)]
    return replace(found, span=array.span._replace(axis=axis), inside=sides[0], outside=sides[1])


def broadcast(array: Array, shape: Shape, element: Callable[[Array, Index], Element]) -> Array:
    if array.shape == shape:
        return array
    extra = len(shape) - len(array.shape)
    axes = [
        (n, k - extra, 1) if k >= extra and array.shape[k - extra] == n else (n, -1, 0) for k, n in enumerate(shape)
    ]
    return viewed(array, [ZERO] * len(array.shape), axes, element)
