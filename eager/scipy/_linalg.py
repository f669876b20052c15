"""``scipy.linalg``: systems, factorizations and structured matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg

from eager import linalg
from eager._core.dtypes import is_complex
from eager.api.coercion import checked
from eager.numpy._registry import Unsupported
from eager.scipy._host import Array, Numbering, alike, array, computed, constant, floats, linear
from eager.scipy._implicit import implicit, unless_singular
from eager.scipy._namespace import rule

_BANDS = {"diagonal": (0, 0), "tridiagonal": (1, 1), "upper triangular": (0, None), "lower triangular": (None, 0)}


def adjoint(a: Array) -> Array:
    return a.mT.conj() if is_complex(a.dtype) else a.mT


def matrices(*given: Any) -> list[Array]:
    """For a routine that takes one matrix of each, in one dtype."""
    found = [np.atleast_2d(x) for x in alike(*given)]
    if any(x.ndim != 2 for x in found):
        raise Unsupported("it takes one matrix at a time; use eager.vmap")
    return found


def _mirrored(a: Array, lower: bool, conjugates: bool = True) -> Array:
    """The matrix of which ``a`` holds one triangle."""
    half = np.tril(a, -1) if lower else np.triu(a, 1)
    return half + (adjoint(half) if conjugates else half.mT) + np.triu(np.tril(a.real if conjugates else a))


@rule("linalg")
def solve(a: Any, b: Any, lower: bool = False, *, assume_a: str | None = None, transposed: bool = False) -> Array:
    a, b = np.atleast_2d(floats(a)), np.atleast_1d(floats(b))
    if transposed and is_complex(a.dtype):
        raise Unsupported("a complex matrix cannot be transposed")
    if assume_a in ("pos", "positive definite"):
        return linalg.cho_solve((linalg.cholesky(_mirrored(a, lower)), True), b, check_finite=False)
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        a = _mirrored(a, lower, assume_a.startswith("h"))
    elif assume_a in _BANDS:
        below, above = (a.shape[-1] if each is None else each for each in _BANDS[assume_a])
        a = np.triu(np.tril(a, above), -below)
    elif assume_a not in (None, "gen", "general", "banded"):
        raise ValueError(f"{assume_a} is not a recognized matrix structure")
    return linalg.solve(a.mT if transposed else a, b)


rule("linalg")(linalg.solve_triangular)
rule("linalg")(linalg.cho_solve)


@rule("linalg")
def cholesky(a: Any, lower: bool = False) -> Array:
    return linalg.cholesky(np.atleast_2d(floats(a)), upper=not lower)


@rule("linalg")
def cho_factor(a: Any, lower: bool = False) -> tuple[Array, bool]:
    a = np.atleast_2d(floats(a))
    return cholesky(a, lower) + (np.triu(a, 1) if lower else np.tril(a, -1)), lower


def _row_order(pivots: Any, count: int) -> Any:
    rows = list(range(count))
    for i, k in enumerate(pivots):
        rows[i], rows[k] = rows[k], rows[i]
    return np.array(rows, np.int64)


def _factored(a: Any) -> tuple[Array, Array, Array]:
    """Both factors in one matrix, LAPACK's pivots, and the order of the rows."""
    (a,) = matrices(a)
    (m, n), k = a.shape, min(a.shape)

    def factor(a: Any) -> tuple[Any, ...]:
        packed, pivots = scipy.linalg.lu_factor(a, check_finite=False)
        return packed, pivots, _row_order(pivots, m)

    def squares(packed: Array) -> tuple[Array, Array]:
        lower = np.pad(np.tril(packed[:, :k], -1), ((0, 0), (0, m - k))) + np.eye(m, dtype=a.dtype)
        return lower, np.pad(np.triu(packed[:k]), ((0, n - k), (0, 0))) + np.diag(np.arange(n) >= k)

    def residual(packed: Array) -> Array:
        lower, upper = squares(packed)
        return lower[:, :k] @ upper[:k] - a[rows]

    def inverse(change: Array) -> Array:
        lower, upper = squares(packed)
        singular = (upper.diagonal() == 0).any()
        upper = np.where(singular, np.eye(n, dtype=a.dtype), upper)
        inner = linalg.solve_triangular(
            lower, unless_singular("lu_factor", change, singular), lower=True, check_finite=False
        )
        inner = linalg.solve_triangular(upper, inner.T, "T", check_finite=False).T
        return lower @ np.tril(inner, -1) + np.triu(inner) @ upper

    packed, pivots, rows = computed(factor, [a], (a.shape, a.dtype), ((k,), np.int32), ((m,), np.int64))
    return implicit("lu_factor", packed, residual, inverse, a), pivots, rows


@rule("linalg")
def lu_factor(a: Any) -> tuple[Array, Array]:
    return _factored(a)[:2]


