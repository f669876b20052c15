"""Trials that need a process to themselves: ``python endurance.py NAME ARGUMENT...`` raises if one fails."""

import ctypes
import gc
import linecache
import os
import resource
import signal
import sys
import time
import warnings
from contextlib import contextmanager, suppress
from functools import partial, reduce
from pathlib import Path

import numpy as np

import eager
from eager import nn, ops, optim
from eager._core import storage
from eager._core.dispatch import recorder

MB = 2**20


def mapped_and_resident():
    with open("/proc/self/statm") as file:
        return [int(pages) * resource.getpagesize() for pages in file.read().split()[:2]]


# Leaks. Each workload gives a function of the step's number.


def training(wrap):
    net = nn.SequentialCell(nn.Dense(4, 16), nn.ReLU(), nn.Dropout(p=0.1), nn.Dense(16, 2))
    optimizer = optim.Adam(net.trainable_params(), learning_rate=1e-3)
    x = eager.random.standard_normal((64, 4), eager.float32)
    labels = (x[:, 0] > 0).astype(int)

    @wrap
    def step(x, labels):
        loss, grads = eager.value_and_grad(
            lambda: ops.cross_entropy(net(x), labels), None, weights=optimizer.parameters
        )()
        optimizer(grads)
        return loss

    return lambda i: step(x[i % 32 : i % 32 + 32], labels[i % 32 : i % 32 + 32]).item()


