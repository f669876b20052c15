from collections.abc import Callable
from typing import Any

import numpy as np

from eager._core.dispatch import Primitive
from eager._core.value import Value

class Reduction(Primitive):
    ufunc: np.ufunc
    identity: Callable[[np.dtype[Any]], complex]
    def __init__(
        self,
        name: str,
        ufunc: np.ufunc,
        identity: Callable[[np.dtype[Any]], complex],
        *,
        differentiable: bool = True,
        linear: int = 0,
    ) -> None: ...

class ArgReduction(Primitive):
    def __init__(self, name: str, largest: bool) -> None: ...

total: Reduction

def axes_mask(operation: str, axis: Any, ndim: int) -> int: ...
def spread(reduced: Value, source: Value, axes: int) -> Value: ...

ordered_sum: Primitive
SUM_LANES: int
SUM_PIECE: int
