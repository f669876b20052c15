"""One table of calls of SciPy. Each is a function of the package, SciPy's or ours, and of some arrays."""

from typing import NamedTuple

import numpy

import eager.numpy as np

RNG = numpy.random.default_rng(17)


class Case(NamedTuple):
    name: str
    call: object
    args: tuple
    noise: float  # of SciPy's result, beyond rounding
    hidden: bool  # whether vmap and jit may hide its data


CASES = []


def case(name, call, *args, noise=1e-13, hidden=True):
    CASES.append(Case(name, call, tuple(numpy.asarray(x, float) for x in args), noise, hidden))


def noise(*shape):
    return RNG.uniform(-1, 1, shape)


def rising(n):
    return numpy.cumsum(RNG.uniform(0.5, 1.5, n))


def positive(a):
    return a @ a.T + np.eye(len(a))


def parts(z):
    return z.real, z.imag


# integrate

TIGHT, TIMES = {"rtol": 1e-11, "atol": 1e-12}, numpy.array([0.0, 0.4, 1.1, 2.0])


def hunt(t, y, a, b):
    return [y[0] * (a - b * y[1]), y[1] * (y[0] - 1) + 0.1 * np.sin(t)]


def ivp(method, **options):
    return lambda sp, y0, p: (
        sp.integrate.solve_ivp(lambda t, y: hunt(t, y, *p), (0, 2), y0, method, TIMES, **(TIGHT | options)).y
    )


for method in ("RK45", "DOP853", "LSODA"):
    case(f"integrate.solve_ivp-{method}", ivp(method), [1, 0.5], [1.1, 0.6], noise=1e-10)
for method in ("RK23", "Radau", "BDF"):
    case(f"integrate.solve_ivp-{method}", ivp(method, rtol=1e-8, atol=1e-9), [1, 0.5], [1.1, 0.6], noise=1e-7)


def moving_times(method):
    def call(sp, span, times, a):
        return sp.integrate.solve_ivp(hunt, span, [1, 0.5], method, times, args=(a, 0.6), **TIGHT).y

    return call


case("integrate.solve_ivp-times", moving_times("DOP853"), [0.1, 2], [0.5, 1.5], 1.1, noise=1e-10)
case("integrate.solve_ivp-backwards", moving_times("LSODA"), [2, 0.1], [1.5, 0.5], 1.1, noise=1e-10)
case(
    "integrate.solve_ivp-end",
    lambda sp, end, a: sp.integrate.solve_ivp(hunt, (0, end), [1, 0.5], "DOP853", args=(a, 0.6), **TIGHT).y[:, -1],
    *(1.5, 1.1),
    noise=1e-10,
)


def landing(method, t_eval):
    def call(sp, speed, drag, floor):
        def ground(t, y):
            return y[0] - floor

        ground.terminal, ground.direction = True, -1
        fall = lambda t, y: [y[1], -9.8 - drag * y[1] ** 3]  # noqa: E731
        found = sp.integrate.solve_ivp(fall, (0, 9), [1.0, speed], method, t_eval, events=ground, **TIGHT)
        rest = found.y[:, 1] if t_eval else found.y[:, -1] * found.t[-1]
        return found.t_events[0][0], found.y_events[0][0], rest

    return call


case("integrate.solve_ivp-event", landing("DOP853", None), 3.0, 0.05, 0.2, noise=1e-10)
case("integrate.solve_ivp-stiff-event", landing("LSODA", [0, 0.3, 5]), 3.0, 0.05, 0.2, noise=1e-10)
case(
    "integrate.solve_ivp-dense",
    lambda sp, a, t: sp.integrate.solve_ivp(hunt, (0, 2), [1, 2], "DOP853", None, True, args=(a, 1), **TIGHT).sol(t),
    *(1.1, [1.3, 0.2]),
    noise=1e-10,
    hidden=False,
)
case(
    "integrate.odeint",
    lambda sp, y0, t, a: sp.integrate.odeint(lambda y, t, b: hunt(t, y, a, b), y0, t, (0.6,), **TIGHT),
    *([1, 0.5], TIMES, 1.1),
    noise=1e-10,
)
case("integrate.quad", lambda sp, a, b, k: sp.integrate.quad(lambda x: np.sin(k * x * x), a, b)[0], 0.2, 2, 1.3)
case(
    "integrate.quad-infinite",
    lambda sp, k: sp.integrate.quad(lambda x, k: np.exp(-k * x * x), 0, np.inf, (k,))[0],
    1.3,
    noise=1e-11,
)
case("integrate.quad-singular", lambda sp, k: sp.integrate.quad(lambda x: x**k, 0, 1)[0], -0.4, noise=1e-11)
case(
    "integrate.quad-weight",
    lambda sp, k: sp.integrate.quad(lambda x: np.exp(k @ [x, x * x]), 0, 1, weight="cos", wvar=9)[0],
    [1, -2],
)
case(
    "integrate.dblquad",
    lambda sp, k: sp.integrate.dblquad(lambda y, x: np.exp(k * x * y), 0, 1, 0, lambda x: k * x)[0],
    0.7,
)
case("integrate.fixed_quad", lambda sp, b, k: sp.integrate.fixed_quad(lambda x: np.exp(k * x), 0, b)[0], 2, 0.7)
for name in ("simpson", "trapezoid", "cumulative_trapezoid", "cumulative_simpson"):
    for n in (2, 6, 7):
        case(
            f"integrate.{name}-{n}",
            lambda sp, y, x, name=name: getattr(sp.integrate, name)(y, x=x, axis=0),
            noise(n, 2),
            rising(n),
        )
    case(f"integrate.{name}-dx", lambda sp, y, dx, name=name: getattr(sp.integrate, name)(y, dx=dx), noise(2, 6), 0.3)
