"""``scipy.ndimage``: the linear filters. Each extends its input, and then correlates it with weights."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import signal

from eager._core.dtypes import is_complex, is_inexact
from eager._core.layout import axis_index
from eager.api.coercion import axes_or_all
from eager.numpy._registry import Unsupported
from eager.scipy._host import Array, alike, array, floats, numbers
from eager.scipy._namespace import rule
from eager.scipy._signal import along_last, convolved, extended
from eager.transforms.control.regions import is_hidden

# By ndimage's name for a mode, np.pad's.
PADDINGS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap", "constant": "constant"}
PADDINGS |= {"grid-mirror": "symmetric", "grid-wrap": "wrap", "grid-constant": "constant"}


def image(x: Any) -> Array:
    if not is_inexact((found := array(x)).dtype):
        raise Unsupported("its result would be rounded to the input's integers; convert the input to floats")
    return found


def for_each(count: int, option: Any) -> list[Any]:
    """An option that is given once for all axes, or for each."""
    if isinstance(option, str) or not (isinstance(option, (list, tuple)) or np.ndim(option)):
        return [option] * count
    if len(option) != count:
        raise RuntimeError("sequence argument must have length equal to input rank")
    return list(option)


def _filtered(
    x: Any, weights: Any, axes: Sequence[int], mode: str, cval: Any, origins: Sequence[int], correlates: bool
) -> Array:
    x, (wide, weights) = image(x), alike(x, weights)
    if mode not in PADDINGS or weights.ndim != len(axes) or not weights.size:
        raise RuntimeError(
            f"the mode {mode!r} is not supported, or weights of shape {weights.shape} do not fit the axes"
        )
    if any(not -(k // 2) <= origin <= (k - 1) // 2 for k, origin in zip(weights.shape, origins, strict=True)):
        raise ValueError("Invalid origin; origin must satisfy -(len(weights) // 2) <= origin <= (len(weights)-1) // 2")
    last = range(-len(axes), 0)
    widths = [
        (k // 2 + origin, (k - 1) // 2 - origin)[:: 1 if correlates else -1]
        for k, origin in zip(weights.shape, origins, strict=True)
    ]
    padded = extended(np.moveaxis(wide, axes, last), [(0, 0)] * (x.ndim - len(axes)) + widths, PADDINGS[mode], cval)
    weights = np.flip(weights).conj() if correlates else weights
    found = along_last(padded, weights, True) if len(axes) == 1 else convolved(padded, weights, len(axes), "valid")
    return np.moveaxis(found, last, axes).astype(
        x.dtype if not is_complex(weights.dtype) else np.promote_types(x.dtype, np.complex64)
    )


def _along_one(
    correlates: bool,
    input: Any,
    weights: Any,
    axis: int = -1,
    *,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> Array:
    return _filtered(input, weights, [axis], mode, cval, [origin], correlates)


def _along_all(
    correlates: bool,
    input: Any,
    weights: Any,
    *,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> Array:
    axes = axes_or_all(axes, array(input).ndim)
    if list(axes) != sorted(axes):
        raise Unsupported("its axes are not in order")
    return _filtered(input, weights, axes, mode, cval, for_each(len(axes), origin), correlates)


correlate1d = rule("ndimage", "correlate1d")(partial(_along_one, True))
convolve1d = rule("ndimage", "convolve1d")(partial(_along_one, False))
rule("ndimage", "correlate")(partial(_along_all, True))
rule("ndimage", "convolve")(partial(_along_all, False))


@rule("ndimage")
def gaussian_filter1d(
    input: Any,
    sigma: Any,
    axis: int = -1,
    order: int = 0,
    *,
    mode: str = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    radius: int | None = None,
) -> Array:
    radius = int(truncate * float(numbers(sigma)) + 0.5) if radius is None else radius
    if order < 0 or radius < 0:
        raise ValueError("order and radius must not be negative")
    z = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-0.5 * z * z)
    earlier, hermite = 0, 1
    for k in range(order):
        earlier, hermite = hermite, z * hermite - k * earlier
    return convolve1d(input, hermite * (-1 / sigma) ** order * bell / bell.sum(), axis, mode=mode, cval=cval)


@rule("ndimage")
def gaussian_filter(
    input: Any,
    sigma: Any,
    order: Any = 0,
    *,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: float = 4.0,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    x = image(input).copy()
    axes = axes_or_all(axes, x.ndim)
    for axis, width, count, own, reach in zip(
        axes, *[for_each(len(axes), each) for each in (sigma, order, mode, radius)], strict=True
    ):
        if is_hidden(width) or numbers(width) > 1e-15:
            is_wide = width > 1e-15
            own = {"mode": own, "cval": cval, "truncate": truncate, "radius": reach}
            found = gaussian_filter1d(x, np.where(is_wide, width, 1), axis, count, **own)
            x = np.where(is_wide, found, x) if is_hidden(width) else found
    return x


@rule("ndimage")
def uniform_filter1d(
    input: Any, size: int, axis: int = -1, *, mode: str = "reflect", cval: Any = 0.0, origin: int = 0
) -> Array:
    return correlate1d(input, np.ones(size) / max(size, 1), axis, mode=mode, cval=cval, origin=origin)


@rule("ndimage")
def uniform_filter(
    input: Any, size: Any = 3, *, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0, axes: Any = None
) -> Array:
    x = image(input).copy()
    axes = axes_or_all(axes, x.ndim)
    for axis, length, own, shift in zip(
        axes, *[for_each(len(axes), each) for each in (size, mode, origin)], strict=True
    ):
        x = uniform_filter1d(x, int(length), axis, mode=own, cval=cval, origin=shift) if length > 1 else x
    return x


def _edges(smoothing: list[int], input: Any, axis: int = -1, *, mode: Any = "reflect", cval: Any = 0.0) -> Array:
    x = image(input)
    axis, modes = axis_index("ndimage", axis, x.ndim), for_each(x.ndim, mode)
    x = correlate1d(x, [-1, 0, 1], axis, mode=modes[axis], cval=cval)
    for other in range(x.ndim):
        x = x if other == axis else correlate1d(x, smoothing, other, mode=modes[other], cval=cval)
    return x


rule("ndimage", "sobel")(partial(_edges, [1, 2, 1]))
rule("ndimage", "prewitt")(partial(_edges, [1, 1, 1]))


def _by_axis(derivative: Callable[[Array, int, str], Array], input: Any, mode: Any, axes: Any) -> Array:
    x = image(input)
    axes = axes_or_all(axes, x.ndim)
    return np.stack([derivative(x, axis, own) for axis, own in zip(axes, for_each(len(axes), mode), strict=True)])


@rule("ndimage")
def laplace(input: Any, *, mode: Any = "reflect", cval: Any = 0.0, axes: Any = None) -> Array:
    return _by_axis(
        lambda x, axis, mode: correlate1d(x, [1, -2, 1], axis, mode=mode, cval=cval), input, mode, axes
    ).sum(0)


def _smoothed(order: int, input: Any, sigma: Any, mode: Any = "reflect", **options: Any) -> Array:
    if options.get("axes") is not None or options.pop("output", None) is not None:
        raise Unsupported("its arguments axes= and output= are not supported")

    def derivative(x: Array, axis: int, mode: str) -> Array:
        return gaussian_filter(x, sigma, [order * (k == axis) for k in range(x.ndim)], mode=mode, **options)

    return _by_axis(derivative, input, mode, None)


@rule("ndimage")
def gaussian_laplace(input: Any, sigma: Any, **options: Any) -> Array:
    return _smoothed(2, input, sigma, **options).sum(0)


@rule("ndimage")
def gaussian_gradient_magnitude(input: Any, sigma: Any, **options: Any) -> Array:
    return np.linalg.norm(_smoothed(1, input, sigma, **options), axis=0)


def savgol_filter(
    x: Any,
    window_length: int,
    polyorder: int,
    deriv: int = 0,
    delta: Any = 1.0,
    axis: int = -1,
    mode: str = "interp",
    cval: Any = 0.0,
) -> Array:
    x, half = np.moveaxis(floats(x), axis, -1), window_length // 2
    taps = signal.savgol_coeffs(window_length, polyorder, deriv)
    found = convolve1d(x, taps, mode="constant" if mode == "interp" else mode, cval=cval)
    if mode == "interp" and half:
        if window_length > x.shape[-1]:
            raise ValueError("If mode is 'interp', window_length must be less than or equal to the size of x.")
        fits = signal.savgol_filter(np.eye(window_length, dtype=x.real.dtype), window_length, polyorder, deriv)
        ends = x[..., :window_length] @ fits[:, :half], x[..., -window_length:] @ fits[:, -half:]
        found = np.concatenate([ends[0], found[..., half:-half], ends[1]], -1)
    return np.moveaxis(found / delta**deriv, -1, axis)


rule("signal")(savgol_filter)
