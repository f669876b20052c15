"""Loop nests: structured statements on scalars and on buffers of bytes. Nothing in them belongs to one back end."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from eager._core.loops import InnerLoop
from eager.codegen.scalars import Affine, Element, Scalar

serial = itertools.count().__next__

UNBOUNDED = 2**62  # trips
LINK = 8  # the bytes before a record's value, which say where the one beneath it ends


class Unfit(Exception):
    """A back end cannot print a nest, for this reason."""


@dataclass(eq=False)
class Buffer:
    """Memory. It is the function's ``operand`` of that number, or lies at the address in a ``word``, or is scratch."""

    nbytes: int
    operand: int | None = None
    word: int | None = None
    is_record: bool = False  # it lies on the stacks, where a Record says, and is not aligned
    born: int = field(default_factory=serial)
    constant: Any = None  # the value that lies at that word, if it is one

    @property
    def is_scratch(self) -> bool:
        return self.operand is None and self.word is None and not self.is_record


@dataclass(eq=False)
class Let:
    """Compute these here, for all that follows."""

    values: tuple[Scalar, ...]


@dataclass(eq=False)
class Load:
    target: Scalar
    buffer: Buffer
    address: Affine
    part: int | None = None  # of a complex number: 0, and then 1 in the next statement


@dataclass(eq=False)
class Store:
    buffer: Buffer
    address: Affine
    value: Scalar
    part: int | None = None


@dataclass(eq=False)
class Apply:
    """Call an inner loop, whose function and data are in a ``word`` and the next."""

    loop: InnerLoop
    word: int
    operands: list[Element]
    target: Element
    where: Scalar | None = None  # if only some elements need it, which seldom happens
    by_steps: bool = False  # no operand may be given a step of 0


@dataclass(eq=False)
class Run:
    """Run the task whose function and configuration are in a ``word`` and the next. ``line`` is a word, to blame."""

    word: int
    places: list[tuple[Buffer, Affine]]
    work: int
    fallible: bool
    line: int | None = None


@dataclass(eq=False)
class For:
    """``counter`` goes from 0 by ``step`` while it is below its ``stop``.

    With a ``width`` above 1, the body has no control flow, and so many trips may run abreast. The trips of a
    ``parallel`` loop may run on any threads, each with its own of the buffers that are born after the loop.
    """

    counter: Scalar
    body: list[Any]
    step: int = 1
    width: int = 1
    parallel: bool = False
    born: int = 0
    abreast: int = 0  # unless 0, it is a loop over examples, so many of which share each vector
    title: str = ""  # for a loop of the program's own
    polls: int = 0  # unless 0, it looks for Ctrl-C, and counts so much work for each trip

    @property
    def stop(self) -> Affine:
        assert self.counter.stop is not None, "a counter has one"
        return self.counter.stop

    @property
    def trips(self) -> int:
        """At most."""
        return max(-(-self.stop.highest() // self.step), 0)


@dataclass(eq=False)
class If:
    """With ``fails``, its body is seldom reached, and then raises."""

    condition: Scalar
    body: list[Any]
    otherwise: list[Any] = field(default_factory=list)
    fails: bool = False


@dataclass(eq=False)
class Leave:
    """End the innermost loop unless this holds."""

    unless: Scalar


@dataclass(eq=False)
class Record:
    """A ``body`` that sees one record of the stacks as a buffer, and makes no other use of them.

    If it ``pushes``, the record is new and this defines its ``end``. An end of 0 is that of the ``zeros``.
    """

    buffer: Buffer
    end: Scalar
    pushes: bool
    body: list[Any]
    zeros: Buffer | None = None


@dataclass(eq=False)
class Scope:
    """Frees what its body pushes."""

    body: list[Any]


def bodies(statement: Any) -> list[list[Any]]:
    if type(statement) is If:
        return [statement.body, statement.otherwise]
    return [statement.body] if hasattr(statement, "body") else []


def everything(body: list[Any]) -> Iterator[Any]:
    pending = body[::-1]
    while pending:
        yield (statement := pending.pop())
        for each in reversed(bodies(statement)):
            pending += reversed(each)


def buffers_of(statement: Any) -> list[Buffer]:
    if type(statement) is Run:
        return [buffer for buffer, _ in statement.places]
    return [statement.buffer] if type(statement) in (Load, Store) else []


def work_of(body: list[Any]) -> int:
    """The most that it can take, in cheap operations."""
    total = 0
    for each in body:
        if type(each) is For:
            total += each.trips * (work_of(each.body) + 1)
        elif type(each) is If:
            total += 1 if each.fails else max(work_of(each.body), work_of(each.otherwise))
        elif type(each) is Run:
            total += each.work + 64
        else:
            total += 8 if type(each) is Apply else work_of(getattr(each, "body", [])) + 1
    return min(total, UNBOUNDED)
