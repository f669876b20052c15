"""``scipy.stats``: the methods of distributions, frozen or not, from the table of their standard forms."""

import inspect
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.stats

from eager import stats as ours
from eager._core.dtypes import is_complex
from eager._core.tensor import Tensor
from eager.api.coercion import checked
from eager.primitives.hosted import Elementwise
from eager.scipy._distributions import CONTINUOUS, DISCRETE, Law
from eager.scipy._host import Array, array, constant, doubles, numbers
from eager.scipy._implicit import change_of, implicit, may_vary, refusing
from eager.scipy._namespace import MAKERS, in_scipy, is_followed_in, ours_for, routed
from eager.special import gammaln, xlogy
from eager.transforms.control.regions import is_hidden

Methods = dict[str, Callable[..., Any]]

_UNDERFLOW = -690  # a logarithm of SciPy's below this may be that of a number which had lost its digits
_COUNTS = {"binom": "n", "betabinom": "n"}


class _Standard:
    """A distribution with its parameters. Invalid ones give NaN."""

    def __init__(self, name: str, law: Law, theirs: Any, given: dict[str, Any]) -> None:
        self.name, self.law, self.theirs, self.is_discrete = name, law, theirs, name in DISCRETE
        if name in _COUNTS:
            message = f"scipy.stats.{name} has no derivative by n, which is a whole number"
            given["n"] = refusing(doubles(given["n"]), True, TypeError, message)
        self.loc, self.scale = doubles(given.pop("loc", 0)), doubles(given.pop("scale", 1))
        self.shapes = list(map(doubles, given.values()))
        if any(is_complex(x.dtype) for x in (self.loc, self.scale, *self.shapes)):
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
        return (found * np.where(self.valid & ~np.isnan(z), 1, np.nan))[
            ()
        ]  # a product, so that its derivative is NaN too

    def _with_certainties(self, usual: Array, exact: Callable[[], Array]) -> Array:
        """At an end of a count's parameter some probabilities are 0, whose logarithms have lost their derivatives."""
        if self.law.certainty is None:
            return usual
        at_end = self.law.certainty.is_at_end(*self.shapes)
        return array(np.where(at_end, exact(), usual))[()] if is_hidden(at_end) or at_end.any() else usual

    def density(self, x: Any) -> Array:
        def exact() -> Array:
            k = constant(self._point(x))
            outside = (k < self.low) | (k > self.high) | np.isinf(k) | (np.floor(k) != k)
            return self._checked(
                np.where(outside, 0, self.law.certainty.mass(self._inside(k, outside), *self.shapes)), k
            )

        return self._with_certainties(np.exp(self.log_density(x)), exact)

    def tail(self, upper: bool, logarithm: bool, x: Any) -> Array:
        z = np.floor(constant(self._point(x))) if self.is_discrete else self._point(x)

        def exact() -> Array:
            below, above = z < self.low, z >= self.high
            beyond = self.law.certainty.beyond(self._inside(z, below | above), *self.shapes)
            beyond = np.where(below, 1, np.where(above, 0, beyond))
            found = beyond if upper else 1 - beyond
            return self._checked(np.log(found) if logarithm else found, z)

        found = self._checked(self._tails(z)[upper], z)
        return self._with_certainties(found if logarithm else np.exp(found), exact)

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

    def quantile(self, upper: bool, q: Any) -> Array:
        q, function = doubles(q), self.theirs.isf if upper else self.theirs.ppf
        z = Elementwise(f"scipy.stats.{self.name}", function).of(*map(constant, (q, *self.shapes)))
        moves = not self.is_discrete and may_vary(q, *self.shapes)
        return self._checked((self._followed_quantile(z, upper, q) if moves else z) * self.scale + self.loc, z)

    def interval(self, confidence: Any) -> tuple[Array, Array]:
        share = doubles(confidence)
        share = checked(share, (share < 0) | (share > 1), ValueError, "alpha must be between 0 and 1 inclusive")
        return self.quantile(False, (1 - share) / 2), self.quantile(False, (1 + share) / 2)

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
    found = {density: method(point, _Standard.density), f"log{density}": method(point, _Standard.log_density)}
    if law.tails is None:
        return found
    for upper, tail, inverse in ((False, "cdf", "ppf"), (True, "sf", "isf")):
        found[tail] = method(point, lambda own, x, upper=upper: own.tail(upper, False, x))
        found[f"log{tail}"] = method(point, lambda own, x, upper=upper: own.tail(upper, True, x))
        found[inverse] = method("q", lambda own, q, upper=upper: own.quantile(upper, q))
    found["median"] = method("", lambda own: own.quantile(False, 0.5))
    found["interval"] = method("confidence", _Standard.interval)
    return found


def _with_deep_tails(theirs: Callable[..., Any], own: Callable[..., Any]) -> Callable[..., Any]:
    """SciPy takes most of these as the logarithm of a probability, which underflows."""

    def call(*args: Any, **kwargs: Any) -> Any:
        found = theirs(*args, **kwargs)
        if isinstance(found, np.ma.MaskedArray) or not (found < _UNDERFLOW).any():
            return found
        return np.where(found < _UNDERFLOW, numbers(own(*args, **kwargs)), found)[()]

    call.__doc__ = theirs.__doc__
    return call


class _Distribution:
    """One of SciPy's, with our ``methods`` in place of its own."""

    def __init__(self, title: str, theirs: Any, methods: Methods) -> None:
        vars(self).update(_title=title, _theirs=theirs, _methods=methods, __doc__=theirs.__doc__)
        for key, own in methods.items():
            plain = _with_deep_tails(getattr(theirs, key), own) if key in ("logcdf", "logsf") else getattr(theirs, key)
            vars(self)[key] = routed(f"{title}.{key}", plain, own)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._theirs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_theirs"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._theirs, name, value)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._theirs  # SciPy looks up its special cases by it

    def __hash__(self) -> int:
        return hash(self._theirs)

    def __call__(self, *args: Any, **kwargs: Any) -> "_Frozen":
        return _Frozen(self, args, kwargs)

    freeze = __call__

    def __reduce_ex__(self, protocol: Any) -> Any:
        return named, (self._title.rpartition(".")[2],)

    def __repr__(self) -> str:
        return repr(self._theirs)


def named(name: str) -> Any:
    """Pickles name this."""
    return ours_for("stats", name, getattr(scipy.stats, name))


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

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] == "_":
            vars(self)[name] = value
        else:
            setattr(self._theirs, name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        state = None if self._is_followed else {"_theirs": self._theirs}
        return partial(self._distribution, *self._given[0], **self._given[1]), (), state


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
    return array(ours.multivariate_normal.logpdf(x, mean, getattr(cov, "covariance", cov), allow_singular))[()]


def _of_table(name: str, title: str, theirs: Any) -> _Distribution:
    return _Distribution(title, theirs, _methods(name, (CONTINUOUS | DISCRETE)[name], theirs))


MAKERS["stats"] |= {name: partial(_of_table, name) for name in CONTINUOUS | DISCRETE}
MAKERS["stats"]["dirichlet"] = partial(_Distribution, methods=_with_density(_dirichlet))
MAKERS["stats"]["multivariate_normal"] = partial(_Distribution, methods=_with_density(_multivariate_normal))
