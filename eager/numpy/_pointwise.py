"""NumPy's elementwise functions that are not ufuncs, and its comparisons of whole arrays."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core.convert import as_tensor
from eager._core.dispatch import inspector
from eager._core.dtypes import float_info, is_complex, is_inexact, is_integer
from eager._core.tensor import Tensor
from eager.api import arithmetic
from eager.api.arithmetic import where
from eager.api.coercion import at, cast, check_cast, inexact, scalar_if_0d, tensor, tensors, unless_weak
from eager.api.manipulation import concat
from eager.api.rearranging import diff
from eager.numpy._registry import implements
from eager.primitives import bessel
from eager.primitives.elementwise import atan2, isfinite, isnan, sin, trunc
from eager.primitives.helpers import from_parts

_ABSENT: Any = object()


@implements(np.clip)
def clip(
    a: Any,
    a_min: Any = _ABSENT,
    a_max: Any = _ABSENT,
    *,
    min: Any = _ABSENT,
    max: Any = _ABSENT,
    dtype: DTypeLike | None = None,
    casting: str = "same_kind",
) -> Tensor:
    if a_min is _ABSENT and a_max is _ABSENT:
        a_min, a_max = (None if bound is _ABSENT else bound for bound in (min, max))
    elif a_min is _ABSENT or a_max is _ABSENT:
        raise TypeError("clip: give both a_min and a_max, with None for no bound")
    elif min is not _ABSENT or max is not _ABSENT:
        raise ValueError("np.clip: pass a_min and a_max, or min and max, but not both")
    found = arithmetic.clip(a, a_min, a_max)
    if dtype is not None or casting != "same_kind":
        check_cast("clip", as_tensor(a).dtype if dtype is None else found.dtype, dtype or found.dtype, casting)
    return cast(found, dtype)


@implements(np.round, np.around)
def round(a: Any, decimals: int = 0) -> Tensor:
    return arithmetic.round(a, decimals)


@implements(getattr(np, "fix", None))
def fix(x: Any) -> Tensor:
    return trunc(tensor(x))


@implements(np.real)
def real(val: Any) -> Tensor:
    return arithmetic.real(val)


@implements(np.imag)
def imag(val: Any) -> Tensor:
    return arithmetic.imag(val)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Tensor:
    x = tensor(z)
    radians = atan2(x.imag, x.real) if is_complex(x.dtype) else atan2(0, x)
    return radians * (180 / math.pi) if deg else radians


@implements(np.real_if_close)
def real_if_close(a: Any, tol: float = 100) -> Tensor:
    x = tensor(a)
    if not is_complex(x.dtype):
        return x
    return x.real if (abs(x.imag) < (tol * float_info(x.dtype).eps if tol > 1 else tol)).all() else x


@implements(np.i0)
def i0(x: Any) -> Tensor:
    if is_complex((points := inexact(tensor(x))).dtype):
        raise TypeError("i0 not supported for complex values")
    found: Tensor = bessel.i0()(points)
    return found


@implements(np.sinc)
def sinc(x: Any) -> Tensor:
    angles = math.pi * tensor(x)
    # The derivatives of the quotient cancel near zero, where those of the series do not.
    near = abs(angles) < (0.1 if float_info(angles.dtype).bits == 64 else 0.5)
    far, squares = where(near, 1, angles), where(near, angles, 0) ** 2
    series = 1 - squares * (1 / 6 - squares * (1 / 120 - squares * (1 / 5040 - squares * (1 / 362880))))
    return scalar_if_0d(where(near, series, sin(far) / far))


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: bool | None = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Tensor:
    given = tensor(x)
    found = given.copy()
    if is_inexact(given.dtype):
        limits = float_info(given.dtype)
        fillers = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
        missing, above, below = (cast(each, limits.dtype) for each in tensors(given, *fillers)[1:])

        def finite(part: Tensor) -> Tensor:
            return where(isfinite(part), part, where(isnan(part), missing, where(part > 0, above, below)))

        found = from_parts(finite(given.real), finite(given.imag)) if is_complex(given.dtype) else finite(given)
    if not copy:
        given[...] = found
    return scalar_if_0d(found if copy else given)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Tensor:
    x = tensor(p)
    steps, axis = diff(x, axis=axis), axis % max(x.ndim, 1)
    whole = is_integer((steps[:0] * period).dtype)
    half = period // 2 if whole else period / 2
    wrapped = (steps + half) % period - half
    if not whole or period % 2 == 0:  # a step of exactly half a period keeps its sign
        wrapped = where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = where(abs(steps) < (period / 2 if discont is None else discont), 0, wrapped - steps)
    later = cast(x[at(axis, slice(1, None))] + jumps.cumsum(axis), jumps.dtype)
    return concat([cast(x[at(axis, slice(1))], jumps.dtype), later], axis)


def _signed_infinity(operation: str, x: Any, infinity: float) -> Tensor:
    values = tensor(x)
    if is_complex(values.dtype):
        raise TypeError(f"{operation} is not defined for {values.dtype}")
    return values == infinity


@implements(np.isposinf)
def isposinf(x: Any) -> Tensor:
    return _signed_infinity("isposinf", x, math.inf)


@implements(np.isneginf)
def isneginf(x: Any) -> Tensor:
    return _signed_infinity("isneginf", x, -math.inf)


@implements(np.isreal)
def isreal(x: Any) -> Tensor:
    return arithmetic.imag(x) == 0


@implements(np.iscomplex)
def iscomplex(x: Any) -> Tensor:
    return arithmetic.imag(x) != 0


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    x, y = tensors(a, b)
    first, second = unless_weak(a, x), unless_weak(b, y)
    second = second if is_inexact(y.dtype) else second * 1.0
    finite = isfinite(second)
    target = where(finite, second, 0) if inspector() else second  # inf - inf would stop debug_nans
    close: Tensor = ((abs(first - target) <= atol + rtol * abs(target)) & finite) | (first == second)
    return close | (isnan(x) & isnan(y)) if equal_nan else close
