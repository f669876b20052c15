"""How ``eager.numpy`` mirrors NumPy's names.

NumPy's protocols miss two things: a tensor inside a list, and a new array that a tracked value will be written into.
So a function that we implement looks inside lists, and within a transform gives a tensor in place of a new ndarray.
"""

import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from eager._core import cell
from eager._core.convert import create
from eager._core.dispatch import in_transform, recorder, thread_state
from eager._core.tensor import Tensor
from eager._core.trees import leaves, tree_map
from eager.numpy._ufunc_rows import UFUNCS
from eager.numpy._ufuncs import ORDINARY

_MIRRORED = ("linalg", "fft")
_NO_TENSORS = ORDINARY - {Tensor} | {str, type(None)}
_FILLS = set("empty empty_like full full_like ones ones_like zeros zeros_like".split())
_CONSTRUCTORS = set("arange array asanyarray asarray ascontiguousarray asfortranarray copy eye identity".split())
# The function that these are given may bring in tracked values of its own.
_CALLERS = {"apply_along_axis", "apply_over_axes", "piecewise"}
# These take only sizes, so NumPy does all of their work.
_SOURCES = set("bartlett blackman fftfreq fromfunction hamming hanning kaiser rfftfreq tri".split())


def holds_tensor(items: Iterable[Any]) -> bool:
    """Whether there is a tensor among the items, or in lists and tuples among them."""
    for item in items:
        if isinstance(item, Tensor):
            return True
        if isinstance(item, (list, tuple)) and not _NO_TENSORS.issuperset(map(type, item)) and holds_tensor(item):
            return True
    return False


def _memory_of(array: Any) -> Any:
    while isinstance(array, np.ndarray) and array.base is not None:
        array = array.base
    return array


def adopted(found: Any, arguments: Any = (), kinds: str = "fc") -> Any:
    """A result of NumPy's, with a tensor for each new ndarray whose dtype is of these kinds. A view stays one."""
    if type(found) is not np.ndarray:
        return tree_map(lambda x: adopted(x, arguments, kinds), found) if isinstance(found, (tuple, list)) else found
    dtype, memory = found.dtype, _memory_of(found)
    if dtype.kind not in kinds or dtype.char in "gG" or not dtype.isnative or not found.flags.writeable:
        return found
    if not isinstance(memory, np.ndarray) or any(_memory_of(each) is memory for each in arguments):
        return found
    if found.flags.f_contiguous and not found.flags.c_contiguous:
        return adopted(found.T, (), kinds).T
    return cell.standing_for_ndarray(create(found, None, True, "cpu"))


def constructed_kinds() -> str:
    """The kinds of dtype for which a constructor gives a tensor here."""
    # Under jit a tensor's contents are unknown, and indices or masks made from constants must stay known.
    active = recorder()
    return "fc" if active is not None and active.tracing else "biufc"


def _function(function: Any, route: Callable[..., Any] | None, module: str) -> Callable[..., Any]:
    name = function.__name__
    kinds = "biufc" if name in _FILLS else None if name in _CONSTRUCTORS else "fc"
    leaves_unset = name in ("empty", "empty_like")

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        ours = holds_tensor(args) or (kwargs and holds_tensor(kwargs.values())) or (name in _CALLERS and in_transform())
        if ours and route is not None:
            found = route(args, kwargs)
            if type(found) is Tensor:
                return found
        else:
            found = function(*args, **kwargs)
            if leaves_unset and thread_state().inspector and found.dtype.kind in "fc":
                found.fill(0)  # a NaN left in the memory would stop debug_nans
        return adopted(found, (*args, *kwargs.values()), kinds or constructed_kinds()) if in_transform() else found

    call.__module__, call.__doc__ = f"eager.{module}", f"``{module}.{name}``, for tensors and lists of them too."
    return call


def _stacked(x: Any) -> Any:
    return create(x, None, None, None) if isinstance(x, (list, tuple)) and holds_tensor(x) else x


