"""Calls. The user's functions are converted, and anything else may run in a recorded region only if it is known."""

import copy
import dataclasses
import os
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.forwarding import Forwarding
from eager._core.tensor import Tensor
from eager._core.wrapper import FunctionLike
from eager.capture import ragged_functions
from eager.capture.branches import as_bool, chosen, load, test
from eager.capture.effects import check_not_copied, effect, is_own, made, mutating, shown
from eager.capture.functions import converted_function, is_users, special
from eager.capture.items import item, iterated
from eager.capture.numbers import REPLACED, item_of, type_of
from eager.capture.ragged import Ragged, plain
from eager.capture.rows import Collector, Rows
from eager.capture.steps import steps_of
from eager.transforms.calling.state import current, is_foreign, state
from eager.transforms.control import forms
from eager.transforms.control.regions import is_hidden
from eager.transforms.custom import has_rule_on_tensors

_BUILT_IN = set(
    """bin bytes callable chr dict divmod enumerate filter frozenset hex id issubclass iter list map next object oct ord
    pow range reversed set slice sorted super tuple zip""".split()
)
_PURE_MODULES = ("math", "cmath", "itertools", "fractions", "statistics", "typing", "scipy.special", "scipy.linalg")
_PURE = {partial, SimpleNamespace, OrderedDict, defaultdict, deque, copy.copy, copy.deepcopy, dataclasses.replace}
_PURE_OF = {"_operator": None, "_functools": ("reduce",), "contextlib": ("nullcontext", "suppress")}
_IMPURE_MODULES = ("numpy.random", "numpy.testing", "eager.numpy.random", "eager.numpy._generators", "eager.testing")
_IMPURE_MODULES += ("eager.compat", "eager.optim", "eager.distributed")  # type: ignore[assignment]
_IMPURE = set("save savez savez_compressed savetxt tofile dump seterr set_printoptions setflags seed profile".split())
_CHANGES_FIRST = set("at copyto fill_diagonal place put put_along_axis putmask shuffle".split())
_CHANGES_SELF = set("fill partition put resize sort".split())
_READERS = set("copy count get index items keys values union intersection difference issubset issuperset".split())
_VALUES = (str, bytes, int, float, complex, tuple, frozenset, range, slice, np.generic, np.dtype)
_CALLS_AT_ONCE = ("vjp", "jvp", "tree_map", "apply_along_axis")
_FORMS = {id(getattr(forms, name)) for name in forms.__all__}  # which convert their functions, and count references
_FUNCTIONS = (FunctionType, MethodType, BuiltinFunctionType, MethodDescriptorType, partial, Forwarding, FunctionLike)
_PLAIN = (*_VALUES, np.ndarray, type, type(None))


def _home(f: Any) -> str:
    """The module of a function or of a method's object."""
    owner = getattr(f, "__self__", None)
    if owner is not None and not isinstance(owner, (ModuleType, type)):
        return type(owner).__module__
    return getattr(f, "__module__", None) or getattr(getattr(f, "__objclass__", None), "__module__", type(f).__module__)


def _passed_on(x: Any) -> Any:
    if type(x) in (list, tuple) and x and all(map(callable, x[:2])):
        return type(x)(map(_passed_on, x))
    return callee(x) if isinstance(x, _FUNCTIONS) else x


def _read_only(x: Any) -> Any:
    if type(x) is not np.ndarray or is_own(x):
        return x.copy() if type(x) is np.ndarray else x
    view = x.view()
    view.flags.writeable = False
    return view


