"""A jitted function's Block where its own plan cannot run: under another transform or recorder, or on pieces."""

from dataclasses import dataclass
from typing import Any

import eager.transforms.control  # noqa: F401  (the transforms' rules for a Call)
from eager._core import ref, traits
from eager._core.convert import operand
from eager._core.dispatch import recorder, shortcuts_allowed
from eager._core.memory import retain
from eager._core.sharded import installed, layout_of
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager.ir.block import Block, Program
from eager.ir.interpreter import apply_node, bind, interpret
from eager.ir.outlining import piecemeal
from eager.ir.programs import Call

_FEW_NODES = 12  # which cost less one by one than a call does


@dataclass(frozen=True)
class _Through:
    """In place of a node's primitive: the write goes through the ref of input ``k``, which can make it in place."""

    primitive: Any
    k: int
    writes = launches = True


class Inlining:
    """The first results are the new values of the ``written`` inputs."""

    def __init__(self, block: Block, written: list[int]) -> None:
        self.block, self.written, self.call = block, written, Call(block)
        self.is_piecemeal = bool(piecemeal(block))

    def run(self, inputs: list[Value], refs: list[Tensor]) -> list[Any]:
        """The results, with None for each write that is done. It empties ``inputs``, so as not to own them."""
        if recorder() is None and self._is_one_node(inputs):
            return bind(self.call, inputs)
        return self._node_by_node(inputs, refs)

    def _node_by_node(self, inputs: list[Value], refs: list[Tensor]) -> list[Any]:
        roots = tuple(traits.is_root(refs[k]) for k in self.written)
        block, done = self.block.derived(("through", roots), lambda: self._through_refs(roots))

        def step(primitive: Any, operands: list[Any], params: Any) -> Any:
            if type(primitive) is not _Through:
                return apply_node(primitive, operands, params)
            others = list(map(retain, operands[1:]))
            operands.clear()  # nothing else may be left on the ref's memory
            ref.rewrite(refs[primitive.k], primitive.primitive, others, params)
            return operand(refs[primitive.k])

        found = iter(interpret(block, inputs, step))
        return [None if i in done else next(found) for i in range(len(self.block.results))]

    def _is_one_node(self, inputs: list[Value]) -> bool:
        is_followed = any(each.level > 1 for each in inputs)
        if self.block.programs and not is_followed:
            return True  # so that a call that fails has written nothing
        if self.is_piecemeal or not shortcuts_allowed():
            return False
        if self.block.shards or (installed() is not None and any(map(layout_of, inputs))):
            return not is_followed  # a derivative of a call would finish its sums over ranks at the call's edge
        return len(self.block.nodes) > _FEW_NODES or bool(self.block.programs)

    def _through_refs(self, roots: tuple[bool, ...]) -> tuple[Block, set[int]]:
        block, nodes, done = self.block, list(self.block.nodes), set()
        for i, (k, is_root) in enumerate(zip(self.written, roots, strict=True)):
            *writes, first = block.lineage(block.results[i])
            plain = all(
                nodes[slot][0] is not None and not isinstance(nodes[slot][0], Program | _Through) for slot in writes
            )
            if is_root and first == ~k and plain and all(nodes[slot][2][0] in block.deaths[slot] for slot in writes):
                done.add(i)
                for slot in writes:
                    nodes[slot] = (_Through(nodes[slot][0], k), *nodes[slot][1:])
        results = [slot for i, slot in enumerate(block.results) if i not in done]
        return Block(block.inputs, block.constants, nodes, results), done
