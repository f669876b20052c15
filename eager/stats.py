"""Densities with the arguments of ``scipy.stats``, differentiable in the data and in every continuous parameter.

A logarithm is ``-inf`` outside the support, with a gradient of 0 there, and NaN where a parameter is invalid.

>>> eager.grad(eager.stats.norm.logpdf)(3.0, 1.0, 2.0)
np.float64(-0.5)
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec
from inspect import signature
from typing import Any

import numpy as np

from eager import linalg
from eager._core.convert import operand, result
from eager._core.dtypes import float_info, is_complex
from eager._core.exports import publish
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels.pointwise import astype as cast
from eager.api.arithmetic import where
from eager.api.manipulation import broadcast_to
from eager.api.operands import as_operand
from eager.primitives import densities
from eager.primitives.densities import LOG_ROOT_2PI
from eager.primitives.elementwise import abs as magnitude
from eager.primitives.elementwise import (
    equal,
    exp,
    floor,
    greater,
    greater_equal,
    less,
    log,
    logical_and,
    logical_or,
)
from eager.primitives.families import inexact_dtype
from eager.primitives.helpers import select
from eager.primitives.ranges import widest
from eager.primitives.special import log_ndtr, ndtr
from eager.primitives.values import as_type
from eager.transforms.reverse import stop_gradient

__all__ = ["beta", "gamma", "multivariate_normal", "norm", "poisson", "t"]

# A result in the widest dtype at hand, and the dtype to round it to, once.
_Unrounded = tuple[Value, np.dtype[Any]]


def _real_dtype(name: str, values: list[Value]) -> np.dtype[Any]:
    dtype = inexact_dtype(values)
    if is_complex(dtype):
        raise TypeError(f"{name}: the arguments must be real, not {dtype}")
    return dtype


def _reals(name: str, x: Any, *parameters: Any, edges: int = 0) -> tuple[list[Value], np.dtype[Any]]:
    """The arguments in the widest dtype at hand, and the dtype of the result, which Python numbers do not widen.

    The first ``edges`` parameters bound the support. They are rounded as ``x`` was, so that it can lie on an edge.
    """
    values = [operand(each) for each in (x, *parameters)]
    dtype = _real_dtype(name, values)
    if not values[0].weak:
        values[1 : 1 + edges] = [cast(each, params=dtype) if each.weak else each for each in values[1 : 1 + edges]]
    wide = widest(dtype, *values)
    return [each if each.dtype == wide and not each.weak else cast(each, params=wide) for each in values], dtype


def _standardized(
    name: str, x: Any, loc: Any, scale: Any, *shapes: Any, edges: int = 0
) -> tuple[list[Value], np.dtype[Any]]:
    """``(x - loc) / scale``, the scale and the shape parameters, each of which is NaN unless it is positive."""
    (x, loc, *positive), dtype = _reals(name, x, loc, scale, *shapes, edges=edges)
    positive = [select(greater(each, 0), each, math.nan) for each in positive]
    return [(x - loc) / positive[0], *positive], dtype


def _supported(log_density: Callable[[Value], Value], x: Value, outside: Value, valid: Value) -> Value:
    # A point inside stands in for those outside, whose discarded NaNs would stop debug_nans.
    return select(logical_and(outside, valid), -math.inf, log_density(select(outside, 0.5, x)))


def _rounded(value: Value, dtype: np.dtype[Any]) -> Tensor:
    return result(as_type(value, dtype))


def _exponential(logarithm: Value, dtype: np.dtype[Any]) -> Tensor:
    return _rounded(exp(logarithm), dtype)


class _Frozen:
    """A distribution whose methods already have its parameters."""

    def __init__(self, distribution: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._distribution, self._args, self._kwargs = distribution, args, kwargs

    def _evaluate(self, method: Callable[..., Tensor], *point: Any, **named: Any) -> Tensor:
        name = "k" if isinstance(self._distribution, _Poisson) else "x"
        if len(point) + len(named) != 1 or named.keys() - {name}:
            raise TypeError(f"{method.__name__}: a distribution whose parameters are fixed takes only {name}")
        return method(*point, *named.values(), *self._args, **self._kwargs)

    def __getattr__(self, name: str) -> Callable[..., Tensor]:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(self._evaluate, getattr(self._distribution, name))

    def __dir__(self) -> list[str]:
        return [name for name in dir(self._distribution) if name[0] != "_"]

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(self._distribution, *self._args, **self._kwargs), ()


class _Distribution:
    """Each is also the module of its name, whose functions are its methods."""

    def __init__(self, name: str) -> None:
        self.__name__ = f"{__name__}.{name}"
        self.__spec__ = ModuleSpec(self.__name__, None)
        self.__all__ = [method for method in dir(self) if method[0] != "_"]
        sys.modules[self.__name__] = self  # type: ignore[assignment]

    def __reduce__(self) -> str:
        return self.__name__.rpartition(".")[2]


class _Continuous(_Distribution):
    logpdf: Callable[..., Tensor]
    _logarithm: Callable[..., _Unrounded]

    def pdf(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The density. It takes the arguments of ``logpdf``."""
        return _exponential(*self._logarithm(x, *args, **kwargs))

    def __call__(self, *args: Any, **kwargs: Any) -> _Frozen:
        """The distribution with its parameters fixed, as in ``norm(1, 2).logpdf(x)``."""
        signature(self.logpdf).bind(None, *args, **kwargs)
        return _Frozen(self, args, kwargs)


