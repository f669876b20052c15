"""Which nodes run together, and in what order.

There is at most one open group for each shape. An elementwise node joins the one of its shape, and a group is
closed, and takes its turn, as soon as anything else needs one of its members. So there can be no cycle.
"""

from collections import Counter

from eager._core.value import Value
from eager._kernels.assign import viewing
from eager._kernels.fused import MOST_OPERANDS
from eager.graph.nodes import Graph, Kind

# Leaves room for one more node's operands and result, and for an accumulator.
_FULL = MOST_OPERANDS - 6


class Group:
    """Elementwise nodes over one shape, and perhaps the reduction of one of them: one pass over memory."""

    def __init__(self, space: Value) -> None:
        self.space = space
        self.members: list[int] = []
        self.inputs: dict[int, None] = {}  # an ordered set
        self.outputs: dict[int, None] = {}  # the members that something outside the group may still need
        self.fold: int | None = None


def schedule(graph: Graph) -> list[Group | int]:
    """The steps of the plan: groups, and the slots of nodes that run alone."""
    steps: list[Group | int] = []
    uses = Counter([operand for node in graph.nodes.values() for operand in node.operands] + graph.results)
    by_shape: dict[tuple[int, ...], Group] = {}
    home: dict[int, Group] = {}  # of each member of an open group

    def close(group: Group) -> None:
        del by_shape[group.space.shape]
        for member in group.members:
            del home[member]
        steps.append(group)

    def in_register(slot: int) -> bool:
        return slot in home and graph.nodes[slot].kind is not Kind.STORE

    def consume(group: Group, slot: int) -> None:
        uses[slot] -= 1
        if slot not in home:
            group.inputs[slot] = None
        elif not uses[slot]:
            del group.outputs[slot]

    for slot, node in graph.nodes.items():
        if node.kind is Kind.REDUCE and in_register(node.operands[0]):
            group = home[node.operands[0]]
            consume(group, node.operands[0])
            group.fold = slot
            close(group)
            continue
        if node.kind in (Kind.REDUCE, Kind.OTHER):
            for operand in node.operands:
                if operand in home:
                    close(home[operand])
            steps.append(slot)
            continue
        space = viewing.result_spec([node.spec], node.params) if node.kind is Kind.STORE else node.spec
        shape, reads = space.shape, node.reads
        if node.kind is Kind.STORE and node.operands[0] in home:
            close(home[node.operands[0]])
        for operand in reads:
            if operand in home and not (in_register(operand) and home[operand] is by_shape.get(shape)):
                close(home[operand])
        if shape in by_shape and len(by_shape[shape].inputs) + len(by_shape[shape].outputs) > _FULL:
            close(by_shape[shape])
        if shape not in by_shape:
            by_shape[shape] = Group(space)
        group = by_shape[shape]
        for operand in reads:
            consume(group, operand)
        group.members.append(slot)
        group.outputs[slot] = None
        home[slot] = group
    for group in list(by_shape.values()):
        close(group)
    return steps
