"""Reshaping, joining, splitting and indexing, as functions of plain tensors."""

import itertools
import math
from typing import Any

import numpy as np

import eager
from eager import ops
from eager.compat._bridge import unsupported
from eager.compat._checks import axis_index
from eager.compat._tables import by_name
from eager.compat.paddle._calls import Function, marked
from eager.compat.paddle._context import dtype_of
from eager.compat.paddle._promotion import constant, integer, integers, promoted, tensor
from eager.extend import is_tracked


def cast(x: Any, dtype: Any) -> Any:
    if dtype is None:
        raise TypeError("cast: a dtype is required")
    return tensor(x).astype(dtype_of(dtype))


def reshape(x: Any, shape: Any) -> Any:
    """``x`` in another shape, in which 0 stands for the length of the same axis of ``x``."""
    x, dims = tensor(x), integers(shape)
    return eager.reshape(x, [x.shape[i] if not n and x.size and i < x.ndim else n for i, n in enumerate(dims)])


def transpose(x: Any, perm: Any, dim1: int | None = None) -> Any:
    """``x`` with its axes in the order ``perm``, or with the two axes ``perm`` and ``dim1`` swapped."""
    return eager.permute_dims(x, integers(perm)) if dim1 is None else eager.swapaxes(x, perm, dim1)


def t(input: Any) -> Any:
    if input.ndim > 2:
        raise ValueError(f"t: expected at most two axes, not shape {input.shape}; use transpose")
    return input.T


def moveaxis(x: Any, source: Any, destination: Any) -> Any:
    return eager.moveaxis(x, integers(source), integers(destination))


def squeeze(x: Any, axis: Any = None) -> Any:
    """``x`` without those of the axes that have length 1."""
    named = range(x.ndim) if axis is None or not x.ndim else integers(axis) or range(x.ndim)
    return eager.squeeze(x, tuple({i for each in named if x.shape[i := axis_index("squeeze", each, x.ndim)] == 1}))


def unsqueeze(x: Any, axis: Any) -> Any:
    for each in integers(axis):
        x = eager.expand_dims(x, each)
    return x


def flatten(x: Any, start_axis: int = 0, stop_axis: int = -1) -> Any:
    return ops.flatten(x if x.ndim else x.reshape(1), start_axis, stop_axis)


def expand(x: Any, shape: Any) -> Any:
    """A broadcast copy. A length of -1 keeps that of ``x``."""
    dims = integers(shape)
    own = (-1,) * (len(dims) - x.ndim) + tuple(x.shape)
    return eager.broadcast_to(x, [own[i] if n == -1 else n for i, n in enumerate(dims)]).copy()


def tile(x: Any, repeat_times: Any) -> Any:
    return eager.tile(x, integers(repeat_times))


def repeat_interleave(x: Any, repeats: Any, axis: int | None = None) -> Any:
    return eager.repeat(x, repeats, axis=axis)


def flip(x: Any, axis: Any) -> Any:
    return eager.flip(x, axis=integers(axis)).copy()


def roll(x: Any, shifts: Any, axis: Any = None) -> Any:
    return eager.roll(x, integers(shifts), axis=None if axis is None else integers(axis))


def _joining(function: Any) -> Function:
    def join(x: Any, axis: Any = 0) -> Any:
        if not isinstance(x, (list, tuple)) or not x:
            raise TypeError(f"{function.__name__}: expected a list of tensors with at least one in it")
        return function(promoted(*x), integer(axis))

    return join


