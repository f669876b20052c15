"""ndarray's methods and attributes on Tensor.

The common call of each goes straight to its function. Any rarer keyword takes the route of NumPy's function of the
same name, which either follows it or refuses it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core import ref, traits
from eager._core.calls import Router, routed_method
from eager._core.convert import as_tensor, create, operand
from eager._core.dtypes import is_complex
from eager._core.functions import accumulating_method, selecting_method
from eager._core.layout import as_dtype
from eager._core.tensor import Tensor, add_attribute
from eager._kernels.reduce import total
from eager.api import arithmetic, habits, manipulation, ordering, reductions
from eager.api.fallback import is_elsewhere
from eager.api.flags import base, flags, in_fortran_order, is_f_ordered, strides
from eager.api.reductions import Axis
from eager.methods.flat import Flat, element
from eager.methods.own import copy_of
from eager.primitives import elementwise
from eager.primitives import reductions as folds

_Method = Callable[..., Any]

# The methods that only call NumPy's function, with the parameters that `help` shows.
_FORWARDED = {
    "argpartition": "kth, axis=-1, kind='introselect'",
    "choose": "choices, out=None, mode='raise'",
    "diagonal": "offset=0, axis1=0, axis2=1",
    "dot": "b, out=None",
    "nonzero": "",
    "repeat": "repeats, axis=None",
    "searchsorted": "v, side='left', sorter=None",
    "take": "indices, axis=None, out=None, mode='raise'",
    "trace": "offset=0, axis1=0, axis2=1, dtype=None, out=None",
}


def _named(name: str, method: _Method) -> _Method:
    method.__name__, method.__qualname__ = name, f"Tensor.{name}"
    method.__doc__ = f"``np.{name}`` of the tensor."
    return method


def _like_numpy(name: str) -> _Method:
    def find_route() -> Router:
        from eager.numpy._dispatch import route_for

        return route_for(getattr(np, name))

    method = routed_method(find_route)
    _named(name, method)
    vars(method)["__text_signature__"] = f"(self, {_FORWARDED[name]})"
    return method


def _general(name: str) -> _Method:
    return habits.refusing_keywords(getattr(np, name))


def mean(
    self: Tensor,
    axis: Axis = None,
    dtype: DTypeLike | None = None,
    out: Any = None,
    keepdims: bool = False,
    **options: Any,
) -> Any:
    """``np.mean`` of the tensor."""
    if out is None and not options:
        return reductions.mean(self, axis, dtype, keepdims=keepdims)
    habits.refuse_keywords("mean", options)
    return np.mean(self, axis, dtype, out, keepdims, **options)


def _selecting(primitive: Any, dtype: DTypeLike | None = None) -> _Method:
    name = primitive.name
    return _named(name, selecting_method(primitive, dtype, name.startswith("arg"), _general(name)))


def _spread(name: str) -> _Method:
    ours, general = getattr(reductions, name), _general(name)

    def method(
        self: Tensor,
        axis: Axis = None,
        dtype: DTypeLike | None = None,
        out: Any = None,
        ddof: float = 0,
        keepdims: bool = False,
        **options: Any,
    ) -> Any:
        if dtype is None and out is None and not options:
            return ours(self, axis, correction=ddof, keepdims=keepdims)
        return general(self, axis, dtype, out, ddof, keepdims, **options)

    return _named(name, method)


def _running(name: str, ours: Callable[..., Tensor]) -> _Method:
    def method(self: Tensor, axis: int | None = None, dtype: DTypeLike | None = None, out: Any = None) -> Any:
        if out is not None:
            return getattr(np, name)(self, axis, dtype, out)
        flat = axis is None or self.ndim == 0
        return ours(self.reshape(-1) if flat else self, axis=axis, dtype=dtype)

    return _named(name, method)


def copy(self: Tensor, order: str | None = "C") -> Tensor:
    """An independent tensor with the same contents. Memory is duplicated when one of the two is written."""
    if order != "C" and in_fortran_order(self, order):
        return manipulation.permute_dims(copy_of(manipulation.permute_dims(self)))
    return copy_of(self)


def astype(
    self: Tensor,
    dtype: DTypeLike,
    order: str | None = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: str | None = None,
) -> Tensor:
    """The tensor in ``dtype``. With ``copy=False`` one that needs no change is returned as it is."""
    if order == "K" and casting == "unsafe" and subok:
        if copy and dtype is not None and self.ndim:
            return create(self, dtype, True, device)
        return arithmetic.astype(self, dtype, copy=copy, device=device)
    if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):
        raise TypeError(f"astype: cannot cast {self.dtype} to {np.dtype(dtype)} under casting={casting!r}")
    source = self if subok or type(self) is Tensor else ref.alias(self, Tensor)
    found = arithmetic.astype(source, dtype, copy=copy, device=device)
    if order == "K":
        return found
    if in_fortran_order(self, order):
        return found if is_f_ordered(found) else found.copy("F")
    return found if traits.is_c_ordered(found) else copy_of(found)


def fill(self: Tensor, value: Any) -> None:
    """Set every element to ``value``."""
    if operand(value).ndim:
        raise ValueError("fill: the value must be a single number")
    self[...] = value


def conj(self: Tensor) -> Tensor:
    """The complex conjugate. A real tensor is returned as it is."""
    return elementwise.conj(self) if is_complex(self.dtype) else self


def clip(self: Tensor, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
    """The elements limited to a range. A bound of None is left out."""
    if out is None and not options:
        return arithmetic.clip(self, min, max)
    return np.clip(self, min, max, out, **options)


def round(self: Tensor, decimals: int = 0, out: Any = None) -> Any:
    """The elements rounded to ``decimals`` places, halves to even."""
    return arithmetic.round(self, decimals) if out is None else np.round(self, decimals, out)


def argsort(
    self: Tensor, axis: int | None = -1, kind: Any = None, *, descending: bool = False, stable: bool | None = None
) -> Tensor:
    """The indices that sort the tensor. Every ``kind`` is stable."""
    if kind is not None:
        ordering.check_kind(kind, stable)
    if descending and traits.is_from_ndarray(self):  # it stands for an ndarray, whose NaNs come last
        from eager.numpy import _sorting

        return _sorting.argsort(self, axis, descending=True)
    return ordering.argsort(self, axis, descending=descending)


def sort(
    self: Tensor, axis: int = -1, kind: Any = None, *, stable: bool | None = None, descending: bool | None = None
) -> None:
    """Sort in place, with NaN last in either order. Every ``kind`` is stable."""
    if descending is not None:
        from eager.numpy import _sorting

        self[...] = _sorting.sort(self, operator.index(axis), kind, stable=stable, descending=descending)
        return
    if kind is not None:
        ordering.check_kind(kind, stable)
    self[...] = ordering.sort(self, operator.index(axis))


def partition(self: Tensor, kth: Any, axis: int = -1, kind: Any = "introselect") -> None:
    """``np.partition``, in place."""
    self[...] = np.partition(self, kth, operator.index(axis), kind)


def compress(self: Tensor, condition: Any, axis: int | None = None, out: Any = None) -> Any:
    """The slices along ``axis`` for which ``condition`` holds."""
    return np.compress(condition, self, axis, out)


def put(self: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
    """Write ``values`` at these positions of the flattened tensor."""
    np.put(self, indices, values, mode)


@habits.refusing_lengths
def view(self: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """A view of all of the tensor. Another ``dtype`` reinterprets its memory, which no transform can follow."""
    is_same = dtype is None or as_dtype(dtype) == self.dtype
    if isinstance(dtype, (str, np.dtype)) and not np.dtype(dtype).isnative:
        raise TypeError(f"view: a tensor's bytes are in this machine's order, unlike {dtype}; use x.numpy().view(...)")
    if is_same:
        return self[()] if traits.is_scalar(self) else self[...]
    if is_elsewhere(self):
        raise ValueError("view: the bytes of a tensor that is sharded or on a device cannot be shared; use x.numpy()")
    return as_tensor(ref.share(self, "view with another dtype").view(dtype))


def tobytes(self: Tensor, order: Any = "C") -> bytes:
    """The bytes of the elements. No gradient flows through them."""
    return self.numpy().tobytes("F" if in_fortran_order(self, order) and order != "K" else "C")


def _part(function: Callable[[Tensor], Any], doc: str | None) -> property:
    return property(function, lambda self, value: function(self).__setitem__(..., value), doc=doc)


_WRITTEN_OUT: list[_Method] = [
    *(argsort, astype, clip, compress, conj, copy, fill, mean, partition, put, round, sort),
    *(tobytes, view, manipulation.squeeze),
]
_ATTRIBUTES: dict[str, Any] = {
    **{method.__name__: method for method in _WRITTEN_OUT},
    **{each.name: _named(each.name, accumulating_method(each, _general(each.name))) for each in (total, folds.product)},
    **{each.name: _selecting(each, bool) for each in (folds.all_true, folds.any_true)},
    **{
        each.name: _selecting(each)
        for each in (folds.largest, folds.smallest, folds.first_largest, folds.first_smallest)
    },
    **{name: _spread(name) for name in ("std", "var")},
    **{name: _like_numpy(name) for name in _FORWARDED},
    "cumprod": _running("cumprod", ordering.cumulative_prod),
    "cumsum": _running("cumsum", ordering.cumulative_sum),
    "conjugate": conj,
    "real": _part(arithmetic.real, arithmetic.real.__doc__),
    "imag": _part(arithmetic.imag, arithmetic.imag.__doc__),
    "flat": _part(Flat, "The elements in C order, to index, write or iterate over."),
    "base": property(base),
    "flags": property(flags),
    "strides": property(strides),
    "itemsize": property(lambda self: self.dtype.itemsize, doc="The bytes in one element."),
    "nbytes": property(lambda self: self.size * self.dtype.itemsize, doc="The bytes in all the elements."),
    "_element": element,
}

for _name, _attribute in _ATTRIBUTES.items():
    add_attribute(_name, _attribute)
