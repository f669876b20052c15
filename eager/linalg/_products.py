"""Products, powers and diagonals."""

from __future__ import annotations

import operator
from typing import Any

from numpy.linalg import LinAlgError
from numpy.typing import DTypeLike

from eager._core.convert import as_tensor, result
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager.api import contractions, reductions
from eager.api.coercion import tensor, tensors
from eager.api.creation import eye
from eager.api.links import diagonal_view
from eager.api.manipulation import broadcast_to, moveaxis, stack
from eager.linalg._arguments import squares
from eager.linalg._systems import inv
from eager.primitives.matrix_functions import exponential


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A read-only view of each matrix's diagonal, or of the one that is ``offset`` above it."""
    return diagonal_view(as_tensor(x), offset, -2, -1, True)


def trace(x: Any, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of each matrix's ``diagonal``."""
    return reductions.sum(diagonal_view(tensor(x), offset, -2, -1), -1, dtype)


def outer(x1: Any, x2: Any, /) -> Tensor:
    """The matrix of all products of two vectors' elements."""
    a, b = tensors(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer: takes two vectors, not shapes {a.shape} and {b.shape}")
    return contractions.outer(a, b)


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The cross products of the 3-vectors along ``axis``. The other axes broadcast."""
    a, b = tensors(x1, x2)
    lengths = [x.shape[axis_index("cross", axis, x.ndim)] for x in (a, b)]
    if lengths != [3, 3]:
        raise ValueError(f"cross: the vectors must have 3 elements, not {lengths[0]} and {lengths[1]}")
    return stack(contractions.cross(list(moveaxis(a, axis, 0)), list(moveaxis(b, axis, 0))), axis)


def matrix_power(x: Any, n: int, /) -> Tensor:
    """``x`` multiplied by itself ``n`` times, or its inverse for a negative ``n``."""
    x = as_tensor(x)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise LinAlgError(f"matrix_power: shape {x.shape} is not that of a square matrix or a stack of them")
    if not hasattr(n, "__index__"):
        raise TypeError(f"matrix_power: the exponent must be an integer, not {type(n).__name__}")
    n = operator.index(n)
    if n == 0:
        return broadcast_to(eye(x.shape[-1], dtype=x.dtype, device=x.device), x.shape).copy()
    power = base = inv(x) if n < 0 else x
    for bit in bin(abs(n))[3:]:
        power = power @ power @ base if bit == "1" else power @ power
    return power.copy() if power is x else power


def expm(A: Any) -> Tensor:
    """The matrix exponential.

    >>> eager.linalg.expm([[0.0, 2.0], [0.0, 0.0]]).tolist()
    [[1.0, 2.0], [0.0, 1.0]]
    """
    return result(exponential(squares("expm", A)))
