"""Discrete Fourier transforms: the Array API's extension and NumPy's two-dimensional forms, with derivatives.

``n``, or ``s`` for several axes, is the signal's length, to which the input is cut or padded with zeros. ``norm`` names
the direction that is divided by that length, or is "ortho". Single precision stays single.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core.convert import as_tensor, operand, result
from eager._core.dtypes import is_complex, is_float
from eager._core.exports import publish
from eager._core.layout import as_dtype, axis_index
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager.api.arithmetic import astype
from eager.api.creation import array
from eager.api.rearranging import roll
from eager.api.reductions import floating
from eager.primitives import fourier
from eager.primitives.fourier import OPPOSITE, Fourier, Signal
from eager.primitives.values import conjugate

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

Ints = Sequence[int] | None
Norm = str | None

_NORMS = (None, *OPPOSITE)
_WORTH_ONE_PASS = 1 << 17  # elements


def _scaling(name: str, norm: Norm) -> str:
    if norm not in _NORMS:
        raise ValueError(f'{name}: norm must be "backward", "ortho" or "forward", not {norm!r}')
    return norm or "backward"


def _length(name: str, n: Any) -> int:
    if not hasattr(n, "__index__"):
        raise TypeError(f"{name}: a length must be an integer, not {type(n).__name__}")
    if (length := operator.index(n)) < 1:
        raise ValueError(f"{name}: a signal needs at least one point, not {length}")
    return length


def _along(name: str, primitive: Fourier, x: Value, n: int | None, axis: int, norm: Norm) -> Value:
    axis = axis_index(name, axis, x.ndim) - x.ndim
    if primitive is fourier.rfft and is_complex(x.dtype):
        raise TypeError(f"{name}: takes real numbers, not {x.dtype}; use the complex transform, or pass x.real")
    if n is None:
        n = 2 * (x.shape[axis] - 1) if primitive is fourier.irfft else x.shape[axis]
    return primitive(x, params=Signal(_length(name, n), axis, _scaling(name, norm)))


def _over(name: str, last: Fourier, others: Fourier, data: Any, s: Ints, axes: Ints, norm: Norm) -> Tensor:
    x = floating(data)
    if axes is None:
        axes = range(x.ndim) if s is None else range(-len(s), 0)
    places = [axis_index(name, axis, x.ndim) for axis in axes]
    if s is not None and len(s) != len(places):
        raise ValueError(f"{name}: {len(s)} lengths do not match {len(places)} axes")
    lengths = [*[-1] * len(places), None][1:] if s is None else s  # an axis that comes twice keeps its first length
    steps = [(others, x.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, places, strict=True)]
    if not steps:
        if last is not others:
            raise ValueError(f"{name}: needs at least one axis")
        return astype(result(x), np.promote_types(x.dtype, np.complex64))
    steps[-1] = (last, *steps[-1][1:])
    for primitive, n, axis in steps if last is fourier.irfft else reversed(steps):
        x = _along(name, primitive, x, n, axis, norm)
    return result(x)


def fft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The discrete Fourier transform along one axis.

    >>> eager.fft.fft([1.0, 1.0]).tolist()
    [(2+0j), 0j]
    """
    return result(_along("fft", fourier.fft, floating(x), n, axis, norm))


def ifft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of ``fft``."""
    return result(_along("ifft", fourier.ifft, floating(x), n, axis, norm))


def rfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """``fft`` of real numbers: the ``n // 2 + 1`` frequencies from zero up."""
    return result(_along("rfft", fourier.rfft, floating(x), n, axis, norm))


def irfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of ``rfft``. Its length is even unless ``n`` says otherwise."""
    return result(_along("irfft", fourier.irfft, floating(x), n, axis, norm))


def hfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real ``fft`` of a Hermitian signal, from its first half."""
    return result(_along("hfft", fourier.irfft, conjugate(floating(x)), n, axis, OPPOSITE[_scaling("hfft", norm)]))


