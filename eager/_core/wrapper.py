"""What makes a transform's result behave as a function: binding to an instance, pickling and printing."""

import inspect
import sys
from collections.abc import Callable
from functools import partial, reduce, update_wrapper
from types import FunctionType, MethodType
from typing import Any, Self

_OF_FUNCTIONS = ("__code__", "__defaults__", "__kwdefaults__", "__closure__", "__globals__", "__builtins__")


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


def _as_function(make: Callable[..., Any], operands: tuple[Any, ...]) -> Callable[..., Any]:
    """A Python function that does the same work, since cloudpickle rebuilds a function from its code and closure."""

    def transformed(*args: Any, **kwargs: Any) -> Any:
        return make(*operands)(*args, **kwargs)

    return transformed


class Transformed(FunctionLike, partial[Any]):
    """A transform's result. It is a ``partial`` so that a call passes through no Python of its own."""

    __slots__ = ("_f", "_recipe", "_transform")  # `update_wrapper` would copy a `__dict__` into another wrapper

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return FunctionType  # for `inspect.isfunction`

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_FUNCTIONS:
            raise AttributeError(f"'function' object has no attribute {name!r}", name=name, obj=self)
        return getattr(self.func if type(self.func) is FunctionType else _as_function(*self._recipe), name)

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