class _Normal(_Continuous):
    """The normal distribution with mean ``loc`` and standard deviation ``scale``."""

    def _logarithm(self, x: Any, loc: Any = 0, scale: Any = 1) -> _Unrounded:
        (z, width), dtype = _standardized("norm.logpdf", x, loc, scale)
        return -0.5 * z * z - (log(width) + LOG_ROOT_2PI), dtype

    def logpdf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """The logarithm of the density."""
        return _rounded(*self._logarithm(x, loc, scale))

    def cdf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """The probability of at most ``x``."""
        (z, _), dtype = _standardized("norm.cdf", x, loc, scale)
        return _rounded(ndtr(z), dtype)

    def logcdf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """``log(cdf(x))``, accurate in both tails."""
        (z, _), dtype = _standardized("norm.logcdf", x, loc, scale)
        return _rounded(log_ndtr(z), dtype)

    def sf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """The probability of more than ``x``."""
        (z, _), dtype = _standardized("norm.sf", x, loc, scale)
        return _rounded(ndtr(-z), dtype)

    def logsf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """``log(sf(x))``, accurate in both tails."""
        (z, _), dtype = _standardized("norm.logsf", x, loc, scale)
        return _rounded(log_ndtr(-z), dtype)


class _Student(_Continuous):
    """Student's t distribution with ``df`` degrees of freedom, which may be infinite."""

    def _logarithm(self, x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> _Unrounded:
        (z, width, n), dtype = _standardized("t.logpdf", x, loc, scale, df)
        normal = equal(n, math.inf)
        n = select(normal, 1, n)
        finite = densities.student_fall(z, n) + densities.student_peak(n)
        return select(normal, -0.5 * z * z - LOG_ROOT_2PI, finite) - log(width), dtype

    def logpdf(self, x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """The logarithm of the density."""
        return _rounded(*self._logarithm(x, df, loc, scale))


class _Gamma(_Continuous):
    """The gamma distribution of shape ``a``, from ``loc`` upwards. Its rate is ``1 / scale``."""

    def _logarithm(self, x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> _Unrounded:
        (z, width, shape), dtype = _standardized("gamma.logpdf", x, loc, scale, a, edges=1)
        outside = logical_or(less(z, 0), equal(z, math.inf))
        return _supported(lambda z: densities.gamma(z, shape) - log(width), z, outside, greater(shape, 0)), dtype

    def logpdf(self, x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """The logarithm of the density."""
        return _rounded(*self._logarithm(x, a, loc, scale))


class _Beta(_Continuous):
    """The beta distribution of shapes ``a`` and ``b``, between ``loc`` and ``loc + scale``."""

    def _logarithm(self, x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> _Unrounded:
        (z, width, p, q), dtype = _standardized("beta.logpdf", x, loc, scale, a, b, edges=2)
        outside = logical_or(less(z, 0), greater(z, 1))
        return _supported(lambda z: densities.beta(z, p, q) - log(width), z, outside, greater(p + q, 0)), dtype

    def logpdf(self, x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """The logarithm of the density."""
        return _rounded(*self._logarithm(x, a, b, loc, scale))


class _Poisson(_Distribution):
    """The Poisson distribution of mean ``mu``, on the whole numbers from ``loc`` upwards."""

    def _logarithm(self, k: Any, mu: Any, loc: Any) -> _Unrounded:
        (count, start, mean), dtype = _reals("poisson.logpmf", k, loc, mu, edges=1)
        count, valid = count - start, greater_equal(mean, 0)
        mean = select(valid, mean, math.nan)
        outside = logical_or(less(count, 0), less(floor(count), count))
        return _supported(lambda n: densities.poisson(n, mean), count, outside, valid), dtype

    def logpmf(self, k: Any, mu: Any, loc: Any = 0) -> Tensor:
        """The logarithm of the probability of ``k``."""
        return _rounded(*self._logarithm(k, mu, loc))

    def pmf(self, k: Any, mu: Any, loc: Any = 0) -> Tensor:
        """The probability of ``k``."""
        return _exponential(*self._logarithm(k, mu, loc))

    def __call__(self, mu: Any, loc: Any = 0) -> _Frozen:
        """The distribution with its parameters fixed, as in ``poisson(3).logpmf(k)``."""
        return _Frozen(self, (mu, loc), {})


def _cholesky(matrices: Tensor) -> Tensor:
    try:
        return linalg.cholesky(matrices)
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(
            "multivariate_normal: cov is not positive definite; if it is semidefinite, pass allow_singular=True"
        ) from error


def _roots(variances: Tensor) -> Tensor:
    """Square roots, as factors of 1 x 1 matrices, which refuse what is not positive under any transform."""
    return _cholesky(variances[:, None, None])[:, 0, 0]


def _diagonal(matrix: Tensor) -> Tensor:
    entries: Tensor = matrix.reshape(-1)[:: len(matrix) + 1]
    return entries


def _definite(rows: Tensor, cov: Tensor, eps: float) -> Tensor:
    """The log-density of each row, about a mean of 0. ``cov`` is a matrix or its diagonal, known to within ``eps``."""
    if cov.ndim == 1:
        pivots = _roots(cov)
        white = rows / pivots
    else:
        factor = _cholesky(cov)
        pivots = _diagonal(factor)
        # Rounding can let a singular matrix through, with a pivot that is only noise.
        noise = 4 * len(cov) * eps * _diagonal(cov)
        _roots(stop_gradient(pivots * pivots - noise))
        white = linalg.solve_triangular(factor, rows.T, lower=True, check_finite=False).T
    log_density: Tensor = (-0.5 * white * white).sum(-1) - (log(pivots).sum() + len(cov) * LOG_ROOT_2PI)
    return log_density


def _semidefinite(rows: Tensor, cov: Tensor, eps: float) -> Tensor:
    """The same within the span of ``cov``, with SciPy's threshold for an eigenvalue that counts as 0.

    The null space is given a constant variance, whose share is then taken out again. So no derivative passes through
    eigenvectors, which have none where eigenvalues repeat.
    """
    spectrum, vectors = (stop_gradient(cov), None) if cov.ndim == 1 else linalg.eigh(stop_gradient(cov))
    largest = magnitude(spectrum).max()
    threshold = (1e6 if eps < 1e-10 else 1e3) * eps * largest
    null = (magnitude(spectrum) <= threshold).astype(cov.dtype)
    filler = where(largest > 0, largest, 1)
    if vectors is None:
        filled, strays = cov + filler * null, stop_gradient(rows) * null
    else:
        filled, strays = cov + (filler * null * vectors) @ vectors.T, stop_gradient(rows) @ (vectors * null)
    inside = _definite(rows, filled, eps) + null.sum() * (0.5 * log(filler) + LOG_ROOT_2PI)
    return where(linalg.vector_norm(strays, axis=-1) > 1e3 * threshold, -math.inf, inside)


class _MultivariateNormal(_Continuous):
    """The normal distribution of vectors. ``cov`` is a matrix, its diagonal, or one variance for all components."""

    def logpdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Tensor:
        """The logarithm of the density of each vector along the last axis of ``x``, with axes of length 1 dropped.

        Raises LinAlgError unless ``cov`` is positive definite, or with ``allow_singular`` semidefinite.
        """
        return _rounded(*self._logarithm(x, mean, cov, allow_singular))

    def _logarithm(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> _Unrounded:
        name = "multivariate_normal"
        given = [x, 0 if mean is None else mean, 1 if cov is None else cov]
        values = [operand(each) for each in given]
        dtype = np.promote_types(_real_dtype(name, values), np.float32)
        points, centre, spread = (as_operand(each).astype(widest(dtype, *values), copy=False) for each in given)
        size = centre.size if mean is not None else spread.shape[0] if spread.ndim else 1
        if size == 0 or (size > 1 and mean is not None and centre.ndim != 1):
            raise ValueError(f"{name}: mean must be a vector of one or more components, not of shape {centre.shape}")
        if spread.shape not in ((), (size,), (size, size)):
            raise ValueError(f"{name}: cov must have shape (), ({size},) or ({size}, {size}), not {spread.shape}")
        shape = (*points.shape, 1) if size == 1 and points.ndim < 2 else points.shape or (1,)
        if shape[-1] not in (1, size):
            raise ValueError(f"{name}: the last axis of x must have length {size}, but its shape is {points.shape}")

        deviations = points.reshape(shape) - centre.reshape(-1)
        rows = broadcast_to(deviations, (*shape[:-1], size)).reshape(-1, size)
        covariance = spread if spread.ndim else broadcast_to(spread, (size,))
        log_density = (_semidefinite if allow_singular else _definite)(rows, covariance, float(float_info(dtype).eps))
        return operand(log_density.reshape([length for length in shape[:-1] if length != 1])), dtype


norm = _Normal("norm")
t = _Student("t")
gamma = _Gamma("gamma")
beta = _Beta("beta")
poisson = _Poisson("poisson")
multivariate_normal = _MultivariateNormal("multivariate_normal")

__dir__ = publish(globals())
