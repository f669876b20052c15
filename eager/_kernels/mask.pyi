from typing import Any

from eager._core.dispatch import Primitive
from eager._core.tensor import Tensor
from eager._core.value import Value

place: Primitive

def count_now(x: Any) -> Tensor | None: ...
def positions(flags: Value, flat: bool) -> list[Value]: ...
def selected(array: Value, mask: Value) -> Value: ...
