"""``numpy.fft``. Ours differ only in the name of the first parameter."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eager import fft
from eager._core.tensor import Tensor
from eager.numpy._registry import implements


def _along_one(ours: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def transform(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Tensor:
        return ours(a, n, axis, norm)

    return transform


def _along_several(ours: Callable[..., Tensor], default: tuple[int, int] | None) -> Callable[..., Tensor]:
    def transform(a: Any, s: Any = None, axes: Any = default, norm: str | None = None) -> Tensor:
        return ours(a, s, axes, norm)

    return transform


for _name in ("fft", "ifft", "rfft", "irfft"):
    implements(getattr(np.fft, _name))(_along_one(getattr(fft, _name)))
    implements(getattr(np.fft, f"{_name}2"))(_along_several(getattr(fft, f"{_name}2"), (-2, -1)))
    implements(getattr(np.fft, f"{_name}n"))(_along_several(getattr(fft, f"{_name}n"), None))
implements(np.fft.hfft)(_along_one(fft.hfft))
implements(np.fft.ihfft)(_along_one(fft.ihfft))


@implements(np.fft.fftshift)
def fftshift(x: Any, axes: Any = None) -> Tensor:
    return fft.fftshift(x, axes)


@implements(np.fft.ifftshift)
def ifftshift(x: Any, axes: Any = None) -> Tensor:
    return fft.ifftshift(x, axes)


# NumPy does not dispatch these two, but eager.numpy.fft does, for a spacing that is a tensor.
@implements(np.fft.fftfreq)
def fftfreq(n: int, d: Any = 1.0, device: str | None = None) -> Tensor:
    return fft.fftfreq(n, d, device=device)


@implements(np.fft.rfftfreq)
def rfftfreq(n: int, d: Any = 1.0, device: str | None = None) -> Tensor:
    return fft.rfftfreq(n, d, device=device)
