"""Functions of functions: choosing one by the types of its arguments, and mapping one over sequences."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

import eager

_TYPES: dict[str, Any] = {
    "Tensor": eager.Tensor,
    "Number": numbers.Number,
    "Bool": bool,
    "Int": int,
    "Float": float,
    "String": str,
    "Tuple": tuple,
    "List": list,
    "Dictionary": dict,
    "Slice": slice,
    "Ellipsis": type(...),
    "None": type(None),
    "Function": Callable,
    "TypeType": np.dtype,
    "Object": object,
    # Programs register rules for these beside the dense ones, and no argument here is one.
    **dict.fromkeys(["RowTensor", "SparseTensor", "COOTensor", "CSRTensor", "MapTensor"], ()),
}


class MultitypeFuncGraph:
    """A function that is one of those given to ``register``, by the types of its arguments."""

    def __init__(self, name: str, read_value: bool = False) -> None:
        self.name, self.read_value = name, read_value
        self.entries: list[tuple[tuple[str, ...], Callable[..., Any]]] = []

    def register(self, *type_names: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
        """A decorator that adds a function for arguments of these types, such as ``"Tensor"`` and ``"Number"``."""
        for each in type_names:
            if each not in _TYPES:
                raise ValueError(f"{self.name}: there is no type {each!r}; choose from {list(_TYPES)}")

        def add(fn: Callable[..., Any]) -> Callable[..., Any]:
            self.entries.append((type_names, fn))
            return fn

        return add

    def __call__(self, *args: Any) -> Any:
        if self.read_value:
            args = tuple(each.value() if hasattr(each, "set_data") else each for each in args)
        for names, fn in self.entries:
            if len(names) == len(args) and all(isinstance(x, _TYPES[n]) for n, x in zip(names, args, strict=True)):
                return fn(*args)
        raise ValueError(f"{self.name}: no function is registered for {[type(each).__name__ for each in args]}")


class Map:
    """Applies a function to the corresponding elements of sequences. It is ``ops``, or else the first argument."""

    _nests = False

    def __init__(self, ops: Callable[..., Any] | None = None, reverse: bool = False) -> None:
        self.ops, self.reverse = ops, reverse

    def __call__(self, *args: Any) -> Any:
        return self._over(args[0], args[1:]) if self.ops is None else self._over(self.ops, args)

    def _over(self, fn: Callable[..., Any], args: Any) -> Any:
        if not isinstance(args[0], (tuple, list)):
            return fn(*args)
        if any(not isinstance(each, (tuple, list)) or len(each) != len(args[0]) for each in args):
            raise ValueError(f"{type(self).__name__}: every argument must be a sequence of {len(args[0])}")
        step = -1 if self.reverse else 1
        rows = list(zip(*args, strict=True))[::step]
        found = [self._over(fn, row) if self._nests else fn(*row) for row in rows][::step]
        return found if isinstance(args[0], list) else tuple(found)


class HyperMap(Map):
    """A ``Map`` that goes into nested sequences too."""

    _nests = True


NAMES: dict[str, Any] = {each.__name__: each for each in (MultitypeFuncGraph, Map, HyperMap)}
