"""What is decided once a nest is whole: where it looks for Ctrl-C, and where its scratch buffers lie."""

from typing import Any

from eager.ir.codegen.nests import Buffer, For, Record, Run, bodies, buffers_of, everything, work_of

MOMENT = 2**28  # operations that may run to their end unwatched
BETWEEN_POLLS = 2**22
LOCAL_BYTES = 512  # a buffer up to this size is a variable of its function, and may live in registers
_ALIGNMENT = 64


def add_polls(body: list[Any]) -> int:
    """Mark the loops that are long. It gives the work that is left outside them."""
    total = 0
    for each in body:
        if type(each) is For and work_of([each]) > BETWEEN_POLLS:
            each.polls = min(add_polls(each.body) + 1, BETWEEN_POLLS)
        elif type(each) is not For and type(each) is not Record and bodies(each):
            total += max(map(add_polls, bodies(each)))
        else:
            total += work_of([each])
    return total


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
