"""Cell: a function with parameters, which may hold other Cells."""

import copy
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from textwrap import indent
from typing import Any, NamedTuple, Self

import numpy as np

from eager._core import ref as tensors
from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.dispatch import in_transform, recorder, unrecorded
from eager._core.frames import warn
from eager._core.parameter import Parameter, ParameterTuple
from eager._core.tensor import Tensor
from eager._core.trees import rebuild
from eager.api.copying import copy_all, snapshot
from eager.graph.attributes import Watched
from eager.nn import hooks
from eager.transforms.imperative import move_grad

__all__ = ["Cell"]

_CONTAINERS = (list, tuple, dict)
_HOLDERS = (Parameter, *_CONTAINERS)
_NUMBERS = (Tensor, np.ndarray, np.generic, float, int)


def _inside(path: str, item: Any) -> Iterator[tuple[str, Any]]:
    """What an attribute holds, directly or in lists, tuples and dicts, each with its path."""
    if not isinstance(item, _CONTAINERS):
        yield path, item
        return
    for key, child in item.items() if isinstance(item, dict) else enumerate(item):
        yield from _inside(f"{path}.{key}" if path else str(key), child)


def _rename(parameter: Parameter, path: str) -> None:
    parameter.name = f"{path}.dist" if parameter.is_dist() else path


def name_after(path: str, item: Any) -> None:
    """Name what is being attached at ``path``. A Parameter keeps a name that it has; a Cell's own are renamed."""
    for place, each in _inside(path, item):
        if isinstance(each, Parameter) and each.name is None:
            _rename(each, place)
        elif isinstance(each, Cell):
            for inner, parameter in each._walk(Parameter, borrowed=False):
                _rename(parameter, f"{place}.{inner}")


# By the id of a Cell, the places from which a Parameter could go unseen: in a container, or during a transform.
_places: dict[int, set[str]] = {}


def _remember(cell: "Cell", places: Iterable[str]) -> None:
    for place in places:
        if id(cell) not in _places:
            _places[id(cell)] = set()
            weakref.finalize(cell, _places.pop, id(cell), None)
        _places[id(cell)].add(place)


def _parameters_among(members: Iterable[tuple[str, Any]]) -> set[str]:
    return {place for place, each in members if isinstance(each, Parameter)}


def _check_places(cell: "Cell", places: set[str], members: list[tuple[str, Any]]) -> None:
    """Warn if one of these places of Parameters now has plain numbers."""
    lost = {at: x for at, x in members if at in places and not isinstance(x, Parameter) and isinstance(x, _NUMBERS)}
    if lost and in_transform():  # a functional call puts the Parameter back
        _remember(cell, lost)
    elif lost:
        _places.get(id(cell), set()).difference_update(lost)
        place, successor = next(iter(lost.items()))
        warn(
            f"the Parameter {type(cell).__name__}.{place} is replaced by a {type(successor).__name__}, which "
            f"trainable_params() and state_dict() leave out. Write it in place, with -= or [...] = value; or "
            f"assign a Parameter; or, if this is meant, delete the attribute first"
        )


def _note_assignment(cell: "Cell", name: str, held: Any, item: Any) -> None:
    members = list(_inside(name, item))
    known = _places.get(id(cell), set())
    mine = {place for place in known if place.partition(".")[0] == name}
    known -= mine
    if held is not None:
        _check_places(cell, mine | _parameters_among(_inside(name, held)), members)
    _remember(cell, _parameters_among(members) - {name})


