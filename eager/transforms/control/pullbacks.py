"""Reverse mode. A program is split into a forward program, which also gives residuals, and a backward one.

A loop's residuals are stacks. Those must stay inside a scope, so a loop that is in none keeps only its operands, and
its backward program is a scope that runs both passes. The same goes for ``PerExample`` and for a checkpoint.
"""

from functools import partial
from typing import Any

from eager._core import ref
from eager._core.convert import operand
from eager._core.recorder import type_of
from eager._core.sharded import installed, layout_of
from eager._core.tape import Tape
from eager._core.value import Value
from eager._kernels.assign import zeros_like
from eager._kernels.numbers import as_number
from eager._kernels.pointwise import astype, keep_weak
from eager._kernels.stacks import EMPTY, pop, push
from eager.ir.block import Block, Marks, Program, is_like, strong
from eager.ir.interpreter import bind, interpret
from eager.ir.programs import COUNT, Call, Cond, While
from eager.ir.tracing import derive
from eager.primitives.elementwise import subtract
from eager.transforms.control import splits
from eager.transforms.control.linearizing import Indices, Linearized, cheap_to_keep, linearized
from eager.transforms.control.per_example import PerExample, can_be_taped, run_per_example
from eager.transforms.control.rewinding import with_shadow, worth_rewinding
from eager.transforms.control.splits import Split

Sums = dict[int, Value]

_STACK = type_of(EMPTY)
_WORTH_A_STACK = 16  # elements of a branch's residual; for fewer, the other branches give zeros


def _zeros(kind: Value) -> Value:
    return operand(kind.dtype.type(0).item()) if kind.weak else zeros_like(kind)


def _is_cut(kind: Value) -> bool:
    return (layout := layout_of(kind)) is not None and layout.is_cut


def _pushed(stack: Value, value: Value, kind: Value) -> Value:
    if _is_cut(kind):
        return installed().push(stack, value, kind)  # type: ignore[no-any-return]
    return push(stack, value, params=(value.ndim, kind.device))


def _popped(stack: Value, kind: Value) -> tuple[Value, Value]:
    if _is_cut(kind):
        return installed().pop(stack, kind)  # type: ignore[no-any-return]
    return pop(stack, params=(tuple(kind.shape), kind.dtype, kind.device, bool(kind.weak)))  # type: ignore[no-any-return]


class _CallSplit(Split):
    def __init__(self, call: Call, active: Marks, stacked: bool) -> None:
        self.passes, self.tracked = linearized(stacked, None, (), call.block, active)
        self.forward, self.kept = Call(self.passes.forward), self.passes.kept

    def backward(self, present: Indices, summed: Indices) -> tuple[Program, Indices]:
        block, reached = self.passes.backward(present, summed)
        return Call(block), reached


