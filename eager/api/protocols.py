"""NumPy's protocols. A call that ``eager`` can follow stays differentiable; any other runs in NumPy on plain
tensors, and raises on tracked ones."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eager._core import cell
from eager._core.functions import assign_with
from eager._core.tensor import Tensor, add_attribute
from eager._core.trees import leaves, tree_map
from eager.api import arithmetic, methods  # noqa: F401  (it completes Tensor)
from eager.primitives import elementwise

_UFUNCS: dict[Any, Callable[..., Any]] = {
    **{row.ufunc: row for row in vars(elementwise).values() if hasattr(row, "primitive") and hasattr(row, "ufunc")},
    np.matmul: arithmetic.matmul,
    np.divmod: lambda x1, x2: (elementwise.floor_divide(x1, x2), elementwise.remainder(x1, x2)),
}

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
_DLPACK_CPU, _DLPACK_OPENCL = (1, 0), 4


def is_elsewhere(x: Tensor) -> bool:
    return x.device != "cpu" or x.is_dist()


def in_numpy(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    def export(leaf: Any) -> Any:
        return cell.share(leaf, name) if isinstance(leaf, Tensor) else leaf

    try:
        return function(*tree_map(export, args), **tree_map(export, kwargs))
    except ValueError as error:
        copied = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor) and is_elsewhere(x)]
        if copied and "read-only" in str(error):
            raise ValueError(
                f"{name} runs in NumPy, which cannot write a tensor that is sharded or on a device; use x[...] = ..."
            ) from error
        raise


def _array_ufunc(self: Tensor, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    for other in (*inputs, *kwargs.get("out", ())):
        handler = getattr(type(other), "__array_ufunc__", np.ndarray.__array_ufunc__)
        if not isinstance(other, Tensor) and handler is not np.ndarray.__array_ufunc__:
            return NotImplemented
    ours = _UFUNCS.get(ufunc) if method == "__call__" else None
    if ours is not None and not kwargs:
        return ours(*inputs)
    name = f"np.{ufunc.__name__}" + ("" if method == "__call__" else f".{method}")
    out = kwargs.get("out", ())
    if ours is not None and len(kwargs) == 1 and len(out) == 1 and isinstance(out[0], Tensor):
        found = ours(*inputs)
        uploads = not any(isinstance(each, Tensor) for each in inputs)
        return assign_with(name, out[0], found.to_device(out[0].device) if uploads else found, None)
    result = in_numpy(name, getattr(ufunc, method), inputs, kwargs)
    return out[0] if len(out) == 1 else result


def _array_function(self: Tensor, *call: Any) -> Any:
    # The table is large, so it is loaded by its first user.
    from eager.numpy._dispatch import array_function

    add_attribute("__array_function__", array_function)
    return array_function(self, *call)


def _array_namespace(self: Tensor, /, *, api_version: str | None = None) -> ModuleType:
    if api_version is not None and api_version not in _API_VERSIONS:
        raise ValueError(f"api_version {api_version!r} is not supported; use None or one of {', '.join(_API_VERSIONS)}")
    return sys.modules["eager"]


def _array(self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
    if copy is False and is_elsewhere(self):
        raise ValueError(f"a tensor that is sharded or on a device, here {self.device}, needs a copy to be an ndarray")
    return np.array(cell.share(self, "np.asarray"), dtype=dtype, copy=copy)


def _dlpack(self: Tensor, **options: Any) -> Any:
    if not is_elsewhere(self):
        return cell.share(self, "DLPack").__dlpack__(**options)
    if options.get("dl_device") != _DLPACK_CPU or options.get("copy") is False:
        raise BufferError(
            f"DLPack can only copy a tensor that is sharded or on a device, here {self.device}, to the CPU"
        )
    return np.array(self).__dlpack__(**options)


def _dlpack_device(self: Tensor) -> tuple[int, int]:
    return _DLPACK_CPU if self.device == "cpu" else (_DLPACK_OPENCL, cell.spec_of(self).device - 1)


add_attribute("__array_ufunc__", _array_ufunc)
add_attribute("__array_function__", _array_function)
add_attribute("__array__", _array)
add_attribute("__dlpack__", _dlpack)
add_attribute("__dlpack_device__", _dlpack_device)
add_attribute("__array_namespace__", _array_namespace)
