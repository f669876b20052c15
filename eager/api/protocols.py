"""NumPy's protocols. A call that ``eager`` can follow stays differentiable; any other runs in NumPy on plain
tensors, and raises on tracked ones."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from eager._core import cell
from eager._core.functions import assign_with
from eager._core.tensor import Tensor, add_attribute
from eager._core.trees import leaves, tree_map
from eager.api import arithmetic, creation, manipulation, methods, ordering, reductions
from eager.primitives import elementwise

_UFUNCS: dict[Any, Callable[..., Any]] = {
    **{row.ufunc: row for row in vars(elementwise).values() if hasattr(row, "primitive") and hasattr(row, "ufunc")},
    np.matmul: arithmetic.matmul,
    np.divmod: lambda x1, x2: (elementwise.floor_divide(x1, x2), elementwise.remainder(x1, x2)),
}

_DLPACK_CPU, _DLPACK_OPENCL = (1, 0), 4


def _clip(x: Any, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Tensor:
    if bounds and (a_min is not None or a_max is not None):
        raise ValueError("np.clip: pass a_min and a_max, or min and max, but not both")
    return arithmetic.clip(x, bounds.get("min", a_min), bounds.get("max", a_max))


# Their results are booleans or dtypes, so they have no gradient to drop.
_READ_DTYPES = {np.iscomplexobj, np.isrealobj, np.result_type}
_READ_VALUES = {np.allclose, np.array_equal, np.isclose}

# NumPy's function: ours, how many leading positional arguments mean the same, and the keywords that do.
_FUNCTIONS: dict[Any, tuple[Callable[..., Any], int, str]] = {
    np.all: (reductions.all, 2, "axis keepdims"),
    np.any: (reductions.any, 2, "axis keepdims"),
    np.amax: (reductions.max, 2, "axis keepdims"),
    np.amin: (reductions.min, 2, "axis keepdims"),
    np.argmax: (reductions.argmax, 2, "axis keepdims"),
    np.argmin: (reductions.argmin, 2, "axis keepdims"),
    np.max: (reductions.max, 2, "axis keepdims"),
    np.mean: (reductions.mean, 3, "axis dtype keepdims"),
    np.min: (reductions.min, 2, "axis keepdims"),
    np.prod: (reductions.prod, 3, "axis dtype keepdims"),
    np.std: (methods.std, 2, "axis ddof keepdims"),
    np.sum: (reductions.sum, 3, "axis dtype keepdims"),
    np.var: (methods.var, 2, "axis ddof keepdims"),
    np.argsort: (ordering.argsort, 2, "axis stable"),
    np.cumprod: (methods.cumprod, 3, "axis dtype"),
    np.cumsum: (methods.cumsum, 3, "axis dtype"),
    np.sort: (ordering.sort, 2, "axis stable"),
    np.broadcast_to: (manipulation.broadcast_to, 2, "shape"),
    np.concatenate: (manipulation.concat, 2, "axis"),
    np.expand_dims: (manipulation.expand_dims, 2, "axis"),
    np.flip: (manipulation.flip, 2, "axis"),
    np.matrix_transpose: (manipulation.matrix_transpose, 1, ""),
    np.moveaxis: (manipulation.moveaxis, 3, "source destination"),
    np.ravel: (methods.ravel, 1, ""),
    np.reshape: (manipulation.reshape, 2, "shape copy"),
    np.squeeze: (manipulation.squeeze, 2, "axis"),
    np.stack: (manipulation.stack, 2, "axis"),
    np.swapaxes: (manipulation.swapaxes, 3, "axis1 axis2"),
    np.transpose: (manipulation.permute_dims, 2, "axes"),
    np.around: (arithmetic.round, 2, "decimals"),
    np.clip: (_clip, 3, "min max a_min a_max"),
    np.imag: (arithmetic.imag, 1, ""),
    np.real: (arithmetic.real, 1, ""),
    np.round: (arithmetic.round, 2, "decimals"),
    np.where: (arithmetic.where, 3, ""),
    np.copy: (creation.array, 1, ""),
    np.empty_like: (creation.empty_like, 2, "dtype device"),
    np.full_like: (creation.full_like, 3, "fill_value dtype device"),
    np.ones_like: (creation.ones_like, 2, "dtype device"),
    np.zeros_like: (creation.zeros_like, 2, "dtype device"),
    np.ndim: (lambda x: x.ndim, 1, ""),
    np.shape: (lambda x: x.shape, 1, ""),
    np.size: (lambda x, axis=None: np.size(np.broadcast_to(0, x.shape), axis), 2, "axis"),
}
if hasattr(np, "cumulative_sum"):  # from NumPy 2.1
    _FUNCTIONS[np.cumulative_sum] = (ordering.cumulative_sum, 1, "axis dtype include_initial")
    _FUNCTIONS[np.cumulative_prod] = (ordering.cumulative_prod, 1, "axis dtype include_initial")


def _is_elsewhere(x: Tensor) -> bool:
    return x.device != "cpu" or x.is_dist()


def _in_numpy(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    def export(leaf: Any) -> Any:
        return cell.share(leaf, name) if isinstance(leaf, Tensor) else leaf

    try:
        return function(*tree_map(export, args), **tree_map(export, kwargs))
    except ValueError as error:
        copied = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor) and _is_elsewhere(x)]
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
    result = _in_numpy(name, getattr(ufunc, method), inputs, kwargs)
    return out[0] if len(out) == 1 else result


def _array_function(
    self: Tensor, function: Callable[..., Any], types: Iterable[type], args: Any, kwargs: dict[str, Any]
) -> Any:
    if not all(issubclass(kind, (Tensor, np.ndarray)) for kind in types):
        return NotImplemented
    ours, positional, keywords = _FUNCTIONS.get(function, (None, 0, ""))
    kwargs = {key: value for key, value in kwargs.items() if key != "out" or value is not None}
    fits = 0 < len(args) <= positional and set(kwargs) <= set(keywords.split())
    if ours is not None and fits and (function is not np.where or len(args) == 3):
        return ours(*args, **kwargs)
    if function in _READ_DTYPES:
        args, kwargs = tree_map(lambda x: np.zeros((), x.dtype) if isinstance(x, Tensor) else x, (args, kwargs))
    elif function in _READ_VALUES:
        args, kwargs = tree_map(lambda x: x.numpy() if isinstance(x, Tensor) else x, (args, kwargs))
    if not any(isinstance(leaf, Tensor) for leaf in leaves((args, kwargs))):
        function = getattr(function, "_implementation", function)  # the tensor is in some other container
    return _in_numpy(f"np.{function.__name__}", function, args, kwargs)


def _array(self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
    if copy is False and _is_elsewhere(self):
        raise ValueError(f"a tensor that is sharded or on a device, here {self.device}, needs a copy to be an ndarray")
    return np.array(cell.share(self, "np.asarray"), dtype=dtype, copy=copy)


def _dlpack(self: Tensor, **options: Any) -> Any:
    if not _is_elsewhere(self):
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
