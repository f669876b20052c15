"""From a Block to a loop nest. Elementwise work stays lazy until a write, a reduction or a kernel needs it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eager._core.dtypes import is_integer
from eager._core.value import Value, operators, spec
from eager._kernels.assign import full, update, viewing
from eager._kernels.index import gather, scatter, scatter_add
from eager._kernels.numbers import as_number, within
from eager._kernels.slices import window_start
from eager._kernels.stacks import FLOOR, pop, push
from eager.codegen import indexing, reductions
from eager.codegen import scalars as s
from eager.codegen.arrays import Array, Index, Stored, c_strides, is_trivial, scratch, shifted, uniform, value_of
from eager.codegen.building import Builder
from eager.codegen.canonical import packed
from eager.codegen.choosing import lends_stacks
from eager.codegen.elementwise import adding_within_span, computed, converted, pointwise
from eager.codegen.frames import Frame
from eager.codegen.indexing import Selection, is_addressable, located
from eager.codegen.nests import LINK, UNBOUNDED, Buffer, If, Leave, Record, Scope, Store
from eager.codegen.patches import cover_most, patched, region_of, write_patches
from eager.codegen.scalars import FLOAT, INT, ZERO, Affine
from eager.codegen.scheduling import set_abreast
from eager.codegen.tasks import run_kernel
from eager.ir.block import Block, Marks, Program
from eager.ir.dataflow import Kind, Node
from eager.ir.programs import Call, Cond, ForEach, While
from eager.primitives.helpers import anew, stop

_FLOOR_BITS = s.constant(np.float64(FLOOR).view(INT), INT)


def lower(builder: Builder, block: Block, inputs: list[Array], homes: dict[int, Stored]) -> list[Array]:
    """Append the Block's statements, which leave its results in their homes. Those with none have one element."""
    frame = _Lowering(builder, block, inputs, homes)
    for slot, node in frame.graph.nodes.items():
        frame.step(slot, node)
    return frame.finish()


def _index_of(array: Array) -> s.Scalar:
    return s.converted(value_of(array), INT)


def _moves_steadily(body: list[Any], born: int) -> bool:
    """Whether each trip of a loop stores to other elements, as it does where indices count up or down."""
    moving = [[x for x, _ in each.address.terms if x.serial >= born] for each in body if type(each) is Store]
    return all(len(each) == 1 and each[0].stop is not None for each in moving)


