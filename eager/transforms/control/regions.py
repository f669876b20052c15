"""Recording the body of a branch or a loop, and finding what it reads and writes of the world outside."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from eager._core import ref, traits
from eager._core.convert import as_tensor, hold, operand
from eager._core.dispatch import is_followed, recorder, settled, swap_recorder
from eager._core.draws import explain_draws, position, warn_of_draws
from eager._core.frames import users_line, warn
from eager._core.hidden import too_late
from eager._core.host import concrete, peek
from eager._core.memory import retain
from eager._core.overlap import any_shared
from eager._core.reach import within_reach
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._core.views import reshape
from eager._kernels.assign import update
from eager._kernels.reduce import axes_mask
from eager.ir.block import Block, whole_path
from eager.ir.folding import beneath_derivatives, is_withheld
from eager.ir.interpreter import bind
from eager.ir.programs import Cond
from eager.ir.tracing import Tracing
from eager.primitives.elementwise import not_equal
from eager.primitives.integers import guard_integers
from eager.primitives.reductions import largest
from eager.primitives.sampling import note_first_draw
from eager.transforms.calling.state import is_recording
from eager.transforms.control.agreement import Model, converted, is_immutable
from eager.transforms.control.ties import Sources, as_value, new_identity, tie_result, unwatched

_FORMS = ("cond", "switch", "while_loop", "fori_loop", "scan")
_DEEPEST = 40
_MOST_COMPARED = 1 << 16  # elements; a larger ndarray is taken to be a table


def in_region() -> bool:
    """Whether this thread records something that a transform may follow later, as one node."""
    return (active := recorder()) is not None and active.captures


def with_tensors(leaf: Any) -> Any:
    """An ndarray as a tensor on its memory, so that a body's writes to it are recorded and not made."""
    return traits.marked_as_ndarray(as_tensor(leaf)) if isinstance(leaf, np.ndarray) else leaf


def is_same_view(first: Any, second: Any) -> bool:
    if first is second or not (isinstance(first, Tensor) and isinstance(second, Tensor)):
        return first is second
    return type(first) is type(second) and traits.is_same_view(first, second)


class Region(Tracing):
    advice = ("Branch on it with eager.cond, and index tensors with it",)

    def __init__(self, name: str) -> None:
        super().__init__(captures=True)
        self.name, self.guard_integers = name, guard_integers
        self.states: dict[int, Tensor] = {}  # of the generators that it draws from
        self.read_outside: dict[int, Value] = {}  # by the id of an input
        self.depth: int = getattr(self.outer, "depth", 0) + 1
        if self.depth > _DEEPEST:
            raise RecursionError(
                f"{name}: {users_line()}: branches and loops may be nested {_DEEPEST} deep. Every branch is recorded, "
                f"so a function that calls itself never ends; use eager.while_loop"
            )
        if isinstance(self.outer, Tracing):
            self.result_specs = self.outer.result_specs

    def value_for(self, root: Tensor) -> Value:
        found = super().value_for(root)
        return traits.loosen(found) if traits.is_from_ndarray(root) else found  # so it may still meet a device

    def note_draw(self, state: Tensor) -> None:
        self.states[id(state)] = state

    def end(self) -> None:
        if isinstance(outer := self.outer, Tracing):
            outer.assume(self.assumed)
            outer.has_rules |= self.has_rules
            outer.guard = outer.guard or self.guard
            for state in self.states.values():
                outer.note_draw(state)
        self.read_outside = {}
        super().end()

    @contextmanager
    def running_python(self, functions: Any) -> Iterator[None]:
        """Around the user's functions, to warn of the effects that recording them has only once."""
        reached, places = within_reach(functions, rebound_too=True)
        arrays = [x for x in reached if isinstance(x, np.ndarray) and x.size <= _MOST_COMPARED]
        contents, generators = [x.tobytes() for x in arrays], position()
        with self:
            yield
        if self.result_specs:  # a function that is called back runs each time
            explain_draws()
        elif contents != [x.tobytes() for x in arrays]:
            warn(
                f"{self.name}: the function writes an ndarray that it closes over, but its Python runs only while it "
                f"is recorded, whatever the data then choose; write a tensor instead"
            )
        for place in places if self.name in _FORMS else ():
            if isinstance(place.item, (Tensor, np.ndarray, float)) and place.now() is not place.item:
                warn(
                    f"{self.name}: the function rebinds the {place.kind} {place.key!r}, but its Python runs only while "
                    f"it is recorded, whatever the data then choose; return the value, or write a tensor in place"
                )
        warn_of_draws(self.name, generators)

    def roots(self) -> list[Tensor]:
        return [root for root, _ in self.bindings()]

    def written(self) -> list[Tensor]:
        with self:
            finals = [(root, operand(own)) for root, own in self.bindings()]
        return [root for root, value in finals if self.untouched(value) is not self.initial[id(root)]]

    def source_of(self, value: Value) -> Value:
        """What an input stands for, as the body begins. Any other value is its own source."""
        source = next((x for own, x in self.sources if own is value and isinstance(x, Tensor)), None)
        if source is None:
            return next((x for x, own in self.captured.values() if own is value), value)
        if id(value) not in self.read_outside:
            active = swap_recorder(self.outer)
            try:
                self.read_outside[id(value)] = operand(source)
            finally:
                swap_recorder(active)
        return self.read_outside[id(value)]

    def input_of(self, source: Any) -> Value:
        """What stands for an older root, or for a value of an older transform."""
        if isinstance(source, Value):
            return self.own(source)
        with self, unwatched():
            operand(source)
        return self.initial[id(source)] if id(source) in self.initial else self.input_like(traits.spec_of(source))

    def finals(self, roots: list[Tensor]) -> list[Value]:
        with self, unwatched():
            return [self.own(operand(root)) for root in roots]


