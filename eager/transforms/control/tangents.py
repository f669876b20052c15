"""Forward mode. The new program is the old one with each followed operand and result followed by its tangent."""

from collections.abc import Iterable
from typing import Any

from eager._core import ref
from eager._core.value import Value
from eager._kernels.assign import zeros_like
from eager.ir.block import Block, Marks, Program, strong
from eager.ir.interpreter import bind, interpret
from eager.ir.programs import Custom, While
from eager.ir.tracing import derive
from eager.transforms.control.per_example import PerExample
from eager.transforms.forward import Forward


def _doubled(items: Iterable[Any], marks: Marks) -> list[Any]:
    return [each for item, marked in zip(items, marks, strict=True) for each in (item,) * (1 + marked)]


def _apart(trace: Forward, values: list[Any], marks: Marks) -> list[Value]:
    found = []
    for each, marked in zip(values, marks, strict=True):
        found.append(each.inner if trace.owns(each) else each)
        if marked:
            found.append(each.extra if trace.owns(each) else zeros_like(each))
    values.clear()
    return found


def _together(trace: Forward, values: list[Value], marks: Marks) -> list[Value]:
    supply = iter(values)
    found = [trace.wrap(next(supply), next(supply)) if marked else next(supply) for marked in marks]
    values.clear()
    return found


def _pushed(block: Block, active: Marks, forced: Marks) -> tuple[Block, Marks]:
    def make() -> tuple[Block, Marks]:
        moving: list[bool] = []

        def push(inputs: list[Value]) -> list[Value]:
            trace = Forward()
            try:
                results = interpret(block, _together(trace, inputs, active))
                moving.extend(trace.owns(each) or must for each, must in zip(results, forced, strict=True))
                return _apart(trace, results, tuple(moving))
            finally:
                ref.finish(trace)

        types = [
            x for kind, marked in zip(block.inputs, active, strict=True) for x in (kind, strong(kind))[: 1 + marked]
        ]
        return derive(types, push), tuple(moving)

    return block.derived(("jvp", active, forced), make)


def _with_tangents(program: Any, active: Marks) -> tuple[Program, Marks, Marks]:
    blocks, active, moving = program.spread(active, _pushed)
    if isinstance(program, While):
        return While(blocks[0], program.carried + sum(moving)), active, moving
    if isinstance(program, PerExample):
        mapped, summed = _doubled(program.mapped, active), _doubled(program.summed, moving)
        return PerExample(blocks[0], program.size, tuple(mapped), tuple(summed)), active, moving
    return program.like(blocks), active, moving


def follow(trace: Forward, program: Program, operands: list[Value]) -> list[Value]:
    if isinstance(program, Custom):
        return program.again(operands)
    given = tuple(map(trace.owns, operands))
    pushed, active, moving = program.derived(("jvp", given), lambda: _with_tangents(program, given))
    return _together(trace, bind(pushed, _apart(trace, operands, active)), moving)
