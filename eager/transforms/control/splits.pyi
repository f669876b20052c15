from collections.abc import Callable
from typing import Any

from eager._core.tape import Tape
from eager._core.value import Value
from eager.ir.block import Marks, Program

class Split:
    forward: Program
    tracked: Marks
    kept: list[int]
    def backward_for(self, present: tuple[int, ...], summed: tuple[int, ...]) -> tuple[Any, ...]: ...
    def pull(self, saved: list[Value], cotangents: dict[int, Value], totals: dict[int, Value]) -> dict[int, Value]: ...
    def pull_onto(
        self, saved: list[Value], cotangents: dict[int, Value], totals: dict[int, Value]
    ) -> dict[int, Value]: ...

def follow(
    split_of: Callable[[Any, Marks, bool, list[Value]], Split], tape: Tape, program: Program, operands: list[Any]
) -> list[Value]: ...
