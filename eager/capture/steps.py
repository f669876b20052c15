"""What a ``for`` goes through, where the items can also be had by a hidden number."""

import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from eager._core.tensor import Tensor
from eager.capture.effects import made
from eager.capture.items import item, iterated
from eager.capture.numbers import hidden_index, smallest
from eager.capture.ragged import Ragged
from eager.transforms.calling.state import current
from eager.transforms.control.regions import is_hidden

_FEW = 2000


@dataclass
class Steps:
    """``count()`` may be hidden, and is None for no end. ``source()`` is what Python itself would iterate."""

    count: Callable[[], Any]
    at: Callable[[Any], Any]
    source: Callable[[], Iterable[Any]]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.source())


def _counting(start: Any, step: Any) -> Callable[[Any], Any]:
    def at(i: Any) -> Any:
        i = i if type(step) is int and step == 1 else i * step
        return i if type(start) is int and start == 0 else i + start

    return at


def steps_of(x: Any) -> Steps | None:
    if type(x) is Steps:
        return x
    if type(x) is range:
        return Steps(lambda: max(0, -((x.start - x.stop) // x.step)), _counting(x.start, x.step), lambda: x)
    if isinstance(x, Ragged):
        length = x.shape[0]
        return Steps(lambda: length, x.__getitem__, lambda: x)
    if type(x) in (list, tuple, str) or (type(x) in (Tensor, np.ndarray) and x.ndim):
        return Steps(x.__len__, lambda i: item(x, i), lambda: x)
    return None


def _range(*bounds: Any) -> Any:
    if any(type(x) is Tensor for x in bounds):
        current().needed = True
    if not 0 < len(bounds) < 4 or not any(map(is_hidden, bounds)):
        return range(*bounds)
    start, stop, step = map(hidden_index, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    if type(step) is int and step == 0:
        raise ValueError("range() arg 3 must not be zero")
    gap = stop if type(start) is int and start == 0 else stop - start
    count = gap if type(step) is int and step == 1 else -(-gap // step)
    return Steps(lambda: count, _counting(start, step), lambda: range(*bounds))


def _enumerate(x: Any, start: Any = 0) -> Any:
    if (inner := steps_of(x)) is None:
        return enumerate(x, start)
    start = operator.index(start)
    return Steps(inner.count, lambda i: (i + start if start else i, inner.at(i)), lambda: enumerate(inner, start))


def _reversed(x: Any) -> Any:
    if (inner := steps_of(x)) is None:
        return reversed(x)
    count = inner.count()
    return Steps(lambda: count, lambda i: inner.at(count - 1 - i), lambda: reversed(inner.source()))  # type: ignore[call-overload]


def _zip(*parts: Any, strict: bool = False) -> Any:
    found: list[Any] = list(map(steps_of, parts))
    counts = [each.count() for each in found if each is not None]
    if None in found or not found or (strict and not all(type(x) is int and x == counts[0] for x in counts)):
        return zip(*parts, strict=strict)

    def count() -> Any:
        return smallest([x for each in found if (x := each.count()) is not None], default=None)

    return Steps(count, lambda i: tuple(each.at(i) for each in found), lambda: zip(*found, strict=strict))


def _count(start: Any = 0, step: Any = 1) -> Any:
    if type(start) is type(step) is int:
        return Steps(lambda: None, _counting(start, step), lambda: itertools.count(start, step))
    return itertools.count(start, step)


def _product(*parts: Any, repeat: int = 1) -> Any:
    is_small = all(type(x) in (range, list, tuple) for x in parts) and math.prod(map(len, parts)) ** repeat <= _FEW
    found = itertools.product(*map(iterated, parts), repeat=repeat)
    return list(found) if is_small else made(found)


STEPPERS: dict[int, Callable[..., Any]] = {
    id(range): _range,
    id(enumerate): _enumerate,
    id(reversed): _reversed,
    id(zip): _zip,
    id(itertools.count): _count,
    id(itertools.product): _product,
}
