"""Which modules are public, and what each of them does to the names that it exports."""

from collections.abc import Callable, Iterable
from typing import Any

SUBMODULES = tuple("ops random linalg fft special stats nn optim distributed testing extend compat".split())
PUBLIC = ("eager", *(f"eager.{name}" for name in SUBMODULES))


def adopt(module: str, items: Iterable[Any]) -> None:
    """Make ``module`` the home of what a private module defined, so that pickles and ``help`` name nothing private."""
    for item in items:
        home = getattr(item, "__module__", None) or ""
        if home.startswith("eager.") and home not in PUBLIC:
            item.__module__ = module


def publish(namespace: dict[str, Any], *unlisted: str) -> Callable[[], list[str]]:
    """Adopt what the module with these globals exports, and give its ``__dir__``: ``__all__`` and ``unlisted``."""
    names = namespace["__all__"]
    adopt(namespace["__name__"], map(namespace.get, names))
    return lambda: [*names, *unlisted]