def _run(function: Callable[..., Any], args: Any, kwargs: dict[str, Any], operands: int) -> Any:
    found = function(*map(_stacked, args[:operands]), *args[operands:], **kwargs)
    if type(found) is Tensor or not in_transform():
        return found
    return adopted(found, (*args, *leaves(kwargs.get("out"))))


class Ufunc:
    """One of NumPy's ufuncs, for lists of tensors too."""

    def __init__(self, ufunc: np.ufunc) -> None:
        self._ufunc, self._count, self._row = ufunc, ufunc.nin, UFUNCS[ufunc]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not kwargs and len(args) == self._count:
            first, last = type(args[0]), type(args[-1])
            if first in ORDINARY and last in ORDINARY:
                if first is not Tensor and last is not Tensor:
                    return adopted(self._ufunc(*args)) if in_transform() else self._ufunc(*args)
                if self._ufunc is not np.spacing:  # whose row leaves one dtype to NumPy
                    return self._row(*args)
        return _run(self._ufunc, args, kwargs, self._count)

    def reduce(self, *args: Any, **kwargs: Any) -> Any:
        return _run(self._ufunc.reduce, args, kwargs, 1)

    def accumulate(self, *args: Any, **kwargs: Any) -> Any:
        return _run(self._ufunc.accumulate, args, kwargs, 1)

    def reduceat(self, *args: Any, **kwargs: Any) -> Any:
        return _run(self._ufunc.reduceat, args, kwargs, 1)

    def outer(self, *args: Any, **kwargs: Any) -> Any:
        return _run(self._ufunc.outer, args, kwargs, 2)

    def at(self, a: Any, indices: Any, /, *operands: Any) -> None:
        self._ufunc.at(a, indices, *map(_stacked, operands))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ufunc

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_ufunc"), name)

    def __eq__(self, other: object) -> bool:
        return self is other or self._ufunc is other

    def __hash__(self) -> int:
        return hash(self._ufunc)

    def __repr__(self) -> str:
        return repr(self._ufunc)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _ufunc_named, (self._ufunc.__name__,)


def _ufunc_named(name: str) -> Any:
    return getattr(sys.modules["eager.numpy"], name)


@functools.cache  # so that two names for one function stay one object
def _callable(theirs: Any, module: str) -> Any:
    from eager.numpy._dispatch import ROUTES

    if isinstance(theirs, np.ufunc):
        return Ufunc(theirs) if theirs in UFUNCS else theirs
    route = ROUTES[theirs]
    if route.ours is not None:
        return _function(theirs, route, module)
    return _function(theirs, None, module) if theirs.__name__ in _SOURCES else theirs


def mirror(module: str, names: dict[str, Any]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """``__getattr__`` and ``__dir__`` for the module of ours, with these globals, that mirrors one of NumPy's."""
    source = importlib.import_module(module)

    def lookup(name: str) -> Any:
        if name[0] == "_" and name not in ("__all__", "_NoValue", *source.__all__):
            raise AttributeError(f"module 'eager.{module}' has no attribute {name!r}")
        if source is np and name in _MIRRORED:
            return importlib.import_module(f"eager.numpy.{name}")
        found = getattr(source, name)
        if source is np and name in ("c_", "fromiter", "isscalar", "r_", "vectorize"):
            found = getattr(importlib.import_module("eager.numpy._builders"), name)
        elif callable(found) and hasattr(found, "__name__") and not isinstance(found, type):
            found = _callable(found, module)
        return names.setdefault(name, found)

    return lookup, lambda: [name for name in dir(source) if name[0] != "_"]


class _Submodules:
    """Makes ``import eager.numpy.random``, and any other submodule but ours, import NumPy's."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("eager.numpy.") or name[12] == "_" or name.split(".")[2] in _MIRRORED:
            return None
        theirs = importlib.util.find_spec(name.removeprefix("eager."))
        return theirs and ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(module.__name__.removeprefix("eager."))


sys.meta_path.insert(0, _Submodules())