class _Lowering(Frame):
    def step(self, slot: int, node: Node) -> None:
        if node.primitive is None:
            return None
        operands = [self.values[each] for each in node.operands]
        self.slot, self.node, self.kinds = slot, node, [self.graph.specs[each] for each in node.operands]
        self.release(node.operands)
        found = self._lowered(node, operands)
        if type(found) is not list:
            return self.define(slot, found)
        for pick in self.picks[slot]:
            self.define(pick, found[self.graph.nodes[pick].params])
        return None

    def _lowered(self, node: Node, operands: list[Any]) -> Any:
        builder, primitive, result = self.builder, node.primitive, node.spec
        if isinstance(primitive, Program):
            return self._program(primitive, operands)
        if node.kind is Kind.POINTWISE:
            return pointwise(builder, primitive, operands, self.kinds, result)
        if node.kind is Kind.COPY:
            return builder.broadcast(converted(builder, operands[0], result.dtype), result.shape)
        if reductions.has_rule(primitive, self.kinds[0], result):
            return reductions.reduced(builder, primitive, operands[0], node.params[0], result)
        rule = _RULES.get(primitive) or _RULES.get(primitive.name if primitive.linear < 0 else None)
        return (rule and rule(self, *operands)) or self._by_kernel(operands)

    def _by_kernel(self, operands: list[Any]) -> Any:
        node, given = self.node, list(operands)
        donate = node.primitive.writes and operands[0].shape == node.spec.shape
        if donate:
            given[0] = self._writable(operands[0], lambda whole: whole, None, operands[1:])[0]
            given[1:] = [self._apart(each, given[0]) for each in operands[1:]]
        for k, each in enumerate(node.operands):
            if each in self.graph.constants and not (donate and k == 0):
                given[k] = self.graph.constants[each]
        found = run_kernel(self.builder, node.primitive, node.params, given, self.kinds, node.fallible, donate)
        return found if self.slot in self.picks or len(found) != 1 else found[0]

    def _apart(self, array: Array, written: Stored) -> Array:
        return self.builder.copied(array) if any(map(written.overlaps, array.reads)) else array

    def _writable(self, base: Array, part: Any, path: Any = None, others: Any = ()) -> tuple[Stored, Any]:
        """The base in memory that may be written, and ``part`` of that."""
        shape = self.node.spec.shape
        fits = base.shape == shape and (path is None or is_addressable(base, path))
        if isinstance(base, Stored) and fits and self.cleared(base, region := part(base)):
            return base, region
        source = self.builder.broadcast(base, shape)
        own = self.materialised(self.slot, source, others)
        own = own if path is None or is_addressable(own, path) else self.builder.copied(own)
        return own, part(own)

    def _view(self, array: Array) -> Any:
        return located(self.builder, array, self.node.params)

    def _update(self, base: Array, source: Array) -> Array:
        path = self.node.params
        whole, target = self._writable(base, lambda own: located(self.builder, own, path), path, [source])
        self.builder.write(target, self._fitted(source, target.shape))
        return whole

    def _patch(self, base: Array, *sources: Array) -> Array:
        patches = self.node.params
        if isinstance(base, Stored) or base.calls or not cover_most(patches, base.size):
            whole, region = self._writable(base, lambda own: region_of(self.builder, own, patches), None, sources)
            base = whole
        else:
            whole = region = self.place_for(self.slot, base.shape, base.dtype, [base, *sources])
        apart = {each: self._apart(each, region) for each in dict.fromkeys(sources)}
        write_patches(self.builder, whole, base, patches, [apart[each] for each in sources])
        return whole

    def _fitted(self, source: Array, shape: tuple[int, ...]) -> Array:
        return self.builder.broadcast(converted(self.builder, source, self.node.spec.dtype), shape)  # type: ignore[no-any-return]

    def _full(self, fill: Array) -> Any:
        axes = [(n, k if k < len(fill.shape) else -1, 1) for k, n in enumerate(self.node.spec.shape)]
        return self.builder.view(fill, [ZERO] * len(fill.shape), axes)

    def _gather(self, base: Array, *indices: Array) -> Array | None:
        node = self.node
        if not any(each.size for each in indices):  # there is nothing to check
            return uniform(s.literal(0, base.dtype), node.spec.shape, base.dtype)
        if not (node.spec.size and base.size):
            return None
        return Selection(self.builder, node.params, list(indices), node.spec.shape, node.fallible).read(base)

    def _scatter(self, base: Array, source: Array, *indices: Array) -> Array | None:
        builder, node = self.builder, self.node
        path, rank = node.params[:2]
        first = np.broadcast_shapes(
            (*node.spec.shape[: node.spec.ndim - path.rank], *[1] * rank), *(x.shape for x in indices)
        )
        shape = (*first, *path.shape[len(indices) :])
        if not any(each.size for each in indices) and base.shape == node.spec.shape:
            return base
        if 0 in shape or not base.size or (node.primitive is scatter_add and base.dtype == bool):
            return None
        is_plain = not rank or not located(builder, scratch(node.spec.shape, base.dtype), path).overlaps_itself()
        if not is_plain:  # the order of its sums is the kernel's own
            return None
        chosen, source = (
            Selection(builder, node.params, list(indices), shape, node.fallible),
            self._fitted(source, shape),
        )
        add, kinds = operators["add"].primitive, [spec(shape, base.dtype)] * 2
        if chosen.is_view and np.prod(first[len(first) - rank :]) == 1:
            whole, target = self._writable(base, chosen.view, path, [source])
            if node.primitive is scatter or not target.overlaps_itself():
                builder.write(
                    target,
                    source if node.primitive is scatter else pointwise(builder, add, [target, source], kinds, kinds[0]),
                )
                return whole
        else:
            whole = self._writable(base, lambda own: located(builder, own, path), path, [source, *chosen.indices])[0]
        target = located(builder, whole, path)
        span = None
        if node.primitive is scatter_add and (addend := adding_within_span(source)):
            span, source = addend.span, addend.inside
        source = builder.stored(source) if source.calls else source
        source, chosen.indices = self._apart(source, target), [self._apart(x, target) for x in chosen.indices]
        starts, stops = builder.limits(shape, span)

        def write(index: Index) -> None:
            index = shifted(index, starts)
            with builder.computing():
                place, value = chosen.index_in(target, index), builder.element(source, index)
            if node.primitive is scatter_add:
                value = computed(builder, add, kinds, [builder.load(target, place), value])
            builder.store(target, place, value)

        count, moves_steadily = len(first), partial(_moves_steadily, born=s.variable(INT).serial)
        if target.overlaps_itself():
            builder.in_order(stops, write)
        elif not (count == len(shape) == 1 and builder.sweep(stops, write, moves_steadily)):
            builder.in_order(stops[:count], lambda at: builder.sweep(stops[count:], lambda rest: write(at + rest)))  # type: ignore[arg-type]
        return whole

    def _within(self, array: Array) -> Array:
        indexing.check_range(self.builder, array, self.node.params, self.node.fallible)
        return uniform(s.FALSE, self.node.spec.shape, s.BOOL)

    def _window_start(self, *bounds: Array) -> Array | None:
        if any(each.shape or each.dtype != INT for each in bounds):
            return None
        return indexing.start_of_window(self.builder, list(bounds), self.kinds, self.node.params, self.node.fallible)

    def _packed(self, array: Array) -> Array:
        is_packed = isinstance(array, Stored) and array.unit() == array.dtype.itemsize
        return array if is_packed or array.size <= 1 else self.builder.copied(array)

    def _join(self, *pieces: Array) -> Array:
        result, stacks = self.node.spec, self.node.primitive.name == "stack"
        whole, axis = self.place_for(self.slot, result.shape, result.dtype, pieces), result.ndim - self.node.params
        starts = [ZERO] * result.ndim
        for piece in pieces:
            length = 1 if stacks else piece.shape[-self.node.params]
            axes = [(length if k == axis else n, k, 1) for k, n in enumerate(result.shape) if k != axis or not stacks]
            place = self.builder.view(whole, starts, axes)
            self.builder.write(place, self._fitted(piece, place.shape))
            starts[axis] += length
        return whole

    def _record(self, shape: tuple[int, ...], dtype: Any) -> tuple[Stored, Stored]:
        """The link and the value of a record."""
        buffer = Buffer(LINK + int(np.prod(shape)) * dtype.itemsize, is_record=True)
        return Stored((), FLOAT, buffer, ZERO, ()), Stored(shape, dtype, buffer, Affine(LINK), c_strides(shape, dtype))

    def _push(self, stack: Array, value: Array) -> Array | None:
        if self.node.spec.ndim:
            return None
        builder, (link, place), end = self.builder, self._record(value.shape, value.dtype), s.variable(INT, (0, 2**53))
        with builder.block() as body, builder.on_one_thread():
            builder.store(link, (), value_of(stack))
            builder.write(place, value)
        builder.body.append(Record(link.buffer, end, True, body))
        return uniform(builder.fixed(s.Scalar("bits", FLOAT, s.bitwise("or", end, _FLOOR_BITS))), (), FLOAT)

    def _pop(self, stack: Array) -> list[Array] | None:
        if stack.shape:
            return None
        builder, (shape, dtype, _, _) = self.builder, self.node.params
        link, place = self._record(shape, dtype)
        with builder.block() as body, builder.on_one_thread():
            beneath = uniform(builder.load(link), (), FLOAT)
            top = uniform(builder.only(place), shape, dtype) if place.size == 1 else builder.copied(place)
        zeros = np.zeros(link.buffer.nbytes, np.uint8)
        end = s.bitwise("and", s.Scalar("bits", INT, value_of(stack)), s.constant(FLOOR - 1, INT))
        builder.body.append(Record(link.buffer, end, False, body, builder.absolute(zeros.ctypes.data, zeros)))
        return [beneath, top]

    # Programs

    def _program(self, program: Any, operands: list[Array]) -> list[Array]:
        homes: dict[int, Stored] = {}
        for index, position in program.homes.items():
            own = operands[position]
            others = [x for k, x in enumerate(operands) if k != position and x.reads]
            shared = [x for x in others if isinstance(own, Stored) and any(map(own.overlaps, x.reads))]
            if isinstance(own, Stored) and sum(x.size for x in shared) < own.size and self.cleared(own, own):
                homes[index] = own
                operands[:] = [self.builder.copied(x) if x in shared else x for x in operands]
        if isinstance(program, While):
            return self._loop(program, operands, homes)
        operands[:] = [x if is_trivial(x) else self.builder.copied(x) for x in operands]
        for index, kind in enumerate(program.types):
            if index not in homes:
                homes[index] = self._new_home(index, kind, [*operands, *homes.values()])
        if isinstance(program, Cond):
            return self._branch(program, operands, homes)
        if isinstance(program, ForEach):
            lower_examples(self.builder, program.block, program.size, program.mapped, operands, homes)
            set_abreast(self.builder.body[-1])
        else:
            assert isinstance(program, Call), "it is a scope, since any other call has been inlined"
            with self.builder.block() as body:
                lower(self.builder, program.block, operands, homes)
            self.builder.body.append(Scope(body))
        return [homes[index] for index in range(len(program.types))]

    def _new_home(self, index: int, kind: Value, others: list[Array]) -> Stored:
        for slot in self.picks[self.slot]:
            if self.graph.nodes[slot].params == index and kind.size > 1:
                return self.place_for(slot, kind.shape, kind.dtype, others)
        return scratch(kind.shape, kind.dtype)

    def _loop(self, loop: While, operands: list[Array], homes: dict[int, Stored]) -> list[Array]:
        builder, control = self.builder, _index_of(operands[0])
        for index in range(loop.carried):
            if index not in homes:
                homes[index] = self._new_home(index, loop.types[index], [*operands, *homes.values()])
                builder.write(homes[index], operands[index + 1])
        constants = [x if is_trivial(x) else builder.copied(x) for x in operands[loop.carried + 1 :]]
        carries, trips = [homes[index] for index in range(loop.carried)], scratch((), INT)
        count, starts = (
            (s.of(control), s.TRUE) if loop.counted else (UNBOUNDED, s.converted(value_of(operands[0]), s.BOOL))
        )
        builder.store(trips, (), s.constant(0, INT))
        with builder.where(starts), builder.loop(count, title="for" if loop.counted else "while") as trip:
            results = lower(builder, loop.body, [uniform(trip.scalar(), (), INT), *carries, *constants], homes)
            if not loop.counted:
                builder.store(trips, (), (trip + 1).scalar())
                builder.body.append(Leave(value_of(results[-1])))
        trips.limits = (0, UNBOUNDED)
        made = builder.fixed(s.larger(control, s.constant(0, INT))) if loop.counted else builder.load(trips)
        return [*carries, uniform(made, (), INT)]

    def _branch(self, cond: Cond, operands: list[Array], homes: dict[int, Stored]) -> list[Array]:
        builder, index, sides, ends = self.builder, _index_of(operands[0]), [], []
        for block in cond.blocks:
            with builder.block() as body:
                ends.append(list(map(value_of, lower(builder, block, operands[1:], homes))))
            sides.append(body)
        body = sides.pop()
        for number in reversed(range(len(sides))):
            body = [If(s.compare("<=", index, s.constant(number, INT)), sides[number], body)]
        builder.body += body
        found: list[Array] = [homes[k] for k in range(len(cond.types))]
        for k, column in enumerate(zip(*ends, strict=True)):
            if cond.types[k].size == 1 and is_integer(cond.types[k].dtype):
                span = min(x.low for x in column), max(x.high for x in column)
                found[k] = replace(homes[k], limits=span)
        return found


