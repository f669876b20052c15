"""Taking elements by position, and finding their positions."""

from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eager._core import traits
from eager._core.convert import hold, operand, result
from eager._core.dispatch import is_differentiated
from eager._core.dtypes import category_of
from eager._core.host import borrow, concrete, peek
from eager._core.layout import axis_index
from eager._core.memory import packed, restrided
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._core.views import reshape
from eager._kernels.mask import count_now, positions, selected
from eager._kernels.pointwise import astype as cast
from eager._kernels.transfer import on_device
from eager.api import reductions
from eager.api.operands import as_operand, is_at_hand
from eager.primitives import lookup
from eager.primitives.elementwise import not_equal
from eager.primitives.ordering import along_key, argsort, sort

__all__ = [
    "UniqueAllResult",
    "UniqueCountsResult",
    "UniqueInverseResult",
    "count_nonzero",
    "isin",
    "nonzero",
    "searchsorted",
    "take",
    "take_along_axis",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]

_BOOL, _INDEX = np.dtype(bool), np.dtype(np.int64)
_ALL = slice(None)


def beside(x: Tensor, found: NDArray[Any]) -> Tensor:
    """What NumPy found out about ``x``, as a tensor on its device."""
    return _beside(x, borrow(found))


def _beside(x: Tensor, found: Value) -> Tensor:
    if device := traits.spec_of(x).device:
        found = on_device(found, device)
    return hold(traits.loosen(operand(hold(found))) if traits.is_from_ndarray(x) else found)


def _positions(operation: str, indices: Any, kinds: str) -> Value:
    value = operand(indices)
    if category_of(value.dtype) not in kinds and (value.size or not isinstance(indices, (list, tuple, range))):
        raise TypeError(f"{operation}: the indices must be integers, not {value.dtype}")
    return value if value.dtype == _INDEX else cast(value, params=_INDEX)


def take(x: Any, indices: Any, /, axis: int | None = None) -> Tensor:
    """The slices of ``x`` at ``indices`` along ``axis``, or the elements of the flattened tensor for None.

    >>> eager.take(eager.array([10, 20, 30]), [-1, 0, 0])
    Tensor([30, 10, 10])
    """
    tensor, places = as_operand(x), _positions("take", indices, "iub")
    if tensor.ndim != 1 and (axis is None or tensor.ndim == 0):
        tensor = reshape(tensor, -1, None)
    key: Any = places if axis is None else (_ALL,) * axis_index("take", axis, tensor.ndim) + (places,)
    return tensor[key]


def take_along_axis(x: Any, indices: Any, /, axis: int | None = -1) -> Tensor:
    """For each line of ``x`` along ``axis``, its elements at the matching line of ``indices``, as from ``argsort``."""
    tensor, places = as_operand(x), _positions("take_along_axis", indices, "iu")
    if axis is None:
        tensor, axis = reshape(tensor, -1, None), 0
    ndim = tensor.ndim
    if places.ndim != ndim:
        raise ValueError(f"take_along_axis: indices of shape {places.shape} need as many axes as {tensor.shape}")
    return tensor[along_key(tensor.shape, axis_index("take_along_axis", axis, ndim), places)]


def nonzero(x: Any, /) -> tuple[Tensor, ...]:
    """The indices of the nonzero elements in C order: one tensor for each axis."""
    tensor = as_operand(x)
    if tensor.ndim == 0:
        raise ValueError("nonzero: a 0-d tensor has no axis to index; reshape it to (1,) first")
    value = operand(tensor)
    found = positions(concrete(value), False)
    if value.device or traits.is_from_ndarray(tensor):
        return tuple([_beside(tensor, each) for each in found])
    return tuple(map(result, found))


