"""Python's built-in functions and ``math``, on numbers that are hidden or that a derivative follows."""

import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.dtypes import category_of, is_complex, is_float, is_integer
from eager._core.hidden import IntegerLimit, PathLimit
from eager._core.memory import retain
from eager._core.tensor import Tensor
from eager._kernels.numbers import as_number
from eager._kernels.pointwise import astype
from eager.capture.branches import as_bool, merged, opposite, picked, test
from eager.capture.effects import shown
from eager.capture.functions import special
from eager.capture.items import iterated
from eager.capture.operators import attribute, binary, is_number
from eager.capture.ragged import Ragged
from eager.capture.ragged_functions import call
from eager.capture.regions import revealed
from eager.primitives import elementwise as e
from eager.primitives import special as s
from eager.primitives.helpers import from_parts, select, stop
from eager.primitives.integers import LARGEST_HIDDEN, forbid
from eager.transforms.calling.state import Abort, current, passed_on, state
from eager.transforms.control.regions import is_hidden

_FEW = 8
_MOST_TESTED = 2000
_END: Any = object()


def _is_opaque(x: Any) -> bool:
    """Whether it is a real number that ``float`` would refuse."""
    if not isinstance(x, Tensor) or x.ndim or is_complex(x.dtype) or not (traits.is_tracked(x) or is_hidden(x)):
        return False
    current().needed = True
    return True


def _number(x: Any, dtype: Any) -> Tensor:
    value = retain(operand(x))
    if value.dtype != dtype:
        value = astype(value, params=np.dtype(dtype))
    return hold(value if value.weak else as_number(value), True)


def _whole(x: Tensor, rounding: Callable[[Any], Any]) -> Tensor:
    if is_float(x.dtype) or x.dtype == np.uint64:
        size = hold(stop(operand(_number(x, float))), True)
        forbid(
            operand(~e.less(abs(size), LARGEST_HIDDEN)), IntegerLimit, "a hidden int must be finite, and within 9e18"
        )
        x = rounding(size) if is_float(x.dtype) else x
    current().captured = True
    return _number(x, np.int64)


def _to_int(native: Callable[..., Any], rounding: Callable[[Any], Any], *args: Any, **kwargs: Any) -> Any:
    if len(args) == 1 and not kwargs and _is_opaque(args[0]):
        return _whole(args[0], rounding) if is_hidden(args[0]) else native(args[0].item())
    if args and type(args[0]) is Tensor and is_number(args[0]) and _is_opaque(args[0]):  # Python rounds in decimal
        cause = Abort("round() needs the digits of a hidden Python float", "Use np.round")
        return native(revealed(args[0], cause) if is_hidden(args[0]) else args[0].item(), *args[1:], **kwargs)
    return native(*args, **kwargs)


def hidden_index(x: Any) -> Any:
    if is_hidden(x) and x.ndim == 0 and is_integer(x.dtype):
        return _whole(x, e.trunc)
    return operator.index(x)


def _float(*args: Any) -> Any:
    return _number(args[0], float) if len(args) == 1 and _is_opaque(args[0]) else float(*args)


def _complex(*args: Any, **kwargs: Any) -> Any:
    if not kwargs and any(map(_is_opaque, args)) and all(np.ndim(x) == 0 and np.isrealobj(x) for x in args):
        return _number(from_parts(*[_number(x, float) for x in (*args, 0.0)[:2]]), complex)
    return complex(*args, **kwargs)


def _scalar(kind: Any, *args: Any) -> Any:
    """Such as ``np.float32(x)``."""
    if len(args) == 1 and _is_opaque(args[0]):
        return hold(astype(retain(operand(args[0])), params=np.dtype(kind)), True)
    return kind(*args)


def item_of(x: Tensor, *index: Any) -> Any:
    if index or x.size != 1 or not is_hidden(x):
        return x.item(*index)
    current().needed = current().captured = True
    x = hold(stop(operand(x.reshape(()))), True)
    return (
        _whole(x, e.trunc)
        if is_integer(x.dtype)
        else _number(x, {"b": bool, "f": float, "c": complex}[category_of(x.dtype)])
    )


