"""The names behind each of Paddle's import paths."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import eager
from eager.compat.paddle import (
    _autograd,
    _callbacks,
    _context,
    _creation,
    _distributed,
    _graph,
    _io,
    _layers,
    _math,
    _methods,
    _model,
    _optimizers,
    _parameters,
    _schedules,
    _sequences,
    _shapes,
    _static,
    _tensor,
    _vision,
)
from eager.compat.paddle._calls import operations

Names = dict[str, Any]


def _from(source: Any, names: str) -> Names:
    return {name: source[name] if isinstance(source, dict) else getattr(source, name) for name in names.split()}


_DTYPES = "bool uint8 int8 int16 int32 int64 bfloat16 float16 float32 float64 complex64 complex128"
_FUNCTIONS = {
    **operations(_math.FUNCTIONS | _math.NOT_METHODS | _shapes.FUNCTIONS | _shapes.NOT_METHODS),
    **_creation.NAMES,
    **_methods.PREDICATES,
    "is_tensor": lambda x: isinstance(x, (eager.Tensor, _graph.Value)),
    "create_parameter": _parameters.create_parameter,
}
_PLACES = _from(_context, "CPUPlace CUDAPlace")
# The OpenCL devices are reached by name, and a program that asks this goes on to use CUDA itself.
_DEVICE = {**_from(_context, "set_device get_device"), "is_compiled_with_cuda": lambda: False}
_FRAMEWORK = {
    **_from(_context, "in_dynamic_mode set_default_dtype get_default_dtype no_grad"),
    **_PLACES,
    "ParamAttr": _parameters.ParamAttr,
}
_PROGRAMS = _from(_static, "Program program_guard default_main_program default_startup_program")
_MODES = {"in_dygraph_mode": _context.in_dynamic_mode, "in_pir_mode": lambda: _context.settings.static}
_PIR = {"Value": _graph.Value, "Program": _graph.Program}
_CORE = {**_PLACES, **_from(_DEVICE, "is_compiled_with_cuda"), "Place": _context.Place}
_NN = {**_layers.LAYERS, **_sequences.NAMES, **_optimizers.CLIPPING}
_HOMES = {
    "io": _io.NAMES,
    "optimizer": _optimizers.NAMES,
    "optimizer.lr": _schedules.NAMES,
    "regularizer": _optimizers.REGULARIZERS,
    "callbacks": _callbacks.CALLBACKS,
    "metric": _callbacks.METRICS,
    "vision.transforms": _vision.TRANSFORMS,
    "vision.datasets": _vision.DATASETS,
    "vision.models": _vision.MODELS,
}
for _path, _names in {"nn": _NN, **_HOMES}.items():
    for _each in _names.values():
        _each.__module__ = f"eager.compat.paddle.{_path}"  # so that pickles name nothing private

# Paths that share their names are listed together.
_TABLE: dict[str, Names] = {
    "": {
        **{name: _context.dtype_of(name) for name in _DTYPES.split()},
        **_from(eager, "inf nan pi e newaxis finfo iinfo"),
        **_from(_context, "enable_static disable_static set_grad_enabled enable_grad"),
        **_FUNCTIONS,
        **_DEVICE,
        **_FRAMEWORK,
        **_from(_autograd, "grad save load"),
        **_from(_model, "Model summary"),
        "Tensor": _tensor.Tensor,
        "Size": _tensor.Size,
        "dtype": np.dtype,
        "is_grad_enabled": lambda: _context.thread.grad_enabled,
        "__version__": "3.3.1",
    },
    "tensor tensor.creation tensor.linalg tensor.logic tensor.manipulation tensor.math": _FUNCTIONS,
    "tensor.random tensor.search tensor.stat": _FUNCTIONS,
    "linalg": {**_from(_FUNCTIONS, "norm matmul"), **operations(_math.LINALG)},
    "device": _DEVICE,
    "framework": _FRAMEWORK | _MODES,
    "nn nn.layer nn.layer.activation nn.layer.common nn.layer.container nn.layer.conv nn.layer.layers": _NN,
    "nn.layer.loss nn.layer.norm nn.layer.pooling nn.layer.rnn nn.layer.transformer": _NN,
    "nn.functional nn.functional.activation nn.functional.common nn.functional.norm": _layers.FUNCTIONAL,
    "nn.initializer": _parameters.INITIALIZERS,
    "nn.clip": _optimizers.CLIPPING,
    "autograd": {"grad": _autograd.grad, **_from(_context, "no_grad enable_grad set_grad_enabled")},
    "jit": {"to_static": _autograd.to_static},
    "vision": {**_vision.TRANSFORMS, **_vision.DATASETS, **_vision.MODELS},
    **_HOMES,
    "static": {
        **_PROGRAMS,
        **_from(_static, "data Executor"),
        **_from(_FUNCTIONS, "create_parameter"),
        **_from(_autograd, "InputSpec"),
    },
    "pir base.libpaddle.pir": _PIR,
    "base": {**_PROGRAMS, **_PLACES, **_from(_DEVICE, "is_compiled_with_cuda"), "Executor": _static.Executor},
    "base.core base.libpaddle framework.core": _CORE,
    "base.dygraph": _from(_context, "guard no_grad"),
    "base.framework": {**_PROGRAMS, **_MODES, "EagerParamBase": _tensor.EagerParamBase},
    "distributed distributed.auto_parallel distributed.auto_parallel.api": _distributed.NAMES,
    "distributed.auto_parallel.placement_type": _from(_distributed.NAMES, "Partial Replicate Shard"),
    "distributed.auto_parallel.process_mesh": _from(_distributed.NAMES, "ProcessMesh"),
}

MODULES: dict[str, Callable[[], Mapping[str, Any]]] = {
    path: names.copy for paths, names in _TABLE.items() for path in paths.split(" ")
}
