"""Cells that hold a list of Cells."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self, overload

from eager._core.convert import operand
from eager._core.frames import warn
from eager._core.tensor import Tensor
from eager.api.manipulation import stack
from eager.graph.attributes import Watched, contents, differs
from eager.nn.cell import Cell, name_after
from eager.ops.assignment import batch_assign
from eager.transforms.calling.state import passed_on

__all__ = ["CellList", "SequentialCell"]


class _Sequence(Cell):
    def __init__(self, *cells: Cell | Iterable[Cell]) -> None:
        self._cells: list[Cell] = []
        self.extend(cells[0] if len(cells) == 1 and not isinstance(cells[0], Cell) else cells)

    def _attributes(self) -> Iterator[tuple[str, Any]]:
        return (("" if name == "_cells" else name, item) for name, item in super()._attributes())

    def _hold(self, cells: list[Any]) -> None:
        for each in cells:
            if not isinstance(each, Cell):
                raise TypeError(f"{type(self).__name__} holds Cells, not {type(each).__name__}")
        for i, each in enumerate(cells):
            if i >= len(self._cells) or each is not self._cells[i]:
                name_after(str(i), each)
        Watched.__setattr__(self, "_cells", cells)

    def extend(self, cells: Iterable[Any]) -> Self:
        """Add these Cells at the end."""
        self._hold([*self._cells, *cells])
        return self

    def append(self, cell: Cell) -> Self:
        """Add a Cell at the end."""
        return self.extend([cell])

    def insert(self, index: int, cell: Cell) -> None:
        """Add a Cell before the one at ``index``."""
        self._hold([*self._cells[:index], cell, *self._cells[index:]])

    def __setitem__(self, index: int, cell: Cell) -> None:
        cells = list(self._cells)
        cells[index] = cell
        self._hold(cells)

    def __delitem__(self, index: int | slice) -> None:
        cells = list(self._cells)
        del cells[index]
        self._hold(cells)

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        if not isinstance(index, slice):
            return self._cells[index]
        part = type(self).__new__(type(self))
        vars(part).update(vars(self), _cells=self._cells[index])  # a look at some of them, which renames nothing
        return part

    def __len__(self) -> int:
        return len(self._cells)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._cells)


class SequentialCell(_Sequence):
    """Calls each of its Cells, given as arguments or as one list, on the result of the one before."""

    def construct(self, x: Any) -> Any:
        for each in self._cells:
            x = each(x)
        return x


def _run_copy(member: Cell, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call the copy that stands for all of an ensemble's members. Only what it writes in place reaches them."""
    cells = [each for _, each in member.cells_and_names()]
    before = [(each, name, item) for each in cells for name, item in vars(each).items() if name != "_training"]
    held = [contents(item) for _, _, item in before]
    output = passed_on(member)(*args, **kwargs)
    for (each, name, _), old in zip(before, held, strict=True):
        if differs(old, contents(vars(each).get(name))):
            warn(
                f"vmap: {type(each).__name__}.{name} is changed, but not in the members of the ensemble. Keep state in "
                f"a tensor, and write it in place, as in self.{name}[...] = value"
            )
    return output


class CellList(_Sequence):
    """A list of Cells. ``vmap`` over one runs its members, which must be built alike, as an ensemble.

    >>> ensemble = eager.nn.CellList([eager.nn.Dense(3, 2) for _ in range(5)])
    >>> eager.vmap(ensemble, in_axes=None)(eager.ones((4, 3))).shape
    (5, 4, 2)
    """

    def construct(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a CellList cannot be called; call its members, use a SequentialCell, or map it with vmap")

    def _as_ensemble(self, map_over: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """``map_over(f)`` maps ``f`` over the first axis of its first argument, and as the user asked over the rest."""
        members = [[each for _, each in cell._walk(Tensor)] for cell in self._alike()]
        # With a further axis, since vmap would make a scalar of a tensor that has none, and that cannot be written.
        stacked = [stack([each[None] for each in column]) for column in zip(*members, strict=True)]
        before = list(map(operand, stacked))

        def one(own: list[Tensor], _count: Any, *inputs: Any) -> Any:
            stand_ins = {id(model): each[0, ...] for model, each in zip(members[0], own, strict=True)}
            return _run_copy(self._cells[0]._replaced(lambda tensor: stand_ins[id(tensor)], {}), inputs, kwargs)

        output = map_over(one, stacked, len(self), *args)
        # Running statistics, for instance, go back to their members.
        written = [k for k, each in enumerate(stacked) if operand(each) is not before[k]]
        batch_assign(
            [own[k] for own in members for k in written],
            [stacked[k][i, 0, ...] for i in range(len(self)) for k in written],
        )
        return output

    def _alike(self) -> list[Cell]:
        def outline(cell: Cell) -> dict[str, Any]:
            found: dict[str, Any] = {}
            for path, each in cell.cells_and_names():
                found[path] = (type(each).__name__, each.training)
                if each._eager_hooks is not None:
                    found[f"{path}.hooks".lstrip(".")] = [entry[1:] for entry in each._eager_hooks.entries]
                for name, item in each._members():
                    if isinstance(item, Tensor):
                        found[f"{path}.{name}".lstrip(".")] = (tuple(item.shape), item.dtype.name)
                    elif isinstance(item, (int, float, str, type(None))) and name not in ("_training", "_eager_hooks"):
                        found[f"{path}.{name}".lstrip(".")] = item
            return found

        if not self._cells:
            raise ValueError("vmap: the CellList is empty")
        first = outline(self._cells[0])
        for i, other in enumerate(map(outline, self._cells[1:]), 1):
            for path in [*first, *other]:
                if first.get(path) != other.get(path):
                    raise ValueError(
                        f"vmap: the members of an ensemble must be built alike, but {path!r} is {first.get(path)} in "
                        f"the first and {other.get(path)} in number {i}"
                    )
        return self._cells
