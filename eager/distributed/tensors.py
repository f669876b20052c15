"""Making, moving and unmaking sharded tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from eager._core import ref, traits
from eager._core.convert import create, hold, operand
from eager._core.dispatch import dense, is_differentiated, settled, thread_state, unrecorded
from eager._core.memory import retain
from eager._core.parameter import Parameter, twin_of
from eager._core.tensor import Tensor
from eager._core.value import Value, spec
from eager._core.views import broadcast
from eager._kernels.pointwise import astype
from eager.distributed.job import collectives
from eager.distributed.layout import Layout, Shape, checked, grid_of, layout_for, shape_of
from eager.distributed.mesh import ProcessMesh
from eager.distributed.moves import Move, Recipe, blockwise, conformed, move, placed
from eager.distributed.placements import Placement, Replicate, Shard
from eager.distributed.resharding import assembled
from eager.transforms.imperative import move_grad

Placements = Sequence[Placement]


def _moved(x: Tensor, goal: Layout | None) -> Tensor:
    moved = move(operand(x), params=Move(goal, traits.layout_in(x), x.ndim))
    return hold(moved, traits.is_scalar(x))


def shard_tensor(data: Any, mesh: ProcessMesh, placements: Placements, dtype: DTypeLike | None = None) -> Tensor:
    """A copy of ``data``, which must be the same on every rank, spread over ``mesh``.

    ``placements`` has an entry for each axis of the mesh, and is padded with ``Replicate()``. A Parameter gives a
    Parameter named ``<name>.dist``.

    >>> x = shard_tensor(eager.arange(5), ProcessMesh([0, 1]), [Shard(0)])
    >>> x.local_value(0), x.local_value(1), x.sum().item()
    (Tensor([0, 1, 2]), Tensor([3, 4]), 10)
    """
    return _sharded_copy("shard_tensor", data, mesh, placements, dtype)


def dist_name(name: str | None) -> str | None:
    return name and f"{name.removesuffix('.dist')}.dist"


def _sharded_copy(operation: str, data: Any, mesh: ProcessMesh, placements: Placements, dtype: Any = None) -> Tensor:
    x = create(data, dtype, None, None)
    moved = _moved(x, layout_for(operation, mesh, placements, x.shape, x.dtype))
    if not isinstance(data, Parameter):
        return moved
    twin: Any = twin_of(data, moved)
    twin.name = dist_name(data.name)
    parameter: Parameter = twin
    return parameter


def reshard(x: Tensor, /, mesh: ProcessMesh, placements: Placements) -> Tensor:
    """A tensor with the same value and other placements, perhaps on another mesh. Gradients flow through it."""
    if not isinstance(x, Tensor):
        raise TypeError(f"reshard: expected a tensor, not {type(x).__name__}; use shard_tensor")
    return _moved(x, layout_for("reshard", mesh, placements, x.shape, x.dtype))


def unshard_dtensor(x: Tensor, /) -> Tensor:
    """The global value as an ordinary tensor on every rank. Gradients flow through it, and a Parameter stays one."""
    if not isinstance(x, Tensor) or not x.is_dist():
        raise ValueError("unshard_dtensor: the tensor is not sharded")
    if not isinstance(x, Parameter):
        return _moved(x, None)
    twin: Any = twin_of(x, _moved(x, None))
    twin.name = x.name and x.name.removesuffix(".dist")
    parameter: Parameter = twin
    return parameter


def shard_layer(
    layer: Any, mesh: ProcessMesh, shard_fn: Callable[[str, Any, ProcessMesh], object] | None = None
) -> Any:
    """Shard a Cell's parameters in place, and return it.

    ``shard_fn(name, cell, mesh)`` is called for each Cell from the root down, and replaces the parameters that it
    wants split by ``shard_tensor``'s results. All the others are replicated, and stay the objects that they were.
    """
    everywhere = Layout(mesh, (None,) * len(checked("shard_layer", mesh, [])))
    if not hasattr(layer, "cells_and_names"):
        raise TypeError(f"shard_layer: expected a Cell, not {type(layer).__name__}")
    for name, each in list(layer.cells_and_names()):
        if shard_fn is not None:
            shard_fn(name, each, mesh)
    for parameter in layer.get_parameters():
        # Moving even a sharded one tells jit that its recordings may hold a replaced parameter.
        with unrecorded():
            ref.relocate(parameter, operand(parameter if parameter.is_dist() else _moved(parameter, everywhere)))
        move_grad(parameter)
        parameter.name = dist_name(parameter.name)
    return layer


class Creator:
    """While it is a thread's ``creator``, the creation functions and random draws make sharded values through it."""

    def __init__(self, mesh: ProcessMesh, placements: list[Placement]) -> None:
        self.mesh = mesh
        self.placements = [each if each.is_shard() else Replicate() for each in placements]

    def suits(self, shape: Shape) -> bool:
        axes = [each.dim for each in self.placements if isinstance(each, Shard)]
        return bool(axes) and all(-len(shape) <= axis < len(shape) for axis in axes)

    def filled(self, value: Value, shape: Shape) -> Value:
        layout = layout_for("dtensor_from_fn", self.mesh, self.placements, shape, value.dtype)
        # Cutting a broadcast value costs nothing, and the cast then gives each piece memory of its own.
        return astype(conformed(broadcast(value, shape), layout), params=value.dtype)

    def blockwise(self, make: Callable[..., Value], shape: Shape, dtype: np.dtype[Any], *operands: Value) -> Value:
        layout = layout_for("dtensor_from_fn", self.mesh, self.placements, shape, dtype)
        return blockwise(*operands, params=Recipe(make, shape, dtype, layout))


