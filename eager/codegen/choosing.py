"""Which parts of a Block are worth machine code. That depends on the Block alone, and so do the bits of its results."""

import threading
from collections.abc import Iterable
from functools import partial
from itertools import groupby
from typing import Any

from eager._core.dtypes import is_complex, is_half
from eager._core.value import Value
from eager._kernels.assign import viewing
from eager._kernels.pointwise import Pointwise
from eager._kernels.reduce import Reduction
from eager._kernels.stacks import pop, push
from eager.codegen.canonical import canonical, has_own_code, packed
from eager.codegen.ordering import with_products_sunk, without_repeats
from eager.ir.block import Block, Marks, Node, Program
from eager.ir.outlining import outlined
from eager.ir.programs import Call, ForEach, While
from eager.primitives.hosted import Hosted
from eager.primitives.solving import Solve

_MOST_BULK, _MOST_OUTSIDE_LOOPS = 6000, 1500  # each unit takes LLVM about a quarter of a millisecond
_OF_AN_ARRAY, _OF_A_PART = 6, 100  # the bulk of an operation on arrays, and of a Native itself
_LEAST_WORK = 2**16  # operations, where there is no loop
_LEAST_SIZE = 2**10  # elements of some array, likewise
_MOST_SUMMED = 2**23  # elements of the terms that the examples add up


class _Jit(threading.local):
    fast_math: bool | None = None  # of the jitted function that is being interpreted, if any


jit = _Jit()


class Native(Call):
    """A Block that may become machine code. Until it does, it is a plain call."""

    def __init__(self, block: Block, fast_math: bool = False, is_canonical: bool = False) -> None:
        super().__init__(block if is_canonical else canonical(block), name="machine code")
        self.fast_math = fast_math

    def pruned(self, wanted: tuple[int, ...]) -> Any:
        return Program.pruned(self, wanted)


def nodes_in(block: Block) -> int:
    return len(block.nodes) + sum(nodes_in(each) for program in block.programs for each in program.blocks)


def _bulk(block: Block, slots: Iterable[int]) -> int:
    """About how long these nodes take to compile."""
    total = 0
    for primitive, _, operands, result, _ in (block.nodes[i] for i in slots):
        if isinstance(primitive, Program):
            total += sum(_bulk(each, range(len(each.nodes))) for each in primitive.blocks)
        elif primitive is not None and primitive is not viewing:
            moved = block.type_at(operands[-1 if not primitive.writes else 1]) if operands else result
            total += _OF_AN_ARRAY if moved.size > 1 or (result.size > 1 and not primitive.writes) else 1
    return total


def has_loop(primitive: Any) -> bool:
    inside = [x for each in getattr(primitive, "blocks", ()) for x in each.primitives]
    return any(isinstance(x, (While, ForEach)) for x in (primitive, *inside))


def lends_stacks(block: Block) -> bool:
    """Whether it uses stacks outside any scope. Each thread has its own."""
    inner = [x for each in block.programs if not getattr(each, "scoped", False) for x in each.blocks]
    return any(node[0] in (push, pop) for node in block.nodes) or any(map(lends_stacks, inner))


def _shares_a_solve(block: Block, mapped: Marks, forced: Marks) -> tuple[bool, Marks]:
    """Whether a batch would group a solve's right sides otherwise than an example, and the results that are mapped."""
    varying, shares = {~k for k, mark in enumerate(mapped) if mark}, False
    results: dict[int, Marks] = {}
    for i, (primitive, params, operands, _, _) in enumerate(block.nodes):
        marks = tuple(slot in varying for slot in operands)
        if isinstance(primitive, Program):
            found, _, results[i] = primitive.spread(marks, _shares_a_solve)
            shares = shares or any(found)
        elif isinstance(primitive, Solve) and primitive.regroups(kinds := list(map(block.type_at, operands)), params):
            shares = shares or (kinds[1].ndim > 2 if marks[0] else marks[1])
        if results[operands[0]][params] if primitive is None and operands[0] in results else any(marks):
            varying.add(i)
    return shares, tuple(mark or slot in varying for slot, mark in zip(block.results, forced, strict=True))


def has_odd_numbers(primitive: Any, kinds: list[Value]) -> bool:
    """Whether it has halves or huge integers. The inner loop counts too: ``signbit`` takes an int8 as a float16."""
    inner = primitive.loop_for(kinds[:-1]).dtypes if isinstance(primitive, Pointwise) else ()
    return any(map(is_half, inner)) or any(is_half(each.dtype) or each.weak > 1 for each in kinds)


def _obstacle_in(block: Block, node: Node, for_each: bool = False) -> str | None:
    primitive, _, slots, result, _ = node
    kinds = [*map(block.type_at, slots), *(primitive.types if isinstance(primitive, Program) else [result])]
    if any(each.device for each in kinds) or getattr(primitive, "distributes", False):
        return "it is on a device, or sharded"
    if has_odd_numbers(primitive, kinds):
        return "it has float16 or bfloat16, or an integer of more than 64 bits"
    if isinstance(primitive, ForEach):
        terms = sum(x.size for x, summed in zip(primitive.types, primitive.summed, strict=True) if summed)
        if any(is_complex(x.dtype) for x in primitive.types if terms) or terms * primitive.size > _MOST_SUMMED:
            return "its examples add up large or complex gradients, which kernels do in less memory"
        solves = any(isinstance(each, Solve) for each in primitive.block.primitives)
        if solves and _shares_a_solve(primitive.block, primitive.mapped, (False,) * len(primitive.types))[0]:
            return "its examples solve with one matrix for many right sides, which is better done for all at once"
    if isinstance(primitive, Program):
        for_each = for_each or isinstance(primitive, ForEach)
        return next(
            (x for own in primitive.blocks for each in own.nodes if (x := _obstacle_in(own, each, for_each))), None
        )
    if primitive is not None and primitive.name == "callback":
        return "it calls Python"
    if for_each and primitive is not None and not has_own_code(block, node, True):
        # On a whole batch these are quicker, or add up in another order.
        calls_python = isinstance(primitive, Hosted) and not hasattr(primitive, "in_loops") and result.size
        if calls_python or isinstance(primitive, Reduction) or primitive.name == "matmul":
            return f"its examples have a {primitive.name} that is better made for all at once"
    return None


