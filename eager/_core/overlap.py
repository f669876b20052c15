"""Finding shared memory among many ndarrays without comparing each pair."""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from eager._core.frames import warn

_FEW = 8


def any_shared(arrays: Sequence[NDArray[Any]], suspects: Collection[int]) -> bool:
    """Whether an array at one of the positions ``suspects`` shares memory with any other."""
    for cluster in _clusters(arrays):
        chosen = [arrays[i] for i in cluster if i in suspects]
        others = [arrays[i] for i in cluster if i not in suspects]
        if len(chosen) > _FEW:
            if _meet_on_a_map(chosen, others):
                return True
        elif any(np.shares_memory(x, y) for i, x in enumerate(chosen) for y in chosen[:i] + others):
            return True
    return False


def have_same_elements(first: NDArray[Any], second: NDArray[Any]) -> bool:
    """Whether they are one array, or views of the same elements in any order and shape."""
    alike = first.size == second.size and first.nbytes == second.nbytes and byte_bounds(first) == byte_bounds(second)
    return alike and np.shares_memory(first, second)


def warn_of_second_name(transform: str) -> None:
    warn(
        f"{transform}: the function wrote an argument whose memory it also names as another array, and a write through "
        f"one name is not seen through the other; pass a copy"
    )


def _clusters(arrays: Sequence[NDArray[Any]]) -> Iterator[list[int]]:
    """The positions of the arrays in each stretch of memory that they span without a gap."""
    cluster: list[int] = []
    end = 0
    for low, high, i in sorted((*byte_bounds(x), i) for i, x in enumerate(arrays) if x.nbytes):
        if cluster and low >= end:
            yield cluster
            cluster = []
        cluster.append(i)
        end = max(end, high)
    yield cluster


def _meet_on_a_map(chosen: list[NDArray[Any]], others: list[NDArray[Any]]) -> bool:
    """Marks the memory of each array in turn, which suits interleaved ones such as a matrix's columns."""
    arrays = others + chosen
    lows, highs = zip(*map(byte_bounds, arrays), strict=True)
    low = min(lows)
    starts = [x.__array_interface__["data"][0] - low for x in arrays]
    unit = math.gcd(*starts, *(step for x in arrays for step in (x.itemsize, *x.strides)))
    taken = np.zeros((max(highs) - low) // unit, bool)
    for i, (x, start) in enumerate(zip(arrays, starts, strict=True)):
        steps = (*(step // unit for step in x.strides), 1)
        marks: NDArray[Any] = np.ndarray((*x.shape, x.itemsize // unit), bool, taken, start // unit, steps)
        if i >= len(others) and marks.any():
            return True
        marks[...] = True
    return False
