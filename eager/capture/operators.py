"""Operators and attributes, where they may run the user's own methods or meet Python numbers that are hidden."""

import operator
import sys
from collections.abc import Callable
from functools import cached_property, partial
from types import ModuleType
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.convert import operand
from eager._core.dispatch import thread_state
from eager._core.dtypes import category_of, is_complex, is_float
from eager._core.frames import users_line
from eager._core.hidden import Limit, PathLimit, is_of_data
from eager._core.tensor import Tensor
from eager.capture.branches import as_bool, both, chosen, either, load, opposite, picked, test
from eager.capture.effects import made, mutating, owner, shown
from eager.capture.functions import converted_function, is_users, special
from eager.capture.items import item, iterated, set_item
from eager.capture.merging import LARGEST_SINGLE, Either
from eager.capture.ragged import Ragged, Slice, plain
from eager.primitives.elementwise import isfinite
from eager.primitives.integers import LARGEST_HIDDEN, forbid
from eager.transforms.calling.state import Unwinding, current, state
from eager.transforms.control.regions import is_hidden

_NAMES = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv", "Mod": "mod", "Pow": "pow",
    "MatMult": "matmul", "LShift": "lshift", "RShift": "rshift", "BitAnd": "and", "BitOr": "or", "BitXor": "xor",
    "USub": "neg", "UAdd": "pos", "Invert": "invert",
    "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge", "Eq": "eq", "NotEq": "ne",
}  # fmt: skip
_OPERATORS = {kind: getattr(operator, f"__{name}__") for kind, name in _NAMES.items()}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}
_COMPARISONS, _FALLIBLE = ("Lt", "LtE", "Gt", "GtE", "Eq", "NotEq"), ("Div", "FloorDiv", "Mod", "Pow")
_NUMBERS = (bool, int, float)
_ARITHMETIC = frozenset((*_NUMBERS, complex, Tensor, Ragged, Slice, np.float64, np.int64))


def is_number(x: Any) -> bool:
    """Whether it is a Python number, or stands for one."""
    return type(x) in _NUMBERS or (type(x) is Tensor and bool(traits.spec_of(x).weak))


def _on_numbers(kind: str, a: Any, b: Any) -> Any:
    """Python's floats raise, or turn complex, where NumPy's give inf or NaN."""
    current().captured = True
    if kind != "Pow":
        if not is_hidden(b) and b == 0:
            raise ZeroDivisionError("division by zero")
        if is_hidden(b) and b.dtype != np.int64:
            forbid(operand(b == 0), ZeroDivisionError, "float division by zero")
        return _OPERATORS[kind](a, b)
    found = a**b
    if is_float(found.dtype):
        is_lost = ~isfinite(found) & isfinite(a) & isfinite(b)
        forbid(operand(is_lost), PathLimit, "a power of hidden Python numbers is complex, or too large")
    return found


def as_seen(x: Any) -> Any:
    """The Python number that a tensor stands for, if that is no longer hidden."""
    is_plain = type(x) is Tensor and is_number(x) and not traits.is_tracked(x) and not is_hidden(x)
    return x.item() if is_plain else x


def _on_doubtful(kind: str, *operands: Any) -> Any:
    """Each operand may be a Python number, which would add as an int and not wrap. On other paths it is NumPy's."""
    message = f"{users_line()}: a variable is a Python number for some data only"
    if kind in ("Add", "Sub", "Invert", "USub") and all(
        getattr(x, "dtype", type(x)) == np.dtype(bool) for x in operands
    ):
        raise PathLimit(f"{message}, and a NumPy bool for others; write bool(x) or int(x) where it is set")
    found = _OPERATORS[kind](*operands)
    for x in operands if found.dtype == np.float32 and kind != "USub" else ():
        if id(x) in current().doubtful:
            forbid(operand((abs(x) >= LARGEST_SINGLE) & isfinite(x)), PathLimit, f"{message}, too large for float32")
    if category_of(found.dtype) not in "bi" or kind in _COMPARISONS:
        return found
    if kind in ("Mult", "Pow", "LShift") + ("Add", "Sub") * (found.dtype == np.int32):
        a, b = (x * 1.0 for x in operands)
        estimate = a * 2.0**b if kind == "LShift" else _OPERATORS[kind](a, b)
        limit = 2**31 if found.dtype == np.int32 else LARGEST_HIDDEN
        forbid(operand(abs(estimate) >= float(limit)), PathLimit, f"{message}, and leaves {found.dtype}")
    current().doubtful[id(found)] = found
    return found


