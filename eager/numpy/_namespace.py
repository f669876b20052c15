"""How ``eager.numpy`` mirrors NumPy's names.

NumPy's protocols miss two things: a tensor inside a list, and a new array that a tracked value will be written into.
So a function that we implement looks inside lists, and within a transform gives a tensor in place of a new ndarray.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from eager._core.calls import MirroredUfunc, Router, adopted, holds_tensor, mirrored
from eager._core.convert import create
from eager._core.dispatch import in_transform
from eager._core.mirrors import forward_imports
from eager._core.tensor import Tensor
from eager._core.trees import leaves
from eager.numpy._ufunc_rows import UFUNCS

MIRRORED = ("linalg", "fft", "random")
_CONSTRUCTORS = set("arange array asanyarray asarray ascontiguousarray asfortranarray copy eye identity".split())
_CONSTRUCTORS |= set("empty empty_like full full_like ones ones_like zeros zeros_like".split())
# The function that these are given may bring in tracked values of its own.
_CALLERS = {"apply_along_axis", "apply_over_axes", "piecewise"}
# These take only sizes, so NumPy does all of their work.
_SOURCES = set("bartlett blackman fftfreq fromfunction hamming hanning kaiser rfftfreq tri".split())


def _function(function: Any, route: Router | None, module: str) -> Callable[..., Any]:
    name = function.__name__
    kinds = "biufc" if name in _CONSTRUCTORS else "fc"
    call = functools.wraps(function)(mirrored(function, route, kinds, name in _CALLERS, name.startswith("empty")))
    call.__module__, call.__doc__ = f"eager.{module}", f"``{module}.{name}``, for tensors and lists of them too."
    return call


def _stacked(x: Any) -> Any:
    return create(x, None, None, None) if isinstance(x, (list, tuple)) and holds_tensor(x) else x


def _run(function: Callable[..., Any], args: Any, kwargs: dict[str, Any], operands: int) -> Any:
    found = function(*map(_stacked, args[:operands]), *args[operands:], **kwargs)
    if type(found) is Tensor or not in_transform():
        return found
    return adopted(found, (*args, *leaves(kwargs.get("out"))))


class Ufunc(MirroredUfunc):
    """One of NumPy's ufuncs, for lists of tensors too."""

    def _general(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _run(self._ufunc, args, kwargs, self._ufunc.nin)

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
    from eager.numpy._dispatch import READERS, route_for

    if isinstance(theirs, np.ufunc):
        # The row of `spacing` leaves one dtype to NumPy, which only the protocol can do.
        return Ufunc(theirs, None if theirs is np.spacing else UFUNCS[theirs]) if theirs in UFUNCS else theirs
    route = route_for(theirs)
    if route.ours is not None or theirs in READERS:
        return _function(theirs, route, module)
    return _function(theirs, None, module) if theirs.__name__ in _SOURCES else theirs


def mirror(module: str, names: dict[str, Any]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """``__getattr__`` and ``__dir__`` for the module of ours, with these globals, that mirrors one of NumPy's."""
    source = importlib.import_module(module)

    def lookup(name: str) -> Any:
        if name[0] == "_" and name not in ("__all__", "_NoValue", *source.__all__):
            raise AttributeError(f"module 'eager.{module}' has no attribute {name!r}")
        found = getattr(source, name)
        if source is np and name in ("c_", "fromiter", "isscalar", "r_", "vectorize"):
            from eager.numpy import _builders

            found = getattr(_builders, name)
        elif callable(found) and hasattr(found, "__name__") and not isinstance(found, type):
            found = _callable(found, module)
        return names.setdefault(name, found)

    return lookup, lambda: [name for name in dir(source) if name[0] != "_"]


def _submodule(name: str) -> ModuleType:
    if name.startswith("numpy.polynomial"):
        from eager.numpy._series import mirror_of

        return mirror_of(name)
    return importlib.import_module(name)


forward_imports("numpy", _submodule, MIRRORED)
