"""The functions that users give to solvers, and running a solver on them.

While a transform lets the data be seen, SciPy calls the user's Python. Otherwise the function is recorded, with all
that it closes over as further arguments, and SciPy calls that recording once there are data.
"""

import copy
import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from eager._core import records, traits
from eager._core.caching import cached_property
from eager._core.convert import hold, operand
from eager._core.dispatch import in_transform, thread_state
from eager._core.dtypes import is_inexact
from eager._core.hidden import Limit
from eager._core.memory import retain
from eager._core.recorder import type_of
from eager._core.tensor import Tensor
from eager._core.trees import Nest, leaves, unflatten
from eager._core.value import Value
from eager.capture.regions import Captured
from eager.graph.jit import jit
from eager.ir.block import Block, Derivable, Program
from eager.ir.interpreter import interpret
from eager.ir.programs import Call, Cond, While
from eager.ir.tracing import derive
from eager.primitives.helpers import stop
from eager.scipy._host import Array, Like, array, computed, constant, numbers
from eager.scipy._implicit import change_of, differentiated_later, may_vary, refusing
from eager.transforms.calling import entry
from eager.transforms.calling.state import Taken, Unwinding, is_recording, passed_on
from eager.transforms.control.agreement import converted
from eager.transforms.control.regions import Outside, Region, is_hidden
from eager.transforms.foreign import outside_transforms

_T = TypeVar("_T")

ONE, FLAG, COUNT = ((), np.float64), ((), bool), ((), np.int64)  # shapes and dtypes of a solver's results

_MOST_APART = 6  # of the arrays that a function closes over; a kernel takes only a few operands


def structure(block: Block) -> Hashable:
    """What is equal for two recordings of one function. Of the constants, it holds only the types of the outermost."""

    def of_node(primitive: Any) -> Any:
        if type(primitive) not in (Call, Cond, While):
            return primitive
        options = [getattr(primitive, name, None) for name in ("carried", "scoped", "recomputes")]
        inner = [(structure(each), *map(_contents, each.constants)) for each in primitive.blocks]
        return type(primitive), *options, *inner

    kinds = [(x.shape, x.dtype, x.weak, x.device) for x in (*block.inputs, *block.constants)]
    return *kinds, *[(of_node(node[0]), node[1], node[2]) for node in block.nodes], *block.results


def _contents(value: Value) -> bytes:
    return outside_transforms(lambda: hold(value).numpy().tobytes(), ())  # type: ignore[no-any-return]


class Pure(Derivable):
    """A function of tensors that closes over none. It is the user's Python, or what has been recorded of that."""

    def __init__(self, function: Callable[..., Any], block: Block | None = None, outline: Any = None) -> None:
        self.function, self.block, self.outline = function, block, outline

    @staticmethod
    def of(block: Block, outline: Any) -> "Pure":
        def call(*arrays: Any) -> Any:
            values = [converted(operand(x), kind) for x, kind in zip(arrays, block.inputs, strict=True)]
            return unflatten(outline, [hold(x, not x.ndim) for x in interpret(block, values)])

        return Pure(call, block, outline)

    def __call__(self, *arrays: Any) -> Any:
        return self.function(*arrays)

    def compiled(self, key: Hashable, make: Callable[[], Callable[..., _T]]) -> Callable[..., _T]:
        """What ``make`` builds on this function, under ``jit`` if that can serve."""
        return self.derived(key, lambda: make() if self.block is None else jit(make()))

    @cached_property
    def on_ndarrays(self) -> Callable[..., Any]:
        return self.compiled("itself", lambda: self.function)


class _Recording:
    """A key for the cache below, which also brings what to keep there."""

    def __init__(self, block: Block, outline: Any) -> None:
        self.block, self.outline = block, outline
        self.key = structure(block), *map(_contents, block.constants), repr(outline)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: Any) -> bool:
        return bool(self.key == other.key)


@lru_cache(maxsize=32)
def _pure(recording: _Recording) -> Pure:
    """The same function is recorded anew at each call of a solver, and then finds what was compiled for it."""
    return Pure.of(recording.block, recording.outline)


def _with_constants_as_inputs(block: Block) -> tuple[Block, list[Value]]:
    """Whole numbers stay, since they are indices and powers. The others may differ at the next call."""
    count = len(block.inputs)
    moved = [k for k, x in enumerate(block.constants) if x.ndim or is_inexact(x.dtype)]
    inputs = [~k for k in (*range(count), *(count + k for k in moved))]
    return block.part(inputs, range(len(block.nodes)), block.results), [block.constants[k] for k in moved]