class _CondSplit(Split):
    """Each branch gives its own residuals, and blanks for those of the others."""

    def __init__(self, cond: Cond, active: Marks, stacked: bool, cheap: Indices = ()) -> None:
        self.cond, self.stacked = cond, stacked
        self.sides: list[Linearized] = [linearized(stacked, None, cheap, each, active[1:])[0] for each in cond.blocks]
        self.tracked = tuple(map(any, zip(*(side.tracked for side in self.sides), strict=True)))
        self.kept = [0, *sorted({k + 1 for side in self.sides for k in side.kept})]
        self.residuals = [(side, kind) for side in self.sides for kind in side.residuals]
        self.forward = Cond([derive(side.block.inputs, partial(self._forward, side)) for side in self.sides])

    def _is_pushed(self, kind: Value) -> bool:
        return self.stacked and kind.size > _WORTH_A_STACK

    def _forward(self, own: Linearized, inputs: list[Value]) -> list[Value]:
        found = interpret(own.forward, inputs)
        results, supply = found[: len(self.tracked)], iter(found[len(self.tracked) :])
        for side, kind in self.residuals:
            if self._is_pushed(kind):
                results.append(_pushed(EMPTY, next(supply), kind) if side is own else EMPTY)
            else:
                results.append(next(supply) if side is own else _zeros(kind))
        return results

    def backward(self, present: Indices, summed: Indices) -> tuple[Program, Indices]:
        operands = [COUNT, *self.cond.blocks[0].inputs]
        passes = [side.backward(present, tuple(k - 1 for k in summed)) for side in self.sides]
        reached = sorted({k + 1 for _, own in passes for k in own})

        def pull(own: Linearized, block: Block, given: Indices, inputs: list[Value]) -> list[Value]:
            supply = iter(inputs)
            kept = {k - 1: next(supply) for k in self.kept[1:]}
            saved = [kept[k] for k in own.kept]
            for (side, kind), value in zip(self.residuals, supply, strict=False):
                if side is own:
                    saved.append(_popped(value, kind)[1] if self._is_pushed(kind) else value)
            found = dict(zip(given, interpret(block, [*saved, *supply]), strict=True))
            return [found[k - 1] if k - 1 in found else zeros_like(operands[k]) for k in reached]

        types = [operands[k] for k in self.kept[1:]] + self.forward.types[len(self.tracked) :]
        types += [strong(self.cond.types[i]) for i in present] + [strong(operands[k]) for k in summed]
        blocks = [derive(types, partial(pull, side, *each)) for side, each in zip(self.sides, passes, strict=True)]
        return Cond(blocks), tuple(reached)


class _LoopSplit(Split):
    """The forward loop carries a stack for each value that a trip saves. The backward loop pops them."""

    def __init__(self, loop: While, active: Marks) -> None:
        self.loop, self.given, count = loop, active, loop.carried
        (self.passes,), self.active, tracked = loop.spread(active, partial(linearized, True, count + 1, (0,)))
        self.tracked = tracked
        self.varying = [k for k in self.passes.kept if 0 < k <= count]
        # A count that is not saved keeps what is known of its range.
        self.constants = [k for k in self.passes.kept if k > count]
        self.kept = self.constants + [0] * loop.counted
        self.pushed = [loop.body.inputs[k] for k in self.varying] + self.passes.residuals
        types = loop.body.inputs
        body = derive([*types[: count + 1], *[_STACK] * len(self.pushed), *types[count + 1 :]], self._trip)
        self.stacking = While(body, count + len(self.pushed))
        self.forward = Call(derive([COUNT if loop.counted else loop.body.types[-1], *types[1:]], self._forward))

    def _trip(self, inputs: list[Value]) -> list[Value]:
        end, results = self.loop.carried + 1, len(self.loop.body.results)
        stacks, own = inputs[end : end + len(self.pushed)], inputs[:end] + inputs[end + len(self.pushed) :]
        # The carries are pushed first, so that the body may overwrite them.
        pushed = list(map(_pushed, stacks, [own[k] for k in self.varying], self.pushed))
        found = interpret(self.passes.forward, own)
        pushed += map(_pushed, stacks[len(pushed) :], found[results:], self.pushed[len(pushed) :])
        return [*found[: end - 1], *pushed, *found[end - 1 : results]]

    def _forward(self, inputs: list[Value]) -> list[Value]:
        count = self.loop.carried
        *found, trips = bind(self.stacking, [*inputs[: count + 1], *[EMPTY] * len(self.pushed), *inputs[count + 1 :]])
        return [*found[:count], trips, *[trips] * (not self.loop.counted), *found[count:]]

    def pull(self, saved: list[Value], cotangents: Sums, totals: Sums) -> Sums:
        loop, present, summed = self.backward_for(tuple(sorted(cotangents)), ())
        types, (trips, *stacks) = self.loop.body.inputs, saved[len(self.constants) :]
        trips = trips if is_like(trips, COUNT) else as_number(astype(trips, params=COUNT.dtype))
        carries = [cotangents.pop(i) if i in cotangents else zeros_like(types[i + 1]) for i in present]
        carries += [totals.pop(k) if k in totals else zeros_like(types[k]) for k in summed]
        carries[:] = [trips, *carries, *stacks, trips, *saved[: len(self.constants)]]
        found = zip([*(i + 1 for i in present), *summed], bind(loop, carries), strict=False)
        return {k: each for k, each in found if self.given[k]}

    def backward(self, present: Indices, _: Indices) -> tuple[Program, Indices, Indices]:
        count, types = self.loop.carried, self.loop.body.inputs
        summed = tuple(k for k in range(count + 1, len(types)) if self.active[k])
        while True:
            block, reached = self.passes.backward(present, summed)
            grown = tuple(sorted({k - 1 for k in reached if k <= count}.union(present)))
            if grown == present:
                break
            present = grown
        carried = [*(i + 1 for i in present), *summed]

        def trip(inputs: list[Value]) -> list[Value]:
            done, *rest = inputs
            sums, stacks = rest[: len(carried)], rest[len(carried) : len(carried) + len(self.pushed)]
            trips, *constants = rest[len(carried) + len(self.pushed) :]
            popped = list(map(_popped, stacks, self.pushed))
            kept = dict(zip(self.varying, [top for _, top in popped], strict=False))
            kept |= dict(zip(self.constants, constants, strict=True))
            kept[0] = subtract.primitive(subtract.primitive(trips, 1, params=keep_weak), done, params=keep_weak)
            saved = [kept[k] for k in self.passes.kept] + [top for _, top in popped[len(self.varying) :]]
            found = dict(zip(reached, interpret(block, saved + sums), strict=True))
            return [found[k] if k in found else zeros_like(types[k]) for k in carried] + [rest for rest, _ in popped]

        inputs = [COUNT, *(strong(types[k]) for k in carried), *[_STACK] * len(self.pushed), COUNT]
        body = derive(inputs + [types[k] for k in self.constants], trip)
        return While(body, len(carried) + len(self.pushed)), present, summed


