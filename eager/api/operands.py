"""Reading the arguments that many functions take: arrays and axes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.convert import as_tensor, hold, operand
from eager._core.dispatch import recorder
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager._core.value import Value


def as_operand(x: Any) -> Tensor:
    """``x`` as a tensor that, if ``x`` was none, is still uploaded when it meets one on a device."""
    return x if isinstance(x, Tensor) else traits.marked_as_ndarray(as_tensor(x))


def is_at_hand(value: Value) -> bool:
    """Whether NumPy may stand in for the primitives: the data is on the CPU, and nothing is following or recording."""
    return not value.level and not value.device and recorder() is None


def as_loose_as(model: Tensor, made: Tensor) -> Tensor:
    """A new tensor, which may meet one on a device if ``model`` may."""
    return hold(traits.loosen(operand(made))) if traits.is_from_ndarray(model) else made


def is_several(numbers: Any) -> bool:
    """Whether an argument that may be one integer is a sequence or an array of them."""
    return type(numbers) is not int and (isinstance(numbers, Sequence) or np.ndim(numbers) > 0)


def one_or_several(numbers: Any) -> Any:
    """Such an argument as something to iterate over."""
    return numbers if is_several(numbers) else [numbers]


def distinct_axes(operation: str, axes: Any, ndim: int) -> list[int]:
    """One axis or several, each counted from the left."""
    found = [axis_index(operation, axis, ndim) for axis in one_or_several(axes)]
    if len(set(found)) < len(found):
        raise ValueError(f"{operation}: axis {axes} names an axis twice")
    return found
