"""NumPy's weighted means, covariances and weighted counts."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike

from eager._core.convert import hold, operand
from eager._core.dtypes import common_dtype, is_complex, is_float, is_inexact, is_integer
from eager._core.indexing import add_at
from eager._core.results import holds_tensor
from eager._core.tensor import Tensor
from eager._core.views import broadcast, permute
from eager.api import reductions, searching
from eager.api.arithmetic import clip, where
from eager.api.coercion import array_like, cast, checked, scalar_if_0d, tensor, tensors, zeros_beside
from eager.api.manipulation import concat, squeeze
from eager.api.operands import as_operand
from eager.api.reductions import Axis, in_units
from eager.ir.folding import is_withheld
from eager.numpy._matrices import diagonal
from eager.numpy._registry import Unsupported, implements
from eager.numpy._shapes import with_ndim
from eager.primitives.elementwise import isfinite, maximum, rint, sqrt
from eager.primitives.helpers import from_parts, stop


def _aligned(weights: Tensor, x: Tensor, axis: Axis) -> Tensor:
    if weights.shape == x.shape:
        return weights
    if axis is None:
        raise TypeError(f"average: weights of shape {weights.shape} for shape {x.shape} need an axis")
    axes = normalize_axis_tuple(axis, x.ndim)
    if weights.shape != tuple(x.shape[k] for k in axes):
        raise ValueError(f"average: weights of shape {weights.shape} do not fit axis {axis} of shape {x.shape}")
    in_order = permute(weights, sorted(range(len(axes)), key=axes.__getitem__))
    return in_order.reshape([n if k in axes else 1 for k, n in enumerate(x.shape)])


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    axis = tuple(axis) if isinstance(axis, list) else axis
    if weights is None:
        x = tensor(a)
        found = reductions.mean(x, axis, keepdims=keepdims)
        return (found, zeros_beside(x, found.shape, found.dtype) + x.size / max(found.size, 1)) if returned else found
    x, w = tensors(a, weights)
    dtype = common_dtype(x.dtype, w.dtype, *([] if is_inexact(x.dtype) else [np.float64]))
    w = cast(_aligned(w, x, axis), dtype)
    total = reductions.sum(w, axis, keepdims=keepdims)
    total = checked(total, total == 0, ZeroDivisionError, "average: the weights sum to zero")
    found = reductions.sum(x * w, axis, keepdims=keepdims) / total
    return (found, scalar_if_0d(broadcast(total, found.shape).copy())) if returned else found


def _variables(x: Tensor, transposed: bool) -> Tensor:
    if x.ndim > 2:
        raise ValueError(f"cov: shape {x.shape} has more than two axes")
    return x.T if transposed and x.ndim == 2 else with_ndim(x, 2)


def _observation_weights(name: str, given: Any, x: Tensor) -> Tensor:
    weights = cast(tensors(given, x)[0], np.float64)
    if name == "fweights":
        weights = checked(weights, weights != rint(weights), TypeError, "cov: fweights must be whole numbers")
    if weights.shape != x.shape[1:]:
        raise RuntimeError(f"cov: {name} of shape {weights.shape} do not suit {x.shape[1]} observations")
    return checked(weights, weights < 0, ValueError, f"cov: {name} cannot be negative")


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"cov: ddof must be an integer, not {ddof}")
    less = int(not bias) if ddof is None else int(ddof)
    x, other, _, _ = tensors(*[0 if each is None else each for each in (m, y, fweights, aweights)])
    x = _variables(x, not rowvar)
    if y is not None:
        x = concat([x, _variables(other, not rowvar and len(with_ndim(other, 2)) != 1)])
    x = cast(x, np.promote_types(x.dtype, np.float64) if dtype is None else dtype)
    freedom: Any
    if fweights is None and aweights is None:
        weighted = centred = x - reductions.mean(x, 1, keepdims=True)
        freedom = max(x.shape[1] - less, 0)
    else:
        counts: Any = 1 if fweights is None else _observation_weights("fweights", fweights, x)
        trust: Any = 1 if aweights is None else _observation_weights("aweights", aweights, x)
        weights = counts * trust
        centre, total = average(x, 1, weights, keepdims=True), weights.sum()
        centred = cast(x - centre, x.dtype)
        weighted = centred * weights
        freedom = maximum(total - less * (1 if aweights is None else (weights * trust).sum() / total), 0)
    return squeeze(centred @ weighted.T.conj() / freedom)


def _within_one(x: Tensor) -> Tensor:
    # Only rounding takes a coefficient past 1, so the correction has no derivative.
    fixed = hold(stop(operand(x)))
    return x + (clip(fixed, -1, 1) - fixed)


def _in_range(variables: Any, rowvar: bool) -> Any:
    """Each variable in a unit of its own, which its correlations do not depend on."""
    if not isinstance(variables, (Tensor, np.ndarray)) or variables.dtype.char not in "dD" or not variables.ndim:
        return variables
    x = as_operand(variables)
    return in_units("corrcoef", x, 0 if not rowvar and len(x) != 1 else -1)[0]


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: DTypeLike | None = None) -> Tensor:
    c = cov(_in_range(x, rowvar), None if y is None else _in_range(y, rowvar), rowvar, dtype=dtype)
    if c.ndim == 0:
        return c / c
    deviations = sqrt(diagonal(c).real)
    c = c / deviations[:, None] / deviations
    return from_parts(_within_one(c.real), _within_one(c.imag)) if is_complex(c.dtype) else _within_one(c)


def _totals(places: Any, weights: Tensor, length: int) -> Tensor:
    totals = zeros_beside(weights, length, weights.dtype)
    add_at(totals, places, weights)
    return totals


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: int = 0) -> Tensor:
    places = np.asarray(array_like(x))
    if is_integer(places.dtype) and places.itemsize == 8 and places.max(initial=0) == 2**63 - 1:
        # NumPy's number of bins overflows, and it writes outside them.
        raise ValueError("bincount: 2**63 bins are too many")
    counts = np.bincount(places if places.size else places.astype(np.intp), minlength=minlength)
    if weights is None:
        return searching.beside(tensor(x), counts)
    terms = tensors(weights, x)[0]
    if is_complex(terms.dtype):
        raise TypeError("bincount: the weights must be real")
    if terms.shape != places.shape:
        raise ValueError(f"bincount: weights of shape {terms.shape} do not fit shape {places.shape}")
    return _totals(places.astype(np.intp, copy=False), cast(terms, np.float64), counts.size)


def _hidden_edges(x: Tensor, bins: int) -> Tensor:
    """NumPy's equal bins between the least and the greatest element."""
    x = hold(stop(operand(x if is_float(x.dtype) else cast(x, float))))
    low, high = x.min(), x.max()
    low = checked(low, ~(isfinite(low) & isfinite(high)), ValueError, "histogram: the data's range is not finite")
    margin = cast(low == high, x.dtype) / 2
    edges: Any = np.linspace(low - margin, high + margin, bins + 1, dtype=x.dtype)
    is_flat = ~(edges[:-1] < edges[1:]).all()
    return checked(edges, is_flat, ValueError, f"histogram: the data's range cannot be cut into {bins} bins")


