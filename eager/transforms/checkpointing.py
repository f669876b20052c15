"""``checkpoint``: a stretch of a tape keeps its inputs and a list of its operations, and runs them again to go back.

The Python runs once. So its side effects, random draws and branches are those of a call without ``checkpoint``.
"""

from collections.abc import Callable
from typing import Any

from eager._core import cell
from eager._core.dispatch import Primitive, is_sole
from eager._core.memory import retain_for_tape
from eager._core.tape import Accumulating, Tape, running_tapes
from eager._core.value import Value
from eager._core.wrapper import Transformed
from eager.transforms.boundary import keep_python_under_jit

__all__ = ["checkpoint"]

# A primitive, its parameters, the slots of its operands, and those of its results. Input k has slot ~k.
_Step = tuple[Primitive, Any, list[int], range]


class _Rerun(Accumulating):
    """The reverse rule of a stretch."""

    def __init__(self) -> None:
        super().__init__("checkpoint")
        self.inputs: list[Value] = []
        self.tracked: list[int] = []  # which of the inputs
        self.steps: list[_Step] = []

    def accumulate(self, cotangents: dict[int, Value], totals: list[Any]) -> dict[int, Value]:
        tape = Tape()
        inputs: list[Any] = self.inputs.copy()
        try:
            for k in self.tracked:
                inputs[k] = tape.watch(inputs[k])
            outputs = self._results(inputs, list(cotangents))
        finally:
            cell.finish(tape)
        # Each input starts from its sum so far, to which a read of a few elements then adds in place.
        seeds = [*totals, *cotangents.values()]
        totals.clear()
        cotangents.clear()
        leaves = [inputs[k].extra for k in self.tracked]
        found = tape.backward(inputs + outputs, seeds, leaves, consume=True, zeros=False, donate=True)
        return {k: total for k, total in zip(self.tracked, found, strict=True) if total is not None}

    def _results(self, inputs: list[Value], slots: list[int]) -> list[Value]:
        last_use, live = dict.fromkeys(slots, -1), []
        for number, step in reversed(list(enumerate(self.steps))):
            if any(slot in last_use for slot in step[3]):
                live.append(number)
                for slot in step[2]:
                    last_use.setdefault(slot, number)
        values: list[Any] = [None] * self.steps[-1][3].stop + inputs[::-1]
        for number in reversed(live):
            primitive, params, sources, (first, *others) = self.steps[number]
            dies = sources[0] >= 0 and last_use[sources[0]] == number and sources.count(sources[0]) == 1
            donate = dies and is_sole(values, sources[0])
            found: Any = primitive(*[values[slot] for slot in sources], params=params, donate=donate)
            values[first : first + 1 + len(others)] = found if type(found) is tuple else [found]
            del found
            for slot in sources:
                if last_use[slot] == number:
                    values[slot] = None
        return [values[slot] for slot in slots]


class Stretch:
    """Takes the operations of a tape's own thread, and makes their results the parts of one node.

    Other threads and custom rules record as usual. A node's operands must be older than it, so the use of
    what they make begins another node. The tape keeps small reads and writes of large values to itself.
    """

    def __init__(self, tape: Tape) -> None:
        self.tape = tape
        self.open(begins=True)

    def open(self, begins: bool) -> None:
        self.rule, self.length = _Rerun(), 0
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
        sources = list(map(self._slot, operands))
        inners = [x.inner if tape.owns(x) else x for x in operands]
        found: Any = primitive(*inners, params=params, donate=donate and sources[0] >= 0)
        results = found if type(found) is tuple else (found,)
        slots = range(self.length, self.length + len(results))
        self.length = slots.stop
        self.rule.steps.append((primitive, params, sources, slots))
        parts = [tape.part(self.node, slot, each) for slot, each in zip(slots, results, strict=True)]
        return tuple(parts) if type(found) is tuple else parts[0]


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """``f``, whose intermediate values reverse mode computes again when it needs them, and does not keep.

    ``f`` itself runs once for each call, and may use Parameters, write tensors and draw random numbers.

    >>> eager.grad(eager.checkpoint(lambda x: (x * x * x).sum()))(eager.array([2.0]))
    Tensor([12.])
    """
    if not callable(f):
        raise TypeError(f"checkpoint: expected a function, not {type(f).__name__}")

    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        keep_python_under_jit()
        stretches = [Stretch(tape) for tape in running_tapes() if tape.diversion is None]
        try:
            return f(*args, **kwargs)
        finally:
            for each in stretches:
                each.close()

    return Transformed(checkpointed).made_by(checkpoint, f)
