"""``paddle.distributed``: ``eager.distributed`` with Paddle's tensors, and in static mode."""

from collections.abc import Callable, Iterator
from typing import Any

import eager
from eager import distributed
from eager.compat._bridge import lower, unsupported
from eager.compat._tables import ANY, also, by_name
from eager.compat.paddle import _context, _graph
from eager.compat.paddle._calls import call
from eager.compat.paddle._layer import Layer
from eager.compat.paddle._optimizers import Optimizer
from eager.compat.paddle._promotion import tensor
from eager.compat.paddle._tensor import EagerParamBase, lifted
from eager.extend import copy_as, in_transform, leaves, map_leaves


class ReduceType:
    """What ``Partial`` may take."""

    kRedSum, kRedMax, kRedMin, kRedProd, kRedAvg, kRedAny, kRedAll = "sum", "max", "min", "prod", "avg", "any", "all"


def _run(name: str, function: Callable[..., Any], *args: Any) -> Any:
    return call(name, function, args, {}, records=_context.settings.static)


def _as_parameter(model: Any, found: Any, name: str | None) -> Any:
    """``found``, as a parameter of that name if ``model`` is one."""
    if isinstance(model, _graph.Parameter):
        return _graph.Parameter(found._output, name or model.name, model.trainable, model._variable)
    if isinstance(model, eager.Parameter) and isinstance(found, eager.Tensor):
        found = copy_as(found, EagerParamBase, model)
        found.name = name
    return found


def _sharded(data: Any, mesh: Any, placements: Any, dtype: Any, device: Any) -> Any:
    return distributed.shard_tensor(tensor(data, dtype, device), mesh, placements)


def shard_tensor(
    data: Any, mesh: Any, placements: Any, dtype: Any = None, place: Any = None, stop_gradient: bool | None = None
) -> Any:
    """A copy of ``data`` spread over ``mesh``. A parameter gives a parameter named ``<name>.dist``."""
    is_leaf = getattr(data, "is_leaf", False) and not in_transform()  # which gives a leaf
    with _context.set_grad_enabled(_context.thread.grad_enabled and not is_leaf):
        found = _run("shard_tensor", _sharded, data, mesh, placements, dtype, _context.device_of(place))
    if isinstance(data, (eager.Parameter, _graph.Parameter)):
        found = _as_parameter(data, found, data.name and f"{data.name.removesuffix('.dist')}.dist")
    elif is_leaf:
        found.stop_gradient = data.stop_gradient
    if stop_gradient is not None:
        found.stop_gradient = stop_gradient
    return found


def dtensor_from_fn(fn: Callable[..., Any], mesh: Any, placements: Any, *args: Any, **kwargs: Any) -> Any:
    """``fn(*args, **kwargs)``, sharded. Shapes are global."""
    if _context.settings.static:
        return shard_tensor(fn(*args, **kwargs), mesh, placements)
    return lifted(distributed.dtensor_from_fn(fn, mesh, placements, *args, **kwargs))


_dead_end = eager.custom_vjp(lambda whole, piece: whole).defvjp(
    lambda whole, piece: (whole, None),
    lambda *_: unsupported("a gradient through dtensor_from_local; pass x.detach(), or use shard_tensor on the whole"),
)


def dtensor_from_local(local_tensor: Any, mesh: Any, placements: Any) -> Any:
    """The sharded tensor of which ``local_tensor`` is each rank's piece."""
    if _context.settings.static or isinstance(local_tensor, _graph.Value):
        unsupported("dtensor_from_local in static mode")
    if not getattr(local_tensor, "is_leaf", True) and _context.thread.grad_enabled and not in_transform():
        whole = dtensor_from_local(local_tensor.detach(), mesh, placements)
        return _run("dtensor_from_local", _dead_end, whole, local_tensor)
    found = lifted(distributed.dtensor_from_local(lower(local_tensor), mesh, placements))
    found.stop_gradient = getattr(local_tensor, "stop_gradient", True) or not local_tensor.is_leaf
    return found


def reshard(dist_tensor: Any, mesh: Any, placements: Any) -> Any:
    """The same value with other placements, perhaps on another mesh."""
    return _run("reshard", distributed.reshard, dist_tensor, mesh, placements)


