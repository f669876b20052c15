"""The switch with which tests compare the shortcuts with the general route."""

from collections.abc import Iterator
from contextlib import contextmanager

from eager._core.dispatch import require_general_route


@contextmanager
def general_route() -> Iterator[None]:
    """A block in which no thread takes a fast path, donates a value, accumulates in place or runs a plan.

    Only memory that is shared with NumPy is still written in place, since that can be seen.
    """
    require_general_route(True)
    try:
        yield
    finally:
        require_general_route(False)
