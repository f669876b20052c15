"""The library's functions on an array whose length is hidden. Any other function gets the array itself."""

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from eager._core.convert import as_tensor, operand
from eager._core.dtypes import common_dtype, is_complex, is_half, is_inexact, is_integer
from eager._core.functions import Function
from eager._core.tensor import Tensor
from eager.capture.ragged import (
    Ragged,
    Slice,
    Unsupported,
    aligned,
    along,
    assign,
    define,
    lifted,
    numbered,
    or_revealed,
    plain,
)
from eager.primitives import elementwise
from eager.primitives.helpers import select
from eager.primitives.integers import forbid

_ELEMENTWISE = set(
    "clip round around real imag conj astype copy nan_to_num isclose zeros_like ones_like full_like".split()
)
_UNCHANGED = ("asarray", "ascontiguousarray")


def _axes(x: Ragged, axis: Any) -> tuple[int, ...]:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _across(x: Ragged, name: str, axes: tuple[int, ...], keepdims: bool, **options: Any) -> Ragged:
    """A reduction of the other axes."""
    found = getattr(x.elements(x.extent.capacity), name)(axis=axes, keepdims=keepdims, **options)
    return Ragged.of(found, x.extent, x.axis - (not keepdims) * sum(each < x.axis for each in axes))


def _extreme(x: Ragged, lowest: bool) -> Any:
    if is_complex(x.dtype):
        raise Unsupported
    if is_integer(x.dtype):
        return int(np.iinfo(x.dtype).min if lowest else np.iinfo(x.dtype).max)
    return not lowest if x.dtype == bool else -math.inf if lowest else math.inf


def _not_empty(x: Ragged, name: str) -> None:
    forbid(operand(x.extent.count() == 0), ValueError, f"{name}: an empty selection has no extreme")


def _reduced(name: str, x: Ragged, axis: Any = None, *, keepdims: bool = False) -> Any:
    if x.axis not in (axes := _axes(x, axis)):
        return _across(x, name, axes, keepdims)
    if name in ("max", "min"):
        _not_empty(x, name)
    fill = _extreme(x, name == "max") if name in ("max", "min") else name in ("prod", "all")

    def step(p: Any, found: Any) -> Any:
        part = getattr(x.padded(fill, p), name)(axis=axes, keepdims=keepdims)
        return part if found is None else found + part

    return x.extent.in_chunks(step) if x.extent.chunked and name == "sum" else step(None, None)


def _count(x: Ragged, axis: Any) -> Any:
    return math.prod(x.shape[each] for each in _axes(x, axis))


def _mean(x: Ragged, axis: Any = None, *, keepdims: bool = False) -> Any:
    if is_half(x.dtype):
        raise Unsupported
    total = _reduced("sum", x if is_inexact(x.dtype) else lifted(operator.mul, x, 1.0), axis, keepdims=keepdims)
    return total / _count(x, axis)


