"""Which nodes run together, and in what order.

There is at most one open group for each shape and device. An elementwise node joins its own, and a group is
closed, and takes its turn, as soon as anything else needs one of its members. So there can be no cycle.
"""

from collections import Counter

from eager._core.value import Value
from eager._kernels.assign import viewing
from eager._kernels.fused import MOST_OPERANDS
from eager.ir.dataflow import Graph, Kind

# Leaves room for one more node's operands and result, and for an accumulator.
_FULL = MOST_OPERANDS - 6

# Ctrl-C waits for a kernel to end, so a CPU's group is closed once it is past both of these.
_MANY_MEMBERS = 24
_MANY_OPERATIONS = 2**25


class Group:
    """Elementwise nodes over one shape, and perhaps the reduction of one of them: one pass over memory."""

    def __init__(self, space: Value) -> None:
        self.space = space
        self.members: list[int] = []
        self.inputs: dict[int, None] = {}  # an ordered set
        self.outputs: dict[int, None] = {}  # the members that something outside the group may still need
        self.fold: int | None = None

    def is_full(self) -> bool:
        count, space = len(self.members), self.space
        is_long = count >= _MANY_MEMBERS and not space.device and count * space.size >= _MANY_OPERATIONS
        return is_long or len(self.inputs) + len(self.outputs) > _FULL


def schedule(graph: Graph, fusing: bool) -> list[Group | int]:
    """The steps of the plan: groups, of one node unless ``fusing``, and the slots of nodes that run alone."""
    steps: list[Group | int] = []
    uses = dict(Counter([operand for node in graph.nodes.values() for operand in node.operands] + graph.results))
    by_shape: dict[tuple[int, tuple[int, ...]], Group] = {}
    home: dict[int, Group] = {}  # of each member of an open group
    stores = {slot for slot, node in graph.nodes.items() if node.kind is Kind.STORE}  # their values are in no register

    def close(group: Group) -> None:
        del by_shape[group.space.device, group.space.shape]
        for member in group.members:
            del home[member]
        steps.append(group)

    for slot, node in graph.nodes.items():
        first = node.operands[0] if node.operands else slot
        folds = node.kind is Kind.REDUCE and first in home and first not in stores
        if folds:
            group = home[first]
        elif node.kind is Kind.OTHER or node.kind is Kind.REDUCE:
            for operand in node.operands:
                if operand in home:
                    close(home[operand])
            steps.append(slot)
            continue
        else:
            space = viewing.result_spec([node.spec], node.params) if slot in stores else node.spec
            shape = (space.device, space.shape)
            if slot in stores and first in home:
                close(home[first])
            for operand in node.reads:
                if operand in home and (operand in stores or home[operand] is not by_shape.get(shape)):
                    close(home[operand])
            if shape in by_shape and by_shape[shape].is_full():
                close(by_shape[shape])
            group = by_shape.get(shape) or by_shape.setdefault(shape, Group(space))
        for operand in node.reads:
            uses[operand] -= 1
            if operand not in home:
                group.inputs[operand] = None
            elif not uses[operand]:
                del group.outputs[operand]
        if folds:
            group.fold = slot
            close(group)
        else:
            group.members.append(slot)
            group.outputs[slot] = None
            home[slot] = group
            if not fusing:
                close(group)
    for group in list(by_shape.values()):
        close(group)
    return steps
