"""What makes a transform's result behave as a function: binding to an instance, pickling and printing."""

import inspect
import sys
from collections.abc import Callable
from functools import partial, reduce, update_wrapper
from types import MethodType
from typing import Any, Self


def described(transform: str, f: Any) -> str:
    """The repr of ``transform(f)``."""
    name = f.__qualname__ if inspect.isroutine(f) and hasattr(f, "__qualname__") else type(f).__name__
    inner = repr(f).removeprefix("<function ").removesuffix(">") if isinstance(f, FunctionLike) else name
    return f"<function {transform}({inner})>"


class FunctionLike:
    _f: Callable[..., Any]
    _transform: str
    _recipe: tuple[Callable[..., Any], tuple[Any, ...]]  # the public call that makes an equal function

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)  # type: ignore[arg-type]

    def __repr__(self) -> str:
        return described(self._transform, self._f)

    def __reduce__(self) -> Any:
        # As a decorator it has taken the function's name, under which only it can be found.
        name = getattr(self, "__qualname__", "")
        found = reduce(
            lambda scope, part: getattr(scope, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else self._recipe  # type: ignore[comparison-overlap]


class _Bound(partial[Any]):
    def explain(self, *args: Any, **kwargs: Any) -> Any:
        return self.func.explain(*self.args, *args, **kwargs)  # type: ignore[attr-defined]


class Explainable(FunctionLike):
    """A fused or jitted function, whose ``explain`` is bound along with it."""

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)  # type: ignore[arg-type]

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name[0] == "_" or name == "explain"]


class Transformed(FunctionLike, partial[Any]):
    """A transform's result. It is a ``partial`` so that a call passes through no Python of its own."""

    def made_by(self, transform: Callable[..., Any], f: Callable[..., Any], /, **options: Any) -> Self:
        """Make this stand for ``transform(f, **options)``, under the name and docstring of ``f``."""
        self.__name__ = self.__qualname__ = self._transform = transform.__name__
        self._f, self._recipe = f, (partial(transform, **options), (f,))
        update_wrapper(self, f, updated=())
        return self

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: Any) -> Self:
        return self
