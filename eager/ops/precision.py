"""Operations of several steps compute float16 in float32, and round once."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import numpy as np

from eager._core.tensor import Tensor
from eager.api.operands import as_operand

_Arguments = ParamSpec("_Arguments")


def rounded_once(operation: Callable[_Arguments, Tensor]) -> Callable[_Arguments, Tensor]:
    """Gives ``operation`` its float16 arguments in float32. The result is float16, unless another float was wider."""

    @wraps(operation)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Tensor:
        for each in (*args, *kwargs.values()) if kwargs else args:
            if _element_type(each) is np.float16:
                return _in_float32(operation, args, kwargs)
        return operation(*args, **kwargs)

    return call


def _element_type(argument: Any) -> Any:
    return getattr(getattr(argument, "dtype", None), "type", None)


def _widened(argument: Any) -> Any:
    return as_operand(argument).astype(np.float32) if _element_type(argument) is np.float16 else argument


def _in_float32(operation: Callable[..., Tensor], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor:
    found = operation(*map(_widened, args), **{name: _widened(each) for name, each in kwargs.items()})
    was_wider = np.float32 in map(_element_type, (*args, *kwargs.values()))
    return found.astype(np.float16) if found.dtype == np.float32 and not was_wider else found
