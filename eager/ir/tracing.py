"""Recording Python as a Block: the part that ``jit``, the bodies of branches and loops, and the transforms share."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.dispatch import Recorder, Trace, Wrapper, is_followed, recorder, settled, swap_recorder, thread_state
from eager._core.frames import users_line
from eager._core.hidden import HiddenData
from eager._core.host import borrow
from eager._core.memory import retain
from eager._core.recorder import Recording, type_of
from eager._core.sharded import layout_of
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager.ir.block import Block
from eager.ir.folding import fold
from eager.ir.interpreter import interpret

Fact = tuple[object, str, object]  # an object, an attribute, and what that must stay


class Tracing(Recording):
    """Records while it is entered, which it may be several times. Its values have no data, and end with it."""

    name = "jit"
    advice: tuple[str, ...] = ()
    folds = True  # a value that depends on no input may be given its data

    def __init__(self, captures: bool) -> None:
        super().__init__(tracing=True, isolated=True, captures=captures)
        self.outer = recorder()
        self.running = True
        self.has_rules = False  # it calls functions that another transform must see for itself
        self.draws = False
        self.result_specs: dict[Any, Any] = {}  # of the NumPy functions that it calls back
        self.sources: list[tuple[Value, Any]] = []  # inputs, and the tensors or values that they stand for in this call
        self.assumed: list[Fact] = []  # Python state that the function has been seen to read
        self.guard: Callable[[], Any] | None = None  # gives a lock for calls on memory that is shared with NumPy
        self.initial: dict[int, Value] = {}  # by the id of each older root that it has reached
        self.touches: dict[int, tuple[Value, Value]] = {}  # by the id of a value: it, and the older one that it equals
        self.varying: set[int] = set()  # the ids of values that are known to be no constants
        self._swapped: list[Recorder | None] = []

    def __enter__(self) -> Self:
        self._swapped.append(swap_recorder(self))
        return self

    def __exit__(self, *_: object) -> None:
        swap_recorder(self._swapped.pop())

    def end(self) -> None:
        self.running, self.outer = False, self.outer if self.gave_way else None
        self.initial, self.touches, self.sources, self.varying = {}, {}, [], set()
        self.discard()

    def input_like(self, model: Value) -> Value:
        return self.placeholder(model, layout_of(type_of(model)))

    def input_for(self, tensor: Tensor) -> Value:
        self.sources.append((self.placeholder(traits.spec_of(tensor), traits.layout_in(tensor)), tensor))
        return self.sources[-1][0]

    def value_for(self, root: Tensor) -> Value:
        self.initial[id(root)] = self.input_for(root)
        return self.initial[id(root)]

    def block(self, inputs: Sequence[Value], results: list[Value]) -> Block:
        """All that has been recorded so far, unpruned."""
        everything = list(inputs)
        nodes, slots = self.graph(everything, results)
        return Block(list(map(type_of, inputs)), everything[len(inputs) :], nodes, slots)

    def source_of(self, value: Value) -> Value:
        """What an input stands for outside, if that is known."""
        return value

    def lends_stacks(self, tape: Any, operands: list[Value]) -> bool:
        """Whether a loop that this tape follows may leave stacks for its backward pass, in place of running again."""
        return False

    def note_draw(self, state: Tensor) -> None:
        """The function draws from the generator that has this state."""
        self.draws = True

    def sample(self, values: list[Value]) -> list[Value]:
        """What these recorded values hold in the call that is being recorded: in its first example and trip."""
        known, whole = self._sampled_sources(), self.block([], values)
        used = whole.between([], whole.results)
        state = thread_state()
        active, maps, state.maps = swap_recorder(self.outer), state.maps, []
        try:
            given = [_example(known.get(id(x)), x) if self.owns(x) else x for x in used.constants]
            given = self.outer.sample(given) if isinstance(self.outer, Tracing) else given
            swap_recorder(None)
            return interpret(Block([], given, used.nodes, used.results), [])
        finally:
            swap_recorder(active)
            state.maps = maps

    def _sampled_sources(self) -> dict[int, Any]:
        known = {id(own): source for own, source in self.sources}
        return known | {id(own): source for source, own in (self.captured or {}).values()}

    def assume(self, facts: list[Fact]) -> None:
        """Record again once an object's attribute is no longer this value."""
        self.assumed += [fact for fact in facts if not isinstance(fact[0], (Trace, Tensor))]  # those are found anew

    def note_touch(self, before: Value, after: Value) -> None:
        """A transform wrote a tensor's own contents into it, in place of a write that it keeps private."""
        self.touches[id(after)] = (after, self.untouched(before))

    def untouched(self, value: Value) -> Value:
        return self.touches.get(id(value), (value, value))[1]

    def reveal(self, value: Value | None) -> None:
        """Python asks for data, which only a constant has."""
        if value is None or not self.running or not fold(self, value):
            self.refuse(value)

    def refuse(self, value: Value | None) -> None:
        if not self.running:
            raise RuntimeError(
                f"this tensor was made while {self.name} recorded a function, and has no data. Return it, alone or in "
                f"tuples, lists, dicts and dataclasses, or write it into a tensor made outside the function"
            )
        raise HiddenData(self.refusal(), *self.advice)

    def refusal(self) -> str:
        return (
            f"{self.name}: {users_line()} needs a tensor's data, or shares it with NumPy, but {self.name} records the "
            f"function before there is any"
        )


