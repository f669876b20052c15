"""``scipy.fft``. A cosine or sine transform is an orthogonal one, whose transpose is its inverse, between scalings."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import fft

from eager.scipy._host import Array, array, floats, linear
from eager.scipy._namespace import rule

_INVERSE_TYPES = {1: 1, 2: 3, 3: 2, 4: 4}
# The elements that weigh less in the orthogonal transform.
_ENDS = {("dct", 1): [0, -1], ("dct", 2): [0], ("dct", 3): [0], ("dst", 2): [-1], ("dst", 3): [-1]}
_POWERS = {None: 1, "backward": 1, "ortho": 0, "forward": -1}


def _transformed(
    family: str,
    inverts: bool,
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Array:
    x = np.moveaxis(floats(x), axis, -1)
    n = x.shape[-1] if n is None else n
    if type not in _INVERSE_TYPES or norm not in _POWERS or n < 1 + (family == "dct" and type == 1):
        raise ValueError(f"{family}: there is no transform of type {type!r} and length {n} with the norm {norm!r}")
    x = x[..., :n] if n <= x.shape[-1] else np.concatenate([x, np.zeros((*x.shape[:-1], n - x.shape[-1]), x.dtype)], -1)
    type, power = (_INVERSE_TYPES[type], -_POWERS[norm]) if inverts else (type, _POWERS[norm])
    ends = np.ones(n, x.real.dtype)
    if not (norm == "ortho" if orthogonalize is None else orthogonalize):
        ends[_ENDS.get((family, type), [])] = 2**0.5
    forward, backward = (partial(getattr(fft, name), type=type, norm="ortho") for name in (family, f"i{family}"))
    found = linear(forward, backward, x / ends if type in (1, 3) else x)
    period = 2 * (n + (type == 1) * (1 if family == "dst" else -1))
    return np.moveaxis(found * ((ends if type in (1, 2) else 1) * period ** (power / 2)), -1, axis)


def _over_axes(
    one: Callable[..., Array],
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    *,
    orthogonalize: bool | None = None,
) -> Array:
    x, s = floats(x), None if s is None else np.atleast_1d(s).tolist()
    axes = range(-(x.ndim if s is None else len(s)), 0) if axes is None else normalize_axis_tuple(axes, x.ndim)
    for axis, n in zip(axes, [-1] * len(axes) if s is None else s, strict=True):
        x = one(x, type, None if n == -1 else n, axis, norm, orthogonalize=orthogonalize)
    return x


for _name in ("dct", "dst", "idct", "idst"):
    _one = rule("fft", _name)(partial(_transformed, _name[-3:], _name[0] == "i"))
    rule("fft", f"{_name}n")(partial(_over_axes, _one))


def _as_in_numpy(name: str) -> None:
    def along_one(x: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
        return getattr(np.fft, name)(array(x), n, axis, norm)

    def along_several(x: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Array:
        count = 2 if name.endswith("2") else np.ndim(x) if s is None else np.size(s)
        axes = range(-count, 0) if axes is None else np.atleast_1d(axes).tolist()
        return getattr(np.fft, name)(array(x), None if s is None else np.atleast_1d(s).tolist(), tuple(axes), norm)

    def shifted(x: Any, axes: Any = None) -> Array:
        return getattr(np.fft, name)(array(x), axes)

    rule("fft", name)(shifted if "shift" in name else along_several if name[-1] in "2n" else along_one)


for (
    _name
) in "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn fftshift ifftshift".split():
    _as_in_numpy(_name)
