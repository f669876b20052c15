"""How a transform calls its function: converted, or as it is once that has proved to be enough."""

import dis
import math
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from eager._core.reach import is_users, within_reach
from eager._core.wrapper import FunctionLike
from eager.transforms.calling.state import Converter, Taken, is_foreign, passed_on, state

_plain: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()  # the ways in which each was called
_mentions: dict[tuple[int, ...], tuple[Any, bool]] = {}
_MOST_SCANNED, _MOST_WAYS = 512, 8
_FLAGS = (bool, str, type(None))


def _innermost(f: Any) -> Any:
    while type(f) is not FunctionType and isinstance(f, (FunctionLike, partial, MethodType)):
        f = f._f if isinstance(f, FunctionLike) else f.func if isinstance(f, partial) else f.__func__
    return f


def is_plain(f: Any, how: Any) -> bool:
    """Whether a call made in this way has needed no conversion, and has tested no tensor."""
    try:
        return how in _plain.get(_innermost(f), ())
    except TypeError:  # it cannot be a key
        return False


def note_plain(f: Any, how: Any, plain: bool) -> None:
    with suppress(TypeError):
        if plain:
            _plain[_innermost(f)] = [how, *_plain.get(_innermost(f), ())][:_MOST_WAYS]
        else:
            _plain.pop(_innermost(f), None)


def way(how: Any, args: Any, kwargs: dict[str, Any], exactly: bool = False) -> list[Any]:
    """With the arguments that may lead the Python down another path. Of an int, none, one and many are told apart."""
    given = (*args, *kwargs, *kwargs.values()) if kwargs else args
    if exactly:
        return [how, *[x if type(x) in (int, float, *_FLAGS) else ... for x in given], "exactly"]
    return [how, *[min(x, 2) if type(x) is int else x if type(x) in _FLAGS else 0.5 for x in given]]


def call(f: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """Inside a Taken. A result's shape cannot stay hidden."""
    output = passed_on(f)(*args, **kwargs)
    return Converter.load().with_lengths(output) if state.taken.ragged else output


def _needs_converting(code: CodeType, named: dict[str, Any]) -> bool:
    """Whether it calls ``float``, ``complex``, ``np.ndarray`` or ``math``, or may hand a new array to another library.

    ``named`` are its outer variables.
    """
    used = {*code.co_names, *code.co_freevars}
    found = [named.get(x) for x in used]
    found += [getattr(math, x, None) for x in used] if "math" in used or any(x is math for x in found) else []
    steps = dis.get_instructions(code) if used & {"float", "complex"} else ()
    if "ndarray" in used or any(x.argval in ("float", "complex") and "NULL" in x.argrepr for x in steps):
        return True
    homes = [x.__name__ if type(x) is ModuleType else getattr(x, "__module__", "") for x in found if _has_home(x)]
    if "eager.numpy" in homes and any(map(is_foreign, homes)):
        return True
    inner = [x for x in code.co_consts if isinstance(x, CodeType)]
    own = any(type(x) is BuiltinFunctionType and x.__self__ is math for x in found)
    return own or any(_needs_converting(x, named) for x in inner)


def _has_home(x: Any) -> bool:
    return type(x) in (ModuleType, FunctionType, BuiltinFunctionType) or isinstance(x, type)


def _may_need_converting(f: Any) -> bool:
    """Whether it does, or a function that it names."""
    inner = _innermost(f)
    subject = inner.__code__ if type(inner) is FunctionType else type(inner)
    held = []
    for cell in getattr(inner, "__closure__", None) or ():
        with suppress(ValueError):  # it has no value yet
            if callable(x := cell.cell_contents):
                held.append(x.__code__ if type(x) is FunctionType else type(x))
    if (key := (id(subject), *map(id, held))) not in _mentions:
        places = within_reach(f)[1]
        named = {place.key: place.item for place in places if place.kind == "variable"}
        functions = [x for x in (inner, *(place.item for place in places)) if type(x) is FunctionType and is_users(x)]
        found = any(_needs_converting(x.__code__, named) for x in functions)
        if len(_mentions) >= _MOST_SCANNED:
            _mentions.clear()
        _mentions[key] = (subject, held), found
    return _mentions[key][1]


def for_derivatives(f: Callable[..., Any], how: Any = None) -> Callable[..., Any]:
    """``f``, converted if it may hand a tracked number to ``float`` or ``math``, which would drop its derivative."""
    if state.taken is not None and type(f) is FunctionType and "$unit" in f.__code__.co_freevars:
        return f
    if not _may_need_converting(f):
        return f

    def converted(*args: Any, **kwargs: Any) -> Any:
        if state.taken is not None:
            return call(f, args, kwargs)
        if is_plain(f, way(how, args, kwargs)) or is_plain(f, way(how, args, kwargs, True)):
            try:
                return f(*args, **kwargs)
            except TypeError as error:
                note_plain(f, None, False)
                if "would drop" in str(error):
                    error.add_note("No earlier call needed that to be followed. From the next call on it will be")
                raise
        with Taken(0, False) as taken:
            output = call(f, args, kwargs)
        note_plain(f, way(how, args, kwargs, taken.branched), how is not None and not taken.needed)
        return output

    converted.__wrapped__ = f  # type: ignore[attr-defined]
    return converted
