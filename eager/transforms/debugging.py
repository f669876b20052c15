"""``debug_nans``: stopping at the operation that first gives a NaN."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from eager._core.dispatch import Primitive, inspecting, recorder
from eager._core.dtypes import is_inexact
from eager._core.frames import users_line
from eager._core.host import peek
from eager._core.memory import resident

__all__ = ["debug_nans"]


class _Inspector:
    line = staticmethod(users_line)

    def __init__(self) -> None:
        self.pulled: tuple[str, str] | None = None  # the operation whose reverse rule is running, and its line

    @contextmanager
    def pulling(self, primitive: Primitive, line: str | None) -> Iterator[None]:
        outer = self.pulled
        self.pulled = outer if outer and line == users_line() else (primitive.name, line or users_line())
        try:
            yield
        finally:
            self.pulled = outer

    def after(self, primitive: Primitive, result: Any) -> None:
        for each in result if type(result) is tuple else (result,):
            if not each.level and is_inexact(each.dtype) and np.isnan(peek(resident(each, 0))).any():
                name, line = self.pulled or (primitive.name, users_line())
                raise FloatingPointError(
                    f"debug_nans: {'the gradient of ' * bool(self.pulled)}{name} gave NaN at {line}"
                )


@contextmanager
def debug_nans() -> Iterator[None]:
    """A ``with`` block in which this thread or task raises FloatingPointError at the first NaN of an operation.

    The message names the operation and your line; in a backward pass, the line that ran it forwards. ``fuse`` and
    ``jit`` run their Python, one operation at a time.
    """
    active = recorder()
    if active is not None:
        if active.tracing:
            raise TypeError("debug_nans: jit only records the function, so put the block around the call")
        active.flush()
    with inspecting(_Inspector()):
        yield
