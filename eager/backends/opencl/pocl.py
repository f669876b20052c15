"""Two faults of PoCL, the CPU driver behind the ``pocl`` extra, that have to be met before its first kernel."""

import ctypes
import os
import shutil
import struct

import pyopencl as cl

from eager._core.device import processor_features

# The last release of the wheel. It was built with LLVM 14, which calls a later processor "generic" and then refuses
# to compile for it. It takes Zen 4 for Zen 3, and then aborts on linking AVX2 code with PoCL's AVX-512 built-ins.
_WHEEL = "PoCL 3.0-rc2"
_TARGETS = {"avx512vl": b"skylake-avx512", "avx2": b"haswell", "avx": b"sandybridge", "sse2": b"x86-64"}
_RECORD_BYTES = 4096


def is_wheel(device: cl.Device) -> bool:
    return _WHEEL in device.platform.version


def prepare(device: cl.Device) -> None:
    """Make a device ready to build kernels if it is PoCL's, or raise."""
    if device.platform.name != "Portable Computing Language" or not device.type & cl.device_type.CPU:
        return
    if shutil.which("ld") is None:  # PoCL would abort the process
        raise RuntimeError("PoCL links its kernels with `ld`, which is not on PATH; install binutils")
    _, on_x86, name = device.version.partition("x86_64-unknown-linux-gnu-")
    misnamed = name == "generic" or (name.startswith("znver") and "avx512vl" in processor_features())
    if is_wheel(device) and on_x86 and misnamed:
        _rename_the_processor(device, name.encode())


def _rename_the_processor(device: cl.Device, wrong: bytes) -> None:
    # That release has no setting for it. Its record of the device holds the target triple and then the name, and
    # reading through /proc makes it safe to follow words that turn out to be no pointers.
    features = processor_features()
    target = next(name for feature, name in _TARGETS.items() if feature in features)
    with open("/proc/self/mem", "rb", buffering=0) as memory:

        def points_to(address: int, text: bytes) -> bool:
            try:
                return os.pread(memory.fileno(), len(text) + 1, address) == text + b"\0"
            except (OSError, OverflowError):
                return False

        record = os.pread(memory.fileno(), _RECORD_BYTES, device.int_ptr)
        words = struct.unpack_from(f"{len(record) // 8}Q", record)
        for i in range(1, len(words)):
            if points_to(words[i - 1], b"x86_64-unknown-linux-gnu") and points_to(words[i], wrong):
                ctypes.c_char_p.from_address(device.int_ptr + 8 * i).value = target  # which _TARGETS keeps alive
                return
