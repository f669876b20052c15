"""Making a face's functions and classes from rows."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from eager.compat._bridge import unsupported

Function = Callable[..., Any]
_Function = TypeVar("_Function", bound=Function)
ANY: Any = object()


def by_name(*items: Any) -> dict[str, Any]:
    """A table of functions or classes. A trailing underscore only keeps a built-in from being hidden."""
    return {each.__name__.rstrip("_"): each for each in items}


def only(what: str, **given: tuple[Any, Any]) -> None:
    """Refuse each argument that is not the default that it is paired with."""
    for name, (value, default) in given.items():
        if default is not ANY and value is not default and (default is None or value != default):
            unsupported(f"{what} with another {name} than {default!r}")


def also(**defaults: Any) -> Callable[[_Function], _Function]:
    """The framework's further keywords, which must keep these defaults. ``ANY`` is for one that changes no result."""

    def decorate(f: Any) -> Any:
        known, what = inspect.signature(f).parameters, f.__qualname__.removesuffix(".__init__")

        @wraps(f)
        def call(*args: Any, **kwargs: Any) -> Any:
            for key in [key for key in kwargs if key not in known]:
                if key not in defaults:
                    raise TypeError(f"{what}: eager does not provide the argument {key!r}")
                only(what, **{key: (kwargs.pop(key), defaults[key])})
            return f(*args, **kwargs)

        return call

    return decorate


def settings_of(row: Function, inputs: int | None = None, without: tuple[str, ...] = ()) -> inspect.Signature:
    """A constructor's signature: the row's keyword-only parameters, or all that follow so many ``inputs``."""
    found = list(inspect.signature(row).parameters.values())
    found = [each for each in found if each.kind is each.KEYWORD_ONLY] if inputs is None else found[inputs:]
    kept = [each for each in found if each.name not in without]
    return inspect.Signature([each.replace(kind=each.POSITIONAL_OR_KEYWORD, annotation=each.empty) for each in kept])


class Configured:
    """A row with fixed settings, which are the constructor's arguments and become attributes."""

    _row: Any
    _settings: inspect.Signature
    _shown: tuple[str, ...]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        name = type(self).__name__
        if unknown := [key for key in kwargs if key not in self._shown]:
            raise TypeError(f"{name}{self._settings}: eager does not provide the argument {unknown[0]!r}")
        try:
            bound = self._settings.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{name}{self._settings}: {error}") from None
        bound.apply_defaults()
        vars(self).update(bound.arguments)

    def _options(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self._shown}

    def _run(self, *inputs: Any, **named: Any) -> Any:
        return self._row(*inputs, **named, **self._options())


def class_of(name: str, row: Function, *bases: type, settings: inspect.Signature | None = None) -> Any:
    """A subclass of a ``Configured`` for a row."""
    settings = settings or settings_of(row)
    body = {"_row": staticmethod(row), "_settings": settings, "_shown": tuple(settings.parameters)}
    return type(name, bases, {**body, "__doc__": f"``{name}{settings}``.", "__module__": bases[0].__module__})
