"""Whose a function is. The user's own are converted, and a library's run as they are."""

import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

from eager.capture.effects import effect
from eager.capture.units import converted, unit_of
from eager.transforms.calling.state import FOREIGN, current, state

_LIBRARIES = sys.stdlib_module_names | FOREIGN | {"eager", "numpy", "pytest", "_pytest", "IPython"}


def is_users(f: Any) -> bool:
    if type(f) is not FunctionType:
        return False
    module = f.__globals__.get("__name__") or ""
    if module == "eager.nn.containers":  # it calls the user's Cells
        return f.__name__ == "construct"
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:  # or a file of the user's that has such a name
        return not f.__code__.co_filename.startswith((_STANDARD, "<frozen"))
    return package not in _LIBRARIES


_STANDARD = str(getattr(sys, "_stdlib_dir", sys.base_prefix))


def converted_function(f: FunctionType) -> Callable[..., Any]:
    if isinstance(unit := unit_of(f), str):
        current().unconverted[f.__code__.co_qualname] = unit
        effect(f"calls {f.__qualname__}, which cannot be converted, since {unit}", "Move the call out of it")
        return f
    return converted(f, unit, state.region is not None)


def special(x: Any, name: str) -> Callable[..., Any] | None:
    """A method that Python would call for an operator, if it is the user's."""
    method: Any = getattr(type(x), name, None)
    return MethodType(converted_function(method), x) if is_users(method) else None
