"""Shapes, axes and joining. A result is a view wherever NumPy's is."""

from collections.abc import Sequence
from typing import Any

from eager._core import views
from eager._core.convert import as_tensor
from eager._core.functions import join
from eager._core.layout import as_shape, axis_index
from eager._core.tensor import Tensor
from eager.api.creation import ShapeLike
from eager.api.operands import as_operand, distinct_axes, is_several

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flip",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "reshape",
    "squeeze",
    "stack",
    "swapaxes",
    "unstack",
]

Axes = int | Sequence[int]


def _one_or_tuple(axes: Any) -> Any:
    return axes if axes is None or type(axes) is int or not is_several(axes) else tuple(axes)


def reshape(x: Any, /, shape: ShapeLike, *, copy: bool | None = None) -> Tensor:
    """``x`` in another shape, of which one length may be -1. ``copy=False`` raises if no view is possible."""
    return views.reshape(as_tensor(x), shape, copy)


def permute_dims(x: Any, /, axes: Sequence[int] | None = None) -> Tensor:
    """A view with the axes in the order given, or reversed."""
    return views.permute(as_tensor(x), axes)


def swapaxes(x: Any, /, axis1: int, axis2: int) -> Tensor:
    """A view with two axes exchanged."""
    return views.swap(as_tensor(x), axis1, axis2)


def matrix_transpose(x: Any, /) -> Tensor:
    """A view with the last two axes exchanged."""
    return as_tensor(x).mT


def moveaxis(x: Any, /, source: Axes, destination: Axes) -> Tensor:
    """A view with some axes moved and the others in their old order."""
    x = as_tensor(x)
    sources, destinations = distinct_axes("moveaxis", source, x.ndim), distinct_axes("moveaxis", destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: {source} and {destination} name different numbers of axes")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(destinations, sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


def expand_dims(x: Any, /, axis: Any = 0) -> Tensor:
    """A view with new axes of length 1 at these positions of the result."""
    return views.expand(as_tensor(x), _one_or_tuple(axis))


def squeeze(x: Any, /, axis: Axes | None = None) -> Tensor:
    """A view without these axes of length 1, or without all of them."""
    return views.squeeze(as_tensor(x), _one_or_tuple(axis))


def flip(x: Any, /, axis: Axes | None = None) -> Tensor:
    """A view with these axes reversed, or all of them."""
    tensor = views.flip(as_tensor(x), _one_or_tuple(axis))
    return tensor if tensor.ndim else tensor[()]


def broadcast_to(x: Any, /, shape: ShapeLike) -> Tensor:
    """A read-only view of ``x`` stretched to ``shape``."""
    return views.broadcast(as_tensor(x), shape)


def broadcast_shapes(*shapes: ShapeLike) -> tuple[int, ...]:
    """The shape that tensors of these shapes broadcast to."""
    common: list[int] = []
    for shape in shapes:
        dims = as_shape("broadcast_shapes", shape)
        common[:0] = [1] * (len(dims) - len(common))
        for axis, length in enumerate(dims, len(common) - len(dims)):
            if common[axis] == 1:
                common[axis] = length
            elif length not in (1, common[axis]):
                raise ValueError(f"shapes {' '.join(map(str, shapes))} cannot be broadcast together")
    return tuple(common)


def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """The arrays in their common shape. One that has to be stretched becomes a read-only view."""
    tensors = [as_operand(each) for each in arrays]
    shape = broadcast_shapes(*[each.shape for each in tensors])
    return tuple([each if each.shape == shape else views.broadcast(each, shape) for each in tensors])


def concat(arrays: Sequence[Any], /, axis: int | None = 0) -> Tensor:
    """The arrays joined along an axis that they have, or flattened and joined for None."""
    if axis is None:
        return concat([reshape(each, -1) for each in arrays])
    return join(arrays, axis, False)


def stack(arrays: Sequence[Any], /, axis: int = 0) -> Tensor:
    """Arrays of one shape, joined along a new axis."""
    return join(arrays, axis, True)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of ``x`` along ``axis``, as views: the inverse of ``stack``."""
    x = as_tensor(x)
    axis = axis_index("unstack", axis, x.ndim)
    return tuple(views.permute(x, [axis, *range(axis), *range(axis + 1, x.ndim)]) if axis else x)
