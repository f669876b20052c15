"""Counter-based random numbers, spelled as in NumPy's ``Generator``. The streams are not NumPy's.

Draws are fresh on every call of a jitted function. Under ``vmap`` they follow its ``randomness`` argument.
"""

from __future__ import annotations

import math
import operator
import os
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eager._core import ref
from eager._core.convert import as_tensor, convert, hold, operand
from eager._core.device import device_number, device_numbered
from eager._core.dispatch import is_followed, recorder
from eager._core.dtypes import float_info, is_bool, is_complex, is_exact
from eager._core.exports import publish
from eager._core.functions import fetch_and_add
from eager._core.host import concrete, peek
from eager._core.layout import as_dtype, as_shape, axis_index
from eager._core.memory import retain
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._core.views import reshape
from eager._kernels import random as kernels
from eager._kernels.pointwise import astype
from eager._kernels.transfer import on_device
from eager.api.coercion import at, checked
from eager.api.copying import copy_all
from eager.api.creation import ShapeLike, array, asarray, creator_for
from eager.linalg import cholesky
from eager.primitives.elementwise import add, cos, exp, log, log1p, multiply, sqrt
from eager.primitives.families import inexact_dtype
from eager.primitives.helpers import expit
from eager.primitives.sampling import below, for_each_example, note_first_draw
from eager.primitives.variates import as_gamma_quantile, variates

__all__ = [
    "Generator",
    "beta",
    "binomial",
    "chisquare",
    "choice",
    "default_rng",
    "dirichlet",
    "exponential",
    "gamma",
    "integers",
    "load_state_dict",
    "lognormal",
    "multivariate_normal",
    "normal",
    "permutation",
    "poisson",
    "random",
    "seed",
    "shuffle",
    "standard_exponential",
    "standard_gamma",
    "standard_normal",
    "standard_t",
    "state_dict",
    "uniform",
]

Size = ShapeLike | None

_INDEX, _BITS = np.dtype(np.int64), np.dtype(np.uint64)
_NEXT_DRAW = array([0, 1], _BITS, device="cpu")
ref.make_ancient(_NEXT_DRAW)


def _initial_state(seed: Any) -> NDArray[Any]:
    active = recorder()
    if seed is None and active is not None and active.tracing:
        raise TypeError("jit would freeze a seed taken from the system; seed the generator outside the function")
    sequence = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(_entropy(seed))
    return sequence.generate_state(2, np.uint64)


def _entropy(seed: Any, depth: int = 0) -> Any:
    """A seed as plain lists. NumPy follows nested ones until its stack overflows."""
    if depth > 64:
        raise ValueError("a seed is an integer or a sequence of integers, and this one is nested too deeply")
    if isinstance(seed, Tensor | np.ndarray):
        seed = seed.tolist()
    if isinstance(seed, Collection) and (depth or isinstance(seed, list | tuple)) and not isinstance(seed, str):
        return [_entropy(each, depth + 1) for each in seed]
    return seed


def _shape(operation: str, size: Size, *parameters: Any) -> tuple[int, ...]:
    shapes = [np.shape(parameter) for parameter in parameters]
    common = np.broadcast_shapes(*shapes) if any(shapes) else ()
    shape = common if size is None else as_shape(operation, size)
    if any(length < 0 for length in shape):
        raise ValueError(f"{operation}: size {size} has a negative length")
    if common and np.broadcast_shapes(shape, common) != shape:
        raise ValueError(f"{operation}: parameters of shape {common} do not fit size {shape}")
    return shape


def _place(device: str | None, *parameters: Any) -> int:
    """Where to draw: on the device named, or with the tensors among the parameters, or on the default one."""
    tensors = [each for each in parameters if isinstance(each, Tensor) and (each.ndim or each.device != "cpu")]
    return device_number(tensors[0].device if tensors and device is None else device)


def _float_dtype(operation: str, dtype: DTypeLike) -> np.dtype[Any]:
    found = as_dtype(dtype)
    if found not in (np.float32, np.float64):
        raise TypeError(f"{operation}: dtype must be float32 or float64, not {found}")
    return found


def _known(parameter: Any) -> Any:
    """A parameter's numbers for checking, or None if a transform hides them."""
    value = operand(parameter)
    return None if is_followed(value) else peek(concrete(value))


def _real(operation: str, name: str, parameter: Any) -> Value:
    value = operand(parameter)
    if is_complex(value.dtype):
        raise TypeError(f"{operation}: {name} must be real")
    return value


