"""Recorded branches and loops, and writes that cross a function's boundary."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import eager
from benchmarks.gradients import chain
from benchmarks.harness import Variant, duration, peak_bytes, peer, race, report, verdict
from eager.testing import assert_allclose

STATES, SYMBOLS, STEPS = 8, 16, 100_000


def _add_to_row(a: Any, j: Any, v: Any) -> None:
    a[j] += v


def _row_writes() -> None:
    j, v, variants = eager.array(7), eager.ones(40), {}
    for name, rows in (("eager", 100_000), ("10 rows", 10)):
        a, step = eager.zeros((rows, 40)), eager.jit(_add_to_row)
        step(a, j, v)
        assert_allclose((a[7], a.sum()), (v, 40), 0, 0)
        variants[name] = Variant("step(a, j, v)", {"step": step, "a": a, "j": j, "v": v})
    report("jitted a[j] += v, 100,000 x 40", race(variants), "10 rows", at_most=2)


def _decoder() -> tuple[Callable[..., Any], list[Any]]:
    weights = eager.array(np.random.default_rng(0).standard_normal((6, 64, 64), np.float32) / 8)
    caches = [eager.zeros((4, 8192, 64), "float32") for _ in range(6)]

    def step(x: Any, position: Any) -> Any:
        for k in range(0, 6, 2):
            keys, values = x @ weights[k], x @ weights[k + 1]
            caches[k][:, position] = keys
            caches[k + 1][:, position] = values
            x = x + eager.tanh(keys) * values
        return x

    return step, caches


def _decoding() -> None:
    (plain, expected), (step, caches) = _decoder(), _decoder()
    x, position, compiled = eager.ones((4, 64), "float32"), eager.array(100), eager.jit(step)
    assert_allclose((compiled(x, position), caches), (plain(x, position), expected), 0, 0)
    times = race({"eager": lambda: compiled(x, position), "no jit": lambda: plain(x, position)})
    report("a jitted step that writes six 8 MB caches", times, "no jit", at_most=1)


def _wrapped_steps() -> None:
    def recurrence(wrap: Callable[..., Any], rows: int, rate: Any) -> Any:
        table = eager.zeros((4, rows)) + rate

        @wrap
        def step(table: Any, i: int) -> None:
            table[..., i + 1] = eager.tanh(table[..., i] * rate)

        for i in range(1000):
            step(table, i)
        return table[:, 1000].sum()

    wrappers = {"checkpointed": eager.checkpoint, "mapped": partial(eager.vmap, in_axes=(0, None))}
    for name, wrap in wrappers.items():
        large, small = (partial(eager.grad(partial(recurrence, wrap, rows)), 1.5) for rows in (100_000, 2000))
        assert_allclose(large(), eager.grad(partial(recurrence, lambda f: f, 1001))(1.5))
        times = race({"eager": large, "4 x 2,000": small})
        report(f"grad of {name} writes, 4 x 100,000", times, "4 x 2,000", at_most=2)


def writes() -> None:
    _row_writes()
    _decoding()
    _wrapped_steps()


def _gradient_of_a_jit() -> None:
    x, f = eager.array(np.linspace(-1, 1, 8, dtype=np.float32)), chain(eager.tanh)
    outside, inside = eager.grad(eager.jit(f)), eager.jit(eager.grad(f))
    assert_allclose(outside(x), eager.grad(f)(x), 1e-5, 0)
    times = race({"eager": lambda: outside(x), "jit(grad)": lambda: inside(x)})
    report("grad(jit) of the tanh chain", times, "jit(grad)", at_most=2)


def likelihood(xp: Any, scan: Callable[..., Any]) -> Callable[..., Any]:
    """The forward algorithm of a hidden Markov model, which rescales at each step."""

    def f(model: Any, observed: Any) -> Any:
        transition, emission = model

        def step(belief: Any, symbol: Any) -> Any:
            joint = (belief @ transition) * emission[symbol]
            total = joint.sum()
            return joint / total, xp.log(total)

        return scan(step, xp.ones(STATES) / STATES, observed)[1].sum()

    return f


def _markov_data(steps: int) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    model = rng.dirichlet(np.ones(STATES), STATES), rng.dirichlet(np.ones(SYMBOLS), STATES).T.copy()
    return model, rng.integers(SYMBOLS, size=steps)


def _seconds(work: Callable[[], Any]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _markov_model() -> None:
    data = _markov_data(STEPS)
    ours = partial(eager.jit(eager.grad(likelihood(eager, eager.scan))), *eager.tree_map(eager.array, data))
    work = f"jit(grad) of a Markov model's scan, {STEPS:,}"
    first = _seconds(ours)
    verdict(work, f"its first call takes {duration(first)}", "< 1 s", first < 1)
    if not (jax := peer("jax")):
        return
    with jax.enable_x64():
        theirs = partial(jax.jit(jax.grad(likelihood(jax.numpy, jax.lax.scan))), *jax.tree.map(jax.numpy.array, data))
        assert_allclose(ours(), tuple(map(np.asarray, theirs())), 1e-9)
        report(work, race({"eager": ours, "jax.jit": lambda: jax.block_until_ready(theirs())}), "jax.jit", at_most=5)


def _more_trips() -> None:
    f = likelihood(eager, eager.scan)
    data = [eager.tree_map(eager.array, _markov_data(steps)) for steps in (STEPS, STEPS // 10)]
    for name, function in (("forward", f), ("gradient", eager.grad(f))):
        many, few = (partial(eager.jit(function), *each) for each in data)
        report(f"10 x the steps, {name}: time", race({"eager": many, "a tenth": few}), "a tenth", at_most=13)
        most, least = peak_bytes(many), peak_bytes(few)
        figure = f"{most / 1e6:.3g} MB / {least / 1e6:.3g} MB, {most / least:.2f} x"
        verdict("  memory", figure, "≤ 13 x", most <= 13 * least)
        many, few = (lambda each=each, function=function: eager.jit(function).explain(*each) for each in data)
        report("  recording and planning", race({"eager": many, "a tenth": few}), "a tenth", at_most=1.2)


def loops() -> None:
    _gradient_of_a_jit()
    _markov_model()
    _more_trips()


def _filtered(x: Any, rate: Any) -> Any:
    y = eager.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = y[i - 1] + rate * (x[i] - y[i - 1])
    return y


def capture() -> None:
    signals = [eager.array(np.cos(np.arange(float(steps)))) for steps in (10_000, 1000)]
    assert_allclose(eager.jit(_filtered)(signals[0], 0.1), _filtered(signals[0], 0.1), 0, 0)
    many, few = (lambda x=x: eager.jit(_filtered).explain(x, 0.1) for x in signals)
    report("recording a filter's 10,000 steps", race({"eager": many, "1,000": few}), "1,000", at_most=1.2)
