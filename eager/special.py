"""Special functions, with the names and values of ``scipy.special``. Real arguments need no SciPy.

>>> eager.grad(eager.special.gammaln)(1.0).round(6)
np.float64(-0.577216)
"""

from collections.abc import Callable
from typing import Any, Literal, overload

import numpy as np

from eager._core.convert import operand, result
from eager._core.dtypes import float_info, is_complex
from eager._core.exports import publish
from eager._core.tensor import Tensor
from eager._kernels.reduce import axes_mask
from eager.api.arithmetic import real, where
from eager.api.manipulation import broadcast_to
from eager.api.operands import as_operand
from eager.api.reductions import Axis
from eager.primitives.elementwise import exp, expm1, isfinite, log, log1p, sign
from eager.primitives.families import inexact_dtype
from eager.primitives.helpers import scale
from eager.primitives.ranges import unit_near, widest
from eager.primitives.special import (
    betaln,
    digamma,
    entr,
    erf,
    erfc,
    erfcx,
    erfinv,
    expit,
    gamma,
    gammaln,
    log_expit,
    log_ndtr,
    logit,
    ndtr,
    ndtri,
    polygamma,
    xlog1py,
    xlogy,
)
from eager.transforms.reverse import stop_gradient

__all__ = [
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "expit",
    "gamma",
    "gammaln",
    "log_expit",
    "log_ndtr",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "xlog1py",
    "xlogy",
]

psi = digamma

# By the name of SciPy's ufunc.
_UFUNCS: dict[str, Callable[..., Any]] = {
    **{name: globals()[name] for name in __all__ if name not in ("digamma", "logsumexp", "polygamma")},
    "expm1": expm1,
    "log1p": log1p,
}


@overload
def logsumexp(
    a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: Literal[False] = False
) -> Tensor: ...
@overload
def logsumexp(
    a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, *, return_sign: bool
) -> Tensor | tuple[Tensor, Tensor]: ...
def logsumexp(
    a: Any, axis: Axis = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Tensor | tuple[Tensor, Tensor]:
    """``log(sum(b * exp(a), axis))``, without overflow. A term whose weight in ``b`` is 0 adds nothing.

    A negative sum gives NaN, or with ``return_sign`` the pair of the logarithm of its magnitude and its sign.

    >>> eager.special.logsumexp([1000.0, 1000.0], b=[3, -2]).item()
    1000.0
    """
    given = [a] if b is None else [a, b]
    values = [operand(each) for each in given]
    dtype = inexact_dtype(values)
    wide = dtype if dtype == np.float64 else widest(dtype, *values)
    x, *weights = (as_operand(each).astype(wide, copy=False) for each in given)
    x = broadcast_to(x, np.broadcast_shapes((1,), x.shape, *(each.shape for each in weights)))
    axes_mask("logsumexp", axis, x.ndim)

    terms, shift, peaks = _plain_terms(x, axis) if b is None else _weighted_terms(x, weights[0], axis)
    if is_complex(dtype):
        total = terms.sum(axis, keepdims=keepdims)
        logarithm = log(abs(total) if return_sign else total)
    else:
        # Taking the largest terms out keeps the digits of the others.
        rest, lead = (terms - peaks).sum(axis, keepdims=keepdims), peaks.sum(axis, keepdims=keepdims)
        logarithm = log1p(rest + (lead - 1)) if b is None else _log_of_sum(lead, rest, return_sign)
    logarithm = logarithm + shift.reshape(logarithm.shape)
    if wide is not dtype:
        logarithm = logarithm.astype(float_info(dtype).dtype if return_sign else dtype, copy=False)
    if not return_sign:
        return logarithm
    total = total if is_complex(dtype) else rest + lead
    return logarithm, (sign(total) if x.size else total - 1).astype(dtype, copy=False)


def _highest(heights: Tensor, axis: Axis) -> Tensor:
    """The maximum, with 0 in place of one that is missing or not finite."""
    top = heights.max(axis, keepdims=True) if heights.size else heights.sum(axis, keepdims=True)
    return where(isfinite(top), top, 0)


def _plain_terms(x: Tensor, axis: Axis) -> tuple[Tensor, Tensor, Tensor]:
    """The terms over a common factor, the logarithm of that factor, and the largest terms alone, as constants."""
    heights = real(stop_gradient(x))
    top = _highest(heights, axis)
    return exp(x - top), top, (heights == top).astype(heights.dtype)


def _weighted_terms(x: Tensor, weights: Tensor, axis: Axis) -> tuple[Tensor, Tensor, Tensor]:
    """The same with weights, which have a say in which term is the largest."""
    exponents, sizes = real(stop_gradient(x)), abs(stop_gradient(weights))
    heights = where(sizes != 0, exponents, -np.inf) + log(where(isfinite(sizes) & (sizes != 0), sizes, 1))
    largest = heights == _highest(heights, axis)
    top = _highest(where(largest, exponents, -np.inf), axis)
    unit = result(unit_near(operand(_highest(where(largest, sizes, 0), axis))))
    terms = scale(weights / unit, exp(x - top))
    return terms, top + log(unit), where(largest & isfinite(sizes), stop_gradient(terms), 0)


def _log_of_sum(lead: Tensor, rest: Tensor, of_magnitude: bool) -> Tensor:
    if of_magnitude:
        negative = lead + rest < 0
        lead, rest = where(negative, -lead, lead), where(negative, -rest, rest)
    near_one = lead + rest > 0.5
    return where(near_one, log1p(where(near_one, rest + (lead - 1), 0)), log(lead + rest))


__dir__ = publish(globals())
