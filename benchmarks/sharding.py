"""Sharded tensors under MPI. Each measurement is a job that runs this module, with one thread a rank."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import eager
from benchmarks.harness import ROUNDS, peer, report, verdict
from eager.testing import assert_allclose


def _race(contestants: Mapping[str, Callable[[], Any]]) -> dict[str, float]:
    """The best of interleaved rounds, each taking as long as its slowest rank."""
    from mpi4py import MPI

    best = dict.fromkeys(contestants, float("inf"))
    for _ in range(ROUNDS):
        for name, work in contestants.items():
            MPI.COMM_WORLD.Barrier()
            start = time.perf_counter()
            work()
            best[name] = min(best[name], MPI.COMM_WORLD.allreduce(time.perf_counter() - start, MPI.MAX))
    return best


def _trainer(dist: Any, mesh: Any) -> Callable[[], Any]:
    rng = np.random.default_rng(0)
    x, y = (dist.shard_tensor(rng.standard_normal((8192, n), "f4"), mesh, [dist.Shard(0)]) for n in (512, 10))
    shapes = [(512, 512), (512,), (512, 512), (512,), (512, 10)]
    weights = [dist.shard_tensor(eager.Parameter(rng.standard_normal(each, "f4") / 23), mesh, []) for each in shapes]

    def loss() -> Any:
        hidden = eager.tanh(eager.tanh(x @ weights[0] + weights[1]) @ weights[2] + weights[3])
        return ((hidden @ weights[4] - y) ** 2).mean()

    def step() -> Any:
        value, grads = eager.value_and_grad(loss, None, weights=weights)()
        for weight, grad in zip(weights, grads, strict=True):
            weight -= 0.05 * grad
        return value

    return step


def _step(dist: Any, mesh: Any) -> Any:
    # On a mesh of rank 0 alone, the other rank sleeps until the loss is known.
    steps = {"eager": _trainer(dist, mesh), "1 rank": _trainer(dist, mesh[:1])}
    times = _race(steps)
    with eager.profile() as run:
        loss = steps["eager"]()
    assert_allclose(loss, steps["1 rank"](), 1e-4)
    return times, Counter(event.name for event in run.events if event.name.startswith(("all_", "reduce_")))


def _reshard(dist: Any, mesh: Any) -> Any:
    from mpi4py import MPI

    world, data = MPI.COMM_WORLD, np.random.default_rng(0).standard_normal((4096, 4096), "f4")
    whole, part, other, staged = data.copy(), *(data[: 4096 // world.size].copy() for _ in range(3))
    shard, pending = (dist.shard_tensor(data, mesh, [each]) for each in (dist.Shard(0), dist.Partial()))

    def packed() -> None:
        """The bare all-to-all moves blocks of rows. To move blocks of columns, a program must first pack them."""
        staged.reshape(world.size, len(part), -1)[...] = part.reshape(len(part), world.size, -1).swapaxes(0, 1)
        world.Alltoall(staged, other)

    rows = {
        "all_gather": (shard, dist.Replicate(), lambda: world.Allgather(part, whole)),
        "all_to_all": (shard, dist.Shard(1), lambda: world.Alltoall(part, other)),
        "all_reduce": (None, dist.Replicate(), lambda: world.Allreduce(data, whole)),
        "reduce_scatter": (None, dist.Shard(0), lambda: world.Reduce_scatter_block(data, part)),
    }
    piece, found = pending.local_value() + 0, {}
    for name, (source, placement, bare) in rows.items():

        def ours(source: Any = source, placement: Any = placement) -> Any:
            # A partial sum remembers its total, so each round needs a new one.
            x = dist.dtensor_from_local(piece, mesh, [dist.Partial()]) if source is None else source
            return dist.reshard(x, mesh, [placement])

        assert_allclose(ours(), data, 0, 0)
        found[name] = _race(
            {"eager": ours, "mpi4py": bare} | ({"packed by NumPy": packed} if name == "all_to_all" else {})
        )
    return found


def _memory(dist: Any, mesh: Any) -> Any:
    from mpi4py import MPI

    def peak() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

    start, size = peak(), 1 << 28
    assert dist.dtensor_from_fn(eager.ones, mesh, [dist.Shard(0)], size, eager.float32).sum() == size
    draws = dist.dtensor_from_fn(eager.random.standard_normal, mesh, [dist.Shard(0)], size, eager.float32)
    assert abs(draws.sum() / size) < 1e-3
    return MPI.COMM_WORLD.allreduce(peak() - start, MPI.MAX)


def _chain(dist: Any, mesh: Any) -> Any:
    def chain(x: Any, y: Any) -> Any:
        for _ in range(75):
            x = eager.tanh(x * y + 0.5) - y
        return x

    data = np.random.default_rng(0).standard_normal((2, 16, 8))
    x, y = (dist.shard_tensor(each, mesh, [dist.Shard(0)]) for each in data)
    compiled = eager.jit(chain)
    assert_allclose([compiled(x, y), chain(x, y)], [chain(*map(eager.array, data))] * 2)
    times = _race({name: partial(_repeated, 20, f, x, y) for name, f in (("eager", compiled), ("no jit", chain))})
    return {name: seconds / 20 for name, seconds in times.items()}


def _repeated(count: int, f: Callable[..., Any], *args: Any) -> None:
    for _ in range(count):
        f(*args)


def _scaling(dist: Any, mesh: Any, f: Callable[..., Any], data: Any, *others: Any) -> dict[str, float]:
    """A jitted function of data that the ranks share, beside rank 0 alone with a dense tensor."""
    from mpi4py import MPI

    spread, alone = dist.shard_tensor(data, mesh, [dist.Shard(0)]), eager.array(data)

    def on_one_rank() -> None:
        if dist.get_rank() == 0:
            f(alone, *others)
        done = MPI.COMM_WORLD.Ibarrier()
        while not done.Test():  # a plain barrier would spin beside the rank that works
            time.sleep(2e-4)

    for _ in range(2):
        assert_allclose(f(spread, *others), f(alone, *others), 1e-9)
    return _race({"eager": lambda: f(spread, *others), "1 rank": on_one_rank})


def _pendulum(state: Any) -> Any:
    """When a damped pendulum's energy has halved, by steps that adapt to its speed."""
    angle, speed, clock = state[0], state[1], 0.0
    start = speed * speed / 2 + 1 - eager.cos(angle)
    while speed * speed / 2 + 1 - eager.cos(angle) > start / 2:
        step = 0.02 / (1 + abs(speed))
        speed = speed - step * (eager.sin(angle) + 0.2 * speed)
        angle, clock = angle + step * speed, clock + step
    return angle * angle + clock


