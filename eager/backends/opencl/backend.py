"""What the core calls to run a primitive on a device, and finding the devices."""

import os
import threading

import pyopencl as cl

from eager._core.device import registered
from eager.backends.opencl import (
    boxes,
    examples,
    folds,
    normalization,
    ordering,
    pooling,
    products,
    sampling,
    selection,
    sweeps,
)
from eager.backends.opencl.driver import Driver, kind_of
from eager.ir.block import Block, Marks

_ADVICE = (
    "install your GPU vendor's OpenCL driver, or for one that runs on the CPU, "
    "`pip install 'pyopencl[pocl]'` or your system's pocl-opencl-icd"
)


class Backend(Driver):
    """The core validates, allocates the results and lays the operands out, and then calls one of these."""

    sweep = sweeps.sweep
    fold = folds.fold
    search = folds.search
    matmul = products.matmul
    add_to_boxes = boxes.add_to_boxes
    locate = selection.locate
    move = selection.move
    mark_last = selection.mark_last
    sort = ordering.sort
    scan = ordering.scan
    window = normalization.window
    pool = pooling.pool
    draw = sampling.draw

    def for_each(self, block: Block, size: int, mapped: Marks) -> examples.ForEachKernel:
        return examples.ForEachKernel(self, block, size, mapped)


_found: list[Backend] | None = None
_searching = threading.Lock()
os.register_at_fork(after_in_child=_searching._at_fork_reinit)  # type: ignore[attr-defined]


def _hardware() -> list[cl.Device]:
    devices: list[cl.Device] = []
    try:
        platforms = cl.get_platforms()
    except cl.Error:  # which is how the loader says that there are none
        return []
    for platform in platforms:
        try:
            offered = platform.get_devices()
        except cl.Error:  # a driver without its hardware
            continue
        # A driver that is registered twice lists the same devices twice.
        devices += [each for each in offered if each not in devices and each.available and each.compiler_available]
    return devices


def _merit(device: cl.Device) -> tuple[int, bool]:
    return ["gpu", "accelerator", "cpu"].index(kind_of(device)), bool(device.host_unified_memory)


def backends() -> list[Backend]:
    """The devices, best first: GPUs with memory of their own, other GPUs, accelerators, CPU drivers."""
    global _found
    with _searching:
        if _found is None:
            _found = [Backend(each, f"opencl:{i}") for i, each in enumerate(sorted(_hardware(), key=_merit))]
    return _found


def find(name: str) -> int:
    """The number of the device that a name stands for."""
    found = backends()
    for each in registered():
        if each.device == name:
            return int(each.number)
    if not found:
        raise RuntimeError(f"device {name!r} needs an OpenCL driver, and there is none; {_ADVICE}")
    if name == "opencl" or (name == "gpu" and found[0].device.kind == "gpu"):
        return found[0].number
    listed = ", ".join(f"{each.device} ({each.device.name})" for each in found)
    if name == "gpu":
        raise RuntimeError(
            f'no OpenCL driver offers a GPU; install your GPU vendor\'s, or name "opencl" to use one of {listed}'
        )
    raise ValueError(f"there is no device {name!r}; choose from cpu, {listed}")
