"""Mapped loops and branches on the best device, beside kernels that are written by hand, and beside the CPU."""

from typing import Any

import numpy as np

import eager
from benchmarks.harness import race, report, verdict
from benchmarks.mapped_programs import BY_HAND, PROGRAMS, examples_for
from eager._core.device import backend, device_number
from eager.testing import assert_allclose

MOST_LAUNCHES = 4


def _agree(found: Any, expected: Any) -> None:
    """But for the few examples that rounding sends another way."""
    assert_allclose(np.quantile(abs(np.asarray(found) - expected) / (1 + abs(expected)), 0.999), 0, atol=1e-3)


def _program(program: Any, commands: Any, kernel: Any, on_gpu: bool) -> None:
    import pyopencl.array

    data = examples_for(program, 2**22 if on_gpu else 2**17)
    here, there = eager.array(data, device="cpu"), eager.array(data, device="opencl")
    theirs, out = pyopencl.array.to_device(commands, data), pyopencl.array.empty(commands, len(data), np.float32)
    values, slopes = eager.jit(eager.vmap(program)), eager.jit(eager.vmap(eager.grad(program)))
    contestants = {
        "a hand-written kernel": lambda: kernel(commands, (len(data),), None, theirs.data, out.data).wait(),
        "values": lambda: (values(there), eager.synchronize()),
        "gradient": lambda: (slopes(there), eager.synchronize()),
        "values on the CPU": lambda: values(here),
        "gradient on the CPU": lambda: slopes(here),
    }
    times = race(contestants)
    _agree(values(there), out.get())
    for name, f, most in (("values", values, 1.5), ("gradient", slopes, 6)):
        with eager.profile() as run:
            found = f(there)
        _agree(found, f(here).numpy())
        work, own = f"{program.__name__}, {len(data):,} examples: {name}", {**times, "eager": times[name]}
        launches = sum(event.name != "to_device" for event in run.events)
        verdict(work, f"launches: {launches}", f"≤ {MOST_LAUNCHES}", launches <= MOST_LAUNCHES)
        report(work, own, "a hand-written kernel", at_most=most)
        report(work, own, f"{name} on the CPU", faster=30 * on_gpu)


def one_kernel() -> None:
    if len(eager.devices()) == 1:
        print("  (there is no OpenCL driver, so these rows are left out)")
        return
    import pyopencl as cl

    driver = backend(device_number("opencl"))
    kernels = cl.Program(driver.queue.context, BY_HAND).build()
    for program in PROGRAMS:
        _program(program, driver.queue.commands, cl.Kernel(kernels, program.__name__), driver.device.kind == "gpu")
