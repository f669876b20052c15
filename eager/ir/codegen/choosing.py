"""Which parts of a Block are worth machine code. That depends on the Block alone, and so do the bits of its results."""

from itertools import groupby
from typing import Any

import numpy as np

from eager._kernels.assign import viewing
from eager._kernels.pointwise import Pointwise
from eager.ir.block import Block, Node, Program
from eager.ir.codegen.canonical import canonical, has_own_code, is_summed_product
from eager.ir.outlining import outlined
from eager.ir.programs import Call, ForEach, While

_MOST_NODES, _MOST_OUTSIDE_LOOPS = 5000, 600
_LEAST_WORK = 2**16  # operations, where there is no loop
_LEAST_SIZE = 2**10  # elements of some array, likewise
_MOST_SUMMED = 2**23  # elements of the terms that the examples add up


class Native(Call):
    """A Block that may become machine code. Until it does, it is a plain call."""

    def __init__(self, block: Block, fast_math: bool = False) -> None:
        super().__init__(canonical(block), name="machine code")
        self.fast_math = fast_math

    def pruned(self, wanted: tuple[int, ...]) -> Any:
        return Program.pruned(self, wanted)


def nodes_in(block: Block) -> int:
    return len(block.nodes) + sum(nodes_in(each) for program in block.programs for each in program.blocks)


def has_loop(primitive: Any) -> bool:
    inside = [x for each in getattr(primitive, "blocks", ()) for x in each.primitives]
    return any(isinstance(x, (While, ForEach)) for x in (primitive, *inside))


def _obstacle_in(block: Block, node: Node, for_each: bool = False) -> str | None:
    primitive, params, slots, result, _ = node
    kinds = [*map(block.type_at, slots), *(primitive.types if isinstance(primitive, Program) else [result])]
    if any(each.device for each in kinds) or getattr(primitive, "distributes", False):
        return "it is on a device, or sharded"
    inner = primitive.loop_for(kinds[:-1]).dtypes if isinstance(primitive, Pointwise) else ()
    if np.float16 in inner or any(each.dtype == np.float16 or each.weak > 1 for each in kinds):
        return "it has float16, or an integer of more than 64 bits"
    if isinstance(primitive, ForEach):
        terms = sum(x.size for x, summed in zip(primitive.types, primitive.summed, strict=True) if summed)
        if any(x.dtype.kind == "c" for x in primitive.types if terms) or terms * primitive.size > _MOST_SUMMED:
            return "its examples add up large or complex gradients, which kernels do in less memory"
    if isinstance(primitive, Program):
        for_each = for_each or isinstance(primitive, ForEach)
        return next(
            (x for own in primitive.blocks for each in own.nodes if (x := _obstacle_in(own, each, for_each))), None
        )
    if primitive is not None and primitive.name == "callback":
        return "it calls Python"
    if for_each and primitive is not None and primitive.name == "matmul" and not is_summed_product(block, node):
        return "its examples have large matrix products, which are quicker as one"
    return None


def obstacle_to(block: Block, node: Node) -> str | None:
    """Why a node cannot be part of generated code, if so."""
    if isinstance(node[0], Program) and sum(map(nodes_in, node[0].blocks)) > _MOST_NODES:
        return f"it has more than {_MOST_NODES:,} operations"
    return _obstacle_in(block, node)


def _fits(block: Block, node: Node) -> bool:
    primitive = node[0]
    if isinstance(primitive, Program) and not has_loop(primitive):
        is_own = all(x[0] is None or _fits(each, x) for each in primitive.blocks for x in each.nodes)
        return is_own and not obstacle_to(block, node)
    return (isinstance(primitive, Program) or has_own_code(block, node)) and not obstacle_to(block, node)


def _is_worth_it(block: Block, slots: list[int], fuses: bool) -> bool:
    nodes = [block.nodes[i] for i in slots if block.nodes[i][0] not in (None, viewing)]
    if any(has_loop(node[0]) for node in nodes):
        return True
    sizes = [max(x.size for x in (node[3], *map(block.type_at, node[2]))) for node in nodes if not node[0].writes]
    sizes += [block.type_at(node[2][1]).size for node in nodes if node[0].writes and len(node[2]) > 1]
    large = [size for size in sizes if size >= _LEAST_SIZE]
    return fuses and len(large) > 1 and sum(large) >= _LEAST_WORK and len(nodes) <= _MOST_OUTSIDE_LOOPS


def _with_views_apart(block: Block, apart: set[int]) -> tuple[Block, set[int]]:
    """The Block with a large view made again before each kernel that takes it, which can then have it with no copy."""
    nodes: list[Node] = []
    numbers: dict[int, int] = {}
    outside: set[int] = set()

    def again(slot: int) -> int:
        if slot < 0 or block.nodes[slot][0] is not viewing:
            return numbers.get(slot, slot)
        primitive, params, (source,), kind, fallible = block.nodes[slot]
        if 2 * kind.size < block.type_at(source).size:
            return numbers[slot]
        nodes.append((primitive, params, (again(source),), kind, fallible))
        outside.add(len(nodes) - 1)
        return len(nodes) - 1

    for i, (primitive, params, operands, kind, fallible) in enumerate(block.nodes):
        own = tuple(map(again, operands)) if i in apart else tuple(numbers.get(x, x) for x in operands)
        numbers[i] = len(nodes)
        nodes.append((primitive, params, own, kind, fallible))
        outside |= {numbers[i]} if i in apart else set()
    results = list(map(again, block.results))
    return Block(block.inputs, block.constants, nodes, results), outside


def with_native_parts(block: Block, fuses: bool = True, fast_math: bool = False) -> Block:
    """The same Block, with a Native in place of each run of nodes that has a loop or, if it ``fuses``, large arrays."""
    if block.shards or not (block.programs or any(node[3].size >= _LEAST_SIZE for node in block.nodes)):
        return block
    fitting = [False] * len(block.nodes)
    for i, node in enumerate(block.nodes):
        fitting[i] = fitting[node[2][0]] if node[0] is None else _fits(block, node)
    apart = set()
    for fits, group in groupby(range(len(block.nodes)), fitting.__getitem__):
        slots = list(group)
        if not (fits and _is_worth_it(block, slots, fuses)):
            apart.update(slots)
        elif len(slots) > _MOST_OUTSIDE_LOOPS:
            apart.update(i for i in slots if block.nodes[i][0] is not None and not has_loop(block.nodes[i][0]))
    if all(i in apart or node[0] is None for i, node in enumerate(block.nodes)):
        return block
    return outlined(*_with_views_apart(block, apart), lambda part: Native(part, fast_math))
