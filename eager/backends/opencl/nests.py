"""A loop nest over examples as one kernel in OpenCL C. It is made of numbers and of fixed words alone.

A work-item that has used up its fuel *pauses* at the head of a loop: it saves what is live, and the next launch comes
back to that place. So every variable is declared at the top, and what lies on the way there is guarded by ``resume``.
"""

import ctypes
import math
from collections import ChainMap
from dataclasses import dataclass, field
from typing import Any

from numpy.lib.array_utils import byte_bounds

from eager._core.dtypes import category_of, is_complex, is_float
from eager._core.host import peek
from eager._core.value import Value
from eager.backends.opencl.library import Library, c_type, converted
from eager.codegen.nests import (
    LINK,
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
    Unfit,
    everything,
)
from eager.codegen.scalars import BOOL, INT, Affine, DType, Scalar, parts

_MOST_PRIVATE, _MOST_IN_REGISTERS = 64, 9  # elements of an array
_ALL_PRIVATE = 1024  # elements of all arrays, since a CPU driver keeps a whole group's on its stack
_SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "quotient": "/", "modulus": "%"}
_SIGNS |= {"and": "&", "or": "|", "xor": "^", "shift_left": "<<", "shift_right": ">>"}
_SIGNS |= {sign: sign for sign in ("<", "<=", "==", "!=")}
_WRAPPING = ("add", "subtract", "multiply", "shift_left")  # whose overflow is undefined for C's signed types


def _word(value: str, dtype: DType) -> str:
    return f"(ulong)as_u{'int' if dtype.itemsize == 4 else 'long'}({value})" if is_float(dtype) else f"(ulong){value}"


def _from_word(word: str, dtype: DType) -> str:
    if is_float(dtype):
        return f"as_float((uint){word})" if dtype.itemsize == 4 else f"as_double({word})"
    return f"({c_type(dtype)}){word}"


def _literal(x: Scalar) -> str:
    if not is_float(x.dtype):
        return (
            f"({c_type(x.dtype)}){int(x.value)}" if abs(x.value) < 2**31 else f"({c_type(x.dtype)}){x.value % 2**64}UL"
        )
    if not math.isfinite(x.value):
        return f"({c_type(x.dtype)}){'NAN' if math.isnan(x.value) else '-' * (x.value < 0) + 'INFINITY'}"
    return f"({x.value.hex()}{'f' * (x.dtype.itemsize == 4)})"


def _bytes_of(constant: Value) -> tuple[bytes, int]:
    """The memory that it spans, and where in that its first element lies."""
    data = peek(constant)
    low, high = byte_bounds(data)
    return ctypes.string_at(low, high - low), data.ctypes.data - low


def _expression(x: Scalar, args: list[str]) -> str:
    kind = c_type(x.dtype)
    if x.op in _WRAPPING and category_of(x.dtype) in "iu":
        wide = "ulong" if x.dtype.itemsize == 8 else "uint"
        return f"({kind})(({wide}){args[0]} {_SIGNS[x.op]} ({wide}){args[1]})"
    if x.op in _SIGNS:
        return f"{args[0]} {_SIGNS[x.op]} {args[1]}"
    spelled = {"select": "{} ? {} : {}", "negative": "-{}", "cast": f"({kind}){{}}", "bits": f"as_{kind}({{}})"}
    return spelled[x.op].format(*args) if x.op in spelled else f"{x.op}({', '.join(args)})"


@dataclass(eq=False)
class _Stretch:
    """The lines of a loop."""

    start: int
    born: int
    end: int = 0


@dataclass(eq=False)
class _Variable:
    """A scalar, or a private array of a ``length``. It is needed throughout each stretch that ``uses`` it."""

    name: str
    dtype: DType
    length: int = 0
    uses: list[_Stretch] = field(default_factory=list)

    def is_live_at(self, line: int) -> bool:
        return min(x.start for x in self.uses) <= line < max(x.end for x in self.uses)

    def elements(self) -> list[str]:
        return [f"{self.name}[{k}]" for k in range(self.length)] or [self.name]


