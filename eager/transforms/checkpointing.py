"""``checkpoint``: a stretch of a tape keeps its inputs and a Block of its operations, and runs that again to go back.

The Python runs once. So its side effects, random draws and branches are those of a call without ``checkpoint``.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from eager._core import ref
from eager._core.dispatch import Primitive, recorder
from eager._core.memory import retain_for_tape
from eager._core.recorder import type_of
from eager._core.tape import Accumulating, Tape, running_tapes
from eager._core.value import Value
from eager._core.wrapper import Transformed
from eager.ir.block import SEVERAL, Block, Node, Program
from eager.ir.interpreter import bind, interpret
from eager.primitives.helpers import anew
from eager.transforms.boundary import keep_python_under_jit
from eager.transforms.control.calls import record_checkpoint

__all__ = ["checkpoint"]


class _Rerun(Accumulating):
    """The reverse rule of a stretch. The parts of its node are numbered as the slots of its Block are."""

    def __init__(self) -> None:
        super().__init__("checkpoint")
        self.inputs: list[Value] = []
        self.tracked: list[int] = []  # which of the inputs
        self.nodes: list[Node] = []

    def accumulate(self, cotangents: dict[int, Value], totals: list[Any]) -> dict[int, Value]:
        tape, slots = Tape(), [~k for k in range(len(self.inputs))]
        block = Block(self.inputs, [], self.nodes, []).between(slots, list(cotangents))
        inputs: list[Any] = self.inputs.copy()
        try:
            for k in self.tracked:
                inputs[k] = tape.watch(inputs[k] if recorder() is None else anew(inputs[k]))
            outputs = interpret(block, inputs.copy())
        finally:
            ref.finish(tape)
        # Each input starts from its sum so far, to which a read of a few elements then adds in place.
        seeds = [*totals, *cotangents.values()]
        totals.clear()
        cotangents.clear()
        leaves = [inputs[k].extra for k in self.tracked]
        found = tape.backward(inputs + outputs, seeds, leaves, consume=True, zeros=False, donate=True)
        return {k: total for k, total in zip(self.tracked, found, strict=True) if total is not None}


class Stretch:
    """Takes the operations of a tape's own thread, and makes their results the parts of one node.

    Other threads and custom rules record as usual. A node's operands must be older than it, so the use of
    what they make begins another node. The tape keeps small reads and writes of large values to itself.
    """

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.open(begins=True)

    def open(self, begins: bool) -> None:
        self.rule = _Rerun()
        self.operands: list[Value] = []
        self.known: dict[int, int] = {}
        self.node = self.tape.divert(self, begins)

    def close(self) -> None:
        self.tape.diversion = None
        self.tape.connect(self.node, self.rule, self.operands)

    def split(self) -> None:
        self.close()
        self.open(begins=False)

    def _slot(self, value: Any) -> int:
        slot = self.tape.index_in(self.node, value)
        if slot is None:
            value = retain_for_tape(value)
            slot = self.known.setdefault(id(value), ~len(self.operands))
            if slot == ~len(self.operands):
                self.operands.append(value)
                if self.tape.owns(value):
                    self.rule.tracked.append(~slot)
                    value = value.inner
                self.rule.inputs.append(value)
        return slot

    def __call__(self, primitive: Primitive, operands: list[Any], params: Any, donate: bool) -> Any:
        tape = self.tape
        if any(tape.is_newer(self.node, x) for x in operands):
            self.split()
        sources, nodes = tuple(map(self._slot, operands)), self.rule.nodes
        inners = [x.inner if tape.owns(x) else x for x in operands]
        if isinstance(primitive, Program):
            found: Any = bind(primitive, inners)
        else:
            found = primitive(*inners, params=params, donate=donate and sources[0] >= 0)
        whole = len(nodes)
        if isinstance(found, Value):
            nodes.append((primitive, params, sources, type_of(found), False))
            return tape.part(self.node, whole, found)
        nodes.append((primitive, params, sources, SEVERAL, False))
        nodes += [(None, i, (whole,), type_of(each), False) for i, each in enumerate(found)]
        return tuple(tape.part(self.node, whole + 1 + i, each) for i, each in enumerate(found))


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """``f``, whose intermediate values reverse mode computes again when it needs them, and does not keep.

    ``f`` itself runs once for each call, and may use Parameters, write tensors and draw random numbers.

    >>> eager.grad(eager.checkpoint(lambda x: (x * x * x).sum()))(eager.array([2.0]))
    Tensor([12.])
    """
    if not callable(f):
        raise TypeError(f"checkpoint: expected a function, not {type(f).__name__}")

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        tapes, active = running_tapes(), recorder()
        if active is not None and active.captures:  # an older tape will see only the Block that is being recorded
            tapes = [tape for tape in tapes if tape.level > active.level]
            if not tapes:
                return record_checkpoint(partial(f, *args, **kwargs))
        keep_python_under_jit()
        stretches = [Stretch(tape) for tape in tapes if tape.diversion is None]
        try:
            return f(*args, **kwargs)
        finally:
            for each in stretches:
                each.close()

    return Transformed(checkpointed).made_by(checkpoint, f)
