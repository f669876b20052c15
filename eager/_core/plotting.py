"""The class that a real scalar shows to matplotlib's checks. ``callers.py`` says why."""

from numbers import Real
from typing import Any

from eager._core.callers import is_matplotlib_checking
from eager._core.dtypes import category_of


class _RealScalar:
    pass


Real.register(_RealScalar)


def apparent_class(scalar: Any) -> type:
    """What ``scalar.__class__`` is for the code that asks."""
    return _RealScalar if is_matplotlib_checking() and category_of(scalar.dtype) in "iuf" else type(scalar)
