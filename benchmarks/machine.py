"""Plain Python loops and their gradients as machine code, beside Numba and JAX."""

import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy

import eager
import eager.numpy
from benchmarks.harness import duration, peak_bytes, peer, race, report, verdict
from eager.testing import assert_allclose


def programs(np: Any) -> dict[str, Callable[..., Any]]:
    """The same text serves NumPy, Numba and eager."""

    def envelope(x: Any) -> Any:
        y, level = np.zeros_like(x), 0.0
        for i in range(len(x)):
            if abs(x[i]) > level:
                level += 0.3 * (abs(x[i]) - level)
            else:
                level *= 0.99
            y[i] = level
        return y.sum()

    def warping(x: Any) -> Any:
        n = len(x) // 2
        cost = np.full((n + 1, n + 1), 1e30)
        cost[0, 0] = 0.0
        for i in range(n):
            for j in range(n):
                cost[i + 1, j + 1] = abs(x[i] - x[n + j]) + min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
        return cost[n, n]

    def gravity(p: Any) -> Any:
        pull = np.zeros_like(p)
        for i in range(len(p)):
            for j in range(len(p)):
                if i != j:
                    dx, dy, dz = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1], p[j, 2] - p[i, 2]
                    r = dx * dx + dy * dy + dz * dz + 0.01
                    f = 1 / (r * np.sqrt(r))
                    pull[i, 0] += f * dx
                    pull[i, 1] += f * dy
                    pull[i, 2] += f * dz
        return (pull * pull).sum()

    return {"a recursive filter": envelope, "dynamic time warping": warping, "an N-body step": gravity}


_FIRST_CALL = """
import sys, time, numpy, {library}
from benchmarks.machine import programs, samples
f, x = list(programs({namespace}).values())[{number}], {convert}(samples()[{number}])
f, start = {compiler}(f), time.perf_counter()
f(x)
print(time.perf_counter() - start)
"""
_OURS = {"library": "eager.numpy", "namespace": "eager.numpy", "convert": "eager.array", "compiler": "eager.jit"}
_NUMBAS = {"library": "numba", "namespace": "numpy", "convert": "", "compiler": "numba.njit"}


def samples() -> list[Any]:
    rng = numpy.random.default_rng(0)
    return [rng.standard_normal(shape) for shape in (200_000, 1000, (400, 3))]


def _first_calls(number: int, folder: str) -> None:
    """Each in a new process, which finds Python's bytecode cached, as an installed package has it."""

    def seconds(names: dict[str, str], cache: str) -> float:
        settings = {
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPYCACHEPREFIX": folder,
            "EAGER_CACHE_DIR": f"{folder}/{cache}",
        }
        command = [sys.executable, "-c", _FIRST_CALL.format(number=number, **names)]
        return float(subprocess.check_output(command, env=os.environ | settings, cwd=Path(__file__).parents[1]))

    times = {"eager": min(seconds(_OURS, f"{number}-{k}") for k in range(3))}
    report("  its first call", times | {"Numba": min(seconds(_NUMBAS, "") for _ in range(3))}, "Numba", at_most=0.25)
    again = min(seconds(_OURS, f"{number}-0") for _ in range(3))
    verdict("  and in a second process", duration(again), "≤ 0.3 s", again <= 0.3)


def _filter_by_scan(jax: Any) -> Callable[..., Any]:
    def step(level: Any, x: Any) -> Any:
        level = jax.numpy.where(abs(x) > level, level + 0.3 * (abs(x) - level), level * 0.99)
        return level, level

    return jax.jit(jax.grad(lambda x: jax.lax.scan(step, 0.0, x)[1].sum()))  # type: ignore[no-any-return]


