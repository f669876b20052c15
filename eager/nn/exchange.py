"""Handing a whole set of parameters between a learner and its actors, in threads or in processes."""

from collections.abc import Iterable
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from eager._core.callback import on_arrays
from eager._core.convert import operand
from eager._core.dispatch import Primitive, recorder, unrecorded
from eager._core.functions import join
from eager._core.host import concrete, peek
from eager._core.memory import fresh, retain
from eager._core.tape import brought
from eager._core.tensor import Tensor
from eager._core.value import Value, spec
from eager._core.views import narrow, reshape
from eager.api.copying import entries_of, listed
from eager.nn.cell import Cell
from eager.nn.slots import Slots
from eager.ops.assignment import batch_assign
from eager.transforms.reverse import stop_gradient

__all__ = ["BatchRead", "BatchWrite", "SharedParameters"]

_ALIGNMENT = 64
_MAPPED = "SharedParameters cannot hold a mapped value; publish outside vmap"


def _exchange(dst: Any, src: Any) -> bool:
    """``ops.batch_assign``, which ``enable_grad`` does not record."""
    with unrecorded():
        return batch_assign(dst, src)


class BatchWrite(Cell):
    """Called as ``(dst, src)`` by a learner, it publishes ``src`` in ``dst`` through ``ops.batch_assign``."""

    construct = staticmethod(_exchange)


class BatchRead(Cell):
    """Called as ``(dst, src)`` by an actor, it copies ``src`` into ``dst`` at once through ``ops.batch_assign``."""

    construct = staticmethod(_exchange)


class _Access(Primitive):
    """A use of shared parameters, which ``jit`` must neither drop nor merge. Its operands are on the CPU."""

    def __init__(self, name: str) -> None:
        super().__init__(name, differentiable=False)
        self.checks_data = True

    def axes(self, operands: list[Value], params: Any) -> Any:
        raise ValueError(_MAPPED)


class _Fetch(_Access):
    """Gives one flat value for each dtype."""

    def infer(self, operands: list[Value], params: tuple["SharedParameters", object]) -> tuple[Value, ...]:
        return tuple(spec((size,), dtype) for dtype, (_, size) in params[0]._regions.items())

    def kernel(self, operands: list[Value], params: tuple["SharedParameters", object]) -> tuple[Value, ...]:
        flats = tuple(fresh(each.shape, each.dtype, 0) for each in self.infer(operands, params))
        on_arrays(params[0]._read, *flats)
        return flats


class _Publish(_Access):
    """Takes the same."""

    def infer(self, operands: list[Value], params: tuple["SharedParameters", object]) -> Value:
        if operands[0].ndim != 1:  # vmap passes a lone operand on without asking for its axes
            raise ValueError(_MAPPED)
        return spec((0,), bool)

    def kernel(self, operands: list[Value], params: tuple["SharedParameters", object]) -> Value:
        on_arrays(params[0]._write_flat, *operands)
        return fresh((0,), bool, 0)


_fetch, _publish = _Fetch("batch_read"), _Publish("batch_write")


class SharedParameters:
    """A copy of ``params`` in shared memory, to be the ``dst`` or the ``src`` of a batch copy in several processes.

    Pass it to a ``multiprocessing`` child, forked or spawned. If a process dies while it copies, the others go on
    with the last whole version. ``close()``, or the end of a ``with`` block, frees it if this process made it.

    >>> with eager.nn.SharedParameters([eager.ones(2)]) as shared:
    ...     mine = [eager.zeros(2)]
    ...     eager.nn.BatchRead()(mine, shared), mine
    (True, [Tensor([1., 1.])])
    """

    def __init__(self, params: Iterable[Tensor]) -> None:
        tensors = listed("SharedParameters", "params", params)
        for i, each in enumerate(tensors):
            if not isinstance(each, Tensor):
                raise TypeError(
                    f"SharedParameters: params must be a sequence of tensors, but entry {i} is {type(each).__name__}"
                )
        self._layout = [(name, each.shape, each.dtype) for name, each in entries_of(tensors)]
        sizes: dict[np.dtype[Any], int] = {}
        self._places = []  # of each parameter, among the elements of its dtype
        for each in tensors:
            start = sizes.get(each.dtype, 0)
            sizes[each.dtype] = start + each.size
            self._places.append((start, start + each.size))
        self._regions: dict[np.dtype[Any], tuple[int, int]] = {}  # each dtype's first byte and number of elements
        end = 0
        for dtype, size in sizes.items():
            self._regions[dtype] = (end, size)
            end += -(-size * dtype.itemsize // _ALIGNMENT) * _ALIGNMENT
        self._slots = Slots(end)
        batch_assign(self, stop_gradient(tensors))

    def close(self) -> None:
        """Let go of the memory. Once its maker has, every use of it raises ValueError."""
        self._slots.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._layout)

    def __repr__(self) -> str:
        return f"<SharedParameters of {len(self)} tensors>"

    def _typed(self, slot: NDArray[np.uint8]) -> dict[np.dtype[Any], NDArray[Any]]:
        return {
            dtype: slot[start:][: size * dtype.itemsize].view(dtype) for dtype, (start, size) in self._regions.items()
        }

    def _read(self, *flats: NDArray[Any]) -> None:
        with self._slots.reading() as slot:
            for flat, region in zip(flats, self._typed(slot).values(), strict=True):
                flat[...] = region

    def _write_flat(self, *flats: NDArray[Any]) -> None:
        with self._slots.writing() as slot:
            for flat, region in zip(flats, self._typed(slot).values(), strict=True):
                region[...] = flat

    def _entries(self) -> list[tuple[str | None, Value]]:
        return [(name, spec(shape, dtype)) for name, shape, dtype in self._layout]

    def _fetch(self) -> list[Value]:
        found: Any = _fetch(operand(0), params=(self, object())) if self._layout else ()
        flats = dict(zip(self._regions, found, strict=True))
        return [
            retain(reshape(narrow(flats[dtype], 0, *place), shape, None))
            for (_, shape, dtype), place in zip(self._layout, self._places, strict=True)
        ]

    def _publish(self, values: list[Value]) -> None:
        active = recorder()
        if active is not None and active.tracing and values:
            parts = [reshape(brought(value, spec((), value.dtype), None), -1, None) for value in values]
            flats = [join([part for part in parts if part.dtype == dtype], 0, False) for dtype in self._regions]
            _publish(*flats, params=(self, object()))
            return
        arrays = [peek(concrete(value)) for value in values]  # from devices and other ranks, before any lock is held
        with self._slots.writing() as slot:
            regions = self._typed(slot)
            for array, (start, stop) in zip(arrays, self._places, strict=True):
                regions[array.dtype][start:stop].reshape(array.shape)[...] = array
