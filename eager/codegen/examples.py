"""What a Block does for one example of a batch, on the CPU, which is the form that the lowering takes.

Primitives broadcast their leading axes. So a node that treats the first axis in that way is the same primitive on each
example, whatever made it.
"""

from functools import partial
from typing import Any

from eager._core.memory import resident
from eager._core.path import Path, make_path
from eager._core.recorder import new_type
from eager._core.value import Value
from eager._kernels.assign import viewing
from eager._kernels.numbers import as_number
from eager._kernels.pointwise import astype
from eager._kernels.stacks import pop
from eager._kernels.transfer import transfer
from eager.codegen.canonical import has_own_code
from eager.ir.block import Block, Marks, Node, Program
from eager.ir.interpreter import apply_node, bind, interpret
from eager.ir.programs import Call, Cond, ForEach, While
from eager.ir.tracing import derive


def is_batch(kind: Value, size: int | None) -> bool:
    return kind.ndim > 0 and kind.shape[0] == size


def host_type(kind: Value, mapped: bool) -> Value:
    return new_type(kind.shape[mapped:], kind.dtype, 0, bool(kind.weak))


def has_code(block: Block, node: Node) -> bool:
    return node[0] is transfer or node[0].name == "raise" or has_own_code(block, node, True)


def _without_batch(path: Path, mapped: bool) -> Path | None:
    """For a path that names the batch axis, and keeps it or makes it by broadcasting."""
    source, flat, start, ((size, axis, step), *axes) = path.parts()
    if not mapped:
        return make_path(source, flat, start, tuple(axes)) if axis < 0 or not step else None
    if flat or (source[0], start[0], axis, step) != (size, 0, 0, 1) or any(own == 0 for _, own, _ in axes):
        return None
    return make_path(source[1:], False, start[1:], tuple((n, max(own - 1, -1), by) for n, own, by in axes))


def mapped_operands(block: Block, node: Node, size: int) -> Marks | None:
    """Which operands the examples have their own rows of, or None if the node cannot run for each by itself."""
    primitive, params, slots, result, _ = node
    kinds = list(map(block.type_at, slots))
    marks = tuple(is_batch(kind, size) for kind in kinds)
    if isinstance(primitive, ForEach):
        return primitive.mapped if primitive.size == size else None
    if isinstance(primitive, Program):
        return marks if all(_goes_by_rows(each, size) for each in primitive.blocks) else None
    if primitive is pop:  # its node has no one type
        return marks if marks[0] and params[0][:1] != (size,) else None
    if not is_batch(result, size) or not has_code(block, node):
        return None
    own, made = primitive.axes(kinds, params)
    if (leading := result.ndim - len(made)) < 1:
        mapped = primitive is viewing and marks[0] and bool(_without_batch(params, True))
        return (mapped,) if mapped or (primitive is viewing and _without_batch(params, False)) else None
    mapped_ones = tuple(kind.ndim - len(labels) == leading for kind, labels in zip(kinds, own, strict=True))
    return mapped_ones if all(marks[k] for k, mapped in enumerate(mapped_ones) if mapped) else None


def _goes_by_rows(block: Block, size: int) -> bool:
    """Whether each array in it whose first axis has that length is a batch, and the rest is alike for all examples."""
    if any(is_batch(each, size) for each in block.constants):
        return False
    for node in block.nodes:
        primitive, _, slots, result, _ = node
        marks = tuple(is_batch(block.type_at(slot), size) for slot in slots)
        if primitive is None or isinstance(primitive, ForEach):
            fits = primitive is None and (block.nodes[slots[0]][0] is not pop or _pops_alike(block, node, size))
        elif any(marks) or is_batch(result, size) or isinstance(primitive, Program):
            fits = mapped_operands(block, node, size) == marks
        else:
            fits = has_code(block, node)
        if not fits:
            return False
    return True


def _pops_alike(block: Block, pick: Node, size: int) -> bool:
    stack = block.nodes[pick[2][0]][2][0]
    return is_batch(pick[3], size) == is_batch(block.type_at(stack), size)


def as_type(x: Value, kind: Value) -> Value:
    """A Python number or an array, as ``kind`` is."""
    return x if bool(x.weak) == bool(kind.weak) else as_number(x) if kind.weak else astype(x, params=x.dtype)


def for_one(block: Block, node: Node, marks: Marks, size: int | None, operands: list[Value]) -> Any:
    """Apply a node to one example's operands, which are on the CPU. With a ``size`` of None it has no batch axis."""
    primitive, params, _, result, _ = node
    if isinstance(primitive, ForEach) and primitive.size == size:
        inner = on_host(primitive.block, None)
        found = interpret(inner, list(map(as_type, operands, inner.inputs)))
        return [astype(x, params=x.dtype) if x.weak else x for x in found]
    if isinstance(primitive, Program):
        return bind(_program_on_host(primitive, size), operands)
    if primitive is transfer:
        return astype(operands[0], params=params[1])
    if primitive is as_number and not result.weak:  # a batch of numbers is an array to whatever takes it
        return operands[0]
    if primitive is pop:
        params = (*params[:2], 0, params[3] and not marks[0])
    elif primitive is viewing and is_batch(result, size) and params.ndim == result.ndim:
        params = _without_batch(params, marks[0])
    return apply_node(primitive, operands, params)


def _program_on_host(program: Any, size: int | None) -> Program:
    blocks = [on_host(each, size) for each in program.blocks]
    if isinstance(program, ForEach):
        return type(program)(blocks[0], program.size, program.mapped, program.summed)
    if isinstance(program, While):
        return While(blocks[0], program.carried)
    return Cond(blocks) if isinstance(program, Cond) else Call(blocks[0], scoped=program.scoped)


def _interpreted(block: Block, size: int | None, inputs: list[Value]) -> list[Value]:
    nodes = iter([node for node in block.nodes if node[0] is not None])

    def step(_: Any, operands: list[Value], __: Any) -> Any:
        node = next(nodes)
        return for_one(block, node, tuple(is_batch(block.type_at(slot), size) for slot in node[2]), size, operands)

    return interpret(block, inputs, step)


def on_host(block: Block, size: int | None) -> Block:
    """The Block on the CPU. With a ``size``, it must go by rows, and the result is for one of them."""
    moved = Block(block.inputs, [resident(each, 0) for each in block.constants], block.nodes, block.results)
    return derive([host_type(x, is_batch(x, size)) for x in block.inputs], partial(_interpreted, moved, size))
