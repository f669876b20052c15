"""``paddle.static``: inputs, programs, and the evaluation of what was recorded."""

import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

import eager
from eager.compat._bridge import lower, unsupported
from eager.compat.paddle import _context
from eager.compat.paddle._graph import Node, Output, Program, Value, programs
from eager.compat.paddle._promotion import integer
from eager.compat.paddle._tensor import lifted
from eager.extend import Spec, leaves, map_leaves


def default_main_program() -> Program:
    """The program into which operations are recorded."""
    return programs["main"]


def default_startup_program() -> Program:
    """The program that gives parameters their initial values."""
    return programs["startup"]


@contextmanager
def program_guard(main_program: Program, startup_program: Program | None = None) -> Iterator[None]:
    """A block that records into these programs."""
    given = {"main": main_program, "startup": programs["startup"] if startup_program is None else startup_program}
    for each in given.values():
        if not isinstance(each, Program):
            raise TypeError(f"program_guard: expected a Program, not {type(each).__name__}")
    outer = dict(programs)
    programs.update(given)
    try:
        yield
    finally:
        programs.update(outer)


def data(name: str, shape: Any, dtype: Any = None, lod_level: int = 0) -> Value:
    """An input that ``Executor.run`` takes from ``feed[name]``. A length of None or -1 may be any."""
    if not _context.settings.static:
        raise RuntimeError("static.data is for static mode; call paddle.enable_static() first")
    if not isinstance(name, str) or not isinstance(shape, (list, tuple)):
        raise TypeError(f"static.data: expected a name and a list of lengths, not {name!r} and {shape!r}")
    if lod_level:
        unsupported("static.data with a lod_level")
    dims = tuple(-1 if length is None else integer(length) for length in shape)
    if any(length < -1 for length in dims):
        raise ValueError(f"static.data: the lengths in {shape} must be None, -1 or at least 0")
    own = Spec(dims, _context.dtype_of(dtype), _context.settings.device)
    value = programs["main"]._inputs[name] = Value(Output(Node(None, feed=(name, own)), 0, own), name)
    return value


def _fed(name: str, wanted: Spec, feed: Mapping[str, Any]) -> Any:
    if name not in feed:
        raise ValueError(f"Executor.run: the fetched values need the input {name!r}, but feed has only {list(feed)}")
    given = lower(feed[name])
    x = eager.array(given, None if isinstance(given, (eager.Tensor, np.ndarray)) else wanted.dtype)
    fits = x.ndim == len(wanted.shape) and all(a in (-1, b) for a, b in zip(wanted.shape, x.shape, strict=True))
    if not fits or x.dtype != wanted.dtype:
        raise ValueError(
            f"Executor.run: the input {name!r} is {wanted.dtype}{list(wanted.shape)}, but it was fed "
            f"{x.dtype}{list(x.shape)}"
        )
    return x


def _operands(node: Node) -> list[Node]:
    return [each.node for each in leaves(node.arguments) if isinstance(each, Output)]


def _needed(outputs: list[Output]) -> list[Node]:
    found: set[Node] = set()
    pending = [each.node for each in outputs]
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += _operands(node)
    return sorted(found, key=lambda node: node.number)


def _called(node: Node, known: dict[Node, list[Any]], device: str, for_test: bool = False) -> list[Any]:
    def operand(leaf: Any) -> Any:
        found = known[leaf.node][leaf.position] if isinstance(leaf, Output) else lower(leaf)
        return found.to_device(device) if isinstance(found, eager.Tensor) else found

    args, kwargs = map_leaves(operand, node.arguments)
    if for_test and "training" in (signature := inspect.signature(node.function)).parameters:
        args, kwargs = (), signature.bind(*args, **kwargs).arguments | {"training": False}
    with _context.under(replace(node.settings, device=device)):
        return leaves(node.function(*args, **kwargs))


@eager.fuse
def _evaluated(nodes: list[Node], known: dict[Node, list[Any]], outputs: list[Output], *how: Any) -> list[Any]:
    # Each result is let go after its last use, so that the planner may fuse it away.
    known = dict(known)
    uses = Counter([each for node in nodes for each in _operands(node)] + [each.node for each in outputs])
    for node in nodes:
        known[node] = _called(node, known, *how)
        for each in _operands(node):
            uses[each] -= 1
            if not uses[each]:
                del known[each]
    return [known[each.node][each.position].copy() for each in outputs]


class Executor:
    """Evaluates recorded values, on ``place``, or on the device that is set."""

    def __init__(self, place: Any = None) -> None:
        self._device = _context.settings.device if place is None else _context.device_of(place)
        self.place = _context.place_of(self._device)

    def run(
        self,
        program: Program | None = None,
        feed: Any = None,
        fetch_list: Any = None,
        *,
        return_numpy: bool = True,
        use_program_cache: bool = False,  # a way to compute the same values
    ) -> list[Any]:
        """The data of the Values, or of the names, in ``fetch_list``. Only what they need is computed.

        A parameter is drawn when it is first needed, and again after each run of its startup program.
        """
        chosen, feed = programs["main"] if program is None else program, {} if feed is None else feed
        if not isinstance(chosen, Program) or not isinstance(feed, Mapping):
            raise TypeError("Executor.run: expected a Program, and then a dict from the inputs' names to arrays")
        outputs = [self._fetched(chosen, each, program is not None) for each in leaves(fetch_list)]
        nodes = _needed(outputs)
        if strays := set(feed) - set(chosen._inputs) - {node.feed[0] for node in nodes if node.feed}:
            raise ValueError(f"Executor.run: feed has {list(strays)}, but the inputs are {list(chosen._inputs)}")
        known = {node: [_fed(node.feed[0], node.feed[1], feed).to_device(self._device)] for node in nodes if node.feed}
        for node in chosen._initializes:
            node.stored = None
        for node in nodes:
            if node.persistent:
                known[node] = (
                    _called(node, {}, self._device) if node.stored is None else [node.stored.to_device(self._device)]
                )
                (node.stored,) = known[node]
        pending = [node for node in nodes if node not in known]
        found = _evaluated(pending, known, outputs, self._device, chosen._for_test)
        return [each.numpy() if return_numpy else lifted(each) for each in found]

    def _fetched(self, program: Program, wanted: Any, named_program: bool) -> Output:
        if isinstance(wanted, str):
            if wanted not in program._named:
                raise ValueError(f"Executor.run: the program has no value named {wanted!r}")
            wanted = program._named[wanted]
        if not isinstance(wanted, Value):
            raise TypeError(f"Executor.run: fetch_list holds static Values or their names, not {type(wanted).__name__}")
        node = wanted._output.node
        if named_program and node.program is not program._original and not wanted.persistable:
            raise ValueError(f"Executor.run: {wanted!r} was recorded in another program")
        return wanted._output

    def close(self) -> None:
        """An Executor holds nothing, so there is nothing to release."""
