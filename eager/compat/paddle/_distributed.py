"""``paddle.distributed``: ``eager.distributed`` with Paddle's tensors, and in static mode."""

from collections.abc import Callable
from typing import Any

import eager
from eager import distributed
from eager._core.parameter import twin_of
from eager.compat._bridge import lower, unsupported
from eager.compat.paddle import _context, _graph
from eager.compat.paddle._calls import call
from eager.compat.paddle._layer import Layer
from eager.compat.paddle._promotion import tensor
from eager.compat.paddle._tensor import EagerParamBase, lifted
from eager.distributed.layout import checked
from eager.distributed.tensors import dist_name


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
        found = twin_of(model, found, EagerParamBase)
        found.name = name
    return found


def _sharded(data: Any, mesh: Any, placements: Any, dtype: Any, device: Any) -> Any:
    return distributed.shard_tensor(tensor(data, dtype, device), mesh, placements)


def shard_tensor(
    data: Any, mesh: Any, placements: Any, dtype: Any = None, place: Any = None, stop_gradient: bool | None = None
) -> Any:
    """A copy of ``data`` spread over ``mesh``. A parameter gives a parameter named ``<name>.dist``."""
    found = _run("shard_tensor", _sharded, data, mesh, placements, dtype, _context.device_of(place))
    if isinstance(data, (eager.Parameter, _graph.Parameter)):
        found = _as_parameter(data, found, dist_name(data.name))
    if stop_gradient is not None:
        found.stop_gradient = stop_gradient
    return found


def dtensor_from_fn(fn: Callable[..., Any], mesh: Any, placements: Any, *args: Any, **kwargs: Any) -> Any:
    """``fn(*args, **kwargs)``, sharded. Shapes are global."""
    checked("dtensor_from_fn", mesh, placements)
    if _context.settings.static:
        return shard_tensor(fn(*args, **kwargs), mesh, placements)
    return lifted(distributed.dtensor_from_fn(fn, mesh, placements, *args, **kwargs))


def dtensor_from_local(local_tensor: Any, mesh: Any, placements: Any) -> Any:
    """The sharded tensor of which ``local_tensor`` is each rank's piece."""
    if _context.settings.static or isinstance(local_tensor, _graph.Value):
        unsupported("dtensor_from_local in static mode")
    return lifted(distributed.dtensor_from_local(lower(local_tensor), mesh, placements))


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


_SAME = "ProcessMesh Placement Replicate Shard Partial DistAttr get_rank get_world_size"
_OWN = (ReduceType, shard_tensor, dtensor_from_fn, dtensor_from_local, reshard, unshard_dtensor, shard_layer)
NAMES = {name: getattr(distributed, name) for name in _SAME.split()} | {each.__name__: each for each in _OWN}
