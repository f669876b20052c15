from typing import Any

from eager._core.tensor import Tensor

def add_at(ref: Tensor, key: Any, data: Any) -> None: ...
