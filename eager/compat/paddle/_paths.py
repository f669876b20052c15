"""The names behind each of Paddle's import paths."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

import eager
from eager.compat.paddle import (
    _context,
    _creation,
    _distributed,
    _graph,
    _layers,
    _math,
    _methods,
    _parameters,
    _shapes,
    _static,
    _tensor,
)
from eager.compat.paddle._calls import operations

Names = dict[str, Any]


def _from(source: Any, names: str) -> Names:
    return {name: source[name] if isinstance(source, dict) else getattr(source, name) for name in names.split()}


_DTYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"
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

# Paths that share their names are listed together.
_TABLE: dict[str, Names] = {
    "": {
        **{name: np.dtype(name) for name in _DTYPES.split()},
        **_from(eager, "inf nan pi e newaxis finfo iinfo"),
        **_from(_context, "enable_static disable_static set_grad_enabled enable_grad"),
        **_FUNCTIONS,
        **_DEVICE,
        **_FRAMEWORK,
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
    "nn nn.layer nn.layer.activation nn.layer.common nn.layer.container nn.layer.conv nn.layer.layers": _layers.LAYERS,
    "nn.layer.loss nn.layer.norm nn.layer.pooling": _layers.LAYERS,
    "nn.functional nn.functional.activation nn.functional.common nn.functional.norm": _layers.FUNCTIONAL,
    "nn.initializer": {each.__name__: each for each in (*_parameters.INITIALIZERS, _parameters.calculate_gain)},
    "static": {**_PROGRAMS, **_from(_static, "data Executor"), "create_parameter": _parameters.create_parameter},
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