def _block(
    formula: Callable[..., Value], shape: tuple[int, ...], dtype: np.dtype[Any], box: Any, *keys: Value
) -> Value:
    """One block of a draw of ``shape``. It lies in the stream as runs, which end where an axis is cut."""
    lengths = [stop - start for start, stop in box]
    cut = max((axis for axis, length in enumerate(lengths) if length != shape[axis]), default=0)
    indices = np.ix_(*[np.arange(*part) for part in box[:cut]], [box[cut][0]])
    firsts = sum(index * math.prod(shape[axis + 1 :]) for axis, index in enumerate(indices))
    runs, lead = retain(operand(np.ravel(firsts).astype(_BITS))), keys[0].shape[:-1]
    params = ((math.prod(lengths[cut:]),), dtype)
    draws = [kernels.uniform_from(reshape(key, (*lead, 1, 2), None), runs, params=params) for key in keys]
    return reshape(formula(*draws), (*lead, *lengths), None)


def _stretched(draw: Value, factor: Value, offset: Value) -> Value:
    """``draw * factor + offset``, in the memory of ``draw``."""
    return add.primitive(multiply.primitive(draw, factor, donate=True), offset, donate=True)


class Generator:
    """A stream of random draws. Its whole state is a seed and a count of draws, held in a tensor."""

    def __init__(self, seed: Any = None) -> None:
        self._state = array(_initial_state(seed), device="cpu")

    def state_dict(self) -> dict[str, Tensor]:
        """A snapshot from which ``load_state_dict`` continues the stream."""
        return {"state": self._state.copy()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a state that ``state_dict`` gave."""
        if not isinstance(state, Mapping):
            raise TypeError(f"load_state_dict: expected a dict of tensors, not {type(state).__name__}")
        copy_all("load_state_dict", {"state": self._state}, state)

    def _key(self, where: int) -> Value:
        note_first_draw(self._state)
        return on_device(for_each_example(fetch_and_add(self._state, _NEXT_DRAW), self._state), where)

    def _draw(
        self, formula: Callable[..., Value], count: int, shape: tuple[int, ...], dtype: np.dtype[Any], where: int
    ) -> Value:
        """An elementwise ``formula`` of so many uniform draws."""
        keys = [self._key(where) for _ in range(count)]
        if (creator := creator_for(shape)) is None:
            return formula(*[kernels.uniform(key, params=(shape, dtype)) for key in keys])
        sharded: Value = creator.blockwise(partial(_block, formula, shape, dtype), shape, dtype, *keys)
        return sharded

    def _uniform(self, shape: tuple[int, ...], dtype: np.dtype[Any], where: int) -> Value:
        return self._draw(lambda u: u, 1, shape, dtype, where)

    def _normal(self, shape: tuple[int, ...], dtype: np.dtype[Any], where: int) -> Value:
        if not where and (drawn := kernels.standard(self._state, True, shape, dtype, None)) is not None:
            return operand(drawn)
        # Box and Muller's transform: it rejects nothing, so each element stays a function of its own index.
        return self._draw(lambda u, v: sqrt(-2 * log(1 - u)) * cos(2 * math.pi * v), 2, shape, dtype, where)

    def _below(self, shape: tuple[int, ...], span: Value, where: int) -> Value:
        high, low = (self._uniform(shape, _BITS, where) for _ in range(2))
        return below.primitive(high, low, span, donate=True)

    def _order(self, length: int, where: int) -> Tensor:
        return hold(kernels.permutation(self._key(where), params=((length,), _INDEX)))

    def random(self, size: Size = None, dtype: DTypeLike = np.float64, *, device: str | None = None) -> Tensor:
        """Floats uniform in [0, 1)."""
        if (drawn := kernels.standard(self._state, False, size, dtype, device)) is not None:
            return drawn
        return hold(self._uniform(_shape("random", size), _float_dtype("random", dtype), _place(device)), size is None)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: Size = None, *, device: str | None = None) -> Tensor:
        """Floats uniform between ``low`` and ``high``, differentiable in both."""
        if (drawn := kernels.stretched(self._state, False, low, high, size, device)) is not None:
            return drawn
        shape = _shape("uniform", size, low, high)
        start = astype(_real("uniform", "low", low), params=np.dtype(np.float64))
        span = _real("uniform", "high", high) - start
        bounds = _known(low), _known(high)
        if all(bound is not None for bound in bounds):
            with np.errstate(all="ignore"):
                if not np.isfinite(np.subtract(*bounds, dtype=float)).all():
                    raise OverflowError("uniform: the range from low to high must be finite")
            if (bounds[0] > bounds[1]).any():
                raise ValueError("uniform: high must not be below low")
        return hold(
            _stretched(self._uniform(shape, np.dtype(np.float64), _place(device, low, high)), span, start), size is None
        )

    def standard_normal(self, size: Size = None, dtype: DTypeLike = np.float64, *, device: str | None = None) -> Tensor:
        """Normal floats with mean 0 and standard deviation 1."""
        if (drawn := kernels.standard(self._state, True, size, dtype, device)) is not None:
            return drawn
        shape = _shape("standard_normal", size)
        return hold(self._normal(shape, _float_dtype("standard_normal", dtype), _place(device)), size is None)

    def normal(self, loc: Any = 0.0, scale: Any = 1.0, size: Size = None, *, device: str | None = None) -> Tensor:
        """Normal floats with mean ``loc`` and standard deviation ``scale``, differentiable in both."""
        if (drawn := kernels.stretched(self._state, True, loc, scale, size, device)) is not None:
            return drawn
        shape = _shape("normal", size, loc, scale)
        mean, deviation = _real("normal", "loc", loc), _real("normal", "scale", scale)
        if (known := _known(scale)) is not None and (known < 0).any():
            raise ValueError("normal: scale must not be negative")
        return hold(
            _stretched(self._normal(shape, np.dtype(np.float64), _place(device, loc, scale)), deviation, mean),
            size is None,
        )

    def _parameters(self, operation: str, size: Size, **given: Any) -> tuple[tuple[int, ...], list[Any]]:
        """The shape of a draw, and its parameters in float64."""
        found = []
        for name, each in given.items():
            x: Any = hold(astype(_real(operation, name, each), params=np.dtype(np.float64)))
            wrong, rule = (x <= 0, "be positive") if name in ("a", "b", "df") else (x < 0, "not be negative")
            found.append(checked(x, wrong, ValueError, f"{operation}: {name} must {rule}"))
        return _shape(operation, size, *found), found

    def _gamma(self, shape: tuple[int, ...], a: Any) -> Any:
        return as_gamma_quantile(variates("standard_gamma", shape, np.float64, self._key(0), a), a)

    def _log_gamma(self, shape: tuple[int, ...], a: Any) -> Any:
        """The logarithm of such a draw, which for a small ``a`` would underflow."""
        return log(self._gamma(shape, a + 1)) + log(1 - self.random(shape, device=a.device)) / a

    def standard_gamma(self, shape: Any, size: Size = None) -> Tensor:
        """Gamma floats of scale 1, differentiable in ``shape``."""
        return self.gamma(shape, 1.0, size)

    def gamma(self, shape: Any, scale: Any = 1.0, size: Size = None) -> Tensor:
        """Gamma floats, differentiable in both parameters."""
        lengths, (a, width) = self._parameters("gamma", size, shape=shape, scale=scale)
        return _finished(self._gamma(lengths, a) * width, size)

    def chisquare(self, df: Any, size: Size = None) -> Tensor:
        """Chi-squared floats, differentiable in ``df``."""
        shape, (n,) = self._parameters("chisquare", size, df=df)
        return _finished(2 * self._gamma(shape, n / 2), size)

    def beta(self, a: Any, b: Any, size: Size = None) -> Tensor:
        """Beta floats, differentiable in both parameters."""
        shape, (p, q) = self._parameters("beta", size, a=a, b=b)
        return _finished(expit(self._log_gamma(shape, p) - self._log_gamma(shape, q)), size)

    def dirichlet(self, alpha: Any, size: Size = None) -> Tensor:
        """Vectors of shares that add up to 1, along a last axis, differentiable in the vector ``alpha``."""
        _, (a,) = self._parameters("dirichlet", None, alpha=alpha)
        if a.ndim != 1 or not a.size:
            raise ValueError(f"dirichlet: alpha must be a vector with elements, not of shape {a.shape}")
        logarithms = self._log_gamma((*_shape("dirichlet", size), len(a)), a)
        weights = exp(logarithms - logarithms.max(-1, keepdims=True))
        return _finished(weights / weights.sum(-1, keepdims=True), ())

    def standard_t(self, df: Any, size: Size = None) -> Tensor:
        """Floats of Student's distribution, differentiable in ``df``."""
        shape, (n,) = self._parameters("standard_t", size, df=df)
        spread = exp((log(n / 2) - self._log_gamma(shape, n / 2)) / 2)
        return _finished(self.standard_normal(shape, device=n.device) * spread, size)

    def standard_exponential(self, size: Size = None) -> Tensor:
        """Exponential floats of mean 1."""
        return self.exponential(1.0, size)

    def exponential(self, scale: Any = 1.0, size: Size = None) -> Tensor:
        """Exponential floats, differentiable in their mean ``scale``."""
        shape, (mean,) = self._parameters("exponential", size, scale=scale)
        return _finished(-log1p(-self.random(shape, device=device_numbered(_place(None, scale)))) * mean, size)

    def lognormal(self, mean: Any = 0.0, sigma: Any = 1.0, size: Size = None) -> Tensor:
        """The exponentials of normal floats, differentiable in the parameters of those."""
        return _finished(exp(self.normal(mean, sigma, size)), size)

    def multivariate_normal(self, mean: Any, cov: Any, size: Size = None) -> Tensor:
        """Normal vectors along a last axis, differentiable in both parameters. ``cov`` may be semidefinite."""
        centre, spread = (hold(_real("multivariate_normal", "a parameter", x)).astype(np.float64) for x in (mean, cov))
        if centre.ndim != 1 or spread.shape != 2 * centre.shape:
            raise ValueError(
                f"multivariate_normal: shapes {centre.shape} and {spread.shape} are no vector and its matrix"
            )
        lopsided = abs(spread - spread.T) > 1e-6 * abs(spread).sum()
        spread = checked((spread + spread.T) / 2, lopsided, ValueError, "multivariate_normal: cov must be symmetric")
        # A few roundings' worth on the diagonal let a singular matrix be factored.
        eps = float(float_info(np.promote_types(inexact_dtype([operand(cov)]), np.float32)).eps)
        eye = array(np.eye(len(centre)), device=spread.device)
        factor = cholesky(spread + eye * (spread * (4 * len(centre) * eps) + 1e-300))
        return (
            centre
            + self.standard_normal((*_shape("multivariate_normal", size), len(centre)), device=spread.device) @ factor.T
        )

    def poisson(self, lam: Any = 1.0, size: Size = None) -> Tensor:
        """Poisson counts of mean ``lam``. They are integers, and have no derivative."""
        return _finished(variates("poisson", _shape("poisson", size, lam), _INDEX, self._key(0), lam), size)

    def binomial(self, n: Any, p: Any, size: Size = None) -> Tensor:
        """The counts of successes in ``n`` trials of probability ``p``. They have no derivative."""
        n = int(n) if isinstance(n, float) else n
        return _finished(variates("binomial", _shape("binomial", size, n, p), _INDEX, self._key(0), n, p), size)

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Size = None,
        dtype: DTypeLike = np.int64,
        endpoint: bool = False,
        *,
        device: str | None = None,
    ) -> Tensor:
        """Integers uniform from ``low`` up to ``high``, or from 0 up to a lone bound; with ``endpoint``, through it."""
        if high is None:
            low, high = 0, low
        if (drawn := kernels.integers(self._state, low, high, size, dtype, endpoint, device)) is not None:
            return drawn
        kind = as_dtype(dtype)
        if not is_exact(kind):
            raise TypeError(f"integers: dtype must be an integer type or bool, not {kind}")
        shape = _shape("integers", size, low, high)
        if type(high) is int and not endpoint:
            high, endpoint = high - 1, True
        _check_bounds(_integer_bound(low), _integer_bound(high), kind, endpoint)
        # Unsigned arithmetic wraps, which makes it right for every signed and unsigned range.
        first, last = (astype(operand(convert(bound, None, True)), params=_BITS) for bound in (low, high))
        offset = self._below(shape, last - first + 1 if endpoint else last - first, _place(device, low, high))
        return hold(astype(first + offset, params=kind), size is None)

    def permutation(self, x: Any, axis: int = 0, *, device: str | None = None) -> Tensor:
        """``arange(x)`` for an integer, or a copy of an array, in random order along ``axis``."""
        if np.ndim(x) == 0:
            axis_index("permutation", axis, 1)
            return self._order(max(operator.index(x), 0), _place(device))
        items = asarray(x, device=device)
        axis = axis_index("permutation", axis, items.ndim)
        return items[at(axis, self._order(items.shape[axis], _place(None, items)))]

    def shuffle(self, x: Any, axis: int = 0) -> None:
        """Put a tensor, an ndarray or a list in random order along ``axis``, in place."""
        if isinstance(x, list):
            axis_index("shuffle", axis, 1)
            x[:] = [x[i] for i in self._order(len(x), 0).tolist()]
        elif isinstance(x, (Tensor, np.ndarray)) and x.ndim:
            x[...] = self.permutation(as_tensor(x), axis)
        else:
            raise TypeError(f"shuffle: expected an array with at least one axis or a list, not {type(x).__name__}")

    def choice(
        self,
        a: Any,
        size: Size = None,
        replace: bool = True,
        p: Any = None,
        axis: int = 0,
        *,
        device: str | None = None,
    ) -> Tensor:
        """A sample from ``arange(a)`` or along ``axis`` of an array, with probabilities ``p`` or equal ones."""
        where = _place(device, a, p)
        population = None if np.ndim(a) == 0 else asarray(a, device=device_numbered(where))
        axis = axis_index("choice", axis, 1 if population is None else population.ndim)
        length = operator.index(a) if population is None else population.shape[axis]
        shape = _shape("choice", size)
        count = math.prod(shape)
        if length < 0 or (count and not length) or (count > length and not replace):
            raise ValueError(
                f"choice: cannot take {count} of {length} items{'' if replace else ' without replacement'}"
            )
        if p is not None:
            weights = _real("choice", "p", p)
            if weights.shape != (length,):
                raise ValueError(f"choice: p must have shape {(length,)}, not {weights.shape}")
            sampler = kernels.weighted if replace else kernels.weighted_once
            picked = hold(sampler(self._key(where), weights, params=(shape, _INDEX)))
        elif replace:
            picked = hold(astype(self._below(shape, operand(np.uint64(length)), where), params=_INDEX))
        else:
            picked = self._order(length, where)[:count].reshape(shape).copy()
        if population is None:
            return picked[()] if size is None else picked
        return population[at(axis, picked)]


