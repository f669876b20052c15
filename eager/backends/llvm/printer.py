"""A loop nest as a module of LLVM's.

The text is made of numbers and of fixed words alone. No name or string of the user's gets into it.
"""

from typing import Any

from eager.backends.llvm.abreast import Abreast
from eager.backends.llvm.functions import Function
from eager.backends.llvm.values import Module
from eager.codegen.nests import Buffer, For, work_of

_CHUNK_WORK, _MOST_CHUNKS, _MOST_CHUNKS_OF_EXAMPLES = 2**18, 128, 1024
_GROUPS_IN_A_CHUNK = 8  # at least, since what is left over goes one by one
_ATTRIBUTES = 'attributes #0 = { nounwind "probe-stack"="inline-asm" "min-legal-vector-width"="512" }'


def _outline(outer: Function, loop: For, stop: Any) -> None:
    inner = Function(outer.module, loop.body, loop.born)
    inner.outside = outer.known
    inner.between(loop, "%start", "%stop")
    name, context, most = inner.finish(None), outer.context_for(inner), loop.trips
    if loop.abreast:
        lanes, handle = Abreast(outer.module, loop), Buffer(0, born=-1)
        outer.bases[handle], lanes.outside = context, outer.known
        lanes.groups(loop, name, handle)
        name, context = lanes.finish(None), outer.context_for(lanes)
        most //= loop.abreast * _GROUPS_IN_A_CHUNK
    most = min(most, work_of([loop]) // _CHUNK_WORK, _MOST_CHUNKS_OF_EXAMPLES if loop.title else _MOST_CHUNKS)
    sizes = f"i64 {stop}, i64 {max(most * loop.parallel, 1)}, i64 {inner.nbytes}, i64 {int(loop.polls > 0)}"
    outer.check(outer.serve("spread", f"ptr {name}, ptr {context}, {sizes}"))


def printed(body: list[Any], operands: int, contracts: bool, has_masks: bool) -> tuple[str, int]:
    """The module, whose ``ENTRY`` is a task, and the bytes of scratch that it takes after so many operands."""
    module = Module(contracts, has_masks, _outline)
    function = Function(module, body)
    function.statements(body)
    function.finish(operands)
    return "\n".join([*module.functions, *sorted(module.declared), _ATTRIBUTES, ""]), function.nbytes
