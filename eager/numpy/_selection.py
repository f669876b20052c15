"""NumPy's functions that pick elements, or write to chosen places."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from eager._core.convert import operand
from eager._core.dispatch import is_followed
from eager._core.dtypes import is_exact, is_integer
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager._core.views import broadcast
from eager.api import arithmetic, manipulation, rearranging, searching
from eager.api.coercion import array_like, cast, check_cast, checked, tensor, tensors
from eager.api.links import diagonal_view
from eager.numpy._registry import Unsupported, implements
from eager.numpy._shapes import resize, with_ndim
from eager.primitives.families import kind_in_promotion, promoted
from eager.primitives.ordering import along_key

_ABSENT: Any = object()


@implements(np.where)
def where(condition: Any, x: Any = _ABSENT, y: Any = _ABSENT) -> Any:
    if x is not _ABSENT and y is not _ABSENT:
        return arithmetic.where(condition, x, y)
    if x is not y:
        raise ValueError("where: give both x and y, or neither")
    return searching.nonzero(condition)


def _within(operation: str, indices: Any, length: int, mode: str) -> Any:
    """Integer indices, with those outside an axis treated as ``mode`` says. Raising is left to their use."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"{operation}: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    places = array_like(indices)
    if not is_exact(places.dtype) and (places.size or isinstance(indices, (Tensor, np.ndarray))):
        raise TypeError(f"{operation}: the indices must be integers, not {places.dtype}")
    places = places.astype(np.int64, copy=False)
    if mode == "raise" or length == 0:
        return places
    return places % length if mode == "wrap" else places.clip(0, length - 1)


@implements(np.take)
def take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Tensor:
    if mode != "raise":
        x = tensor(a)
        length = x.size if axis is None or x.ndim == 0 else x.shape[axis_index("take", axis, x.ndim)]
        indices = _within("take", indices, length, mode)
    return searching.take(a, indices, axis)


def _check_line_indices(operation: str, indices: Any) -> None:
    if not is_integer(dtype := operand(indices).dtype):
        raise IndexError(f"{operation}: the indices must be integers, not {dtype}")


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    _check_line_indices("take_along_axis", indices)
    return searching.take_along_axis(arr, indices, axis)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Tensor:
    return rearranging.tile(A, reps)


implements(np.repeat)(rearranging.repeat)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    return rearranging.roll(a, shift, axis)


def _flags(condition: Any) -> Any:
    return condition.numpy() if isinstance(condition := array_like(condition), Tensor) else condition


@implements(np.compress)
def compress(condition: Any, a: Any, axis: int | None = None) -> Tensor:
    flags = _flags(condition)
    if flags.ndim != 1:
        raise ValueError(f"compress: the condition must have one axis, not shape {flags.shape}")
    return searching.take(tensors(a, condition)[0], flags.nonzero()[0], axis)


@implements(np.extract)
def extract(condition: Any, arr: Any) -> Tensor:
    return compress(array_like(condition).reshape(-1), arr)


def _common(choices: Sequence[Any]) -> np.dtype[Any]:
    """Their promoted dtype, in which Python numbers are weak."""
    return promoted(tuple([kind_in_promotion(operand(each)) for each in choices]))


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Tensor:
    choices = list(choices)
    if not choices:
        raise ValueError("choose: there are no choices")
    dtype, count = _common(choices), len(choices)
    index, *options = tensors(_within("choose", a, count, mode), *choices)
    if mode == "raise":
        index = checked(index, (index < 0) | (index >= count), ValueError, f"choose: an index is not below {count}")
    shape = np.broadcast_shapes(index.shape, *[x.shape for x in options])
    table = manipulation.stack([broadcast(cast(x, dtype), shape) for x in options])
    return searching.take_along_axis(table, broadcast(index, (1, *shape)), 0)[0]


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Tensor:
    count = len(condlist)
    if count == 0 or count != len(choicelist):
        raise ValueError(f"select: {count} conditions and {len(choicelist)} choices do not make a list of cases")
    dtype = _common([*choicelist, default])
    found, *rest = tensors(default, *condlist, *choicelist)
    for k in reversed(range(count)):
        if rest[k].dtype != bool:
            raise TypeError(f"select: condition {k} must be boolean, not {rest[k].dtype}")
        found = arithmetic.where(rest[k], cast(rest[count + k], dtype), cast(found, dtype))
    return found


def _is_hidden(mask: Tensor) -> bool:
    return is_followed(operand(mask))


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Tensor:
    first = condlist[0] if isinstance(condlist, (list, tuple)) or np.ndim(condlist) else None
    single = first is None or (np.ndim(x) > 0 and not np.ndim(first))
    points, *masks = tensors(x, *([condlist] if single else condlist))
    masks = [cast(mask, bool) for mask in masks]
    if len(funclist) == len(masks) + 1:
        masks.append(~manipulation.stack(masks).any(0))
    if len(funclist) != len(masks):
        raise ValueError(f"piecewise: {len(masks)} conditions need as many functions or one more, not {len(funclist)}")
    found = arithmetic.where(True, False, points)
    for mask, piece in zip(masks, funclist, strict=True):
        if not callable(piece):
            found[mask] = piece
        elif _is_hidden(mask):
            # Which points a piece has is unknown, so it gets them all and must be elementwise.
            values = tensors(piece(points.reshape(-1), *args, **kw), points)[0]
            found = arithmetic.where(
                mask, cast(broadcast(values, (points.size,)), found.dtype).reshape(found.shape), found
            )
        elif (own := points[mask]).size:
            found[mask] = piece(own, *args, **kw)
    return found


