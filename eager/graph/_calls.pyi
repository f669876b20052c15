from collections.abc import Iterable
from typing import Any

from eager._core.tensor import Tensor
from eager._core.value import Value

class Replay:
    edits: bool
    private_writes: list[int]
    runs_python: str | None
    taken: Any
    def __init__(
        self,
        recording: Any,
        bound: list[Tensor],
        written: list[int],
        distinct: list[int],
        assumed: list[tuple[object, str, object]],
        guard: Any,
        draws: bool,
        planned: bool,
        has_rules: bool,
        lone: int,
    ) -> None: ...

class Finished(BaseException): ...

class Compiled:
    def __init__(self, static: Iterable[int | str]) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def inputs_for(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Replay, Any, list[Value] | None]: ...
    def forget(self) -> None: ...

def is_opened(record: Any) -> bool: ...
def distinct_roots(refs: list[Tensor]) -> list[Tensor]: ...
def python_replay(reason: str, assumed: list[tuple[object, str, object]]) -> Replay: ...
