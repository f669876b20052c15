from typing import Any

from numpy.typing import NDArray

from eager._core.value import Value

def borrow(array: NDArray[Any]) -> Value: ...
def peek(value: Value) -> NDArray[Any]: ...