def shapes(wrap, device="cpu"):
    f = wrap(eager.grad(lambda x: (eager.tanh(x * 2) + x).sum()))
    return lambda i: f(eager.ones((2 + i % 100, 2 + i // 100), "f4", device=device)).to_device("cpu")


def shapes_on_device(wrap):
    return shapes(wrap, "opencl")


def sharded_shapes(wrap):
    from eager import distributed as dist

    mesh, f = dist.ProcessMesh([0, 1]), wrap(lambda x: (x * x).sum(0))
    return lambda i: f(dist.shard_tensor(np.ones((2 + i % 100, 1 + i // 100)), mesh, [dist.Shard(0)])).numpy()


def contractions(wrap):
    from eager.numpy import einsum

    f = wrap(eager.grad(lambda x: einsum("ij,kj,kl->", x, x, x)))
    return lambda i: f(eager.ones((1 + i % 100, 1 + i // 100)))


def new_functions(wrap):
    """Closures that are made for one call, as a loop in a user's program makes them."""

    def step(i):
        scale = eager.full(1000, 1.0 + i)
        doubled = eager.custom_vjp(lambda x: x * scale).defvjp(lambda x: (x * scale, x), lambda x, g: (g * scale,))
        block = eager.checkpoint(lambda x: eager.sin(doubled(x)))
        wrap(eager.grad(lambda x: block(x).sum()))(scale)
        wrap(lambda x: eager.jvp(eager.vmap(eager.sin), (x,), (scale,)))(scale)

    return step


def failures(wrap):
    def f(x, index):
        eager.tanh(x)[index] @ x

    def step(i):
        for index in ([0, 1], [1000]):
            try:
                wrap(eager.grad(f))(eager.ones(1000), eager.array(index))
            except (ValueError, IndexError):
                continue
            raise AssertionError("it should have failed")

    return step


def mindspore(mode):
    from eager.compat import mindspore as ms

    ms.set_context(mode=mode)
    net = ms.nn.Dense(4, 2)
    step = ms.nn.TrainOneStepCell(
        ms.nn.WithLossCell(net, ms.nn.MSELoss()), ms.nn.Momentum(net.trainable_params(), 0.01, 0.9)
    )
    return lambda i: step(*[ms.Tensor(np.ones((1 + i % 500, n), "f4")) for n in (4, 2)]).asnumpy()


def paddle(static):
    from eager.compat import paddle

    if static:
        paddle.enable_static()
        y, executor = paddle.nn.Linear(4, 2)(paddle.static.data("x", [None, 4])), paddle.static.Executor()
        executor.run(paddle.static.default_startup_program())
        return lambda i: executor.run(feed={"x": np.ones((1 + i % 500, 4), "f4")}, fetch_list=[y])
    layer = paddle.nn.Linear(4, 2)
    optimizer = optim.SGD(layer.parameters(), 0.01)

    def step(i):
        x = paddle.ones([1 + i % 500, 4])
        optimizer(eager.grad(lambda: layer(x).square().mean(), None, weights=layer.parameters())())

    return step


def plain(f):
    return f


WORKLOADS = {
    f"{workload.__name__}, {wrap.__name__}": partial(workload, wrap)
    for workload, wraps in {
        training: (plain, eager.fuse, eager.jit),
        shapes: (eager.fuse, eager.jit),
        shapes_on_device: (eager.fuse, eager.jit),
        sharded_shapes: (plain, eager.jit),
        contractions: (plain,),
        new_functions: (plain, eager.fuse, eager.jit),
        failures: (plain, eager.fuse, eager.jit),
    }.items()
    for wrap in wraps
} | {
    "mindspore, graph": partial(mindspore, 0),
    "mindspore, pynative": partial(mindspore, 1),
    "paddle, dynamic": partial(paddle, False),
    "paddle, static": partial(paddle, True),
}


def growth(name, warm_up, steps):
    """What the steps add after the warm-up: resident bytes, Python's blocks, and bytes in tensors."""

    def measure():
        gc.collect()
        storage.release_cache()
        return np.array([mapped_and_resident()[1], sys.getallocatedblocks(), storage.usage()[0]])

    step = WORKLOADS[name]()
    # Large shapes come first, so that the later ones need no more room.
    numbers = range(warm_up + steps)[::-1]
    for i in numbers[:warm_up]:
        step(i)
    before = measure()
    for i in numbers[warm_up:]:
        step(i)
    return (measure() - before).tolist()


def leaks(*runs):
    leaking = []
    for name, warm_up, steps in (run.split(":") for run in runs):
        resident, blocks, tensors = growth(name, int(warm_up), int(steps))
        print(f"{name}: {steps} steps added {resident:,} resident bytes, {blocks:,} blocks, {tensors:,} in tensors")
        if resident > 2 * MB or blocks > 100 + int(steps) // 10 or tensors > 0:
            leaking.append(name)
    assert not leaking, leaking


# Distinct programs. Each kind runs one that no other number gives, checks that it was compiled, and drops it.


def formula(i):
    """Each digit of the number picks an operation."""
    steps = ["{} + x", "{} - x", "{} * x", "x - {}", "{} + y", "{} - y", "{} * y", "y - {}", "{} / x", "{} / y"]
    return reduce(lambda inner, digit: steps[int(digit)].format(f"({inner})"), f"{i:05}", "x")


def as_machine_code(i):
    from eager.backends.llvm.machine import loaded

    f, before = eval(f"lambda x, y: {formula(i)}"), loaded.cache_info().misses
    x, y = np.full((2, 2**15), [[0.7], [1.9]])
    assert np.allclose(eager.jit(f, fast_math=True)(eager.array(x), eager.array(y)).numpy(), f(x, y))
    assert loaded.cache_info().misses == before + 1


def as_captured_python(i):
    name, names = f"<program {i}>", {}
    text = f"def f(x, y):\n    while y < 5:\n        x, y = {formula(i)} if x > 0 else y, y + 1\n    return x\n"
    linecache.cache[name] = len(text), None, text.splitlines(True), name
    exec(compile(text, name, "exec"), names)
    with warnings.catch_warnings(action="error"):  # as a fallback would warn
        assert np.isclose(eager.jit(names["f"])(eager.array(0.7), eager.array(3.9)).item(), names["f"](0.7, 3.9))
    del linecache.cache[name]


def as_opencl(i):
    from eager._core.device import backend, device_number
    from eager.backends.opencl import driver as drivers

    drivers._MOST_PROGRAMS = 16  # or filling the cache would take minutes
    f, driver = eval(f"lambda x, y: {formula(i)}"), backend(device_number("opencl"))
    x, y, before = *np.full((2, 8), [[0.7], [1.9]], "f4"), driver.builds
    found = eager.jit(f)(eager.array(x, device="opencl"), eager.array(y, device="opencl"))
    assert np.allclose(found.to_device("cpu").numpy(), f(x, y), 1e-3) and driver.builds > before


def malloced():
    """The bytes in use, which is exact where resident memory is not. Only glibc tells."""
    report = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if report is None:
        return 0
    report.restype = type("Report", (ctypes.Structure,), {"_fields_": [("sizes", ctypes.c_size_t * 10)]})
    sizes = report().sizes
    return sizes[4] + sizes[7]  # in mappings of their own, and in the arenas


def holdings():
    gc.collect()
    storage.release_cache()
    cached = [path.stat().st_size for path in Path(os.environ["EAGER_CACHE_DIR"]).glob("machine-code/*")]
    return {
        "resident bytes": mapped_and_resident()[1],
        "bytes from malloc": malloced(),
        "blocks": sys.getallocatedblocks(),
        "mappings": Path("/proc/self/maps").read_text().count("\n"),
        "open files": len(os.listdir("/proc/self/fd")),
        "cached files": len(cached),
        "cached bytes": sum(cached),
    }


def programs(kind, warm_up, count):
    run, warm_up, count, found = globals()[f"as_{kind}"], int(warm_up), int(count), []
    for i in range(1, count + 1):
        run(i)
        if i in (warm_up, count):
            found.append(holdings())
            print(f"{kind}, after {i:,} programs:", ", ".join(f"{n:,} {name}" for name, n in found[-1].items()))
    lost = 2048 * (count - warm_up) * (kind == "machine_code")  # llvmlite keeps 1.5 kB of each compilation
    allowed = {"resident bytes": 4 * MB + lost, "bytes from malloc": MB // 2 + lost, "blocks": 10_000}
    allowed |= {"mappings": 50, "open files": 0}
    grown = [name for name, most in allowed.items() if found[1][name] - found[0][name] > most]
    assert not grown, grown
    assert found[1]["cached files"] <= 2000


# Memory caps


@contextmanager
def room(nbytes):
    """The process may map only this much more."""
    gc.collect()
    storage.release_cache()
    before = resource.getrlimit(resource.RLIMIT_AS)
    mapped, ballast = mapped_and_resident()[0], []
    resource.setrlimit(resource.RLIMIT_AS, (mapped, before[1]))
    with suppress(MemoryError):
        while True:  # use up what malloc has mapped already
            ballast.append(np.empty(MB, "i1"))
    resource.setrlimit(resource.RLIMIT_AS, (mapped + nbytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


@contextmanager
def raises(kind):
    try:
        yield
    except kind:
        return
    raise AssertionError(f"no {kind.__name__}")


def update(p, x):
    p += 1
    p[1:] += eager.cumulative_sum(x, axis=0)[1:] * 0
    return eager.tanh(p * x) + eager.sort(x, axis=0)


def descend(p, x):
    p -= eager.grad(lambda p: eager.tanh(eager.exp(p * x) * p).sum())(p)


def overlapping(p, x):
    p[1:] += p[:-1]


def scatter(p, x):
    p[np.arange(len(p))[::-1]] += x


@eager.jit
def two_writes(p, row):
    p += 1
    row += 1


def through_a_view(p, x):
    two_writes(p, x.copy()[0])  # a root whose memory has a second owner


def capped():
    """Each call meets a cap at every stage in turn. It gives the right result, or raises and changes nothing."""
    start, x = np.random.default_rng(0).random((2, 512, 1024))
    x = eager.array(x)
    with room(MB):  # too little for the stack of the pool's first thread
        assert abs(x.sum().item() / x.size - 0.5) < 0.01

    calls = [
        lambda p, x: (p * x + 1).astype("f4").max(0),
        lambda p, x: eager.concat([p, x]).T.reshape(-1).copy(),
        lambda p, x: p[x > 0.5],
        lambda p, x: eager.argsort(x, axis=0),
        lambda p, x: ops.lrn(x.reshape(8, 64, 32, 32)),
        lambda p, x: eager.fft.fft(x),
        lambda p, x: eager.vmap(eager.grad(lambda row: (row * row).sum()))(x),
        overlapping,
        scatter,
        descend,
        through_a_view,
        *map(eager.jit, [update, descend, overlapping, scatter]),
    ]
    failed = set()
    for call in calls:
        wanted = eager.array(start)
        result = call(wanted, x)
        for megabytes in range(0, 200, 4):
            p = eager.array(start)
            try:
                with room(megabytes * MB):
                    found = call(p, x)
                break
            except MemoryError:
                failed.add(call)
                assert np.array_equal(p.numpy(), start), call
        assert np.array_equal(p.numpy(), wanted.numpy()), call
        assert result is None or np.array_equal(found.numpy(), result.numpy()), call
    assert len(failed) >= len(calls) - 2  # a plan may need no memory

    # A flush that fails is tried again by the next read.
    p, wanted = eager.array(start), eager.array(start)
    with room(MB), raises(MemoryError), eager.fuse():
        found = update(p, x)
    assert recorder() is None
    assert np.array_equal(found.numpy(), update(wanted, x).numpy()) and np.array_equal(p.numpy(), wanted.numpy())

    # What only a failed flush still holds is given back.
    with room(120 * MB):
        held = eager.ones(80 * MB, "i1")
        with raises(MemoryError):
            eager.fuse(lambda x: x + 1)(held)
        del held
        gc.collect()  # from Python 3.12, the caught exception is in a cycle
        assert eager.ones(80 * MB, "i1")[-1] == 1

    def endless(x):
        for _ in iter(int, 1):  # which jit cannot roll
            x = eager.sin(x)

    for grow in (eager.grad(endless), eager.jit(endless)):
        for size in (1, 100):
            with room(16 * MB), raises(MemoryError):
                grow(eager.ones(size))
            assert recorder() is None
            assert eager.grad(lambda x: (x * x).sum())(eager.ones(2)).tolist() == [2, 2]


# Interrupts


def interrupt(call, after=0.05):
    """Ctrl-C must stop the call within a second. Times are processor times, which a busy machine does not stretch."""
    signal.signal(signal.SIGPROF, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_PROF, after)
    start = time.thread_time()
    with raises(KeyboardInterrupt):
        call()
    assert time.thread_time() - start < after + 1
    assert recorder() is None


def chain(x, steps):
    for _ in iter(range(steps)):  # which jit does not roll
        x = eager.sin(x)
    return x


def interrupted():
    def elementwise(p, a):
        p += 1
        return chain(p, 1000).sum()

    def products(p, a):
        p[0] = 5
        for _ in range(600):
            a = a @ a
        return a

    def transforms(p, a):
        p *= 2
        for _ in range(600):
            p = eager.fft.fft(p).real
        return p

    a = eager.eye(700)
    for f in (elementwise, products, transforms):
        for p in (eager.ones(10**6), np.ones(10**6)):
            replayed = eager.jit(f)
            replayed.explain(p, a)
            interrupt(partial(replayed, p, a))
            assert p.min() == p.max() == 1

    # Of several flushes in a region, the one that is stopped is not started again when the region ends.
    interrupt(partial(eager.fuse(chain), eager.ones(10**6), 5000), 0.3)

    @eager.fuse
    def count(p, before_the_flush):
        x = p
        for _ in range(2000):
            x = x + 1
        p[...] = x
        before_the_flush()

    p = eager.zeros(10**6)
    count(p, lambda: None)
    interrupt(partial(count, p, lambda: signal.setitimer(signal.ITIMER_PROF, 0.02)), 0)
    with eager.profile() as retry:
        found = p.numpy()
    assert retry.events and found.min() == found.max() == 4000

    # A quick forward pass with a long backward one, and a graph that takes long to plan.
    _, pull = eager.vjp(lambda x: chain(x, 20_000), eager.ones(()))
    interrupt(lambda: eager.vmap(pull)(eager.ones(10**6)))
    interrupt(lambda: eager.jit(chain)(eager.ones(2), 200_000), 0.3)
    assert pull(eager.ones(()))[0] > 0


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
