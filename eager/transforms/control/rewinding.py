"""An undo log, for a loop that reads much of an array and overwrites little, as a factorization does.

Such a loop saves the elements that it overwrites, in place of the slices that it reads. Its backward pass starts from
the final array, puts those back, and reads the slices again.

The array travels backwards as the cotangent of a *shadow*: a further operand, which each Block hands on unchanged. So
the tape takes it through inner loops and branches, in place, as it does any cotangent.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from eager._core.dtypes import is_inexact
from eager._core.recorder import type_of
from eager._core.sharded import layout_of
from eager._core.value import Value
from eager._kernels.assign import Update, update, viewing
from eager._kernels.index import gather, scatter, scatter_add
from eager.ir.block import SEVERAL, Block, Node, Program
from eager.ir.interpreter import apply_node, interpret
from eager.ir.programs import Call, Cond, While
from eager.ir.tracing import derive

_FEW = 4  # elements, which cost no more to save than their indices
_LEAST_READ = 16  # elements in a trip
_MARGIN = 4  # how many times more must be read than written
_TRIPS = 16  # what an inner loop is taken to make
_SAVE_NOTHING = ("add", "subtract", "negative", "where", "astype")


@dataclass
class Tail:
    """The writes to an array after the last Program that writes it."""

    shadow: int  # the position of its shadow among the results
    versions: list[int]  # its slots, from before the first of those writes on
    olds: list[int]  # the slots of what each overwrites

    def renumbered(self, number: Callable[[int], int]) -> "Tail":
        return Tail(self.shadow, list(map(number, self.versions)), list(map(number, self.olds)))


class Shadowed(Block):
    tails: list[Tail]


def tails_of(block: Block) -> list[Tail]:
    return block.tails if isinstance(block, Shadowed) else []


def _versions(block: Block, result: int) -> tuple[list[int], int]:
    """The slots of an array from the input on, and where among them its tail starts."""
    chain = block.lineage(block.results[result])[::-1]
    return chain, max((k for k, x in enumerate(chain) if x >= 0 and block.nodes[x][0] is None), default=0)


def _reading(write: Node) -> tuple[Any, Any, tuple[int, ...]]:
    """The primitive, the parameters and the operands that give what a write overwrites."""
    primitive, params, operands, _, _ = write
    return (
        (viewing, params, operands[:1])
        if isinstance(primitive, Update)
        else (gather, params, operands[:1] + operands[2:])
    )


def _overwritten(block: Block, write: Node) -> Value:
    primitive, params, operands = _reading(write)
    return type_of(primitive.result_spec(list(map(block.type_at, operands)), params))


def _would_be_saved(block: Block, versions: list[int]) -> int:
    """About how many elements of these slots a tape would keep."""
    sizes = {slot: block.type_at(slot).size for slot in versions}
    saved: dict[int, int] = {}
    for i, (primitive, _, operands, kind, _) in enumerate(block.nodes):
        if primitive is None or not (own := [x for x in operands if x in sizes]):
            continue
        if primitive in (viewing, gather) or primitive.name in ("where", "astype"):
            sizes[i] = kind.size
        elif isinstance(primitive, Program):
            saved |= {
                x: sizes[x] for x in own if isinstance(primitive, While) and x not in operands[: primitive.carried + 1]
            }
        elif not (primitive.linear or primitive.name in _SAVE_NOTHING or not primitive.differentiable):
            is_scaling = primitive.name in ("multiply", "divide") and ~min(operands) >= len(block.inputs)
            saved |= {} if is_scaling else {x: sizes[x] for x in own}
    return sum(size for size in saved.values() if size > _FEW)


def _traffic(block: Block, result: int) -> tuple[float, float]:
    """How many of an array's elements would be saved, and how many are written: infinity if that cannot be undone."""
    chain, start = _versions(block, result)
    read: float = _would_be_saved(block, chain[start:])
    written: float = 0
    for node in (block.nodes[slot] for slot in chain[1:]):
        program: Any = block.nodes[node[2][0]][0] if node[0] is None else None
        if isinstance(node[0], Update) or node[0] in (scatter, scatter_add):
            written += _overwritten(block, node).size
        elif type(program) in (While, Cond) or (type(program) is Call and not (program.scoped or program.recomputes)):
            inner, times = [_traffic(each, node[1]) for each in program.blocks], _TRIPS ** (type(program) is While)
            read, written = read + times * max(x for x, _ in inner), written + times * max(x for _, x in inner)
        else:
            return 0, float("inf")
    return read, written


def worth_rewinding(loop: While) -> list[int]:
    """The carries that had better be logged."""
    if isinstance(loop.body, Shadowed) or loop.body.shards:
        return []
    kinds = {i: loop.types[i] for i in loop.bases}
    found = [i for i, x in kinds.items() if is_inexact(x.dtype) and x.size >= _LEAST_READ and not layout_of(x)]
    traffic = {i: _traffic(loop.body, i) for i in found}
    return [i for i, (read, written) in traffic.items() if written and read >= max(_MARGIN * written, _LEAST_READ)]


