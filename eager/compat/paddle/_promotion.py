"""The dtypes that Paddle gives to Python's data and to mixed operands."""

import operator
from typing import Any

import numpy as np

import eager
from eager.compat._checks import category_of, is_inexact
from eager.compat.paddle._context import dtype_of
from eager.extend import in_transform

_RANKS = {"b": 0, "u": 1, "i": 1, "f": 2, "c": 3}


def _usual(kind: str) -> np.dtype[Any]:
    if kind in "fc":
        return dtype_of() if kind == "f" else eager.result_type(dtype_of(), np.complex64)
    return np.dtype(np.bool_ if kind == "b" else np.int64)


def tensor(data: Any, dtype: Any = None, device: Any = None) -> Any:
    """``data`` as a tensor: an array keeps its dtype, and Python's floats take the default one."""
    if isinstance(data, eager.Tensor) and dtype is None and device is None:
        return data
    if data is None:
        raise TypeError("expected a tensor, an ndarray, a number or a list of them, not None")
    if dtype is not None:
        return eager.array(data, dtype_of(dtype), device=device)
    if isinstance(data, (eager.Tensor, np.ndarray, np.generic)):
        return eager.array(data, device=device)
    x = eager.array(data, device="cpu" if isinstance(data, (float, complex)) else device)
    if x.dtype in (np.float64, np.complex128) and not _holds_only_tensors(data):
        return eager.array(data, _usual(category_of(x.dtype)), device=device)
    return x


def _holds_only_tensors(data: Any) -> bool:
    if isinstance(data, (list, tuple)):
        return bool(data) and all(map(_holds_only_tensors, data))
    return isinstance(data, eager.Tensor)


def floating(x: Any) -> Any:
    """``x``, in the default dtype if it holds integers."""
    x = tensor(x)
    return x if is_inexact(x.dtype) else x.astype(dtype_of())


def constant(x: Any) -> Any:
    """An argument that Paddle's ``backward()`` does not reach. A transform of ``eager``'s does."""
    return eager.stop_gradient(x) if isinstance(x, eager.Tensor) and not in_transform() else x


def _joined(first: np.dtype[Any], second: np.dtype[Any]) -> np.dtype[Any]:
    low, high = sorted((first, second), key=lambda dtype: _RANKS[category_of(dtype)])
    return high if not is_inexact(low) and is_inexact(high) else eager.result_type(low, high)


def promoted(*operands: Any, inexact: bool = False) -> list[Any]:
    """The operands in one dtype. A 0-d tensor, and after it a number, counts only if it is of a higher kind."""
    given = [each.item() if isinstance(each, np.generic) else each for each in operands]
    numbers = [each for each in given if isinstance(each, (int, float, complex))]
    given = [each if isinstance(each, (int, float, complex)) else tensor(each) for each in given]
    tensors = [each for each in given if isinstance(each, eager.Tensor)]
    groups = (
        [each.dtype for each in tensors if each.ndim],
        [each.dtype for each in tensors if not each.ndim],
        [_usual(category_of(np.dtype(type(each)))) for each in numbers],
    )
    dtype: Any = None
    for group in filter(None, groups):
        own = group[0]
        for each in group[1:]:
            own = _joined(own, each)
        if dtype is None or _RANKS[category_of(own)] > _RANKS[category_of(dtype)]:
            dtype = own if dtype is None else _joined(dtype, own)
    if inexact and not is_inexact(dtype):
        dtype = dtype_of()
    if not tensors:
        return [eager.array(each, dtype) for each in given]
    return [each.astype(dtype) if isinstance(each, eager.Tensor) and each.dtype != dtype else each for each in given]


def integers(given: Any) -> tuple[int, ...]:
    """A shape or some axes, given as a number, a tensor, or a list of either."""
    listed = given.tolist() if isinstance(given, (eager.Tensor, np.ndarray)) else given
    listed = listed if isinstance(listed, (list, tuple, range)) else [listed]
    return tuple(operator.index(each.item() if isinstance(each, eager.Tensor) else each) for each in listed)


def integer(given: Any) -> int:
    return operator.index(given.item() if isinstance(given, eager.Tensor) else given)
