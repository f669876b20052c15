"""Giving way to plain Python, where it needs data that cannot be captured.

Nothing is run twice. ``vmap`` goes on with its first example alone and then loops over the others. ``jit`` computes
what it has recorded and goes on without recording.
"""

from eager._core.callers import library_called
from eager._core.dispatch import dense
from eager._core.frames import users_frame, users_line, warn
from eager._core.hidden import HiddenData, Limit
from eager._core.recorder import recorders
from eager._core.value import Value
from eager.transforms.calling.state import Abort, state

_INSTEAD = {
    "vmap": "so vmap calls the function for one example at a time",
    "jit": "so jit runs the function's Python on every call",
}
_NEEDS_DATA = "Python needs a tensor's data, or shares it with NumPy"
_KEEP_TO_TENSORS = "Compute with tensors there, as eager.numpy does, or wrap the call in eager.custom_vjp(numpy=True)"


def cause() -> Abort:
    """Why data are being asked for now."""
    if state.cause is not None:
        return state.cause
    name = users_frame().f_code.co_qualname
    if state.taken is not None and name in state.taken.unconverted:
        reason = f"{name} needs a tensor's data, and was not converted, since {state.taken.unconverted[name]}"
        return Abort(reason, "Define it in a file or a notebook as a plain function, or branch with eager.cond")
    return Abort(f"{library} needs an ndarray" if (library := library_called()) else _NEEDS_DATA, _KEEP_TO_TENSORS)


def cause_of(limit: Limit) -> Abort:
    return Abort(str(limit), where=users_line())


def may_give_way() -> bool:
    """It raises Abort inside a branch or a loop of the user's own, which is given up first."""
    if state.region is not None:
        raise Abort("Python needs a tensor's data inside a branch or a loop", "Keep to tensor operations there")
    return not (state.taken is not None and state.taken.strict) and not any(each.captures for each in recorders())


class Fallback:
    """That of one transformed function, which warns once."""

    def __init__(self, name: str) -> None:
        self.name, self.has_warned = name, False

    def said(self, why: Abort) -> str:
        return ". ".join(filter(None, [f"{self.name}: {why.where}: {why.reason}, {_INSTEAD[self.name]}", why.advice]))

    def announce(self, why: Abort) -> None:
        if not self.has_warned and not state.is_told:
            warn(f"{self.said(why)}. With strict=True this is an error")
        self.has_warned = True

    def refusal(self, *sentences: str) -> HiddenData:
        """The error where it may not give way. The ``sentences`` are for Python that asks for data by itself."""
        why = cause()
        if why.advice == _KEEP_TO_TENSORS:
            return HiddenData(*sentences)
        return HiddenData(*filter(None, [f"{self.name}: {why.where}: {why.reason}", why.advice]))


def reveal_beneath(value: Value) -> None:
    """Any transform further out gives way for the same cause, which has been told."""
    taken = state.taken
    while taken is not None:
        taken.gave_way, taken = True, taken.outer
    told, state.is_told = state.is_told, True
    try:
        dense(value)
    finally:
        state.is_told = told
