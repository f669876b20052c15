"""Linear systems, inverses, determinants and ranks."""

from typing import Any, NamedTuple

import numpy as np

from eager._core.convert import operand, result
from eager._core.dispatch import recorder
from eager._core.dtypes import is_complex
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._core.views import narrow, reshape
from eager._kernels.transfer import on_device
from eager.api import reductions
from eager.linalg._arguments import inexact, known_to_hold, matrices, squares
from eager.primitives import factoring, solving
from eager.primitives.elementwise import greater
from eager.primitives.helpers import stop
from eager.primitives.matrices import ROWS, as_column, summed, times, transposed
from eager.primitives.matrix_functions import fit, least_squares, pseudo_inverse
from eager.primitives.solving import System, triangular_solve
from eager.primitives.values import as_type, real_dtype

_TRANSPOSITIONS = {0: "N", 1: "T", 2: "C", "N": "N", "T": "T", "C": "C"}


class SlogdetResult(NamedTuple):
    """What ``slogdet`` gives."""

    sign: Tensor
    logabsdet: Tensor


class LstsqResult(NamedTuple):
    """What ``lstsq`` gives."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _right_side(name: str, a: Value, b: Any) -> tuple[Value, bool]:
    """``b`` as matrices, and whether it was a vector."""
    value = inexact(name, b)
    vector = value.ndim == 1
    if value.ndim == 0 or value.shape[-1 if vector else -2] != a.shape[-2]:
        raise ValueError(f"{name}: a right side of shape {value.shape} does not have the rows of shape {a.shape}")
    return as_column(value) if vector else value, vector


def _solution(x: Value, vector: bool) -> Tensor:
    return result(reshape(x, x.shape[:-1], None) if vector else x)


def solve(x1: Any, x2: Any, /) -> Tensor:
    """The ``x`` with ``x1 @ x == x2``, where ``x2`` is one vector or a stack of matrices.

    >>> eager.linalg.solve([[2.0, 0.0], [1.0, 4.0]], [2.0, 9.0])
    Tensor([1., 2.])
    """
    a = squares("solve", x1)
    b, vector = _right_side("solve", a, x2)
    return _solution(solving.solved(a, b), vector)


def solve_triangular(
    a: Any,
    b: Any,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """``solve`` with one triangle of ``a``, transposed if ``trans`` is 1 or "T", and conjugated too for 2 or "C".

    ``check_finite`` refuses inf and NaN. ``overwrite_b`` only permits a write, and none is made.
    """
    if trans not in _TRANSPOSITIONS:
        raise ValueError(f'solve_triangular: trans must be 0, 1, 2, "N", "T" or "C", not {trans!r}')
    matrix, how = squares("solve_triangular", a), _TRANSPOSITIONS[trans]
    right, vector = _right_side("solve_triangular", matrix, b)
    system = System(how == "C", bool(lower) != (how == "T"), bool(unit_diagonal), bool(check_finite))
    return _solution(triangular_solve(transposed(matrix) if how == "T" else matrix, right, params=system), vector)


def _is_flag(x: Any) -> bool:
    return isinstance(x, int) or np.ndim(x) == 0


def cho_solve(c_and_lower: tuple[Any, bool], b: Any, overwrite_b: bool = False, check_finite: bool = True) -> Tensor:
    """``solve(a, b)`` from ``(a Cholesky factor of a, whether it is the lower one)``.

    The options are those of ``solve_triangular``.
    """
    if not isinstance(c_and_lower, (tuple, list)) or len(c_and_lower) != 2 or not _is_flag(c_and_lower[1]):
        raise TypeError("cho_solve: the first argument must be a pair, such as (cholesky(a), True)")
    factor, lower = squares("cho_solve", c_and_lower[0]), bool(c_and_lower[1])
    right, vector = _right_side("cho_solve", factor, b)
    right = triangular_solve(factor, right, params=System(not lower, lower, False, bool(check_finite)))
    return _solution(triangular_solve(factor, right, params=System(lower, lower)), vector)


def inv(x: Any, /) -> Tensor:
    """The inverse. To apply it to something, ``solve`` is faster and more accurate."""
    return result(solving.inverse(squares("inv", x)))


def det(x: Any, /) -> Tensor:
    """The determinant. Its derivatives are exact at singular matrices."""
    return result(solving.determinant(squares("det", x)))


def slogdet(x: Any, /) -> SlogdetResult:
    """The determinant's sign, or phase, and the logarithm of its magnitude: 0 and -inf for a singular matrix."""
    return SlogdetResult(*map(result, solving.log_determinant(squares("slogdet", x))))


