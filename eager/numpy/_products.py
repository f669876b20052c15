"""NumPy's products of vectors and arrays."""

import warnings
from typing import Any

import numpy as np

from eager._core.convert import operand
from eager._core.functions import product
from eager._core.tensor import Tensor
from eager.api import contractions
from eager.api.coercion import scalar_if_0d, tensor, tensors
from eager.api.manipulation import moveaxis, stack
from eager.numpy._registry import implements
from eager.numpy._shapes import with_ndim


@implements(np.dot)
def dot(a: Any, b: Any) -> Tensor:
    first, second = operand(a).ndim, operand(b).ndim
    if first == 0 or second == 0:
        x, y = tensors(a, b)
        return x * y
    found: Tensor = product(a, b) if first == 1 or second <= 2 else contractions.tensordot(a, b, (-1, -2))
    return found


@implements(np.vdot)
def vdot(a: Any, b: Any) -> Tensor:
    x, y = tensors(a, b)
    return product(x.reshape(-1).conj(), y.reshape(-1))


@implements(np.inner)
def inner(a: Any, b: Any) -> Tensor:
    x, y = tensors(a, b)
    if x.ndim == 0 or y.ndim == 0:
        return x * y
    return product(x, y) if y.ndim == 1 else contractions.tensordot(x, y, (-1, -1))


@implements(np.outer)
def outer(a: Any, b: Any) -> Tensor:
    x, y = tensors(a, b)
    if x.ndim != 1 or y.ndim != 1:
        x, y = x.reshape(-1), y.reshape(-1)
    return contractions.outer(x, y)


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    return contractions.tensordot(a, b, axes)


@implements(np.kron)
def kron(a: Any, b: Any) -> Tensor:
    x, y = tensors(a, b)
    x, y = with_ndim(x, y.ndim), with_ndim(y, x.ndim)
    blocks = x[(slice(None), None) * x.ndim] * y[(None, slice(None)) * y.ndim]
    return scalar_if_0d(blocks.reshape([m * n for m, n in zip(x.shape, y.shape, strict=True)]))


def _components(x: Tensor, axis: int) -> list[Tensor]:
    if x.ndim == 0:
        raise ValueError("cross: a number is no vector")
    vectors = moveaxis(x, axis, 0)
    if len(vectors) not in (2, 3):
        raise ValueError(f"cross: the vectors must have 2 or 3 components, not {len(vectors)}")
    return list(vectors)


@implements(np.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    x, y = tensors(a, b)
    u, v = _components(x, axisa), _components(y, axisb)
    if len(u) == len(v) == 3:
        return stack(contractions.cross(u, v), axisc)
    last = u[0] * v[1] - u[1] * v[0]
    warnings.warn("NumPy has deprecated cross for vectors of 2 components; give 3", DeprecationWarning, stacklevel=2)
    if len(u) == len(v):
        return tensor(last)
    return stack([u[1] * v[2], -(u[0] * v[2]), last] if len(v) == 3 else [-(u[2] * v[1]), u[2] * v[0], last], axisc)
