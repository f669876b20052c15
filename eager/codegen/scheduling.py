"""Once a nest is whole: where it looks for Ctrl-C, which examples share vectors, and where buffers lie."""

from typing import Any

from eager.codegen.nests import (
    Buffer,
    For,
    If,
    Leave,
    Load,
    Record,
    Run,
    Scope,
    Store,
    bodies,
    buffers_of,
    everything,
    work_of,
)

MOMENT = 2**28  # operations that may run to their end unwatched
BETWEEN_POLLS = 2**22
LOCAL_BYTES = 512  # a buffer up to this size is a variable of its function, and may live in registers
_MOST_RESERVED = 2**20  # bytes of the stacks, for trips that may not be made
_ALIGNMENT = 64
_MOST_ABREAST = 16
_FEW_STATEMENTS = 100  # with more, there are not registers enough for so many


def add_polls(body: list[Any], most: int = BETWEEN_POLLS) -> int:
    """Mark the loops with more work than the ``most``. It gives the work that is left outside them."""
    total = 0
    for each in body:
        if type(each) is For and work_of([each]) > most:
            each.polls = min(add_polls(each.body, most) + 1, BETWEEN_POLLS)
        elif type(each) is not For and type(each) is not Record and bodies(each):
            total += max(add_polls(inner, most) for inner in bodies(each))
        else:
            total += work_of([each])
    return total


def obstacle_to_lanes(loop: For) -> str | None:
    """Why the examples of a loop cannot share vectors, if so."""

    def always(body: list[Any]) -> list[Any]:
        return [y for x in body if type(x) is not If for y in (x, *always(getattr(x, "body", [])))]

    def is_seldom(statement: If) -> bool:
        return statement.fails or all(x.fallible for side in bodies(statement) for x in always(side) if type(x) is Run)

    inside = list(everything(loop.body))
    if loop.trips < _MOST_ABREAST:
        return "they are few"
    if any(type(x) is Record for x in inside):
        return "each has stacks of its own"
    if any(type(x) is Run for x in always(loop.body)) or not all(is_seldom(x) for x in inside if type(x) is If):
        return "they call a kernel"
    if any(x.is_scratch and x.born > loop.born and x.nbytes > LOCAL_BYTES for each in inside for x in buffers_of(each)):
        return "they have large arrays"
    moves = [x for x in inside if type(x) in (Load, Store) and not (x.buffer.is_scratch and x.buffer.born > loop.born)]
    if any(type(x) is Store and any(y.stop is None for y, _ in x.address.terms) for x in moves):
        return "they write their arrays at places that the data choose"
    if any(type(x) is For and (x.abreast or (x.width > 1 and x.trips > _MOST_ABREAST)) for x in inside):
        return "each fills the vectors by itself"
    return None


def set_abreast(loop: For) -> None:
    if not obstacle_to_lanes(loop):
        loop.abreast = _MOST_ABREAST // (1 + (len(list(everything(loop.body))) > _FEW_STATEMENTS))


def room_for_trips(loop: For) -> int:
    """The bytes that a loop pushes, if that is not much and nothing else in it can use the stacks. Otherwise 0."""
    records = [x for x in loop.body if type(x) is Record and x.pushes]
    if not records or loop.polls or loop.width > 1:
        return 0
    inside = list(everything([x for x in loop.body if not (type(x) is If and x.fails)]))
    if sum(type(x) is Record and x.pushes for x in inside) > len(records):
        return 0
    if any(type(x) in (Run, Scope, Leave) or (type(x) is For and (x.polls or x.abreast or x.parallel)) for x in inside):
        return 0
    nbytes = loop.trips * sum(each.buffer.nbytes for each in records)
    return nbytes if nbytes <= (_MOST_RESERVED if loop.stop.terms else 2**40) else 0


def may_fail(body: list[Any]) -> bool:
    return any(
        (type(x) is Run and x.fallible) or (type(x) is For and x.polls) or (type(x) is Record and x.pushes)
        for x in everything(body)
    )


def arena_for(body: list[Any], born: int = -1) -> tuple[dict[Buffer, int], int]:
    """The offsets of the large scratch buffers that one thread has for these statements, and their bytes in all."""
    lives: dict[Buffer, list[int]] = {}
    clock = 0

    def visit(statements: list[Any], newest: float) -> set[Buffer]:
        nonlocal clock
        used: set[Buffer] = set()
        for each in statements:
            clock = start = clock + 1
            own = {x for x in buffers_of(each) if x.is_scratch and x.nbytes > LOCAL_BYTES and born < x.born < newest}
            for inner in bodies(each):
                own |= visit(inner, min(newest, each.born) if type(each) is For and each.parallel else newest)
            for buffer in own:
                # What is older than a loop must last through all of its trips.
                if not bodies(each) or (type(each) is For and buffer.born < each.born):
                    life = lives.setdefault(buffer, [start, clock])
                    life[:] = min(life[0], start), max(life[1], clock)
            used |= own
        return used

    visit(body, float("inf"))
    offsets: dict[Buffer, int] = {}
    taken: list[tuple[int, int, int]] = []  # a start, an end, and when it is free again
    nbytes = 0
    for buffer, (first, last) in sorted(lives.items(), key=lambda item: (item[1][0], item[0].born)):
        taken = sorted(x for x in taken if x[2] >= first)
        size, offset = -(-buffer.nbytes // _ALIGNMENT) * _ALIGNMENT + _ALIGNMENT, 0
        for start, end, _ in taken:
            if start - offset >= size:
                break
            offset = end
        offsets[buffer], nbytes = offset, max(nbytes, offset + size)
        taken.append((offset, offset + size, last))
    return offsets, nbytes