class NestPrinter:
    """``table`` gets the bytes of the constants. With ``numbers_apart`` it has the fractions too, which may change.

    A work-item's own memory is a row of words: where it paused, what it saved, its large arrays, and its stacks.
    """

    def __init__(self, examples: For, numbers_apart: bool) -> None:
        self.library, self.table, self.numbers_apart = Library(), bytearray(), numbers_apart
        self.lines: list[str] = []
        self.variables: list[_Variable] = []
        self.known: ChainMap[Scalar, _Variable] = ChainMap()
        self.places: dict[Any, Any] = {}  # of buffers, and of numbers in the table
        self.open: list[_Stretch] = []
        self.pauses: dict[int, int] = {}  # the line for each
        self.numbers = {x: k for k, x in enumerate((x for x in everything([examples]) if _pauses(x)), 1)}
        self.guarding, self.guarded = True, False  # lines need `if (!resume)`, and one is open
        self.arena = self.private = 0  # the elements of its arrays
        self.gives_up = self.pushes = False
        self.loop(examples)

    def finish(self) -> dict[str, str]:
        """The parts that ``examples.cl`` lacks, and ``saved``: how many words a pause takes."""
        saves, restores, start = [], [], 0
        for x in self.variables:
            if x.length > _MOST_IN_REGISTERS:  # it lies in memory anyway, so one loop serves every pause
                each, word = f"for (int k = 0; k < {x.length}; k++)", f"SAVED({start} + k)"
                saves.append(f"{each} {word} = {_word(f'{x.name}[k]', x.dtype)};")
                restores.append(f"{each} {x.name}[k] = {_from_word(word, x.dtype)};")
                start += x.length
        small, most = [x for x in self.variables if x.length <= _MOST_IN_REGISTERS], start
        for number, line in self.pauses.items():
            live = [(x, each.dtype) for each in small if each.is_live_at(line) for x in each.elements()]
            stores = "".join(f"SAVED({k}) = {_word(*each)}; " for k, each in enumerate(live, start))
            self.lines[line] = f"if (fuel < 0) {{ {stores}resume = {number}; goto pause; }}"
            loads = "".join(f"{x} = {_from_word(f'SAVED({k})', dtype)}; " for k, (x, dtype) in enumerate(live, start))
            restores.append(f"if (resume == {number}) {{ {loads}}}")
            most = max(most, start + len(live))
        declared = [f"{c_type(x.dtype)} {x.name}{f'[{x.length}]' * bool(x.length)};" for x in self.variables]
        texts = {"declare": declared, "restore": restores, "body": self.lines, "save": saves, "saved": [str(most)]}
        return {name: "\n".join(filter(None, lines)) for name, lines in texts.items()}

    def line(self, text: str) -> None:
        if self.guarding and not self.guarded:
            self.lines.append("if (!resume) {")
        self.guarded |= self.guarding
        self.lines.append(text)

    def unguarded(self, text: str) -> None:
        self.lines += ["}"] * self.guarded + [text]
        self.guarded = False

    def use(self, variable: _Variable, born: float = math.inf) -> str:
        """What is older than a loop must last through all of its trips."""
        here, first = len(self.lines), variable.uses[0].start if variable.uses else math.inf
        around = [x for x in self.open if (x.start > first if born == math.inf else x.born > born)]
        variable.uses.append(around[0] if around else _Stretch(here, 0, here + 2))
        return variable.name

    def new(self, dtype: DType, length: int = 0) -> _Variable:
        self.variables.append(found := _Variable(f"v{len(self.variables)}", dtype, length))
        return found

    def define(self, x: Scalar, text: str) -> None:
        self.known[x] = self.new(x.dtype)
        self.line(f"{self.use(self.known[x])} = {text};")

    def in_table(self, key: Any, content: bytes, start: int, dtype: DType) -> str:
        if key not in self.places:
            self.table += bytes(-len(self.table) % 16)
            self.places[key] = len(self.table) + start
            self.table += content
        return f"((global const {c_type(dtype)} *)(table + {self.places[key]}))"

    def value(self, x: Scalar) -> str:
        if x.is_constant and not (self.numbers_apart and is_float(x.dtype) and x.value % 1 > 0):
            return _literal(x)
        if x.op == "same":
            return self.value(x.args[0])
        if x not in self.known:
            if x.is_constant:
                self.define(x, f"*{self.in_table(x, x.dtype.type(x.value).tobytes(), 0, x.dtype)}")
            else:
                self.define(x, self.sum(x.value) if x.op == "affine" else _expression(x, list(map(self.value, x.args))))
        return self.use(self.known[x])

    def sum(self, form: Affine, unit: int = 1) -> str:
        terms = [f"(ulong){self.value(x)} * {k // unit % 2**64}UL" for x, k in form.terms]
        return (
            f"(long)({' + '.join([*terms, f'{form.start // unit % 2**64}UL'])})" if terms else f"{form.start // unit}L"
        )

    def place(self, buffer: Buffer, address: Affine, dtype: DType) -> tuple[str, bool]:
        """An element, and whether it is one of the work-item's words."""
        if buffer.is_record:
            end = self.value(self.places[buffer])
            index = "-1" if address == Affine() else self.sum(address - LINK, dtype.itemsize)
            return f"WORD({end} + 1 + {index})", True
        index, length = self.sum(address, dtype.itemsize), max(buffer.nbytes // dtype.itemsize, 1)  # none is empty in C
        if buffer.operand is not None:
            return f"a{buffer.operand}[{index}]", False
        if buffer.word is not None:
            content = (b"", 0) if buffer in self.places else _bytes_of(buffer.constant)
            return f"{self.in_table(buffer, *content, dtype)}[{index}]", False
        if buffer not in self.places:
            if length == 1 or (length <= _MOST_PRIVATE and self.private + length <= _ALL_PRIVATE):
                self.places[buffer], self.private = self.new(dtype, length), self.private + length
            else:
                self.places[buffer], self.arena = self.arena, self.arena + length
        if isinstance(self.places[buffer], int):
            return f"LARGE({self.places[buffer]} + {index})", True
        assert self.places[buffer].dtype == dtype, "scratch has one dtype"
        return f"{self.use(self.places[buffer], buffer.born)}[{index}]", False

    def statements(self, body: list[Any], apart: bool = True) -> None:
        """What they compute is still known after them, unless they are ``apart``."""
        outer = self.guarding, self.guarded, self.known
        self.known = self.known.new_child() if apart else self.known
        pausing = [[self.numbers[x] for x in everything([each]) if x in self.numbers] for each in body]
        last, self.guarded = max((k for k, numbers in enumerate(pausing) if numbers), default=-1), False
        for k, each in enumerate(body):
            self.guarding = k <= last
            if type(each) is Run:
                self.gives_up = True
                self.line("goto give_up;")
                break
            if pausing[k]:
                self.unguarded(f"if (resume <= {pausing[k][-1]}) {{")
            getattr(self, _PRINTERS[type(each)])(each)
            if pausing[k]:
                self.unguarded("}")
        self.unguarded("")
        self.guarding, self.guarded, self.known = outer

    def opening(self, statement: Any, text: str) -> None:
        (self.unguarded if any(map(_pauses, everything([statement]))) else self.line)(text)

    def let(self, statement: Let) -> None:
        for each in statement.values:
            self.value(each)

    def load(self, statement: Load) -> None:
        dtype = statement.target.dtype
        text, is_word = self.place(statement.buffer, statement.address, dtype)
        if statement.buffer.is_record:  # beneath the last record there are zeros
            text = f"({self.value(self.places[statement.buffer])} ? {text} : 0UL)"
        self.define(statement.target, _from_word(text, dtype) if is_word else text + " != 0" * (dtype == BOOL))

    def store(self, statement: Store) -> None:
        value, dtype = self.value(statement.value), statement.value.dtype
        text, is_word = self.place(statement.buffer, statement.address, dtype)
        self.line(f"{text} = {_word(value, dtype) if is_word else value};")

    def apply(self, statement: Apply) -> None:
        dtypes, given = statement.loop.dtypes, [", ".join(map(self.value, parts(x))) for x in statement.operands]
        given = [f"({c_type(dtype)})({x})" for x, dtype in zip(given, dtypes, strict=False)]
        if len(set(dtypes[:-1])) > 1:
            raise Unfit("it compares signed integers with unsigned ones")
        if statement.loop.meaning is None:
            call = converted(given[0], *dtypes)
        else:
            call = f"{self.library.function(*statement.loop.meaning, dtypes)}({', '.join(given)})"
        for x, part in zip(parts(statement.target), (".x", ".y") if is_complex(dtypes[-1]) else ("",), strict=True):
            self.define(x, call + part)

    def branch(self, statement: If) -> None:
        if statement.fails:
            self.gives_up = True
            return self.line(f"if ({self.value(statement.condition)}) goto give_up;")
        condition = self.value(statement.condition)
        if any(map(_pauses, everything([statement]))):
            last = max((self.numbers[x] for x in everything(statement.body) if x in self.numbers), default=0)
            condition = f"resume ? resume <= {last} : {condition}"
        self.opening(statement, f"if ({condition}) {{")
        self.statements(statement.body)
        self.lines.append("} else {")
        self.statements(statement.otherwise)
        return self.lines.append("}")

    def leave(self, statement: Leave) -> None:
        self.line(f"if (!{self.value(statement.unless)}) break;")

    def loop(self, loop: For) -> None:
        first, step, stop = ("0", loop.step, loop.stop.scalar()) if self.open else ("first", "stride", None)
        if stop is not None:
            self.value(stop)
        self.define(loop.counter, first)
        number = self.numbers.get(loop)
        if number:
            self.unguarded(f"if (resume == {number}) resume = 0;")
        self.opening(loop, "")
        self.open.append(stretch := _Stretch(len(self.lines), loop.born))
        counter = self.value(loop.counter)
        self.lines.append(f"for (; {counter} < {'last' if stop is None else self.value(stop)}; {counter} += {step}) {{")
        if number:
            self.pauses[number] = len(self.lines)
            self.lines += ["", f"fuel -= {loop.polls};"]
            if any(map(_pauses, everything(loop.body))):
                self.lines[-3] += " if (!resume) {"
                self.lines.append("}")
        self.statements(loop.body)
        self.lines.append("}")
        self.open.pop()
        stretch.end = len(self.lines)

    def record(self, statement: Record) -> None:
        self.places[statement.buffer] = statement.end
        if statement.pushes:
            stores = [x for x in everything(statement.body) if type(x) is Store and x.buffer is statement.buffer]
            words = 1 + (statement.buffer.nbytes - LINK) // stores[-1].value.dtype.itemsize
            self.pushes = True
            self.define(statement.end, "top")
            self.line(f"if ((top += {words}) > words) goto out_of_room;")
        else:
            self.value(statement.end)
        self.inline(statement.body)

    def scope(self, statement: Scope) -> None:
        self.define(mark := Scalar("variable", INT), "top")
        self.inline(statement.body)
        self.line(f"top = {self.value(mark)};")

    def inline(self, body: list[Any]) -> None:
        self.opening(Scope(body), "")
        self.statements(body, False)


def _pauses(statement: Any) -> bool:
    return type(statement) is For and statement.polls > 0


_PRINTERS = {
    Let: "let",
    Load: "load",
    Store: "store",
    Apply: "apply",
    For: "loop",
    If: "branch",
    Leave: "leave",
    Record: "record",
    Scope: "scope",
}
