"""Seeing which kernels ran."""

from contextlib import AbstractContextManager
from types import TracebackType
from typing import NamedTuple, Self

from eager._core import dispatch

__all__ = ["profile"]


class Event(NamedTuple):
    """One run of a kernel."""

    name: str
    device: str
    seconds: float


class profile:
    """A context manager that lists the kernels this thread or task runs in ``events``, and prints as a table.

    Views run no kernel, so they do not appear.

    >>> x = eager.ones(3)
    >>> with eager.profile() as p:
    ...     y = (x + x).sum()
    >>> [event.name for event in p.events]
    ['add', 'sum']
    """

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._block: AbstractContextManager[None] | None = None

    def _listen(self, name: str, device: str, seconds: float) -> None:
        self.events.append(Event(name, device, seconds))

    def __enter__(self) -> Self:
        if self._block is not None:
            raise RuntimeError("this profile is already running")
        self._block = dispatch.profiling(self._listen)
        self._block.__enter__()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._block is not None:
            self._block.__exit__(kind, error, traceback)
            self._block = None

    def __repr__(self) -> str:
        times: dict[tuple[str, str], list[float]] = {}
        for event in self.events:
            times.setdefault((event.name, event.device), []).append(event.seconds)
        overall = sum(event.seconds for event in self.events) or 1.0
        rows = [("kernel", "device", "calls", "total ms", "each µs", "share")]
        for (name, device), each in sorted(times.items(), key=lambda item: -sum(item[1])):
            spent = sum(each)
            figures = (f"{spent * 1e3:.3f}", f"{spent / len(each) * 1e6:.1f}", f"{spent / overall:.0%}")
            rows.append((name, device, str(len(each)), *figures))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(row, "<<>>>>", widths, strict=True))
            for row in rows
        )
