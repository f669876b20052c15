from typing import Any

from numpy.typing import DTypeLike

from eager._core.tensor import Tensor

def filled(
    operation: str, shape: Any, number: int | None, dtype: DTypeLike | None, device: str | None
) -> Tensor | None: ...
def filled_like(x: Any, number: int | None, dtype: DTypeLike | None, device: str | None) -> Tensor | None: ...
def counted(start: Any, stop: Any, step: Any, device: str | None) -> Tensor | None: ...
