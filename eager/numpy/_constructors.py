"""NumPy's constructors, which reach the table only through ``like=`` or ``eager.numpy``."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core import ref, traits
from eager._core.calls import holds_tensor
from eager._core.convert import create
from eager._core.dtypes import category_of
from eager._core.tensor import Tensor
from eager.api import creation
from eager.api.flags import in_fortran_order
from eager.numpy._registry import Unsupported, implements


def _numeric(dtype: DTypeLike | None) -> np.dtype[Any] | None:
    found = None if dtype is None else np.dtype(dtype)
    if found is not None and (category_of(found) not in "biufc" or found.char in "gG" or not found.isnative):
        raise Unsupported(f"no tensor has dtype {found}")
    return found


@implements(np.array)
def array(
    object: Any,
    dtype: DTypeLike | None = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Tensor:
    if type(object) is list and copy and order == "K" and not ndmin:
        return create(object, _numeric(dtype), None, None)
    source = creation.asarray(object, _numeric(dtype), copy=False if copy is False else None)
    x = source if subok or type(source) is Tensor else ref.alias(source, Tensor)
    fortran = in_fortran_order(x, order or "K")
    moves = order not in (None, "K", "A") and not (x.flags.f_contiguous if fortran else x.flags.c_contiguous)
    if moves and copy is False:
        raise ValueError(f"np.array: this tensor cannot be in order {order!r} without a copy")
    if moves or (copy and not isinstance(object, (list, tuple))):
        x = x.copy("F" if fortran else "C")
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@implements(np.asarray)
def asarray(
    a: Any, dtype: DTypeLike | None = None, order: str | None = None, *, copy: bool | None = None, device: Any = None
) -> Tensor:
    if order is device is copy is None and isinstance(a, Tensor):
        return creation.asarray(a, _numeric(dtype))
    found = array(a, dtype, copy=copy, order=order, subok=True)
    return found if device is None else creation.asarray(found, device=device, copy=False if copy is False else None)


implements(np.asanyarray)(asarray)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: DTypeLike | None = None) -> Tensor:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: DTypeLike | None = None) -> Tensor:
    return array(a, dtype, copy=None, order="F", ndmin=1)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: Any, dtype: DTypeLike | None = None, order: str | None = None) -> Tensor:
    found = asarray(a, dtype, order)
    if not np.isfinite(found).all():
        raise ValueError("np.asarray_chkfinite: the array holds inf or NaN")
    return found


def _made(make: Callable[..., Tensor], data: Any, *args: Any, order: str = "C", device: Any = None) -> Tensor:
    # What NumPy would have made from sizes alone may meet any device, as an ndarray does.
    if device is None and not holds_tensor(data):
        made = traits.marked_as_ndarray(make(*args, device="cpu"))
    else:
        made = make(*args, device=device)
    return made.copy("F") if in_fortran_order(made, order) else made


def _filled(make: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def fill(shape: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: Any = None) -> Tensor:
        return _made(make, (), shape, _numeric(dtype), order=order, device=device)

    return fill


implements(np.zeros)(_filled(creation.zeros))
implements(np.ones)(_filled(creation.ones))
implements(np.empty)(_filled(creation.empty))


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: DTypeLike | None = None, order: str = "C", *, device: Any = None
) -> Tensor:
    return _made(creation.full, [fill_value], shape, fill_value, _numeric(dtype), order=order, device=device)


@implements(np.eye)
def eye(
    N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = float, order: str = "C", *, device: Any = None
) -> Tensor:
    return _made(creation.eye, (), N, M, k, _numeric(dtype), order=order, device=device)


@implements(np.identity)
def identity(n: int, dtype: DTypeLike | None = None) -> Tensor:
    return _made(creation.eye, (), n, n, 0, _numeric(dtype))


@implements(np.arange)
def arange(*bounds: Any, dtype: DTypeLike | None = None, device: Any = None, **named: Any) -> Tensor:
    names = ("stop",) if len(bounds) == 1 and "stop" not in named else ("start", "stop", "step", "dtype")
    given = dict(zip(names, bounds, strict=False))
    if len(bounds) > 4 or given.keys() & named.keys() or named.keys() - {"start", "stop", "step"}:
        raise TypeError("np.arange takes start, stop, step and dtype, each at most once")
    given |= named
    if "stop" not in given:
        raise TypeError("np.arange needs a stop")
    ends = [given.get("start", 0), given["stop"], 1 if given.get("step") is None else given["step"]]
    return _made(creation.arange, ends, *ends, _numeric(given.get("dtype", dtype)), device=device)
