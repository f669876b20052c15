"""A block of shared memory that processes replace whole, and that survives the death of any of them.

It has two slots, and a header that says which is current. A writer fills the other and then changes that one byte,
so a writer that dies leaves the last whole version. The locks are ``flock``s, which the kernel drops with their
holder: writers take the header's, and whoever uses a slot takes that slot's. Readers share theirs, and new readers
go to the current slot, so they cannot keep a writer from the other.
"""

import fcntl
import mmap
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.shared_memory import SharedMemory
from typing import Any

import numpy as np
from numpy.typing import NDArray

_FOLDER = "/dev/shm"

# A forked child closes its copies of these, or they would keep a lock alive after its holder had been killed.
_descriptors: set[int] = set()
_no_fork = threading.RLock()


def _close_inherited() -> None:
    while _descriptors:
        os.close(_descriptors.pop())
    _no_fork.release()


os.register_at_fork(before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_close_inherited)


def _free(segments: list[SharedMemory], owner: int) -> None:
    for each in segments if os.getpid() == owner else ():
        with suppress(FileNotFoundError):
            each.unlink()


class Slots:
    def __init__(self, nbytes: int) -> None:
        segments: list[SharedMemory] = []
        self._finalizer: Any = weakref.finalize(self, _free, segments, os.getpid())
        self._maps: list[NDArray[np.uint8]] | None = None
        self._closed = False
        for size in (1, max(nbytes, 1), max(nbytes, 1)):
            # multiprocessing removes these too if this process is killed.
            segments.append(SharedMemory(create=True, size=size))
            segments[-1].close()
            with open(os.path.join(_FOLDER, segments[-1].name), "r+b") as file:
                try:
                    os.posix_fallocate(file.fileno(), 0, size)  # or a full device would be a SIGBUS later
                except OSError as error:
                    self.close()
                    raise MemoryError(f"{_FOLDER} has no room for twice {nbytes:,} bytes of parameters") from error
        self._names = [each.name for each in segments]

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
                descriptor = os.open(os.path.join(_FOLDER, self._names[segment]), os.O_RDWR)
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
