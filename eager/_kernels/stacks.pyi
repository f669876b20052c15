from typing import Any

from eager._core.dispatch import Primitive
from eager._core.value import Value

push: Primitive
pop: Any
FLOOR: float
EMPTY: Value

def open_scope() -> Value: ...
def close_scope(mark: Value) -> None: ...