@contextmanager
def creating(mesh: ProcessMesh, placements: list[Placement]) -> Iterator[None]:
    state = thread_state()
    outer, state.creator = state.creator, Creator(mesh, placements)
    try:
        yield
    finally:
        state.creator = outer


def dtensor_from_fn(
    fn: Callable[..., Any], mesh: ProcessMesh, placements: Placements, *args: Any, **kwargs: Any
) -> Tensor:
    """``fn(*args, **kwargs)``, sharded. Shapes are global, but ``eager``'s creation functions and random draws build
    only each rank's own piece, with the numbers that the whole tensor would have.

    >>> dtensor_from_fn(eager.arange, ProcessMesh([0, 1]), [Shard(0)], 6).local_value(1)
    Tensor([3, 4, 5])
    """
    with creating(mesh, checked("dtensor_from_fn", mesh, placements)):
        made = fn(*args, **kwargs)
    return _sharded_copy("dtensor_from_fn", made, mesh, placements)


def dtensor_from_local(local: Any, mesh: ProcessMesh, placements: Placements) -> Tensor:
    """The sharded tensor of which ``local`` is the piece of each rank that this process plays.

    ``local`` may also be a list with an array for each of ``mesh.process_ids``, of which each rank takes its own.
    """
    checked("dtensor_from_local", mesh, placements)
    grid = grid_of(mesh)
    several = isinstance(local, (list, tuple)) and all(isinstance(each, (Tensor, np.ndarray)) for each in local)
    if several and len(local) != len(grid.ranks):
        raise ValueError(f"dtensor_from_local: {len(local)} pieces are not one for each of {len(grid.ranks)} ranks")
    given = dict(zip(grid.ranks, local if several else [local] * len(grid.ranks), strict=True))
    pieces = [_own_piece(given[place]) for place in grid.local]
    mine = {place: (piece.shape, piece.dtype) for place, piece in zip(grid.local, pieces, strict=True)}
    found = {place: each for part in collectives.exchange(mine) for place, each in part.items()}
    origin = (0,) * mesh.ndim
    (first, dtype), layout = found[origin], layout_for("dtensor_from_local", mesh, placements, *found[origin])
    if any((len(shape), own) != (len(first), dtype) for shape, own in found.values()):
        raise ValueError(f"dtensor_from_local: the pieces differ in dtype or rank: {list(found.values())}")
    groups = [
        grid.group(origin, [i for i, split in enumerate(layout.splits) if split == axis])
        for axis in range(-len(first), 0)
    ]
    shape = tuple(sum(found[place][0][axis] for place in group) for axis, group in enumerate(groups))
    for place, rank in grid.ranks.items():
        if found[place][0] != (wanted := shape_of(grid.box(layout.splits, shape, place))):
            raise ValueError(
                f"dtensor_from_local: rank {rank} has shape {found[place][0]}, but its piece of {shape} is {wanted}; "
                f"shards are chunks of ceil(length / ranks)"
            )
    devices = {piece.device for piece in pieces or [_own_piece(given[origin])]}
    if len(devices) > 1:
        raise ValueError("dtensor_from_local: the pieces in one process must be on one device")
    return hold(assembled(spec(shape, dtype, devices.pop()), layout, pieces))


def _own_piece(data: Any) -> Value:
    x = create(data, None, None, None)
    if x.is_dist():
        raise ValueError("dtensor_from_local: a piece cannot itself be sharded")
    if is_differentiated(operand(x)):
        raise TypeError("dtensor_from_local would drop the gradient of its input; use shard_tensor on the whole")
    return retain(dense(operand(hold(operand(x)))))


def beneath_transforms(action: str, value: Any) -> Any:
    """A sharded value that has its pieces' data, for an ``action`` that can carry no gradient."""
    if is_differentiated(value):
        raise TypeError(
            f"{action} would drop the gradient of its input; use eager.stop_gradient(x) if that is intended"
        )
    if value.level == 1:
        return value
    if value.level:
        value = value.trace.reveal(value)
    else:
        dense(value)  # for which jit gives way, or refuses
    return beneath_transforms(action, settled(value))  # a transform that gives way leaves its wrapper on


def local_value(x: Tensor, rank: int | None) -> Tensor:
    value: Any = beneath_transforms("local_value", operand(x))
    mesh = value.inner.layout.mesh
    value = placed(value, Layout(mesh, value.inner.layout.shown))
    grid = grid_of(mesh)
    held = {grid.ranks[place]: value.inner.values[i] for place, i in zip(grid.local, value.inner.index, strict=True)}
    if rank is None:
        rank = collectives.rank if collectives.is_job or 0 in mesh else mesh.process_ids[0]
    if rank not in held:
        reason = f"is in another process than rank {collectives.rank}" if rank in mesh else f"is not in {mesh}"
        raise ValueError(f"local_value: rank {rank} {reason}")
    return hold(held[rank])
