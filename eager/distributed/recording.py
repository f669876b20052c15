"""Recording the work on pieces, in which each collective is a node."""

import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from eager._core.dispatch import dense, recorder, report, swap_recorder, thread_state
from eager._core.value import Value
from eager._kernels.assign import viewing
from eager.distributed.job import collectives
from eager.distributed.seams import along_seams, has_seams
from eager.ir.block import Block, Program
from eager.ir.interpreter import bind, evaluate
from eager.ir.tracing import Tracing

Function = Callable[[list[Value]], list[Value]]


class _PieceTracing(Tracing):
    """Unlike any other tracing, it lies beneath sharding: the pieces of sharded values are its own."""

    folds = False


def records_pieces() -> bool:
    return type(recorder()) is _PieceTracing


class Joint(Program):
    """Python that the ranks run together. No plan holds it, so none can repeat it, reorder it or merge two."""

    def __init__(self, name: str, function: Function, types: Sequence[Value]) -> None:
        super().__init__(name, [], types)
        self.function, self.communicates = function, True
        self.fallible = True  # so that it stays on a rank that does not need its results

    @property
    def plannable(self) -> bool:
        return False

    def run(self, operands: list[Any], evaluate: Any) -> list[Any]:
        given = operands[:]
        operands.clear()
        return self.function(given)


@contextmanager
def _communicating(name: str) -> Iterator[None]:
    state, start = thread_state(), time.perf_counter()
    outer, muted, state.muted = swap_recorder(None), state.muted, True
    try:
        yield
    finally:
        swap_recorder(outer)
        state.muted = muted
    report(name, 0, time.perf_counter() - start)


def collective(name: str, function: Function, pieces: Sequence[Value], types: Callable[[], list[Value]]) -> list[Value]:
    """``function`` of the pieces' data, now or as a node. A profile shows all that it does under this one name."""

    def run(given: Sequence[Value]) -> list[Value]:
        data = list(map(dense, given))
        with _communicating(name):
            return function(data)

    return bind(Joint(name, run, types()), list(pieces)) if records_pieces() else run(pieces)


def _portable(error: Exception) -> Exception:
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"Rank {collectives.rank} raised this.")
    return copy


def raising_together(block: Block, pieces: list[Value]) -> list[Value]:
    """The results of a Block with no collective. If it raises on some ranks, all raise the first one's error."""

    def run(given: list[Value]) -> list[Value]:
        found, failure = [], None
        try:
            found = evaluate(block, given)
        except Exception as error:
            failure = error
        for rank, each in enumerate(collectives.exchange(failure and _portable(failure), "the end of a map")):
            if each is not None:
                raise failure if failure and rank == collectives.rank else each
        return found

    return bind(Joint("examples", run, block.types), pieces)


def recorded(types: Sequence[Value], function: Function) -> Block:
    """The Block of a function from pieces to pieces."""
    block = _traced(types, function)
    return _with_collectives_early(_traced(types, partial(along_seams, block)) if has_seams(block) else block)


def _traced(types: Sequence[Value], function: Function) -> Block:
    tracing = _PieceTracing(captures=False)
    try:
        with tracing:
            inputs = [tracing.placeholder(each) for each in types]
            return tracing.block(inputs, function(inputs[:])).pruned()
    finally:
        tracing.end()


def _with_collectives_early(block: Block) -> Block:
    """A collective goes before the latest work that it does not need, which can then be fused with what follows."""
    order: list[int] = []
    waiting: list[int] = []
    last = 0  # the last collective that needed any work
    for i, (primitive, _, operands, _, _) in enumerate(block.nodes):
        if isinstance(primitive, Joint):
            needed = set(operands)
            for k in reversed(waiting):
                needed.update(block.nodes[k][2] if k in needed else ())
            work = [k for k in waiting if k in needed and block.nodes[k][0] is not viewing]
            # Work waits only once, since it keeps its operands alive, and never for a write, which would have to copy.
            checks = [k for k in waiting if block.nodes[k][4]]
            barrier = max([last, *checks, *(k for k in work if _may_write(block, k))]) if work else -1
            # The ranks keep different work waiting, so a loop or a branch that communicates must stay in its place.
            barrier = max([barrier, *(k for k in checks if getattr(block.nodes[k][0], "communicates", False))])
            for k in waiting:
                if k <= barrier or k in needed or (block.nodes[k][0] is None and block.nodes[k][2][0] in needed):
                    needed.add(k)
            order += [*(k for k in waiting if k in needed), i]
            waiting, last = [k for k in waiting if k not in needed], i if work else last
        elif primitive is None and isinstance(block.nodes[operands[0]][0], Joint):
            order.append(i)
        else:
            waiting.append(i)
    return block.part([~k for k in range(len(block.inputs))], [*order, *waiting], block.results)


def _may_write(block: Block, slot: int) -> bool:
    primitive = block.nodes[slot][0]
    return primitive is not None and (primitive.writes or isinstance(primitive, Program))
