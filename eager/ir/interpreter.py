"""Running a Block one node at a time, and applying a Program as ``apply`` does a primitive.

Each function here empties the list of operands that it is given. A value that no one else holds may then be overwritten.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from eager._core import sharded
from eager._core.dispatch import inspector, is_captured, is_sole, recorder, settled, shortcuts_allowed, swap_recorder
from eager._core.memory import retain
from eager._core.recorder import type_of
from eager._core.replay import Plans
from eager._core.value import Value
from eager.ir.block import Block, Program
from eager.ir.outlining import outlined
from eager.ir.planning.planner import make_plan
from eager.ir.programs import Call

Step = Callable[[Any, list[Any], Any], Any]

# By the type of a trace: `rule(trace, program, operands)` gives the results of a program whose operands it follows.
RULES: dict[type, Callable[[Any, Any, list[Any]], list[Any]]] = {}


def apply_node(primitive: Any, operands: list[Any], params: Any) -> Any:
    if isinstance(primitive, Program):
        return bind(primitive, operands)
    if not primitive.writes:
        return primitive(*operands, params=params)
    operands[:] = map(retain, operands)  # a view would keep the target's memory, and NumPy's must not be written
    donate = is_sole(operands, 0)
    return primitive(*operands, params=params, donate=donate)


def interpret(block: Block, inputs: list[Any], step: Step = apply_node) -> list[Any]:
    """The results, with every node applied by ``step``. A transform or a recorder sees each."""
    values: list[Any] = [None] * (len(block.nodes) + len(block.constants) + len(inputs))
    values[len(block.nodes) : len(values) - len(inputs)] = block.constants[::-1]
    for k in block.used:
        values[~k] = inputs[k]
    inputs.clear()
    for i, ((primitive, params, slots, _, _), deaths) in enumerate(zip(block.nodes, block.deaths, strict=False)):
        operands = [values[slot] for slot in slots]
        for slot in deaths:
            values[slot] = None
        if primitive is None:
            values[i], operands[0][params] = operands[0][params], None
            continue
        values[i] = step(primitive, operands, params)
        if type(values[i]) is tuple:
            values[i] = list(values[i])
        elif block.writes and not primitive.launches and isinstance(values[i], Value):
            values[i] = retain(values[i])
    return [retain(x) if isinstance(x := values[slot], Value) else x for slot in block.results]


def bind(program: Program, operands: list[Any]) -> list[Any]:
    """Apply a program: the innermost transform that follows an operand has it first, then a recorder, or it runs."""
    trace = _innermost(operands)
    if trace is not None and not is_captured(trace):
        return RULES[type(trace)](trace, program, operands)
    active: Any = recorder()
    if active is not None and active.tracing:
        results: list[Value] = active.note_program(program, operands, program.types, program.fallible)
        operands.clear()
        return results
    if active is None:
        return _run(program, operands)
    active.flush()
    swap_recorder(None)
    try:
        return _run(program, operands)
    finally:
        swap_recorder(active)


def _innermost(operands: list[Any]) -> Any:
    trace, level = None, 1
    for i, each in enumerate(operands):
        if each.level > 1:
            operands[i] = each = settled(each)
            if each.level > level:
                trace, level = each.trace, each.level
    return trace


def _may_plan(operands: list[Value]) -> bool:
    is_sharded = sharded.installed() is not None and any(each.level for each in operands)
    return not is_sharded and shortcuts_allowed() and inspector() is None


def _run(program: Program, operands: list[Value]) -> list[Value]:
    if type(program) is Call and not program.scoped:
        results = evaluate(program.block, operands)
    elif _may_plan(operands) and program.plannable:
        results = evaluate(program.derived("alone", lambda: Block.of(program, list(map(type_of, operands)))), operands)
    else:
        results = program.run(operands, evaluate)
    if (engine := sharded.installed()) is None:
        return results
    return [engine.conformed(x, sharded.layout_of(kind)) for x, kind in zip(results, program.types, strict=True)]


def evaluate(block: Block, inputs: list[Value]) -> list[Value]:
    """The results for inputs that no transform follows, by a plan wherever one can serve."""
    if not _may_plan(inputs):
        return interpret(block, inputs)
    return block.derived("evaluator", partial(_evaluator, block))(inputs)


def _evaluator(block: Block) -> Callable[[list[Value]], list[Value]]:
    if block.plannable:
        return Plans(partial(make_plan, block, expendable=True), sorted(set(block.homes.values())))
    if block.shards:
        return partial(interpret, block)
    apart = {i for i, node in enumerate(block.nodes) if isinstance(node[0], Program) and not node[0].plannable}
    return partial(interpret, outlined(block, apart, Call))
