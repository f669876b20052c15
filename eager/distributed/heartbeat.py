"""Ending a job whose network has failed. MPI cannot tell a rank that is cut off from one that is busy.

So the ranks form a ring, and a thread in each sends beats to the next. Whichever way a cut divides the ring, each side
has a rank that hears no more. Both sides must notice for themselves, since the launcher may be cut off too.
"""

import math
import os
import threading
import time
from collections.abc import Callable
from typing import NoReturn

from mpi4py import MPI

_SETTING, _DEFAULT_SECONDS = "EAGER_MPI_TIMEOUT", 600.0
_BEATS = 20  # in the time after which silence ends the job
_BEAT, _LAST = 0, 1  # tags


def _patience() -> float:
    text = os.environ.get(_SETTING, "")
    try:
        seconds = float(text or _DEFAULT_SECONDS)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{_SETTING} must be a number of seconds, or 0 to wait for ever, not {text!r}")
    return seconds


def _spans_machines(world: MPI.Intracomm) -> bool:
    machine = world.Split_type(MPI.COMM_TYPE_SHARED)
    size = machine.size
    machine.Free()
    return size < world.size


class Heartbeat:
    """``fail(message)`` ends this process."""

    def __init__(self, world: MPI.Intracomm, fail: Callable[[str], NoReturn]) -> None:
        self._fail, self._stopping = fail, threading.Event()
        self._thread: threading.Thread | None = None
        # A rank that did not beat would be taken for lost, so all do as the least able and the most patient.
        settings = world.allgather(_patience() if MPI.Query_thread() == MPI.THREAD_MULTIPLE else 0)
        self._seconds = max(settings) if all(settings) else 0
        if self._seconds and _spans_machines(world):
            self._channel = world.Dup()
            self._thread = threading.Thread(target=self._run, name="eager heartbeat", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        """Every rank calls it, once it needs no other."""
        self._stopping.set()
        if self._thread is not None:
            self._thread.join()

    def _run(self) -> None:
        before = (self._channel.rank - 1) % self._channel.size
        try:
            self._beat(before, (self._channel.rank + 1) % self._channel.size)
        except MPI.Exception as error:
            self._fail(f"Rank {self._channel.rank} has lost its link to rank {before} or to the next: {error}")

    def _beat(self, before: int, after: int) -> None:
        channel, status, pause = self._channel, MPI.Status(), self._seconds / _BEATS
        sent: list[MPI.Request] = []
        silence, has_sent_last, has_heard_last = 0.0, False, False
        while not (has_sent_last and has_heard_last and not sent):
            if not has_sent_last:
                has_sent_last = self._stopping.wait(pause)
                sent.append(channel.Isend(b"", after, _LAST if has_sent_last else _BEAT))
            else:
                time.sleep(pause := 1e-3)
            # Pauses are counted, and not the clock's time, so that a job may be suspended and resumed.
            silence += pause
            sent = [each for each in sent if not each.Test()]
            # A probe that fails may still have fetched the message for the next one.
            while channel.Iprobe(before, status=status) or channel.Iprobe(before, status=status):
                channel.Recv(bytearray(), before, status.tag)
                silence, has_heard_last = 0.0, status.tag == _LAST
            if silence > self._seconds:
                self._fail(
                    f"Rank {channel.rank} has heard nothing from rank {before} for {self._seconds:g} s: that rank, or "
                    f"the network between them, is down. {_SETTING} sets how long to wait"
                )
