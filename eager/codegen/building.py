"""Putting statements together: loops over an array's elements, and the writes and calls in them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from eager._core.dtypes import is_complex
from eager._core.loops import InnerLoop
from eager._core.native import SERVICES
from eager.codegen import scalars as s
from eager.codegen.arrays import (
    Array,
    Index,
    Lazy,
    Span,
    Stored,
    broadcast,
    scratch,
    shifted,
    value_of,
    viewed,
    within,
)
from eager.codegen.nests import Apply, Buffer, For, If, Let, Load, Store, serial, work_of
from eager.codegen.scalars import ZERO, Affine, Element, Pair, Scalar, parts

_UNROLLED = 4  # elements
_WORTH_A_FILL = 64  # elements along a span's axis
_VECTOR_BYTES = 64
_CALLING_BYTES = 256  # a call of an inner loop must be worth its while
_WORTH_THREADS = 2**20  # operations


class Builder:
    """It appends to ``body``. The code gets the ``words`` when it runs, and they point into what is ``kept``."""

    def __init__(self, fast_math: bool = False) -> None:
        self.body: list[Any] = []
        self.words: list[int] = list(SERVICES.values())
        self.kept: list[Any] = []
        self.fast_math, self.polynomials = fast_math, 0
        self.is_shared_out = False  # the statements are inside a parallel loop, or must not be in one
        self.checked: dict[Any, Any] = {}  # what the statements so far have established
        self._elements: dict[Any, Element] | None = None  # of the innermost loop over elements
        self._loops: dict[tuple[int, int], int] = {}

    def word(self, *values: int, keeping: Any = None) -> int:
        self.kept.append(keeping)
        self.words += values
        return len(self.words) - len(values)

    @contextmanager
    def block(self) -> Iterator[list[Any]]:
        """Collects statements apart."""
        outer = self.body, self._elements, self.checked
        self.body, self._elements, self.checked = [], None, dict(self.checked)
        try:
            yield self.body
        finally:
            self.body, self._elements, self.checked = outer

    @contextmanager
    def loop(self, stop: Affine | int, step: int = 1, may_share: bool = False, title: str = "") -> Iterator[Affine]:
        """A plain loop. It is made parallel if it ``may_share`` its trips out, and they are worth that."""
        stop = Affine(stop) if isinstance(stop, int) else stop
        if not stop.terms and 0 < stop.start <= step and not title:
            yield ZERO
            return
        counter, born, outer = s.counter(stop), serial(), self.is_shared_out
        self.is_shared_out |= may_share
        with self.block() as body:
            yield s.of(counter)
        self.is_shared_out = outer
        self.body.append(found := For(counter, body, step, born=born, title=title))
        found.parallel = may_share and self._is_worth_threads(found)

    @contextmanager
    def on_one_thread(self) -> Iterator[None]:
        outer, self.is_shared_out = self.is_shared_out, True
        yield
        self.is_shared_out = outer

    def _is_worth_threads(self, loop: For) -> bool:
        return not self.is_shared_out and loop.trips > 1 and work_of([loop]) >= _WORTH_THREADS

    @contextmanager
    def where(self, condition: Scalar, fails: bool = False) -> Iterator[None]:
        with self.block() as body:
            yield
        if condition.value is True and not fails:
            self.body += body
        elif condition.value is not False:
            self.body.append(If(condition, body, fails=fails))

    def fixed(self, x: Element) -> Any:
        if not all(each.op in ("constant", "variable") for each in parts(x)):
            self.body.append(Let(parts(x)))
        return x

    def load(self, array: Stored, index: Index = ()) -> Any:
        address, dtype = array.address(index) if index else array.offset, s.part_of(array.dtype)
        found = [s.variable(dtype, array.limits) for _ in range(array.dtype.itemsize // dtype.itemsize)]
        self.body += [
            Load(x, array.buffer, address + k * dtype.itemsize, k if len(found) > 1 else None)
            for k, x in enumerate(found)
        ]
        return Pair(*found) if len(found) > 1 else found[0]

    def store(self, array: Stored, index: Index, value: Element) -> None:
        address = array.address(index) if index else array.offset
        for k, x in enumerate(own := parts(value)):
            self.body.append(Store(array.buffer, address + k * x.dtype.itemsize, x, k if len(own) > 1 else None))

    def element(self, array: Array, index: Index) -> Any:
        index = within(array, index)
        key = (array.buffer, array.address(index), array.dtype) if isinstance(array, Stored) else (array, index)
        known = {} if self._elements is None else self._elements
        if key not in known:
            known[key] = self.load(array, index) if isinstance(array, Stored) else array.at(index)
        return known[key]

    @contextmanager
    def computing(self) -> Iterator[None]:
        """Around statements that store only once they have loaded, and so need compute no element twice."""
        outer, self._elements = self._elements, {}
        yield
        self._elements = outer

    def only(self, array: Array) -> Any:
        """The element of an array that has one."""
        with self.computing():
            return self.fixed(self.element(array, (ZERO,) * len(array.shape)))

    def sample(self, array: Array) -> Any:
        """An element that stands for any, for its range."""
        with self.block(), self.computing():
            return self.element(array, tuple(s.of(s.counter(Affine(n))) for n in array.shape))

    def apply(
        self, loop: InnerLoop, operands: Sequence[Element], where: Scalar | None = None, by_steps: bool = False
    ) -> Element:
        if loop.addresses not in self._loops:
            self._loops[loop.addresses] = self.word(*loop.addresses, keeping=loop)
        dtype = loop.dtypes[-1]
        target = Pair(*map(s.variable, [s.part_of(dtype)] * 2)) if is_complex(dtype) else s.variable(dtype)
        self.body.append(Apply(loop, self._loops[loop.addresses], list(operands), target, where, by_steps))
        return target

    def view(self, array: Array, starts: Sequence[Affine], axes: Any) -> Any:
        return viewed(array, starts, axes, self.element)

    def broadcast(self, array: Array, shape: tuple[int, ...]) -> Any:
        return broadcast(array, shape, self.element)

    def sweep(
        self,
        stops: Sequence[Affine | int],
        emit: Callable[[Index], None],
        accepts: Callable[[list[Any]], bool] | None = None,
        width: int = 0,
    ) -> bool:
        """``emit(index)`` for each index, in any order. It does nothing if ``accepts`` refuses the statements."""
        limits = [Affine(x) if isinstance(x, int) else x for x in stops]
        if any(x.highest() <= 0 for x in limits):
            return True
        counters = [None if x == Affine(1) else s.counter(x) for x in limits]
        born, polynomials = serial(), self.polynomials
        with self.block() as body, self.computing():
            emit(tuple(ZERO if x is None else s.of(x) for x in counters))
        if accepts is not None and not accepts(body):
            return False
        if not (order := _ordered([x for x in counters if x is not None], body)):
            self.body += body
            return True
        nbytes = _VECTOR_BYTES * (1 + (self.polynomials > polynomials))  # whose steps wait for one another
        for k, counter in enumerate(reversed(order)):
            body = [For(counter, body, width=1 if k else _width(counter, body, width, nbytes), born=born)]
        body[0].parallel = self._is_worth_threads(body[0])
        self.body += body
        return True

    def limits(self, shape: Sequence[int], span: Span | None) -> tuple[Index, Index]:
        """For each axis, the first position that is within the span, and how many are."""
        starts, stops = [ZERO] * len(shape), list(map(Affine, shape))
        if span is not None:
            low = s.of(self.fixed(s.larger(span.low, s.constant(0, s.INT))))
            high = s.of(self.fixed(s.smaller(span.high, s.constant(shape[span.axis], s.INT))))
            starts[span.axis], stops[span.axis] = low, high - low
        return tuple(starts), tuple(stops)

    def try_write(self, target: Stored, source: Array) -> bool:
        """Write in one pass, unless that could change an element of the source before it has been read."""
        if target.is_at(source) or not target.size:
            return True
        if target.size <= _UNROLLED and not source.calls:
            indices = _indices(target.shape)
            with self.computing():
                values = [self.element(source, index) for index in indices]
            for index, value in zip(indices, values, strict=True):
                self.store(target, index, value)
            return True
        span = None
        if isinstance(source, Lazy) and source.span is not None and source.shape == target.shape:
            is_fill = value_of(source.outside) is not None and not any(map(target.overlaps, source.reads))
            if is_fill := is_fill and target.shape[source.span.axis] >= _WORTH_A_FILL:
                self.write(target, source.outside)
            if is_fill or target.is_at(source.outside):
                span, source = source.span, source.inside
        starts, stops = self.limits(target.shape, span)
        clashes = [each for each in source.reads if each.overlaps(target)]

        def emit(index: Index) -> None:
            index = shifted(index, starts)
            self.store(target, index, self.element(source, index))

        def reads_in_step(body: list[Any]) -> bool:
            written = {each.address for each in body if type(each) is Store}
            loads = [each for each in body if type(each) is Load and each.buffer is target.buffer]
            return all(each.address in written or _misses(each, target) for each in loads)

        return self.sweep(stops, emit, reads_in_step if clashes else None)

    def write(self, target: Stored, source: Array) -> None:
        if target.size and target.overlaps_itself():  # the last write to an element must win
            source = self.copied(self.broadcast(source, target.shape))
            self.in_order(target.shape, lambda index: self.store(target, index, self.element(source, index)))
        elif not self.try_write(target, source):
            if isinstance(source, Lazy) and source.span is not None and target.is_at(source.outside):
                staged = scratch(target.shape, target.dtype)
                self.write(staged, _redirected(source, source.inside, staged))
                self.write(target, _redirected(source, staged, target))
            else:
                self.write(target, self.copied(source))

    def in_order(self, shape: Sequence[Affine | int], emit: Callable[[Index], None], index: Index = ()) -> None:
        """``emit(index)`` for each index, in C order."""
        if len(index) == len(shape):
            return emit(index)
        with self.loop(shape[len(index)]) as position:
            return self.in_order(shape, emit, (*index, position))

    def copied(self, array: Array) -> Stored:
        self.write(found := scratch(array.shape, array.dtype), array)
        return found

    def stored(self, array: Array) -> Stored:
        return array if isinstance(array, Stored) else self.copied(array)

    def absolute(self, address: int, keeping: Any) -> Buffer:
        return Buffer(0, word=self.word(address, keeping=keeping), constant=keeping)


def _redirected(source: Lazy, inside: Array, outside: Array) -> Lazy:
    return Lazy(source.shape, source.dtype, source.at, inside.reads, span=source.span, inside=inside, outside=outside)


def _indices(shape: Sequence[int]) -> list[Index]:
    return [(Affine(k), *rest) for k in range(shape[0]) for rest in _indices(shape[1:])] if shape else [()]


def _misses(load: Load, target: Stored) -> bool:
    """Whether none of the loop's trips loads from the target."""
    inner = [
        (x, k) for x, k in load.address.terms if x.serial > max((y.serial for y, _ in target.offset.terms), default=-1)
    ]
    counters = [(x, k) for x, k in inner if x.stop is not None]
    offset = load.address - Affine(0, tuple(counters))
    shape, strides = tuple(x.high + 1 for x, _ in counters), tuple(k for _, k in counters)
    return not Stored(shape, load.target.dtype, load.buffer, offset, strides).overlaps(target)