@implements(np.apply_along_axis)
def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any) -> Tensor:
    lines = manipulation.moveaxis(arr, axis, -1)
    axis, batch = axis % lines.ndim, lines.shape[:-1]
    if 0 in batch:
        raise ValueError(f"apply_along_axis: shape {np.shape(arr)} has no lines along axis {axis}")
    first, *rest = tensors(*[tensor(func1d(lines[index], *args, **kwargs)).copy() for index in np.ndindex(batch)])
    found = manipulation.stack([first, *[broadcast(cast(x, first.dtype), first.shape) for x in rest]])
    own = range(len(batch), len(batch) + first.ndim)
    return manipulation.moveaxis(found.reshape((*batch, *first.shape)), own, range(axis, axis + first.ndim))


@implements(np.apply_over_axes)
def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Tensor:
    x = tensor(a)
    for axis in normalize_axis_tuple(axes, x.ndim, allow_duplicate=True):
        found = tensor(func(x, axis))
        if found.ndim not in (x.ndim, x.ndim - 1):
            raise ValueError(f"apply_over_axes: the function turned shape {x.shape} into {found.shape}")
        x = found if found.ndim == x.ndim else manipulation.expand_dims(found, axis)
    return x


def _target(x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise Unsupported("its target is not a tensor")
    return x


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: str = "same_kind", where: Any = True) -> None:
    target, source = _target(dst), operand(src)
    check_cast("copyto", _common([target, src]) if source.weak else source.dtype, target.dtype, casting)
    if where is True:
        target[...] = src
        return
    _, new, mask = tensors(target, src, where)
    if isinstance(where, (Tensor, np.ndarray)):
        check_cast("copyto", mask.dtype, bool, "safe")
    target[...] = arithmetic.where(broadcast(mask, target.shape), cast(new, target.dtype), target)


def _write_flat(target: Tensor, places: Any, values: Any) -> None:
    if target.ndim == 1:
        target[places] = values
    else:
        flat = target.flatten()
        flat[places] = values
        target[...] = flat.reshape(target.shape)


@implements(np.put)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    target = _target(a)
    places, values = _within("put", ind, target.size, mode).reshape(-1), tensors(v, target)[0]
    if not values.size:
        return
    if target.ndim < 2 or not target.size:
        _write_flat(target, places, resize(values, places.size))
        return
    # The first coordinate is not wrapped, so that it is out of bounds whenever the flat index is.
    key = [places // math.prod(target.shape[k + 1 :]) for k in range(target.ndim)]
    target[(key[0], *[each % n for each, n in zip(key[1:], target.shape[1:], strict=True)])] = resize(
        values, places.size
    )


@implements(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    target, places = _target(arr), array_like(indices)
    _check_line_indices("put_along_axis", places)
    if places.ndim != (1 if axis is None else target.ndim):
        raise ValueError(f"put_along_axis: indices of shape {places.shape} do not suit shape {target.shape}")
    if axis is None:
        _write_flat(target, places, values)
    else:
        target[along_key(target.shape, axis_index("put_along_axis", axis, target.ndim), places)] = values


def _masked_write(operation: str, a: Any, mask: Any, values: Any) -> tuple[Tensor, Tensor, Tensor]:
    target, flags, new = _target(a), *tensors(a, mask, values)[1:]
    if flags.size != target.size:
        raise ValueError(f"{operation}: a mask of shape {flags.shape} does not fit shape {target.shape}")
    return target, cast(flags, bool).reshape(target.shape), cast(new, target.dtype).reshape(-1)


@implements(np.putmask)
def putmask(a: Any, mask: Any, values: Any) -> None:
    target, flags, new = _masked_write("putmask", a, mask, values)
    if new.size:
        target[...] = arithmetic.where(flags, new[0] if new.size == 1 else resize(new, target.shape), target)


@implements(np.place)
def place(arr: Any, mask: Any, vals: Any) -> None:
    target, flags, new = _masked_write("place", arr, mask, vals)
    if new.size:
        target[...] = arithmetic.where(flags, new[(flags.cumsum() - 1) % new.size].reshape(target.shape), target)
    elif flags.any():
        raise ValueError("place: there are no values to place")


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    target = _target(a)
    if target.ndim < 2 or (target.ndim > 2 and len(set(target.shape)) > 1):
        raise ValueError(f"fill_diagonal: shape {target.shape} is neither a matrix nor a cube")
    values = with_ndim(tensors(val, target)[0], 1)
    if wrap and target.ndim == 2:
        put(target, np.arange(0, target.size, target.shape[1] + 1), values)
    elif values.size:
        while target.ndim > 1:
            target = diagonal_view(target, 0, -2, -1)
        target[...] = values if values.size == 1 else resize(values, target.size)
