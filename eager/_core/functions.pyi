from collections.abc import Sequence
from typing import Any, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from eager._core.dispatch import Primitive
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels.pointwise import Pointwise

_Target = TypeVar("_Target", bound=Tensor)

class Function:
    primitive: Pointwise
    ufunc: np.ufunc
    def __init__(self, primitive: Pointwise) -> None: ...
    @overload
    def __call__(self, first: Value, /, *others: Value | complex) -> Value: ...
    @overload
    def __call__(self, *arguments: Tensor | ArrayLike) -> Tensor: ...

def assign_with(operation: str, target: _Target, data: Any, function: Function | None) -> _Target: ...
def reduce(
    primitive: Primitive, x: Any, axis: Any, keepdims: bool, dtype: DTypeLike | None, widens: bool
) -> Tensor: ...
def product(first: Any, second: Any) -> Tensor: ...
@overload
def join(arrays: list[Value], axis: int, new_axis: bool) -> Value: ...
@overload
def join(arrays: Sequence[Any], axis: int, new_axis: bool) -> Tensor: ...
def fetch_and_add(target: Tensor, amount: Any) -> Value: ...
