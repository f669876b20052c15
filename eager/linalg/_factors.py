"""Factorizations."""

from typing import Any, NamedTuple

from eager._core.convert import result
from eager._core.tensor import Tensor
from eager.linalg._arguments import matrices, squares
from eager.primitives import factoring
from eager.primitives.matrices import adjoint


class EighResult(NamedTuple):
    """What ``eigh`` gives."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class EigResult(NamedTuple):
    """What ``eig`` gives."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    """What ``qr`` gives."""

    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    """What ``svd`` gives."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def cholesky(x: Any, /, *, upper: bool = False) -> Tensor:
    """The lower ``L`` with ``L @ Lᴴ == x``, or ``Lᴴ`` with ``upper``. Only that triangle of ``x`` is read.

    >>> eager.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]]).tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    a = squares("cholesky", x)
    return result(adjoint(factoring.cholesky(adjoint(a))) if upper else factoring.cholesky(a))


def qr(x: Any, /, mode: str = "reduced") -> QRResult:
    """Orthonormal columns ``Q`` and an upper triangular ``R`` with ``Q @ R == x``. ``"complete"`` makes Q square."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f'qr: mode must be "reduced" or "complete", not {mode!r}')
    return QRResult(*map(result, factoring.qr(matrices("qr", x), params=mode == "complete")))


def _is_lower(name: str, triangle: str) -> bool:
    if triangle not in ("L", "U", "l", "u"):
        raise ValueError(f'{name}: UPLO must be "L" or "U", not {triangle!r}')
    return triangle in "Ll"


def eigh(x: Any, /, UPLO: str = "L") -> EighResult:
    """Ascending eigenvalues, and eigenvectors as columns, of the Hermitian matrix whose ``UPLO`` triangle x holds."""
    return EighResult(*map(result, factoring.eigh(squares("eigh", x), params=_is_lower("eigh", UPLO))))


def eigvalsh(x: Any, /, UPLO: str = "L") -> Tensor:
    """The eigenvalues that ``eigh`` gives."""
    return result(factoring.eigvalsh(squares("eigvalsh", x), params=_is_lower("eigvalsh", UPLO)))


def eig(x: Any, /) -> EigResult:
    """Eigenvalues in no particular order, and right eigenvectors as columns of norm 1. Both are always complex."""
    return EigResult(*map(result, factoring.eig(squares("eig", x))))


def eigvals(x: Any, /) -> Tensor:
    """The eigenvalues that ``eig`` gives."""
    return result(factoring.eigvals(squares("eigvals", x)))


def svd(x: Any, /, full_matrices: bool = True) -> SVDResult:
    """``U``, descending ``S`` and ``Vh`` with ``(U * S) @ Vh == x``. With ``full_matrices``, U and Vh are square."""
    return SVDResult(*map(result, factoring.svd(matrices("svd", x), params=bool(full_matrices))))


def svdvals(x: Any, /) -> Tensor:
    """The singular values, in descending order."""
    return result(factoring.svdvals(matrices("svdvals", x), params=False))
