"""How the face's Tensor is made: from data, or by an initializer."""

from typing import Any

import eager
from eager.compat.mindspore import _integers
from eager.compat.mindspore._conventions import as_dtype, function
from eager.compat.mindspore._initializers import initializer
from eager.compat.mindspore._tensor import Tensor, converted
from eager.extend import leaves


def __init__(
    self: Tensor,
    input_data: Any = None,
    dtype: Any = None,
    shape: Any = None,
    init: Any = None,
    internal: bool = False,
    const_arg: bool = False,
) -> None:
    if init is not None:
        if input_data is not None or shape is None or dtype is None:
            raise ValueError("Tensor: init takes a shape and a dtype, and no input_data")
        input_data = initializer(init, shape, dtype)
    elif shape is not None:
        raise ValueError("Tensor: give input_data or a shape, but not both")
    if _integers.users and any(_integers.carrier_of(each) is not None for each in leaves(input_data)):
        input_data = function(converted)(input_data, None if dtype is None else as_dtype(dtype))
        self._carrier = _integers.carrier_of(input_data)
    eager.Tensor.__init__(self, converted(input_data, dtype))
    if const_arg:
        self.const_arg = True


__init__.__qualname__ = "Tensor.__init__"  # for Python's own messages about its arguments
Tensor.__init__ = __init__  # type: ignore[method-assign]


def tensor(input_data: Any = None, dtype: Any = None, shape: Any = None, init: Any = None) -> Any:
    """``Tensor``, as a function."""
    return Tensor(input_data, dtype, shape, init)
