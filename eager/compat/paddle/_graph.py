"""Static mode's values, and the recording of the calls that give them.

A call runs once under ``eager``'s recorder, on placeholders, which checks it and gives its results' types without
computing. The graph keeps the call and not its primitives, since those name lengths that a feed may not have.
"""

import itertools
import math
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

import eager
from eager.compat._bridge import lower, unsupported
from eager.compat.paddle import _context
from eager.compat.paddle._tensor import Size, fitting, unique_name
from eager.extend import (
    NeedsData,
    Spec,
    eval_shape,
    leaves,
    map_leaves,
    unflatten,
)

# The lengths to try for an axis of unknown length: two that most reshapes and splits divide, and one that cuts a slice
# short. An axis of a result is unknown if it differs between those that the call accepts.
_PROBES = (5040, 10080, 1)
_numbers = itertools.count()


class Program:
    """What static mode records: its inputs, its named values and, in a startup program, its parameters."""

    __module__ = "eager.compat.paddle.static"

    def __init__(self) -> None:
        self._inputs: dict[str, Value] = {}
        self._named: weakref.WeakValueDictionary[str, Value] = weakref.WeakValueDictionary()
        self._parameters: list[Parameter] = []
        self._initializes: list[Node] = []
        self._original, self._for_test = self, False

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"eager does not provide paddle.static.Program.{name}")

    def all_parameters(self) -> list["Parameter"]:
        """The parameters that were created in this program."""
        return list(self._parameters)

    def global_block(self) -> "Program":
        """The program itself, which has one block."""
        return self

    def clone(self, for_test: bool = False) -> "Program":
        """A program with the same values, which with ``for_test`` are evaluated as outside training."""
        twin = Program()
        vars(twin).update(vars(self), _for_test=for_test or self._for_test)
        return twin


programs = {"main": Program(), "startup": Program()}


@dataclass(eq=False)
class Node:
    """One call, with an Output for each Value among its arguments. A fed one has a ``feed`` and no function."""

    function: Any
    arguments: Any = ((), {})
    feed: Any = None
    persistent: bool = False  # it is evaluated once, into ``stored``, and again only after its startup program has run
    stored: Any = None
    settings: _context.Settings = field(default_factory=lambda: replace(_context.settings))
    program: Program = field(default_factory=lambda: programs["main"]._original)
    number: int = field(default_factory=lambda: next(_numbers))


@dataclass(frozen=True)
class Output:
    node: Node
    position: int
    type: Spec  # with -1 for a length that only a feed tells


