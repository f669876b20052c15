"""The names of ``eager.numpy`` that are no functions of the table."""

import itertools
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from eager._core import traits
from eager._core.calls import adopted, holds_tensor
from eager._core.dispatch import in_transform
from eager._core.tensor import Tensor
from eager.api import creation
from eager.api.manipulation import broadcast_to, concat, moveaxis, stack
from eager.api.operands import as_operand
from eager.numpy._ufunc_rows import cast, kind_of
from eager.primitives.families import promoted


def isscalar(element: Any) -> bool:
    """``numpy.isscalar``, which a tensor satisfies where NumPy would have given a scalar."""
    return traits.is_scalar(element) if isinstance(element, Tensor) else np.isscalar(element)


def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1, *, like: Any = None) -> Any:
    """``numpy.fromiter``. Inside a transform it stacks the items as a tensor."""
    if not in_transform() and not isinstance(like, Tensor):
        return np.fromiter(iter, dtype, count, like=like)
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if len(items) < count or not holds_tensor([items, like]):
        return adopted(np.fromiter(items, dtype, count), (), "biufc")
    return creation.array(items, np.dtype(dtype).base).reshape(len(items), *np.dtype(dtype).shape)


def _spaced(cut: slice) -> Any:
    start, step = 0 if cut.start is None else cut.start, 1 if cut.step is None else cut.step
    if not holds_tensor([start, cut.stop, step]):
        return np.r_[cut]
    if isinstance(step, complex):
        return creation.linspace(start, cut.stop, int(abs(step)))
    return creation.arange(start, cut.stop, step)


class _Joiner:
    """``r_`` and ``c_``: indexing joins its items along an axis."""

    def __init__(self, theirs: Any) -> None:
        self._theirs = theirs

    def __getitem__(self, key: Any) -> Any:
        items = list(key) if isinstance(key, tuple) else [key]
        if not holds_tensor([[x.start, x.stop, x.step] if isinstance(x, slice) else x for x in items]):
            found = self._theirs[key]
            return adopted(found, (), "biufc") if in_transform() else found
        # The axis to join, the least number of axes, and where a smaller item's own axes start.
        settings = [self._theirs.axis, self._theirs.ndmin, self._theirs.trans1d]
        if isinstance(items[0], str):
            directive = items.pop(0)
            if directive in ("r", "c"):
                raise TypeError(f"the directive {directive!r} makes an np.matrix, which cannot hold tensors")
            given = [int(number) for number in directive.split(",")]
            settings[: len(given)] = given
        axis, ndmin, start = settings
        items = [_spaced(x) if isinstance(x, slice) else x for x in items]
        dtype = promoted(tuple(map(kind_of, items)))
        parts = []
        for item in items:
            part = as_operand(cast(item, dtype))
            own, missing = part.ndim, max(ndmin - part.ndim, 0)
            part = part[(None,) * missing] if missing else part
            if missing and own:
                first = start if start >= 0 else start + missing + 1
                part = moveaxis(part, range(missing, ndmin), range(first, first + own))
            parts.append(part)
        return concat(parts, axis)

    def __len__(self) -> int:
        return 0


r_, c_ = _Joiner(np.r_), _Joiner(np.c_)


class vectorize(np.vectorize):
    """``numpy.vectorize``. Given tensors, or inside a transform, it stacks the results as tensors."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not callable(self.pyfunc) or not (in_transform() or holds_tensor([args, [*kwargs.values()]])):
            return super().__call__(*args, **kwargs)
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        arrays = {
            key: as_operand(x) if holds_tensor([x]) else np.asanyarray(x)
            for key, x in given.items()
            if key not in self.excluded
        }
        cores = re.findall(r"\((.*?)\)", self.signature.split("->")[0]) if self.signature else [""] * len(arrays)
        if len(cores) != len(arrays):
            raise TypeError(f"np.vectorize: signature {self.signature} does not fit {len(arrays)} arguments")
        ranks = [x.ndim - len(re.findall(r"\w+", core)) for x, core in zip(arrays.values(), cores, strict=True)]
        if min(ranks, default=0) < 0:
            raise ValueError(f"np.vectorize: an argument has fewer axes than signature {self.signature} names")
        shape = np.broadcast_shapes(*[x.shape[:rank] for x, rank in zip(arrays.values(), ranks, strict=True)])
        if 0 in shape:
            blanks = given | {key: np.zeros(x.shape, x.dtype) for key, x in arrays.items()}
            return adopted(super().__call__(*[blanks.pop(k) for k in range(len(args))], **blanks))
        for (key, x), rank in zip(list(arrays.items()), ranks, strict=True):
            arrays[key] = (broadcast_to if isinstance(x, Tensor) else np.broadcast_to)(x, (*shape, *x.shape[rank:]))
        results = []
        for index in np.ndindex(shape):
            chosen = given | {key: x[index] for key, x in arrays.items()}
            results.append(self.pyfunc(*[chosen.pop(k) for k in range(len(args))], **chosen))
        columns = list(zip(*results, strict=True)) if isinstance(results[0], tuple) else [tuple(results)]
        found = [_gathered(column, shape, self.otypes[k] if self.otypes else None) for k, column in enumerate(columns)]
        return tuple(found) if isinstance(results[0], tuple) else found[0]


def _gathered(results: tuple[Any, ...], shape: tuple[int, ...], dtype: Any) -> Any:
    # NumPy lets the first result decide the dtype. Tensors are promoted, so that no gradient is rounded away.
    if not holds_tensor(results):
        array = np.array(results, np.asarray(results[0]).dtype.char if dtype is None else dtype)
        return adopted(array.reshape((*shape, *array.shape[1:])))
    found = stack(results)
    return found.astype(found.dtype if dtype is None else dtype, copy=False).reshape((*shape, *found.shape[1:]))
