"""Learns a bank of filters whose normalised responses describe a photograph, and times NumPy on the same work.

    python examples/demo.py [photograph] [--out demo.png] [--steps 60]

Each 5x5 patch of a crop goes through 16 filters and then LRN across the filters. The loss is how badly the
responses rebuild the patch through the same filters, plus a penalty that keeps them sparse.
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

import eager
from eager import ops

Array = NDArray[np.float32]
Result = TypeVar("Result")

PATCH, FILTERS, CROP, CROPS, LONGEST_SIDE = 5, 16, 64, 16, 640
RADIUS, BIAS, ALPHA, BETA = 2, 1.0, 0.2, 0.75
SPARSITY, SMOOTHING, RATE = 0.1, 0.01, 0.4


def load_photograph(path: str | None) -> Array:
    if path is None:
        from sklearn.datasets import load_sample_image

        photo = Image.fromarray(load_sample_image("china.jpg"))
    else:
        photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    photo.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    if min(photo.size) < CROP + PATCH:
        raise ValueError(f"it must be at least {CROP + PATCH} pixels each way, and is {photo.width}x{photo.height}")
    return np.asarray(photo, dtype=np.float32) / 255


def patches_of(photo: Array) -> Array:
    """(patch values, rows, columns), with each patch's mean brightness removed, at unit mean energy."""
    windows = np.moveaxis(sliding_window_view(photo, (PATCH, PATCH, 3))[:, :, 0], (0, 1), (-2, -1))
    patches = windows.reshape(-1, *windows.shape[-2:])
    patches = patches - patches.mean(0)
    return patches / np.float32(np.sqrt(np.square(patches).sum(0).mean()) or 1)


def responses(filters: Any, patches: Any) -> eager.Tensor:
    return ops.lrn(filters @ patches, RADIUS, BIAS, ALPHA, BETA, axis=-2)


def crop_loss(filters: Any, patches: Any) -> eager.Tensor:
    y = responses(filters, patches)
    error = filters.T @ y - patches
    return ((error**2).sum() + SPARSITY * eager.sqrt(y**2 + SMOOTHING).sum()) / patches.shape[-1]


def learn(start: Array, crops: Array, steps: int) -> tuple[Array, list[float], Array]:
    """The filters, the loss at each step, and each crop's own gradient at the end."""
    filters, batch = eager.Parameter(start, "filters"), eager.array(crops)
    loss_and_gradient = eager.value_and_grad(
        lambda: eager.vmap(crop_loss, (None, 0))(filters, batch).mean(), None, weights=[filters]
    )

    @eager.fuse
    def step() -> Any:
        loss, (gradient,) = loss_and_gradient()
        ops.assign_sub(filters, RATE * gradient)
        return loss

    losses = [step().item() for _ in range(steps)]
    per_crop = eager.vmap(eager.grad(crop_loss), (None, 0))(filters, batch)
    return filters.numpy(), losses, per_crop.numpy()


def numpy_window_sum(x: Array) -> Array:
    total = x.copy()
    for shift in range(1, RADIUS + 1):
        total[:, shift:] += x[:, :-shift]
        total[:, :-shift] += x[:, shift:]
    return total


def numpy_loss_and_gradients(filters: Array, crops: Array) -> tuple[float, Array]:
    """``crop_loss`` and its derivative, worked out by hand."""
    count = crops.shape[-1]
    x = filters @ crops
    s = BIAS + ALPHA * numpy_window_sum(x * x)
    factor = s**-BETA
    y = x * factor
    error = filters.T @ y - crops
    magnitude = np.sqrt(y * y + SMOOTHING)
    dy = 2 * (filters @ error) + SPARSITY * y / magnitude
    dx = dy * factor - 2 * ALPHA * BETA * x * numpy_window_sum(dy * y / s)
    loss = (np.square(error).sum() + SPARSITY * magnitude.sum()) / (count * len(crops))
    return float(loss), (2 * (y @ error.mT) + dx @ crops.mT) / count


def learn_in_numpy(start: Array, crops: Array, steps: int) -> tuple[Array, list[float], Array]:
    filters, losses = start.copy(), []
    for _ in range(steps):
        loss, gradients = numpy_loss_and_gradients(filters, crops)
        filters -= RATE * gradients.mean(0)
        losses.append(loss)
    return filters, losses, numpy_loss_and_gradients(filters, crops)[1]


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def as_image(values: Array) -> Image.Image:
    return Image.fromarray((np.clip(values, 0, 1) * 255).astype(np.uint8)).convert("RGB")


def picture(photo: Array, corners: NDArray[Any], pull: Array, filters: Array, maps: Array) -> Image.Image:
    """Left: the photograph and its crops, redder where they pull harder. Right: each filter on its response."""
    height, width = photo.shape[:2]
    sheet = Image.new("RGB", (2 * width, height))
    sheet.paste(as_image(photo))
    for (top, left), strength in zip(corners, pull / (pull.max() or 1), strict=True):
        colour = (255, int(255 * (1 - strength)), 0)
        ImageDraw.Draw(sheet).rectangle((left, top, left + CROP, top + CROP), outline=colour, width=2)
    tile = (width // 4, height // 4)
    for i, (weights, response) in enumerate(zip(filters, maps, strict=True)):
        place = (width + i % 4 * tile[0], i // 4 * tile[1])
        sheet.paste(as_image(np.abs(response) / (4 * response.std() or 1)).resize(tile), place)
        swatch = as_image(0.5 + weights.reshape(PATCH, PATCH, 3) / (2 * np.abs(weights).max()))
        sheet.paste(swatch.resize((30, 30), Image.Resampling.NEAREST), place)
    return sheet


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photograph", nargs="?", help="default: scikit-learn's china.jpg")
    parser.add_argument("--out", default="demo.png")
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    try:
        photo = load_photograph(options.photograph)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot use {options.photograph}: {error}")

    rng = np.random.default_rng(0)
    patches = patches_of(photo)
    corners = rng.integers(0, np.array(patches.shape[1:]) - CROP, (CROPS, 2), endpoint=True)
    crops = np.stack([patches[:, i : i + CROP, j : j + CROP].reshape(len(patches), -1) for i, j in corners])
    start = rng.standard_normal((FILTERS, len(patches)), dtype=np.float32) / 20

    (filters, losses, per_crop), ours = timed(lambda: learn(start, crops, options.steps))
    expected, theirs = timed(lambda: learn_in_numpy(start, crops, options.steps))
    eager.testing.assert_allclose((filters, losses, per_crop), expected, rtol=1e-3, atol=1e-4)

    maps = responses(filters, patches.reshape(len(patches), -1)).numpy().reshape(-1, *patches.shape[1:])
    try:
        picture(photo, corners, np.linalg.norm(per_crop, axis=(1, 2)), filters, maps).save(options.out)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot write {options.out}: {error}")
    print(f"{FILTERS} filters on {CROPS} crops of a {photo.shape[1]}x{photo.shape[0]} photograph")
    print(f"loss {losses[0]:.3f} -> {losses[-1]:.3f} in {options.steps} steps, then per-crop gradients")
    print(f"eager: grad, vmap and fuse {ours:6.2f} s")
    print(f"NumPy, derived by hand     {theirs:6.2f} s    {theirs / ours:.1f} x as long, with the same results")
    print(f"wrote {options.out}")


if __name__ == "__main__":
    main()