case("integrate.cumulative_trapezoid-initial", lambda sp, y: sp.integrate.cumulative_trapezoid(y, initial=0), noise(5))
case(
    "integrate.cumulative_simpson-initial", lambda sp, y, c: sp.integrate.cumulative_simpson(y, initial=c), noise(5), 2
)

# optimize


def kepler(x, e, m):
    return x - e * np.sin(x) - m


for name in ("brentq", "brenth", "bisect", "ridder", "toms748"):
    case(
        f"optimize.{name}",
        lambda sp, e, m, name=name: getattr(sp.optimize, name)(lambda x, m: kepler(x, e, m), 0, 4, (m,), xtol=1e-15),
        0.4,
        1.2,
    )
case("optimize.newton", lambda sp, e, m: sp.optimize.newton(kepler, 1.0, args=(e, m), tol=1e-13), 0.4, 1.2)
case(
    "optimize.newton-array",
    lambda sp, e, m: sp.optimize.newton(kepler, np.ones(3), lambda x, e, m: 1 - e * np.cos(x), (e, m)),
    *(0.4, [0.5, 1.2, 2]),
)
case(
    "optimize.root_scalar",
    lambda sp, e, m: sp.optimize.root_scalar(kepler, (e, m), bracket=[0, 4], xtol=1e-15).root,
    0.4,
    1.2,
)
case(
    "optimize.root_scalar-secant",
    lambda sp, e: sp.optimize.root_scalar(kepler, (e, 1), x0=1, x1=2, xtol=1e-13).root,
    0.4,
)


def system(x, p):
    return [x[0] ** 3 + p[0] * x[1] - 1, x[1] + np.sin(x[0]) * p[1] - 0.3]


for method in ("hybr", "lm", "broyden1"):
    case(
        f"optimize.root-{method}",
        lambda sp, p, method=method: sp.optimize.root(lambda x: system(x, p), [1, 0], method=method, tol=1e-11).x,
        [0.5, 0.4],
        noise=1e-11,
    )
case("optimize.fsolve", lambda sp, p: sp.optimize.fsolve(system, [1, 0], (p,), xtol=1e-11), [0.5, 0.4], noise=1e-12)
case(
    "optimize.fixed_point",
    lambda sp, c: sp.optimize.fixed_point(
        lambda x: np.cos(c * x[::-1]) / 2, [0.5, 0.5], xtol=1e-14, method="iteration"
    ),
    [0.5, 0.9],
)


def bowl(x, p):
    return np.sum(np.exp(x) - p * x) + 0.3 * (x[0] - x[1] * p[2]) ** 2


def slope_of_bowl(x, p):
    pull = 0.6 * (x[0] - x[1] * p[2])
    return np.exp(x) - p + np.array([pull, -pull * p[2], 0])


def minimum(method, bounded=False):
    def call(sp, p, top):
        bounds = [(None, top), (-5, None), (-5, 5)] if bounded else None
        jac = slope_of_bowl if sp.__name__ == "scipy" and method != "Nelder-Mead" else None
        found = sp.optimize.minimize(
            bowl, np.zeros(3), (p,), method, jac, bounds=bounds, tol=1e-7 if method == "BFGS" else 1e-14
        )
        return found.x, found.fun

    return call


for method, bounded in [("BFGS", False), ("Nelder-Mead", False), ("L-BFGS-B", True), ("SLSQP", True)]:
    case(f"optimize.minimize-{method}", minimum(method, bounded), [2, 1.5, 0.7], 0.3, noise=1e-7)
case(
    "optimize.minimize_scalar",
    lambda sp, p: [(found := sp.optimize.minimize_scalar(lambda x: np.exp(x) - p * x, tol=1e-12)).x, found.fun],
    2.0,
    noise=1e-8,
)
POINTS = numpy.linspace(0, 3, 9)
HEIGHTS = 2 * numpy.exp(-0.7 * POINTS) + 0.2 * noise(9)
EXACT = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15}


def decay(x, a, k):
    return a * np.exp(-k * x)


def fitted(**options):
    def call(sp, y, top):
        own = {"bounds": ([0, 0], [9, top])} if options.get("method") != "lm" else {}
        found = sp.optimize.least_squares(lambda p: decay(POINTS, *p) - y, [1, 0.3], **own, **EXACT, **options)
        return found.x, found.cost, found.fun

    return call


