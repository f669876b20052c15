"""``scipy.sparse.linalg``: direct and iterative solvers, and eigenvalues."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg as theirs

from eager._core.dtypes import category_of, is_inexact
from eager.numpy._registry import Unsupported
from eager.scipy._callbacks import Callback, apart, bound
from eager.scipy._host import Array, alike, array, computed, constant, floats, linear, numbers
from eager.scipy._implicit import exact_to, following, implicit, may_vary, newton_steps, order, unless_failed
from eager.scipy._namespace import Followed, class_rule, exported, in_scipy, is_followed_in, rule
from eager.scipy._sparse import Sparse
from eager.scipy._sparse_builders import tril, triu
from eager.transforms.calling.state import passed_on
from eager.transforms.control.regions import is_hidden
from eager.transforms.reverse import vjp

_ADJOINTS = {"N": "H", "H": "N"}


def _compressed(a: Any, *others: Any) -> tuple[Sparse, list[Array]]:
    """A square matrix by columns, and other arrays in its dtype."""
    given = Sparse.of(a)
    if given.shape[0] != given.shape[1]:
        raise ValueError(f"the matrix must be square, not of shape {given.shape}")
    found = given.like(*given.entries(), given.shape, "csc")
    found.data, *rest = alike(found.data, *others)
    return found, rest


def _check_growth(name: str, matrix: Any, x: Any, b: Any, most: float) -> None:
    """Rounding lets most singular matrices be factored. The terms of their equations then dwarf their sums."""
    sizes = abs(matrix)
    rows = sizes @ np.ones(matrix.shape[1])
    if not ((sizes @ abs(x)).T / rows).max() <= most * (abs(b).T / rows).max() and np.isfinite(b).all():
        raise np.linalg.LinAlgError(f"{name}: the system is singular, so its solution has no derivative")


class _Factors:
    """The factors of the last matrix of one pattern, which serve its derivatives too."""

    def __init__(self, name: str, pattern: Sparse, options: dict[str, Any]) -> None:
        self.name, self.pattern, self.options = name, Sparse(pattern.layout, None), options
        self.last: Any = None

    def of(self, data: Any) -> tuple[Any, Any]:
        if (last := self.last) is None or not np.array_equal(last[0].data, data):
            matrix = self.pattern.holding(data)
            last = self.last = matrix, theirs.splu(matrix, **self.options)
        return last  # type: ignore[no-any-return]

    def inverse(self, trans: str, b: Any, data: Any) -> Any:
        try:
            matrix, factors = self.of(data)
        except RuntimeError as error:
            raise np.linalg.LinAlgError(f"{self.name}: the matrix is singular, so there is no derivative") from error
        x = factors.solve(b, trans)
        _check_growth(self.name, matrix if trans == "N" else matrix.T, x, b, 0.01 / np.finfo(x.dtype).eps)
        return x

    def solution(self, a: Sparse, b: Array, trans: str, solve: Callable[[Any, Any], Any]) -> Array:
        if b.ndim not in (1, 2) or len(b) != a.shape[0]:
            raise ValueError(f"{self.name}: a right side of shape {b.shape} does not fit a matrix of shape {a.shape}")
        forward, backward = partial(self.inverse, trans), partial(self.inverse, _ADJOINTS[trans])
        return implicit(
            self.name,
            computed(solve, [b, a.data], (b.shape, b.dtype)),
            lambda x: (a if trans == "N" else a.conj().T) @ x - b,
            lambda change: linear(forward, backward, change, a.data),
            *(a.data, b),
        )


@rule("sparse.linalg")
def spsolve(A: Any, b: Any, permc_spec: str | None = None) -> Array:
    if isinstance(b, Sparse) or sparse.issparse(b):
        raise Unsupported("the right side is sparse")
    a, (b,) = _compressed(A, b)
    factors = _Factors("spsolve", a, {"permc_spec": permc_spec})

    def solve(b: Any, data: Any) -> Any:
        try:
            return factors.of(data)[1].solve(b)
        except RuntimeError:
            warnings.warn("Matrix is exactly singular", theirs.MatrixRankWarning, stacklevel=2)
            return np.full_like(b, np.nan)

    return factors.solution(a, b[:, 0] if b.shape[1:] == (1,) else b, "N", solve)


class _SuperLU(Followed):
    """The factors of a matrix that a transform follows."""

    title, kind = "scipy.sparse.linalg.SuperLU", theirs.SuperLU

    def __init__(self, a: Any, options: dict[str, Any]) -> None:
        self._matrix, self.shape = _compressed(a)[0].copy(), a.shape
        self._factors = _Factors("splu", self._matrix, options)
        if not is_hidden(self._matrix.data):
            self._factors.of(numbers(self._matrix.data))  # which raises here, as SciPy does

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        if trans not in _ADJOINTS:
            return _transposed(self.solve, rhs, trans)
        b = array(rhs).astype(self._matrix.dtype, casting="safe")
        return self._factors.solution(self._matrix, b, trans, lambda b, data: self._factors.of(data)[1].solve(b, trans))


class _PlainSuperLU:
    """SciPy's factors, whose own class can neither take a tracked right side nor have a subclass."""

    def __init__(self, factors: Any, dtype: Any) -> None:
        self._factors, self._dtype = factors, dtype

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return theirs.SuperLU

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_factors"), name)

    def solve(self, rhs: Any, trans: str = "N") -> Array:
        if not is_followed_in(rhs):
            return in_scipy("SuperLU.solve", self._factors.solve, (rhs, trans), {}, type(rhs) is not np.ndarray)
        if trans not in _ADJOINTS:
            return _transposed(self.solve, rhs, trans)
        forward, backward = (partial(self._factors.solve, trans=each) for each in (trans, _ADJOINTS[trans]))
        return linear(forward, backward, array(rhs).astype(self._dtype, casting="safe"))


