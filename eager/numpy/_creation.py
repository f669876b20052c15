"""NumPy's functions that make arrays from arrays: copies, look-alikes, ranges and grids."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core.creation import filled_like
from eager._core.dtypes import common_dtype
from eager._core.layout import as_shape
from eager._core.tensor import Tensor
from eager.api import arithmetic, creation, manipulation, rearranging
from eager.api.coercion import cast, checked, tensor, tensors, unless_weak
from eager.numpy._registry import implements
from eager.numpy._shapes import broadcast_arrays, is_fortran
from eager.primitives.elementwise import log10, multiply, sign, subtract

_DType = DTypeLike | None


def _in_order(operation: str, x: Tensor, order: str | None, model: Tensor) -> Tensor:
    return x.T.copy().T if is_fortran(operation, model, order) else x


# Every result is a tensor, so `subok` has nothing to choose from.
@implements(np.copy)
def copy(a: Any, order: str | None = "K", subok: bool = False) -> Tensor:
    return _in_order("copy", creation.array(a), order, tensor(a))


implements(np.astype)(arithmetic.astype)


def _like(make: Callable[..., Tensor], a: Any, dtype: _DType, order: str | None, shape: Any, device: Any) -> Tensor:
    x = tensor(a)
    if shape is None:
        made = creation.made_like(make, x, dtype, device)
    else:
        made = make(
            shape=as_shape("full_like", shape), dtype=x.dtype if dtype is None else dtype, device=device or x.device
        )
    return made if order == "K" else _in_order("full_like", made, order, x)


def _constant_like(make: Callable[..., Tensor], number: int | None) -> Callable[..., Tensor]:
    def like(
        a: Any, dtype: _DType = None, order: str = "K", subok: bool = True, shape: Any = None, *, device: Any = None
    ) -> Tensor:
        made = filled_like(a, number, dtype, device) if order == "K" and shape is None else None
        return _like(make, a, dtype, order, shape, device) if made is None else made

    return like


zeros_like = implements(np.zeros_like)(_constant_like(creation.zeros, 0))
ones_like = implements(np.ones_like)(_constant_like(creation.ones, 1))
empty_like = implements(np.empty_like)(_constant_like(creation.empty, None))


@implements(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: _DType = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    return _like(partial(creation.full, fill_value=fill_value), a, dtype, order, shape, device)


@implements(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: _DType = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    found = creation.linspace(start, stop, num, dtype=dtype, device=device, endpoint=endpoint)
    found = manipulation.moveaxis(found, 0, axis) if axis else found
    if not retstep:
        return found
    gaps = num - bool(endpoint)
    return found, subtract(multiply(stop, 1.0), start) / gaps if gaps > 0 else np.nan


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, base: Any = 10.0, dtype: _DType = None, axis: int = 0
) -> Tensor:
    if np.ndim(base):
        start, stop, base = broadcast_arrays(*tensors(start, stop, base))
    exponents, bases = tensors(linspace(start, stop, num, endpoint), base)
    found = unless_weak(base, bases) ** exponents
    return cast(manipulation.moveaxis(found, 0, axis), dtype)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: _DType = None, axis: int = 0
) -> Tensor:
    first, last = tensors(start, stop)
    wide = common_dtype(first.dtype, last.dtype, 1.0, *([] if dtype is None else [dtype]))
    wide = np.promote_types(wide, np.float64) if dtype is None else wide
    first, last = cast(first, wide), cast(last, wide)
    first = checked(first, (first == 0) | (last == 0), ValueError, "geomspace: a geometric sequence has no zero")
    direction = sign(first)
    found = logspace(log10(first / direction), log10(last / direction), num, endpoint) * direction
    found[:1] = first
    if endpoint and num > 1:
        found[-1] = last
    return cast(manipulation.moveaxis(found, 0, axis), dtype)


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: Any = "xy") -> Any:
    vectors = tensors(*xi)
    if indexing not in ("xy", "ij") or (copy and not sparse):
        return rearranging.meshgrid(*vectors, indexing=indexing)
    places = list(range(len(xi)))
    places[:2] = places[:2][:: -1 if indexing == "xy" else 1]
    lines = [
        x.reshape([x.size if k == own else 1 for k in range(len(xi))]) for x, own in zip(vectors, places, strict=True)
    ]
    return tuple(x.copy() if copy else x for x in lines) if sparse else broadcast_arrays(*lines)
