"""Convolution of any rank, as three primitives that are each other's derivatives.

They are the three ways to leave one factor out of the sum of ``image * weight * response``, where

    an image is      (examples, groups, channels, *lengths)
    a weight is      (groups, outputs, channels, *sizes)
    a response is    (examples, groups, outputs, *windows)

On the CPU, float32 and halves are contractions of strided views. The rest is ``unfold`` and a matrix product.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from eager._core.convert import operand
from eager._core.dispatch import Primitive
from eager._core.dtypes import is_float, is_half
from eager._core.functions import product
from eager._core.memory import fresh, packed, restrided, write_into
from eager._core.value import Value, spec
from eager._core.views import broadcast, permute, reshape, swap
from eager._kernels.contraction import contract, surround
from eager._kernels.matmul import product_for
from eager._kernels.reduce import axes_mask, total
from eager.primitives.values import conjugate
from eager.primitives.windows import Slide, Slides, fold, unfold

_SINGLE = np.dtype(np.float32)
_LEAST_TERMS = 2048  # in a part of a weight's gradient
_MOST_PARTS, _MOST_PARTIAL = 32, 1 << 19  # and how many parts there may be, with how many elements in all

# An axis of a contraction: its length, and its steps in the packed operand, in the other one and in the result.
_Axis = tuple[int, int | None, int | None, int | None]


def _lead(x: Value, slides: Slides) -> tuple[int, ...]:
    return x.shape[: -3 - len(slides)]


def _own(x: Value, slides: Slides) -> tuple[int, ...]:
    return x.shape[-3 - len(slides) :]


def _contract(
    values: Sequence[Value], slides: Slides, axes: list[_Axis], abreast: bool, starts: Any = (0, 0, 0)
) -> None:
    """Of the packed operand, the other one and the result, whose first axis is for parts. Leading axes broadcast."""
    rank, views = values[2].ndim - 4 - len(slides), []
    for k, (x, start) in enumerate(zip(values, starts, strict=True), 1):
        lead = _lead(x, slides)
        missing = [1] * (rank - len(lead))
        shape = [*missing, *lead, *[1 if axis[k] is None else axis[0] for axis in axes]]
        views.append(
            restrided(
                x, shape, [*missing, *x.steps[: len(lead)], *[(axis[0] > 1 and axis[k]) or 0 for axis in axes]], start
            )
        )
    contract(views[0], views[1], views[2], abreast)


def _bordered(x: Value, borders: list[tuple[int, int]]) -> Value:
    if not any(map(any, borders)):
        return packed(x, _SINGLE)
    lengths = [length + sum(border) for length, border in zip(x.shape[-len(borders) :], borders, strict=True)]
    whole = fresh((*x.shape[: -len(borders)], *lengths), _SINGLE, 0)
    surround(packed(x, _SINGLE), whole, [before for before, _ in borders])
    return whole


def _windows(x: Value, slides: Slides) -> tuple[Value, Sequence[int], list[int], list[int]]:
    """The padded image; its first three steps; and the steps within a window, and between two."""
    x = _bordered(x, [(each.before, each.after) for each in slides])
    steps = x.steps[-3 - len(slides) :]
    within = [step * each.dilation for step, each in zip(steps[3:], slides, strict=True)]
    return x, steps[:3], within, [step * each.stride for step, each in zip(steps[3:], slides, strict=True)]


def _patches(x: Value, slides: Slides) -> Value:
    """For each example and group, a matrix with a column for each window."""
    rows = x.shape[-1 - len(slides)] * math.prod(each.size for each in slides)
    shape = (*x.shape[: -1 - len(slides)], rows, math.prod(each.windows for each in slides))
    is_trivial = all(each.size == each.stride == 1 and each.padded == each.length for each in slides)
    return reshape(x if is_trivial else unfold(x, params=slides), shape, None)


def _matrices(x: Value, count: int) -> Value:
    return reshape(x, (*x.shape[:-count], math.prod(x.shape[-count:])), None)


def _weights(w: Value, slides: Slides) -> Value:
    """As matrices that broadcast over the examples."""
    w = _matrices(w, 1 + len(slides))
    return reshape(w, (*w.shape[:-3], 1, *w.shape[-3:]), None)


class _Factor(Primitive):
    """A subclass gives its result's own ``shape``, ``fill`` for the CPU's kernel, and ``plainly`` for the rest."""

    multilinear = True
    labels: tuple[str, str, str]

    def shape(self, first: tuple[int, ...], second: tuple[int, ...], slides: Slides) -> tuple[int, ...]:
        raise NotImplementedError

    def fill(self, first: Value, second: Value, shape: tuple[int, ...], slides: Slides) -> Value:
        raise NotImplementedError

    def plainly(self, first: Value, second: Value, slides: Slides) -> Value:
        raise NotImplementedError

    def infer(self, operands: list[Value], slides: Slides) -> Value:
        first, second = operands
        one, other = _lead(first, slides), _lead(second, slides)
        lead = one if one == other else np.broadcast_shapes(one, other)
        shape = self.shape(_own(first, slides), _own(second, slides), slides)
        return spec((*lead, *shape), np.promote_types(first.dtype, second.dtype))

    def axes(self, operands: list[Value], slides: Slides) -> tuple[tuple[str, ...], str]:
        first, second, result = (each + "*" * len(slides) for each in self.labels)
        return (first, second), result

    def kernel(self, operands: list[Value], slides: Slides) -> Value:
        (first, second), model = operands, self.infer(operands, slides)
        suits = is_float(model.dtype) and model.dtype.itemsize <= 4 and not (first.device or second.device)
        if suits and first.size and second.size and model.ndim + len(slides) < 60:
            return packed(self.fill(first, second, model.shape, slides), model.dtype)
        first, second = (packed(each, _SINGLE) if is_half(each.dtype) else each for each in operands)
        return packed(reshape(self.plainly(first, second, slides), model.shape, None), model.dtype)


class _Convolve(_Factor):
    """The response, from an image and a weight."""

    labels = ("ngc", "goc", "ngo")

    def shape(self, x: tuple[int, ...], w: tuple[int, ...], slides: Slides) -> tuple[int, ...]:
        return (*x[:2], w[1], *[each.windows for each in slides])

    def fill(self, x: Value, w: Value, shape: tuple[int, ...], slides: Slides) -> Value:
        (x, steps, within, between), w, y = _windows(x, slides), packed(w, _SINGLE), fresh((1, *shape), _SINGLE, 0)
        own = -3 - len(slides)
        (examples, groups, outputs, *grid), (*_, channels), sizes = shape[own:], w.shape[: own + 3], w.shape[own + 3 :]
        by, at, depthwise = w.steps[own:], y.steps[own:], outputs == channels == 1
        axes: list[_Axis] = [
            (examples, 0 if depthwise else None, steps[0], at[0]),
            (groups, by[0], steps[1], at[1]),
            (outputs, by[1], None, at[2]),
            *zip(grid, itertools.repeat(None), between, at[3:]),
            (channels, by[2], steps[2], None),
            *zip(sizes, by[3:], within, itertools.repeat(None)),
        ]
        _contract((w, x, y), slides, axes, depthwise)
        return restrided(y, shape, y.steps[1:])

    def plainly(self, x: Value, w: Value, slides: Slides) -> Value:
        return product(_weights(w, slides), _patches(x, slides))

    def vjp(self, operands: list[Value], result: Any, y: Value, wanted: list[bool], slides: Slides) -> list[Any]:
        x, w = operands
        return [
            convolve_back(y, conjugate(w), params=slides) if wanted[0] else None,
            _for_weight(w, conjugate(x), y, slides) if wanted[1] else None,
        ]


class _Phase(NamedTuple):
    """The places along an image's axis that are a stride apart, and so meet the same places of the window."""

    first: int
    places: int
    tap: int  # the first of the window's places,
    taps: int  # their number,
    gap: int  # and their distance
    window: int  # the one in which the first place meets the first of those
    shift: int  # how many windows earlier it meets the next


