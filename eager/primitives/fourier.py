"""Discrete Fourier transforms along one axis, by NumPy's pocketfft, and the shift of their frequencies."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eager._core.convert import operand
from eager._core.dispatch import Primitive
from eager._core.dtypes import is_complex
from eager._core.functions import join
from eager._core.memory import fresh, restrided, write_into
from eager._core.value import Value, spec
from eager._core.views import narrow
from eager._kernels.assign import zeros_like
from eager.primitives.hosted import Hosted
from eager.primitives.lapack import private_gufunc
from eager.primitives.values import constant, real_dtype, real_part, whole_axis_labels

_MODULE = "numpy.fft._pocketfft_umath"
_ONE = operand(1.0)

OPPOSITE = {"backward": "forward", "ortho": "ortho", "forward": "backward"}

Moves = tuple[tuple[int, int], ...]


class Signal(NamedTuple):
    n: int  # its length in the time domain; the operand is cut or padded to suit
    axis: int  # counted from the right
    norm: str


def _with_length(shape: tuple[int, ...], axis: int, length: int) -> tuple[int, ...]:
    return shape if shape[axis] == length else (*shape[:axis], length, *shape[axis:][1:])


def _resized(x: Value, axis: int, length: int) -> Value:
    if length == x.shape[axis]:
        return x
    if length < x.shape[axis]:
        return narrow(x, axis, 0, length)
    missing = spec(_with_length(x.shape, axis, length - x.shape[axis]), x.dtype, x.device)
    return join([x, zeros_like(missing)], axis, False)


def _multiplicities(n: int, axis: int, power: int, dtype: np.dtype[Any]) -> Value:
    """A power of how many frequencies each one of a real signal stands for: itself, and maybe its negative."""
    counts = np.ones(n // 2 + 1, dtype)
    counts[1 : (n + 1) // 2] = 2.0**power
    return constant(counts.reshape(-1, *[1] * (-1 - axis)))


_few_multiplicities = lru_cache(32)(_multiplicities)


def _weighted(spectrum: Value, signal: Signal, power: int) -> Value:
    make = _few_multiplicities if signal.n <= 4096 else _multiplicities
    return spectrum * make(signal.n, signal.axis, power, spectrum.dtype)


class Fourier(Hosted):
    """The function of its name in ``numpy.fft``, given the names of its gufuncs for even and odd lengths."""

    def __init__(self, name: str, even: str, odd: str) -> None:
        super().__init__(name, linear=1)
        self.loops = [private_gufunc(_MODULE, each, "(n),()->(m)", splits=True) for each in (even, odd)]
        self.divides = "backward" if name.startswith("i") else "forward"

    def infer(self, operands: list[Value], signal: Signal) -> Value:
        (x,) = operands
        dtype = real_dtype(x.dtype) if self is irfft else np.promote_types(x.dtype, np.complex64)
        return spec(_with_length(x.shape, signal.axis, signal.n // 2 + 1 if self is rfft else signal.n), dtype)

    def axes(self, operands: list[Value], signal: Signal) -> tuple[tuple[str, ...], str]:
        return whole_axis_labels(signal.axis)

    def in_loops(self, operands: list[Value], results: list[Value], signal: Signal) -> bool:
        n, axis, norm = signal
        if norm != self.divides and norm != "ortho":  # NumPy then computes in double precision whatever the dtype
            return self.loops[n % 2].fill([operands[0], _ONE], results, axis)
        factor = operand(1 / (math.sqrt(n) if norm == "ortho" else n))
        return self.loops[n % 2].fill([operands[0], factor], results, axis, results[0].dtype.char in "fF")

    def on_host(self, arrays: Sequence[NDArray[Any]], signal: Signal) -> Any:
        return getattr(np.fft, self.name)(arrays[0], *signal) if arrays[0].size else 0

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, signal: Signal) -> list[Value]:
        n, axis, norm = signal
        opposite = Signal(n, axis, OPPOSITE[norm])
        if self is rfft:
            back = irfft(_weighted(cotangent, signal, -1), params=opposite)
        elif self is irfft:
            back = _weighted(rfft(cotangent, params=opposite), signal, 1)
        else:
            back = (fft if self is ifft else ifft)(cotangent, params=opposite)
        return [_resized(back if is_complex(operands[0].dtype) else real_part(back), axis, operands[0].shape[axis])]


def _fresh_like(x: Value) -> Value:
    """Memory in the order of that of ``x``, so that a copy transposes nothing."""
    steps, size = list(x.steps), 1
    for axis in sorted(range(x.ndim - 1, -1, -1), key=lambda axis: abs(x.steps[axis]) or math.inf):
        steps[axis], size = size, size * x.shape[axis]
    return restrided(fresh((size,), x.dtype, x.device), x.shape, steps)


class Rotate(Primitive):
    """``roll`` in one pass however many axes move, given ``(axis from the right, shift)`` for each."""

    def infer(self, operands: list[Value], moves: Moves) -> Value:
        return spec(operands[0].shape, operands[0].dtype)

    def axes(self, operands: list[Value], moves: Moves) -> tuple[tuple[str, ...], str]:
        shifts = dict(moves)
        labels = "".join("*" if axis in shifts else chr(ord("a") - axis) for axis in range(min(shifts), 0))
        return (labels,), labels

    def kernel(self, operands: list[Value], moves: Moves) -> Value:
        (x,) = operands
        rolled, halves = _fresh_like(x), []
        for axis, shift in moves:
            length = x.shape[axis]
            cut = shift % length
            halves.append([(axis, cut, 0, length - cut), (axis, length - cut, cut, 0)])
        for block in itertools.product(*halves):
            shape, target, source = list(x.shape), 0, 0
            for axis, length, to, start in block:
                shape[axis], target, source = length, target + to * rolled.steps[axis], source + start * x.steps[axis]
            write_into(restrided(rolled, shape, rolled.steps, target), restrided(x, shape, x.steps, source))
        return rolled

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, moves: Moves) -> list[Value]:
        return [self(cotangent, params=tuple((axis, -shift) for axis, shift in moves))]


rotate = Rotate("roll", linear=1)
fft, ifft, irfft = (Fourier(name, name, name) for name in ("fft", "ifft", "irfft"))
rfft = Fourier("rfft", "rfft_n_even", "rfft_n_odd")