case("optimize.least_squares-lm", fitted(method="lm"), HEIGHTS, 5, noise=1e-8)
case("optimize.least_squares-bound", fitted(), HEIGHTS, 0.5, noise=1e-8)
case("optimize.least_squares-robust", fitted(loss="soft_l1", f_scale=0.2), HEIGHTS, 5, noise=1e-8)
case(
    "optimize.curve_fit",
    lambda sp, x, y, s: sp.optimize.curve_fit(decay, x, y, sigma=s, **EXACT),
    POINTS,
    HEIGHTS,
    1.5 + noise(9),
    noise=1e-7,
)
case("optimize.rosen", lambda sp, x: sp.optimize.rosen(x), noise(4))

# linalg

A, B, V = noise(4, 4) + 3 * numpy.eye(4), noise(4, 4), noise(4)


def dense(name, call, *args, **options):
    case(f"linalg.{name}", lambda sp, *args: call(getattr(sp.linalg, name.partition("-")[0]), *args), *args, **options)


def plainly(f, *args):
    return f(*args)


dense("solve", plainly, A, V)
dense("solve-transposed", lambda f, a, b: f(a, b, transposed=True), A, B)
for kind in ("sym", "pos", "upper triangular", "tridiagonal"):
    dense(f"solve-{kind}", lambda f, a, b, kind=kind: f(a, b, assume_a=kind), A, V)
dense("solve-her", lambda f, a, b: parts(f(a + 1j * np.tril(b, -1), V, True, assume_a="her")), A, B)
dense("solve_triangular", lambda f, a, b: f(a, b, "T", lower=True), A, V)
dense("solve_banded", lambda f, ab, b: f((1, 2), ab, b), noise(4, 5) + numpy.array([[0], [0], [4], [0]]), noise(5, 2))
dense(
    "solve_banded-complex",
    lambda f, ab, b: parts(f((1, 1), ab + 1j * ab**2, b)),
    noise(3, 4) + numpy.array([[0], [3], [0]]),
    V,
)
dense("solveh_banded", plainly, noise(3, 5) + numpy.array([[0], [0], [5]]), noise(5))
dense("solveh_banded-lower", lambda f, ab, b: f(ab, b, lower=True), noise(2, 4) + numpy.array([[4], [0]]), B)
dense("cho_solve_banded", lambda f, ab, b: f((ab, False), b), noise(2, 4) + numpy.array([[0], [3]]), V)
dense("solve_toeplitz", lambda f, c, r, b: f((c, r), b), A[0], B[0], V)
dense("cholesky", plainly, A)
# SciPy promises nothing of the other triangle.
case("linalg.cho_factor", lambda sp, a: sp.linalg.cho_factor(a, lower=True)[0] * np.tri(len(A)), A)
case("linalg.cho_solve", lambda sp, a, b: sp.linalg.cho_solve(sp.linalg.cho_factor(a), b), A, V)
for shape in [(4, 4), (3, 5), (5, 3)]:
    dense(f"lu_factor-{shape}", lambda f, a: f(a)[0], noise(*shape))
dense("lu", plainly, noise(4, 3))
for trans in range(3):
    case(
        f"linalg.lu_solve-{trans}",
        lambda sp, a, b, k=trans: parts(sp.linalg.lu_solve(sp.linalg.lu_factor(a + 0.2j * A), b, k)),
        B,
        V,
    )
dense("eigh", lambda f, a: [(found := f(a))[0], found[1] * found[1][0]], B)  # its signs jump
dense("eigh-upper", lambda f, a: f(a, lower=False, subset_by_index=[1, 2]), B)
for kind in (1, 2, 3):
    dense(f"eigh-generalized-{kind}", lambda f, a, b, kind=kind: f(a, b, type=kind), B, A)
dense("eigvalsh", plainly, B, A)
for name in (
    "expm",
    "sqrtm",
    "logm",
    "cosm",
    "sinm",
    "coshm",
    "sinhm",
    "det",
    "inv",
    "pinv",
    "norm",
    "svdvals",
    "svd",
    "qr",
):
    dense(name, plainly, A)
for name in ("expm", "sqrtm", "logm"):
    dense(f"{name}-repeated", lambda f, a: f(a), 2 * numpy.eye(3), noise=1e-12)
    dense(f"{name}-defective", lambda f, a: f(a), 2 * numpy.eye(3) + numpy.eye(3, k=1), noise=1e-12)
    dense(f"{name}-complex", lambda f, a, b: parts(f(a + 1j * b)), A, B)
for k in range(3):
    dense(
        f"logm-negative-{k}", lambda f, a: parts(f(a)), B + numpy.diag([3, 2.5, 4, -2 - k]), noise=1e-12, hidden=False
    )
dense("eigvals", lambda f, a: (abs(f(a)) ** 3).sum(), A)
dense("fractional_matrix_power", lambda f, a: f(a, 0.3).real, A)
dense("lstsq", lambda f, a, b: f(a, b)[:2], noise(5, 3), noise(5))
dense("solve_sylvester", plainly, A, A[:3, :3].T, B[:, :3])
dense("solve_sylvester-complex", lambda f, a, q: parts(f(a + 1j * q, A + 0j, q + 0j)), A, B)
dense("solve_continuous_lyapunov", plainly, A, B)
dense("solve_discrete_lyapunov", plainly, B / 3, A)
for name in ("solve_continuous_are", "solve_discrete_are"):
    dense(
        name,
        lambda f, a, b, q, r: f(a, b, positive(q), positive(r)),
        B,
        noise(4, 2),
        noise(4, 4),
        noise(2, 2),
        noise=1e-12,
    )