def _is_doubtful(*operands: Any) -> bool:
    doubtful = current().doubtful
    return any(id(x) in doubtful for x in operands) and all(id(x) in doubtful or is_number(x) for x in operands)


def _is_real_scalar(x: Any) -> bool:
    return type(x) in _NUMBERS or (type(x) is Tensor and x.ndim == 0 and not is_complex(x.dtype))


def _in_order(kind: str, a: tuple[Any, ...], b: tuple[Any, ...]) -> Any:
    """Tuples compare by their first items that differ."""
    found: Any = _OPERATORS[kind](len(a), len(b))
    for x, y in reversed(list(zip(a, b, strict=False))):
        if x is not y:
            found = picked(test(x == y), found, test(_OPERATORS[kind](x, y)))
    return as_bool(found)


def binary(kind: str, a: Any, b: Any) -> Any:
    if type(a) in _ARITHMETIC and type(b) in _ARITHMETIC:
        if (taken := state.taken) is not None and (taken.needed or state.region is not None):
            a, b = (as_seen(a), as_seen(b)) if taken.gave_way else (a, b)
            if kind in _FALLIBLE and is_number(a) and is_number(b) and (is_hidden(a) or is_hidden(b)):
                return _on_numbers(kind, a, b)
            if taken.doubtful and _is_doubtful(a, b):
                return _on_doubtful(kind, a, b)
        return _OPERATORS[kind](a, b)
    if type(a) is type(b) is tuple and kind in _COMPARISONS and all(map(_is_real_scalar, a + b)):
        return _in_order(kind, a, b)
    name = _NAMES[kind]
    mirrored = f"__{_MIRRORED.get(name, 'r' + name)}__"
    left, right = special(a, f"__{name}__"), special(b, mirrored)
    if (left or right) and not (right and type(a) is not type(b) and isinstance(b, type(a))):
        first = left or getattr(a, f"__{name}__", None)
        if first and (found := first(b)) is not NotImplemented:
            return found
        if right and (found := right(a)) is not NotImplemented:
            return found
    elif left or right:
        mutating(b, f"calls {type(b).__name__}.{mirrored}")
    found = _OPERATORS[kind](a, shown(b) if isinstance(a, str) else b)
    return made(found) if type(found) in (list, dict, set, np.ndarray) and found is not a and found is not b else found


def unary(kind: str, x: Any) -> Any:
    method = None if type(x) in _ARITHMETIC else special(x, f"__{_NAMES[kind]}__")
    if kind == "Invert" and type(x) is Tensor and x.dtype == bool and is_number(x) and current().needed:
        return ~(x + 0)
    if type(x) is Tensor and _is_doubtful(x):
        return _on_doubtful(kind, x)
    return method() if method else _OPERATORS[kind](x)


def _contains(container: Any, x: Any) -> Any:
    current().needed |= isinstance(x, Tensor) or isinstance(container, Tensor)
    if type(container) in (tuple, list, set, frozenset) and is_hidden(x) and x.ndim == 0:
        found: Any = False
        for each in container:
            found = either(found, lambda each=each: test(x == each))  # type: ignore[misc]
        return found
    if isinstance(container, Tensor) and (is_hidden(container) or is_hidden(x)):
        return test((container == x).any())
    return test(method(x)) if (method := special(container, "__contains__")) else x in iterated(container)


