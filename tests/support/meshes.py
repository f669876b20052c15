"""What the tests of sharding share. In an MPI job the meshes span its ranks."""

import itertools

import numpy as np

import eager
from eager import distributed as dist
from eager.distributed import Partial, ProcessMesh, Replicate, Shard, shard_tensor

IN_A_JOB = dist.get_world_size() > 1
RANKS = dist.get_world_size() if IN_A_JOB else 4
LINE = ProcessMesh(range(RANKS))
PLANE = ProcessMesh(np.arange(RANKS).reshape(2, -1), ["x", "y"])
PAIR = ProcessMesh([1, 0])  # backwards, and in a larger job only a part of it
COLLECTIVES = {"all_gather", "all_to_all", "all_reduce", "reduce_scatter", "halo"}


def collectives(f):
    with eager.profile() as run:
        f()
    return [event.name for event in run.events if event.name in COLLECTIVES]


def held(mesh):
    return [rank for rank in mesh.process_ids if rank == dist.get_rank() or not IN_A_JOB]


def spread(a, mesh, placements):
    """``shard_tensor``, but with partial sums whose pieces all count and have mixed signs."""
    x = shard_tensor(a, mesh, placements)
    if Partial() not in placements or a.dtype.kind not in "fc":
        return x
    weights = dict.fromkeys(mesh.process_ids, 1.0)
    for axis, placement in enumerate(placements):
        count = mesh.shape[axis]
        for place, rank in np.ndenumerate(mesh.mesh):
            if placement == Partial() and count > 1:
                weights[rank] *= [2.0, -1.0, 0.5, -0.5][place[axis]]
    whole = shard_tensor(a, mesh, [Replicate() if each == Partial() else each for each in placements])
    pieces = [whole.local_value(rank) * weights[rank] if rank in held(mesh) else a for rank in mesh.process_ids]
    return dist.dtensor_from_local(pieces, mesh, placements)


def every_placement(mesh, ndim):
    return list(map(list, itertools.product([Replicate(), Partial(), *map(Shard, range(ndim))], repeat=mesh.ndim)))
