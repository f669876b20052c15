"""Giving a recorded value its data, if it depends on nothing that could differ from call to call."""

from typing import Any

from eager._core.dispatch import is_followed, recorder, settled, swap_recorder
from eager._core.memory import retain
from eager._core.value import Value
from eager._kernels.numbers import within
from eager.ir.block import Block, Program
from eager.ir.interpreter import apply_node
from eager.ir.programs import Call, Cond, While

_UNREPEATABLE = ("callback", "push", "pop")


def _unchecked(program: Any) -> Any:
    """With only the checks that keep its integers from wrapping. The recording itself makes the others."""

    def bare(block: Block) -> Block:
        nodes = []
        for primitive, params, operands, kind, _ in block.nodes:
            primitive = _unchecked(primitive) if type(primitive) in (Call, Cond, While) else primitive
            fallible = primitive.fallible if isinstance(primitive, Program) else primitive is within and not params[2]
            nodes.append((primitive, params, operands, kind, fallible))
        return Block(block.inputs, block.constants, nodes, block.results).pruned()

    def make() -> Any:
        blocks = list(map(bare, program.blocks))
        return While(blocks[0], program.carried) if type(program) is While else program.like(blocks)

    return program.derived("unchecked", make)


def _recipe(tracing: Any, value: Value) -> tuple[Any, Any, list[Value], int | None] | None:
    """The operation that makes a value, and which of its results the value is; or None if it must not run now."""
    if id(value) in tracing.varying or (definition := tracing.definition(value)) is None:
        return None
    (primitive, params, operands), index = definition, None
    if primitive is None:
        index, (primitive, params, operands) = params, tracing.definition(operands[0])
    if type(primitive) in (Call, Cond, While):
        primitive, taken, given = _unchecked(primitive).pruned((index,))
        operands, index = [operands[k] for k in taken], given.index(index)
    elif isinstance(primitive, Program):
        return None
    inside = [x for each in getattr(primitive, "blocks", ()) for x in each.primitives]
    if any(x.distributes or x.name in _UNREPEATABLE for x in (primitive, *inside)):
        return None
    return primitive, params, operands, index


def fold(tracing: Any, value: Value) -> bool:
    """Compute a value of a running recording now if it is a constant, and say whether it was."""
    if not (getattr(tracing, "folds", False) and tracing.owns(value)):
        return False
    recipes: dict[int, Any] = {}
    path = [value]
    order: list[Value] = []
    while path:
        if id(last := path[-1]) not in recipes:
            recipes[id(last)] = _recipe(tracing, last)
        if (recipe := recipes[id(last)]) is None:
            tracing.varying.update(id(x) for x in path if tracing.owns(x))
            return False
        waiting = next((x for x in recipe[2] if (x.level or is_followed(x)) and id(x) not in recipes), None)
        (order if waiting is None else path).append(path.pop() if waiting is None else waiting)
    last_uses = {id(x): each for each in order for x in recipes[id(each)][2]}
    known: dict[int, Value] = {}
    active = swap_recorder(None)
    try:
        for each in order:
            primitive, params, operands, index = recipes[id(each)]
            given = [known.get(id(x), x) for x in operands]
            for x in operands:
                if last_uses[id(x)] is each:
                    known.pop(id(x), None)
            found = apply_node(primitive, given, params)
            known[id(each)] = found if index is None else found[index]
        tracing.fill(value, retain(known[id(value)]))
    finally:
        swap_recorder(active)
    return True


def beneath_derivatives(value: Any) -> Any:
    while (value := settled(value)).level > 1 and value.trace.differentiates:
        value = value.inner
    return value


def is_withheld(value: Value) -> bool:
    """Whether ``vmap`` or a recording would have to give way for Python to see the value."""
    value = beneath_derivatives(value)
    return is_followed(value) and not fold(recorder(), value)