dense("toeplitz", plainly, V, noise(3))
dense("toeplitz-hermitian", lambda f, c: parts(f(c + 1j * c**2)), V)
dense("hankel", plainly, V, noise(3))
dense("circulant", plainly, V)
dense("companion", plainly, A[0])
dense("block_diag", lambda f, a, b: f(a, [[2.0]], b), B, V)
dense("convolution_matrix", lambda f, a: f(a, 3), V)
dense("khatri_rao", plainly, B, A[:2])

# sparse

ROWS, COLUMNS = numpy.array([0, 1, 2, 3, 0, 2, 3, 1, 0]), numpy.array([0, 1, 2, 3, 2, 1, 0, 3, 2])
DATA = noise(9) + 4 * (ROWS == COLUMNS)


def of_entries(sp, data, kind="csr_array"):
    return getattr(sp.sparse, kind.replace("dia", "coo"))((data, (ROWS, COLUMNS)), shape=(4, 4)).asformat(kind[:3])


def algebra(kind):
    def call(sp, data, x):
        a, eye = of_entries(sp, data, kind), sp.sparse.eye_array(4)
        arrays = [
            a,
            a.T,
            -a,
            2 * a - eye,
            eye + a / x[0],
            a @ a.T,
            eye @ a,
            a.multiply(a.T),
            a.multiply(x),
            a * a,
            a.tocsr()[1:, [0, 2]],
        ]
        dense = [
            a @ x,
            x @ a,
            a @ B,
            a.dot(x),
            a.sum(),
            a.sum(0),
            a.mean(1),
            a.diagonal(),
            a.diagonal(-1),
            a + B,
            a.tocsc().power(2).sum(0),
        ]
        return [each.toarray() for each in arrays] + dense + [a.tocsr()[0, 2]]

    return call


for kind in (
    "csr_array",
    "csc_array",
    "coo_array",
    "dia_array",
    "csr_matrix",
    "csc_matrix",
    "coo_matrix",
    "dia_matrix",
):
    case(f"sparse.{kind}", algebra(kind), DATA, V)
case(
    "sparse.csr_array-compressed", lambda sp, x: sp.sparse.csr_array((x, [1, 0, 2, 1], [0, 1, 4]), (2, 3)).toarray(), V
)
case("sparse.csc_array-dense", lambda sp, a: sp.sparse.csc_array(a) @ V, B)
case("sparse.dia_array-offsets", lambda sp, a: sp.sparse.dia_array((a, [0, -1, 2]), shape=(4, 4)).toarray(), B[:3])
case("sparse.diags", lambda sp, x, k: sp.sparse.diags([x, -k, x[1:]], [0, 1, -1], (4, 4), "csr").toarray(), V, 2)
case("sparse.diags_array", lambda sp, x: sp.sparse.diags_array(x, offsets=1).toarray(), V)
case("sparse.spdiags", lambda sp, a: sp.sparse.spdiags(a, [0, 1], 4, 4).toarray(), B[:2])
for name in ("kron", "kronsum"):
    case(
        f"sparse.{name}",
        lambda sp, x, name=name: getattr(sp.sparse, name)(of_entries(sp, x), sp.sparse.csr_array(B[:2, :2])).toarray(),
        DATA,
    )
for name in ("hstack", "vstack", "block_diag"):
    case(
        f"sparse.{name}",
        lambda sp, x, name=name: getattr(sp.sparse, name)(
            [of_entries(sp, x, "coo_array"), sp.sparse.eye_array(4)]
        ).toarray(),
        DATA,
    )
for name in ("bmat", "block_array"):
    case(
        f"sparse.{name}",
        lambda sp, x, name=name: getattr(sp.sparse, name)(
            [[of_entries(sp, x), None], [B, of_entries(sp, x * x)]]
        ).toarray(),
        DATA,
    )
for name in ("tril", "triu"):
    case(f"sparse.{name}", lambda sp, x, name=name: getattr(sp.sparse, name)(of_entries(sp, x), 1).toarray(), DATA)
case("sparse.find", lambda sp, x: sp.sparse.find(of_entries(sp, x))[2], DATA)


def by_scipys_own(sp, x, k):
    import scipy

    a, m = of_entries(scipy, DATA), of_entries(scipy, DATA, "csc_matrix")
    return (
        a @ x,
        x @ a,
        a.dot(x),
        m * x,
        (k * a) @ x,
        (a * k) @ x,
        (m * k) @ x,
        (a / k) @ x,
        a @ np.outer(x, x),
        (a.todia() * k) @ x,
    )


case("sparse.csr_array-scipys-own", by_scipys_own, V, 1.5)


def symmetric(sp, data):
    return (a := of_entries(sp, data)) + a.T


