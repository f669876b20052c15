"""The convolution of two sequences, which lie along the last axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.dtypes import is_half
from eager._core.value import Value, spec
from eager._core.views import flip
from eager.primitives.hosted import Hosted
from eager.primitives.values import conjugate

# Where the result starts in the full convolution, and its length. It includes every complete overlap.
Span = tuple[int, int]


def _convolved(a: NDArray[Any], b: NDArray[Any], span: Span) -> NDArray[Any]:
    (start, length), n, m = span, len(a), len(b)
    if length == n - m + 1:
        return np.convolve(a, b, "valid")
    if 2 * length >= n:
        return np.convolve(a, b, "full")[start : start + length]
    return np.convolve(np.pad(a, (m - 1 - start, start + length - n)), b, "valid")


class Convolve(Hosted):
    """Its operands have one dtype."""

    multilinear = True

    def infer(self, operands: list[Value], span: Span) -> Value:
        a, b = operands
        batch = () if a.ndim == b.ndim == 1 else np.broadcast_shapes(a.shape[:-1], b.shape[:-1])
        return spec((*batch, span[1]), a.dtype)

    def axes(self, operands: list[Value], span: Span) -> tuple[tuple[str, ...], str]:
        return ("*", "*"), "*"

    def on_host(self, arrays: Sequence[NDArray[Any]], span: Span) -> Any:
        b, a = sorted(arrays, key=lambda x: x.shape[-1])
        if a.ndim == b.ndim == 1:
            return _convolved(a, b, span)
        batch, (start, length), taps = np.broadcast_shapes(a.shape[:-1], b.shape[:-1]), span, b.shape[-1]
        found = np.zeros((*batch, length), a.dtype)
        # Many short rows are quicker tap by tap than row by row.
        if taps * length < 2048 and taps * length < found.size and not is_half(a.dtype):
            for tap in range(taps):
                low, high = max(tap - start, 0), min(a.shape[-1] + tap - start, length)
                found[..., low:high] += a[..., low + start - tap : high + start - tap] * b[..., tap, None]
            return found
        a, b = (np.broadcast_to(x, (*batch, x.shape[-1])) for x in (a, b))
        for index in np.ndindex(batch):
            found[index] = _convolved(a[index], b[index], span)
        return found

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], span: Span) -> list[Any]:
        def transposed(own: Value, other: Value) -> Value:
            backwards = flip(conjugate(other), -1)
            return self(cotangent, backwards, params=(other.shape[-1] - 1 - span[0], own.shape[-1]))

        a, b = operands
        return [transposed(a, b) if wanted[0] else None, transposed(b, a) if wanted[1] else None]


convolve = Convolve("convolve")
