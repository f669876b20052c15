"""ndarray's methods and attributes on Tensor.

The common call of each goes straight to its function. Any rarer keyword takes the route of NumPy's function of the
same name, which either follows it or refuses it.
"""

import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from eager._core import cell
from eager._core.convert import as_tensor, operand
from eager._core.functions import accumulating_method, selecting_method
from eager._core.tensor import Tensor, add_attribute
from eager._kernels.reduce import total
from eager.api import arithmetic, manipulation, ordering, reductions
from eager.api.fallback import is_elsewhere
from eager.api.methods import copy_of
from eager.api.reductions import Axis
from eager.primitives import elementwise
from eager.primitives import reductions as folds

_Method = Callable[..., Any]


def _named(name: str, method: _Method) -> _Method:
    method.__name__, method.__qualname__ = name, f"Tensor.{name}"
    method.__doc__ = f"``np.{name}`` of the tensor."
    return method


def _like_numpy(name: str) -> _Method:
    function = getattr(np, name)
    return _named(name, lambda self, *args, **kwargs: function(self, *args, **kwargs))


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
    return np.mean(self, axis, dtype, out, keepdims, **options)


def _selecting(primitive: Any, dtype: DTypeLike | None = None) -> _Method:
    name = primitive.name
    return _named(name, selecting_method(primitive, dtype, name.startswith("arg"), getattr(np, name)))


def _spread(name: str) -> _Method:
    ours, general = getattr(reductions, name), getattr(np, name)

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


def _is_f_ordered(x: Tensor) -> bool:
    return cell.is_c_ordered(manipulation.permute_dims(x))


def in_fortran_order(x: Tensor, order: str | None) -> bool:
    """Whether NumPy's ``order=`` asks for the first axis of ``x`` to vary fastest."""
    letter = "C" if order is None else str(order).upper()
    if letter not in ("C", "F", "A", "K"):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', not {order!r}")
    return x.ndim > 1 and (letter == "F" or (letter != "C" and _is_f_ordered(x) and not cell.is_c_ordered(x)))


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
        return arithmetic.astype(self, dtype, copy=copy, device=device)
    if casting != "unsafe" and not np.can_cast(self.dtype, dtype, casting):
        raise TypeError(f"astype: cannot cast {self.dtype} to {np.dtype(dtype)} under casting={casting!r}")
    source = self if subok or type(self) is Tensor else cell.alias(self, Tensor)
    found = arithmetic.astype(source, dtype, copy=copy, device=device)
    if order == "K":
        return found
    if in_fortran_order(self, order):
        return found if _is_f_ordered(found) else found.copy("F")
    return found if cell.is_c_ordered(found) else copy_of(found)


def fill(self: Tensor, value: Any) -> None:
    """Set every element to ``value``."""
    if operand(value).ndim:
        raise ValueError("fill: the value must be a single number")
    self[...] = value


def conj(self: Tensor) -> Tensor:
    """The complex conjugate. A real tensor is returned as it is."""
    return elementwise.conj(self) if self.dtype.kind == "c" else self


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
        np.empty(0).sort(kind=kind, stable=stable)  # NumPy knows which kinds there are
    return ordering.argsort(self, axis, descending=descending)


def sort(self: Tensor, axis: int = -1, kind: Any = None, *, stable: bool | None = None) -> None:
    """Sort in place. Every ``kind`` is stable."""
    if kind is not None:
        np.empty(0).sort(kind=kind, stable=stable)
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


def view(self: Tensor, dtype: DTypeLike | None = None) -> Tensor:
    """A view of all of the tensor. Another ``dtype`` reinterprets its memory, which no transform can follow."""
    if dtype is None or np.dtype(dtype) == self.dtype:
        return self[()] if cell.is_scalar(self) else self[...]
    if is_elsewhere(self):
        raise ValueError("view: the bytes of a tensor that is sharded or on a device cannot be shared; use x.numpy()")
    return as_tensor(cell.share(self, "view with another dtype").view(dtype))


def tobytes(self: Tensor, order: Any = "C") -> bytes:
    """The bytes of the elements. No gradient flows through them."""
    return self.numpy().tobytes("F" if in_fortran_order(self, order) and order != "K" else "C")


