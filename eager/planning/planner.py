"""From a Block to a plan: lower it, schedule it, rehearse the steps and pack their buffers."""

from bisect import bisect
from collections.abc import Sequence
from functools import partial

from eager._core.callback import PYTHON_TASK
from eager._core.dispatch import swap_recorder, thread_state
from eager._core.memory import retain, zeroed
from eager._core.replay import Plan, Rehearsal, buffer_of, layout_of
from eager._core.value import Value
from eager.ir.block import Block
from eager.ir.dataflow import Graph, Kind
from eager.planning.buffers import pack
from eager.planning.fusion import schedule
from eager.planning.listing import Line, listing
from eager.planning.nesting import NestingWalk
from eager.planning.stencils import merge_additions
from eager.planning.walk import Walk

_LONGEST_TAIL = 2**28  # units of work, each of about a nanosecond or less


def make_plan(
    block: Block,
    inputs: list[Value],
    donated: Sequence[int],
    written: Sequence[int] = (),
    *,
    expendable: bool = False,
    fusing: bool = True,
    kept: tuple[type, ...] = (),
    listed: list[str] | None = None,
) -> Plan:
    """A plan for inputs laid out like these.

    It may put anything in a ``donated`` input. Into input ``written[j]`` it may put only result ``j``. If it fails they
    are as they were, unless they are ``expendable``. If Natives are ``kept`` they become machine code, unless they are
    only to be ``listed``.
    """
    state = thread_state()
    outer, muted, state.muted = swap_recorder(None), state.muted, True
    try:
        layouts = list(map(layout_of, inputs))
        graph = Graph(block, layouts, len(layouts), kept)
        if fusing:
            merge_additions(graph)
        steps, guarded = schedule(graph, fusing), 0
        reserved = {k + 1: graph.lineage(graph.results[j]) for j, k in enumerate(written)}
        given = {k + 1 for k in donated}.union(reserved)
        while True:
            with Rehearsal() as rehearsal:
                placeholders = [rehearsal.input_like(value) for value in inputs]
                walk = NestingWalk(graph, steps, placeholders, given, reserved, () if expendable else given, rehearsal)
                walk.launches_code = listed is None
                if (walk.risks or guarded) and _writes_in_part(graph, reserved):
                    rehearsal.counters = zeroed(len(inputs))
                values = _kept(walk, walk.run(guarded))
            if guarded or not (guarded := _steps_to_guard(walk)):
                break
    finally:
        swap_recorder(outer)
        state.muted = muted
    if listed is not None:
        listed += walk.listed
    numbers = list(range(1, len(inputs) + 1))
    places, arenas = pack(rehearsal, numbers + [buffer_of(value) for value in values])
    kernels = [
        (None if line.on_numbers else line.name, line.device, line.end, bool(_overwritten(walk, line)))
        for line in walk.lines
    ]
    plan = Plan(rehearsal, layouts, values, places, arenas, kernels, graph.constants, bool(block.programs))
    plan.describe = partial(listing, walk.lines, layouts, values, rehearsal.sizes, places, arenas)
    return plan


def _writes_in_part(graph: Graph, reserved: dict[int, set[int]]) -> bool:
    """Whether an input is written so that a journal may cost less than a copy."""
    return any(
        slot >= 0 and graph.nodes[slot].kind in (Kind.STORE, Kind.OTHER)
        for buffer, slots in reserved.items()
        if ~(buffer - 1) in slots
        for slot in slots
    )


def _kept(walk: Walk, results: list[Value]) -> list[Value]:
    """The results, with each small view moved off the large buffer that it would keep."""
    start = len(walk.rehearsal.launches)
    pairs = zip(walk.graph.results, results, strict=True)
    results = [value if slot in walk.reserved.get(buffer_of(value), ()) else retain(value) for slot, value in pairs]
    if (end := len(walk.rehearsal.launches)) > start:
        walk.lines.append(Line("copy", max(value.device for value in results), "small views", [], [], end))
    return results


def _overwritten(walk: Walk, line: Line) -> set[int]:
    """The inputs that a step writes for good."""
    return set() if line.undoable else {buffer for buffer in line.writes if buffer in walk.precious}


def _steps_to_guard(walk: Walk) -> int:
    """How many steps a second walk must be able to undo, or 0 if this one's plan will do.

    A plan that has overwritten an input must run to its end. So what follows may hold no Python, which Ctrl-C
    would stop, and no more work than takes a moment, or than a few copies of those inputs would.
    """
    overwriting = [line for line in walk.lines if _overwritten(walk, line)]
    if not overwriting:
        return 0
    nbytes = sum(walk.rehearsal.sizes[each] for each in set().union(*(_overwritten(walk, x) for x in overwriting)))
    launches, allowance = walk.rehearsal.launches, max(_LONGEST_TAIL, 4 * nbytes)
    first = overwriting[0]
    start = [0, *walk.ends][bisect(walk.ends, first.end - 1)] if first.inside else first.end
    for i in range(len(launches) - 1, start - 1, -1):
        task, _, _, work = launches[i]
        allowance -= work + 64
        if task == PYTHON_TASK or allowance < 0:
            return bisect(walk.ends, i) + (task == PYTHON_TASK or i < first.end)
    return 0