def _extreme(native: Any, beats: str, *args: Any, **options: Any) -> Any:
    """The first of those that no later one ``beats``."""
    if not args or options.keys() - {"key", "default"} or (len(args) > 1 and "default" in options):
        return native(*args, **options)
    key, items = options.get("key"), iterated(args[0]) if len(args) == 1 else args
    if key is None and isinstance(items, Tensor) and items.ndim == 1 and len(items) > _FEW and is_hidden(items):
        current().needed = True
        known = select(e.isnan(items), items[0], items) if is_float(items.dtype) else items
        return items[known.argmax() if native is max else known.argmin()]
    if (
        key is None
        and isinstance(items, Ragged)
        and items.ndim == 1
        and not options
        and category_of(items.dtype) in "iuf"
    ):
        forbid(operand(_len(items) == 0), ValueError, f"{native.__name__}() iterable argument is empty")
        known = call(np.where, (items != items, items[0], items), {})
        return items[known.argmax() if native is max else known.argmin()]
    best = worth = _END
    for each in items:
        own = each if key is None else passed_on(key)(each)
        wins = best is _END or test(binary(beats, own, worth))
        best = picked(wins, each, best)
        worth = best if key is None else picked(wins, own, worth)
    return native((), **options) if best is _END else best


smallest = partial(_extreme, min, "Lt")


def _found(wanted: bool, items: Iterable[Any]) -> Any:
    """Whether the truth of some item is as ``wanted``. A generator goes no further than that for any example."""
    if isinstance(items, (Tensor, Ragged)) and items.ndim == 1:
        return test(items.any()) if wanted else opposite(test(items.all()))
    found: Any = False
    supply = iter(iterated(items))

    def another() -> dict[str, Any]:
        if (each := next(supply, _END)) is _END:
            ended.append(True)
            return {"": False}
        return {"": test(each) if wanted else opposite(test(each))}

    ended: list[bool] = []
    tested = 0
    while found is not True and not ended:
        if found is False or not isinstance(items, Iterator):
            found = another()[""] if found is False else found | another()[""]
            continue
        try:
            if (tested := tested + 1) > _MOST_TESTED:
                raise Abort("any() or all() goes on for too long")
            found = test(merged(found, [lambda: {"": True}, another], supply)[""])
        except Abort as abort:  # the generator cannot go back
            raise PathLimit(f"{abort.where}: {abort.reason}") from None
    return found


def _len(x: Any) -> Any:
    return x.shape[0] if isinstance(x, Ragged) else (special(x, "__len__") or partial(len, x))()


def _sum(items: Any, /, start: Any = 0) -> Any:
    if isinstance(items, Ragged):
        return start + items.sum(axis=0)
    items = list(iterated(items))
    if all(type(x) in (bool, int, float, complex) for x in items) or isinstance(start, (str, bytes)):
        return sum(items, start)  # which from Python 3.12 on makes up for the rounding of floats
    return functools.reduce(partial(binary, "Add"), items, start)


def _as_python(x: Any) -> Any:
    """A Python number of the type that this stands for."""
    if type(x) is Tensor and is_number(x) and (state.region is not None or current().captured or current().rolled):
        return x.dtype.type(0).item()
    return Tensor(()) if isinstance(x, Ragged) else x


def _text(native: Any, *args: Any, **kwargs: Any) -> Any:
    return native(*shown(args), **kwargs)


def _getattr(x: Any, name: str, *default: Any) -> Any:
    try:
        return attribute(_as_python(x) if default and is_number(x) and not hasattr(_as_python(x), name) else x, name)
    except AttributeError:
        if default:
            return default[0]
        raise


def _log(x: Tensor, base: Any = None) -> Any:
    return e.log(x) if base is None else e.log(x) / e.log(base)