def split(x: Any, num_or_sections: Any, axis: Any = 0) -> list[Any]:
    """So many equal parts, or parts of the lengths listed, of which one may be -1."""
    axis = axis_index("split", integer(axis), x.ndim)
    length = x.shape[axis]
    if isinstance(num_or_sections, (list, tuple)):
        given = integers(num_or_sections)
        sections = [length - sum(given) - 1 if each == -1 else each for each in given]
        fits = given.count(-1) < 2 and min(sections, default=-1) >= 0
    else:
        count = integer(num_or_sections)
        fits, sections = count > 0, [length // max(count, 1)] * count
    if not fits or sum(sections) != length:
        raise ValueError(f"split: cannot cut an axis of length {length} into {num_or_sections}")
    stops = itertools.accumulate(sections)
    return [x[(*[slice(None)] * axis, slice(stop - n, stop))].copy() for n, stop in zip(sections, stops, strict=True)]


def chunk(x: Any, chunks: int, axis: Any = 0) -> list[Any]:
    return split(x, chunks, axis)


def unstack(x: Any, axis: int = 0, num: int | None = None) -> list[Any]:
    parts = [each.copy() for each in eager.unstack(x, axis=axis)]
    if num not in (None, len(parts)):
        raise ValueError(f"unstack: axis {axis} of shape {x.shape} does not have length {num}")
    return parts


def meshgrid(*args: Any) -> list[Any]:
    vectors = args[0] if len(args) == 1 and isinstance(args[0], (list, tuple)) else args
    return [each.copy() for each in eager.meshgrid(*vectors, indexing="ij")]


def slice_(input: Any, axes: Any, starts: Any, ends: Any) -> Any:
    key = [slice(None)] * input.ndim
    for axis, start, end in zip(integers(axes), integers(starts), integers(ends), strict=True):
        key[axis_index("slice", axis, input.ndim)] = slice(start, end)
    return input[tuple(key)]


def gather(x: Any, index: Any, axis: Any = None, *, dim: int | None = None) -> Any:
    """Slices of ``x``; or in PyTorch's spellings, ``(x, dim, index)`` and ``dim=``, its elements."""
    if isinstance(index, int) and isinstance(axis, eager.Tensor):
        index, dim = axis, index
    if dim is not None:
        return take_along_axis(x, index, dim, broadcast=False)
    index = tensor(index)
    column = index.ndim == 2 and index.shape[1] == 1
    if index.ndim > 1 and not column:
        raise ValueError(f"gather: index must be a vector, not of shape {index.shape}; use take_along_axis")
    return eager.take(x, index.reshape(-1) if column else index, axis=0 if axis is None else integer(axis))


def index_select(x: Any, index: Any, axis: Any = 0) -> Any:
    """``gather``, also in PyTorch's order, ``(x, dim, index)``."""
    return (
        gather(x, axis, index) if isinstance(index, int) and isinstance(axis, eager.Tensor) else gather(x, index, axis)
    )


def take(x: Any, index: Any, mode: Any = "raise") -> Any:
    return np.take(x, index, mode=mode)


def scatter(x: Any, index: Any, updates: Any, overwrite: bool = True) -> Any:
    """``x`` with its rows at ``index`` replaced: by the last of their ``updates``, or without ``overwrite`` the sum."""
    if not isinstance(index, eager.Tensor):
        raise TypeError(f"scatter: index must be a tensor of rows, not {index!r}")
    found, rows = x.copy(), index.reshape(-1) if index.ndim == 2 and index.shape[1] == 1 else index
    found[rows] = updates if overwrite else 0
    if not overwrite:
        np.add.at(found, rows, updates)
    return found


def view(x: Any, shape_or_dtype: Any) -> Any:
    is_shape = isinstance(shape_or_dtype, (int, list, tuple))
    if is_shape:
        return reshape(x, shape_or_dtype)
    dtype = dtype_of(shape_or_dtype)
    return (constant(x) if is_tracked(x) and dtype != x.dtype else x).view(dtype)


def gather_nd(x: Any, index: Any) -> Any:
    return x[tuple(eager.unstack(index, axis=-1))]


def take_along_axis(arr: Any, indices: Any, axis: int, broadcast: bool = True) -> Any:
    if not broadcast:
        axis = axis_index("take_along_axis", axis, arr.ndim)
        arr = arr[tuple(slice(None if i == axis else n) for i, n in enumerate(indices.shape))]
    return eager.take_along_axis(arr, indices, axis=axis)


def masked_select(x: Any, mask: Any) -> Any:
    x, mask = eager.broadcast_arrays(x, mask)
    if mask.dtype != np.bool_:
        raise TypeError(f"masked_select: mask must be boolean, not {mask.dtype}")
    return x[mask]


def diag(x: Any, offset: int = 0, padding_value: Any = 0) -> Any:
    if padding_value != 0:
        unsupported("paddle.diag with a padding_value")
    return np.diag(x, offset).copy()


def diagonal(x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    return np.diagonal(x, offset, axis1, axis2)


def _triangle(function: Any) -> Function:
    def outline(x: Any, diagonal: int = 0) -> Any:
        function(x[..., :1, :1], k=diagonal)  # for its checks, without a mask of the whole
        return x

    return marked(outline=outline)(lambda x, diagonal=0: function(x, k=diagonal))


@marked(stops_gradient=True)
def detach(x: Any) -> Any:
    return eager.stop_gradient(x)


FUNCTIONS: dict[str, Function] = {
    **by_name(cast, reshape, transpose, t, moveaxis, squeeze, unsqueeze, flatten, expand, tile, repeat_interleave),
    **by_name(flip, roll, split, chunk, unstack, slice_, gather, index_select, gather_nd, take_along_axis),
    **by_name(masked_select, diag, diagonal, take, scatter, view),
    "broadcast_to": expand,
    "expand_as": lambda x, y: expand(x, y.shape),
    "unbind": lambda input, axis=0: list(eager.unstack(input, axis=axis)),
    "permute": lambda input, dims: transpose(input, dims),
    "repeat": lambda input, repeats: tile(input, repeats),
    "tril": _triangle(eager.tril),
    "triu": _triangle(eager.triu),
    "clone": lambda x: x.copy(),
    "numel": lambda x: eager.array(math.prod(x.shape)),
}
NOT_METHODS: dict[str, Function] = {
    "concat": _joining(eager.concat),
    "cat": _joining(eager.concat),
    "broadcast_tensors": lambda input: [each.copy() for each in eager.broadcast_arrays(*input)],
    "stack": _joining(eager.stack),
    **by_name(meshgrid),
    "shape": lambda input: eager.array(list(input.shape), np.int64),
    "rank": lambda input: eager.array(input.ndim, np.int32),
}
