"""The public modules of ``eager.scipy``. Each is made from SciPy's, and loads its rules when a name is first used."""

import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from eager._core.mirrors import mirror_module
from eager.numpy._registry import Unsupported
from eager.scipy._namespace import FUNCTION_PARAMETERS, MAKERS, ours_for, routed

# The files that hold the rules for each of SciPy's modules.
TABLES = {
    "integrate": ["ode", "quadrature", "samples"],
    "optimize": ["roots", "minima"],
    "linalg": ["linalg", "matrix_equations"],
    "sparse": ["sparse_builders"],
    "sparse.linalg": ["sparse_linalg"],
    "signal": ["signal", "ndimage"],
    "ndimage": ["ndimage", "resampling"],
    "fft": ["fft"],
    "interpolate": ["interpolate"],
    "special": ["special"],
    "stats": ["stats"],
}


def rules_of(module: str) -> dict[str, Callable[[str, Any], Any]]:
    for each in TABLES[module]:
        importlib.import_module(f"eager.scipy._{each}")
    return MAKERS[module]


def _takes_function(theirs: Any) -> bool:
    return next(iter(inspect.signature(theirs).parameters), "") in FUNCTION_PARAMETERS


def _no_rule(*args: Any, **kwargs: Any) -> Any:
    raise Unsupported("it has no rule")


def module_for(name: str) -> ModuleType:
    """What stands for one of SciPy's modules: itself, unless it has rules."""
    if (module := name.removeprefix("scipy.")) not in TABLES:
        return importlib.import_module(name)

    def ours(key: str, theirs: Any) -> Any:
        if key in rules_of(module):
            return ours_for(module, key, theirs)
        is_solver = module in ("optimize", "integrate") and inspect.isfunction(theirs)
        return routed(f"{name}.{key}", theirs, _no_rule, True) if is_solver and _takes_function(theirs) else theirs

    return mirror_module(name, ours)
