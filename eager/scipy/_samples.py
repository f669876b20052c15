"""``scipy.integrate``: the integrals of samples."""

from typing import Any

import numpy as np

from eager.api.coercion import checked
from eager.numpy._registry import Unsupported
from eager.scipy._host import Array, array, floats
from eager.scipy._namespace import rule


def _along_last(y: Any, x: Any, dx: Any, axis: int) -> tuple[Array, Array]:
    """The samples and the widths between them, with their axis last."""
    heights = np.moveaxis(floats(y), axis, -1)
    if not heights.shape[-1]:
        raise ValueError("At least one point is required along `axis`.")
    if x is None:
        return heights, (np.moveaxis(array(dx), axis, -1) if np.ndim(dx) else dx) * np.ones(
            heights.shape[-1] - 1, heights.real.dtype
        )
    points = floats(x)
    if points.ndim not in (1, heights.ndim):
        raise ValueError("If given, shape of x must be 1-D or the same as y.")
    points = points if points.ndim == 1 else np.moveaxis(points, axis, -1)
    if points.shape[-1] != heights.shape[-1]:
        raise ValueError("If given, length of x along axis must be the same as y.")
    return heights, np.diff(points)


def _trapezia(y: Array, widths: Array) -> Array:
    return widths * (y[..., 1:] + y[..., :-1]) / 2


def _parabolas(y: Array, widths: Array) -> tuple[Array, Array]:
    """Of the parabola through each three neighbours, the integrals over its first interval and over its second."""
    secants, areas = np.diff(y) / widths, _trapezia(y, widths)
    bends = np.diff(secants) / (widths[..., 1:] + widths[..., :-1]) / 6
    return areas[..., :-1] - bends * widths[..., :-1] ** 3, areas[..., 1:] - bends * widths[..., 1:] ** 3


def _pieces(y: Array, widths: Array) -> Array:
    """The integral over each interval. They pair off from the start, and an odd one out shares the last parabola."""
    if y.shape[-1] < 3:
        return _trapezia(y, widths)
    firsts, seconds = _parabolas(y, widths)
    pairs = np.stack([firsts[..., ::2], seconds[..., ::2]], -1).reshape(*firsts.shape[:-1], -1)
    return pairs if y.shape[-1] % 2 else np.concatenate([pairs, seconds[..., -1:]], -1)


def _running(pieces: Array, initial: Any, axis: int) -> Array:
    sums = np.cumsum(pieces, -1)
    if initial is not None:
        sums = np.concatenate([np.zeros((*sums.shape[:-1], 1), sums.dtype), sums], -1)
    sums = np.moveaxis(sums, -1, axis)
    return sums if initial is None else sums + initial


@rule("integrate")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    return np.trapezoid(array(y), x, dx, axis)


@rule("integrate")
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Array:
    return _pieces(*_along_last(y, x, dx, axis)).sum(-1)


@rule("integrate")
def cumulative_trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Array:
    if initial is not None and (not np.isscalar(initial) or initial != 0):
        raise Unsupported("initial must be None or 0")
    return _running(_trapezia(*_along_last(y, x, dx, axis)), initial, axis)


@rule("integrate")
def cumulative_simpson(y: Any, *, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None) -> Array:
    heights, widths = _along_last(y, x, dx, axis)
    if x is not None and heights.shape[-1] > 2:
        widths = checked(widths, widths <= 0, ValueError, "Input x must be strictly increasing.")
    return _running(_pieces(heights, widths), initial, axis)
