"""NumPy's polynomials, whose coefficients start with the highest power."""

import operator
import warnings
from typing import Any

import numpy as np

from eager import linalg
from eager._core.convert import operand
from eager._core.dispatch import is_followed
from eager._core.dtypes import float_info, is_complex
from eager._core.results import holds_tensor
from eager._core.tensor import Tensor
from eager._core.views import broadcast
from eager.api import ordering
from eager.api.arithmetic import where
from eager.api.coercion import cast, inexact, tensor, tensors, zeros_beside
from eager.api.manipulation import concat, stack
from eager.api.operands import is_at_hand
from eager.linalg._arguments import known_to_hold
from eager.numpy._calculus import convolve
from eager.numpy._registry import Unsupported, implements
from eager.numpy._shapes import with_ndim
from eager.numpy._sorting import trim_zeros
from eager.primitives.elementwise import sqrt


def _coefficients(*arrays: Any) -> list[Tensor]:
    if any(isinstance(each, np.poly1d) for each in arrays):
        raise Unsupported("its result would be a poly1d")
    return [with_ndim(x, 1) for x in tensors(*arrays)]


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Tensor:
    if isinstance(x, np.poly1d):
        raise Unsupported("its result would be a poly1d")
    coefficients, points = tensors(p, x)
    found = zeros_beside(points, points.shape, points.dtype)
    for coefficient in coefficients:
        found = found * points + coefficient
    return found


def _same_degree(a1: Any, a2: Any) -> list[Tensor]:
    both = _coefficients(a1, a2)
    length = max(len(p) for p in both)
    return [concat([np.zeros(length - len(p), p.dtype), p]) if len(p) < length else p for p in both]


@implements(np.polyadd)
def polyadd(a1: Any, a2: Any) -> Tensor:
    p, q = _same_degree(a1, a2)
    return p + q


@implements(np.polysub)
def polysub(a1: Any, a2: Any) -> Tensor:
    p, q = _same_degree(a1, a2)
    return p - q


def _without_leading_zeros(p: Tensor) -> Tensor:
    """A coefficient that a transform follows is kept even at zero, where it still has a derivative."""
    if is_followed(operand(p)):
        return p
    return trimmed if (trimmed := trim_zeros(p, "f")).size else zeros_beside(p, 1, p.dtype)


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Tensor:
    p, q = (
        _without_leading_zeros(x) if holds_tensor(given) else np.poly1d(given).coeffs
        for given, x in zip((a1, a2), _coefficients(a1, a2), strict=True)
    )
    return convolve(p, q)


@implements(np.polydiv)
def polydiv(u: Any, v: Any) -> tuple[Tensor, Tensor]:
    p, divisor = map(inexact, _coefficients(u, v))
    remainder, count = p.astype(np.promote_types(p.dtype, divisor.dtype)), len(p) - len(divisor) + 1
    quotient, inverse = zeros_beside(p, max(count, 1), remainder.dtype), 1 / divisor[0]
    for k in range(count):
        quotient[k] = term = inverse * remainder[k]
        remainder[k : k + len(divisor)] -= term * divisor
    if is_followed(operand(remainder)):
        return quotient, remainder[min(max(count, 0), len(p) - 1) :]
    while len(remainder) > 1 and abs(remainder[0]) <= 1e-8:
        remainder = remainder[1:]
    return quotient, remainder


def _order(operation: str, m: int) -> int:
    if m < 0:
        raise ValueError(f"{operation}: the order m cannot be {m}")
    return int(m)


@implements(np.polyder)
def polyder(p: Any, m: int = 1) -> Tensor:
    (found,) = _coefficients(p)
    for _ in range(min(_order("polyder", m), len(found))):
        found = found[:-1] * np.arange(len(found) - 1, 0, -1)
    return found


