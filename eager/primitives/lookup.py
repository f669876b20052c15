"""Looking each element of one operand up in a table, which is the last axis of the other."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eager._core.value import Value, spec
from eager.primitives.hosted import Hosted


class Lookup(Hosted):
    """``find(table, keys, option)`` runs in NumPy, once for each table of a batch."""

    def __init__(self, name: str, find: Callable[[Any, Any, Any], Any], dtype: DTypeLike) -> None:
        super().__init__(name, differentiable=False)
        self.find, self.dtype = find, dtype

    def infer(self, operands: list[Value], option: Any) -> Value:
        tables, keys = operands
        return spec(keys.shape if tables.ndim == 1 else np.broadcast_shapes(tables.shape[:-1], keys.shape), self.dtype)

    def axes(self, operands: list[Value], option: Any) -> tuple[tuple[str, ...], str]:
        return ("*", ""), ""

    def on_host(self, arrays: Sequence[NDArray[Any]], option: Any) -> Any:
        tables, keys = arrays
        if tables.ndim == 1:
            return self.find(tables, keys, option)
        batch = tables.shape[:-1]
        found = np.empty(np.broadcast_shapes(batch, keys.shape), self.dtype)
        keys = np.broadcast_to(keys, found.shape)
        for index in np.ndindex(batch):
            part = (..., *[slice(None) if length == 1 else i for i, length in zip(index, batch, strict=True)])
            found[part] = self.find(tables[index], keys[part], option)
        return found


search = Lookup("searchsorted", np.ndarray.searchsorted, np.int64)
member = Lookup("isin", lambda table, keys, invert: np.isin(keys, table, invert=invert), bool)