class _RewoundSplit(Split):
    """A loop with an undo log for some of its carries, whose final values are its last residuals."""

    def __init__(self, loop: While, active: Marks, roots: list[int]) -> None:
        self.roots, self.end, own = roots, loop.carried + 1, loop
        for each in roots:
            own = with_shadow(own, each)[0]
        self.inner = _LoopSplit(own, (*active[: self.end], *[True] * len(roots), *active[self.end :]))
        self.kept = list(map(self._position, self.inner.kept))
        self.tracked = (*self.inner.tracked[: loop.carried], self.inner.tracked[-1])
        types = self.inner.forward.blocks[0].inputs
        self.forward = Call(derive(types[: self.end] + types[self.end + len(roots) :], self._forward))

    def _position(self, k: int) -> int:
        """Of an operand, without the shadows."""
        return k if k < self.end else k - len(self.roots)

    def _forward(self, inputs: list[Value]) -> list[Value]:
        inputs[self.end : self.end] = [zeros_like(inputs[i + 1]) for i in self.roots]
        found = bind(self.inner.forward, inputs)
        del found[self.end - 1 : self.end - 1 + len(self.roots)]
        return found + [found[i] for i in self.roots]

    def pull(self, saved: list[Value], cotangents: Sums, totals: Sums) -> Sums:
        shadows = range(self.end, self.end + len(self.roots))
        cotangents |= {k - 1: saved.pop() for k in reversed(shadows)}
        sums = {k + len(shadows): totals.pop(k) for k in list(totals) if k >= self.end}
        found = self.inner.pull_onto(saved, cotangents, sums)
        return {self._position(k): x for k, x in found.items() if k not in shadows}


def _loop_split(loop: While, active: Marks) -> Split:
    roots = worth_rewinding(loop)
    return _RewoundSplit(loop, active, roots) if roots else _LoopSplit(loop, active)


