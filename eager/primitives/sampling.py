"""Keys for random draws, and how a draw differs between the examples of a ``vmap``."""

from typing import Any

import numpy as np

from eager._core.dispatch import recorder, thread_state
from eager._core.host import borrow
from eager._core.memory import retain
from eager._core.value import Value
from eager._kernels import random as kernels
from eager.primitives.families import own_pointwise
from eager.primitives.helpers import Identity

# An integer below the third operand, or any if that is 0, from the 128 random bits in the first two.
below = own_pointwise(
    "integers", kernels.BELOW_LOOPS, None, None, None, c="b ? mul_hi(c, b) + (c * b + mul_hi(a, b) < c * b) : c"
)

_KEY = ((2,), np.dtype(np.uint64))


class _OuterMaps(Identity):
    """Marks where a jitted function draws, since the calls of vmap around it are known only at replay."""

    def replay(self, key: Value) -> Value:
        return for_each_example(key)


_outer_maps = _OuterMaps("random_key", differentiable=False)


def for_each_example(key: Value) -> Value:
    """The key of a draw, made different for each example of every running ``vmap`` that asks for that."""
    maps: list[Any] = thread_state().maps
    active = recorder()
    if active is not None and active.tracing:
        key, maps = _outer_maps(key), [each for each in maps if each.level > active.level]
    for each in maps:
        if each.randomness is None:
            raise ValueError(
                'vmap: the function draws random numbers; pass randomness="different" for independent draws '
                'in each example, or randomness="same" for one draw that they share'
            )
        if each.randomness == "different":
            examples = retain(borrow(np.arange(each.size, dtype=np.uint64)))
            key = kernels.fold_in(key, each.wrap(examples, hidden_axes=1), params=_KEY)
    return key
