"""Reductions. A sum of floats takes exactly the steps of ``OrderedSum``; the order of any other does not show."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eager._core.dtypes import category_of, is_float, is_integer
from eager._core.value import Value, operators, spec
from eager._kernels.reduce import SUM_LANES, SUM_PIECE, Reduction, ordered_sum, total
from eager.codegen import scalars as s
from eager.codegen.arrays import Array, Index, Lazy, Stored, scratch, uniform, value_of
from eager.codegen.building import Builder
from eager.codegen.elementwise import computed, converted
from eager.codegen.scalars import FLOAT, INT, ZERO, Affine, Scalar

UNROLLED = 8  # terms of each result
_PLAIN_TERM = 2  # operations; dearer terms are made in vectors before they are added in turn
_ROWS_TOGETHER, _JOINED_TERM = 4, 12  # rows, and the most operations in one of their terms
_IN_REGISTERS = 64  # totals
_WORTH_SHARING = 2**19  # elements


def has_rule(primitive: Any, source: Value, result: Value) -> bool:
    if primitive is ordered_sum:
        return True
    if not isinstance(primitive, Reduction) or "c" in (category_of(source.dtype), category_of(result.dtype)):
        return False
    if primitive.ufunc in (np.add, np.multiply):
        return is_integer(result.dtype) and not is_float(source.dtype)
    return primitive is not total


class _Fold:
    def __init__(self, builder: Builder, primitive: Any, source: Array, axes: int, result: Value) -> None:
        self.builder, self.result, self.is_sum = builder, result, primitive is ordered_sum
        self.dtype = FLOAT if self.is_sum else result.dtype
        self.identity = s.constant(0 if self.is_sum else primitive.identity(self.dtype), self.dtype)
        self.row = operators["add" if self.is_sum else primitive.ufunc.__name__].primitive
        shape = source.shape
        long = [k for k, n in enumerate(shape) if n != 1]
        self.folded = [k for k in long if axes >> (len(shape) - 1 - k) & 1]
        self.kept = [k for k in long if k not in self.folded]
        self.by_lines = bool(long) and long[-1] in self.folded
        self.source = converted(builder, source, self.dtype)
        # Where all outside a span is the identity, only what is inside need be read.
        self.span, self.inside = None, self.source
        if isinstance(source, Lazy) and source.span is not None and len(shape) + source.span.axis in long:
            outside = value_of(source.outside)
            if outside is not None and outside.is_constant and outside.value == self.identity.value:
                self.span, self.inside = source.span, converted(builder, source.inside, self.dtype)

    def combined(self, a: Scalar, b: Scalar) -> Scalar:
        return computed(self.builder, self.row, [spec((), self.dtype)] * 2, [a, b])  # type: ignore[no-any-return]

    def finished(self, x: Scalar) -> Scalar:
        return s.converted(x, self.result.dtype)

    def index(self, positions: dict[int, Affine]) -> Index:
        return tuple(positions.get(k, ZERO) for k in range(len(self.source.shape)))

    def outputs(self) -> list[int]:
        """The axes of the result that the kept ones become."""
        return [k for k, n in enumerate(self.result.shape) if n != 1]

    def place(self, positions: dict[int, Affine]) -> Index:
        own = dict(zip(self.outputs(), [positions[k] for k in self.kept], strict=True))
        return tuple(own.get(k, ZERO) for k in range(self.result.ndim))

    def unrolled(self) -> Lazy:
        shape, source = self.source.shape, self.source
        outer = self.folded[:-1] if self.by_lines else self.folded
        line = [{self.folded[-1]: Affine(i)} for i in range(shape[self.folded[-1]])] if self.by_lines else [{}]

        def at(index: Index) -> Scalar:
            kept, found = dict(zip(self.kept, [index[k] for k in self.outputs()], strict=True)), None
            for numbers in itertools.product(*(range(shape[k]) for k in outer)):
                positions = kept | dict(zip(outer, map(Affine, numbers), strict=True))
                part = self.identity if self.by_lines or found is None else found
                for last in line:
                    part = self.combined(part, self.builder.element(source, self.index(positions | last)))
                found = self.combined(found, part) if self.by_lines and found is not None else part
            return self.finished(found or self.identity)

        count = math.prod(shape[k] for k in self.folded)
        return Lazy(self.result.shape, self.result.dtype, at, source.reads, count * (source.cost + 1), source.calls)

    def _limits(self, axis: int) -> tuple[Affine, Affine]:
        is_cut = self.span is not None and self.span.axis == axis - len(self.source.shape)
        starts, stops = self.builder.limits(self.source.shape, self.span if is_cut else None)
        return starts[axis], starts[axis] + stops[axis]

    def nest(
        self, axes: list[int], emit: Callable[[dict[int, Affine]], None], known: dict[int, Affine], shares: bool = False
    ) -> None:
        if not axes:
            return emit(known)
        low, high = self._limits(axes[0])
        with self.builder.loop(high - low, may_share=shares) as position:
            return self.nest(axes[1:], emit, known | {axes[0]: low + position})

    def _add_to(self, totals: Stored, index: Index, x: Scalar) -> None:
        self.builder.store(totals, index, self.combined(self.builder.load(totals, index), x))

    def piece(self, positions: dict[int, Affine], start: Affine, count: int) -> Scalar:
        """The fold of a part of a line, as ``add_up`` makes it: in lanes, and then what is left over in turn."""
        builder, axis = self.builder, self.folded[-1]
        whole, rest = count - count % SUM_LANES, scratch((), self.dtype)
        limits, length = self._limits(axis), self.source.shape[axis]
        low, high = (ZERO, Affine(count)) if limits == (ZERO, Affine(length)) else (x - start for x in limits)
        is_prefix = low == ZERO and (count == length or not high.terms)  # so that what counts needs no mask

        def term(array: Array, position: Affine) -> Scalar:
            return builder.element(array, self.index(positions | {axis: start + position}))  # type: ignore[no-any-return]

        def in_lanes(array: Array, first: Affine) -> None:
            builder.sweep([SUM_LANES], lambda i: self._add_to(lanes, i, term(array, first + i[0])), width=SUM_LANES)

        def within_lanes(position: Affine) -> Scalar:
            return builder.fixed(s.smaller(s.larger(position.scalar(), s.constant(0, INT)), s.constant(whole, INT)))  # type: ignore[no-any-return]

        builder.store(rest, (), self.identity)
        if whole:
            lanes = scratch((SUM_LANES,), self.dtype)
            builder.sweep([SUM_LANES], lambda i: builder.store(lanes, i, self.identity), width=SUM_LANES)
            if is_prefix:
                with builder.loop(
                    (high if count == length else s.of(within_lanes(high))) - (SUM_LANES - 1), SUM_LANES
                ) as first:
                    in_lanes(self.inside, first)
            if not is_prefix or high != Affine(count):
                rounded = s.bitwise("and", within_lanes(high if is_prefix else low), s.constant(-SUM_LANES, INT))
                edge = s.of(builder.fixed(rounded))
                with builder.loop(s.of(within_lanes(high)) - edge, SUM_LANES) as first:
                    in_lanes(
                        self.source, s.of(Scalar("same", INT, (edge + first).scalar(), span=(0, whole - SUM_LANES)))
                    )
            builder.store(rest, (), self._across(lanes))
        own, left = self.source, Affine(count - whole)
        if is_prefix and high.highest() <= count:
            own, left = self.inside, high - whole
        if count > whole and (own.calls or (own.cost > _PLAIN_TERM and not left.terms and count - whole >= UNROLLED)):
            staged = scratch((count - whole,), self.dtype)
            builder.sweep([left], lambda i: builder.store(staged, i, term(own, i[0] + whole)))
            with builder.loop(left) as position:
                self._add_to(rest, (), builder.load(staged, (position,)))
        elif count > whole:
            with builder.loop(left) as position, builder.computing():
                self._add_to(rest, (), term(own, position + whole))
        return builder.load(rest)  # type: ignore[no-any-return]

    def _across(self, lanes: Stored) -> Scalar:
        builder, eighths = self.builder, scratch((8,), self.dtype)

        def quarters(index: Index) -> None:
            a, b, c, d = (builder.load(lanes, (index[0] + k,)) for k in range(0, SUM_LANES, 8))
            builder.store(eighths, index, self.combined(a, self.combined(b, self.combined(c, d))))

        builder.sweep([8], quarters, width=8)
        found = self.identity
        for k in range(4):
            found = self.combined(found, self.combined(*[builder.load(eighths, (Affine(k + j),)) for j in (0, 4)]))
        return found

    def along_lines(self, target: Stored) -> None:
        builder, shape = self.builder, self.source.shape
        pieces, left = divmod(shape[self.folded[-1]], SUM_PIECE)
        outer = self.folded[:-1]
        # With one result, the threads can still fold the pieces, which are then added in their order.
        shares = not self.kept and self.source.size >= _WORTH_SHARING and shape[self.folded[-1]] >= SUM_LANES
        shares = shares and self.span is None and not builder.is_shared_out

        def line(positions: dict[int, Affine], take: Callable[[Affine, Scalar], None]) -> None:
            if pieces:
                with builder.loop(pieces, may_share=shares and not outer) as number:
                    take(number, self.piece(positions, number * SUM_PIECE, SUM_PIECE))
            if left:
                take(Affine(pieces), self.piece(positions, Affine(pieces * SUM_PIECE), left))

        def one(kept: dict[int, Affine]) -> None:
            builder.store(so_far := scratch((), self.dtype), (), self.identity)
            if shares:
                found = scratch((*(shape[k] for k in outer), pieces + bool(left)), self.dtype)
                self.nest(outer, lambda at: line(at, lambda k, x: builder.store(found, (*at.values(), k), x)), {}, True)
                builder.in_order(found.shape, lambda index: self._add_to(so_far, (), builder.load(found, index)))
            else:
                self.nest(outer, lambda at: line(at, lambda _, x: self._add_to(so_far, (), x)), kept)
            builder.store(target, self.place(kept), self.finished(builder.load(so_far)))

        self.nest(self.kept, one, {}, shares=True)

    def across_rows(self, target: Stored) -> None:
        builder, axis, last = self.builder, self.kept[-1], self.folded[-1]
        length = self.source.shape[axis]
        width = length if length <= _IN_REGISTERS and length.bit_count() == 1 else 0
        start, stop = self._limits(axis)
        # Totals that are in memory take several rows at each visit.
        is_plain = self._limits(last) == (ZERO, Affine(self.source.shape[last])) and self.inside.cost <= _JOINED_TERM
        together = _ROWS_TOGETHER if length > _IN_REGISTERS and is_plain else 1
        groups, left = divmod(self.source.shape[last], together)

        def row(kept: dict[int, Affine]) -> None:
            totals = scratch((length,), self.dtype)

            def add(positions: dict[int, Affine], count: int = 1) -> None:
                def terms(i: Index) -> None:
                    found = builder.load(totals, i)
                    for k in range(count):
                        index = self.index(positions | {axis: start + i[0], last: positions[last] + k})
                        found = self.combined(found, builder.element(self.inside, index))
                    builder.store(totals, i, found)

                builder.sweep([stop - start], terms, width=width)

            def add_rows(positions: dict[int, Affine]) -> None:
                with builder.loop(groups) as group:
                    add(positions | {last: group * together}, together)
                if left:
                    add(positions | {last: Affine(groups * together)}, left)

            def finish(i: Index) -> None:
                builder.store(target, self.place(kept | {axis: start + i[0]}), self.finished(builder.load(totals, i)))

            builder.sweep([length], lambda i: builder.store(totals, i, self.identity), width=width)
            self.nest(self.folded, add, kept) if together == 1 else self.nest(self.folded[:-1], add_rows, kept)
            builder.sweep([stop - start], finish, width=width)

        self.nest(self.kept[:-1], row, {}, shares=True)


def reduced(builder: Builder, primitive: Any, source: Array, axes: int, result: Value) -> Array:
    fold = _Fold(builder, primitive, source, axes, result)
    if not source.size:
        return uniform(fold.finished(fold.identity), result.shape, result.dtype)
    if source.size <= UNROLLED * result.size and not (source.calls and result.size < UNROLLED):
        return fold.unrolled()
    if source.calls and source.shape[max(fold.folded + fold.kept, default=-1)] < UNROLLED * 2 and source.size > 1:
        return reduced(builder, primitive, builder.copied(source), axes, result)
    if source.size <= UNROLLED * result.size:
        return fold.unrolled()
    target = scratch(result.shape, result.dtype)
    if fold.span is not None and len(source.shape) + fold.span.axis in fold.kept:
        builder.write(target, uniform(fold.finished(fold.identity), result.shape, result.dtype))
    (fold.along_lines if fold.by_lines else fold.across_rows)(target)
    return target
