"""A list to which a rolled loop appends one item in each trip. It stays one array if it is only stacked."""

from typing import Any

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.functions import join
from eager._core.memory import retain
from eager._core.tensor import Tensor
from eager._kernels.numbers import as_number
from eager.capture.effects import made, mutating
from eager.transforms.calling.state import state
from eager.transforms.control.regions import is_hidden


class Collector:
    """Takes the list's place while a trip is recorded."""

    def __init__(self, last: Any) -> None:
        self.last = last

    def append(self, item: Any) -> None:
        self.last = item


class Stacked:
    """The items of the trips, along the first axis of an array. Each is like ``model``."""

    def __init__(self, array: Tensor, model: Any) -> None:
        self.array = array
        self.is_number = not isinstance(model, Tensor) or bool(traits.spec_of(model).weak)
        self.is_scalar = self.is_number or traits.is_scalar(model)

    def at(self, i: int) -> Any:
        if self.is_number:
            return hold(as_number(operand(self.array[i])), True) if is_hidden(self.array) else self.array[i].item()
        return self.array[i] if self.is_scalar else self.array[i, ...]


class Rows:
    """Takes the list's place after the loop. Reading the variable gives ``items()``."""

    def __init__(self, parts: list[Any]) -> None:
        self.parts, self.region = parts, state.region  # each is an item, or a Stacked
        self.list: list[Any] | None = None
        made(self)

    def append(self, item: Any) -> None:
        if self.list is None:
            mutating(self, "appends to a list")
            self.parts.append(item)
        else:
            mutating(self.list, "appends to a list")
            self.list.append(item)

    def last(self) -> Any:
        found = (self.parts if self.list is None else self.list)[-1]
        return found.at(-1) if type(found) is Stacked else found

    def items(self) -> list[Any]:
        if self.list is not None:
            return self.list
        found = [y for x in self.parts for y in (map(x.at, range(len(x.array))) if type(x) is Stacked else [x])]
        if state.region is self.region:  # what another region makes ends with it
            self.list = made(found)
        return found

    def stacked(self) -> Tensor:
        parts = [operand(x.array) if type(x) is Stacked else join([retain(operand(x))], 0, True) for x in self.parts]
        return hold(join(parts, 0, False))

    def length(self) -> int:
        return sum(len(x.array) if type(x) is Stacked else 1 for x in self.parts)
