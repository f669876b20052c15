"""``einsum``, as pairwise matrix products in the order that NumPy's planner chooses."""

import math
import operator
import string
import sys
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from eager._core.dtypes import common_dtype
from eager._core.functions import product, reduce
from eager._core.layout import as_dtype
from eager._core.tensor import Tensor
from eager._core.views import permute, reshape
from eager._kernels.reduce import total
from eager.api.coercion import cast, check_cast, scalar_if_0d, tensors
from eager.api.links import diagonal_view
from eager.numpy._registry import implements
from eager.numpy._shapes import is_fortran

_LETTERS = string.ascii_uppercase + string.ascii_lowercase

Axes = tuple[int, ...]


class _Arrangement(NamedTuple):
    """A permutation, and then a reshape. None is for one that would change nothing."""

    order: Axes | None
    shape: Axes | None

    def __call__(self, x: Tensor) -> Tensor:
        x = x if self.order is None else permute(x, self.order)
        return x if self.shape is None else reshape(x, self.shape, None)


class _Preparation(NamedTuple):
    """What one operand does alone."""

    diagonals: tuple[tuple[int, int], ...]
    summed: Axes


class _Step(NamedTuple):
    """Takes two operands out of the list, and appends their product."""

    positions: tuple[int, int]
    first: _Arrangement
    second: _Arrangement
    contracts: bool
    result: _Arrangement


class _Plan(NamedTuple):
    preparations: list[_Preparation]
    steps: list[_Step]
    result: _Arrangement


def _spelled(sublist: Any) -> str:
    numbers = [each if each is Ellipsis else operator.index(each) for each in sublist]
    if not all(each is Ellipsis or 0 <= each < len(_LETTERS) for each in numbers):
        raise ValueError(f"einsum: the subscripts {sublist} are not all in the range from 0 to {len(_LETTERS) - 1}")
    return "".join("..." if each is Ellipsis else _LETTERS[each] for each in numbers)


def _split_arguments(arguments: tuple[Any, ...]) -> tuple[str, tuple[Any, ...]]:
    if len(arguments) < 2:
        raise ValueError("einsum: give subscripts and at least one operand")
    if isinstance(arguments[0], str):
        return arguments[0], arguments[1:]
    output = f"->{_spelled(arguments[-1])}" if len(arguments) % 2 else ""
    return ",".join(map(_spelled, arguments[1::2])) + output, arguments[: len(arguments) - 1 : 2]


