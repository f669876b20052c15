"""The names behind each of Paddle's import paths."""

from collections.abc import Callable, Mapping
from typing import Any

MODULES: dict[str, Callable[[], Mapping[str, Any]]] = {"": dict}
