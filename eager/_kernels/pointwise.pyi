from collections.abc import Callable, Sequence
from typing import Any

from eager._core.dispatch import Primitive

astype: Primitive

class Pointwise(Primitive):
    arity: int
    def __init__(
        self, name: str, arity: int, resolve: Callable[..., Any], slopes: Sequence[Any], *, compares: bool = False
    ) -> None: ...

class Antilinear(Pointwise): ...
