"""Turning array-likes into tensors as NumPy does, and casting and checking those."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from eager._core import traits
from eager._core.convert import convert, operand
from eager._core.dtypes import is_inexact
from eager._core.layout import as_dtype
from eager._core.results import holds_tensor
from eager._core.tensor import Tensor
from eager.api.arithmetic import astype, where
from eager.api.creation import zeros
from eager.api.operands import as_loose_as, is_at_hand
from eager.primitives.guards import refuse


def tensor(x: Any) -> Tensor:
    """As ``np.asarray``: memory is shared, and a Python number stops being weak."""
    return convert(x, None, None)


def tensors(*arrays: Any) -> list[Tensor]:
    """``tensor`` of each. Those that may meet a device are uploaded now, since what is computed from them may not."""
    found = [convert(x, None, None) for x in arrays]
    for x in found:
        if traits.spec_of(x).device:
            return [
                each if _is_anchored(given) else each.to_device(x.device)
                for given, each in zip(arrays, found, strict=True)
            ]
    return found


def _is_anchored(x: Any) -> bool:
    return isinstance(x, Tensor) and x.ndim > 0 and not traits.is_from_ndarray(x)


def unless_weak(given: Any, converted: Tensor) -> Any:
    """``converted``, unless it was a Python number, which must not widen what it meets."""
    return given if converted.ndim == 0 and operand(given).weak else converted


def array_like(x: Any) -> Any:
    """A tensor if ``x`` holds one, and otherwise an ndarray, whose contents no transform hides."""
    return tensor(x) if holds_tensor(x) else np.asarray(x)


def zeros_beside(x: Tensor, shape: Any, dtype: DTypeLike) -> Tensor:
    """Zeros that can meet whatever ``x`` can."""
    return as_loose_as(x, zeros(shape, dtype, device=x.device))


def cast(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    """``x`` itself if it has ``dtype``, or if that is None."""
    return x if dtype is None or x.dtype == dtype else astype(x, dtype)


def check_cast(operation: str, source: Any, dtype: DTypeLike, casting: Any) -> None:
    if not np.can_cast(source, as_dtype(dtype), casting):
        raise TypeError(f"{operation}: cannot cast {source} to {as_dtype(dtype)} under the rule {casting!r}")


def inexact(x: Tensor) -> Tensor:
    """Integers and booleans as float64."""
    return x if is_inexact(x.dtype) else astype(x, np.float64)


def scalar_if_0d(x: Tensor) -> Tensor:
    return x if x.ndim else x[()]


def axes_or_all(axis: Any, ndim: int) -> tuple[int, ...]:
    """Distinct axes counted from the left, or all of them for None."""
    return tuple(range(ndim)) if axis is None else normalize_axis_tuple(axis, ndim)


def at(axis: int, index: Any) -> tuple[Any, ...]:
    """The key that applies ``index`` along an axis counted from the left."""
    return (*[slice(None)] * axis, index)


def checked(x: Tensor, faults: Any, error: type[Exception], message: str) -> Tensor:
    """``x``, unless one of the flags in ``faults`` is set. The check is made under every transform."""
    flag = faults.any()
    if not isinstance(flag, Tensor) or is_at_hand(operand(flag)):
        if flag:
            raise error(message)
        return x
    return where(refuse(operand(flag), params=(error, message)), False, x)
