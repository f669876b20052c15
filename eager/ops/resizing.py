"""Resizing sequences, images and volumes, one axis at a time. A place counts samples, from 0 at the first."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager.api.arithmetic import where
from eager.api.manipulation import moveaxis
from eager.api.operands import as_operand
from eager.ops.arguments import count, per_axis, real, widened
from eager.primitives.helpers import scale

__all__ = ["interpolate", "pixel_shuffle", "pixel_unshuffle", "resample"]

Places = NDArray[Any]

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}  # of the modes that mix samples by their distance
MODES = ("nearest", "nearest-exact", "area", *_RANKS)
_CUBIC = -0.75  # the slope of the cubic kernel at a distance of 1


def _preceding(x: Tensor, axis: int, places: Places) -> Tensor:
    """The sample at or before each place. The first and the last one stand for all beyond them."""
    return x[(*[slice(None)] * axis, np.clip(places, 0, x.shape[axis] - 1).astype(np.int64))]


def _along(weights: Places, x: Tensor, axis: int) -> Places:
    return weights.astype(x.dtype).reshape(*weights.shape, *[1] * (x.ndim - axis - 1))


def _linearly(x: Tensor, axis: int, places: Places) -> Tensor:
    places = np.clip(places, 0, x.shape[axis] - 1)
    low, high = _preceding(x, axis, places), _preceding(x, axis, np.ceil(places))
    mixed: Tensor = scale(low, _along(1 - places % 1, x, axis)) + scale(high, _along(places % 1, x, axis))
    return mixed


def _cubically(x: Tensor, axis: int, places: Places) -> Tensor:
    taps = np.floor(places)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - places[:, None])
    weights = np.where(gap <= 1, ((_CUBIC + 2) * gap - _CUBIC - 3) * gap**2 + 1, _CUBIC * (gap - 1) * (gap - 2) ** 2)
    return (_preceding(x, axis, taps) * _along(weights, x, axis)).sum(axis + 1)


def _by_area(x: Tensor, axis: int, new: int) -> Tensor:
    """The mean of the samples that each of ``new`` equal parts of the axis touches."""
    edges = np.arange(new + 1) * x.shape[axis]
    starts, stops = edges[:-1] // new, -(-edges[1:] // new)
    taps = starts[:, None] + np.arange((stops - starts).max())
    inside = _along(taps < stops[:, None], x, axis) > 0
    return where(inside, _preceding(x, axis, taps), 0).sum(axis + 1) / _along(stops - starts, x, axis)


def _resized(x: Tensor, axis: int, new: int, step: float, mode: str, align_corners: bool) -> Tensor:
    """``step`` is the distance between the new samples."""
    if mode == "area":
        return _by_area(x, axis, new)
    if mode not in _RANKS:
        # Rounded as PyTorch does, which decides a place that is on the edge between two samples.
        rounded = step if x.dtype == np.float64 and (mode, x.ndim) != ("nearest", 4) else float(np.float32(step))
        return _preceding(x, axis, ((np.arange(new) + (mode != "nearest") / 2) * rounded).astype(np.float32))
    places = np.linspace(0, x.shape[axis] - 1, new) if align_corners else (np.arange(new) + 0.5) * step - 0.5
    return (_cubically if mode == "bicubic" else _linearly)(x, axis, places)


def _factors(scale_factor: Any, rank: int) -> list[float]:
    listed = scale_factor if isinstance(scale_factor, (tuple, list)) else [scale_factor] * rank
    factors = [real("interpolate", "scale_factor", each) for each in listed]
    if len(factors) != rank or not all(0 < each < math.inf for each in factors):
        raise ValueError(f"interpolate: scale_factor must be a positive number or {rank} of them, not {scale_factor!r}")
    return factors


def interpolate(
    x: Any,
    size: int | Sequence[int] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """``(batch, channels, ...)`` with its remaining axes resized, to ``size`` or by ``scale_factor``.

    ``mode`` is ``"nearest"``, ``"nearest-exact"`` or ``"area"``; ``"linear"`` for one axis, ``"bilinear"`` or
    ``"bicubic"`` for two, or ``"trilinear"`` for three. With ``align_corners`` those four keep the first and last
    samples in place. A scaled length is rounded down, and ``recompute_scale_factor`` spreads the samples evenly.

    >>> eager.ops.interpolate(eager.array([[[0.0, 4.0]]]), 4, mode="linear")
    Tensor([[[0., 1., 3., 4.]]])
    """
    x = as_operand(x)
    old, rank = x.shape[2:], x.ndim - 2
    if mode not in MODES:
        raise ValueError(f"interpolate: mode must be one of {MODES}, not {mode!r}")
    if rank < 1 or 0 in old or rank != _RANKS.get(mode, rank):
        raise ValueError(
            f"interpolate: {mode!r} needs a batch, channels and {_RANKS.get(mode, '1 or more')} further axes that are "
            f"not empty, unlike shape {x.shape}"
        )
    if align_corners is not None and mode not in _RANKS:
        raise ValueError(f"interpolate: align_corners needs one of the modes {tuple(_RANKS)}, not {mode!r}")
    if (size is None) == (scale_factor is None) or (recompute_scale_factor and size is not None):
        raise ValueError("interpolate: give either size or scale_factor, and recompute_scale_factor only with that")
    factors = [] if scale_factor is None else _factors(scale_factor, rank)
    size = [int(n * factor) for n, factor in zip(old, factors, strict=True)] if factors else size
    new = per_axis("interpolate", "the new size", size, 1, rank)
    y = x if mode.startswith("nearest") else widened("interpolate", x)[1]
    # PyTorch drops the factor in some modes, if the rounded length is one of these multiples of the old one.
    whole = (1,) if mode.endswith("linear") else (1, 2) if (mode, rank) == ("nearest", 2) else ()
    for i in range(rank):
        by_factor = factors and not recompute_scale_factor and new[i] / old[i] not in whole
        step = 1 / factors[i] if by_factor else old[i] / new[i]
        y = _resized(y, i + 2, new[i], step, mode, bool(align_corners))
    return y.astype(x.dtype, copy=False)


def resample(x: Any, places: Any, axis: int = -1, mode: str = "linear") -> Tensor:
    """``x`` at fractional ``places`` along an axis, beyond whose ends the first and last samples go on.

    ``places`` is a fixed vector. ``mode`` is ``"linear"``, or ``"previous"`` for the sample at or before each place.

    >>> eager.ops.resample(eager.array([0.0, 4.0]), [0.25, 3])
    Tensor([1., 4.])
    """
    x, at = as_operand(x), np.asarray(places, float)
    axis = axis_index("resample", axis, x.ndim)
    if mode not in ("linear", "previous"):
        raise ValueError(f'resample: mode must be "linear" or "previous", not {mode!r}')
    if at.ndim != 1 or np.isnan(at).any() or not x.shape[axis]:
        raise ValueError("resample: places must be a vector without NaN, and the axis must not be empty")
    if mode == "previous":
        return _preceding(x, axis, at)
    return _linearly(widened("resample", x)[1], axis, at).astype(x.dtype, copy=False)


def pixel_shuffle(x: Any, upscale_factor: int) -> Tensor:
    """``(..., channels * n**2, height, width)`` as ``(..., channels, height * n, width * n)``."""
    x, n = as_operand(x), count("pixel_shuffle", "upscale_factor", upscale_factor, 1)
    if x.ndim < 3 or x.shape[-3] % n**2:
        raise ValueError(f"pixel_shuffle: shape {x.shape} does not have a multiple of {n**2} channels on axis -3")
    *lead, channels, height, width = x.shape
    blocks = moveaxis(x.reshape(*lead, channels // n**2, n, n, height, width), (-4, -3), (-3, -1))
    return blocks.copy().reshape((*lead, channels // n**2, height * n, width * n))


def pixel_unshuffle(x: Any, downscale_factor: int) -> Tensor:
    """The inverse of ``pixel_shuffle``."""
    x, n = as_operand(x), count("pixel_unshuffle", "downscale_factor", downscale_factor, 1)
    if x.ndim < 3 or x.shape[-2] % n or x.shape[-1] % n:
        raise ValueError(f"pixel_unshuffle: shape {x.shape} is no image whose sides are multiples of {n}")
    *lead, channels, height, width = x.shape
    blocks = moveaxis(x.reshape(*lead, channels, height // n, n, width // n, n), (-3, -1), (-4, -3))
    return blocks.copy().reshape((*lead, channels * n**2, height // n, width // n))
