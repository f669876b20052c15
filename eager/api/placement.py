"""Where work runs: listing devices, choosing one and waiting for them, and the number of threads."""

import operator
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import SupportsIndex

from eager._core import device as core
from eager._core import pool
from eager._core.device import Device
from eager._core.dispatch import recorder
from eager.api.threadpools import offer_to_threadpoolctl

__all__ = ["Device", "default_device", "devices", "get_num_threads", "set_num_threads", "synchronize"]


@cache
def _find(name: str) -> int:
    if not re.fullmatch(r"gpu|opencl(:\w+)?", name):
        raise ValueError(f'there is no device {name!r}; name "cpu", "gpu", "opencl" or "opencl:N"')
    from eager.backends.opencl.backend import find

    return find(name)


core.set_finder(_find)
offer_to_threadpoolctl()


def devices() -> list[Device]:
    """The CPU, and then each OpenCL device, best first.

    >>> eager.devices()[0] == "cpu"
    True
    """
    from eager.backends.opencl.backend import backends

    return [core.device_numbered(0), *(each.device for each in backends())]


@contextmanager
def default_device(device: str) -> Iterator[Device]:
    """A ``with`` block in which this thread or task makes new tensors on ``device``, unless a call names another."""
    if device is None:
        raise TypeError('default_device: expected a name such as "cpu" or "opencl", not None')
    number = core.device_number(device)
    with core.defaulting_to(number):
        yield core.device_numbered(number)


def synchronize(device: str | None = None) -> None:
    """Wait until ``device``, or every device, has done all its work, with what ``fuse`` has recorded so far."""
    numbers = range(1, len(core.registered()) + 1) if device is None else [core.device_number(device)]
    if (active := recorder()) is not None:
        if active.tracing:
            raise TypeError("synchronize: jit only records the function, so call it outside")
        active.flush()
    for number in numbers:
        core.wait_for(number)


def get_num_threads() -> int:
    """How many threads a large kernel may use on the CPU.

    Until it is set, it is the least of the CPU affinity, the cgroup's CPU quota, ``OMP_NUM_THREADS`` and 64.
    """
    return pool.thread_count()


def set_num_threads(count: SupportsIndex, /) -> None:
    """Let each large kernel use up to ``count`` threads, in the whole process. No result depends on it.

    Matrix products and factorizations run on the threads of NumPy's BLAS. ``threadpoolctl`` limits both kinds.
    """
    if not hasattr(count, "__index__"):
        raise TypeError(f"set_num_threads: the number of threads must be an integer, not {type(count).__name__}")
    pool.set_thread_count(operator.index(count))
