"""Checks and conversions that the functions share."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from eager._core.convert import operand
from eager._core.dtypes import is_float
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels.pointwise import astype
from eager.ir.folding import is_withheld

_DOUBLE = np.dtype(np.float64)


def inexact(name: str, x: Any) -> Value:
    """The value of ``x`` in a dtype that LAPACK has. Integers become float64."""
    value = operand(x)
    if value.dtype.char in "dfDF":
        return value
    if is_float(value.dtype):
        raise TypeError(f"{name}: {value.dtype} is not supported; convert to float32 with astype")
    return astype(value, params=_DOUBLE)


def matrices(name: str, x: Any) -> Value:
    value = inexact(name, x)
    if value.ndim < 2:
        raise LinAlgError(f"{name}: shape {value.shape} is not that of a matrix or a stack of them")
    return value


def squares(name: str, x: Any) -> Value:
    value = inexact(name, x)
    shape = value.shape
    if len(shape) < 2 or shape[-1] != shape[-2]:
        raise LinAlgError(f"{name}: shape {shape} is not that of a square matrix or a stack of them")
    return value


def known_to_hold(condition: Tensor) -> bool:
    """Whether it is true, for a rule of NumPy's that picks a shape or a dtype. vmap and jit hide the answer."""
    return not is_withheld(operand(condition)) and bool(condition)
