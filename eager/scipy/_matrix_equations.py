"""``scipy.linalg``: functions of matrices, and equations whose unknown is a matrix.

No rule divides by a gap between eigenvalues, so repeated ones are no special points.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from eager import linalg
from eager._core.dtypes import is_complex
from eager.scipy._host import Array, computed, constant, floats, linear, numbers
from eager.scipy._implicit import implicit
from eager.scipy._linalg import adjoint, matrices
from eager.scipy._namespace import rule
from eager.transforms.control.regions import is_hidden


def _check_regular(name: str, spectrum: Any, size: float) -> None:
    """``spectrum`` is that of the operator which a derivative inverts."""
    if not abs(spectrum).min(initial=np.inf) > 8 * np.sqrt(spectrum.size) * np.finfo(spectrum.dtype).eps * size:
        raise np.linalg.LinAlgError(f"{name}: the equation is singular, so its solution has no derivative")


def _inverse(solve: Callable[..., Any], *given: Array) -> Callable[[Array], Array]:
    """For an operator whose adjoint is the same with the adjoints of these matrices."""
    return lambda change: linear(solve, lambda q, *own: solve(q, *map(adjoint, own)), change, *given)


def _sylvester(name: str, a: Array, b: Array) -> Callable[[Array], Array]:
    """The inverse of ``a @ x + x @ b``."""

    def solve(q: Any, a: Any, b: Any) -> Any:
        left, right = np.linalg.eigvals(a), np.linalg.eigvals(b)
        _check_regular(name, left[:, None] + right, abs(left).max() + abs(right).max())
        return scipy.linalg.solve_sylvester(a, b, q)

    return _inverse(solve, a, b)


def _stein(name: str, a: Array) -> Callable[[Array], Array]:
    """The inverse of ``x - a @ x @ adjoint(a)``."""

    def solve(q: Any, a: Any) -> Any:
        values = np.linalg.eigvals(a)
        _check_regular(name, 1 - values[:, None] * values.conj(), 1)
        return scipy.linalg.solve_discrete_lyapunov(a, q)

    return _inverse(solve, a)


def _solved(function: Callable[..., Any], like: Array, *given: Array) -> Array:
    return computed(function, given, (like.shape, like.dtype))


@rule("linalg")
def solve_sylvester(a: Any, b: Any, q: Any) -> Array:
    a, b, q = matrices(a, b, q)
    x = _solved(scipy.linalg.solve_sylvester, q, a, b, q)
    return implicit("solve_sylvester", x, lambda x: a @ x + x @ b - q, _sylvester("solve_sylvester", a, b), a, b, q)


@rule("linalg", "solve_continuous_lyapunov", "solve_lyapunov")
def solve_continuous_lyapunov(a: Any, q: Any) -> Array:
    name, (a, q) = "solve_continuous_lyapunov", matrices(a, q)
    x = _solved(scipy.linalg.solve_continuous_lyapunov, q, a, q)
    return implicit(name, x, lambda x: a @ x + x @ adjoint(a) - q, _sylvester(name, a, adjoint(a)), a, q)


@rule("linalg")
def solve_discrete_lyapunov(a: Any, q: Any, method: str | None = None) -> Array:
    name, (a, q) = "solve_discrete_lyapunov", matrices(a, q)
    x = _solved(lambda a, q: scipy.linalg.solve_discrete_lyapunov(a, q, method), q, a, q)
    return implicit(name, x, lambda x: x - a @ x @ adjoint(a) - q, _stein(name, a), a, q)


@rule("linalg")
def solve_continuous_are(a: Any, b: Any, q: Any, r: Any, *, balanced: bool = True) -> Array:
    name, (a, b, q, r) = "solve_continuous_are", matrices(a, b, q, r)
    x = _solved(lambda *given: scipy.linalg.solve_continuous_are(*given, balanced=balanced), q, a, b, q, r)

    def closed_loop(x: Array) -> Array:
        return a - b @ linalg.solve(r, adjoint(b) @ x)

    loop = constant(closed_loop(x))

    def residual(x: Array) -> Array:
        return adjoint(a) @ x + x @ closed_loop(x) + q

    return implicit(name, x, residual, _sylvester(name, adjoint(loop), loop), a, b, q, r)


@rule("linalg")
def solve_discrete_are(a: Any, b: Any, q: Any, r: Any, *, balanced: bool = True) -> Array:
    name, (a, b, q, r) = "solve_discrete_are", matrices(a, b, q, r)
    x = _solved(lambda *given: scipy.linalg.solve_discrete_are(*given, balanced=balanced), q, a, b, q, r)

    def closed_loop(x: Array) -> Array:
        return a - b @ linalg.solve(r + adjoint(b) @ x @ b, adjoint(b) @ x @ a)

    def residual(x: Array) -> Array:
        return x - adjoint(a) @ x @ closed_loop(x) - q

    return implicit(name, x, residual, _stein(name, adjoint(constant(closed_loop(x)))), a, b, q, r)


def _principal(function: Callable[[Any], Any], a: Array) -> Array:
    """A function whose value at a real matrix may be complex. Hidden data cannot choose the dtype."""
    if not is_hidden(a):
        found = floats(function(numbers(a)))
        return found.astype(np.promote_types(a.dtype, np.complex64) if is_complex(found.dtype) else a.dtype)

    def of_one_dtype(a: Any) -> Any:
        if is_complex((found := function(a)).dtype) and not is_complex(a.dtype):
            raise ValueError(f"{function.__name__}: the result is complex, so under vmap or jit the matrix must be")
        return found

    return _solved(of_one_dtype, a, a)


@rule("linalg")
def sqrtm(A: Any) -> Array:
    (a,) = matrices(A)
    x = _principal(scipy.linalg.sqrtm, a)
    return implicit("sqrtm", x, lambda x: x @ x - a, _sylvester("sqrtm", x, x), a)


def _change_of_logarithm(change: Any, a: Any, logarithm: Any) -> Any:
    values = np.linalg.eigvals(a)
    _check_regular("logm", values, abs(values).max())
    if is_complex(a.dtype):  # turned so that rounding puts no eigenvalue on the other side of the branch cut
        angles = np.linalg.eigvals(logarithm).imag
        change, a = (x * np.exp(-0.5j * (angles.min() + angles.max())) for x in (change, a))
    factor = 0.01 * abs(values).min() / abs(change).max()
    return scipy.linalg.logm(np.block([[a, factor * change], [0 * a, a]]))[: len(a), len(a) :] / factor


@rule("linalg")
def logm(A: Any) -> Array:
    (a,) = matrices(A)
    x = _principal(scipy.linalg.logm, a)
    return implicit("logm", x, lambda x: linalg.expm(x) - a, _inverse(_change_of_logarithm, a.astype(x.dtype), x), a)


@rule("linalg")
def fractional_matrix_power(A: Any, t: Any) -> Array:
    if isinstance(t, (int, float, np.integer)) and t == int(t):
        return linalg.matrix_power(floats(A), int(t))
    return linalg.expm(t * logm(A))


def _by_exponentials(name: str, function: Callable[[Array], Array]) -> None:
    @rule("linalg", name)
    def of(A: Any) -> Array:
        a = floats(A)
        found = function(a if a.ndim else a.reshape(1, 1))
        return found if is_complex(a.dtype) else found.real


_by_exponentials("expm", linalg.expm)
_by_exponentials("coshm", lambda a: (linalg.expm(a) + linalg.expm(-a)) / 2)
_by_exponentials("sinhm", lambda a: (linalg.expm(a) - linalg.expm(-a)) / 2)
_by_exponentials("cosm", lambda a: (linalg.expm(1j * a) + linalg.expm(-1j * a)) / 2)
_by_exponentials("sinm", lambda a: (linalg.expm(1j * a) - linalg.expm(-1j * a)) / 2j)
