"""Functions that a Cell calls before and after ``construct``, and when a backward pass goes through it."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from eager._core import traits
from eager._core.dtypes import is_inexact
from eager._core.tensor import Tensor
from eager._core.views import broadcast
from eager.transforms.calling.state import passed_on
from eager.transforms.control.regions import in_region
from eager.transforms.custom import custom_vjp

Hook = Callable[..., Any]
BEFORE, AFTER, BACKWARD = range(3)


class Handle:
    """What registering a hook returns. As a block, it removes the hook at the end."""

    def __init__(self, cell: Any, key: object) -> None:
        self._cell, self._key = weakref.ref(cell), key

    def remove(self) -> None:
        """Take the hook off its Cell, if it is still there."""
        cell = self._cell()
        if cell is not None and cell._eager_hooks is not None:
            left = tuple(each for each in cell._eager_hooks.entries if each[0] is not self._key)
            cell._eager_hooks = Hooks(left) if left else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def register(cell: Any, stage: int, hook: Hook) -> Handle:
    if not callable(hook):
        raise TypeError(f"a hook must be a function, not {type(hook).__name__}")
    key, earlier = object(), () if cell._eager_hooks is None else cell._eager_hooks.entries
    cell._eager_hooks = Hooks((*earlier, (key, stage, hook)))
    return Handle(cell, key)


def _places(items: tuple[Any, ...]) -> list[int]:
    return [i for i, x in enumerate(items) if isinstance(x, Tensor) and is_inexact(x.dtype)]


def _tapped(items: tuple[Any, ...], places: list[int], seen: Callable[[tuple[Any, ...]], Any]) -> tuple[Any, ...]:
    """The same items. The cotangents of those at ``places`` go through ``seen``, with None for the others."""

    def backward(_: Any, cotangents: tuple[Tensor, ...]) -> tuple[Any, ...]:
        given = dict(zip(places, cotangents, strict=True))
        found = seen(tuple(given.get(i) for i in range(len(items))))
        return tuple(found[i] for i in places)

    def backward_hook(*tensors: Tensor) -> tuple[Tensor, ...]:
        return tensors

    tap = custom_vjp(backward_hook).defvjp(lambda *tensors: (tensors, None), backward)
    new = dict(zip(places, tap(*[items[i] for i in places]), strict=True))
    return tuple(new.get(i, x) for i, x in enumerate(items))


def _with_backward_hooks(cell: Any, hooks: list[Hook], construct: Hook, args: tuple[Any, ...], kwargs: Any) -> Any:
    arrived: list[tuple[Any, ...]] = []

    def at_inputs(cotangents: tuple[Any, ...]) -> tuple[Any, ...]:
        for hook in hooks if arrived else ():
            if (changed := hook(cell, cotangents, arrived[0])) is not None:
                if not isinstance(changed, tuple) or len(changed) != len(args):
                    raise TypeError(f"a backward hook returns None, or a tuple of {len(args)} for the Cell's inputs")
                cotangents = changed
        return cotangents

    def at_outputs(cotangents: tuple[Any, ...]) -> tuple[Any, ...]:
        arrived[:] = [cotangents]
        if not tracked:
            at_inputs((None,) * len(args))
        return cotangents

    # In a recorded body, what is tracked is not yet known.
    tracked = [i for i in _places(args) if traits.is_tracked(args[i]) or in_region()]
    # They are copies, in which a write would be lost, so they are read-only.
    given = [broadcast(x, x.shape) if i in tracked else x for i, x in enumerate(_tapped(args, tracked, at_inputs))]
    output = construct(*given, **kwargs)
    outputs = output if type(output) is tuple else (output,)
    if not _places(outputs):
        raise TypeError(f"a backward hook needs a Cell that returns tensors of floats, not a {type(output).__name__}")
    outputs = _tapped(outputs, _places(outputs), at_outputs)
    return outputs if type(output) is tuple else outputs[0]


@dataclass(frozen=True, eq=False)
class Hooks:
    """It is replaced and never changed, so that ``jit`` notices."""

    entries: tuple[tuple[object, int, Hook], ...]

    def run(self, cell: Any, construct: Hook, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        before, after, backward = ([passed_on(x[2]) for x in self.entries if x[1] == stage] for stage in range(3))
        construct = passed_on(construct)
        for hook in before:
            if (changed := hook(cell, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)

        def forward(*args: Any, **kwargs: Any) -> Any:
            output = construct(*args, **kwargs)
            for hook in after:
                if (changed := hook(cell, args, output)) is not None:
                    output = changed
            return output

        return _with_backward_hooks(cell, backward, forward, args, kwargs) if backward else forward(*args, **kwargs)
