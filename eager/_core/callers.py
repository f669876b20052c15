"""Every test of which library has called us.

A tensor behaves alike for all callers, except as the first part of this file says. Each exception is for a library
that offers no hook, and says what would break without it. The second part only puts a library's name in an error.

"The caller" is that of the function which asks, so a protocol must ask directly.
"""

import sys
from types import FrameType

import numpy as np

from eager._core.frames import LIBRARIES, OURS, is_in_library


def _caller(steps: int = 1) -> FrameType | None:
    """The frame that is so many calls before the one that has asked a question of this module."""
    frame: FrameType | None = sys._getframe(1)
    for _ in range(steps + 1):
        frame = frame and frame.f_back
    return frame


def _module_of(frame: FrameType | None) -> str:
    return "" if frame is None else frame.f_globals.get("__name__", "")


# What the caller changes.


def is_pytest_approx() -> bool:
    """``pytest.approx`` may convert a tracked tensor, which no one else may.

    It only compares, so it drops no gradient. But it converts first, and ``approx(t)`` reaches no operator of ours.
    """
    caller, approx = _caller(), getattr(sys.modules.get("pytest"), "approx", None)
    return caller is not None and caller.f_globals is getattr(approx, "__globals__", None)


def is_pandas_updating() -> bool:
    """For pandas' ``+=`` and its kin, a tensor has the lowest priority, and for its other operators the highest.

    With the low one, ``series * t`` could not be differentiated. With the high one, ``series += t`` raises inside
    pandas, which takes the ``NotImplemented`` of its own operator for a result.
    """
    caller = _caller(2)
    return caller is not None and caller.f_code.co_qualname == "NDFrame._inplace_method"


def is_pytorch() -> bool:
    """Through DLPack, PyTorch gets a copy of a tensor with a reversed axis, whose memory any other library shares.

    It ends the process when it meets a negative stride, and the protocol does not say who the consumer is.
    """
    return _module_of(_caller()).startswith("torch.")


def is_sparse_operator() -> bool:
    """To the products and quotients of SciPy's sparse arrays, an operand that they must not compute with is an object.

    They convert their other operand first, and leave the operation to it only if that gives an array of one object.
    Anyone else who converts a tracked tensor must get an error.
    """
    caller = _caller()
    if not _module_of(caller).startswith("scipy.sparse._"):
        return False
    return (_library_function(caller) or "").endswith(("mul__", "div__", ".dot"))


def is_poly1d() -> bool:
    """For ``np.poly1d``, ``np.trim_zeros`` keeps the zeros of a tensor that a transform follows.

    A coefficient that is zero still has a derivative, and no protocol tells of the constructor's call.
    """
    caller = _caller()
    return caller is not None and caller.f_code is np.poly1d.__init__.__code__


def is_matplotlib_checking() -> bool:
    """To matplotlib's ``isinstance(x, Real)``, a real scalar is one.

    It converts arrays, but takes an opacity, a colour or an angle only as a Real. To register Tensor as one would
    make a number of every array.
    """
    return _module_of(_caller()) == "abc" and _module_of(_caller(2)).startswith(("matplotlib.", "mpl_toolkits."))


# What only an error says.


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
            if package.partition(".")[0] in LIBRARIES and title in getattr(sys.modules.get(package), "__all__", ()):
                return f"{package}.{title}"
    return None


def _library_function(frame: FrameType | None) -> str | None:
    """The function of NumPy's, or of a library built on it, through which the user's code came to this frame."""
    name = None
    while frame is not None and is_in_library(frame):
        title = frame.f_code.co_qualname
        if "<" in title or title.endswith("__ua_function__"):
            name = _wrapped_in(frame) or name
        else:
            name = f"{_package(frame.f_globals['__name__'])}.{title}"
        frame = frame.f_back
    return name


def library_calling() -> str | None:
    """That function for the caller."""
    return _library_function(_caller())


def library_called() -> str | None:
    """That function for all the code of ours that is running, however deep the question is asked."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(OURS):
        frame = frame.f_back
    return _library_function(frame)
