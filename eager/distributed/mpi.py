"""The collectives over MPI, for a process that plays one rank. Pieces on a device pass through host memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from eager._core.callback import on_arrays
from eager._core.memory import fresh, packed, resident, retain, write_into
from eager._core.value import Value
from eager._core.views import narrow, reshape
from eager.distributed.collectives import REDUCTIONS, Cut, Message, Ranks, ranges
from eager.distributed.watchdog import Watchdog
from eager.random import agree_on_seed

_NATIVE = {"sum": MPI.SUM, "avg": MPI.SUM, "prod": MPI.PROD}
_LONGEST = 1 << 30  # elements in one call or one run of a datatype, since MPI 3 counts in 32 bits


def _resized(shape: tuple[int, ...], axis: int, length: int) -> list[int]:
    return [length if i == axis % len(shape) else each for i, each in enumerate(shape)]


def _on_host(piece: Value) -> Value:
    return packed(resident(piece, 0), piece.dtype)


def _describe(value: Value) -> str:
    return f"{value.dtype}{list(value.shape)}"


def _runs(value: Value) -> list[NDArray[Any]]:
    """The memory of a C-ordered value, in runs of bytes that MPI can count. The caller must keep the value."""
    found: list[NDArray[Any]] = []
    on_arrays(lambda array: found.append(array.reshape(-1).view(np.uint8)), value)
    return [found[0][start : start + _LONGEST] for start in range(0, found[0].size, _LONGEST)]


class _Parts:
    """Ranges along one axis of a C-ordered value, as runs in one buffer, leaving out number ``skip``.

    The buffer is the value's own if they are runs there. Otherwise copying them is faster than MPI's strided types.
    """

    def __init__(self, value: Value, axis: int, parts: list[tuple[int, int]], skip: int = -1) -> None:
        self.views = [narrow(value, axis, *part) for part in parts]
        self.sizes = [0 if i == skip else view.size for i, view in enumerate(self.views)]
        self.direct = math.prod(value.shape[:axis]) == 1 or set(parts) == {(0, value.shape[axis])}
        if self.direct:
            self.buffer, self.starts = value, [start * math.prod(value.shape[axis:][1:]) for start, _ in parts]
        else:
            self.buffer, self.starts = fresh((sum(self.sizes),), value.dtype, 0), [run[0] for run in ranges(self.sizes)]

    def _staged(self) -> Iterator[tuple[Value, Value]]:
        for view, start, size in zip(self.views, self.starts, self.sizes, strict=True):
            if size and not self.direct:
                yield view, reshape(narrow(self.buffer, 0, start, start + size), view.shape, None)

    def pack(self) -> Value:
        for view, run in self._staged():
            write_into(run, view)
        return self.buffer

    def unpack(self) -> None:
        for view, run in self._staged():
            write_into(view, run)

    @contextmanager
    def message(self, array: NDArray[Any]) -> Iterator[list[Any]]:
        """For ``Alltoallw``. Each run is one element of a datatype, so that no count overflows."""
        block, types = MPI.BYTE.Create_contiguous(_LONGEST), []
        try:
            for start, size in zip(self.starts, self.sizes, strict=True):
                blocks, rest = divmod(size * array.itemsize, _LONGEST)
                places = [start * array.itemsize, start * array.itemsize + blocks * _LONGEST]
                types.append(MPI.Datatype.Create_struct([blocks, rest], places, [block, MPI.BYTE]).Commit())
            yield [array, [int(size > 0) for size in self.sizes], [0] * len(types), types]
        finally:
            for each in (block, *types):
                each.Free()


@cache
def _own_operation(kind: str) -> MPI.Op:
    """NumPy's reduction, for whichever dtype the datatype is named after: mpi4py has room for only 32 operations."""

    def combine(first: Any, second: Any, datatype: MPI.Datatype) -> None:
        with np.errstate(all="ignore"):
            total = np.frombuffer(second, datatype.name)
            REDUCTIONS[kind].ufunc(np.frombuffer(first, total.dtype), total, out=total)

    return MPI.Op.Create(combine, commute=True)


@cache
def _operation(kind: str, dtype: np.dtype[Any]) -> tuple[MPI.Op, MPI.Datatype]:
    # MPI has no float16, its maximum may lose a NaN, and Open MPI's sums of 8 and 16 bits saturate where ours wrap.
    if kind in _NATIVE and dtype.itemsize >= 4:
        return _NATIVE[kind], MPI.Datatype.fromcode(dtype.char)
    datatype = MPI.BYTE.Create_contiguous(dtype.itemsize).Commit()
    datatype.name = dtype.name
    return _own_operation(kind), datatype


