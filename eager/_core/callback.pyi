from collections.abc import Callable
from typing import Any

from eager._core.dispatch import Primitive
from eager._core.value import Value

PYTHON_TASK: int

def on_arrays(function: Callable[..., object], *values: Value) -> None: ...

class Hosted(Primitive):
    def __init__(
        self, name: str, *, differentiable: bool = True, linear: int = 0, checks_data: bool = False
    ) -> None: ...
    def kernel(self, operands: list[Value], params: Any) -> Any: ...
