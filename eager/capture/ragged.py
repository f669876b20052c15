"""Arrays with one axis whose length is hidden: ``x[:j]`` for a hidden ``j``, and ``x[mask]``.

They never reach the IR. Each is computed at the greatest length that it can have, with a mask of the positions that
count. Where both ends are hidden and the axis is long, as in the rows of a sparse matrix, sums and writes loop over
chunks instead, and so cost what the slice holds.
"""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from eager._core import traits
from eager._core.convert import as_tensor, hold, operand
from eager._core.dtypes import is_integer
from eager._core.hidden import PathLimit
from eager._core.memory import retain
from eager._core.tensor import Tensor
from eager._kernels.numbers import as_number
from eager.capture.regions import revealed
from eager.primitives import elementwise
from eager.primitives.helpers import select
from eager.primitives.integers import forbid
from eager.transforms.calling.state import Abort, current, state
from eager.transforms.control.forms import fori_loop
from eager.transforms.control.regions import is_hidden

Positions = Any  # an int for so many from the start, or a tensor of them
CHUNK = 24  # fewer than a sum has lanes, so that a short one costs only its own terms
_LONG = 256


class Unsupported(Exception):
    """The operation needs the length itself."""


def constant(array: Any) -> Tensor:
    return traits.marked_as_ndarray(hold(retain(operand(array))))


def snapshot(x: Any) -> Any:
    return hold(operand(x), traits.is_scalar(x)) if isinstance(x, Tensor) else x.copy() if type(x) is np.ndarray else x


def numbered(p: Positions) -> Tensor:
    return constant(np.arange(p)) if type(p) is int else p


def clipped(x: Any, low: Any, high: Any) -> Any:
    return elementwise.minimum(elementwise.maximum(x, low), high)


def taken(x: Tensor, axis: int, p: Positions) -> Tensor:
    if type(p) is int and p == x.shape[axis]:
        return x
    return x[(slice(None),) * axis + (slice(p) if type(p) is int else p,)]


def along(x: Tensor, axis: int, ndim: int) -> Any:
    """A vector that lies along one of so many axes."""
    return x[(slice(None), *[None] * (ndim - axis - 1))] if axis < ndim - 1 else x


@dataclass(eq=False)
class Extent:
    """The positions that count, among ``capacity``: the first ``length``, or those of a ``mask``."""

    capacity: int
    length: Any = None
    mask: Any = None
    chunked: bool = False

    def valid(self, p: Positions) -> Any:
        return numbered(p) < self.length if self.mask is None else self.mask

    def count(self) -> Any:
        return self.length if self.mask is None else self.mask.sum()

    def shared(self, other: "Extent") -> "Extent":
        """The extent of both, which the data must bear out."""
        if other is self:
            return self
        if (self.mask is None) != (other.mask is None) or (self.mask is not None and self.capacity != other.capacity):
            raise Unsupported
        mine, theirs = (x.length if x.mask is None else x.mask for x in (self, other))
        if operand(mine) is not operand(theirs):
            differ = mine != theirs
            message = "two slices with hidden bounds have other lengths, or two masks select other elements"
            forbid(operand(differ.any() if differ.ndim else differ), PathLimit, message)
        return Extent(min(self.capacity, other.capacity), self.length, self.mask, self.chunked or other.chunked)

    def in_chunks(self, step: Callable[[Tensor, Any], Any]) -> Any:
        """``found = step(positions, found)`` for each chunk, from None. There is at least one."""
        first = numbered(CHUNK)
        chunks = (self.length + (CHUNK - 1)) // CHUNK
        return fori_loop(1, chunks, lambda k, found: step(first + k * CHUNK, found), step(first, None))


