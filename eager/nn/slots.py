"""A block of shared memory that processes replace whole, and that survives the death of any of them.

It has two slots, and a header that says which is current. A writer fills the other and then changes that one byte,
so a writer that dies leaves the last whole version. The locks are ``flock``s, which the kernel drops with their
holder: writers take the header's, and whoever uses a slot takes that slot's. Readers share theirs, and new readers
go to the current slot, so they cannot keep a writer from the other.
"""

import fcntl
import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.shared_memory import SharedMemory
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

_FOLDER = "/dev/shm"  # where Linux shows shared memory as files
_ZEROS = 2**20  # bytes written at a time

# A forked child closes its copies of these, or they would keep a lock alive after its holder had been killed.
_descriptors: set[int] = set()
_no_fork = threading.RLock()


def _close_inherited() -> None:
    while _descriptors:
        os.close(_descriptors.pop())
    _no_fork.release()


os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_close_inherited)


def _free(removers: list[Callable[[], None]], owner: int) -> None:
    for remove in removers if os.getpid() == owner else ():
        with suppress(FileNotFoundError):
            remove()


def _new_file(size: int) -> tuple[str, Callable[[], None]]:
    """Its path, and what removes it. macOS cannot lock shared memory, so there it is a temporary file."""
    if not os.path.isdir(_FOLDER):
        descriptor, path = tempfile.mkstemp(prefix="eager-shared-")
        os.close(descriptor)
        return path, partial(os.unlink, path)
    segment = SharedMemory(create=True, size=size)  # multiprocessing removes it if this process is killed
    segment.close()
    return os.path.join(_FOLDER, segment.name), segment.unlink


def _reserve(file: BinaryIO, size: int) -> None:
    """Without this, a full device would be a SIGBUS later."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)
    else:
        file.writelines(bytes(min(_ZEROS, size - done)) for done in range(0, size, _ZEROS))


class Slots:
    def __init__(self, nbytes: int) -> None:
        removers: list[Callable[[], None]] = []
        self._finalizer: Any = weakref.finalize(self, _free, removers, os.getpid())
        self._paths: list[str] = []
        self._maps: list[NDArray[np.uint8]] | None = None
        self._closed = False
        for size in (1, max(nbytes, 1), max(nbytes, 1)):
            path, remove = _new_file(size)
            self._paths.append(path)
            removers.append(remove)
            try:
                with open(path, "r+b") as file:
                    _reserve(file, size)
            except OSError as error:
                self.close()
                folder = os.path.dirname(path)
                raise MemoryError(f"{folder} has no room for twice {nbytes:,} bytes of parameters") from error

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_finalizer": None, "_maps": None}

    def close(self) -> None:
        self._closed, self._maps = True, None
        if self._finalizer is not None:
            self._finalizer()

    @contextmanager
    def _locked(self, segment: int, mode: int) -> Iterator[int]:
        # Opened anew each time, since a lock belongs to the opening, which threads and forked children would share.
        try:
            if self._closed:
                raise FileNotFoundError
            with _no_fork:
                descriptor = os.open(self._paths[segment], os.O_RDWR)
                _descriptors.add(descriptor)
        except FileNotFoundError:
            raise ValueError("these SharedParameters have been closed") from None
        try:
            fcntl.flock(descriptor, mode)
            yield descriptor
        finally:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
            with _no_fork:
                _descriptors.remove(descriptor)
                os.close(descriptor)

    def _mapped(self) -> list[NDArray[np.uint8]]:
        maps = self._maps
        if maps is None:
            with ExitStack() as files:
                opened = [files.enter_context(self._locked(i, fcntl.LOCK_UN)) for i in range(3)]
                maps = self._maps = [np.frombuffer(mmap.mmap(each, 0), np.uint8) for each in opened]
        return maps

    @contextmanager
    def reading(self) -> Iterator[NDArray[np.uint8]]:
        """The bytes of the current version."""
        header, *slots = self._mapped()
        while True:
            slot = int(header[0])
            with self._locked(1 + slot, fcntl.LOCK_SH):
                if header[0] == slot:  # or else a writer has been here since, and may have died
                    yield slots[slot]
                    return

    @contextmanager
    def writing(self) -> Iterator[NDArray[np.uint8]]:
        """Bytes to fill, which become the current version unless the block raises."""
        header, *slots = self._mapped()
        with self._locked(0, fcntl.LOCK_EX):
            slot = 1 - int(header[0])
            with self._locked(1 + slot, fcntl.LOCK_EX):
                yield slots[slot]
                header[0] = slot
