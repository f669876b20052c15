"""Linear systems, inverses and determinants. The operands are inexact, and the matrices square."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from eager._core.convert import operand
from eager._core.dispatch import in_transform
from eager._core.dtypes import is_complex
from eager._core.value import Value, spec
from eager._core.views import reshape
from eager._kernels.matmul import product_for
from eager._kernels.matrix_loops import ADJOINT, LOWER, UNIT
from eager.primitives import lapack
from eager.primitives.helpers import imaginary_part, scale, select
from eager.primitives.lapack import Array
from eager.primitives.matrices import (
    COLUMNS,
    ROWS,
    OnMatrices,
    adjoint,
    as_entry,
    identity_mask,
    stacked_shape,
    summed,
    times,
    transposed,
    weighted,
)
from eager.primitives.values import conjugate, real_dtype, real_part

_WORTH_KEEPING = 64  # a smaller matrix is factored again in less time than a second primitive takes
_WORTH_SHARING = 8  # and one this small, in less time than it takes to regroup a batch of right sides
_NOT_FINITE = "solve_triangular: an array holds inf or NaN; pass check_finite=False to let them through"
_GESV = lapack.gufunc("solve", "(m,m),(m,n)->(m,n)", "Singular matrix")


class System(NamedTuple):
    """How a solver reads its matrix."""

    adjoint: bool = False
    lower: bool | None = None  # None for the whole matrix
    unit: bool = False
    finite: bool = False  # whether inf and NaN are refused

    def read(self, a: Value) -> Value:
        return a if self.lower is None else weighted(a, self.lower, not self.unit, not self.lower)


class Factor(OnMatrices):
    """LU factors and pivots, as ``Solve`` takes them."""

    def infer(self, operands: list[Value], params: None) -> tuple[Value, Value]:
        (a,) = operands
        return spec(a.shape, np.promote_types(a.dtype, np.float64)), spec(a.shape[:-1], np.int64)

    def on_host(self, arrays: Sequence[Array], params: None) -> Any:
        return lapack.lu_factor(arrays[0])


class Solve(OnMatrices):
    """Takes ``a`` and the matrix ``b``. The factors of ``a`` may follow, and then serve every derivative too."""

    def infer(self, operands: list[Value], system: System) -> Value:
        a, b = operands[0], operands[1]
        left, right = a.shape, b.shape
        batch = stacked_shape(self.name, left[:-2], right[:-2])
        return spec(batch + right[-2:], np.promote_types(a.dtype, b.dtype))

    def axes(self, operands: list[Value], system: System) -> tuple[tuple[str, ...], str]:
        return ("**", "*k", "**", "*")[: len(operands)], "*k"

    def regroups(self, operands: list[Value], system: System) -> bool:
        """Whether a batch of right sides would be solved as more columns of one, which can change the last bits."""
        a, is_on_host = operands[0], len(operands) > 2 or (system.adjoint and system.lower is None)
        return a.size == a.shape[-1] ** 2 and (is_on_host or a.shape[-1] > _WORTH_SHARING)

    def in_loops(self, operands: list[Value], results: list[Value], system: System) -> bool:
        a, b = operands[0], operands[1]
        if len(operands) > 2 or (b.ndim > 2 and self.regroups(operands, system)):
            return False
        adjoint, lower, unit, finite = system
        if lower is None:
            return not adjoint and _GESV.fill(operands, results)
        flags = operand(ADJOINT * adjoint | LOWER * lower | UNIT * unit)
        return b.size < 2**31 and lapack.triangular_solver(_NOT_FINITE if finite else None).fill([a, b, flags], results)

    def on_host(self, arrays: Sequence[Array], system: System) -> Array:
        a, b = arrays[0], arrays[1]
        if system.finite and not (np.isfinite(a).all() and np.isfinite(b).all()):
            raise ValueError(_NOT_FINITE)
        if len(arrays) > 2:
            return lapack.in_one_call(lambda b: lapack.lu_solve(arrays[2], arrays[3], b, system.adjoint), a, b)
        if system.adjoint:
            a = a.mT.conj()
        if system.lower is None:
            return lapack.in_one_call(lambda b: np.linalg.solve(a, b), a, b)
        return lapack.in_one_call(lambda b: lapack.substitute(a, b, system.lower != system.adjoint, system.unit), a, b)

    def jvp(self, operands: list[Value], x: Value, tangents: list[Any], system: System) -> Value:
        da, db = tangents[:2]
        if da is not None:
            da = system.read(da)
            moved = times(adjoint(da) if system.adjoint else da, x)
            db = -moved if db is None else db - moved
        return self(operands[0], db, *operands[2:], params=System(system.adjoint, system.lower, system.unit))

    def vjp(self, operands: list[Value], x: Value, cotangent: Value, wanted: list[bool], system: System) -> list[Any]:
        back = System(not system.adjoint, system.lower, system.unit)
        to_a, to_b = None, self(operands[0], cotangent, *operands[2:], params=back)
        if wanted[0]:
            left, right = (x, to_b) if system.adjoint else (to_b, x)
            to_a = system.read(product_for(operands[0], -left, adjoint(right)))
        return [to_a, to_b, None, None]


class Inverse(OnMatrices):
    """Unless it ``checks_data``, a singular matrix gives NaN."""

    def infer(self, operands: list[Value], params: None) -> Value:
        return spec(operands[0].shape, operands[0].dtype)

    def on_host(self, arrays: Sequence[Array], params: None) -> Array:
        return np.linalg.inv(arrays[0]) if self.checks_data else _inverse_or_nan(arrays[0])

    def jvp(self, operands: list[Value], result: Value, tangents: list[Any], params: None) -> Value:
        return -times(result, tangents[0], result)

    def vjp(self, operands: list[Value], result: Value, cotangent: Value, wanted: Any, params: None) -> list[Value]:
        back = adjoint(result)
        return [-times(back, cotangent, back)]


def _inverse_or_nan(a: Array) -> Array:
    try:
        return np.linalg.inv(a)
    except np.linalg.LinAlgError:
        regular = (abs(np.linalg.slogdet(a).sign) > 0)[..., None, None]
        return np.where(regular, np.linalg.inv(np.where(regular, a, np.eye(a.shape[-1]))), np.nan)


class LogDeterminant(OnMatrices):
    def infer(self, operands: list[Value], params: None) -> tuple[Value, Value]:
        (a,) = operands
        return spec(a.shape[:-2], a.dtype), spec(a.shape[:-2], real_dtype(a.dtype))

    def on_host(self, arrays: Sequence[Array], params: None) -> Any:
        return np.linalg.slogdet(arrays[0])

    def jvp(self, operands: list[Value], result: Any, tangents: list[Any], params: None) -> tuple[Any, Value]:
        change = summed(scale(transposed(inverse_or_nan(operands[0])), tangents[0]), ROWS | COLUMNS)
        turn = 1j * imaginary_part(change) * result[0] if is_complex(change.dtype) else None
        return turn, real_part(change)

    def vjp(self, operands: list[Value], result: Any, cotangents: Any, wanted: Any, params: None) -> list[Any]:
        to_sign, weight = cotangents
        if to_sign is not None and is_complex(to_sign.dtype):
            turn = 1j * imaginary_part(to_sign * conjugate(result[0]))
            weight = turn if weight is None else weight + turn
        return [None if weight is None else scale(adjoint(inverse_or_nan(operands[0])), as_entry(weight))]


class Determinant(OnMatrices):
    saves_result = False
    labels = ""

    def infer(self, operands: list[Value], params: None) -> Value:
        return spec(operands[0].shape[:-2], operands[0].dtype)

    def on_host(self, arrays: Sequence[Array], params: None) -> Any:
        return np.linalg.det(arrays[0])

    def jvp(self, operands: list[Value], result: Value, tangents: list[Any], params: None) -> Value:
        return summed(scale(cofactors(operands[0]), tangents[0]), ROWS | COLUMNS)

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, params: None) -> list[Value]:
        return [scale(conjugate(cofactors(operands[0])), as_entry(cotangent))]


def _products_of_the_others(x: Array) -> Array:
    before, after = np.ones_like(x), np.ones_like(x)
    before[..., 1:] = np.cumprod(x[..., :-1], -1)
    after[..., :-1] = np.cumprod(x[..., :0:-1], -1)[..., ::-1]
    return before * after


def _diagonalized(a: Array) -> tuple[Array, Array, Array, Array]:
    """``(factor, left, s, right)``, where the cofactors of ``a`` are ``factor * left @ (those of diag(s)) @ right``."""
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(lapack.in_double(np.where(finite, a, 0)))
    factor = np.linalg.slogdet(u @ vh).sign[..., None, None]
    return np.where(finite, factor, np.nan), u.conj(), s, vh.conj()


class Cofactors(OnMatrices):
    """The gradient of the determinant. It is a polynomial, so singular matrices are no special points."""

    saves_result = False

    def infer(self, operands: list[Value], params: None) -> Value:
        return spec(operands[0].shape, operands[0].dtype)

    def on_host(self, arrays: Sequence[Array], params: None) -> Any:
        # Both come from the same factors, so their errors cancel however ill-conditioned the matrix is.
        a = lapack.in_double(arrays[0])
        size = np.linalg.det(a)[..., None, None]
        if (abs(size) > 1e-290).all() and np.isfinite(found := size * np.linalg.inv(a).mT).all():
            return found
        factor, left, s, right = _diagonalized(a)
        return factor * (left * _products_of_the_others(s)[..., None, :]) @ right

    def jvp(self, operands: list[Value], result: Value, tangents: list[Any], params: None) -> Value:
        return cofactor_change(operands[0], tangents[0])

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, params: None) -> list[Value]:
        return [conjugate(cofactor_change(operands[0], conjugate(cotangent)))]  # a Hessian is symmetric


class CofactorChange(OnMatrices):
    """The derivative of the cofactors of the first operand along the second."""

    def infer(self, operands: list[Value], params: None) -> Value:
        a, change = operands
        return spec(stacked_shape(self.name, a.shape, change.shape), np.promote_types(a.dtype, change.dtype))

    def on_host(self, arrays: Sequence[Array], params: None) -> Any:
        factor, left, s, right = _diagonalized(arrays[0])
        change, diagonal = left.mT @ arrays[1] @ right.mT, np.eye(s.shape[-1], dtype=bool)
        but_two = np.where(diagonal, 0, _products_of_the_others(np.where(diagonal, 1, s[..., None, :])))
        inner = np.where(diagonal, but_two @ change.diagonal(0, -2, -1)[..., None], -but_two * change.mT)
        return factor * left @ inner @ right

    def decompose(self, operands: list[Value], params: None) -> Value:
        # A cofactor is linear in each column but its own, so its change is a sum over columns replaced in turn.
        n = operands[0].shape[-1]
        a, change = (reshape(x, (*x.shape[:-2], 1, n, n), None) for x in operands)
        column = reshape(identity_mask(n), (n, 1, n), None)
        return summed(select(column, 0, cofactors(select(column, change, a))), ROWS << 1)


lu: Any = Factor("lu", differentiable=False, checks_data=True)
general_solve = Solve("solve", checks_data=True)
triangular_solve = Solve("solve_triangular", checks_data=True)
inverse = Inverse("inv", {None: lapack.gufunc("inv", "(m,m)->(m,m)", "Singular matrix")}, checks_data=True)
inverse_or_nan = Inverse("inv", {None: lapack.gufunc("inv", "(m,m)->(m,m)")})
log_determinant: Any = LogDeterminant("slogdet", {None: lapack.gufunc("slogdet", "(m,m)->(),()")})
determinant = Determinant("det", {None: lapack.gufunc("det", "(m,m)->()")})
cofactors = Cofactors("cofactors")
cofactor_change = CofactorChange("cofactor_change")

_WHOLE = System()


def solved(a: Value, b: Value) -> Value:
    """``x`` with ``a @ x == b``. Where derivatives may follow, a large matrix keeps its factors for them."""
    if a.shape[-1] >= _WORTH_KEEPING and not (a.device or b.device) and in_transform() and lapack.lu_routines():
        return general_solve(a, b, *lu(a), params=_WHOLE)
    return general_solve(a, b, params=_WHOLE)
