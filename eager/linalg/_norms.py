"""Norms. The gradient of each is 0 at a zero vector or matrix."""

import math
from numbers import Real
from typing import Any

from eager._core.convert import as_tensor, operand, result
from eager._core.dtypes import is_inexact
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager._core.views import reshape
from eager._kernels.reduce import axes_mask, total
from eager.api import reductions
from eager.api.arithmetic import astype, where
from eager.api.coercion import inexact
from eager.api.manipulation import expand_dims, moveaxis
from eager.api.reductions import Axis
from eager.linalg._factors import svdvals
from eager.primitives import squares
from eager.primitives.elementwise import abs as magnitude
from eager.primitives.helpers import stop
from eager.primitives.ranges import peak, usable, widest
from eager.primitives.reductions import smallest
from eager.primitives.values import as_type, real_dtype


def _largest(sizes: Tensor, axis: Axis, keepdims: bool) -> Tensor:
    # The largest of no magnitudes is 0, which is also their sum.
    return (reductions.max if sizes.size else reductions.sum)(sizes, axis, keepdims=keepdims)


def _length(x: Any, axis: Axis, keepdims: bool) -> Tensor:
    """The 2-norm."""
    value = operand(x)
    if not is_inexact(value.dtype):
        value = reductions.floating(x)
    return result(squares.norm.of(value, (axes_mask("norm", axis, value.ndim), bool(keepdims), False, 1.0)))


def _of_any_order(x: Tensor, axis: Axis, keepdims: bool, power: float) -> Tensor:
    """In units of the element that weighs most, so that the largest term is 1."""
    value = reductions.floating(x)
    axes = axes_mask("vector_norm", axis, value.ndim)
    sizes = magnitude(as_type(value, widest(value.dtype, value)))
    if power < 0 and value.size:
        unit = usable(smallest(stop(sizes), params=(axes, True, sizes.dtype)))
    else:
        unit = usable(peak(sizes, axes))
    terms = total((sizes / unit) ** power, params=(axes, bool(keepdims), sizes.dtype))
    return result(as_type(terms ** (1 / power) * reshape(unit, terms.shape, None), real_dtype(value.dtype)))


def vector_norm(x: Any, /, *, axis: Axis = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """The ``ord``-norm of the elements along ``axis``, or of them all. 0 counts those that are not zero.

    >>> float(eager.linalg.vector_norm([3.0, 4.0]))
    5.0
    """
    if not isinstance(ord, (int, float, Real)):
        raise ValueError(f"vector_norm: ord must be a real number, not {ord!r}")
    if ord == 2:
        return _length(x, axis, keepdims)
    x = inexact(as_tensor(x))
    if ord == 0:
        return astype(reductions.sum(x != 0, axis, keepdims=keepdims), real_dtype(x.dtype))
    power = float(ord)
    if power == math.inf:
        return _largest(magnitude(x), axis, keepdims)
    if power in (1, -math.inf):
        return (reductions.sum if power == 1 else reductions.min)(magnitude(x), axis, keepdims=keepdims)
    return _of_any_order(x, axis, keepdims, power)


def _of_matrices(name: str, x: Tensor, ord: Any, axes: tuple[int, int], keepdims: bool) -> Tensor:
    if ord in (None, "fro", "f"):
        return _length(x, axes, keepdims)
    if ord not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(f'{name}: ord must be "fro", "nuc", ±1, ±2 or ±inf for a matrix, not {ord!r}')
    x = moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        sizes = svdvals(x)
        sizes = where(sizes == 0, 0, sizes)  # the slope of a magnitude at 0 is 0
    else:
        sizes = reductions.sum(magnitude(x), -2 if ord in (1, -1) else -1)
    found = reductions.sum(sizes, -1) if ord == "nuc" else _largest(sizes, -1, False) if ord > 0 else sizes.min(-1)
    return expand_dims(found, axes) if keepdims else found


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: float | str = "fro") -> Tensor:
    """A norm of each matrix: "fro", "nuc", or the largest or smallest column sum (±1), row sum (±inf) or
    singular value (±2)."""
    x = inexact(as_tensor(x))
    if x.ndim < 2:
        raise ValueError(f"matrix_norm: shape {x.shape} is not that of a matrix or a stack of them")
    return _of_matrices("matrix_norm", x, ord, (x.ndim - 2, x.ndim - 1), keepdims)


def norm(x: Any, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False) -> Tensor:
    """``vector_norm`` over one axis and ``matrix_norm`` over two. With neither option, the 2-norm of all elements."""
    if ord is None and axis is None:
        return _length(x, None, keepdims)
    x = inexact(as_tensor(x))
    named = range(x.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = [axis_index("norm", each, x.ndim) for each in named]
    if len(axes) == 1:
        if isinstance(ord, str):
            raise ValueError(f"norm: ord {ord!r} is for matrices, but there is one axis")
        return vector_norm(x, axis=axes[0], keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2 or axes[0] == axes[1]:
        raise ValueError(f"norm: needs one axis or two different ones, not {tuple(axes)} of shape {x.shape}")
    return _of_matrices("norm", x, ord, (axes[0], axes[1]), keepdims)
