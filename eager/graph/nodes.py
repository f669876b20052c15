"""A recorded graph, and its simplification: fewer kinds of node, and no dead or repeated work."""

from collections.abc import Iterable
from typing import Any

from eager._core.value import Value
from eager._kernels.assign import InPlace, full, update, viewing
from eager._kernels.pointwise import Pointwise, astype
from eager._kernels.reduce import Reduction
from eager._kernels.transfer import transfer

# (primitive, params, operands, the result's spec, whether the data can make it raise). Node i is slot i and
# input k is slot ~k. A primitive of None picks result number `params` of a node that has several.
Recorded = tuple[Any, Any, tuple[int, ...], Value, bool]


class Kind:
    """Not an Enum, whose members are slow to look up."""

    POINTWISE = "pointwise"
    COPY = "copy"  # its one operand, broadcast and cast to its spec
    STORE = "store"  # a write to part of its first operand
    REDUCE = "reduce"
    OTHER = "other"


class Node:
    __slots__ = ("fallible", "kind", "operands", "params", "primitive", "reads", "spec")

    def __init__(
        self, kind: str, primitive: Any, params: Any, operands: tuple[int, ...], spec: Value, fallible: bool
    ) -> None:
        self.kind, self.primitive, self.params, self.operands = kind, primitive, params, operands
        self.spec, self.fallible = spec, fallible
        self.reads = operands[1:] if kind is Kind.STORE else operands  # those that it reads element by element


class Graph:
    """Nodes by slot, in an order in which they can run."""

    def __init__(self, inputs: list[Value], recorded: list[Recorded], results: list[int]) -> None:
        self.specs = {~k: value for k, value in enumerate(inputs)}
        self.nodes: dict[int, Node] = {}
        self._seen: dict[Any, int] = {}
        slots = {slot: slot for slot in self.specs}
        slot_of = slots.__getitem__
        for i, (primitive, params, operands, spec, fallible) in enumerate(recorded):
            slots[i] = self._lower(primitive, params, tuple(map(slot_of, operands)), spec, fallible)
        self.results = [slots[each] for each in results]
        risky = [slot for slot, node in self.nodes.items() if node.fallible]  # an error is an effect
        needed = reachable([(slot, node.operands) for slot, node in self.nodes.items()], self.results + risky)
        self.nodes = {slot: node for slot, node in self.nodes.items() if slot in needed}

    def lineage(self, slot: int) -> set[int]:
        """A slot, and the earlier values of the same tensor that partial writes turned into it."""
        chain = {slot}
        while slot >= 0 and self.nodes[slot].kind is not Kind.COPY and is_write(self.nodes[slot].primitive):
            slot = self.nodes[slot].operands[0]
            chain.add(slot)
        return chain

    def _add(
        self, kind: str, primitive: Any, params: Any, operands: tuple[int, ...], spec: Value, fallible: bool = False
    ) -> int:
        key = (primitive, (spec.shape, spec.dtype, spec.device) if kind is Kind.COPY else params, operands)
        slot = self._seen.setdefault(key, len(self.nodes))
        if slot == len(self.nodes):
            self.nodes[slot] = Node(kind, primitive, params, operands, spec, fallible)
            self.specs[slot] = spec
        return slot

    def _derive(self, kind: str, primitive: Any, params: Any, *operands: int) -> int:
        spec = primitive.result_spec([self.specs[each] for each in operands], params)
        return self._add(kind, primitive, params, operands, spec)

    def _before_upload(self, slot: int) -> int:
        """A kernel on a device takes one element from the CPU as an argument, so it need not be moved first."""
        if slot >= 0 and self.nodes[slot].primitive is transfer:
            source, moved = self.specs[self.nodes[slot].operands[0]], self.specs[slot]
            if source.size == 1 and not source.device and source.dtype == moved.dtype:
                return self.nodes[slot].operands[0]
        return slot

    def _lower(self, primitive: Any, params: Any, operands: tuple[int, ...], spec: Value, fallible: bool) -> int:
        if fallible:
            return self._add(Kind.OTHER, primitive, params, operands, spec, fallible)
        if isinstance(primitive, Pointwise):
            return self._add(Kind.POINTWISE, primitive, params, operands, spec)
        if isinstance(primitive, InPlace):
            old, operand = operands
            before = old if params.covers_all else self._derive(Kind.OTHER, viewing, params, old)
            after = self._derive(Kind.POINTWISE, primitive.operation, None, before, operand)
            return self._lower(update, params, (old, after), spec, False)
        if primitive is update and not params.covers_all:
            base = self.specs[operands[0]]
            grows = base.shape != spec.shape or base.device != spec.device
            return self._add(Kind.OTHER if grows else Kind.STORE, primitive, params, operands, spec)
        source = self.specs[operands[-1]]
        if primitive is update or primitive is astype or (primitive is full and (source.ndim == 0 or not params)):
            if (source.shape, source.dtype, source.device) == (spec.shape, spec.dtype, spec.device) and not source.weak:
                return operands[-1]
            return self._add(Kind.COPY, primitive, None, (self._before_upload(operands[-1]),), spec)
        kind = Kind.REDUCE if isinstance(primitive, Reduction) else Kind.OTHER
        return self._add(kind, primitive, params, operands, spec)


def is_write(primitive: Any) -> bool:
    """Whether the result is the first operand with some elements changed."""
    return isinstance(primitive, InPlace) or (primitive is not None and primitive.linear == 2)


def reachable(nodes: list[tuple[int, tuple[int, ...]]], results: Iterable[int]) -> set[int]:
    """The slots that the results depend on, given each node's slot and operands in running order."""
    needed = set(results)
    for slot, operands in reversed(nodes):
        if slot in needed:
            needed.update(operands)
    return needed
