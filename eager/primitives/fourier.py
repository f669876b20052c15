"""Discrete Fourier transforms along one axis, by NumPy's pocketfft."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eager._core.functions import join
from eager._core.value import Value, spec
from eager._core.views import narrow
from eager._kernels.assign import zeros_like
from eager.primitives.hosted import Hosted
from eager.primitives.matrices import constant, real_dtype, real_part
from eager.primitives.ordering import whole_axis_labels

OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


class Signal(NamedTuple):
    n: int  # its length in the time domain; the operand is cut or padded to suit
    axis: int  # counted from the right
    norm: str


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return (*shape[:axis], length, *shape[axis:][1:])


def _resized(x: Value, axis: int, length: int) -> Value:
    if length <= x.shape[axis]:
        return narrow(x, axis, 0, length)
    missing = spec(_with_length(x.shape, axis, length - x.shape[axis]), x.dtype, x.device)
    return join([x, zeros_like(missing)], axis, False)


class Fourier(Hosted):
    """The function of its name in ``numpy.fft``."""

    def infer(self, operands: list[Value], signal: Signal) -> Value:
        (x,) = operands
        dtype = real_dtype(x.dtype) if self is irfft else np.promote_types(x.dtype, np.complex64)
        return spec(_with_length(x.shape, signal.axis, signal.n // 2 + 1 if self is rfft else signal.n), dtype)

    def axes(self, operands: list[Value], signal: Signal) -> tuple[tuple[str, ...], str]:
        return whole_axis_labels(signal.axis)

    def on_host(self, arrays: Sequence[NDArray[Any]], signal: Signal) -> Any:
        return getattr(np.fft, self.name)(arrays[0], *signal) if arrays[0].size else 0

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, signal: Signal) -> list[Value]:
        n, axis, norm = signal
        back = (rfft if self is irfft else fft if self is ifft else ifft)(
            cotangent, params=Signal(n, axis, OPPOSITE[norm])
        )
        if self is irfft:
            counts = np.ones(n // 2 + 1, real_dtype(back.dtype))
            counts[1 : (n + 1) // 2] = 2  # these frequencies stand for their negatives too
            back = back * constant(counts.reshape(-1, *[1] * (-1 - axis)))
        return [_resized(back if operands[0].dtype.kind == "c" else real_part(back), axis, operands[0].shape[axis])]


fft, ifft, rfft, irfft = (Fourier(name, linear=1) for name in ("fft", "ifft", "rfft", "irfft"))
