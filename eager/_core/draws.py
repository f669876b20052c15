"""Noticing that a function drew from NumPy's or Python's global generator, where one draw must serve for many."""

import ctypes
import random
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.random import MT19937, mtrand

from eager._core.frames import warn

ADVICE = "Draw from eager.random, which has NumPy's spelling, or draw outside the function and pass the numbers in"
_FROZEN = {
    "jit": "only while it is recorded, so every call gets the same numbers",
    "vmap": 'once, so every example gets the same numbers; pass randomness="same" if that is meant',
}

_FARTHEST = 1 << 22  # words. A state that lies no nearer is taken to come from a new seed
_BLOCK = 1 << 14
_STATE_BYTES = 4 * 625  # the words of a Mersenne Twister, and its position among them


class _Explanations(threading.local):
    count = 0


_explanations = _Explanations()


def explain_draws() -> None:
    """Tell this thread's transforms that the caller answers for what becomes of the global generators."""
    _explanations.count += 1


class Position(NamedTuple):
    """Where the global generators are: for each, its Mersenne Twister and its spare normal draw."""

    explanations: int
    states: dict[str, tuple[Any, Any]]


def position() -> Position:
    """Mark the global generators, for ``warn_of_draws``."""
    _, words, spare = random.getstate()
    states: dict[str, tuple[Any, Any]] = {"Python's random": (words, spare)}
    if type(twister := mtrand.get_bit_generator()) is MT19937:
        # `get_state` is many times slower than reading memory. The spare is a field of the RandomState itself.
        owner, header = mtrand._rand, object.__basicsize__
        fields = ctypes.string_at(id(owner) + header, type(owner).__basicsize__ - header)
        states["numpy.random"] = (ctypes.string_at(twister.ctypes.state_address, _STATE_BYTES), fields)
    return Position(_explanations.count, states)


def _twister(state: bytes | tuple[int, ...]) -> MT19937:
    words = np.frombuffer(state, np.uint32) if isinstance(state, bytes) else np.array(state, np.uint32)
    twister = MT19937(0)
    twister.state = {"bit_generator": "MT19937", "state": {"key": words[:-1], "pos": int(words[-1])}}
    return twister


def _leads_to(before: Any, after: Any) -> bool:
    """Whether draws alone give the later state. A function that seeds first means to draw the same on every call."""
    stream, wanted = _twister(before), _twister(after).random_raw(4).tobytes()
    return any(wanted in stream.random_raw(_BLOCK).tobytes() for _ in range(_FARTHEST // _BLOCK))


def warn_of_draws(transform: str, before: Position) -> None:
    """Warn if the function that ``transform`` has run since ``before`` drew from a global generator."""
    after = position()
    # Another thread's draws are its own.
    if after == before or after.explanations != before.explanations or threading.active_count() > 1:
        return
    explain_draws()
    for name, state in after.states.items():
        if before.states.get(name, state) != state and _leads_to(before.states[name][0], state[0]):
            warn(f"{transform}: the function draws from {name} {_FROZEN.get(transform, _FROZEN['jit'])}. {ADVICE}")