class Ragged:
    """``elements(positions)`` is a tensor with those positions on ``axis``. Any that do not count hold anything."""

    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, elements: Callable[[Positions], Tensor], extent: Extent, axis: int, model: Tensor) -> None:
        self.elements, self.extent, self.axis = elements, extent, axis
        self.dtype, self.ndim, self._shape = model.dtype, model.ndim, tuple(model.shape)
        self.dense: Tensor | None = None  # all of its positions, unless it is a view or is made chunk by chunk
        self.region = state.region
        current().ragged = current().needed = current().captured = True

    @staticmethod
    def of(dense: Tensor, extent: Extent, axis: int) -> "Ragged":
        last = dense.shape[axis] - 1
        found = Ragged(lambda p: taken(dense, axis, p if type(p) is int else clipped(p, 0, last)), extent, axis, dense)
        found.dense = dense
        return found

    @staticmethod
    def selected(dense: Tensor, mask: Tensor) -> "Ragged":
        return Ragged.of(dense, Extent(len(mask), mask=mask), 0)

    def as_selection(self) -> tuple[Tensor, ...]:
        return (self.dense, self.extent.mask) if self.dense is not None and self.extent.mask is not None else ()

    @property
    def shape(self) -> tuple[Any, ...]:
        count = self.extent.count()
        count = hold(as_number(operand(count)), True) if is_hidden(count) else int(count)
        return (*self._shape[: self.axis], count, *self._shape[self.axis + 1 :])

    def frozen(self) -> Callable[[Positions], Tensor]:
        """``elements``, as they are now."""
        return self.elements if self.dense is None else Ragged.of(snapshot(self.dense), self.extent, self.axis).elements

    def padded(self, fill: Any, p: Positions = None) -> Tensor:
        p = self.extent.capacity if p is None else p
        return select(along(self.extent.valid(p), self.axis, self.ndim), self.elements(p), fill)

    def _reveal(self) -> int:
        cause = Abort("Python needs a length that depends on the data", "Only reduce such a slice, or write it back")
        count = self.extent.count()
        return int(revealed(count, cause) if is_hidden(count) else count)

    def tensor(self) -> Tensor:
        """The array itself, for which the transforms must give way."""
        count = self._reveal()
        if self.dense is None or self.dense.shape[self.axis] != count or self.extent.mask is not None:
            whole = self.elements(self.extent.capacity)
            found = taken(whole, self.axis, count if self.extent.mask is None else self.extent.mask).copy()
            vars(self).update(vars(Ragged.of(found, Extent(count, hold(operand(np.int64(count)), True)), self.axis)))
        return self.dense  # type: ignore[return-value]

    def update(self, write: Callable[[Tensor, Any], Any], source: Any) -> None:
        """``write(part, the same part of source)``, which works in place, on the positions that count."""
        if self.dense is None:
            if self.region is not state.region:
                raise Unsupported
            vars(self).update(vars(Ragged.of(self.elements(self.extent.capacity).copy(), self.extent, self.axis)))
        extent, elements = self.fitted(source)
        part = taken(self.dense, self.axis, extent.capacity)  # type: ignore[arg-type]
        blend(part, along(extent.valid(extent.capacity), self.axis, self.ndim), write, elements(extent.capacity))

    def fitted(self, source: Any) -> tuple[Extent, Callable[[Positions], Any]]:
        """The extent that it shares with an operand, and that operand's elements."""
        extent, _, (_, elements) = aligned([self, source], keeps=False)
        return extent, elements

    if TYPE_CHECKING:  # ``items`` and ``ragged_functions`` define these

        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, key: Any) -> Any: ...
        def __setitem__(self, key: Any, source: Any) -> None: ...


def blend(part: Tensor, inside: Tensor, write: Callable[[Tensor, Any], Any], source: Any) -> None:
    new = part.copy()
    write(new, source)
    part[...] = select(inside, new, part)


def assign(part: Tensor, source: Any) -> None:
    part[...] = source