def _labels(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """A letter for every axis of the operands and of the result."""
    np.einsum(subscripts, *[np.zeros((1,) * rank) for rank in ranks])  # NumPy is the judge of the syntax
    left, arrow, output = subscripts.replace(" ", "").partition("->")
    if not arrow:
        output = "..." + "".join(label for label in _LETTERS if left.count(label) == 1)
    terms = left.split(",")
    hidden = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    spare = "".join(label for label in _LETTERS if label not in subscripts)[: max(hidden)]
    if len(spare) < max(hidden):
        raise ValueError(f"einsum: {subscripts!r} has more than {len(_LETTERS)} different axes")
    terms = [term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", spare)


def _lengths(terms: list[str], shapes: Sequence[Axes]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        for label, length in zip(term, shape, strict=True):
            known = lengths.setdefault(label, length)
            if length != shape[term.index(label)] or (length != known and 1 not in (length, known)):
                raise ValueError(f"einsum: the axes labelled {label!r} differ in length, in shapes {list(shapes)}")
            lengths[label] = known if length == 1 else length
    return lengths


def _prepare(term: str, shape: Axes, needed: str, lengths: dict[str, int]) -> tuple[_Preparation, str]:
    own, diagonals = dict(zip(term, shape, strict=True)), []
    while repeated := [label for label in term if term.count(label) > 1]:
        label = repeated[0]
        diagonals.append((term.index(label), term.index(label, term.index(label) + 1)))
        term = term.replace(label, "", 2) + label
    # An axis that only broadcasts has length 1, so summing over it removes it.
    summed = tuple(k for k, label in enumerate(term) if label not in needed or own[label] != lengths[label])
    return _Preparation(tuple(diagonals), summed), "".join(label for k, label in enumerate(term) if k not in summed)


def _arrange(term: str, groups: Sequence[str], lengths: dict[str, int]) -> _Arrangement:
    """Gives an axis to each group of labels."""
    labels = "".join(groups)
    shape = tuple(math.prod(lengths[label] for label in group) for group in groups)
    return _Arrangement(
        None if labels == term else tuple(map(term.index, labels)),
        None if shape == tuple(lengths[label] for label in labels) else shape,
    )


def _pair(positions: tuple[int, int], a: str, b: str, needed: str, lengths: dict[str, int]) -> tuple[_Step, str]:
    batch = "".join(label for label in a if label in b and label in needed)
    inner = "".join(label for label in a if label in b and label not in needed)
    rows, columns = ("".join(label for label in own if label not in other) for own, other in ((a, b), (b, a)))
    if not inner:
        labels = a + columns
        first, second = ([label if label in own else "" for label in labels] for own in (a, b))
        nothing = _Arrangement(None, None)
        return _Step(positions, _arrange(a, first, lengths), _arrange(b, second, lengths), False, nothing), labels
    labels = batch + rows + columns
    # Outside a batch, an operand with only inner axes stays a vector.
    left = _arrange(a, [*batch, rows, inner] if batch or rows else [inner], lengths)
    right = _arrange(b, [*batch, inner, columns] if batch or columns else [inner], lengths)
    fits = len(rows) == len(columns) == 1 or (not batch and len(rows) <= 1 and len(columns) <= 1)
    shape = None if fits else tuple(lengths[label] for label in labels)
    return _Step(positions, left, right, True, _Arrangement(None, shape)), labels


def _path(terms: list[str], output: str, lengths: dict[str, int], optimize: Any) -> list[Axes]:
    if len(terms) < 3 and isinstance(optimize, bool):
        return [tuple(range(len(terms)))]
    if isinstance(optimize, (bool, str)):
        # Every product is pairwise here, so a limit on memory could only make the order worse.
        optimize = (optimize if isinstance(optimize, str) else "greedy", sys.maxsize)
    elif isinstance(optimize, tuple):
        optimize = list(optimize)
    models = [np.broadcast_to(0.0, [lengths[label] or 1 for label in term]) for term in terms]
    return np.einsum_path(f"{','.join(terms)}->{output}", *models, optimize=optimize)[0][1:]


@lru_cache(maxsize=1024)
def _plan(subscripts: str, shapes: tuple[Axes, ...], optimize: Any) -> _Plan:
    given, output = _labels(subscripts, [len(shape) for shape in shapes])
    lengths = _lengths(given, shapes)
    whole = [
        "".join(label for label, length in zip(term, shape, strict=True) if length == lengths[label])
        for term, shape in zip(given, shapes, strict=True)
    ]
    prepared = [
        _prepare(term, shape, output + "".join(whole[:k] + whole[k + 1 :]), lengths)
        for k, (term, shape) in enumerate(zip(given, shapes, strict=True))
    ]
    terms, steps = [term for _, term in prepared], []
    for group in _path(terms, output, lengths, optimize):
        waiting = sorted(group)
        if len(waiting) == 1:
            continue
        while len(waiting) > 1:
            j, i = waiting.pop(), waiting.pop()
            b, a = terms.pop(j), terms.pop(i)
            step, labels = _pair((i, j), a, b, output + "".join(terms), lengths)
            waiting.append(len(terms))
            terms.append(labels)
            steps.append(step)
    if len(terms) > 1:
        raise ValueError(f"einsum: the path {optimize} leaves {len(terms)} operands")
    return _Plan([preparation for preparation, _ in prepared], steps, _arrange(terms[0], output, lengths))


@implements(np.einsum)
def einsum(
    *operands: Any, optimize: Any = False, dtype: DTypeLike | None = None, order: str = "K", casting: str = "safe"
) -> Tensor:
    subscripts, given = _split_arguments(operands)
    arrays = tensors(*given)
    if isinstance(optimize, (list, tuple)):
        optimize = tuple(tuple(each) if isinstance(each, list) else each for each in optimize)
    plan = _plan(subscripts, tuple([tuple(x.shape) for x in arrays]), optimize or False)
    common = common_dtype(*[x.dtype for x in arrays]) if dtype is None else as_dtype(dtype)
    for k, (diagonals, summed) in enumerate(plan.preparations):
        x = arrays[k]
        for axes in diagonals:
            x = diagonal_view(x, 0, *axes)
        if x.dtype != common:
            check_cast("einsum", x.dtype, common, casting)
            x = cast(x, common)
        arrays[k] = reduce(total, x, summed, False, common, False) if summed else x
    for (i, j), first, second, contracts, arranged in plan.steps:
        b, a = second(arrays.pop(j)), first(arrays.pop(i))
        arrays.append(arranged(product(a, b)) if contracts else a * b)
    found = plan.result(arrays[0])
    if order != "K" and is_fortran("einsum", found, order) and (plan.steps or plan.preparations[0].summed):
        return found.T.copy().T
    return scalar_if_0d(found[...] if found is given[0] else found)


@implements(np.einsum_path)
def einsum_path(*operands: Any, optimize: Any = "greedy") -> Any:
    subscripts, given = _split_arguments(operands)
    return np.einsum_path(subscripts, *[np.broadcast_to(0.0, x.shape) for x in tensors(*given)], optimize=optimize)
