"""From a name of ``eager.scipy`` to SciPy's function, or to its rule.

A rule has SciPy's parameter names, order and defaults, and leaves out those that it does not support. It runs only if a
transform follows an argument, or if it takes a callback, whose closure a transform may follow.
"""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from eager._core import ref, traits
from eager._core.callers import library_called
from eager._core.calls import adopted, holds_tensor
from eager._core.convert import hold, operand
from eager._core.dispatch import in_transform, recorder
from eager._core.dtypes import is_inexact
from eager._core.tensor import Tensor
from eager.api.coercion import checked, tensor
from eager.api.operands import is_at_hand
from eager.numpy._dispatch import Route
from eager.numpy._registry import Unsupported
from eager.transforms.control.regions import is_hidden

_Function = TypeVar("_Function", bound=Callable[..., Any])

# By module and name: what makes our object from its full name and SciPy's object.
MAKERS: dict[str, dict[str, Callable[[str, Any], Any]]] = defaultdict(dict)
_made: dict[tuple[str, str], Any] = {}

_NONE, _PLAIN, _FOLLOWED = range(3)  # what a call's arguments hold
FUNCTION_PARAMETERS = ("f", "F", "fun", "func")  # what SciPy calls a solver's first parameter
_NUMBERS = (float, int, complex, np.generic)


class Followed:
    """An object that stands for one of SciPy's, and holds tensors that a transform follows."""

    title = ""

    def in_scipy(self, caller: str) -> Any:
        """SciPy's own object, unless that would drop a gradient."""
        raise self.refusal(caller)

    def refusal(self, caller: str) -> TypeError:
        return TypeError(f"{caller} has no rule, so it cannot take a {self.title} whose data a transform follows")

    def __getattr__(self, name: str) -> Any:
        if name[0] != "_" and (function := library_called()):
            raise self.refusal(function)
        raise AttributeError(f"{self.title}.{name} has no rule, and a transform follows this object's data")


def is_plain(x: Tensor) -> bool:
    """Whether SciPy may have its numbers, with nothing lost."""
    if is_at_hand(operand(x)):
        return True
    return not (traits.is_tracked(x) or is_hidden(x) or x.is_dist()) and x.device == "cpu"


def _holdings(items: Any) -> int:
    found = _NONE
    for each in items:
        if isinstance(each, Tensor):
            own = _PLAIN if is_plain(each) else _FOLLOWED
        elif type(each) in (list, tuple) and each:
            own = _NONE if isinstance(each[0], _NUMBERS) and not holds_tensor(each) else _holdings(each)
        else:
            own = _FOLLOWED if isinstance(each, Followed) else _NONE
        if own == _FOLLOWED:
            return own
        found |= own
    return found


def is_followed_in(*items: Any) -> bool:
    return _holdings(items) == _FOLLOWED


def exported(x: Any, caller: str) -> Any:
    """An argument as SciPy takes it. A tracked tensor raises TypeError, which names the caller."""
    if isinstance(x, Tensor):
        array = ref.share(x if recorder() is None or traits.is_tracked(x) else tensor(x.numpy()), caller)
        return array[()] if traits.is_scalar(x) else array
    if type(x) in (list, tuple) and _holdings(x):
        return type(x)([exported(each, caller) for each in x])
    return x.in_scipy(caller) if isinstance(x, Followed) else x


def imported(found: Any, kinds: str = "biufc", given: Any = ()) -> Any:
    """A result of SciPy's, with tensors for its arrays. A view of what was ``given`` stays one."""
    if type(found) is np.ndarray:
        return adopted(found, given, kinds)
    if isinstance(found, np.inexact) and "i" in kinds and found.dtype.char not in "gG":
        return hold(operand(found), True)
    if isinstance(found, dict):
        found.update({key: imported(each, kinds, given) for key, each in found.items()})
    return tuple([imported(each, kinds, given) for each in found]) if type(found) is tuple else found


