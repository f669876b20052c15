"""Handing a transform's result to its caller, as tensors or as ndarrays."""

from typing import Any

from eager._core.convert import as_numpy, hold
from eager._core.dispatch import settled
from eager._core.tensor import Tensor
from eager._core.trees import leaves
from eager._core.value import Value


def holds_tensor(x: Any) -> bool:
    """Whether a nest has a tensor in it. A call whose arguments have none gives ndarrays."""
    return any(isinstance(leaf, Tensor) for leaf in leaves(x))


def deliver(value: Value, scalar: bool, numpy: bool) -> Any:
    """``value`` in a tensor of its own, or with ``numpy`` in an ndarray, unless an outer transform follows it."""
    tensor = hold(settled(value), scalar)
    del value  # so that the export needs no copy if the caller has let go as well
    return as_numpy(tensor) if numpy else tensor
