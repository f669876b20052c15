"""MindSpore's dtypes. They are NumPy's dtype objects, so ``x.dtype == mstype.float32`` holds for every tensor."""

from typing import Any

import numpy as np

import eager
from eager.compat import _checks
from eager.compat._checks import DType, category_of

_SIZED = (
    "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 bfloat16 complex64 complex128".split()
)
_ALIASES = {
    "bool_": "bool",
    "byte": "int8",
    "short": "int16",
    "intc": "int32",
    "intp": "int64",
    "ubyte": "uint8",
    "ushort": "uint16",
    "uintc": "uint32",
    "uintp": "uint64",
    "half": "float16",
    "single": "float32",
    "double": "float64",
    "int_": "int64",
    "float_": "float32",
}
DTYPES: dict[str, DType] = {name: _checks.as_dtype(_ALIASES.get(name, name)) for name in [*_SIZED, *_ALIASES]}

# What a Python number becomes.
DEFAULTS: dict[type, DType] = {
    bool: DTYPES["bool_"],
    int: DTYPES["int64"],
    float: DTYPES["float32"],
    complex: DTYPES["complex64"],
}


def as_dtype(dtype: Any) -> DType:
    """The dtype that one of MindSpore's, one of NumPy's, a name or a Python type stands for."""
    if dtype is None:
        raise TypeError("expected a dtype such as mindspore.float32, not None")
    if isinstance(dtype, type) and dtype in DEFAULTS:
        return DEFAULTS[dtype]
    if isinstance(dtype, eager.Tensor):
        return dtype.dtype
    return _checks.as_dtype(dtype.lower() if isinstance(dtype, str) and len(dtype) > 3 else dtype)


def dtype_to_nptype(type_: Any) -> type:
    """NumPy's scalar type for a dtype."""
    found: type = as_dtype(type_).type
    return found


def dtype_to_pytype(type_: Any) -> type:
    """The Python type of a dtype's elements."""
    return type(np.zeros((), as_dtype(type_)).item())


def pytype_to_dtype(obj: Any) -> DType:
    """The dtype for a Python or NumPy type. ``float`` gives float64."""
    return _checks.as_dtype(obj)


def get_py_obj_dtype(obj: Any) -> DType:
    """The dtype of a tensor, a number or a type."""
    return pytype_to_dtype(obj if isinstance(obj, (type, np.dtype)) else getattr(obj, "dtype", type(obj)))


def issubclass_(type_: Any, dtype: Any) -> bool:
    """Whether ``type_`` is ``dtype``, or is in a group such as ``number_type``."""
    return isinstance(type_, np.dtype) and type_ in (dtype if isinstance(dtype, tuple) else (dtype,))


def _of_kinds(kinds: str) -> tuple[DType, ...]:
    return tuple(DTYPES[name] for name in _SIZED if category_of(DTYPES[name]) in kinds)


NAMES: dict[str, Any] = {
    **DTYPES,
    **{f.__name__: f for f in (dtype_to_nptype, dtype_to_pytype, pytype_to_dtype, get_py_obj_dtype, issubclass_)},
    "Type": np.dtype,
    "number": _of_kinds("iufc"),
    "number_type": _of_kinds("iufc"),
    "int_type": _of_kinds("i"),
    "uint_type": _of_kinds("u"),
    "float_type": _of_kinds("f"),
    "complex_type": _of_kinds("c"),
}
