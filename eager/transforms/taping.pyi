from collections.abc import Callable, Sequence
from typing import Any

from eager._core.parameter import Parameter
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager.transforms.boundary import Boundary

class Taping(Boundary):
    def __init__(self, name: str, others: Any) -> None: ...
    def watch(self, argument: Any) -> Tensor: ...
    def watch_weights(self, weights: Sequence[Parameter]) -> None: ...
    def check_weights_reached(self, outputs: Any) -> None: ...
    def gradients(self, outputs: list[Value], cotangents: list[Value], consume: bool) -> list[Any]: ...

def positions_of(name: str, argnums: int | Sequence[int] | None, count: int) -> list[int]: ...

class Differentiation:
    def __init__(
        self,
        name: str,
        f: Callable[..., Any],
        argnums: int | Sequence[int] | None,
        weights: Sequence[Parameter] | None,
        has_aux: bool,
        with_value: bool,
    ) -> None: ...
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

def linearize(
    f: Callable[..., Any], primals: tuple[Any, ...], others: tuple[Any, ...] = ()
) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]: ...
