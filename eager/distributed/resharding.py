"""From one layout to another by the cheapest collectives."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

from eager._core.convert import operand
from eager._core.functions import join
from eager._core.sharded import Pieces, sharded
from eager._core.value import Value, spec
from eager._core.views import broadcast, narrow
from eager._kernels.assign import zeros_like
from eager._kernels.transfer import on_device
from eager.distributed.collectives import Cut
from eager.distributed.job import collectives
from eager.distributed.layout import Grid, Layout, Place, Shape, Splits, grid_of, shape_of
from eager.distributed.recording import collective, records_pieces

# In the order of preference: first what makes the pieces smaller, and last what makes them larger.
_STEPS = ("slice", "reduce_scatter", "all_to_all", "all_reduce", "all_gather", "pad", "share_out")


class Step(NamedTuple):
    name: str
    axes: tuple[int, ...]  # of the mesh
    after: Splits


def _cutting(splits: Splits, axis: Any) -> list[int]:
    """The mesh axes that cut an axis of the tensor, outermost first."""
    return [i for i, split in enumerate(splits) if split == axis]


def _next_step(now: Splits, goal: Splits, i: int) -> tuple[str, Any] | None:
    """The step that mesh axis ``i`` can take now, and its split after that."""
    mine, wanted = now[i], goal[i]
    # Only the innermost cut of an axis can be made or undone, and only on top of the right outer ones.
    can_cut = type(wanted) is int and _cutting(now, wanted) == [k for k in _cutting(goal, wanted) if k < i]
    if type(mine) is int:
        cuts = _cutting(now, mine)
        if cuts[-1] != i or cuts == _cutting(goal, mine)[: len(cuts)]:
            return None
        return ("all_to_all", wanted) if can_cut else ("pad", wanted) if wanted == "sum" else ("all_gather", None)
    if mine == wanted:
        return None
    if mine is None:
        return ("slice", wanted) if can_cut else ("share_out", wanted) if isinstance(wanted, str) else None
    return ("reduce_scatter", wanted) if can_cut else None if type(wanted) is int else ("all_reduce", None)


@lru_cache(1024)
def route(now: Splits, goal: Splits) -> tuple[Step, ...]:
    options = [(found, i) for i in range(len(now)) if (found := _next_step(now, goal, i))]
    if not options:
        assert now == goal
        return ()
    (name, split), first = min(options, key=lambda option: _STEPS.index(option[0][0]))
    if name == "pad" and any(isinstance(each, str) and each != "sum" for each in now):
        name, split = "all_gather", None  # a sum cannot be pending beneath another reduction
    axes = tuple(i for found, i in options if found[0] == name) if name == "all_reduce" else (first,)
    after = tuple(split if i in axes else each for i, each in enumerate(now))
    return (Step(name, axes, after), *route(after, goal))


def once_each(function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
    """``map``, but rows that hold the same values and equal other things share one call, as replicas should."""
    done: dict[Hashable, Any] = {}
    keys = [tuple(id(item) if isinstance(item, Value) else item for item in row) for row in zip(*columns, strict=True)]
    for key, row in zip(keys, zip(*columns, strict=True), strict=True):
        if key not in done:
            done[key] = function(*row)
    return [done[key] for key in keys]


def constant(number: Any, shape: Shape, model: Value) -> Value:
    """One number in a shape, taking no memory, with the dtype and device of ``model``."""
    return broadcast(on_device(operand(model.dtype.type(number)), model.device), shape)


def _cut(grid: Grid, splits: Splits, shape: Shape, group: list[Place], axis: Any) -> Cut:
    return axis, tuple(shape_of(grid.box(splits, shape, place))[axis] for place in group)


def _communicate(grid: Grid, shape: Shape, now: Splits, step: Step, pieces: list[Value]) -> list[Value]:
    old, new = now[step.axes[0]], step.after[step.axes[0]]
    held = dict(zip(grid.local, pieces, strict=True))
    results: dict[Place, Value] = {}
    done: dict[Hashable, list[Value]] = {}
    for place in grid.local:
        if place in results:
            continue
        group = grid.group(place, step.axes)
        mine = [each for each in group if each in held]
        details: list[Any] = [_cut(grid, now, shape, group, old) if type(old) is int else old]
        details += [] if new is None else [_cut(grid, step.after, shape, group, new)]
        key = (*details, *[id(held[each]) for each in mine])
        if key not in done:
            ranks = tuple(grid.ranks[each] for each in group)
            given = [held[each] / len(group) if old == "avg" else held[each] for each in mine]
            done[key] = getattr(collectives, step.name)(ranks, given, *details)
        results.update(zip(mine, done[key], strict=True))
    return [results[place] for place in grid.local]


def _communicated(grid: Grid, shape: Shape, pieces: list[Value], now: Splits, step: Step) -> list[Value]:
    def types() -> list[Value]:
        pairs = zip(grid.local, pieces, strict=True)
        return [spec(shape_of(grid.box(step.after, shape, place)), x.dtype, x.device) for place, x in pairs]

    found = collective(step.name, partial(_communicate, grid, shape, now, step), pieces, types)
    if not records_pieces():
        return found
    firsts, sets = grid.replicas(step.after)  # which would not know that they hold the same
    return [found[firsts[k]] for k in sets]


def padded(piece: Value, axis: int, before: int, after: int) -> Value:
    shapes = [(*piece.shape[:axis], length, *piece.shape[axis:][1:]) for length in (before, after)]
    zeros = [zeros_like(spec(shape, piece.dtype, piece.device)) for shape in shapes]
    return join([zeros[0], piece, zeros[1]], axis, False)


def _shared_out(piece: Value, kind: str, first: bool) -> Value:
    if first or kind not in ("sum", "prod"):
        return piece
    nothing = piece.dtype.type(kind == "prod")
    return operand(nothing.item()) if piece.weak else constant(nothing, piece.shape, piece)


def _take_step(grid: Grid, shape: Shape, pieces: list[Value], now: Splits, step: Step) -> list[Value]:
    if all(grid.shape[i] == 1 for i in step.axes):
        return pieces
    i = step.axes[0]
    if step.name == "share_out":
        return once_each(_shared_out, pieces, [step.after[i]] * len(pieces), [place[i] == 0 for place in grid.local])
    if step.name not in ("slice", "pad"):
        return _communicated(grid, shape, pieces, now, step)
    axis: Any = step.after[i] if step.name == "slice" else now[i]
    boxes = [[grid.box(splits, shape, place)[axis] for splits in (now, step.after)] for place in grid.local]
    if step.name == "slice":
        parts = [(new[0] - old[0], new[1] - old[0]) for old, new in boxes]
        return once_each(lambda piece, part: narrow(piece, axis, *part), pieces, parts)
    gaps = [(old[0] - new[0], new[1] - old[1]) for old, new in boxes]
    return once_each(lambda piece, gap: padded(piece, axis, *gap), pieces, gaps)


def rerouted(grid: Grid, shape: Shape, pieces: list[Value], now: Splits, goal: Splits) -> list[Value]:
    for step in route(now, goal):
        pieces, now = _take_step(grid, shape, pieces, now, step), step.after
    return pieces


def _is_pending(splits: Splits) -> bool:
    return any(isinstance(each, str) for each in splits)


def pieces_of(value: Any, grid: Grid, goal: Splits) -> list[Value]:
    """The piece of a dense or sharded value for each rank that this process plays, split as ``goal`` says."""
    if not value.level:
        return rerouted(grid, value.shape, [value] * len(grid.local), (None,) * len(goal), goal)
    held: Pieces = value.inner
    now, pieces = held.layout.splits, [held.values[i] for i in held.index]
    steps = route(now, goal)
    if held.resolved is None and steps and steps[0].name == "all_reduce" and not _is_pending(steps[0].after):
        # The next operation on it, or its gradient's, will need this too.
        held.resolved = (steps[0].after, _take_step(grid, value.shape, pieces, now, steps[0]))
    if held.resolved is not None and steps and not _is_pending(goal):
        now, pieces = held.resolved
    return rerouted(grid, value.shape, pieces, now, goal)


def assembled(model: Value, layout: Layout, pieces: list[Value], spare: Value | None = None) -> Value:
    """The sharded value that has these pieces in this process."""
    distinct = {id(piece): piece for piece in pieces}
    order = {key: i for i, key in enumerate(distinct)}
    value: Any = sharded(model, layout, list(distinct.values()), tuple([order[id(piece)] for piece in pieces]))
    if needs_spare(model, layout):
        value.inner.spare = whole(value) if spare is None else spare
    result: Value = value
    return result


def _leaves_ranks_out(layout: Layout) -> bool:
    return collectives.is_job and len(grid_of(layout.mesh).ranks) < collectives.size


def needs_spare(model: Value, layout: Layout) -> bool:
    """Whether it is a scalar that some rank could not print without a whole copy."""
    return model.ndim == 0 and (any(layout.splits) or _leaves_ranks_out(layout))


def told_to_all(model: Value, layout: Layout, pieces: list[Value]) -> Value:
    """The piece of the mesh's first rank, on every rank of the job."""
    kind, root = spec(model.shape, model.dtype, model.device), layout.mesh.process_ids[0]

    def tell(given: list[Value]) -> list[Value]:
        return [collectives.broadcast(root, given[0] if given else None, kind)]

    return collective("broadcast", tell, pieces[:1], lambda: [kind])[0]


def whole(value: Any) -> Any:
    """A dense or sharded value's global value, of level 0."""
    if not value.level:
        return value
    if value.inner.spare is not None:
        return value.inner.spare
    layout = value.inner.layout
    pieces = pieces_of(value, grid_of(layout.mesh), (None,) * len(layout.splits))
    return told_to_all(value, layout, pieces) if _leaves_ranks_out(layout) else pieces[0]
