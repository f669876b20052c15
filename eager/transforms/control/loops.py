"""A loop's carry, in plain Python and recorded as a ``While``."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.frames import users_line
from eager._core.memory import retain
from eager._core.recorder import new_type
from eager._core.sharded import layout_of
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels.assign import zeros_like
from eager._kernels.index import scatter
from eager.ir.block import Block, is_like, whole_path
from eager.ir.programs import COUNT
from eager.primitives.integers import LARGEST_HIDDEN
from eager.transforms.control.agreement import (
    Model,
    converted,
    converted_leaf,
    is_immutable,
    joined,
    leaf_type,
)
from eager.transforms.control.aliases import Aliases
from eager.transforms.control.peeling import would_show
from eager.transforms.control.regions import Outside, Region, as_result, is_same_view
from eager.transforms.control.rotation import bind_loop

# Given the number of trips so far and the carry, it gives the next carry, and a position and values to store there.
Body = Callable[[Tensor, Any], tuple[Any, tuple[Any, list[Value]]]]
Outcome = tuple[Any, list[Value]]


class Carry(Model):
    """``tree`` is the carry now. A leaf that began as a Python number widens to whatever the loop makes of it."""

    def __init__(self, name: str, init: Any, region: Callable[[str], Region] = Region) -> None:
        super().__init__(name, "carry", "{} is {} before a trip and {} after it", init)
        self.tree, self.widening = init, [kind is not None and bool(kind.weak) for kind in self.types]
        self.leaves, self.region = list(self.leaves), region
        self.nest.leaves.clear()

    def admit(self, k: int, leaf: Any) -> Value | None:
        old, new = self.types[k], leaf_type(leaf)
        if self.widening[k] and new is not None and new.ndim and not old.ndim:
            both = joined(old, new_type((), new.dtype, new.device), True)
            self.types[k] = old if both is None else new_type(new.shape, both.dtype, both.device, False, layout_of(new))
        return super().admit(k, leaf)

    def conformed(self, tree: Any) -> tuple[Any, list[Any]]:
        """What a trip has returned, checked and in the carry's dtypes, and its leaves."""
        leaves, changed = self.flattened(tree), False
        for k, (leaf, before, kind) in enumerate(zip(leaves, self.leaves, self.types, strict=True)):
            if type(leaf) is type(before) and kind is not None and _is_plainly(leaf, kind):
                continue
            own, kind = self.admit(k, leaf), self.types[k]
            if own is not None and (own.dtype, own.weak) != (kind.dtype, kind.weak):
                leaves[k], changed = converted_leaf(leaf, kind), True
        return self.nest.rebuilt(leaves) if changed else tree, leaves

    def advance(self, tree: Any) -> None:
        self.tree, self.leaves = self.conformed(tree)

    def copy_ndarrays(self) -> dict[int, tuple[Callable[[], Any], Value]]:
        """Put a tensor in place of each. It gives a way to tell whether anyone else has the ndarray, and its value."""
        found: dict[int, tuple[Callable[[], Any], Value]] = {}
        for k, leaf in enumerate(self.leaves):
            if isinstance(leaf, np.ndarray):
                found[k] = weakref.ref(leaf if leaf.base is None else _memory_of(leaf)), retain(operand(leaf))
                self.leaves[k] = traits.marked_as_ndarray(hold(found[k][1]))
        self.tree = None
        return found


def _memory_of(array: Any) -> Any:
    """What lives for as long as anything can see the array's elements. Memory that is not NumPy's is seen for ever."""
    return array.base if isinstance(array.base, np.ndarray) and array.base.base is None else np.ndarray


def _is_plainly(leaf: Any, kind: Value) -> bool:
    if isinstance(leaf, (Tensor, np.ndarray, np.generic)):
        return not kind.weak and leaf.shape == kind.shape and leaf.dtype == kind.dtype and not _is_odd(leaf, kind)
    return bool(kind.weak) and kind.dtype == type(leaf)


def _is_odd(leaf: Any, kind: Value) -> bool:
    """Whether it may be weak, or on another device, which its shape and dtype do not show."""
    if not isinstance(leaf, Tensor):
        return False
    own = traits.spec_of(leaf)
    return bool(own.weak) or own.device != kind.device


