"""Faces that run MindSpore and Paddle programs: ``eager.compat.mindspore`` and ``eager.compat.paddle``."""

from eager._core.exports import publish
from eager.compat._imports import install, uninstall

__all__ = ["install", "uninstall"]
__dir__ = publish(globals(), "mindspore", "paddle")


def __getattr__(name: str) -> object:
    if name not in ("mindspore", "paddle"):
        raise AttributeError(f"module 'eager.compat' has no attribute {name!r}")
    return __import__(f"{__name__}.{name}", fromlist=["*"])