def _check_writes_no_ndarray(f: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """NumPy has many ways to write an argument, so a call on ndarrays alone is first tried on read-only views."""
    given = [*args, *kwargs.values()]
    if any(type(x) is np.ndarray and not is_own(x) for x in given) and all(isinstance(x, _PLAIN) for x in given):
        f(*map(_read_only, args), **{key: _read_only(x) for key, x in kwargs.items()})


def _verdict(name: str, a: Any, b: Any, *args: Any, **kwargs: Any) -> Any:
    """``allclose`` and ``array_equal``, whose Python bool may stay hidden."""
    if name == "allclose":
        return as_bool(test(np.isclose(a, b, *args, **kwargs).all()))
    same = np.shape(a) == np.shape(b) and (np.isclose(a, b, 0, 0, True) if any((*args, *kwargs.values())) else a == b)
    return same is not False and as_bool(test(same.all()))


def _of_library(f: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function or a method of eager's or NumPy's."""
    name, owner, taken = getattr(f, "__name__", ""), getattr(f, "__self__", None), current()
    if name in _CHANGES_FIRST or name.startswith("assign"):
        mutating(args[0] if args and not isinstance(owner, (Tensor, np.ndarray)) else owner)
    elif name in _CHANGES_SELF and isinstance(owner, (Tensor, np.ndarray)):
        mutating(owner)
    if kwargs or (len(args) > 1 and isinstance(f, np.ufunc)):
        out = kwargs.get("out", args[f.nin :] if isinstance(f, np.ufunc) else ())
        for each in out if type(out) is tuple else [out]:
            if each is not None and not isinstance(each, Ragged):
                mutating(each)
    if state.region is not None or name in _CALLS_AT_ONCE:
        args = tuple(_passed_on(iterated(x) if isinstance(x, Iterator) else x) for x in args)
        kwargs = {key: _passed_on(x) for key, x in kwargs.items()}
    if taken.ragged and any(isinstance(x, Ragged) for x in (*args, *kwargs.values())):
        return ragged_functions.call(f, args, kwargs)
    if name in ("allclose", "array_equal") and len(args) > 1 and any(map(is_hidden, args[:2])):
        return _verdict(name, *args, **kwargs)
    if (
        state.region is not None
        and not isinstance(f, np.ufunc)
        and not isinstance(owner, Tensor)
        and name not in _CHANGES_SELF
    ):
        _check_writes_no_ndarray(f, args, kwargs)
    found = f(*map(plain, args), **kwargs) if taken.ragged else f(*args, **kwargs)
    is_new = type(found) is np.ndarray and found.base is None and not any(found is x for x in (*args, owner))
    return made(found) if (is_new and found is not kwargs.get("out")) or type(found) is list else found


def _pure(f: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function that changes nothing but the iterators that it is given."""
    given = [_passed_on(iterated(x) if isinstance(x, Iterator) else x) for x in args] if f not in _KEEPERS else args
    if f in (map, filter) and args and isinstance(args[0], type):
        given = [callee(args[0]), *given[1:]]
    elif f is dict:
        given = [iterated(x) if isinstance(x, Iterator) else x for x in args]
    found = f(*given, **{key: _passed_on(x) if key == "key" else x for key, x in kwargs.items()})
    makes = isinstance(f, type) or f.__name__ in ("copy", "deepcopy", "replace", "sorted", "iter", "split")
    return made(found) if makes and not any(found is x for x in args) else found


_KEEPERS = (partial, super, id, callable, dict, slice)


def _as_outside(x: Any) -> Any:
    """The ndarray that a constant would be but for the transform."""
    if type(x) in (list, tuple) and any(type(each) is Tensor for each in x):
        return type(x)(map(_as_outside, x))
    if type(x) is not Tensor or not x.ndim or not traits.is_from_ndarray(x) or traits.is_tracked(x) or is_hidden(x):
        return x
    current().needed = True
    return np.asarray(x)


def _note_unknown(f: Any) -> None:
    title = getattr(f, "__qualname__", type(f).__name__)
    effect("prints" if f is print else f"calls {title}, which may have effects", "Move the call out of it")


def _of_foreign(f: Any, /, *args: Any, **kwargs: Any) -> Any:
    for each in (*args, *kwargs.values()):
        check_not_copied(each)
    _note_unknown(f)
    if not is_foreign(_home(f)) or os.environ.get("SCIPY_ARRAY_API", "0") != "0":  # then SciPy takes tensors
        return f(*args, **kwargs)
    return f(*map(_as_outside, args), **{key: _as_outside(x) for key, x in kwargs.items()})


def _remade(f: Any) -> Any:
    """A transformed function, around its function converted. ``vmap`` and ``jit`` convert for themselves."""
    if f._transform in ("vmap", "jit"):
        return f
    make, (inner, *others) = f._recipe
    return make(callee(inner), *others)


def _instance(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    found = made(object.__new__(kind))
    converted_function(kind.__init__)(found, *args, **kwargs)
    return found


def _constructor(kind: type) -> Any:
    """For a class of the user's, or None if no one knows what it does."""
    initialiser: Any = kind.__init__  # type: ignore[misc]
    if issubclass(kind, BaseException) or (issubclass(kind, tuple) and hasattr(kind, "_fields")):
        return kind
    if type(kind).__call__ is not type.__call__ or kind.__new__ is not object.__new__:
        return None
    if dataclasses.is_dataclass(kind) and initialiser.__code__.co_filename == "<string>":
        return None if hasattr(kind, "__post_init__") else lambda *args, **kwargs: made(kind(*args, **kwargs))
    return partial(_instance, kind) if is_users(initialiser) else None


def _method_of_builtin(f: Any, owner: Any) -> Any:
    if isinstance(owner, str):
        return lambda *args, **kwargs: made(f(*shown(args), **{key: shown(x) for key, x in kwargs.items()}))
    if f.__name__ not in _READERS and not isinstance(owner, _VALUES):
        verb = "appends to" if f.__name__ == "append" else f"calls {f.__name__} on"
        mutating(owner, f"{verb} a {type(owner).__name__}")
    return partial(_pure, f) if f.__name__ in ("copy", "extend", "update", "sort") else f


def _of_others(f: Any) -> Any:
    home, name, owner = _home(f), getattr(f, "__name__", type(f).__name__), getattr(f, "__self__", None)
    is_library = home.partition(".")[0] in ("eager", "numpy") and not home.startswith(_IMPURE_MODULES)
    if is_library and name not in _IMPURE and (not isinstance(owner, Forwarding) or name == "construct"):
        return partial(item_of, owner) if name == "item" and isinstance(owner, Tensor) else partial(_of_library, f)
    if isinstance(f, np.ufunc):
        return partial(_of_library, f)
    if isinstance(owner, (*_VALUES, list, dict, set, deque)):
        return _method_of_builtin(f, owner)
    is_listed = (
        home in _PURE_OF and name in (_PURE_OF[home] or [name]) and not name.startswith(("set", "del", "i", "__"))
    )
    if (home == "builtins" and name in _BUILT_IN) or home.startswith(_PURE_MODULES) or is_listed:
        return f if f is super else partial(_pure, f)
    if isinstance(f, (type, FunctionType)) and f in _PURE:
        return partial(_pure, f)
    if isinstance(f, type) and (found := _constructor(f)):
        return found
    if not callable(f):
        return f
    if state.region is None and f is not print and (is_foreign(home) or current().copied):
        return partial(_of_foreign, f)
    _note_unknown(f)
    return f


def callee(f: Any) -> Any:
    """What converted code calls in place of ``f``."""
    kind = type(f)
    if kind is FunctionType and is_users(f):
        return converted_function(f)
    if (kind is MethodType and not isinstance(f.__func__, FunctionType)) or (
        kind is MethodType and is_users(f.__func__)
    ):
        return MethodType(callee(f.__func__), f.__self__)
    if (replacement := REPLACED.get(id(f))) is not None:
        return replacement
    if id(f) in _FORMS or has_rule_on_tensors(f):
        return f
    if f is type:
        return type_of
    if isinstance(f, FunctionLike):
        return _remade(f)
    if isinstance(f, partial):
        return f if f.func in _OURS else partial(callee(f.func), *f.args, **f.keywords)
    if isinstance(f, Forwarding) and kind.__call__ is Forwarding.__call__:
        if (hooks := f._eager_hooks) is not None:
            return lambda *args, **kwargs: hooks.run(f, f.construct, args, kwargs)
        return callee(f.construct)
    return special(f, "__call__") or _of_others(f)


def ndarray_of(module: Any) -> Any:
    """``eager.numpy.ndarray`` is NumPy's class, but what it makes under a transform must be a tensor."""
    if getattr(module, "__name__", None) != "eager.numpy":
        return callee(module.ndarray)
    current().needed = True

    def ndarray(shape: Any, dtype: Any = float, *others: Any, **options: Any) -> Any:
        return np.ndarray(shape, dtype, *others, **options) if others or options else module.empty(shape, dtype)

    return ndarray


def _applied(f: Any, unpacks: bool, x: Any) -> Any:
    return f(None, *iterated(x)) if unpacks else f(None, x)


def _total(items: Any, term: Any, is_wanted: Any) -> Any:
    """This one is converted, as if it were the user's."""
    total = 0
    for each in items:
        if is_wanted(each):
            total = total + term(each)
    return total


def summed(f: Any, items: Any, term: Any, is_wanted: Any, unpacks: bool) -> Any:
    """``f(term(x) for x in items if is_wanted(x))``, where ``f`` has the name ``sum``."""
    term, is_wanted = partial(_applied, term, unpacks), partial(_applied, is_wanted, unpacks)
    count = (steps := steps_of(items)) and steps.count()
    if f is sum and (isinstance(count, Tensor) or is_hidden(items)):
        return converted_function(_total)(items, term, is_wanted)  # type: ignore[arg-type]
    if f is sum:  # Python's own, which may round otherwise, for as long as it can see the conditions
        found = []
        for each in iterated(items):
            if type(wanted := is_wanted(each)) is not bool:
                found.append(chosen(wanted, lambda each=each: term(each), lambda: 0))  # type: ignore[misc]
            elif wanted:
                found.append(term(each))
        return callee(f)(found)
    return callee(f)(made(term(x) for x in iterated(items) if is_wanted(x)))


def appender(x: Any) -> Any:
    return x.append if type(x) in (Collector, Rows) else callee(load(x).append)


def last_item(x: Any) -> Any:
    return x.last if type(x) is Collector else x.last() if type(x) is Rows else item(load(x), -1)


def with_list(f: Any, x: Any) -> Callable[..., Any]:
    """For a call whose first argument may be the list of a rolled loop."""
    stacks = f is np.stack or (
        _home(f).startswith("eager") and getattr(f, "__name__", "") in ("stack", "array", "asarray")
    )
    if type(x) is Rows and x.list is None:
        if stacks:
            return lambda *args, **kwargs: callee(f)(x.items(), *args, **kwargs) if args or kwargs else x.stacked()
        if f is len:
            return x.length
    return partial(callee(f), load(x))


_OURS = (_applied, _of_library, _of_foreign, _pure, _instance)
