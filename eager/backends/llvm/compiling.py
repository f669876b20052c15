"""A Native as one task of a plan, and what ``explain`` says of it."""

import struct
from typing import Any

from eager._core.caching import cached_property
from eager._core.native import launch_code
from eager._core.value import Value, spec
from eager._kernels.fused import blank
from eager.backends.llvm import machine
from eager.backends.llvm.printer import printed
from eager.codegen.arrays import Stored
from eager.codegen.building import Builder
from eager.codegen.choosing import Native
from eager.codegen.lowering import lower
from eager.codegen.nests import Apply, Buffer, For, If, Run, Store, bodies, everything, work_of
from eager.codegen.scalars import ZERO
from eager.codegen.scheduling import MOMENT, add_polls, may_fail, obstacle_to_lanes

Strides = tuple[tuple[int, ...], ...]


class CompiledNest:
    """A Native, lowered for operands and results with these strides. ``in_place`` pairs a result with its operand."""

    def __init__(self, native: Native, strides: Strides, in_place: tuple[tuple[int, int], ...]) -> None:
        block, self.builder = native.block, Builder(native.fast_math)
        self.fresh = [k for k in range(len(block.types)) if k not in dict(in_place)]
        kinds = [*block.inputs, *(block.types[k] for k in self.fresh)]
        arrays = [
            Stored(x.shape, x.dtype, Buffer(0, operand=k), ZERO, tuple(step * x.dtype.itemsize for step in steps))
            for k, (x, steps) in enumerate(zip(kinds, strides, strict=True))
        ]
        homes = {k: arrays[position] for k, position in in_place} | dict(
            zip(self.fresh, arrays[len(block.inputs) :], strict=True)
        )
        lower(self.builder, block, list(arrays[: len(block.inputs)]), homes)
        self.body, self.count = self.builder.body, len(arrays)
        self.work = work_of(self.body)
        if self.work > MOMENT:
            add_polls(self.body)
        self.may_fail = may_fail(self.body)

    @cached_property
    def _task(self) -> tuple[machine.Code, int]:
        text, nbytes = printed(self.body, self.count, self.builder.fast_math, machine.has_masks())
        return machine.loaded(text), nbytes

    def launch(self, operands: list[Value]) -> Any:
        """It gives what the plan must keep alive."""
        (code, nbytes), words = self._task, self.builder.words
        scratch = [blank(spec((nbytes,), "uint8"), [])] if nbytes else []
        launch_code(code.address, struct.pack(f"{len(words)}Q", *words), operands + scratch, min(self.work, MOMENT))
        return code, self.builder.kept

    def listing(self) -> list[str]:
        return _listed(self.body, "")


def _listed(body: list[Any], indent: str) -> list[str]:
    rows, kernels = [], 0
    for each in body:
        kernels += type(each) is Run
        if type(each) is not For:
            if not (type(each) is If and each.fails):
                rows += [row for inner in bodies(each) for row in _listed(inner, indent)]
            continue
        shared = ", in parallel" * each.parallel
        count = "a number of" if each.title == "while" else f"{'up to ' * bool(each.stop.terms)}{each.trips:,}"
        if each.title:
            count = "a number of" if each.trips >= 2**60 else count
            what = f"{count} examples" if each.title == "examples" else f"{count} trips"
            if each.title == "examples":
                shared += (
                    f", {each.abreast} to a vector" if each.abreast else f", one by one since {obstacle_to_lanes(each)}"
                )
            rows += [f"{indent}a loop of {what}, compiled{shared}", *_listed(each.body, indent + "  ")]
            continue
        inside = list(everything([each]))
        loops = [x for x in inside if type(x) is For]
        if any(type(x) is Store for x in inside) and work_of([each]) > 64:
            vectors = (
                "vectorised"
                if any(x.width > 1 for x in loops)
                else "not vectorised, being short, scattered or in order"
            )
            calls = len({x.word for x in inside if type(x) is Apply})
            calling = f", calling {calls} of NumPy's loops" * bool(calls)
            rows.append(f"{indent}a fused pass over {count} rows or elements, {vectors}{shared}{calling}")
    return rows + [f"{indent}{kernels} of the usual kernels"] * bool(kernels)
