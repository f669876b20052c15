"""``scipy.ndimage``: splines through the pixels of an image, by the pixels and by the coordinates."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import ndimage

from eager.numpy._registry import Unsupported
from eager.scipy._host import Array, array, constant, doubles, linear
from eager.scipy._namespace import rule
from eager.scipy._ndimage import PADDINGS, for_each, image
from eager.scipy._signal import extended

_MARGIN = 12  # by which SciPy pads in the modes for which its prefilter has no boundary condition
_SHORT = 32  # on a longer axis, the error that SciPy's boundary conditions leave has died away
_MIRRORING = ("mirror", "constant", "grid-constant", "wrap")  # those whose prefilter mirrors about the end samples


def weighted_sum(table: Array, taps: Sequence[tuple[Array, Array]]) -> Array:
    """For each of the table's first axes there are indices and weights, whose last axis lists a point's neighbours."""
    count = len(taps)
    keys = [(..., *[None] * k, slice(None), *[None] * (count - k - 1)) for k in range(count)]
    found = array(table)[tuple(indices[key] for (indices, _), key in zip(taps, keys, strict=True))]
    trailing = table.ndim - count
    for k in reversed(range(count)):
        found = (found * taps[k][1][(..., *[None] * k, slice(None), *[None] * trailing)]).sum(-1 - trailing)
    return found


@rule("ndimage")
def spline_filter1d(input: Any, order: int = 3, axis: int = -1, *, mode: str = "mirror") -> Array:
    x = doubles(input)
    forward = partial(ndimage.spline_filter1d, order=order, axis=axis, output=x.dtype, mode=mode)
    if x.shape[axis] <= _SHORT:
        return np.moveaxis(np.moveaxis(x, axis, -1) @ forward(np.eye(x.shape[axis], dtype=x.dtype), axis=-1), -1, axis)
    weights = np.ones(x.shape[axis])
    weights[[0, -1]] = 0.5 if mode in _MIRRORING else 1  # in which it is symmetric
    weights = np.moveaxis(weights.reshape(-1, *[1] * (x.ndim - 1)), 0, axis)
    return linear(forward, lambda y: weights * forward(y / weights), x)


@rule("ndimage")
def spline_filter(input: Any, order: int = 3, *, mode: str = "mirror") -> Array:
    x = doubles(input)
    for axis in range(x.ndim):
        x = spline_filter1d(x, order, axis, mode=mode)
    return x


def _taps(x: Array, length: int, order: int, mode: str) -> tuple[Array, Array]:
    if mode == "wrap" and length > 1:  # its first and last samples lie on each other
        x = np.where((x < 0) | (x > length - 1), np.where(x < 0, length - 1 - (-x) % (length - 1), x % (length - 1)), x)
    elif not order and length > 1 and PADDINGS[mode] in ("reflect", "symmetric"):  # halves round up after folding
        repeats = mode != "mirror"
        turned = x % (period := 2 * (length - 1 + repeats))
        x = np.where(
            (turned >= length) | ((x < 0) & (turned > length - 1 + repeats)), period - repeats - turned, turned
        )
    x = x + (order + 1) % 2 / 2
    cell = np.floor(constant(x))
    fraction, weights = (x - cell)[..., None], np.ones((*x.shape, 1))
    for degree in range(1, order + 1):
        steps, edge = np.arange(degree), np.zeros((*x.shape, 1))
        falling, rising = (steps + 1 - fraction) * weights, (fraction + degree - 1 - steps) * weights
        weights = (np.concatenate([falling, edge], -1) + np.concatenate([edge, rising], -1)) / degree
    places = np.clip(np.nan_to_num(cell), -(2**53), 2**53).astype(np.int64)[..., None] + (
        np.arange(order + 1) - order // 2
    )
    if mode in ("nearest", "grid-constant") or length == 1:
        return np.clip(places, 0, length - 1), weights
    if mode == "grid-wrap":
        return places % length, weights
    repeats = mode not in _MIRRORING  # the end samples
    places = places % (period := 2 * (length - 1 + repeats))
    return np.minimum(places, period - repeats - places), weights


@rule("ndimage")
def map_coordinates(
    input: Any, coordinates: Any, *, order: int = 3, mode: str = "constant", cval: Any = 0.0, prefilter: bool = True
) -> Array:
    x, points = image(input), doubles(coordinates)
    if not 0 <= order <= 5 or mode not in PADDINGS or not x.ndim or points.ndim < 2 or len(points) != x.ndim:
        raise RuntimeError(
            "the order must be from 0 to 5, the mode one of ndimage's, and the coordinates a row for each axis"
        )
    table, margin = doubles(x), 0
    if prefilter and order > 1:
        margin = _MARGIN * (mode in ("nearest", "grid-constant"))
        table = spline_filter(extended(table, [(margin, margin)] * x.ndim, PADDINGS[mode], cval), order, mode=mode)
    if mode == "grid-constant":
        table, margin = extended(table, [(1, 1)] * x.ndim, "constant", cval), margin + 1
    found = weighted_sum(
        table, [_taps(row + margin, n, order, mode) for row, n in zip(points, table.shape, strict=True)]
    )
    if mode == "constant":
        ends = np.reshape(x.shape, (-1, *[1] * found.ndim)) - 1
        found = np.where(((points >= 0) & (points <= ends)).all(0), found, cval)
    return found.astype(x.dtype)


@rule("ndimage")
def shift(input: Any, shift: Any, **options: Any) -> Array:
    x = image(input)
    return affine_transform(x, np.eye(x.ndim), -doubles(for_each(x.ndim, shift)), **options)


@rule("ndimage")
def affine_transform(input: Any, matrix: Any, offset: Any = 0.0, output_shape: Any = None, **options: Any) -> Array:
    x, matrix = image(input), doubles(matrix)
    if options.pop("output", None) is not None or matrix.ndim != 2:
        raise Unsupported("it takes a matrix with two axes, and no output=")
    if matrix.shape[1] == x.ndim + 1:
        matrix, offset = matrix[: x.ndim, :-1], matrix[: x.ndim, -1]
    grid = np.indices(x.shape if output_shape is None else output_shape, float)
    points = matrix @ grid.reshape(len(grid), -1) + doubles(for_each(x.ndim, offset))[:, None]
    return map_coordinates(x, points.reshape(x.ndim, *grid.shape[1:]), **options)
