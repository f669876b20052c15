"""The one sharding rule. For each axis of the mesh it picks a label of the primitive's ``axes`` to split.

If the label is in the result, the result is split there. If it was reduced, the result is partial. An operand that
is split anywhere else is resharded first. The rule sees no data, so its decisions are cached.
"""

import math
from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from eager._core.dispatch import Primitive
from eager._core.dtypes import is_half, is_inexact
from eager._core.path import Path
from eager._core.value import Value, spec
from eager._kernels.assign import InPlace, accumulator, viewing
from eager.distributed.collectives import REDUCTIONS
from eager.distributed.halos import Halo
from eager.distributed.layout import Grid, Layout, Shape, Split, Splits, grid_of, shape_of
from eager.distributed.mesh import ProcessMesh
from eager.distributed.paths import Parts, Range

# What is pending in the result when each rank has a part of a contracted axis.
_PRODUCTS = ("matmul", "conv", "conv_transpose", "conv_weight_grad")
_PENDING = {**dict.fromkeys([*_PRODUCTS, "scatter_add"], "sum"), **{name: name for name in REDUCTIONS}}
# Pointwise, and linear in all their operands together. The others say so in `linear`.
_ADDITIVE = {"add", "subtract", "negative", "positive", "conj", "stop_gradient", "anew"}

Labels = list[Hashable]  # one for each axis, with None where it must be whole


