"""Layouts: a mesh and placements in the form that the rules use, and the block that each rank holds."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from eager._core.dtypes import category_of
from eager.distributed.job import collectives
from eager.distributed.mesh import ProcessMesh
from eager.distributed.placements import Partial, Placement, Replicate, Shard

# For one mesh axis: None if replicated, the tensor's axis counted from the right, or the pending reduction's name.
Split = int | str | None
Splits = tuple[Split, ...]
Shape = tuple[int, ...]
Box = tuple[tuple[int, int], ...]  # a start and a stop along each axis
Place = tuple[int, ...]  # a rank's coordinates in its mesh


class Layout(NamedTuple):
    """How a value lies. Along the ``veiled`` mesh axes it is cut, and yet its placement is ``Replicate()``.

    A slice that straddles the ranks' blocks is replicated, and so is what follows from it. To leave it cut until
    something needs the whole is what spares a stencil the gather.
    """

    mesh: ProcessMesh
    splits: Splits
    veiled: tuple[int, ...] = ()

    @property
    def shown(self) -> Splits:
        """The splits that its placements name."""
        return tuple(None if i in self.veiled else x for i, x in enumerate(self.splits)) if self.veiled else self.splits

    @property
    def is_cut(self) -> bool:
        return any(type(each) is int for each in self.splits)

    def seen_with(self, ndim: int) -> "Layout":
        """As one example of a ``vmap`` sees it, with only the last ``ndim`` axes."""
        splits = tuple(None if type(each) is int and each < -ndim else each for each in self.splits)
        return Layout(self.mesh, splits, self.veiled and tuple(i for i in self.veiled if splits[i]))

    def recut(self, split: Split) -> "Layout":
        """With this split along each mesh axis that cuts it now."""
        splits = tuple(split if type(each) is int else None for each in self.splits)
        return Layout(self.mesh, splits, self.veiled if type(split) is int else ())

    def outer_cut(self, ndim: int) -> "Layout | None":
        """How the first of ``ndim`` axes is cut, as the layout of a 1-d value, or None if it is whole."""
        splits = tuple(-1 if each == -ndim else None for each in self.splits)
        return Layout(self.mesh, splits, tuple(i for i in self.veiled if splits[i])) if any(splits) else None

    def filled_from(self, other: "Layout") -> "Layout":
        """With the splits of ``other`` along the mesh axes where it is replicated."""
        splits = tuple(own or theirs for own, theirs in zip(self.splits, other.splits, strict=True))
        return Layout(
            self.mesh, splits, tuple(sorted([*self.veiled, *(i for i in other.veiled if not self.splits[i])]))
        )

    def placements(self, ndim: int) -> list[Placement]:
        return [
            Replicate() if each is None else Partial(each) if isinstance(each, str) else Shard(each + ndim)
            for each in self.shown
        ]


def checked(operation: str, mesh: Any, placements: Any) -> list[Placement]:
    """One placement for each axis of the mesh."""
    if not isinstance(mesh, ProcessMesh):
        raise TypeError(f"{operation}: mesh must be a ProcessMesh, not {type(mesh).__name__}")
    if not isinstance(placements, (list, tuple)) or not all(
        isinstance(each, (Replicate, Shard, Partial)) for each in placements
    ):
        raise TypeError(f"{operation}: placements must be a list of Replicate, Shard and Partial, not {placements!r}")
    if len(placements) > mesh.ndim:
        raise ValueError(f"{operation}: {len(placements)} placements are too many for a mesh of shape {mesh.shape}")
    if len({each for each in placements if each.is_partial()}) > 1:
        raise ValueError(f"{operation}: the Partial placements in {list(placements)} must have one reduce_type")
    return [*placements, *[Replicate()] * (mesh.ndim - len(placements))]


def layout_for(operation: str, mesh: Any, placements: Any, shape: Shape, dtype: np.dtype[Any]) -> Layout:
    splits: list[Split] = []
    for each in checked(operation, mesh, placements):
        if isinstance(each, Shard):
            if not -len(shape) <= each.dim < len(shape):
                raise ValueError(f"{operation}: the axis of {each} is out of range for shape {tuple(shape)}")
            splits.append(each.dim % len(shape) - len(shape))
        elif isinstance(each, Partial):
            if category_of(dtype) not in {"avg": "fc", "any": "b", "all": "b"}.get(
                each.reduce_type, category_of(dtype)
            ):
                raise TypeError(f"{operation}: a tensor of {dtype} cannot be {each}")
            splits.append(each.reduce_type)
        else:
            splits.append(None)
    return Layout(mesh, tuple(splits))


class Replicas(NamedTuple):
    """The ranks that this process plays, by their positions in ``Grid.local``, in sets that hold the same piece."""

    firsts: tuple[int, ...]  # one of each set
    sets: tuple[int, ...]  # the set of each


class Grid(NamedTuple):
    """A mesh's ranks by their coordinates."""

    shape: Shape
    ranks: dict[Place, int]
    local: tuple[Place, ...]  # of the ranks that this process plays

    def group(self, place: Place, axes: Sequence[int]) -> list[Place]:
        """The places that differ from this one only along these axes."""
        return [
            each
            for each in self.ranks
            if all(a == b or i in axes for i, (a, b) in enumerate(zip(each, place, strict=True)))
        ]

    def replicas(self, splits: Splits) -> Replicas:
        keys = [tuple(k for k, split in zip(place, splits, strict=True) if split) for place in self.local]
        distinct = list(dict.fromkeys(keys))
        return Replicas(tuple(map(keys.index, distinct)), tuple(map(distinct.index, keys)))

    def chunks(self, axis: int, length: int) -> tuple[tuple[int, int], ...]:
        """The ranges into which one mesh axis alone cuts a length."""
        chunk = -(-length // self.shape[axis])
        return tuple((min(k * chunk, length), min((k + 1) * chunk, length)) for k in range(self.shape[axis]))

    def box(self, splits: Splits, shape: Shape, place: Place) -> Box:
        """A rank's block. A later mesh axis cuts the chunks that an earlier one made."""
        box = [(0, length) for length in shape]
        for split, count, position in zip(splits, self.shape, place, strict=True):
            if type(split) is int:
                start, stop = box[split]
                chunk = -(-(stop - start) // count)
                box[split] = (min(start + position * chunk, stop), min(start + (position + 1) * chunk, stop))
        return tuple(box)


@lru_cache(256)
def grid_of(mesh: ProcessMesh) -> Grid:
    ranks = dict(zip(np.ndindex(*mesh.shape), mesh.process_ids, strict=True))
    local = [place for place, rank in ranks.items() if rank == collectives.rank or not collectives.is_job]
    return Grid(tuple(mesh.shape), ranks, tuple(local))


@lru_cache(1024)
def replicas_of(layout: Layout) -> Replicas:
    return grid_of(layout.mesh).replicas(layout.splits)


def shape_of(box: Box) -> Shape:
    return tuple(stop - start for start, stop in box)
