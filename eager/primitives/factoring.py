"""Cholesky, QR, eigenvalue and singular value decompositions. ``docs/linalg.md`` states their conventions."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from eager._core.dispatch import is_differentiated, is_followed
from eager._core.dtypes import is_complex, is_float
from eager._core.functions import join
from eager._core.tape import Tape, fit
from eager._core.value import Value, spec
from eager._core.views import broadcast, narrow
from eager._kernels.assign import zeros_like
from eager._kernels.gufunc import Gufunc
from eager.primitives.elementwise import abs as magnitude
from eager.primitives.elementwise import add, equal, greater, less_equal, logical_and, logical_not, logical_or, maximum
from eager.primitives.helpers import imaginary_part, scale, select, stop
from eager.primitives.lapack import Array, finite_svd, gufunc
from eager.primitives.matrices import (
    COLUMNS,
    ROWS,
    OnMatrices,
    adjoint,
    as_column,
    as_row,
    diagonal_of,
    half,
    hermitian_from,
    identity_mask,
    pulled_back,
    summed,
    times,
)
from eager.primitives.ranges import innermost, peak
from eager.primitives.reductions import largest
from eager.primitives.solving import System, solved, triangular_solve
from eager.primitives.ties import (
    Cotangents,
    Watch,
    any_along,
    caution,
    largest_entry,
    may_hold,
    needs_limit,
    stands_out,
)
from eager.primitives.values import conjugate, constant, real_dtype, real_part

_LOWER, _LOWER_ADJOINT = System(lower=True), System(adjoint=True, lower=True)
_UPPER_ADJOINT = System(adjoint=True, lower=False)


class Cholesky(OnMatrices):
    """The lower factor, from the lower triangle."""

    def infer(self, operands: list[Value], params: None) -> Value:
        return spec(operands[0].shape, operands[0].dtype)

    def on_host(self, arrays: Sequence[Array], params: None) -> Array:
        return np.linalg.cholesky(arrays[0])

    @staticmethod
    def _both_sides(factor: Value, x: Value, system: System) -> Value:
        return triangular_solve(factor, adjoint(triangular_solve(factor, x, params=system)), params=system)

    def jvp(self, operands: list[Value], factor: Value, tangents: list[Any], params: None) -> Value:
        return times(factor, half(self._both_sides(factor, hermitian_from(tangents[0]), _LOWER)))

    def vjp(self, operands: list[Value], factor: Value, cotangent: Value, wanted: Any, params: None) -> list[Value]:
        return [half(self._both_sides(factor, hermitian_from(times(adjoint(factor), cotangent)), _LOWER_ADJOINT))]


class Factorization(OnMatrices):
    """It has several results. A subclass gives their ``changes``, and the reverse rule is the transpose of that."""

    def changes(self, factors: Any, change: Value, params: Any) -> list[Value]:
        raise NotImplementedError

    def vjp(self, operands: list[Value], factors: Any, cotangents: Any, wanted: Any, params: Any) -> list[Any]:
        (a,) = operands
        return [pulled_back(lambda da: self.changes(factors, da, params), a, cotangents) if a.size else None]


class Diagonalization(Factorization):
    """Values and their vectors. It has no ``jvp``, so that forward mode shows ``decompose`` its own wrappers."""

    spectrum = 0  # which result holds the values
    unitary = True

    def spectrum_change(self, factors: Any, change: Value, params: Any) -> Value:
        raise NotImplementedError

    def coupling(self, factors: Any, change: Value, params: Any) -> Value:
        """A change of the matrix, in the basis of the vectors."""
        raise NotImplementedError

    def columns(self, results: Any, count: int) -> list[Any]:
        """Of the results or their cotangents, those for the vectors, as ``count`` columns each."""
        return [results[1]]

    def ties(self, factors: Any) -> Value:
        """The pairs of values that tie."""
        values = stop(factors[self.spectrum])
        row = as_row(values)
        close = less_equal(magnitude(row - as_column(values)), _noise(row))
        return logical_and(close, logical_not(identity_mask(values.shape[-1])))

    def check_vectors(self, factors: Any, ties: Value) -> None:
        """Warn if the vectors at these ties serve no derivative at all."""

    def decompose(self, operands: list[Any], params: Any) -> Any:
        (a,) = operands
        factors: Any = self(a.inner, params=params)
        changes = self.changes(factors, a.extra, params) if a.size else map(zeros_like, factors)
        duals = tuple(a.trace.wrap(x, fit(change, x)) for x, change in zip(factors, changes, strict=True))
        if a.size and may_hold(ties := self.ties(factors)):
            self.check_vectors(factors, ties)
            split = self._split(list(map(stop, factors)), ties, stop(a.extra), params)
            for i, dual in enumerate(duals):
                Watch.mark(dual, self.name, self._spread(split, i, dual), vectors=i != self.spectrum)
        return duals

    def _split(self, factors: Any, ties: Value, change: Value, params: Any) -> Value:
        """The tied values between whose vectors the matrix changes."""
        coupled = stands_out(self.coupling(factors, change, params), largest_entry(change))
        coupled = logical_and(ties, logical_or(coupled, adjoint(coupled)))
        return any_along(coupled, ROWS, False)

    def _spread(self, flags: Value, index: int, result: Value) -> Value:
        """A flag for each value, laid out to broadcast against a result."""
        return flags if index == self.spectrum else as_row(flags)

    def vjp(self, operands: list[Value], factors: Any, cotangents: Any, wanted: Any, params: Any) -> list[Any]:
        (a,), slopes = operands, cotangents[self.spectrum]
        if not a.size:
            return [None]
        uses_vectors = any(each is not None for i, each in enumerate(cotangents) if i != self.spectrum)
        if (uses_vectors or not self.unitary) and may_hold(ties := self.ties(factors)):
            self.check_vectors(factors, ties)
            if uses_vectors:
                self._check_uses(list(map(stop, factors)), ties, [x if x is None else stop(x) for x in cotangents])
        if uses_vectors:
            return super().vjp(operands, factors, cotangents, wanted, params)
        return [pulled_back(lambda da: [self.spectrum_change(factors, da, params)], a, [slopes])]

    def _check_uses(self, factors: Any, ties: Value, cotangents: list[Any]) -> None:
        row, slopes = as_row(factors[self.spectrum]), cotangents[self.spectrum]
        pairs = zip(*(self.columns(each, row.shape[-1]) for each in (factors, cotangents)), strict=True)
        used = [(vectors, cotangent) for vectors, cotangent in pairs if cotangent is not None]
        uses = Cotangents(
            turns=reduce(add, [self._turns(*pair) for pair in used]),
            vectors=reduce(maximum, [peak(cotangent, ROWS) for _, cotangent in used]),
            values=None if slopes is None else as_row(slopes),
        )
        caution(logical_and(ties, needs_limit(uses, row, _noise(row), self.unitary)), params=self.name)

    def _turns(self, vectors: Value, cotangent: Value) -> Value:
        return times(adjoint(vectors), cotangent)


def _noise(values: Value) -> Value:
    """For a row of eigenvalues or singular values, the difference between two that rounding alone can make."""
    size = magnitude(values)
    units = 2 * (4 + math.sqrt(values.shape[-1])) * float(np.finfo(values.dtype).eps)
    return units * largest(size, params=(COLUMNS, True, size.dtype))


def _reciprocal(x: Value, noise: Value) -> Value:
    # Vectors whose values tie can turn freely among themselves. They are held still.
    return 1 / select(greater(magnitude(x), noise), x, math.inf)


def _inverse_gaps(values: Value) -> Value:
    row = as_row(values)
    return _reciprocal(row - as_column(values), _noise(row))


def _keeping_real(vectors: Value, change: Value, anchors: Value) -> Value:
    """``change``, with the turn of each column's phase under which the ``anchors`` stay real, as LAPACK keeps them."""
    held = select(anchors, real_part(vectors), 0)
    weights = scale(held, 1 / summed(held * held, ROWS, True))
    return change - 1j * summed(weights * imaginary_part(change), ROWS, True) * vectors


