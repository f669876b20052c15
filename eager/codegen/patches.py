"""Writes to overlapping boxes of one array, made in one pass. The derivative of a stencil is a run of them."""

import math
from collections import Counter
from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

from eager._core.dispatch import Primitive
from eager._core.value import Value
from eager._kernels.assign import viewing
from eager.codegen import scalars as s
from eager.codegen.arrays import Array, Index, Stored
from eager.codegen.building import Builder
from eager.codegen.elementwise import computed
from eager.codegen.formulas import cast
from eager.codegen.scalars import INT, Affine, Scalar
from eager.ir.dataflow import Graph, Kind, Node

Box = tuple[tuple[int, int], ...]  # where it starts and stops on each axis

_LEAST_SIZE = 64  # elements
_MOST_PATCHES, _MOST_EDGES = 32, 8

# Its operands are an array and a source for each of the patches that are its parameter.
patched = Primitive("patch")
patched.writes = True


class Patch(NamedTuple):
    """The elements of a box become ``operation(themselves, the source)``, or the source if there is none."""

    box: Box
    operation: Any
    kinds: list[Value]


def _box_of(node: Node) -> Box | None:
    shape, flat, starts, axes = node.params.parts()
    if flat or tuple(shape) != node.spec.shape or node.params.size < _LEAST_SIZE:
        return None
    if [(axis, step) for _, axis, step in axes] != [(k, 1) for k in range(len(shape))]:
        return None
    return tuple((start, start + length) for start, (length, _, _) in zip(starts, axes, strict=True))


def _around(patches: list[Patch]) -> Box:
    sides = zip(*(each.box for each in patches), strict=True)
    return tuple((min(low for low, _ in side), max(high for _, high in side)) for side in sides)


def _edges(patches: list[Patch]) -> list[int]:
    return sorted({edge for each in patches for edge in each.box[-1]})


def _go_together(patches: list[Patch]) -> bool:
    sizes = [math.prod(high - low for low, high in box) for box in (_around(patches), *(x.box for x in patches))]
    return 2 * min(sizes) >= sizes[0] and len(patches) <= _MOST_PATCHES and len(_edges(patches)) <= _MOST_EDGES


def merge_patches(graph: Graph, suits: Callable[[Value, Patch], bool] = lambda whole, patch: True) -> None:
    """Put one node in the place of each run of suitable writes between which no one looks at the array."""
    nodes = graph.nodes
    uses = Counter([each for node in nodes.values() for each in node.operands] + graph.results)
    runs: dict[int, tuple[list[Patch], list[int], list[int]]] = {}  # by the last: its patches, operands and other nodes
    for slot, node in nodes.items():
        if node.kind is not Kind.STORE or (box := _box_of(node)) is None:
            continue
        (base, source), patch, parts = node.operands, Patch(box, None, []), []
        maker = nodes.get(source)
        if maker and maker.kind is Kind.POINTWISE and len(maker.operands) == 2 and maker.spec.dtype == node.spec.dtype:
            old = nodes.get(maker.operands[0])
            is_own = old and old.primitive is viewing and old.operands == (base,) and old.params == node.params
            if is_own and uses[source] == uses[maker.operands[0]] == 1:
                patch = Patch(box, maker.primitive, [graph.specs[each] for each in maker.operands])
                parts, source = [source, maker.operands[0]], maker.operands[1]
        if not suits(node.spec, patch):
            continue
        if base in runs and uses[base] == 1 + bool(parts) and _go_together([*runs[base][0], patch]):
            patches, operands, earlier = runs.pop(base)
            runs[slot] = [*patches, patch], [*operands, source], [*earlier, base, *parts]
        else:
            runs[slot] = [patch], [base, source], parts
    for slot, (patches, operands, earlier) in runs.items():
        if len(patches) > 1:
            nodes[slot] = Node(Kind.OTHER, patched, patches, tuple(operands), nodes[slot].spec, False)
            for each in earlier:
                del nodes[each]
    _delay_fills(graph)


def _delay_fills(graph: Graph) -> None:
    """A fill waits until its result is needed. By then, what it overwrites has often been used, and needs no copy."""
    waiting: dict[int, Node] = {}
    nodes: dict[int, Node] = {}
    for slot, node in graph.nodes.items():
        nodes |= {each: waiting.pop(each) for each in node.operands if each in waiting}
        is_fill = node.kind is Kind.STORE and node.params.size >= _LEAST_SIZE and node.operands[1] in graph.constants
        (waiting if is_fill else nodes)[slot] = node
    graph.nodes = nodes | waiting


def cover_most(patches: list[Patch], size: int) -> bool:
    return 2 * math.prod(high - low for low, high in _around(patches)) >= size


def region_of(builder: Builder, whole: Array, patches: list[Patch]) -> Any:
    box = _around(patches)
    return builder.view(whole, [Affine(low) for low, _ in box], [(y - x, k, 1) for k, (x, y) in enumerate(box)])


def write_patches(builder: Builder, whole: Stored, base: Array, patches: list[Patch], sources: list[Array]) -> None:
    """``whole`` becomes the patched ``base``, which it may be already. Nothing else may read it.

    A row is cut where a box starts or stops, and the other axes go by selection.
    """
    around = _around(patches) if base is whole else tuple((0, length) for length in whole.shape)

    def row(outer: Index) -> None:
        @cache
        def placed(axis: int, low: int, high: int) -> tuple[Scalar, Affine]:
            """Whether the row is between these on an axis, and the nearest position that is."""
            own, first, last = (outer[axis] - low).scalar(), s.constant(0, INT), s.constant(high - low - 1, INT)
            is_inside = s.bitwise("and", s.compare("<=", first, own), s.compare("<=", own, last))
            return is_inside, s.of(builder.fixed(s.smaller(s.larger(own, first), last)))

        @cache
        def reached(box: Box) -> tuple[Scalar, Index]:
            places = [placed(axis, *side) for axis, side in enumerate(box)]
            return builder.fixed(reduce(partial(s.bitwise, "and"), [x for x, _ in places], s.TRUE)), tuple(
                x for _, x in places
            )

        terms = [(patch, source, *reached(patch.box[:-1])) for patch, source in zip(patches, sources, strict=True)]

        def emit(here: list[Any], start: int, index: Index) -> None:
            position = index[0] + start
            value = builder.element(base, (*outer, position))
            for patch, source, is_inside, first in here:
                new = builder.element(source, (*first, position - patch.box[-1][0]))
                new = computed(builder, patch.operation, patch.kinds, [value, new]) if patch.operation else new
                pairs = zip(s.parts(cast(new, whole.dtype, builder.apply)), s.parts(value), strict=True)
                chosen = [s.select(is_inside, x, y) for x, y in pairs]
                value = s.Pair(*chosen) if len(chosen) > 1 else chosen[0]
            builder.store(whole, (*outer, position), value)

        for low, high in pairwise(sorted({*around[-1], *_edges(patches)})):
            here = [each for each in terms if each[0].box[-1][0] <= low < each[0].box[-1][1]]
            if here or base is not whole:
                builder.sweep([high - low], partial(emit, here, low))

    def rows(outer: Index) -> None:
        if len(outer) == len(around) - 1:
            return row(outer)
        low, high = around[len(outer)]
        with builder.loop(high - low, may_share=not outer) as position:
            return rows((*outer, position + low))

    rows(())