def in_scipy(name: str, theirs: Callable[..., Any], args: Any, kwargs: dict[str, Any], has_tensors: bool = True) -> Any:
    """SciPy's own call. It gives tensors if it was given any, and within a transform, as ``eager.numpy`` does."""
    if not has_tensors:
        return imported(theirs(*args, **kwargs), "fc", args) if in_transform() else theirs(*args, **kwargs)
    arrays = [exported(each, name) for each in args]
    return imported(theirs(*arrays, **{key: exported(each, name) for key, each in kwargs.items()}))


def _moved(x: Any, device: str) -> Any:
    if type(x) in (list, tuple) and _holdings(x):
        return type(x)([_moved(each, device) for each in x])
    if isinstance(x, dict):
        x.update({key: _moved(each, device) for key, each in x.items()})
    return x.to_device(device) if isinstance(x, Tensor) else x


def _device_in(items: Any) -> str | None:
    for each in items:
        if isinstance(each, Tensor) and traits.spec_of(each).device:
            return each.device
        if type(each) in (list, tuple) and _holdings(each) and (found := _device_in(each)):
            return found
    return None


def _is_permission(name: str) -> bool:
    return name.startswith("overwrite_") or name == "workers"


def _finite(x: Any) -> Any:
    if type(x) is tuple:
        return tuple(map(_finite, x))
    if not (isinstance(x, (Tensor, np.ndarray, list)) and is_inexact((array := tensor(x)).dtype)):
        return x
    return checked(array, ~np.isfinite(array), ValueError, "array must not contain infs or NaNs")


class _Rule(NamedTuple):
    """It takes a call in SciPy's terms to our function."""

    ours: Callable[..., Any]
    route: Route
    common: list[str]  # SciPy's parameters that need nothing of a rule

    @staticmethod
    def of(theirs: Any, ours: Callable[..., Any]) -> "_Rule":
        route = Route(theirs, ours)
        left = [] if route.takes_any else [x for x in route.defaults if x not in route.keywords]
        common = [x for x in left if _is_permission(x) or x == "check_finite"]
        return _Rule(ours, route, common)

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        route = self.route
        if not self.common:
            return route.adapted(args, kwargs)
        given = inspect.signature(route.function).bind(*args, **kwargs).arguments
        checks = "check_finite" in self.common and given.get("check_finite", route.defaults["check_finite"])
        return route.adapted(
            (), {key: _finite(x) if checks else x for key, x in given.items() if key not in self.common}
        )


def _refusing(function: Any, caller: str) -> Any:
    """A solver might only compare what its function gives, and so lose a derivative in silence."""
    if not callable(function) or hasattr(function, "shape"):  # such as a LinearOperator
        return function
    return functools.wraps(function)(lambda *args, **kwargs: exported(function(*args, **kwargs), caller))


def routed(name: str, theirs: Any, ours: Callable[..., Any], calls_back: bool = False, always: bool = False) -> Any:
    """The function that chooses between SciPy's and the rule. One that runs ``always`` serves plain calls too."""
    rule = functools.cache(lambda: _Rule.of(theirs, ours))

    def call(*args: Any, **kwargs: Any) -> Any:
        held = _holdings((*args, *kwargs.values()) if kwargs else args)
        if held == _FOLLOWED and not calls_back and not always and (device := _device_in((*args, *kwargs.values()))):
            return _moved(call(*_moved(args, "cpu"), **_moved(kwargs, "cpu")), device)
        if held == _FOLLOWED or always or (calls_back and in_transform()):
            try:
                found = rule()(args, kwargs)
            except Unsupported as error:
                caller = f"{name} ({error})"
                args = (*[_refusing(x, caller) for x in args[:1]], *args[1:])
                kwargs = {key: _refusing(x, caller) if key in FUNCTION_PARAMETERS else x for key, x in kwargs.items()}
                return in_scipy(caller, theirs, args, kwargs)
            return imported(found) if held else found
        if calls_back:  # its `args` stay as they are
            return imported(theirs(*args, **kwargs)) if held else theirs(*args, **kwargs)
        return in_scipy(name, theirs, args, kwargs, bool(held))

    functools.update_wrapper(call, theirs, updated=())
    call.__module__, _, call.__name__ = f"eager.{name}".rpartition(".")
    call.__qualname__ = call.__name__
    return call


