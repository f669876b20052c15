"""Running a Block one node at a time, and applying a Program as ``apply`` does a primitive.

Each function here empties the list of operands that it is given, so that a value which no one else holds may be
overwritten.
"""

cimport eager._core.dispatch as dispatch
cimport eager._core.sharded as sharded
from eager._core.dispatch cimport (
    Primitive, Recorder, Trace, Wrapper, apply_list, current, inspector, items, recorder, swap_recorder,
)
from eager._core.memory cimport retain
from eager._core.ownership cimport is_only_owner
from eager._core.sharded cimport SHARDED, conformed, layout_of
from eager._core.shortcuts cimport shortcuts_allowed
from eager._core.value cimport Value

from eager import ir
from eager._core.dispatch import is_captured
from eager._core.recorder import type_of
from eager._core.frames import origin
from eager._core.hidden import blame
from eager.ir.block import Block, Program
from eager.ir.programs import Call

# By the type of a trace: `rule(trace, program, operands)` gives the results of a program whose operands it follows.
RULES = {}


def apply_node(Primitive primitive not None, list operands not None, params):
    cdef Py_ssize_t i
    if isinstance(primitive, Program):
        return bind(primitive, operands)
    if not primitive.writes:
        return primitive(*operands, params=params)
    for i in range(len(operands)):  # a view would keep the target's memory, and NumPy's must not be written
        operands[i] = retain(<Value?>operands[i])
    return apply_list(primitive, operands, params, len(operands) and is_only_owner(items(operands)[0], 1))


cdef object at_line(str line, step, primitive, list operands, params):
    # What is recorded from a node that may raise keeps its line.
    outer, origin.line = origin.line, line
    try:
        return step(primitive, operands, params)
    except IndexError as error:
        blame(error, line)
        raise
    finally:
        origin.line = outer


def interpret(block, list inputs not None, step=apply_node):
    """The results, with every node applied by ``step``. A transform or a recorder sees each."""
    cdef list nodes = block.nodes, deaths = block.deaths, operands
    cdef list values = [None] * len(nodes) + block.constants[::-1] + [None] * len(inputs)
    cdef bint writes = block.writes
    cdef Py_ssize_t i
    for i in block.used:
        values[~i] = inputs[i]
    inputs.clear()
    for i in range(len(nodes)):
        primitive, params, slots, _, risk = nodes[i]
        operands = [values[slot] for slot in <tuple?>slots]
        for slot in <list?>deaths[i]:
            values[slot] = None
        if primitive is None:
            values[i], operands[0][params] = operands[0][params], None
            continue
        if type(risk) is str:
            values[i] = at_line(risk, step, primitive, operands, params)
        else:
            values[i] = step(primitive, operands, params)
        if type(values[i]) is tuple:
            values[i] = list(values[i])
        elif writes and not primitive.launches and isinstance(values[i], Value):
            values[i] = retain(values[i])
    return [retain(values[slot]) if isinstance(values[slot], Value) else values[slot] for slot in block.results]


cpdef list bind(program, list operands):
    """Apply a program: the innermost transform that follows an operand has it first, then a recorder, or it runs."""
    cdef Trace trace = innermost(operands)
    cdef Recorder active = recorder() if dispatch.observers else None
    if trace is not None and (active is None or not is_captured(trace)):
        return RULES[type(trace)](trace, program, operands)
    if active is None:
        return run(program, operands)
    if active.tracing:
        types = program.types if sharded.engine is None else sharded.engine.result_types(program, operands)
        results = active.note_program(program, operands, types, program.fallible)
        operands.clear()
        return results
    active.flush()
    swap_recorder(None)
    try:
        return run(program, operands)
    finally:
        swap_recorder(active)


cdef Trace innermost(list operands):
    cdef Trace trace = None
    cdef Value each
    cdef Py_ssize_t level = SHARDED, i
    for i in range(len(operands)):
        each = <Value?>operands[i]
        if each.level > SHARDED:
            operands[i] = each = current(each)
            if each.level > level:
                trace, level = (<Wrapper>each).trace, each.level
    return trace


cpdef bint may_plan(list operands) except -1:
    if sharded.engine is not None and any([(<Value?>each).level for each in operands]):
        return False
    return shortcuts_allowed() and not (dispatch.observers and inspector() is not None)


cdef bint is_sharded(program, list operands) except -1:
    return any([(<Value?>each).level for each in operands]) or any([each.shards for each in program.blocks])


cdef list run(program, list operands):
    if sharded.engine is not None and is_sharded(program, operands):
        return sharded.engine.run_program(program, operands)
    if type(program) is Call and not program.scoped:
        results = evaluate(program.block, operands)
    elif may_plan(operands) and program.plannable:
        results = evaluate(alone(program, operands), operands)
    else:
        results = program.run(operands, evaluate)
    if sharded.engine is None:
        return results
    layouts = [layout_of(<Value?>kind) for kind in program.types]
    return [x if layout is None else conformed(<Value?>x, layout) for x, layout in zip(results, layouts, strict=True)]


def alone(program, operands):
    """The Block of just this program."""
    return program.derived("alone", lambda: Block.of(program, list(map(type_of, operands))))


cpdef list evaluate(block, list inputs):
    """The results for inputs that no transform follows, by a plan wherever one can serve."""
    if not may_plan(inputs):
        return interpret(block, inputs)
    if block.evaluator is None:
        block.evaluator = ir.evaluator_of(block)
    return block.evaluator(inputs)
