"""Questions about dtypes, and about what the namespace can do."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core import device as core
from eager._core import traits
from eager._core.device import Device
from eager._core.dtypes import common_dtype, float_info, is_bfloat16
from eager._core.layout import as_dtype
from eager._core.tensor import Tensor
from eager.api import placement

__all__ = ["can_cast", "finfo", "iinfo", "isdtype", "result_type"]

Kind = DTypeLike | tuple[DTypeLike, ...]

_STANDARD_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64 complex64 complex128"


def _dtype_of(x: Any) -> Any:
    return (
        x.dtype if isinstance(x, (Tensor, np.ndarray)) else as_dtype(x) if isinstance(x, str) and x == "bfloat16" else x
    )


class _Limits:
    dtype: np.dtype[Any]
    bits: int
    max: float
    min: float

    def __repr__(self) -> str:
        return f"{type(self).__name__}(min={self.min}, max={self.max}, dtype={self.dtype})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Limits) and other.dtype == self.dtype

    def __hash__(self) -> int:
        return hash(self.dtype)


class finfo(_Limits):
    """The limits of a floating-point dtype or tensor, as Python numbers. A complex one has those of its parts."""

    def __init__(self, type: Any, /) -> None:
        limits = float_info(as_dtype(_dtype_of(type)))
        self.dtype, self.bits, self.precision = limits.dtype, limits.bits, limits.precision
        self.eps, self.max, self.min = float(limits.eps), float(limits.max), float(limits.min)
        self.smallest_normal = self.tiny = float(limits.smallest_normal)
        self.smallest_subnormal, self.resolution = float(limits.smallest_subnormal), float(limits.resolution)


class iinfo(_Limits):
    """The limits of an integer dtype or tensor, as Python numbers."""

    def __init__(self, type: Any, /) -> None:
        limits = np.iinfo(as_dtype(_dtype_of(type)))
        self.dtype, self.bits, self.max, self.min = limits.dtype, limits.bits, limits.max, limits.min


def _names_bfloat16(x: Any) -> bool:
    return isinstance(x, (np.dtype, type)) and is_bfloat16(np.dtype(x))


def isdtype(dtype: DTypeLike, kind: Kind) -> bool:
    """Whether ``dtype`` is ``kind``: a dtype, a name, or any of a tuple of these.

    The names are "bool", "signed integer", "unsigned integer", "integral", "real floating", "complex floating"
    and "numeric".
    """
    if isinstance(kind, tuple):
        return any([isdtype(dtype, each) for each in kind])  # noqa: C419  (each kind is checked)
    if _names_bfloat16(dtype) or _names_bfloat16(kind):
        return np.isdtype(np.float16, kind) if isinstance(kind, str) else np.dtype(dtype) == np.dtype(kind)
    return np.isdtype(dtype, kind)  # type: ignore[arg-type]


def can_cast(from_: Any, to: DTypeLike, /) -> bool:
    """Whether promotion can turn a dtype, or a tensor's, into ``to``."""
    return np.can_cast(_dtype_of(from_), to)


def _for_promotion(x: Any) -> Any:
    if isinstance(x, Tensor) and traits.is_scalar(x) and traits.spec_of(x).weak:
        return x.dtype.type().item()  # a Python number that was passed to a transform
    return _dtype_of(x)


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype that arithmetic on these tensors, dtypes and Python numbers gives."""
    return common_dtype(*[_for_promotion(each) for each in arrays_and_dtypes])


def _has_float64(device: str | None) -> bool:
    number = core.device_number(device)
    return number == 0 or bool(core.backend(number).has_float64)


class NamespaceInfo:
    """The Array API's inspection namespace."""

    def capabilities(self) -> dict[str, Any]:
        """The optional features of the standard. Under ``vmap`` and ``jit``, no shape may depend on the data."""
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> Device:
        """Where this thread makes new tensors."""
        return core.device_numbered(core.device_number(None))

    def devices(self) -> tuple[Device, ...]:
        """The CPU, and then each OpenCL device, best first."""
        return tuple(placement.devices())

    def default_dtypes(self, *, device: str | None = None) -> dict[str, np.dtype[Any]]:
        """The widest dtype of each kind that ``device`` holds."""
        real, pair = (np.float64, np.complex128) if _has_float64(device) else (np.float32, np.complex64)
        kinds = {"real floating": real, "complex floating": pair, "integral": np.int64, "indexing": np.int64}
        return {kind: np.dtype(each) for kind, each in kinds.items()}

    def dtypes(self, *, device: str | None = None, kind: Kind | None = None) -> dict[str, np.dtype[Any]]:
        """The standard's dtypes that ``device`` holds, by name; only those of ``kind`` if it is given."""
        lacking = () if _has_float64(device) else ("float64", "complex128")
        held = {name: np.dtype(name) for name in _STANDARD_DTYPES.split() if name not in lacking}
        return {name: dtype for name, dtype in held.items() if kind is None or isdtype(dtype, kind)}


def __array_namespace_info__() -> NamespaceInfo:
    """An object whose methods tell the capabilities, devices and dtypes of ``eager``."""
    return NamespaceInfo()
