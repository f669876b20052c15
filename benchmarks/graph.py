"""Graph mode beside ``jax.jit`` and NumPy."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

import eager
from benchmarks.gradients import chain
from benchmarks.harness import ROUNDS, Contestant, Variant, peer, race, report, verdict
from eager._core import storage
from eager.testing import assert_allclose

SIZE = 8 << 20


def _first_calls(makers: dict[str, Callable[[], Callable[[], Any]]]) -> dict[str, float]:
    """The quickest first call of each one's fresh functions, taken in turn, so that neither pays for its imports."""
    best = dict.fromkeys(makers, float("inf"))
    for _ in range(ROUNDS):
        for name, make in makers.items():
            call = make()  # before the clock starts, since it also frees the other's last function
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def jit() -> None:
    start = np.linspace(-1, 1, 8, dtype=np.float32)
    x, add = eager.array(start), eager.jit(lambda a: a + a)
    assert_allclose(add(x), start + start, 0, 0)
    times = race({"eager": Variant("add(a)", {"add": add, "a": x}), "NumPy": Variant("a + a", {"a": start})})
    report("calling a jitted a + a, 8 float32", times, "NumPy", at_most=2)
    if not (jax := peer("jax")):
        return
    on_device = jax.numpy.array(start)

    def ours() -> Callable[[], Any]:
        compiled = eager.jit(eager.grad(chain(eager.tanh)))
        return lambda: compiled(x)

    def theirs() -> Callable[[], Any]:
        jax.clear_caches()
        compiled = jax.jit(jax.grad(chain(jax.numpy.tanh)))
        return lambda: compiled(on_device).block_until_ready()

    first = _first_calls({"eager": ours, "jax.jit": theirs})
    warm = {"eager": ours(), "jax.jit": theirs()}
    assert_allclose(warm["eager"](), np.asarray(warm["jax.jit"]()), rtol=1e-3, atol=0)
    report("jit(grad) of the tanh chain", race(warm), "jax.jit", at_most=1.5)
    report("its first call", first, "jax.jit", faster=30)


def fuse() -> None:
    arrays = list(np.random.default_rng(0).standard_normal((3, SIZE), dtype=np.float32))
    tensors = [eager.array(each) for each in arrays]

    def expression(tanh: Callable[[Any], Any]) -> Callable[..., Any]:
        return lambda x, y, z: tanh(x * y + z) * x + y

    fused, plain = eager.fuse(expression(eager.tanh)), expression(np.tanh)
    before = storage.usage()[1]
    found = fused(*tensors)
    extra = storage.usage()[1] - before - found.nbytes
    assert_allclose(found, plain(*arrays), 0, 0)
    contestants: dict[str, Contestant] = {"eager": lambda: fused(*tensors), "NumPy": lambda: plain(*arrays)}
    if jax := peer("jax"):
        compiled, theirs = jax.jit(expression(jax.numpy.tanh)), [jax.numpy.array(each) for each in arrays]
        assert_allclose(found, np.asarray(compiled(*theirs)))
        contestants["jax.jit"] = lambda: compiled(*theirs).block_until_ready()
    times, work = race(contestants), "fuse of tanh(x*y + z)*x + y, 8M float32"
    for name in list(times)[1:]:
        report(work, times, name, at_most=0.45 if name == "NumPy" else 0.8)
    verdict(work, f"{extra} bytes allocated besides the result", "none", extra == 0)

    p, target = eager.Parameter(arrays[2]), arrays[2].copy()

    @eager.fuse
    def ours(x: Any, y: Any) -> Any:
        s = x + y
        eager.ops.assign(p, s)
        return s.max()

    def in_numpy() -> Any:
        s = np.add(arrays[0], arrays[1])
        np.copyto(target, s)
        return s.max()

    assert_allclose((ours(*tensors[:2]), p), (in_numpy(), target), 0, 0)
    times = race({"eager": lambda: ours(*tensors[:2]), "NumPy": in_numpy})
    report("fuse of add, assign and max, 8M float32", times, "NumPy", at_most=0.6)