class Outside:
    """The older roots that some regions have ``written``, and the roots and values that they have only ``read``."""

    def __init__(self, regions: Sequence[Region]) -> None:
        self.name = regions[0].name
        written = {id(root): root for region in regions for root in region.written()}
        read: dict[int, Any] = {id(root): root for region in regions for root in region.roots()}
        read |= {key: value for region in regions for key, (value, _) in region.captured.items()}
        self.written, self.read = list(written.values()), [x for key, x in read.items() if key not in written]
        self.states = {key for region in regions for key in region.states}

    def values(self) -> tuple[list[Value], list[Value]]:
        """What the two hold, where the regions have ended."""
        written, read = list(map(operand, self.written)), list(map(operand, self.read))
        for root in self.written:
            if id(root) in self.states:
                note_first_draw(root)
        if any(map(traits.has_shared_value, written)):
            if (active := recorder()) is not None and active.tracing:  # it has stand-ins for older memory
                raise ValueError(
                    f"{self.name}: {users_line()}: the function writes an ndarray, which cannot hold what is computed "
                    f"under jit; make it a tensor, as in eager.array(a)"
                )
            shared = {i: x for i, x in enumerate(written + read) if not is_followed(x) and traits.has_shared_value(x)}
            chosen = {k for k, i in enumerate(shared) if i < len(written)}
            if any_shared([peek(concrete(x)) for x in shared.values()], chosen):
                raise ValueError(
                    f"{self.name}: {users_line()}: the function writes an array that shares memory with another that "
                    f"it uses; pass a copy"
                )
        return written, read

    @contextmanager
    def writing(self, values: list[Value]) -> Iterator[None]:
        """Give the written roots their new values, or raise before any has. The block does what must follow."""
        pairs = [
            (x, _furthest(new, x) if id(x) in self.states else new) for x, new in zip(self.written, values, strict=True)
        ]
        for root, value in pairs:
            ref.check_holds(root, value)
        try:
            with unwatched():
                for root, value in pairs:
                    ref.rewrite(root, update, [value], whole_path(value.shape))
            yield
        except Exception as error:
            too_late(error)
            raise


def _furthest(state: Any, generator: Tensor) -> Value:
    """Examples may have made unlike numbers of draws. A generator that they share goes on after the last of any."""
    state = settled(state)
    if state.level <= 1 or traits.is_made_since(generator, state.level):
        return state  # type: ignore[no-any-return]
    batch = state.inner
    return (
        _furthest(largest(batch, params=(axes_mask("max", 0, batch.ndim), False, batch.dtype)), generator)
        if batch.size
        else operand(generator)
    )