def _phases(slide: Slide) -> Iterator[_Phase]:
    length, size, stride, dilation, before, _ = slide
    gap, shift = (each // math.gcd(stride, dilation) for each in (stride, dilation))
    for tap in range(min(gap, size)):
        first = (tap * dilation - before) % stride
        if first < length:
            window = (first + before - tap * dilation) // stride
            yield _Phase(first, len(range(first, length, stride)), tap, len(range(tap, size, gap)), gap, window, shift)


class _ConvolveBack(_Factor):
    """The image, from a response and a weight."""

    labels = ("ngo", "goc", "ngc")

    def shape(self, y: tuple[int, ...], w: tuple[int, ...], slides: Slides) -> tuple[int, ...]:
        return (*y[:2], w[2], *[each.length for each in slides])

    def fill(self, y: Value, w: Value, shape: tuple[int, ...], slides: Slides) -> Value:
        own, x, phases = -3 - len(slides), fresh((1, *shape), _SINGLE, 0), [list(_phases(each)) for each in slides]
        (examples, groups, channels), outputs = shape[own : own + 3], y.shape[own + 2]
        if any(sum(each.places for each in found) < slide.length for found, slide in zip(phases, slides, strict=True)):
            write_into(x, operand(0))
        borders = [
            (
                max([0, *[(each.taps - 1) * each.shift - each.window for each in found]]),
                max([0, *[each.window + each.places - slide.windows for each in found]]),
            )
            for found, slide in zip(phases, slides, strict=True)
        ]
        y, w, depthwise = _bordered(y, borders), packed(w, _SINGLE), outputs == channels == 1
        by, steps, at = w.steps[own:], y.steps[own:], x.steps[own:]
        for chosen in itertools.product(*phases):
            axes: list[_Axis] = [
                (examples, 0 if depthwise else None, steps[0], at[0]),
                (groups, by[0], steps[1], at[1]),
                (channels, by[2], None, at[2]),
                (outputs, by[1], steps[2], None),
            ]
            starts = [0, 0, 0]
            for k, (phase, slide, (before, _)) in enumerate(zip(chosen, slides, borders, strict=True), 3):
                axes.append((phase.places, None, steps[k], at[k] * slide.stride))
                axes.append((phase.taps, by[k] * phase.gap, -steps[k] * phase.shift, None))
                offsets = (phase.tap * by[k], (phase.window + before) * steps[k], phase.first * at[k])
                starts = [start + offset for start, offset in zip(starts, offsets, strict=True)]
            _contract((w, y, x), slides, axes, depthwise, starts)
        return restrided(x, shape, x.steps[1:])

    def plainly(self, y: Value, w: Value, slides: Slides) -> Value:
        patches = product(swap(_weights(w, slides), -1, -2), _matrices(y, len(slides)))
        shape = (*patches.shape[:-2], *w.shape[-1 - len(slides) :], *y.shape[-len(slides) :])
        return fold(reshape(patches, shape, None), params=slides)

    def vjp(self, operands: list[Value], result: Any, x: Value, wanted: list[bool], slides: Slides) -> list[Any]:
        y, w = operands
        return [
            convolve(x, conjugate(w), params=slides) if wanted[0] else None,
            _for_weight(w, x, conjugate(y), slides) if wanted[1] else None,
        ]


class _Correlate(_Factor):
    """The weight, from an image and a response."""

    labels = ("ngc", "ngo", "goc")

    def shape(self, x: tuple[int, ...], y: tuple[int, ...], slides: Slides) -> tuple[int, ...]:
        return (x[1], y[2], x[2], *[each.size for each in slides])

    def fill(self, x: Value, y: Value, shape: tuple[int, ...], slides: Slides) -> Value:
        (x, steps, within, between), y, own = _windows(x, slides), packed(y, _SINGLE), -3 - len(slides)
        (groups, outputs, channels, *sizes), examples, grid = shape[own:], x.shape[own], y.shape[own + 3 :]
        depthwise, size = outputs == channels == 1, math.prod(shape)
        # The sum is long and its result small, so it is found in parts: for threads, and for accuracy.
        parts = min(examples * math.prod(grid) // _LEAST_TERMS, _MOST_PARTS, _MOST_PARTIAL // size)
        w = fresh((examples if depthwise else max(parts, 1), *shape), _SINGLE, 0)
        by, at = y.steps[own:], w.steps[own:]
        axes: list[_Axis] = [
            (examples, by[0], steps[0], size if depthwise else None),
            (groups, by[1], steps[1], at[0]),
            (outputs, by[2], None, at[1]),
            (channels, None, steps[2], at[2]),
            *zip(sizes, itertools.repeat(None), within, at[3:]),
            *zip(grid, by[3:], between, itertools.repeat(None)),
        ]
        _contract((y, x, restrided(w, (1, *shape), w.steps) if depthwise else w), slides, axes, depthwise)
        if w.shape[0] == 1:
            return restrided(w, shape, w.steps[1:])
        return total.compute(w, params=(axes_mask(self.name, 0, w.ndim), False, _SINGLE))

    def plainly(self, x: Value, y: Value, slides: Slides) -> Value:
        lead = np.broadcast_shapes(_lead(x, slides), _lead(y, slides))
        first, second = _matrices(y, len(slides)), swap(_patches(x, slides), -1, -2)
        first, second = (broadcast(each, (*lead, *each.shape[-4:])) for each in (first, second))
        model = spec((*lead, 1, *first.shape[-3:-1], second.shape[-1]), first.dtype)
        found = product_for(model, first, second)
        return total(found, params=(axes_mask(self.name, -4, found.ndim), False, found.dtype))

    def vjp(self, operands: list[Value], result: Any, w: Value, wanted: list[bool], slides: Slides) -> list[Any]:
        x, y = operands
        return [
            convolve_back(conjugate(y), w, params=slides) if wanted[0] else None,
            convolve(conjugate(x), w, params=slides) if wanted[1] else None,
        ]


def _for_weight(w: Value, x: Value, y: Value, slides: Slides) -> Value:
    """The cotangent of ``w``. Where it was broadcast, as under ``vmap``, the leading axes join the examples."""
    lead, own = np.broadcast_shapes(_lead(x, slides), _lead(y, slides)), _lead(w, slides)
    own = (1,) * (len(lead) - len(own)) + own
    if lead == own:
        return correlate(x, y, params=slides)
    kept = [i for i, length in enumerate(own) if length != 1]
    order = [*kept, *[i for i in range(len(lead) + 3 + len(slides)) if i not in kept]]
    examples = math.prod(length for i, length in enumerate(lead) if i not in kept) * _own(x, slides)[0]

    def joined(each: Value) -> Value:
        shape = _own(each, slides)
        return reshape(
            permute(broadcast(each, (*lead, *shape)), order), (*[lead[i] for i in kept], examples, *shape[1:]), None
        )

    return reshape(correlate(joined(x), joined(y), params=slides), w.shape, None)


convolve, convolve_back, correlate = _Convolve("conv"), _ConvolveBack("conv_transpose"), _Correlate("conv_weight_grad")
