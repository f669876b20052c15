"""Packing a plan's temporaries into arenas, so that those whose lives do not overlap share memory."""

from collections import defaultdict

from eager._core.replay import Rehearsal

_ALIGNMENT = 64

Place = tuple[int, int]  # an arena, and an offset in it
Arena = tuple[int, int]  # a device, and a size


def pack(rehearsal: Rehearsal, elsewhere: list[int]) -> tuple[dict[int, Place], list[Arena]]:
    """The place of each buffer that is not ``elsewhere``, and the arenas.

    The CPU has one arena. A device limits the size of a buffer, so there each place is an arena of its own.
    """
    uses = [{buffer for buffer, _ in launch[2]} - {0} for launch in rehearsal.launches]
    last = {buffer: i for i, buffers in enumerate(uses) for buffer in buffers}
    first = (
        {buffer: i for i, buffers in reversed(list(enumerate(uses))) for buffer in buffers} if rehearsal.jumps else {}
    )
    for end, label in rehearsal.jumps.items():
        # What a loop finds in a buffer, each of its trips needs.
        for buffer in set().union(*uses[label.position : end]):
            if first[buffer] < label.position and last[buffer] < end:
                last[buffer] = end
                uses[end].add(buffer)
    for buffer in elsewhere:
        last.pop(buffer, None)
    places: dict[int, Place] = {}
    room: dict[int, Arena] = {}
    free: defaultdict[Arena, list[Place]] = defaultdict(list)
    arenas: list[Arena] = []
    host = -1
    for i, buffers in enumerate(uses):
        for buffer in buffers:
            if buffer not in last or buffer in places:
                continue
            device = rehearsal.devices.get(buffer, 0)
            wanted = (device, -(-rehearsal.sizes[buffer] // _ALIGNMENT) * _ALIGNMENT)
            # A small buffer that lives long must not keep a large place from those that need it.
            fitting = [each for each in free if wanted <= each <= (device, 8 * wanted[1]) and free[each]]
            # Where buffers grow little by little, as a triangle's rows do, each would need a place of its own.
            if not (fitting or device) and any(0.9 * wanted[1] < each[1] < wanted[1] and free[each] for each in free):
                wanted = (device, wanted[1] + wanted[1] // (2 * _ALIGNMENT) * _ALIGNMENT)
            room[buffer] = min(fitting, default=wanted)
            if free[room[buffer]]:
                places[buffer] = free[room[buffer]].pop()
            elif device or host < 0:
                places[buffer], host = (len(arenas), 0), host if device else len(arenas)
                arenas.append(wanted)
            else:
                places[buffer] = (host, arenas[host][1])
                arenas[host] = (0, arenas[host][1] + wanted[1])
        for buffer in buffers:
            if last.get(buffer) == i:
                free[room[buffer]].append(places[buffer])
    return places, arenas
