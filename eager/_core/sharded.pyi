from typing import Any

from eager._core.dispatch import Trace, Wrapper
from eager._core.value import Value

class Pieces(Value):
    layout: Any
    values: list[Value]
    index: tuple[int, ...]
    elements: dict[Any, Value]
    resolved: Any
    spare: Value | None

def install(trace: Trace) -> None: ...
def installed() -> Any: ...
def sharded(model: Value, layout: Any, values: list[Value], index: tuple[int, ...]) -> Wrapper: ...
def layout_of(value: Value) -> Any: ...