@rule("linalg")
def lu(a: Any, permute_l: bool = False, *, p_indices: bool = False) -> tuple[Array, ...]:
    packed, _, rows = _factored(a)
    k, places = min(packed.shape), np.argsort(rows)
    lower, upper = np.tril(packed[:, :k], -1) + np.eye(len(packed), k, dtype=packed.dtype), np.triu(packed[:k])
    if permute_l:
        return lower[places], upper
    return places if p_indices else (places[:, None] == np.arange(len(rows))).astype(packed.real.dtype), lower, upper


@rule("linalg")
def lu_solve(lu_and_piv: Any, b: Any, trans: int = 0) -> Array:
    (packed,), b = matrices(lu_and_piv[0]), floats(b)
    if b.ndim > 2:
        raise Unsupported("it takes one matrix at a time; use eager.vmap")
    if len(b) != len(packed):
        raise ValueError(f"Shapes of lu {packed.shape} and b {b.shape} are incompatible")
    rows = computed(partial(_row_order, count=len(b)), [lu_and_piv[1]], ((len(b),), np.int64))
    by_lower = partial(linalg.solve_triangular, packed, trans=trans, lower=True, unit_diagonal=True, check_finite=False)
    by_upper = partial(linalg.solve_triangular, packed, trans=trans, check_finite=False)
    return by_lower(by_upper(b))[np.argsort(rows)] if trans else by_upper(by_lower(b[rows]))


def _shifted(x: Array, by: int) -> Array:
    """Along the first axis, with zeros moving in."""
    by = max(min(by, len(x)), -len(x))
    gap = np.zeros((abs(by), *x.shape[1:]), x.dtype)
    return np.concatenate([gap, x[: len(x) - by]] if by > 0 else [x[-by:], gap])


def _adjoint_bands(bands: Any, above: int) -> Any:
    return np.stack([_shifted(row.conj(), r - above) for r, row in enumerate(bands)][::-1])


def _banded(name: str, below: int, above: int, bands: Array, b: Array, x: Array | None = None) -> Array:
    """The solution ``x`` of a banded system, with its derivatives."""
    if bands.ndim != 2 or b.ndim > 2:
        raise Unsupported("it takes one matrix at a time; use eager.vmap")

    def forward(b: Any, bands: Any) -> Any:
        return scipy.linalg.solve_banded((below, above), bands, b, check_finite=False)

    def backward(b: Any, bands: Any) -> Any:
        return scipy.linalg.solve_banded((above, below), _adjoint_bands(bands, above), b, check_finite=False)

    def residual(x: Array) -> Array:
        return sum(_shifted((row * x.T).T, r - above) for r, row in enumerate(bands)) - b

    x = computed(forward, [b, bands], (b.shape, b.dtype)) if x is None else x
    return implicit(name, x, residual, lambda change: linear(forward, backward, change, bands), bands, b)


@rule("linalg")
def solve_banded(l_and_u: Any, ab: Any, b: Any) -> Array:
    return _banded("solve_banded", *l_and_u, *alike(ab, b))


def _upper_bands(ab: Array, lower: bool) -> Array:
    return _adjoint_bands(ab, 0) if lower else ab


@rule("linalg")
def solveh_banded(ab: Any, b: Any, *, lower: bool = False) -> Array:
    ab, b = alike(ab, b)
    x = computed(partial(scipy.linalg.solveh_banded, lower=lower, check_finite=False), [ab, b], (b.shape, b.dtype))
    upper, width = _upper_bands(ab, lower), len(ab) - 1
    bands = np.concatenate([upper[:-1], upper[-1:].real, _adjoint_bands(upper, width)[1:]])
    return _banded("solveh_banded", width, width, bands, b, x)


@rule("linalg")
def cho_solve_banded(cb_and_lower: Any, b: Any) -> Array:
    bands, b = alike(cb_and_lower[0], b)
    upper, width = _upper_bands(bands, cb_and_lower[1]), len(bands) - 1
    halfway = _banded("cho_solve_banded", width, 0, _adjoint_bands(upper, width), b)
    return _banded("cho_solve_banded", 0, width, upper, halfway)


@rule("linalg")
def solve_toeplitz(c_or_cr: Any, b: Any) -> Array:
    c, r = c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr, array(c_or_cr).conj())
    c, r, b = alike(c, r, b)
    if c.ndim != 1 or r.ndim != 1 or b.ndim > 2:
        raise Unsupported("it takes one matrix at a time; use eager.vmap")

    def forward(b: Any, c: Any, r: Any) -> Any:
        return scipy.linalg.solve_toeplitz((c, r), b, False)

    def backward(b: Any, c: Any, r: Any) -> Any:
        return forward(b, np.r_[c[0], r[1:]].conj(), c.conj())

    x = computed(forward, [b, c, r], (b.shape, b.dtype))

    def inverse(change: Array) -> Array:
        return linear(forward, backward, change, c, r)

    return implicit("solve_toeplitz", x, lambda x: toeplitz(c, r) @ x - b, inverse, c, r, b)


