"""Fetching the rows that a rank needs of an axis and does not hold, and no others."""

from functools import partial
from typing import NamedTuple

from eager._core.functions import join
from eager._core.value import Value, spec
from eager._core.views import narrow
from eager.distributed.collectives import Message
from eager.distributed.job import collectives
from eager.distributed.layout import Grid, Place
from eager.distributed.paths import Range
from eager.distributed.recording import collective


class Halo(NamedTuple):
    """The range of an operand's axis that each rank along a mesh axis has, and the range that it wants."""

    operand: int
    mesh_axis: int
    axis: int  # counted from the right
    held: tuple[Range, ...]
    wanted: tuple[Range, ...]

    def passed(self, giver: int, taker: int) -> Range | None:
        """What one rank has for another, counted from the start of the giver's piece."""
        (start, stop), (first, last) = self.held[giver], self.wanted[taker]
        low, high = max(start, first), min(stop, last)
        return (low - start, high - start) if low < high else None


def _resized(piece: Value, axis: int, part: Range) -> Value:
    return spec((*piece.shape[:axis], part[1] - part[0], *piece.shape[axis:][1:]), piece.dtype, piece.device)


def fetched(grid: Grid, halo: Halo, pieces: list[Value]) -> list[Value]:
    """For each rank that this process plays, its wanted range in place of its piece."""
    i, axis, held = halo.mesh_axis, halo.axis, dict(zip(grid.local, pieces, strict=True))
    count = range(grid.shape[i])
    parts: dict[Place, dict[int, Value]] = {place: {} for place in held}
    outgoing: list[Value] = []
    sends: list[tuple[int, int]] = []
    receives: list[Message] = []
    slots: list[tuple[Place, int]] = []
    for place, piece in held.items():
        for position, other in enumerate(grid.group(place, [i])):
            if part := halo.passed(place[i], position):
                if other == place:
                    parts[place][position] = narrow(piece, axis, *part)
                else:
                    outgoing.append(narrow(piece, axis, *part))
                    sends.append((grid.ranks[place], grid.ranks[other]))
            if other != place and (part := halo.passed(position, place[i])):
                receives.append(Message(grid.ranks[other], grid.ranks[place], _resized(piece, axis, part)))
                slots.append((place, position))
    if any(halo.passed(giver, taker) for giver in count for taker in count if giver != taker):
        purpose = f"a halo along axis {axis}, number {hash(halo) % 10**8}"
        send = partial(_send, purpose, sends, receives)
        arrived = collective("halo", send, outgoing, lambda: [each.value for each in receives])
        for (place, position), value in zip(slots, arrived, strict=True):
            parts[place][position] = value
    runs = [[own[k] for k in sorted(own)] or [narrow(held[place], axis, 0, 0)] for place, own in parts.items()]
    return [run[0] if len(run) == 1 else join(run, axis, False) for run in runs]


def _send(purpose: str, sends: list[tuple[int, int]], receives: list[Message], values: list[Value]) -> list[Value]:
    return collectives.deliver([Message(*pair, x) for pair, x in zip(sends, values, strict=True)], receives, purpose)