def aligned(operands: Sequence[Any], keeps: bool = True) -> tuple[Extent, int, list[Callable[[Positions], Any]]]:
    """For operands that broadcast: their extent, its axis from the right, and the elements of each.

    If the caller ``keeps`` those for later, they are as they are now.
    """
    first, *others = (x for x in operands if isinstance(x, Ragged))
    extent, axis = first.extent, first.axis - first.ndim
    for each in others:
        if each.axis - each.ndim != axis:
            raise Unsupported
        extent = extent.shared(each.extent)
    found = []
    for x in operands:
        if isinstance(x, Ragged):
            found.append(x.frozen() if extent.chunked and (keeps or x is not first) else x.elements)
        elif isinstance(x, (list, tuple)):
            raise Unsupported
        elif getattr(x, "ndim", 0) < -axis or x.shape[axis] == 1:
            found.append(partial(lambda x, _: x, snapshot(x) if extent.chunked else x))
        else:
            whole = Extent(x.shape[axis], hold(operand(np.int64(x.shape[axis])), True))
            extent = extent.shared(whole)
            found.append(Ragged.of(snapshot(as_tensor(x)), whole, x.ndim + axis).elements)
    return extent, axis, found


def lifted(f: Callable[..., Any], *operands: Any) -> Ragged:
    """An elementwise function."""
    extent, axis, parts = aligned(operands)

    def elements(p: Positions) -> Tensor:
        found = f(*[each(p) for each in parts])
        if not isinstance(found, Tensor):
            raise Unsupported
        return found

    model = elements(1 if extent.chunked else extent.capacity)
    if extent.chunked:
        return Ragged(elements, extent, model.ndim + axis, model)
    return Ragged.of(model, extent, model.ndim + axis)


class Slice(Ragged):
    """A view: the slice ``cut`` of one axis of ``line``."""

    def __init__(self, line: Tensor, axis: int, cut: slice) -> None:
        size, step = line.shape[axis], 1 if cut.step is None else operator.index(cut.step)
        cut = slice(snapshot(cut.start), snapshot(cut.stop), cut.step)  # a bound may be an array, and be written later
        self.line, self.cut, self.room, self.step = line, cut, size, step
        first, last = (None if is_hidden(x) else x for x in (cut.start, cut.stop))
        visible = slice(first, last, step).indices(size)
        self.start, stop = (self._bound(x, y) for x, y in zip((cut.start, cut.stop), visible, strict=False))
        gap = (
            (stop if type(self.start) is int and not self.start else stop - self.start)
            if step > 0
            else self.start - stop
        )
        length = gap if abs(step) == 1 else (gap + (abs(step) - 1)) // abs(step)
        length = length if type(self.start) is int and (self.start, step) == (0, 1) else elementwise.maximum(length, 0)
        chunked = is_hidden(cut.start) and is_hidden(cut.stop) and size > _LONG
        extent = Extent(max(len(range(*visible)), 1), length, chunked=chunked)
        if not len(range(*visible)):
            self.start = constant(np.int64(self.start))[()] if type(self.start) is int else self.start
        super().__init__(partial(self._elements, line), extent, axis, line)
        is_counted = any(isinstance(x, Tensor) and traits.spec_of(x).weak for x in (cut.start, cut.stop))
        if state.region is not None and is_counted and line.ndim > 1:
            state.region.pads = True

    def _bound(self, given: Any, visible: int) -> Any:
        if not is_hidden(given):
            return visible
        if given.ndim or not is_integer(given.dtype) or given.dtype == np.uint64:
            raise Unsupported
        bound = given.astype(np.int64)[()] if given.dtype != np.int64 or traits.spec_of(given).weak else given
        return clipped(select(bound < 0, bound + self.room, bound), -(self.step < 0), self.room - (self.step < 0))

    def _places(self, p: Positions) -> Tensor:
        return clipped((numbered(p) if self.step == 1 else numbered(p) * self.step) + self.start, 0, self.room - 1)  # type: ignore[no-any-return]

    def _elements(self, line: Tensor, p: Positions) -> Tensor:
        if type(self.start) is int and type(p) is int:
            return taken(line[(slice(None),) * self.axis + (slice(self.start, None, self.step),)], self.axis, p)
        found = taken(line, self.axis, self._places(p))
        # With the mask, generated code moves only the elements that count, which lie together.
        return found if type(p) is not int else select(along(self.extent.valid(p), self.axis, self.ndim), found, True)

    def frozen(self) -> Callable[[Positions], Tensor]:
        return partial(self._elements, snapshot(self.line))

    def tensor(self) -> Tensor:
        if current().rolled and not current().unrolls and is_hidden(self.cut.start) and is_hidden(self.cut.stop):
            raise PathLimit("a rolled loop may hide how far apart the bounds of a slice are")
        self._reveal()
        return self.line[(slice(None),) * self.axis + (self.cut,)]

    def update(self, write: Callable[[Tensor, Any], Any], source: Any) -> None:
        extent, elements = self.fitted(source)
        inside = partial(along, axis=self.axis, ndim=self.ndim)
        if extent.chunked:

            def step(p: Tensor, _: Any) -> None:
                p = clipped(
                    p, 0, elementwise.maximum(extent.length - 1, 0)
                )  # the last position stands for those beyond
                key = (slice(None),) * self.axis + (self._places(p),)
                blend(part := self.line[key], extent.length > 0, write, elements(p))
                self.line[key] = part

            extent.in_chunks(step)
        elif type(self.start) is int:
            n = extent.capacity
            blend(self.elements(n), inside(extent.valid(n)), write, elements(n))
        else:
            p, hit = self.on_line()
            blend(self.line, inside(hit), write, elements(p))

    def on_line(self) -> tuple[Tensor, Tensor]:
        """For each element of the line's axis: its position in the slice, and whether it is in the slice."""
        offset = numbered(self.room) - self.start
        p = offset if self.step == 1 else offset // self.step
        hit = (p >= 0) & (p < self.extent.length)
        return p, hit if abs(self.step) == 1 else hit & (offset % self.step == 0)

    def among(self, fill: Any) -> Tensor:
        """The line, with ``fill`` outside the slice. That is quicker than moving the slice to the front."""
        return select(along(self.on_line()[1], self.axis, self.ndim), self.line, fill)


