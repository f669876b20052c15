"""Ending an MPI job, where it would hang, when a rank fails, leaves early or is out of step.

Before a collective its ranks greet each other with what they are about to do. A rank that exits sends a goodbye
down the same channel, so whoever waits for it gets one or the other.
"""

import atexit
import faulthandler
import os
import pkgutil
import sys
import time
import traceback
from collections.abc import Sequence
from functools import partial, update_wrapper
from types import ModuleType, TracebackType
from typing import Any, NoReturn

from mpi4py import MPI

from eager.distributed.heartbeat import Heartbeat

_GOODBYE = b"goodbye"
_LONGEST = 256  # bytes in a greeting
_EAGER_SECONDS = 2e-3  # of waiting by yielding, before sleeping leaves the core to other ranks
_GRACE_SECONDS = 0.5  # for every rank's last words to reach the launcher


class _Witness:
    """Travels with a SystemExit, and tells the watchdog of it unless the program caught it."""

    def __init__(self, watchdog: "Watchdog", status: Any, stack: list[str]) -> None:
        self.watchdog, self.exit = watchdog, (status, stack)

    def __del__(self) -> None:
        if sys._getframe().f_back is None:
            self.watchdog._exit = self.exit

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # a copy of the exception ends no rank, and a pickle of it needs no MPI


class _Replacement(partial[NoReturn]):
    """Takes the place of the function at ``address``, and pickles as that, so a worker can still be given it."""

    address: str

    def install(self, module: ModuleType, name: str) -> None:
        self.address = f"{module.__name__}:{name}"
        setattr(module, name, update_wrapper(self, getattr(module, name)))

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (self.address,)


def _witnessed(status: Any, witness: _Witness) -> SystemExit:
    error = SystemExit(*[status] * (status is not None))
    error.__dict__["_witness"] = witness
    return error


class Watchdog:
    def __init__(self, world: MPI.Intracomm) -> None:
        self._channel = world.Dup()
        self._rank, self._process = world.rank, os.getpid()
        self._left: set[int] = set()
        self._gone = False
        self._exit: tuple[Any, list[str]] | None = None  # the status and the stack, if they are known
        self._outer_hook, self._outer_quit = sys.excepthook, os._exit
        self._heartbeat = Heartbeat(world, self._on_silence)
        sys.excepthook = self._on_exception
        _Replacement(self._on_exit).install(sys, "exit")
        _Replacement(self._on_quit).install(os, "_exit")
        atexit.register(self._leave)
        # A program that finalises MPI itself leaves too, and the first thing that MPI then does is to drop this.
        MPI.COMM_SELF.Set_attr(MPI.Comm.Create_keyval(delete_fn=lambda *_: self._leave()), True)

    def meet(self, ranks: Sequence[int], purpose: str) -> None:
        """Return once all of ``ranks`` are here for the same purpose."""
        if os.getpid() != self._process:
            raise RuntimeError("a rank's forked child cannot communicate; pass it unsharded tensors")
        greeting, me, distance = purpose.encode()[:_LONGEST], ranks.index(self._rank), 1
        while distance < len(ranks):
            sent = self._channel.Isend(greeting, ranks[(me + distance) % len(ranks)])
            other = ranks[me - distance]
            heard = self._hear(other)
            if heard == _GOODBYE:
                raise RuntimeError(f"rank {other} has exited, and rank {self._rank} needs it for {purpose}")
            if heard != greeting:
                raise RuntimeError(
                    f"rank {self._rank} is at {purpose}, but rank {other} is at {heard.decode()}; every rank must "
                    f"run the same operations on sharded tensors, printing them included"
                )
            sent.Wait()
            distance *= 2

    def _hear(self, other: int) -> bytes:
        if other in self._left:
            return _GOODBYE
        status, start = MPI.Status(), time.monotonic()
        while not self._channel.Iprobe(other, status=status):
            waited = time.monotonic() - start
            if waited < _EAGER_SECONDS:
                os.sched_yield()
            else:
                time.sleep(min(waited / 50, 0.01))
        message = bytearray(status.count)
        self._channel.Recv(message, other)
        if message == _GOODBYE:
            self._left.add(other)
        return bytes(message)

    def _on_exception(self, kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        if os.getpid() != self._process:
            self._outer_hook(kind, error, frames)
            return
        print(f"Rank {self._rank} failed:", file=sys.stderr)
        self._outer_hook(kind, error, frames)
        self._abort()

    def _on_exit(self, status: Any = None, /) -> NoReturn:
        # Python keeps no traceback of a SystemExit, and does not say whether one ended the program.
        raise _witnessed(status, _Witness(self, status, traceback.format_stack(sys._getframe(1))))

    def _on_quit(self, status: int) -> NoReturn:
        # A launcher ends the job when a rank vanishes, but reports that rank's status, which may be 0.
        if os.getpid() == self._process and status == 0 and not MPI.Is_finalized():
            self._exit = (status, traceback.format_stack(sys._getframe(1)))
            self._leave()
            MPI.Finalize()
        self._outer_quit(status)

    def _leave(self) -> None:
        if os.getpid() != self._process or self._gone:
            return
        self._gone = True
        others = [rank for rank in range(self._channel.size) if rank != self._rank]
        sent = [self._channel.Isend(_GOODBYE, other) for other in others]
        status, start = MPI.Status(), time.monotonic()
        while len(self._left) < len(others):
            if not self._channel.Iprobe(status=status):
                # After a failure the others may be waiting in a collective of the program's own.
                if self._exit is not None and self._exit[0] and time.monotonic() - start > 10 * _GRACE_SECONDS:
                    self._abandon("")
                time.sleep(1e-3)
            elif (heard := self._hear(status.source)) != _GOODBYE:
                self._abandon(f" while rank {status.source} waits for it at {heard.decode()}")
        MPI.Request.Waitall(sent)
        self._heartbeat.stop()

    def _on_silence(self, message: str) -> NoReturn:
        print(message, file=sys.stderr, flush=True)
        # Only an abort ends the launcher, but to end this process it needs the network: it may return, or wait for it.
        faulthandler.dump_traceback_later(4 * _GRACE_SECONDS, exit=True, file=2)
        try:
            self._abort()
        finally:
            time.sleep(_GRACE_SECONDS)
            self._outer_quit(1)

    def _abandon(self, circumstance: str) -> NoReturn:
        if self._exit is None:
            print(f"Rank {self._rank} exited{circumstance}", file=sys.stderr)
        else:
            heading = f"Rank {self._rank} exited with status {self._exit[0] or 0}{circumstance}"
            print(f"{heading}. Traceback (most recent call last):\n{''.join(self._exit[1])}", file=sys.stderr)
        self._abort()

    def _abort(self) -> NoReturn:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
        time.sleep(_GRACE_SECONDS)
        MPI.COMM_WORLD.Abort(1)
