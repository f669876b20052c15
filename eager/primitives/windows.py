"""Sliding windows over the last axes, from which convolution and pooling are made. Each has its transpose."""

import itertools
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from eager._core.convert import operand
from eager._core.device import backend
from eager._core.dispatch import Primitive
from eager._core.dtypes import is_half
from eager._core.memory import fresh, packed, resident, restrided, write_into
from eager._core.value import Value, spec
from eager._kernels import pooling
from eager._kernels.assign import add_into
from eager.primitives.values import repeated_to


class Slide(NamedTuple):
    """The windows along one axis."""

    length: int
    size: int
    stride: int
    dilation: int
    before: int  # padding
    after: int

    @property
    def padded(self) -> int:
        return self.before + self.length + self.after

    @property
    def windows(self) -> int:
        return (self.padded - self.dilation * (self.size - 1) - 1) // self.stride + 1


Slides = tuple[Slide, ...]  # one for each of the last axes
Labels = tuple[tuple[str, ...], str]


def _plane(slides: Slides) -> tuple[int, ...]:
    return tuple(each.length for each in slides)


def _grid(slides: Slides) -> tuple[int, ...]:
    return tuple(each.windows for each in slides)


def _patches(slides: Slides) -> tuple[int, ...]:
    return (*[each.size for each in slides], *_grid(slides))


def _offset(places: Iterable[int], steps: Iterable[int]) -> int:
    return sum(place * step for place, step in zip(places, steps, strict=True))


def _bordered(lead: tuple[int, ...], slides: Slides, model: Value) -> tuple[Value, Value]:
    """Zeros with room for the padding, and the part of them inside it."""
    whole = fresh((*lead, *[each.padded for each in slides]), model.dtype, model.device)
    write_into(whole, operand(0))
    start = _offset([each.before for each in slides], whole.steps[len(lead) :])
    return whole, restrided(whole, (*lead, *_plane(slides)), whole.steps, start)


def _windows_of(whole: Value, slides: Slides) -> Value:
    """A view in which elements repeat, so it must not leave the kernel."""
    rank = len(slides)
    lead, steps = whole.steps[:-rank], whole.steps[-rank:]
    within = [step * each.dilation for step, each in zip(steps, slides, strict=True)]
    between = [step * each.stride for step, each in zip(steps, slides, strict=True)]
    return restrided(whole, (*whole.shape[:-rank], *_patches(slides)), (*lead, *within, *between))


class Unfold(Primitive):
    """From ``(height, width)`` to ``(window height, window width, rows of windows, columns of windows)``.

    With one slide, or with three, it does the same for as many axes.
    """

    def infer(self, operands: list[Value], slides: Slides) -> Value:
        return spec((*operands[0].shape[: -len(slides)], *_patches(slides)), operands[0].dtype)

    def axes(self, operands: list[Value], slides: Slides) -> Labels:
        return ("*" * len(slides),), "**" * len(slides)

    def kernel(self, operands: list[Value], slides: Slides) -> Value:
        (whole,) = (x,) = operands
        lead = x.shape[: -len(slides)]
        if any(each.before or each.after for each in slides):
            whole, inside = _bordered(lead, slides, x)
            write_into(inside, x)
        out = fresh((*lead, *_patches(slides)), x.dtype, x.device)
        write_into(out, _windows_of(whole, slides))
        return out

    def vjp(
        self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], slides: Slides
    ) -> list[Value]:
        return [fold(cotangent, params=slides)]


class Fold(Primitive):
    """The transpose of ``unfold``: windows are added up where they overlap."""

    def infer(self, operands: list[Value], slides: Slides) -> Value:
        return spec((*operands[0].shape[: -2 * len(slides)], *_plane(slides)), operands[0].dtype)

    def axes(self, operands: list[Value], slides: Slides) -> Labels:
        return ("**" * len(slides),), "*" * len(slides)

    def kernel(self, operands: list[Value], slides: Slides) -> Value:
        (patches,) = operands
        if is_half(patches.dtype):  # the sums are rounded once
            return packed(self.kernel([packed(patches, np.float32)], slides), patches.dtype)
        lead = patches.shape[: -2 * len(slides)]
        whole, inside = _bordered(lead, slides, patches)
        windows = _windows_of(whole, slides)
        # Places in a window that are less than a stride apart never meet, so they can be added at once.
        counts = [each.stride if each.dilation == 1 else 1 for each in slides]
        for corner in itertools.product(*[range(0, each.size, n) for each, n in zip(slides, counts, strict=True)]):
            sizes = [min(n, each.size - start) for each, n, start in zip(slides, counts, corner, strict=True)]
            shape = (*lead, *sizes, *_grid(slides))
            target, source = (
                restrided(x, shape, x.steps, _offset(corner, x.steps[len(lead) : -len(slides)]))
                for x in (windows, patches)
            )
            add_into(target, source)
        return packed(inside, inside.dtype)

    def vjp(
        self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], slides: Slides
    ) -> list[Value]:
        return [unfold(cotangent, params=slides)]


class AtMaxima(Primitive):
    """Moves its first operand from the place of each window's first maximum of the second to the window, or back.

    It takes two slides.
    """

    spreads: bool

    def infer(self, operands: list[Value], slides: Slides) -> Value:
        moved, keys = operands
        lead = (
            keys.shape[:-2]
            if moved.shape[:-2] == keys.shape[:-2]
            else np.broadcast_shapes(*[x.shape[:-2] for x in operands])
        )
        return spec((*lead, *(_plane if self.spreads else _grid)(slides)), keys.dtype)

    def axes(self, operands: list[Value], slides: Slides) -> Labels:
        return ("**", "**"), "**"

    def kernel(self, operands: list[Value], slides: Slides) -> Value:
        model, device = self.infer(operands, slides), max(x.device for x in operands)
        wide = np.promote_types(model.dtype, np.float32)

        def prepared(x: Value) -> Value:
            return repeated_to(resident(x, device), (*model.shape[:-2], *x.shape[-2:]), wide)

        keys, out = prepared(operands[1]), fresh(model.shape, wide, device)
        moved = keys if operands[0] is operands[1] else prepared(operands[0])
        down, across = ((each.length, each.windows, each.size, each.stride, each.before) for each in slides)
        if out.size:
            (backend(device).pool if device else pooling.pool)(self.spreads, moved, keys, out, down, across)
        return packed(out, model.dtype)

    def vjp(
        self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], slides: Slides
    ) -> list[Value | None]:
        transpose = pick_maxima if self.spreads else spread_to_maxima
        return [transpose(cotangent, operands[1], params=slides) if wanted[0] else None, None]


unfold, fold = Unfold("unfold", linear=1), Fold("fold", linear=1)
pick_maxima, spread_to_maxima = AtMaxima("max_pool2d", linear=1), AtMaxima("max_pool2d_grad", linear=1)
pick_maxima.spreads, spread_to_maxima.spreads = False, True
