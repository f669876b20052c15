"""What the faces' data sets and transforms share. They work on ndarrays; an image is (height, width, channels)."""

import gzip
import math
import zlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import eager
from eager.compat._bridge import unsupported
from eager.compat._checks import choice, integers

Array = NDArray[Any]


def batched(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while (batch := list(islice(rest, size))) and (len(batch) == size or not drop_last):
        yield batch


def batch_count(length: int, size: int, drop_last: bool) -> int:
    return length // size if drop_last else -(-length // size)


def _idx(path: Path, rank: int) -> Array:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"cannot read {path}: it is truncated, or no gzip file: {error}") from error
    start = 4 + 4 * rank
    shape = [int.from_bytes(content[i : i + 4]) for i in range(4, start, 4)]
    if content[:4] != bytes([0, 0, 8, rank]) or len(content) != start + math.prod(shape):
        raise ValueError(f"cannot read {path}: it is truncated, or no IDX file of bytes with {rank} axes")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)


def mnist(image_path: Any, label_path: Any) -> tuple[Array, Array]:
    images, labels = _idx(Path(image_path), 3), _idx(Path(label_path), 1)
    if len(images) != len(labels):
        raise ValueError(f"{image_path} has {len(images)} images, but {label_path} has {len(labels)} labels")
    return images, labels


def ranks_of(scores: Array, top: int) -> Array:
    """The classes with the best scores, along the last axis."""
    return np.argsort(-scores.astype(float), -1, kind="stable")[..., :top]


def with_channels(image: Array) -> Array:
    if image.ndim not in (2, 3):
        raise ValueError(f"an image has shape (height, width) or (height, width, channels), not {image.shape}")
    return image[..., None] if image.ndim == 2 else image


def new_size(old: tuple[int, ...], size: Any) -> tuple[int, ...]:
    """A height and a width, or one length for the shorter side."""
    sides = integers("Resize: size", size, 1)
    return integers("Resize: size", sides, 1, 2) if len(sides) > 1 else tuple(sides[0] * n // min(old) for n in old)


@lru_cache
def _taps(old: int, new: int, is_down: bool) -> tuple[Array, ...]:
    """The two samples beside each new one, and their weights in 2048ths."""
    places = ((np.arange(new) + 0.5) * (old / new) - 0.5).astype(np.float32)
    places = places if is_down else places.clip(0, old - 1)
    first, share = np.floor(places).astype(int), (places - np.floor(places)).reshape(-1, *[1] * (1 + is_down))
    weights = [np.rint(each * 2048).astype(np.int32) for each in (1 - share, share)]
    return first.clip(0, old - 1), (first + 1).clip(0, old - 1), *weights


def resized(image: Array, size: Any, mode: str) -> Any:
    """As OpenCV, which both frameworks use, does it. That is to the bit for bytes, except in ``"bicubic"``."""
    x = with_channels(image)
    height, width = new_size(x.shape[:2], size)
    if mode not in ("nearest", "bilinear", "bicubic"):
        unsupported(f"resizing an array in the mode {mode!r}")
    if mode == "nearest":
        rows, columns = (
            (np.arange(n) * (1 / (n / old))).astype(int) for n, old in zip((height, width), x.shape, strict=False)
        )
        x = x[rows][:, columns]
    elif mode == "bilinear" and x.dtype == np.uint8:
        (left, right, a, b), (top, bottom, c, d) = _taps(x.shape[1], width, False), _taps(len(x), height, True)
        x = (x.take(left, 1) * a + x.take(right, 1) * b) >> 4
        x = ((x.take(top, 0) * c >> 16) + (x.take(bottom, 0) * d >> 16) + 2) >> 2
    else:
        planes = eager.array(x.transpose(2, 0, 1)[None], np.promote_types(x.dtype, np.float32), device="cpu")
        x = eager.ops.interpolate(planes, (height, width), mode=mode).numpy()[0].transpose(1, 2, 0)
        if np.issubdtype(image.dtype, np.integer):
            x = np.rint(x).clip(np.iinfo(image.dtype).min, np.iinfo(image.dtype).max)
    return x.astype(image.dtype).reshape(height, width, *image.shape[2:])


def framed(image: Array, padding: Any, fill: Any = 0, mode: str = "constant") -> Array:
    """``padding`` is one amount, (left and right, top and bottom), or (left, top, right, bottom)."""
    amounts, x = integers("Pad: padding", padding, 0), with_channels(image)
    left, top, right, bottom = integers("Pad: padding", amounts * (4 // max(len(amounts), 1)), 0, 4)
    how: Any = choice(("constant", "edge", "reflect", "symmetric"), "Pad: padding_mode", mode)
    fills = np.broadcast_to(fill, x.shape[2])
    planes = [
        np.pad(plane, [(top, bottom), (left, right)], how, **({"constant_values": value} if how == "constant" else {}))
        for plane, value in zip(x.transpose(2, 0, 1), fills, strict=True)
    ]
    return planes[0] if image.ndim == 2 else np.stack(planes, -1)


def cropped(image: Array, size: Any, start: Any) -> Array:
    """``start(room)`` chooses where the part begins along an axis."""
    height, width = integers("the size of a crop", size, 1, 2)
    if height > len(with_channels(image)) or width > image.shape[1]:
        raise ValueError(f"cannot crop {height} by {width} out of an image of shape {image.shape}")
    top, left = start(len(image) - height), start(image.shape[1] - width)
    return image[top : top + height, left : left + width]


def randomly_cropped(image: Array, size: Any, start: Any, padding: Any, enlarge: bool, fill: Any, mode: str) -> Array:
    image = image if padding is None else framed(image, padding, fill, mode)
    height, width = np.maximum(np.subtract(integers("RandomCrop: size", size, 1, 2), image.shape[:2]), 0)
    return cropped(framed(image, (width, height), fill, mode) if enlarge else image, size, start)
