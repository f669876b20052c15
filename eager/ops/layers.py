"""The functions behind the remaining layers."""

import math
from functools import partial
from typing import Any

import numpy as np

from eager._core.convert import as_tensor
from eager._core.dtypes import is_integer
from eager._core.functions import linear
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager.api.arithmetic import where
from eager.api.coercion import at
from eager.api.creation import made_like
from eager.api.operands import as_operand
from eager.api.ordering import argsort
from eager.api.searching import take_along_axis
from eager.ops.arguments import count, fraction

__all__ = ["dense", "dropout", "embedding", "flatten", "topk"]


def dense(x: Any, weight: Tensor, bias: Any = None) -> Tensor:
    """``x @ weight.T + bias``, for a ``weight`` of shape ``(out, in)``."""
    return linear(x, weight, bias)


def dropout(x: Any, p: float = 0.5, training: bool = True, *, generator: Any = None) -> Tensor:
    """In ``training``, zero each element with probability ``p`` and scale the others by ``1 / (1 - p)``.

    The draw is from ``generator``, or from the default one.
    """
    tensor, p = as_tensor(x), fraction("dropout", "p", p)
    if not training or p == 0:
        return tensor
    if generator is None:
        from eager import random as generator

    draws = made_like(partial(_draws, generator), tensor, np.float32, None)
    return where(draws >= p, tensor * (1 / (1 - p) if p < 1 else 0), 0)


def _draws(generator: Any, shape: tuple[int, ...], dtype: Any, device: Any) -> Tensor:
    found: Tensor = generator.random(shape, dtype, device=device)
    return found


def take_rows(operation: str, what: str, table: Tensor, ids: Any) -> Tensor:
    """``table[ids]``, in which a negative index is an error too."""
    ids = as_operand(ids)
    if not is_integer(ids.dtype):
        raise TypeError(f"{operation}: {what} must be integers, not {ids.dtype}")
    ids, length = ids.astype(np.int64, copy=False), len(table)
    try:
        return table[where(ids < 0, ids - length, ids)]
    except IndexError:
        raise IndexError(f"{operation}: {what} must be from 0 to {length - 1}") from None


def embedding(ids: Any, table: Any) -> Tensor:
    """The rows of ``table`` that ``ids`` number."""
    return take_rows("embedding", "ids", as_operand(table), ids)


def flatten(x: Any, start_dim: int = 1, end_dim: int = -1) -> Tensor:
    """``x`` with the axes from ``start_dim`` through ``end_dim`` merged: by default, all but the batch's."""
    x = as_tensor(x)
    first, last, shape = axis_index("flatten", start_dim, x.ndim), axis_index("flatten", end_dim, x.ndim), x.shape
    if first > last:
        raise ValueError(f"flatten: start_dim {start_dim} comes after end_dim {end_dim}")
    flat: Tensor = x.reshape(*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :])
    return flat


def topk(x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The ``k`` largest or smallest elements along ``axis``, in order, and their indices. Of equals the first wins."""
    x = as_operand(x)
    axis = axis_index("topk", axis, x.ndim)
    if count("topk", "k", k, 0) > x.shape[axis]:
        raise ValueError(f"topk: cannot take {k} of the {x.shape[axis]} elements along axis {axis}")
    order = argsort(x, axis, descending=largest)[at(axis, slice(k))].copy()
    return take_along_axis(x, order, axis=axis), order
