"""A sharded value as blocks that different ranks keep in different files, and back again on any mesh."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eager._core.host import borrow
from eager._core.layout import as_dtype
from eager._core.memory import resident, retain
from eager._core.value import Value, spec
from eager.distributed.job import collectives
from eager.distributed.layout import Box, Grid, Layout, Place, Shape, Splits, grid_of, layout_for, shape_of
from eager.distributed.mesh import ProcessMesh
from eager.distributed.moves import placed
from eager.distributed.resharding import assembled, once_each, pieces_of
from eager.distributed.tensors import beneath_transforms

Reader = Callable[[int, Shape, tuple[slice, ...]], NDArray[Any]]  # given a rank, its block's shape and a part of that


def _cuts(splits: Splits) -> Splits:
    return tuple(each if type(each) is int else None for each in splits)


class Stored(NamedTuple):
    """How a value was stored, in what JSON can hold. The ranks may be more than this job has."""

    shape: Shape
    dtype: str
    ranks: Any  # nested lists
    names: list[str]
    cuts: Splits  # of the stored blocks
    splits: Splits  # of its placements
    job: int  # how many processes saved it

    @staticmethod
    def parsed(fields: Any) -> "Stored":
        try:
            found = Stored(**fields)
            found = found._replace(shape=tuple(found.shape), cuts=tuple(found.cuts), splits=tuple(found.splits))
            numbers = [*found.shape, *np.ravel(found.ranks).tolist()]
            cuts = [each for each in found.cuts + found.splits if type(each) is int]
            is_sound = all(type(each) is int and each >= 0 for each in numbers) and np.size(found.ranks)
            is_sound = is_sound and len(found.cuts) == len(found.splits) == np.ndim(found.ranks)
            as_dtype(found.dtype)
        except (TypeError, ValueError) as error:
            raise ValueError(f"its description of a sharded tensor is damaged: {error}") from error
        if not is_sound or found.cuts != _cuts(found.cuts) or not all(-len(found.shape) <= x < 0 for x in cuts):
            raise ValueError(f"its description of a sharded tensor is damaged: {fields}")
        return found

    def blocks(self) -> Iterator[tuple[Place, int, Box]]:
        """Each block that is not empty, with the place and the rank of the first that held it."""
        ranks = np.array(self.ranks)
        grid = Grid(ranks.shape, {}, ())
        for place, rank in np.ndenumerate(ranks):
            box = grid.box(self.cuts, self.shape, place)
            if all(shape_of(box)) and not any(k and not cut for k, cut in zip(place, self.cuts, strict=True)):
                yield place, int(rank), box

    def layout_on(self, mesh: ProcessMesh | None) -> Layout:
        fits = self.job in (1, collectives.size) and np.max(self.ranks) < collectives.size
        if mesh is None and collectives.is_job and not fits:
            mesh = ProcessMesh(range(collectives.size), self.names if len(self.names) == 1 else None)
        mesh = ProcessMesh(self.ranks, self.names) if mesh is None else mesh
        if not isinstance(mesh, ProcessMesh):
            raise TypeError(f"load: mesh must be a ProcessMesh, not {type(mesh).__name__}")
        placements = Layout(mesh, self.splits).placements(len(self.shape))
        if mesh.ndim != len(placements):
            placements = [each for each in placements if each.is_shard()][: mesh.ndim]
        return layout_for("load", mesh, placements, self.shape, as_dtype(self.dtype))

    def pieces(self, layout: Layout, read: Reader, device: int) -> list[Value]:
        """For each rank that this process plays, its piece. It reads nothing else, and communicates nothing."""

        def piece(box: Box) -> Value:
            found = np.empty(shape_of(box), as_dtype(self.dtype))
            for _, rank, block in self.blocks():
                common = tuple((max(a, c), min(b, d)) for (a, b), (c, d) in zip(box, block, strict=True))
                if all(start < stop for start, stop in common):
                    part = read(rank, shape_of(block), _within(common, block))
                    if part.dtype != found.dtype:
                        raise ValueError(f"the part of rank {rank} holds {part.dtype} in place of {found.dtype}")
                    found[_within(common, box)] = part
            return retain(resident(borrow(found), device))

        grid = grid_of(layout.mesh)
        return once_each(piece, [grid.box(layout.splits, self.shape, place) for place in grid.local])

    def value(self, layout: Layout, pieces: list[Value], device: int) -> Value:
        model = spec(self.shape, as_dtype(self.dtype), device)
        return placed(assembled(model, Layout(layout.mesh, _cuts(layout.splits)), pieces), layout)


def _within(inner: Box, outer: Box) -> tuple[slice, ...]:
    return tuple(slice(a - corner, b - corner) for (a, b), (corner, _) in zip(inner, outer, strict=True))


def taken_apart(value: Value) -> tuple[Stored, dict[int, Value]]:
    """How a sharded value is to be stored, and by rank the blocks that this process must write."""
    own = beneath_transforms("save", value)
    layout = own.inner.layout
    mesh, grid, cuts = layout.mesh, grid_of(layout.mesh), _cuts(layout.splits)
    stored = Stored(own.shape, own.dtype.name, mesh.mesh.tolist(), mesh.dim_names, cuts, layout.shown, collectives.size)
    held = dict(zip(grid.local, pieces_of(own, grid, cuts), strict=True))
    return stored, {rank: held[place] for place, rank, _ in stored.blocks() if place in held}
