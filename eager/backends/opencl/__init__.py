"""The OpenCL back end. Nothing here is imported until a device is asked for."""

import threading
from contextlib import suppress
from importlib import import_module


def _load() -> None:
    with suppress(Exception):  # the modules that use it import it again, and raise
        import_module("pyopencl")


# pyopencl aborts the process if a signal's handler raises while its extension loads, as that of Ctrl-C does. Handlers
# run only on the main thread, which cannot start another once it has ended.
if threading.current_thread() is threading.main_thread() and threading.main_thread().is_alive():
    _loader = threading.Thread(target=_load, name="eager: import pyopencl")
    _loader.start()
    _loader.join()