case("sparse.linalg.spsolve", lambda sp, x, b: sp.sparse.linalg.spsolve(of_entries(sp, x), b), DATA, V)
case(
    "sparse.linalg.spsolve-complex",
    lambda sp, x, b: parts(sp.sparse.linalg.spsolve(of_entries(sp, x + 1j * x**2, "csc_array"), b)),
    DATA,
    B,
)
case(
    "sparse.linalg.splu",
    lambda sp, x, b: [(lu := sp.sparse.linalg.splu(of_entries(sp, x, "csc_array"))).solve(b), lu.solve(b, "T")],
    DATA,
    V,
)
case("sparse.linalg.factorized", lambda sp, b: sp.sparse.linalg.factorized(of_entries(sp, DATA, "csc_array"))(b), V)
case(
    "sparse.linalg.spsolve_triangular",
    lambda sp, x, b: sp.sparse.linalg.spsolve_triangular(sp.sparse.tril(of_entries(sp, x), 0, "csr"), b),
    DATA,
    V,
)
case("sparse.linalg.norm", lambda sp, x: [sp.sparse.linalg.norm(of_entries(sp, x), k) for k in (None, 1, np.inf)], DATA)
for name in ("cg", "minres", "gmres", "lgmres", "bicgstab", "cgs", "gcrotmk", "tfqmr"):
    build = symmetric if name in ("cg", "minres") else of_entries
    case(
        f"sparse.linalg.{name}",
        lambda sp, x, b, name=name, build=build: getattr(sp.sparse.linalg, name)(build(sp, x), b, rtol=1e-13)[0],
        DATA,
        V,
        noise=1e-12,
    )


def matrix_free(sp, d, b):
    operator = sp.sparse.linalg.LinearOperator((4, 4), lambda x: d * x + np.roll(x, 1), dtype=float)
    jacobi = sp.sparse.linalg.LinearOperator((4, 4), lambda x: x / d, dtype=float)
    return sp.sparse.linalg.gmres(operator, b, rtol=1e-13, M=jacobi)[0]


def modes(sp, data, mass):
    values, vectors = sp.sparse.linalg.eigsh(symmetric(sp, data), 2, sp.sparse.diags_array(mass).tocsc(), sigma=0)
    return values, vectors * vectors[0]


case("sparse.linalg.LinearOperator", matrix_free, V + 4, V, noise=1e-12)
case("sparse.linalg.eigsh", modes, DATA, V + 2, noise=1e-12)
case(
    "sparse.linalg.eigsh-values",
    lambda sp, x: sp.sparse.linalg.eigsh(symmetric(sp, x), 3, which="SA", return_eigenvectors=False),
    DATA,
)

# signal, ndimage and fft

SIGNAL, IMAGE, TAPS, POLES = noise(2, 24), noise(5, 6), noise(4), numpy.array([1.2, -0.4, 0.2])


def sections(x):
    return np.concatenate([x[:, :3], np.ones((2, 1)), x[:, 3:] / 3], 1)


case("signal.lfilter", lambda sp, b, a, x: sp.signal.lfilter(b, a, x), TAPS, POLES, SIGNAL)
case(
    "signal.lfilter-state", lambda sp, b, a, x, zi: sp.signal.lfilter(b, a, x, 0, zi), TAPS, POLES, SIGNAL, noise(3, 24)
)
case("signal.lfilter-fir", lambda sp, b, x: parts(sp.signal.lfilter(b, 2.0, x + 1j * x**2)), TAPS, SIGNAL)
case("signal.lfilter_zi", lambda sp, b, a: sp.signal.lfilter_zi(b, a), TAPS, POLES)
case(
    "signal.sosfilt", lambda sp, s, x, zi: sp.signal.sosfilt(sections(s), x, zi=zi), noise(2, 5), SIGNAL, noise(2, 2, 2)
)
case("signal.sosfilt_zi", lambda sp, s: sp.signal.sosfilt_zi(sections(s)), noise(2, 5))
case("signal.sosfiltfilt", lambda sp, s, x: sp.signal.sosfiltfilt(sections(s), x), noise(2, 5), SIGNAL)
for padtype in ("odd", "even", "constant", None):
    case(
        f"signal.filtfilt-{padtype}",
        lambda sp, b, a, x, k=padtype: sp.signal.filtfilt(b, a, x.T, 0, k),
        TAPS,
        POLES,
        SIGNAL,
    )
for name in ("convolve", "correlate", "fftconvolve", "oaconvolve", "convolve2d", "correlate2d"):
    case(
        f"signal.{name}",
        lambda sp, a, b, name=name: [
            getattr(sp.signal, name)(*pair, mode) for mode in ("full", "same", "valid") for pair in ((a, b), (b, a))
        ],
        *(IMAGE, noise(2, 3)),
    )
case(
    "signal.correlate-complex",
    lambda sp, a, b: parts(sp.signal.correlate(a + 1j * a**2, b * (1 + 2j), "same")),
    SIGNAL[0],
    TAPS,
)
case("signal.fftconvolve-axes", lambda sp, a, b: sp.signal.fftconvolve(a, b[None], "same", 1), SIGNAL, TAPS)
for boundary in ("fill", "wrap", "symm"):
    case(
        f"signal.convolve2d-{boundary}",
        lambda sp, a, b, k=boundary: [
            f(a, b, mode, k, 0.5) for f in (sp.signal.convolve2d, sp.signal.correlate2d) for mode in ("full", "same")
        ],
        *(IMAGE, noise(2, 3)),
    )