class OverMpi:
    is_job = True

    def __init__(self) -> None:
        self._world = MPI.COMM_WORLD.Dup()
        self.rank, self.size = self._world.rank, self._world.size
        self._everyone = tuple(range(self.size))
        self._watchdog = Watchdog(self._world)
        self._groups: dict[Ranks, MPI.Intracomm] = {self._everyone: self._world}
        agree_on_seed(lambda proposal: self.exchange(proposal)[0])

    def _meet(self, ranks: Ranks, purpose: str) -> MPI.Intracomm:
        self._watchdog.meet(ranks, purpose)
        if ranks not in self._groups:
            self._groups[ranks] = self._world.Create_group(self._world.group.Incl(ranks))
        return self._groups[ranks]

    def all_gather(self, ranks: Ranks, pieces: list[Value], old: Cut) -> list[Value]:
        piece, (axis, lengths) = _on_host(pieces[0]), old
        whole = fresh(_resized(piece.shape, axis, sum(lengths)), piece.dtype, 0)
        group = self._meet(ranks, f"all_gather of {_describe(whole)} along axis {axis}")
        if len(set(lengths)) == 1 and piece.size < _LONGEST // 16 and math.prod(piece.shape[:axis]) == 1:
            on_arrays(lambda mine, out: group.Allgather([mine, MPI.BYTE], [out, MPI.BYTE]), piece, whole)
        else:
            self._deal(group, piece, axis, [(0, piece.shape[axis])] * len(ranks), whole, old)
        return [resident(whole, pieces[0].device)]

    def all_to_all(self, ranks: Ranks, pieces: list[Value], old: Cut, new: Cut) -> list[Value]:
        piece = _on_host(pieces[0])
        shape = _resized(piece.shape, old[0], sum(old[1]))
        group = self._meet(ranks, f"all_to_all of {piece.dtype}{shape} from axis {old[0]} to {new[0]}")
        mine = fresh(_resized(tuple(shape), new[0], new[1][group.rank]), piece.dtype, 0)
        self._deal(group, piece, new[0], ranges(new[1]), mine, old)
        return [resident(mine, pieces[0].device)]

    def _deal(
        self, group: MPI.Intracomm, piece: Value, axis: int, parts: list[tuple[int, int]], result: Value, old: Cut
    ) -> None:
        """Send each rank its part of a piece, and join what arrives along the old axis."""
        me = group.rank
        outgoing, incoming = _Parts(piece, axis, parts, me), _Parts(result, old[0], ranges(old[1]), me)

        def send(source: NDArray[Any], target: NDArray[Any]) -> None:
            with outgoing.message(source) as sent, incoming.message(target) as received:
                group.Alltoallw(sent, received)

        on_arrays(send, outgoing.pack(), incoming.buffer)
        incoming.unpack()
        write_into(incoming.views[me], outgoing.views[me])

    def all_reduce(self, ranks: Ranks, pieces: list[Value], kind: str) -> list[Value]:
        piece = _on_host(pieces[0])
        total, (operation, datatype) = fresh(piece.shape, piece.dtype, 0), _operation(kind, piece.dtype)
        group = self._meet(ranks, f"all_reduce of {_describe(piece)} by {kind}")

        def reduce(mine: NDArray[Any], out: NDArray[Any]) -> None:
            for start in range(0, mine.size, _LONGEST):
                source, target = (each.reshape(-1)[start : start + _LONGEST] for each in (mine, out))
                group.Allreduce([source, datatype], [target, datatype], operation)

        on_arrays(reduce, piece, total)
        return [resident(total, pieces[0].device)]

    def reduce_scatter(self, ranks: Ranks, pieces: list[Value], kind: str, new: Cut) -> list[Value]:
        axis, lengths = new
        if pieces[0].size > _LONGEST:
            total = self.all_reduce(ranks, pieces, kind)[0]
            part = narrow(total, axis, *ranges(lengths)[ranks.index(self.rank)])
            return [retain(part)]
        group = self._meet(ranks, f"reduce_scatter of {_describe(pieces[0])} by {kind} along axis {axis}")
        parts = _Parts(_on_host(pieces[0]), axis, ranges(lengths))
        mine = fresh(parts.views[group.rank].shape, pieces[0].dtype, 0)
        operation, datatype = _operation(kind, mine.dtype)

        def reduce(source: NDArray[Any], target: NDArray[Any]) -> None:
            group.Reduce_scatter([source, datatype], [target, datatype], parts.sizes, operation)

        on_arrays(reduce, parts.pack(), mine)
        return [resident(mine, pieces[0].device)]

    def broadcast(self, root: int, value: Value | None, model: Value) -> Value:
        shared = _on_host(value) if value is not None and root == self.rank else fresh(model.shape, model.dtype, 0)
        group = self._meet(self._everyone, f"broadcast of {_describe(model)} from rank {root}")
        for run in _runs(shared):
            group.Bcast(run, root)
        return value if value is not None and root == self.rank else resident(shared, model.device)

    def deliver(self, sent: list[Message], awaited: list[Message], purpose: str) -> list[Value]:
        outgoing = {each.receiver: _on_host(each.value) for each in sent}
        incoming = {each.sender: fresh(each.value.shape, each.value.dtype, 0) for each in awaited}
        # Every rank takes its partners in rising order, so no circle of ranks can wait for each other.
        for other in sorted({*outgoing, *incoming}):
            self._watchdog.meet(sorted((self.rank, other)), purpose)
        requests = [self._world.Irecv(run, other) for other, x in incoming.items() for run in _runs(x)]
        requests += [self._world.Isend(run, other) for other, x in outgoing.items() for run in _runs(x)]
        MPI.Request.Waitall(requests)
        return [resident(incoming[each.sender], each.value.device) for each in awaited]

    def exchange(self, item: Any, purpose: str = "an exchange of descriptions") -> list[Any]:
        return self._meet(self._everyone, purpose).allgather(item)
