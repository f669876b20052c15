"""On a device, the loops and branches of a batch's examples and the work around them are gathered into one kernel."""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

from eager._core.device import backend
from eager._core.dispatch import swap_recorder
from eager._core.memory import resident
from eager._core.sharded import layout_of
from eager._core.value import Value
from eager._core.views import narrow, reshape
from eager._kernels.assign import viewing
from eager._kernels.reduce import axes_mask, total
from eager._kernels.stacks import pop, push
from eager.codegen.canonical import canonical
from eager.codegen.choosing import has_loop, has_odd_numbers, lends_stacks, nodes_in
from eager.codegen.examples import as_type, for_one, has_code, host_type, is_batch, mapped_operands
from eager.codegen.nests import Unfit
from eager.ir.block import SEVERAL, Block, Marks, Node, Program
from eager.ir.interpreter import apply_node, interpret
from eager.ir.outlining import Regrouping
from eager.ir.programs import Evaluate, ForEach
from eager.ir.tracing import derive

_SMALL = 64  # elements, which a work-item may go through by itself however few the examples are
_MOST_SHARED = 2**10  # elements, of work that is alike for all examples and that each repeats
_MOST_NODES = 6000
_MOST_SUMMED = 2**27  # elements of the terms that the examples add up
_FILLS_VECTORS = 2**12  # examples, from which a CPU driver's sweeps beat its work-items' loops


class OneKernel(Program):
    """Its Block, by a kernel that runs ``example`` for each of ``size``. ``sources`` are the operands of that.

    A result ``takes`` ``"each"`` example's own, their ``"sum"``, or the ``"first"`` where all are alike.
    """

    def __init__(
        self, block: Block, example: Block, size: int, sources: list[tuple[int, bool]], takes: list[str], device: int
    ) -> None:
        super().__init__("one kernel", [block], block.types)
        self.size, self.sources, self.takes, self.device = size, sources, takes, device
        self.kernel = backend(device).for_each(example, size, tuple(mapped for _, mapped in sources))

    @property
    def plannable(self) -> bool:
        return False

    def run(self, operands: list[Any], evaluate: Evaluate) -> list[Any]:
        batches = self.kernel([resident(operands[k], self.device) for k, _ in self.sources])
        if batches is None:  # an example has come to a check that only the usual kernels can judge, or raise for
            return _by_kernels(self.blocks[0], operands)
        operands.clear()
        return list(map(_finished, batches, self.types, self.takes))


def _finished(batch: Value, kind: Value, takes: str) -> Value:
    if takes == "sum":
        batch = total(batch, params=(axes_mask("sum", 0, batch.ndim), False, batch.dtype))
    elif takes == "first":
        batch = reshape(narrow(batch, -batch.ndim, 0, 1), kind.shape, None)
    return as_type(resident(batch, kind.device), kind)


def _by_kernels(block: Block, inputs: list[Any]) -> list[Any]:
    def step(primitive: Any, operands: list[Any], params: Any) -> Any:
        if isinstance(primitive, ForEach):
            return primitive.by_kernels(operands)
        if isinstance(primitive, Program):
            return primitive.run(operands, _by_kernels)
        return apply_node(primitive, operands, params)

    return interpret(block, inputs, step)


def _nodes_within(block: Block, node: Node, lead: int) -> Iterator[tuple[Block, Node, int]]:
    """It and all in its Blocks, each with the length of the batch axis that it has, or else 1."""
    yield block, node, lead
    for inner in getattr(node[0], "blocks", ()):
        for each in inner.nodes:
            yield from _nodes_within(inner, each, 1 if isinstance(node[0], ForEach) else lead)


def _types_of(block: Block, node: Node) -> list[Value]:
    return [*map(block.type_at, node[2]), *(node[0].types if isinstance(node[0], Program) else [node[3]])]


def _moved_by(block: Block, node: Node) -> list[Value]:
    """The arrays that it goes through. A view costs nothing, and indexing only what it moves."""
    primitive, kinds = node[0], _types_of(block, node)
    if primitive is None or primitive is viewing or isinstance(primitive, Program):
        return []
    if primitive.name == "matmul":  # one that has code is small, unless it has a long vector
        return [x for x in kinds[:-1] if x.ndim and x.shape[-1] > _MOST_SHARED] + kinds[-1:]
    return kinds[1:2] if primitive.writes else kinds[-1:] if len(node[2]) > 1 else kinds


def _lengths(block: Block, mapped: Marks, forced: Marks) -> tuple[list[tuple[int, bool]], Marks]:
    """How long each node's arrays are and whether they vary with the example, and the results that do."""
    varying = {~k for k, mark in enumerate(mapped) if mark}
    found: list[tuple[int, bool]] = []
    results: dict[int, Marks] = {}
    for i, node in enumerate(block.nodes):
        primitive, params, operands, kind, _ = node
        marks = tuple(slot in varying for slot in operands)
        if isinstance(primitive, Program):
            inner, _, results[i] = primitive.spread(marks, _lengths)
            found += chain(*inner)
        elif moved := _moved_by(block, node):
            found += [(x.size, any(marks)) for x in moved + [kind] * any(marks)]
        if results[operands[0]][params] if primitive is None and operands[0] in results else any(marks):
            varying.add(i)
    return found, tuple(mark or slot in varying for slot, mark in zip(block.results, forced, strict=True))