def _compare(kind: str, a: Any, b: Any) -> Any:
    if kind in ("In", "NotIn"):
        return as_bool(_contains(b, a) if kind == "In" else opposite(_contains(b, a)))
    if kind not in ("Is", "IsNot"):
        return binary(kind, a, b)
    if state.region is not None or current().captured or current().rolled:
        for x, other in ((a, b), (b, a)):
            if type(other) is bool and is_number(x) and is_hidden(x) and x.dtype == bool:
                return x == (other == (kind == "Is"))
        are_arrays = all(isinstance(x, Tensor) and not traits.is_scalar(x) for x in (a, b))
        if a is not b and are_arrays and (a.shape, a.dtype) == (b.shape, b.dtype):
            raise PathLimit("after a branch or a loop on data, `is` cannot tell whether two arrays are one")
    return (a is b) == (kind == "Is")


def compared(kinds: tuple[str, ...], a: Any, b: Any, *later: Callable[[], Any]) -> Any:
    found = _compare(kinds[0], a, b)
    return both(found, lambda: compared(kinds[1:], b, later[0](), *later[1:])) if later else found


def is_none(x: Any, wanted: bool) -> Any:
    found = test(x.is_none()) if type(x) is Either and is_hidden(x.tag) else load(x) is None
    return as_bool(found if wanted else opposite(found))


def augmented(kind: str, x: Any, other: Any) -> Any:
    """What ``x op= other`` binds to ``x``."""
    name = f"__i{_NAMES[kind]}__"
    if isinstance(x, Tensor) and not traits.is_scalar(x):
        if (entry := current().mixed.get(id(x))) is not None:
            number = lambda: binary(kind, x[()], other)  # noqa: E731
            return chosen(test(entry[1]), lambda: getattr(operator, name)(x, other), number)
        mutating(x)
        other = plain(other)
    elif isinstance(x, Tensor) or not hasattr(type(x), name):
        return binary(kind, x, other)
    elif method := special(x, name):
        return binary(kind, x, other) if (found := method(other)) is NotImplemented else found
    elif not isinstance(x, Ragged):
        mutating(x)
        other = iterated(other) if isinstance(x, list) else plain(other)
    elif (target := getattr(x, "line", None) if isinstance(x, Slice) else x.dense) is not None:
        mutating(target)
    return getattr(operator, name)(x, other)


def attribute(x: Any, name: str) -> Any:
    if type(x) is not Tensor and type(x) is not ModuleType:
        found = getattr(type(x), name, None)
        if isinstance(found, property) and is_users(found.fget):
            return converted_function(found.fget)(x)  # type: ignore[arg-type]
        if isinstance(found, cached_property) and name not in vars(x):
            owner(x, name)
        if found is None and name not in getattr(x, "__dict__", ()) and (method := special(x, "__getattr__")):
            return method(name)
    return getattr(x, name)


def item_place(x: Any, key: Any) -> tuple[Any, ...]:
    return item(x, key), partial(set_item, x, key), not isinstance(x, (Tensor, np.ndarray, Ragged))


def attribute_place(x: Any, name: str) -> tuple[Any, ...]:
    return attribute(x, name), lambda new: setattr(owner(x, name), name, new), True


def update(kind: str, place: tuple[Any, ...], other: Any) -> None:
    """``op=`` on an item or an attribute. To store an object where it already is changes nothing."""
    old, store, holds_objects = place
    new = augmented(kind, old, other)
    if new is not old or not (isinstance(old, Slice) or (holds_objects and state.region is not None)):
        store(new)


def handled() -> None:
    """At the start of a handler, which may be a bare ``except``."""
    error = sys.exception()
    if isinstance(error, Unwinding) or (isinstance(error, Limit) and state.taken is not None):
        raise error
    maps: list[Any] = thread_state().maps
    if is_of_data(error) and any(each.size > 1 and not each.gave_way for each in maps):
        current().captured = True
        raise PathLimit(f"{users_line()}: a handler has caught an error that only some examples may raise") from error
