"""Natural programs that could easily cost a hundred times too much, each beside the spelling that cannot."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import eager
from benchmarks.harness import duration, peak_bytes, peer, race, report, torch_variants, verdict
from eager import grad, vmap
from eager.testing import assert_allclose

MB = 1e6


def _normal(*shape: int, dtype: Any = np.float32) -> Any:
    return eager.array(np.random.default_rng(0).standard_normal(shape).astype(dtype))


def _beside(work: str, ours: Callable[[], Any], name: str, theirs: Callable[[], Any]) -> None:
    assert_allclose(ours(), theirs(), rtol=1e-3, atol=1e-3)
    report(work, race({"eager": ours, name: theirs}), name)
    peaks = peak_bytes(ours) / MB, peak_bytes(theirs) / MB
    verdict("  its peak memory", "{:.1f} MB / {:.1f} MB".format(*peaks), "≤ 3 x", peaks[0] <= 3 * peaks[1])


def _within(work: str, run: Callable[[], Any], most: float) -> None:
    peak = peak_bytes(run) / MB
    verdict(work, f"{duration(race({'eager': run})['eager'])}, {peak:.1f} MB", f"≤ {most:g} MB", peak <= most)


def _linear(work: str, prepare: Callable[[int], Callable[[], Any]], count: int) -> None:
    def first_call(n: int) -> float:
        run, start = prepare(n), time.perf_counter()
        run()
        return time.perf_counter() - start

    short, long = (min(first_call(n) for _ in range(3)) for n in (count // 4, count))
    verdict(work, f"{duration(long)}, {long / short:.1f} x a quarter of them", "≤ 6 x", long <= 6 * short)


def shared_operands() -> None:
    net, rows = eager.nn.Dense(256, 256), _normal(2000, 256)
    mapped, whole = (
        grad(lambda f=f: eager.tanh(f(rows)).sum(), None, weights=net.trainable_params()) for f in (vmap(net), net)
    )
    _beside("grad(vmap(Dense(256, 256))), 2,000 rows", mapped, "the batched call", whole)
    table, i = _normal(5000, 32, dtype=float), eager.arange(512) * 7
    mapped, whole = grad(lambda t: vmap(lambda j: t[j])(i).sum()), grad(lambda t: t[i].sum())
    _beside("grad(vmap(t[j])), 5000 x 32, 512 indices", lambda: mapped(table), "t[i]", lambda: whole(table))
    images, filters = _normal(64, 512, 2, 2), _normal(512, 512, 3, 3)
    slopes = grad(lambda x, w: eager.ops.conv2d(x, w, padding=1).sum(), (0, 1))
    _within("grad of a 512-512 conv2d on (64, 512, 2, 2)", lambda: slopes(images, filters), 56)


def retention() -> None:
    def recurrence(theta: Any) -> Any:
        a, h = theta[: 300 * 300].reshape(300, 300), eager.ones(300)
        for _ in range(1000):
            h = eager.tanh(a @ h)
        return h.sum()

    @eager.fuse
    def accumulated(s: Any) -> Any:
        for _ in range(500):
            s += term
        return s

    theta, term = _normal(2 * 300 * 300, dtype=float) / 20, np.ones(250_000)
    _within("grad of 1,000 x A @ h, A a view", lambda: grad(recurrence)(theta), 16)
    _within("fuse of 500 x s += ndarray of 2 MB", lambda: accumulated(eager.zeros(250_000)), 100)
    t, p = eager.linspace(0, 1, 5000), eager.array([1.0, 2.0])
    tall, nested = (each(lambda p: p[0] * eager.exp(-p[1] * t)) for each in (eager.hessian, _twice_forward))
    _beside("hessian of 5,000 residuals by 2 parameters", lambda: tall(p), "jacfwd twice", lambda: nested(p))


def _twice_forward(f: Callable[..., Any]) -> Callable[..., Any]:
    return eager.jacfwd(eager.jacfwd(f))


def counts() -> None:
    def add_to_all(arrays: list[Any]) -> None:
        for each in arrays:
            each += 1

    def written(transform: Any) -> Callable[[int], Callable[[], Any]]:
        return lambda n: lambda: transform(add_to_all)([np.zeros(4) for _ in range(n)])

    def adam(n: int) -> Callable[[], Any]:
        parameters = [eager.Parameter(eager.zeros(4)) for _ in range(n)]
        return lambda: eager.optim.Adam(parameters)([eager.ones(4)] * n)

    def flat(n: int) -> Callable[[], Any]:
        y = eager.zeros((n // 100, 100))
        return lambda: [y.T.flat[i] for i in range(n)]

    _linear("2,000 written ndarrays under jit", written(eager.jit), 2000)
    _linear("2,000 written ndarrays under vmap", written(vmap), 2000)
    _linear("Adam's first step on 2,000 parameters", adam, 2000)
    _linear("y.T.flat[i] for 40,000 elements", flat, 40_000)


def cube() -> None:
    x = _normal(1_000_000)
    if torch := peer("torch"):
        theirs = torch.tensor(x.numpy())
        assert_allclose(x**3, (theirs**3).numpy())
        times = race({"eager": lambda: x**3, "PyTorch": torch_variants(torch, lambda: theirs**3)})
        report("x**3 on a million float32", times, "PyTorch")


def cliffs() -> None:
    for section in (shared_operands, retention, counts, cube):
        section()