def _moves(body: list[Any]) -> list[tuple[Any, int]]:
    """The loads and the stores, each with the size of its element."""
    found = [each for each in body if type(each) in (Load, Store)]
    return [(x, (x.target if type(x) is Load else x.value).dtype.itemsize * (1 + (x.part is not None))) for x in found]


def _computes_with(counters: list[Scalar], body: list[Any]) -> bool:
    pending = [x for each, _ in _moves(body) for x, _ in each.address.terms if x not in counters]
    pending += [each.value for each in body if type(each) is Store]
    pending += [x for each in body if type(each) is Apply for operand in each.operands for x in parts(operand)]
    seen, first = set(), min(x.serial for x in counters)
    while pending:
        if (x := pending.pop()) not in seen and x.serial >= first:
            seen.add(x)
            pending += x.args
    return not seen.isdisjoint(counters)


def _ordered(counters: list[Scalar], body: list[Any]) -> list[Scalar]:
    """The loops from the outermost on, by how far they move in memory. Those that move as one are made one."""
    moves = _moves(body)

    def distance(counter: Scalar) -> tuple[int, int]:
        steps = [(abs(x.address.factor(counter)), size, type(x) is Store) for x, size in moves]
        jumps = sum(1 + stores for step, size, stores in steps if step > size)
        return jumps, max((step for step, _, stores in steps if stores), default=0)

    order = sorted(counters, key=lambda x: distance(x)[1], reverse=True)
    if len(order) > 1 and (best := min(reversed(order), key=lambda x: distance(x)[0])).high >= _UNROLLED:
        order.append(order.pop(order.index(best)))
    for k in reversed(range(len(order) - 1)):
        outer, inner = order[k : k + 2]
        if outer.stop.terms or inner.stop.terms or _computes_with([outer, inner], body):  # type: ignore[union-attr]
            continue
        if all(x.address.factor(outer) == x.address.factor(inner) * (inner.high + 1) for x, _ in moves):
            order[k : k + 2] = [both := s.counter(Affine((outer.high + 1) * (inner.high + 1)))]
            for x, _ in moves:
                step = x.address.factor(inner)
                x.address += s.of(both) * step - s.of(inner) * step - s.of(outer) * x.address.factor(outer)
    return order


def _width(counter: Scalar, body: list[Any], wanted: int, nbytes: int) -> int:
    """How many trips to make abreast."""
    moves = _moves(body)
    calls = [x.dtype.itemsize for each in body if type(each) is Apply and not each.where for x in parts(each.target)]
    if calls:
        return _CALLING_BYTES // max(*calls, 4)
    steps = [(x.address.factor(counter), size) for x, size in moves]
    scattered = sum(abs(step) > size for step, size in steps)
    scattered += sum(any(y.serial > counter.serial and y.stop is None for y, _ in x.address.terms) for x, _ in moves)
    if counter.high < _UNROLLED - 1 or 2 * scattered > sum(abs(step) == size for step, size in steps):
        return 1
    return wanted or nbytes // max(4, *(size for _, size in moves))
