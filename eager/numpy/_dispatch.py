"""``__array_function__``: from a call of one of NumPy's functions to its row of the table, or back to NumPy."""

import importlib
import inspect
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.calls import ORDINARY, Router, function_protocol, peeked
from eager._core.results import holds_tensor
from eager._core.tensor import Tensor
from eager._core.trees import tree_map
from eager.api.fallback import in_numpy
from eager.numpy._registry import IMPLEMENTATIONS, Unsupported
from eager.numpy._ufuncs import deliver

_Parameter = inspect.Parameter
_BY_NAME = (_Parameter.POSITIONAL_OR_KEYWORD, _Parameter.KEYWORD_ONLY)
_NO_VALUE = np._NoValue
_ONE_ELEMENT = bytes(16)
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
_TAKE_INTEGERS = _named("size tril_indices_from triu_indices_from")  # whose values count, unlike the array's
_READ_VALUES = {np.linalg.matrix_rank} | _named(
    "all allclose any argmax argmin argpartition argsort argwhere array2string array_equal array_equiv array_repr "
    "array_str count_nonzero digitize flatnonzero isclose iscomplex isin isneginf isposinf isreal lexsort "
    "min_scalar_type nanargmax nanargmin nonzero searchsorted"
)
READERS = _READ_SHAPES | _READ_VALUES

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


class Route(Router):
    """How the calls of one of NumPy's functions reach ours."""

    def __init__(self, function: Any, ours: Callable[..., Any] | None) -> None:
        self.function, self.ours = function, ours
        self.name = f"{getattr(function, '__module__', None) or 'numpy'}.{function.__name__}".replace("numpy", "np", 1)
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

    def reason_to_leave(self, error: Exception) -> str | None:
        if isinstance(error, Unsupported):
            return f" ({error})"
        if isinstance(error, TypeError) and str(error).startswith(_NOT_NUMBERS):
            return f" ({str(error).partition(';')[0]})"
        return None

    def _is_default(self, key: str, value: Any) -> bool:
        default = self.defaults.get(key, _Parameter.empty)
        default = _IMPLIED.get(key, default) if default is _NO_VALUE else default
        return value is default or (type(value) in (str, int, float, tuple) and value == default)

    def adapted(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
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
        found = self.ours(*leading, **given)
        return found if out is None else deliver(self.name, found, out)

    def in_numpy(self, reason: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        function, out = self.function, kwargs.get("out")
        if function in (np.shares_memory, np.may_share_memory) and _are_apart(*args[:2]):
            return False
        if function in _TAKE_INTEGERS and len(args) + len(kwargs) > 1:
            args = (*args[:1], *tree_map(_integer, args[1:]))
            kwargs = kwargs | {key: tree_map(_integer, kwargs[key]) for key in kwargs.keys() & {"axis", "k"}}
        if not kwargs and function in _READ_VALUES and (arrays := peeked(args)):
            return function(*arrays)
        if not kwargs and function in _READ_SHAPES and ORDINARY.issuperset(map(type, args)):
            return function(*(peeked(args) or map(_outline, args)))
        if function in _READ_SHAPES:
            args, kwargs = tree_map(_outline, (args, kwargs))
        elif function in _READ_VALUES:
            args, kwargs = tree_map(_untracked, (args, kwargs))
        if not holds_tensor((args, kwargs)):
            function = getattr(function, "_implementation", function)  # a tensor may be in some other container
        found = in_numpy(self.name + reason, function, args, kwargs)
        return out if isinstance(out, Tensor) else found


def _integer(x: Any) -> Any:
    return x.__index__() if isinstance(x, Tensor) else x


def _outline(x: Any) -> Any:
    return np.ndarray(x.shape, x.dtype, _ONE_ELEMENT, 0, (0,) * x.ndim) if isinstance(x, Tensor) else x


def _are_apart(*arrays: Any) -> bool:
    """Whether one of two arrays is a tensor that NumPy cannot reach, and the other is no view of it."""
    owners = [traits.owner(x) if isinstance(x, Tensor) else x for x in arrays]
    return owners[0] is not owners[1] and any(
        isinstance(x, Tensor) and not traits.is_on_shared_memory(x) for x in owners
    )


def _untracked(x: Any) -> Any:
    return x.numpy() if isinstance(x, Tensor) and traits.is_tracked(x) else x


_ROUTES: dict[Any, Route] = {}


def route_for(function: Any) -> Route:
    """The route of one of NumPy's functions, made at its first use."""
    return _ROUTES.get(function) or _ROUTES.setdefault(function, Route(function, implementation(function)))


array_function = function_protocol(_ROUTES, route_for)
