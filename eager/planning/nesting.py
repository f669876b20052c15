"""Branches, loops and scopes in a plan. Each result of a branch, and each carry, has one buffer: its *home*."""

from collections.abc import Collection
from typing import Any

from eager._core.jumps import Label, enter_loop, jump, jump_if_above, move, repeat_loop
from eager._core.logs import before_writing
from eager._core.memory import resident
from eager._core.replay import buffer_of, layout_of
from eager._core.value import Value
from eager._kernels.fused import blank, private_copy
from eager._kernels.stacks import close_scope, open_scope
from eager.codegen.choosing import Native, has_loop
from eager.ir.block import Block, is_like
from eager.ir.dataflow import Graph
from eager.ir.programs import COUNT, Call, Cond, While
from eager.planning.fusion import schedule
from eager.planning.listing import Line
from eager.planning.stencils import merge_additions, redirect, sweeps_itself
from eager.planning.walk import Outcome, Walk, is_risky


def _is_at(value: Value, home: Value) -> bool:
    """Whether a value that a walk has made is its home, element for element."""
    return value is home or (value.size == 0 and home.size == 0)


def _in_c_order(value: Value) -> bool:
    lengths = [(length, step) for length, step in zip(value.shape, value.steps, strict=True) if length > 1]
    steps = [1, *(length * step for length, step in reversed(lengths))]
    return [step for _, step in reversed(lengths)] == steps[:-1]


def _turning(loop: While, inputs: list[Value]) -> list[int]:
    """The carries that take turns with a copy."""
    if not any(kind.device for kind in loop.types):
        return []
    graph = Graph(loop.body, list(map(layout_of, inputs)), len(inputs), (Native,))
    return [index for index in range(loop.carried) if sweeps_itself(graph, graph.results[index], ~(index + 1))]


