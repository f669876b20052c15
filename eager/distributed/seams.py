"""Working on the parts of a concatenation where they lie, so that a halo costs no copy of the block beside it."""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from eager._core.functions import join
from eager._core.value import Value
from eager._core.views import narrow
from eager._kernels.assign import Update, viewing
from eager._kernels.pointwise import Pointwise
from eager.distributed.paths import Parts, Range
from eager.ir.block import Block, Node
from eager.ir.interpreter import apply_node, interpret

_LEAST_SIZE = 1 << 14  # elements, below which a copy costs less than more operations do
_MOST_PARTS = 3  # a block and a halo on each side


class _Runs(NamedTuple):
    """A value as its parts along an axis, which is counted from the right."""

    axis: int
    parts: list[Value]

    @property
    def edges(self) -> list[int]:
        return list(accumulate((each.shape[self.axis] for each in self.parts), initial=0))

    def between(self, start: int, stop: int) -> Value:
        """A range that lies within one part."""
        first, part = [pair for pair in zip(self.edges, self.parts, strict=False) if pair[0] <= start][-1]
        return narrow(part, self.axis, start - first, stop - first)


def _is_a_seam(block: Block, node: Node) -> bool:
    primitive, params, operands, kind, _ = node
    if primitive is None or primitive.name != "concat" or kind.size < _LEAST_SIZE or len(operands) > _MOST_PARTS:
        return False
    parts = [
        (x.shape[:-params], x.shape[-params:][1:], x.dtype, x.device, bool(x.size))
        for x in map(block.type_at, operands)
    ]
    return set(parts) == {(kind.shape[:-params], kind.shape[-params:][1:], kind.dtype, kind.device, True)}


def _takes_parts(block: Block, node: Node, slot: int, axis: int) -> bool:
    """Whether a node can work on each part of an operand in turn, with that axis still in its place."""
    primitive, path, operands, kind, fallible = node
    length = block.type_at(slot).shape[axis]
    if fallible or primitive is None:
        return False
    if isinstance(primitive, Pointwise):
        return kind.shape[axis] == length and kind.size > 0
    if not (primitive is viewing or isinstance(primitive, Update)) or path.flat or not path.size:
        return False
    if -axis > min(path.ndim, path.rank):
        return False
    parts, j = Parts.of(path), path.rank + axis
    if primitive is viewing:
        return (
            parts.axes[axis] == (length, j, 1) and parts.source[j] == length and parts.movers(j) == [path.ndim + axis]
        )
    return operands[0] != slot and parts.axes[axis][0] == length and kind.shape == block.type_at(operands[0]).shape


def _kept_apart(block: Block) -> dict[int, int]:
    """The slots whose parts need never be joined, with their axes."""
    users: dict[int, list[Node]] = {}
    for node in block.nodes:
        for slot in node[2]:
            users.setdefault(slot, []).append(node)
    found: dict[int, int] = {}
    for i, node in enumerate(block.nodes):
        axes = {-node[1]} if _is_a_seam(block, node) else {found[slot] for slot in node[2] if slot in found}
        if len(axes) == 1 and not node[0].writes and i not in block.results:
            (axis,) = axes
            if all(_takes_parts(block, each, i, axis) for each in users.get(i, ())):
                found[i] = axis
    return found


def _joined(x: Any) -> Any:
    return join(x.parts, x.axis, False) if type(x) is _Runs else x


def _within(x: Any, axis: int, part: Range) -> Value:
    if type(x) is _Runs:
        return x.between(*part)
    found: Value = x if x.ndim < -axis or x.shape[axis] == 1 else narrow(x, axis, *part)
    return found


def _on_parts(primitive: Any, operands: list[Any], params: Any, axis: int) -> Any:
    operands = [x if type(x) is _Runs and x.axis == axis else _joined(x) for x in operands]
    ranges = list(pairwise(sorted({edge for x in operands if type(x) is _Runs for edge in x.edges})))
    if isinstance(primitive, Pointwise):
        if len(ranges) > _MOST_PARTS:
            return primitive(*map(_joined, operands), params=params)
        return _Runs(axis, [primitive(*(_within(x, axis, part) for x in operands), params=params) for part in ranges])
    whole, j, k = Parts.of(params), params.rank + axis, params.ndim + axis
    found = [] if primitive is viewing else operands[0]
    for part in ranges:
        own: Any = whole.restricted(j, part if primitive is viewing else (0, whole.source[j]), k, part)
        if primitive is viewing:
            found.append(viewing(operands[0].between(*part), params=own.path()))
        else:
            found = primitive(found, operands[1].between(*part), params=own.path())
    return _Runs(axis, found) if primitive is viewing else found


def has_seams(block: Block) -> bool:
    return any(_is_a_seam(block, node) for node in block.nodes)


def along_seams(block: Block, inputs: list[Value]) -> list[Value]:
    """The Block's results, with a concatenation put off until the first value that is needed in one piece."""
    apart, slots = _kept_apart(block), (i for i, node in enumerate(block.nodes) if node[0] is not None)

    def step(primitive: Any, operands: list[Any], params: Any) -> Any:
        axes, slot = [x.axis for x in operands if type(x) is _Runs], next(slots)
        if not axes:
            is_seam = slot in apart and primitive.name == "concat"
            return _Runs(apart[slot], operands) if is_seam else apply_node(primitive, operands, params)
        found = _on_parts(primitive, operands, params, min(axes))
        return found if slot in apart else _joined(found)

    return interpret(block, inputs, step)
