"""Rehearsing the steps of a graph, and deciding which buffers each may overwrite."""

from collections import Counter, defaultdict
from collections.abc import Collection
from itertools import chain
from typing import Any

from eager._core.device import backend
from eager._core.jumps import move
from eager._core.logs import before_writing
from eager._core.memory import retain
from eager._core.replay import Rehearsal, buffer_of, clashes, is_overwritable
from eager._core.value import Value
from eager._kernels.fused import Kernel, blank, place_of, private_copy
from eager._kernels.index import scatter, scatter_add
from eager.codegen.choosing import has_loop
from eager.codegen.patches import patched
from eager.ir.block import Program
from eager.ir.dataflow import Graph, Kind, Node
from eager.planning.fusion import Group
from eager.planning.listing import Line, type_of

Outcome = tuple[str, str, list[int], dict[int, Any]]  # a step's name, its details, the buffers it reads, what it makes


def is_risky(node: Node) -> bool:
    """Whether it may raise, or take long enough to be interrupted."""
    return bool(node.fallible) or has_loop(node.primitive)


class Walk:
    """Runs the steps on rehearsed values, letting go of each after its last use. A subclass defines ``program``.

    Of the buffers that exist already it may overwrite only the ``donated``, and those that are ``reserved`` only with
    the slots named. The ``precious`` must be as they were if the plan fails.
    """

    def __init__(
        self,
        graph: Graph,
        steps: list[Group | int],
        inputs: list[Value],
        donated: Collection[int],
        reserved: dict[int, set[int]],
        precious: Collection[int],
        rehearsal: Rehearsal,
    ) -> None:
        self.graph, self.steps, self.rehearsal = graph, steps, rehearsal
        self.donated, self.reserved, self.precious = donated, reserved, precious
        self.values: dict[int, Any] = {}
        self.holders: defaultdict[int, set[int]] = defaultdict(set)  # the live slots on each buffer
        self.uses = Counter([each for step in self.steps for each in self._needs(step)] + graph.results)
        self.first_temporary = len(rehearsal.sizes)
        self.risks = sum(map(is_risky, [graph.nodes[step] for step in steps if isinstance(step, int)]))
        self.guarding = False  # the current step may be interrupted
        self.nested = False  # its own inputs were chosen with the journal in mind
        self.ends: list[int] = []  # the number of launches after each step
        self.results = set(graph.results)
        self.spare: dict[int, Value] = {}  # donated inputs that nothing reads, by buffer
        self.takers: defaultdict[Any, list[int]] = defaultdict(list)  # those buffers, by the slot or shape they suit
        self.staged: list[tuple[Value, Value]] = []  # each place that the current kernel's result is then moved to
        self.lines: list[Line] = []
        self.inside: tuple[tuple[str, list[Line]], ...] = ()  # the lines of the current step's Blocks
        rehearsal.keep.append({node.primitive for node in graph.nodes.values()})  # they own programs too
        for slot, value in graph.constants.items():
            self.values[slot] = value
            self.holders[0].add(slot)
        for k, value in enumerate(inputs):
            if self.uses[~k]:
                self._define(~k, value)
            elif (buffer := buffer_of(value)) in donated:
                self.spare[buffer] = value
                for taker in reserved.get(buffer, [value.shape]):
                    self.takers[taker].append(buffer)
        inputs.clear()

    def program(self, slot: int) -> Outcome:
        raise NotImplementedError

    def _needs(self, step: Group | int) -> list[int]:
        nodes = self.graph.nodes
        if isinstance(step, int):
            return list(nodes[step].operands)
        return [*step.inputs, *(nodes[slot].operands[0] for slot in step.outputs if nodes[slot].kind is Kind.STORE)]

    def _define(self, slot: int, value: Any) -> None:
        self.values[slot] = value
        if isinstance(value, Value):
            self.holders[buffer_of(value)].add(slot)

    def _drop(self, slot: int) -> None:
        value = self.values.pop(slot)
        if isinstance(value, Value):
            self.holders[buffer_of(value)].remove(slot)

    def at_risk(self) -> bool:
        """Whether the plan may still fail after the current step has written."""
        return self.risks > 0 or self.guarding

    def _may_overwrite(self, value: Value, slot: int, in_part: bool = False) -> bool:
        buffer = buffer_of(value)
        if buffer in self.reserved and slot not in self.reserved[buffer]:
            return False
        if (buffer < self.first_temporary and buffer not in self.donated) or not is_overwritable(value):
            return False
        if buffer not in self.precious or not self.at_risk():
            return True
        # To save all of a buffer costs more than to write another.
        return (in_part or self.nested) and self.rehearsal.counters is not None and not value.device

    def _watch_writes(self) -> None:
        self.rehearsal.journaled = (
            set(self.precious) if self.rehearsal.counters is not None and self.at_risk() else set()
        )

    def _take_over(self, operand: int, slot: int, operands: tuple[int, ...], in_part: bool) -> bool:
        """Whether ``slot`` may be made in the memory of one of the current step's operands."""
        if self.uses[operand] or operands.count(operand) > 1:
            return False
        others = self.holders[buffer_of(self.values[operand])] - {operand}
        return self._may_overwrite(self.values[operand], slot, in_part) and all(map(self._evict, others))

    def _evict(self, slot: int) -> bool:
        """Move a small view to a buffer of its own, so that the buffer it was on can be written."""
        before, value = buffer_of(self.values[slot]), retain(self.values[slot])
        self._drop(slot)
        self._define(slot, value)
        return buffer_of(value) != before

    def run(self, guarded: int = 0) -> list[Value]:
        """The results. The first ``guarded`` steps may be interrupted."""
        for step in self.steps:
            self.guarding = len(self.ends) < guarded
            needs = self._needs(step)
            self.uses.subtract(needs)
            start, self.inside = len(self.rehearsal.launches), ()
            name, detail, reads, made = self._alone(step) if isinstance(step, int) else self._together(step)
            undoable = bool(self.rehearsal.journaled)
            for slot in set(needs):
                if not self.uses[slot]:
                    self._drop(slot)
            for slot, value in made.items():
                self._define(slot, value)
            if (end := len(self.rehearsal.launches)) > start:
                parts = [part for each in made.values() for part in (each if type(each) is list else (each,))]
                writes = list(map(buffer_of, parts))
                parts.clear()  # it must not count as an owner
                on_numbers = not self.inside and all(self.graph.specs[slot].weak for slot in made)
                device = (self.graph.specs[step] if isinstance(step, int) else step.space).device
                self.lines.append(Line(name, device, detail, reads, writes, end, on_numbers, undoable, self.inside))
            self.ends.append(end)
            made.clear()
            value = None
        results = [self.values[slot] for slot in self.graph.results]
        self.values.clear()
        self.spare.clear()
        return results

    def _alone(self, slot: int) -> Outcome:
        node, donate = self.graph.nodes[slot], False
        if node.primitive is None:
            parts = self.values[node.operands[0]]
            value, parts[node.params] = parts[node.params], None
            return "", "", [], {slot: value}
        if isinstance(node.primitive, Program):
            self._watch_writes()
            outcome = self.program(slot)
            self._watch_writes()
            self.risks -= is_risky(node)
            return outcome
        self.risks -= bool(node.fallible)
        self._watch_writes()
        if node.primitive.writes:
            saves = node.primitive is scatter or node.primitive is scatter_add  # its kernel keeps the journal
            exposed = buffer_of(self.values[node.operands[0]]) in self.rehearsal.journaled
            donate = (saves or not exposed) and self._take_over(node.operands[0], slot, node.operands, saves)
        operands = [self.values[each] for each in node.operands]
        if node.primitive is patched:
            whole = operands[0] if donate else private_copy(operands[0])
            backend(whole.device).add_to_boxes(whole, [each.box for each in node.params], operands[1:])
            return "add", f"to {len(node.params)} boxes", list(map(buffer_of, operands)), {slot: whole}
        start = len(self.rehearsal.launches)
        result = node.primitive(*operands, params=node.params, donate=donate)
        if type(node.fallible) is str and len(self.rehearsal.launches) > start:
            self.rehearsal.origins.append((start, len(self.rehearsal.launches), node.fallible))
        result = list(result) if type(result) is tuple else result
        return node.primitive.name, type_of(node.spec), list(map(buffer_of, operands)), {slot: result}

    def _together(self, group: Group) -> Outcome:
        nodes = self.graph.nodes
        self._watch_writes()
        last_read = {each: i for i, slot in enumerate(group.members) for each in nodes[slot].reads}
        if group.fold is not None:
            last_read[nodes[group.fold].operands[0]] = len(group.members)
        writers = self._writers(group)
        position = {slot: i for i, slot in enumerate(group.members)}
        made: dict[int, Any] = {}
        targets: dict[int, Value] = {}
        taken: set[int] = set()
        for slot in sorted(group.outputs, key=lambda slot: nodes[slot].kind is not Kind.STORE):
            find = self._store_target if nodes[slot].kind is Kind.STORE else self._result_target
            made[slot], targets[slot] = find(group, slot, position[writers[slot]], last_read, taken)
            taken.add(buffer_of(made[slot]))
            if self.rehearsal.journaled:
                before_writing(targets[slot])
        inputs = [self.values[slot] for slot in group.inputs]
        fold = None if group.fold is None else nodes[group.fold]
        kernel = Kernel(
            group.space, inputs, list(targets.values()), None if fold is None else (fold.primitive, fold.spec)
        )
        registers = {slot: i for i, slot in enumerate(group.inputs)}
        spec_of, register_of = self.graph.specs.__getitem__, registers.__getitem__
        places = {writers[slot]: len(inputs) + i for i, slot in enumerate(targets)}
        for i, slot in enumerate(group.members):
            node = nodes[slot]
            reads = node.reads
            if node.kind is Kind.POINTWISE:
                registers[slot] = kernel.call(
                    node.primitive, [*map(spec_of, reads)], [*map(register_of, reads)], places.get(slot, -1)
                )
            elif writers.get(slot, slot) == slot:
                registers[slot] = kernel.copy(registers[reads[0]], node.spec, places.get(slot, -1))
            for each in reads:
                if last_read[each] == i:
                    kernel.release(registers[each])
        self.rehearsal.keep.append(kernel.code)
        names = [nodes[slot].primitive.name for slot in group.members]
        if group.fold is None or fold is None:
            kernel.launch()
        else:
            made[group.fold] = kernel.launch(registers[fold.operands[0]], fold.params[0])
            names.append(fold.primitive.name)
        while self.staged:
            move(*self.staged.pop())
        detail = f"over {group.space.shape}" + (f": {', '.join(names)}" if len(names) > 1 else "")
        return "fused" if len(names) > 1 else names[0], detail, list(map(buffer_of, inputs)), made

    def _writers(self, group: Group) -> dict[int, int]:
        """For each output, the member that writes it: a stored result goes straight to its place."""
        writers: dict[int, int] = {}
        for slot in group.outputs:
            node, source = self.graph.nodes[slot], self.graph.nodes[slot].operands[-1]
            direct = (
                node.kind is Kind.STORE
                and source not in group.inputs
                and source not in group.outputs
                and source not in writers.values()
                and self.graph.specs[source].dtype == node.spec.dtype
            )
            writers[slot] = source if direct else slot
        return writers

    def _in_the_way(self, buffer: int, target: Value, position: int, last_read: dict[int, int]) -> list[int]:
        """The live slots on a buffer that writing ``target`` at this point of a kernel would spoil."""
        return [
            slot
            for slot in self.holders[buffer]
            if self.uses[slot]
            or (slot in last_read and clashes(self.values[slot], target, last_read[slot] <= position))
        ]

    def _store_target(
        self, group: Group, slot: int, position: int, last_read: dict[int, int], taken: set[int]
    ) -> tuple[Value, Value]:
        node = self.graph.nodes[slot]
        base = self.values[node.operands[0]]
        target = place_of(base, node.params)
        if target is not None and self._may_overwrite(base, slot, True) and buffer_of(base) not in taken:
            blocking = self._in_the_way(buffer_of(base), target, position, last_read)
            if node.operands[0] not in blocking and all(map(self._evict, blocking)):
                return base, target
            # Where only this kernel's own reads are in the way, a copy of the part costs less than one of the whole.
            if base.device and not any(self.uses[each] for each in blocking):
                self.staged.append((target, blank(target, [])))
                return base, self.staged[-1][1]
        base = private_copy(base)
        target = place_of(base, node.params)
        assert target is not None, "every path can address C order"
        return base, target

    def _result_target(
        self, group: Group, slot: int, position: int, last_read: dict[int, int], taken: set[int]
    ) -> tuple[Value, Value]:
        spec = self.graph.nodes[slot].spec
        dying = [self.values[each] for each in group.inputs if not self.uses[each]]
        suitable = self.takers.get(slot) or (self.takers.get(spec.shape, []) if slot in self.results else [])
        for value in chain(dying, (self.spare[each] for each in suitable if each in self.spare)):
            buffer = buffer_of(value)
            fits = value.size == spec.size and value.dtype == spec.dtype and value.shape == spec.shape and not spec.weak
            if not fits or value.device != spec.device or buffer in taken or not self._may_overwrite(value, slot):
                continue
            whole = buffer in self.reserved or self.rehearsal.sizes[buffer] == value.size * value.dtype.itemsize
            if whole and not self._in_the_way(buffer, value, position, last_read):
                self.spare.pop(buffer, None)
                return value, value
        fresh = blank(spec, [self.values[each] for each in group.inputs])
        return fresh, fresh
