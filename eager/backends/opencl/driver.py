"""One OpenCL device: its limits, its queue, and the programs built for it."""

import atexit
import ctypes
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyopencl as cl

from eager._core.device import Device, register
from eager.backends.opencl import headers, pocl
from eager.backends.opencl._queue import Launch, Queue, check_process

# A NumPy scalar, or (position in the call, dtype, None for an array or the dtype in which to pass one element).
Argument = np.generic | tuple[int, np.dtype[Any], np.dtype[Any] | None]

_MOST_PROGRAMS = 1024
_CPU_SPARE = 1 << 30

_Made = TypeVar("_Made")


class _GroupTooLarge(Exception):
    """A kernel that was built cannot run in its work-groups, as when it needs many registers."""

    def __init__(self, limit: int) -> None:
        self.limit = limit


@cache
def source(name: str) -> str:
    """The text of ``opencl/<name>.cl``, which a wheel has in this package and a checkout beside ``eager``."""
    # Importing the folder could find another checkout's, through an editable install.
    package = Path(__file__).parent
    installed = package / "kernels" / f"{name}.cl"
    return (installed if installed.exists() else package.parents[2] / "opencl" / installed.name).read_text("utf-8")


def arrays(*dtypes: Any) -> list[Argument]:
    """The arguments for a call that passes arrays of these dtypes, in order."""
    return [(position, np.dtype(dtype), None) for position, dtype in enumerate(dtypes)]


def longs(*numbers: int) -> list[Argument]:
    return list(map(np.int64, numbers))


def kind_of(device: cl.Device) -> str:
    # A simulator claims to be every kind at once.
    return "cpu" if device.type & cl.device_type.CPU else "gpu" if device.type & cl.device_type.GPU else "accelerator"


def _power_of_two_within(number: int) -> int:
    return 1 << number.bit_length() - 1


class Driver:
    """``on_cpu`` picks the kernels' variants for CPU drivers. Both options default to what the device says."""

    def __init__(
        self, device: cl.Device, label: str, *, on_cpu: bool | None = None, has_float64: bool | None = None
    ) -> None:
        self.hardware = device
        self.device = Device(label, device.name.strip(), kind_of(device), device.global_mem_size)
        self.on_cpu = self.device.kind == "cpu" if on_cpu is None else on_cpu
        self.has_float64 = "cl_khr_fp64" in device.extensions if has_float64 is None else has_float64
        largest = min(device.max_work_group_size, device.max_work_item_sizes[0], 16 if self.on_cpu else 256)
        self.group = _power_of_two_within(largest)
        self.builds = 0
        self._queue: Queue | None = None
        self._lock = threading.RLock()
        self._program = lru_cache(_MOST_PROGRAMS)(self._build)
        self.number = register(self)

    @property
    def queue(self) -> Queue:
        return self._queue or self._open()

    def _open(self) -> Queue:
        check_process()
        with self._lock:
            if self._queue is None:
                pocl.prepare(self.hardware)
                memory = self.device.memory
                spare = min(memory // 4, _CPU_SPARE) if self.device.kind == "cpu" else memory // 4
                self._queue = Queue(str(self.device), cl.Context([self.hardware]), memory, spare)
                atexit.register(self._close, os.getpid())
            return self._queue

    def _close(self, opener: int) -> None:
        # A driver's threads must not be compiling while its library is torn down. A forked child has no such threads,
        # and could wait for them for ever if it released anything.
        if os.getpid() == opener:
            self.finish()
        else:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def finish(self) -> None:
        if self._queue is not None:
            self._queue.finish()

    def lacks_float64(self, what: str) -> TypeError:
        return TypeError(
            f"{self.device} ({self.device.name}) has no float64, which {what} needs; use float32 or complex64, as in "
            f"dtype=eager.float32 or x.astype(eager.float32), or compute on the CPU"
        )

    def _compile(self, text: str) -> Any:
        # pyopencl keeps the binary on disk, unless the driver has a cache of its own.
        options = ["-cl-std=CL1.2", "-w"]
        if self.hardware.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        if quicker := headers.self_contained(self.hardware, text):
            with suppress(cl.Error):  # as when a macro pastes a function's name together
                return cl.Program(self.queue.context, quicker).build([*options, headers.TURN_OFF])
        return cl.Program(self.queue.context, text).build(options)

    def _build(self, text: str) -> dict[str, tuple[cl.Kernel, int]]:
        """Each kernel of a program, with the most items that its work-groups may have."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", cl.CompilerWarning)  # some drivers log something for every kernel
            try:
                program = self._compile(text)
            except cl.Error as error:
                raise RuntimeError(f"the OpenCL driver of {self.device} could not build a kernel: {error}") from error
        self.builds += 1
        limit = cl.kernel_work_group_info.WORK_GROUP_SIZE
        return {
            kernel.function_name: (kernel, kernel.get_work_group_info(limit, self.hardware))
            for kernel in program.all_kernels()
        }

    def fitted(self, make: Callable[[int], _Made]) -> _Made:
        """``make(group)`` for the largest work-group that its kernel allows, which is known only once it is built."""
        group = self.group
        while True:
            try:
                return make(group)
            except _GroupTooLarge as refusal:
                group = _power_of_two_within(refusal.limit)

    def launch(
        self, text: str, name: str, items: int, arguments: Sequence[Argument], group: int = 0, **macros: Any
    ) -> Launch:
        """The kernel ``name`` of a source, over at least so many work-items.

        A caller whose arguments depend on the size of a work-group passes the ``group`` that ``fitted`` gives it.
        """
        if not group:
            return self.fitted(lambda group: self.launch(text, name, items, arguments, group, **macros))
        check_process()
        macros.update(GROUP=group, ON_CPU=self.on_cpu)
        header = [f"#define {key} {int(value) if type(value) is bool else value}" for key, value in macros.items()]
        if "double" in text:
            if not self.has_float64:
                raise self.lacks_float64("this operation")
            header.append("#pragma OPENCL EXTENSION cl_khr_fp64 : enable")
        # Fused operations round as separate ones do, unless a kernel says otherwise.
        header += ["#pragma OPENCL FP_CONTRACT OFF", source("common"), text]
        with self._lock:
            kernel, limit = self._program("\n".join(header))[name]
        if group > limit:
            raise _GroupTooLarge(limit)
        return Launch(self.queue, kernel, -(-items // group), group, list(arguments))