def _even_bins(x: Any, edges: Any) -> Any:
    """Arithmetic finds the bin or its neighbour, which is quicker than a search."""
    x, last = hold(stop(operand(x))), edges.size - 2
    guess = (x - edges[0]) / (edges[-1] - edges[0]) * (last + 1)
    guess = where((guess > 0) & (guess <= last + 1), guess, 0)
    guess = cast(clip(cast(guess, np.int32 if last < 2**30 else np.int64), 0, last), np.int64)  # which vectorises
    return clip(guess - cast(x < edges[guess], np.int64) + cast(x >= edges[guess + 1], np.int64), 0, last)


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None) -> Any:
    is_hidden = isinstance(a, Tensor) and a.size and is_withheld(operand(a)) and not isinstance(bins, str)
    if not holds_tensor(weights) and not is_hidden:
        raise Unsupported("it is differentiable only in weights")
    x, terms = tensors(a, np.ones(a.shape, np.intp) if weights is None else weights)
    if x.shape != terms.shape:
        raise ValueError(f"histogram: weights of shape {terms.shape} do not fit shape {x.shape}")
    if isinstance(bins, str):
        raise TypeError(f"histogram: bins={bins!r} cannot be used with weights")
    edges: Any
    if np.ndim(bins) or range is not None:
        # The edges do not depend on the data, so it may be mapped.
        edges = np.histogram_bin_edges(np.zeros(0, x.dtype), np.asarray(bins)[()], range)
    elif is_hidden:
        edges = _hidden_edges(x, np.histogram_bin_edges(np.zeros(0), bins).size - 1)
    else:
        edges = np.histogram_bin_edges(np.asarray(x), bins)
    x, terms = x.reshape(-1), terms.reshape(-1)
    if np.ndim(bins) or range is not None:
        terms = where((x >= edges[0]) & (x <= edges[-1]), terms, False)
    is_even = is_hidden and not np.ndim(bins) and x.dtype == edges.dtype == np.float64
    places = _even_bins(x, tensor(edges)) if is_even else searching.searchsorted(edges[1:-1], x, "right")
    totals = _totals(places, terms, edges.size - 1)
    totals = totals / np.diff(edges).astype(float) / totals.sum() if density else totals
    return totals, edges if isinstance(edges, Tensor) else searching.beside(terms, edges)