def _scalar_loops(numba: Any, folder: str) -> None:
    rng = numpy.random.default_rng(1)
    cases = zip(programs(eager.numpy).items(), programs(numpy).values(), samples(), strict=True)
    for number, ((name, f), g, x) in enumerate(cases):
        ours, slopes, theirs, t = eager.jit(f, strict=True), eager.jit(eager.grad(f)), numba.njit(g), eager.array(x)
        assert_allclose(ours(t), theirs(x), 1e-10)
        step = 1e-7 * rng.standard_normal(x.shape)
        assert_allclose((slopes(t) * step).sum(), (theirs(x + step) - theirs(x - step)) / 2, 1e-3)
        times = race({"eager": partial(ours, t), "slopes": partial(slopes, t), "Numba": partial(theirs, x)})
        report(name, times, "Numba", at_most=1.2)
        report("  its gradient, beside the forward pass", times | {"eager": times["slopes"]}, "Numba", at_most=5)
        if f.__name__ == "envelope" and (jax := peer("jax")):
            with jax.enable_x64():
                scanned, own = _filter_by_scan(jax), jax.numpy.array(x)
                assert_allclose(slopes(t), numpy.asarray(scanned(own)), 1e-9, 1e-12)
                times = race({"eager": partial(slopes, t), "scan": lambda f=scanned, x=own: f(x).block_until_ready()})
            report("  its gradient, beside JAX's", times, "scan", at_most=1)
        _first_calls(number, folder)


def root(a: Any) -> Any:
    x = 1.0
    while abs(x * x - a) > 1e-12 * a:
        x = 0.5 * (x + a / x)
    return x


def collatz(n: Any) -> Any:
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def _mapped_loops(numba: Any) -> None:
    cases = [(root, numpy.random.default_rng(0).uniform(1, 100, 10**6), 0.5), (collatz, numpy.arange(1, 10**5), 1.2)]
    for f, x, target in cases:
        one = numba.njit(f)

        @numba.njit(parallel=True)
        def theirs(x: Any) -> Any:
            found = numpy.empty_like(x)
            for i in numba.prange(len(x)):
                found[i] = one(x[i])  # noqa: B023
            return found

        ours, t = eager.jit(eager.vmap(f), strict=True), eager.array(x)
        assert_allclose(ours(t), theirs(x), 0, 0)
        times = race({"eager": partial(ours, t), "prange": partial(theirs, x)})
        report(f"vmap({f.__name__}) of {len(x):,}", times, "prange", at_most=target)


def _chain(xp: Any, x: Any, y: Any) -> Any:
    return xp.exp(-x * x) * y + 0.5 * xp.tanh(y) / math.pi


def _fast_chain() -> None:
    if not (jax := peer("jax")):
        return
    data = numpy.random.default_rng(0).standard_normal((2, 2**22), numpy.float32)

    def update(out: Any, x: Any, y: Any) -> None:
        out[...] = _chain(eager, x, y)

    ours, given = eager.jit(update, fast_math=True), [eager.array(each) for each in (data[0], *data)]
    theirs = jax.jit(lambda _, x, y: _chain(jax.numpy, x, y), donate_argnums=0, keep_unused=True)
    own = [jax.numpy.array(each) for each in (data[0], *data)]

    def reusing() -> None:
        own[0] = theirs(*own).block_until_ready()

    times = race({"eager": partial(ours, *given), "JAX": reusing})
    assert_allclose(given[0], numpy.asarray(own[0]), 1e-5, 1e-6)
    report("a float32 chain of 4M under fast_math", times, "JAX", at_most=1)


def _factored(a: Any) -> Any:
    a = a.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return eager.log(a.diagonal()).sum()


def _undo_log(n: int = 400) -> None:
    a = numpy.random.default_rng(0).uniform(size=(n, n)) + n * numpy.eye(n)
    slopes, t = eager.jit(eager.grad(_factored)), eager.array(a)
    peak = peak_bytes(partial(slopes, t))
    assert_allclose(slopes(t), numpy.linalg.inv(a).T, 1e-9, 1e-15)
    verdict(f"the gradient of LU at n = {n}, first call", f"{peak / 1e6:.1f} MB", "≤ 20 MB", peak <= 20e6)


def machine_code() -> None:
    _undo_log()  # before any other stacks, whose memory it could take over unseen
    if numba := peer("numba"):
        with tempfile.TemporaryDirectory() as folder:
            _scalar_loops(numba, folder)
        _mapped_loops(numba)
    _fast_chain()
