"""Finding the line of the user's program that led here, and warning at it."""

import os
import sys
import warnings
from types import FrameType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = ("matplotlib", "numpy", "pandas", "scipy", "sklearn")


class EagerWarning(UserWarning):
    """The code runs, but may not do what it seems to: a change is lost, a draw is frozen or a gradient is unsure.

    ``warnings.simplefilter("error", eager.EagerWarning)`` makes each of these an error.
    """

    __module__ = "eager"


def _is_in_library(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES


def _users_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back is not None and (frame.f_code.co_filename.startswith(_PACKAGE) or _is_in_library(frame)):
        frame = frame.f_back
    return frame


def users_line() -> str:
    """The innermost place on this thread's stack that is not in ``eager``, NumPy or a library built on it."""
    frame = _users_frame()
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"


def warn(message: str) -> None:
    """Issue an EagerWarning at the user's line. By default Python shows it once for each line."""
    frame = _users_frame()
    module = frame.f_globals.get("__name__", "<string>")
    registry = frame.f_globals.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, EagerWarning, frame.f_code.co_filename, frame.f_lineno, module, registry)


def library_function(frame: FrameType | None) -> str | None:
    """The function of NumPy's, or of a library built on it, through which the user's code came to this frame."""
    name = None
    while frame is not None and _is_in_library(frame):
        if "<" not in frame.f_code.co_qualname:  # not a decorator's wrapper
            packages = frame.f_globals["__name__"].split(".")[:2]
            name = ".".join(
                [*(x for x in packages if x[0] != "_" and x not in ("core", "lib")), frame.f_code.co_qualname]
            )
        frame = frame.f_back
    return name