def _is_close(a: Any, b: Any, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> Any:
    near = abs(a - b) <= e.maximum(rel_tol * e.maximum(abs(a), abs(b)), abs_tol)
    return e.equal(a, b) | (near & e.isfinite(a) & e.isfinite(b))


_TOTAL: dict[str, Callable[..., Any]] = {
    **{name: getattr(e, name) for name in "atan atan2 asinh tanh cbrt copysign isnan isinf isfinite".split()},
    "fabs": e.abs,
    "degrees": e.rad2deg,
    "radians": e.deg2rad,
    "erf": s.erf,
    "erfc": s.erfc,
    "isclose": _is_close,
    "hypot": lambda *sides: functools.reduce(e.hypot, [0.0, *sides]),
}
_GROWING: dict[str, Callable[..., Any]] = {name: getattr(e, name) for name in "exp exp2 expm1 sinh cosh".split()}
_PARTIAL: dict[str, Callable[..., Any]] = {
    **{name: getattr(e, name) for name in "sqrt log2 log10 log1p sin cos tan asin acos acosh atanh fmod".split()},
    "log": _log,
}
# These have poles, and overflow too.
_ERRATIC: dict[str, Callable[..., Any]] = {"pow": e.pow, "gamma": s.gamma, "lgamma": s.gammaln}


def _math(name: str, ours: Callable[..., Any], error: Any, *args: Any, **kwargs: Any) -> Any:
    if not any(map(_is_opaque, args)):
        return getattr(math, name)(*args, **kwargs)
    numbers = [hold(astype(retain(operand(x)), params=np.dtype(float)), True) for x in args]
    found = ours(*numbers, **kwargs)
    if not any(map(is_hidden, args)):
        getattr(math, name)(*[x.item() for x in numbers], **kwargs)  # it raises what Python would
    elif error is not None:
        had_nan = functools.reduce(operator.or_, map(e.isnan, numbers))
        were_finite = functools.reduce(operator.and_, map(e.isfinite, numbers))
        forbid(operand((e.isnan(found) & ~had_nan) | (e.isinf(found) & were_finite)), *error)
        current().captured = True
    if found.dtype == bool and not is_hidden(found):
        return bool(found)
    return _number(found, found.dtype)


def _replacements() -> Iterator[tuple[Any, Callable[..., Any]]]:
    errors = [None, (OverflowError, "math range error"), (ValueError, "math domain error"), (PathLimit, "math error")]
    for table, error in zip((_TOTAL, _GROWING, _PARTIAL, _ERRATIC), errors, strict=True):
        yield from ((getattr(math, name), partial(_math, name, ours, error)) for name, ours in table.items())
    roundings: dict[Any, Any] = {
        int: e.trunc,
        round: e.rint,
        math.floor: e.floor,
        math.ceil: e.ceil,
        math.trunc: e.trunc,
    }
    yield from ((native, partial(_to_int, native, each)) for native, each in roundings.items())
    yield from (
        (kind, partial(_scalar, kind)) for kind in np.sctypeDict.values() if category_of(np.dtype(kind)) in "biuf"
    )
    yield from ((native, partial(_text, native)) for native in (str, repr, format, ascii))
    others: dict[Any, Any] = {
        float: _float,
        complex: _complex,
        math.dist: lambda p, q: REPLACED[id(math.hypot)](*[a - b for a, b in zip(p, q, strict=True)]),
        bool: lambda x=False: as_bool(test(x)),
        abs: lambda x: (special(x, "__abs__") or partial(abs, x))(),
        max: partial(_extreme, max, "Gt"),
        min: smallest,
        any: lambda items: as_bool(_found(True, items)),
        all: lambda items: as_bool(opposite(_found(False, items))),
        len: _len,
        sum: _sum,
        getattr: _getattr,
        hasattr: lambda x, name: _getattr(x, name, _END) is not _END,
        isinstance: lambda x, kinds: isinstance(_as_python(x), kinds),
    }
    yield from others.items()


REPLACED: dict[int, Callable[..., Any]] = {id(native): ours for native, ours in _replacements()}


def type_of(*args: Any, **kwargs: Any) -> Any:
    return type(_as_python(args[0])) if len(args) == 1 and not kwargs else type(*args, **kwargs)
