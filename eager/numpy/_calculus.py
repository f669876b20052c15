"""NumPy's differences, integrals, interpolation and convolution."""

import math
from typing import Any

import numpy as np

from eager._core.calls import peeked
from eager._core.convert import hold, operand
from eager._core.dtypes import category_of
from eager._core.host import concrete, peek
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager.api import ordering, rearranging, reductions, searching
from eager.api.arithmetic import where
from eager.api.coercion import (
    at,
    axes_or_all,
    cast,
    check_cast,
    checked,
    inexact,
    scalar_if_0d,
    tensor,
    tensors,
    unless_weak,
)
from eager.api.manipulation import concat
from eager.api.operands import is_at_hand
from eager.numpy._registry import implements
from eager.numpy._shapes import with_ndim
from eager.primitives import convolution
from eager.primitives.elementwise import isinf, isnan
from eager.primitives.helpers import scale


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    return tensor(a) if n == 0 else rearranging.diff(a, n, axis, prepend, append)


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Tensor:
    x, *ends = (each.reshape(-1) for each in tensors(ary, *[end for end in (to_begin, to_end) if end is not None]))
    for end in ends:
        check_cast("ediff1d", end.dtype, x.dtype, "same_kind")
    parts = [cast(end, x.dtype) for end in ends]
    parts.insert(to_begin is not None, x[1:] - x[:-1])
    return concat(parts)


def _slopes(y: Tensor, axis: int, spacing: Any, edge_order: int) -> Tensor:
    """Second-order differences along one axis. ``spacing`` is a number, or the coordinates."""

    def part(start: int | None, stop: int | None) -> Tensor:
        return y[at(axis, slice(start, stop))]

    if np.ndim(spacing) == 0:
        first = second = last = before_last = spacing
        inside = (part(2, None) - part(None, -2)) / (2 * spacing)
    else:
        gaps = (spacing[1:] - spacing[:-1]).reshape(-1, *[1] * (y.ndim - axis - 1))
        first, second, before_last, last = gaps[:1], gaps[1:2], gaps[-2:-1], gaps[-1:]
        secants, behind, ahead = (part(1, None) - part(None, -1)) / gaps, gaps[:-1], gaps[1:]
        inside = (secants[at(axis, slice(-1))] * ahead + secants[at(axis, slice(1, None))] * behind) / (behind + ahead)
    head, tail = (part(1, 2) - part(0, 1)) / first, (part(-1, None) - part(-2, -1)) / last
    if edge_order != 1:
        head = head - ((part(2, 3) - part(1, 2)) / second - head) * (first / (first + second))
        tail = tail + (tail - (part(-2, -1) - part(-3, -2)) / before_last) * (last / (last + before_last))
    return cast(concat([head, inside, tail], axis), y.dtype)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    y, *given = tensors(f, *varargs)
    axes = axes_or_all(axis, y.ndim)
    spacings: list[Any] = [unless_weak(each, inexact(x)) for each, x in zip(varargs, given, strict=True)]
    if not spacings or (len(spacings) == 1 and given[0].ndim == 0):
        spacings = (spacings or [1.0]) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: {len(spacings)} spacings do not suit {len(axes)} axes")
    if edge_order not in (1, 2):
        raise ValueError(f"gradient: edge_order must be 1 or 2, not {edge_order}")
    for k, spacing in zip(axes, spacings, strict=True):
        if np.shape(spacing) not in ((), (y.shape[k],)):
            raise ValueError(f"gradient: coordinates of shape {spacing.shape} do not fit axis {k} of shape {y.shape}")
        if y.shape[k] <= edge_order:
            raise ValueError(f"gradient: axis {k} of shape {y.shape} is too short for edge_order={edge_order}")
    y = y if y.dtype == bool else inexact(y)
    found = tuple(_slopes(y, k, spacing, edge_order) for k, spacing in zip(axes, spacings, strict=True))
    return found[0] if len(found) == 1 else found


@implements(np.trapezoid, getattr(np, "trapz", None))
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Tensor:
    heights, points = tensors(y, dx if x is None else x)
    along = axis_index("trapezoid", axis, heights.ndim)
    if x is None:
        widths = unless_weak(dx, points)
    elif points.ndim == 1:
        widths = (points[1:] - points[:-1])[(..., *[None] * (heights.ndim - along - 1))]
    else:
        widths = rearranging.diff(points, axis=axis)
    return reductions.sum(widths * (heights[at(along, slice(1, None))] + heights[at(along, slice(-1))]) / 2.0, axis)


