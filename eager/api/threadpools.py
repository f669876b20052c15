"""Putting the thread pool under ``threadpoolctl``, whichever of the two is imported first.

``threadpoolctl`` knows only the pools that have been registered with it, and has no entry points. Importing it here
would slow every program down, so this waits for the program to do so.
"""

import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from eager._core import pool

_NAME = "threadpoolctl"


def _register(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # before its version 3.2
        return

    class EagerController(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "eager"
        filename_prefixes = (os.path.basename(pool.__file__).lower(),)
        check_symbols = ("eager_thread_pool",)

        def get_num_threads(self) -> int:
            return pool.thread_count()

        def set_num_threads(self, num_threads: int) -> None:
            if num_threads > 0:  # BLAS takes the others without complaint, so programs pass them
                pool.set_thread_count(num_threads)

        def get_version(self) -> str:
            return str(sys.modules["eager"].__version__)

    threadpoolctl.register(EagerController)


class _RegisteringLoader:
    """Stands in for the module's own loader until the module runs."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module)


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != _NAME:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                spec.loader = spec.loader and _RegisteringLoader(spec.loader)
                return spec  # type: ignore[no-any-return]
        return None


def offer_to_threadpoolctl() -> None:
    if _NAME in sys.modules:
        _register(sys.modules[_NAME])
    else:
        sys.meta_path.insert(0, _Finder())