def _harmless(model: Value) -> Value:
    """What stands for data that no call has yet: positive numbers, and a positive definite matrix if it is square."""
    if model.weak:
        return operand(model.dtype.type(1).item())
    is_square = model.ndim > 1 and model.shape[-1] == model.shape[-2]
    numbers = np.ones(model.shape) + (np.eye(model.shape[-1]) if is_square else 0)
    return retain(borrow(np.asarray(numbers, model.dtype)))


def _example(source: Any, model: Value) -> Value:
    if source is None:
        return _harmless(model)
    value = operand(source)
    while isinstance(value := settled(value), Wrapper) and value.level > 1:
        value = value.inner if value.inner.ndim == value.ndim else operand(hold(value.inner)[0, ...])
    return value


class Derivation(Tracing):
    """Records what a transform makes of a Block. The only Python of a user's that runs in it is a custom rule."""

    name = "a branch or a loop"
    advice = ("A custom rule inside one must compute with tensors",)
    folds = False

    def __init__(self) -> None:
        super().__init__(captures=True)
        self.transform: Any = None  # the trace that it records
        self.continues: int | None = None  # the level of the forward pass, if this is a backward one

    @staticmethod
    def current() -> "Derivation":
        active = recorder()
        assert isinstance(active, Derivation), "a transform meets a custom rule's node only while it derives a Block"
        return active

    def _sampled_sources(self) -> dict[int, Any]:
        """It serves every call, and what a backward pass has captured belongs to a recording that has ended."""
        return {}

    def _refuse_closure(self) -> NoReturn:
        raise TypeError(
            "a custom rule inside a branch or a loop uses a tensor that it is not passed and does not name, or draws "
            "random numbers under vmap; pass the tensor or the numbers as an argument"
        )

    def value_for(self, root: Tensor) -> Value:
        """A rule may have kept a tensor that it made in the forward pass."""
        if self.continues is None or not traits.is_made_since(root, self.continues):
            self._refuse_closure()
        active = swap_recorder(None)
        try:
            value = settled(operand(root))
        finally:
            swap_recorder(active)
        if is_followed(value) and id(value) not in self.captured:
            self._refuse_closure()
        return self.own(value)

    def block(self, inputs: Sequence[Value], results: list[Value]) -> Block:
        found = super().block(inputs, results)
        if inputs and any(map(self.owns, found.constants)):
            self._refuse_closure()
        return found


def derive(types: Sequence[Value], function: Callable[[list[Value]], list[Value]]) -> Block:
    """The Block of a function from a list of values to a list of values."""
    tracing = Derivation()
    try:
        with tracing:
            inputs = list(map(tracing.input_like, types))
            return tracing.block(inputs, function(inputs[:])).pruned()
    finally:
        tracing.end()
