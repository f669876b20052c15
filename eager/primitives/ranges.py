"""Keeping a composite's intermediate results in range: a wider dtype, and units that are powers of two."""

import math
from typing import Any

import numpy as np

from eager._core.device import backend
from eager._core.dispatch import Wrapper
from eager._core.dtypes import float_info
from eager._core.value import Value
from eager._kernels.reduce import total
from eager.primitives.elementwise import abs as magnitude
from eager.primitives.elementwise import exp2, floor, greater, less, log2, logical_and, logical_or, maximum
from eager.primitives.helpers import select, stop
from eager.primitives.reductions import largest


def innermost(x: Value) -> Value:
    """The value beneath every transform, with the batch axes of any ``vmap``."""
    while isinstance(x, Wrapper) and x.level > 1:
        x = x.inner
    return x


def widest(dtype: np.dtype[Any], *values: Value) -> np.dtype[Any]:
    """``dtype`` in double precision, or in single if the device of these values has no double."""
    has_double = all(not x.device or backend(x.device).has_float64 for x in values)
    return np.promote_types(dtype, np.float64 if has_double else np.float32)


def peak(x: Value, axes: int) -> Value:
    """The largest magnitude along the axes of this mask, which are kept. It has no derivative, and is 0 of nothing."""
    sizes = magnitude(stop(x))
    return (largest if x.size else total)(sizes, params=(axes, True, sizes.dtype))


def usable(size: Value) -> Value:
    """``size`` as something to divide by: at least a normal number, and 1 in place of 0, infinity and NaN."""
    normal = maximum(size, float(float_info(size.dtype).smallest_normal))
    return select(logical_and(greater(size, 0), less(size, math.inf)), normal, 1)


def unit_near(size: Value) -> Value:
    """1 if squares of numbers of this size can be summed safely, and otherwise a power of two near it."""
    size, bound = usable(size), 2.0 ** (float_info(size.dtype).maxexp // 4)
    # The logarithm of the largest number rounds up to that of a power of two that is too large.
    power = exp2(floor(log2(usable(0.5 * size))))
    return select(logical_or(greater(size, bound), less(size, 1 / bound)), power, 1)
