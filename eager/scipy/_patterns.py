"""Which elements of a Block's result may depend on which of its first input.

Each element that does has a number. An operation that only moves elements is run on those numbers. Any other makes new
ones, with an edge to each that it reads, which its ``axes`` tell. The pattern is what the edges reach in the end.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from scipy import sparse

from eager._core.convert import hold, operand
from eager._core.dtypes import is_inexact
from eager._core.logs import StackScope
from eager._core.value import Value
from eager._kernels.assign import InPlace, update, viewing
from eager._kernels.index import gather, scatter, scatter_add
from eager._kernels.stacks import pop, push
from eager.ir.block import Block, Node, Program
from eager.ir.interpreter import apply_node
from eager.ir.programs import Call, Cond, While

Numbers = Any  # an ndarray of them, in which 0 is no dependence, or None if all would be 0

_MOVERS = ("view", "assign", "concat", "stack", "full")


def _numbers(value: Value) -> Any:
    return hold(value).numpy()


def _varying(block: Block) -> set[int]:
    found = {~0}
    for i, (primitive, _, slots, _, _) in enumerate(block.nodes):
        if found.intersection(slots) and (primitive is None or primitive.differentiable):
            found.add(i)
    return found


def consulted(block: Block) -> set[int]:
    """The slots whose data the pattern depends on: indices, constant matrices, and whatever branches and loops take."""
    if block.programs:
        return {*range(-len(block.inputs) - len(block.constants), len(block.nodes))}
    varying = _varying(block)
    found: set[int] = set()
    for i, (primitive, _, slots, _, _) in reversed(list(enumerate(block.nodes))):
        if i in found:
            found.update(slots)
        elif i in varying and primitive in (gather, scatter, scatter_add):
            found.update(slots[primitive.linear :])
        elif i in varying and primitive is not None and primitive.name == "matmul":
            found.update(set(slots) - varying)
    return found


class _Graph:
    def __init__(self, count: int) -> None:
        self.count = count + 1
        self.edges: list[tuple[Any, Any]] = []

    def new(self, shape: Sequence[int], *sources: Numbers) -> Any:
        """Numbers for elements that read these others, with which they broadcast."""
        found = np.arange(self.count, self.count + np.prod(shape, dtype=int)).reshape(shape)
        self.count += found.size
        for each in sources:
            self.connect(found, each)
        return found

    def connect(self, readers: Any, read: Numbers) -> None:
        if read is not None:
            readers, read = np.broadcast_arrays(readers, read)
            self.edges.append((readers[read != 0], read[read != 0]))

    def united(self, shape: Sequence[int], *sources: Numbers) -> Numbers:
        given = [np.broadcast_to(x, shape) for x in sources if x is not None]
        if all(np.array_equal(x, given[0]) for x in given[1:]):
            return given[0] if given else None
        return self.new(shape, *given)

    def by_labels(self, own: str, numbers: Any, theirs: str) -> Any:
        """What each element of a result with ``theirs`` for labels reads of an operand with its ``own``."""
        if not own and not theirs:
            return numbers
        own, lead = own[max(len(own) - numbers.ndim, 0) :], max(numbers.ndim - len(own), 0)
        kept = [label for label in theirs if label != "*" and label in own]
        lines = [n if k < lead or own[k - lead] in kept else 1 for k, n in enumerate(numbers.shape)]
        hubs = numbers if tuple(lines) == numbers.shape else self.new(lines, numbers)
        hubs = hubs.transpose(
            *range(lead), *[lead + own.index(x) for x in kept], *[lead + k for k, x in enumerate(own) if x not in kept]
        )
        return hubs.reshape([*lines[:lead], *[lines[lead + own.index(x)] if x in kept else 1 for x in theirs]])

    def product(self, matrix: Any, numbers: Any, matrix_is_left: bool, shape: Sequence[int]) -> Any:
        """With a constant matrix, whose zeros read nothing."""
        matrix, numbers = (matrix, numbers) if matrix_is_left else (matrix.T, numbers.T)
        rows, columns = np.nonzero(matrix)
        found = self.new(shape)
        self.connect((found if matrix_is_left else found.T)[rows], numbers[columns])
        return found

    def step(self, node: Node, kinds: list[Value], values: list[Any], numbers: list[Numbers]) -> Any:
        primitive, params, _, kind, _ = node
        if primitive in (push, pop):  # a stack's numbers are a pair: those of the rest, and of its top
            return tuple(numbers) if primitive is push else list(numbers[0])
        filled = [np.zeros(x.shape, int) if own is None else own for x, own in zip(kinds, numbers, strict=True)]

        def moved(primitive: Any, *given: Any, params: Any = params) -> Any:
            return _numbers(
                primitive(*[x if isinstance(x, Value) else operand(np.array(x)) for x in given], params=params)
            )

        if primitive in (gather, scatter):
            return moved(primitive, *filled[: primitive.linear], *values[primitive.linear :])
        if primitive is scatter_add:
            self.connect(moved(gather, found := self.new(kind.shape, numbers[0]), *values[2:]), numbers[1])
            return found
        if isinstance(primitive, InPlace):
            old = moved(viewing, filled[0])
            return moved(update, filled[0], self.united(old.shape, old, numbers[1]))
        if primitive.name in _MOVERS:
            return moved(primitive, *filled)
        if primitive.name == "matmul" and max(x.ndim for x in kinds) == 2:
            for k in (0, 1):
                if numbers[k] is None and kinds[k].ndim == 2 and values[k] is not None:
                    return self.product(_numbers(values[k]), numbers[1 - k], not k, kind.shape)
        types, (own, labels) = primitive.result_spec(kinds, params), primitive.axes(kinds, params)
        several = type(types) is tuple
        types = types if several else (types,)
        batch = max(x.ndim - len(each) for x, each in zip(kinds, own, strict=True))
        found = []
        for x, theirs in zip(types, [labels] * len(types) if isinstance(labels, str) else labels, strict=True):
            # Results that share their labels may have unlike ranks, and then all of those are stars.
            theirs = (
                "*" * (x.ndim - batch) if several and not theirs.strip("*") else theirs[max(len(theirs) - x.ndim, 0) :]
            )
            read = [self.by_labels(a, b, theirs) for a, b in zip(own, numbers, strict=True) if b is not None]
            found.append(self.united(x.shape, *read))
        return found if several else found[0]

    def program(self, program: Any, values: list[Any], numbers: list[Numbers]) -> tuple[list[Any], list[Numbers]]:
        if type(program) is Call:
            with StackScope() if program.scoped else nullcontext():
                return self.walk(program.block, values, numbers)
        if type(program) is Cond:
            return self.walk(
                program.blocks[np.clip(int(_numbers(values[0])), 0, len(program.blocks) - 1)], values[1:], numbers[1:]
            )
        if type(program) is not While:  # a custom rule may read anything
            hub = self.new((), *numbers)
            return apply_node(program, values, None), [np.broadcast_to(hub, x.shape) for x in program.types]
        control, trips, count = int(_numbers(values[0])), 0, program.carried
        values, numbers = values[1:], numbers[1:]
        while trips < control if program.counted else control:
            found, theirs = self.walk(program.body, [operand(trips), *values], [None, *numbers])
            values[:count], numbers[:count] = found[:count], theirs[:count]
            control, trips = control if program.counted else int(_numbers(found[-1])), trips + 1
        return [*values[:count], operand(trips)], [*numbers[:count], None]

    def walk(
        self, block: Block, inputs: list[Any], given: list[Numbers], needed: set[int] | None = None
    ) -> tuple[list[Any], list[Numbers]]:
        """The results' values, of which it computes the ``needed``, and their numbers."""
        values: list[Any] = [None] * len(block.nodes) + block.constants[::-1] + inputs[::-1]
        numbers: list[Any] = [None] * (len(block.nodes) + len(block.constants)) + given[::-1]
        for i, node in enumerate(block.nodes):
            primitive, params, slots, kind, _ = node
            own, read = [values[k] for k in slots], [numbers[k] for k in slots]
            if primitive is None:
                values[i], numbers[i] = own[0] and own[0][params], read[0] and read[0][params]
            elif isinstance(primitive, Program):
                values[i], numbers[i] = self.program(primitive, own, read)
            else:
                if primitive.differentiable and any(x is not None for x in read):
                    numbers[i] = self.step(node, list(map(block.type_at, slots)), own, read)
                if needed is None or i in needed:
                    values[i] = primitive(*own, params=params)
            if type(numbers[i]) is np.ndarray and not is_inexact(kind.dtype):
                numbers[i] = None
        return [values[k] for k in block.results], [numbers[k] for k in block.results]


def pattern_of(block: Block, inputs: list[Value | None], needed: set[int]) -> Any:
    """A boolean CSR array with a row for each element of the result. Only the ``consulted`` inputs need be given."""
    width, height = block.inputs[0].size, block.types[0].size
    graph = _Graph(width)
    start = [np.arange(1, width + 1).reshape(block.inputs[0].shape), *[None] * (len(inputs) - 1)]
    (last,) = graph.walk(block, inputs, start, needed)[1]
    graph.connect(ends := graph.new(block.types[0].shape), last)
    readers, read = (np.concatenate(each) for each in zip(*graph.edges, (np.zeros(0, int),) * 2, strict=True))
    edges = sparse.csr_array((np.ones(len(read), bool), (readers, read)), (graph.count,) * 2)
    reached, found = edges[ends.ravel()], sparse.csr_array((height, width), dtype=bool)
    while reached.nnz:
        reached, found = reached @ edges, found + reached[:, 1 : width + 1]
    found.sort_indices()
    return found
