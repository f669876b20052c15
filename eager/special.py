"""Special functions, with the names and values of ``scipy.special``. Real arguments need no SciPy.

>>> eager.grad(eager.special.gammaln)(1.0).round(6)
np.float64(-0.577216)
"""

from collections.abc import Callable
from typing import Any, Literal, overload

import numpy as np

from eager._core.convert import operand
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
    dtype = inexact_dtype([operand(each) for each in given])
    x, *weights = (as_operand(each).astype(np.promote_types(dtype, np.float32), copy=False) for each in given)
    x = broadcast_to(x, np.broadcast_shapes((1,), x.shape, *(each.shape for each in weights)))
    axes_mask("logsumexp", axis, x.ndim)

    heights = real(stop_gradient(x))
    if b is not None:
        heights = where(weights[0] != 0, heights, -np.inf)
    top = heights.max(axis, keepdims=True) if x.size else heights.sum(axis, keepdims=True)
    top = where(isfinite(top), top, 0)
    terms = exp(x - top)
    if b is None and dtype.kind == "f":
        # The largest terms are exactly 1. Taking them out keeps the digits of the others.
        peaks = (heights == top).astype(x.dtype)
        excess = (terms - peaks).sum(axis, keepdims=keepdims) + (peaks.sum(axis, keepdims=keepdims) - 1)
        total, logarithm = excess + 1, log1p(excess)
    else:
        total = (terms if b is None else scale(weights[0], terms)).sum(axis, keepdims=keepdims)
        logarithm = log(abs(total) if return_sign else total)
    logarithm = logarithm + top.reshape(logarithm.shape)
    if dtype == np.float16:
        logarithm = logarithm.astype(dtype)
    if not return_sign:
        return logarithm
    return logarithm, (sign(total) if x.size else total - 1).astype(dtype, copy=False)


__dir__ = publish(globals())