case("signal.detrend", lambda sp, x: sp.signal.detrend(x), SIGNAL)
case(
    "signal.savgol_filter",
    lambda sp, x: [sp.signal.savgol_filter(x, 7, 2, 1, 0.5), sp.signal.savgol_filter(x, 6, 3, mode="wrap")],
    SIGNAL,
)

MODES = ("reflect", "constant", "nearest", "mirror", "wrap")
for name, weights in [
    ("correlate1d", TAPS),
    ("convolve1d", TAPS),
    ("correlate", noise(2, 3)),
    ("convolve", noise(4, 3)),
]:
    case(
        f"ndimage.{name}",
        lambda sp, x, w, c, name=name: [
            getattr(sp.ndimage, name)(x, w, mode=mode, cval=c, origin=-(k % 2)) for k, mode in enumerate(MODES)
        ],
        *(IMAGE, weights, 0.5),
    )
case(
    "ndimage.gaussian_filter1d",
    lambda sp, x, s: [sp.ndimage.gaussian_filter1d(x, s, 0, k, radius=7) for k in range(4)],
    IMAGE,
    1.2,
)
case("ndimage.gaussian_filter", lambda sp, x: sp.ndimage.gaussian_filter(x, (1.5, 0.7), (0, 1), mode="nearest"), IMAGE)
case("ndimage.gaussian_filter-sigma", lambda sp, x, s: sp.ndimage.gaussian_filter(x, s), IMAGE, 1.25, hidden=False)
case("ndimage.uniform_filter", lambda sp, x: sp.ndimage.uniform_filter(x, (2, 3)), IMAGE)
case("ndimage.uniform_filter1d", lambda sp, x: sp.ndimage.uniform_filter1d(x, 4, origin=1), IMAGE)
for name in ("sobel", "prewitt", "laplace", "spline_filter", "spline_filter1d"):
    case(f"ndimage.{name}", lambda sp, x, name=name: getattr(sp.ndimage, name)(x), IMAGE)
for name in ("gaussian_laplace", "gaussian_gradient_magnitude"):
    case(f"ndimage.{name}", lambda sp, x, name=name: getattr(sp.ndimage, name)(x, 0.8), IMAGE)
PICTURE, PLACES = (
    noise(16, 15),
    numpy.array([[0.3, 7.8, 14.7, -1.3, 17.2, 40.6, -22.2], [2.2, 13.6, 0.4, 3.3, -0.7, 14.3, 33.8]]),
)
for mode in (*MODES, "grid-constant", "grid-wrap"):
    case(
        f"ndimage.map_coordinates-{mode}",
        lambda sp, x, at, c, mode=mode: [
            sp.ndimage.map_coordinates(x, at, order=k, mode=mode, cval=c) for k in range(6)
        ],
        *(PICTURE, PLACES, 0.5),
        noise=1e-10,
    )
case("ndimage.spline_filter1d-short", lambda sp, x: sp.ndimage.spline_filter1d(x, 5, mode="reflect"), V[:3])
for mode in ("mirror", "reflect"):
    case(f"ndimage.spline_filter1d-{mode}", lambda sp, x, k=mode: sp.ndimage.spline_filter1d(x, mode=k), SIGNAL.ravel())
    case(
        f"ndimage.map_coordinates-halves-{mode}",
        lambda sp, x, k=mode: sp.ndimage.map_coordinates(x, [numpy.arange(-9, 9, 0.5)], order=0, mode=k),
        V[:3],
    )
case("ndimage.shift", lambda sp, x, s: sp.ndimage.shift(x, s, mode="mirror"), IMAGE, [0.3, -1.2])
case(
    "ndimage.affine_transform",
    lambda sp, x, m, s: sp.ndimage.affine_transform(x, m, s, mode="mirror"),
    IMAGE,
    A[:2, :2] / 3,
    [0.3, 0.2],
)
for name in ("dct", "dst", "idct", "idst"):
    case(
        f"fft.{name}",
        lambda sp, x, name=name: [
            getattr(sp.fft, name)(x, k, n, 0, norm)
            for k in range(1, 5)
            for n, norm in ((None, None), (3, "ortho"), (7, "forward"))
        ],
        IMAGE,
    )
    case(
        f"fft.{name}n",
        lambda sp, x, name=name: [getattr(sp.fft, f"{name}n")(x, k, orthogonalize=k < 3) for k in (1, 2, 3)],
        IMAGE,
    )
for name in "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn fftshift ifftshift".split():
    case(f"fft.{name}", lambda sp, x, name=name: parts(getattr(sp.fft, name)(x)), IMAGE)

# interpolate

KNOTS, VALUES = rising(6), noise(6, 2)
QUERIES = numpy.array(
    [0.6 * KNOTS[0] + 0.4 * KNOTS[1], 0.3 * KNOTS[3] + 0.7 * KNOTS[4], KNOTS[-1] + 0.4, KNOTS[0] - 0.3]
)


def calculus(spline, at):
    return (
        spline(at),
        spline(at, 2),
        spline.derivative()(at),
        spline.antiderivative()(at, 0, True),
        spline.integrate(at[0], at[2]),
    )