class Flat:
    """``x.flat``: the elements in C order, to index, write or iterate over."""

    def __init__(self, base: Tensor) -> None:
        self.base, self.index = base, 0

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Tensor]:
        return self

    def __next__(self) -> Tensor:
        if self.index >= self.base.size:
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def __getitem__(self, key: Any) -> Tensor:
        if type(key) is int and 0 <= key < self.base.size:
            return self.base[np.unravel_index(key, self.base.shape)]
        return copy_of(self.base.reshape(-1)[key])

    def __setitem__(self, key: Any, data: Any) -> None:
        in_place = cell.is_c_ordered(self.base) and not cell.is_scalar(self.base)
        line = self.base.reshape(-1, copy=not in_place)
        values = arithmetic.as_operand(data)
        if values.size == 1:
            line[key] = data if values.ndim == 0 else values.reshape(())
        elif values.size:  # NumPy repeats or cuts the values to fit
            chosen = line[key]
            line[key] = values.reshape(-1)[np.arange(chosen.size).reshape(chosen.shape) % values.size]
        if not in_place:
            self.base[...] = line.reshape(self.base.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Any:
        return np.array(self.base.ravel(), dtype, copy=copy)

    def copy(self) -> Tensor:
        """The elements as a new tensor with one axis."""
        return self.base.flatten()


class Flags(NamedTuple):
    """``x.flags``: what NumPy would say of an array with this history. They cannot be set."""

    c_contiguous: bool
    f_contiguous: bool
    owndata: bool
    writeable: bool
    aligned: bool = True

    @property
    def contiguous(self) -> bool:
        return self.c_contiguous

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    def __getitem__(self, key: Any) -> Any:
        names = {name.upper(): name for name in (*self._fields, "contiguous")}
        return getattr(self, (names | {name[0].upper(): name for name in self._fields})[key])


def _base(self: Tensor) -> Tensor | None:
    """The tensor that a view shows; otherwise None."""
    owner = cell.owner(self)
    return None if owner is self else owner


def _flags(self: Tensor) -> Flags:
    """The tensor's order, and whether it is a view or can be written."""
    writable = not cell.is_readonly(self) and not cell.is_scalar(self)
    return Flags(
        self.size == 0 or cell.is_c_ordered(self), self.size == 0 or _is_f_ordered(self), _base(self) is None, writable
    )


def _strides(self: Tensor) -> tuple[int, ...]:
    """The strides in bytes that ``np.asarray`` of the tensor has on the CPU."""
    return tuple(stride * self.dtype.itemsize for stride in cell.logical_strides(self))


def _element(self: Tensor, *index: Any) -> Tensor:
    """What ``item(*index)`` names."""
    positions = tuple(map(operator.index, index[0] if len(index) == 1 and isinstance(index[0], tuple) else index))
    if len(positions) == 1 and self.ndim != 1:
        return Flat(self)[positions[0]]
    if positions and len(positions) != self.ndim:
        raise ValueError(f"item: {len(positions)} indices do not name an element of shape {self.shape}")
    return self[positions]


def _part(function: Callable[[Tensor], Any], doc: str | None) -> property:
    return property(function, lambda self, value: function(self).__setitem__(..., value), doc=doc)


_WRITTEN_OUT: list[_Method] = [
    *(argsort, astype, clip, compress, conj, copy, fill, mean, partition, put, round, sort),
    *(tobytes, view, manipulation.squeeze),
]
_ATTRIBUTES: dict[str, Any] = {
    **{method.__name__: method for method in _WRITTEN_OUT},
    **{
        each.name: _named(each.name, accumulating_method(each, getattr(np, each.name)))
        for each in (total, folds.product)
    },
    **{each.name: _selecting(each, bool) for each in (folds.all_true, folds.any_true)},
    **{
        each.name: _selecting(each)
        for each in (folds.largest, folds.smallest, folds.first_largest, folds.first_smallest)
    },
    **{name: _spread(name) for name in ("std", "var")},
    **{
        name: _like_numpy(name)
        for name in "argpartition choose diagonal dot nonzero repeat searchsorted take trace".split()
    },
    "cumprod": _running("cumprod", ordering.cumulative_prod),
    "cumsum": _running("cumsum", ordering.cumulative_sum),
    "conjugate": conj,
    "real": _part(arithmetic.real, arithmetic.real.__doc__),
    "imag": _part(arithmetic.imag, arithmetic.imag.__doc__),
    "flat": _part(Flat, "The elements in C order, to index, write or iterate over."),
    "base": property(_base),
    "flags": property(_flags),
    "strides": property(_strides),
    "itemsize": property(lambda self: self.dtype.itemsize, doc="The bytes in one element."),
    "nbytes": property(lambda self: self.size * self.dtype.itemsize, doc="The bytes in all the elements."),
    "_element": _element,
}

for _name, _attribute in _ATTRIBUTES.items():
    add_attribute(_name, _attribute)
