"""Running a Block for each example of a batch, as one kernel."""

from string import Template
from time import perf_counter
from typing import NamedTuple

import numpy as np

from eager._core.dispatch import is_profiled, report
from eager._core.host import borrow, peek
from eager._core.memory import fresh, resident
from eager._core.value import Value
from eager.backends.opencl.driver import Driver, arrays, longs, source
from eager.backends.opencl.library import c_type
from eager.backends.opencl.nests import NestPrinter
from eager.codegen import choosing
from eager.codegen.arrays import Stored, c_strides
from eager.codegen.building import Builder
from eager.codegen.lowering import lower_examples
from eager.codegen.nests import Buffer, For, If, Run, Unfit, bodies, everything, work_of
from eager.codegen.scalars import ZERO, part_of
from eager.codegen.scheduling import add_polls
from eager.ir.block import Block, Marks

_MOST_ARRAYS = 56  # OpenCL promises 1,024 bytes of arguments
_MOST_LAYOUTS = 16
_BETWEEN_PAUSES = 2**16  # operations, at most
_FIRST_STACKS = 1024  # words for each work-item
_MOST_WORDS = 2**26  # for all work-items together, unless one alone needs more


class _Pace(NamedTuple):
    """For each compute unit. The work, in operations, takes a launch some tenths of a second."""

    items: int
    work: int
    work_of_an_item: int


_ON_A_CPU, _ON_A_GPU = _Pace(2**8, 2**30, 2**26), _Pace(2**13, 2**33, 2**23)


class _Printed(NamedTuple):
    text: str
    table: Value
    words: int  # for each work-item, before its stacks
    pushes: bool
    work: float  # the most that an example takes, or infinity if the host must look at the outcome anyway


def _always_runs_a_kernel(body: list[object]) -> bool:
    inner = [each for statement in body if type(statement) is not If for each in bodies(statement)]
    return any(type(each) is Run for each in body) or any(map(_always_runs_a_kernel, inner))


class ForEachKernel:
    """The Block is on the CPU. If it cannot be one kernel, this raises Unfit."""

    def __init__(self, driver: Driver, block: Block, size: int, mapped: Marks) -> None:
        self.driver, self.block, self.size, self.mapped = driver, block, size, mapped
        shapes = [(size,) * marked + x.shape for x, marked in zip(block.inputs, mapped, strict=True)]
        self.shapes = shapes + [(size, *x.shape) for x in block.types]
        self.dtypes = [x.dtype for x in (*block.inputs, *block.types)]
        self.stacks = _FIRST_STACKS
        self.numbers_apart = choosing.jit.fast_math is None  # outside jit, each call may have other constants
        self.printed: dict[tuple[tuple[int, ...], ...], _Printed] = {}
        if len(self.dtypes) > _MOST_ARRAYS:
            raise Unfit(f"it has more than {_MOST_ARRAYS} arrays")
        self._printed_for(tuple(map(c_strides, self.shapes, self.dtypes)))

    def _printed_for(self, strides: tuple[tuple[int, ...], ...]) -> _Printed:
        pairs = zip(strides, self.shapes, strict=True)
        strides = tuple(tuple(step * (n > 1) for step, n in zip(*pair, strict=True)) for pair in pairs)
        if (found := self.printed.get(strides)) is None:
            if len(self.printed) >= _MOST_LAYOUTS:
                self.printed.clear()
            found = self.printed[strides] = self._print(strides)
        return found

    def _lowered(self, strides: tuple[tuple[int, ...], ...]) -> For:
        builder, count = Builder(), len(self.mapped)
        triples = enumerate(zip(self.shapes, self.dtypes, strides, strict=True))
        given = [Stored(shape, dtype, Buffer(0, operand=k), ZERO, steps) for k, (shape, dtype, steps) in triples]
        with builder.on_one_thread():
            lower_examples(builder, self.block, self.size, self.mapped, given[:count], dict(enumerate(given[count:])))
        (loop,) = builder.body
        runs = [each for each in everything(loop.body) if type(each) is Run]
        if _always_runs_a_kernel(loop.body) or not all(each.fallible for each in runs):
            raise Unfit("it has an operation that only a kernel of its own can do")
        return loop  # type: ignore[no-any-return]

    def _print(self, strides: tuple[tuple[int, ...], ...]) -> _Printed:
        loop = self._lowered(strides)
        work = work_of(loop.body) + 1
        loop.polls = add_polls(loop.body, _BETWEEN_PAUSES) + 1
        try:
            printer = NestPrinter(loop, self.numbers_apart)
        except TypeError as error:  # a function that no device has
            raise Unfit(str(error)) from error
        kinds = [c_type(part_of(each)) for each in self.dtypes]
        parts = printer.finish() | {
            "parameters": "".join(f"global {kind} *restrict p{k}, long start{k}, " for k, kind in enumerate(kinds)),
            "start": "\n".join(
                f"global {kind} *const a{k} = p{k} + start{k} * {dtype.itemsize // part_of(dtype).itemsize};"
                for k, (kind, dtype) in enumerate(zip(kinds, self.dtypes, strict=True))
            ),
            "arena": str(printer.arena),
        }
        text = printer.library.around(Template(source("examples")).substitute(parts))
        if "double" in text and not self.driver.has_float64:
            raise Unfit(f"{self.driver.device} has no float64, in which it keeps Python's floats, sums and stacks")
        table = resident(borrow(np.frombuffer(bytes(printer.table) or bytes(1), np.uint8)), self.driver.number)
        words, is_watched = 2 + int(parts["saved"]) + printer.arena, printer.gives_up or printer.pushes
        return _Printed(text, table, words, printer.pushes, np.inf if is_watched else work)

    def __call__(self, operands: list[Value]) -> list[Value] | None:
        """A batch for each result, or None if an example has come to something that only the usual kernels can do."""
        count, device = len(operands), self.driver.number
        results = [fresh(*each, device) for each in zip(self.shapes[count:], self.dtypes[count:], strict=True)]
        values = operands + results
        printed = self._printed_for(tuple(tuple(step * x.dtype.itemsize for step in x.steps) for x in values))
        stacks = self.stacks
        while True:
            gave_up, out_of_room = self._to_the_end(printed, values, stacks)
            if gave_up:
                return None
            if not out_of_room:
                self.stacks = stacks  # only now, or a runaway example would leave later calls without memory
                return results
            stacks *= 4

    def _to_the_end(self, printed: _Printed, values: list[Value], stacks: int) -> tuple[bool, bool]:
        driver = self.driver
        pace, units = _ON_A_CPU if driver.device.kind == "cpu" else _ON_A_GPU, driver.hardware.max_compute_units
        words = printed.words + stacks * printed.pushes
        items = running = min(self.size, pace.items * units, max(_MOST_WORDS // words, 1))
        memory, resumes = fresh((items * words,), np.uint64, driver.number), False
        kinds = arrays(*self.dtypes, np.uint8, np.uint64, np.int32)
        while True:
            fuel = min(pace.work * units // running, pace.work_of_an_item)
            numbers = longs(self.size, items, words, fuel, resumes)
            launch = driver.launch(printed.text, "examples", items, [*kinds, *numbers])
            status, start = resident(borrow(np.zeros(3, np.int32)), driver.number), perf_counter()
            launch(*values, printed.table, memory, status)
            if printed.work * -(-self.size // items) < fuel and not is_profiled():
                return False, False
            running, gave_up, out_of_room = peek(resident(status, 0)).tolist()
            report("one kernel", driver.number, perf_counter() - start)
            if gave_up or out_of_room or not running:
                return bool(gave_up), bool(out_of_room)
            resumes = True
