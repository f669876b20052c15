"""Operations beyond NumPy's: local response normalisation and in-place assignment."""

import numbers
import operator
from typing import Any, TypeVar

from eager._core.convert import operand, result
from eager._core.dispatch import plain
from eager._core.functions import assign_with
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels.pointwise import astype
from eager.primitives import elementwise, normalization
from eager.primitives.normalization import Response, Window

__all__ = ["assign", "assign_add", "assign_sub", "local_response_norm", "lrn", "lrn_grad"]

_Target = TypeVar("_Target", bound=Tensor)
_Radius = int | tuple[int, int]


def __dir__() -> list[str]:
    return __all__


def _real_array(operation: str, name: str, data: Any) -> Value:
    value = operand(data)
    if value.dtype.kind != "f":
        raise TypeError(f"{operation}: {name} must be float16, float32 or float64, not {value.dtype}")
    return value


def _count(operation: str, name: str, number: Any, least: int) -> int:
    try:
        if isinstance(number, bool):
            raise TypeError
        count = operator.index(number)
    except TypeError:
        raise TypeError(f"{operation}: {name} must be an integer, not {number!r}") from None
    if count < least:
        raise ValueError(f"{operation}: {name} must be at least {least}, not {count}")
    return count


def _real(operation: str, name: str, number: Any) -> float:
    if isinstance(number, Tensor) and number.ndim == 0:
        plain(operand(number), f"{operation}'s {name}")
        number = number.item()
    if not isinstance(number, (float, numbers.Real)):
        raise TypeError(f"{operation}: {name} must be a real number, not {number!r}")
    return float(number)


def _response(operation: str, x: Value, axis: int, radius: Any, bias: Any, alpha: Any, beta: Any) -> Response:
    pair = radius if isinstance(radius, (tuple, list)) else (radius, radius)
    if len(pair) != 2:
        raise ValueError(f"{operation}: depth_radius must be an integer or a (before, after) pair, not {radius!r}")
    before, after = (_count(operation, "depth_radius", each, 0) for each in pair)
    window = Window(axis_index(operation, axis, x.ndim) - x.ndim, before, after)
    return Response(
        window, _real(operation, "bias", bias), _real(operation, "alpha", alpha), _real(operation, "beta", beta)
    )


def lrn(
    x: Any, depth_radius: _Radius = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5, *, axis: int = 1
) -> Tensor:
    """Local response normalisation: ``x * (bias + alpha * sum of x**2 over a window) ** -beta``.

    The window reaches ``depth_radius`` places each way along ``axis``, or ``(before, after)`` places, and is
    clipped at the ends. ``alpha`` is not divided by its size. float16 is computed in float32 and rounded once.

    >>> eager.ops.lrn(eager.array([[3.0, 4.0]]), bias=0.0)
    Tensor([[0.6, 0.8]])
    """
    value = _real_array("lrn", "x", x)
    return result(normalization.lrn(value, params=_response("lrn", value, axis, depth_radius, bias, alpha, beta)))


def lrn_grad(
    dy: Any,
    x: Any,
    depth_radius: _Radius = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
    *,
    axis: int = 1,
) -> Tensor:
    """The gradient of ``(lrn(x, ...) * dy).sum()`` with respect to ``x``, in one kernel and in ``x``'s dtype."""
    cotangent, value = _real_array("lrn_grad", "dy", dy), _real_array("lrn_grad", "x", x)
    if cotangent.shape != value.shape:
        raise ValueError(f"lrn_grad: dy has shape {cotangent.shape}, but x has shape {value.shape}")
    params = _response("lrn_grad", value, axis, depth_radius, bias, alpha, beta)
    if cotangent.dtype != value.dtype:
        cotangent = astype(cotangent, params=value.dtype)
    return result(normalization.lrn_grad(cotangent, value, params=params))


def local_response_norm(
    x: Any, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0, *, axis: int = 1
) -> Tensor:
    """``lrn`` in PyTorch's convention: a window of ``size`` places, by which ``alpha`` is divided."""
    name = "local_response_norm"
    value, size = _real_array(name, "x", x), _count(name, "size", size, 1)
    radius = (size // 2, (size - 1) // 2)
    params = _response(name, value, axis, radius, _real(name, "k", k), _real(name, "alpha", alpha) / size, beta)
    return result(normalization.lrn(value, params=params))


def assign(target: _Target, value: Any) -> _Target:
    """Write ``value`` into ``target``, broadcast and cast within its kind, and return ``target``."""
    return assign_with("assign", target, value, None)


def assign_add(target: _Target, value: Any) -> _Target:
    """Add ``value`` to ``target`` in place, and return ``target``."""
    return assign_with("assign_add", target, value, elementwise.add)


def assign_sub(target: _Target, value: Any) -> _Target:
    """Subtract ``value`` from ``target`` in place, and return ``target``."""
    return assign_with("assign_sub", target, value, elementwise.subtract)
