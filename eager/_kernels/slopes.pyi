from collections.abc import Callable, Sequence
from typing import Any

from eager._kernels.pointwise import Pointwise

class Sloped(Pointwise):
    def __init__(
        self, name: str, arity: int, resolve: Callable[..., Any], slopes: Sequence[Any], *, compares: bool = False
    ) -> None: ...

class Antilinear(Sloped): ...
