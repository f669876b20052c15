"""The names behind each of MindSpore's import paths."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from eager.compat.mindspore import (
    _amp,
    _callbacks,
    _cell,
    _checkpoints,
    _composite,
    _context,
    _dataset,
    _dtypes,
    _graph,
    _initializers,
    _layers,
    _numpy,
    _ops,
    _optim,
    _sequences,
    _stateless,
    _tensor,
    _training,
    _transforms,
    _vision,
)
from eager.compat.mindspore._construction import tensor
from eager.compat.mindspore._model import Model
from eager.compat.mindspore._parameter import Parameter, ParameterTuple
from eager.compat.mindspore._tensor import Tensor

Names = Mapping[str, Any]

_TENSORS: Names = {"Tensor": Tensor}
_PARAMETERS: Names = {"Parameter": Parameter, "ParameterTuple": ParameterTuple}
_SEEDS: Names = {"set_seed": _initializers.set_seed, "get_seed": _initializers.get_seed}
_COMMON: Names = {**_dtypes.NAMES, **_TENSORS, **_PARAMETERS, **_SEEDS, **_graph.NAMES}
_LAYERS: Names = {
    **_layers.NAMES,
    **_sequences.NAMES,
    **_stateless.LAYERS,
    **_cell.NAMES,
    "get_activation": _stateless.get_activation,
}
_WRAPPERS: Names = {**_training.NAMES, **_amp.CELLS}
_NN: Names = {**_LAYERS, **_stateless.LOSSES, **_optim.NAMES, **_optim.SCHEDULES, **_WRAPPERS, **_callbacks.METRICS}
_TRAIN: Names = {**_checkpoints.NAMES, **_callbacks.CALLBACKS, **_amp.MANAGERS, "Model": Model}
_COMPOSITE: Names = {**_composite.NAMES, "GradOperation": _transforms.GradOperation}
_FUNCTIONS: Names = {**_ops.FUNCTIONS, **_transforms.NAMES, "stop_gradient": _transforms.stop_gradient}
_LOG: Names = {
    name: getattr(logging.getLogger("mindspore"), name) for name in "debug info warning error critical".split()
}

# So that pickles name nothing private.
_HOMES = {"nn": _NN, "train": _TRAIN, "dataset.vision": _vision.VISION, "dataset.transforms": _vision.GENERAL}
for _path, _names in {"amp": _amp.NAMES, **_HOMES}.items():
    for _each in _names.values():
        _each.__module__ = f"eager.compat.mindspore.{_path}"
# The first release's pickles name the modules that defined these then.
vars(_training).update(_checkpoints.NAMES)
vars(_tensor).update(tensor=tensor)

# Paths that share their names are listed together.
_TABLE: dict[str, Names] = {
    "common": _COMMON,
    "context": _context.NAMES,
    "dtype common.dtype": {**_dtypes.NAMES, "tensor": Tensor, "tensor_type": Tensor},
    "common.tensor": _TENSORS,
    "common.parameter": _PARAMETERS,
    "common.initializer": _initializers.NAMES,
    "common.seed": _SEEDS,
    "common.api common.jit_config common.mutable": _graph.NAMES,
    "log": _LOG,
    "nn": _NN,
    "nn.cell": {"Cell": _cell.Cell},
    "nn.layer nn.layer.activation nn.layer.basic nn.layer.container nn.layer.conv nn.layer.embedding": _LAYERS,
    "nn.layer.math nn.layer.normalization nn.layer.padding nn.layer.pooling": _LAYERS,
    "nn.layer.rnns nn.layer.transformer": _LAYERS,
    "nn.loss nn.loss.loss": _stateless.LOSSES,
    "nn.optim nn.optim.adam nn.optim.momentum nn.optim.optimizer nn.optim.sgd": _optim.NAMES,
    "nn.learning_rate_schedule": _optim.SCHEDULES,
    "nn.grad nn.grad.cell_grad nn.wrap nn.wrap.cell_wrapper nn.wrap.loss_scale": _WRAPPERS,
    "nn.reinforcement nn.reinforcement._batch_read_write": _cell.EXCHANGE,
    "numpy numpy.array_creations numpy.array_ops numpy.logic_ops numpy.math_ops": _numpy.NAMES,
    "ops": {**_ops.CLASSES, **_FUNCTIONS, **_COMPOSITE},
    "ops.function": _FUNCTIONS,
    "ops.function.grad ops.function.grad.grad_func ops.function.vmap_func": _transforms.NAMES,
    "ops.functional": {**_FUNCTIONS, "print": _ops.FUNCTIONS["print_"]},
    "ops.composite ops.composite.base": {**_FUNCTIONS, **_COMPOSITE},
    "ops.composite.array_ops ops.composite.clip_ops ops.composite.math_ops ops.composite.random_ops": _FUNCTIONS,
    "amp train.amp train.loss_scale_manager": _amp.NAMES,
    "train": {**_TRAIN, **_callbacks.METRICS},
    "train.callback": _callbacks.CALLBACKS,
    "train.metrics nn.metrics": _callbacks.METRICS,
    "train.model": {"Model": Model},
    "train.serialization": _checkpoints.NAMES,
    "dataset": _dataset.NAMES,
    "dataset.config": _dataset.CONFIG,
    "dataset.transforms dataset.transforms.c_transforms": _vision.GENERAL,
    "dataset.vision dataset.vision.c_transforms dataset.vision.utils": _vision.VISION,
}
_TOP: Names = {**_COMMON, **_context.NAMES, **_transforms.NAMES, **_TRAIN, "tensor": tensor}

MODULES: dict[str, Callable[[], Names]] = {
    "": lambda: {**_TOP, "__version__": "2.0.0+eager"},
    **_ops.MODULES,
    **{path: dict(names).copy for paths, names in _TABLE.items() for path in paths.split()},
}