def count_nonzero(x: Any, /, axis: reductions.Axis = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are nonzero."""
    count = count_now(x) if axis is None and not keepdims else None
    if count is not None:
        return count
    value = operand(x)
    return reductions.sum(value if value.dtype == _BOOL else not_equal(value, 0), axis, keepdims=keepdims)


def searchsorted(x1: Any, x2: Any, /, side: Literal["left", "right"] = "left", sorter: Any = None) -> Tensor:
    """Where each element of ``x2`` would go in the ascending vector ``x1``: before its equals, or right of them.

    If ``x1`` is not in order, ``sorter`` is its ``argsort``.
    """
    table = operand(x1)
    if side not in ("left", "right"):
        raise ValueError(f'searchsorted: side must be "left" or "right", not {side!r}')
    if table.ndim != 1:
        raise ValueError(f"searchsorted: the sorted tensor must have one axis, not shape {table.shape}")
    if sorter is not None:
        order = _positions("searchsorted", sorter, "iu")
        if order.shape != table.shape:
            raise ValueError(f"searchsorted: a sorter of shape {order.shape} does not fit shape {table.shape}")
        table = operand(take(x1, order))
    keys = operand(x2)
    if is_at_hand(table) and is_at_hand(keys):
        return hold(operand(peek(concrete(table)).searchsorted(peek(concrete(keys)), side)), True)
    return result(lookup.search(table, keys, params=side))


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    """Whether each element of ``x1`` equals some element of ``x2``, or with ``invert`` none."""
    table = operand(x2)
    table = table if table.ndim == 1 else reshape(table, -1, None)
    return hold(lookup.member(table, operand(x1), params=bool(invert)))


class UniqueAllResult(NamedTuple):
    """What ``unique_all`` gives."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    """What ``unique_counts`` gives."""

    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    """What ``unique_inverse`` gives."""

    values: Tensor
    inverse_indices: Tensor


class _Groups:
    """The runs of equal elements in a tensor, once sorted. Where they came from is found only if it is needed."""

    def __init__(self, x: Any, locate: bool) -> None:
        self.x = as_operand(x)
        value = operand(self.x)
        self.tracked = is_differentiated(value)
        flat = concrete(value)
        flat = restrided(packed(flat, flat.dtype), (flat.size,), (1,))
        if locate or self.tracked:
            self.order = argsort.compute(flat, params=-1)
            self.ordered = borrow(peek(flat).take(peek(self.order)))
        else:
            self.ordered = sort.compute(flat, params=-1)
        ordered, starts = peek(self.ordered), np.empty(flat.size, bool)
        starts[:1] = True
        np.not_equal(ordered[1:], ordered[:-1], out=starts[1:])
        self.starts = borrow(starts)

    def firsts(self) -> Tensor:
        return _beside(self.x, selected(self.order, self.starts))

    def values(self) -> Tensor:
        return take(self.x, self.firsts()) if self.tracked else _beside(self.x, selected(self.ordered, self.starts))

    def inverse(self) -> Tensor:
        groups = np.empty(self.order.size, np.int64)
        groups[peek(self.order)] = peek(self.starts).cumsum() - 1
        return beside(self.x, groups.reshape(self.x.shape))

    def counts(self) -> Tensor:
        bounds = np.concatenate((peek(self.starts), [True])).nonzero()[0]
        return beside(self.x, bounds[1:] - bounds[:-1])


def unique_values(x: Any, /) -> Tensor:
    """The distinct elements in ascending order. Each NaN is distinct. A gradient goes to the first occurrence."""
    return _Groups(x, False).values()


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """``unique_values``, and how often each occurs."""
    groups = _Groups(x, False)
    return UniqueCountsResult(groups.values(), groups.counts())


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """``unique_values``, and the indices into them that rebuild ``x``."""
    groups = _Groups(x, True)
    return UniqueInverseResult(groups.values(), groups.inverse())


def unique_all(x: Any, /) -> UniqueAllResult:
    """``unique_values``, where each first occurs in the flattened ``x``, the indices that rebuild it, and counts."""
    groups = _Groups(x, True)
    return UniqueAllResult(groups.values(), groups.firsts(), groups.inverse(), groups.counts())
