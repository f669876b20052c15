"""Modules that stand for another library's, as ``eager.numpy`` and ``eager.scipy`` do."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Collection
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    def __init__(self, library: str, module_for: Callable[[str], ModuleType], own: Collection[str]) -> None:
        self.prefix, self.module_for, self.own = f"eager.{library}.", module_for, own

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        rest = name.removeprefix(self.prefix)
        if rest == name or rest[0] == "_" or rest in self.own:
            return None
        theirs = importlib.util.find_spec(name.removeprefix("eager."))
        return theirs and ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self.module_for(module.__name__.removeprefix("eager."))


def forward_imports(library: str, module_for: Callable[[str], ModuleType], own: Collection[str] = ()) -> None:
    """Make ``import eager.library.x`` give ``module_for("library.x")``, unless ``x`` is private or our ``own``."""
    sys.meta_path.insert(0, _Finder(library, module_for, own))


def mirror_module(name: str, ours: Callable[[str, Any], Any]) -> ModuleType:
    """A module with the names of the library's module ``name``. Each is ``ours(its name, the library's object)``."""
    source, module = importlib.import_module(name), ModuleType(f"eager.{name}")
    module.__doc__, module.__spec__ = source.__doc__, ModuleSpec(module.__name__, None)

    def lookup(key: str) -> Any:
        if key.startswith("__") and key != "__all__":
            raise AttributeError(f"module {module.__name__!r} has no attribute {key!r}")
        is_submodule = hasattr(source, "__path__") and key.isidentifier() and not hasattr(source, key)
        if is_submodule and importlib.util.find_spec(f"{name}.{key}"):
            importlib.import_module(f"{name}.{key}")
        found = getattr(source, key)
        if isinstance(found, ModuleType) and found.__name__ == f"{name}.{key}" and key[0] != "_":
            return importlib.import_module(f"{module.__name__}.{key}")
        return vars(module).setdefault(key, ours(key, found))

    vars(module).update(__getattr__=lookup, __dir__=lambda: [key for key in dir(source) if key[0] != "_"])
    if hasattr(source, "__path__"):
        module.__path__ = []
    return module