def _var(x: Ragged, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    squares = abs(x - _mean(x, axis, keepdims=True)) ** 2
    return _reduced("sum", squares, axis, keepdims=keepdims) / elementwise.maximum(_count(x, axis) - ddof, 0).astype(
        squares.dtype
    )


def _std(x: Ragged, axis: Any = None, *, ddof: int = 0, keepdims: bool = False) -> Any:
    if x.axis not in (axes := _axes(x, axis)):
        return _across(x, "std", axes, keepdims, ddof=ddof)
    deviations = x - _mean(x, axis, keepdims=True)
    length = np.linalg.vector_norm(deviations.padded(0), axis=axes, keepdims=keepdims)
    return length / elementwise.sqrt(elementwise.maximum(_count(x, axis) - ddof, 0).astype(length.dtype))


def _norm(x: Ragged) -> Any:
    return np.linalg.vector_norm(x.padded(0))


def _position(name: str, x: Ragged) -> Any:
    if x.ndim != 1:
        raise Unsupported
    _not_empty(x, name)
    found = getattr(x.padded(_extreme(x, name == "argmax")), name)()
    if (mask := x.extent.mask) is None:
        return found
    return (mask & (numbered(len(mask)) < found)).sum()


def _cumsum(x: Ragged, axis: Any = None) -> Ragged:
    if axis is None and x.ndim != 1:
        raise Unsupported
    return Ragged.of(x.padded(False).cumsum(axis), x.extent, x.axis)


def flipped(x: Ragged) -> Ragged:
    line, start, step = (x.line, x.start, x.step) if isinstance(x, Slice) else (x.dense, 0, 1)
    if x.ndim != 1 or x.extent.mask is not None or line is None or step != 1:
        raise Unsupported
    # Counted from the end, the position before the first can be spelled too.
    return Slice(line, 0, slice(start + x.extent.length - 1 - len(line), start - 1 - len(line), -1))


def _with_axis(x: Ragged, linear: Callable[[Tensor], Tensor], axis: int) -> Ragged:
    """A function that treats each position apart, and leaves them on this axis."""
    if isinstance(x, Slice) and type(x.start) is not int:
        return Slice(linear(x.among(False)), axis, x.cut)
    return Ragged.of(linear(x.padded(False)), x.extent, axis)


def _are_summed(matrix: Slice, vector: Tensor) -> bool:
    """Whether their product had better be a masked sum, of which generated code makes only the part in the slice."""
    fits = vector.shape == (matrix.line.shape[1 - matrix.axis],)
    return fits and common_dtype(matrix.dtype, vector.dtype) in (np.float32, np.float64)


def _matmul(a: Any, b: Any) -> Any:
    a, b = (x if isinstance(x, Ragged) else as_tensor(x) for x in (a, b))
    if not (0 < a.ndim <= 2 and 0 < b.ndim <= 2):
        raise Unsupported
    free = [isinstance(x, Ragged) and x.ndim == 2 and x.axis == k for k, x in enumerate((a, b))]
    for matrix, vector, is_free in ((a, b, free[0]), (b, a, free[1])):
        if is_free and type(matrix) is Slice and isinstance(vector, Tensor) and _are_summed(matrix, vector):
            axis = matrix.axis
            terms = matrix.line * along(vector, 1 - axis, 2)
            found = select(along(matrix.on_line()[1], axis, 2), terms, False).sum(1 - axis)
            return Slice(found, 0, matrix.cut)
    if free[0] and not isinstance(b, Ragged):
        return _with_axis(a, lambda x: x @ b, 0)
    if free[1] and not isinstance(a, Ragged):
        return _with_axis(b, lambda x: a @ x, a.ndim - 1)
    if any(free):
        raise Unsupported
    columns = b if b.ndim == 1 else _transposed(b) if isinstance(b, Ragged) else b.T
    if any(not isinstance(x, Ragged) and x.shape[-1] == 1 for x in (a, columns)):
        raise Unsupported  # which would broadcast
    if a.ndim == b.ndim == 1 and is_inexact(common_dtype(a.dtype, b.dtype)):
        return _reduced("sum", a * b)
    extent, _, parts = aligned([a, columns], keeps=False)
    valid = extent.valid(extent.capacity)
    left, right = (select(valid, each(extent.capacity), False) for each in parts)
    return left @ right.T


def _transposed(x: Ragged) -> Ragged:
    if type(x) is Slice:
        return Slice(x.line.T, x.ndim - 1 - x.axis, x.cut)
    if x.dense is None:
        raise Unsupported
    return Ragged.of(x.dense.T, x.extent, x.ndim - 1 - x.axis)


def _outer(a: Any, b: Any) -> Any:
    if isinstance(a, Ragged) == isinstance(b, Ragged) or getattr(a, "ndim", 0) != 1 or getattr(b, "ndim", 0) != 1:
        raise Unsupported
    if isinstance(b, Ragged):
        return Ragged.of(a[:, None] * b.elements(b.extent.capacity), b.extent, 1)
    return Ragged.of(a.elements(a.extent.capacity)[:, None] * b, a.extent, 0)


def _where(condition: Any, x: Any, y: Any) -> Ragged:
    return lifted(np.where, condition, x, y)


_OF_ONE: dict[str, Callable[..., Any]] = {
    **{name: partial(_reduced, name) for name in ("sum", "prod", "max", "min", "any", "all")},
    **{name: partial(_position, name) for name in ("argmax", "argmin")},
    "amax": partial(_reduced, "max"),
    "amin": partial(_reduced, "min"),
    "count_nonzero": lambda x: _reduced("sum", x != 0),
    "mean": _mean,
    "var": _var,
    "std": _std,
    "norm": _norm,
    "cumsum": _cumsum,
    "flip": flipped,
    "transpose": _transposed,
    "shape": lambda x: x.shape,
    "ndim": lambda x: x.ndim,
    "size": lambda x: _count(x, None),
}
_OF_SEVERAL: dict[str, Callable[..., Any]] = {"dot": _matmul, "matmul": _matmul, "outer": _outer, "where": _where}
_PROPERTIES = {"T": "transpose", "size": "size", "real": "real", "imag": "imag"}


def _applied(f: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if any(isinstance(x, Ragged) for key, x in kwargs.items() if key != "out"):
        raise Unsupported
    if name in _OF_SEVERAL or (name in _OF_ONE and isinstance(args[0], Ragged)):
        own = _OF_SEVERAL.get(name) or _OF_ONE[name]
        try:
            inspect.signature(own).bind(*args, **kwargs)
        except TypeError:
            raise Unsupported from None
        return own(*args, **kwargs)
    if name in _UNCHANGED and len(args) == 1 and not kwargs:
        return args[0]
    if isinstance(f, np.ufunc) and f.signature is None and f.nout == 1 and kwargs.keys() <= {"out"}:
        out = args[f.nin] if len(args) > f.nin else kwargs.get("out")
        if out is None:
            return lifted(f, *args[: f.nin])
        if not isinstance(out, Ragged) or not any(isinstance(x, Ragged) for x in args[: f.nin]):
            raise Unsupported
        if not np.can_cast((found := lifted(f, *args[: f.nin])).dtype, out.dtype, "same_kind"):
            raise Unsupported
        out.update(assign, found)
        return out
    if (name in _ELEMENTWISE or type(f) is Function) and not kwargs.keys() & {"out", "shape", "where"}:
        return lifted(partial(f, **kwargs), *args)
    raise Unsupported


def call(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A function of eager's or NumPy's, where some argument is Ragged."""
    name = getattr(f, "__name__", "")
    try:
        if isinstance(owner := getattr(f, "__self__", None), Tensor):
            return _applied(getattr(Tensor, name), name, (owner, *args), kwargs)
        if owner is None or isinstance(owner, ModuleType):
            return _applied(f, name, args, kwargs)
    except Unsupported:
        pass
    return f(*map(plain, args), **{key: plain(x) for key, x in kwargs.items()})


def attribute(x: Ragged, name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    if name in _PROPERTIES:
        return call(getattr(np, _PROPERTIES[name]), (x,), {})
    if name not in _OF_ONE and name not in _ELEMENTWISE and name != "dot":
        return getattr(x.tensor(), name)
    method = getattr(Tensor, name)

    def bound(*args: Any, **kwargs: Any) -> Any:
        try:
            return _applied(method, name, (x, *args), kwargs)
        except Unsupported:
            return method(x.tensor(), *map(plain, args), **kwargs)

    return bound


define("matmul", lambda a, b: or_revealed(_matmul, operator.matmul, a, b))
define("rmatmul", lambda b, a: or_revealed(_matmul, operator.matmul, a, b))
define("getattr", attribute)
