"""From a graph to a plan: rehearse its steps, deciding which buffers each may overwrite."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any

from eager._core.callback import PYTHON_TASK
from eager._core.dispatch import swap_recorder, thread_state
from eager._core.memory import retain
from eager._core.replay import Plan, Rehearsal, buffer_of, clashes, is_overwritable, layout_of
from eager._core.value import Value
from eager._kernels.fused import Kernel, blank, place_of, private_copy
from eager.graph.buffers import pack
from eager.graph.fusion import Group, schedule
from eager.graph.listing import Line, listing, type_of
from eager.graph.nodes import Graph, Kind, Recorded, is_write

_LONGEST_TAIL = 2**28  # units of work, each of about a nanosecond or less


def make_plan(
    inputs: list[Value],
    recorded: list[Recorded],
    results: list[int],
    donated: Sequence[int],
    written: Sequence[int] = (),
    *,
    fusing: bool = True,
) -> Plan:
    """A plan for inputs laid out like these.

    It may put anything in a ``donated`` input. Into input ``written[j]`` it may put only result ``j``.
    """
    state = thread_state()
    outer, muted, state.muted = swap_recorder(None), state.muted, True
    try:
        layouts = list(map(layout_of, inputs))
        graph = Graph(layouts, recorded, results)
        steps, guarded = schedule(graph, fusing), 0
        while True:
            with Rehearsal() as rehearsal:
                stand_ins = [rehearsal.input_like(value) for value in inputs]
                walk = _Walk(graph, steps, stand_ins, {*donated, *written}, written, rehearsal)
                values = walk.run(guarded)
            if guarded or not (guarded := walk.steps_to_guard()):
                break
    finally:
        swap_recorder(outer)
        state.muted = muted
    numbers = list(range(1, len(inputs) + 1))
    places, arenas = pack(rehearsal, numbers + [buffer_of(value) for value in values])
    kernels = [
        (None if line.on_numbers else line.name, line.device, line.end, bool(walk.overwritten_by(line)))
        for line in walk.lines
    ]
    plan = Plan(rehearsal, layouts, values, places, arenas, kernels, walk.keep, False)
    plan.describe = partial(listing, walk.lines, layouts, values, rehearsal.sizes, places, arenas)
    return plan


class _Walk:
    """Runs the steps on rehearsed values, letting go of each after its last use."""

    def __init__(
        self,
        graph: Graph,
        steps: list[Group | int],
        inputs: list[Value],
        donated: set[int],
        written: Sequence[int],
        rehearsal: Rehearsal,
    ) -> None:
        self.graph = graph
        self.rehearsal = rehearsal
        self.steps = steps
        self.values: dict[int, Any] = {}
        self.holders: defaultdict[int, set[int]] = defaultdict(set)  # the live slots on each buffer
        self.uses = Counter([each for step in self.steps for each in self._needs(step)] + graph.results)
        self.kept = {k + 1 for k in range(len(inputs)) if k not in donated}
        self.reserved = {k + 1: graph.lineage(graph.results[j]) for j, k in enumerate(written)}  # for these slots
        self.first_temporary = len(inputs) + 1
        self.risks = sum(node.fallible for node in graph.nodes.values())
        self.guarding = False  # the current step may be interrupted, so it must leave the inputs alone
        self.ends: list[int] = []  # the number of launches after each step
        self.results = set(graph.results)
        self.spare: dict[int, Value] = {}  # donated inputs that nothing reads, by buffer
        self.takers: defaultdict[Any, list[int]] = defaultdict(list)  # those buffers, by the slot or shape they suit
        self.lines: list[Line] = []
        self.keep: list[Any] = list({node.primitive for node in graph.nodes.values()})  # they own programs too
        for k in range(len(inputs)):
            if self.uses[~k]:
                self._define(~k, inputs[k])
            elif k in donated:
                self.spare[k + 1] = inputs[k]
                for taker in self.reserved.get(k + 1, [inputs[k].shape]):
                    self.takers[taker].append(k + 1)
        inputs.clear()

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

    def _may_overwrite(self, value: Value, slot: int) -> bool:
        buffer = buffer_of(value)
        if buffer in self.reserved and slot not in self.reserved[buffer]:
            return False
        # A step that raises must find the caller's tensors as they were.
        protected = buffer in self.kept or ((self.risks > 0 or self.guarding) and buffer < self.first_temporary)
        return buffer != 0 and not protected and is_overwritable(value)

    def _evict(self, slot: int) -> bool:
        """Move a small view to a buffer of its own, so that the buffer it was on can be written."""
        before, value = buffer_of(self.values[slot]), retain(self.values[slot])
        self._drop(slot)
        self._define(slot, value)
        return buffer_of(value) != before

    def overwritten_by(self, line: Line) -> set[int]:
        return {buffer for buffer in line.writes if 0 < buffer < self.first_temporary}

    def steps_to_guard(self) -> int:
        """How many steps a second walk must keep off the inputs, or 0 if this one's plan will do.

        A plan that has overwritten an input must run to its end. So what follows may hold no Python, which Ctrl-C
        would stop, and no more work than takes a moment, or than a few copies of those inputs would.
        """
        overwriting = [line for line in self.lines if self.overwritten_by(line)]
        if not overwriting:
            return 0
        nbytes = sum(self.rehearsal.sizes[each] for each in set().union(*map(self.overwritten_by, overwriting)))
        launches, allowance = self.rehearsal.launches, max(_LONGEST_TAIL, 4 * nbytes)
        for i in range(len(launches) - 1, overwriting[0].end - 1, -1):
            task, _, _, work = launches[i]
            allowance -= work + 64
            if task == PYTHON_TASK or allowance < 0:
                return bisect(self.ends, i) + (task == PYTHON_TASK)
        return 0

    def run(self, guarded: int) -> list[Value]:
        for step in self.steps:
            self.guarding = len(self.ends) < guarded
            needs = self._needs(step)
            self.uses.subtract(needs)
            start = len(self.rehearsal.launches)
            name, detail, reads, made = self._alone(step) if isinstance(step, int) else self._together(step)
            for slot in set(needs):
                if not self.uses[slot]:
                    self._drop(slot)
            for slot, value in made.items():
                self._define(slot, value)
            if len(self.rehearsal.launches) > start:
                parts = [part for each in made.values() for part in (each if type(each) is tuple else (each,))]
                writes = list(map(buffer_of, parts))
                parts.clear()  # it must not count as an owner
                on_numbers = all(self.graph.specs[slot].weak for slot in made)
                device = (self.graph.specs[step] if isinstance(step, int) else step.space).device
                self.lines.append(Line(name, device, detail, reads, writes, len(self.rehearsal.launches), on_numbers))
            self.ends.append(len(self.rehearsal.launches))
            made.clear()
            value = None
        start = len(self.rehearsal.launches)
        results = [self.values[slot] for slot in self.graph.results]
        in_place = [slot in self.reserved.get(buffer_of(self.values[slot]), ()) for slot in self.graph.results]
        results = [value if stays else retain(value) for value, stays in zip(results, in_place, strict=True)]
        if len(self.rehearsal.launches) > start:
            device = max(value.device for value in results)
            self.lines.append(Line("copy", device, "small views", [], [], len(self.rehearsal.launches)))
        return results

    def _alone(self, slot: int) -> tuple[str, str, list[int], dict[int, Any]]:
        node, donate = self.graph.nodes[slot], False
        first = node.operands[0]
        if node.primitive is None:
            return "", "", [], {slot: self.values[first][node.params]}
        self.risks -= node.fallible
        if is_write(node.primitive) and not self.uses[first] and node.operands.count(first) == 1:
            others = self.holders[buffer_of(self.values[first])] - {first}
            donate = self._may_overwrite(self.values[first], slot) and all(map(self._evict, others))
        operands = [self.values[each] for each in node.operands]
        result = node.primitive(*operands, params=node.params, donate=donate)
        return node.primitive.name, type_of(node.spec), list(map(buffer_of, operands)), {slot: result}

    def _together(self, group: Group) -> tuple[str, str, list[int], dict[int, Any]]:
        nodes = self.graph.nodes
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
        self.keep.append(kernel.code)
        names = [nodes[slot].primitive.name for slot in group.members]
        if group.fold is None or fold is None:
            kernel.launch()
        else:
            made[group.fold] = kernel.launch(registers[fold.operands[0]], fold.params[0])
            names.append(fold.primitive.name)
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
        if target is not None and self._may_overwrite(base, slot) and buffer_of(base) not in taken:
            blocking = self._in_the_way(buffer_of(base), target, position, last_read)
            if node.operands[0] not in blocking and all(map(self._evict, blocking)):
                return base, target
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
