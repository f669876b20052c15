"""``numpy.random``, with NumPy's streams. It shuffles tensors too, and says when ``jit`` or ``vmap`` reuses a draw."""

import sys
from types import ModuleType
from typing import Any

import numpy as np

from eager.numpy import _generators

__all__ = list(np.random.__all__)
__path__: list[str] = []  # so that NumPy's submodules can be imported from here

globals().update(_generators.NAMES)


class _Module(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return getattr(np.random, name)

    def __dir__(self) -> list[str]:
        return dir(np.random)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # As `random_state=`, SciPy and scikit-learn take NumPy's own module or else what passes for a RandomState.
        return np.random.RandomState


sys.modules[__name__].__class__ = _Module
