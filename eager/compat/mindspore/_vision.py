"""``dataset.vision`` and ``dataset.transforms``. A row is a function of an ndarray, with keywords for its settings."""

from enum import IntEnum, StrEnum
from typing import Any

import numpy as np

from eager.compat import _data
from eager.compat._bridge import on_host
from eager.compat._checks import fraction
from eager.compat._data import Array
from eager.compat._tables import Configured, class_of
from eager.compat.mindspore._dataset import composed, config
from eager.compat.mindspore._dtypes import as_dtype


class Inter(IntEnum):
    NEAREST, ANTIALIAS, BILINEAR, BICUBIC, AREA, PILCUBIC = range(6)
    LINEAR, CUBIC = BILINEAR, BICUBIC


Border = StrEnum("Border", "CONSTANT EDGE REFLECT SYMMETRIC")


class _Transform(Configured):
    def __call__(self, *inputs: Any) -> Any:
        return self._run(*[x if type(x) is np.ndarray else on_host(x) for x in inputs])


def _normalize(image: Array, *, mean: Any, std: Any, is_hwc: bool = True) -> Array:
    shape = () if image.ndim == 2 else (-1,) if is_hwc else (-1, 1, 1)
    mean, std = (np.array(each, np.float32).reshape(shape) for each in (mean, std))
    if not std.all():
        raise ValueError("Normalize: std must not be 0")
    found: Array = (image.astype(np.float32) - mean) / std
    if found.shape != image.shape:
        raise ValueError(f"Normalize: {mean.size} means do not fit the channels of shape {image.shape}")
    return found


def _center_crop(image: Array, *, size: Any) -> Array:
    height, width = np.maximum(np.subtract(size, image.shape[:2]), 0)
    image = _data.framed(image, (-(-width // 2), -(-height // 2), width // 2, height // 2))
    return _data.cropped(image, size, lambda room: room // 2)


def _random_crop(
    image: Array,
    *,
    size: Any,
    padding: Any = None,
    pad_if_needed: bool = False,
    fill_value: Any = 0,
    padding_mode: str = "constant",
) -> Array:
    options = padding, pad_if_needed, fill_value, padding_mode
    return _data.randomly_cropped(image, size, lambda room: config.generator.integers(room + 1), *options)


def _flip(axis: int) -> Any:
    def flip(image: Array, *, prob: float = 0.5) -> Array:
        flips = config.generator.random() < fraction("the prob of a flip", prob)
        return np.flip(image, max(image.ndim - 3, 0) + axis) if flips else image

    return flip


def _one_hot(labels: Array, *, num_classes: int, smoothing_rate: float = 0.0) -> Any:
    if not ((labels >= 0) & (labels < num_classes)).all():
        raise ValueError(f"OneHot: labels must be from 0 to {num_classes - 1}")
    hot = (labels.squeeze()[..., None] == np.arange(num_classes)).astype(labels.dtype)
    return hot * (1 - smoothing_rate) + smoothing_rate / num_classes if smoothing_rate else hot


def _compose(*arrays: Array, transforms: Any) -> Any:
    found = composed(transforms, *arrays)
    return found[0] if len(found) == 1 else found


_VISION: dict[str, Any] = {
    "Rescale": lambda image, *, rescale, shift: image.astype(np.float32) * np.float32(rescale) + np.float32(shift),
    "Normalize": _normalize,
    "HWC2CHW": lambda image: image if image.ndim == 2 else image.transpose(*range(image.ndim - 3), -1, -3, -2),
    "ToTensor": lambda image, *, output_type=np.float32: (
        _data.with_channels(image).transpose(2, 0, 1) / np.float32(255)
    ).astype(as_dtype(output_type)),
    "Resize": lambda image, *, size, interpolation=2: _data.resized(image, size, Inter(interpolation).name.lower()),
    "CenterCrop": _center_crop,
    "RandomCrop": _random_crop,
    "RandomHorizontalFlip": _flip(1),
    "RandomVerticalFlip": _flip(0),
    "Pad": lambda image, *, padding, fill_value=0, padding_mode="constant": _data.framed(
        image, padding, fill_value, padding_mode
    ),
}
_GENERAL: dict[str, Any] = {
    "TypeCast": lambda x, *, data_type: x.astype(as_dtype(data_type)),
    "OneHot": _one_hot,
    "Compose": _compose,
}
VISION, GENERAL = ({name: class_of(name, row, _Transform) for name, row in x.items()} for x in (_VISION, _GENERAL))
VISION |= {"Inter": Inter, "Border": Border}
