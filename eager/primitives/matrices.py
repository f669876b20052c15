"""What the linear-algebra primitives share: a base class, and operations on stacks of matrices for their rules."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from eager._core.functions import product
from eager._core.tape import Tape
from eager._core.value import Value
from eager._core.views import permute, reshape
from eager._kernels.assign import zeros_like
from eager._kernels.gufunc import Gufunc
from eager._kernels.reduce import total
from eager.primitives.helpers import scale, select
from eager.primitives.hosted import Hosted
from eager.primitives.values import conjugate, constant, real_dtype

COLUMNS, ROWS = 1, 2  # as a reduction's mask


class OnMatrices(Hosted):
    """Every operand is a stack of matrices. ``labels`` are those of the result.

    ``loops`` gives the gufunc that does what ``on_host`` does, for the parameters that have one.
    """

    saves_result = True
    labels = "**"

    def __init__(self, name: str, loops: dict[Any, Gufunc] | None = None, **options: Any) -> None:
        super().__init__(name, **options)
        self.loops = loops or {}

    def axes(self, operands: list[Value], params: Any) -> tuple[tuple[str, ...], str]:
        return ("**",) * len(operands), self.labels

    def in_loops(self, operands: list[Value], results: list[Value], params: Any) -> bool:
        return params in self.loops and self.loops[params].fill(operands, results)


def stacked_shape(name: str, first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    """The leading axes of two operands, broadcast."""
    if first == second:
        return first
    if not (first and second):
        return first or second
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        raise ValueError(f"{name}: cannot broadcast the batch axes {first} and {second}") from None


def transposed(x: Value) -> Value:
    return permute(x, (*range(x.ndim - 2), -1, -2))


def adjoint(x: Value) -> Value:
    return conjugate(transposed(x))


def times(first: Value, *others: Value) -> Value:
    """The matrix product, from left to right."""
    for each in others:
        first = product(first, each)
    return first


def as_row(x: Value) -> Value:
    return reshape(x, (*x.shape[:-1], 1, x.shape[-1]), None)


def as_column(x: Value) -> Value:
    return reshape(x, (*x.shape, 1), None)


def as_entry(x: Value) -> Value:
    return reshape(x, (*x.shape, 1, 1), None)


def summed(x: Value, axes: int, keepdims: bool = False) -> Value:
    return total(x, params=(axes, keepdims, x.dtype))


def _weights(n: int, below: float, on: float, above: float, dtype: np.dtype[Any]) -> Value:
    weights = np.where(np.tri(n, dtype=bool), dtype.type(below), dtype.type(above))
    np.fill_diagonal(weights, on)
    return constant(weights)


_small_weights = lru_cache(64)(_weights)


def weighted(x: Value, below: float, on: float, above: float) -> Value:
    """Square matrices, scaled by one number below the diagonal, one on it and one above. Zero beats NaN."""
    n = x.shape[-1]
    return scale(x, (_small_weights if n <= 128 else _weights)(n, below, on, above, real_dtype(x.dtype)))


def identity_mask(n: int) -> Value:
    return (_small_weights if n <= 128 else _weights)(n, 0, 1, 0, np.dtype(bool))


def diagonal_of(x: Value) -> Value:
    return summed(select(identity_mask(x.shape[-1]), x, 0), COLUMNS)


def half(x: Value, lower: bool = True) -> Value:
    """One triangle, with half of the diagonal."""
    return weighted(x, lower, 0.5, not lower)


def hermitian_from(x: Value, lower: bool = True) -> Value:
    """The Hermitian matrices that LAPACK sees when it reads one triangle and the real part of the diagonal."""
    part = half(x, lower)
    return part + adjoint(part)


def pulled_back(push: Callable[[Value], list[Value]], model: Value, cotangents: list[Any]) -> Value:
    """The transpose of ``push``, a linear function of a value like ``model``: a reverse rule from a forward one."""
    tape = Tape()
    seed = tape.watch(zeros_like(model))
    return tape.backward(push(seed), cotangents, [seed.extra], consume=True)[0]
