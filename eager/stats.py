"""Densities with the arguments of ``scipy.stats``, differentiable in the data and in every continuous parameter.

A logarithm is ``-inf`` outside the support, with a gradient of 0 there, and NaN where a parameter is invalid.

>>> eager.grad(eager.stats.norm.logpdf)(3.0, 1.0, 2.0)
np.float64(-0.5)
"""

import math
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np

from eager import linalg
from eager._core.convert import operand, result
from eager._core.exports import publish
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels.pointwise import astype as cast
from eager.api.arithmetic import where
from eager.api.manipulation import broadcast_to
from eager.api.operands import as_operand
from eager.primitives.elementwise import abs as magnitude
from eager.primitives.elementwise import (
    equal,
    exp,
    floor,
    greater,
    greater_equal,
    less,
    log,
    log1p,
    logical_and,
    logical_or,
)
from eager.primitives.families import inexact_dtype
from eager.primitives.helpers import select
from eager.primitives.special import betaln, gammaln, log_ndtr, ndtr, xlog1py, xlogy
from eager.transforms.reverse import stop_gradient

__all__ = ["beta", "gamma", "multivariate_normal", "norm", "poisson", "t"]

_LOG_ROOT_2PI = 0.5 * math.log(2 * math.pi)


def _real_dtype(name: str, values: list[Value]) -> np.dtype[Any]:
    dtype = inexact_dtype(values)
    if dtype.kind == "c":
        raise TypeError(f"{name}: the arguments must be real, not {dtype}")
    return dtype


def _reals(name: str, *arguments: Any) -> list[Value]:
    """The arguments in one dtype, so that arithmetic among Python numbers does not widen float32 data."""
    values = [operand(each) for each in arguments]
    dtype = _real_dtype(name, values)
    return [x if x.dtype == dtype and not x.weak else cast(x, params=dtype) for x in values]


def _standardized(name: str, x: Any, loc: Any, scale: Any, *shapes: Any) -> list[Value]:
    """``(x - loc) / scale``, the scale and the shape parameters, each of which is NaN unless it is positive."""
    x, loc, *positive = _reals(name, x, loc, scale, *shapes)
    positive = [select(greater(each, 0), each, math.nan) for each in positive]
    return [(x - loc) / positive[0], *positive]


def _supported(log_density: Callable[[Value], Value], x: Value, outside: Value, valid: Value) -> Tensor:
    # A point inside stands in for those outside, whose discarded NaNs would stop debug_nans.
    return result(select(logical_and(outside, valid), -math.inf, log_density(select(outside, 0.5, x))))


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
    def __reduce__(self) -> str:
        return next(name for name in __all__ if globals()[name] is self)


class _Continuous(_Distribution):
    logpdf: Callable[..., Tensor]

    def pdf(self, x: Any, *args: Any, **kwargs: Any) -> Tensor:
        """The density. It takes the arguments of ``logpdf``."""
        return exp(self.logpdf(x, *args, **kwargs))

    def __call__(self, *args: Any, **kwargs: Any) -> _Frozen:
        """The distribution with its parameters fixed, as in ``norm(1, 2).logpdf(x)``."""
        signature(self.logpdf).bind(None, *args, **kwargs)
        return _Frozen(self, args, kwargs)