def or_revealed(f: Callable[..., Any], otherwise: Callable[..., Any], *operands: Any) -> Any:
    """``f(*operands)``, or if that needs a length, ``otherwise`` of the arrays themselves."""
    try:
        return f(*operands)
    except Unsupported:
        return otherwise(*map(plain, operands))


def plain(x: Any) -> Any:
    if isinstance(x, Ragged):
        return x.tensor()
    return type(x)(map(plain, x)) if type(x) in (tuple, list) and any(isinstance(y, Ragged) for y in x) else x


def _binary(op: Any, reflected: bool, self: Ragged, other: Any) -> Any:
    operands = (other, self) if reflected else (self, other)
    return or_revealed(partial(lifted, op), op, *operands)


def _in_place(op: Any, self: Ragged, other: Any) -> Ragged:
    or_revealed(lambda x, y: x.update(op, y), op, self, other)
    return self


def define(name: str, f: Callable[..., Any]) -> None:
    setattr(Ragged, f"__{name}__", lambda *args, **kwargs: f(*args, **kwargs))


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():
    define(_name, partial(_binary, getattr(operator, f"__{_name}__"), False))
    define(f"r{_name}", partial(_binary, getattr(operator, f"__{_name}__"), True))
    define(f"i{_name}", partial(_in_place, getattr(operator, f"__i{_name}__")))
for _name in "lt le eq ne gt ge".split():
    define(_name, partial(_binary, getattr(operator, _name), False))
for _name in "neg pos abs invert".split():
    define(_name, partial(lifted, getattr(operator, _name)))
for _name in "len iter bool int float index contains array repr str format".split():
    define(_name, partial(lambda name, x, *args, **kwargs: getattr(x.tensor(), name)(*args, **kwargs), f"__{_name}__"))
