"""Pooling of images, laid out as ``(..., channels, height, width)``."""

import math
from collections.abc import Callable
from typing import Any

from eager._core.convert import operand, result
from eager._core.tensor import Tensor
from eager.api.creation import arange, full, ones
from eager.api.manipulation import moveaxis, stack
from eager.api.operands import as_operand
from eager.api.searching import take_along_axis
from eager.ops.arguments import count, pair, per_axis, real_array
from eager.ops.convolution import Pair, slides_over
from eager.ops.layers import flatten
from eager.primitives.windows import Slide, Slides, pick_maxima, unfold

__all__ = ["adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d", "max_pool2d"]

Padding = Pair | str | tuple[tuple[int, int], tuple[int, int]]


def _slides(name: str, x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Slides:
    image, stride = real_array(name, "x", x), size if stride is None else stride
    by_side = isinstance(padding, (tuple, list)) and any(isinstance(each, (tuple, list)) for each in padding)
    if isinstance(padding, str) or not (by_side or ceil_mode):
        slides = slides_over(name, image, 2, size, stride, padding, dilation)
    else:
        sides = [
            pair(name, "padding", x, 0) for x in (padding if by_side else per_axis(name, "padding", padding, 0, 2))
        ]
        bare = slides_over(name, image, 2, size, stride, "same", dilation)
        slides = tuple(each._replace(before=a, after=b) for each, (a, b) in zip(bare, sides, strict=True))
    if not by_side and any(2 * each.before > each.dilation * (each.size - 1) + 1 for each in slides):
        raise ValueError(f"{name}: padding {padding} is more than half of the window {size}")
    if any(each.windows < 1 for each in _overhanging(slides, ceil_mode)):
        raise ValueError(f"{name}: a window of {size} does not fit shape {x.shape}")
    return slides


def _overhanging(slides: Slides, ceil_mode: bool) -> Slides:
    """With ``ceil_mode`` a last, partial window counts if it starts inside the image."""

    def longer(slide: Slide) -> Slide:
        grown = slide._replace(after=slide.after + slide.stride - 1)
        return grown if (grown.windows - 1) * slide.stride < slide.before + slide.length else slide

    return tuple(map(longer, slides)) if ceil_mode else slides


def _framed(x: Tensor, slides: Slides, fill: float) -> tuple[Tensor, Slides]:
    """The image with its padding, and the same windows over that."""
    down, across = slides
    framed = full((*x.shape[:-2], down.padded, across.padded), fill, x.dtype, device=x.device)
    framed[..., down.before : down.before + down.length, across.before : across.before + across.length] = x
    return framed, tuple(each._replace(length=each.padded, before=0, after=0) for each in slides)


def _windows(x: Tensor, slides: Slides) -> Tensor:
    """Shape (..., place in the window, rows of windows, columns of windows). The padding is zeros."""
    return flatten(result(unfold(operand(x), params=slides)), -4, -3)


def max_pool2d(
    x: Any,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    dilation: Pair = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Each window's maximum. ``stride`` defaults to ``kernel_size``. The first of equal maxima gets the gradient.

    ``padding`` may also be ``((top, bottom), (left, right))``. With ``ceil_mode`` a last, partial window counts.
    ``return_indices`` adds the place of each maximum in its flattened plane.
    """
    x = as_operand(x)
    given = _slides("max_pool2d", x, kernel_size, stride, padding, dilation, ceil_mode)
    down, across = slides = _overhanging(given, ceil_mode)
    if not return_indices and all(s.dilation == 1 and max(s.before, s.after) < s.size for s in slides):
        return result(pick_maxima(operand(x), operand(x), params=slides))
    windows = _windows(*_framed(x, slides, -math.inf))
    place = windows.argmax(-3)
    maxima = take_along_axis(windows, place[..., None, :, :], axis=-3)[..., 0, :, :]
    if not return_indices:
        return maxima
    top, left = (arange(each.windows, device=x.device) * each.stride - each.before for each in slides)
    top, left = top[:, None] + place // across.size * down.dilation, left + place % across.size * across.dilation
    return maxima, top.clip(0) * across.length + left.clip(0)  # among infinities, the first place may be padding


def avg_pool2d(
    x: Any,
    kernel_size: Pair,
    stride: Pair | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Each window's mean, in which the padding counts as zeros, unless ``count_include_pad`` is False.

    The other arguments are those of ``max_pool2d``. ``divisor_override`` divides each sum in place of its count.
    """
    x = as_operand(x)
    given = _slides("avg_pool2d", x, kernel_size, stride, padding, 1, ceil_mode)
    slides = _overhanging(given, ceil_mode)
    windows = result(unfold(operand(x), params=slides))
    if divisor_override is not None:
        return windows.sum((-4, -3)) / count("avg_pool2d", "divisor_override", divisor_override, 1)
    if slides == given and (count_include_pad or not any(each.before or each.after for each in slides)):
        return windows.mean((-4, -3))
    if count_include_pad:  # but the overhang of a partial window never counts
        slides = tuple(
            own._replace(length=each.padded, before=0, after=own.after - each.after)
            for own, each in zip(slides, given, strict=True)
        )
    counted = ones([each.length for each in slides], x.dtype, device=x.device)
    return windows.sum((-4, -3)) / _windows(counted, slides).sum(-3)


def _output_sizes(name: str, x: Tensor, output_size: Any) -> list[int]:
    real_array(name, "x", x)
    sizes = output_size if isinstance(output_size, (tuple, list)) else (output_size, output_size)
    if x.ndim < 3 or 0 in x.shape[-2:] or len(sizes) != 2:
        raise ValueError(
            f"{name}: cannot pool shape {x.shape} to {output_size}; it takes (..., channels, height, width)"
        )
    return [n if s is None else count(name, "output_size", s, 1) for n, s in zip(x.shape[-2:], sizes, strict=True)]


def _in_windows(reduce: Callable[[Tensor, int], Tensor], x: Tensor, axis: int, size: int) -> Tensor:
    """``reduce`` of each of ``size`` windows that cover an axis. Window ``i`` starts at ``i * length // size``."""
    n, moved = x.shape[axis], moveaxis(x, axis, -1)
    if n % size:
        return stack([reduce(moved[..., i * n // size : -(-(i + 1) * n // size)], -1) for i in range(size)], axis)
    return moveaxis(reduce(moved.reshape(*moved.shape[:-1], size, n // size), -1), -1, axis)


def adaptive_avg_pool2d(x: Any, output_size: int | tuple[int | None, int | None]) -> Tensor:
    """The means of as many windows as ``output_size`` asks for, which cover the image. None keeps a length."""
    x = as_operand(x)
    height, width = _output_sizes("adaptive_avg_pool2d", x, output_size)
    return _in_windows(Tensor.mean, _in_windows(Tensor.mean, x, -2, height), -1, width)


def adaptive_max_pool2d(x: Any, output_size: int | tuple[int | None, int | None], return_indices: bool = False) -> Any:
    """As ``adaptive_avg_pool2d``, with maxima. ``return_indices`` adds their places in the flattened planes."""
    x = as_operand(x)
    sizes = _output_sizes("adaptive_max_pool2d", x, output_size)
    tops, lefts = (arange(size, device=x.device) * n // size for n, size in zip(x.shape[-2:], sizes, strict=True))
    # Along rows first, so that the first of equal maxima is taken.
    columns = _in_windows(Tensor.argmax, x, -1, sizes[1]) + lefts
    best = take_along_axis(x, columns, axis=-1)
    rows = _in_windows(Tensor.argmax, best, -2, sizes[0]) + tops[:, None]
    maxima = take_along_axis(best, rows, axis=-2)
    return (maxima, rows * x.shape[-1] + take_along_axis(columns, rows, axis=-2)) if return_indices else maxima
