"""Operations of several steps compute float16 and bfloat16 in float32, and round once."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from eager._core.dtypes import common_dtype, is_float, is_half
from eager._core.tensor import Tensor
from eager.api.operands import as_operand

_Arguments = ParamSpec("_Arguments")


def rounded_once(operation: Callable[_Arguments, Tensor]) -> Callable[_Arguments, Tensor]:
    """Gives ``operation`` its arguments of halves in float32. The result is rounded back, unless one was wider."""

    @wraps(operation)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Tensor:
        for each in (*args, *kwargs.values()) if kwargs else args:
            if _holds_halves(each):
                return _in_float32(operation, args, kwargs)
        return operation(*args, **kwargs)

    return call


def _holds_halves(argument: Any) -> bool:
    return isinstance(dtype := getattr(argument, "dtype", None), np.dtype) and is_half(dtype)


def _widened(argument: Any) -> Any:
    return as_operand(argument).astype(np.float32) if _holds_halves(argument) else argument


def _in_float32(operation: Callable[..., Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    found = operation(*map(_widened, args), **{name: _widened(each) for name, each in kwargs.items()})
    dtypes = [each.dtype for each in (*args, *kwargs.values()) if isinstance(getattr(each, "dtype", None), np.dtype)]
    common = common_dtype(*[each for each in dtypes if is_float(each) and each.itemsize < 8])
    return found.astype(common) if found.dtype == np.float32 and is_half(common) else found
