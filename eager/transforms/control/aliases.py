"""Python carries arrays through a loop by reference, and a ``While`` by value. This keeps that from showing.

Each array is carried with its identity (see ``ties``). One that the body writes may be the caller's, and is copied
home when the loop drops it or ends. A loop that writes an array which it has under two names is refused.
"""

from functools import partial
from typing import Any, Protocol

from eager._core import traits
from eager._core.convert import operand
from eager._core.dispatch import is_followed
from eager._core.frames import users_line
from eager._core.host import peek
from eager._core.recorder import new_type
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager.ir.block import Program
from eager.transforms.control.agreement import is_immutable
from eager.transforms.control.regions import Region, is_same_view, recorded_branch
from eager.transforms.control.ties import (
    Flag,
    Identity,
    Source,
    Sources,
    are_equal,
    array_of,
    as_value,
    chosen,
    new_identity,
    refuse_where,
    tie_in_force,
    tie_result,
)

_IDENTITY = new_type((), "int64")


class Trip(Protocol):
    """One recording of a loop's body. It was ``given`` a carry, has ``written`` some of it, and gave ``leaves``."""

    region: Region
    carry: Any
    inputs: dict[int, Value]
    given: list[Any]
    leaves: list[Any]
    written: set[int]
    stored: list[Value]
    test: list[Value]


