"""Turning runs of a Block's nodes into calls, and telling which nodes touch only a little of a large array."""

from collections.abc import Callable, Iterable
from itertools import groupby

from eager._kernels.assign import viewing
from eager._kernels.index import gather
from eager.ir.block import SEVERAL, Block, Node, Program

_LARGE = 1024  # elements
_SMALL_SHARE = 8


class Regrouping:
    """Builds a Block from another's nodes, and from programs that take the place of some. Slots are the old Block's."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.nodes: list[Node] = []
        self.numbers: dict[int, int] = {}

    def _renumbered(self, slots: Iterable[int]) -> tuple[int, ...]:
        return tuple(self.numbers.get(slot, slot) for slot in slots)

    def keep(self, slots: Iterable[int]) -> None:
        for i in slots:
            primitive, params, operands, kind, fallible = self.block.nodes[i]
            self.numbers[i] = len(self.nodes)
            self.nodes.append((primitive, params, self._renumbered(operands), kind, fallible))

    def replace(self, program: Program, read: Iterable[int], made: Iterable[int]) -> None:
        whole = len(self.nodes)
        self.nodes.append((program, None, self._renumbered(read), SEVERAL, program.fallible))
        for index, i in enumerate(made):
            self.numbers[i] = len(self.nodes)
            self.nodes.append((None, index, (whole,), self.block.type_at(i), False))

    def finished(self) -> Block:
        return Block(self.block.inputs, self.block.constants, self.nodes, list(self._renumbered(self.block.results)))


def outlined(block: Block, apart: set[int], call: Callable[[Block], Program]) -> Block:
    """The same Block, in which each run of nodes between those ``apart`` is one call."""
    apart = apart | {i for i, node in enumerate(block.nodes) if node[0] is None and node[2][0] in apart}
    last_use = {slot: i for i, node in enumerate(block.nodes) for slot in node[2]}
    last_use |= dict.fromkeys(block.results, len(block.nodes))
    regrouped = Regrouping(block)
    for stays, group in groupby(range(len(block.nodes)), apart.__contains__):
        slots = list(group)
        if stays:
            regrouped.keep(slots)
            continue
        read = {slot: None for i in slots for slot in block.nodes[i][2] if -len(block.inputs) <= slot < slots[0]}
        made = [i for i in slots if last_use.get(i, -1) > slots[-1]]
        regrouped.replace(call(block.part(list(read), slots, made)), read, made)
    return regrouped.finished()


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
