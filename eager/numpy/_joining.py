"""NumPy's functions that join arrays, split them, and add or remove elements."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core.dtypes import category_of, common_dtype, is_integer
from eager._core.functions import join
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager._core.views import broadcast
from eager.api.coercion import at, cast, check_cast, tensor, tensors
from eager.api.manipulation import moveaxis
from eager.numpy._registry import implements
from eager.numpy._shapes import atleast_3d, with_ndim

_LONG_RUN = 2000  # from this many elements, copying a slice is quicker than gathering them


def _pieces(operation: str, arrays: Any) -> list[Tensor]:
    if not hasattr(arrays, "__getitem__") or isinstance(arrays, (dict, str)):
        raise TypeError(f"{operation}: the arrays to join must be a sequence, not {type(arrays).__name__}")
    return tensors(*arrays)


def _join(operation: str, arrays: Any, axis: int, new_axis: bool, dtype: DTypeLike | None, casting: str) -> Tensor:
    if dtype is not None or casting != "same_kind":
        arrays = _pieces(operation, arrays)
        dtype = common_dtype(*[x.dtype for x in arrays]) if dtype is None else dtype
        for x in arrays:
            check_cast(operation, x.dtype, dtype, casting)
        arrays = [cast(x, dtype) for x in arrays]
    joined: Tensor = join(arrays, axis, new_axis)
    return joined


@implements(np.concatenate)
def concatenate(
    arrays: Any, axis: int | None = 0, *, dtype: DTypeLike | None = None, casting: str = "same_kind"
) -> Tensor:
    if axis is None:
        arrays, axis = [x.reshape(-1) for x in _pieces("concatenate", arrays)], 0
    return _join("concatenate", arrays, axis, False, dtype, casting)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: DTypeLike | None = None, casting: str = "same_kind") -> Tensor:
    return _join("stack", arrays, axis, True, dtype, casting)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: DTypeLike | None = None, casting: str = "same_kind") -> Tensor:
    arrays = [with_ndim(x, 1) for x in _pieces("hstack", tup)]
    return _join("hstack", arrays, int(bool(arrays) and arrays[0].ndim > 1), False, dtype, casting)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: DTypeLike | None = None, casting: str = "same_kind") -> Tensor:
    return _join("vstack", [with_ndim(x, 2) for x in _pieces("vstack", tup)], 0, False, dtype, casting)


@implements(np.dstack)
def dstack(tup: Any) -> Tensor:
    return concatenate([atleast_3d(x) for x in _pieces("dstack", tup)], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Tensor:
    return concatenate([x if x.ndim > 1 else x.reshape(x.size, 1) for x in _pieces("column_stack", tup)], 1)


def _blocks(nest: Any, depth: int) -> list[tuple[Any, int]]:
    """Each block, with the number of lists around it."""
    if isinstance(nest, tuple):
        raise TypeError("block: arrange the blocks in lists, not tuples")
    if not isinstance(nest, list):
        return [(nest, depth)]
    if not nest:
        raise ValueError("block: a list of blocks is empty")
    return [found for each in nest for found in _blocks(each, depth + 1)]


@implements(np.block)
def block(arrays: Any) -> Tensor:
    given, depths = zip(*_blocks(arrays, 0), strict=True)
    if len(set(depths)) > 1:
        raise ValueError(f"block: the blocks lie in lists of different depths, {sorted(set(depths))}")
    blocks = tensors(*given)
    ndim, supply = max(depths[0], *[x.ndim for x in blocks]), iter(blocks)

    def assemble(nest: Any, axis: int) -> Tensor:
        return concatenate([assemble(each, axis + 1) for each in nest], axis) if axis else with_ndim(next(supply), ndim)

    return assemble(arrays, -depths[0]) if depths[0] else blocks[0].copy()


@implements(np.append)
def append(arr: Any, values: Any, axis: int | None = None) -> Tensor:
    return concatenate([arr, values], axis)


def _flat_or_along(operation: str, x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (x.reshape(-1), 0) if axis is None else (x, axis_index(operation, axis, x.ndim))


def _positions(obj: Any) -> Any:
    return obj.numpy() if isinstance(obj, Tensor) else obj


def _without(x: Tensor, axis: int, rising: list[int]) -> Tensor:
    gaps = itertools.pairwise([-1, *rising, x.shape[axis]])
    return concatenate([x[at(axis, slice(before + 1, after))] for before, after in gaps], axis)


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    x, axis = _flat_or_along("delete", tensor(arr), axis)
    length = x.shape[axis]
    if type(obj) is int and -length <= obj < length:
        return _without(x, axis, [obj % length])
    if isinstance(obj, Tensor) and obj.ndim == 0 and is_integer(obj.dtype):
        # One position gives a shape that does not depend on it, so a transform may hide it.
        position, kept = tensors(np.arange(length), x)[0][obj], np.arange(length - 1)
        return x[at(axis, kept + (position <= kept))]
    places = np.asarray(obj := _positions(obj))
    if category_of(places.dtype) == "i" and places.size and x.size >= _LONG_RUN:
        if places.size * _LONG_RUN <= x.size and -length <= places.min() and places.max() < length:
            return _without(x, axis, np.unique(places.astype(np.intp) % length).tolist())
        keep = np.ones(length, bool)
        keep[places] = False
        return x[at(axis, keep)]
    return x[at(axis, np.delete(np.arange(length), obj))]


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    x, new = tensors(arr, values)
    x, axis = _flat_or_along("insert", x, axis)
    length, obj = x.shape[axis], _positions(obj)
    places = np.arange(length)[obj] if isinstance(obj, slice) else np.asarray(obj)
    places = np.flatnonzero(places) if places.dtype == bool and places.ndim == 1 else places
    new, count = cast(new, x.dtype), places.size
    if count == 1:
        new = with_ndim(new, x.ndim)
        new = new if places.ndim else moveaxis(new, 0, axis)
        count = new.shape[axis]
    new = broadcast(new, (*x.shape[:axis], count, *x.shape[axis + 1 :]))
    if places.size == 1 and is_integer(places.dtype) and -length <= (place := places.item()) <= length:
        return concatenate([x[at(axis, slice(place))], new, x[at(axis, slice(place, None))]], axis)
    order = np.insert(np.arange(length), obj, np.arange(length, length + count))
    return concatenate([x, new], axis)[at(axis, order)]


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x, cuts = tensor(ary), _positions(indices_or_sections)
    axis = axis_index("split", axis, x.ndim)
    if np.iterable(cuts):
        bounds: Sequence[Any] = [0, *cuts, None]
    else:
        sections = int(cuts)
        if sections <= 0:
            raise ValueError(f"split: the number of sections must be positive, not {sections}")
        size, longer = divmod(x.shape[axis], sections)
        bounds = [k * size + min(k, longer) for k in range(sections + 1)]
    return [x[at(axis, slice(*pair))] for pair in itertools.pairwise(bounds)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x, cuts = tensor(ary), _positions(indices_or_sections)
    if not np.iterable(cuts) and x.shape[operator.index(axis)] % cuts:
        raise ValueError(f"split: {cuts} sections are no equal division of {x.shape[axis]}; use array_split")
    return array_split(x, cuts, axis)


def _with_axes(operation: str, ary: Any, ndim: int) -> Tensor:
    x = tensor(ary)
    if x.ndim < ndim:
        raise ValueError(f"{operation}: shape {x.shape} has fewer than {ndim} axes")
    return x


@implements(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    x = _with_axes("hsplit", ary, 1)
    return split(x, indices_or_sections, int(x.ndim > 1))


@implements(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(_with_axes("vsplit", ary, 2), indices_or_sections, 0)


@implements(np.dsplit)
def dsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(_with_axes("dsplit", ary, 3), indices_or_sections, 2)