def _column_products(first: Value, second: Value, keepdims: bool = False) -> Value:
    return real_part(summed(conjugate(first) * second, ROWS, keepdims))


def _columns(x: Value, start: int, stop: int | None = None) -> Value:
    return narrow(x, -1, start, x.shape[-1] if stop is None else stop)


class QR(Factorization):
    """Its parameter says whether Q is square."""

    def infer(self, operands: list[Value], complete: bool) -> tuple[Value, Value]:
        (*batch, m, n), dtype = operands[0].shape, operands[0].dtype
        k = m if complete else min(m, n)
        return spec((*batch, m, k), dtype), spec((*batch, k, n), dtype)

    def on_host(self, arrays: Sequence[Array], complete: bool) -> Any:
        return np.linalg.qr(arrays[0], "complete" if complete else "reduced")

    def jvp(self, operands: list[Value], factors: Any, tangents: list[Any], complete: bool) -> list[Any]:
        return self.changes(factors, tangents[0], complete) if operands[0].size else [None] * len(factors)

    def changes(self, factors: Any, change: Value, complete: bool) -> list[Value]:
        (m, n), (whole_q, whole_r) = change.shape[-2:], factors
        k = min(m, n)
        q, r = _columns(whole_q, 0, k), narrow(whole_r, -2, 0, k)
        divided = adjoint(triangular_solve(_columns(r, 0, k), adjoint(_columns(change, 0, k)), params=_UPPER_ADJOINT))
        inner = times(adjoint(q), divided)
        turn = half(inner) - adjoint(half(inner))
        dq = times(q, turn) if m == k else divided + times(q, turn - inner)
        dr = times(adjoint(q), change) - times(turn, r)
        if whole_q.shape[-1] > k:
            dq = join([dq, -times(q, times(adjoint(divided), _columns(whole_q, k)))], -1, False)
            dr = join([dr, narrow(whole_r, -2, k, m)], -2, False)  # those rows are zero
        return [dq, select(constant(~np.tri(dr.shape[-2], n, -1, dtype=bool)), dr, 0)]


