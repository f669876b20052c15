"""Keys for random draws, and how a draw differs between the examples of a ``vmap``."""

from typing import Any

import numpy as np

from eager._core.convert import operand
from eager._core.dispatch import recorder, thread_state
from eager._core.host import borrow
from eager._core.memory import retain
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._kernels import random as kernels
from eager.primitives.families import own_pointwise

# An integer below the third operand, or any if that is 0, from the 128 random bits in the first two.
below = own_pointwise(
    "integers", kernels.BELOW_LOOPS, None, None, None, c="b ? mul_hi(c, b) + (c * b + mul_hi(a, b) < c * b) : c"
)

_KEY = ((2,), np.dtype(np.uint64))


def note_first_draw(state: Tensor) -> None:
    """Before a draw. Should a ``vmap`` have to loop, each of the examples that draw the same starts from here again."""
    maps: list[Any] = thread_state().maps
    for each in maps:
        if each.randomness == "same" and not ((active := recorder()) and active.level > each.level):
            each.first_draws.setdefault(id(state), (state, retain(operand(state))))


def for_each_example(key: Value, state: Tensor) -> Value:
    """The key of a draw from this state, made different for each example of each ``vmap`` that asks for that."""
    maps: list[Any] = thread_state().maps
    active: Any = recorder()
    if active is not None and active.tracing:
        active.note_draw(state)
        while active is not None and active.captures:
            active = active.outer
        if active is not None and active.tracing:  # `jit` does not use a recording that draws under an outer vmap
            maps = [each for each in maps if each.level > active.level]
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
