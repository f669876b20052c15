"""Checking the arguments of operations."""

import numbers
import operator
from typing import Any

import numpy as np

from eager._core.convert import operand
from eager._core.dtypes import is_float
from eager._core.host import plain
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager.api.operands import as_operand


def real_array(operation: str, name: str, data: Any) -> Value:
    value = operand(data)
    if not is_float(value.dtype):
        raise TypeError(f"{operation}: {name} must be bfloat16, float16, float32 or float64, not {value.dtype}")
    return value


def count(operation: str, name: str, number: Any, least: int) -> int:
    try:
        if isinstance(number, bool):
            raise TypeError
        found = operator.index(number)
    except TypeError:
        raise TypeError(f"{operation}: {name} must be an integer, not {number!r}") from None
    if found < least:
        raise ValueError(f"{operation}: {name} must be at least {least}, not {found}")
    return found


def real(operation: str, name: str, number: Any) -> float:
    if isinstance(number, Tensor) and number.ndim == 0:
        plain(operand(number), f"{operation}'s {name}")
        number = number.item()
    if not isinstance(number, (float, numbers.Real)):
        raise TypeError(f"{operation}: {name} must be a real number, not {number!r}")
    return float(number)


def per_axis(operation: str, name: str, numbers: Any, least: int, rank: int) -> tuple[int, ...]:
    """One integer for all of ``rank`` axes, or one for each."""
    listed = numbers if isinstance(numbers, (tuple, list)) else (numbers,) * rank
    if len(listed) != rank:
        several = "a pair" if rank == 2 else f"a sequence of {rank}"
        raise ValueError(f"{operation}: {name} must be an integer or {several} of them, not {numbers!r}")
    return tuple([count(operation, name, each, least) for each in listed])


def pair(operation: str, name: str, numbers: Any, least: int) -> tuple[int, int]:
    first, second = per_axis(operation, name, numbers, least, 2)
    return first, second


def widened(operation: str, data: Any) -> tuple[Tensor, Tensor]:
    """A floating-point tensor, and the same in at least float32."""
    x = as_operand(data)
    if not is_float(x.dtype):
        raise TypeError(f"{operation}: x must be bfloat16, float16, float32 or float64, not {x.dtype}")
    return x, x.astype(np.float32) if x.dtype.itemsize == 2 else x


def fraction(operation: str, name: str, value: Any) -> float:
    number = real(operation, name, value)
    if not 0 <= number <= 1:
        raise ValueError(f"{operation}: {name} must be between 0 and 1, not {value}")
    return number
