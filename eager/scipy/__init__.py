"""SciPy, with derivatives: ``from eager.scipy import integrate, optimize, stats``.

Names, arguments and results are SciPy's. A name that has no rule here is SciPy's own object.
"""

import importlib
from typing import Any

try:
    import scipy as _scipy
except ImportError as error:
    raise ImportError('eager.scipy needs SciPy: pip install "eager-array[scipy]"') from error

from eager._core.mirrors import forward_imports as _forward_imports
from eager.scipy._modules import module_for as _module_for

__all__ = list(_scipy.__all__)

_forward_imports("scipy", _module_for)


def __getattr__(name: str) -> Any:
    if name in _scipy.submodules:
        return importlib.import_module(f"{__name__}.{name}")
    if name[0] == "_" and name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_scipy, name)


def __dir__() -> list[str]:
    return __all__
