"""A carry that starts as a Python number and becomes an array, as ``total = 0`` does in a sum of vectors.

A ``While`` has one type for it, so the number is spread over that shape before the first trip. That is right only if
the first trip would have broadcast it anyway.
"""

from typing import Any

from eager._core.convert import hold, operand
from eager._core.recorder import new_type
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels.assign import zeros_like
from eager._kernels.numbers import as_number, within
from eager._kernels.pointwise import Pointwise, astype
from eager.ir.block import Block
from eager.primitives.helpers import select
from eager.transforms.control.agreement import converted


def spread(number: Any, kind: Value) -> Tensor:
    value = converted(operand(number), new_type((), kind.dtype))
    return hold(converted(select(zeros_like(new_type(kind.shape, bool)), value, value), kind))


def only_broadcasts(block: Block, shape: tuple[int, ...]) -> bool:
    """Whether its first input, a number, reaches everything else through elementwise results of this shape."""
    narrow = {~0}  # the slots that an array in its place would widen
    for i, (primitive, _, operands, kind, _) in enumerate(block.nodes):
        if narrow.isdisjoint(operands) or primitive is within:
            continue
        if not (isinstance(primitive, Pointwise) or primitive is astype or primitive is as_number):
            return False
        if tuple(kind.shape[-len(shape) :]) != shape:
            narrow.add(i)
    return narrow.isdisjoint(block.results)
