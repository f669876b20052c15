"""Finding the line of the user's program that led here, and warning at it."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Callable
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OURS = (_PACKAGE, "pyx/eager/", contextlib.__file__)  # the last runs the ends of our `with` blocks
_LIBRARIES = ("matplotlib", "numpy", "pandas", "scipy", "sklearn")


class EagerWarning(UserWarning):
    """The code runs, but may not do what it seems to: a change is lost, a draw is frozen or a gradient is unsure.

    ``warnings.simplefilter("error", eager.EagerWarning)`` makes each of these an error.
    """

    __module__ = "eager"


def _is_in_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES


def is_users_file(frame: FrameType) -> bool:
    return not (frame.f_code.co_filename.startswith(_OURS) or _is_in_library(frame))


def users_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back is not None and not is_users_file(frame):
        frame = frame.f_back
    return frame


def users_line() -> str:
    """The innermost place on this thread's stack that is not in ``eager``, NumPy or a library built on it."""
    frame = users_frame()
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def warner() -> Callable[[str], None]:
    """A function that issues an EagerWarning, at any later time, at the line where the user's program is now."""
    frame = users_frame()
    names, file, line = frame.f_globals, frame.f_code.co_filename, frame.f_lineno

    def issue(message: str) -> None:
        registry = names.setdefault("__warningregistry__", {})
        warnings.warn_explicit(message, EagerWarning, file, line, names.get("__name__", "<string>"), registry)

    return issue


def warn(message: str) -> None:
    """Issue an EagerWarning at the user's line. By default Python shows it once for each line."""
    warner()(message)


def _package(module: str) -> str:
    """The public package of one of a library's modules."""
    return ".".join(part for part in module.split(".")[:2] if part[0] != "_" and part not in ("core", "lib"))


def _wrapped_in(frame: FrameType) -> str | None:
    """The public function that a decorator's or a dispatcher's frame stands for. One of its variables holds it."""
    for name in (*frame.f_code.co_freevars, *frame.f_code.co_varnames[:1]):
        held = frame.f_locals.get(name)
        function = getattr(held, "func", held)
        if callable(function) and isinstance(title := getattr(function, "__name__", None), str):
            package = _package(getattr(function, "__module__", None) or frame.f_globals["__name__"])
            if package.partition(".")[0] in _LIBRARIES and title in getattr(sys.modules.get(package), "__all__", ()):
                return f"{package}.{title}"
    return None


def library_function(frame: FrameType | None) -> str | None:
    """The function of NumPy's, or of a library built on it, through which the user's code came to this frame."""
    name = None
    while frame is not None and _is_in_library(frame):
        title = frame.f_code.co_qualname
        if "<" in title or title.endswith("__ua_function__"):
            name = _wrapped_in(frame) or name
        else:
            name = f"{_package(frame.f_globals['__name__'])}.{title}"
        frame = frame.f_back
    return name


def library_called() -> str | None:
    """The same for the code of ours that is running."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_OURS):
        frame = frame.f_back
    return library_function(frame)


class _Origin(threading.local):
    line = ""  # of the recorded operation that is being applied again


origin = _Origin()
