"""The operators and methods of the face's Tensor. Those that are also functions come from the operators' tables."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import eager
from eager.compat._bridge import numpy_call
from eager.compat._checks import is_exact, is_float
from eager.compat.mindspore import _integers, _ops
from eager.compat.mindspore._conventions import as_dtype, function, lifted, lowered, promoted, snapshot, writable
from eager.compat.mindspore._tensor import Tensor, converted
from eager.extend import leaves, map_leaves, view_as

_Plain = eager.Tensor
_OPERANDS = (_Plain, int, float, complex, np.ndarray, np.generic, list, tuple)

# The name of each binary operator, and NumPy's function for it.
BINARY = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "floordiv": np.floor_divide,
    "mod": np.remainder, "pow": np.power, "matmul": np.matmul, "and": np.bitwise_and, "or": np.bitwise_or,
    "xor": np.bitwise_xor, "lshift": np.left_shift, "rshift": np.right_shift,
}  # fmt: skip
_COMPARISONS = {
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal, "eq": np.equal, "ne": np.not_equal,
}  # fmt: skip
# These give no tensor, or the tensor itself.
_AS_THEY_ARE = "asnumpy numpy tolist tobytes to_device is_dist put partition".split()


def _floating(x: Any) -> Any:
    return x.astype(np.float32) if isinstance(x, _Plain) and is_exact(x.dtype) else x


def _binary(name: str) -> Callable[..., Any]:
    plain = getattr(operator, f"__{name}__")
    if name == "truediv":
        return function(lambda x, y: plain(*map(_floating, promoted(x, y))))
    return function(lambda x, y: plain(*promoted(x, y)))


_UFUNCS = {ufunc: _binary(name) for name, ufunc in (BINARY | _COMPARISONS).items()}


def _operator(compute: Callable[..., Any], reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        return compute(other, self) if reflected else compute(self, other)

    return method


def _array_ufunc(self: Any, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
    if ufunc in _UFUNCS and method == "__call__" and not kwargs and all(isinstance(x, _OPERANDS) for x in inputs):
        return _UFUNCS[ufunc](*inputs)
    if _integers.users and "out" not in kwargs and method != "at":
        return function(getattr(ufunc, method))(*inputs, **kwargs)
    found = _Plain.__array_ufunc__(self, ufunc, method, *inputs, **kwargs)  # type: ignore[attr-defined]
    return found if "out" in kwargs else lifted(found)


def _array_function(self: Any, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
    if _integers.users and any(_integers.carrier_of(each) is not None for each in leaves(args)):
        return function(func)(*args, **kwargs)
    return numpy_call(lifted, self, func, types, args, kwargs)


_indexed = function(operator.getitem)


def _part(view: eager.Tensor, key: Any) -> Any:
    return map_leaves(lambda leaf: leaf.to_device(view.device) if isinstance(leaf, _Plain) else leaf, lowered(key))


def _is_basic(key: Any) -> bool:
    return all(type(each) in (int, slice, type(None), type(...)) for each in (key if type(key) is tuple else (key,)))


def _getitem(self: Any, key: Any) -> Any:
    found = _indexed(self, key)
    if found.ndim and _is_basic(key):
        # The nearest and the farthest serve `x[i][j][k] = v`, and keep no long chain of tensors alive.
        found._sources = [view[key] for view in (view_as(self, _Plain), *getattr(self, "_sources", ())[-1:])]
    return found


def _setitem(self: Any, key: Any, data: Any) -> None:
    if _integers.carrier_of(data) is not None:
        data = data.astype(self.dtype)
    if (written := _integers.carrier_of(data)) is not None or _integers.carrier_of(self) is not None:
        self._carrier = _integers.new_carrier(self)
        self._carrier[lowered(key)] = 0 if written is None else written
    data = lowered(data) if isinstance(data, (_Plain, int, float, complex)) else converted(data, self.dtype)
    if isinstance(data, _Plain):
        data = (data.reshape(()) if data.size == 1 else data).astype(self.dtype, copy=False)
    for view in (writable(self), *getattr(self, "_sources", ())):
        view[_part(view, key)] = data.to_device(view.device) if isinstance(data, _Plain) else data


def _number(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda self: convert(view_as(self, _Plain).reshape(()) if self.size == 1 else view_as(self, _Plain))


def dtype_label(dtype: np.dtype[Any]) -> str:
    return dtype.name.capitalize().replace("Uint", "UInt").replace("Bf", "BF")


def _repr(self: Any) -> str:
    values = str(self)
    gap = "\n" if "\n" in values else " "
    return f"Tensor(shape={list(self.shape)}, dtype={dtype_label(self.dtype)}, value={gap}{values})"


def _axes(axis: Any) -> Any:
    return (tuple(axis) or None) if isinstance(axis, (tuple, list)) else axis


def _total(name: str) -> Callable[..., Any]:
    combine = {"sum": operator.add, "prod": operator.mul}[name]

    def total(x: Any, axis: Any, dtype: Any, keep: bool, initial: Any) -> Any:
        dtype = as_dtype(dtype) if dtype is not None else np.int32 if x.dtype == bool else x.dtype
        found = getattr(x, name)(_axes(axis), dtype, keepdims=keep)
        return found if initial is None else combine(found, initial)

    return total


_sum, _prod = _total("sum"), _total("prod")


def _extreme(name: str) -> Callable[..., Any]:
    def extreme(
        x: Any,
        axis: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
        *,
        return_indices: bool = False,
    ) -> Any:
        if where is not True:
            if initial is None:
                raise ValueError(f"{name}: where needs an initial value")
            x = eager.where(where, x, initial)
        found = getattr(x, name)(_axes(axis), keepdims=keepdims)
        if initial is not None:
            found = getattr(eager, f"{name}imum")(found, initial).astype(x.dtype)
        return (found, getattr(x, f"arg{name}")(axis, keepdims=keepdims).astype(np.int32)) if return_indices else found

    return extreme


def _mean(x: Any, axis: Any = None, keep_dims: bool = False, *, keepdims: bool = False, dtype: Any = None) -> Any:
    x = _floating(x) if dtype is None else x.astype(as_dtype(dtype))
    return x.mean(_axes(axis), keepdims=keep_dims or keepdims)


def _clip(x: Any, min: Any = None, max: Any = None, dtype: Any = None) -> Any:
    found = eager.clip(*promoted(x, min, max))
    return found if dtype is None else found.astype(as_dtype(dtype))


def _cumsum(x: Any, axis: Any = None, dtype: Any = None) -> Any:
    narrow = is_exact(x.dtype) and x.dtype.itemsize < 4
    return x.cumsum(axis, as_dtype(dtype) if dtype is not None else np.int32 if narrow else x.dtype)


def _flatten(x: Any, order: str = "C", *, start_dim: int = 0, end_dim: int = -1) -> Any:
    if order not in ("C", "F"):
        raise ValueError(f'flatten: order must be "C" or "F", not {order!r}')
    return eager.ops.flatten(x.T if order == "F" else x, start_dim, end_dim) if x.ndim else x.reshape(1)


def _astype(x: Any, dtype: Any, copy: bool = True, *, device: str | None = None) -> Any:
    dtype = as_dtype(np.float64 if dtype is float else dtype)
    if device is not None:
        return snapshot(view_as(x, _Plain).astype(dtype, device=device))
    return x if not copy and x.dtype == dtype else _cast(x, dtype)


_cast = function(_Plain.astype)


def _item(self: Any, index: Any = None) -> Any:
    view = view_as(self, _Plain)
    return (view if index is None else view[index] if isinstance(index, tuple) else view.ravel()[index]).item()


def _itemset(self: Any, *args: Any) -> Any:
    """A copy with the only element, or the one at a flat or a full index, replaced."""
    if len(args) not in (1, 2) or (len(args) == 1 and self.size != 1):
        raise ValueError(f"itemset: give an index and a value for a tensor of shape {self.shape}")
    index = args[0] if len(args) == 2 else 0
    if isinstance(index, tuple) and len(index) != self.ndim:
        raise ValueError(f"itemset: {index} does not name one element of shape {self.shape}")
    made = snapshot(self if isinstance(index, tuple) else self.reshape(-1))
    made[index] = args[-1]
    return made.reshape(self.shape)


def _assign_value(self: Any, value: Any) -> Any:
    if np.shape(value) != self.shape:
        raise ValueError(f"assign_value: cannot write shape {np.shape(value)} into a tensor of shape {self.shape}")
    self[...] = value
    return self


def _cast_to(dtype: str) -> Callable[[Any], Any]:
    return lambda x: _astype(x, dtype)


_ON_PLAIN: dict[str, Callable[..., Any]] = {
    "__neg__": operator.neg,
    "__pos__": operator.pos,
    "__abs__": operator.abs,
    "__invert__": operator.invert,
    "sum": lambda x, axis=None, dtype=None, keepdims=False, initial=None: _sum(x, axis, dtype, keepdims, initial),
    "prod": lambda x, axis=None, keep_dims=False, dtype=None, *, keepdims=False: _prod(
        x, axis, dtype, keep_dims or keepdims, None
    ),
    **{name: _extreme(name) for name in ("max", "min")},
    "mean": _mean,
    "cumsum": _cumsum,
    "flatten": _flatten,
    "clip": _clip,
    "choose": lambda x, choices, mode="clip": x.choose(choices, mode=mode),
    "searchsorted": lambda x, v, side="left", sorter=None: x.searchsorted(v, side, sorter).astype(np.int32),
    "fill": lambda x, value: eager.full(x.shape, np.nan if value is None and is_float(x.dtype) else value, x.dtype),
    "view": _Plain.reshape,
    "expand_as": lambda x, other: eager.broadcast_to(x, other.shape),
    "reshape_as": lambda x, other: x.reshape(other.shape),
    **{name: getattr(_Plain, name) for name in ("copy", "reshape", "round", "transpose")},
}

_AS_GIVEN: dict[str, Any] = {
    **{f"__{name}__": _operator(_UFUNCS[ufunc]) for name, ufunc in (BINARY | _COMPARISONS).items()},
    **{f"__i{name}__": _operator(_UFUNCS[ufunc]) for name, ufunc in BINARY.items()},  # so `a += b` rebinds
    **{f"__r{name}__": _operator(_UFUNCS[ufunc], reflected=True) for name, ufunc in BINARY.items()},
    "__divmod__": lambda x, y: (x // y, x % y),
    "__rdivmod__": lambda x, y: (y // x, y % x),
    "__array_ufunc__": _array_ufunc,
    "__array_function__": _array_function,
    "__getitem__": _getitem,
    "__setitem__": _setitem,
    **{f"__{convert.__name__}__": _number(convert) for convert in (int, float, complex, operator.index)},
    "__round__": lambda self, digits=None: self.round(digits or 0),
    "__repr__": _repr,
    "__str__": lambda self: str(view_as(self, _Plain)),
    "astype": _astype,
    "to": lambda x, dtype: _astype(x, dtype),
    "type_as": lambda x, other: _astype(x, other.dtype),
    **{
        name: _cast_to(dtype)
        for name, dtype in [("bool", "bool"), ("int", "int32"), ("long", "int64"), ("short", "int16")]
    },
    **{name: _cast_to(dtype) for name, dtype in [("half", "float16"), ("float", "float32"), ("double", "float64")]},
    "item": _item,
    "assign_value": _assign_value,
    "data": property(lambda self: self, _assign_value),
    "init_data": lambda self: self,
    "contiguous": lambda self: self,
    "dim": lambda self: self.ndim,
    "ndimension": lambda self: self.ndim,
    "nelement": lambda self: self.size,
    "itemset": _itemset,
    "has_init": False,
    "const_arg": False,
    **{name: property(function(operator.attrgetter(name))) for name in ("T", "mT")},
}


def _complete() -> None:
    inherited = {
        name: method
        for name, method in vars(_Plain).items()
        if callable(method) and not name.startswith("_") and name not in _AS_THEY_ARE
    }
    attributes = {name: function(method) for name, method in (inherited | _ON_PLAIN).items()} | _ops.METHODS | _AS_GIVEN
    for name, attribute in attributes.items():
        setattr(Tensor, name, attribute)


_complete()