class _Normal(_Continuous):
    """The normal distribution with mean ``loc`` and standard deviation ``scale``."""

    def logpdf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """The logarithm of the density."""
        z, width = _standardized("norm.logpdf", x, loc, scale)
        return result(-0.5 * z * z - (log(width) + _LOG_ROOT_2PI))

    def cdf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """The probability of at most ``x``."""
        return result(ndtr(_standardized("norm.cdf", x, loc, scale)[0]))

    def logcdf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """``log(cdf(x))``, accurate in both tails."""
        return result(log_ndtr(_standardized("norm.logcdf", x, loc, scale)[0]))

    def sf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """The probability of more than ``x``."""
        return result(ndtr(-_standardized("norm.sf", x, loc, scale)[0]))

    def logsf(self, x: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """``log(sf(x))``, accurate in both tails."""
        return result(log_ndtr(-_standardized("norm.logsf", x, loc, scale)[0]))


class _Student(_Continuous):
    """Student's t distribution with ``df`` degrees of freedom, which may be infinite."""

    def logpdf(self, x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """The logarithm of the density."""
        z, width, n = _standardized("t.logpdf", x, loc, scale, df)
        square, normal = z * z, equal(n, math.inf)
        n = select(normal, 1, n)
        finite = -0.5 * (n + 1) * log1p(square / n) - (betaln(0.5 * n, 0.5) + 0.5 * log(n))
        return result(select(normal, -0.5 * square - _LOG_ROOT_2PI, finite) - log(width))


class _Gamma(_Continuous):
    """The gamma distribution of shape ``a``, from ``loc`` upwards. Its rate is ``1 / scale``."""

    def logpdf(self, x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """The logarithm of the density."""
        z, width, shape = _standardized("gamma.logpdf", x, loc, scale, a)
        constant, outside = gammaln(shape) + log(width), logical_or(less(z, 0), equal(z, math.inf))
        return _supported(lambda z: xlogy(shape - 1, z) - z - constant, z, outside, greater(shape, 0))


class _Beta(_Continuous):
    """The beta distribution of shapes ``a`` and ``b``, between ``loc`` and ``loc + scale``."""

    def logpdf(self, x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Tensor:
        """The logarithm of the density."""
        z, width, p, q = _standardized("beta.logpdf", x, loc, scale, a, b)
        constant, outside = betaln(p, q) + log(width), logical_or(less(z, 0), greater(z, 1))
        return _supported(lambda z: xlogy(p - 1, z) + xlog1py(q - 1, -z) - constant, z, outside, greater(p + q, 0))


class _Poisson(_Distribution):
    """The Poisson distribution of mean ``mu``, on the whole numbers from ``loc`` upwards."""

    def logpmf(self, k: Any, mu: Any, loc: Any = 0) -> Tensor:
        """The logarithm of the probability of ``k``."""
        count, mean, start = _reals("poisson.logpmf", k, mu, loc)
        count, valid = count - start, greater_equal(mean, 0)
        mean = select(valid, mean, math.nan)
        outside = logical_or(less(count, 0), less(floor(count), count))
        return _supported(lambda n: xlogy(n, mean) - gammaln(n + 1) - mean, count, outside, valid)

    def pmf(self, k: Any, mu: Any, loc: Any = 0) -> Tensor:
        """The probability of ``k``."""
        return exp(self.logpmf(k, mu, loc))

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


def _definite(rows: Tensor, cov: Tensor) -> Tensor:
    """The log-density of each row, about a mean of 0. ``cov`` is a matrix or its diagonal."""
    if cov.ndim == 1:
        pivots = _roots(cov)
        white = rows / pivots
    else:
        factor = _cholesky(cov)
        pivots = _diagonal(factor)
        # Rounding can let a singular matrix through, with a pivot that is only noise.
        noise = 4 * len(cov) * float(np.finfo(cov.dtype).eps) * _diagonal(cov)
        _roots(stop_gradient(pivots * pivots - noise))
        white = linalg.solve_triangular(factor, rows.T, lower=True, check_finite=False).T
    log_density: Tensor = -0.5 * (white * white).sum(-1) - (log(pivots).sum() + len(cov) * _LOG_ROOT_2PI)
    return log_density


def _semidefinite(rows: Tensor, cov: Tensor) -> Tensor:
    """The same within the span of ``cov``, with SciPy's threshold for an eigenvalue that counts as 0.

    The null space is given a constant variance, whose share is then taken out again. So no derivative passes through
    eigenvectors, which have none where eigenvalues repeat.
    """
    spectrum, vectors = (stop_gradient(cov), None) if cov.ndim == 1 else linalg.eigh(stop_gradient(cov))
    largest = magnitude(spectrum).max()
    threshold = (1e6 if cov.dtype == np.float64 else 1e3) * float(np.finfo(cov.dtype).eps) * largest
    null = (magnitude(spectrum) <= threshold).astype(cov.dtype)
    filler = where(largest > 0, largest, 1)
    if vectors is None:
        filled, strays = cov + filler * null, stop_gradient(rows) * null
    else:
        filled, strays = cov + (filler * null * vectors) @ vectors.T, stop_gradient(rows) @ (vectors * null)
    inside = _definite(rows, filled) + null.sum() * (0.5 * log(filler) + _LOG_ROOT_2PI)
    return where((strays * strays).sum(-1) > (1e3 * threshold) ** 2, -math.inf, inside)


class _MultivariateNormal(_Continuous):
    """The normal distribution of vectors. ``cov`` is a matrix, its diagonal, or one variance for all components."""

    def logpdf(self, x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Tensor:
        """The logarithm of the density of each vector along the last axis of ``x``, with axes of length 1 dropped.

        Raises LinAlgError unless ``cov`` is positive definite, or with ``allow_singular`` semidefinite.
        """
        name = "multivariate_normal"
        given = [x, 0 if mean is None else mean, 1 if cov is None else cov]
        dtype = np.promote_types(_real_dtype(name, [operand(each) for each in given]), np.float32)
        points, centre, spread = (as_operand(each).astype(dtype, copy=False) for each in given)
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
        log_density = (_semidefinite if allow_singular else _definite)(rows, covariance)
        return result(operand(log_density.reshape([length for length in shape[:-1] if length != 1])))


norm = _Normal()
t = _Student()
gamma = _Gamma()
beta = _Beta()
poisson = _Poisson()
multivariate_normal = _MultivariateNormal()

__dir__ = publish(globals())
