"""``numpy.linalg``, where its names and rules differ from those of ``eager.linalg``."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from eager import linalg
from eager._core.convert import as_tensor, result
from eager._core.dtypes import is_complex, is_float
from eager._core.layout import axis_index
from eager._core.tensor import Tensor
from eager.api import reductions
from eager.api.arithmetic import astype, imag, real, where
from eager.api.manipulation import moveaxis
from eager.api.operands import as_operand
from eager.api.ordering import argsort
from eager.api.searching import take_along_axis
from eager.linalg._arguments import known_to_hold, matrices, squares
from eager.numpy._registry import Unsupported, implements
from eager.primitives.elementwise import abs as magnitude
from eager.primitives.elementwise import conj, isnan
from eager.primitives.matrices import hermitian_from
from eager.primitives.solving import inverse_or_nan

_ABSENT: Any = object()


def _taking_a(ours: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a: ours(a)


for _name in ("cholesky", "cross", "diagonal", "matmul", "matrix_norm", "matrix_transpose", "norm", "outer"):
    implements(getattr(np.linalg, _name))(getattr(linalg, _name))
for _name in ("svdvals", "tensordot", "trace", "vecdot", "vector_norm"):
    implements(getattr(np.linalg, _name))(getattr(linalg, _name))
for _name in ("det", "inv", "slogdet"):
    implements(getattr(np.linalg, _name))(_taking_a(getattr(linalg, _name)))


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Tensor:
    return linalg.solve(a, b)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Tensor:
    return linalg.matrix_power(a, n)


@implements(np.linalg.eigh)
def eigh(a: Any, UPLO: str = "L") -> linalg.EighResult:
    return linalg.eigh(a, UPLO)


@implements(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: str = "L") -> Tensor:
    return linalg.eigvalsh(a, UPLO)


@cache
def _numpy_gives_real_eigenvalues() -> bool:
    return is_float(np.linalg.eigvals(np.eye(1)).dtype)


def _turns_real(a: Tensor, values: Tensor) -> bool:
    return (
        not is_complex(a.dtype) and _numpy_gives_real_eigenvalues() and known_to_hold(reductions.all(imag(values) == 0))
    )


@implements(np.linalg.eig)
def eig(a: Any) -> linalg.EigResult:
    a = as_tensor(a)
    found = linalg.eig(a)
    return linalg.EigResult(*(real(each).copy() for each in found)) if _turns_real(a, found.eigenvalues) else found


@implements(np.linalg.eigvals)
def eigvals(a: Any) -> Tensor:
    a = as_tensor(a)
    values = linalg.eigvals(a)
    return real(values).copy() if _turns_real(a, values) else values


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode in ("raw", "full", "f", "economic", "e"):
        raise Unsupported(f"mode={mode!r} is not supported")
    return linalg.qr(a).R if mode == "r" else linalg.qr(a, mode)


@implements(np.linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    if not hermitian:
        return linalg.svd(a, full_matrices) if compute_uv else linalg.svdvals(a)
    values, vectors = linalg.eigh(a) if compute_uv else (linalg.eigvalsh(a), None)
    order = argsort(magnitude(values))[..., ::-1]
    values = take_along_axis(values, order, -1)
    if vectors is None:
        return magnitude(values)
    u = take_along_axis(vectors, order[..., None, :], -1)
    return linalg.SVDResult(u, magnitude(values), conj(where(values[..., None, :] < 0, -u, u)).mT)


@implements(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _ABSENT) -> Tensor:
    if rtol is _ABSENT:
        rtol = 1e-15 if rcond is None else rcond
    elif rcond is not None:
        raise ValueError("pinv: give rcond or rtol, not both")
    return linalg.pinv(hermitian_from(squares("pinv", a)) if hermitian else a, rtol=rtol)


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Tensor:
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    if as_tensor(A).ndim < 2:
        return astype(reductions.any(A), np.int64)
    matrix = hermitian_from(squares("matrix_rank", A)) if hermitian else A
    if tol is None:
        return linalg.matrix_rank(matrix, rtol=rtol)
    return reductions.sum(linalg.svdvals(matrix) > as_operand(tol)[..., None], -1)


@implements(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> linalg.LstsqResult:
    a, b = as_operand(a), as_operand(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or a.shape[0] != b.shape[0]:
        raise LinAlgError(f"lstsq: needs a matrix and a right side with its rows, not shapes {a.shape} and {b.shape}")
    # NumPy's cutoff is that of double precision, in which it computes whatever the dtype.
    eps = float(np.finfo(np.float64).eps)
    found = linalg.lstsq(a, b, eps * max(a.shape) if rcond is None else rcond)
    return found._replace(rank=astype(found.rank, np.int32))


@implements(np.linalg.cond)
def cond(x: Any, p: Any = None) -> Tensor:
    a = matrices("cond", x)
    if 0 in a.shape[-2:]:
        raise LinAlgError(f"cond: is not defined for the empty matrices of shape {a.shape}")
    if p in (None, 2, -2):
        s = linalg.svdvals(a)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    else:
        inverse = result(inverse_or_nan(squares("cond", a)))
        singular = isnan(inverse)
        sizes = linalg.matrix_norm(x, ord=p) * linalg.matrix_norm(where(singular, 0, inverse), ord=p)
        ratio = where(reductions.any(singular, (-2, -1)), math.nan, sizes)
    return where(isnan(ratio) & ~reductions.any(isnan(x), (-2, -1)), math.inf, ratio)[()]


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Sequence[int] | None = None) -> Tensor:
    a, b = as_operand(a), as_operand(b)
    if axes is not None:
        a = moveaxis(a, [axis_index("tensorsolve", axis, a.ndim) for axis in axes], list(range(-len(axes), 0)))
    shape = a.shape[b.ndim :]
    n = math.prod(shape)
    if a.size != n * n:
        raise LinAlgError(f"tensorsolve: shape {a.shape} is not square when split after {b.ndim} axes")
    return linalg.solve(a.reshape(n, n), b.reshape(-1)).reshape(shape)


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Tensor:
    a = as_tensor(a)
    if ind <= 0:
        raise ValueError(f"tensorinv: ind must be positive, not {ind}")
    rows, columns = a.shape[:ind], a.shape[ind:]
    return linalg.inv(a.reshape(math.prod(rows), math.prod(columns))).reshape((*columns, *rows))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Sequence[Any]) -> Tensor:
    factors = [as_operand(each) for each in arrays]
    count = len(factors)
    if count < 2:
        raise ValueError(f"multi_dot: needs at least two arrays, not {count}")
    if count == 2:
        product: Tensor = np.dot(factors[0], factors[1])
        return product
    for i, each in enumerate(factors):
        if each.ndim != 2 and not (each.ndim == 1 and i in (0, count - 1)):
            raise LinAlgError(f"multi_dot: array {i} has shape {each.shape}; only the first and last may be vectors")
    sizes = [1 if factors[0].ndim == 1 else factors[0].shape[0], *(each.shape[0] for each in factors[1:])]
    sizes.append(1 if factors[-1].ndim == 1 else factors[-1].shape[1])
    # For each run of factors: the fewest multiplications that it takes, and where it is then split.
    best = {(i, i + 1): (0, i) for i in range(count)}
    for length in range(2, count + 1):
        for i, j in zip(range(count), range(length, count + 1), strict=False):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j)
            )

    def chain(i: int, j: int) -> Tensor:
        return factors[i] if j == i + 1 else chain(i, best[i, j][1]) @ chain(best[i, j][1], j)

    return chain(0, count)
