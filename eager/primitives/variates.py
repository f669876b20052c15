"""Draws that take a varying count of random numbers. NumPy's algorithms make them, from a stream that our key names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eager._core.convert import hold, operand
from eager._core.value import Value, spec
from eager.primitives.helpers import stop
from eager.primitives.hosted import Elementwise, OneAtATime
from eager.primitives.tails import gamma_drift


class _Draw(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: Any
    ranks: tuple[int, ...]

    @property
    def specs(self) -> tuple[Value]:
        return (spec(self.shape, self.dtype),)

    def compute(self, arrays: Sequence[Any]) -> list[Any]:
        generator = np.random.Generator(np.random.Philox(key=np.array(arrays[0])))
        return [getattr(generator, self.name)(*arrays[1:], self.shape)]


_variates: Any = OneAtATime("variates", differentiable=False, checks_data=True)


def variates(name: str, shape: tuple[int, ...], dtype: Any, key: Value, *parameters: Any) -> Any:
    """By the method of this name of NumPy's ``Generator``, with no derivative."""
    values = [key, *[stop(operand(x)) for x in parameters]]
    return hold(_variates(*values, params=_Draw(name, shape, dtype, tuple(x.ndim for x in values)))[0])


# A draw from the gamma distribution, as the quantile that it is: that moves smoothly with the shape.
as_gamma_quantile = Elementwise(
    "gamma", lambda x, a: x, "has no derivative by its draw", lambda x, _, a: gamma_drift(a, x)
).of
