"""Gradients by integer tensors, which MindSpore gives and ``eager`` does not track.

Such a tensor has a *carrier*: floating zeros that the tape follows. An operation on it runs a second time, on its
values plus the carrier, and what that adds to the result is the result's carrier.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import eager
from eager._core import cell
from eager._core.trees import leaves, tree_map
from eager.compat.mindspore import _context

# The running calls that differentiate an integer. While there is none, operations look for no carriers.
users: list[object] = []


def is_whole(x: Any) -> bool:
    return isinstance(x, eager.Tensor) and x.dtype.kind in "biu"


@contextmanager
def differentiating(tensors: Any) -> Iterator[None]:
    """A block in which operations look for carriers, if any of ``tensors`` needs one."""
    tokens = [object()] * any(map(is_whole, tensors))
    users.extend(tokens)
    try:
        yield
    finally:
        for token in tokens:
            users.remove(token)


def carrier_of(x: Any) -> Any:
    carrier = getattr(x, "_carrier", None) if isinstance(x, eager.Tensor) else None
    return carrier if carrier is not None and cell.is_tracked(carrier) else None


def new_carrier(x: eager.Tensor) -> eager.Tensor:
    """Zeros to differentiate in place of ``x``, which an outer transform follows if it follows ``x``."""
    found = carrier_of(x)
    wide = np.float32 if _context.target() else np.float64
    return eager.zeros(x.shape, wide, device=_context.device()) if found is None else found.copy()


def only_slope(x: eager.Tensor) -> eager.Tensor:
    """Zeros with the derivative of ``x``."""
    slope: eager.Tensor = x - eager.stop_gradient(x)
    return slope


def carried(plain: Callable[..., Any], given: Any, lowered: Any, result: Any) -> Any:
    """The carrier of ``result``, which ``plain`` made of the ``lowered`` form of the ``given`` arguments, or None."""
    carriers = [carrier_of(each) for each in leaves(given)]
    if type(result) is not eager.Tensor or result.dtype.kind == "b" or all(each is None for each in carriers):
        return None
    supply = iter(carriers)
    wide = next(each.dtype for each in carriers if each is not None)

    def widened(leaf: Any) -> Any:
        if (carrier := next(supply)) is not None:
            return leaf + carrier
        return wide if isinstance(leaf, np.dtype) and leaf.kind in "iu" else eager.stop_gradient(leaf)

    args, kwargs = tree_map(widened, lowered)
    try:
        again = plain(*args, **kwargs)
    except (TypeError, ValueError, IndexError):  # it is an index, a shape or a label there, and has no slope
        return None
    return only_slope(again) if again.shape == result.shape and cell.is_tracked(again) else None
