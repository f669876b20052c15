"""A Python int never wraps or divides by zero. Where a transform hides one in an int64, these checks raise."""

from typing import Any

import numpy as np

from eager._core.dispatch import is_followed
from eager._core.dtypes import is_integer
from eager._core.hidden import PathLimit
from eager._core.host import peek
from eager._core.value import Value
from eager._kernels.assign import InPlace
from eager._kernels.numbers import within
from eager._kernels.pointwise import Pointwise, astype
from eager._kernels.transfer import transfer
from eager.primitives.elementwise import equal, exp2, less

_GROWING = {"add", "subtract", "multiply", "square", "pow", "bitwise_left_shift"}
_UNSIGNED = {"pow", "bitwise_left_shift", "bitwise_right_shift"}  # in their second operand
_DIVIDING = {"divide", "floor_divide", "remainder"}
LARGEST_HIDDEN = 9 * 10**18  # a little less than 2**63, since the estimate is a float
_SMALL_STEP = 2**20


def _is_small(value: Value) -> bool:
    return not is_followed(value) and abs(int(peek(value))) <= _SMALL_STEP


def _is_nonzero(value: Value) -> bool:
    return not is_followed(value) and bool(peek(value))


def _check_size(primitive: Pointwise, operands: list[Value]) -> None:
    if primitive.name in ("add", "subtract") and any(map(_is_small, operands)):
        return  # a counter would take years to overflow
    floats = [astype(each, params=np.dtype(float)) for each in operands]
    estimate = floats[0] * exp2(floats[1]) if primitive.name == "bitwise_left_shift" else primitive(*floats)
    within(estimate, params=(-LARGEST_HIDDEN, LARGEST_HIDDEN, False))


def forbid(flag: Value, error: type[Exception], message: str) -> None:
    """Raise wherever a hidden bool is true."""
    within(astype(flag, params=np.dtype(np.int64)), params=(0, 0, (error, message)))


def guard_integers(primitive: Any, operands: list[Value], params: Any, result: Any) -> None:
    """Check an operation, which has this result, for the hidden Python ints among its operands."""
    operation = primitive.operation if isinstance(primitive, InPlace) else primitive
    if isinstance(operation, Pointwise):
        if result.weak and result.dtype == np.int64 and operation.name in _GROWING:
            _check_size(operation, operands)
        if result.weak and result.dtype == np.int64 and operation.name in _UNSIGNED and is_followed(operands[1]):
            forbid(less(operands[1], 0), PathLimit, "a hidden Python int cannot take a negative power or shift")
        if (
            result.weak
            and operation.name in _DIVIDING
            and operands[1].dtype == np.int64
            and not _is_nonzero(operands[1])
        ):
            forbid(equal(operands[1], 0), ZeroDivisionError, "division of a Python number by zero")
        targets = list(operation.loop_dtypes(operands))
    elif primitive is astype or primitive is transfer or primitive.writes:
        targets = [result.dtype] * (1 + primitive.writes)
    else:
        return
    for value, dtype in zip(operands, targets, strict=False):
        if value.weak and value.dtype == np.int64 != dtype and is_integer(dtype) and is_followed(value):
            within(value, params=(int(np.iinfo(dtype).min), min(int(np.iinfo(dtype).max), 2**63 - 1), False))
