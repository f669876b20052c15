"""NumPy's functions that change shapes and axes. A result is a view wherever NumPy's is."""

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from eager._core import traits, views
from eager._core.convert import as_tensor, hold, operand
from eager._core.layout import as_shape, axis_index
from eager._core.tensor import Tensor
from eager.api import habits, manipulation
from eager.api.coercion import tensor, zeros_beside
from eager.api.links import Derived, read_only
from eager.numpy._registry import Unsupported, implements
from eager.primitives.windows import Slide, unfold


def is_fortran(operation: str, x: Tensor, order: str | None, allowed: str = "CFAK") -> bool:
    """Whether ``order`` asks for the first axis to vary fastest."""
    if order is None or order == "C":
        return False
    if not isinstance(order, str):
        advice = f"; {habits.FLATTEN}" if operation == "ravel" and isinstance(order, int) else ""
        raise TypeError(f"{operation}: order must be a string, not {type(order).__name__}{advice}")
    if len(order) != 1 or order.upper() not in allowed:
        raise ValueError(f"{operation}: order must be one of {', '.join(allowed)}, not {order!r}")
    return order in "Ff" or (order in "Aa" and not traits.is_c_ordered(x) and traits.is_c_ordered(x.T))


@implements(np.ndim)
def ndim(a: Any) -> int:
    return as_tensor(a).ndim


@implements(np.shape)
def shape(a: Any) -> tuple[int, ...]:
    return as_tensor(a).shape


@implements(np.size)
def size(a: Any, axis: Any = None) -> int:
    x = as_tensor(a)
    return x.size if axis is None else math.prod(x.shape[k] for k in normalize_axis_tuple(axis, x.ndim))


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str | None = "C", *, copy: bool | None = None) -> Tensor:
    x = as_tensor(a)
    if is_fortran("reshape", x, order, "CFA"):
        return views.reshape(x.T, tuple(shape)[::-1] if np.ndim(shape) else shape, copy).T
    return views.reshape(x, shape, copy)


@implements(np.ravel)
def ravel(a: Any, order: str | None = "C") -> Tensor:
    x = as_tensor(a)
    if is_fortran("ravel", x, order):
        x = x.T
    elif order in ("K", "k"):
        strides = traits.logical_strides(x)
        axes = list(range(x.ndim))
        moving = [axis for axis in axes if strides[axis]]  # a broadcast axis keeps its place
        for place, axis in zip(moving, sorted(moving, key=lambda axis: -abs(strides[axis])), strict=True):
            axes[place] = axis
        x = views.permute(x, axes)
    return views.reshape(x, -1, None if traits.is_c_ordered(x) else True)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Tensor:
    return views.permute(as_tensor(a), axes if axes is None or np.ndim(axes) else (axes,))


implements(np.matrix_transpose)(manipulation.matrix_transpose)
implements(getattr(np, "unstack", None))(manipulation.unstack)


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    return manipulation.swapaxes(a, axis1, axis2)


def _listed(axes: Any) -> Any:
    return axes.tolist() if isinstance(axes, (np.ndarray, Tensor)) else axes


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    return manipulation.moveaxis(a, _listed(source), _listed(destination))


@implements(np.rollaxis)
def rollaxis(a: Any, axis: int, start: int = 0) -> Tensor:
    x = as_tensor(a)
    axis = axis_index("rollaxis", axis, x.ndim)
    start = start if start == x.ndim else axis_index("rollaxis", start, x.ndim)
    return manipulation.moveaxis(x, axis, start - (axis < start))


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Tensor:
    return manipulation.expand_dims(a, axis)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Tensor:
    return manipulation.squeeze(a, axis)


def with_ndim(x: Tensor, ndim: int) -> Tensor:
    """``x`` with leading axes of length 1, up to ``ndim`` axes."""
    return x if x.ndim >= ndim else views.reshape(x, (*[1] * (ndim - x.ndim), *x.shape), None)


def _one_or_all(found: list[Tensor]) -> Any:
    return found[0] if len(found) == 1 else tuple(found)


@implements(np.atleast_1d)
def atleast_1d(*arys: Any) -> Any:
    return _one_or_all([with_ndim(tensor(x), 1) for x in arys])


@implements(np.atleast_2d)
def atleast_2d(*arys: Any) -> Any:
    return _one_or_all([with_ndim(tensor(x), 2) for x in arys])


@implements(np.atleast_3d)
def atleast_3d(*arys: Any) -> Any:
    return _one_or_all([x if x.ndim > 2 else with_ndim(x, 2)[..., None] for x in map(tensor, arys)])


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Tensor:
    return manipulation.flip(m, _listed(axis))


@implements(np.fliplr)
def fliplr(m: Any) -> Tensor:
    return manipulation.flip(m, 1)


@implements(np.flipud)
def flipud(m: Any) -> Tensor:
    return manipulation.flip(m, 0)


@implements(np.rot90)
def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    x = as_tensor(m)
    if len(axes) != 2:
        raise ValueError(f"rot90: a plane has two axes, not {len(axes)}")
    first, second = normalize_axis_tuple(tuple(axes), x.ndim)
    turns = operator.index(k) % 4
    flipped = manipulation.flip(x, [[], [second], [first, second], [first]][turns])
    return manipulation.swapaxes(flipped, first, second) if turns % 2 else flipped


# Every result is a tensor, so `subok` has nothing to choose from.
@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Tensor:
    return views.broadcast(as_tensor(array), shape)


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tensor, ...]:
    return manipulation.broadcast_arrays(*args)


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Tensor:
    flat, dims = tensor(a).reshape(-1), as_shape("resize", new_shape)
    if any(length < 0 for length in dims):
        raise ValueError(f"resize: shape {new_shape} has a negative length")
    count = math.prod(dims)
    if flat.size == 0:
        return zeros_beside(flat, dims, flat.dtype)
    return views.broadcast(flat, (-(-count // flat.size), flat.size)).flatten()[:count].reshape(dims)


def _windows(axes: Sequence[int], lengths: Sequence[int], x: Tensor) -> Tensor:
    for axis, length in zip(axes, lengths, strict=True):
        if not 0 <= length <= x.shape[axis]:
            raise ValueError(f"sliding_window_view: a window of {length} does not fit an axis of {x.shape[axis]}")
        rows, slide = operand(manipulation.moveaxis(x, axis, -1)), Slide(x.shape[axis], length, 1, 1, 0, 0)
        x = manipulation.moveaxis(hold(unfold(rows, params=(slide,))), -1, axis)
    return x


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Tensor:
    if writeable:
        raise Unsupported("writeable=True")
    x, lengths = tensor(x), as_shape("sliding_window_view", window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    if len(lengths) != len(axes):
        raise ValueError(f"sliding_window_view: the window {lengths} needs one length for each of {len(axes)} axes")
    strides = traits.logical_strides(x)
    return read_only(Derived(x, partial(_windows, axes, lengths)).view([*strides, *[strides[each] for each in axes]]))
