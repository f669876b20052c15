"""The OpenCL device under test, and the same hardware posing as others. With no driver, importing this fails."""

from typing import NamedTuple

from eager._core.device import backend, device_number
from eager.backends.opencl.backend import Backend

_best = backend(device_number("opencl"))

DEVICE = _best.device
# It runs the other variant of each kernel: a GPU's on a CPU driver, and the reverse.
OTHER_VARIANT = Backend(_best.hardware, "opencl:other", on_cpu=not _best.on_cpu).device
WITHOUT_FLOAT64 = Backend(_best.hardware, "opencl:single", has_float64=False).device


def driver(device=DEVICE):
    return backend(device_number(device))


class Traffic(NamedTuple):
    launches: int
    downloads: int  # each of which waits for the device
    uploaded: int  # bytes


def traffic_of(work):
    """What the queue itself counts, which includes the copies inside a step of a profile."""
    before = driver().queue.traffic
    work()
    return Traffic(*(now - then for now, then in zip(driver().queue.traffic, before, strict=True)))
