"""How a generated kernel finds its operands' elements: its parameters, and the code that turns a count into offsets.

The text depends only on how many axes remain once those that continue each other are merged. Lengths and strides
are arguments, so a program serves every shape.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from string import Template
from typing import Any, NamedTuple

import numpy as np

from eager._core.dtypes import is_half
from eager._core.host import borrow
from eager._core.memory import resident
from eager._core.value import Value
from eager.backends.opencl.driver import Argument, Driver, source
from eager.backends.opencl.library import DType, Library, c_type, stored_type

Call = Callable[..., None]

_NARROW = 1 << 30  # below this, counts and offsets fit 32 bits, which a GPU divides several times faster


class Layout(NamedTuple):
    """A value without its data."""

    dtype: DType
    shape: tuple[int, ...]
    steps: tuple[int, ...]
    on_device: bool = True

    def steps_over(self, ndim: int) -> tuple[int, ...]:
        """Its strides when it is broadcast to so many axes."""
        own = [0 if length == 1 else step for length, step in zip(self.shape, self.steps, strict=True)]
        return (*[0] * (ndim - len(own)), *own)


def layout_of(value: Value) -> Layout:
    return Layout(value.dtype, value.shape, value.steps, value.device != 0)


def c_order(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))


class Axis(NamedTuple):
    length: int
    steps: tuple[int, ...]  # of each operand


def axes_of(shape: Sequence[int], steps: Sequence[Sequence[int]]) -> list[Axis]:
    return [Axis(length, tuple(each[i] for each in steps)) for i, length in enumerate(shape)]


def merged(axes: Sequence[Axis], lead: int | None = None) -> list[Axis]:
    """The fewest axes that visit the same elements: in the same order, or in the memory order of operand ``lead``."""
    result: list[Axis] = []
    for axis in axes if lead is None else sorted(axes, key=lambda axis: -abs(axis.steps[lead]) or -math.inf):
        if result and result[-1].steps == tuple(step * axis.length for step in axis.steps):
            result[-1] = Axis(result[-1].length * axis.length, axis.steps)
        elif axis.length != 1:
            result.append(axis)
    return result


def size_of(axes: Sequence[Axis]) -> int:
    return math.prod(axis.length for axis in axes)


class Geometry:
    """The parameters of one generated kernel, whose operands lie along ``axes``. It locates the first, by ``names``."""

    def __init__(self, driver: Driver, names: Sequence[str], axes: Sequence[Axis]) -> None:
        self.driver, self.names = driver, names
        spans = [[axis.length * abs(step) for step in axis.steps] for axis in axes]
        reaches = [math.prod(max(axis.length, 1) for axis in axes), *map(sum, zip(*spans, strict=True))]
        self.wide = driver.on_cpu or max(reaches) >= _NARROW
        self._parameters: list[str] = []
        self._arguments: list[Argument] = []
        self._start: list[str] = []
        self._numbers: dict[str, tuple[str, int]] = {}

    def array(self, name: str, position: int, dtype: DType, spelling: str = "") -> None:
        self._parameters.append(f"ARRAY({spelling or stored_type(dtype)}, {name})")
        self._arguments.append((position, dtype, None))
        self._start.append(f"SEEK({name});")

    def element(self, name: str, argument: Argument, dtype: DType) -> None:
        """A constant, or an element on the CPU."""
        self._arguments.append(argument)
        if is_half(dtype):
            self._parameters.append(f"const ushort {name}_bits")
            self._start.append(f"const float {name} = from_{dtype.name}_bits({name}_bits);")
        else:
            self._parameters.append(f"const {c_type(dtype)} {name}")

    def counts(self, **numbers: int) -> None:
        self._numbers.update({name: ("Index", number) for name, number in numbers.items()})

    def offset(self, name: str, number: int) -> str:
        self._numbers[name] = ("Offset", number)
        return name

    def locate(
        self, index: str, axes: Sequence[Axis], ranks: Sequence[int], prefix: str = "at_", base: str = ""
    ) -> str:
        """Code that gives each operand's offset for a count over ``axes``, added to ``base`` if there is one.

        The axes are padded to the first of ``ranks`` that holds them, so that few programs are built.
        """
        rank = next((each for each in ranks if each >= len(axes)), len(axes))
        axes = [*[Axis(1, (0,) * len(self.names))] * (rank - len(axes)), *axes]
        lines, rest = [], index
        for k in range(rank - 1, 0, -1):
            length, quotient = f"{prefix}length{k}", f"{prefix}rest{k}"
            self.counts(**{length: max(axes[k].length, 1)})
            lines.append(f"const Index {quotient} = {rest} / {length}, {prefix}{k} = {rest} - {quotient} * {length};")
            rest = quotient
        lines.append(f"const Index {prefix}0 = {rest};")
        for i, name in enumerate(self.names):
            steps = [self.offset(f"{prefix}{name}_step{k}", axes[k].steps[i]) for k in range(rank)]
            terms = [base + name] * bool(base) + [f"(Offset){prefix}{k} * {step}" for k, step in enumerate(steps)]
            lines.append(f"const Offset {prefix}{name} = {' + '.join(terms)};")
        return "\n".join(lines)

    def finish(
        self,
        template: str,
        library: Library,
        parts: Mapping[str, str],
        items: int,
        before: str = "",
        group: int = 0,
        **macros: Any,
    ) -> Call:
        """The kernel from ``opencl/<template>.cl``, to be called on the values whose positions were given."""
        whole = np.int64 if self.wide else np.int32
        parameters, arguments, start = list(self._parameters), list(self._arguments), list(self._start)
        fits = 24 * len(arguments) + whole().itemsize * len(self._numbers) <= self.driver.hardware.max_parameter_size
        if fits:
            parameters += [f"const {kind} {name}" for name, (kind, _) in self._numbers.items()]
            arguments += [whole(number) for _, number in self._numbers.values()]
        else:
            parameters.append("ARRAY(const Offset, table)")
            arguments.append((1 + max(each[0] for each in arguments if isinstance(each, tuple)), np.dtype(whole), None))
            numbers = enumerate(self._numbers.items())
            start += [f"const {kind} {name} = table[table_start + {i}];" for i, (name, (kind, _)) in numbers]
        body = Template(source(template)).substitute(parts, parameters=", ".join(parameters), start="\n".join(start))
        types = "typedef ulong Index; typedef long Offset;" if self.wide else "typedef uint Index; typedef int Offset;"
        launch = self.driver.launch(
            library.around(f"{types}\n{before}{body}"), template, items, arguments, group, **macros
        )
        if fits:
            return launch
        table, device = borrow(np.array([number for _, number in self._numbers.values()], whole)), self.driver.number
        return lambda *values: launch(*values, resident(table, device))