def obstacle_to(block: Block, node: Node) -> str | None:
    """Why a node cannot be part of generated code, if so."""
    if isinstance(node[0], ForEach) and _bulk(node[0].block, range(len(node[0].block.nodes))) > 4 * _MOST_BULK:
        return "it is too long"
    return _obstacle_in(block, node)


def _fits(block: Block, node: Node) -> bool:
    primitive = node[0]
    if isinstance(primitive, Program) and not has_loop(primitive):
        is_own = all(x[0] is None or _fits(each, x) for each in primitive.blocks for x in each.nodes)
        return is_own and not obstacle_to(block, node)
    return (isinstance(primitive, Program) or has_own_code(block, node)) and not obstacle_to(block, node)


def _work_of(block: Block, slots: list[int]) -> int:
    """The operations on large arrays that a run of nodes could fuse."""
    nodes = [block.nodes[i] for i in slots if block.nodes[i][0] not in (None, viewing)]
    sizes = [max(x.size for x in (node[3], *map(block.type_at, node[2]))) for node in nodes if not node[0].writes]
    sizes += [block.type_at(node[2][1]).size for node in nodes if node[0].writes and len(node[2]) > 1]
    large = [size for size in sizes if size >= _LEAST_SIZE]
    return sum(large) if len(large) > 1 else -1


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
    given, block = block, without_repeats(block)
    block = with_products_sunk(block, partial(_fits, block))
    fitting = [False] * len(block.nodes)
    for i, node in enumerate(block.nodes):
        fitting[i] = fitting[node[2][0]] if node[0] is None else _fits(block, node)
    runs = [list(group) for fits, group in groupby(range(len(block.nodes)), fitting.__getitem__) if fits]
    looping = [any(has_loop(block.nodes[i][0]) for i in slots) for slots in runs]
    apart, room = set(range(len(block.nodes))), _MOST_OUTSIDE_LOOPS * fuses
    for work, slots, loops in sorted(zip([_work_of(block, x) for x in runs], runs, looping, strict=True), reverse=True):
        if loops or (work >= _LEAST_WORK and (bulk := _bulk(block, slots) + _OF_A_PART) <= room):
            apart.difference_update(slots)
            room -= 0 if loops else bulk
    if all(i in apart or node[0] is None for i, node in enumerate(block.nodes)):
        return given
    return outlined(*_with_views_apart(block, apart), lambda part: Native(part, fast_math))


def with_results_packed(block: Block, written: int) -> Block:
    """Kernels leave a Native's results in C order too, since a later sum follows that order.

    The first results are ``written`` to inputs. What leads to those lies as the inputs do, whatever makes it.
    """
    staying = {slot for each in block.results[:written] for slot in block.lineage(each, True)}
    nodes: list[Node] = []
    numbers: dict[int, int] = {}
    waiting: list[int] = []  # a node's results stand together
    for i, (primitive, params, operands, kind, fallible) in enumerate(block.nodes):
        numbers[i] = len(nodes)
        nodes.append((primitive, params, tuple(numbers.get(x, x) for x in operands), kind, fallible))
        if primitive is None and isinstance(block.nodes[operands[0]][0], Native) and kind.size > 1 and i not in staying:
            waiting.append(i)
        while waiting and (i + 1 == len(block.nodes) or block.nodes[i + 1][0] is not None):
            slot = waiting.pop()
            nodes.append((packed, None, (numbers[slot],), block.type_at(slot), False))
            numbers[slot] = len(nodes) - 1
    return Block(block.inputs, block.constants, nodes, [numbers.get(slot, slot) for slot in block.results])


def _in_parts(block: Block, fast_math: bool, room: list[int]) -> Block:
    nodes = list(block.nodes)
    for i, (primitive, params, operands, kind, fallible) in enumerate(nodes):
        if not has_loop(primitive):
            continue
        if isinstance(primitive, ForEach) or (bulk := _bulk(block, [i]) + _OF_A_PART) <= min(_MOST_BULK, room[0]):
            own: Program = Native(Block.of(primitive, list(map(block.type_at, operands))), fast_math, True)
            room[0] -= 0 if isinstance(primitive, ForEach) else bulk
        else:
            inner = [_in_parts(each, fast_math, room) for each in primitive.blocks]
            own = While(inner[0], primitive.carried) if isinstance(primitive, While) else primitive.like(inner)
        nodes[i] = (own, params, operands, kind, fallible)
    return Block(block.inputs, block.constants, nodes, block.results)


def within_limits(block: Block) -> Block:
    """In place of each Native that would take too long to compile, a call in which only some loops are Natives."""
    nodes, room = list(block.nodes), [2 * _MOST_BULK]
    for i, (primitive, params, operands, kind, fallible) in enumerate(nodes):
        if not isinstance(primitive, Native):
            continue
        if (bulk := _bulk(block, [i])) > min(_MOST_BULK, room[0]):
            nodes[i] = (Call(_in_parts(primitive.block, primitive.fast_math, room)), params, operands, kind, fallible)
        else:
            room[0] -= bulk
    return Block(block.inputs, block.constants, nodes, block.results)
