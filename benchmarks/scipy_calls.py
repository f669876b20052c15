"""``eager.scipy`` beside SciPy itself, and beside JAX."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import eager
import eager.numpy as enp
from benchmarks.harness import duration, peer, race, report, verdict
from eager.testing import assert_allclose

YEARS, FIRST, RATES = np.linspace(0, 20, 21), np.array([30.0, 4.0]), np.array([0.55, 0.028, 0.8, 0.024])
SOLVES, SIDE, UNKNOWNS = 1000, 300, 2000


def _hunt(xp: Any, y: Any, rates: Any) -> Any:
    return xp.array([y[0] * (rates[0] - rates[1] * y[1]), y[1] * (rates[3] * y[0] - rates[2])])


def _populations(integrate: Any, xp: Any, tolerance: float, rates: Any) -> Any:
    rate = lambda t, y: _hunt(xp, y, rates)  # noqa: E731
    return integrate.solve_ivp(rate, (0, 20), FIRST, t_eval=YEARS, rtol=tolerance, atol=tolerance).y.T


def _equations(theirs: Any, ours: Any) -> None:
    counts = _populations(theirs.integrate, np, 1e-8, RATES * 1.05)
    if jax := peer("jax"):
        jax.config.update("jax_enable_x64", True)
        from jax.experimental.ode import odeint

        def in_jax(rates: Any) -> Any:
            found = odeint(lambda y, t, rates: _hunt(jax.numpy, y, rates), FIRST, YEARS, rates, rtol=1e-8, atol=1e-8)
            return ((found - counts) ** 2).sum()

        slope = eager.grad(lambda rates: ((_populations(ours.integrate, enp, 1e-8, rates) - counts) ** 2).sum())
        jitted, rates, peers, theirs_rates = (
            eager.jit(slope),
            eager.array(RATES),
            jax.jit(jax.grad(in_jax)),
            jax.numpy.array(RATES),
        )
        for each in (slope, jitted):
            assert_allclose(each(rates), np.asarray(peers(theirs_rates)), rtol=1e-5)
        contestants = {"JAX": lambda: peers(theirs_rates).block_until_ready()}
        report(
            "gradient of an ODE fit, under jit",
            race({"eager": partial(jitted, rates), **contestants}),
            "JAX",
            at_most=1,
        )
        report("the same without jit", race({"eager": partial(slope, rates), **contestants}), "JAX")

    many = RATES * np.random.default_rng(0).uniform(0.8, 1.2, (SOLVES, 4))
    mapped, batch = eager.jit(eager.vmap(partial(_populations, ours.integrate, enp, 1e-8))), eager.array(many)
    some = lambda: [_populations(theirs.integrate, np, 1e-8, each) for each in many[::50]]  # noqa: E731
    assert_allclose(mapped(batch)[::50], np.array(some()), rtol=1e-9)
    times = race({"eager": partial(mapped, batch), "SciPy": some})
    times["SciPy"] *= 50  # it made every fiftieth solve
    report(f"{SOLVES:,} solves under jit(vmap)", times, "SciPy", faster=50)


def _grid(theirs: Any, ours: Any) -> None:
    line = theirs.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(SIDE, SIDE))
    matrix, source = theirs.sparse.kronsum(line, line, "csc"), np.ones(SIDE**2)

    def total(values: Any) -> Any:
        own = ours.sparse.csc_array((values, matrix.indices, matrix.indptr), matrix.shape)
        return ours.sparse.linalg.spsolve(own, source).sum()

    slope, values = eager.grad(total), eager.array(matrix.data)
    solution = theirs.sparse.linalg.spsolve(matrix, source)
    rows, columns = matrix.tocoo().coords
    assert_allclose(slope(values), -solution[rows] * solution[columns], rtol=1e-8)
    times = race({"eager": partial(slope, values), "the solve": partial(theirs.sparse.linalg.spsolve, matrix, source)})
    report(f"gradient through spsolve, {SIDE} x {SIDE}", times, "the solve", at_most=1.5)


def _banded() -> None:
    def residual(u: Any) -> Any:
        padded = enp.pad(u, 1)
        return padded[2:] - 2 * u + padded[:-2] + 0.1 * enp.exp(u)

    u, coloured, dense = eager.linspace(0, 1, UNKNOWNS), eager.sparse_jacobian(residual), eager.jacobian(residual)
    assert_allclose(coloured(u).toarray(), dense(u))
    times = race({"eager": partial(coloured, u), "a dense one": partial(dense, u)})
    report(f"a tridiagonal Jacobian, {UNKNOWNS:,} unknowns", times, "a dense one")


def with_derivatives() -> None:
    if theirs := peer("scipy"):
        _equations(theirs, eager.scipy)
        _grid(theirs, eager.scipy)
        _banded()


def _calls(sp: Any, wrap: Callable[[Any], Any]) -> dict[str, Callable[[], Any]]:
    rng = np.random.default_rng(0)
    x, grid, square = rng.uniform(0.1, 0.9, 50), np.linspace(0, 1, 50), rng.normal(size=(8, 8)) + 8 * np.eye(8)
    sparse, heights = sp.sparse.csc_array(square), 2 * np.exp(-3 * grid) + 0.1 * x
    x, long, grid, square, side, start, heights = map(wrap, (x, np.tile(x, 2000), grid, square, x[:8], x[:2], heights))
    spline, frozen, factors = sp.interpolate.CubicSpline(grid, x), sp.stats.gamma(2.5), sp.sparse.linalg.splu(sparse)
    system = lambda x: [x[0] ** 3 + x[1] - 1, x[1] + np.sin(x[0]) - 0.3]  # noqa: E731
    decay = lambda t, a, k: a * np.exp(-k * t)  # noqa: E731
    table = {
        "integrate.solve_ivp": (lambda t, y: -y, (0, 1), start),
        "integrate.odeint": (lambda y, t: -y, start, grid),
        "integrate.quad": (np.cos, 0, 1),
        "integrate.simpson": (x, grid),
        "optimize.brentq": (np.cos, 0, 2),
        "optimize.fsolve": (system, start),
        "optimize.root": (system, start),
        "optimize.minimize": (lambda x: np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), side),
        "optimize.least_squares": (system, start),
        "optimize.curve_fit": (decay, grid, heights),
        "linalg.solve": (square, side),
        "linalg.lu_factor": (square,),
        "linalg.expm": (square,),
        "linalg.toeplitz": (side,),
        "sparse.csr_array": (square,),
        "sparse.linalg.spsolve": (sparse, side),
        "sparse.linalg.splu": (sparse,),
        "sparse.linalg.gmres": (sparse, side),
        "signal.lfilter": (start, side, x),
        "signal.convolve": (x, side),
        "ndimage.gaussian_filter": (square, 1.0),
        "fft.dct": (x,),
        "interpolate.CubicSpline": (grid, x),
        "interpolate.make_interp_spline": (grid, x),
        "special.jv": (1.5, x),
        "special.gammaln": (x,),
        "special.gammainc": (2.5, long),
        "stats.norm.logpdf": (x, 1.0, 2.0),
        "stats.gamma.logsf": (x, 2.5),
        "stats.gamma": (2.5,),
    }
    found = {name: partial(_named(sp, name), *args) for name, args in table.items()}
    methods = {"a spline": (spline, x), "a frozen cdf": (frozen.cdf, x), "SuperLU.solve": (factors.solve, side)}
    return found | {name: partial(*call) for name, call in methods.items()}


def _named(package: Any, name: str) -> Any:
    for part in name.split("."):
        package = getattr(package, part)
    return package


def on_plain_tensors() -> None:
    """SciPy gets ndarrays."""
    if not (scipy := peer("scipy")):
        return
    ours, theirs = _calls(eager.scipy, eager.array), _calls(scipy, np.array)
    for name in ours:
        times = race({"eager": ours[name], "SciPy": theirs[name]})
        own, its = times["eager"], times["SciPy"]
        figure = f"{duration(own):>8} / {duration(its):<8} {own / its:5.2f} x SciPy"
        verdict(name, figure, "≤ 1.2 x + 10 µs", own <= 1.2 * its + 1e-5)