def _finished(draw: Any, size: Size) -> Tensor:
    return hold(operand(draw), size is None)


def _integer_bound(bound: Any) -> Any:
    if type(bound) is int:
        return bound
    if not is_exact(operand(bound).dtype):
        raise TypeError("integers: low and high must be integers")
    return _known(bound)


def _check_bounds(low: Any, high: Any, dtype: np.dtype[Any], endpoint: bool) -> None:
    if low is None or high is None:
        return
    least, most = (0, 1) if is_bool(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    first, last = np.asarray(low).astype(object), np.asarray(high).astype(object) - (not endpoint)
    if np.any(first > last):
        raise ValueError("integers: the range from low to high is empty")
    if np.any(first < least) or np.any(last > most):
        raise ValueError(f"integers: the range from low to high does not fit {dtype}")


def default_rng(seed: Any = None) -> Generator:
    """A generator from an integer, a sequence of them, or None for the system's entropy. A generator is returned."""
    return seed if isinstance(seed, Generator) else Generator(seed)


_default = Generator(np.random.SeedSequence())
ref.make_ancient(_default._state)
_seeded = False
_agreed: np.random.SeedSequence | None = None  # the entropy that the ranks of an MPI job share


def seed(seed: Any = None) -> None:
    """Restart the generator behind this module's functions, so that it draws as ``default_rng(seed)`` would."""
    global _seeded
    if seed is None and _agreed is not None and not ((active := recorder()) and active.tracing):
        (seed,) = _agreed.spawn(1)
    _default._state[...], _seeded = _initial_state(seed), True


def agree_on_seed(agree: Callable[[Any], Any]) -> None:
    """Take the default generator's state, unless it has been seeded, and its later seeds from what ``agree`` picks."""
    global _agreed
    state, entropy = agree((_default._state.numpy(), np.random.SeedSequence().entropy))
    _agreed = np.random.SeedSequence(entropy)
    if not _seeded:
        _default._state[...] = state


def _forget_agreement() -> None:
    global _agreed
    _agreed = None


os.register_at_fork(after_in_child=_forget_agreement)


random = _default.random
uniform = _default.uniform
standard_normal = _default.standard_normal
normal = _default.normal
integers = _default.integers
permutation = _default.permutation
shuffle = _default.shuffle
choice = _default.choice
beta = _default.beta
binomial = _default.binomial
chisquare = _default.chisquare
dirichlet = _default.dirichlet
exponential = _default.exponential
gamma = _default.gamma
lognormal = _default.lognormal
multivariate_normal = _default.multivariate_normal
poisson = _default.poisson
standard_exponential = _default.standard_exponential
standard_gamma = _default.standard_gamma
standard_t = _default.standard_t
state_dict = _default.state_dict
load_state_dict = _default.load_state_dict

__dir__ = publish(globals())
