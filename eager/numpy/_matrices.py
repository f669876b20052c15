"""NumPy's diagonals and triangles."""

import operator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core.tensor import Tensor
from eager.api import rearranging, reductions
from eager.api.coercion import tensor, zeros_beside
from eager.api.links import diagonal_view
from eager.numpy._registry import implements


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return diagonal_view(tensor(a), offset, axis1, axis2, True)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None) -> Tensor:
    return reductions.sum(diagonal_view(tensor(a), offset, axis1, axis2), -1, dtype)


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Tensor:
    x, k = tensor(v), operator.index(k)
    side = x.size + abs(k)
    matrix = zeros_beside(x, (side, side), x.dtype)
    matrix.reshape(-1)[k if k >= 0 else -k * side :: side + 1][: x.size] = x.reshape(-1)
    return matrix


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Tensor:
    x = tensor(v)
    if x.ndim not in (1, 2):
        raise ValueError(f"diag: shape {x.shape} is neither a vector nor a matrix")
    return diagflat(x, k) if x.ndim == 1 else diagonal(x, k)


@implements(np.tril)
def tril(m: Any, k: int = 0) -> Tensor:
    return rearranging.tril(m, k)


@implements(np.triu)
def triu(m: Any, k: int = 0) -> Tensor:
    return rearranging.triu(m, k)
