"""Faces that run MindSpore and Paddle programs: ``eager.compat.mindspore`` and ``eager.compat.paddle``."""

from eager.compat._imports import FACES, install, uninstall

__all__ = ["install", "uninstall"]
install.__module__ = uninstall.__module__ = __name__


def __dir__() -> list[str]:
    return [*__all__, *FACES]


def __getattr__(name: str) -> object:
    if name not in FACES:
        raise AttributeError(f"module 'eager.compat' has no attribute {name!r}")
    return __import__(f"{__name__}.{name}", fromlist=["*"])