class Eigh(Diagonalization):
    """Its parameter says whether the lower triangle is read."""

    def infer(self, operands: list[Value], lower: bool) -> tuple[Value, Value]:
        (a,) = operands
        return spec(a.shape[:-1], real_dtype(a.dtype)), spec(a.shape, a.dtype)

    def on_host(self, arrays: Sequence[Array], lower: bool) -> Any:
        return np.linalg.eigh(arrays[0], "L" if lower else "U")

    def spectrum_change(self, factors: Any, change: Value, lower: bool) -> Value:
        return _column_products(factors[1], times(hermitian_from(change, lower), factors[1]))

    def coupling(self, factors: Any, change: Value, lower: bool) -> Value:
        return times(adjoint(factors[1]), hermitian_from(change, lower), factors[1])

    def changes(self, factors: Any, change: Value, lower: bool) -> list[Value]:
        (values, vectors), inner = factors, self.coupling(factors, change, lower)
        moved = times(vectors, scale(inner, _inverse_gaps(values)))
        if is_complex(vectors.dtype):
            n = vectors.shape[-1]
            row = constant(np.arange(n)[:, None] == (0 if lower else n - 1))
            # Dividing by a tiny entry would magnify rounding errors in losses that ignore the phase.
            clear = greater(magnitude(vectors), float(np.finfo(values.dtype).eps) ** (1 / 3))
            moved = _keeping_real(vectors, moved, logical_and(row, clear))
        return [real_part(diagonal_of(inner)), moved]


class Eig(Diagonalization):
    unitary = False

    def infer(self, operands: list[Value], params: None) -> tuple[Value, Value]:
        shape, dtype = operands[0].shape, np.promote_types(operands[0].dtype, np.complex64)
        return spec(shape[:-1], dtype), spec(shape, dtype)

    def on_host(self, arrays: Sequence[Array], params: None) -> Any:
        return np.linalg.eig(arrays[0])

    def spectrum_change(self, factors: Any, change: Value, params: None) -> Value:
        return diagonal_of(self.coupling(factors, change, params))

    def coupling(self, factors: Any, change: Value, params: None) -> Value:
        return solved(factors[1], times(change, factors[1]))

    def check_vectors(self, factors: Any, ties: Value) -> None:
        # A defective matrix has too few eigenvectors, and LAPACK repeats one.
        vectors = stop(factors[1])
        parallel = logical_not(stands_out(1 - magnitude(times(adjoint(vectors), vectors)), 1))
        caution(logical_and(ties, parallel), params=self.name)

    def _turns(self, vectors: Value, cotangent: Value) -> Value:
        return super()._turns(vectors, cotangent - vectors * _column_products(vectors, cotangent, True))

    def changes(self, factors: Any, change: Value, params: None) -> list[Value]:
        (values, vectors), inner = factors, self.coupling(factors, change, params)
        moved = times(vectors, scale(inner, _inverse_gaps(values)))
        moved = moved - vectors * _column_products(vectors, moved, True)
        sizes = select(equal(imaginary_part(vectors), 0), magnitude(vectors), -1)
        anchors = equal(magnitude(vectors), largest(sizes, params=(ROWS, True, sizes.dtype)))
        return [diagonal_of(inner), _keeping_real(vectors, moved, logical_and(anchors, greater(sizes, 0)))]


