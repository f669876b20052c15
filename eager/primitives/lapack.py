"""Ways into NumPy's LAPACK, and solvers that it does not offer. None needs SciPy, whose BLAS would fight NumPy's."""

import ctypes
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.dtypes import category_of, is_complex
from eager._kernels.gufunc import Gufunc, loops_of
from eager._kernels.matrix_loops import triangular_loops

Array = NDArray[Any]

_BLOCK = 32
_MODULE = "numpy.linalg._umath_linalg"
# A routine's name in the OpenBLAS of NumPy's wheels, in Apple's Accelerate and elsewhere, by whether integers are wide.
_SPELLINGS = {True: ("scipy_{}_64_", "{}$NEWLAPACK$ILP64", "{}_64_"), False: ("scipy_{}_", "{}$NEWLAPACK", "{}_")}


def private_gufunc(module: str, name: str, signature: str, **options: Any) -> Gufunc:
    """One of the gufuncs behind NumPy's functions. They are no promise of NumPy's, so it may have no loops."""
    try:
        ufunc = getattr(import_module(module), name, None)
    except ImportError:
        ufunc = None
    return Gufunc(signature, loops_of(ufunc, signature), **options)


def gufunc(name: str, signature: str, failure: str | None = None, finite: bool = False) -> Gufunc:
    """That of ``numpy.linalg``. ``failure`` is the message for LAPACK's; with ``finite``, inf and NaN are one."""
    return private_gufunc(
        _MODULE,
        name,
        signature,
        failure=(np.linalg.LinAlgError, failure) if failure else None,
        refusal=(np.linalg.LinAlgError, f"{failure}: the matrix holds inf or NaN") if finite else None,
    )


@cache
def lu_routines() -> dict[str, Any] | None:
    """``getrf``, ``getrs`` and ``trsm`` of NumPy's LAPACK, and its integer type; None if it hides them."""
    try:
        module: Any = import_module(_MODULE)
        library, wide = ctypes.CDLL(module.__file__), module._ilp64
    except (ImportError, AttributeError, OSError):
        return None
    names = ("dgetrf", "dgetrs", "dtrsm", "zgetrf", "zgetrs", "ztrsm")
    for pattern in _SPELLINGS[wide]:
        if all(hasattr(library, pattern.format(name)) for name in names):
            found = {name: getattr(library, pattern.format(name)) for name in names}
            return found | {"integer": ctypes.c_int64 if wide else ctypes.c_int32}
    return None


@cache
def triangular_solver(refusal: str | None) -> Gufunc:
    """Takes ``a``, ``b`` and the flags of ``matrix_loops``. ``refusal`` is the message for inf and NaN, if any."""
    loops, routines = [], lu_routines()
    if routines:
        real, complex_ = (ctypes.cast(routines[name], ctypes.c_void_p).value or 0 for name in ("dtrsm", "ztrsm"))
        loops = triangular_loops(real, complex_, routines["integer"] is ctypes.c_int64)
    return Gufunc("(m,m),(m,n),()->(m,n)", loops, refusal=(ValueError, refusal) if refusal else None, checked=2)


def _call(name: str, dtype: np.dtype[Any], *arguments: Any) -> int:
    routines: Any = lu_routines()
    passed: list[Any] = []
    integer, lengths = routines["integer"], []
    for each in arguments:
        if isinstance(each, np.ndarray):
            each = each if category_of(each.dtype) != "i" else each.astype(integer, copy=False)
            passed.append(each.ctypes.data_as(ctypes.c_void_p))
        elif isinstance(each, bytes):
            passed.append(each)
            lengths.append(ctypes.c_size_t(len(each)))  # Fortran's hidden argument
        else:
            passed.append(ctypes.byref(integer(each)))
    status = integer()
    routines[("z" if is_complex(dtype) else "d") + name](*passed, ctypes.byref(status), *lengths)
    return int(status.value)


def lu_factor(a: Array) -> tuple[Array, Array]:
    """The factors of each matrix, transposed and in double precision, and its pivots."""
    routines: Any = lu_routines()
    n = a.shape[-1]
    factors = np.array(a.mT, np.promote_types(a.dtype, np.float64), order="C")
    pivots = np.empty(a.shape[:-1], routines["integer"])
    for index in np.ndindex(a.shape[:-2]):
        if _call("getrf", factors.dtype, n, n, factors[index], n, pivots[index]):
            raise np.linalg.LinAlgError("Singular matrix")
    return factors, pivots


def lu_solve(factors: Array, pivots: Array, b: Array, adjoint: bool) -> Array:
    (n, count), batch = b.shape[-2:], np.broadcast_shapes(factors.shape[:-2], b.shape[:-2])
    dtype = np.promote_types(factors.dtype, b.dtype)
    factors = np.broadcast_to(np.ascontiguousarray(factors, dtype), (*batch, n, n))
    pivots = np.broadcast_to(np.ascontiguousarray(pivots), (*batch, n))
    x = np.array(np.broadcast_to(b.mT, (*batch, count, n)), dtype, order="C")
    for index in np.ndindex(batch) if count else ():
        _call("getrs", dtype, b"C" if adjoint else b"N", n, count, factors[index], n, pivots[index], x[index], n)
    return x.mT


def in_double(a: Array) -> Array:
    return a.astype(np.promote_types(a.dtype, np.float64), copy=False)


def finite_matrices(a: Array) -> Array:
    """LAPACK's SVD may never return if it meets an infinity."""
    if not np.isfinite(a).all():
        raise np.linalg.LinAlgError("SVD did not converge: the matrix holds inf or NaN")
    return a


def finite_svd(a: Array, full: bool) -> Any:
    return np.linalg.svd(finite_matrices(a), full)


@cache
def _upper_mask(n: int) -> Array:
    return np.tri(n, dtype=bool).T


def substitute(a: Array, b: Array, lower: bool, unit: bool) -> Array:
    """Solves with one triangle of ``a``, in quadratic time for each column of ``b``."""
    n = a.shape[-1]
    if n > _BLOCK:
        first, second = (slice(n // 2), slice(n // 2, n))[:: 1 if lower else -1]
        known = substitute(a[..., first, first], b[..., first, :], lower, unit)
        rest = substitute(a[..., second, second], b[..., second, :] - a[..., second, first] @ known, lower, unit)
        return np.concatenate((known, rest) if lower else (rest, known), -2)
    # An upper triangle has nothing to eliminate and so is never pivoted: the general solver just substitutes.
    step = -1 if lower else 1
    upper = np.where(_upper_mask(n), a[..., ::step, ::step], 0)
    if unit:
        upper[..., range(n), range(n)] = 1
    return np.linalg.solve(upper, b[..., ::step, :])[..., ::step, :]


def in_one_call(solver: Callable[[Array], Array], a: Array, b: Array) -> Array:
    """``solver(b)``. A batch that shares one matrix becomes more columns, so that the matrix is factored once."""
    n = a.shape[-1]
    if b.ndim == 2 or a.size != n * n or not b.size:
        return solver(b)
    rows_first = np.moveaxis(b, -2, 0)
    return np.moveaxis(solver(rows_first.reshape(n, -1)).reshape(rows_first.shape), 0, -2)
