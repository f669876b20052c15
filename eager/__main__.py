"""``python -m eager``: what this installation runs on."""

import platform
from importlib.metadata import version

import numpy as np

import eager
from eager._core.device import backend, device_number
from eager._core.pool import instruction_set, thread_count


def main() -> None:
    print(
        f"eager {eager.__version__}, NumPy {np.__version__}, pyopencl {version('pyopencl')}, "
        f"Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )
    simd = np.show_config("dicts")["SIMD Extensions"]
    numpys = " ".join(simd["baseline"] + simd.get("found", []))
    print(f"CPU features: {instruction_set()} in eager's loops; {numpys} in NumPy's")
    print(f"Threads: {thread_count()}")
    print("Devices:")
    for device in eager.devices():
        line = f"  {device:<9} {device.name}, {device.kind}, {device.memory / 2**30:.1f} GiB"
        if device != "cpu":
            driver = backend(device_number(device))
            release = " ".join(driver.hardware.platform.version.split())
            line += f", {'with' if driver.has_float64 else 'no'} float64; {release}"
        print(line)
    if len(eager.devices()) == 1:
        print("  There is no OpenCL driver. Install your GPU vendor's, or `pip install 'pyopencl[pocl]'` for the CPU.")


if __name__ == "__main__":
    main()
