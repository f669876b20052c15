"""Work on the best OpenCL device, beside a buffer copy and ``pyopencl.array`` on the same queue."""

from collections.abc import Callable
from typing import Any

import numpy as np

import eager
from benchmarks import large
from benchmarks.harness import race, report, verdict
from eager import ops
from eager._core.device import backend, device_number
from eager.testing import assert_allclose

REPEATS = 10  # between waits, so that the wait itself does not count


def _waited(work: Callable[[], Any], repeats: int = REPEATS) -> Callable[[], None]:
    def run() -> None:
        for _ in range(repeats):
            work()
        eager.synchronize()

    return run


def _race(contestants: dict[str, Callable[[], Any]]) -> dict[str, float]:
    times = race({name: _waited(work) for name, work in contestants.items()})
    return {name: seconds / REPEATS for name, seconds in times.items()}


def _buffer_copy(commands: Any, data: Any) -> Callable[[], Any]:
    import pyopencl as cl

    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    source, target = (cl.Buffer(commands.context, flags, hostbuf=data) for _ in range(2))
    return lambda: cl.enqueue_copy(commands, target, source)


def _lrn(commands: Any, on_gpu: bool) -> None:
    data, cotangent = np.random.default_rng(0).standard_normal((2, *large.SHAPE), dtype=np.float32)
    x, dy, options = eager.array(data), eager.array(cotangent), (large.RADIUS, large.BIAS, large.ALPHA, 0.75)
    assert_allclose(ops.lrn(x, *options), ops.lrn(data, *options))
    assert_allclose(ops.lrn_grad(dy, x, *options), ops.lrn_grad(cotangent, data, *options))
    times = _race(
        {
            "lrn": lambda: ops.lrn(x, *options),
            "lrn_grad": lambda: ops.lrn_grad(dy, x, *options),
            "a buffer copy": _buffer_copy(commands, data),
        }
    )
    for name, targets in {"lrn": (2.5, 1.3), "lrn_grad": (5, 2)}.items():
        report(
            f"{name}, float32 {large.SHAPE}", {**times, "eager": times[name]}, "a buffer copy", at_most=targets[on_gpu]
        )


def _streams(commands: Any) -> None:
    first, second = np.random.default_rng(0).standard_normal((2, 16 << 20), dtype=np.float32)
    a, b, target = eager.array(first), eager.array(second), eager.Parameter(first)
    assert_allclose([a + b, ops.assign_add(target, b)], [first + second] * 2, 0, 0)
    assert_allclose(a.sum(), first.sum(dtype=float), atol=0.01)
    square = a.reshape(4096, 4096)
    assert_allclose(square + square.T, first.reshape(4096, -1) + first.reshape(4096, -1).T, 0, 0)
    work = {
        "assign_add": (lambda: ops.assign_add(target, b), 2.5),
        "a + b": (lambda: a + b, 2.5),
        "a + a.T": (lambda: square + square.T, 0),
        "a.sum()": (a.sum, 0),
    }
    times = _race({name: each[0] for name, each in work.items()} | {"a buffer copy": _buffer_copy(commands, first)})
    for name, (_, target_ratio) in work.items():
        report(f"{name}, 16M float32", {**times, "eager": times[name]}, "a buffer copy", at_most=target_ratio)


def _small(commands: Any) -> None:
    import pyopencl.array
    import pyopencl.tools

    data = np.arange(8, dtype=np.float32)
    pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(commands))
    ours, theirs = eager.array(data), pyopencl.array.to_device(commands, data, pool)
    assert_allclose(ours + ours, (theirs + theirs).get(), 0, 0)
    times = race({"eager": _waited(lambda: ours + ours, 100), "pyopencl.array": _waited(lambda: theirs + theirs, 100)})
    report("100 small additions, then a wait", times, "pyopencl.array", at_most=0.6)


def _fused() -> None:
    def chain(x: Any, y: Any, z: Any) -> Any:
        return eager.tanh(x * y + z) * x + y

    data = np.random.default_rng(0).standard_normal((3, 8 << 20), dtype=np.float32)
    tensors, fused = [eager.array(each) for each in data], eager.fuse(chain)
    with eager.profile() as run:
        found = fused(*tensors)
    assert_allclose(found, np.tanh(data[0] * data[1] + data[2]) * data[0] + data[1])
    work = "tanh(x*y + z)*x + y under fuse"
    verdict(work, f"launches: {len(run.events)}", "one", len(run.events) == 1)
    report(work, _race({"eager": lambda: fused(*tensors), "unfused": lambda: chain(*tensors)}), "unfused")


def _matmul(on_gpu: bool) -> None:
    n = 4096 if on_gpu else 1024
    data = np.random.default_rng(0).standard_normal((n, n), dtype=np.float32)
    a = eager.array(data)
    assert_allclose(a @ a, data @ data, atol=0.01)
    seconds = _race({"eager": lambda: a @ a})["eager"]
    verdict(f"matmul, float32 {n} x {n}", f"{2 * n**3 / seconds / 1e9:,.0f} GFLOP/s")


def opencl() -> None:
    if len(eager.devices()) == 1:
        print("  (there is no OpenCL driver, so these rows are left out)")
        return
    with eager.default_device("opencl") as device:
        on_gpu = device.kind == "gpu"
        print(f"  {device}, {device.name}: these are {'GPU' if on_gpu else 'CPU'} figures")
        commands = backend(device_number(device)).queue.commands
        _lrn(commands, on_gpu)
        _streams(commands)
        _small(commands)
        _fused()
        _matmul(on_gpu)
