"""Gradients by integer tensors, which MindSpore gives and ``eager`` does not track.

Such a tensor has a *carrier*: floating zeros that the tape follows. An operation on it runs a second time, on its
values plus the carrier, and what that adds to the result is the result's carrier.
"""

import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import eager
from eager.compat._bridge import unsupported
from eager.compat._checks import is_bool, is_exact, is_integer
from eager.compat.mindspore import _context
from eager.extend import is_tracked, leaves, unflatten

# The running calls that differentiate an integer. While there is none, operations look for no carriers.
users: list[object] = []
_MOST_TRIES = 256


def is_whole(x: Any) -> bool:
    return isinstance(x, eager.Tensor) and is_exact(x.dtype)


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
    return carrier if carrier is not None and is_tracked(carrier) else None


def is_followed(x: Any) -> bool:
    return isinstance(x, eager.Tensor) and (is_tracked(x) or carrier_of(x) is not None)


def new_carrier(x: eager.Tensor) -> eager.Tensor:
    """Zeros to differentiate in place of ``x``, which an outer transform follows if it follows ``x``."""
    found = carrier_of(x)
    wide = np.float64 if _context.device() == "cpu" else np.float32
    return eager.zeros(x.shape, wide, device=_context.device()) if found is None else found.copy()


def only_slope(x: eager.Tensor) -> eager.Tensor:
    """Zeros with the derivative of ``x``."""
    slope: eager.Tensor = x - eager.stop_gradient(x)
    return slope


def carrying(x: Any, carrier: Any) -> Any:
    """The face tensor ``x``, with that carrier."""
    x._carrier = carrier
    return x


def follow_write(target: Any, written: Any) -> None:
    """Give ``target`` the carrier of its new value. A Parameter keeps its own, as it keeps its own gradient."""
    if users and is_whole(target) and type(target) is not eager.Tensor and not isinstance(target, eager.Parameter):
        target._carrier = carrier_of(written)


class _Thread(threading.local):
    repeating = False


_thread = _Thread()


def refuse_repeat() -> None:
    if _thread.repeating:
        unsupported("the gradient of an integer tensor through a random operator")


def _repeated(plain: Callable[..., Any], arguments: Any, carriers: list[Any], left: Any) -> Any:
    """``plain`` on floats in place of every integer tensor but those at the places ``left``, or None if it refuses."""
    wide = next(each.dtype for each in carriers if each is not None)

    def widened(place: int, leaf: Any) -> Any:
        if place not in left and is_whole(leaf) and (carriers[place] is not None or not is_bool(leaf.dtype)):
            return leaf.astype(wide) if carriers[place] is None else leaf + carriers[place]
        is_dtype = isinstance(leaf, np.dtype) or (isinstance(leaf, type) and issubclass(leaf, np.generic))
        return wide if is_dtype and is_integer(np.dtype(leaf)) else eager.stop_gradient(leaf)

    args, kwargs = unflatten(arguments, itertools.starmap(widened, enumerate(leaves(arguments))))
    outer, _thread.repeating = _thread.repeating, True
    try:
        return leaves(plain(*args, **kwargs))
    except (TypeError, ValueError, IndexError):
        return None
    finally:
        _thread.repeating = outer


def carried(plain: Callable[..., Any], arguments: Any, carriers: list[Any], results: list[Any]) -> list[Any]:
    """The carrier, or None, of each of the ``results`` that ``plain`` gave for ``arguments`` with these ``carriers``.

    An index, a mask, a shape or a label cannot be a float and has no slope. They are found as the fewest integer
    tensors that must be left as they are.
    """
    whole = [place for place, leaf in enumerate(leaves(arguments)) if is_whole(leaf)]
    followed = {place for place in whole if carriers[place] is not None}
    choices = (each for count in range(len(whole)) for each in itertools.combinations(whole[::-1], count))
    for tried, left in enumerate(choices):
        if tried > _MOST_TRIES:
            unsupported(f"integer gradients through an operation on {len(whole)} integer tensors")
        if not followed <= set(left) and (again := _repeated(plain, arguments, carriers, left)) is not None:
            return [_slope(*pair) for pair in zip(again, results, strict=True)]
    return [None] * len(results)


def _slope(again: Any, result: Any) -> Any:
    if not isinstance(again, eager.Tensor) or not is_tracked(again):
        return None
    if again.shape != result.shape:
        unsupported("integer gradients through an operation whose shape depends on the dtype")
    return only_slope(again)
