"""``__array_function__``: from a call of one of NumPy's functions to its row of the table, or back to NumPy."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from eager._core import cell
from eager._core.tensor import Tensor
from eager._core.trees import leaves, tree_map
from eager.api.fallback import in_numpy
from eager.numpy._registry import IMPLEMENTATIONS, Unsupported
from eager.numpy._ufuncs import deliver

_Parameter = inspect.Parameter
_BY_NAME = (_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY)
_NO_VALUE = np._NoValue
# What NumPy's "no value" default stands for, where that can be spelled.
_IMPLIED = {"keepdims": False, "where": True}
# How the refusal of strings, dates and objects begins. NumPy can mix those with the numbers of a plain tensor.
_NOT_NUMBERS = ("cannot make a tensor of", "a tensor cannot hold dtype")


def _named(names: str) -> set[Any]:
    return {getattr(np, name) for name in names.split()}


# Their results are booleans, integers, dtypes or text, so they have no gradient to drop.
_READ_SHAPES = _named(
    "can_cast common_type diag_indices_from einsum_path iscomplexobj isrealobj ndim result_type shape size "
    "tril_indices_from triu_indices_from"
)
_READ_VALUES = {np.linalg.matrix_rank} | _named(
    "all allclose any argmax argmin argpartition argsort argwhere array2string array_equal array_equiv array_repr "
    "array_str count_nonzero digitize flatnonzero isclose iscomplex isin isneginf isposinf isreal lexsort "
    "min_scalar_type nanargmax nanargmin nonzero searchsorted"
)

# The modules of the table, by the module of NumPy's whose functions they implement.
_TABLES = {
    "numpy.linalg": ["linalg"],
    "numpy.fft": ["fft"],
    "numpy": (
        "calculus constructors creation einsum joining matrices padding pointwise polynomials products reductions "
        "selection shapes sorting statistics"
    ).split(),
}


def implementation(function: Any) -> Callable[..., Any] | None:
    """Our version of one of NumPy's functions, if there is one."""
    if function not in IMPLEMENTATIONS:
        home = ".".join(str(getattr(function, "__module__", "")).split(".")[:2])
        for name in _TABLES.get(home, _TABLES["numpy"]):
            importlib.import_module(f"eager.numpy._{name}")
    return IMPLEMENTATIONS.get(function)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # a C function of an older NumPy
        return []


def _positional(parameters: list[inspect.Parameter]) -> list[str]:
    return [each.name for each in parameters if each.kind <= _Parameter.POSITIONAL_OR_KEYWORD]


class Route:
    """How the calls of one of NumPy's functions reach ours."""

    def __init__(self, function: Any, ours: Callable[..., Any] | None) -> None:
        self.function, self.ours = function, ours
        self.name = f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}".replace("numpy", "np", 1)
        # A call with at most `count` arguments and only these keywords passes as it is.
        self.count, self.keywords = -1, frozenset[str]()
        if ours is None:
            return
        mine, theirs = _parameters(ours), _parameters(function)
        self.names = _positional(theirs) or [*_positional(mine), "out"]
        self.defaults = {each.name: each.default for each in theirs} or {"out": None}
        self.keywords = frozenset(each.name for each in mine if each.kind in _BY_NAME)
        self.takes_any = any(each.kind == _Parameter.VAR_KEYWORD for each in mine)
        self.count = 0
        for our_name, name in zip(_positional(mine), self.names, strict=False):
            if our_name != name and (name == "out" or our_name in self.defaults):
                break
            self.count += 1
        if any(each.kind == _Parameter.VAR_POSITIONAL for each in mine):
            self.count = sys.maxsize

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.ours is None:
            return self._in_numpy("", args, kwargs)
        try:
            if len(args) <= self.count and (not kwargs or self._passes(kwargs)):
                return self.ours(*args, **kwargs)
            return self._adapted(self.ours, args, kwargs)
        except Unsupported as error:
            reason = f" ({error})"
        except TypeError as error:
            if not str(error).startswith(_NOT_NUMBERS):
                raise
            reason = f" ({str(error).partition(';')[0]})"
        return self._in_numpy(reason, args, kwargs)

    def _passes(self, kwargs: dict[str, Any]) -> bool:
        return self.keywords.issuperset(kwargs) and id(_NO_VALUE) not in map(id, kwargs.values())

    def _is_default(self, key: str, value: Any) -> bool:
        default = self.defaults.get(key, _Parameter.empty)
        default = _IMPLIED.get(key, default) if default is _NO_VALUE else default
        return value is default or (type(value) in (str, int, float, tuple) and value == default)

    def _adapted(self, ours: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        extra = dict(zip(self.names[self.count :], args[self.count :], strict=False))
        if len(extra) < len(args) - self.count or not extra.keys().isdisjoint(kwargs):
            raise TypeError(f"{self.name}: too many arguments, or one given twice")
        given = {key: value for key, value in (extra | kwargs).items() if value is not _NO_VALUE}
        out = None if "out" in self.keywords else given.pop("out", None)
        leading = list(args[: self.count])
        while len(leading) < min(self.count, len(self.names)) and self.names[len(leading)] in given:
            leading.append(given.pop(self.names[len(leading)]))
        for key in [] if self.takes_any else [key for key in given if key not in self.keywords]:
            if not self._is_default(key, given.pop(key)):
                raise Unsupported(f"its argument {key}= is not supported")
        found = ours(*leading, **given)
        return found if out is None else deliver(self.name, found, out)

    def _in_numpy(self, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, out = self.function, kwargs.get("out")
        if function in (np.shares_memory, np.may_share_memory) and _are_apart(*args[:2]):
            return False
        if function in _READ_SHAPES:
            args, kwargs = tree_map(_outline, (args, kwargs))
        elif function in _READ_VALUES:
            args, kwargs = tree_map(_untracked, (args, kwargs))
        if not any(isinstance(leaf, Tensor) for leaf in leaves((args, kwargs))):
            function = getattr(function, "_implementation", function)  # a tensor may be in some other container
        found = in_numpy(self.name + reason, function, args, kwargs)
        return out if isinstance(out, Tensor) else found


def _outline(x: Any) -> Any:
    return np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, Tensor) else x


def _are_apart(*arrays: Any) -> bool:
    """Whether one of two arrays is a tensor that NumPy cannot reach, and the other is no view of it."""
    owners = [cell.owner(x) if isinstance(x, Tensor) else x for x in arrays]
    return owners[0] is not owners[1] and any(isinstance(x, Tensor) and not cell.is_on_shared_memory(x) for x in owners)


def _untracked(x: Any) -> Any:
    return x.numpy() if isinstance(x, Tensor) and cell.is_tracked(x) else x


class _Routes(dict[Any, Route]):
    def __missing__(self, function: Any) -> Route:
        return self.setdefault(function, Route(function, implementation(function)))


ROUTES = _Routes()


def array_function(self: Tensor, function: Any, types: Iterable[type], args: Any, kwargs: dict[str, Any]) -> Any:
    for kind in types:
        if kind is not Tensor and not issubclass(kind, (Tensor, np.ndarray)):
            return NotImplemented
    return ROUTES[function](args, kwargs)