def _transposed(solve: Callable[[Array, str], Array], rhs: Any, trans: str) -> Array:
    if trans != "T":
        raise ValueError("trans must be N, T, or H")
    return solve(array(rhs).conj(), "H").conj()


@rule("sparse.linalg", always=True)
def splu(A: Any, **options: Any) -> Any:
    if is_followed_in(A):
        return _SuperLU(A, options)
    return _PlainSuperLU(
        theirs.splu(A, **options), A.dtype if is_inexact(A.dtype) else np.promote_types(A.dtype, np.float32)
    )


@rule("sparse.linalg", always=True)
def factorized(A: Any) -> Callable[[Any], Array]:
    return splu(A).solve  # type: ignore[no-any-return]


@rule("sparse.linalg")
def spsolve_triangular(A: Any, b: Any, lower: bool = True, *, unit_diagonal: bool = False) -> Array:
    a = (tril if lower else triu)(A, (-1 if lower else 1) * unit_diagonal)
    a, (b,) = _compressed(a + sparse.eye_array(a.shape[0], dtype=bool) if unit_diagonal else a, b)
    factors = _Factors("spsolve_triangular", a, {"permc_spec": "NATURAL", "diag_pivot_thresh": 0})
    return factors.solution(a, b, "N", partial(factors.inverse, "N"))


class _Operator(Followed):
    """A LinearOperator that is made within a transform, which may follow what its function closes over.

    For all but products and sums, it gives way to SciPy's own.
    """

    title, kind, __array_ufunc__ = "scipy.sparse.linalg.LinearOperator", theirs.LinearOperator, None

    def __init__(self, shape: Any, matvec: Any, rmatvec: Any = None, matmat: Any = None, dtype: Any = None) -> None:
        self.shape, self.matvec, self._others = tuple(shape), passed_on(matvec), (rmatvec, matmat)
        self.dtype = np.dtype(self._first_result().dtype if dtype is None else dtype)

    def _first_result(self) -> Array:
        try:
            return array(self.matvec(array(np.zeros(self.shape[1]))))
        except TypeError:  # a function of SciPy's that takes only ndarrays
            return array(self.matvec(np.zeros(self.shape[1])))

    def in_scipy(self, caller: str) -> Any:
        functions = [f and (lambda x, f=f: exported(array(f(x)), caller)) for f in (self.matvec, *self._others)]
        return theirs.LinearOperator(self.shape, *functions, self.dtype)

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(name) if name[0] == "_" else getattr(self.in_scipy(f"LinearOperator.{name}"), name)

    def __matmul__(self, x: Any) -> Any:
        if isinstance(x, (_Operator, theirs.LinearOperator)):
            return _Operator((self.shape[0], x.shape[1]), lambda v: self @ (x @ v))
        if not (x := array(x)).ndim:
            return _Operator(self.shape, lambda v: x * (self @ v))
        return array(self.matvec(x)).reshape(-1) if x.ndim == 1 else np.stack([self @ column for column in x.T], 1)

    __call__ = __mul__ = dot = matmat = __matmul__

    def __rmul__(self, factor: Any) -> Any:
        return NotImplemented if np.ndim(factor) else self @ factor

    def __neg__(self) -> Any:
        return self @ -1

    def __add__(self, other: Any) -> "_Operator":
        return _Operator(self.shape, lambda v: self @ v + other @ v)

    def __sub__(self, other: Any) -> Any:
        return self + -other


