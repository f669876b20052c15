"""The values of one Block as it is lowered: which stay lazy, and whose memory a write may take."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from eager._core.dtypes import is_integer
from eager._core.host import peek
from eager._core.replay import place_in_buffer
from eager._core.value import Value
from eager._kernels.assign import viewing
from eager._kernels.index import gather, scatter, scatter_add
from eager._kernels.stacks import push
from eager.codegen import reductions
from eager.codegen import scalars as s
from eager.codegen.arrays import Array, Lazy, Stored, is_trivial, ramp, scratch, uniform, value_of
from eager.codegen.building import Builder
from eager.codegen.elementwise import cost_of
from eager.codegen.patches import merge_patches, patched
from eager.ir.block import Block, Program
from eager.ir.dataflow import Graph, Kind

_DEAREST, _DEEPEST = 600, 60  # operations of one lazy element, and in one chain, which is followed by recursion
_REPEATED, _REPEATED_IN_MEMORY = 4, 24  # operations that cost less than a temporary: a small one, and a large one
_MOST_INDEX = 2**40
_LARGE = 2**17  # elements
_MOST_EXAMINED = 2**20  # elements of a constant


def _constant(builder: Builder, value: Value) -> Array:
    shape, dtype, data = value.shape, value.dtype, peek(value)
    axes = [k for k, n in enumerate(shape) if n > 1 and value.steps[k]]
    if not axes or not value.size:
        return uniform(s.literal(data.flat[0].item() if value.size else 0, dtype), shape, dtype)
    span = None
    if is_integer(dtype) and value.size <= _MOST_EXAMINED:
        span = int(data.min()), int(data.max())
        if (
            dtype == s.INT
            and axes == [k for k in axes[:1] if (np.diff(data, axis=k) == 1).all()]
            and span[1] - span[0] < value.size
        ):
            return ramp(shape, dtype, axes[0] - len(shape), s.Affine(span[0]))
    strides = tuple(step * dtype.itemsize for step in value.steps)
    return Stored(shape, dtype, builder.absolute(place_in_buffer(value), value), s.ZERO, strides, span)


def _stored_slots(graph: Graph) -> set[int]:
    """The values that would be computed too often if they stayed lazy."""
    weights: defaultdict[int, int] = defaultdict(int)
    for slot, node in graph.nodes.items():
        if node.kind is Kind.POINTWISE or node.kind is Kind.COPY or node.primitive in (viewing, gather):
            kinds = [graph.specs[each] for each in node.operands]
            cost = cost_of(node.primitive, kinds) if node.kind is Kind.POINTWISE else int(node.primitive is gather)
            weights[slot] = cost + sum(weights[each] for each in set(node.operands) if graph.specs[each].size > 1)
        elif node.operands and reductions.has_rule(node.primitive, graph.specs[node.operands[0]], node.spec):
            terms = graph.specs[node.operands[0]].size // max(node.spec.size, 1)
            weights[slot] = terms * (1 + weights[node.operands[0]]) * (terms <= reductions.UNROLLED)
    # For each value, the loops that would compute it, each with the views on the way there, and how often.
    demands: defaultdict[int, dict[Any, float]] = defaultdict(dict)
    for k, slot in enumerate(graph.results):
        demands[slot]["result", k] = 1
    stored = set()
    for slot, node in reversed(graph.nodes.items()):
        own, size = demands.pop(slot, {}), node.spec.size
        if (sum(own.values()) - 1) * weights[slot] > (_REPEATED_IN_MEMORY if size >= _LARGE else _REPEATED):
            stored.add(slot)
        if slot in stored or not weights[slot] or size <= 1:
            own = own if node.primitive is viewing and slot not in stored and size > 1 else {slot: 1}
        if node.kind is Kind.STORE:
            size = node.params.size
        elif node.primitive in (scatter, scatter_add):
            size = graph.specs[node.operands[1]].size
        is_lazy = node.kind in (Kind.POINTWISE, Kind.COPY, Kind.STORE) or node.primitive in (viewing, gather)
        for each in set(node.operands):
            share = size / max(graph.specs[each].size, 1) if is_lazy else 1
            share = node.operands.count(each) if node.primitive is patched else share
            share = 2**30 if isinstance(node.primitive, Program) else share
            moved = node.primitive in (viewing, gather) or not (is_lazy or node.primitive is push)
            demands[each] |= {(key, slot) if moved else key: count * share for key, count in own.items()}
    return stored


class Frame:
    """It may write the buffers that it makes, and its ``homes``, which are where its results must end up."""

    def __init__(self, builder: Builder, block: Block, inputs: list[Array], homes: dict[int, Stored]) -> None:
        self.builder, self.homes = builder, homes
        self.graph = graph = Graph(block, block.inputs, len(block.inputs))
        merge_patches(graph)
        self.uses = Counter([each for node in graph.nodes.values() for each in node.operands] + graph.results)
        self.stored = _stored_slots(graph)
        self.bound_for = {slot: x for k, x in homes.items() for slot in graph.lineage(graph.results[k])}
        self.picks: defaultdict[int, list[int]] = defaultdict(list)  # the results of each node that has several
        for slot, node in graph.nodes.items():
            if node.primitive is None:
                self.picks[node.operands[0]].append(slot)
        self.values: dict[int, Any] = {}
        self.depths: dict[int, int] = {}
        self.reading: dict[int, Any] = {}  # those of them that depend on memory
        for slot, value in graph.constants.items():
            self.define(slot, _constant(builder, value))
        for k, array in enumerate(inputs):
            if isinstance(array, Stored) and not any(array is home for home in homes.values()):
                array = replace(array, is_lent=True)
            self.define(~k, array)

    def define(self, slot: int, array: Any) -> None:
        if not self.uses[slot]:
            return
        if value_of(array) is None:
            if array.size <= 1:
                value = self.builder.only(array) if array.size else s.literal(0, array.dtype)
                array = uniform(value, array.shape, array.dtype)
            elif isinstance(array, Lazy) and slot >= 0:
                depth = 1 + max((self.depths.get(x, 0) for x in self.graph.nodes[slot].operands), default=0)
                if array.cost > _DEAREST or depth > _DEEPEST or (slot in self.stored and not is_trivial(array)):
                    array, depth = self._stored_with_range(slot, array), 0
                self.depths[slot] = depth
        self.values[slot] = array
        if array.reads:
            self.reading[slot] = array

    def _stored_with_range(self, slot: int, array: Lazy) -> Array:
        """Indices keep their range, which saves checks. They are not Stored, so no write can make that untrue."""
        builder = self.builder
        sample = builder.sample(array) if array.dtype == s.INT and slot not in self.bound_for else None
        if sample is None or max(-sample.low, sample.high) > _MOST_INDEX:
            return self.materialised(slot, array)
        own = replace(builder.copied(array), limits=(sample.low, sample.high))
        return Lazy(own.shape, own.dtype, partial(builder.element, own), own.reads, own.cost)

    def release(self, slots: Iterable[int]) -> None:
        for slot in slots:
            self.uses[slot] -= 1
            if not self.uses[slot]:
                self.values.pop(slot, None)
                self.reading.pop(slot, None)

    def _readers(self, region: Stored) -> list[int]:
        return [slot for slot, array in self.reading.items() if any(map(region.overlaps, array.reads))]

    def place_for(self, slot: int, shape: tuple[int, ...], dtype: Any, others: Iterable[Array] = ()) -> Stored:
        """Memory for a value: its home if that is free, which saves a copy."""
        home = self.bound_for.get(slot)
        if home is None or (home.shape, home.dtype) != (shape, dtype) or self._readers(home):
            return scratch(shape, dtype)
        return scratch(shape, dtype) if any(home.overlaps(x) for each in others for x in each.reads) else home

    def materialised(self, slot: int, array: Array, others: Iterable[Array] = ()) -> Stored:
        outside: Any = getattr(array, "outside", None)
        is_free = self.is_writable(outside) and not self._readers(outside)
        if is_free and not any(outside.overlaps(x) for each in others for x in each.reads):
            self.builder.write(outside, array)  # only what is inside the span
            return outside  # type: ignore[no-any-return]
        place = self.place_for(slot, array.shape, array.dtype, others)
        return place if self.builder.try_write(place, array) else self.builder.copied(array)

    def is_writable(self, array: Array) -> bool:
        if not isinstance(array, Stored) or array.is_lent or array.overlaps_itself():
            return False
        return array.buffer.word is None and not array.buffer.is_record

    def cleared(self, whole: Array, region: Stored) -> bool:
        """Take the live values out of the way of a write to part of an array, unless to copy that would cost less."""
        readers = self._readers(region)
        if not self.is_writable(whole) or sum(self.values[slot].size for slot in readers) >= whole.size > 0:
            return False
        for slot in readers:
            self.values[slot] = self.reading[slot] = self.builder.copied(self.values[slot])
        return True

    def finish(self) -> list[Array]:
        """Move each result to its home, as if all at once. It gives them all; any other has one element."""
        results = [self.values[slot] for slot in self.graph.results]
        pending = {k: results[k] for k, home in self.homes.items() if not home.is_at(results[k])}

        def readers(k: int) -> list[int]:
            return [j for j, x in pending.items() if j != k and any(map(self.homes[k].overlaps, x.reads))]

        while pending:
            k = min(pending, key=lambda k: sum(pending[j].size for j in readers(k)))
            for j in readers(k):
                pending[j] = self.builder.copied(pending[j])
            self.builder.write(self.homes[k], pending.pop(k))
        return results
