"""Turning runs of a Block's nodes into calls, and telling which nodes touch only a little of a large array."""

from collections.abc import Callable
from itertools import groupby

from eager._kernels.assign import viewing
from eager._kernels.index import gather
from eager.ir.block import SEVERAL, Block, Node, Program

_LARGE = 1024  # elements
_SMALL_SHARE = 8


def outlined(block: Block, apart: set[int], call: Callable[[Block], Program]) -> Block:
    """The same Block, in which each run of nodes between those ``apart`` is one call."""
    apart = apart | {i for i, node in enumerate(block.nodes) if node[0] is None and node[2][0] in apart}
    last_use = {slot: i for i, node in enumerate(block.nodes) for slot in node[2]}
    last_use |= dict.fromkeys(block.results, len(block.nodes))
    nodes: list[Node] = []
    numbers: dict[int, int] = {}
    for stays, group in groupby(range(len(block.nodes)), apart.__contains__):
        slots = list(group)
        if stays:
            for i in slots:
                primitive, params, operands, kind, fallible = block.nodes[i]
                numbers[i] = len(nodes)
                nodes.append((primitive, params, tuple(numbers.get(x, x) for x in operands), kind, fallible))
            continue
        read = {slot: None for i in slots for slot in block.nodes[i][2] if -len(block.inputs) <= slot < slots[0]}
        made = [i for i in slots if last_use.get(i, -1) > slots[-1]]
        program, whole = call(block.part(list(read), slots, made)), len(nodes)
        nodes.append((program, None, tuple(numbers.get(x, x) for x in read), SEVERAL, program.fallible))
        for index, i in enumerate(made):
            numbers[i] = len(nodes)
            nodes.append((None, index, (whole,), block.type_at(i), False))
    return Block(block.inputs, block.constants, nodes, [numbers.get(slot, slot) for slot in block.results])


def piecemeal(block: Block) -> set[int]:
    """The nodes that read or write a small part of a large input, or of what writes have made of one.

    Whatever kept or copied that input for them would cost far more than they do.
    """
    large = {~k for k, each in enumerate(block.inputs) if each.size > _LARGE}
    found = set()
    for i, (primitive, params, operands, kind, _) in enumerate(block.nodes if large else ()):
        if primitive is None:
            if operands[0] in found and params in block.nodes[operands[0]][0].bases:
                large.add(i)
        elif isinstance(primitive, Program):
            if large.intersection(operands) and any(map(piecemeal, primitive.blocks)):
                found.add(i)
        elif operands[0] in large and (primitive.writes or primitive is viewing or primitive is gather):
            touched = block.type_at(operands[1]) if primitive.writes else kind
            if touched.size * _SMALL_SHARE <= block.type_at(operands[0]).size:
                found.add(i)
            if primitive.writes or (primitive is viewing and i not in found):
                large.add(i)
    return found