@rule("linalg")
def eigh(
    a: Any,
    b: Any = None,
    *,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    subset_by_index: Any = None,
    driver: str | None = None,
) -> Any:
    given = alike(a) if b is None else alike(a, b)
    size, matrix = given[0].shape[-1], _mirrored(given[0], lower)
    first, last = (0, size - 1) if subset_by_index is None else map(int, subset_by_index)
    if not 0 <= first <= last < size or type not in (1, 2, 3):
        raise Unsupported("subset_by_index or type is out of range")
    if b is not None:
        factor = linalg.cholesky(_mirrored(given[1], lower))
        divided = partial(linalg.solve_triangular, factor, lower=True, check_finite=False)
        matrix = divided(adjoint(divided(matrix))) if type == 1 else adjoint(factor) @ matrix @ factor
    if eigvals_only:
        return linalg.eigvalsh(matrix, "L" if lower else "U")[..., first : last + 1]
    values, vectors = (x[..., first : last + 1] for x in linalg.eigh(matrix, "L" if lower else "U"))
    # Each driver has its own signs.
    options = {
        "lower": lower,
        "type": type,
        "subset_by_index": subset_by_index,
        "driver": driver,
        "check_finite": False,
    }
    theirs = computed(lambda *given: scipy.linalg.eigh(*given, **options)[1], given, (vectors.shape, vectors.dtype))
    if b is not None:
        theirs = divided(theirs) if type == 3 else adjoint(factor) @ theirs
    overlaps = constant((vectors.conj() * theirs).sum(-2, keepdims=True))
    vectors = vectors * np.where(overlaps == 0, 1, np.sign(overlaps))
    return values, vectors if b is None else factor @ vectors if type == 3 else divided(vectors, "C")


@rule("linalg")
def eigvalsh(a: Any, b: Any = None, *, lower: bool = True, type: int = 1, subset_by_index: Any = None) -> Array:
    return eigh(a, b, lower=lower, eigvals_only=True, type=type, subset_by_index=subset_by_index)


@rule("linalg")
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    return tuple(linalg.svd(a, full_matrices)) if compute_uv else linalg.svdvals(a)


@rule("linalg")
def qr(a: Any, *, mode: str = "full") -> tuple[Array, ...]:
    if mode not in ("full", "economic", "r"):
        raise Unsupported(f"the mode {mode!r} has no rule")
    return tuple(linalg.qr(a, "reduced" if mode == "economic" else "complete"))[mode == "r" :]


@rule("linalg")
def lstsq(a: Any, b: Any, cond: Any = None) -> tuple[Array, ...]:
    x, residues, rank, values = linalg.lstsq(a, b, -1 if cond is None else cond)
    return x, residues[0] if np.ndim(b) == 1 and residues.size else residues, rank, values


@rule("linalg")
def norm(a: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    return np.linalg.norm(array(a), ord, axis, keepdims)


@rule("linalg")
def pinv(a: Any, *, rtol: Any = None) -> Array:
    return linalg.pinv(a, rtol=rtol)


def _of_one_matrix(name: str, function: Callable[[Array], Array]) -> None:
    rule("linalg", name)(lambda a: function(a))


for _name in ("det", "inv", "eigvals", "svdvals"):
    _of_one_matrix(_name, getattr(linalg, _name))


def _arranged(name: str, *arrays: Any) -> Array:
    numbering = Numbering()
    return numbering.gather(getattr(scipy.linalg, name)(*map(numbering.number, arrays)))


@rule("linalg")
def toeplitz(c: Any, r: Any = None) -> Array:
    return _arranged("toeplitz", c, array(c).conj() if r is None else r)


@rule("linalg")
def hankel(c: Any, r: Any = None) -> Array:
    return _arranged("hankel", *([c] if r is None else [c, r]))


@rule("linalg")
def circulant(c: Any) -> Array:
    return _arranged("circulant", c)


@rule("linalg")
def block_diag(*arrs: Any) -> Array:
    return _arranged("block_diag", *arrs)


@rule("linalg")
def convolution_matrix(a: Any, n: int, mode: str = "full") -> Array:
    numbering = Numbering()
    return numbering.gather(scipy.linalg.convolution_matrix(numbering.number(a), n, mode))


@rule("linalg")
def companion(a: Any) -> Array:
    if (a := floats(a)).ndim != 1 or len(a) < 2:
        raise Unsupported("it takes one vector of two or more coefficients")
    lead = checked(
        a[0], a[0] == 0, ValueError, "The first coefficient(s) of `a` (i.e. elements of `a[..., 0]`) must not be zero."
    )
    return np.concatenate([(-a[1:] / lead)[None], np.eye(len(a) - 2, len(a) - 1, dtype=a.dtype)])


@rule("linalg")
def khatri_rao(a: Any, b: Any) -> Array:
    a, b = matrices(a, b)
    if a.shape[1] != b.shape[1]:
        raise ValueError("The number of columns for both arrays should be equal.")
    return (a[:, None] * b).reshape(-1, a.shape[1])
