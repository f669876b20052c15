"""Packing a plan's temporaries into one arena, so that those whose lives do not overlap share memory."""

from collections import defaultdict

from eager._core.replay import Rehearsal

_ALIGNMENT = 64


def pack(rehearsal: Rehearsal, elsewhere: list[int]) -> tuple[dict[int, int], int]:
    """The offset of each buffer that is not ``elsewhere``, and the size of the arena."""
    uses = [{buffer for buffer, _ in launch[2]} - {0} for launch in rehearsal.launches]
    last = {buffer: i for i, buffers in enumerate(uses) for buffer in buffers}
    for buffer in elsewhere:
        last.pop(buffer, None)
    offsets: dict[int, int] = {}
    room: dict[int, int] = {}
    free: defaultdict[int, list[int]] = defaultdict(list)  # offsets by size
    end = 0
    for i, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer in last and buffer not in offsets:
                wanted = -(-rehearsal.sizes[buffer] // _ALIGNMENT) * _ALIGNMENT
                size = room[buffer] = min((size for size in free if size >= wanted and free[size]), default=wanted)
                if free[size]:
                    offsets[buffer] = free[size].pop()
                else:
                    offsets[buffer], end = end, end + size
        for buffer in buffers:
            if last.get(buffer) == i:
                free[room[buffer]].append(offsets[buffer])
    return offsets, end + _ALIGNMENT if offsets else 0