def with_shadow(program: Any, result: int) -> tuple[Any, int, int]:
    """The program with a shadow for one of its ``bases``, and the shadow's positions as an operand and as a result."""
    if isinstance(program, While):
        count = program.carried
        return While(_shadowed(program.body, result, count + 1, count), count + 1), count + 1, count
    inputs, results = len(program.blocks[0].inputs), len(program.types)
    blocks = [_shadowed(each, result, inputs, results) for each in program.blocks]
    return program.like(blocks), inputs + isinstance(program, Cond), results


def _shadowed(block: Block, result: int, as_input: int, as_result: int) -> Shadowed:
    chain, start = _versions(block, result)
    kind, shadow, olds = block.types[result], ~as_input, []
    numbers = {~k: ~(k + (k >= as_input)) for k in range(len(block.inputs) + len(block.constants))}
    programs = {block.nodes[x][2][0]: block.nodes[x][1] for x in chain[1:] if block.nodes[x][0] is None}
    shadow_results: dict[int, int] = {}
    nodes: list[Node] = []

    def added(primitive: Any, params: Any, operands: Iterable[int], kind: Value, fallible: Any = False) -> int:
        nodes.append((primitive, params, tuple(operands), kind, fallible))
        return len(nodes) - 1

    def handed_through(program: Any, index: int, operands: Iterable[int], fallible: Any) -> tuple[int, int, int]:
        own, position, pick = with_shadow(program, index)
        (given := [numbers[x] for x in operands]).insert(position, shadow)
        whole = added(own, None, given, SEVERAL, fallible)
        return whole, pick, added(None, pick, [whole], kind)

    for i, node in enumerate(block.nodes):
        primitive, params, operands, own, fallible = node
        if i in programs:
            numbers[i], shadow_results[i], shadow = handed_through(primitive, programs[i], operands, fallible)
        elif primitive is None:
            moved = params >= shadow_results.get(operands[0], params + 1)
            numbers[i] = added(None, params + moved, [numbers[operands[0]]], own)
        elif i in chain[:start]:  # a write before the tail is the tail of a call of its own
            taken = [x for x in dict.fromkeys(operands) if ~x < len(block.inputs)]
            whole, _, shadow = handed_through(Call(block.part(taken, [i], [i])), 0, taken, fallible)
            numbers[i] = added(None, 0, [whole], own)
        else:
            if i in chain:
                reader, details, sources = _reading(node)
                olds.append(
                    added(reader, details, map(numbers.__getitem__, sources), _overwritten(block, node), fallible)
                )
            numbers[i] = added(primitive, params, map(numbers.__getitem__, operands), own, fallible)
    inputs, results = block.inputs[:], [numbers[x] for x in block.results]
    inputs.insert(as_input, kind)
    results.insert(as_result, shadow)
    found = Shadowed(inputs, block.constants, nodes, results)
    found.tails = [each.renumbered(numbers.__getitem__) for each in tails_of(block)]
    found.tails.append(Tail(as_result, [numbers[x] for x in chain[start:]], olds))
    return found


def recovery(
    recorded: Block, tails: list[Tail], sources: Callable[[list[int], set[int]], list[int]]
) -> tuple[list[int], Block]:
    """The slots to save, and the Block that gives the ``recorded`` results again and then each tail's first version.

    That takes those slots and each tail's last version. ``sources(slots, free)`` says what to save for some slots.
    """
    versions = {slot for each in tails for slot in each.versions}
    reads = {
        i
        for i, (primitive, _, operands, kind, _) in enumerate(recorded.nodes)
        if primitive in (viewing, gather) and operands[0] in versions and kind.size > _FEW
    }
    first = sources(recorded.results, versions | reads)
    recalled = [slot for slot in first if slot in versions or slot in reads]
    again = [slot for slot in recalled if slot in reads]
    wanted = [x for slot in again for x in recorded.nodes[slot][2][1:]]
    for each in tails:
        wanted += each.olds + [x for slot in each.versions[1:] for x in recorded.nodes[slot][2][2:]]
    saved = sorted({*first}.difference(recalled).union(sources(wanted, set())), key=lambda x: (x >= 0, abs(x)))
    recalled = [slot for slot in recalled if slot not in saved]

    def recovered(inputs: list[Value]) -> list[Value]:
        given, firsts = inputs[: len(saved)], []
        known = dict(zip(wanted, interpret(recorded.between(saved, wanted), given[:]), strict=True))
        for tail, array in zip(tails, inputs[len(saved) :], strict=True):
            for k, version in reversed(list(enumerate(tail.versions))):
                known[version] = array
                for slot in again:
                    primitive, params, (source, *indices), _, _ = recorded.nodes[slot]
                    if source == version:
                        known[slot] = primitive(array, *[known[x] for x in indices], params=params)
                if k:
                    primitive, params, operands, _, _ = recorded.nodes[version]
                    restored = [array, known[tail.olds[k - 1]], *[known[x] for x in operands[2:]]]
                    array = apply_node(update if isinstance(primitive, Update) else scatter, restored, params)
            firsts.append(array)
        rest = recorded.between(saved + recalled, recorded.results)
        return interpret(rest, given + [known[slot] for slot in recalled]) + firsts

    return saved, derive([recorded.type_at(x) for x in (*saved, *(each.versions[-1] for each in tails))], recovered)
