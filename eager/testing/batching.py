"""``vmap`` against a loop."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.dtypes import is_inexact
from eager._core.tensor import Tensor
from eager._core.trees import leaves, unflatten
from eager.api.creation import array
from eager.testing.closeness import assert_allclose, placed_like, to_numpy
from eager.transforms.vectorizing import vmap


def _examples(x: NDArray[Any], size: int, generator: np.random.Generator) -> list[NDArray[Any]]:
    # Shuffled and, if floating, slightly shrunk: they differ, yet stay within any interval that holds x and 0.
    def variant(index: int) -> NDArray[Any]:
        shuffled = generator.permutation(x.ravel()).reshape(x.shape) if index else x
        return np.array(shuffled * (1 - index / 64) if is_inexact(x.dtype) else shuffled, dtype=x.dtype)

    return [variant(index) for index in range(size)]


def check_vmap(
    f: Callable[..., Any],
    args: Sequence[Any],
    *,
    batch_size: int = 3,
    rtol: float | None = None,
    atol: float | None = None,
) -> None:
    """Raise AssertionError unless ``vmap(f)`` gives the values, shapes and dtypes of a loop and ``stack``.

    ``args`` are one example; the others are seeded variations of its arrays. Every array is mapped along its
    first and its last axis, and then each is mapped alone. ``f`` gets copies, so it may write to them.
    """
    __tracebackhide__ = True
    if not isinstance(args, (tuple, list)):
        raise TypeError("check_vmap: args must be a tuple or a list of arguments")
    if batch_size < 1:
        raise ValueError(f"check_vmap: batch_size must be at least 1, not {batch_size}")
    generator = np.random.default_rng(0)
    given = leaves(args)
    examples = {
        i: _examples(to_numpy(leaf), batch_size, generator)
        for i, leaf in enumerate(given)
        if isinstance(leaf, (Tensor, np.ndarray))
    }
    if not examples:
        raise ValueError("check_vmap: no argument is an array")

    def call(*inputs: Any) -> Any:
        return f(*unflatten(args, [placed_like(x, given[i]) if i in examples else x for i, x in enumerate(inputs)]))

    cases = [(set(examples), 0), (set(examples), -1)] + [({i}, 0) for i in examples if len(examples) > 1]
    for mapped, axis in cases:
        looped = [
            leaves(call(*[examples[i][k] if i in mapped else x for i, x in enumerate(given)]))
            for k in range(batch_size)
        ]
        wanted = [np.stack([to_numpy(x) for x in column], axis) for column in zip(*looped, strict=True)]
        batch = [array(np.stack(examples[i], axis)) if i in mapped else x for i, x in enumerate(given)]
        found = leaves(vmap(call, [axis if i in mapped else None for i in range(len(given))], axis)(*batch))
        where = f"with arrays {sorted(mapped)} mapped along axis {axis}"
        assert_allclose(found, wanted, rtol, atol, err_msg=where)
        if [x.dtype for x in found] != [x.dtype for x in wanted]:
            raise AssertionError(f"dtypes {[x.dtype for x in found]} are not the loop's {where}")
