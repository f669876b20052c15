"""The errors for code that needs data which a transform hides, and the ways out that they name."""

from typing import Any, Self

from numpy.linalg import LinAlgError

AS_NDARRAY = (
    "NumPy asked for its elements, as it does when a tensor indexes an ndarray or is written into one. Make that "
    "ndarray a tensor first: eager.asarray(table)[i] to read it, p = eager.array(p) or p = p + q to write it"
)
AS_INDEX = (
    "Python asked for an int, as a list's index, a slice's step, a length or a range does. Index a tensor instead, "
    "as in eager.asarray(table)[i] or x[i + eager.arange(n)], and pass lengths as Python ints"
)
AS_BOUND = (
    "A slice's bounds may be hidden only if its length is fixed, as in x[i:i + n] with a Python int n. For a length "
    "that varies, keep the whole axis and mask it, as in eager.where(eager.arange(len(x)) < i, x, 0)"
)


class HiddenData(TypeError):
    """``vmap`` or ``jit`` was asked for a tensor's data. Its arguments are sentences: the reason, then advice."""

    def __str__(self) -> str:
        return ". ".join(map(str, self.args))

    def advising(self, advice: str, *, instead: bool = True) -> Self:
        """With advice from a place that knows better what the code was trying, in place of the first or before it."""
        return type(self)(self.args[0], advice, *self.args[1 + instead :])


_REACHED, _TOO_LATE, _BLAMED = "_eager_reached", "_eager_too_late", "_eager_blamed"


def reached(error: Exception) -> Exception:
    """Mark the error that a recorded program raises where Python would have."""
    vars(error)[_REACHED] = True
    return error


def is_reached(error: Exception) -> bool:
    return _REACHED in vars(error) and not isinstance(error, Limit)


def is_of_data(error: Any) -> bool:
    """Whether other numbers in the same arrays might not have raised it."""
    is_index = isinstance(error, IndexError) and "out of bounds" in str(error)
    return is_index or isinstance(error, (LinAlgError, OverflowError)) or _REACHED in vars(error)


def blame(error: BaseException, line: str) -> None:
    """Name the user's line in an IndexError that a recording raises, since its traceback cannot."""
    if type(error) is IndexError and len(error.args) == 1 and _BLAMED not in vars(error):
        vars(error)[_BLAMED], error.args = True, (f"{error.args[0]}, at {line}",)


def too_late(error: Exception) -> None:
    """Mark an error that follows the writes of a branch or a loop, so that Python must not run that instead."""
    vars(error)[_TOO_LATE] = True


def is_too_late(error: Exception) -> bool:
    return _TOO_LATE in vars(error)


class Limit(Exception):
    """A recording cannot do what Python would. If it is of the user's own Python, that runs in its place."""


class IntegerLimit(Limit, OverflowError):
    """A hidden Python number has left what its dtype can hold."""


class SliceLimit(Limit, IndexError):
    """A slice with hidden bounds has another length than it was recorded with."""


class PathLimit(Limit, ValueError):
    """The data took a path on which a recording is not what Python gives, as where two arrays are one."""
