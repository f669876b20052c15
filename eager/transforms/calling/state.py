"""What one thread is capturing. It is all that ``vmap`` and ``jit`` import before they meet a function."""

import threading
import weakref
from collections.abc import Callable
from types import CodeType
from typing import Any, Self

from eager._core.dispatch import recorder
from eager._core.frames import users_line

FOREIGN = frozenset("scipy pandas sklearn matplotlib torch jax autograd".split())


class Unwinding(BaseException):
    """It passes the handlers of converted code."""


class Abort(Unwinding):
    """A branch or a loop cannot be recorded. Nothing has happened."""

    def __init__(self, reason: str, advice: str = "", where: str = "") -> None:
        self.reason, self.advice, self.where = reason, advice, where or users_line()


class Dead(Unwinding):
    """Whoever takes the branch that is being recorded has raised by now."""


class Taken:
    """What a call of ``vmap`` or ``jit`` has taken of its function's control flow. It is a ``with`` block around it."""

    def __init__(self, level: int, strict: bool, unrolls: bool = False, windows: bool = True) -> None:
        outer = self.outer = state.taken
        self.level = level
        self.strict: bool = strict or (outer is not None and outer.strict)
        self.unrolls: bool = unrolls or (outer is not None and outer.unrolls)
        self.windows: bool = windows and (outer is None or outer.windows)  # a slice of fixed length is never cut short
        self.needed = False  # the function as written would not have done, or might not on other data
        self.captured = self.rolled = self.windowed = False
        self.gave_way: bool = outer is not None and outer.gave_way  # so that a number which was hidden may now be seen
        self.branched = False  # on Python's own values
        self.handles = False  # it has a handler, which may be meant for an error that only some data raise
        self.ragged: bool = outer is not None and outer.ragged  # some length is hidden
        self.effects = self.writes = False  # on Python's objects and on tensors, that it did not make
        self.recorded = 0  # operations, in branches and loops that have ended
        self.unconverted: dict[str, str] = {} if outer is None else outer.unconverted  # by a function's name, why
        self.notes: dict[str, str] = {}  # for `explain`, by the user's line
        self.unrolled: dict[Any, int] = {}  # how often each loop has failed to roll
        # The ids of the containers that it has made. One that has died may pass its id only to a newer object.
        self.fresh: set[int] = set()
        # By id: the 0-d tensors that are arrays on some paths only, and the objects of which a merge made a copy.
        self.mixed: dict[int, tuple[Any, Any]] = {} if outer is None else outer.mixed
        # By id: the scalars that on some paths are Python numbers, which their dtypes may misread.
        self.doubtful: dict[int, Any] = {} if outer is None else outer.doubtful
        self.copied: dict[int, tuple[Any, Callable[[], Any]]] = {} if outer is None else outer.copied

    def __enter__(self) -> Self:
        state.taken = self
        return self

    def __exit__(self, *_: object) -> None:
        state.taken, self.outer = self.outer, None
        self.pass_on()
        self.fresh, self.mixed, self.doubtful, self.copied, self.unrolled = set(), {}, {}, {}, {}

    def pass_on(self) -> None:
        """Tell the transform around this one."""
        if (outer := state.taken) is not None:
            for name in ("needed", "captured", "rolled", "windowed", "ragged", "effects", "writes", "handles"):
                setattr(outer, name, getattr(outer, name) or getattr(self, name))
            outer.notes |= self.notes


class _State(threading.local):
    taken: Any = None  # the innermost Taken
    region: Any = None  # the innermost branch or loop of the user's own that is being recorded
    handlers = 0  # the `try` and `with` blocks that are open in converted code
    cause: Abort | None = None  # why the data are being asked for
    is_told = False  # the user has been warned of it
    entered: tuple[Any, ...] = ()  # the branches that are being recorded


state = _State()
originals: weakref.WeakKeyDictionary[CodeType, CodeType] = weakref.WeakKeyDictionary()  # by their converted code


class Converter:
    """``eager.capture`` plugs in here. It lies above the transforms, since converted code calls them."""

    load: Callable[[], Any]  # gives its ``hooks``


def is_recording() -> bool:
    return (active := recorder()) is not None and active.tracing


def is_foreign(module: Any) -> bool:
    """Whether a module is of a library that computes on ndarrays."""
    return str(module).partition(".")[0] in FOREIGN


def passed_on(f: Callable[..., Any]) -> Callable[..., Any]:
    """For a function of ours to call a user's: ``f``, converted if this thread is capturing."""
    return f if state.taken is None else Converter.load().callee(f)


def current() -> Taken:
    """A generator that converted code has made may run after the transform."""
    return state.taken or Taken(0, False)
