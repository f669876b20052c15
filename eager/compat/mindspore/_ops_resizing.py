"""Padding, resizing, and moving blocks of an image between axes."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import eager
from eager import Tensor, ops
from eager.compat._bridge import unsupported
from eager.compat._checks import is_float
from eager.compat._spellings import padded
from eager.compat.mindspore._ops_arguments import Floats, Ints, Positive, Shape, ranked
from eager.compat.mindspore._ops_slopes import pull
from eager.compat.mindspore._ops_table import earlier, op, row


def _every_axis(x: Tensor, paddings: Any) -> Any:
    pairs = paddings.tolist() if isinstance(paddings, Tensor) else paddings
    if not isinstance(pairs, (tuple, list)) or not all(isinstance(pair, (tuple, list)) for pair in pairs):
        raise TypeError(f"Pad: paddings must be a tuple of pairs, not {paddings!r}")
    if len(pairs) != x.ndim or any(n < 0 for pair in pairs for n in pair):
        raise ValueError(f"Pad: {pairs} is not a pair of amounts from 0 for each axis of shape {x.shape}")
    return pairs


@op("Pad")
def _pad_with_zeros(x: Tensor, *, paddings: Any) -> Tensor:
    return padded(x, _every_axis(x, paddings))


@op("Padding padding")
def _padding(x: Tensor, *, pad_dim_size: Positive = 8) -> Tensor:
    if x.ndim < 2 or x.shape[-1] != 1:
        raise ValueError(f"Padding takes at least two axes, of which the last has length 1, not shape {x.shape}")
    return padded(x, [(0, pad_dim_size - 1)])


@op("MirrorPad mirror_pad")
def mirror_pad(x: Tensor, paddings: Any, *, mode: Literal["reflect", "symmetric"] = "reflect") -> Tensor:
    return padded(x, _every_axis(x, paddings), mode)


@op("PadV3")
def _pad_v3(
    x: Tensor,
    paddings: Ints,
    constant_value: Any = None,
    *,
    mode: Literal["constant", "reflect", "edge", "circular"] = "constant",
    paddings_contiguous: bool = True,
) -> Tensor:
    """The amounts start from the last axis."""
    half = len(paddings) // 2
    if len(paddings) % 2:
        raise ValueError(f"pad: {paddings} is not two amounts for each axis")
    if mode != "constant" and constant_value not in (None, 0):
        raise ValueError(f"pad: mode {mode!r} takes no value")
    sides = (paddings[::2], paddings[1::2]) if paddings_contiguous else (paddings[:half], paddings[half:])
    value = 0 if constant_value is None else constant_value
    return padded(x, list(zip(*sides, strict=True))[::-1], mode, value)


@op("pad")
def _pad(
    x: Tensor,
    padding: Any,
    mode: Literal["constant", "reflect", "replicate", "circular"] = "constant",
    value: Any = None,
) -> Tensor:
    amounts = padding.tolist() if isinstance(padding, Tensor) else padding
    if amounts and isinstance(amounts[0], (tuple, list)) and mode == "constant":  # the form before 2.0
        return padded(x, _every_axis(x, amounts), mode, value or 0)
    return _pad_v3(x, tuple(amounts), value, mode="edge" if mode == "replicate" else mode)


@op("DepthToSpace")
def _depth_to_space(x: Tensor, *, block_size: Positive) -> Tensor:
    (batch, _, height, width), n = ranked("DepthToSpace", x, 4).shape, block_size
    blocks = eager.reshape(x, (batch, n, n, -1, height, width))
    return eager.reshape(blocks.transpose(0, 3, 4, 1, 5, 2), (batch, -1, height * n, width * n))


@op("SpaceToDepth")
def _space_to_depth(x: Tensor, *, block_size: Positive) -> Tensor:
    (batch, channels, height, width), n = ranked("SpaceToDepth", x, 4).shape, block_size
    blocks = eager.reshape(x, (batch, channels, height // n, n, width // n, n))
    return eager.reshape(blocks.transpose(0, 3, 5, 1, 2, 4), (batch, -1, height // n, width // n))


row("pixel_shuffle", ops.pixel_shuffle)
row("pixel_unshuffle", ops.pixel_unshuffle)


def _blocks(block: tuple[int, ...], pairs: Any) -> tuple[int, ...]:
    return block * len(pairs) if len(block) == 1 else block


@op("SpaceToBatchND")
def _space_to_batch(x: Tensor, *, block_shape: Shape, paddings: Any) -> Tensor:
    """The blocks cut the last axes."""
    block, x = _blocks(block_shape, paddings), padded(x, paddings)
    lead, cut = x.shape[: -len(block)], [(n // k, k) for n, k in zip(x.shape[-len(block) :], block, strict=True)]
    parts = eager.reshape(x, (*lead, *[n for pair in cut for n in pair]))
    parts = eager.moveaxis(parts, range(len(lead) + 1, parts.ndim, 2), range(len(block)))
    return eager.reshape(parts, (-1, *lead[1:], *[n for n, _ in cut]))


@op("BatchToSpaceND batch_to_space_nd")
def _batch_to_space(x: Tensor, *, block_shape: Shape, crops: Any) -> Tensor:
    block = _blocks(block_shape, crops)
    parts = eager.reshape(x, (*block, -1, *x.shape[1:]))
    parts = eager.moveaxis(parts, range(len(block)), range(x.ndim - len(block) + 1, parts.ndim, 2))
    lengths = [n * k for n, k in zip(x.shape[-len(block) :], block, strict=True)]
    whole = eager.reshape(parts, (*parts.shape[: x.ndim - len(block)], *lengths))
    return padded(whole, [(-before, -after) for before, after in crops])


@op("SpaceToBatch space_to_batch_nd")
def _space_to_square_batch(x: Tensor, *, block_size: Shape, paddings: Any) -> Tensor:
    return _space_to_batch(x, block_shape=block_size, paddings=paddings)


@op("BatchToSpace")
def _square_batch_to_space(x: Tensor, *, block_size: Shape, crops: Any) -> Tensor:
    return _batch_to_space(x, block_shape=block_size, crops=crops)


def _resized(x: Tensor, size: Sequence[int], linear: bool, align_corners: bool, half_pixel: bool) -> Tensor:
    """``x`` sampled along each axis after the channels."""
    if len(size) != x.ndim - 2 or min(size, default=0) < 1:
        raise ValueError(f"resize: {size} is not a positive length for each axis of shape {x.shape} after the channels")
    if align_corners and half_pixel:
        raise ValueError("resize: choose align_corners or half_pixel_centers, not both")
    for axis, (old, new) in enumerate(zip(x.shape[2:], size, strict=True), 2):
        steps = np.arange(new)
        places = steps * (old - 1) / max(new - 1, 1) if align_corners else (steps + half_pixel / 2) * old / new
        places = places - half_pixel / 2 if linear else places + align_corners / 2
        x = ops.resample(x, places, axis, "linear" if linear else "previous")
    return x


def _resizing(name: str, linear: bool) -> None:
    def by_input(x: Tensor, size: Ints, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
        x = x.astype(np.float32) if linear and not is_float(x.dtype) else x
        return _resized(ranked(name, x, 4), size, linear, align_corners, half_pixel_centers)

    def fixed(x: Tensor, *, size: Ints, align_corners: bool = False, half_pixel_centers: bool = False) -> Tensor:
        return by_input(x, size, align_corners=align_corners, half_pixel_centers=half_pixel_centers)

    def backward(dy: Tensor, x: Any, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Any:
        """``x`` is the input, or its height and width."""
        x = x if np.ndim(x) == 4 else eager.zeros((*dy.shape[:2], *map(int, x)), dy.dtype)
        return pull(lambda x: _resized(x, dy.shape[2:], linear, align_corners, half_pixel_centers), x, dy)

    row(name, fixed)
    row(f"{name}V2", by_input)
    row(f"G.{name}Grad", backward)


_resizing("ResizeNearestNeighbor", linear=False)
_resizing("ResizeBilinear", linear=True)


Sampling = Literal["align_corners", "half_pixel", "asymmetric"]


@op("ResizeLinear1D")
def _resize_linear(x: Floats, size: Ints, *, coordinate_transformation_mode: Sampling = "align_corners") -> Tensor:
    sampling = coordinate_transformation_mode
    return _resized(x, size, True, sampling == "align_corners", sampling == "half_pixel")


def _interpolate_before_2(
    x: Floats,
    roi: Any = None,
    scales: Any = None,
    sizes: Ints | None = None,
    coordinate_transformation_mode: Sampling = "align_corners",
    mode: Literal["linear", "bilinear"] = "linear",
) -> Tensor:
    if roi is not None or (scales is None) == (sizes is None) or x.ndim != 3 + (mode == "bilinear"):
        raise ValueError(f"interpolate: give scales or sizes, no roi, and a mode that fits shape {x.shape}")
    sizes = sizes or tuple(int(n * scale) for n, scale in zip(x.shape, scales, strict=True))[2:]
    return _resize_linear(x, sizes, coordinate_transformation_mode=coordinate_transformation_mode)


@op("interpolate upsample")
def _interpolate(
    x: Floats,
    size: Ints | None = None,
    scale_factor: Any = None,
    mode: Literal["nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area"] = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    linear = mode.endswith(("linear", "cubic"))
    if (size is None) == (scale_factor is None) or (align_corners is not None and not linear):
        raise ValueError("interpolate: give either size or scale_factor, and align_corners only with a linear mode")
    if size is None:
        lengths = np.multiply(x.shape[2:], scale_factor)
        if (lengths % 1).any() and not recompute_scale_factor:
            raise ValueError(f"interpolate: {lengths} are no whole lengths; give size or recompute_scale_factor=True")
        size = tuple(map(int, lengths))
    size = size * (x.ndim - 2) if len(size) == 1 else size
    if mode == "bicubic" and not align_corners:  # for which MindSpore has another kernel than eager and PyTorch
        unsupported("bicubic interpolation without align_corners=True")
    if mode in ("bicubic", "area"):
        return ops.interpolate(x, size, None, mode, align_corners)
    return _resized(x, size, linear, bool(align_corners), mode != "nearest" and not align_corners)


earlier("interpolate", _interpolate_before_2)
