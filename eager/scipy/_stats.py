"""``scipy.stats``: the methods of distributions, frozen or not, from the table of their standard forms."""

import importlib
import inspect
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from eager import stats as ours
from eager._core.tensor import Tensor
from eager.numpy._operands import checked
from eager.primitives.hosted import Elementwise
from eager.scipy._distributions import CONTINUOUS, DISCRETE, Law
from eager.scipy._host import Array, array, constant, doubles, numbers
from eager.scipy._implicit import change_of, implicit, may_vary, refusing
from eager.scipy._namespace import MAKERS, in_scipy, is_followed_in, routed
from eager.special import gammaln, xlogy

Methods = dict[str, Callable[..., Any]]

_UNDERFLOW = -690  # a logarithm of SciPy's below this may be that of a number which had lost its digits
_COUNTS = {"binom": "n", "betabinom": "n"}


class _Standard:
    """A distribution with its parameters. Invalid ones are replaced by ``spare`` ones, and give NaN in the end."""

    def __init__(self, name: str, law: Law, theirs: Any, given: dict[str, Any]) -> None:
        self.name, self.law, self.theirs, self.is_discrete = name, law, theirs, name in DISCRETE
        if name in _COUNTS:
            message = f"scipy.stats.{name} has no derivative by n, which is a whole number"
            given["n"] = refusing(doubles(given["n"]), True, TypeError, message)
        self.loc, self.scale = doubles(given.pop("loc", 0)), doubles(given.pop("scale", 1))
        self.shapes = list(map(doubles, given.values()))
        if any(x.dtype.kind == "c" for x in (self.loc, self.scale, *self.shapes)):
            raise TypeError(f"scipy.stats.{name}: the parameters must be real")
        conditions = [law.is_valid(*self.shapes)] if law.is_valid else [each > 0 for each in self.shapes]
        self.valid = reduce(operator.and_, conditions, self.scale > 0)
        self.low, self.high = law.support(*self.shapes) if callable(law.support) else map(doubles, law.support)

    def _point(self, x: Any) -> Array:
        return (doubles(x) - self.loc) / self.scale

    def _inside(self, z: Array, outside: Array) -> Array:
        """With a harmless point in place of those outside."""
        low, high = constant(doubles(self.low)), constant(doubles(self.high))
        below = np.where(np.isfinite(high), high - 1, 0)
        spare = low if self.is_discrete else np.where(np.isfinite(low), low + np.minimum(high - low, 2) / 2, below)
        return np.where(outside, spare, z)

    def _checked(self, found: Array, z: Array) -> Array:
        return np.where(self.valid & ~np.isnan(z), found, np.nan)[()]

    def log_density(self, x: Any) -> Array:
        z = self._point(x)
        outside = (z < self.low) | (z > self.high) | np.isinf(z)
        if self.is_discrete:
            z = constant(z)
            outside = outside | (np.floor(z) != z)
        elif self.law.is_open:
            outside = outside | (z == self.low) | (z == self.high)
        found = self.law.log_density(self._inside(z, outside), *self.shapes) - np.log(self.scale)
        return self._checked(np.where(outside, -np.inf, found), z)

    def _tails(self, z: Array) -> tuple[Array, Array]:
        assert self.law.tails is not None, "only then has it these methods"
        below, above = z < self.low if self.is_discrete else z <= self.low, z >= self.high
        logcdf, logsf = self.law.tails(self._inside(z, below | above), *self.shapes)
        return np.where(below, -np.inf, np.where(above, 0, logcdf)), np.where(below, 0, np.where(above, -np.inf, logsf))

    def log_tail(self, upper: bool, x: Any) -> Array:
        z = np.floor(constant(self._point(x))) if self.is_discrete else self._point(x)
        return self._checked(self._tails(z)[upper], z)

    def quantile(self, upper: bool, q: Any) -> Array:
        q, function = doubles(q), self.theirs.isf if upper else self.theirs.ppf
        z = Elementwise(f"scipy.stats.{self.name}", function).of(*map(constant, (q, *self.shapes)))
        if not self.is_discrete and may_vary(q, *self.shapes):
            z = self._followed_quantile(z, upper, q)
        return self._checked(z * self.scale + self.loc, z)

    def _followed_quantile(self, z: Array, upper: bool, q: Array) -> Array:
        """It is a root of the logarithm of the smaller tail, or at an end of the support it moves with that."""
        at_end, is_own = ~((z > self.low) & (z < self.high)), q < 0.5
        inner, of_sf = self._inside(z, at_end), is_own == upper
        share = np.where(at_end, 0.5, q)
        aim = np.where(is_own, np.log(share), np.log1p(-share))

        def tail(z: Array) -> Array:
            return np.where(of_sf, *self._tails(z)[::-1])

        reach = constant(np.where(of_sf, -1, 1) * np.exp(tail(inner) - self.law.log_density(inner, *self.shapes)))
        found = implicit(self.name, inner, lambda z: tail(z) - aim, partial(np.multiply, reach), q, *self.shapes)
        message = f"scipy.stats.{self.name}: a quantile has no derivative by q at an end of the support"
        edge = np.where(z <= self.low, self.low, self.high) + refusing(
            change_of(q), at_end & ~np.isnan(z), ValueError, message
        )
        return np.where(at_end, edge, found)


