"""Handing a transform's result to its caller."""

from typing import Any

from eager._core import cell
from eager._core.convert import hold
from eager._core.dispatch import concrete, is_followed, settled
from eager._core.value import Value


def deliver(value: Value, scalar: bool, numpy: bool) -> Any:
    """``value`` in a tensor of its own, or with ``numpy`` in an ndarray, unless an outer transform follows it."""
    value = settled(value)
    if not numpy or is_followed(value):
        return hold(value, scalar)
    tensor = hold(concrete(value) if value.device or value.level else value)
    del value  # so that the export needs no copy if the caller has let go as well
    array = cell.share(tensor, "a result")
    return array[()] if scalar and array.ndim == 0 else array
