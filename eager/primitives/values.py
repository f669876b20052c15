"""Small steps on values that the rules and kernels of several primitives share."""

from functools import cache
from typing import Any

import numpy as np

from eager._core.dtypes import float_info, is_complex, is_half
from eager._core.host import borrow
from eager._core.memory import packed, restrided, retain
from eager._core.value import Value
from eager._kernels.pointwise import astype
from eager.primitives.elementwise import conj

_SINGLE = np.dtype(np.float32)


@cache
def real_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return float_info(dtype).dtype


def as_type(x: Value, dtype: np.dtype[Any]) -> Value:
    return x if x.dtype == dtype else astype(x, params=dtype)


def real_part(x: Value) -> Value:
    return as_type(x, real_dtype(x.dtype))


def conjugate(x: Value) -> Value:
    return conj(x) if is_complex(x.dtype) else x


def constant(array: Any) -> Value:
    return retain(borrow(np.asarray(array)))


def widened(x: Value) -> Value:
    return astype(x, params=_SINGLE) if is_half(x.dtype) else x


def whole_axis_labels(axis: int, count: int = 1) -> tuple[tuple[str, ...], str]:
    """The labels of an operation that needs all of one axis and treats the others alike."""
    labels = "*" + "".join(chr(ord("a") + k) for k in range(-1 - axis))
    return (labels,) * count, labels


def repeated_to(x: Value, shape: tuple[int, ...], dtype: Any) -> Value:
    """For a kernel: a dense ``x``, broadcast to ``shape`` and packed."""
    if x.shape != shape:
        steps = [0 if length == 1 else step for length, step in zip(x.shape, x.steps, strict=True)]
        x = restrided(x, shape, [0] * (len(shape) - x.ndim) + steps)
    return packed(x, dtype)