def ihfft(x: Any, /, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of ``hfft``."""
    return result(conjugate(_along("ihfft", fourier.rfft, floating(x), n, axis, OPPOSITE[_scaling("ihfft", norm)])))


def fftn(x: Any, /, s: Ints = None, axes: Ints = None, norm: Norm = "backward") -> Tensor:
    """``fft`` along each of ``axes``: by default all, or the last ``len(s)``. A length of -1 is the axis's own."""
    return _over("fftn", fourier.fft, fourier.fft, x, s, axes, norm)


def ifftn(x: Any, /, s: Ints = None, axes: Ints = None, norm: Norm = "backward") -> Tensor:
    """The inverse of ``fftn``."""
    return _over("ifftn", fourier.ifft, fourier.ifft, x, s, axes, norm)


def rfftn(x: Any, /, s: Ints = None, axes: Ints = None, norm: Norm = "backward") -> Tensor:
    """``rfft`` along the last of ``axes``, and ``fft`` along the others."""
    return _over("rfftn", fourier.rfft, fourier.fft, x, s, axes, norm)


def irfftn(x: Any, /, s: Ints = None, axes: Ints = None, norm: Norm = "backward") -> Tensor:
    """The inverse of ``rfftn``."""
    return _over("irfftn", fourier.irfft, fourier.ifft, x, s, axes, norm)


def fft2(x: Any, /, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = "backward") -> Tensor:
    """``fftn`` over the last two axes."""
    return _over("fft2", fourier.fft, fourier.fft, x, s, axes, norm)


def ifft2(x: Any, /, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = "backward") -> Tensor:
    """The inverse of ``fft2``."""
    return _over("ifft2", fourier.ifft, fourier.ifft, x, s, axes, norm)


def rfft2(x: Any, /, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = "backward") -> Tensor:
    """``rfftn`` over the last two axes."""
    return _over("rfft2", fourier.rfft, fourier.fft, x, s, axes, norm)


def irfft2(x: Any, /, s: Ints = None, axes: Ints = (-2, -1), norm: Norm = "backward") -> Tensor:
    """The inverse of ``rfft2``."""
    return _over("irfft2", fourier.irfft, fourier.ifft, x, s, axes, norm)


def _frequencies(name: str, cycles: Any, n: int, d: Any, dtype: DTypeLike | None, device: str | None) -> Tensor:
    if dtype is not None and not is_float(as_dtype(dtype)):
        raise TypeError(f"{name}: dtype must be a real floating-point type, not {as_dtype(dtype)}")
    if not isinstance(d, Tensor):
        return array(cycles * (1.0 / (n * d)), dtype, device=device)
    return array(cycles * (1.0 / (n * d)) if dtype is None else cycles.astype(dtype) / (n * d), dtype, device=device)


def fftfreq(n: int, /, d: Any = 1.0, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """The frequency of each element of ``fft``, for ``n`` samples that are ``d`` apart."""
    n = _length("fftfreq", n)
    cycles = np.arange(n, dtype=float)
    cycles[(n + 1) // 2 :] = np.arange(-(n // 2), 0.0)
    return _frequencies("fftfreq", cycles, n, d, dtype, device)


def rfftfreq(n: int, /, d: Any = 1.0, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """The frequency of each element of ``rfft``."""
    n = _length("rfftfreq", n)
    return _frequencies("rfftfreq", np.arange(n // 2 + 1, dtype=float), n, d, dtype, device)


def _shifted(name: str, data: Any, axes: Any, direction: int) -> Tensor:
    x = as_tensor(data)
    named = range(x.ndim) if axes is None else axes if np.iterable(axes) else [axes]
    places = tuple(axis_index(name, axis, x.ndim) for axis in named)
    shifts = tuple(direction * (x.shape[axis] // 2) for axis in places)
    if x.size >= _WORTH_ONE_PASS and 2 <= len(set(places)) == len(places) <= 4:
        return result(
            fourier.rotate(operand(x), params=tuple(zip([axis - x.ndim for axis in places], shifts, strict=True)))
        )
    return roll(x, shifts, places) if places else x.copy()


def fftshift(x: Any, /, axes: int | Ints = None) -> Tensor:
    """``x`` rolled so that the zero frequency is in the middle of each of ``axes``."""
    return _shifted("fftshift", x, axes, 1)


def ifftshift(x: Any, /, axes: int | Ints = None) -> Tensor:
    """The inverse of ``fftshift``."""
    return _shifted("ifftshift", x, axes, -1)


__dir__ = publish(globals())