def _switches(block: Block, count: int) -> list[int]:
    """The inputs after the first so many that reach the result only by being compared with those, or rounded."""
    smooth = {~k: {k} for k in range(len(block.inputs))}
    rough: dict[int, set[int]] = {}
    for i, (primitive, _, slots, kind, _) in enumerate(block.nodes):
        if primitive is not stop:
            own, rough[i] = (set().union(*[each.get(k, ()) for k in slots]) for each in (smooth, rough))
            if (
                primitive is None
                or isinstance(primitive, Program)
                or (primitive.differentiable and is_inexact(kind.dtype))
            ):
                smooth[i] = own
            elif min(own, default=count) < count:
                rough[i] |= own
    steady, jumping = (set().union(*[each.get(k, ()) for k in block.results]) for each in (smooth, rough))
    return sorted(k for k in jumping - steady if k >= count)


def _packed(pure: Pure, further: list[Array]) -> tuple[Pure, list[Array]]:
    """The same function, of one vector for each kind of array if those are many."""
    if len(further) <= _MOST_APART:
        return pure, further
    kinds: dict[Hashable, list[int]] = {}
    for k, x in enumerate(further):
        kinds.setdefault((x.dtype, may_vary(x)), []).append(k)
    groups, shapes = tuple(map(tuple, kinds.values())), [x.shape for x in further]

    def make() -> Pure:
        block: Any = pure.block
        count = len(block.inputs) - len(shapes)

        def unpacked(values: list[Value]) -> list[Value]:
            found: dict[int, Value] = {}
            for group, vector in zip(groups, values[count:], strict=True):
                parts = np.split(hold(vector), np.cumsum([math.prod(shapes[k]) for k in group])[:-1])
                found |= {
                    k: converted(operand(x.reshape(shapes[k])), block.inputs[count + k])
                    for k, x in zip(group, parts, strict=True)
                }
            return interpret(block, [*values[:count], *[found[k] for k in range(len(shapes))]])

        return Pure.of(derive([*block.inputs[:count], *[type_of(operand(x)) for x in vectors]], unpacked), pure.outline)

    vectors = [np.concatenate([further[k].reshape(-1) for k in group]) for group in groups]
    return pure.derived(("packed", groups), make), vectors


def _as_arguments(arrays: Sequence[Any]) -> list[Any]:
    return [traits.marked_as_ndarray(array(x)) if isinstance(x, np.ndarray) else x for x in arrays]


class _Hidden(Exception):
    """A callback has met a mapped tensor."""


class Callback:
    """``function(*arrays, *args)``, which SciPy would call with arrays like the ``examples``."""

    def __init__(self, function: Callable[..., Any], args: Any, *examples: Any) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, not {type(function).__name__}")
        self.function, self.args, self.examples = function, args if isinstance(args, tuple) else (args,), examples
        self._first: Any = None  # call that SciPy made, and its result
        self._switches: list[Array] = []
        self.closes_over_tracked = False  # as far as the calls on plain values have shown

    def __call__(self, *arrays: Any) -> Any:
        return passed_on(self.function)(*arrays, *self.args)

    @cached_property
    def _nest(self) -> Nest:
        return Nest(self.args, records.holds_tensors, numeric=False)

    def for_scipy(self, may_be_recorded: bool) -> Callable[..., Any]:
        """The function from ndarrays to ndarrays, where the data can be seen."""
        function, inside = passed_on(self.function), in_transform()
        args = self._nest.rebuilt([constant(x) if _is_tracked(x) else x for x in self._nest.leaves])

        def call(*arrays: Any) -> Any:
            found = function(*(_as_arguments([np.copy(x)[()] for x in arrays]) if inside else arrays), *args)
            for each in () if type(found) is np.ndarray else leaves(found):
                if may_be_recorded and is_hidden(each):
                    raise _Hidden
                self.closes_over_tracked |= _is_tracked(each)
            found = numbers(found)
            self._first = self._first or (copy.deepcopy((arrays, found)) if inside else None)
            return found

        return call

    def has_changed(self) -> bool:
        """Whether it keeps a state, by which it now answers SciPy's first call otherwise."""
        if self.recorded is not None or self._first is None:
            return False
        return not np.allclose(self.for_scipy(False)(*self._first[0]), self._first[1], 1e-6, 0, equal_nan=True)

    @cached_property
    def recorded(self) -> tuple[Pure, list[Array]] | None:
        """As ``record``, with few further arguments."""
        found = self.record()
        return found and _packed(*found)

    def record(self, kind: type[Region] = Captured) -> tuple[Pure, list[Array]] | None:
        """The recording and its further arguments, or None if the function needs to see its data, or has effects."""
        region = kind("a solver's callback")
        try:
            # A rule may take a gradient of it, and a Hessian for the Newton steps.
            with Taken(0, True), differentiated_later(2), region.running_python(self.function):
                inputs = [region.input_like(type_of(operand(x))) for x in self.examples]
                given = [traits.marked_as_ndarray(hold(x, not x.ndim)) for x in inputs]
                found = entry.call(self.function, (*given, *self.args), {})
                output = Nest(array(found) if isinstance(found, list) else found)
                results = [region.own(retain(operand(x))) for x in output.leaves]
            outside = Outside([region])
            block = region.block(inputs + list(map(region.input_of, outside.read)), results).pruned()
        except (TypeError, Unwinding, Limit):  # a true error comes again when the Python is called
            return None
        finally:
            region.end()
        if outside.written:
            return None
        block, constants = _with_constants_as_inputs(block)
        pure = _pure(_Recording(block, output.outline))
        further = [hold(x, not x.ndim) for x in (*outside.values()[1], *constants)]
        count = len(self.examples)
        self._switches = [further[k - count] for k in pure.derived("switches", lambda: _switches(block, count))]
        return pure, further

    def closed(self) -> tuple[Pure, list[Array]]:
        """``recorded``, or else the user's Python as a function of the tensors in ``args`` too."""
        if self.recorded is not None:
            return self.recorded
        nest, count = self._nest, len(self.examples)

        def call(*arrays: Any) -> Any:
            supply = iter(_as_arguments(arrays[count:]))
            args = nest.rebuilt([next(supply) if isinstance(x, Tensor) else x for x in nest.leaves])
            own = [x if x.ndim or _is_tracked(x) else x.item() for x in map(array, arrays[:count])]
            return passed_on(self.function)(*own, *args)

        return Pure(call), [x for x in nest.leaves if isinstance(x, Tensor)]

    def minding_jumps(self, name: str, integral: Array) -> Array:
        """An integral of it, whose derivative raises if that is by where the function jumps, and would be 0."""
        message = (
            f"{name}: a tracked tensor only decides where the function jumps, as in `t < switch`, and such a jump has "
            f"no derivative; end the integration there, and begin another"
        )
        for each in filter(may_vary, self._switches):
            integral = integral + refusing(change_of(each.real.sum()), True, TypeError, message)
        return integral

    def wholly_closed(self, name: str) -> tuple[Pure, list[Array]]:
        """As ``closed``, with no tracked tensor left in the closure. For that, an effect may happen once more."""
        if self.recorded is not None or not self.closes_over_tracked:
            return self.closed()
        if (found := self.record(Region)) is None:
            raise TypeError(
                f"{name}: its function needs to see its arguments' numbers, so it cannot be recorded, and it closes "
                f"over a tracked tensor. Pass that tensor in `args`, or keep to eager.numpy and eager.scipy"
            )
        return _packed(*found)


