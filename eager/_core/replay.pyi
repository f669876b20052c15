from collections.abc import Callable
from typing import Any, Self

from eager._core.value import Value

class Rehearsal:
    sizes: list[int]
    devices: dict[int, int]
    launches: list[tuple[int, bytes, list[tuple[int, int]], int]]
    keep: list[Any]
    origins: list[tuple[int, int, str]]
    jumps: dict[int, Any]
    journaled: set[int]
    counters: Value | None
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...
    def input_like(self, model: Value) -> Value: ...

class Plan:
    describe: Callable[[], str]
    def __init__(
        self,
        rehearsed: Rehearsal,
        inputs: list[Value],
        results: list[Value],
        offsets: dict[int, tuple[int, int]],
        arenas: list[tuple[int, int]],
        kernels: list[tuple[str | None, int, int, bool]],
        keep: Any,
        scoped: bool,
    ) -> None: ...
    def upgrade_after(
        self, upgrade: Callable[[list[Value]], Plan | None], first: int, patience: int, overhead: int, restarts: bool
    ) -> None: ...

class Plans:
    def __init__(self, make: Callable[[list[Value], list[int]], Plan], writable: list[int]) -> None: ...
    def __call__(self, inputs: list[Value]) -> list[Value]: ...

def layout_of(value: Value) -> Value: ...
def buffer_of(value: Value) -> int: ...
def place_in_buffer(value: Value) -> int: ...
def is_overwritable(value: Value) -> bool: ...
def clashes(source: Value, target: Value, read_first: bool) -> bool: ...
