"""A tensor's elements by their position in C order: ``x.flat`` and ``x.item(i)``."""

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core import traits
from eager._core.tensor import Tensor
from eager.api.methods import copy_of
from eager.api.operands import as_operand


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
        if type(key) is int and 0 <= key < self.base.size:
            return self.base[np.unravel_index(key, self.base.shape)]
        return copy_of(self.base.reshape(-1)[key])

    def __setitem__(self, key: Any, data: Any) -> None:
        in_place = traits.is_c_ordered(self.base) and not traits.is_scalar(self.base)
        line = self.base.reshape(-1, copy=not in_place)
        values = as_operand(data)
        if values.size == 1:
            line[key] = data if values.ndim == 0 else values.reshape(())
        elif values.size:  # NumPy repeats or cuts the values to fit
            chosen = line[key]
            line[key] = values.reshape(-1)[np.arange(chosen.size).reshape(chosen.shape) % values.size]
        if not in_place:
            self.base[...] = line.reshape(self.base.shape)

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