def _shares_much(block: Block, node: Node, size: int) -> bool:
    """Whether every work-item would repeat more work than is its own, which array kernels do once."""
    program = node[0]
    if isinstance(program, ForEach):
        lengths, allowed = _lengths(program.block, program.mapped, (False,) * len(program.types))[0], _MOST_SHARED
    else:  # each work-item stores the results too, even those that are alike
        kinds = [x for own, each, _ in _nodes_within(block, node, size) for x in _moved_by(own, each)] + [
            *program.types
        ]
        lengths, allowed = [(x.size // size, True) if is_batch(x, size) else (x.size, False) for x in kinds], _SMALL
    return max((n for n, _ in lengths), default=0) > max([allowed, *(n for n, varies in lengths if varies)])


def _is_dear_to_copy(block: Block, node: Node, size: int) -> bool:
    """A view or a write costs little by itself. But if it leaves the kernel, the work-items store all of it."""
    primitive, _, slots, result, _ = node
    spreads = primitive is viewing and result.size > block.type_at(slots[0]).size
    return result.size // size > (_SMALL if spreads else max(size, _SMALL))


def _obstacle(block: Block, node: Node, size: int) -> str | None:
    """Why a work-item should not do a node's work for its example, if so."""
    for own, each, lead in _nodes_within(block, node, size):
        primitive, kinds = each[0], _types_of(own, each)
        if has_odd_numbers(primitive, kinds):
            return "it has float16 or bfloat16, or an integer of more than 64 bits"
        if any(layout_of(x) is not None for x in kinds):
            return "it is sharded"
        if primitive is None or isinstance(primitive, Program):
            continue
        if not has_code(own, each):
            return f"it has a {primitive.name}, which has a kernel of its own"
        if any(x.size // (lead if is_batch(x, lead) else 1) > max(size, _SMALL) for x in _moved_by(own, each)):
            return "an example's arrays are longer than the examples are many"
    if isinstance(node[0], ForEach):
        terms = [x.size for x, summed in zip(node[0].types, node[0].summed, strict=True) if summed]
        if sum(terms) * size > _MOST_SUMMED or max(terms, default=0) > max(size, _SMALL):
            return "its examples add up large gradients, which kernels do in less memory"
    if isinstance(node[0], Program) and _shares_much(block, node, size):
        return "it works on large arrays that are alike for all examples"
    if not isinstance(node[0], Program) and _is_dear_to_copy(block, node, size):
        return "its result is large"
    inner = getattr(node[0], "blocks", ())
    if node[0] in (push, pop) or (not getattr(node[0], "scoped", False) and any(map(lends_stacks, inner))):
        return "its stacks outlive it"
    return "it is too long" if sum(map(nodes_in, inner)) > _MOST_NODES else None


def _device_of(block: Block, node: Node) -> int:
    """The one device that a node uses, or else 0."""
    found = {x.device for own, each, _ in _nodes_within(block, node, 1) for x in _types_of(own, each)} - {0}
    return found.pop() if len(found) == 1 else 0


def _size_of(block: Block, node: Node, device: int) -> int:
    """For how many examples a program is worth a kernel, or 0."""
    program = node[0]
    if isinstance(program, ForEach):
        return program.size
    size = max((x.shape[0] for x in program.types if x.ndim and x.device), default=0)
    if size < 2 or not has_loop(program) or mapped_operands(block, node, size) is None:
        return 0
    pushes = any(push in each.primitives for each in program.blocks)
    return 0 if backend(device).on_cpu and size >= _FILLS_VECTORS and not pushes else size


class _Stages:
    """Each node gets a stage. The odd ones run for each example, and the even ones as they are."""

    def __init__(self, block: Block, size: int, device: int, reasons: dict[Program, str]) -> None:
        self.block, self.size, self.device = block, size, device
        self.stages: list[int] = []
        self.marks: dict[int, Marks] = {}
        self.anchors: set[int] = set()
        last_effect = 0
        for i, node in enumerate(block.nodes):
            primitive, _, slots, _, fallible = node
            if primitive is None:
                self.stages.append(self.stages[slots[0]])
                continue
            marks = None if isinstance(primitive, OneKernel) else mapped_operands(block, node, size)
            if marks is not None and all(x.device in (0, device) for x in _types_of(block, node)):
                is_anchor = isinstance(primitive, Program) and _size_of(block, node, device) == size
                if why := _obstacle(block, node, size):
                    reasons |= {primitive: why} if is_anchor else {}
                elif is_anchor or not has_loop(primitive):
                    self.marks[i] = marks
                    self.anchors |= {i} if is_anchor else set()
            earliest = [self._ready(x, i in self.marks and self.marks[i][k]) for k, x in enumerate(slots)]
            stage = max(*earliest, last_effect * bool(fallible), 0)
            self.stages.append(stage + (stage % 2 != (i in self.marks)))
            last_effect = self.stages[-1] if fallible else last_effect

    def _ready(self, slot: int, by_rows: bool) -> int:
        stage = self.stages[slot] if slot >= 0 else 0
        return stage if stage % 2 == 0 or (by_rows and self.takes(slot) == "each") else stage + 1

    def takes(self, slot: int) -> str:
        primitive, index, operands, kind, _ = self.block.nodes[slot]
        whole = self.block.nodes[operands[0]][0] if primitive is None else None
        if isinstance(whole, ForEach) and whole.summed[index]:
            return "sum"
        return "each" if is_batch(kind, self.size) else "first"

    def kernel(self, slots: list[int], read: list[int], made: list[int]) -> OneKernel:
        block, inside = self.block, set(slots)
        pairs = [pair for i in slots if i in self.marks for pair in zip(block.nodes[i][2], self.marks[i], strict=True)]
        sources = [pair for pair in dict.fromkeys(pairs) if pair[0] in read]

        def run(inputs: list[Value]) -> list[Value]:
            given = dict(zip(sources, inputs, strict=True))
            values: dict[int, Any] = {}

            def value(slot: int, mapped: bool) -> Value:
                if slot in inside or (slot, mapped) in given:
                    return values[slot] if slot in inside else given[slot, mapped]
                return resident(block.constants[~slot - len(block.inputs)], 0)

            for i in slots:
                primitive, index, operands, _, _ = node = block.nodes[i]
                if primitive is None:
                    values[i] = values[operands[0]][index]
                else:
                    own = list(map(value, operands, self.marks[i]))
                    values[i] = for_one(block, node, self.marks[i], self.size, own)
            return [as_type(values[i], SEVERAL) for i in made]

        example = derive([host_type(block.type_at(slot), mapped) for slot, mapped in sources], run)
        example = canonical(example, [False] * len(sources), True)
        places = [(read.index(slot), mapped) for slot, mapped in sources]
        takes = list(map(self.takes, made))
        return OneKernel(block.part(read, slots, made), example, self.size, places, takes, self.device)


def _gathered_for(block: Block, size: int, device: int, reasons: dict[Program, str]) -> Block:
    staged = _Stages(block, size, device, reasons)
    regrouped = Regrouping(block)
    for stage in sorted(set(staged.stages)):
        slots = [i for i, own in enumerate(staged.stages) if own == stage]
        inside = set(slots)
        if anchors := staged.anchors & inside:
            later = [node for node, own in zip(block.nodes, staged.stages, strict=True) if own > stage]
            needed = {slot for node in later for slot in node[2]}.union(block.results)
            outer = dict.fromkeys(slot for i in slots for slot in block.nodes[i][2] if slot not in inside)
            read = [slot for slot in outer if ~slot < len(block.inputs) or block.type_at(slot).ndim]
            made = [i for i in slots if i in needed]
            try:
                kernel = staged.kernel(slots, read, made)
            except Unfit as refusal:
                reasons |= {block.nodes[i][0]: str(refusal) for i in anchors}
            else:
                regrouped.replace(kernel, read, made)
                continue
        regrouped.keep(slots)
    if not any(isinstance(node[0], OneKernel) and node[0] not in block.programs for node in regrouped.nodes):
        return block
    return regrouped.finished()


def _gather(block: Block) -> tuple[Block, dict[Program, str]]:
    reasons: dict[Program, str] = {}
    placed = [(node, _device_of(block, node)) for node in block.nodes if isinstance(node[0], Program)]
    batches = {(_size_of(block, node, device), device): None for node, device in placed if device}
    active = swap_recorder(None)
    try:
        for size, device in batches:
            block = _gathered_for(block, size, device, reasons) if size else block
    finally:
        swap_recorder(active)
    return block, reasons


def _outcome(block: Block) -> tuple[Block, dict[Program, str]]:
    kinds = chain(block.inputs, block.constants, (node[3] for node in block.nodes))
    if not block.programs or not any(each.device for each in kinds) or block.shards:
        return block, {}
    return block.derived("gathered", partial(_gather, block))


def gathered(block: Block) -> Block:
    """The same Block with a OneKernel wherever one can serve. Where none can, it is the Block itself."""
    return _outcome(block)[0]


def account_of_kernels(block: Block) -> list[str]:
    """For ``explain``."""
    found, reasons = _outcome(block)
    kernels = [each for each in found.programs if isinstance(each, OneKernel)]
    rows = [f"One kernel runs {nodes_in(x.blocks[0])} nodes for each of {x.size:,} examples." for x in kernels]
    return rows + [f"A loop or a branch is not one kernel, since {why}." for why in reasons.values()]
