"""MindSpore's operators, gathered from their tables."""

from collections.abc import Callable, Mapping
from typing import Any

CLASSES: dict[str, Any] = {}
FUNCTIONS: dict[str, Any] = {}
GRADS: dict[str, Any] = {}
METHODS: dict[str, Any] = {}
MODULES: dict[str, Callable[[], Mapping[str, Any]]] = {
    "ops.operations": lambda: CLASSES,
    "ops.operations._grad_ops": lambda: GRADS,
}
