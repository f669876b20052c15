"""The kinds of argument that operators take. An annotation names the kind, and so checks and converts the argument."""

from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np

from eager import Tensor
from eager.compat._checks import category_of, choice, flag, fraction, integer, integers, is_inexact, real
from eager.compat.mindspore._dtypes import as_dtype

# Takes the words that name the argument in an error, and the argument.
Check = Callable[[str, Any], Any]


def _tensor(kinds: str, words: str, label: str, x: Any) -> Tensor:
    if not isinstance(x, Tensor):
        raise TypeError(f"{label} must be a Tensor, not {type(x).__name__}")
    if category_of(x.dtype) not in kinds:
        raise TypeError(f"{label} must hold {words}, not {x.dtype}")
    return x


_any_tensor = partial(_tensor, "biufc", "numbers")


def _inexact(label: str, x: Any) -> Tensor:
    tensor = _any_tensor(label, x)
    return tensor if is_inexact(tensor.dtype) else tensor.astype(np.float32)


def _tensors(label: str, items: Any) -> list[Tensor]:
    if not isinstance(items, (tuple, list)):
        raise TypeError(f"{label} must be a tuple or a list of tensors, not {type(items).__name__}")
    if not items:
        raise ValueError(f"{label} must hold at least one tensor")
    same_dtype(label, *[_any_tensor(f"each of {label}", each) for each in items])
    return list(items)


def same_dtype(label: str, *tensors: Tensor) -> None:
    if len({each.dtype for each in tensors}) > 1:
        raise TypeError(f"{label} must have one dtype, not {', '.join(each.dtype.name for each in tensors)}")


def ranked(operation: str, x: Tensor, *ranks: int) -> Tensor:
    if x.ndim not in ranks:
        raise ValueError(f"{operation} takes a tensor of rank {' or '.join(map(str, ranks))}, not shape {x.shape}")
    return x


def same_shape(operation: str, *tensors: Tensor) -> None:
    if any(each.shape != tensors[0].shape for each in tensors):
        raise ValueError(f"{operation}: shapes {' and '.join(str(each.shape) for each in tensors)} must be equal")


def _pair(label: str, items: Any) -> tuple[int, ...]:
    found = integers(label, items, 1)
    if len(found) == 4 and (1, 1) in (found[:2], found[::3]):
        return found[2:] if found[:2] == (1, 1) else found[1:3]
    if len(found) not in (1, 2):
        raise ValueError(f"{label} must be an integer or one for each of height and width, not {items}")
    return found[0], found[-1]


Floats = Annotated[Tensor, partial(_tensor, "f", "floats")]
Indices = Annotated[Tensor, partial(_tensor, "iu", "integers")]
Mask = Annotated[Tensor, partial(_tensor, "b", "booleans")]
Inexact = Annotated[Tensor, _inexact]  # integers become float32
Tensors = Annotated[list[Tensor], _tensors]
Count = Annotated[int, partial(integer, least=0)]
Positive = Annotated[int, partial(integer, least=1)]
Ints = Annotated[tuple[int, ...], integers]
Shape = Annotated[tuple[int, ...], partial(integers, least=0)]
Pair = Annotated[Any, _pair]
Fraction = Annotated[float, fraction]
Kind = Annotated[Any, lambda label, dtype: as_dtype(dtype)]
Reduction = Literal["mean", "sum", "none"]
Format = Literal["NCHW", "NHWC"]

_BUILT_IN: dict[Any, Check] = {Tensor: _any_tensor, int: integer, float: real, bool: flag}


def check_for(annotation: Any) -> Check:
    parts = get_args(annotation)
    if get_origin(annotation) is Annotated:
        check: Check = parts[1]
        return check
    if get_origin(annotation) is Literal:
        return partial(choice, parts)
    if NoneType in parts:
        inner = check_for(parts[0])
        return lambda label, x: None if x is None else inner(label, x)
    return _BUILT_IN.get(annotation, lambda label, x: x)