class Operand(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    splits: Splits | None  # None if it is dense
    shown: Splits | None  # what its placements say


class Task(NamedTuple):
    """One rank's call."""

    params: Any
    shape: Shape  # of its result
    window: tuple[tuple[int, Range], ...] = ()  # (axis of the view, part), where the rank has only some of a view
    idle: bool = False  # it has none of it


class Decision(NamedTuple):
    operands: tuple[Splits, ...]  # how each must be split
    produced: Splits  # how the ranks' results then are
    final: Splits | None  # how the result is to be, or None if it is dense
    tasks: tuple[Task, ...]  # for the ranks that this process plays
    widens: bool = False  # it is to run in float32, since partial results in halves would round or overflow
    halos: tuple[Halo, ...] = ()  # what the ranks must fetch from each other first
    veiled: tuple[int, ...] = ()  # as in a Layout


def _path_in(params: Any) -> Path | None:
    found = params[0] if type(params) is tuple and params else params
    return found if isinstance(found, Path) else None


def _writes_a_tensor(primitive: Primitive) -> bool:
    return primitive.name in ("assign", "scatter") or (
        isinstance(primitive, InPlace) and primitive is not accumulator()
    )


class _Problem:
    def __init__(
        self,
        grid: Grid,
        primitive: Any,
        params: Any,
        operands: Sequence[Operand],
        result: Operand,
        follows: bool,
        fetches: bool,
    ) -> None:
        self.fetches = fetches  # whether ranks may fetch halos
        self.halos: dict[int, Halo] = {}  # by the split of the path's source
        self.follows, self.followed = follows, False  # whether a cut may pass to another axis of a view, and did
        self.grid, self.primitive, self.params, self.operands, self.result = grid, primitive, params, operands, result
        self.splits = [each.splits or (None,) * len(grid.shape) for each in operands]
        self.writes = _writes_a_tensor(primitive)
        self.path = _path_in(params)
        self.pairs: dict[Hashable, tuple[int, int]] = {}  # the source's and the view's axis for each label of the path
        own, made = primitive.axes([spec(each.shape, each.dtype) for each in operands], params)
        if self.path is not None:
            own, made = self._path_labels(self.path, own, made)
        labels = [self._spelled_out(text, len(each.shape)) for text, each in zip(own, operands, strict=True)]
        self.made = self._spelled_out(made, len(result.shape))
        every = zip([*labels, self.made], [*operands, result], strict=True)
        long = {label for axes, each in every for label, length in zip(axes, each.shape, strict=True) if length != 1}
        # An axis that is broadcast is needed whole, and so is one that vanishes in some other way than a reduction.
        self.labels = [
            [
                None
                if (length == 1 and label in long) or not (label in self.made or primitive.name in _PENDING)
                else label
                for label, length in zip(axes, each.shape, strict=True)
            ]
            for axes, each in zip(labels, operands, strict=True)
        ]

    @staticmethod
    def _spelled_out(text: Sequence[str], ndim: int) -> Labels:
        """With a number for each leading axis, counted from the right as they broadcast."""
        own: Labels = [None if label == "*" else label for label in text]
        return [*range(len(own) - ndim, 0), *own][-ndim:] if ndim else []

    def _path_labels(self, path: Path, own: Any, made: Any) -> tuple[Any, Any]:
        source, view = map(list, path.labels())
        if self.params is path:
            # A reshape or a slice may keep each rank's block together though it does not keep the axis.
            parts, base = Parts.of(path), self.splits[0]
            for j in range(path.rank):
                if self.follows and source[j] == "*" and j - path.rank in base:
                    k = parts.follower(j, self._blocks(path, j), [k for k, each in enumerate(view) if each != "*"])
                    if k is not None:
                        source[j] = view[k] = chr(ord("a") + j)
                        self.followed = True
            own, made = ([source], view) if self.primitive is viewing else ([source, view], source)
        self.pairs = {label: (j, view.index(label)) for j, label in enumerate(source) if label != "*"}
        return own, made

    def _blocks(self, path: Path, j: int) -> list[tuple[Range, list[Range]]]:
        cuts = tuple(-1 if split == j - path.rank else None for split in self.splits[0])
        lengths = (path.source_shape[j], *path.shape)
        found = [[self.grid.box(cuts, (length,), place)[0] for length in lengths] for place in self.grid.ranks]
        return [(each[0], each[1:]) for each in found]

    def _straddles(self, split: Split) -> bool:
        """Whether a view drops or shifts the axis that its source is split on, by at most one axis of its own."""
        path = self.path
        if path is None or self.params is not path or path.flat or type(split) is not int or split < -path.rank:
            return False
        movers = Parts.of(path).movers(split + path.rank)
        cut = [each for each, count in zip(self.splits[0], self.grid.shape, strict=True) if count > 1]
        is_free = not any(k in movers and j - path.rank in cut for j, k in self.pairs.values())  # of any other cut
        return self.labels[0][split] is None and len(movers) <= 1 and is_free and path.size > 0

    def _can_clip(self) -> bool:
        """Whether each rank can read or write its own share of such a view."""
        base = self.operands[0]
        if self.primitive is viewing:
            return 2 * math.prod(self.result.shape) <= math.prod(base.shape)  # or gathering the source costs less
        return self.result.shape == base.shape

    def _halo(self, i: int) -> tuple[int, Halo] | None:
        """The axis of a slice that straddles the blocks along mesh axis ``i``, and the halo that lets it stay cut."""
        path, split = self.path, self.splits[0][i]
        assert path is not None and type(split) is int, "the view straddles the blocks"
        parts, j = Parts.of(path), split + path.rank
        if not (movers := parts.movers(j)) or self.splits[0].count(split) > 1:
            return None
        axis, (length, _, step) = movers[0] - path.ndim, parts.axes[movers[0]]
        blocks, chunks = (self.grid.chunks(i, each) for each in (parts.source[j], length))
        if self.primitive is viewing:
            ends = [sorted(parts.start[j] + k * step for k in (start, stop - 1)) for start, stop in chunks]
            wanted = [(low, high + 1) if a < b else (0, 0) for (low, high), (a, b) in zip(ends, chunks, strict=True)]
            return axis, Halo(0, i, split, blocks, tuple(wanted))
        if self.splits[1][i] != axis or self.operands[1].shape[axis] != length:
            return None
        return axis, Halo(1, i, axis, chunks, tuple(parts.overlap(j, block)[1] for block in blocks))

    def _label_for(self, i: int) -> Hashable:
        """The label that the largest operand is split on. A write must keep its target's."""
        found = [
            (math.prod(each.shape), -k, self.labels[k][split])
            for k, (each, split) in enumerate(zip(self.operands, [splits[i] for splits in self.splits], strict=True))
            if type(split) is int and self.labels[k][split] is not None
        ]
        if self.writes:  # or add a vmap's axis to it
            lacking = self.splits[0][i] is None
            found = [
                each
                for each in found
                if each[1] == 0 or (lacking and type(each[2]) is int and each[2] not in self.labels[0])
            ]
        return max(found, key=lambda each: each[:2])[2] if found else None

    def _summands(self, i: int) -> Sequence[int]:
        """The operands that can stay, or become, partial sums, so that the result is one."""
        pending = [k for k, splits in enumerate(self.splits) if splits[i] == "sum"]
        count, dtype = self.primitive.linear, self.result.dtype
        linear: Sequence[int] = range(len(self.operands) if count < 0 or self.primitive.name in _ADDITIVE else count)
        if self.primitive.name == "scale":
            linear = pending[:1]
        if not pending or not set(pending) <= set(linear) or (self.writes and 0 not in pending):
            return ()
        for k in pending:
            own = self.operands[k].dtype
            if own != dtype and not (is_inexact(own) and np.can_cast(own, dtype)):
                return ()
        # A replicated operand becomes a partial sum only for a total that further sums will be added to.
        gathers_terms = self.writes or self.primitive is accumulator() or self.primitive.name == "scatter_add"
        small = max(math.prod(self.operands[k].shape) for k in pending) < math.prod(self.result.shape) and count >= 0
        return linear if gathers_terms or (len(pending) == len(linear) and not small) else ()

    def along(self, i: int) -> tuple[list[Split], Split]:
        """How each operand must be split along mesh axis ``i``, and how the result then is."""
        others: list[Split] = [None] * (len(self.operands) - 1)
        own: Any = self.splits[0][i]
        if self._straddles(own):
            reads, clips = self.primitive is viewing, self._can_clip()
            # A small read is summed over the ranks, and only a write that each can make by itself takes a halo.
            if self.fetches and clips != reads and (found := self._halo(i)):
                axis, self.halos[own] = found
                return ([own], axis) if reads else ([own, axis], own)
            if clips:
                return [own, *others], "sum" if reads else own
        label = self._label_for(i)
        if label is None:
            summands = self._summands(i)
            return ["sum" if k in summands else None for k in range(len(self.operands))], "sum" if summands else None
        wanted: list[Split] = [axes.index(label) - len(axes) if label in axes else None for axes in self.labels]
        if label in self.made:
            return wanted, self.made.index(label) - len(self.made)
        if self.primitive.name == "scatter_add":
            wanted[0] = "sum"
        return wanted, _PENDING[self.primitive.name]

    def task(self, place: tuple[int, ...], base: Splits, produced: Splits) -> Task | None:
        """One rank's work, or None if its part of the view does not lie in its block of the source."""
        shape, path = shape_of(self.grid.box(produced, self.result.shape, place)), self.path
        cut = sorted({split for split in base if type(split) is int and path is not None and split >= -path.rank})
        if path is None or not cut:
            return Task(self.params, shape)
        parts = Parts.of(path)
        box, window = self.grid.box(base, self.operands[0].shape, place), []
        for split in cut:
            j, label = split + path.rank, self.labels[0][split]
            k: int | None
            block, halo = box[split], self.halos.get(split)
            if label in self.pairs:
                k, cuts = self.pairs[label][1], tuple(-1 if each == split else None for each in base)
                (part,) = self.grid.box(cuts, (path.shape[k],), place)
                k = None if part == (0, path.shape[k]) else k  # so as not to undo what another cut has made of it
            elif halo is not None and self.primitive is viewing:
                (k,), position = Parts.of(path).movers(j), place[halo.mesh_axis]
                block, part = halo.wanted[position], self.grid.chunks(halo.mesh_axis, path.shape[k])[position]
            else:
                k, part = Parts.of(path).overlap(j, block)
                if part[0] == part[1]:
                    return Task(None, shape, idle=True)
                window += [] if k is None or halo else [(k - path.ndim, part)]
            if (restricted := parts.restricted(j, block, k, part)) is None:
                return None
            parts = restricted
        return Task(parts.path() if self.params is path else (parts.path(), *self.params[1:]), shape, tuple(window))


@lru_cache(4096)
def decide(
    mesh: ProcessMesh, primitive: Primitive, params: Any, operands: tuple[Operand, ...], result: Operand
) -> Decision:
    """The result's placements follow from the operands' placements, and the work from how the operands really lie."""
    found = _decided(mesh, primitive, params, operands, result, True)
    if not found.halos and all(each.splits == each.shown for each in operands):
        return found
    shown = _decided(mesh, primitive, params, tuple(x._replace(splits=x.shown) for x in operands), result, False)
    if shown.final is None or found.final is None or shown.widens or found.widens:
        return shown
    veiled = tuple(i for i, split in enumerate(found.final) if type(split) is int and shown.final[i] is None)
    if any(found.final[i] in shown.final for i in veiled):
        return shown  # one axis would be cut along two mesh axes, and its blocks would not be those of its placements
    final = tuple(found.final[i] if i in veiled else split for i, split in enumerate(shown.final))
    return found._replace(final=final, veiled=veiled)


def _decided(
    mesh: ProcessMesh, primitive: Primitive, params: Any, operands: tuple[Operand, ...], result: Operand, fetches: bool
) -> Decision:
    grid = grid_of(mesh)
    for follows in (True, False):
        problem = _Problem(grid, primitive, params, operands, result, follows, fetches)
        choices = [problem.along(i) for i in range(mesh.ndim)]
        wanted = tuple(zip(*[choice[0] for choice in choices], strict=True))
        produced = tuple(choice[1] for choice in choices)
        # Each cut was followed by itself. Together, or along a second mesh axis, they may not hold on some rank.
        if not problem.followed or all(problem.task(place, wanted[0], produced) for place in grid.ranks):
            break
    final: Splits | None = produced
    if problem.writes:
        kept = tuple(made if own is None else own for own, made in zip(problem.splits[0], produced, strict=True))
        final = None if operands[0].splits is None and not any(kept) else kept
    elif not result.shape:
        final = (None,) * mesh.ndim  # so that one rank alone can print a loss
    elif primitive is viewing:
        final = tuple(None if made == "sum" != own else made for own, made in zip(wanted[0], produced, strict=True))
    widens = is_half(result.dtype) and primitive.name in ("sum", "prod", *_PRODUCTS)
    widens &= any(isinstance(each, str) for each in produced)
    if widens:
        final = tuple(None if isinstance(each, str) else each for each in produced)
    tasks = tuple(task for place in grid.local if (task := problem.task(place, wanted[0], produced)))
    assert len(tasks) == len(grid.local), "a view that keeps its axes fits every block"
    return Decision(wanted, produced, final, tasks, widens, tuple(problem.halos.values()))


def described(value: Value, layout: Layout | None) -> Operand:
    return Operand(value.shape, value.dtype, layout and layout.splits, layout and layout.shown)
