"""Sharded tensors. One process holds every rank's piece; under ``mpiexec``, each process holds its own."""

from eager._core.exports import publish
from eager.distributed import engine as _engine  # noqa: F401  (it installs itself)
from eager.distributed.drawing import visualize
from eager.distributed.job import get_rank, get_world_size
from eager.distributed.mesh import ProcessMesh
from eager.distributed.placements import DistAttr, Partial, Placement, Replicate, Shard
from eager.distributed.tensors import (
    dtensor_from_fn,
    dtensor_from_local,
    reshard,
    shard_layer,
    shard_tensor,
    unshard_dtensor,
)

__all__ = [
    "DistAttr",
    "Partial",
    "Placement",
    "ProcessMesh",
    "Replicate",
    "Shard",
    "dtensor_from_fn",
    "dtensor_from_local",
    "get_rank",
    "get_world_size",
    "reshard",
    "shard_layer",
    "shard_tensor",
    "unshard_dtensor",
    "visualize",
]
__dir__ = publish(globals())
