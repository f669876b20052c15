"""Noticing that a function drew from NumPy's or Python's global generator while ``jit`` recorded it."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.random import MT19937, get_state

from eager._core.frames import warn

ADVICE = "Draw from eager.random, which has NumPy's spelling, or draw outside the function and pass the numbers in"

_FARTHEST = 1 << 22  # words. A state that lies no nearer is taken to come from a new seed
_BLOCK = 1 << 14

_explained: set[Any] = set()  # the running recordings whose draws need no further word
_running = threading.local()


def explain_draws() -> None:
    """Tell this thread's recordings that the caller answers for what becomes of the global generators."""
    _explained.update(getattr(_running, "recordings", ()))


def _states() -> dict[str, tuple[Any, ...]]:
    """The words of each Mersenne Twister, then its position among them, and last its spare normal draw."""
    _, words, spare = random.getstate()
    found = {"Python's random": (*words, spare)}
    state: Any = get_state(legacy=False)
    if state["bit_generator"] == "MT19937":
        found["numpy.random"] = (*state["state"]["key"].tolist(), state["state"]["pos"], state["gauss"])
    return found


def _twister(state: tuple[Any, ...]) -> MT19937:
    twister = MT19937(0)
    twister.state = {"bit_generator": "MT19937", "state": {"key": np.array(state[:-2], np.uint32), "pos": state[-2]}}
    return twister


def _leads_to(before: tuple[Any, ...], after: tuple[Any, ...]) -> bool:
    """Whether draws alone give the later state. A function that seeds first means to draw the same on every call."""
    stream, wanted = _twister(before), _twister(after).random_raw(4).tobytes()
    return any(wanted in stream.random_raw(_BLOCK).tobytes() for _ in range(_FARTHEST // _BLOCK))


@contextmanager
def watching_draws(tracing: Any) -> Iterator[None]:
    """Around the Python that ``tracing`` records."""
    outer, before = getattr(_running, "recordings", ()), _states()
    _running.recordings = (*outer, tracing)
    try:
        yield
    finally:
        _running.recordings, explained = outer, tracing in _explained
        _explained.discard(tracing)
    after = _states()
    if after == before:
        return
    explain_draws()
    # A function that is called back draws afresh at each replay, and another thread's draws are its own.
    if explained or tracing.result_specs or threading.active_count() > 1:
        return
    for name, state in after.items():
        if before.get(name, state) != state and _leads_to(before[name], state):
            warn(
                f"jit: the function draws from {name} only while it is recorded, so every call gets the same "
                f"numbers. {ADVICE}"
            )
