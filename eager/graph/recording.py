"""The recorder of ``jit``, and how it gives way to Python that needs data."""

from contextlib import ExitStack
from typing import Any

import numpy as np

from eager._core import ref, traits
from eager._core.convert import hold, operand
from eager._core.dispatch import is_grad_enabled, recorder, settled, swap_recorder
from eager._core.host import shareable
from eager._core.logs import StackScope
from eager._core.reach import arrays_within_reach
from eager._core.tensor import Tensor
from eager._core.trees import leaves
from eager._core.value import Value
from eager._kernels.assign import update
from eager.ir.block import whole_path
from eager.ir.interpreter import interpret
from eager.ir.tracing import Tracing
from eager.primitives.integers import guard_integers
from eager.transforms.calling.fallback import Fallback, cause, may_give_way, reveal_beneath
from eager.transforms.calling.state import Unwinding
from eager.transforms.control.ties import unwatched
from eager.transforms.imperative import as_at


class StartOver(Unwinding):
    """The call must run as plain Python from its start, for this cause."""


class WouldGiveWay(Unwinding):
    """A call would run as plain Python, for this cause, but none is being made."""


class Recorded(Tracing):
    """``call`` is the function, its arguments and the tensors among them. It ``runs`` unless it is being explained."""

    advice = (
        "Choose between results with eager.cond or eager.where, and loop with eager.while_loop",
        "Or use eager.fuse, which runs the Python on every call, or name the argument in static_argnums",
    )

    def __init__(self, fallback: Fallback, call: tuple[Any, ...], runs: bool) -> None:
        super().__init__(captures=False)
        self.guard_integers = guard_integers
        self.fallback, self.call, self.runs = fallback, call, runs
        self.borrower: Any = None  # the tape whose stacks last as long as the call
        self.reason = ""  # for which it gave way
        self._ending = ExitStack()

    def lends_stacks(self, tape: Any, operands: list[Value]) -> bool:
        # Each stack must be popped once, by all examples alike. A second tape's would add to the first's memory.
        if tape.pulled_once and tape.level > self.level and not any(each.level for each in operands):
            self.borrower = self.borrower or tape
            return self.borrower is tape
        return False

    def end(self) -> None:
        self.call = ()
        self._ending.close()
        super().end()

    def refuse(self, value: Value | None) -> None:
        if not self.running:
            return super().refuse(value)
        if not (may_give_way() and recorder() is self and value is not None):
            raise self.fallback.refusal(self.refusal(), *self.advice)
        why = cause()
        if not self.runs:
            raise WouldGiveWay(why)
        if self._has_second_names() or self._hides_leaves():
            raise StartOver(why)
        self.fallback.announce(why)
        self.reason = f"{why.where}: {why.reason}"
        self._catch_up()
        return reveal_beneath(value)

    def _has_second_names(self) -> bool:
        """Whether the function could tell an argument from its stand-in."""
        f, args, kwargs, refs = self.call
        named = [x for x in arrays_within_reach(f) if isinstance(x, Tensor)] + [root for root, _ in self.bindings()]
        owners = [id(traits.owner(x)) for x in refs if not traits.is_scalar(x)]
        arrays = [x for x in leaves((args, kwargs)) if isinstance(x, np.ndarray)]
        has_stand_ins = any(source is x for x in refs for _, source in self.sources[:1])
        if has_stand_ins and (len(set(owners)) < len(owners) or any(id(traits.owner(x)) in owners for x in named)):
            return True
        shared = [np.may_share_memory(x, y) for i, x in enumerate(arrays) for y in arrays[:i]]
        return any(shared) or not all(map(shareable, arrays))

    def _hides_leaves(self) -> bool:
        """Whether ``backward()`` would miss a read of a leaf: one that is an argument, or that has been written."""
        written = [root for root, own in self.bindings() if ref.own_value(own) is not self.initial[id(root)]]
        with as_at(self.level):
            return is_grad_enabled() and any(ref.is_leaf(traits.owner(x)) for x in (*written, *self.call[3]))

    def _catch_up(self) -> None:
        """Compute what has been recorded, and make the writes to older tensors."""
        inputs = [own for own, _ in self.sources]
        held = [each for each in self.held(inputs) if self.owns(each)]
        block = self.block(inputs, held).pruned()
        finals = [(root, settled(ref.own_value(own))) for root, own in self.bindings()]
        self._ending.enter_context(StackScope())
        swap_recorder(self.outer)
        try:
            with unwatched(), as_at(self.level):
                values = interpret(block, [operand(source) for _, source in self.sources])
                found = dict(zip(map(id, held), values, strict=True))
                for root, final in finals:
                    if final is not self.initial[id(root)]:
                        ref.rewrite(root, update, [found.get(id(final), final)], whole_path(final.shape))
        finally:
            swap_recorder(self)
        self.give_way(held, values)

    def write_back(self, refs: list[Tensor], stand_ins: list[Tensor], inputs: list[Value]) -> None:
        """Once the Python has ended, give the arguments what it wrote."""
        for argument, own, first in zip(refs, stand_ins, inputs, strict=False):
            if not traits.is_scalar(own) and settled(operand(own)) is not settled(first):
                argument[...] = hold(operand(own))
