"""What a view's path becomes on one block of its source. A path names lengths, so each rank needs its own."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from eager._core.path import Path, make_path
from eager.distributed.layout import Shape

Range = tuple[int, int]


class Parts(NamedTuple):
    source: Shape
    flat: bool
    start: tuple[int, ...]
    axes: tuple[tuple[int, int, int], ...]  # each axis of the view: its length, its source axis and its step

    @staticmethod
    def of(path: Path) -> "Parts":
        return Parts(*path.parts())

    def path(self) -> Path:
        return make_path(*self)

    def restricted(self, j: int, block: Range, k: int | None, part: Range) -> "Parts | None":
        """The path from ``block`` of source axis ``j`` to ``part`` of view axis ``k``, if that is enough."""
        source = (*self.source[:j], block[1] - block[0], *self.source[j + 1 :])
        start, axes = list(self.start), list(self.axes)
        if k is not None:
            _, along, step = axes[k]
            axes[k] = (part[1] - part[0], along, step)
            if along >= 0:
                start[along] += part[0] * step
        if any(length == 0 for length, _, _ in axes):
            return Parts(source, False, (0,) * len(source), tuple((length, -1, 0) for length, _, _ in axes))
        # In a flat path, steps that are whole multiples of the axis's span move along the axes before it.
        own, stride = (0, math.prod(self.source[j + 1 :])) if self.flat else (j, 1)
        span, new_span = self.source[j] * stride, source[j] * stride
        outer, inner = divmod(start[own], span)
        low = high = inner
        for i, (length, along, step) in enumerate(axes):
            if along == own and length > 1:
                if step % span:
                    low, high = low + min((length - 1) * step, 0), high + max((length - 1) * step, 0)
                else:
                    axes[i] = (length, along, step // span * new_span)
        if low < block[0] * stride or high >= block[1] * stride:
            return None
        start[own] = outer * new_span + inner - block[0] * stride
        return Parts(source, self.flat, tuple(start), tuple(axes))

    def follower(self, j: int, blocks: Iterable[tuple[Range, list[Range]]], taken: Iterable[int]) -> int | None:
        """A view axis that can be cut as source axis ``j`` is. Each block comes with that rank's part of each axis."""
        blocks, taken = list(blocks), set(taken)
        if any(length == 0 for length, _, _ in self.axes):
            return None
        for k in range(len(self.axes)):
            if k not in taken and all(self.restricted(j, block, k, parts[k]) for block, parts in blocks):
                return k
        return None

    def movers(self, j: int) -> list[int]:
        """The view's axes that move along source axis ``j``."""
        return [k for k, (length, along, step) in enumerate(self.axes) if along == j and length > 1 and step]

    def overlap(self, j: int, block: Range) -> tuple[int | None, Range]:
        """The one view axis that moves along ``j``, if any, and its part that lies in a block. The path is not flat."""
        k = next(iter(self.movers(j)), None)
        length, _, step = (1, j, 1) if k is None else self.axes[k]
        ends = (block[0] - self.start[j], block[1] - 1 - self.start[j])[:: 1 if step > 0 else -1]
        first = min(max(-(-ends[0] // step), 0), length)
        return k, (first, min(max(ends[1] // step + 1, first), length))
