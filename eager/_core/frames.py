"""Finding the line of the user's program that led here."""

import os
import sys

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def users_line() -> str:
    """The innermost place on this thread's stack that is in neither ``eager`` nor NumPy."""
    frame = sys._getframe()
    while frame.f_back is not None and (
        frame.f_code.co_filename.startswith(_PACKAGE) or frame.f_globals.get("__name__", "").startswith("numpy.")
    ):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}"
