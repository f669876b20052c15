"""Scalars, vectors and addresses as LLVM's values, inside one function."""

from collections import ChainMap
from collections.abc import Callable
from typing import Any

import numpy as np

from eager._core.dtypes import is_float
from eager.backends.llvm.instructions import blended, instruction, literal, type_of
from eager.codegen.nests import Buffer, For, Load, Record, Scope, Store, everything
from eager.codegen.scalars import BOOL, INT, Affine, DType, Scalar
from eager.codegen.scheduling import arena_for

_BYTE = np.dtype(np.uint8)


class Module:
    """``outline(function, loop, stop)`` prints a loop as functions of its own, and their call.

    The processor may fuse a product with a sum if it ``contracts``, and ``has_masks`` if it has registers for them.
    """

    def __init__(self, contracts: bool, has_masks: bool, outline: Callable[[Any, For, Any], None]) -> None:
        self.outline, self.has_masks = outline, has_masks
        self.contracts, self.functions, self.declared = contracts, list[str](), set[str]()


class Values:
    """What a function needs from outside becomes a parameter. The scratch that is newer than ``born`` is its own."""

    def __init__(self, module: Module, body: list[Any], born: int) -> None:
        self.module, self.born = module, born
        self.offsets, self.nbytes = arena_for(body, born)
        self.lines: list[str] = []
        self.prologue: list[str] = []
        self.parameters: dict[Scalar | Buffer, str] = {}
        self.bases: dict[Buffer, str] = {}
        self.known: ChainMap[Any, tuple[str, bool]] = ChainMap()  # a name, and whether it is a vector's
        self.width, self.count = 1, 0
        self.counter: Any = None  # of the loop whose trips are abreast
        self.uses_stacks = any(type(x) in (Record, Scope) for x in everything(body))
        self.outside: Any = ()  # the values that its caller has computed

    def fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def emit(self, text: str, lines: list[str] | None = None) -> str:
        name = f"%{self.fresh()}"
        (self.lines if lines is None else lines).append(f"{name} = {text}")
        return name

    def slot(self, kind: str) -> str:
        return self.emit(f"alloca {kind}, align 16", self.prologue)

    def moved(self, pointer: str, distance: Any, lines: list[str] | None = None) -> str:
        return pointer if distance in (0, "0") else self.emit(f"getelementptr i8, ptr {pointer}, i64 {distance}", lines)

    def word(self, number: int, lines: list[str] | None = None) -> str:
        return self.emit(f"load ptr, ptr {self.moved('%words', 8 * number, lines)}", lines)

    def base(self, buffer: Buffer) -> str:
        if buffer not in self.bases:
            if buffer.word is not None:
                found = self.word(buffer.word, self.prologue)
            elif not buffer.is_scratch or buffer.born < self.born:
                found = self.parameters[buffer] = f"%{self.fresh()}"
            elif buffer in self.offsets:
                found = self.moved("%arena", self.offsets[buffer], self.prologue)
            else:
                found = self.slot(f"[{buffer.nbytes} x i8]")
            self.bases[buffer] = found
        return self.bases[buffer]

    def spread(self, name: str, dtype: DType) -> str:
        kind, own = type_of(dtype, self.width), type_of(dtype)
        first = self.emit(f"insertelement {kind} poison, {own} {name}, i64 0")
        return self.emit(f"shufflevector {kind} {first}, {kind} poison, <{self.width} x i32> zeroinitializer")

    def shuffled(self, kind: str, first: str, second: str, order: Any) -> str:
        picks = ", ".join(f"i32 {k}" for k in order)
        return self.emit(f"shufflevector {kind} {first}, {kind} {second}, <{len(order)} x i32> <{picks}>")

    def value(self, x: Scalar) -> tuple[str, bool]:
        if x.is_constant:
            return literal(x), False
        if x is self.counter and (x, "lanes") not in self.known:
            steps = ", ".join(f"i64 {k}" for k in range(self.width))
            first = self.spread(self.known[x][0], INT)
            self.known[x, "lanes"] = self.emit(f"add {type_of(INT, self.width)} {first}, <{steps}>"), True
        if x is self.counter:
            return self.known[x, "lanes"]
        if x not in self.known:
            if x.op == "variable" or x in self.outside:
                self.known.maps[-1][x] = self.parameters.setdefault(x, f"%{self.fresh()}"), False
            elif x.op in ("affine", "same"):
                self.known[x] = self.sum(x.value, "") if x.op == "affine" else self.value(x.args[0])
            elif (
                self.uses_stacks
                and self.width == 1
                and x.op == "select"
                and x.args[0].op == "variable"
                and is_float(x.dtype)
            ):
                self.known[x] = self.value(blended(*x.args))
            else:
                is_vector = any([self.value(each)[1] for each in x.args])  # noqa: C419
                args = [self.vector(each) if is_vector else self.value(each)[0] for each in x.args]
                width, module = self.width if is_vector else 1, self.module
                self.known[x] = self.emit(instruction(x, args, width, module.contracts, module.declared)), is_vector
        return self.known[x]

    def vector(self, x: Scalar) -> str:
        name, is_vector = self.value(x)
        if is_vector or self.width == 1:
            return name
        if (x, "spread") not in self.known:
            self.known[x, "spread"] = self.spread(name, x.dtype), True
        return self.known[x, "spread"][0]

    def sum(self, form: Affine, flags: str = " nsw") -> tuple[str, bool]:
        is_vector = any([self.value(x)[1] for x, _ in form.terms])  # noqa: C419
        kind, found = type_of(INT, self.width if is_vector else 1), None

        def number(k: int) -> str:
            return f"<{', '.join([f'i64 {k}'] * self.width)}>" if is_vector else str(k)

        for x, factor in form.terms:
            term = self.vector(x) if is_vector else self.value(x)[0]
            term = term if factor == 1 else self.emit(f"mul{flags} {kind} {term}, {number(factor)}")
            found = term if found is None else self.emit(f"add{flags} {kind} {found}, {term}")
        if found is None or form.start:
            found = (
                number(form.start) if found is None else self.emit(f"add{flags} {kind} {found}, {number(form.start)}")
            )
        return found, is_vector

    def places(self, buffer: Buffer, address: Affine) -> tuple[str, int, str | None]:
        """The first trip's pointer, the step to the next trip's, and a vector of further offsets if there is one."""
        step = address.factor(self.counter) if self.counter else 0
        terms = [each for each in address.terms if each[0] is not self.counter]
        varying = tuple(each for each in terms if self.value(each[0])[1])
        key = (buffer, step, tuple(each for each in terms if each not in varying))
        if key not in self.known:
            pointer = self.moved(self.base(buffer), self.sum(Affine(0, key[2]))[0])
            if step:
                pointer = self.moved(pointer, self.emit(f"mul nsw i64 {self.known[self.counter][0]}, {step}"))
            self.known[key] = pointer, False
        return self.moved(self.known[key][0], address.start), step, self.sum(Affine(0, varying))[0] if varying else None

    def place_of(self, statement: Load | Store, itemsize: int) -> tuple[str, int, str | None]:
        return self.places(statement.buffer, statement.address)

    def pointers(self, pointer: str, step: int, offsets: str | None) -> list[str]:
        found = [self.moved(pointer, k * step) for k in range(self.width)]
        if offsets is None:
            return found
        kind = type_of(INT, self.width)
        return [self.moved(x, self.emit(f"extractelement {kind} {offsets}, i64 {k}")) for k, x in enumerate(found)]

    def read(self, pointer: str, dtype: DType, width: int) -> str:
        if dtype != BOOL:
            return self.emit(f"load {type_of(dtype, width)}, ptr {pointer}, align 1")
        return self.emit(f"icmp ne {type_of(_BYTE, width)} {self.read(pointer, _BYTE, width)}, zeroinitializer")

    def write(self, pointer: str, name: str, dtype: DType, width: int) -> None:
        if dtype == BOOL:
            dtype, name = _BYTE, self.emit(f"zext {type_of(BOOL, width)} {name} to {type_of(_BYTE, width)}")
        self.lines.append(f"store {type_of(dtype, width)} {name}, ptr {pointer}, align 1")

    def reversed(self, name: str, dtype: DType) -> str:
        return self.shuffled(type_of(dtype, self.width), name, "poison", range(self.width - 1, -1, -1))

    def in_pairs(self, real: str, imag: str, dtype: DType, width: int) -> str:
        return self.shuffled(type_of(dtype, width), real, imag, [k // 2 + k % 2 * width for k in range(2 * width)])

    def part_of(self, pairs: str, dtype: DType, width: int, part: int) -> str:
        return self.shuffled(type_of(dtype, 2 * width), pairs, "poison", range(part, 2 * width, 2))
