from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from eager._core.dispatch import Primitive
from eager._core.tensor import Tensor

class Scan(Primitive):
    ufunc: np.ufunc
    def __init__(self, name: str, multiplies: bool) -> None: ...

class LineGradient(Primitive):
    def __init__(self, operation: Literal["prod", "cumulative_prod", "extreme"]) -> None: ...

def running(primitive: Scan, x: Any, axis: int | None, dtype: DTypeLike | None, flattens: bool) -> Tensor: ...
