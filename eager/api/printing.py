"""``repr`` and ``str``, in NumPy's format and with its print options."""

import math

import numpy as np

from eager._core.convert import operand
from eager._core.dispatch import concrete, is_differentiated
from eager._core.host import peek
from eager._core.parameter import Parameter
from eager._core.tensor import Tensor

_IMPLIED = {np.dtype(kind) for kind in (bool, int, float, complex)}
# NumPy shortens each axis alone, which is no help when there are many axes.
_MOST_SHOWN = 2000


def text(x: Tensor, detailed: bool) -> str:
    prefix = f"{type(x).__name__}("
    try:
        value = operand(x)
        data = peek(concrete(value))
    except (TypeError, RuntimeError):
        return f"{prefix}<no data>, shape={tuple(x.shape)}, dtype={x.dtype})"
    options = np.get_printoptions()
    edge, summarised = options["edgeitems"], x.size > options["threshold"]
    if summarised and math.prod(min(length, 2 * edge) for length in x.shape) > _MOST_SHOWN:
        ends = np.array2string(np.concatenate([data.flat[:edge], data.flat[-edge - 1 :]]), separator=", ", threshold=0)
        return f"{prefix}{ends}, shape={tuple(x.shape)}, dtype={x.dtype})"
    if not detailed:
        return str(data)
    notes = []
    if summarised or (x.size == 0 and x.ndim != 1):
        notes.append(f"shape={tuple(x.shape)}")
    if x.dtype not in _IMPLIED or x.size == 0:
        notes.append(f"dtype={x.dtype}")
    if isinstance(x, Parameter):
        notes += [f"name={x.name!r}"] if x.name is not None else []
        notes += [] if x.requires_grad else ["requires_grad=False"]
    if is_differentiated(value):
        notes.append("tracked=True")
    return prefix + ", ".join([np.array2string(data, separator=", ", prefix=prefix, suffix=","), *notes]) + ")"
