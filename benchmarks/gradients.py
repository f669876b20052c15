"""Gradients of small programs, where the cost of each recorded operation decides."""

from collections.abc import Callable
from typing import Any

import numpy as np

import eager
from benchmarks.harness import Contestant, peak_bytes, peer, race, report, torch_variants, verdict
from eager.testing import assert_allclose


def chain(tanh: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def f(v: Any) -> Any:
        for _ in range(100):
            v = tanh(v * 0.9 + 0.1)
        return v.sum()

    return f


def torch_gradient(torch: Any, f: Callable[[Any], Any], at: Any) -> Callable[[], Any]:
    x = torch.tensor(at, requires_grad=True)
    return lambda: torch.autograd.grad(f(x), x)[0]


def tanh_chain() -> None:
    start = np.linspace(-1, 1, 8, dtype=np.float32)
    x, gradient = eager.array(start), eager.grad(chain(eager.tanh))
    runs: dict[str, Callable[[], Any]] = {"eager": lambda: gradient(x)}
    contestants: dict[str, Contestant] = {}
    if torch := peer("torch"):
        runs["PyTorch"] = torch_gradient(torch, chain(torch.tanh), start)
        contestants["PyTorch"] = torch_variants(torch, runs["PyTorch"])
    if (autograd := peer("autograd")) and (wrapped := peer("autograd.numpy")):
        theirs = autograd.grad(chain(wrapped.tanh))
        runs["autograd"] = lambda: theirs(start)
    for run in runs.values():
        assert_allclose(gradient(x), np.asarray(run()), rtol=1e-3, atol=0)
    times = race({**runs, **contestants})
    for name in list(times)[1:]:
        report("grad of 100 x tanh(v*0.9 + 0.1)", times, name, faster=12 if name == "PyTorch" else 0)


def oscillator(library: Any, steps: int) -> Callable[[Any], Any]:
    def loss(p: Any) -> Any:
        def slope(y: Any) -> Any:
            return library.stack([y[1], -p[0] * y[0] - p[1] * y[1]])

        h = 4.0 / steps
        out = library.zeros((steps, 2), dtype=p.dtype)
        y = library.ones(2, dtype=p.dtype)
        for i in range(steps):
            k1 = slope(y)
            k2 = slope(y + h / 2 * k1)
            k3 = slope(y + h / 2 * k2)
            k4 = slope(y + h * k3)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            out[i] = y
        return (out * out).sum()

    return loss


def ode() -> None:
    start = np.array([2.0, 0.3])
    p = eager.array(start)
    short, long = (eager.grad(oscillator(eager, steps)) for steps in (200, 2000))
    contestants: dict[str, Contestant] = {"eager": lambda: short(p), "long": lambda: long(p)}
    if torch := peer("torch"):
        theirs = torch_gradient(torch, oscillator(torch, 200), start)
        assert_allclose(short(p), theirs().numpy())
        contestants["PyTorch"] = torch_variants(torch, theirs)
    times = race(contestants)
    if torch:
        report("grad of 200 RK4 steps with out[i] = y", times, "PyTorch", faster=10)
    slower = times["long"] / times["eager"]
    larger = peak_bytes(lambda: long(p)) / peak_bytes(lambda: short(p))
    figure = f"{slower:.1f} x the time, {larger:.1f} x the memory"
    verdict("10 x the steps", figure, "≤ 13 x", max(slower, larger) <= 13)


def network_loss(library: Any) -> Callable[[Any, Any, Any], Any]:
    def loss(params: Any, x: Any, target: Any) -> Any:
        w1, b1, w2, b2 = params
        logits = library.tanh(x @ w1 + b1) @ w2 + b2
        return library.log(library.exp(logits).sum()) - (logits * target).sum()

    return loss


def per_example() -> None:
    rng = np.random.default_rng(0)
    params = [rng.standard_normal(shape, dtype=np.float32) / 8 for shape in ((64, 64), (64,), (64, 10), (10,))]
    data = [rng.standard_normal((128, 64), dtype=np.float32), np.eye(10, dtype=np.float32)[rng.integers(10, size=128)]]

    def prepared(library: Any, transforms: Any, convert: Callable[[Any], Any]) -> Callable[[], Any]:
        mapped = transforms.vmap(transforms.grad(network_loss(library)), (None, 0, 0))
        arguments = ([convert(x) for x in params], *map(convert, data))
        return lambda: mapped(*arguments)

    runs = {"eager": prepared(eager, eager, eager.array)}
    contestants: dict[str, Contestant] = {}
    if torch := peer("torch"):
        runs["torch.func"] = prepared(torch, torch.func, torch.tensor)
        contestants["torch.func"] = torch_variants(torch, runs["torch.func"])
    if jax := peer("jax"):
        unjitted = prepared(jax.numpy, jax, jax.numpy.array)
        runs["JAX without jit"] = lambda: jax.block_until_ready(unjitted())
    for run in runs.values():
        assert_allclose(runs["eager"](), [np.asarray(x) for x in run()], rtol=1e-4, atol=1e-5)
    times = race({**runs, **contestants})
    for name in list(times)[1:]:
        report("per-example grads, 64-64-10, batch 128", times, name, faster=2 if name == "torch.func" else 0)