def _cutoff(name: str, a: Value, rtol: Any) -> tuple[Value, bool]:
    """The relative cutoff for singular values, and whether it may drop more than rounding errors."""
    default = max(a.shape[-2:]) * float(np.finfo(a.dtype).eps)
    if rtol is None or isinstance(rtol, (int, float)):
        number = default if rtol is None else float(rtol)
        return operand(number), number > 100 * default
    value = operand(rtol)
    if is_complex(value.dtype):
        raise TypeError(f"{name}: the tolerance must be real, not {value.dtype}")
    return stop(value), True


def pinv(x: Any, /, *, rtol: Any = None) -> Tensor:
    """The pseudo-inverse, ignoring singular values up to ``rtol`` times the largest: ``max(m, n) * eps`` for None."""
    a = matrices("pinv", x)
    cutoff, truncates = _cutoff("pinv", a, rtol)
    return result(pseudo_inverse(a, cutoff, params=truncates))


def _rank(s: Value, cutoff: Value) -> Tensor:
    top = narrow(s, -1, 0, min(s.shape[-1], 1))
    return reductions.sum(greater(s, top * as_column(cutoff) if cutoff.ndim else top * cutoff), -1)


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Tensor:
    """How many singular values exceed ``rtol`` times the largest: ``max(m, n) * eps`` for None."""
    a = stop(matrices("matrix_rank", x))
    return _rank(factoring.svdvals(a, params=False), _cutoff("matrix_rank", a, rtol)[0])


def _fits_at_once(a: Value, b: Value, rcond: Any) -> bool:
    """Whether this is one problem, which no transform follows, with a cutoff that LAPACK takes as it is."""
    active = recorder()
    if a.ndim != 2 or b.ndim != 2 or a.level or b.level or (active is not None and active.tracing):
        return False
    return rcond is None or (isinstance(rcond, float) and 0 < rcond < 1)


def lstsq(a: Any, b: Any, rcond: Any = None) -> LstsqResult:
    """The least-squares solution of smallest norm, the squared residuals, and the rank and singular values of ``a``.

    ``rcond`` is the ``rtol`` of ``pinv``; a negative one means eps. As in NumPy, ``residuals`` is empty unless ``a``
    is tall and of full rank. For a stack, and under vmap and jit, it need only be tall.
    """
    matrix = matrices("lstsq", a)
    right, vector = _right_side("lstsq", matrix, b)
    dtype, (m, n) = np.promote_types(matrix.dtype, right.dtype), matrix.shape[-2:]
    matrix = as_type(matrix, np.promote_types(matrix.dtype, real_dtype(dtype)))
    if isinstance(rcond, (int, float)) and rcond < 0:
        rcond = float(np.finfo(dtype).eps)
    cutoff, truncates = _cutoff("lstsq", matrix, rcond)
    if _fits_at_once(matrix, right, rcond):
        x, residuals, count, s = fit(matrix, right, cutoff)
        rank = result(count)
        if m <= n or int(rank) < n:
            residuals = narrow(residuals, -1, 0, 0)
        return LstsqResult(_solution(x, vector), result(residuals), rank, result(s))
    x = least_squares(matrix, cutoff, right, params=truncates)
    s = on_device(factoring.svdvals(matrix, params=False), x.device)
    rank, errors = _rank(s, cutoff), right - times(matrix, x)
    residuals = summed(operand(reductions.squared_magnitude(result(errors))), ROWS)
    if m <= n or (matrix.ndim == 2 and known_to_hold(reductions.all(rank < n))):
        residuals = narrow(residuals, -1, 0, 0)
    return LstsqResult(_solution(x, vector), result(residuals), rank, result(s))