def _is_tracked(x: Any) -> bool:
    return isinstance(x, Tensor) and traits.is_tracked(x)


def apart(function: Callable[..., _T], *args: Any) -> _T:
    """``function(*args)``, for a kernel, which no transform of this thread concerns."""
    state = thread_state()
    maps, state.maps = state.maps, []
    try:
        return outside_transforms(function, args)  # type: ignore[no-any-return]
    finally:
        state.maps = maps


def bound(pure: Pure, further: Sequence[Any]) -> Callable[..., Any]:
    """A recording with its further arguments, as SciPy can call it."""
    function = pure.on_ndarrays
    return lambda *arrays: numbers(function(*map(np.asarray, arrays), *further))


def run_solver(
    solve: Callable[..., Any],
    callbacks: Sequence[Any],
    data: Sequence[Any],
    summary: Callable[[Any], Sequence[Any]],
    *results: Like,
    in_the_open: bool = False,
) -> tuple[Any, list[Array]]:
    """``solve(*callbacks, *data)``, with plain functions for those that are Callbacks, and ndarrays.

    It gives SciPy's result and the arrays that ``summary`` lists of that, which are like ``results``. Where the data
    are hidden, there are only the arrays, unless it must run ``in_the_open``: then ``vmap`` and ``jit`` give way.
    """
    own = [x for x in callbacks if isinstance(x, Callback)]

    def at_once(may_be_recorded: bool) -> tuple[Any, list[Array]]:
        functions = [x.for_scipy(may_be_recorded) if isinstance(x, Callback) else x for x in callbacks]
        found = solve(*functions, *map(numbers, data))
        pairs = zip(summary(found), results, strict=True)
        return found, [array(np.array(x, dtype).reshape(shape))[()] for x, (shape, dtype) in pairs]

    if not (in_the_open or is_recording() or any(map(is_hidden, leaves(data)))):
        with suppress(_Hidden):
            return at_once(True)
    recordings: list[Any] = [x.recorded for x in own] if not in_the_open else [None]
    if any(each is None for each in recordings):
        return at_once(False)
    pures, counts = [pure for pure, _ in recordings], [len(further) for _, further in recordings]
    marks, size = [None if isinstance(x, Callback) else [x] for x in callbacks], len(data)

    def on_host(*arrays: Any) -> Any:
        supply = iter(arrays[size:])
        functions = iter([bound(pure, [next(supply) for _ in range(n)]) for pure, n in zip(pures, counts, strict=True)])
        given = [next(functions) if x is None else x[0] for x in marks]
        return list(summary(apart(solve, *given, *[x[()] for x in arrays[:size]])))

    operands = [*data, *[x for _, further in recordings for x in further]]
    found = computed(on_host, operands, *results, calls_back=True)
    return None, found if len(results) > 1 else [found]
