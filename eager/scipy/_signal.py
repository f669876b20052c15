"""``scipy.signal``: recursive filters and convolutions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import signal

from eager._core.convert import hold, operand
from eager._core.dtypes import is_exact
from eager._core.value import Value, spec
from eager._core.views import flip
from eager.api.coercion import checked
from eager.numpy._registry import Unsupported
from eager.primitives import convolution
from eager.primitives.values import conjugate
from eager.scipy._host import Array, Single, alike, array, computed, floats, linear, numbers
from eager.scipy._implicit import following, implicit, may_vary
from eager.scipy._namespace import rule
from eager.transforms.control.regions import is_hidden


def along_last(x: Array, taps: Array, valid: bool = False) -> Array:
    """The full or the valid convolution of each row with one vector."""
    n, k = x.shape[-1], len(taps)
    return hold(convolution.convolve(operand(x), operand(taps), params=(k - 1, n - k + 1) if valid else (0, n + k - 1)))


def _to_length(x: Array, length: int) -> Array:
    return np.concatenate([x, np.zeros((*x.shape[:-1], length - x.shape[-1]), x.dtype)], -1)


def _coefficients(b: Any, a: Any, *others: Any) -> list[Array]:
    """Both of one length, with ``a[0] == 1``, and in one dtype with the others."""
    b, a, *rest = map(np.atleast_1d, alike(b, a, *others))
    if b.ndim != 1 or a.ndim != 1 or not (b.size and a.size):
        raise ValueError("a filter's coefficients must be two vectors that are not empty")
    lead = checked(a[0], a[0] == 0, ValueError, "a filter's a[0] must not be zero")
    return [*(_to_length(x / lead, max(len(a), len(b))) for x in (b, a)), *rest]


def _all_pole(x: Any, a: Any) -> Any:
    return signal.lfilter(np.ones(1, a.dtype), a, x)


def _filtered(b: Array, a: Array | None, x: Array, state: Array) -> tuple[Array, Array]:
    """Along the last axis. ``y`` solves ``convolve(a, y) = convolve(b, x) + state``; the rest is the next state."""
    n = x.shape[-1]
    driven = along_last(x, b) + _to_length(state, n + len(b) - 1)
    if a is None:
        return driven[..., :n], driven[..., n:]
    y, last = computed(
        lambda b, a, x, zi: signal.lfilter(b, a, x, zi=zi), [b, a, x, state], (x.shape, x.dtype), (state.shape, x.dtype)
    )
    if not may_vary(driven, a):
        return y, last

    def backward(x: Array, a: Array) -> Array:
        return _all_pole(x[..., ::-1], a.conj())[..., ::-1]

    def inverse(change: Array) -> Array:
        return linear(_all_pole, backward, change, a)

    y = implicit("lfilter", y, lambda y: (along_last(y, a) - driven)[..., :n], inverse, driven, a)
    return y, following(last, (driven - along_last(y, a))[..., n:])


@rule("signal")
def lfilter(b: Any, a: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    is_recursive = np.size(a) > 1
    b, a, x, *state = _coefficients(b, a, x, *([] if zi is None else [zi]))
    x = np.moveaxis(x, axis, -1)
    shape = (*x.shape[:-1], len(a) - 1)
    if state and (state[0].ndim != x.ndim or state[0].shape[axis] != len(a) - 1):
        raise ValueError(f"Unexpected shape for zi: found {state[0].shape} for {len(a) - 1} delays along axis {axis}")
    first = np.broadcast_to(np.moveaxis(state[0], axis, -1), shape) if state else array(np.zeros(shape, x.dtype))
    y, last = (np.moveaxis(each, -1, axis) for each in _filtered(b, a if is_recursive else None, x, first))
    return y if zi is None else (y, last)


@rule("signal")
def lfilter_zi(b: Any, a: Any) -> Array:
    b, a = _coefficients(b, a)
    return np.cumsum((b - a * (b.sum() / a.sum()))[:0:-1])[::-1]


def _sections(sos: Any) -> Array:
    sos = np.atleast_2d(floats(sos))
    if sos.ndim != 2 or sos.shape[1] != 6:
        raise ValueError("sos array must be shape (n_sections, 6)")
    return checked(sos, sos[:, 3] != 1, ValueError, "sos[:, 3] should be all ones")


@rule("signal")
def sosfilt(sos: Any, x: Any, axis: int = -1, zi: Any = None) -> Any:
    sos = _sections(sos)
    states: list[Array] = []
    if zi is not None and len(zi := array(zi)) != len(sos):
        raise ValueError(f"Invalid zi shape {zi.shape} for {len(sos)} sections")
    for k, row in enumerate(sos):
        x, *last = [lfilter(row[:3], row[3:], x, axis)] if zi is None else lfilter(row[:3], row[3:], x, axis, zi[k])
        states += last
    return x if zi is None else (x, np.stack(states))


@rule("signal")
def sosfilt_zi(sos: Any) -> Array:
    sos = _sections(sos)
    gains = np.cumprod(np.concatenate([np.ones(1, sos.dtype), sos[:-1, :3].sum(1) / sos[:-1, 3:].sum(1)]))
    return gains[:, None] * np.stack([lfilter_zi(row[:3], row[3:]) for row in sos])


def _both_ways(run: Callable[[Array], Array], x: Any, axis: int, padtype: str | None, padlen: int) -> Array:
    """``run`` filters along the last axis, from the steady state for the first sample."""
    if padtype not in ("even", "odd", "constant", None):
        raise ValueError(
            f"Unknown value '{padtype}' given to padtype. padtype must be 'even', 'odd', 'constant', or None."
        )
    x, edge = np.moveaxis(floats(x), axis, -1), 0 if padtype is None else max(padlen, 0)
    if (n := x.shape[-1]) <= edge:
        raise ValueError(f"The length of the input vector x must be greater than padlen, which is {edge}.")
    places = np.arange(-edge, n + edge)
    nearest = np.clip(places, 0, n - 1)
    ends, mirrored = x[..., nearest], x[..., 2 * nearest - places]
    padded = ends if padtype == "constant" else 2 * ends - mirrored if padtype == "odd" else mirrored
    return np.moveaxis(run(run(padded)[..., ::-1])[..., ::-1][..., edge : edge + n], -1, axis)


@rule("signal")
def filtfilt(b: Any, a: Any, x: Any, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None) -> Array:
    steady = lfilter_zi(b, a)

    def run(x: Array) -> Array:
        return lfilter(b, a, x, zi=steady * x[..., :1])[0]

    return _both_ways(run, x, axis, padtype, 3 * (len(steady) + 1) if padlen is None else padlen)


@rule("signal")
def sosfiltfilt(sos: Any, x: Any, axis: int = -1, padtype: str | None = "odd", padlen: int | None = None) -> Array:
    sos = _sections(sos)
    if padlen is None and padtype is not None:
        unused = np.minimum((sos[:, 2] == 0).sum(), (sos[:, 5] == 0).sum())
        if is_hidden(unused):
            advice = "sosfiltfilt: under vmap or jit, a filter of odd order needs padlen, which its data cannot choose"
            sos, unused = checked(sos, unused > 0, ValueError, advice), 0
        padlen = 3 * (2 * len(sos) + 1 - int(unused))
    steady = sosfilt_zi(sos)

    def run(x: Array) -> Array:
        return sosfilt(sos, x, zi=np.moveaxis(steady * x[..., :1, None], -2, 0))[0]

    return _both_ways(run, x, axis, padtype, padlen or 0)


@dataclass(frozen=True)
class _Convolution:
    shapes: tuple[tuple[int, ...], tuple[int, ...]]  # of a valid one, the first is the larger
    dtype: Any
    valid: bool
    method: str

    @property
    def ranks(self) -> tuple[int, int]:
        return (len(self.shapes[0]),) * 2

    @property
    def specs(self) -> tuple[Value]:
        return (
            spec(tuple(n - k + 1 if self.valid else n + k - 1 for n, k in zip(*self.shapes, strict=True)), self.dtype),
        )

    def compute(self, arrays: Sequence[Any]) -> list[Any]:
        is_direct = self.method == "auto" and not all(
            np.isfinite(x).all() for x in arrays
        )  # a transform would spread NaN
        return [signal.convolve(*arrays, "valid" if self.valid else "full", "direct" if is_direct else self.method)]


class _Convolve(Single):
    multilinear = True

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, call: _Convolution) -> list[Any]:
        def of(first: Value, second: Value, valid: bool) -> Value:
            shapes: Any = tuple(tuple(x.shape[-call.ranks[0] :]) for x in (first, second))
            return self(first, second, params=_Convolution(shapes, call.dtype, valid, call.method))

        a, b = (flip(conjugate(x), tuple(range(-call.ranks[0], 0))) for x in operands)
        to_a = of(cotangent, b, not call.valid) if wanted[0] else None
        return [to_a, (of(a, cotangent, True) if call.valid else of(cotangent, a, True)) if wanted[1] else None]


_convolve = _Convolve("convolve")


def convolved(a: Array, b: Array, rank: int, mode: str, method: str = "auto") -> Array:
    """Over so many last axes, of two arrays in one dtype."""
    if mode not in ("full", "same", "valid") or method not in ("auto", "direct", "fft"):
        raise ValueError("mode must be 'valid', 'same' or 'full', and method 'auto', 'direct' or 'fft'")
    if not (a.size and b.size and rank):
        raise Unsupported("an array is empty or a scalar")
    shapes: Any = (tuple(a.shape[-rank:]), tuple(b.shape[-rank:]))
    if mode == "valid" and any(n < k for n, k in zip(*shapes, strict=True)):
        if any(n > k for n, k in zip(*shapes, strict=True)):
            raise ValueError("For 'valid' mode, one must be at least as large as the other in every dimension")
        a, b, shapes = b, a, shapes[::-1]
    found = hold(_convolve(operand(a), operand(b), params=_Convolution(shapes, a.dtype, mode == "valid", method)))
    return (
        found[(..., *[slice((k - 1) // 2, (k - 1) // 2 + n) for n, k in zip(*shapes, strict=True)])]
        if mode == "same"
        else found
    )


def _pair(in1: Any, in2: Any) -> list[Array]:
    if np.ndim(in1) != np.ndim(in2):
        raise ValueError("in1 and in2 should have the same dimensionality")
    if all(is_exact(array(x).dtype) for x in (in1, in2)):
        raise Unsupported("both arrays hold integers")
    return alike(in1, in2)


@rule("signal")
def convolve(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    return convolved(*_pair(in1, in2), np.ndim(in1), mode, method)  # type: ignore[call-arg]


@rule("signal")
def correlate(in1: Any, in2: Any, mode: str = "full", method: str = "auto") -> Array:
    return convolve(in1, np.flip(array(in2)).conj(), mode, method)


@rule("signal", "fftconvolve", "oaconvolve")
def fftconvolve(in1: Any, in2: Any, mode: str = "full", axes: Any = None) -> Array:
    a, b = _pair(in1, in2)
    axes = range(a.ndim) if axes is None else normalize_axis_tuple(axes, a.ndim)
    axes = [k for k in axes if 1 not in (a.shape[k], b.shape[k])]  # the others broadcast, as in SciPy
    last = range(-len(axes), 0)
    found = (
        np.moveaxis(
            convolved(np.moveaxis(a, axes, last), np.moveaxis(b, axes, last), len(axes), mode, "fft"), last, axes
        )
        if axes
        else a * b
    )
    return (
        found[tuple(slice((m - n) // 2, (m - n) // 2 + n) for m, n in zip(found.shape, a.shape, strict=True))]
        if mode == "same"
        else found
    )


def extended(x: Array, widths: Sequence[tuple[int, int]], mode: str, fill: Any = 0) -> Array:
    """As ``np.pad`` in one of its modes, where the constant may be tracked too."""
    for axis, pair in enumerate(widths):
        if any(pair) and mode == "constant":
            sides = [
                np.broadcast_to(array(fill).astype(x.dtype), (*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in pair
            ]
            x = np.concatenate([sides[0], x, sides[1]], axis)
        elif any(pair):
            x = np.take(x, np.pad(np.arange(x.shape[axis]), pair, mode), axis)  # type: ignore[call-overload]
    return x


def _in_the_plane(
    correlates: bool, in1: Any, in2: Any, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    a, b = _pair(in1, in2)
    kind = {
        "fill": "constant",
        "pad": "constant",
        "wrap": "wrap",
        "circular": "wrap",
        "symm": "symmetric",
        "symmetric": "symmetric",
    }
    if a.ndim != 2 or boundary not in kind or mode not in ("full", "same", "valid"):
        raise ValueError(
            "the inputs must be 2-D arrays, with a mode of full, same or valid, and a boundary of fill, wrap or symm"
        )
    before = [k - 1 if mode == "full" else (k - correlates) // 2 for k in b.shape]
    widths = [(n, n if mode == "full" else k - 1 - n) for n, k in zip(before, b.shape, strict=True) if mode != "valid"]
    return convolved(extended(a, widths, kind[boundary], fillvalue), np.flip(b).conj() if correlates else b, 2, "valid")


rule("signal", "convolve2d")(partial(_in_the_plane, False))
rule("signal", "correlate2d")(partial(_in_the_plane, True))


@rule("signal")
def detrend(data: Any, axis: int = -1, type: str = "linear", bp: Any = 0) -> Array:
    projection = partial(signal.detrend, axis=axis, type=type, bp=numbers(bp))
    return linear(projection, projection, floats(data))
