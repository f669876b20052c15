"""Convolution of sequences, images and volumes, laid out as ``(..., channels, *lengths)``."""

import math
from collections.abc import Sequence
from typing import Any

from eager._core.convert import operand, result
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._core.views import reshape
from eager.api.creation import zeros
from eager.api.operands import as_operand
from eager.ops.arguments import count, per_axis
from eager.primitives.elementwise import add
from eager.primitives.filters import convolve, convolve_back
from eager.primitives.windows import Slide, Slides

__all__ = ["conv1d", "conv2d", "conv3d", "conv_transpose2d"]

Pair = int | tuple[int, int]
PerAxis = int | Sequence[int]

_AXES = {1: "length", 2: "height, width", 3: "depth, height, width"}


def _lengths(operation: str, x: Value, rank: int) -> tuple[int, ...]:
    if x.ndim <= rank:
        raise ValueError(f"{operation}: x must have shape (..., channels, {_AXES[rank]}), not {x.shape}")
    return x.shape[-rank:]


def slides_over(operation: str, x: Value, rank: int, size: Any, stride: Any, padding: Any, dilation: Any = 1) -> Slides:
    if isinstance(padding, str) and padding not in ("same", "valid"):
        raise ValueError(
            f'{operation}: padding must be an integer, one for each axis, "same" or "valid", not {padding!r}'
        )
    settings = zip(
        _lengths(operation, x, rank),
        per_axis(operation, "kernel_size", size, 1, rank),
        per_axis(operation, "stride", stride, 1, rank),
        per_axis(operation, "dilation", dilation, 1, rank),
        per_axis(operation, "padding", 0 if isinstance(padding, str) else padding, 0, rank),
        strict=True,
    )
    slides = []
    for length, width, step, spacing, border in settings:
        # "same" gives ceil(length / stride) windows, with the odd place of padding at the end.
        total = (
            max((length - 1) // step * step + spacing * (width - 1) + 1 - length, 0)
            if padding == "same"
            else 2 * border
        )
        slides.append(Slide(length, width, step, spacing, total // 2, total - total // 2))
    if any(each.windows < 1 or each.length < 1 for each in slides):
        raise ValueError(f"{operation}: a window of {tuple(each.size for each in slides)} does not fit shape {x.shape}")
    return tuple(slides)


def _in_groups(x: Value, groups: int, rank: int) -> Value:
    *lead, channels = x.shape[:-rank]
    return reshape(x, (math.prod(lead), groups, channels // groups, *x.shape[-rank:]), None)


def _split(weight: Value, groups: int) -> Value:
    return reshape(weight, (groups, weight.shape[0] // groups, *weight.shape[1:]), None)


def _biased(operation: str, y: Value, lead: tuple[int, ...], bias: Any, rank: int) -> Tensor:
    y = reshape(y, (*lead, y.shape[1] * y.shape[2], *y.shape[3:]), None)
    if bias is None:
        return result(y)
    offsets, channels = operand(bias), y.shape[-rank - 1]
    if offsets.shape != (channels,):
        raise ValueError(f"{operation}: bias has shape {offsets.shape} where {(channels,)} is needed")
    return result(add(y, reshape(offsets, (channels, *[1] * rank), None)))


def _convolved(
    rank: int, x: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Tensor:
    name = f"conv{rank}d"
    image, filters, groups = operand(x), operand(weight), count(name, "groups", groups, 1)
    if filters.ndim != rank + 2:
        raise ValueError(f"{name}: weight must have shape (out, channels / groups, {_AXES[rank]}), not {filters.shape}")
    outputs, inputs, *size = filters.shape
    slides = slides_over(name, image, rank, size, stride, padding, dilation)
    if image.shape[-rank - 1] != inputs * groups or outputs % groups:
        raise ValueError(
            f"{name}: a weight of shape {filters.shape} in {groups} group(s) does not fit shape {image.shape}"
        )
    y = convolve(_in_groups(image, groups, rank), _split(filters, groups), params=slides)
    return _biased(name, y, image.shape[: -rank - 1], bias, rank)


def conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """As ``conv2d``, of ``(..., channels, length)``.

    >>> eager.ops.conv1d(eager.array([[1.0, 2.0, 4.0]]), eager.array([[[-1.0, 1.0]]]))
    Tensor([[1., 2.]])
    """
    return _convolved(1, x, weight, bias, stride, padding, dilation, groups)


def conv2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Pair = 1,
    padding: Pair | str = 0,
    dilation: Pair = 1,
    groups: int = 1,
) -> Tensor:
    """The cross-correlation of ``x`` with a ``weight`` of shape ``(out, channels / groups, height, width)``.

    ``padding`` is with zeros: so many on each side, ``"valid"`` for none, or ``"same"``.

    >>> eager.ops.conv2d(eager.ones((1, 1, 2, 3)), eager.ones((1, 1, 2, 2)))
    Tensor([[[[4., 4.]]]])
    """
    return _convolved(2, x, weight, bias, stride, padding, dilation, groups)


def conv3d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: PerAxis = 1,
    padding: PerAxis | str = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """As ``conv2d``, of ``(..., channels, depth, height, width)``."""
    return _convolved(3, x, weight, bias, stride, padding, dilation, groups)


def _transposed_slide(windows: int, size: int, stride: int, dilation: int, border: int, extra: int) -> Slide:
    if extra >= max(stride, dilation):
        raise ValueError(f"conv_transpose2d: output_padding {extra} must be less than the stride or the dilation")
    length = (windows - 1) * stride + dilation * (size - 1) + 1 - 2 * border + extra
    if min(windows, size, length) < 1:
        raise ValueError(f"conv_transpose2d: {windows} windows of {size} with a padding of {border} leave no output")
    return Slide(length, size, stride, dilation, border, border)


def conv_transpose2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Pair = 1,
    padding: Pair = 0,
    output_padding: Pair = 0,
    groups: int = 1,
    dilation: Pair = 1,
) -> Tensor:
    """The transpose of ``conv2d`` with the same ``weight``, whose shape is ``(channels, out / groups, height, width)``.

    Images of several sizes convolve to the size of ``x``. The result is the smallest, enlarged by ``output_padding``.

    >>> eager.ops.conv_transpose2d(eager.array([[[1.0, 2.0]]]), eager.ones((1, 1, 1, 2)), stride=2)
    Tensor([[[1., 1., 2., 2.]]])
    """
    name = "conv_transpose2d"
    image, filters, groups = operand(x), operand(weight), count(name, "groups", groups, 1)
    grid, lead = _lengths(name, image, 2), image.shape[:-3]
    if filters.ndim != 4 or filters.shape[0] != image.shape[-3] or filters.shape[0] % groups:
        raise ValueError(
            f"{name}: a weight of shape {filters.shape} in {groups} group(s) does not fit shape {image.shape}; "
            f"it must be (channels, out / groups, height, width)"
        )
    size = filters.shape[2:]
    steps = per_axis(name, "stride", stride, 1, 2), per_axis(name, "dilation", dilation, 1, 2)
    borders = per_axis(name, "padding", padding, 0, 2), per_axis(name, "output_padding", output_padding, 0, 2)
    slides = tuple(map(_transposed_slide, grid, size, *steps, *borders))
    if (room := tuple(each.windows for each in slides)) != grid:  # output_padding has made room for further windows
        filled = zeros((*image.shape[:-2], *room), image.dtype, device=as_operand(x).device)
        filled[..., : grid[0], : grid[1]] = x
        image = operand(filled)
    y = convolve_back(_in_groups(image, groups, 2), _split(filters, groups), params=slides)
    return _biased(name, y, lead, bias, 2)