class_rule("sparse.linalg", "LinearOperator", _Operator, calls_back=True)


class _Linear:
    """Any matrix or operator. ``times`` is its product, and ``make(*data)`` is SciPy's object for it."""

    make: Callable[..., Any]
    times: Callable[..., Array]

    def __init__(self, a: Any, model: Array) -> None:
        self.data: Sequence[Array] = []
        if isinstance(a, _Operator) and (recorded := Callback(a.__matmul__, (), constant(model)).recorded):
            pure, self.data = recorded
            pulled = pure.compiled("adjoint", lambda: lambda y, *data: vjp(lambda x: pure(x, *data), y * 0)[1](y)[0])

            def make(*data: Any) -> Any:
                forward, backward = bound(pure, data), lambda y: numbers(pulled(y.ravel(), *data))
                return theirs.LinearOperator(a.shape, lambda x: forward(x.ravel()), backward, dtype=model.dtype)

            self.make, self.times = make, lambda x: pure(x, *self.data)
        elif isinstance(a, (_Operator, theirs.LinearOperator)):
            own = a.in_scipy("a LinearOperator that cannot be recorded") if isinstance(a, _Operator) else a
            self.make, self.times = lambda: own, partial(linear, own.matvec, own.rmatvec, calls_back=True)
        elif isinstance(a, Sparse) or sparse.issparse(a):
            a = Sparse.of(a)
            self.data, self.make, self.times = [a.data], Sparse(a.layout, None).holding, a.__matmul__
        else:
            self.data, self.make, self.times = [a := floats(a)], np.asarray, a.__matmul__


def _iterative(name: str, is_hermitian: bool) -> None:
    solver = getattr(theirs, name)

    @rule("sparse.linalg", name)
    def solve(A: Any, b: Any, x0: Any = None, *, M: Any = None, **options: Any) -> tuple[Array, Any]:
        if options.get("shift"):
            raise Unsupported("a shift has no rule; subtract it from the matrix")
        b = floats(b).reshape(-1)
        b = b.astype(np.promote_types(b.dtype, A.dtype if hasattr(A, "dtype") else array(A).dtype))
        a, helper = _Linear(A, b), None if M is None else _Linear(M, b)
        data, count = [*a.data, *(helper.data if helper else ())], len(a.data)
        # A derivative's right side has a scale of its own, and is of no interest to the user's callback.
        own = {key: x for key, x in options.items() if key not in ("atol", "callback", "callback_type")}
        own["rtol"] = own.get("rtol", 1e-5) or 1e-10

        def run(
            options: dict[str, Any], b: Any, start: Any, *data: Any, adjoint: bool = False, solver: Any = solver
        ) -> Any:
            matrix, inverse = a.make(*data[:count]), helper and helper.make(*data[count:])
            if adjoint and not is_hermitian:
                matrix, inverse = theirs.aslinearoperator(matrix).H, _adjoint_if_known(inverse)
            return apart(partial(solver, matrix, b, start, M=inverse, **options))

        def inverse(adjoint: bool, b: Any, *data: Any) -> Any:
            x, info = run(own, b / (size := abs(b).max()), None, *data, adjoint=adjoint)
            if info:  # most of these break down on some right sides, such as a unit vector
                x, info = run({"rtol": own["rtol"]}, b / size, None, *data, adjoint=adjoint, solver=theirs.gmres)
            if info:
                raise RuntimeError(f"{name} did not converge for the derivative of its result; raise maxiter or rtol")
            return x * size

        start = np.zeros(b.shape, b.dtype) if x0 is None else x0
        x, info = computed(partial(run, options), [b, start, *data], (b.shape, b.dtype), ((), int), calls_back=True)

        def step(change: Array) -> Array:
            found = linear(
                partial(inverse, False),
                partial(inverse, True),
                unless_failed(name, change, info != 0),
                *data,
                calls_back=True,
            )
            return unless_failed(name, found, info != 0)

        return implicit(name, x, lambda x: a.times(x) - b, step, b, *a.data), info if is_hidden(info) else int(info)


def _adjoint_if_known(preconditioner: Any) -> Any:
    """It only saves iterations."""
    if preconditioner is None:
        return None
    try:
        (found := theirs.aslinearoperator(preconditioner).H).matvec(np.zeros(preconditioner.shape[0]))
    except (NotImplementedError, TypeError):  # the second is what the adjoint of a LinearOperator raises
        return None
    return found


