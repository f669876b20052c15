"""What makes a fused or jitted function behave as a function: binding to an instance, and pickling."""

import sys
from collections.abc import Callable
from functools import partial, reduce
from typing import Any


class _Bound(partial[Any]):
    def explain(self, *args: Any, **kwargs: Any) -> Any:
        return self.func.explain(*self.args, *args, **kwargs)  # type: ignore[attr-defined]


class FunctionLike:
    _recipe: tuple[Callable[..., Any], tuple[Any, ...]]  # the public call that makes an equal function

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else _Bound(self, instance)  # type: ignore[arg-type]

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name[0] == "_" or name == "explain"]

    def __reduce__(self) -> Any:
        # As a decorator it has taken the function's name, under which only it can be found.
        name = getattr(self, "__qualname__", "")
        found = reduce(
            lambda scope, part: getattr(scope, part, None), name.split("."), sys.modules.get(self.__module__)
        )
        return name if found is self else self._recipe  # type: ignore[comparison-overlap]
