"""A Block's nodes, rearranged so that its cut into Natives leaves less to do."""

from collections.abc import Callable, Iterable
from typing import Any

from eager._kernels.assign import viewing
from eager._kernels.pointwise import Pointwise
from eager.ir.block import Block, Node
from eager.ir.dataflow import key_of, may_be_merged

_SMALL_SHARE = 8  # an outer product's factors are so many times smaller
_MOST_SUNK = 16  # operations in a chain that waits


def without_repeats(block: Block) -> Block:
    """A plan drops repeated work too, but cannot see from one Native into another."""
    seen: dict[Any, int] = {}
    numbers = {~k: seen.setdefault(key_of(x), ~k) for k, x in enumerate(block.constants, len(block.inputs))}
    nodes: list[Node] = []
    for i, (primitive, params, slots, kind, fallible) in enumerate(block.nodes):
        operands = tuple([numbers.get(x, x) for x in slots])
        key = (primitive, params, operands)
        numbers[i] = seen.setdefault(key, len(nodes)) if may_be_merged(primitive) else len(nodes)
        if numbers[i] == len(nodes):
            nodes.append((primitive, params, operands, kind, fallible))
    return Block(block.inputs, block.constants, nodes, [numbers.get(x, x) for x in block.results])


def with_products_sunk(block: Block, is_fused: Callable[[Node], bool]) -> Block:
    """An outer product or a broadcast, with what is done to its elements, moves to its first use and fuses with it."""
    waiting: dict[int, int] = {}  # and the length of its chain
    order: list[int] = []

    def place(slots: Iterable[int]) -> None:
        for slot in slots:
            if waiting.pop(slot, None):
                place(block.nodes[slot][2])
                order.append(slot)

    for i, node in enumerate(block.nodes):
        primitive, _, operands, kind, fallible = node
        is_pure = isinstance(primitive, Pointwise) or getattr(primitive, "name", "") in (viewing.name, "matmul")
        grows = is_pure and all(x in waiting or _SMALL_SHARE * block.type_at(x).size <= kind.size for x in operands)
        length = 1 + max((waiting.get(x, 0) for x in operands), default=0)
        if grows and not fallible and length < _MOST_SUNK and is_fused(node):
            waiting[i] = length
        else:
            place(operands)
            order.append(i)
    place(block.results)
    return block.part([~k for k in range(len(block.inputs))], order, block.results)
