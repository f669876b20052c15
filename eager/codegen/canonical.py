"""A Block in the form that gives the same bits whether kernels run it or generated code does.

A kernel adds in an order that depends on where its operands lie in memory, and generated code lays them out in its own
way. So here each sum has a fixed order, a small product is such a sum, and any other kernel gets operands in C order.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from eager._core.dtypes import is_complex, is_float
from eager._core.value import Value
from eager._core.views import reshape
from eager._kernels.assign import InPlace, full, update, viewing
from eager._kernels.fused import private_copy
from eager._kernels.index import gather, scatter, scatter_add
from eager._kernels.numbers import as_number, within
from eager._kernels.pointwise import Pointwise, astype
from eager._kernels.reduce import Reduction, axes_mask, ordered_sum, total
from eager._kernels.slices import window_start
from eager._kernels.stacks import pop, push
from eager.codegen.reductions import has_rule
from eager.codegen.simplifying import Simplifier
from eager.ir.block import Block, Node, Program
from eager.ir.interpreter import bind, interpret
from eager.ir.programs import Call, ForEach, While
from eager.ir.tracing import derive
from eager.primitives.elementwise import multiply
from eager.primitives.helpers import Identity, anew, select, stop

_LEFT_VECTOR, _RIGHT_VECTOR = 1, 2  # in the parameter of a product
_SMALL_PRODUCT, _SMALL_FOR_EACH, _LARGE_MATRIX = 2**9, 2**12, 2**17  # multiplications
_REAL = (np.dtype(np.float32), np.dtype(np.float64))
_MOVING = {
    viewing,
    update,
    full,
    astype,
    gather,
    scatter,
    scatter_add,
    as_number,
    within,
    window_start,
    stop,
    anew,
    push,
    pop,
}


class _Packed(Identity):
    """Its operand, in C order in memory."""

    def kernel(self, operands: list[Value], params: Any) -> Value:
        (x,) = operands
        is_packed = all(n == 1 or x.steps[k] == math.prod(x.shape[k + 1 :]) for k, n in enumerate(x.shape))
        return x if is_packed else private_copy(x)


packed = _Packed("copy", differentiable=False)


def _is_summed_product(block: Block, node: Node, for_each: bool) -> bool:
    """Whether a matrix product is small, or has a vector and a large or padded matrix that need never be stored.

    Any other stays with BLAS, and so has NumPy's bits.
    """
    primitive, vectors, slots, result, _ = node
    if primitive.name != "matmul" or result.dtype not in _REAL:
        return False
    left, right = map(block.type_at, slots)
    rows, depth = 1 if vectors & _LEFT_VECTOR else left.shape[-2], left.shape[-1]
    columns = 1 if vectors & _RIGHT_VECTOR else right.shape[-1]
    if (
        depth == 1
        or rows * depth * columns <= (_SMALL_FOR_EACH if for_each else _SMALL_PRODUCT)
        or rows == columns == 1
    ):
        return True
    if min(rows, columns) > 1 or result.size > rows * columns:
        return False
    maker = block.nodes[matrix][0] if (matrix := slots[columns > 1]) >= 0 else None
    return maker is select.primitive or (isinstance(maker, Pointwise) and rows * depth * columns >= _LARGE_MATRIX)


def has_own_code(block: Block, node: Node, for_each: bool = False) -> bool:
    """Whether generated code does it, and does not call its kernel. ``for_each`` is for a node of one example."""
    primitive, _, slots, result, fallible = node
    if isinstance(primitive, (Pointwise, InPlace)):
        return not fallible
    if isinstance(primitive, Reduction):
        source = block.type_at(slots[0])
        if primitive is total and is_float(result.dtype):  # which becomes an OrderedSum
            return result.dtype in _REAL and not is_complex(source.dtype)
        return has_rule(primitive, source, result)
    joins = primitive.linear < 0 and primitive.name in ("concat", "stack")
    return (
        primitive in _MOVING or primitive in (ordered_sum, packed) or joins or _is_summed_product(block, node, for_each)
    )


def _summed(x: Value, axes: int, keepdims: bool, dtype: Any) -> Value:
    return ordered_sum(
        x if x.dtype == dtype and not x.weak else astype(x, params=dtype), params=(axes, keepdims, dtype)
    )


def _product(left: Value, right: Value, vectors: int, result: Value) -> Value:
    left = reshape(left, (*left.shape[:-1], 1, left.shape[-1]) if vectors & _LEFT_VECTOR else left.shape, None)
    right = reshape(right, (*right.shape, 1) if vectors & _RIGHT_VECTOR else right.shape, None)
    terms = multiply(
        reshape(left, (*left.shape, 1), None), reshape(right, (*right.shape[:-2], 1, *right.shape[-2:]), None)
    )
    if left.shape[-1] != 1:
        terms = _summed(terms, axes_mask("matmul", -2, terms.ndim), False, result.dtype)
    return reshape(terms, result.shape, None)


def _program(program: Any, steady: list[bool], for_each: bool, operands: list[Value]) -> list[Value]:
    if isinstance(program, While):
        marks = [False] * (program.carried + 1) + steady[program.carried + 1 :]
        return bind(While(canonical(program.body, marks, for_each), program.carried), operands)
    if isinstance(program, ForEach):
        found = bind(program.like(canonical(program.block, [False] * len(steady), True)), operands)
        pairs = zip(found, program.summed, strict=True)
        return [_summed(x, axes_mask("sum", 0, x.ndim), False, x.dtype) if summed else x for x, summed in pairs]
    if isinstance(program, Call):
        return bind(Call(canonical(program.block, steady, for_each), scoped=program.scoped), operands)
    return bind(program.like([canonical(each, steady[1:], for_each) for each in program.blocks]), operands)


def _rewritten(block: Block, steady: list[bool], for_each: bool, inputs: list[Value]) -> list[Value]:
    # A steady value lies in the same way in both cases: it is a constant, or a view of an input that nothing writes.
    is_steady = {~k: k >= len(steady) or steady[k] for k in range(len(block.inputs) + len(block.constants))}
    for i, (primitive, _, slots, _, _) in enumerate(block.nodes):
        is_steady[i] = primitive is viewing and is_steady[slots[0]]
    nodes = iter([node for node in block.nodes if node[0] is not None])
    views: dict[int, tuple[Value, Value, Any]] = {}
    simplifier = Simplifier()

    def in_order(x: Value) -> Value:
        if id(x) in views and 2 * x.size >= views[id(x)][1].size:  # such as a transpose, which BLAS takes as it is
            return viewing(in_order(views[id(x)][1]), params=views[id(x)][2])
        return packed(x) if x.size > 1 else x

    def step(primitive: Any, operands: list[Value], params: Any) -> Any:
        node = next(nodes)
        marks = [is_steady[slot] for slot in node[2]]
        if isinstance(primitive, Program):
            return _program(primitive, marks, for_each, operands)
        if not has_own_code(block, node, for_each):
            if not primitive.writes and not isinstance(primitive, Pointwise):
                operands = [x if marked else in_order(x) for x, marked in zip(operands, marks, strict=True)]
        elif primitive is total and is_float(node[3].dtype):
            return _summed(operands[0], *params)
        elif primitive.name == "matmul":
            return _product(*operands, params, node[3])  # type: ignore[call-arg, arg-type]
        elif primitive is viewing:
            source = operands[0]
            found = simplifier.apply(primitive, operands, params, node[3])
            views[id(found)] = found, source, params
            return found
        return simplifier.apply(primitive, operands, params, node[3])

    return interpret(block, inputs, step)


def canonical(block: Block, steady: list[bool] | None = None, for_each: bool = False) -> Block:
    """``steady`` marks the inputs of an inner Block that lie in the same way, whatever runs it."""
    marks = [True] * len(block.inputs) if steady is None else steady
    return derive(block.inputs, partial(_rewritten, block, marks, for_each))