Apply = Callable[[list[Block], list[Any], list[Value]], list[Value]]


def call_recorded(
    name: str,
    functions: Sequence[Callable[[], Any]],
    apply: Apply,
    keeps_aliases: bool = True,
    kind: Callable[[str], Region] = Region,
    agreed: Callable[[list[Any], list[Any]], list[Any]] | None = None,
) -> Any:
    """Record some functions, whose results must agree, and stand for a call of one of them.

    ``apply(blocks, sources, values)`` gives the results, for Blocks whose inputs are those roots or values. A result
    that is the same older tensor in each is that tensor, if it ``keeps_aliases``. ``agreed(regions, outputs)`` may
    first make the outputs alike.
    """
    with ExitStack() as ending:
        regions, outputs = [], []
        for function in functions:
            regions.append(region := kind(name))
            ending.callback(region.end)
            with region.running_python(function):
                outputs.append(function())
        outputs = agreed(regions, outputs) if agreed else outputs
        model = Model(name, "result", "{} is {} in one branch and {} in another", outputs[0])
        for i, region in enumerate(regions):
            outputs[i] = model.flattened(outputs[i])
            with region:
                for k, leaf in enumerate(outputs[i]):
                    model.admit(k, leaf)
        columns = list(zip(*outputs, strict=True))
        made = [
            k
            for k, column in enumerate(columns)
            if model.types[k] is not None and not (keeps_aliases and _is_older(column, regions[0].level))
        ]
        results, origins, finder = [], [], Sources(regions[0].level)
        for region, leaves in zip(regions, outputs, strict=True):
            with region:
                results.append([region.own(converted(retain(operand(leaves[k])), model.types[k])) for k in made])
                origins.append(finder.of_all({k: leaves[k] for k in made if keeps_aliases}))
        tied = sorted({k for each in origins for k in each})
        for region, own, origin in zip(regions, results, origins, strict=True):
            own += [region.own(as_value(origin[k].identity if k in origin else new_identity())) for k in tied]
        outside = Outside(regions)
        sources = outside.written + outside.read
        blocks = [
            region.block(list(map(region.input_of, sources)), region.finals(outside.written) + own).pruned()
            for region, own in zip(regions, results, strict=True)
        ]
    written, read = outside.values()
    found = apply(blocks, sources, written + read)
    del written, read
    leaves, supply = list(outputs[0]), iter(found[len(outside.written) :])
    with outside.writing(found[: len(outside.written)]):
        for k in made:
            leaves[k] = as_result(next(supply), columns[k])
        for k, identity in zip(tied, supply, strict=True):
            tie_result(leaves[k], identity, [each[k] for each in origins if k in each])
    return model.nest.rebuilt(leaves)


def recorded_branch(name: str, index: Value, functions: Sequence[Callable[[], Any]], **options: Any) -> Any:
    """Stand for a call of the function that ``index`` chooses, as one ``Cond``."""
    return call_recorded(name, functions, lambda blocks, _, values: bind(Cond(blocks), [index, *values]), **options)


def is_hidden(x: Any) -> bool:
    """Whether ``vmap`` or a recording stands between this and its numbers. A derivative does not."""
    if not isinstance(x, Tensor):
        return False
    value = beneath_derivatives(operand(x))
    return is_withheld(value) or (is_recording() and value.level == 1)


def flag_of(x: Any) -> Value:
    """The truth of an array of one element."""
    value = retain(reshape(operand(x), (), None) if np.ndim(x) else operand(x))
    return value if value.dtype == bool else not_equal(value, 0)


def as_result(value: Value, leaves: Sequence[Any]) -> Tensor:
    """The tensor for a value that is any one of these."""
    if all(not isinstance(each, Tensor) or traits.is_from_ndarray(each) for each in leaves) and value.ndim:
        traits.loosen(value)
    return hold(value, all(map(is_immutable, leaves)))


def _is_older(column: Sequence[Any], level: int) -> bool:
    first = column[0]
    if not isinstance(first, Tensor):
        return all(type(each) is type(first) and each is first for each in column)
    return not traits.is_made_since(traits.root_of_view(first), level) and all(is_same_view(first, x) for x in column)
