"""The pseudo-inverse, least squares and the matrix exponential."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from eager._core.functions import join
from eager._core.value import Value, spec
from eager._core.views import narrow
from eager._kernels.assign import zeros_like
from eager._kernels.gufunc import Gufunc
from eager._kernels.matrix_loops import exponential_loops
from eager.primitives.elementwise import abs as magnitude
from eager.primitives.elementwise import greater
from eager.primitives.factoring import svd
from eager.primitives.helpers import select, stop
from eager.primitives.lapack import Array, finite_matrices, finite_svd, gufunc, in_double
from eager.primitives.matrices import (
    COLUMNS,
    ROWS,
    OnMatrices,
    adjoint,
    as_entry,
    as_row,
    pulled_back,
    stacked_shape,
    times,
)
from eager.primitives.reductions import largest
from eager.primitives.values import real_dtype


def _inverse_factors(a: Array, rtol: Array) -> tuple[Array, Array]:
    """Two stacks whose product is the pseudo-inverse."""
    u, s, vh = finite_svd(in_double(a), False)
    return vh.mT.conj(), np.where(s > rtol[..., None] * s[..., :1], 1 / s, 0)[..., None] * u.mT.conj()


class PseudoInverse(OnMatrices):
    """Takes matrices and their relative cutoffs. Its parameter says whether those may drop more than rounding errors.

    The derivative is at constant rank. It uses the result and not the singular vectors, so ties do not trouble it.
    """

    def infer(self, operands: list[Value], truncates: bool) -> Value:
        (*batch, m, n), rtol = operands[0].shape, operands[1]
        return spec((*stacked_shape(self.name, tuple(batch), rtol.shape), n, m), operands[0].dtype)

    def axes(self, operands: list[Value], truncates: bool) -> tuple[tuple[str, ...], str]:
        return ("**", ""), "**"

    def on_host(self, arrays: Sequence[Array], truncates: bool) -> Any:
        return np.matmul(*_inverse_factors(*arrays))

    def jvp(self, operands: list[Value], x: Value, tangents: list[Any], truncates: bool) -> Any:
        (a, rtol), change = operands, tangents[0]
        if change is None or not a.size:
            return None
        if truncates:
            change = change - self._dropped_change(a, rtol, change)
        back, mirrored = adjoint(x), adjoint(change)
        if a.shape[-2] >= a.shape[-1]:  # the intermediate squares are of the shorter side
            left, right = times(x, back, mirrored), times(mirrored, back, x)
            return left + right - times(times(x, change) + times(left, a), x) - times(x, a, right)
        left, right = times(x, times(back, mirrored)), times(mirrored, times(back, x))
        return left + right - times(x, times(change, x) + times(a, right)) - times(left, times(a, x))

    @staticmethod
    def _dropped_change(a: Value, rtol: Value, change: Value) -> Value:
        u, s, vh = factors = svd(a, params=False)
        du, ds, dvh = svd.changes(factors, change, False)
        kept = greater(as_row(s), as_entry(rtol) * narrow(as_row(s), -1, 0, 1))
        s, ds = select(kept, 0, as_row(s)), select(kept, 0, as_row(ds))
        return times(du * s + u * ds, vh) + times(u * s, dvh)

    def vjp(self, operands: list[Value], x: Value, cotangent: Value, wanted: Any, truncates: bool) -> list[Any]:
        if not wanted[0] or not x.size:
            return [None, None]
        return [pulled_back(lambda da: [self.jvp(operands, x, [da], truncates)], operands[0], [cotangent]), None]


class LeastSquares(OnMatrices):
    """``pinv(a, rtol) @ b``. Multiplied in the other order, it keeps the residual small at any conditioning."""

    def infer(self, operands: list[Value], truncates: bool) -> Value:
        a, rtol, b = operands
        batch = stacked_shape(self.name, stacked_shape(self.name, a.shape[:-2], rtol.shape), b.shape[:-2])
        return spec((*batch, a.shape[-1], b.shape[-1]), np.promote_types(a.dtype, b.dtype))

    def axes(self, operands: list[Value], truncates: bool) -> tuple[tuple[str, ...], str]:
        return ("**", "", "*k"), "*k"

    def on_host(self, arrays: Sequence[Array], truncates: bool) -> Any:
        left, right = _inverse_factors(arrays[0], arrays[1])
        return left @ (right @ arrays[2])

    def decompose(self, operands: list[Value], truncates: bool) -> Value:
        return times(pseudo_inverse(*operands[:2], params=truncates), operands[2])


class Fit(OnMatrices):
    """All that ``np.linalg.lstsq`` finds, from one factorization of one matrix. It has no derivative.

    The cutoff lies between 0 and 1. The residuals mean nothing unless the matrix is tall and of full rank.
    """

    def infer(self, operands: list[Value], params: None) -> tuple[Value, ...]:
        a, b, _ = operands
        (m, n), k, dtype = a.shape, b.shape[1], np.promote_types(a.dtype, b.dtype)
        real = real_dtype(dtype)
        return spec((n, k), dtype), spec((k,), real), spec((), np.int64), spec((min(m, n),), real)

    def on_host(self, arrays: Sequence[Array], params: None) -> Any:
        x, residuals, rank, s = np.linalg.lstsq(finite_matrices(arrays[0]), arrays[1], float(arrays[2]))
        return x, residuals if residuals.size else 0, rank, s


class Exponential(OnMatrices):
    saves_result = False

    def infer(self, operands: list[Value], params: None) -> Value:
        return spec(operands[0].shape, operands[0].dtype)

    def on_host(self, arrays: Sequence[Array], params: None) -> Array:
        return arrays[0]  # the loops take all but empty stacks

    def _along(self, a: Value, change: Value) -> Value:
        # The derivative is the upper right block of the exponential of [[a, change], [0, a]].
        n = a.shape[-1]
        if not n:
            return change
        sizes = magnitude(stop(change))
        size = largest(sizes, params=(ROWS | COLUMNS, True, sizes.dtype))
        size = select(greater(size, float(np.finfo(a.dtype).tiny)), size, 1)  # a large change would add halvings
        change = change / size
        rows = [join([a, change], -1, False), join([zeros_like(a), a], -1, False)]
        return narrow(narrow(self(join(rows, -2, False)), -2, 0, n), -1, n, 2 * n) * size

    def jvp(self, operands: list[Value], result: Value, tangents: list[Any], params: None) -> Value:
        return self._along(operands[0], tangents[0])

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, params: None) -> list[Value]:
        return [self._along(adjoint(operands[0]), cotangent)]


pseudo_inverse = PseudoInverse("pinv", checks_data=True)
least_squares = LeastSquares("lstsq", checks_data=True)
_GELSD = gufunc("lstsq", "(m,n),(m,k),()->(n,k),(k),(),(p)", "SVD did not converge", finite=True)
fit: Any = Fit("lstsq", {None: _GELSD}, differentiable=False, checks_data=True)
exponential = Exponential("expm", {None: Gufunc("(n,n)->(n,n)", exponential_loops())})