def lower_examples(
    builder: Builder, block: Block, size: int, mapped: Marks, operands: Sequence[Array], homes: dict[int, Stored]
) -> None:
    """Append a loop that runs the Block on each row of the ``mapped`` operands, and fills that row of the homes."""

    def row(array: Array, example: Affine) -> Any:
        axes = [(n, k, 1) for k, n in enumerate(array.shape)][1:]
        return builder.view(array, [example] + [ZERO] * len(axes), axes)

    with builder.loop(size, may_share=not lends_stacks(block), title="examples") as example:
        inputs = [row(x, example) if marked else x for x, marked in zip(operands, mapped, strict=True)]
        lower(builder, block, inputs, {k: row(home, example) for k, home in homes.items()})


_RULES: dict[Any, Any] = {
    viewing: _Lowering._view,
    update: _Lowering._update,
    patched: _Lowering._patch,
    full: _Lowering._full,
    gather: _Lowering._gather,
    scatter: _Lowering._scatter,
    scatter_add: _Lowering._scatter,
    within: _Lowering._within,
    window_start: _Lowering._window_start,
    as_number: lambda _, x: x,
    stop: lambda _, x: x,
    anew: lambda _, x: x,
    packed: _Lowering._packed,
    "concat": _Lowering._join,
    "stack": _Lowering._join,
    push: _Lowering._push,
    pop: _Lowering._pop,
}