class SVD(Diagonalization):
    """Its parameter says whether U and Vh are square."""

    spectrum = 1

    def infer(self, operands: list[Value], full: bool) -> tuple[Value, Value, Value]:
        (*batch, m, n), dtype = operands[0].shape, operands[0].dtype
        k = min(m, n)
        u, vh = ((m, m), (n, n)) if full else ((m, k), (k, n))
        return spec((*batch, *u), dtype), spec((*batch, k), real_dtype(dtype)), spec((*batch, *vh), dtype)

    def on_host(self, arrays: Sequence[Array], full: bool) -> Any:
        return finite_svd(arrays[0], full)

    def spectrum_change(self, factors: Any, change: Value, full: bool) -> Value:
        u, s, vh = factors
        k = s.shape[-1]
        return _column_products(_columns(u, 0, k), times(change, adjoint(narrow(vh, -2, 0, k))))

    def columns(self, results: Any, count: int) -> list[Any]:
        u, _, vh = results
        return [x if x is None else _columns(x, 0, count) for x in (u, vh if vh is None else adjoint(vh))]

    def coupling(self, factors: Any, change: Value, full: bool) -> Value:
        """On the diagonal, the size of the whole change of each pair of vectors, which a value of 0 ties it to."""
        u, v = self.columns(factors, count := factors[1].shape[-1])
        image, preimage = times(change, v), times(adjoint(change), u)
        sizes = maximum(peak(image, ROWS), peak(preimage, ROWS))
        return select(identity_mask(count), sizes, times(adjoint(u), image))

    def ties(self, factors: Any) -> Value:
        """A value of 0 also ties with itself, unless a real square matrix leaves its vectors no freedom."""
        u, s, vh = factors
        pairs, row = super().ties(factors), as_row(stop(s))
        if u.shape[-2] == vh.shape[-1] and is_float(u.dtype):
            return pairs
        return logical_or(pairs, logical_and(identity_mask(s.shape[-1]), less_equal(row, _noise(row))))

    def _spread(self, flags: Value, index: int, result: Value) -> Value:
        if index == self.spectrum:
            return flags
        extra = result.shape[-2 if index else -1] - flags.shape[-1]
        if extra:
            flags = join(
                [flags, broadcast(narrow(logical_and(flags, False), -1, 0, 1), (*flags.shape[:-1], extra))], -1, False
            )
        return as_column(flags) if index else as_row(flags)

    def changes(self, factors: Any, change: Value, full: bool) -> list[Value]:
        (m, n), whole_u, s, whole_v = change.shape[-2:], factors[0], factors[1], adjoint(factors[2])
        k, row = min(m, n), as_row(s)
        u, v, noise = _columns(whole_u, 0, k), _columns(whole_v, 0, k), _noise(row)
        image = times(change, v)
        inner = times(adjoint(u), image)
        # U and V turn together by the Hermitian part and apart by the rest, which ties leave well defined.
        mirrored = adjoint(inner)
        together = scale(inner + mirrored, 0.5 * _reciprocal(row - as_column(s), noise))
        apart = scale(inner - mirrored, 0.5 * _reciprocal(row + as_column(s), noise))

        def leaving(whole: Value, own: Value, turn: Value, beyond: Value) -> Value:
            outward = scale(beyond, _reciprocal(row, noise))
            moved = times(own, turn) + outward
            return join([moved, -times(own, times(adjoint(outward), _columns(whole, k)))], -1, False) if full else moved

        du = leaving(whole_u, u, together + apart, image - times(u, inner)) if m > k else times(u, together + apart)
        if n > k:
            dv = leaving(whole_v, v, together - apart, times(adjoint(change), u) - times(v, mirrored))
        else:
            dv = times(v, together - apart)
        return [du, real_part(diagonal_of(inner)), adjoint(dv)]