def spline(name, build, *args):
    case(f"interpolate.{name}", lambda sp, at, *args: calculus(build(sp.interpolate, *args), at), QUERIES, *args)


for kind in ("linear", "nearest", "nearest-up", "zero", "slinear", "quadratic", "cubic"):
    case(
        f"interpolate.interp1d-{kind}",
        lambda sp, x, y, at, kind=kind: sp.interpolate.interp1d(x[::-1], y, kind, 0, fill_value="extrapolate")(at),
        *(KNOTS, VALUES, QUERIES),
    )
for kind in ("previous", "next", "cubic"):
    case(
        f"interpolate.interp1d-{kind}-filled",
        lambda sp, y, at, c, kind=kind: sp.interpolate.interp1d(
            KNOTS, y.T, kind, bounds_error=False, fill_value=(c, 2)
        )(at),
        *(VALUES, QUERIES, 0.5),
    )
for kind in ("linear", "cubic"):
    case(
        f"interpolate.interp1d-{kind}-plain",
        lambda sp, at, k=kind: sp.interpolate.interp1d(KNOTS, VALUES[:, 0], k)(at),
        QUERIES[:2],
    )
for bc in ("not-a-knot", "natural", "clamped"):
    for n in (2, 3, 6):
        spline(f"CubicSpline-{bc}-{n}", lambda ip, x, y, bc=bc: ip.CubicSpline(x, y, bc_type=bc), KNOTS[:n], VALUES[:n])
case(
    "interpolate.interp1d-step",
    lambda sp, y: sp.interpolate.interp1d([0, 0, 1, 1, 2], y)([0, 1, 1.5, 2]),
    SIGNAL[0, :5],
)
spline("CubicSpline-given", lambda ip, y, d: ip.CubicSpline(KNOTS, y.T, 1, ((1, d), (2, d * d))), VALUES, [0.3, 1])
for n in (2, 5):
    spline(
        f"CubicSpline-periodic-{n}",
        lambda ip, x, y: ip.CubicSpline(x, np.concatenate([y, y[:1]]), bc_type="periodic"),
        KNOTS[: n + 1],
        VALUES[:n],
    )
spline("CubicSpline-plain", lambda ip: ip.CubicSpline(KNOTS, VALUES))
spline("CubicHermiteSpline", lambda ip, *args: ip.CubicHermiteSpline(*args), KNOTS, VALUES, noise(6, 2))
spline("PchipInterpolator", lambda ip, x, y: ip.PchipInterpolator(x, y), KNOTS, VALUES + numpy.outer(KNOTS, [0, 3]))
spline("PPoly", lambda ip, c, x: ip.PPoly(c, x), noise(3, 5), KNOTS)
spline("BSpline", lambda ip, t, c: ip.BSpline(t, c, 2), numpy.r_[-2, -1, KNOTS, 9, 10], noise(7, 2))
spline("BSpline-plain", lambda ip: ip.make_interp_spline(KNOTS, VALUES))
for k, bc in [(2, None), (3, None), (3, "natural"), (5, None)]:
    spline(
        f"make_interp_spline-{k}-{bc}",
        lambda ip, x, y, k=k, bc=bc: ip.make_interp_spline(x, y, k, bc_type=bc),
        KNOTS,
        VALUES,
    )
case(
    "interpolate.splev", lambda sp, at: sp.interpolate.splev(at, sp.interpolate.splrep(KNOTS, VALUES[:, 0]), 1), QUERIES
)
ON_GRID, GRID = numpy.stack([QUERIES, [1.3, 0.2, 2.6, 3.3]], 1), noise(6, 5, 2)
for method in ("linear", "nearest", "cubic"):
    case(
        f"interpolate.RegularGridInterpolator-{method}",
        lambda sp, x, z, at, k=method: sp.interpolate.RegularGridInterpolator(
            (x, numpy.arange(5.0)[::-1]), z, k, False, None, solver=sp.sparse.linalg.spsolve if k == "cubic" else None
        )(at),
        *(KNOTS, GRID, ON_GRID),
    )
case(
    "interpolate.RegularGridInterpolator-plain",
    lambda sp, x, y: sp.interpolate.RegularGridInterpolator((KNOTS, range(5)), GRID)((x, y)),
    QUERIES[:2],
    1.3,
)
case(
    "interpolate.interpn",
    lambda sp, z, at: sp.interpolate.interpn((KNOTS, range(5)), z, at, "linear", False, 7),
    GRID,
    ON_GRID,
)

# special

SMALL, WIDE, SHAPES = numpy.array([0.1, 0.45, 0.8]), numpy.array([0.4, 2.3, 9.0]), numpy.array([0.6, 3.1, 7.0])


def special(names, *args, before=(), **options):
    for name in names.split():
        call = lambda sp, *args, name=name: parts(np.array(getattr(sp.special, name)(*before, *args)))  # noqa: E731
        case(f"special.{name}", call, *args, **options)


