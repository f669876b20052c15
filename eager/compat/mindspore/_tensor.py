"""The face's Tensor. ``_construction.py`` gives it its constructor, and ``_methods.py`` its operators and methods."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

import eager
from eager.compat._checks import DType, category_of
from eager.compat.mindspore import _context
from eager.compat.mindspore._dtypes import DEFAULTS, as_dtype
from eager.extend import leaves, view_as


@dataclass(frozen=True)
class Placeholder:
    """What ``Tensor(shape=..., dtype=...)`` gives without data: a description for ``Cell.set_inputs``."""

    shape: tuple[int | None, ...] | None
    dtype: DType


def converted(data: Any, dtype: Any = None) -> eager.Tensor:
    """A plain copy of ``data`` on the context's device. Python floats become float32."""
    kind = None if dtype is None else as_dtype(dtype)
    if isinstance(data, (str, dict, Placeholder)) or data is None:
        raise TypeError(f"Tensor: expected numbers, an ndarray or a Tensor, not {type(data).__name__}")
    if not any(isinstance(leaf, eager.Tensor) for leaf in leaves(data)):
        python = not isinstance(data, (np.ndarray, np.generic))
        data = np.asanyarray(data)
        if kind is None and python and data.dtype == np.float64:
            kind = DEFAULTS[float]
        if kind is not None and category_of(data.dtype) in "biufc":
            # On the host, where integers wrap as MindSpore's do, and before a device without float64 sees it.
            with np.errstate(all="ignore"):
                data = data.astype(kind, copy=False)
    elif not isinstance(data, eager.Tensor):
        return eager.stack([converted(each, kind) for each in data])
    return eager.Tensor(data, kind, device=_context.device())


class _Kind(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return issubclass(type(instance), eager.Tensor if cls is Tensor else cls)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is Tensor and all(each is None for each in (*args[:1], *args[3:4], kwargs.get("input_data"))):
            given = dict(zip(("input_data", "dtype", "shape"), args, strict=False)) | kwargs
            if given.get("init") is None and given.get("dtype") is not None:
                shape = given.get("shape")
                return Placeholder(None if shape is None else tuple(shape), as_dtype(given["dtype"]))
        return super().__call__(*args, **kwargs)


class Tensor(eager.Tensor, metaclass=_Kind):
    """An ``eager`` tensor under MindSpore's conventions. It holds a copy of ``input_data``, or is filled by ``init``.

    Every ``eager`` tensor counts as an instance.
    """

    __module__ = "eager.compat.mindspore"
    # `_sources` are the parts of other tensors that indexing read this one from, which item assignment writes too.
    __slots__ = ("__dict__", "_carrier", "_sources")
    __hash__ = object.__hash__
    _carrier: Any
    const_arg: bool

    if TYPE_CHECKING:  # it is in `_construction.py`

        def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    @staticmethod
    def from_numpy(array: NDArray[Any]) -> "Tensor":
        """A tensor on the memory of ``array``. It stays on the CPU, and a device computes on copies of it."""
        if not isinstance(array, np.ndarray):
            raise TypeError(f"from_numpy: expected an ndarray, not {type(array).__name__}")
        return view_as(eager.asarray(array, device="cpu"), Tensor)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"eager does not provide mindspore.{type(self).__name__}.{name}")
