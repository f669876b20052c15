"""A Block as the planner sees it: fewer kinds of node, calls inlined, and no dead or repeated work."""

from typing import Any

from eager._core.host import peek
from eager._core.value import Value
from eager._kernels.assign import InPlace, full, update, viewing
from eager._kernels.pointwise import Pointwise, astype
from eager._kernels.reduce import Reduction
from eager._kernels.stacks import pop, push
from eager._kernels.transfer import transfer
from eager.ir.block import Block, Program
from eager.ir.programs import Call

_MOST_COMPARED = 2048  # elements of a constant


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
        self, kind: str, primitive: Any, params: Any, operands: tuple[int, ...], spec: Value, fallible: Any
    ) -> None:
        self.kind, self.primitive, self.params, self.operands = kind, primitive, params, operands
        self.spec, self.fallible = spec, fallible
        self.reads = operands[1:] if kind is Kind.STORE else operands  # those that it reads element by element


def key_of(constant: Value) -> Any:
    """Constants with one key are interchangeable."""
    if constant.size > _MOST_COMPARED or constant.device or constant.level or constant.weak > 1:
        return id(constant)
    return constant.dtype, constant.weak, constant.shape, constant.steps, peek(constant).tobytes()


def may_be_merged(primitive: Any) -> bool:
    """Whether two of its nodes with the same parameters and operands may become one."""
    return not (primitive is push or primitive is pop or isinstance(primitive, Program))


class Graph:
    """Nodes by slot, in an order in which they can run. ``inputs`` have the layouts that the plan is for.

    The constants' slots come after those of ``count`` inputs, which may be more than the Block has. Calls are inlined,
    other than scopes and those of the ``kept`` classes.
    """

    def __init__(self, block: Block, inputs: list[Value], count: int, kept: tuple[type, ...] = ()) -> None:
        self._kept = kept
        self.specs = {~k: value for k, value in enumerate(inputs)}
        self.constants: dict[int, Value] = {}
        self.nodes: dict[int, Node] = {}
        self._seen: dict[Any, int] = {}
        self._count = count
        self.results = self._inline(block, list(self.specs))
        needed = {slot for slot, node in self.nodes.items() if node.fallible}.union(self.results)  # errors are effects
        for slot, node in reversed(self.nodes.items()):
            if slot in needed:
                needed.update(node.operands)
        self.nodes = {slot: node for slot, node in self.nodes.items() if slot in needed}

    def lineage(self, slot: int) -> set[int]:
        """A slot, and the earlier values of the same tensor that partial writes, branches and loops turned into it."""
        chain = {slot}
        while slot >= 0:
            node = self.nodes[slot]
            whole = self.nodes[node.operands[0]] if node.primitive is None else node
            if isinstance(whole.primitive, Program) and node.params in whole.primitive.homes:
                slot = whole.operands[whole.primitive.homes[node.params]]
            elif node.kind is not Kind.COPY and node.primitive is not None and node.primitive.writes:
                slot = node.operands[0]
            else:
                break
            chain.add(slot)
        return chain

    def _inline(self, block: Block, given: list[int]) -> list[int]:
        slots: list[Any] = [None] * len(block.nodes) + [*given, *map(self._constant, block.constants)][::-1]
        slot_of = slots.__getitem__
        for i, (primitive, params, operands, spec, fallible) in enumerate(block.nodes):
            if primitive is None and type(slots[operands[0]]) is list:
                slots[i] = slots[operands[0]][params]
            elif isinstance(primitive, Call) and not primitive.scoped and not isinstance(primitive, self._kept):
                slots[i] = self._inline(primitive.block, list(map(slot_of, operands)))
            else:
                slots[i] = self._lower(primitive, params, tuple(map(slot_of, operands)), spec, fallible)
        return list(map(slot_of, block.results))

    def _constant(self, value: Value) -> int:
        slot = self._seen.setdefault(key_of(value), ~(self._count + len(self.constants)))
        self.specs[slot] = self.constants.setdefault(slot, value)
        return slot

    def _add(
        self, kind: str, primitive: Any, params: Any, operands: tuple[int, ...], spec: Value, fallible: bool = False
    ) -> int:
        key = (primitive, (spec.shape, spec.dtype, spec.device) if kind is Kind.COPY else params, operands)
        slot = len(self.nodes)
        if kind is not Kind.OTHER or may_be_merged(primitive):
            slot = self._seen.setdefault(key, slot)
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
        if fallible or not operands:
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
