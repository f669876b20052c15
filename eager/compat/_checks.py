"""Checking arguments. A ``label`` is the words that name one in an error."""

import numbers
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

import eager

DType = np.dtype[Any]
_CATEGORIES = {
    "b": "bool",
    "i": "signed integer",
    "u": "unsigned integer",
    "f": "real floating",
    "c": "complex floating",
}


@cache
def as_dtype(dtype: Any) -> DType:
    return eager.empty(0, dtype, device="cpu").dtype


@cache
def category_of(dtype: DType) -> str:
    """NumPy's letter for its kind, but ``f`` for bfloat16 too, and ``O`` for what holds no numbers."""
    is_listed = dtype.char not in "OSTUMm" and dtype.type is not np.void
    return next((letter for letter, kind in _CATEGORIES.items() if is_listed and eager.isdtype(dtype, kind)), "O")


def _among(letters: str) -> Callable[[DType], bool]:
    return cache(lambda dtype: category_of(dtype) in letters)


is_bool, is_integer, is_exact, is_float, is_complex, is_inexact = map(_among, ("b", "iu", "biu", "f", "c", "fc"))


def integer(label: str, n: Any, least: int | None = None) -> int:
    n = n.item() if isinstance(n, eager.Tensor) and n.size == 1 else n
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"{label} must be an integer, not {n!r}")
    if least is not None and n < least:
        raise ValueError(f"{label} must be at least {least}, not {n}")
    return operator.index(n)


def integers(label: str, items: Any, least: int | None = None, rank: int | None = None) -> tuple[int, ...]:
    """One or several. With a ``rank`` there is one for each of so many axes, or one for them all."""
    items = items.tolist() if isinstance(items, (eager.Tensor, np.ndarray)) else items
    listed = items if isinstance(items, (tuple, list, range)) else [items] * (rank or 1)
    if rank not in (None, len(listed)):
        raise ValueError(f"{label} must be an integer or {rank} of them, not {items!r}")
    return tuple(integer(label, n, least) for n in listed)


def axis_index(operation: str, axis: Any, ndim: int) -> int:
    return normalize_axis_index(integer(f"{operation}: axis", axis), ndim, operation)


def real(label: str, x: Any) -> float:
    if not isinstance(x, numbers.Real) and not (isinstance(x, eager.Tensor) and x.ndim == 0):
        raise TypeError(f"{label} must be a float, not {x!r}")
    return float(x)


def within(label: str, x: Any, high: float = np.inf) -> float:
    """A number from 0 up to ``high``, which is left out."""
    if not 0 <= real(label, x) < high:
        raise ValueError(f"{label} must be at least 0 and below {high}, not {x}")
    return float(x)


def fraction(label: str, x: Any) -> float:
    if not 0 <= real(label, x) <= 1:
        raise ValueError(f"{label} must be between 0 and 1, not {x}")
    return float(x)


def flag(label: str, x: Any) -> bool:
    if not isinstance(x, (bool, np.bool_)):
        raise TypeError(f"{label} must be True or False, not {x!r}")
    return bool(x)


def choice(options: tuple[str, ...], label: str, word: Any) -> str:
    """The option that ``word`` is, in any case."""
    for option in options:
        if isinstance(word, str) and word.lower() == option.lower():
            return option
    raise (ValueError if isinstance(word, str) else TypeError)(f"{label} must be one of {options}, not {word!r}")


def check_inputs(what: str, declared: Any, args: Any) -> None:
    """Raise unless ``args`` have the shapes and dtypes of the ``declared`` tensors and placeholders."""
    if len(declared) != len(args):
        raise ValueError(f"{what} declares {len(declared)} inputs, but the call has {len(args)}")
    for i, (model, x) in enumerate(zip(declared, args, strict=True)):
        if not hasattr(model, "dtype"):
            continue
        if not isinstance(x, eager.Tensor) or x.dtype != model.dtype:
            raise TypeError(f"{what} declares input {i} as {model.dtype}, but it is {getattr(x, 'dtype', type(x))}")
        lengths = x.shape if model.shape is None else model.shape
        if len(lengths) != x.ndim or any(own not in (None, -1, n) for own, n in zip(lengths, x.shape, strict=True)):
            raise ValueError(f"{what} declares input {i} with shape {model.shape}, but it has shape {x.shape}")
