"""The collectives that resharding is made of, and their form for a process that plays every rank."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

from eager._core.functions import join
from eager._core.memory import retain
from eager._core.value import Value
from eager._core.views import narrow
from eager.primitives import elementwise

REDUCTIONS = {
    "sum": elementwise.add,
    "avg": elementwise.add,
    "prod": elementwise.multiply,
    "max": elementwise.maximum,
    "min": elementwise.minimum,
    "any": elementwise.logical_or,
    "all": elementwise.logical_and,
}

Ranks = tuple[int, ...]
Cut = tuple[int, tuple[int, ...]]  # an axis counted from the right, and each rank's length along it


def ranges(lengths: Sequence[int]) -> list[tuple[int, int]]:
    return list(pairwise(accumulate(lengths, initial=0)))


class Message(NamedTuple):
    sender: int
    receiver: int
    value: Value  # for one that is still to arrive, its spec


class Collectives(Protocol):
    """Each takes and gives the dense pieces of those of ``ranks`` that this process plays, in that order."""

    rank: int
    size: int
    is_job: bool

    def all_gather(self, ranks: Ranks, pieces: list[Value], old: Cut) -> list[Value]: ...
    def all_to_all(self, ranks: Ranks, pieces: list[Value], old: Cut, new: Cut) -> list[Value]: ...
    def all_reduce(self, ranks: Ranks, pieces: list[Value], kind: str) -> list[Value]: ...
    def reduce_scatter(self, ranks: Ranks, pieces: list[Value], kind: str, new: Cut) -> list[Value]: ...

    def broadcast(self, root: int, value: Value | None, model: Value) -> Value:
        """The ``value`` of rank ``root``, on every rank of the job."""

    def deliver(self, sent: list[Message], awaited: list[Message], purpose: str) -> list[Value]:
        """The values that are awaited. There is at most one message from any rank to another."""

    def exchange(self, item: Any, purpose: str = ...) -> list[Any]:
        """The small Python object that each process of the job gives."""


class InProcess:
    rank, size, is_job = 0, 1, False

    def all_gather(self, ranks: Ranks, pieces: list[Value], old: Cut) -> list[Value]:
        return [join(pieces, old[0], False)] * len(ranks)

    def all_to_all(self, ranks: Ranks, pieces: list[Value], old: Cut, new: Cut) -> list[Value]:
        return [join([narrow(piece, new[0], *part) for piece in pieces], old[0], False) for part in ranges(new[1])]

    def all_reduce(self, ranks: Ranks, pieces: list[Value], kind: str) -> list[Value]:
        return [reduce(REDUCTIONS[kind], pieces)] * len(ranks)

    def reduce_scatter(self, ranks: Ranks, pieces: list[Value], kind: str, new: Cut) -> list[Value]:
        parts = [[narrow(piece, new[0], *part) for piece in pieces] for part in ranges(new[1])]
        return [retain(reduce(REDUCTIONS[kind], each)) for each in parts]

    def broadcast(self, root: int, value: Value | None, model: Value) -> Value:
        assert value is not None
        return value

    def deliver(self, sent: list[Message], awaited: list[Message], purpose: str) -> list[Value]:
        values = {each[:2]: each.value for each in sent}
        return [retain(values[each[:2]]) for each in awaited]

    def exchange(self, item: Any, purpose: str = "") -> list[Any]:
        return [item]