class _Values(OnMatrices):
    """The values of a factorization alone, which LAPACK finds several times faster. Derivatives need the vectors."""

    saves_result = False
    labels = "*"

    def __init__(self, name: str, whole: Any, values: Any, loops: dict[Any, Gufunc]) -> None:
        super().__init__(name, loops, checks_data=True)
        self.whole, self.values = whole, values

    def infer(self, operands: list[Value], params: Any) -> Any:
        return self.whole.infer(operands, params)[self.whole.spectrum]

    def on_host(self, arrays: Sequence[Array], params: Any) -> Any:
        return self.values(arrays[0], params)


class _LateVectors(_Values):
    """Finds the vectors only once a cotangent arrives."""

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, params: Any) -> Any:
        factors = self.whole(operands[0], params=params)
        cotangents = [cotangent if i == self.whole.spectrum else None for i in range(len(factors))]
        return self.whole.vjp(operands, factors, cotangents, wanted, params)


class Spectrum(_Values):
    """A second derivative uses both values and vectors. To be checked at ties, it must get them from one call."""

    has_kernel = False  # for a derivative's purposes: `decompose` gives the kernel's own numbers

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.once = _LateVectors(*arguments)

    def decompose(self, operands: list[Any], params: Any) -> Value:
        (a,), whole = operands, self.whole
        if not isinstance(a.trace, Tape):
            factors = whole(a.inner, params=params)
            values = self._in_place_of(factors[whole.spectrum], a, params)
            dual: Value = a.trace.wrap(values, fit(whole.spectrum_change(factors, a.extra, params), values))
            if a.size and may_hold(ties := whole.ties(factors)):
                whole.check_vectors(factors, ties)
                Watch.mark(dual, self.name, any_along(ties, ROWS, False), vectors=False)
            return dual
        if is_differentiated(a.inner) or is_followed(innermost(a)):
            return self._in_place_of(whole(a, params=params)[whole.spectrum], a, params)
        return self.once(a, params=params)

    def _in_place_of(self, values: Value, a: Value, params: Any) -> Value:
        """The kernel's numbers, with the derivatives of ``values``, which may differ from them in the last place."""
        return self(stop(a), params=params) + (values - stop(values))


_NO_EIGENVALUES, _NO_SVD = "Eigenvalues did not converge", "SVD did not converge"
_CHOLESKY = {None: gufunc("cholesky_lo", "(m,m)->(m,m)", "Matrix is not positive definite")}
_EIGH, _EIGVALSH = (
    {lower: gufunc(name + ("_lo" if lower else "_up"), signature, _NO_EIGENVALUES) for lower in (False, True)}
    for name, signature in [("eigh", "(m,m)->(m),(m,m)"), ("eigvalsh", "(m,m)->(m)")]
)
_EIG = {None: gufunc("eig", "(m,m)->(m),(m,m)", _NO_EIGENVALUES, finite=True)}
_EIGVALS = {None: gufunc("eigvals", "(m,m)->(m)", _NO_EIGENVALUES, finite=True)}
_SVD = {
    False: gufunc("svd_s", "(m,n)->(m,p),(p),(p,n)", _NO_SVD, finite=True),
    True: gufunc("svd_f", "(m,n)->(m,m),(p),(n,n)", _NO_SVD, finite=True),
}
_SVDVALS = {False: gufunc("svd", "(m,n)->(p)", _NO_SVD)}

cholesky = Cholesky("cholesky", _CHOLESKY, checks_data=True)
qr: Any = QR("qr")
eigh: Any = Eigh("eigh", _EIGH, checks_data=True)
eig: Any = Eig("eig", _EIG, checks_data=True)
svd: Any = SVD("svd", _SVD, checks_data=True)
eigvalsh = Spectrum("eigvalsh", eigh, lambda a, lower: np.linalg.eigvalsh(a, "L" if lower else "U"), _EIGVALSH)
eigvals = Spectrum("eigvals", eig, lambda a, _: np.linalg.eigvals(a), _EIGVALS)
svdvals = Spectrum("svdvals", svd, lambda a, _: np.linalg.svd(a, compute_uv=False), _SVDVALS)
