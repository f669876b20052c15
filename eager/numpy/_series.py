"""``numpy.polynomial``, whose evaluators take tensors for their coefficients too."""

import functools
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from eager._core.dtypes import common_dtype
from eager._core.mirrors import mirror_module
from eager._core.results import holds_tensor
from eager.api.coercion import inexact, tensor


def _laguerre(n: int, x: Any, alpha: Any = 0) -> tuple[Any, Any]:
    return (2 * n + 1 + alpha - x) / (n + 1), -(n + alpha) / (n + 1)


# Given n and x, the factors of the polynomials of degrees n and n - 1 in that of degree n + 1.
RECURRENCES: dict[str, Callable[..., tuple[Any, Any]]] = {
    "poly": lambda n, x: (x, 0),
    "cheb": lambda n, x: (2 * x if n else x, -1),
    "leg": lambda n, x: ((2 * n + 1) * x / (n + 1), -n / (n + 1)),
    "lag": _laguerre,
    "herm": lambda n, x: (2 * x, -2 * n),
    "herme": lambda n, x: (x, -n),
}


def _clenshaw(family: str, x: Any, c: Any, outer: bool) -> Any:
    x, c = tensor(x), inexact(tensor(c))
    c = c.reshape(*(c.shape or (1,)), *[1] * (x.ndim * outer))
    if not len(c):
        raise ValueError("Coefficient array is empty")
    found, later = c[-1] + np.zeros(x.shape, common_dtype(x.dtype, c.dtype)), None
    for n in reversed(range(len(c) - 1)):
        rest = c[n] if later is None or family == "poly" else c[n] + RECURRENCES[family](n + 1, x)[1] * later
        found, later = rest + RECURRENCES[family](n, x)[0] * found, found
    return found


def _evaluate(family: str, kind: str, *given: Any, tensor: bool = True) -> Any:
    *points, c = given
    if kind in ("val2d", "val3d") and len({np.shape(x) for x in points}) > 1:
        raise ValueError("the points' coordinates are incompatible")
    for k, x in enumerate(points):
        c = _clenshaw(family, x, c, tensor and (not k or kind.startswith("grid")))
    return c


def _ours(name: str, theirs: Any) -> Any:
    kind = next((x for x in ("val", "val2d", "val3d", "grid2d", "grid3d") if name.removesuffix(x) in RECURRENCES), None)
    if kind is None or not name.endswith(kind):
        return theirs

    @functools.wraps(theirs)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not holds_tensor((args, kwargs)):
            return theirs(*args, **kwargs)
        given = inspect.signature(theirs).bind(*args, **kwargs).arguments
        outer = given.pop("tensor", True)
        return _evaluate(name.removesuffix(kind), kind, *given.values(), tensor=outer)

    call.__module__ = f"eager.{theirs.__module__}"
    return call


def mirror_of(name: str) -> ModuleType:
    return mirror_module(name, _ours)