class Aliases:
    def __init__(self, trip: Trip) -> None:
        self.trip, self.initial, sources = trip, trip.carry.leaves, Sources(trip.region.level)
        self.arrays = [k for k in trip.inputs if not (is_immutable(trip.given[k]) and is_immutable(trip.leaves[k]))]
        self.refs = {k: trip.given[k] for k in self.arrays if not is_immutable(trip.given[k])}
        self.first = {k: sources.of(self.initial[k]) if k in self.refs else _new() for k in self.arrays}
        with trip.region:
            for k in self.arrays:
                operand(trip.leaves[k])  # to hand on an older tensor is to use it
            found = sources.of_all({k: trip.leaves[k] for k in self.arrays}, list(self.refs.values()))
            self.own = {k: sources.tie_of(x) for k, x in self.refs.items()}
        self.last = {k: found.get(k) or _new() for k in self.arrays}
        places = {tie: k for k, tie in self.own.items()}
        # The carries that each may take its array from.
        self.flows = {k: {places[x] for x in self.last[k].ties if x in places} for k in self.arrays}
        mutable = set(trip.written)
        while more := {j for k in mutable for j in self.flows[k]} - mutable:
            mutable |= more
        self.mutable = sorted(mutable)
        self.kin = self._kin()
        moving = {k for k in self.arrays if self.flows[k] or type(self.last[k].identity) is not int} | mutable
        self.carried = [k for k in self.arrays if not moving.isdisjoint(self.kin[k])]
        self.inputs = {k: trip.region.input_like(_IDENTITY) for k in self.carried}

    def _kin(self) -> dict[int, list[int]]:
        """For each carry, those that may at some time hold an array that it does."""
        kin = {k: [k] for k in self.arrays}
        holders: dict[Any, int] = {tie: k for k, tie in self.own.items()}
        for k in self.arrays:
            for tie in self.last[k].ties:
                for j in (holders.setdefault(tie, k), holders.setdefault(id(tie.group), k)):
                    if kin[j] is not kin[k]:
                        kin |= dict.fromkeys(both := sorted(kin[j] + kin[k]), both)
        return kin

    def _refuse(self, k: int, where: Flag = True) -> None:
        carry = self.trip.carry
        refuse_where(
            where,
            f"{carry.name}: {users_line()}: {carry.place(k)} shares its elements with another tensor that the loop "
            f"uses, and the loop writes one of the two. That cannot be recorded; carry a copy, as in x.copy()",
        )

    def check(self) -> None:
        trip, region = self.trip, self.trip.region
        reached, written = region.roots(), {id(root): root for root in region.written()}
        self._check_apart(self.initial, reached)
        with region:
            self._check_apart(trip.leaves, reached)
            for k in self.mutable:
                if self.flows[k] and not self.last[k].is_exact:
                    self._refuse(k, are_equal(self.last[k].identity, -array_of(self.last[k].identity)))
        for k in self.arrays:
            roots = [x.root() for x in self.last[k].ties] + [traits.owner(self.initial[k])] * (k in self.refs)
            if any(id(root) in written and self._is_read_after_write(k, written[id(root)]) for root in roots):
                self._refuse(k)

    def _check_apart(self, leaves: list[Any], reached: list[Tensor]) -> None:
        owners = {k: traits.owner(leaves[k]) for k in self.arrays if isinstance(leaves[k], Tensor)}
        for k in owners.keys() & self.mutable:
            others = {id(x) for x in reached} | {id(x) for j, x in owners.items() if j != k}
            if id(owners[k]) in others:
                self._refuse(k)
            if tie := tie_in_force(owners[k]):
                for other in tie.others():
                    if id(other.root()) in others:
                        self._refuse(k, tie.meets(other))

    def _is_read_after_write(self, k: int, root: Tensor) -> bool:
        trip, region = self.trip, self.trip.region
        given_on = region.finals([root, *(trip.leaves[j] for j in trip.inputs)])
        block = region.block([trip.inputs[k]], given_on + trip.stored + trip.test)
        first = min(slot for slot in block.lineage(block.results[0]) if slot >= 0)
        # The writes of a branch or a loop are noted after it, and Python makes them while it runs.
        start = next((i for i in range(first) if isinstance(block.nodes[i][0], Program)), first + 1)
        later = [slot for node in block.nodes[start:] for slot in node[2]] + block.results[1:]
        return ~0 in later or any(k in each for each in self.flows.values())

    def first_identities(self) -> list[Value]:
        return [as_value(self.first[k].identity) for k in self.carried]

    def next_identities(self) -> list[Value]:
        """In the body: write home each array that it may drop, and give the identities for the next trip."""
        for k in self.mutable:
            if not any(is_same_view(self.trip.leaves[j], self.refs[k]) for j in self.mutable):
                self._write_home(k, self.inputs[k], self.refs[k])
        found = {}
        for k in self.carried:
            found[k] = identity = self.last[k].identity
            for j in self.flows[k]:
                found[k] = chosen(are_equal(identity, self.own[j].identity), self.inputs[j], found[k])
                if not self.last[k].is_exact:
                    found[k] = chosen(are_equal(identity, -self.own[j].identity), -array_of(self.inputs[j]), found[k])
        names = {k: new_identity() for k in self.carried}
        return [self.trip.region.own(as_value(self._renamed(k, found, names))) for k in self.carried]

    def _renamed(self, k: int, found: dict[int, Identity], names: dict[int, int]) -> Identity:
        """Every trip gives its new arrays the same identities. So those that stay are named after their first carry."""
        if len(kin := self.kin[k]) == 1:
            return found[k]
        array, name = array_of(found[k]), names[k]
        for j in reversed(kin[: kin.index(k)]):
            name = chosen(are_equal(array, array_of(found[j])), names[j], name)
        older = [x.identity for j in kin for x in self.last[j].ties if x.is_in_force() and self._is_older(x.root())]
        for identity in older + [self.first[j].identity for j in kin]:
            name = chosen(are_equal(array, array_of(identity)), array, name)
        return chosen(are_equal(array, found[k]), name, -name)

    def _is_older(self, root: Any) -> bool:
        return not traits.is_made_since(root, self.trip.region.level)

    def _write_home(self, place: int, identity: Identity, array: Tensor) -> None:
        kin = [k for k in self.mutable if k in self.kin[place]]
        homes = [k for k in kin if (self.initial[k].shape, self.initial[k].dtype) == (array.shape, array.dtype)]
        if not homes:
            return
        index: Any = 0
        for number, k in enumerate(homes, 1):
            index = chosen(are_equal(identity, self.first[k].identity), number, index)
        writes = [partial(self.initial[k].__setitem__, ..., array) for k in homes]
        recorded_branch(self.trip.carry.name, as_value(index), [lambda: None, *writes])

    def finish(self, leaves: list[Any], identities: list[Value], control: Value, trips: Value) -> None:
        """After the loop: write home what it has kept, and tie its results to whatever they may be."""
        found: dict[int, Identity] = dict(zip(self.carried, identities, strict=True))
        for k in self.mutable:
            self._write_home(k, found[k], leaves[k])
        has_run = not is_followed(control) and bool(peek(control) > 0)
        for k in self.arrays:
            sources = [self.last[j] for j in self.kin[k]]
            if k in found or not has_run:
                sources += [self.first[j] for j in self.kin[k]]
            if not is_immutable(leaves[k]) and any(each.ties for each in sources):
                if k not in found:
                    found[k] = chosen(
                        not has_run and are_equal(trips, 0), self.first[k].identity, self.last[k].identity
                    )
                tie_result(leaves[k], found[k], sources)


def _new() -> Source:
    return Source(new_identity(), [])
