"""Statements as LLVM's instructions. The vectors are ours, so LLVM need only clean up and choose instructions."""

import os
from itertools import takewhile
from typing import Any

from eager._core.native import SERVICES
from eager.backends.llvm.instructions import type_of
from eager.backends.llvm.values import Module, Values
from eager.codegen.nests import (
    Apply,
    Buffer,
    For,
    If,
    Leave,
    Let,
    Load,
    Record,
    Run,
    Scope,
    Store,
    bodies,
)
from eager.codegen.scalars import BOOL, Scalar, parts
from eager.codegen.scheduling import BETWEEN_POLLS, room_for_trips

# For Arm, LLVM aborts on some vectors whose length is not a power of two.
_TAKES_ANY_WIDTH = os.uname().machine == "x86_64"
ENTRY = "entry"

_SERVICE = {name: k for k, name in enumerate(SERVICES)}
_GAP = 64  # NumPy takes other code for operands that touch
SELDOM = ', !prof !{!"branch_weights", i32 1, i32 100000}'
_FIXED = "ptr noalias readonly %words, ptr noalias %arena, ptr %crew, ptr noalias %log"


class Function(Values):
    """The whole nest, or the trips of a parallel loop."""

    is_alone = True  # in reaching its buffers while it runs

    def __init__(self, module: Module, body: list[Any], born: int = -1) -> None:
        super().__init__(module, body, born)
        self.name, self.exit = f"@f{len(module.functions)}", ""
        module.functions.append("")
        self.top: tuple[str, str] | None = None  # in a loop that has its room: the stacks, and where it keeps their end
        self.real = ""  # parts that wait to be stored with the imaginary ones
        self.fuel = self.slot("i64")
        self.prologue.append(f"store i64 {BETWEEN_POLLS}, ptr {self.fuel}")

    def serve(self, name: str, arguments: str, result: str = "i32") -> str:
        call = f"call {result} {self.word(_SERVICE[name])}({arguments})"
        return self.emit(call) if result != "void" else self.lines.append(call) or ""  # type: ignore[func-returns-value]

    def jump(self, condition: str, yes: str, no: str, then: str, weights: str = "") -> None:
        self.lines += [f"br i1 {condition}, label %{yes}, label %{no}{weights}", f"{then}:"]

    def check(self, status: str, line: int | None = None) -> None:
        failed, fine = self.fresh(), self.fresh()
        self.jump(self.emit(f"icmp slt i32 {status}, 0"), failed, fine, failed, SELDOM)
        if line is not None:
            self.serve("blame", f"ptr {self.word(line)}", "void")
        self.lines += ["ret i32 -1", f"{fine}:"]

    def statements(self, body: list[Any]) -> None:
        room: dict[Record, tuple[str, str]] = {}
        for k, each in enumerate(body):
            if type(each) is Record and each.pushes:
                room = room if each in room else self.room_for(body[k:])
                self.bases[each.buffer], self.known[each.end] = room[each][0], (room[each][1], False)
                self.statements(each.body)
            else:
                getattr(self, _PRINTERS[type(each)])(each)

    def apart(self, body: list[Any], *defined: tuple[Scalar, str]) -> None:
        self.known = self.known.new_child({x: (name, False) for x, name in defined})
        self.statements(body)
        self.known = self.known.parents

    def let(self, statement: Let) -> None:
        for each in statement.values:
            self.value(each)

    def load(self, statement: Load) -> None:
        dtype, width = statement.target.dtype, self.width
        pointer, step, offsets = self.place_of(statement, dtype.itemsize)
        if offsets is None and not step:
            self.known[statement.target] = self.read(pointer, dtype, 1), False
            return
        if offsets is None and step == dtype.itemsize:
            found = self.read(pointer, dtype, width)
        elif offsets is None and step == -dtype.itemsize:
            found = self.reversed(self.read(self.moved(pointer, step * (width - 1)), dtype, width), dtype)
        elif offsets is None and statement.part is not None and step == 2 * dtype.itemsize:
            both = self.read(self.moved(pointer, -statement.part * dtype.itemsize), dtype, 2 * width)
            found = self.part_of(both, dtype, width, statement.part)
        else:
            found = "poison"
            for k, each in enumerate(self.pointers(pointer, step, offsets)):
                own = self.read(each, dtype, 1)
                found = self.emit(f"insertelement {type_of(dtype, width)} {found}, {type_of(dtype)} {own}, i64 {k}")
        self.known[statement.target] = found, True

    def store(self, statement: Store) -> None:
        dtype, width, name = statement.value.dtype, self.width, self.vector(statement.value)
        pointer, step, offsets = self.place_of(statement, dtype.itemsize)
        if width == 1 or (offsets is None and step == dtype.itemsize):
            self.write(pointer, name, dtype, width)
        elif offsets is None and step == -dtype.itemsize:
            self.write(self.moved(pointer, step * (width - 1)), self.reversed(name, dtype), dtype, width)
        elif offsets is None and statement.part is not None and step == 2 * dtype.itemsize:
            if statement.part:
                both = self.in_pairs(self.real, name, dtype, width)
                self.write(self.moved(pointer, -dtype.itemsize), both, dtype, 2 * width)
            self.real = name
        else:
            for k, each in enumerate(self.pointers(pointer, step, offsets)):
                self.write(each, self.emit(f"extractelement {type_of(dtype, width)} {name}, i64 {k}"), dtype, 1)

    def table(self, kind: str, items: list[Any]) -> str:
        found = self.slot(f"[{max(len(items), 1)} x {kind}]")
        for k, each in enumerate(items):
            self.lines.append(f"store {kind} {each}, ptr {self.moved(found, 8 * k)}")
        return found

    def apply(self, statement: Apply) -> None:
        operands = [parts(each) for each in (*statement.operands, statement.target)]
        moving = [any([self.value(x)[1] for x in each]) for each in operands[:-1]]  # noqa: C419
        count = self.width if any(moving) else 1
        moving = [each or statement.by_steps for each in moving]
        sizes = [len(each) * each[0].dtype.itemsize for each in operands]
        room = -(-max(sizes) * count // _GAP) * _GAP + _GAP
        stage = self.emit(f"alloca [{room * len(operands)} x i8], align 64", self.prologue)
        places = [self.moved(stage, k * room) for k in range(len(operands))]
        if statement.where is not None:
            flags, is_vector = self.value(statement.where)
            kind, calling, after = f"i{self.width if is_vector else 1}", self.fresh(), self.fresh()
            bits = self.emit(f"bitcast {type_of(BOOL, self.width if is_vector else 1)} {flags} to {kind}")
            self.jump(
                self.emit(f"icmp ne {kind} {self.emit(f'freeze {kind} {bits}')}, 0"), calling, after, calling, SELDOM
            )
        for place, each, moves in zip(places, operands, moving, strict=False):
            dtype = each[0].dtype
            if moves and count > 1 and len(each) > 1:
                self.write(
                    place, self.in_pairs(self.vector(each[0]), self.vector(each[1]), dtype, count), dtype, 2 * count
                )
            else:
                for k, x in enumerate(each):
                    name, width = (self.vector(x), count) if moves and count > 1 else (self.value(x)[0], 1)
                    self.write(self.moved(place, k * dtype.itemsize), name, dtype, width)
        steps = [size * moves for size, moves in zip(sizes, [*moving, True], strict=True)]
        tables = self.table("ptr", places), self.table("i64", [count]), self.table("i64", steps)
        arguments = ", ".join(f"ptr {each}" for each in (*tables, self.word(statement.word + 1)))
        self.lines.append(f"call void {self.word(statement.word)}({arguments})")
        if statement.where is not None:
            self.lines += [f"br label %{after}", f"{after}:"]
        dtype, number = operands[-1][0].dtype, len(operands[-1])
        whole = self.read(places[-1], dtype, count * number) if count > 1 else ""
        for k, x in enumerate(operands[-1]):
            if count == 1:
                self.known[x] = self.read(self.moved(places[-1], k * dtype.itemsize), dtype, 1), False
            else:
                self.known[x] = whole if number == 1 else self.part_of(whole, dtype, count, k), True

    def run(self, statement: Run) -> None:
        data = self.table("ptr", [self.places(*each)[0] for each in statement.places])
        # A task may use the stacks, so it is shown them.
        arguments = f"ptr {self.word(statement.word + 1)}, ptr {data}, ptr %log"
        self.check(self.emit(f"call i32 {self.word(statement.word)}({arguments})"), statement.line)

    def branch(self, statement: If) -> None:
        yes, no, after = self.fresh(), self.fresh(), self.fresh()
        self.jump(self.value(statement.condition)[0], yes, no, yes, SELDOM * statement.fails)
        self.apart(statement.body)
        self.lines += ["ret i32 -1" if statement.fails else f"br label %{after}", f"{no}:"]
        self.apart(statement.otherwise)
        self.lines += [f"br label %{after}", f"{after}:"]

    def leave(self, statement: Leave) -> None:
        going = self.fresh()
        self.jump(self.value(statement.unless)[0], going, self.exit, going)

    def poll(self, work: int) -> None:
        left, spent, after = (
            self.emit(f"sub i64 {self.emit(f'load i64, ptr {self.fuel}')}, {work}"),
            self.fresh(),
            self.fresh(),
        )
        self.lines.append(f"store i64 {left}, ptr {self.fuel}")
        self.jump(self.emit(f"icmp slt i64 {left}, 0"), spent, after, spent, SELDOM)
        self.check(self.serve("look_up", "ptr %crew, ptr %log"))
        self.lines += [f"store i64 {BETWEEN_POLLS}, ptr {self.fuel}", f"br label %{after}", f"{after}:"]

    def trips(self, loop: For, start: Any, stop: Any, width: int) -> None:
        """Those from ``start`` to ``stop``, which is a whole number of ``width`` further on."""
        outer, step = (self.width, self.counter, self.exit), loop.step * width
        self.width, self.counter = width, loop.counter if width > 1 else None
        if type(start) is type(stop) is int and stop - start <= step and not loop.title:
            if stop > start:
                self.apart(loop.body, (loop.counter, str(start)))
        else:
            before, head, latch, self.exit = (self.fresh() for _ in range(4))
            self.lines += [f"br label %{before}", f"{before}:"]
            self.jump(self.emit(f"icmp slt i64 {start}, {stop}"), head, self.exit, head)
            following = f"%{self.fresh()}"
            counter = self.emit(f"phi i64 [{start}, %{before}], [{following}, %{latch}]")
            self.apart(loop.body, (loop.counter, counter))
            if loop.polls:
                self.poll(loop.polls * width)
            self.lines += [f"br label %{latch}", f"{latch}:", f"{following} = add nsw nuw i64 {counter}, {step}"]
            self.jump(self.emit(f"icmp slt i64 {following}, {stop}"), head, self.exit, self.exit)
        self.width, self.counter, self.exit = outer

    def between(self, loop: For, start: Any, stop: Any) -> None:
        if loop.width == 1:
            self.trips(loop, start, stop, 1)
        elif type(start) is type(stop) is int:
            middle: Any = stop - (stop - start) % loop.width
            self.trips(loop, start, middle, loop.width)
            while (rest := stop - middle) > 0:
                width = rest if _TAKES_ANY_WIDTH else 1 << (rest.bit_length() - 1)
                self.trips(loop, middle, middle + width, width)
                middle += width
        else:
            for width in [*dict.fromkeys([loop.width, min(loop.width, 8)]), 1]:
                left = self.emit(f"sub i64 {stop}, {start}")
                left = self.emit(f"select i1 {self.emit(f'icmp sgt i64 {left}, 0')}, i64 {left}, i64 0")
                middle = self.emit(f"add i64 {start}, {self.emit(f'and i64 {left}, {-width}')}")
                self.trips(loop, start, middle, width)
                start = middle

    def loop(self, loop: For) -> None:
        stop: Any = self.sum(loop.stop, "")[0] if loop.stop.terms else loop.stop.start
        if loop.parallel or loop.abreast:
            self.module.outline(self, loop, stop)
        elif nbytes := room_for_trips(loop):  # with no call in it, LLVM keeps more of the loop in registers
            start = self.reserve(nbytes)
            self.top = self.field(0, "ptr"), self.slot("i64")
            self.lines.append(f"store i64 {start}, ptr {self.top[1]}")
            self.between(loop, 0, stop)
            self.use_up_to(self.emit(f"load i64, ptr {self.top[1]}"))
            self.top = None
        else:
            self.between(loop, 0, stop)

    def context_for(self, inner: "Function") -> str:
        """The parameters of a loop's function, in memory."""
        outside = [(x, self.base(x) if isinstance(x, Buffer) else self.value(x)[0]) for x in inner.parameters]
        context = self.slot(f"[{len(outside) + 1} x i64]")
        for k, (kind, name) in enumerate([("ptr", "%words"), *((_kind(x), name) for x, name in outside)]):
            self.lines.append(f"store {kind} {name}, ptr {self.moved(context, 8 * k)}")
        return context

    def field(self, number: int, kind: str = "i64") -> str:
        """Of the stacks' Log: its data, how much is used, and its capacity."""
        return self.emit(f"load {kind}, ptr {self.moved('%log', 8 * number)}")

    def reserve(self, nbytes: int) -> str:
        """Make room for so many more bytes on the stacks, and give the place where they start."""
        start, full, roomy = self.field(1), self.fresh(), self.fresh()
        end = self.emit(f"add nsw i64 {start}, {nbytes}")
        self.jump(self.emit(f"icmp sgt i64 {end}, {self.field(2)}"), full, roomy, full, SELDOM)
        self.check(self.serve("enlarge", f"ptr %log, i64 {nbytes}"))
        self.lines += [f"br label %{roomy}", f"{roomy}:"]
        return start

    def use_up_to(self, end: str) -> None:
        self.lines.append(f"store i64 {end}, ptr {self.moved('%log', 8)}")

    def room_for(self, body: list[Any]) -> dict[Record, tuple[str, str]]:
        """The place and the end of each record that is pushed before anything else can use the stacks."""
        run = takewhile(lambda x: type(x) in (Let, Load, Store) or (type(x) is Record and x.pushes), body)
        records = [each for each in run if type(each) is Record]
        records = records if not any(bodies(x) for each in records for x in each.body) else records[:1]
        nbytes = sum(each.buffer.nbytes for each in records)
        start = self.emit(f"load i64, ptr {self.top[1]}") if self.top else self.reserve(nbytes)
        end = self.emit(f"add nsw i64 {start}, {nbytes}")
        self.lines.append(f"store i64 {end}, ptr {self.top[1]}") if self.top else self.use_up_to(end)
        place, offset, found = self.moved(self.top[0] if self.top else self.field(0, "ptr"), start), 0, {}
        for each in records:
            found[each] = self.moved(place, offset), self.emit(f"add nsw i64 {start}, {offset + each.buffer.nbytes}")
            offset += each.buffer.nbytes
        return found

    def popped(self, statement: Record) -> None:
        assert statement.zeros is not None, "the empty stack has them"
        start = self.emit(f"sub i64 {self.value(statement.end)[0]}, {statement.buffer.nbytes}")
        is_there, place = self.emit(f"icmp sge i64 {start}, 0"), self.moved(self.field(0, "ptr"), start)
        self.bases[statement.buffer] = self.emit(f"select i1 {is_there}, ptr {place}, ptr {self.base(statement.zeros)}")
        self.statements(statement.body)

    def scope(self, statement: Scope) -> None:
        mark = self.field(1)
        self.statements(statement.body)
        self.lines.append(f"store i64 {mark}, ptr {self.moved('%log', 8)}")

    def finish(self, operands: int | None) -> str:
        """Print it, behind a function that unpacks its parameters: a task of so many ``operands``, or trips."""
        body, self.lines = self.prologue + self.lines, []
        if operands is None:
            name, head = (
                f"{self.name}.trips",
                "internal i32 {}(ptr %context, i64 %start, i64 %stop, ptr %arena, ptr %crew)",
            )
            self.lines.append("%words = load ptr, ptr %context")
            places = [self.moved("%context", 8 * (k + 1)) for k in range(len(self.parameters))]
            fixed = "ptr %arena, ptr %crew, ptr {}, i64 %start, i64 %stop"
        else:
            name, head = f"@{ENTRY}", "i32 {}(ptr %words, ptr %data)"
            places = [self.moved("%data", 8 * x.operand) for x in self.parameters]  # type: ignore[union-attr, operator]
            arena = self.emit(f"load ptr, ptr {self.moved('%data', 8 * operands)}") if self.nbytes else "null"
            fixed = f"ptr {arena}, ptr null, ptr {{}}, i64 0, i64 0"
        log = self.serve("stacks", "", "ptr") if self.uses_stacks else "null"
        given = [
            f"{_kind(x)} {self.emit(f'load {_kind(x)}, ptr {at}')}"
            for x, at in zip(self.parameters, places, strict=True)
        ]
        status = self.emit(f"call i32 {self.name}({', '.join(['ptr %words', fixed.format(log), *given])})")
        if self.uses_stacks and operands is not None:
            self.serve("cut_back", f"ptr {log}, i64 {2**62}", "void")  # which frees them if they are empty
        own = [
            f"{_kind(x)}{' noalias' * (isinstance(x, Buffer) and self.is_alone)} {each}"
            for x, each in self.parameters.items()
        ]
        self.module.functions[int(self.name[2:])] = "\n".join([
            f"define internal i32 {self.name}({', '.join([_FIXED, 'i64 %start, i64 %stop', *own])}) noinline #0 {{",
            *body, "ret i32 0", "}", f"define {head.format(name)} #0 {{", *self.lines, f"ret i32 {status}", "}",
        ])  # fmt: skip
        return name


def _kind(x: Scalar | Buffer) -> str:
    return "ptr" if isinstance(x, Buffer) else type_of(x.dtype)


_PRINTERS = {
    Let: "let",
    Load: "load",
    Store: "store",
    Apply: "apply",
    Run: "run",
    For: "loop",
    If: "branch",
    Leave: "leave",
    Record: "popped",
    Scope: "scope",
}
