"""Making ``import mindspore`` and ``import paddle`` find the faces.

A face's ``_paths.py`` has ``MODULES``: for each import path below the package, such as ``"common.dtype"``, a function
that gives the names in it. Every such module is made on first import, and holds those names alone.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from eager.compat._bridge import lacking

FACES = ("mindspore", "paddle")
_HOME = "eager.compat."


def table_of(face: str) -> Mapping[str, Callable[[], Mapping[str, Any]]]:
    modules: Mapping[str, Callable[[], Mapping[str, Any]]] = import_module(f"{_HOME}{face}._paths").MODULES
    return modules


def _split(name: str) -> tuple[str, str]:
    face, _, path = name.removeprefix(_HOME).partition(".")
    return face, path


def fill(name: str, namespace: dict[str, Any]) -> None:
    """Put the names of a face's module, and its submodules, into ``namespace``."""
    face, path = _split(name)
    table = table_of(face)
    names = dict(table[path]())
    below = [each.rpartition(".")[2] for each in table if each and each.rpartition(".")[0] == path]
    public = [each for each in names if not each.startswith("_")]
    namespace.update(names, __all__=public, __dir__=lambda: [*names, *below])
    namespace["__getattr__"] = lacking(f"{face}.{path}".rstrip("."))
    for each in below:
        child = import_module(f"{name}.{each}")
        namespace[each] = names.get(each, child)  # a function may have its module's name


class _Faces(MetaPathFinder, Loader):
    """Finds the modules below ``eager.compat.mindspore`` and ``eager.compat.paddle``."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        face, below = _split(name)
        # A face's own files are private, and are found as any others are.
        if not name.startswith(_HOME) or face not in FACES or not below or below.startswith("_"):
            return None
        if below not in table_of(face):
            raise ModuleNotFoundError(f"eager does not provide {face}.{below}", name=name)
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        fill(module.__name__, vars(module))


class _Aliases(MetaPathFinder, Loader):
    """Gives those same modules the frameworks' own names."""

    def __init__(self) -> None:
        self.faces: set[str] = set()

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        face, below = _split(name)
        if name.startswith(_HOME) or face not in self.faces:
            return None
        if below not in table_of(face):
            raise ModuleNotFoundError(f"eager does not provide {name}", name=name)
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        face, path = _split(name)
        for each in table_of(face) if not path else [path]:
            # All at once, or a later import would rebind a function that has its module's name.
            sys.modules[f"{face}.{each}".rstrip(".")] = import_module(f"{_HOME}{face}.{each}".rstrip("."))


_aliases = _Aliases()
sys.meta_path.insert(0, _Faces())


def _is_face(module: ModuleType | None) -> bool:
    return getattr(module, "__name__", "").startswith(_HOME)


def install(*faces: str) -> None:
    """Make ``import mindspore`` and ``import paddle``, or just the ``faces`` named, give ``eager``'s faces.

    It raises RuntimeError, and changes nothing, if the real package has been imported.
    """
    for face in faces or FACES:
        if face not in FACES:
            raise ValueError(f"install: there is no face {face!r}; choose from {list(FACES)}")
        if sys.modules.get(face) is not None and not _is_face(sys.modules[face]):
            raise RuntimeError(f"the real {face} is already imported; call eager.compat.install() before importing it")
    _aliases.faces.update(faces or FACES)
    if _aliases not in sys.meta_path:
        sys.meta_path.insert(0, _aliases)


def uninstall() -> None:
    """Undo ``install``. Modules that have imported a face keep it."""
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in _aliases.faces and _is_face(module):
            del sys.modules[name]
    _aliases.faces.clear()
    if _aliases in sys.meta_path:
        sys.meta_path.remove(_aliases)
