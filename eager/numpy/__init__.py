"""NumPy, with the functions and constructors that transforms can follow: ``import eager.numpy as np``.

Outside any transform and given no tensor, each name gives what NumPy's does.
"""

from importlib import import_module as _import_module
from typing import Any as _Any

from eager.numpy import _namespace

_lookup, __dir__ = _namespace.mirror("numpy", globals())


def __getattr__(name: str) -> _Any:
    return _import_module(f"{__name__}.{name}") if name in (*_namespace.MIRRORED, "polynomial") else _lookup(name)
