"""Subscripts and iteration, where an index, a bound or a mask may be hidden."""

import operator
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.bounds import distance
from eager._core.convert import as_tensor, hold, operand
from eager._core.dtypes import category_of, is_integer
from eager._core.tensor import Tensor
from eager._kernels.numbers import as_number, within
from eager.capture.effects import made, mutating
from eager.capture.functions import special
from eager.capture.ragged import Extent, Ragged, Slice, Unsupported, assign, constant, define, lifted, numbered, plain
from eager.capture.ragged_functions import flipped
from eager.primitives.helpers import select
from eager.primitives.integers import LARGEST_HIDDEN
from eager.transforms.calling.state import current, state
from eager.transforms.control.regions import is_hidden

_ALL = slice(None)


def _parts(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def _is_window(cut: slice, size: int | None) -> bool:
    """Whether its length is fixed, so that plain indexing takes it. That raises if the axis ever cuts it short."""
    bounds, taken = (cut.start, cut.stop), current()
    if not all(map(_is_integer, bounds)) or any(type(x) is int and abs(x) > LARGEST_HIDDEN for x in bounds):
        return False
    if (gap := distance(*map(operand, bounds))) is None:
        return False
    taken.windowed = taken.needed = True  # even without `windows`, for the keys that only plain indexing can take
    return taken.windows and (state.region is None or size is None or abs(gap) <= size)


def _is_ragged(part: Any, size: int | None = None) -> bool:
    """Whether this part of a key selects a hidden number of elements."""
    if type(part) is slice:
        return (is_hidden(part.start) or is_hidden(part.stop)) and not _is_window(part, size)
    if isinstance(part, Tensor):  # to ask gives constant indices their data, so that no call computes them again
        return part.ndim > 0 and is_hidden(part) and part.dtype == bool
    return isinstance(part, Ragged)


def _is_integer(part: Any) -> bool:
    if isinstance(part, (Tensor, np.integer)):
        return part.ndim == 0 and is_integer(part.dtype)
    return type(part) is int


def _has_hidden(key: Any) -> bool:
    if type(key) is tuple or type(key) is list:
        return any(map(_has_hidden, key))
    if type(key) is slice:
        return is_hidden(key.start) or is_hidden(key.stop)
    return isinstance(key, Ragged) or is_hidden(key)


def _ragged_places(x: Any, parts: tuple[Any, ...]) -> list[int]:
    size = max(x.shape, default=0) if isinstance(x, Tensor) else None
    return [k for k, each in enumerate(parts) if type(each) is not int and _is_ragged(each, size)]


def _line(x: Tensor, parts: tuple[Any, ...], k: int, span: int = 1) -> tuple[Tensor, int]:
    """The view that all parts but one select, and the axis at which that one, of so many axes, lies in it."""
    others = parts[:k] + parts[k + 1 :]
    if not all(type(each) is slice or each is None or each is ... or _is_integer(each) for each in others):
        raise Unsupported
    line = x[(*parts[:k], *[_ALL] * span, *parts[k + 1 :])]
    if any(each is ... for each in parts[:k]):
        return line, line.ndim - span - sum(not _is_integer(each) for each in parts[k + 1 :])
    return line, sum(not _is_integer(each) for each in parts[:k])


def _masked(x: Tensor, parts: tuple[Any, ...], k: int) -> tuple[Tensor, int]:
    mask = parts[k]
    line, axis = _line(x, parts, k, mask.ndim)
    advanced = [i for i, each in enumerate(parts) if i == k or _is_integer(each)]
    if (
        advanced[-1] - advanced[0] >= len(advanced)
        or line.shape[axis : axis + mask.ndim] != mask.shape
        or not mask.size
    ):
        raise Unsupported
    return line, axis


def _leading_indices(parts: tuple[Any, ...]) -> int:
    """How many parts are integers or vectors of them, at the start of a key whose others are slices."""
    count = next((k for k, each in enumerate(parts) if not (isinstance(each, Ragged) or _is_integer(each))), len(parts))
    vectors = [each for each in parts[:count] if isinstance(each, Ragged)]
    if any(type(each) is not slice or _is_ragged(each) for each in parts[count:]):
        raise Unsupported
    if not vectors or any(each.ndim != 1 or not is_integer(each.dtype) for each in vectors):
        raise Unsupported
    return count


def _harmless(index: Any) -> Any:
    """With 0 at the positions that do not count."""
    if not isinstance(index, Ragged):
        return index
    elements, extent = index.frozen(), index.extent
    return Ragged(lambda p: select(extent.valid(p), elements(p), 0), extent, 0, constant(np.zeros(1, index.dtype)))


def _selection(x: Tensor, parts: tuple[Any, ...], places: list[int]) -> Any:
    k, part = places[0], parts[places[0]]
    if isinstance(part, Ragged):
        count, table = _leading_indices(parts), hold(operand(x))
        if not x.size:
            raise Unsupported
        width = x.ndim - count

        def gathered(*indices: Any) -> Tensor:
            found = table[(*indices, *parts[count:])]
            return found.transpose(*range(1, found.ndim), 0) if width else found

        found = lifted(gathered, *map(_harmless, parts[:count]))
        if not width:
            return found
        whole = found.elements(found.extent.capacity)
        return Ragged.of(whole.transpose(width, *range(width)).copy(), found.extent, 0)
    if len(places) > 1:
        raise Unsupported
    if type(part) is slice:
        line, axis = _line(x, parts, k)
        if is_hidden(part.step) or not line.shape[axis]:
            raise Unsupported
        return Slice(line, axis, part)
    line, axis = _masked(x, parts, k)
    merged = line.reshape(*line.shape[:axis], part.size, *line.shape[axis + part.ndim :])
    return Ragged.of(hold(operand(merged)), Extent(part.size, mask=hold(operand(part.reshape(-1)))), axis)


def _part_of(x: Ragged, parts: tuple[Any, ...]) -> Any:
    """An item or a slice of an array whose length is hidden."""
    extent, dense = x.extent, x.dense
    if len(parts) == 1 and isinstance(key := parts[0], Ragged) and key.dtype == bool and key.ndim == 1 and not x.axis:
        extent = extent.shared(key.extent)
        n = extent.capacity
        return Ragged.selected(x.elements(n).copy(), key.padded(False, n))
    if any(each is ... or not (type(each) is slice or each is None or _is_integer(each)) for each in parts):
        raise Unsupported
    used = [k for k, each in enumerate(parts) if each is not None]
    parts += (_ALL,) * (x.axis + 1 - len(used))
    k = [k for k, each in enumerate(parts) if each is not None][x.axis]
    base, own = x.line if isinstance(x, Slice) else dense, parts[k]
    if base is None or any(map(_is_ragged, parts[:k] + parts[k + 1 :])):
        raise Unsupported
    if type(own) is slice and own.start is own.stop is own.step is None:
        line, axis = _line(base, parts, k)
        return Slice(line, axis, x.cut) if isinstance(x, Slice) else Ragged.of(line, extent, axis)
    start, step = (x.start, x.step) if isinstance(x, Slice) else (0, 1)
    length = extent.count()
    if _is_integer(own):
        position = (
            select(own < 0, own + length, own) if is_hidden(own) else length + own if own < 0 else length * 0 + own
        )
        within(operand(select((position >= 0) & (position < length), 0, 1)), params=(0, 0, _OUTSIDE))
        if extent.mask is not None:
            position = (extent.mask.cumsum() <= position).sum()
        return base[(*parts[:k], start + position * step, *parts[k + 1 :])]
    if extent.mask is not None or step != 1 or own.step not in (None, 1):
        if x.ndim == len(parts) == 1 and own.start is own.stop is None and own.step == -1:
            return flipped(x)
        raise Unsupported

    def placed(bound: Any, default: Any) -> Any:
        if bound is None:
            return start + default
        return start + np.clip(select(length * 0 + bound < 0, length + bound, length * 0 + bound), 0, length)

    return Slice(*_line(base, parts, k), slice(placed(own.start, length * 0), placed(own.stop, length)))


_OUTSIDE = (IndexError, "an index is out of bounds for a slice or a selection")


def _of_numbers(x: Any, key: Tensor) -> Any:
    """An item of a list of Python numbers."""
    kinds = set(map(type, x))
    if key.ndim or not is_integer(key.dtype) or kinds not in ({float}, {int}, {bool}):
        return x[key]
    if kinds == {int} and max(map(abs, x)) > LARGEST_HIDDEN:
        return x[key]
    return hold(as_number(operand(constant(np.array(x))[key])), True)


def item(x: Any, key: Any) -> Any:
    """``x[key]``."""
    if type(key) is int and (type(x) is list or type(x) is tuple or type(x) is Tensor):
        return x[key]
    if isinstance(x, (Tensor, np.ndarray, Ragged)):
        if type(x) is np.ndarray and category_of(x.dtype) in "biufc" and _has_hidden(key):
            current().needed = current().captured = True
            x = traits.marked_as_ndarray(as_tensor(x))
        parts = _parts(key)
        try:
            if isinstance(x, Ragged):
                return _part_of(x, parts)
            if isinstance(x, Tensor) and (places := _ragged_places(x, parts)):
                return _selection(x, parts, places)
        except Unsupported:
            return plain(x)[plain(key)]
        return x[key]
    if type(x) in (list, tuple):
        if is_hidden(key):
            current().needed = current().captured = True
            return _of_numbers(x, key)
        return made(x[key]) if type(key) is slice else x[key]
    if isinstance(x, defaultdict) and key not in x:
        mutating(x)
    return (special(x, "__getitem__") or (lambda key: operator.getitem(x, key)))(key)


def _scatter(x: Tensor, parts: tuple[Any, ...], source: Any) -> None:
    """Those of the indices that do not count repeat the last that does."""
    count = _leading_indices(parts)
    if count != x.ndim or not x.size:
        raise Unsupported
    first = next(each for each in parts if isinstance(each, Ragged))
    extent, columns = first.extent, []
    for each in (*parts, source):
        own, elements = first.fitted(each)
        extent = own if own.capacity < extent.capacity else extent
        columns.append(elements)
    valid, positions = extent.valid(extent.capacity), numbered(extent.capacity)
    p, some = select(valid, positions, select(valid, positions, 0).max()), valid.any()
    key = tuple(select(some, each(p), 0) for each in columns[:-1])
    (new := x[key])[...] = columns[-1](p)
    x[key] = select(some, new, x[key])


def _write(x: Any, parts: tuple[Any, ...], places: list[int], source: Any) -> None:
    if isinstance(x, Ragged):
        if type(part := _part_of(x, parts)) is Slice or (type(part) is Ragged and not isinstance(parts[0], Ragged)):
            return part.update(assign, source)
        raise Unsupported
    k, key = places[0], parts[places[0]]
    if isinstance(key, Ragged):
        return _scatter(x, parts, source)
    if type(key) is slice:
        return _selection(x, parts, places).update(assign, source)  # type: ignore[no-any-return]
    if len(places) > 1:
        raise Unsupported
    line = _masked(x, parts, k)[0]
    (selected := _selection(x, parts, places)).update(assign, source)
    line[...] = selected.dense.reshape(line.shape)
    return None


def set_item(x: Any, key: Any, source: Any) -> None:
    """``x[key] = source``."""
    if not isinstance(x, (Tensor, Ragged)):
        if method := special(x, "__setitem__"):
            return method(key, source)  # type: ignore[no-any-return]
        mutating(x)
        return operator.setitem(x, plain(key), plain(source) if isinstance(x, np.ndarray) else source)
    mutating(getattr(x, "line", x) if type(x) is not Ragged else x.dense if x.dense is not None else made(x))
    parts = _parts(key)
    places = [] if type(key) is int or isinstance(x, Ragged) else _ragged_places(x, parts)
    is_fill = places and isinstance(parts[places[0]], Tensor) and not getattr(source, "ndim", 0)  # plain indexing can
    try:
        if isinstance(x, Ragged) or (places and not is_fill):
            return _write(x, parts, places, source)
    except Unsupported:
        x, key = plain(x), plain(key)
    x[key] = plain(source)
    return None


class Items:
    """Takes the place of ``x`` in ``x[key] = ...`` and ``del x[key]``."""

    __slots__ = ("x",)

    def __init__(self, x: Any) -> None:
        self.x = x

    def __setitem__(self, key: Any, source: Any) -> None:
        set_item(self.x, key, source)

    def __delitem__(self, key: Any) -> None:
        mutating(self.x)
        del self.x[key]


def iterated(x: Any) -> Any:
    """What is about to be gone through. That uses up an iterator."""
    if type(x) in (tuple, list, range, Tensor):
        return x
    if isinstance(x, Iterator):
        mutating(x, "takes items from an iterator")
    return made(method()) if (method := special(x, "__iter__")) else x


define("getitem", item)
define("setitem", set_item)