special("gammainc gammaincc beta betaln xlogy xlog1py rel_entr huber elliprc", SHAPES, WIDE)
special("gammaincinv gammainccinv", SHAPES, SMALL)
special("betainc betaincc betaincinv betainccinv", SHAPES, WIDE, SMALL)
special("jv yv iv kv ive kve hankel1 hankel2 hyp0f1", WIDE, before=(1.3,))
special(
    "jn yn kn polygamma spherical_jn spherical_yn spherical_in spherical_kn", WIDE, before=(numpy.array([0, 1, 3]),)
)
special("j0 j1 y0 y1 i0 i1 k0 k1 i0e i1e k0e k1e airy lambertw expi exp1 dawsn wofz sici cbrt exp2 sinc softmax", WIDE)
special("gamma gammaln loggamma digamma psi erfcx log_ndtr log_expit logsumexp log_softmax log1p expm1 entr", WIDE)
special("erf erfc erfi erfinv erfcinv expit logit ndtr ndtri ellipkm1 exp10 fresnel", SMALL)
special("ellipk ellipe", [-7, 0, 0.8])
special("ellipkinc ellipeinc ellipj", [0.3, -2, 8], [-0.0 + 0.1, 0.5, 0.8])
special("elliprf elliprd", SMALL, WIDE, SHAPES)
special("elliprj", SMALL, WIDE, SHAPES, SMALL + 1)
special("hyp1f1", WIDE, before=(0.7, 1.9))
special("hyp2f1", SMALL, before=(0.7, 1.9, 3.2))
DEGREES = (numpy.array([[0], [1], [5]]),)
special(
    " ".join(
        f"eval_{x}"
        for x in "legendre sh_legendre chebyt sh_chebyt chebyu sh_chebyu chebys hermite hermitenorm laguerre".split()
    ),
    SMALL,
    before=DEGREES,
)
special("eval_genlaguerre eval_gegenbauer", SHAPES, SMALL, before=DEGREES)
special("eval_jacobi", SHAPES, SMALL, SMALL, before=DEGREES)

# stats

QUANTILES = numpy.array([0.3, 0.55, 0.75])
LAWS = {
    **dict.fromkeys(
        "norm cauchy laplace logistic gumbel_l gumbel_r uniform expon maxwell rayleigh halfnorm halfcauchy".split(), ()
    ),
    **dict.fromkeys(
        "t gamma chi2 chi nakagami invgamma weibull_min fisk pareto lomax skewnorm vonmises".split(), (2.7,)
    ),
    **dict.fromkeys("lognorm invgauss triang genpareto genextreme".split(), (0.4,)),
    "beta": (2.2, 1.6),
    "f": (4.5, 7.2),
    "truncnorm": (-0.7, 1.9),
}
COUNTS = {"poisson": ((), (3.2,)), "bernoulli": ((), (0.3,)), "geom": ((), (0.36,)), "binom": ((7,), (0.3,))}
COUNTS |= {"nbinom": ((), (2.5, 0.4)), "betabinom": ((7,), (2.2, 1.6))}


def continuous(name):
    def call(sp, x, q, loc, scale, *shapes):
        law = getattr(sp.stats, name)
        frozen = law(*shapes, loc, scale=scale)
        found = [law.logpdf(x, *shapes, loc=loc, scale=scale), frozen.pdf(x)]
        if name not in ("skewnorm", "vonmises"):
            found += [
                law.cdf(x, *shapes, loc, scale),
                frozen.logsf(x),
                frozen.logcdf(x),
                frozen.sf(x),
                frozen.ppf(q),
                frozen.isf(q),
            ]
        return found

    return call


def discrete(name, fixed):
    def call(sp, *shapes):
        frozen, k = getattr(sp.stats, name)(*fixed, *shapes), np.array([1] if name == "bernoulli" else [1, 2, 5])
        found = [frozen.logpmf(k), frozen.pmf(k)]
        return (
            found if name == "betabinom" else [*found, frozen.cdf(k - 0.5), frozen.logsf(k - 1), frozen.ppf(QUANTILES)]
        )

    return call


def points_of(name, shapes):
    import scipy.stats

    return getattr(scipy.stats, name).ppf(QUANTILES + 0.03, *shapes, 0.3, 1.4)


for name, shapes in LAWS.items():
    case(f"stats.{name}", continuous(name), points_of(name, shapes), QUANTILES, 0.3, 1.4, *shapes, noise=1e-12)
case("stats.erlang", lambda sp, x, scale: sp.stats.erlang.logsf(x, 3, scale=scale), WIDE, 1.4)
for name in ("genpareto", "genextreme"):
    case(f"stats.{name}-limit", lambda sp, c, name=name: getattr(sp.stats, name).logsf(SMALL, c), 0)
case("stats.t-centre", lambda sp, x, df: sp.stats.t.cdf(x, df), [0, 0.004, -0.02], 3.3)
case(
    "stats.norm-interval",
    lambda sp, loc, scale: [*sp.stats.norm(loc, scale).interval(0.9), sp.stats.norm.median(loc, scale)],
    0.3,
    1.4,
)
for name, (fixed, shapes) in COUNTS.items():
    case(f"stats.{name}", discrete(name, fixed), *shapes)
case("stats.dirichlet", lambda sp, x, a: sp.stats.dirichlet.logpdf(x, a), [0.2, 0.5], SHAPES)
case("stats.multivariate_normal", lambda sp, x, m, a: sp.stats.multivariate_normal(m, positive(a)).logpdf(x), B, V, A)