def _periodic(knots: Tensor, heights: Tensor, period: Any) -> tuple[Tensor, Tensor]:
    """The samples within one period, in order, and one more at each end."""
    knots = knots % period
    order = ordering.argsort(knots)
    knots, heights = knots[order], heights[order]
    return concat([knots[-1:] - period, knots, knots[:1] + period]), concat([heights[-1:], heights, heights[:1]])


def _are_samples(x: Any, xp: Any, fp: Any) -> bool:
    """Whether these are arguments that ``interp`` accepts, in the dtype in which it computes."""
    vectors = type(xp) is type(fp) is np.ndarray and xp.ndim == 1 and xp.shape == fp.shape != (0,)
    return vectors and xp.dtype.char == fp.dtype.char == np.asarray(x).dtype.char == "d"


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Tensor:
    if left is right is period is None and (plain := peeked((x, xp, fp))) and _are_samples(*plain):
        return hold(operand(np.interp(*plain)), True)
    points, knots, heights = tensors(x, xp, fp)
    if knots.ndim != 1 or knots.shape != heights.shape or not knots.size:
        raise ValueError(f"interp: xp and fp must be vectors of one length, not {knots.shape} and {heights.shape}")
    if "c" in (category_of(points.dtype), category_of(knots.dtype)):
        raise TypeError("interp: x and xp must be real")
    points, knots = cast(points, np.float64), cast(knots, np.float64)
    heights = cast(heights, np.promote_types(heights.dtype, np.float64))
    if period is not None:
        points = checked(points, np.equal(period, 0), ValueError, "interp: the period cannot be 0") % abs(period)
        (knots, heights), left, right = _periodic(knots, heights, abs(period)), None, None
    given = [points, knots, heights, *[end for end in (left, right) if end is not None]]
    if all(is_at_hand(operand(each)) for each in given):
        # NumPy's search starts from its last answer, which makes points in order many times quicker.
        arrays: Any = [end if end is None else peek(concrete(operand(end))) for end in (*given[:3], left, right)]
        return scalar_if_0d(searching.beside(points, np.asarray(np.interp(*arrays))))
    # Each knot has the slope on its right, and the last one that on its left. No slope leads away from infinity.
    slopes = where(isinf(heights[:-1]), 0, (heights[1:] - heights[:-1]) / (knots[1:] - knots[:-1]))
    slopes = concat([slopes, slopes[-1:] if slopes.size else where(True, 0, heights)])
    below, above = points < knots[0], points > knots[-1]
    index = searching.searchsorted(knots[1:], points, "right")
    offsets = where(below | above, 0, points - knots[index])
    found = heights[index] + scale(slopes[index], offsets)
    found = found if left is None else where(below, left, found)
    found = found if right is None else where(above, right, found)
    return scalar_if_0d(where(isnan(points), math.nan, found) if knots.size > 1 else found)


def _sequences(operation: str, a: Any, v: Any, mode: Any) -> tuple[Tensor, Tensor, str]:
    first, second = tensors(a, v)
    if operation == "convolve":
        first, second = with_ndim(first, 1), with_ndim(second, 1)
    if first.ndim != 1 or second.ndim != 1 or not first.size or not second.size:
        raise ValueError(f"{operation}: shapes {first.shape} and {second.shape} are not both vectors with elements")
    mode = {0: "valid", 1: "same", 2: "full"}.get(mode, mode)
    if mode not in ("valid", "same", "full"):
        raise ValueError(f"{operation}: mode must be 'valid', 'same' or 'full', not {mode!r}")
    dtype = np.promote_types(first.dtype, second.dtype)
    return cast(first, dtype), cast(second, dtype), mode


def _convolved(a: Tensor, v: Tensor, mode: str, late: bool) -> Tensor:
    """``late`` says which way "same" leans when the shorter length is even."""
    short, long = sorted((a.size, v.size))
    spans = {
        "full": (0, long + short - 1),
        "same": ((short - 1 + late) // 2, long),
        "valid": (short - 1, long - short + 1),
    }
    return hold(convolution.convolve(operand(a), operand(v), params=spans[mode]))


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Tensor:
    return _convolved(*_sequences("convolve", a, v, mode), False)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Tensor:
    first, second, mode = _sequences("correlate", a, v, mode)
    return _convolved(first, second[::-1].conj(), mode, first.size < second.size)