for _name in ("cg", "minres", "gmres", "lgmres", "bicgstab", "cgs", "gcrotmk", "tfqmr"):
    _iterative(_name, _name in ("cg", "minres"))


def _change_of_pairs(a: Sparse, mass: Sparse, change: Any, *given: Any) -> Any:
    """Each column is a vector over its value. Its Jacobian is symmetric, and singular at a repeated value."""
    size, weight = (abs(x).max() or 1 for x in given[:2])
    matrix, weights, found = a.holding(given[0] / size), mass.holding(given[1] / weight), np.zeros_like(change)
    # In these units the matrices' largest elements are 1.
    units = np.r_[np.full(a.shape[0], weight**-0.5), size / weight][:, None]
    pairs, change = given[2] / units, change * units * (weight / size)
    for k in np.flatnonzero(change.any(0)):
        border, gaps = -(weights @ pairs[:-1, k])[:, None], np.delete(pairs[-1], k) - pairs[-1, k]
        system = sparse.block_array([[matrix - pairs[-1, k] * weights, border], [border.T, None]], format="csc")
        try:
            found[:, k] = theirs.splu(system).solve(change[:, k])
        except RuntimeError:
            found[:, k] = np.nan
        found[:, k] *= np.nan if (abs(gaps) <= 1e-10 * abs(pairs[-1]).max()).any() else 1
        _check_growth(
            "eigsh, at a repeated eigenvalue", system, found[:, k], change[:, k], np.finfo(found.dtype).eps ** -0.75
        )
    return found * units


@rule("sparse.linalg")
def eigsh(
    A: Any, k: int = 6, M: Any = None, sigma: Any = None, *, return_eigenvectors: bool = True, **options: Any
) -> Any:
    if any(isinstance(x, (_Operator, theirs.LinearOperator)) for x in (A, M, *options.values())):
        raise Unsupported("it has no rule for a LinearOperator")
    (a, _), size = _compressed(A), A.shape[0]
    mass, _ = _compressed(sparse.eye_array(size, dtype=a.dtype) if M is None else M)
    if "c" in (category_of(a.dtype), category_of(mass.dtype)) or k >= size:
        raise Unsupported(
            "it has no rule for a complex matrix, or for all its eigenvalues; use eager.scipy.linalg.eigh"
        )
    patterns, options = [Sparse(x.layout, None) for x in (a, mass)], {key: numbers(x) for key, x in options.items()}

    def solve(data: Any, weights: Any, *shift: Any) -> Any:
        given = patterns[0].holding(data), k, None if M is None else patterns[1].holding(weights), *map(float, shift)
        values, vectors = theirs.eigsh(*given, **options)
        if return_eigenvectors:
            return values, vectors
        alone = theirs.eigsh(*given, return_eigenvectors=False, **options)  # in an order of their own
        return alone, vectors[:, np.argsort(values)[np.argsort(np.argsort(alone))]]

    data = [a.data, mass.data, *([] if sigma is None else [sigma])]
    values, vectors = computed(solve, data, ((k,), a.dtype), ((size, k), a.dtype))
    if may_vary(a.data, mass.data):
        pairs, count = np.concatenate([vectors, values[None]]), order(a.data, mass.data)
        change = partial(_change_of_pairs, *patterns)

        def residual(pairs: Array) -> Array:
            moved, weighted = ((x @ pairs[:-1] + x.T @ pairs[:-1]) / 2 for x in (a, mass))
            return np.concatenate([moved - weighted * pairs[-1], (1 - (pairs[:-1] * weighted).sum(0))[None] / 2])

        steps = newton_steps(
            pairs,
            residual,
            lambda x: linear(change, change, x, a.data, mass.data, pairs),
            count if return_eigenvectors else count // 2,
        )
        rough = steps[count // 2][:-1]  # Rayleigh's quotient squares its error, so a first derivative needs no solve
        values = exact_to(
            "eigsh", following(values, (rough * (a @ rough)).sum(0) / (rough * (mass @ rough)).sum(0)), count
        )
        vectors = exact_to("eigsh", steps[-1][:-1], count)
    return (values, vectors) if return_eigenvectors else values


@rule("sparse.linalg")
def norm(x: Any, ord: Any = None) -> Array:
    a = Sparse.of(x)
    a = a.like(*a.entries(), a.shape, "csr")
    if ord not in (None, "fro", 1, np.inf):
        raise Unsupported(f"ord={ord!r} has no rule")
    return np.linalg.norm(a.data) if ord in (None, "fro") else abs(a).sum(int(ord != 1)).max()
