"""``mindspore.numpy``: NumPy's functions with 32-bit defaults."""

from typing import Any

NAMES: dict[str, Any] = {}