@implements(np.polyint)
def polyint(p: Any, m: int = 1, k: Any = None) -> Tensor:
    found, constants = _coefficients(p, 0.0 if k is None else k)
    m = _order("polyint", m)
    if len(constants) == 1 and m > 1:
        constants = constants * np.ones(m)
    if len(constants) < m:
        raise ValueError(f"polyint: {m} integrations need one constant or {m}, not {len(constants)}")
    for step in range(m):
        found = concat([found / np.arange(len(found), 0, -1), constants[step : step + 1]])
    return found


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    zeros = with_ndim(tensor(seq_of_zeros), 1)
    is_real = not is_complex(zeros.dtype)
    if zeros.ndim == 2 and zeros.shape[0] == zeros.shape[1] != 0:
        zeros = np.linalg.eigvals(zeros)  # type: ignore[assignment]
    elif zeros.ndim != 1:
        raise ValueError(f"poly: shape {zeros.shape} is neither a vector nor a square matrix")
    if not zeros.size:
        return 1.0
    zeros = cast(zeros, np.mintypecode(zeros.dtype.char))
    found: Any = np.ones(1, zeros.dtype)
    for zero in zeros:
        found = convolve(found, stack([np.ones((), zeros.dtype), -zero]))
    is_real = is_real or known_to_hold((ordering.sort(zeros) == ordering.sort(zeros.conj())).all())
    return found.real.copy() if is_real else found


@implements(np.roots)
def roots(p: Any) -> Tensor:
    (given,) = _coefficients(p)
    if given.ndim != 1:
        raise ValueError(f"roots: the coefficients must have one axis, not shape {given.shape}")
    coefficients = inexact(_without_leading_zeros(given))
    nonzero = _without_leading_zeros(coefficients[::-1])[::-1]
    degree, at_zero = len(nonzero) - 1, zeros_beside(given, len(coefficients) - len(nonzero), nonzero.dtype)
    if degree < 1:
        return at_zero
    companion = concat([(-nonzero[1:] / nonzero[0])[None], np.eye(degree - 1, degree, dtype=nonzero.dtype)])
    found = linalg.eigvals(companion)
    is_real = not is_complex(nonzero.dtype) and known_to_hold((found.imag == 0).all())
    return concat([found.real if is_real else found, at_zero])


@implements(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Tensor:
    points = tensor(x)
    if points.ndim != 1:
        raise ValueError(f"vander: x must have one axis, not shape {points.shape}")
    count = len(points) if N is None else operator.index(N)
    factors = broadcast(cast(points, np.promote_types(points.dtype, int))[:, None], (len(points), count))
    powers = ordering.cumulative_prod(where(np.arange(count) == 0, 1, factors), axis=1)
    return powers if increasing else powers[:, ::-1].copy()


@implements(np.polyfit)
def polyfit(x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False) -> Any:
    points, heights, weights = (inexact(each) for each in tensors(x, y, 1.0 if w is None else w))
    count = _order("polyfit", deg) + 1
    if points.ndim != 1 or not points.size or heights.ndim not in (1, 2) or len(heights) != len(points):
        raise TypeError(f"polyfit: x of shape {points.shape} and y of shape {heights.shape} are not lists of points")
    if w is not None and weights.shape != points.shape:
        raise TypeError(f"polyfit: w of shape {weights.shape} does not fit x of shape {points.shape}")
    rcond = len(points) * float_info(points.dtype).eps if rcond is None else rcond
    design, column = vander(points, count), (..., *[None] * (heights.ndim - 1))
    if w is not None:
        design, heights = design * weights[:, None], cast(heights * weights[column], heights.dtype)
    # Columns of one length give a far better conditioned problem.
    norms = sqrt((design * design).sum(0))
    design = design / norms
    solved: Any = np.linalg.lstsq(design, heights, rcond)
    scaled, residuals, rank, singular = solved
    found = scaled / norms[column]
    if full:
        return found, residuals, rank, singular, rcond
    if is_at_hand(operand(rank)) and rank != count:
        warnings.warn("polyfit: the fit is poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    if not cov:
        return found
    covariance = np.linalg.inv(design.T @ design) / (norms[:, None] * norms)
    if cov == "unscaled":
        return found, covariance[column]
    if len(points) <= count:
        raise ValueError(f"polyfit: {len(points)} points are too few to scale the covariance of {count} coefficients")
    return found, covariance[column] * (residuals / (len(points) - count))
