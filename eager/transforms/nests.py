"""Nests of arrays: mapping over them, and turning one into a vector for an optimizer."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from eager._core import trees
from eager._core.convert import as_tensor
from eager._core.dtypes import is_complex, is_inexact
from eager._core.functions import join
from eager._core.results import holds_tensor
from eager._core.tensor import Tensor
from eager.transforms.boundary import ARRAYS, is_scalar

__all__ = ["flatten", "tree_map"]


def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, dataclasses: bool = False) -> Any:
    """A nest like ``tree`` of ``f(leaf, *the same leaf of each other nest)``.

    Nests are tuples, namedtuples, lists and dicts. None is an empty one. A dataclass is a leaf, unless
    ``dataclasses`` asks for it to be opened as the transforms open it.

    >>> eager.tree_map(lambda a, b: a + b, {"w": [1, 2]}, {"w": [10, 20]})
    {'w': [11, 22]}
    """
    if not callable(f):
        raise TypeError(f"tree_map: expected a function, not {type(f).__name__}")
    nest = trees.Nest(tree, None if dataclasses else lambda _: False)
    others = [trees.matching_leaves("tree_map: another nest", each, nest.outline) for each in rest]
    return nest.rebuilt(list(map(f, nest.leaves, *others)))


def flatten(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    """``(vector, unflatten)``: the elements of a nest of arrays and numbers in one vector, and the way back.

    Both give ndarrays unless they are given a tensor, and both are differentiable. ``unflatten`` restores floating
    dtypes; a leaf that held integers keeps the vector's dtype, so that no step is rounded away.

    >>> vector, unflatten = eager.flatten({"a": 1.0, "b": eager.zeros(2)})
    >>> unflatten(vector + 1)
    {'a': Tensor(2.), 'b': Tensor([1., 1.])}
    """
    nest = trees.Nest(tree)
    found, outline = nest.leaves, nest.outline
    for leaf in found:
        if not isinstance(leaf, ARRAYS):
            raise TypeError(f"flatten: expected tensors, ndarrays and numbers, not {type(leaf).__name__}")
    arrays = [leaf if isinstance(leaf, Tensor) else np.asarray(leaf) for leaf in found]
    rows: list[Any] = [x.reshape(-1) for x in arrays] or [np.zeros(0)]
    vector: Any = join(rows, 0, False) if any(isinstance(x, Tensor) for x in rows) else np.concatenate(rows)
    layout = [(tuple(x.shape), x.dtype, is_scalar(leaf)) for x, leaf in zip(arrays, found, strict=True)]
    ends = list(itertools.accumulate((math.prod(shape) for shape, _, _ in layout), initial=0))

    def unflatten(flat: Any) -> Any:
        if not isinstance(flat, (Tensor, np.ndarray)):
            flat = as_tensor(flat) if holds_tensor(flat) else np.asarray(flat)
        if flat.shape != (ends[-1],):
            raise ValueError(f"unflatten: the vector has shape {flat.shape} where {(ends[-1],)} is needed")
        parts = []
        for (start, stop), (shape, dtype, scalar) in zip(itertools.pairwise(ends), layout, strict=True):
            part = flat[start:stop].reshape(shape)
            part = part.real if not is_complex(dtype) else part
            part = part.astype(dtype if is_inexact(dtype) else part.dtype)
            parts.append(part[()] if scalar else part)
        return trees.unflatten(outline, parts)

    return vector, unflatten
