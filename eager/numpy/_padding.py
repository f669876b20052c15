"""``pad``. Axes are padded in turn, so the corners come from the padding of earlier axes."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eager._core.dtypes import is_float, is_integer
from eager._core.tensor import Tensor
from eager._core.views import broadcast
from eager.api import reductions
from eager.api.coercion import at, cast, inexact, tensor, tensors
from eager.api.manipulation import concat
from eager.numpy._registry import Unsupported, implements
from eager.numpy._sorting import median
from eager.primitives.elementwise import floor, rint

_STATISTICS: dict[str, Callable[..., Tensor]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": median,
}
# The keyword that each mode takes.
_MODES = {"constant": "constant_values", "linear_ramp": "end_values", "empty": "", "edge": "", "wrap": ""}
_MODES |= dict.fromkeys(("reflect", "symmetric"), "reflect_type") | dict.fromkeys(_STATISTICS, "stat_length")


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    if isinstance(pad_width, dict):
        given, pad_width = pad_width, [(0, 0)] * ndim
        for axis, width in given.items():
            pad_width[axis] = np.broadcast_to(width, 2)
    widths = np.asarray(pad_width)
    if not is_integer(widths.dtype):
        raise TypeError(f"pad: pad_width must hold integers, not {widths.dtype}")
    pairs: list[list[int]] = [[pad_width] * 2] * ndim if type(pad_width) is int else _pairs(widths, ndim).tolist()
    if any(width < 0 for pair in pairs for width in pair):
        raise ValueError(f"pad: pad_width {pad_width} is negative")
    return pairs


def _pairs(values: Any, ndim: int) -> Any:
    return np.broadcast_to(values, (ndim, 2))


def _between(x: Tensor, axis: int, widths: list[int], sides: list[Tensor]) -> Tensor:
    before, after = (
        broadcast(side, (*x.shape[:axis], width, *x.shape[axis + 1 :]))
        for side, width in zip(sides, widths, strict=True)
    )
    return concat([before, x, after], axis)


def _ramp(edge: Tensor, end: Tensor, axis: int, width: int) -> Tensor:
    """From ``end`` towards ``edge``, which it does not reach."""
    start, stop = inexact(end), inexact(edge)
    steps = np.arange(width, dtype=stop.dtype).reshape(-1, *[1] * (edge.ndim - axis - 1))
    ramp = steps * ((stop - start) / max(width, 1)) + start
    return cast(floor(ramp) if is_integer(edge.dtype) else ramp, edge.dtype)


def _statistic(mode: str, x: Tensor, axis: int, lengths: Any) -> list[Tensor]:
    length = x.shape[axis]
    first, last = (length if each is None else min(round(each), length) for each in lengths)
    if first < 0 or last < 0:
        raise ValueError(f"pad: stat_length {tuple(lengths)} is negative")
    parts = [slice(length)] if first == last == length else [slice(first), slice(length - last, None)]
    found = [_STATISTICS[mode](x[at(axis, part)], axis, keepdims=True) for part in parts]
    return [
        cast(rint(side) if is_integer(x.dtype) and is_float(side.dtype) else side, x.dtype)
        for side in (found[0], found[-1])
    ]


def _mirrored_oddly(x: Tensor, axis: int, before: int, after: int, skip: int) -> Tensor:
    """Reflects through the end points. ``skip`` is 1 if they are not themselves repeated."""
    period = x.shape[axis] - skip
    while before or after:
        reach = (x.shape[axis] - skip) // period * period
        left, right, backwards = min(before, reach), min(after, reach), x[at(axis, slice(None, None, -1))]
        head = 2 * x[at(axis, slice(1))] - x[at(axis, slice(skip, skip + left))][at(axis, slice(None, None, -1))]
        tail = 2 * backwards[at(axis, slice(1))] - backwards[at(axis, slice(skip, skip + right))]
        x, before, after = concat([cast(head, x.dtype), x, cast(tail, x.dtype)], axis), before - left, after - right
    return x


def _sources(mode: str, places: Any, length: int) -> Any:
    """The element that each place outside an axis repeats."""
    if mode == "wrap":
        return places % length
    period = 2 * length - 2 * (mode == "reflect")
    places = places % period
    return np.minimum(places, period - places - (mode == "symmetric"))


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Tensor:
    if callable(mode):
        raise Unsupported("a function as mode")
    if mode not in _MODES:
        raise ValueError(f"pad: mode {mode!r} is not one of {', '.join(_MODES)}")
    if unknown := set(kwargs) - {_MODES[mode]}:
        raise ValueError(f"pad: mode {mode!r} does not take {', '.join(sorted(unknown))}")
    if mode in ("constant", "empty", "linear_ramp"):
        x, values = tensors(array, kwargs.get(_MODES[mode], 0))
        if mode != "linear_ramp":
            values = cast(values, x.dtype)
        values = broadcast(values, (x.ndim, 2))
    else:
        x = tensor(array)
    given = x
    for axis, widths in enumerate(_widths(pad_width, x.ndim)):
        (before, after), length = widths, x.shape[axis]
        if not before and not after:
            continue
        if mode in ("constant", "empty"):
            x = _between(x, axis, widths, [values[axis, 0], values[axis, 1]])
        elif length == 0:
            raise ValueError(f"pad: mode {mode!r} cannot extend axis {axis}, which is empty")
        elif mode in _STATISTICS:
            x = _between(x, axis, widths, _statistic(mode, x, axis, _pairs(kwargs.get("stat_length"), x.ndim)[axis]))
        elif mode == "linear_ramp":
            head = _ramp(x[at(axis, slice(1))], values[axis, 0], axis, before)
            tail = _ramp(x[at(axis, slice(-1, None))], values[axis, 1], axis, after)
            x = concat([head, x, tail[at(axis, slice(None, None, -1))]], axis)
        elif mode == "edge" or length == 1:
            x = _between(x, axis, widths, [x[at(axis, slice(1))], x[at(axis, slice(-1, None))]])
        elif kwargs.get("reflect_type") == "odd":
            x = _mirrored_oddly(x, axis, before, after, int(mode == "reflect"))
        else:
            outside = np.arange(-before, 0), np.arange(length, length + after)
            head, tail = (x[at(axis, _sources(mode, places, length))] for places in outside)
            x = concat([head, x, tail], axis)
    return x.copy() if x is given else x
