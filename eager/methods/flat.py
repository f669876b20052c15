"""A tensor's elements by their position in C order: ``x.flat`` and ``x.item(i)``."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core import ref, traits
from eager._core.dtypes import is_integer
from eager._core.tensor import Tensor
from eager.api.operands import as_operand
from eager.methods.own import copy_of

_FEW = 16  # up to one element in so many, indexing each costs less than copying them all


def _positions(key: Any, size: int) -> Any:
    """The integer or the integers that a key names, or None if it is of another kind or names a large share."""
    if isinstance(key, tuple) and len(key) == 1:
        (key,) = key
    if isinstance(key, (int, np.integer)) and not isinstance(key, bool):
        if not -size <= key < size:
            raise IndexError(f"flat: index {key} is out of bounds for size {size}")
        return int(key)
    if isinstance(key, slice):
        chosen = range(size)[key]
        return np.array(chosen, np.int64) if len(chosen) * _FEW <= size else None
    if isinstance(key, list) and all(isinstance(each, (int, np.integer)) for each in key):
        key = np.array(key)
    if isinstance(key, (Tensor, np.ndarray)) and is_integer(key.dtype) and key.size * _FEW <= size:
        return key.astype(np.int64)
    return None


def _unravelled(x: Tensor, key: Any) -> tuple[Any, ...] | None:
    """The index into ``x`` that stands for a flat key, if that spares a copy of ``x``."""
    if x.ndim == 0 or x.size == 0 or (type(key) is not int and traits.is_c_ordered(x)):
        return None
    if (positions := _positions(key, x.size)) is None:
        return None
    index = []
    for length in x.shape[:0:-1]:
        positions, within = divmod(positions, length)
        index.append(within)
    # The first is negative, or out of bounds, just when the position is.
    return (positions, *reversed(index))


def _fill(target: Tensor, key: Any, data: Any) -> None:
    values = as_operand(data)
    if values.size == 1:
        target[key] = data if values.ndim == 0 else values.reshape(())
    elif values.size:  # NumPy repeats or cuts the values to fit
        chosen = target[key]
        target[key] = values.reshape(-1)[np.arange(chosen.size).reshape(chosen.shape) % values.size]


class Flat:
    """``x.flat``: the elements in C order, to index, write or iterate over."""

    def __init__(self, base: Tensor) -> None:
        self.base, self.index = base, 0

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Tensor]:
        return self

    def __next__(self) -> Tensor:
        if self.index >= self.base.size:
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def __getitem__(self, key: Any) -> Tensor:
        if (index := _unravelled(self.base, key)) is None:
            return copy_of(self.base.reshape(-1)[key])
        return self.base[index] if type(key) is int else copy_of(self.base[index])

    def __setitem__(self, key: Any, data: Any) -> None:
        # A face's reshape may give a snapshot.
        base = self.base if type(self.base) is Tensor else ref.alias(self.base, Tensor)
        if traits.is_c_ordered(base) and not traits.is_scalar(base):
            _fill(base.reshape(-1, copy=False), key, data)
        elif (index := _unravelled(base, key)) is not None:
            _fill(base, index, data)
        else:
            line = base.reshape(-1, copy=True)
            _fill(line, key, data)
            base[...] = line.reshape(base.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Any:
        return np.array(self.base.ravel(), dtype, copy=copy)

    def copy(self) -> Tensor:
        """The elements as a new tensor with one axis."""
        return self.base.flatten()


def element(x: Tensor, *index: Any) -> Tensor:
    """What ``item(*index)`` names."""
    positions = tuple(map(operator.index, index[0] if len(index) == 1 and isinstance(index[0], tuple) else index))
    if len(positions) == 1 and x.ndim != 1:
        return Flat(x)[positions[0]]
    if positions and len(positions) != x.ndim:
        raise ValueError(f"item: {len(positions)} indices do not name an element of shape {x.shape}")
    return x[positions]
