"""Meshes: ranks arranged along named axes."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.dtypes import is_integer
from eager.distributed.job import collectives


class ProcessMesh:
    """Ranks in an array of any shape. ``dim_names`` default to ``d0``, ``d1``, ..., and equality ignores them.

    >>> mesh = ProcessMesh([[0, 1], [2, 3]], ["x", "y"])
    >>> mesh[1], mesh.get_dim_size("y")
    (ProcessMesh([2, 3], dim_names=['y']), 2)
    """

    def __init__(self, mesh: Any, dim_names: Sequence[str] | None = None) -> None:
        try:
            ranks = np.array(mesh)
        except ValueError:
            raise ValueError(f"ProcessMesh: the lists of ranks must be equally long, unlike {mesh}") from None
        if ranks.ndim == 0 or ranks.size == 0:
            raise ValueError(f"ProcessMesh: expected a list of ranks with at least one in it, not {mesh!r}")
        if not is_integer(ranks.dtype):
            raise TypeError(f"ProcessMesh: ranks must be integers, not {ranks.dtype}")
        ids: list[int] = ranks.ravel().tolist()
        if min(ids) < 0:
            raise ValueError(f"ProcessMesh: rank {min(ids)} is negative")
        if len(set(ids)) < len(ids):
            raise ValueError(f"ProcessMesh: rank {max(ids, key=ids.count)} is repeated")
        if collectives.is_job and max(ids) >= collectives.size:
            raise ValueError(f"ProcessMesh: it names rank {max(ids)}, but the job has only {collectives.size} ranks")
        names = tuple(f"d{i}" for i in range(ranks.ndim)) if dim_names is None else tuple(dim_names)
        if isinstance(dim_names, str) or not all(isinstance(name, str) for name in names):
            raise TypeError(f"ProcessMesh: dim_names must be a list of strings, not {dim_names!r}")
        if len(names) != ranks.ndim or len(set(names)) < len(names):
            raise ValueError(f"ProcessMesh: shape {ranks.shape} needs {ranks.ndim} different names, not {list(names)}")
        self._shape: tuple[int, ...] = ranks.shape
        self._ids, self._names = tuple(ids), names
        self._hash = hash((self._shape, self._ids))

    @property
    def shape(self) -> list[int]:
        """The length of each axis."""
        return list(self._shape)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._shape)

    @property
    def process_ids(self) -> list[int]:
        """The ranks, in C order."""
        return list(self._ids)

    @property
    def dim_names(self) -> list[str]:
        """The name of each axis."""
        return list(self._names)

    @property
    def mesh(self) -> NDArray[np.int64]:
        """The ranks, as an array of the mesh's shape."""
        return np.array(self._ids, np.int64).reshape(self._shape)

    def _axis(self, dim: str | int) -> int:
        if dim in self._names:
            return self._names.index(dim)
        if isinstance(dim, str) or not -self.ndim <= operator.index(dim) < self.ndim:
            raise ValueError(f"the mesh has no axis {dim!r}; its axes are {self.dim_names}")
        return dim % self.ndim

    def get_dim_size(self, dim: str | int) -> int:
        """The length of the axis with this name or number."""
        return self._shape[self._axis(dim)]

    def get_mesh_with_dim(self, dim_name: str | int, index: int | None = None) -> "ProcessMesh":
        """The mesh with that axis first, or with ``index`` the part of it at that place on the axis."""
        axis = self._axis(dim_name)
        names = [self._names[axis], *self._names[:axis], *self._names[axis + 1 :]]
        moved = ProcessMesh(np.moveaxis(self.mesh, axis, 0), names)
        return moved if index is None else moved[index]

    def __getitem__(self, key: int | slice | tuple[int | slice, ...]) -> "ProcessMesh":
        parts = key if isinstance(key, tuple) else (key,)
        ranks = self.mesh[tuple(part if isinstance(part, slice) else operator.index(part) for part in parts)]
        names = [name for i, name in enumerate(self._names) if i >= len(parts) or isinstance(parts[i], slice)]
        return ProcessMesh(ranks, names) if names else ProcessMesh([ranks])

    def __contains__(self, rank: object) -> bool:
        return rank in self._ids

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, ProcessMesh) and (self._shape, self._ids) == (other._shape, other._ids)
        )

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessMesh, (self.mesh.tolist(), self.dim_names)

    def __repr__(self) -> str:
        return f"ProcessMesh({self.mesh.tolist()}, dim_names={self.dim_names})"