def _ode(dist: Any, mesh: Any) -> Any:
    states = np.random.default_rng(0).uniform(0.2, 1.2, (20001, 2))
    return _scaling(dist, mesh, eager.jit(eager.vmap(eager.grad(_pendulum)), strict=True), states)


def _heat_loss(start: Any, rate: Any) -> Any:
    u = start.copy()
    for _ in range(50):
        u[1:-1, 1:-1] += rate * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])
    return (u * u).sum()


def _heat(dist: Any, mesh: Any) -> Any:
    slope, rng = eager.jit(eager.grad(_heat_loss, (0, 1)), strict=True), np.random.default_rng(0)
    times = _scaling(dist, mesh, slope, rng.standard_normal((1024, 1024)), 0.2)
    sent, deliver = Counter[int](), dist.job.collectives.deliver

    def counted(messages: list[Any], *others: Any) -> Any:
        sent[edge] += sum(each.value.size * each.value.dtype.itemsize for each in messages)
        return deliver(messages, *others)

    dist.job.collectives.deliver = counted
    for edge in (256, 1024):
        with eager.profile() as run:
            slope(dist.shard_tensor(rng.standard_normal((edge, edge)), mesh, [dist.Shard(0)]), 0.2)
        assert not {"all_gather", "all_to_all", "reduce_scatter"} & {event.name for event in run.events}
    return times, list(sent.values())


def _job(mpiexec: str, ranks: int, work: Callable[..., Any]) -> Any:
    threads = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
    command = [mpiexec, "-n", str(ranks), sys.executable, "-m", __name__, work.__name__]
    return json.loads(subprocess.check_output(command, env={**os.environ, **threads}, timeout=300))


def mpi() -> None:
    mpiexec = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
    if not peer("mpi4py") or mpiexec is None:
        print("  (these rows need mpi4py and mpiexec)")
        return
    times, collectives = _job(mpiexec, 2, _step)
    report("A data-parallel step on 2 ranks", times, "1 rank", faster=1.6)
    frugal = set(collectives) == {"all_reduce"} and collectives["all_reduce"] <= 4
    verdict("Its collectives, for 5 parameters", str(collectives), "≤ 4 all_reduce", frugal)
    report("A 300-operation chain on shards, under jit", _job(mpiexec, 2, _chain), "no jit", faster=5)
    report("A mapped ODE's gradient on 2 ranks", _job(mpiexec, 2, _ode), "1 rank", faster=1.7)
    times, (small, large) = _job(mpiexec, 2, _heat)
    report("A 2-d heat equation's gradient on 2 ranks", times, "1 rank", faster=1.7)
    figure = f"{small / 1e3:.0f} kB at 256 x 256, {large / 1e3:.0f} kB at 1024 x 1024"
    verdict("The halos that a rank sends for it", figure, "as the edge", large <= 4.1 * small)
    for name, times in _job(mpiexec, 2, _reshard).items():
        for against in list(times)[1:]:
            report(f"Resharding 64 MB by {name}", times, against, at_most=1.3 if against == "mpi4py" else 0)
    megabytes = _job(mpiexec, 4, _memory) / 1e6
    verdict("Creating and summing 1 GiB on 4 ranks", f"{megabytes:.0f} MB a rank", "≤ 350 MB", megabytes <= 350)


if __name__ == "__main__":
    from eager import distributed

    result = globals()[sys.argv[1]](distributed, distributed.ProcessMesh(range(distributed.get_world_size())))
    if distributed.get_rank() == 0:
        print(json.dumps(result))
