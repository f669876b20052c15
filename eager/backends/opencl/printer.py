"""An elementwise routine as OpenCL C."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eager.backends.opencl import library
from eager.backends.opencl.geometry import Geometry, Layout
from eager.backends.opencl.library import DType, Library, c_type

# The name and C expression of its loop, or None for a cast; its dtypes and its registers, each with the result last.
Step = tuple[tuple[str, str] | None, tuple[DType, ...], tuple[int, ...]]


class Listing(NamedTuple):
    """A routine. Its registers are the inputs, then the outputs, then temporaries."""

    inputs: int
    steps: tuple[Step, ...]
    folded: int | None

    def casts_of(self, register: int) -> set[DType | None]:
        """The dtypes to which an input is cast, with None if it is also used as it is."""
        uses = {None if loop else dtypes[-1] for loop, dtypes, registers in self.steps if register in registers[:-1]}
        return uses | {None} if self.folded == register else uses


def array_names(layouts: Sequence[Layout]) -> list[str]:
    return [f"p{i}" for i, layout in enumerate(layouts) if layout.on_device]


class Printer:
    """Gives each operand its parameters, and has the code for one element: to ``declare``, ``load`` and ``compute``.

    An input on the CPU is a single element. It is passed by value, already in each dtype that it is cast to.
    """

    def __init__(self, listing: Listing, layouts: Sequence[Layout], geometry: Geometry) -> None:
        self.library = Library()
        self._layouts, self._geometry = layouts, geometry
        self._registers: dict[int, tuple[str, DType]] = {}
        self._passed: set[str] = set()
        self._declare: list[str] = []
        self._load: list[str] = []
        self._compute: list[str] = []
        for i, layout in enumerate(layouts):
            if layout.on_device:
                self._hold(i, layout.dtype, is_input=i < listing.inputs)
        for step in listing.steps:
            self._print(step)
        for i in range(listing.inputs, len(layouts)):
            value = self.register(i if listing.steps else 0, layouts[i].dtype)
            self._compute.append(library.store(layouts[i].dtype, value, f"p{i}", f"held{i}[k]") + ";")

    def _hold(self, i: int, dtype: DType, *, is_input: bool) -> None:
        self._geometry.array(f"p{i}", i, dtype)
        self._declare.append(f"{c_type(dtype) if is_input else 'Offset'} held{i}[HELD];")
        self._load.append(f"held{i}[k] = {library.load(dtype, f'p{i}', f'at_p{i}') if is_input else f'at_p{i}'};")
        if is_input:
            self._registers[i] = (f"held{i}[k]", dtype)

    def register(self, number: int, dtype: DType) -> str:
        """The expression for a register's value in a dtype."""
        if number in self._registers:
            return library.converted(*self._registers[number], dtype)
        name = f"number{number}_{dtype.name}"
        if name not in self._passed:
            self._passed.add(name)
            self._geometry.element(name, (number, self._layouts[number].dtype, dtype), dtype)
        return name

    def _print(self, step: Step) -> None:
        loop, dtypes, (*sources, target) = step
        result = dtypes[-1]
        if loop is None:
            value = self.register(sources[0], result)
        else:
            operands = list(map(self.register, sources, dtypes))
            if len(sources) == 2 and dtypes[0] != dtypes[1]:  # a comparison of int64 with uint64
                a, b = operands
                operands = [f"{a} < 0 ? -1 : {b} < 0 ? 1 : ((ulong){a} > (ulong){b}) - ((ulong){a} < (ulong){b})", "0"]
                dtypes = (np.dtype(np.int32), np.dtype(np.int32), result)
            value = library.rounded(result, f"{self.library.function(*loop, dtypes)}({', '.join(operands)})")
        name = f"v{len(self._compute)}"
        self._compute.append(f"const {c_type(result)} {name} = {value};")
        self._registers[target] = (name, result)

    def parts(self) -> dict[str, str]:
        return {"declare": "\n".join(self._declare), "load": "\n".join(self._load), "compute": "\n".join(self._compute)}
