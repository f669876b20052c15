"""A Block for each example of a batch, where the examples may take different ways through it.

It runs with array kernels. A branch splits the examples, and a loop retires those that have finished. A large array
stays where it is: reads and writes of its parts get the examples' row numbers as one more index.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from eager._core import ref
from eager._core.convert import operand
from eager._core.dispatch import is_sole
from eager._core.functions import join
from eager._core.host import borrow, concrete, peek
from eager._core.memory import retain
from eager._core.path import Path
from eager._core.recorder import new_type, type_of
from eager._core.value import Value
from eager._core.views import broadcast, narrow, reshape
from eager._kernels.assign import InPlace, update, viewing, zeros_like
from eager._kernels.index import gather, scatter, scatter_add
from eager._kernels.reduce import axes_mask, total
from eager._kernels.stacks import pop, push
from eager.codegen import choosing
from eager.codegen.gathering import gathered
from eager.ir.block import Block, Marks, Program, where_marked
from eager.ir.interpreter import alone, apply_node, interpret, may_plan
from eager.ir.programs import Cond, Custom, Evaluate, ForEach, Pruned, While
from eager.planning import tiers
from eager.transforms.batching import Batching
from eager.transforms.control.rows import Numbers, Rows, aligned, among, batch_of, put, with_examples
from eager.transforms.control.selecting import FEW_ELEMENTS, is_cheap, selected

_MOST_SUMMED = 2**18  # elements


class PerExample(ForEach):
    """A ``shortcut`` gives the same results from the same operands."""

    def __init__(
        self,
        block: Block,
        size: int,
        mapped: Marks,
        summed: Marks,
        shortcut: Callable[[list[Value]], list[Value]] | None = None,
    ) -> None:
        super().__init__(block, size, mapped, summed)
        self.shortcut = shortcut

    def pruned(self, wanted: tuple[int, ...]) -> Pruned:
        def make() -> Pruned:
            block = self.block.giving(wanted)
            mapped, summed = tuple(self.mapped[k] for k in block.used), tuple(self.summed[i] for i in wanted)
            lean = block.taking(block.used)
            return self if lean is self.block else PerExample(lean, self.size, mapped, summed), block.used, wanted

        return super().pruned(wanted) if self.shortcut else self.derived(("pruned", wanted), make)

    def run(self, operands: list[Any], evaluate: Evaluate) -> list[Any]:
        if self.size and may_plan(operands):
            types, fast_math = list(map(type_of, operands)), bool(choosing.jit.fast_math)
            examples = self.derived(("examples", fast_math), lambda: tiers.Examples(self, types, fast_math))
            if examples.native is not None:
                return examples.run(operands, run_per_example)
            if (block := gathered(whole := alone(self, operands))) is not whole:
                return interpret(block, operands)
        return self.by_kernels(operands)

    def by_kernels(self, operands: list[Any]) -> list[Any]:
        return self.shortcut(operands) if self.shortcut else run_per_example(self, operands)


def can_be_taped(block: Block) -> bool:
    """Whether a tape gets the right derivative from its operations alone, and may go back once the Block has ended."""
    return not any(each is push or each is pop or isinstance(each, Custom) for each in block.primitives)


def _summed(batch: Value, axis: int) -> Value:
    return total(batch, params=(axes_mask("sum", axis, batch.ndim), False, batch.dtype))


def run_per_example(examples: ForEach, operands: list[Any]) -> list[Value]:
    """The results, by primitives that any trace beneath can follow."""
    if examples.size == 0:
        return list(map(zeros_like, examples.types))
    each = sum(x.size for x in where_marked(examples.types, examples.summed))
    room = max(_MOST_SUMMED, sum(x.size for x in where_marked(operands, examples.mapped)))
    if (step := max(1, room // max(each, 1))) < examples.size:
        return _in_parts(examples, operands, step)
    triples = zip(operands, examples.mapped, examples.block.inputs, strict=True)
    inputs = [Rows(x, None, kind.weak) if marked else x for x, marked, kind in triples]
    operands.clear()
    trace = Batching.of_blocks(examples.size)
    try:
        results = _Examples(trace, examples.size).evaluate(examples.block, inputs)
    finally:
        ref.finish(trace)
    batches = [batch_of(each, examples.size) for each in results]
    return [_summed(x, 0) if summed else retain(x) for x, summed in zip(batches, examples.summed, strict=True)]


def _in_parts(examples: ForEach, operands: list[Any], step: int) -> list[Value]:
    """Each example has its own term of a summed result, so only this many run at once."""
    found: list[list[Value]] = [[] for _ in examples.types]
    for start in range(0, examples.size, step):
        stop = min(start + step, examples.size)
        own = [narrow(x, 0, start, stop) if marked else x for x, marked in zip(operands, examples.mapped, strict=True)]
        part = run_per_example(PerExample(examples.block, stop - start, examples.mapped, examples.summed), own)
        triples = zip(found, part, examples.summed, strict=True)
        found = [[so_far[0] + x] if summed and so_far else [*so_far, x] for so_far, x, summed in triples]
    operands.clear()
    return [each[0] if summed else join(each, 0, False) for each, summed in zip(found, examples.summed, strict=True)]


def _numbers(x: Any) -> Any:
    return np.array(peek(concrete(x.batch() if type(x) is Rows else x)))


def _is_large(x: Any) -> bool:
    return (x.example_size if type(x) is Rows else x.size) > FEW_ELEMENTS


class _Assembly:
    """A result for all the examples of a branch or a loop, put together from those of each group."""

    def __init__(self, kind: Value, count: int, operands: list[Any] | None = None, position: int = 0) -> None:
        """It starts out as an operand, if there is one, and takes that out of the list."""
        self.weak = kind.weak
        self.rows: Numbers | None = None
        self.origin: Rows | None = None  # where the operand's rows are, if they could not be written there
        if operands is None:
            self.box = [zeros_like(new_type((count, *kind.shape), kind.dtype, kind.device))]
            return
        x, operands[position] = operands[position], None
        if type(x) is not Rows or x.rows is None:
            self.box = [batch_of(x, count)]
            return
        self.box, self.rows, copy, newer = [x.whole], x.rows, x.copy, x.newer
        del x
        if newer or not is_sole(self.box, 0):
            self.origin = Rows(self.box.pop(), self.rows, newer=copy)
            self.box, self.rows = [self.origin.batch()], None
            self.origin.copy = None

    def show(self, chosen: Numbers) -> Rows:
        return Rows(self.box[0], chosen.within(self.rows))

    def lend(self, chosen: Numbers) -> Rows:
        """Hand over the array, for writes to these examples."""
        return Rows(self.box.pop(), chosen.within(self.rows))

    def take_back(self, results: list[Any], index: int) -> None:
        x, results[index] = results[index], None
        self.box, rows, copy = [x.whole], x.rows, x.copy if x.newer else None
        del x
        if copy is not None:
            put(self.box, rows, copy)

    def fill(self, chosen: Numbers, x: Any) -> None:
        put(self.box, chosen.within(self.rows), x.batch() if type(x) is Rows else x)

    def result(self) -> Rows:
        if self.origin is None:
            return Rows(self.box.pop(), self.rows, self.weak)
        return Rows(self.origin.whole, self.origin.rows, newer=self.box.pop())


class _Examples:
    """Runs Blocks for so many examples. A value is ``Rows``, or else they all share it.

    Whatever is a write to ``Rows`` gives ``Rows`` with the same row numbers, so that an assembly can take it back.
    """

    def __init__(self, trace: Batching, count: int) -> None:
        self.trace, self.count = trace, count

    def evaluate(self, block: Block, inputs: list[Any]) -> list[Any]:
        return interpret(block, inputs, self.step)

    def step(self, primitive: Any, operands: list[Any], params: Any) -> Any:
        if Rows not in map(type, operands):
            return apply_node(primitive, operands, params)
        if isinstance(primitive, Cond):
            return self._branch(primitive, operands)
        if isinstance(primitive, While):
            return self._loop(primitive, operands)
        if isinstance(primitive, PerExample):
            return self._nested(primitive, operands)
        if isinstance(primitive, Program):
            return primitive.run(operands, self.evaluate)
        if type(operands[0]) is not Rows or operands[0].rows is None or not _is_large(operands[0]):
            return self._batched(primitive, operands, params)
        if primitive.writes:
            return self._write(primitive, operands, params)
        if primitive in (viewing, gather) and operands[0].copy is None and _is_simple(primitive, operands, params):
            return self._read(operands, *((params, 0) if primitive is viewing else params[:2]))
        return self._batched(primitive, operands, params)

    def _wrapped(self, operands: list[Any]) -> list[Any]:
        operands[:] = [self.trace.example_of(x.batch(), x.weak) if type(x) is Rows else x for x in operands]
        return operands

    def _unwrapped(self, x: Any) -> Any:
        return Rows(retain(x.inner), None, x.weak) if self.trace.owns(x) else x

    def _batched(self, primitive: Any, operands: list[Any], params: Any) -> Any:
        found = apply_node(primitive, self._wrapped(operands), params)
        return tuple(map(self._unwrapped, found)) if type(found) is tuple else self._unwrapped(found)

    def _selection(self, whole: Value, rows: Numbers, indices: list[Any], path: Path, rank: int) -> tuple[Any, Any]:
        """The indices and parameters that reach the same elements of each of these rows."""
        numbers = reshape(rows.value, (self.count, *[1] * rank), None)
        params = (with_examples(path, whole.shape[0]), rank + 1, "distinct")
        return [numbers, *(aligned(each, rank) for each in indices)], params if rank == 0 else params[:2]

    def _read(self, operands: list[Any], path: Path, rank: int) -> Rows:
        indices, params = self._selection(operands[0].whole, operands[0].rows, operands[1:], path, rank)
        return Rows(gather(operands[0].whole, *indices, params=params))

    def _write(self, primitive: Any, operands: list[Any], params: Any) -> Any:
        simple = not operands[0].newer and _is_simple(primitive, operands, params)
        if simple and isinstance(primitive, InPlace):
            new = self._batched(primitive.operation, [self._read(operands[:1], params, 0), operands.pop()], None)
            primitive, operands[1:] = update, [new]
        box, rows, copy = [operands[0].whole], operands[0].rows, operands[0].copy
        operands[0] = None
        if not (simple and is_sole(box, 0)):
            operands[0] = Rows(Rows(box[0], rows, newer=copy).batch())
            del copy
            found = self._batched(primitive, operands, params)
            return Rows(box[0], rows, newer=found.whole) if found.whole.shape[1:] == box[0].shape[1:] else found
        path, rank = (params, 0) if primitive is update else params[:2]
        indices, params = self._selection(box[0], rows, operands[2:], path, rank)
        source = aligned(operands[1], rank + path.ndim - len(operands[2:]))
        return Rows(
            apply_node(scatter_add if primitive is scatter_add else scatter, [box.pop(), source, *indices], params),
            rows,
        )

    def _branch(self, cond: Cond, operands: list[Any]) -> list[Any]:
        if type(operands[0]) is Rows and is_cheap(cond):
            return list(map(self._unwrapped, selected(self.trace, cond, self._wrapped(operands))))
        choices = np.clip(_numbers(operands[0]).astype(np.int64), 0, len(cond.blocks) - 1)
        if choices.min() == choices.max():
            del operands[0]
            return self.evaluate(cond.blocks[choices.min()], operands)
        homes = {i: k for i, k in cond.homes.items() if _is_large(cond.types[i])}
        results = [
            _Assembly(kind, self.count, operands if i in homes else None, homes.get(i, 0))
            for i, kind in enumerate(cond.types)
        ]
        for number in np.unique(choices):
            block, chosen = cond.blocks[number], Numbers(np.flatnonzero(choices == number))
            lent = {i for i, k in homes.items() if block.bases.get(i) == k - 1}
            inputs = [among(x, chosen) for x in operands[1:]]
            for i, k in homes.items():
                inputs[k - 1] = results[i].lend(chosen) if i in lent else results[i].show(chosen)
            found = _Examples(self.trace, len(chosen.array)).evaluate(block, inputs)
            # A result may lie in an array that another is about to be written into.
            found = [x if i in lent or type(x) is not Rows else Rows(x.batch()) for i, x in enumerate(found)]
            for i, assembly in enumerate(results):
                if i in lent:
                    assembly.take_back(found, i)
                else:
                    assembly.fill(chosen, found[i])
        operands.clear()
        return [each.result() for each in results]

    def _loop(self, loop: While, operands: list[Any]) -> list[Any]:
        control, trips = _numbers(operands[0]), 0
        carries, constants = operands[1 : loop.carried + 1], operands[loop.carried + 1 :]
        operands.clear()
        lent = {i for i in loop.bases if _is_large(loop.types[i])}
        results: list[_Assembly] = []
        running, counts = Numbers(np.arange(self.count)), np.zeros(self.count, np.int64)

        def retire(done: Numbers) -> None:
            counts[done.within(running).array] = trips
            for i, assembly in enumerate(results):
                if i in lent:
                    assembly.take_back(carries, i)
                else:
                    assembly.fill(done.within(running), among(carries[i], done))

        while (going := control > trips if loop.counted else control).any():
            if not going.all():
                if not results:
                    types = enumerate(loop.types[:-1])
                    results += [_Assembly(kind, self.count, carries if i in lent else None, i) for i, kind in types]
                    for i in lent:
                        carries[i] = results[i].lend(running)
                retire(Numbers(np.flatnonzero(~going)))
                staying = Numbers(np.flatnonzero(going))
                running, control = staying.within(running), control[going]
                carries[:] = [
                    results[i].lend(running) if i in lent else among(x, staying) for i, x in enumerate(carries)
                ]
                constants = [among(x, staying) for x in constants]
            carries[:] = [operand(trips), *carries, *constants]
            carries = _Examples(self.trace, len(running.array)).evaluate(loop.body, carries)
            control, trips = control if loop.counted else _numbers(carries.pop()), trips + 1
        if len(running.array) == self.count:
            return [*carries, operand(trips)]
        retire(Numbers(np.arange(len(running.array))))
        return [*(each.result() for each in results), Rows(retain(borrow(counts)), None, 1)]

    def _nested(self, examples: PerExample, operands: list[Any]) -> list[Any]:
        """The examples of an inner ``vmap`` in each of these, as one batch."""
        outer, inner = self.count, examples.size

        def flattened(x: Any, marked: bool, kind: Value) -> Any:
            if type(x) is not Rows and not marked:
                return x
            grid = reshape(batch_of(x, outer), (outer, inner if marked else 1, *kind.shape), None)
            batch = reshape(broadcast(grid, (outer, inner, *kind.shape)), (outer * inner, *kind.shape), None)
            return Rows(batch, None, kind.weak)

        if inner == 0:
            return list(map(zeros_like, examples.types))
        operands[:] = map(flattened, operands, examples.mapped, examples.block.inputs)
        found = _Examples(self.trace, outer * inner).evaluate(examples.block, operands)
        pairs = zip(found, examples.block.types, strict=True)
        grids = [reshape(batch_of(x, outer * inner), (outer, inner, *kind.shape), None) for x, kind in pairs]
        return [Rows(_summed(x, 1) if summed else x) for x, summed in zip(grids, examples.summed, strict=True)]


def _is_simple(primitive: Any, operands: list[Any], params: Any) -> bool:
    """Whether it reaches a part of each example, and no operand has axes of an inner ``vmap``."""
    path, rank = params[:2] if type(params) is tuple else (params, 0)
    ranks = [x.whole.ndim - 1 if type(x) is Rows else x.ndim for x in operands]
    indices = ranks[1 + primitive.writes :]
    fits = not primitive.writes or ranks[1] <= rank + path.ndim - len(indices)
    in_part = bool(indices) or 2 * path.size <= operands[0].example_size
    return bool(fits and in_part and ranks[0] == path.rank and max(indices, default=0) <= rank)
