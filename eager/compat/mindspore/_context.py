"""The context: one set of settings for the whole process, among them the mode and the device."""

import warnings
from typing import Any

import eager
from eager.compat._bridge import refuse_target, unsupported

GRAPH_MODE, PYNATIVE_MODE = 0, 1
STRICT, COMPATIBLE, LAX = 0, 1, 2

# Each key's default and types. Those that would change a result are obeyed, or are in _ONLY_DEFAULT.
_KEYS: dict[str, tuple[Any, type | tuple[type, ...]]] = {
    "mode": (PYNATIVE_MODE, int),
    "device_target": ("CPU", str),
    "enable_graph_kernel": (False, bool),
    "device_id": (0, int),
    "graph_kernel_flags": ("", str),
    "save_graphs": (False, (bool, int)),
    "save_graphs_path": (".", str),
    "max_call_depth": (1000, int),
    "max_device_memory": ("1024GB", str),
    "variable_memory_max_size": ("0GB", str),
    "mempool_block_size": ("1GB", str),
    "memory_optimize_level": ("O0", str),
    "reserve_class_name_in_scope": (True, bool),
    "pynative_synchronize": (False, bool),
    "check_bprop": (False, bool),
    "enable_compile_cache": (False, bool),
    "compile_cache_path": ("", str),
    "enable_reduce_precision": (True, bool),
    "runtime_num_threads": (30, int),
    "inter_op_parallel_num": (0, int),
    "op_timeout": (900, int),
    "jit_syntax_level": (LAX, int),
    "jit_config": ({}, dict),
    "deterministic": ("OFF", str),
    "disable_format_transform": (False, bool),
    "auto_tune_mode": ("NO_TUNE", str),
    "memory_offload": ("OFF", str),
    "save_compile_cache": (False, bool),
    "load_compile_cache": (False, bool),
    "save_dump_path": (".", str),
    "debug_level": (0, int),
    "exec_order": ("bfs", str),
    "ascend_config": ({}, dict),
    "gpu_config": ({}, dict),
    "env_config_path": ("", str),
    "enable_auto_mixed_precision": (False, bool),
    "enable_profiling": (False, bool),
    "grad_for_scalar": (False, bool),
    "precompile_only": (False, bool),
    "enable_sparse": (False, bool),
    "enable_dump": (False, bool),
    "print_file_path": ("", str),
}
_CHOICES: dict[str, tuple[Any, ...]] = {
    "mode": (GRAPH_MODE, PYNATIVE_MODE),
    "device_target": ("CPU", "GPU", "Ascend", "Davinci"),
    "save_graphs": (0, 1, 2, 3),
    "memory_optimize_level": ("O0", "O1"),
    "jit_syntax_level": (STRICT, COMPATIBLE, LAX),
    "deterministic": ("ON", "OFF"),
    "memory_offload": ("ON", "OFF"),
    "debug_level": (0, 1),
    "exec_order": ("bfs", "dfs", "gpto"),
}
_ONLY_DEFAULT = """device_id ascend_config gpu_config env_config_path enable_auto_mixed_precision enable_profiling
    grad_for_scalar precompile_only enable_sparse enable_dump print_file_path""".split()
# The settings of automatic parallelism that describe one process, and are the only ones.
_ALONE = {"parallel_mode": "stand_alone", "device_num": 1, "global_rank": 0, "gradients_mean": False}

settings: dict[str, Any] = {key: default for key, (default, _) in _KEYS.items()}
_device = "cpu"
_warned = False


def device() -> str:
    """``eager``'s name for the device that the face computes on."""
    return _device


def _check(key: str, value: Any) -> None:
    if key not in _KEYS:
        raise ValueError(f"set_context: eager does not provide the key {key!r}; choose from {list(_KEYS)}")
    default, kinds = _KEYS[key]
    if not isinstance(value, kinds) or (kinds is int and isinstance(value, bool)):
        raise TypeError(f"set_context: {key} must be of type {type(default).__name__}, not {type(value).__name__}")
    if key in _CHOICES and value not in _CHOICES[key]:
        raise ValueError(f"set_context: {key} must be one of {_CHOICES[key]}, not {value!r}")
    least = int(key == "max_call_depth")
    if kinds is int and isinstance(value, int) and value < least:
        raise ValueError(f"set_context: {key} must be at least {least}, not {value}")
    if key == "device_target" and value not in ("CPU", "GPU"):
        refuse_target(str(value), 'device_target="CPU"', 'device_target="GPU"')
    if key in _ONLY_DEFAULT and value != default:
        unsupported(f"the context setting {key}={value!r}")


def _find(device_target: str) -> str:
    global _warned
    if device_target == "CPU":
        return "cpu"
    found = eager.empty(0, device="opencl").device
    if found.kind != "gpu" and not _warned:
        _warned = True
        message = f'device_target="GPU": no OpenCL driver offers a GPU, so eager computes on {found} ({found.name})'
        warnings.warn(message, RuntimeWarning, stacklevel=3)
    return found


def set_context(**kwargs: Any) -> None:
    """Change the settings given, or none of them. ``device_target="GPU"`` is the best OpenCL device."""
    global _device
    for key, value in sorted(kwargs.items(), key=lambda pair: pair[0] != "device_target"):  # which explains the others
        _check(key, value)
    if "device_target" in kwargs:
        _device = _find(kwargs["device_target"])
    settings.update(kwargs)


def get_context(attr_key: str) -> Any:
    """One setting."""
    if attr_key not in settings:
        raise ValueError(f"get_context: eager does not provide the key {attr_key!r}; choose from {list(_KEYS)}")
    return settings[attr_key]


def set_device(device_target: str, device_id: int | None = None) -> None:
    """``set_context`` for the device alone."""
    set_context(device_target=device_target, device_id=0 if device_id is None else device_id)


class ParallelMode:
    """What ``parallel_mode`` may name."""

    STAND_ALONE, DATA_PARALLEL, HYBRID_PARALLEL = "stand_alone", "data_parallel", "hybrid_parallel"
    SEMI_AUTO_PARALLEL, AUTO_PARALLEL = "semi_auto_parallel", "auto_parallel"


def set_auto_parallel_context(**kwargs: Any) -> None:
    """Refuse every setting but those of a process that runs alone."""
    for key, value in kwargs.items():
        if value != get_auto_parallel_context(key):
            unsupported(f"automatic parallelism ({key}={value!r})")


def get_auto_parallel_context(attr_key: str) -> Any:
    """One setting of a process that runs alone."""
    return _ALONE[attr_key] if attr_key in _ALONE else unsupported(f"automatic parallelism ({attr_key})")


def reset_auto_parallel_context() -> None:
    """Nothing: these settings cannot change."""


def snapshot() -> Any:
    """The whole context, for ``restore``."""
    return dict(settings), _device


def restore(state: Any) -> None:
    """Bring back the context of a ``snapshot``."""
    global _device
    settings.update(state[0])
    _device = state[1]


NAMES: dict[str, Any] = {
    **{f.__name__: f for f in (set_context, get_context, set_device, ParallelMode)},
    **{f.__name__: f for f in (set_auto_parallel_context, get_auto_parallel_context, reset_auto_parallel_context)},
    "GRAPH_MODE": GRAPH_MODE,
    "PYNATIVE_MODE": PYNATIVE_MODE,
    "STRICT": STRICT,
    "COMPATIBLE": COMPATIBLE,
    "LAX": LAX,
}
