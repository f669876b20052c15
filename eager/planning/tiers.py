"""A plan begins with the usual kernels, and is replaced by one with machine code once it has done enough work.

Both give the same bits, so no one can tell when.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from eager._core.dispatch import swap_recorder
from eager._core.frames import warn
from eager._core.replay import Plan, Plans, Rehearsal
from eager._core.value import Value
from eager._kernels.fused import blank
from eager.codegen.canonical import packed
from eager.codegen.choosing import (
    Native,
    has_loop,
    jit,
    nodes_in,
    obstacle_to,
    with_native_parts,
    with_results_packed,
    within_limits,
)
from eager.codegen.gathering import OneKernel, gathered
from eager.ir.block import Block, Program
from eager.ir.interpreter import apply_node, interpret
from eager.ir.outlining import outlined
from eager.ir.programs import Call, ForEach
from eager.planning.planner import make_plan

# In a plan's units of work, of which the kernels do about five in a nanosecond.
_PATIENCE, _FOR_EACH_NODE = 2**18, 2**10
_PATIENCE_WITH_A_STRANGER = 2**27  # for the first run of a Block that may never run again
_MANY_EXAMPLES, _MANY_UNDER_JIT, _MANY_RUNS = 2**14, 32, 3
_LARGE = 512  # elements


def _is_in_c_order(value: Value) -> bool:
    steps = [abs(step) for step, length in zip(value.steps, value.shape, strict=True) if step and length > 1]
    return value.size <= _LARGE or steps == sorted(steps, reverse=True)


def prepared(block: Block, inputs: list[Value], fast_math: bool = False) -> Block:
    """Outside loops, kernels that follow the order in which the inputs lie are quicker than code that keeps to C's."""
    fuses, active = all(map(_is_in_c_order, inputs)), swap_recorder(None)
    try:
        return block.derived(("native", fuses, fast_math), lambda: with_native_parts(block, fuses, fast_math))
    finally:
        swap_recorder(active)


def obstacle() -> str | None:
    from eager.backends.llvm import machine

    return machine.obstacle()


def compiled_plan(
    block: Block, donated: Sequence[int], written: Sequence[int], expendable: bool, inputs: list[Value]
) -> Plan | None:
    """None if there is no machine code. A program that the kernels can run must not fail for want of it."""
    if obstacle():
        return None
    try:
        return make_plan(within_limits(block), inputs, donated, written, expendable=expendable, kept=(Native,))
    except (RuntimeError, OSError) as error:  # such as where memory may not be made executable
        warn(f"jit: machine code could not be made, so the slower kernels run: {error}")
        return None


def tiered_plan(
    block: Block,
    inputs: list[Value],
    donated: Sequence[int],
    written: Sequence[int] = (),
    *,
    expendable: bool = False,
    fast_math: bool = False,
) -> Plan:
    """As ``make_plan``."""
    block = prepared(block, inputs, fast_math)
    natives = [each for each in block.programs if isinstance(each, Native)]
    block = with_results_packed(block, len(written)) if natives else block
    upgrade = partial(compiled_plan, block, donated, written, expendable)
    if natives and fast_math and (plan := upgrade(inputs)):
        return plan
    plan = make_plan(block, inputs, donated, written, expendable=expendable)
    if natives:
        patience = _PATIENCE + _FOR_EACH_NODE * sum(nodes_in(each.block) for each in natives)
        is_risky = block.fallible or any(map(has_loop, natives))
        copied = sum(inputs[k].size * inputs[k].dtype.itemsize for k in written) * is_risky
        restarts = not (expendable and donated) and not any(each.name == "callback" for each in block.primitives)
        plan.upgrade_after(upgrade, _PATIENCE_WITH_A_STRANGER if expendable else patience, patience, copied, restarts)
    return plan


def evaluator_of(block: Block) -> Callable[[list[Value]], list[Value]]:
    """What runs a Block outside ``jit``: one plan, or else plans for the parts that can have one."""
    block = block if block.communicates else gathered(block)
    if block.plannable:
        return Plans(partial(tiered_plan, block, expendable=True), sorted(set(block.homes.values())))
    if block.shards:
        return partial(interpret, block)
    apart = {i for i, node in enumerate(block.nodes) if isinstance(node[0], Program) and not node[0].plannable}
    return partial(interpret, outlined(block, apart, Call))


class _NoCode(Exception):
    pass


class Examples:
    """Runs a ForEach, which has no plan without machine code. ``interpreted(program, operands)`` uses kernels."""

    def __init__(self, program: ForEach, types: list[Value], fast_math: bool) -> None:
        self.size, self.runs, self.fast_math = program.size, 0, fast_math
        block = Block.of(program, types)
        self.native = None if obstacle_to(block, block.nodes[0]) else Native(block, fast_math)
        if self.native is not None:
            self.block = Block.of(self.native, types)
            self.plans: Plans | None = Plans(self._plan, [])

    def _plan(self, inputs: list[Value], _: list[int]) -> Plan:
        if (plan := compiled_plan(self.block, (), (), False, inputs)) is None:
            raise _NoCode
        return plan

    def run(self, operands: list[Value], interpreted: Callable[[ForEach, list[Value]], list[Value]]) -> list[Value]:
        assert self.native is not None, "it can be compiled"
        self.runs += 1
        many = _MANY_EXAMPLES if jit.fast_math is None else _MANY_UNDER_JIT
        if (self.fast_math or self.size >= many or self.runs >= _MANY_RUNS) and self.plans is not None:
            try:
                return self.plans(operands)
            except _NoCode:
                self.plans = None

        def step(primitive: Any, operands: list[Value], params: Any) -> Any:
            if isinstance(primitive, ForEach):
                return tuple(interpreted(primitive, operands))
            return apply_node(primitive, operands, params)

        return list(map(packed, interpret(self.native.block, operands, step)))


def _listed(block: Block, inputs: list[Value], written: Sequence[int]) -> list[str]:
    found: list[str] = []
    make_plan(within_limits(block), inputs, (), written, kept=(Native,), listed=found)
    return [f"  {each}" for each in found]


def account_of(block: Block, inputs: list[Value] | None, written: Sequence[int], fast_math: bool) -> list[str]:
    """For ``explain``: what machine code does, and why a loop has none. With no ``inputs``, the Block has no plan."""
    block = prepared(block, inputs or [], fast_math)
    block = gathered(block)
    loops = [x for x in block.nodes if isinstance(x[0], Program) and not isinstance(x[0], (Native, OneKernel))]
    rows = [f"A loop is not compiled, since {why}." for x in loops if has_loop(x[0]) and (why := obstacle_to(block, x))]
    natives = [each for each in block.programs if isinstance(each, Native)]
    if natives and (why := obstacle()):
        return [*rows, f"There is no machine code, since {why}."]
    if natives:
        rows.append(f"Machine code takes the place of kernels{' once they have done some work' * (not fast_math)}:")
    if inputs is not None and natives:
        return rows + _listed(block, inputs, written)
    for each in natives:
        with Rehearsal():
            placeholders = [blank(kind, []) for kind in each.block.inputs]
        rows += _listed(Block.of(each, each.block.inputs), placeholders, ())
    return rows
