"""Running a call in NumPy, on the memory of plain tensors."""

from collections.abc import Callable
from typing import Any

from eager._core import ref
from eager._core.tensor import Tensor
from eager._core.trees import leaves, tree_map


def is_elsewhere(x: Tensor) -> bool:
    """Whether NumPy can have only a copy of the tensor."""
    return x.device != "cpu" or x.is_dist()


def in_numpy(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The call with an ndarray for each tensor. A tracked one raises TypeError, which starts with ``name``."""

    def export(leaf: Any) -> Any:
        return ref.share(leaf, name) if isinstance(leaf, Tensor) else leaf

    try:
        return function(*tree_map(export, args), **tree_map(export, kwargs))
    except ValueError as error:
        copied = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor) and is_elsewhere(x)]
        if copied and "read-only" in str(error):
            raise ValueError(
                f"{name} runs in NumPy, which cannot write a tensor that is sharded or on a device; use x[...] = ..."
            ) from error
        raise
