"""Placements: what a tensor does along one axis of a mesh."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from eager.distributed.collectives import REDUCTIONS
from eager.distributed.mesh import ProcessMesh


class Placement:
    """The base of ``Replicate``, ``Shard`` and ``Partial``."""

    def is_replicated(self) -> bool:
        """Whether this is a ``Replicate``."""
        return isinstance(self, Replicate)

    def is_shard(self, dim: int | None = None) -> bool:
        """Whether this is a ``Shard``: of the axis ``dim``, if that is given."""
        return isinstance(self, Shard) and dim in (None, self.dim)

    def is_partial(self) -> bool:
        """Whether this is a ``Partial``."""
        return isinstance(self, Partial)


@dataclass(frozen=True)
class Replicate(Placement):
    """Every rank along the mesh axis holds the same."""


@dataclass(frozen=True)
class Shard(Placement):
    """The tensor's axis ``dim`` is cut into chunks of ``ceil(length / ranks)``, so the last may be short or empty."""

    dim: int

    def __post_init__(self) -> None:
        if isinstance(self.dim, bool) or not hasattr(self.dim, "__index__"):
            raise TypeError(f"Shard: the axis must be an integer, not {self.dim!r}")
        object.__setattr__(self, "dim", operator.index(self.dim))

    def get_dim(self) -> int:
        """The axis that is cut."""
        return self.dim


@dataclass(frozen=True, repr=False)
class Partial(Placement):
    """The tensor is the sum, avg, prod, max, min, any or all of the ranks' pieces."""

    reduce_type: str = "sum"

    def __post_init__(self) -> None:
        if not isinstance(self.reduce_type, str) or self.reduce_type.lower() not in REDUCTIONS:
            raise ValueError(f"Partial: reduce_type must be one of {list(REDUCTIONS)}, not {self.reduce_type!r}")
        object.__setattr__(self, "reduce_type", self.reduce_type.lower())

    def __repr__(self) -> str:
        return f"Partial(reduce_type={self.reduce_type.upper()})"


class DistAttr:
    """Placements by tensor axis: for each, the name of the mesh axis that shards it, or None.

    >>> DistAttr(ProcessMesh([[0, 1], [2, 3]], ["x", "y"]), ["y", None]).placements
    [Replicate(), Shard(dim=0)]
    """

    def __init__(self, mesh: ProcessMesh, sharding_specs: Sequence[str | None]) -> None:
        if not isinstance(mesh, ProcessMesh):
            raise TypeError(f"DistAttr: mesh must be a ProcessMesh, not {type(mesh).__name__}")
        if not isinstance(sharding_specs, (list, tuple)):
            raise TypeError(f"DistAttr: sharding_specs must be a list, not {type(sharding_specs).__name__}")
        named = [name for name in sharding_specs if name is not None]
        if any(name not in mesh.dim_names or named.count(name) > 1 for name in named):
            raise ValueError(
                f"DistAttr: {sharding_specs} must name each of {mesh.dim_names} at most once, and no other"
            )
        self.process_mesh, self.sharding_specs = mesh, list(sharding_specs)
        self.dims_mapping = [-1 if name is None else mesh.dim_names.index(name) for name in sharding_specs]
        # Paddle's programs keep these two notes here. Nothing in eager reads them.
        self.dynamic_dims: list[int] = [0] * len(sharding_specs)
        self.chunk_id = 0

    @property
    def placements(self) -> list[Placement]:
        """The same as one placement for each axis of the mesh."""
        mapping, axes = self.dims_mapping, range(self.process_mesh.ndim)
        return [Shard(mapping.index(axis)) if axis in mapping else Replicate() for axis in axes]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DistAttr) and (self.process_mesh, self.dims_mapping) == (
            other.process_mesh,
            other.dims_mapping,
        )

    def __repr__(self) -> str:
        return f"DistAttr({self.process_mesh}, {self.sharding_specs})"
