"""Limiting gradients. Each function takes a nest of them, and gives a nest of new tensors."""

from typing import Any

import numpy as np

from eager._core.convert import as_tensor
from eager._core.tensor import Tensor
from eager._core.trees import leaves, tree_map
from eager.api.arithmetic import clip
from eager.primitives.elementwise import minimum, sqrt, square

__all__ = ["clip_by_global_norm", "clip_by_value", "global_norm"]


def global_norm(grads: Any) -> Tensor:
    """The Euclidean norm of all their elements together, in at least float32."""
    wide = [x.astype(np.promote_types(x.dtype, np.float32), copy=False) for x in map(as_tensor, leaves(grads))]
    return sqrt(sum((square(abs(x) if x.dtype.kind == "c" else x).sum() for x in wide), 0.0))


def clip_by_global_norm(grads: Any, max_norm: float) -> Any:
    """The gradients, all scaled down alike if their ``global_norm`` is above ``max_norm``.

    >>> eager.optim.clip_by_global_norm([eager.array([3.0]), eager.array([4.0])], 2.5)
    [Tensor([1.5]), Tensor([2.])]
    """
    if not isinstance(max_norm, Tensor) and not max_norm > 0:
        raise ValueError(f"clip_by_global_norm: max_norm must be positive, not {max_norm}")
    factor = minimum(max_norm / global_norm(grads), 1)
    return tree_map(lambda x: (factor * x).astype(as_tensor(x).dtype, copy=False), grads)


def clip_by_value(grads: Any, low: float, high: float) -> Any:
    """The gradients, with each element brought between ``low`` and ``high``."""
    if not isinstance(low, Tensor) and not isinstance(high, Tensor) and not low <= high:
        raise ValueError(f"clip_by_value: low is {low}, which is above high, {high}")
    return tree_map(lambda x: clip(x, low, high), grads)
