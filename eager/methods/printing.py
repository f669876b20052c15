"""``repr`` and ``str``, in NumPy's format and with its print options."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core import traits
from eager._core.convert import operand
from eager._core.host import concrete, peek
from eager._core.parameter import Parameter
from eager._core.tensor import Tensor

_IMPLIED = {np.dtype(kind) for kind in (bool, int, float, complex)}
# NumPy shortens each axis alone, which is no help when there are many axes.
_MOST_SHOWN = 2000


def _kept(length: int, edge: int) -> list[slice]:
    # With one more than NumPy shows, so that it still leaves something out.
    return [slice(0, length)] if length <= 2 * edge else [slice(0, edge + 1), slice(length - edge, length)]


def _edges(x: Tensor, edge: int, corner: tuple[slice, ...] = ()) -> NDArray[Any]:
    """The elements that a summary shows, so that no more than those leave a device or a rank."""
    if len(corner) == x.ndim:
        return x[corner].numpy()
    return np.concat([_edges(x, edge, (*corner, part)) for part in _kept(x.shape[len(corner)], edge)], len(corner))


def _ends(x: Tensor, edge: int) -> NDArray[Any]:
    places = [i for part in _kept(x.size, edge) for i in range(part.start, part.stop)]
    ends: NDArray[Any] = np.array([x[np.unravel_index(i, x.shape)].numpy() for i in places])
    return ends


def text(x: Tensor, detailed: bool) -> str:
    from eager.ir.folding import is_withheld  # kept out of `import eager`

    prefix = f"{type(x).__name__}(" if detailed else "Tensor("
    where = [] if x.device == "cpu" else [f"device='{x.device}'"]
    where += [f"process_mesh={x.process_mesh}", f"placements={x.placements}"] if x.is_dist() else []
    outline = ", ".join([f"shape={tuple(x.shape)}", f"dtype={x.dtype}", *where])
    options = np.get_printoptions()
    edge, summarised = options["edgeitems"], x.size > options["threshold"]
    flat = summarised and math.prod(min(length, 2 * edge) for length in x.shape) > _MOST_SHOWN
    try:
        if is_withheld(operand(x)):
            return f"{prefix}<no data>, {outline})"
        data = _ends(x, edge) if flat else _edges(x, edge) if summarised and where else peek(concrete(operand(x)))
    except (TypeError, RuntimeError) as error:
        if x.is_dist() and isinstance(error, RuntimeError):
            raise  # another rank has failed
        return f"{prefix}<no data>, {outline})"
    shortened: dict[str, Any] = {"threshold": 0} if summarised else {}
    if flat:
        return f"{prefix}{np.array2string(data, separator=', ', **shortened)}, {outline})"
    if not detailed and not (x.is_dist() and x.ndim):
        return np.array2string(data, **shortened) if summarised else str(data)
    notes = []
    if summarised or x.is_dist() or (x.size == 0 and x.ndim != 1):
        notes.append(f"shape={tuple(x.shape)}")
    if x.dtype not in _IMPLIED or x.size == 0 or x.is_dist():
        notes.append(f"dtype={x.dtype}")
    notes += where
    if isinstance(x, Parameter) and detailed:
        notes += [f"name={x.name!r}"] if x.name is not None else []
        notes += [] if x.requires_grad else ["requires_grad=False"]
    if traits.is_tracked(x):
        notes.append("tracked=True")
    return (
        prefix
        + ", ".join([np.array2string(data, separator=", ", prefix=prefix, suffix=",", **shortened), *notes])
        + ")"
    )
