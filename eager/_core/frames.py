"""Finding the line of the user's program that led here, and warning at it."""

import contextlib
import os
import sys
import threading
import warnings
from collections.abc import Callable
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
OURS = (_PACKAGE, "pyx/eager/", contextlib.__file__)  # the last runs the ends of our `with` blocks
LIBRARIES = ("matplotlib", "numpy", "pandas", "scipy", "sklearn")


class EagerWarning(UserWarning):
    """The code runs, but may not do what it seems to: a change is lost, a draw is frozen or a gradient is unsure.

    ``warnings.simplefilter("error", eager.EagerWarning)`` makes each of these an error.
    """

    __module__ = "eager"


def is_in_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES


def is_users_file(frame: FrameType) -> bool:
    return not (frame.f_code.co_filename.startswith(OURS) or is_in_library(frame))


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


class _Origin(threading.local):
    line = ""  # of the recorded operation that is being applied again


origin = _Origin()
