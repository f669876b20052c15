"""The examples of a ``vmap`` in the lanes of vectors, each on its own way through the branches and the loops.

A mask says which examples are at a statement. A group in which one gets to a task, as it does to raise, is made again
one example at a time.
"""

from typing import Any

import numpy as np

from eager.backends.llvm.functions import SELDOM, Function
from eager.backends.llvm.instructions import opaque_mask, type_of
from eager.backends.llvm.values import Module
from eager.codegen.nests import Buffer, For, If, Leave, Let, Load, Run, Scope, Store, everything
from eager.codegen.scalars import BOOL, INT, Affine, Scalar, constant

_SHORT = 8  # statements, which take less time than to ask whether any example needs them
_DEAR = ("divide", "sqrt", "same")  # the last ends a division of integers


class Abreast(Function):
    """A buffer of the examples' own has a vector in the place of each element."""

    is_alone = False

    def __init__(self, module: Module, loop: For) -> None:
        super().__init__(module, [], loop.born)
        stored = [x.value.dtype.itemsize for x in everything(loop.body) if type(x) is Store]
        is_wide = stored.count(8) >= stored.count(4)
        self.masks = BOOL if module.has_masks else np.dtype(np.int64 if is_wide else np.int32)
        self.mask: str | None = None  # all are here
        self.running = ""  # where the innermost loop keeps its mask
        self.again = ""  # the label for a group that must be made again

    def _is_private(self, buffer: Buffer) -> bool:
        return buffer.is_scratch and buffer.born > self.born

    def base(self, buffer: Buffer) -> str:
        if buffer not in self.bases and self._is_private(buffer):
            self.bases[buffer] = self.slot(f"[{buffer.nbytes * self.width} x i8]")
        return super().base(buffer)

    def _flags(self, mask: Any) -> str:
        if self.masks == BOOL:
            return mask  # type: ignore[no-any-return]
        return self.emit(f"icmp slt {type_of(self.masks, self.width)} {mask}, zeroinitializer")

    def _any(self, mask: str) -> str:
        flags = self.emit(f"icmp ne {type_of(self.masks, self.width)} {mask}, zeroinitializer")
        bits = self.emit(f"bitcast {type_of(BOOL, self.width)} {flags} to i{self.width}")
        return self.emit(f"icmp ne i{self.width} {bits}, 0")

    def _both(self, mask: str | None, flags: str) -> str:
        kind = type_of(self.masks, self.width)
        flags = self.emit(f"freeze {type_of(BOOL, self.width)} {flags}")
        if self.masks != BOOL:  # behind a fence, or LLVM would pack it into bytes and unpack it for each use
            self.known[own := Scalar("variable", BOOL)] = flags, True
            flags = self.vector(opaque_mask(own, self.masks))
        return flags if mask is None else self.emit(f"and {kind} {mask}, {flags}")

    def _chosen(self, new: str, old: str, dtype: Any) -> str:
        kind = type_of(dtype, self.width)
        return self.emit(f"select {type_of(BOOL, self.width)} {self._flags(self.mask)}, {kind} {new}, {kind} {old}")

    def value(self, x: Scalar) -> tuple[str, bool]:
        if (
            x.op in ("quotient", "modulus")
            and self.mask
            and x not in self.known
            and x not in self.outside
            and not x.args[1].is_constant
        ):
            divisor = Scalar("variable", x.dtype)  # that of an example which is not here could be anything
            self.known[divisor] = self._chosen(self.vector(x.args[1]), self.spread("1", x.dtype), x.dtype), True
            self.known[x] = super().value(Scalar(x.op, x.dtype, x.args[0], divisor))
        return super().value(x)

    def place_of(self, statement: Load | Store, itemsize: int) -> tuple[str, int, str | None]:
        buffer, address = statement.buffer, statement.address
        if self._is_private(buffer):
            address = address * self.width
        steady = Affine(
            address.start, tuple(x for x in address.terms if x[0] is self.counter or not self.value(x[0])[1])
        )
        if steady != address or (self._is_private(buffer) and address.factor(self.counter)):
            # The index of an example that is not here has not been checked.
            offsets = self.sum(address, "")[0]
            offsets = self._chosen(offsets, "zeroinitializer", INT) if self.mask else offsets
            return self.base(buffer), itemsize * self._is_private(buffer), offsets
        pointer, step, _ = self.places(buffer, address)
        return pointer, itemsize if self._is_private(buffer) else step, None

    def store(self, statement: Store) -> None:
        value = statement.value
        if self.mask is not None:
            old, new = Scalar("variable", value.dtype), Scalar("variable", value.dtype)
            self.load(Load(old, statement.buffer, statement.address))
            before = self.emit(f"freeze {type_of(value.dtype, self.width)} {self.vector(old)}")
            self.known[new] = self._chosen(self.vector(value), before, value.dtype), True
            value = new
        super().store(Store(statement.buffer, statement.address, value))

    def _is_harmless(self, body: list[Any]) -> bool:
        """Whether it is short, and may run with no example in it."""
        moves = [x for x in body if type(x) in (Load, Store) and self._is_private(x.buffer) and not x.address.terms]
        lets = [y for x in body if type(x) is Let for y in x.values]
        is_plain = len(moves) + sum(type(x) is Let for x in body) == len(body)
        return is_plain and len(body) <= _SHORT and all(x.op not in _DEAR for x in lets)

    def _where(self, mask: str, body: list[Any]) -> None:
        some, after = self.fresh(), self.fresh()
        outer, self.mask = self.mask, mask
        if is_skipped := not self._is_harmless(body):
            self.jump(self._any(mask), some, after, some, SELDOM * any(type(x) is Run for x in body))
        self.apart(body)
        self.lines += [f"br label %{after}", f"{after}:"] * is_skipped
        self.mask = outer

    def branch(self, statement: If) -> None:
        if not self.value(statement.condition)[1]:
            return super().branch(If(statement.condition, statement.body, statement.otherwise))
        kind, flags = type_of(BOOL, self.width), self.vector(statement.condition)
        others = self.emit(f"icmp eq {kind} {flags}, zeroinitializer")
        for mask, body in ((flags, statement.body), (others, statement.otherwise)):
            if body:
                self._where(self._both(self.mask, mask), body)
        return None

    def run(self, statement: Run) -> None:
        self.lines += [f"br label %{self.again}", f"{self.fresh()}:"]

    def scope(self, statement: Scope) -> None:
        self.statements(statement.body)

    def leave(self, statement: Leave) -> None:
        staying = self._both(self.mask, self.vector(statement.unless))
        self.lines.append(f"store {type_of(self.masks, self.width)} {staying}, ptr {self.running}")

    def loop(self, loop: For) -> None:
        kind, outer = type_of(self.masks, self.width), (self.mask, self.running)
        stop, is_varying = self.sum(loop.stop, "")
        parts = is_varying or any(type(x) is Leave for x in loop.body)
        before, head, body, latch, after, following = (self.fresh() for _ in range(6))
        if parts:
            self.running = self.slot(kind)
            self.lines.append(f"store {kind} {self.mask or self.vector(constant(-1, self.masks))}, ptr {self.running}")
        self.lines += [f"br label %{before}", f"{before}:", f"br label %{head}", f"{head}:"]
        counter = self.emit(f"phi i64 [0, %{before}], [%{following}, %{latch}]")
        if parts:
            self.mask = self.emit(f"load {kind}, ptr {self.running}")
        if is_varying:
            below = self.emit(f"icmp slt {type_of(INT, self.width)} {self.spread(counter, INT)}, {stop}")
            self.mask = self._both(self.mask, below)
        going = "true" if is_varying else self.emit(f"icmp slt i64 {counter}, {stop}")
        self.jump(
            self.emit(f"and i1 {going}, {self._any(self.mask)}") if parts and self.mask else going, body, after, body
        )
        self.apart(loop.body, (loop.counter, counter))
        if loop.polls:
            self.poll(loop.polls * self.width)
        self.lines += [f"br label %{latch}", f"{latch}:", f"%{following} = add nsw nuw i64 {counter}, {loop.step}"]
        self.lines += [f"br label %{head}", f"{after}:"]
        self.mask, self.running = outer

    def groups(self, loop: For, in_turn: str, context: Buffer) -> None:
        """All the trips. ``in_turn`` is the function that makes some of them one by one, with this context."""
        width = loop.abreast

        def one_by_one(start: str, stop: str) -> None:
            arguments = f"ptr {self.base(context)}, i64 {start}, i64 {stop}, ptr %arena, ptr %crew"
            self.check(self.emit(f"call i32 {in_turn}({arguments})"))

        count = self.emit("sub i64 %stop, %start")
        middle = self.emit(f"add i64 %start, {self.emit(f'and i64 {count}, {-width}')}")
        before, head, body, self.again, done, latch, after, following = (self.fresh() for _ in range(8))
        self.lines += [f"br label %{before}", f"{before}:", f"br label %{head}", f"{head}:"]
        first = self.emit(f"phi i64 [%start, %{before}], [%{following}, %{latch}]")
        self.lines.append(f"%{following} = add nsw nuw i64 {first}, {width}")
        self.jump(self.emit(f"icmp slt i64 {first}, {middle}"), body, after, body)
        self.width, self.counter = width, loop.counter
        self.apart(loop.body, (loop.counter, first))
        self.width, self.counter = 1, None
        self.lines += [f"br label %{done}", f"{self.again}:"]
        one_by_one(first, f"%{following}")
        self.lines += [f"br label %{done}", f"{done}:"]
        if loop.polls:
            self.poll(loop.polls * width)
        self.lines += [f"br label %{latch}", f"{latch}:", f"br label %{head}", f"{after}:"]
        one_by_one(middle, "%stop")