def unshard_dtensor(dist_tensor: Any) -> Any:
    """The global value as a dense tensor. A parameter stays one."""
    found = _run("unshard_dtensor", distributed.unshard_dtensor, dist_tensor)
    name = getattr(dist_tensor, "name", None)
    return _as_parameter(dist_tensor, found, name and name.removesuffix(".dist"))


def shard_layer(
    layer: Any, process_mesh: Any, shard_fn: Any = None, input_fn: Any = None, output_fn: Any = None
) -> Any:
    """Shard a Layer's parameters in place: as ``shard_fn(name, sublayer, mesh)`` says, and the rest replicated.

    ``input_fn(inputs, mesh)`` and ``output_fn(outputs, mesh)`` then replace the inputs and outputs of each call.
    """
    if not isinstance(layer, Layer) and (input_fn or output_fn):
        raise TypeError(f"shard_layer: expected a Layer, not {type(layer).__name__}")
    distributed.shard_layer(layer, process_mesh, shard_fn)
    for each in layer.parameters() if isinstance(layer, Layer) else ():
        if isinstance(each, _graph.Parameter) and not each.is_dist():
            vars(each).update(vars(shard_tensor(each, process_mesh, [])))
    if input_fn is not None:
        layer.register_forward_pre_hook(lambda _, inputs: _as_tuple(input_fn(inputs, process_mesh)))
    if output_fn is not None:
        layer.register_forward_post_hook(lambda _, inputs, outputs: output_fn(outputs, process_mesh))
    return layer


def _as_tuple(inputs: Any) -> Any:
    return tuple(inputs) if isinstance(inputs, list) else inputs


class ShardingStage1:
    """For ``shard_optimizer``: it splits a parameter's state along an axis of the mesh that has copies of it."""

    def __init__(self, sharding_mesh_dim: int | str, mesh: Any = None) -> None:
        self._along, self._mesh = sharding_mesh_dim, mesh

    def __call__(self, key: str, param: Any, accumulator: Any) -> Any:
        mesh = param.process_mesh or self._mesh
        if mesh is None or "beta" in key:
            return accumulator
        placements = param.placements or [distributed.Replicate()] * mesh.ndim
        along = mesh.dim_names.index(self._along) if isinstance(self._along, str) else self._along
        free = [axis for axis in range(param.ndim) if not any(each.is_shard(axis) for each in placements)]
        if free and placements[along].is_replicated():
            placements[along] = distributed.Shard(free[0])
        return shard_tensor(accumulator, mesh, placements)


@also(gradient_accumulation_steps=ANY)  # gradients add up between steps either way
def shard_optimizer(optimizer: Any, shard_fn: Callable[[str, Any, Any], Any] | None = None) -> Any:
    """The optimizer. Its state is sharded as its parameters are, or as ``shard_fn(name, param, state)`` returns it."""
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"shard_optimizer: expected an optimizer of paddle.optimizer, not {type(optimizer).__name__}")
    optimizer._place_with(shard_fn)
    return optimizer


class shard_dataloader:
    """A loader whose batches are on a mesh, and are cut along the axis ``shard_dims`` of it."""

    @also(input_keys=None, is_dataset_splitted=False, dense_tensor_idx=None)
    def __init__(self, dataloader: Any, meshes: Any, *, shard_dims: int | str | None = None) -> None:
        mesh, *others = leaves(meshes)
        if others or isinstance(shard_dims, (list, tuple)):
            unsupported("shard_dataloader with a mesh, or an axis of it, for each input")
        along = mesh.dim_names.index(shard_dims) if isinstance(shard_dims, str) else shard_dims
        self._loader, self._mesh = dataloader, mesh
        self._placements = [] if along is None else [*[distributed.Replicate()] * along, distributed.Shard(0)]

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        def placed(x: Any) -> Any:
            return shard_tensor(x, self._mesh, self._placements) if isinstance(x, eager.Tensor) else x

        return (map_leaves(placed, batch) for batch in self._loader)

    __call__ = __iter__


_SAME = "ProcessMesh Placement Replicate Shard Partial DistAttr get_rank get_world_size"
NAMES = {
    **{name: getattr(distributed, name) for name in _SAME.split()},
    **by_name(ReduceType, shard_tensor, dtensor_from_fn, dtensor_from_local, reshard, unshard_dtensor),
    **by_name(shard_layer, shard_optimizer, shard_dataloader, ShardingStage1),
}
