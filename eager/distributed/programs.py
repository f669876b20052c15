"""A sharded program as this process's own: a Block on pieces, found by recording the engine at work on them.

That Block has nothing sharded in it, so it is planned and compiled like any other, between its collectives.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from eager._core.hidden import Limit
from eager._core.recorder import new_type, type_of
from eager._core.sharded import layout_of, sharded
from eager._core.value import Value
from eager._kernels.assign import zeros_like
from eager._kernels.transfer import on_device
from eager.distributed.job import collectives
from eager.distributed.layout import Layout, grid_of, replicas_of, shape_of
from eager.distributed.moves import placed, with_all_examples
from eager.distributed.recording import Joint, raising_together, recorded
from eager.distributed.resharding import assembled, needs_spare, once_each, pieces_of, told_to_all, whole
from eager.ir.block import Block, Program, where_marked
from eager.ir.interpreter import bind, evaluate, interpret
from eager.ir.programs import Call, Cond, ForEach, While
from eager.transforms.control.mapping import batch_cut, for_examples

Layouts = tuple[Layout | None, ...]


def _layouts(values: Sequence[Value]) -> Layouts:
    return tuple(map(layout_of, values))


def _typed(model: Value, layout: Layout | None) -> Value:
    return new_type(model.shape, model.dtype, model.device, bool(model.weak) and layout is None, layout)


def _piece_types(kinds: Sequence[Value]) -> list[Value]:
    """The types of what ``_apart`` gives for values of these types."""
    found = []
    for kind in kinds:
        if (layout := layout_of(kind)) is None:
            found.append(kind)
            continue
        grid = grid_of(layout.mesh)
        shapes = [shape_of(grid.box(layout.splits, kind.shape, grid.local[k])) for k in replicas_of(layout).firsts]
        found += [new_type(shape, kind.dtype, kind.device) for shape in shapes + [()] * needs_spare(kind, layout)]
    return found


def _apart(values: Sequence[Any]) -> list[Value]:
    """Each value's pieces, with one for replicas, and then a scalar's spare copy. A dense value is its own piece."""
    found = []
    for value in values:
        if not value.level:
            found.append(value)
            continue
        held = value.inner
        for first in replicas_of(held.layout).firsts:
            piece = held.values[held.index[first]]
            found.append(piece if piece.device == value.device else on_device(piece, value.device))
        if needs_spare(value, held.layout):
            found.append(whole(value))
    return found


def _together(kinds: Sequence[Value], pieces: list[Value]) -> list[Value]:
    supply: Iterator[Value] = iter(pieces)
    found = []
    for kind in kinds:
        if (layout := layout_of(kind)) is None:
            found.append(next(supply))
            continue
        firsts, index = replicas_of(layout)
        value: Any = sharded(kind, layout, [next(supply) for _ in firsts], index)
        if needs_spare(kind, layout):
            value.inner.spare = next(supply)
        found.append(value)
    return found


def _as_typed(values: Sequence[Value], kinds: Sequence[Value]) -> list[Value]:
    return _apart([placed(x, layout_of(kind)) for x, kind in zip(values, kinds, strict=True)])


def _step(primitive: Any, operands: list[Any], params: Any) -> Any:
    if isinstance(primitive, Program):
        return _bound(primitive, operands)
    if primitive.distributes:
        return primitive.kernel(operands, params)
    return primitive(*operands, params=params)


def _interpreted(block: Block, inputs: list[Value]) -> list[Value]:
    # A sharded value remembers its total and its elements, and a constant must not remember recorded ones.
    constants = _together(list(map(type_of, block.constants)), _apart(block.constants))
    return interpret(Block(block.inputs, constants, block.nodes, block.results), inputs, _step)


def _localized(block: Block, inputs: Sequence[Value], results: Sequence[Value]) -> Block:
    """The Block on pieces, for inputs and results of these types."""

    def on_pieces(pieces: list[Value]) -> list[Value]:
        return _as_typed(_interpreted(block, _together(inputs, pieces)), results)

    key = ("on pieces", _layouts(inputs), _layouts(results))
    return block.derived(key, lambda: recorded(_piece_types(inputs), on_pieces))


def _agreed(condition: Value, layout: Layout) -> Value:
    """Replicas are computed apart and may be rounded apart, so one rank decides for all."""
    return told_to_all(condition, layout, [condition]) if collectives.is_job else condition


def _call(call: Call, operands: list[Value]) -> list[Value]:
    if not call.scoped:
        return _as_typed(_interpreted(call.block, operands), call.types)
    block = _localized(call.block, list(map(type_of, operands)), call.types)
    return bind(Call(block, scoped=True), _apart(operands))


def _branch(cond: Cond, operands: list[Value]) -> list[Value]:
    kinds, choice = list(map(type_of, operands[1:])), whole(operands[0])
    blocks = [_localized(each, kinds, cond.types) for each in cond.blocks]
    if (layout := layout_of(operands[0])) is not None and any(each.communicates for each in blocks):
        choice = _agreed(choice, layout)
    return bind(Cond(blocks), [choice, *_apart(operands[1:])])


def _loop(loop: While, operands: list[Value]) -> list[Value]:
    end, control = loop.carried + 1, whole(operands[0])
    pairs = zip(loop.body.inputs[1:end], loop.types, strict=False)
    carries = [_typed(given, layout_of(made) or layout_of(given)) for given, made in pairs]
    tests = loop.body.types[loop.carried :]
    inputs = [loop.body.inputs[0], *carries, *map(type_of, operands[end:])]
    body = each_trip = _localized(loop.body, inputs, carries + [_typed(each, None) for each in tests])
    layout = next(filter(None, _layouts([operands[0], *tests])), None)
    if layout is not None and body.communicates:

        def agreeing(pieces: list[Value]) -> list[Value]:
            *found, test = interpret(each_trip, pieces)
            return [*found, _agreed(test, layout)]

        control, body = _agreed(control, layout), recorded(body.inputs, agreeing) if tests else body
    firsts = _as_typed(operands[1:end], carries)
    *found, trips = bind(While(body, len(firsts)), [control, *firsts, *_apart(operands[end:])])
    return _as_typed([*_together(carries, found), trips], loop.types)


def _examples(examples: ForEach, operands: list[Value]) -> list[Value]:
    """Each rank runs its own examples. If an example is itself sharded, the ranks go through all of them together."""
    kinds, results = list(map(type_of, operands)), result_types(examples, operands)
    cut = batch_cut(where_marked(operands, examples.mapped))
    layouts = [(x and x.seen_with(kind.ndim)) for x, kind in zip(_layouts(kinds), examples.block.inputs, strict=True)]
    if not any(x and (x.is_cut or (cut and x.mesh != cut.mesh)) for x in layouts):
        inputs, outputs = ([_typed(x, None) for x in each] for each in (examples.block.inputs, examples.block.types))
        if not (block := _localized(examples.block, inputs, outputs)).communicates:
            if cut is None:
                return for_examples(block, examples.size, examples.mapped, examples.summed, list(map(whole, operands)))
            return _own_examples(examples, block, cut, operands, results)

    def jointly(pieces: list[Value]) -> list[Value]:
        pairs = zip(_together(kinds, pieces), examples.mapped, strict=True)
        return _as_typed(examples.by_kernels([with_all_examples(x) if mapped else x for x, mapped in pairs]), results)

    return bind(Joint("for each", jointly, _piece_types(results)), _apart(operands))


def _own_examples(
    examples: ForEach, block: Block, cut: Layout, operands: list[Value], kinds: list[Value]
) -> list[Value]:
    grid, count = grid_of(cut.mesh), len(examples.types)
    sizes = [shape_of(grid.box(cut.splits, (examples.size,), place))[0] for place in grid.local]

    def run(size: int, *own: Value) -> list[Value]:
        if size:
            return for_examples(block, size, examples.mapped, examples.summed, list(own))
        pairs = zip(block.types, examples.summed, strict=True)
        return [zeros_like(new_type((0,) * (not summed) + x.shape, x.dtype, x.device)) for x, summed in pairs]

    pairs = zip(operands, examples.mapped, strict=True)
    columns = [pieces_of(x, grid, cut.recut(-x.ndim if mapped else None).splits) for x, mapped in pairs]
    if examples.fallible and collectives.is_job:
        own = [piece for column in columns for piece in column]
        found = raising_together(recorded(own, lambda given: run(sizes[0], *given) if sizes else []), own)
    else:
        found = [piece for each in once_each(run, sizes, *columns) for piece in each]
    layouts = [cut.recut("sum" if summed else -x.ndim) for x, summed in zip(kinds, examples.summed, strict=True)]
    return _as_typed([assembled(kinds[i], layouts[i], found[i::count]) for i in range(count)], kinds)


def result_types(program: Program, operands: list[Value]) -> list[Value]:
    """A program's own types, but that a map's results lie where its examples do."""
    if not isinstance(program, ForEach) or (cut := batch_cut(where_marked(operands, program.mapped))) is None:
        return program.types
    return [
        _typed(kind, cut.recut(("sum" if kind.ndim else None) if summed else -kind.ndim))
        for kind, summed in zip(program.types, program.summed, strict=True)
    ]


_RULES: dict[type, Any] = {Call: _call, Cond: _branch, While: _loop, ForEach: _examples}


def _bound(program: Program, operands: list[Value]) -> list[Value]:
    rule, results = next(_RULES[x] for x in type(program).__mro__ if x in _RULES), result_types(program, operands)
    return _together(results, rule(program, operands))


class Local(NamedTuple):
    block: Block
    types: list[Value]  # of the results that its pieces make up


def _on_pieces(program: Program, kinds: list[Value], pieces: list[Value]) -> list[Value]:
    return _apart(_bound(program, _together(kinds, pieces)))


def local_form(program: Program, operands: list[Value]) -> Local:
    def make() -> Local:
        kinds = list(map(type_of, operands))
        return Local(recorded(_piece_types(kinds), partial(_on_pieces, program, kinds)), result_types(program, kinds))

    return program.derived(("on pieces", _layouts(operands)), make)


def run(program: Program, operands: list[Value]) -> list[Value]:
    """The results. It empties the list, so that pieces which no one else holds may be overwritten."""
    local, pieces = local_form(program, operands), _apart(operands)
    operands.clear()
    try:
        return _together(local.types, evaluate(local.block, pieces))
    except Limit:  # the caller will begin again, which no rank may do alone
        collectives.exchange(None, "a call that begins again, since its data went beyond the recording")
        raise
