from typing import Any

from eager._core.dispatch import Primitive
from eager._core.loops import InnerLoop
from eager._core.tensor import Tensor

BELOW_LOOPS: list[InnerLoop]
uniform: Primitive
uniform_from: Primitive
fold_in: Primitive
permutation: Primitive
weighted: Primitive
weighted_once: Primitive

def bad_weights(too_few: bool) -> int: ...
def standard(state: Tensor, normal: bool, size: Any, dtype: Any, device: Any) -> Tensor | None: ...
def stretched(state: Tensor, normal: bool, first: Any, second: Any, size: Any, device: Any) -> Tensor | None: ...
def integers(
    state: Tensor, low: Any, high: Any, size: Any, dtype: Any, endpoint: bool, device: Any
) -> Tensor | None: ...