def _methods(name: str, law: Law, theirs: Any) -> Methods:
    shapes, kind = (theirs.shapes or "").replace(",", " ").split(), inspect.Parameter.POSITIONAL_OR_KEYWORD
    optional = {"loc": 0} if name in DISCRETE else {"loc": 0, "scale": 1}
    parameters = [inspect.Parameter(each, kind) for each in shapes] + [
        inspect.Parameter(key, kind, default=x) for key, x in optional.items()
    ]

    def method(point: str, function: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.Signature([inspect.Parameter(point, kind), *parameters] if point else parameters)

        def call(*args: Any, **kwargs: Any) -> Any:
            given = signature.bind(*args, **kwargs).arguments
            points = [given.pop(point)] if point else []
            return function(_Standard(name, law, theirs, given), *points)

        return call

    point, density = ("k", "pmf") if name in DISCRETE else ("x", "pdf")
    logarithms: Methods = {density: _Standard.log_density}
    found: Methods = {}
    if law.tails is not None:
        logarithms |= {"cdf": lambda own, x: own.log_tail(False, x), "sf": lambda own, x: own.log_tail(True, x)}
        found["ppf"], found["isf"] = (
            method("q", lambda own, q, upper=upper: own.quantile(upper, q)) for upper in (False, True)
        )
        found["median"] = method("", lambda own: own.quantile(False, 0.5))
        found["interval"] = method(
            "confidence", lambda own, c: tuple(own.quantile(False, (1 + k * doubles(c)) / 2) for k in (-1, 1))
        )
    for key, function in logarithms.items():
        found[f"log{key}"] = method(point, function)
        found[key] = method(point, lambda own, x, function=function: np.exp(function(own, x)))
    return found


def _with_deep_tails(theirs: Callable[..., Any], own: Callable[..., Any]) -> Callable[..., Any]:
    """SciPy takes most of these as the logarithm of a probability, which underflows."""

    def call(*args: Any, **kwargs: Any) -> Any:
        found = theirs(*args, **kwargs)
        if not (found < _UNDERFLOW).any():
            return found
        return np.where(found < _UNDERFLOW, numbers(own(*args, **kwargs)), found)[()]

    call.__doc__ = theirs.__doc__
    return call


class _Distribution:
    """One of SciPy's, with our ``methods`` in place of its own."""

    def __init__(self, title: str, theirs: Any, methods: Methods) -> None:
        self._title, self._theirs, self._methods = title, theirs, methods
        self.__doc__ = theirs.__doc__
        for key, own in methods.items():
            plain = _with_deep_tails(getattr(theirs, key), own) if key in ("logcdf", "logsf") else getattr(theirs, key)
            setattr(self, key, routed(f"{title}.{key}", plain, own))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._theirs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_theirs"), name)

    def __call__(self, *args: Any, **kwargs: Any) -> "_Frozen":
        return _Frozen(self, args, kwargs)

    freeze = __call__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return named, (self._title.rpartition(".")[2],)

    def __repr__(self) -> str:
        return repr(self._theirs)


def named(name: str) -> Any:
    """Pickles name this."""
    return getattr(importlib.import_module("eager.scipy.stats"), name)


class _Frozen:
    """With plain parameters and points, SciPy's own frozen distribution does the work."""

    def __init__(self, distribution: _Distribution, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._distribution, self._is_followed = distribution, is_followed_in(*args, *kwargs.values())
        if not self._is_followed:
            self._theirs = in_scipy(distribution._title, distribution._theirs, args, kwargs)
        self._given = [x.copy() if isinstance(x, Tensor) and not self._is_followed else x for x in args], kwargs

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return _Frozen if self._is_followed else type(self._theirs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_theirs")) or "_given" not in vars(self):
            raise AttributeError(name)
        distribution, (args, kwargs) = self._distribution, self._given
        if name in ("args", "kwds", "dist") and self._is_followed:
            return {"args": tuple(args), "kwds": kwargs, "dist": distribution}[name]
        if name not in distribution._methods and self._is_followed:
            return getattr(in_scipy(f"{distribution._title}.{name}", distribution._theirs, args, kwargs), name)
        if name not in distribution._methods:
            return getattr(self._theirs, name)

        def method(*points: Any, **named: Any) -> Any:
            if len(given := (*points, *named.values())) != (name != "median"):
                raise TypeError(f"{name} of a frozen distribution takes {int(name != 'median')} arguments")
            if self._is_followed or name in ("logcdf", "logsf") or is_followed_in(*given):
                return getattr(distribution, name)(*given, *args, **kwargs)
            return in_scipy(name, getattr(self._theirs, name), given, {}, isinstance(given and given[0], Tensor))

        return method

    def __reduce_ex__(self, protocol: Any) -> Any:
        return partial(self._distribution, *self._given[0], **self._given[1]), ()


def _dirichlet(x: Any, alpha: Any) -> Array:
    x, alpha = doubles(x), doubles(alpha)
    if alpha.ndim != 1 or not x.ndim or len(x) not in (len(alpha), len(alpha) - 1):
        raise ValueError(f"dirichlet: x of shape {x.shape} does not fit alpha of shape {alpha.shape}")
    x = x if len(x) == len(alpha) else np.concatenate([x, 1 - x.sum(0, keepdims=True)])
    alpha = checked(alpha, alpha <= 0, ValueError, "All parameters must be greater than 0")
    x = checked(
        x, (x < 0) | (abs(x.sum(0) - 1) > 1e-9), ValueError, "The input vector 'x' must lie within the normal simplex."
    )
    return (xlogy(alpha - 1, x.T).sum(-1).T + gammaln(alpha.sum()) - gammaln(alpha).sum()).squeeze()[()]


def _with_density(logarithm: Callable[..., Array]) -> Methods:
    return {"logpdf": logarithm, "pdf": lambda *args, **kwargs: np.exp(logarithm(*args, **kwargs))}


def _multivariate_normal(x: Any, mean: Any = None, cov: Any = 1, allow_singular: bool = False) -> Array:
    return array(ours.multivariate_normal.logpdf(x, mean, cov, allow_singular))[()]


def _of_table(name: str, title: str, theirs: Any) -> _Distribution:
    return _Distribution(title, theirs, _methods(name, (CONTINUOUS | DISCRETE)[name], theirs))


MAKERS["stats"] |= {name: partial(_of_table, name) for name in CONTINUOUS | DISCRETE}
MAKERS["stats"]["dirichlet"] = partial(_Distribution, methods=_with_density(_dirichlet))
MAKERS["stats"]["multivariate_normal"] = partial(_Distribution, methods=_with_density(_multivariate_normal))