class Value:
    """A result that static mode has recorded. It has a shape and a dtype, and gets data only in ``Executor.run``."""

    __module__ = "eager.compat.paddle.pir"
    __array_ufunc__ = None
    persistable = False

    def __init__(self, output: Output, name: str | None = None) -> None:
        self._output, self.stop_gradient = output, True
        self.name = name or unique_name("tmp")

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name
        self._output.node.program._named[name] = self

    @property
    def shape(self) -> Any:
        return Size(self._output.type.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._output.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return -1 if -1 in self.shape else math.prod(self.shape)

    @property
    def process_mesh(self) -> Any:
        return self._output.type.process_mesh

    @property
    def placements(self) -> Any:
        return self._output.type.placements and list(self._output.type.placements)

    def is_dist(self) -> bool:
        return self.process_mesh is not None

    def dist_attr(self) -> Any:
        """The mesh, and the mesh axis that shards each axis; None if the value is dense."""
        if not self.is_dist():
            return None
        pairs = list(zip(self.process_mesh.dim_names, self.placements, strict=True))
        specs = [next((name for name, each in pairs if each.is_shard(axis)), None) for axis in range(self.ndim)]
        return eager.distributed.DistAttr(self.process_mesh, specs)

    def _no_data(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            f"{self!r} was recorded in static mode and has no data; fetch it with "
            f"paddle.static.Executor().run(feed=..., fetch_list=[value])"
        )

    numpy = item = tolist = __array__ = __bool__ = __int__ = __float__ = __index__ = _no_data

    def __len__(self) -> int:
        if not self.ndim or self.shape[0] < 0:
            raise TypeError(f"a value of shape {list(self.shape)} has no known length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"eager does not provide paddle.pir.Value.{name}")

    def __repr__(self) -> str:
        sharding = f", process_mesh={self.process_mesh}, placements={self.placements}" if self.is_dist() else ""
        return f"Value(name={self.name!r}, shape={list(self.shape)}, dtype={self.dtype}{sharding})"


class Parameter(Value):
    """A value that keeps its data from one run to the next."""

    persistable = True

    def __init__(self, output: Output, name: str, trainable: bool, variable: Node) -> None:
        super().__init__(output, name)
        self.stop_gradient, self._variable = not trainable, variable

    @property
    def trainable(self) -> bool:
        return not self.stop_gradient

    @trainable.setter
    def trainable(self, trainable: bool) -> None:
        self.stop_gradient = not trainable

    def set_value(self, value: Any) -> None:
        """Give the parameter ``value``, until its startup program runs again."""
        self._variable.stored = eager.array(fitting("set_value", self, value).numpy())


def _rehearsed(name: str, function: Callable[..., Any], arguments: Any, lengths: list[int]) -> tuple[Any, list[Spec]]:
    """The results of a call, without data, and their types if the unknown lengths are these."""
    supply = iter(lengths)

    def known(leaf: Any) -> Any:
        if not isinstance(leaf, Output):
            return lower(leaf)
        return replace(leaf.type, shape=tuple(next(supply) if n < 0 else n for n in leaf.type.shape))

    args, kwargs = map_leaves(known, arguments)
    try:
        with _context.under(_context.settings):
            results = eval_shape(function, *args, **kwargs)
    except NeedsData:
        unsupported(f"{name} in static mode with these arguments: its shape or its checks need a tensor's data")
    return results, leaves(results)


def _implied_lengths(arguments: Any) -> list[int]:
    """What an unknown length may have to be: that of another axis, or what fills a shape that is asked for."""
    shapes = [getattr(each, "type", each).shape for each in leaves(arguments) if _is_array(each)]
    numbers = [each for each in leaves(arguments) if type(each) is int and each > 0]
    known = [abs(math.prod(shape)) or 1 for shape in shapes if -1 in shape]
    fills = [math.prod(numbers) // each for each in known] + [sum(numbers)]
    return [each for each in dict.fromkeys([*itertools.chain(*shapes), *fills, *numbers]) if each > 1] + [1]


def _is_array(leaf: Any) -> bool:
    return isinstance(leaf, (Output, eager.Tensor, np.ndarray))


def _inferred(name: str, function: Callable[..., Any], arguments: Any) -> tuple[Any, list[Spec]]:
    shapes = [list(each.type.shape) for each in leaves(arguments) if isinstance(each, Output)]
    count, errors = sum(shape.count(-1) for shape in shapes), []
    if not count:
        return _rehearsed(name, function, arguments, [])

    def accepted(trials: list[list[int]]) -> Iterator[tuple[list[int], Any, list[Spec]]]:
        for lengths in trials:
            try:
                yield lengths, *_rehearsed(name, function, arguments, lengths)
            except (ValueError, IndexError) as error:
                errors.append(error)

    first = next(accepted([[length] * count for length in (_PROBES[0], *_implied_lengths(arguments))]), None)
    if first is None:
        message = str(errors[0]).replace(str(_PROBES[0]), "-1")
        raise type(errors[0])(f"{name} cannot take shapes {', '.join(map(str, shapes))}: {message}")
    lengths, results, types = first
    trials = [[length] * count for length in _PROBES[1:]]
    if errors:  # the call fixes some of the lengths, but the others may be free
        trials += [[*lengths[:i], _PROBES[0], *lengths[i + 1 :]] for i in range(count)]
    for _, _, others in accepted(trials):
        if len(types) != len(others):
            raise ValueError(f"{name}: the number of results depends on an unknown length in {shapes}")
        types = list(map(_merged, types, others))
    return results, types


def _merged(own: Spec, other: Spec) -> Spec:
    if len(own.shape) != len(other.shape):  # a length of 1 was squeezed out
        return own
    return replace(own, shape=tuple(a if a == b else -1 for a, b in zip(own.shape, other.shape, strict=True)))


def _kept(leaf: Any) -> Any:
    if isinstance(leaf, Value):
        return leaf._output
    if isinstance(leaf, eager.Parameter):
        return leaf  # each run reads it afresh
    return lower(leaf).copy() if isinstance(leaf, (eager.Tensor, np.ndarray)) else leaf


def record(name: str, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    """The Values that a call will give. A function's ``outline`` stands in for it if NumPy would do its work."""
    arguments = map_leaves(_kept, (args, kwargs))
    results, types = _inferred(name, getattr(function, "outline", function), arguments)
    node = Node(function, arguments)
    return unflatten(results, [Value(Output(node, i, each)) for i, each in enumerate(types)])
