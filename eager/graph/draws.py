"""Noticing that a function drew from NumPy's or Python's global generator while ``jit`` recorded it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from eager._core.draws import explain_draws, position, warn_of_draws


@contextmanager
def watching_draws(tracing: Any) -> Iterator[None]:
    """Around the Python that ``tracing`` records."""
    before = position()
    yield
    if tracing.result_specs or tracing.gave_way:  # a function that is called back, or run, draws afresh each time
        explain_draws()
    warn_of_draws("jit", before)