class _Trip:
    """One recording of a loop's body. A leaf in ``kept`` is the caller's own tensor, and any other has a new ref."""

    def __init__(self, carry: Carry, kept: set[int], functions: Any, body: Body, test: Any) -> None:
        self.region = region = carry.region(carry.name)
        self.carry, self.types = carry, list(carry.types)
        self.count = region.input_like(COUNT)
        self.inputs = {k: region.input_like(x) for k, x in enumerate(self.types) if x is not None and k not in kept}
        region.sources += [
            (self.count, 0),
            *((x, carry.leaves[k]) for k, x in self.inputs.items() if not self.types[k].weak),
        ]
        try:
            with region.running_python(functions):
                self.given = [self._ref(k) if k in self.inputs else leaf for k, leaf in enumerate(carry.leaves)]
                tree, (self.position, self.stored) = body(hold(self.count, True), carry.nest.rebuilt(self.given))
                tree, self.leaves = carry.conformed(tree)
                self.test = [] if test is None else [region.own(test(tree))]
                self.written = {k for k, x in self.inputs.items() if operand(self.given[k]) is not x}
        except BaseException:
            region.end()
            raise

    def _ref(self, k: int) -> Tensor:
        leaf = self.carry.leaves[k]
        fresh = hold(self.inputs[k], is_immutable(leaf))
        return traits.marked_as_ndarray(fresh, isinstance(leaf, Tensor) and traits.is_from_ndarray(leaf))

    def needs_peeling(self) -> bool:
        pairs = zip(self.types, self.carry.types, strict=True)
        return any(x is not None and would_show(x, y) for x, y in pairs)

    def is_settled(self) -> bool:
        return all(x is None or is_like(x, y) for x, y in zip(self.types, self.carry.types, strict=True))

    def passed_on(self) -> set[int]:
        """The arrays that it returns as it got them."""
        pairs = enumerate(zip(self.given, self.leaves, strict=True))
        return {k for k, (x, y) in pairs if isinstance(x, Tensor) and not is_immutable(x) and is_same_view(x, y)}


def _settled_trip(carry: Carry, functions: Any, body: Body, test: Any) -> _Trip | None:
    """Record until the carry's types stay as they are, and the arrays that are only passed on are the caller's own."""
    kept: set[int] = set()
    refuted: set[int] = set()
    while True:
        trip = _Trip(carry, kept, functions, body, test)
        refuted |= kept - trip.passed_on()
        if trip.is_settled() and kept == trip.passed_on() - refuted:
            return trip
        kept = trip.passed_on() - refuted
        trip.region.end()
        if trip.needs_peeling():
            return None


def recorded_loop(
    carry: Carry,
    control: Value,
    functions: Any,
    body: Body,
    peeled: Callable[[Any], Outcome],
    test: Any = None,
    length: int = 0,
) -> Outcome:
    """The last carry of a ``While``, and the arrays of this ``length`` that hold what its trips have stored.

    ``test(carry)`` says whether to go on. Without it, ``control`` is the number of trips. If the first trip must be
    made apart, ``peeled(carry)`` stands for the loop.
    """
    if any(type(leaf) is int and abs(leaf) > LARGEST_HIDDEN for leaf in carry.leaves):
        raise OverflowError(f"{carry.name}: under jit or vmap a Python int in the carry must be within 9e18 of zero")
    copied = carry.copy_ndarrays()
    trip = _settled_trip(carry, functions, body, test)
    found = peeled(carry.nest.rebuilt(carry.leaves)) if trip is None else _bound(trip, control, length)
    for k, (array, value) in copied.items():
        if array() is not None and operand(carry.leaves[k]) is not value:
            raise ValueError(
                f"{carry.name}: {users_line()}: {carry.place(k)} starts as an ndarray, which cannot hold what the loop "
                f"writes into it under jit or vmap; start from a tensor, as in eager.array(a)"
            )
    return found


def _bound(trip: _Trip, control: Value, length: int) -> Outcome:
    carry, region, types = trip.carry, trip.region, trip.carry.types
    try:
        aliases = Aliases(trip)
        aliases.check()
        stores = [new_type((length, *x.shape), x.dtype, x.device) for x in trip.stored]
        buffers = list(map(region.input_like, stores))
        with region:
            values = {k: region.own(converted(retain(operand(trip.leaves[k])), types[k])) for k in trip.inputs}
            results = aliases.next_identities()
            for buffer, value in zip(buffers, trip.stored, strict=True):
                results.append(scatter(buffer, value, operand(trip.position), params=(whole_path(buffer.shape), 0)))
        moving = [k for k, x in trip.inputs.items() if values[k] is not x]
        still = [k for k in trip.inputs if k not in moving]
        outside = Outside([region])
        inputs = [trip.count, *(trip.inputs[k] for k in moving), *map(region.input_of, outside.written)]
        inputs += [*aliases.inputs.values(), *buffers]
        results = [*(values[k] for k in moving), *region.finals(outside.written), *results]
        constants = [*(trip.inputs[k] for k in still), *map(region.input_of, outside.read)]
        block: Block = region.block(inputs + constants, results + trip.test).pruned()
    finally:
        region.end()
    written, read = outside.values()
    first = {k: converted(retain(operand(carry.leaves[k])), types[k]) for k in trip.inputs}
    operands = [control, *(first[k] for k in moving), *written, *aliases.first_identities()]
    operands += [*map(zeros_like, stores), *(first[k] for k in still), *read]
    del written, read
    supply = iter(bind_loop(block, len(results), operands))
    leaves = list(carry.leaves)
    for k, value in [(k, next(supply)) for k in moving] + [(k, first[k]) for k in still]:
        leaves[k] = as_result(value, [trip.leaves[k]])
    with outside.writing([next(supply) for _ in outside.written]):
        identities, stacked = [next(supply) for _ in aliases.carried], [next(supply) for _ in stores]
        aliases.finish(leaves, identities, control, next(supply))
    return carry.nest.rebuilt(leaves), stacked
