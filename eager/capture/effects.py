"""Effects on Python's own objects. A branch or a loop that is being recorded may change only what it has made."""

from typing import Any

import numpy as np

from eager._core import traits
from eager._core.frames import users_line
from eager._core.hidden import PathLimit
from eager._core.tensor import Tensor
from eager.capture.regions import revealed
from eager.transforms.calling.state import Abort, current, state

_MOVE_IT = "Move that out of it, or keep the state in a tensor that is written in place"


def made(x: Any) -> Any:
    (state.region or current()).fresh.add(id(x))
    return x


def memory_of(x: Any) -> Any:
    if isinstance(x, Tensor):
        return traits.owner(x)
    return x.base if isinstance(x, np.ndarray) and isinstance(x.base, np.ndarray) else x


def is_own(x: Any) -> bool:
    return id(memory_of(x)) in (state.region or current()).fresh


def effect(what: str, advice: str = _MOVE_IT) -> None:
    """Before something that must happen as often as Python would make it."""
    if state.region is not None:
        raise Abort(f"a branch or a loop on data {what}", advice)
    current().effects = True


def check_not_copied(x: Any) -> None:
    if (copied := current().copied) and (entry := copied.get(id(memory_of(x)))) is not None and entry[1]():
        raise PathLimit(f"{users_line()}: this changes a {type(x).__name__} that a branch or a loop has had to copy")


def mutating(x: Any, what: str = "") -> None:
    """Before a change to an object."""
    taken = current()
    check_not_copied(x)
    if isinstance(x, Tensor):
        taken.writes = taken.writes or not traits.is_made_since(traits.owner(x), taken.level)
    elif isinstance(x, np.ndarray) and not is_own(x):
        effect("writes an ndarray", "Make it a tensor, as `import eager.numpy as np` does")
    elif not is_own(x):
        effect(what or f"changes a {type(x).__name__}")


def owner(x: Any, name: str) -> Any:
    """The object whose attribute is about to be set."""
    if not isinstance(x, Tensor):
        mutating(x, f"sets {type(x).__name__}.{name}")
    elif state.region is None or not traits.is_made_since(x, state.region.level):
        effect(f"sets the {name} of a tensor")
    return x


def rebinding(name: str, old: Any, new: Any) -> Any:
    if new is not old:
        effect(f"sets the outer variable {name!r}")
    return new


def shown(x: Any) -> Any:
    """For text, or a pattern. A hidden tensor would give none of its numbers, and no error."""
    if type(x) in (tuple, list) and any(isinstance(y, Tensor) for y in x):
        return type(x)(map(shown, x))
    if isinstance(x, Tensor) and (state.region is not None or (traits.spec_of(x).weak and current().needed)):
        return revealed(x, Abort("the function makes text of hidden data, or matches them", "Move that out of it"))
    return x
