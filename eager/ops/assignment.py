"""In-place assignment, of one tensor or of many at once."""

from typing import Any, TypeVar

from eager._core.batch import rebind_all
from eager._core.functions import assign_with
from eager._core.tensor import Tensor
from eager.api.copying import copy_all
from eager.api.locking import turns
from eager.primitives import elementwise

__all__ = ["assign", "assign_add", "assign_sub", "batch_assign"]

_Target = TypeVar("_Target", bound=Tensor)


def assign(target: _Target, value: Any) -> _Target:
    """Write ``value`` into ``target``, broadcast and cast within its kind, and return ``target``."""
    return assign_with("assign", target, value, None)


def assign_add(target: _Target, value: Any) -> _Target:
    """Add ``value`` to ``target`` in place, and return ``target``."""
    return assign_with("assign_add", target, value, elementwise.add)


def assign_sub(target: _Target, value: Any) -> _Target:
    """Subtract ``value`` from ``target`` in place, and return ``target``."""
    return assign_with("assign_sub", target, value, elementwise.subtract)


def batch_assign(dst: Any, src: Any) -> bool:
    """Copy each tensor of ``src`` into its partner in ``dst``, all at once, and return True.

    Shapes and dtypes must be equal; devices and shards may differ. Nothing is written unless everything can be, the
    sources are read as they were before the call, and no other ``batch_assign`` sees a part of this one. Either side
    may be an ``nn.SharedParameters``, or both may be dicts with the same keys.

    >>> a, b = eager.zeros(1), eager.ones(1)
    >>> eager.ops.batch_assign([a, b], [b, a]), a, b
    (True, Tensor([1.]), Tensor([0.]))
    """
    if (
        isinstance(dst, (list, tuple))
        and isinstance(src, (list, tuple))
        and rebind_all(list(dst), list(src), turns.users)
    ):
        return True
    copy_all("batch_assign", dst, src)
    return True