class Skipped(NamedTuple):
    """The Parameters for which a state had no value, and its entries for which there was no Parameter."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Cell(Watched):
    """The base of layers and networks. A subclass defines ``construct``, which calling the Cell runs.

    Its Parameters and Cells are its attributes of those types, also inside lists, tuples and dicts. A new Cell is
    not ``training``.

    >>> class Scale(eager.nn.Cell):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = eager.Parameter(2.0)
    ...     def construct(self, x):
    ...         return self.factor * x
    >>> Scale()(3), Scale().trainable_params()
    (Tensor(6.), [Parameter(2., name='factor')])
    """

    _training = False
    _shown: tuple[str, ...] = ()  # the attributes that its repr lists

    def __init__(self) -> None:
        super().__init__()  # the native base has no signature, and would accept any arguments

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the Cell computes."""
        raise NotImplementedError(f"{type(self).__name__} must define construct")

    def __setattr__(self, name: str, item: Any) -> None:
        held = vars(self).get(name)
        if held is not item and (isinstance(held, _HOLDERS) or isinstance(item, _CONTAINERS) or id(self) in _places):
            _note_assignment(self, name, held, item)
        super().__setattr__(name, item)
        if self._names(item):
            name_after(name, item)

    def _names(self, item: Any) -> bool:
        """Whether the Parameters in a new attribute are named after it."""
        return True

    @property
    def training(self) -> bool:
        """Whether layers such as Dropout act as in training. ``jit`` records again when one that it read changes."""
        active: Any = recorder()
        if active is not None and active.tracing:
            active.assume([(self, "_training", self._training)])
        return self._training

    @training.setter
    def training(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"the training mode must be True or False, not {mode!r}")
        self._training = mode

    def set_train(self, mode: bool = True) -> Self:
        """Set ``training`` here and in every Cell below."""
        for _, each in self.cells_and_names():
            each.training = mode
        return self

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        """Each attribute, with the start of the paths of what it holds."""
        return iter(list(vars(self).items()))

    def _members(self, borrowed: bool = True) -> list[tuple[str, Any]]:
        # A ParameterTuple usually lists another Cell's Parameters, which keep the names that they have there.
        attributes = [each for each in self._attributes() if borrowed or not isinstance(each[1], ParameterTuple)]
        return [found for name, item in attributes for found in _inside(name, item)]

    def cells_and_names(self) -> Iterator[tuple[str, "Cell"]]:
        """This Cell, named ``""``, and then each one below it, once, with its path."""
        pending: list[tuple[str, Cell]] = [("", self)]
        seen = set()
        while pending:
            path, each = pending.pop()
            if id(each) not in seen:
                seen.add(id(each))
                yield path, each
                below = [(name, item) for name, item in each._members() if isinstance(item, Cell)]
                pending += [(f"{path}.{name}" if path else name, item) for name, item in reversed(below)]

    def _walk(self, kind: type, borrowed: bool = True) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, each in self.cells_and_names():
            members = each._members(borrowed)
            if id(each) in _places:
                _check_places(each, _places[id(each)], members)
            for name, item in members:
                if "." in name and isinstance(item, Parameter):
                    _remember(each, [name])
                if isinstance(item, kind) and id(item) not in seen:
                    seen.add(id(item))
                    yield f"{path}.{name}" if path else name, item

    def parameters_and_names(self) -> Iterator[tuple[str, Parameter]]:
        """Each Parameter, once, with its path: a Cell's own in the order of assignment, and then its children's."""
        return self._walk(Parameter)

    def get_parameters(self) -> list[Parameter]:
        """Every Parameter, frozen ones included."""
        return [each for _, each in self.parameters_and_names()]

    def trainable_params(self) -> list[Parameter]:
        """The Parameters with ``requires_grad``."""
        return [each for each in self.get_parameters() if each.requires_grad]

    def zero_grad(self) -> None:
        """Set the ``grad`` of every Parameter to None."""
        for each in self.get_parameters():
            each.grad = None

    def register_forward_pre_hook(self, hook: hooks.Hook) -> hooks.Handle:
        """Call ``hook(cell, args)`` before ``construct``. What it returns, unless None, replaces the arguments.

        The result has a method ``remove()``.
        """
        return hooks.register(self, hooks.BEFORE, hook)

    def register_forward_hook(self, hook: hooks.Hook) -> hooks.Handle:
        """Call ``hook(cell, args, output)`` after ``construct``. What it returns, unless None, replaces the output."""
        return hooks.register(self, hooks.AFTER, hook)

    def register_full_backward_hook(self, hook: hooks.Hook) -> hooks.Handle:
        """Call ``hook(cell, grad_input, grad_output)`` when a backward pass has gone through this Cell.

        Those are tuples, with None for what has no gradient. What it returns, unless None, replaces ``grad_input``.
        """
        return hooks.register(self, hooks.BACKWARD, hook)

    def to_device(self, device: str) -> Self:
        """Move every Parameter, and every other tensor that is an attribute, in place. They stay the same objects."""
        roots = list({id(root): root for _, each in self._walk(Tensor) for root in [traits.owner(each)]}.values())
        with unrecorded():
            moved = [operand(each.to_device(device)) for each in roots]  # all first, in case one does not fit
        for root, value in zip(roots, moved, strict=True):
            if value.device != traits.spec_of(root).device:
                tensors.relocate(root, value)
                move_grad(root)
        return self

    def state_dict(self) -> dict[str, Tensor]:
        """A snapshot of every Parameter, by its path. Later training does not change it."""
        found = dict(self.parameters_and_names())
        with unrecorded():
            return dict(zip(found, map(hold, snapshot(list(found.values()))), strict=True))

    def load_state_dict(self, state: Mapping[str, Any], strict: bool = True) -> Skipped:
        """Write every Parameter from ``state``, or none. Each keeps its device and shards.

        Without ``strict``, names that only one side has are passed over. The result lists them, as
        ``missing_keys`` and ``unexpected_keys``.
        """
        if not isinstance(state, Mapping):
            raise TypeError(f"load_state_dict: expected a dict of tensors, not {type(state).__name__}")
        own = dict(self.parameters_and_names())
        targets = {name: each for name, each in own.items() if strict or name in state}
        with unrecorded():
            copy_all("load_state_dict", targets, state if strict else {name: state[name] for name in targets})
        return Skipped([name for name in own if name not in state], [name for name in state if name not in own])

    def _replaced(self, replace: Callable[[Tensor], Tensor], made: dict[int, "Cell"]) -> "Cell":
        """A shallow copy of the tree of Cells, with other tensors in it."""

        def within(item: Any) -> Any:
            if isinstance(item, _CONTAINERS):
                return rebuild(item, map(within, item.values() if isinstance(item, dict) else item))
            if isinstance(item, Cell):
                return item._replaced(replace, made)
            return replace(item) if isinstance(item, Tensor) else item

        if id(self) not in made:
            made[id(self)] = copy.copy(self)
            vars(made[id(self)]).update({name: within(item) for name, item in vars(self).items()})
        return made[id(self)]

    def __repr__(self) -> str:
        return self._outline([])

    def _outline(self, above: list["Cell"]) -> str:
        head = f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._shown)}"
        if any(self is each for each in above):
            return f"{type(self).__name__}(...)"
        lines = []
        for name, item in self._members():
            if isinstance(item, Cell):
                lines.append(f"({name}): {item._outline([*above, self])}")
            elif isinstance(item, Parameter) and not self._shown:
                lines.append(f"({name}): {item.dtype}{list(item.shape)}")
        return "\n".join([head, indent("\n".join(lines), "  "), ")"]) if lines else f"{head})"
