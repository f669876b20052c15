"""Loops that swap buffers. A carry has one place in memory, so a swap would copy both arrays at each trip.

The arrays stay where they are instead, and the trips take turns among copies of the body that name them differently.
"""

from functools import partial
from typing import Any

from eager._core.value import Value
from eager._kernels.pointwise import keep_weak
from eager.ir.block import Block
from eager.ir.interpreter import bind
from eager.ir.programs import Cond, While
from eager.ir.tracing import derive
from eager.primitives.elementwise import remainder

_WORTH_IT = 64  # elements
_MOST_TURNS = 6


def _turns(body: Block, carried: int) -> list[list[int]]:
    """For each trip until they repeat, the place of each carry."""
    own = list(range(carried))
    sources = {i: k - 1 for i, k in body.bases.items() if i < carried and 0 < k <= carried}
    sources = {i: k for i, k in sources.items() if body.types[i].size > _WORTH_IT}
    while len(circling := {i: k for i, k in sources.items() if k in sources and i in sources.values()}) < len(sources):
        sources = circling
    turns = [own]
    while (following := [turns[-1][sources.get(i, i)] for i in own]) != own:
        if len(turns) == _MOST_TURNS:
            return [own]
        turns.append(following)
    return turns


def _placed(body: Block, before: list[int], after: list[int]) -> Block:
    """The body for carries that are in these places before and after it."""
    count = len(before)
    block = body.taking([0, *(before.index(place) + 1 for place in range(count)), *range(count + 1, len(body.inputs))])
    results = [block.results[after.index(place)] for place in range(count)] + block.results[count:]
    return Block(block.inputs, block.constants, block.nodes, results)


def _in_turn(blocks: list[Block], number: Value, operands: list[Value]) -> list[Value]:
    return bind(Cond(blocks), [remainder.primitive(number, len(blocks), params=keep_weak), *operands])


def bind_loop(body: Block, carried: int, operands: list[Any]) -> list[Value]:
    """What ``bind`` gives for a ``While`` of this body."""
    if len(turns := _turns(body, carried)) == 1:
        return bind(While(body, carried), operands)
    bodies = list(map(partial(_placed, body), turns, [*turns[1:], turns[0]]))
    *found, trips = bind(While(derive(body.inputs, lambda xs: _in_turn(bodies, xs[0], xs)), carried), operands)
    moved = [i for i, place in enumerate(turns[1]) if place != i]
    types = [body.types[i] for i in moved]
    ends = [Block(types, [], [], [~moved.index(turn[i]) for i in moved]) for turn in turns]
    for i, value in zip(moved, _in_turn(ends, trips, [found[i] for i in moved]), strict=True):
        found[i] = value
    return [*found, trips]
