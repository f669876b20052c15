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
    shard, partial = (dist.shard_tensor(data, mesh, [each]) for each in (dist.Shard(0), dist.Partial()))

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
    piece, found = partial.local_value() + 0, {}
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
    frugal = set(collectives) == {"all_reduce"} and collectives["all_reduce"] <= 6
    verdict("Its collectives, for 5 parameters", str(collectives), "≤ 6 all_reduce", frugal)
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
