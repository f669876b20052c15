"""NumPy's ``i0``, with derivatives that need no SciPy."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from eager.primitives.hosted import Elementwise

_POINTS = 72  # on a quarter turn; enough up to where the function overflows


def _derivative(order: int, x: Any) -> Any:
    """The mean of ``cos(t)**order * exp(x cos(t))`` over a turn, on which equal steps converge exponentially."""
    even_part, total = np.sinh if order % 2 else np.cosh, np.zeros(x.shape)
    for cosine in np.cos((np.arange(_POINTS) + 0.5) * (np.pi / 2 / _POINTS)):
        total += cosine**order / _POINTS * even_part(cosine * x.astype(np.float64))
    return total


@cache
def i0(order: int = 0) -> Callable[..., Any]:
    return Elementwise("i0", partial(_derivative, order) if order else np.i0, lambda y, x: i0(order + 1)(x)).of
