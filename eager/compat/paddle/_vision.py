"""``paddle.vision``. A transform's row is a function of an ndarray; a picture of Pillow's or a Tensor stays one."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import eager
from eager.compat import _data
from eager.compat._bridge import on_host, unsupported
from eager.compat._checks import choice
from eager.compat._data import Array
from eager.compat._tables import Configured, by_name, class_of
from eager.compat.paddle._context import dtype_of, thread
from eager.compat.paddle._creation import to_tensor
from eager.compat.paddle._io import Dataset
from eager.compat.paddle._layer import Layer, Sequential
from eager.compat.paddle._layers import LAYERS, Conv2D, Linear


def _pillow() -> Any:
    from PIL import Image

    return Image


class _Transform(Configured):
    def __call__(self, inputs: Any) -> Any:
        return (self._applied(inputs[0]), *inputs[1:]) if isinstance(inputs, tuple) else self._applied(inputs)

    def _applied(self, image: Any) -> Any:
        return self._run(image)


class _Geometric(_Transform):
    def _applied(self, image: Any) -> Any:
        if isinstance(image, eager.Tensor):  # whose channels come first
            if thread.grad_enabled and not getattr(image, "stop_gradient", True):
                unsupported(f"a gradient through {type(self).__name__}; pass x.detach(), or use nn.functional")
            return to_tensor(self._run(on_host(image).transpose(1, 2, 0)).transpose(2, 0, 1))
        return self._run(image) if isinstance(image, np.ndarray) else _pillow().fromarray(self._run(np.asarray(image)))


class Resize(_Geometric):
    """To a height and a width, or to one length for the shorter side."""

    def __init__(self, size: Any, interpolation: str = "bilinear") -> None:
        modes = ("nearest", "bilinear", "bicubic", "box", "lanczos", "hamming", "area")
        self.size, self.interpolation = size, choice(modes, "Resize: interpolation", interpolation)

    def _run(self, *inputs: Any, **named: Any) -> Any:
        return _data.resized(inputs[0], self.size, self.interpolation)

    def _applied(self, image: Any) -> Any:
        if isinstance(image, (np.ndarray, eager.Tensor)):
            return super()._applied(image)
        return image.resize(
            _data.new_size(image.size[::-1], self.size)[::-1], _pillow().Resampling[self.interpolation.upper()]
        )


def _is_first(data_format: str) -> bool:
    return choice(("CHW", "HWC"), "data_format", data_format) == "CHW"


def _normalize(image: Any, *, mean: Any = 0.0, std: Any = 1.0, data_format: str = "CHW", to_rgb: bool = False) -> Any:
    """As in Paddle, one number stands for three channels."""
    shape = (-1, 1, 1) if _is_first(data_format) else (1, 1, -1)
    mean, std = (np.array(x if np.ndim(x) else [x] * 3, np.float32).reshape(shape) for x in (mean, std))
    if isinstance(image, eager.Tensor):
        return (image - mean) / std
    return (np.asarray(image)[..., :: -1 if to_rgb else 1] - mean) / std


def _to_tensor(image: Any, *, data_format: str = "CHW") -> Any:
    if isinstance(image, eager.Tensor):
        return image if _is_first(data_format) else image.transpose([1, 2, 0])
    x = _data.with_channels(np.asarray(image))
    x = x / np.float32(255) if x.dtype == np.uint8 else x
    return to_tensor(x.transpose(2, 0, 1) if _is_first(data_format) else x)


def _transpose(image: Any, *, order: Any = (2, 0, 1)) -> Any:
    return (image if isinstance(image, eager.Tensor) else _data.with_channels(np.asarray(image))).transpose(order)


def _random_crop(
    image: Array,
    *,
    size: Any,
    padding: Any = None,
    pad_if_needed: bool = False,
    fill: Any = 0,
    padding_mode: str = "constant",
) -> Array:
    return _data.randomly_cropped(
        image, size, lambda room: random.randint(0, room), padding, pad_if_needed, fill, padding_mode
    )


def _flip(axis: int) -> Any:
    return lambda image, *, prob=0.5: np.flip(image, axis) if random.random() < prob else image


_GEOMETRIC: dict[str, Any] = {
    "CenterCrop": lambda image, *, size: _data.cropped(image, size, lambda room: round(room / 2)),
    "RandomCrop": _random_crop,
    "RandomHorizontalFlip": _flip(1),
    "RandomVerticalFlip": _flip(0),
    "Pad": lambda image, *, padding, fill=0, padding_mode="constant": _data.framed(image, padding, fill, padding_mode),
}
_OTHERS: dict[str, Any] = {"Normalize": _normalize, "ToTensor": _to_tensor, "Transpose": _transpose}


@dataclass
class Compose:
    transforms: list[Callable[[Any], Any]]

    def __call__(self, data: Any) -> Any:
        for each in self.transforms:
            data = each(data)
        return data


class MNIST(Dataset):
    """The digits in the files that are named, or in those that Paddle keeps in its cache. Nothing is downloaded."""

    NAME = "mnist"

    def __init__(
        self,
        image_path: Any = None,
        label_path: Any = None,
        mode: str = "train",
        transform: Callable[[Any], Any] | None = None,
        download: bool = True,
        backend: str | None = None,
    ) -> None:
        self.mode, self.backend = (
            choice(("train", "test"), "mode", mode),
            choice(("pil", "cv2"), "backend", backend or "pil"),
        )
        start = Path.home() / ".cache/paddle/dataset" / self.NAME / ("train" if self.mode == "train" else "t10k")
        paths = image_path or f"{start}-images-idx3-ubyte.gz", label_path or f"{start}-labels-idx1-ubyte.gz"
        if absent := [str(each) for each in paths if not Path(each).is_file()]:
            advice = "; eager downloads nothing, so put it there" if download else ""
            raise FileNotFoundError(f"{type(self).__name__}: there is no file {absent[0]}{advice}")
        (self._images, self._labels), self.transform = _data.mnist(*paths), transform

    def __getitem__(self, index: int) -> tuple[Any, Array]:
        image = _pillow().fromarray(self._images[index]) if self.backend == "pil" else self._images[index].astype("f4")
        image = image if self.transform is None else self.transform(image)
        return image if self.backend == "pil" else image.astype(dtype_of()), self._labels[[index]].astype(np.int64)

    def __len__(self) -> int:
        return len(self._labels)


class FashionMNIST(MNIST):
    NAME = "fashion-mnist"


class LeNet(Layer):
    """Two convolutions and three linear layers, for images of 28 by 28. Without classes it gives the features."""

    def __init__(self, num_classes: int = 10) -> None:
        super().__init__()
        relu, pool = LAYERS["ReLU"], LAYERS["MaxPool2D"]
        self.num_classes = num_classes
        self.features = Sequential(Conv2D(1, 6, 3, padding=1), relu(), pool(2, 2), Conv2D(6, 16, 5), relu(), pool(2, 2))
        if num_classes > 0:
            self.fc = Sequential(Linear(400, 120), Linear(120, 84), Linear(84, num_classes))

    def forward(self, inputs: Any) -> Any:
        return self.fc(self.features(inputs).flatten(1)) if self.num_classes > 0 else self.features(inputs)


TRANSFORMS = {
    **by_name(Compose, Resize),
    **{name: class_of(name, row, _Geometric) for name, row in _GEOMETRIC.items()},
    **{name: class_of(name, row, _Transform) for name, row in _OTHERS.items()},
}
DATASETS, MODELS = by_name(MNIST, FashionMNIST), by_name(LeNet)
