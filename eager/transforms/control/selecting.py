"""Running every side of a branch on all examples, and choosing afterwards, where no one can tell."""

from typing import Any

from eager._core.dispatch import inspector, shortcuts_allowed
from eager._core.value import Value
from eager._kernels.pointwise import Pointwise, astype
from eager.ir.interpreter import interpret
from eager.ir.programs import Cond
from eager.primitives.elementwise import greater
from eager.primitives.helpers import select
from eager.transforms.batching import Batching

FEW_ELEMENTS = 32  # of one example; more are worth leaving where they are
_FEW_NODES = 24


def is_cheap(cond: Cond) -> bool:
    """Whether it is short, elementwise and cannot raise.

    Slopes are applied through ``scale``, so the zero cotangent of a side that was not taken beats its NaNs.
    """

    def judge() -> bool:
        nodes = [node for block in cond.blocks for node in block.nodes]
        kinds = [*cond.types, *(node[3] for node in nodes)]
        elementwise = all(isinstance(node[0], Pointwise) or node[0] is astype for node in nodes)
        small = all(kind.size <= FEW_ELEMENTS for kind in kinds) and len(nodes) <= _FEW_NODES
        return elementwise and small and not cond.fallible

    return inspector() is None and shortcuts_allowed() and cond.derived("cheap", judge)


def selected(trace: Batching, cond: Cond, operands: list[Any]) -> list[Value]:
    """The results for a mapped index."""
    index, *others = operands
    operands.clear()
    results: list[Any] = interpret(cond.blocks[0], others[:])
    for number, block in enumerate(cond.blocks[1:]):
        chosen = index if index.dtype == bool and not number else greater(index, number)
        results = [select(chosen, new, old) for new, old in zip(interpret(block, others[:]), results, strict=True)]
    return [
        trace.example_of(x.inner, kind.weak) if trace.owns(x) else x
        for x, kind in zip(results, cond.types, strict=True)
    ]
