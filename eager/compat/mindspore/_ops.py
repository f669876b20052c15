"""MindSpore's operators, gathered from their tables."""

from collections.abc import Callable, Mapping
from typing import Any

from eager.compat.mindspore import (  # noqa: F401  (importing one adds its rows)
    _ops_arrays,
    _ops_effects,
    _ops_grads,
    _ops_images,
    _ops_indexing,
    _ops_losses,
    _ops_math,
    _ops_norms,
    _ops_random,
    _ops_reductions,
    _ops_resizing,
)
from eager.compat.mindspore._ops_effects import constexpr
from eager.compat.mindspore._ops_table import (
    CLASSES,
    FUNCTIONS,
    GRADS,
    METHODS,
    Primitive,
    PrimitiveWithCheck,
    PrimitiveWithInfer,
    prim_attr_register,
)

__all__ = ["CLASSES", "FUNCTIONS", "GRADS", "METHODS", "MODULES", "Primitive"]

_BASICS: dict[str, Any] = {
    each.__name__: each for each in (Primitive, PrimitiveWithCheck, PrimitiveWithInfer, prim_attr_register, constexpr)
}
FUNCTIONS.update(_BASICS)

# Operators moved between these modules from release to release, so each has them all.
_CLASS_MODULES = "_inner_ops array_ops debug_ops image_ops linalg_ops math_ops nn_ops other_ops random_ops"
_FUNCTION_MODULES = "array_func clip_func linalg_func math_func nn_func other_func parameter_func random_func"

MODULES: dict[str, Callable[[], Mapping[str, Any]]] = {
    "ops.operations": lambda: CLASSES,
    "ops.operations._grad_ops": lambda: GRADS,
    **{f"ops.operations.{name}": lambda: CLASSES for name in _CLASS_MODULES.split()},
    "ops.primitive": lambda: {**_BASICS, "_primexpr": constexpr},
    "ops._primitive_cache": lambda: {"_get_cache_prim": lambda kind: kind},
    **{f"ops.function.{name}": lambda: FUNCTIONS for name in _FUNCTION_MODULES.split()},
}
