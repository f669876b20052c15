"""Convolution and pooling of images laid out as ``(..., channels, height, width)``."""

from typing import Any

from eager._core.convert import operand, result
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._core.views import reshape
from eager.api.arithmetic import matmul
from eager.api.operands import as_operand
from eager.ops.arguments import count, pair, real_array
from eager.primitives.elementwise import add
from eager.primitives.windows import Slide, Slides, pick_maxima, unfold

__all__ = ["avg_pool2d", "conv2d", "max_pool2d"]

Pair = int | tuple[int, int]


def _slides(operation: str, x: Value, size: Any, stride: Any, padding: Any, dilation: Any = 1) -> Slides:
    if x.ndim < 3:
        raise ValueError(f"{operation}: x must have shape (..., channels, height, width), not {x.shape}")
    if isinstance(padding, str) and padding not in ("same", "valid"):
        raise ValueError(f'{operation}: padding must be an integer, a pair, "same" or "valid", not {padding!r}')
    settings = zip(
        x.shape[-2:],
        pair(operation, "kernel_size", size, 1),
        pair(operation, "stride", stride, 1),
        pair(operation, "dilation", dilation, 1),
        (0, 0) if isinstance(padding, str) else pair(operation, "padding", padding, 0),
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
    return slides[0], slides[1]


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
    image, filters, groups = operand(x), operand(weight), count("conv2d", "groups", groups, 1)
    if filters.ndim != 4:
        raise ValueError(f"conv2d: weight must have shape (out, channels / groups, height, width), not {filters.shape}")
    outputs, inputs, tall, wide = filters.shape
    down, across = slides = _slides("conv2d", image, (tall, wide), stride, padding, dilation)
    if image.shape[-3] != inputs * groups or outputs % groups:
        raise ValueError(
            f"conv2d: a weight of shape {filters.shape} in {groups} group(s) does not fit shape {image.shape}"
        )
    if bias is not None and as_operand(bias).shape != (outputs,):
        raise ValueError(f"conv2d: bias has shape {as_operand(bias).shape} where {(outputs,)} is needed")
    lead, depth = image.shape[:-3], inputs * tall * wide
    if not all(each.size == each.stride == 1 and each.padded == each.length for each in slides):
        image = unfold(image, params=slides)
    patches = reshape(image, (*lead, groups, depth, down.windows * across.windows), None)
    y = operand(matmul(reshape(filters, (groups, outputs // groups, depth), None), patches))
    y = reshape(y, (*lead, outputs, down.windows, across.windows), None)
    return result(y if bias is None else add(y, reshape(operand(bias), (outputs, 1, 1), None)))


def _pooling(operation: str, x: Any, size: Any, stride: Any, padding: Any) -> tuple[Value, Slides]:
    image = real_array(operation, "x", x)
    slides = _slides(operation, image, size, size if stride is None else stride, padding)
    if any(2 * each.before > each.size for each in slides):
        raise ValueError(f"{operation}: padding {padding} is more than half of the window {size}")
    return image, slides


def max_pool2d(x: Any, kernel_size: Pair, stride: Pair | None = None, padding: Pair | str = 0) -> Tensor:
    """Each window's maximum. ``stride`` defaults to ``kernel_size``. The first of equal maxima gets the gradient."""
    image, slides = _pooling("max_pool2d", x, kernel_size, stride, padding)
    return result(pick_maxima(image, image, params=slides))


def avg_pool2d(x: Any, kernel_size: Pair, stride: Pair | None = None, padding: Pair | str = 0) -> Tensor:
    """Each window's mean, in which the padding counts as zeros. ``stride`` defaults to ``kernel_size``."""
    image, slides = _pooling("avg_pool2d", x, kernel_size, stride, padding)
    return result(unfold(image, params=slides)).mean((-4, -3))


def sum_pool2d(x: Any, kernel_size: Pair, stride: Pair | None, padding: Pair | str) -> Tensor:
    image, slides = _pooling("avg_pool2d", x, kernel_size, stride, padding)
    return result(unfold(image, params=slides)).sum((-4, -3))
