"""Our version of each ufunc: a row of the elementwise table, or a few of them put together."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.convert import operand
from eager._core.dtypes import float_info, is_half
from eager._core.functions import Function
from eager._core.tensor import Tensor
from eager.api import arithmetic, contractions, manipulation
from eager.api.coercion import scalar_if_0d
from eager.api.operands import as_operand
from eager.numpy._registry import Unsupported
from eager.primitives import elementwise as rows
from eager.primitives.families import kind_in_promotion


def kind_of(x: Any) -> Any:
    """An operand's part in promotion: its dtype, or ``int``, ``float`` or ``complex`` for a Python number."""
    return kind_in_promotion(traits.spec_of(x) if isinstance(x, Tensor) else operand(x))


def cast(x: Any, dtype: np.dtype[Any]) -> Any:
    """``x`` in ``dtype``. What was no tensor stays an ndarray, which may meet any device."""
    if isinstance(x, (np.ndarray, np.generic, int, float, complex)):
        return np.asanyarray(x, dtype)
    return arithmetic.astype(x, dtype, copy=False)


def choose(condition: Any, x1: Any, x2: Any) -> Tensor:
    """``where``, but a scalar if it is 0-d, as a ufunc's result is."""
    return scalar_if_0d(arithmetic.where(condition, x1, x2))


def _in_loop_dtypes(ufunc: np.ufunc, function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*inputs: Any) -> Any:
        dtypes = ufunc.resolve_dtypes((*map(kind_of, inputs), *[None] * ufunc.nout))
        return function(*[as_operand(cast(x, dtype)) for x, dtype in zip(inputs, dtypes, strict=False)])

    return call


def _skipping_nan(extreme: Function) -> Callable[[Tensor, Tensor], Tensor]:
    return lambda a, b: extreme(choose(rows.isnan(a), b, a), choose(rows.isnan(b), a, b))


def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    return choose(rows.isinf(x), 1 / x, rows.fmod(x, 1)), rows.trunc(x)


def _ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    # One power of two cannot span the whole range. The largest step comes last, so that only it can round.
    limits, steps = float_info(x.dtype), []
    for _ in range(3):
        steps.append(exponent.clip(limits.minexp, limits.maxexp - 1))
        exponent = exponent - steps[-1]
    for step in reversed(steps):
        x = x * rows.exp2(step.astype(x.dtype))
    return x


def _frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    regular = rows.isfinite(x) & (x != 0)
    guess = rows.ceil(rows.log2(abs(choose(regular, x, 1)))).astype(np.int32)
    size = abs(_ldexp(x, -guess))  # the logarithm was rounded, so the guess may be off by one
    exponent = guess + (regular & (size >= 1)) - (regular & (size < 0.5))
    return _ldexp(x, -exponent), exponent


def _spacing(x: Tensor) -> Tensor:
    if is_half(x.dtype):
        raise Unsupported(f"{x.dtype} is not supported")
    return rows.nextafter(x, choose(x < 0, -np.inf, np.inf).astype(x.dtype)) - x


def _core(name: str, x: Any, ndim: int) -> Tensor:
    tensor = as_operand(x)
    if tensor.ndim < ndim:
        raise ValueError(f"np.{name}: an operand of shape {tensor.shape} needs at least {ndim} axes")
    return tensor


def _vecdot(x1: Any, x2: Any, axis: int = -1, keepdims: bool = False) -> Tensor:
    found = contractions.vecdot(_core("vecdot", x1, 1), _core("vecdot", x2, 1), axis=axis)
    return manipulation.moveaxis(found[..., None], -1, axis) if keepdims else found


def _matvec(x1: Any, x2: Any) -> Tensor:
    return (_core("matvec", x1, 2) @ _core("matvec", x2, 1)[..., None])[..., 0]


def _vecmat(x1: Any, x2: Any) -> Tensor:
    return (_core("vecmat", x1, 1).conj()[..., None, :] @ _core("vecmat", x2, 2))[..., 0, :]


_COMPOSED: dict[np.ufunc, Callable[..., Any]] = {
    np.fabs: rows.abs,
    np.float_power: rows.pow,
    np.fmax: _skipping_nan(rows.maximum),
    np.fmin: _skipping_nan(rows.minimum),
    np.frexp: _frexp,
    np.heaviside: lambda x, at_zero: choose(x == 0, at_zero, rows.maximum(rows.sign(x), 0)),
    np.ldexp: _ldexp,
    np.modf: _modf,
    np.spacing: _spacing,
}

UFUNCS: dict[Any, Callable[..., Any]] = {
    **{ufunc: _in_loop_dtypes(ufunc, function) for ufunc, function in _COMPOSED.items()},
    **{row.ufunc: row for row in vars(rows).values() if isinstance(row, Function) and hasattr(row, "ufunc")},
    np.degrees: rows.rad2deg,
    np.radians: rows.deg2rad,
    np.divmod: lambda x1, x2: (rows.floor_divide(x1, x2), rows.remainder(x1, x2)),
    np.matmul: arithmetic.matmul,
    np.vecdot: _vecdot,
    np._core.umath.clip: arithmetic.clip,  # type: ignore[attr-defined]  # what ndarray.clip calls
}
if hasattr(np, "matvec"):  # from NumPy 2.2
    UFUNCS |= {np.matvec: _matvec, np.vecmat: _vecmat}


def is_from_scipy(ufunc: np.ufunc) -> bool:
    # With SCIPY_ARRAY_API set, the public names are wrappers around the ufuncs.
    modules = [sys.modules.get(name) for name in ("scipy.special", "scipy.special._ufuncs")]
    return any(getattr(module, ufunc.__name__, None) is ufunc for module in modules)


def row_of(ufunc: np.ufunc) -> Callable[..., Any] | None:
    """Our version of one of NumPy's or SciPy's ufuncs, if there is one."""
    if ufunc not in UFUNCS and is_from_scipy(ufunc):
        from eager.special import _UFUNCS

        if ufunc.__name__ in _UFUNCS:
            UFUNCS[ufunc] = _UFUNCS[ufunc.__name__]
    return UFUNCS.get(ufunc)


def is_tracked_polynomial(ufunc: np.ufunc, inputs: Any) -> bool:
    """Whether this is a call of a ufunc behind SciPy's polynomial objects, with an input that a derivative follows."""
    is_polynomial = ufunc.__name__.startswith("eval_") and is_from_scipy(ufunc)
    return is_polynomial and any(isinstance(x, Tensor) and traits.is_tracked(x) for x in inputs)
