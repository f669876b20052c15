from typing import Any

from eager._core.tensor import Tensor

def add_at(cell: Tensor, key: Any, data: Any) -> None: ...