class NestingWalk(Walk):
    launches_code = True  # or it only lists it
    listed: tuple[str, ...] = ()

    def program(self, slot: int) -> Outcome:
        node = self.graph.nodes[slot]
        if isinstance(node.primitive, Native):
            return self._native(slot)
        homes = self._homes(slot)
        operands = [self.values[each] for each in node.operands]
        reads = list(map(buffer_of, operands))
        if isinstance(node.primitive, While):
            detail, results = self._loop(node.primitive, operands, homes)
        elif isinstance(node.primitive, Cond):
            detail, results = self._branch(node.primitive, operands, homes)
        else:
            detail, results = self._scope(node.primitive, operands, homes)
        return node.primitive.name, detail, reads, {slot: results}

    def _native(self, slot: int) -> Outcome:
        """Generated code keeps no journal. If it may fail, it works on a copy of an input that must then be whole."""
        from eager.backends.llvm.compiling import CompiledNest

        node = self.graph.nodes[slot]
        native, own_risk = node.primitive, is_risky(node)
        self.risks -= own_risk
        positions = {k: native.homes[k] for k in self._homes(slot, in_part=False)}
        results = self._whole_writes(slot, positions)
        self._watch_writes()
        self.risks += own_risk
        operands = [self.values[each] for each in node.operands]
        reads = list(map(buffer_of, operands))
        results |= {k: operands[position] for k, position in positions.items()}
        homes, results = (
            results,
            {k: results[k] if k in results else blank(kind, []) for k, kind in enumerate(native.types)},
        )

        def lowered() -> Any:
            given = [*operands, *(x for k, x in results.items() if k not in positions)]
            key = tuple(x.steps for x in given), tuple(sorted(positions.items()))
            return native.derived(key, lambda: CompiledNest(native, *key)), given

        may_fail = bool(homes) and lowered()[0].may_fail
        for k, home in homes.items():
            if self.nested:  # an outer loop has chosen it, so the journal has it whole, once
                before_writing(home)
            elif may_fail and buffer_of(home) in self.precious and native.homes.get(k, -1) == positions.get(k):
                results[k] = operands[positions[k]] = private_copy(home)
            elif may_fail and buffer_of(home) in self.precious:
                results[k], _ = blank(native.types[k], []), positions.pop(k, None)
        nest, given = lowered()
        self.rehearsal.keep.append(nest.launch(given) if self.launches_code else nest)
        self.listed += tuple(nest.listing()) if not self.launches_code else ()
        self.rehearsal.journaled = self.rehearsal.journaled if self.nested else set()
        return native.name if has_loop(native) else "fused", "", reads, {slot: list(results.values())}

    def _picks(self, slot: int) -> dict[int, int]:
        """The slots of a program's results."""
        nodes, later = self.graph.nodes, range(slot + 1, slot + 1 + len(self.graph.nodes[slot].primitive.types))
        return {
            nodes[x].params: x
            for x in later
            if x in nodes and nodes[x].primitive is None and nodes[x].operands[0] == slot
        }

    def _whole_writes(self, slot: int, positions: dict[int, int]) -> dict[int, Value]:
        """For the results that replace all of an input: its memory, or if that is an operand, a further position."""
        node, found = self.graph.nodes[slot], {}
        for k, pick in self._picks(slot).items():
            buffers = [buffer for buffer, slots in self.reserved.items() if pick in slots and k not in positions]
            for buffer in buffers[:1]:
                held = [i for i, x in enumerate(node.operands) if buffer_of(self.values[x]) == buffer]
                value = self.values[node.operands[held[0]]] if held else self.spare.get(buffer)
                if value is None or not is_like(value, node.primitive.types[k]):
                    continue
                if not held and self._may_overwrite(value, pick):
                    found[k] = self.spare.pop(buffer)
                elif held and held[0] not in positions.values() and node.operands[held[0]] < 0:
                    is_free = self._take_over(node.operands[held[0]], pick, node.operands, False)
                    positions |= {k: held[0]} if is_free else {}
        return found

    def _homes(self, slot: int, in_part: bool = True) -> dict[int, Value]:
        """The results that can have an operand's memory, and that operand."""
        node, picks, found = self.graph.nodes[slot], self._picks(slot), {}
        for index, position in node.primitive.homes.items():
            value = self.values[node.operands[position]]
            # A flat path would copy any other order at each trip, but the caller's own memory is where a write belongs.
            suits = buffer_of(value) in self.reserved or _in_c_order(value)
            if suits and self._take_over(node.operands[position], picks.get(index, slot), node.operands, in_part):
                found[index] = value
        return found

    def _inner(
        self, block: Block, inputs: list[Value], homes: dict[int, Value], turning: Collection[int] = ()
    ) -> tuple[list[Value], list[Line]]:
        """Walk a Block. It may overwrite the homes, each with what leads to its own result.

        The home of a ``turning`` result is the other copy of a carry that sweeps itself.
        """
        given = list(inputs)
        given += [home for home in homes.values() if not any(home is each for each in inputs)]
        graph = Graph(block, list(map(layout_of, inputs)), len(given), (Native,))
        for index in turning:
            redirect(graph, graph.results[index], ~next(k for k, x in enumerate(given) if x is homes[index]))
        merge_additions(graph)
        reserved = {buffer_of(home): graph.lineage(graph.results[index]) for index, home in homes.items()}
        walk = NestingWalk(graph, schedule(graph, True), given, set(reserved), reserved, self.precious, self.rehearsal)
        walk.nested, walk.risks = True, walk.risks + self.at_risk()
        walk.launches_code = self.launches_code
        results = walk.run()
        self.listed += walk.listed
        self._watch_writes()
        return results, walk.lines

    def _bring_home(self, results: list[Value], homes: dict[int, Value]) -> None:
        """Copy each result to its home, as if all at once. Any other result is taken out of the way too."""
        pending = [index for index, home in homes.items() if not _is_at(results[index], home)]
        targets = {buffer_of(homes[index]) for index in pending}
        for index, value in enumerate(results):
            if buffer_of(value) in targets and (index in pending or index not in homes):
                results[index] = private_copy(value)
        for index in pending:
            before_writing(homes[index])
            move(homes[index], results[index])

    def _loop(self, loop: While, operands: list[Value], homes: dict[int, Value]) -> tuple[str, list[Any]]:
        for index in range(loop.carried):
            if index not in homes:
                homes[index] = blank(loop.body.inputs[index + 1], [])
                move(homes[index], operands[index + 1])
        carries = [homes[index] for index in range(loop.carried)]
        control, trip, start, end = resident(operands[0], 0), blank(COUNT, []), Label(), Label()
        constants = operands[loop.carried + 1 :]
        spares = {index: private_copy(homes[index]) for index in _turning(loop, [trip, *carries, *constants])}

        def make_trip(old: dict[int, Value], new: dict[int, Value], following: Label) -> list[Line]:
            inputs = [trip, *(old[index] for index in range(loop.carried)), *constants]
            results, lines = self._inner(loop.body, inputs, new, spares)
            self._bring_home(results, new)
            repeat_loop(control if loop.counted else results[-1], trip, following)
            return lines

        enter_loop(control, trip, end)
        start.place()
        if spares:
            make_trip(homes, homes | spares, second := Label())
            for index, spare in spares.items():
                move(homes[index], spare)
            jump(end)
            second.place()
        lines = make_trip(homes | spares, homes, start)
        end.place()
        self.inside = (("each trip", lines),)
        return "", [*carries, trip]

    def _branch(self, cond: Cond, operands: list[Value], homes: dict[int, Value]) -> tuple[str, list[Any]]:
        homes = {index: homes[index] if index in homes else blank(kind, []) for index, kind in enumerate(cond.types)}
        index, end, inside = resident(operands[0], 0), Label(), []
        for number, block in enumerate(cond.blocks):
            following, is_last = Label(), number == len(cond.blocks) - 1
            if not is_last:
                jump_if_above(index, number, following)
            results, lines = self._inner(block, operands[1:], homes)
            self._bring_home(results, homes)
            results.clear()
            if not is_last:
                jump(end)
            following.place()
            inside.append((f"branch {number}", lines))
        end.place()
        self.inside = tuple(inside)
        return "", list(homes.values())

    def _scope(self, call: Call, operands: list[Value], homes: dict[int, Value]) -> tuple[str, list[Any]]:
        mark = open_scope()
        results, lines = self._inner(call.block, operands, homes)
        close_scope(mark)
        self.inside = (("with its own stacks", lines),)
        return "", results
