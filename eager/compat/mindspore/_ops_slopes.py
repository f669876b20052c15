"""Running one of ``eager``'s derivative rules on the arguments of a ``G.*Grad`` operator."""

from typing import Any

import numpy as np

import eager
from eager import Tensor
from eager.compat._checks import is_inexact
from eager.compat.mindspore._ops_table import Plain


def pull(f: Plain, x: Any, dy: Any) -> Any:
    """The cotangent of ``x`` under ``f``, in ``x``'s dtype. Integers and float16 are differentiated as wider floats."""
    if isinstance(x, tuple):
        wide = tuple(map(widened, x))
        y, pullback = eager.vjp(f, *wide)
        found = pullback(_cotangent(dy, y))
        return tuple(each.astype(given.dtype, copy=False) for each, given in zip(found, x, strict=True))
    return pull(f, (x,), dy)[0]


def widened(x: Tensor) -> Tensor:
    return x.astype(np.promote_types(x.dtype, np.float32) if is_inexact(x.dtype) else np.float64, copy=False)


def _cotangent(dy: Any, y: Any) -> Any:
    if isinstance(y, tuple):
        return tuple(map(_cotangent, dy, y))
    return eager.broadcast_to(dy.reshape(y.shape) if dy.size == y.size == 1 else dy, y.shape).astype(
        y.dtype, copy=False
    )