class _Recomputed(Split):
    def __init__(self, program: Program, active: Marks, types: list[Value]) -> None:
        self.inner, self.types = _stacking(program, active), types
        self.forward, self.tracked, self.kept = program, self.inner.tracked, list(range(len(types)))

    def backward(self, present: Indices, summed: Indices) -> tuple[Call, list[int]]:
        """Both passes, as a program of the operands, the cotangents and the totals."""
        reached: list[int] = []

        def both(inputs: list[Value]) -> list[Value]:
            operands, rest = inputs[: len(self.types)], inputs[len(self.types) :]
            saved = [operands[k] for k in self.inner.kept] + bind(self.inner.forward, operands)[len(self.tracked) :]
            cotangents = dict(zip(present, rest, strict=False))
            totals = dict(zip(summed, rest[len(present) :], strict=True))
            found = self.inner.pull_onto(saved, cotangents, totals)
            reached.extend(found)
            return list(found.values())

        seeds = [*(self.forward.types[i] for i in present), *(self.types[k] for k in summed)]
        types = [*self.types, *map(strong, seeds)]
        return Call(derive(types, both), scoped=True), reached


class _PerExampleSplit(Split):
    """The backward program is each example's own, and a shared operand's cotangent is their sum."""

    def __init__(self, examples: PerExample, active: Marks) -> None:
        self.examples, self.active = examples, active
        self.each = _Recomputed(Call(examples.block), active, examples.block.inputs)
        self.forward, self.tracked, self.kept = examples, self.each.tracked, self.each.kept

    def pull(self, saved: list[Value], cotangents: Sums, totals: Sums) -> Sums:
        return super().pull(saved, cotangents, {})

    def backward(self, present: Indices, _: Indices) -> tuple[Program, list[int]]:
        examples, (scope, reached) = self.examples, self.each.backward_for(present, ())
        mapped = (*examples.mapped, *(not examples.summed[i] for i in present))
        summed = tuple(not examples.mapped[k] for k in reached)
        shortcut = partial(self._on_a_tape, present, reached) if any(summed) and can_be_taped(examples.block) else None
        return PerExample(Block.of(scope, scope.block.inputs), examples.size, mapped, summed, shortcut), reached

    def _on_a_tape(self, present: Indices, reached: list[int], operands: list[Any]) -> list[Value]:
        """The backward pass without a cotangent of each shared operand for each example."""
        tape, seeds = Tape(), operands[len(self.kept) :]
        del operands[len(self.kept) :]
        try:
            for k in reached:
                operands[k] = tape.watch(operands[k])
            leaves = [operands[k].extra for k in reached]
            results = run_per_example(self.examples, operands)
        finally:
            ref.finish(tape)
        return tape.backward([results[i] for i in present], seeds, leaves, consume=True)


def _stacking(program: Any, active: Marks) -> Split:
    """The split of a loop or a call for use inside a scope, which does not run it again."""
    if isinstance(program, While):
        return program.derived(("split", active), lambda: _loop_split(program, active))
    return program.derived(("split", active), lambda: _CallSplit(program, active, True))  # type: ignore[no-any-return]


def _split(program: Any, active: Marks, stacked: bool, operands: list[Value]) -> Split:
    if isinstance(program, PerExample):
        return _PerExampleSplit(program, active)
    has_stacks = isinstance(program, While) or (isinstance(program, Call) and program.scoped)
    if (has_stacks and not stacked) or (isinstance(program, Call) and program.recomputes):
        return _Recomputed(program, active, list(map(type_of, operands)))
    if stacked and isinstance(program, Cond):
        return _CondSplit(program, active, True, cheap_to_keep(operands[1:]))
    if stacked:
        return _stacking(program, active)
    return (_CondSplit if isinstance(program, Cond) else _CallSplit)(program, active, False)


follow = partial(splits.follow, _split)
