"""The table from NumPy's functions to ours.

An implementation has NumPy's own parameter names, order and defaults, and may leave out those that it does not support.
It takes any array-like where NumPy does, and returns tensors. ``out=`` is the dispatcher's business.
"""

from collections.abc import Callable
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

IMPLEMENTATIONS: dict[Any, Callable[..., Any]] = {}


class Unsupported(Exception):
    """Raised by an implementation, before it writes anything, for an argument such as ``mode='median'``.

    The call then runs in NumPy if its tensors are plain, and otherwise raises TypeError with this text.
    """


def implements(*functions: Any) -> Callable[[_Function], _Function]:
    """Registers the decorated function for these of NumPy's. None stands for one that this NumPy lacks."""

    def register(ours: _Function) -> _Function:
        IMPLEMENTATIONS.update({function: ours for function in functions if function is not None})
        return ours

    return register
