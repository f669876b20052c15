from typing import Any

from eager._core.dispatch import Primitive
from eager._core.tensor import Tensor

class Sorting(Primitive):
    positions: bool
    def __init__(self, name: str, positions: bool) -> None: ...

def sorted_along(primitive: Sorting, x: Any, axis: int | None) -> Tensor: ...