def rule(module: str, *names: str, calls_back: bool = False, always: bool = False) -> Callable[[_Function], _Function]:
    """Registers the decorated function for these of the module's names, or for its own."""

    def register(ours: _Function) -> _Function:
        for each in names or [ours.__name__]:
            MAKERS[module][each] = functools.partial(routed, ours=ours, calls_back=calls_back, always=always)
        return ours

    return register


def _is_not_ours(function: Any) -> bool:
    return not str(getattr(function, "__module__", "")).startswith("eager.scipy")


class _MirrorOf(type):
    """The type of a class that stands for one of SciPy's. Given followed arguments, it makes an object of ours."""

    _theirs: type
    _make: Callable[..., Any]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls._make(*args, **kwargs) if "_make" in vars(cls) else super().__call__(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        if "_make" not in vars(cls):
            return super().__instancecheck__(instance)
        return issubclass(instance.kind if isinstance(instance, Followed) else type(instance), cls._theirs)


def class_rule(
    module: str,
    name: str,
    build: Callable[..., Any],
    lift: Callable[[Any], Any] | None = None,
    methods: str = "",
    calls_back: bool = False,
) -> None:
    """Registers a class, for whose constructor ``build`` is the rule.

    With plain arguments it makes SciPy's own object. If that has ``methods`` that take followed arguments, it is of a
    subclass, and ``lift(it)`` is the object of ours that runs those.
    """

    def method(title: str, theirs: Any, key: str) -> Callable[..., Any]:
        own = getattr(theirs, key)

        def call(self: Any, *args: Any, **kwargs: Any) -> Any:
            held = _holdings((*args, *kwargs.values()))
            if held == _FOLLOWED and lift is not None:
                return getattr(lift(self), key)(*args, **kwargs)
            return in_scipy(f"{title}.{key}", functools.partial(own, self), args, kwargs, bool(held))

        return functools.update_wrapper(call, own)

    def make(title: str, theirs: Any) -> type:
        names = {key: method(title, theirs, key) for key in methods.split()}
        kind = type("Mirror", (_MirrorOf, type(theirs)), {}) if type(theirs) is not type else _MirrorOf
        names |= {"__module__": f"eager.scipy.{module}", "__doc__": theirs.__doc__, "_theirs": theirs}  # type: ignore[dict-item]
        ours: Any = kind(name, (theirs,), names)

        def plain(*args: Any, **kwargs: Any) -> Any:
            # SciPy knows a `solver` of its own by its identity.
            kwargs |= {key: inspect.unwrap(x, stop=_is_not_ours) for key, x in kwargs.items() if callable(x)}
            return type.__call__(ours, *args, **kwargs) if methods else theirs(*args, **kwargs)

        def built(*args: Any, **kwargs: Any) -> Any:
            found = build(*args, **kwargs)
            vars(found).update(kind=theirs, title=title)
            return found

        built.__signature__ = inspect.signature(build)  # type: ignore[attr-defined]
        plain.__signature__, plain.__name__ = inspect.signature(theirs if not calls_back else build), name  # type: ignore[attr-defined]
        ours._make = staticmethod(routed(title, plain, built, calls_back))
        return ours  # type: ignore[no-any-return]

    MAKERS[module][name] = make


def ours_for(module: str, name: str, theirs: Any) -> Any:
    """The one object of ours that stands for SciPy's ``module.name``, whose rule has been registered."""
    if (module, name) not in _made:
        _made.setdefault((module, name), MAKERS[module][name](f"scipy.{module}.{name}", theirs))
    return _made[module, name]
