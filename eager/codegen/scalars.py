"""The pure expressions of a loop nest. An integer knows its range, which lets checks and wrapping be left out."""

import itertools
import math
import operator
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from eager._core.dtypes import category_of, is_complex, is_float, is_integer

DType = np.dtype[Any]
BOOL, INT, FLOAT = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)

_serial = itertools.count().__next__
_MOST_TERMS = 6


@cache
def _limits(dtype: DType) -> tuple[float, float]:
    if is_float(dtype):
        return -math.inf, math.inf
    return (0, 1) if dtype == BOOL else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


class Scalar:
    """``op`` of some ``args``. A "constant" has a ``value``; a statement defines a "variable".

    It lies between ``low`` and ``high``. A float with a finite range is not NaN. A counter is below its ``stop``.
    """

    __slots__ = ("args", "dtype", "form", "high", "low", "op", "serial", "stop", "value")

    low: Any
    high: Any

    def __init__(self, op: str, dtype: DType, *args: "Scalar", span: tuple[Any, Any] | None = None) -> None:
        self.op, self.dtype, self.args, self.serial = op, dtype, args, _serial()
        least, most = _limits(dtype)
        self.low, self.high = span if span and least <= span[0] and span[1] <= most else (least, most)
        self.value: Any = None
        self.stop: Affine | None = None
        self.form: Affine | None = None

    @property
    def is_constant(self) -> bool:
        return self.op == "constant"

    @property
    def is_bounded(self) -> bool:
        return math.isfinite(self.low) and math.isfinite(self.high)


class Pair(NamedTuple):
    """A complex number."""

    real: Scalar
    imag: Scalar


Element = Scalar | Pair


@dataclass(frozen=True, slots=True)
class Affine:
    """A ``start`` plus multiples of some int64 Scalars, oldest first. Indices and addresses have this form."""

    start: int = 0
    terms: tuple[tuple[Scalar, int], ...] = ()

    def __add__(self, other: "Affine | int") -> "Affine":
        if not isinstance(other, Affine):
            return Affine(self.start + other, self.terms)
        if not (self.terms and other.terms):
            return Affine(self.start + other.start, self.terms or other.terms)
        sums = dict(self.terms)
        for term, factor in other.terms:
            sums[term] = sums.get(term, 0) + factor
        return Affine(
            self.start + other.start, tuple(sorted((x for x in sums.items() if x[1]), key=lambda x: x[0].serial))
        )

    def __mul__(self, factor: int) -> "Affine":
        return Affine(self.start * factor, tuple((x, k * factor) for x, k in self.terms)) if factor else ZERO

    def __sub__(self, other: "Affine | int") -> "Affine":
        return self + other * -1

    def factor(self, term: Scalar) -> int:
        return next((k for x, k in self.terms if x is term), 0)

    def highest(self) -> int:
        """The newest counter goes first, so that ``i + 1 + j`` is known to be below n where ``j < n - i - 1``."""
        plainly = self.start + sum(k * (x.high if k > 0 else x.low) for x, k in self.terms)
        for x, k in reversed(self.terms):
            if k > 0 and x.stop is not None and x.stop.terms:
                return min(plainly, (self - of(x) * k + (x.stop - 1) * k).highest())
        return plainly

    def lowest(self) -> int:
        return -(self * -1).highest()

    def scalar(self) -> Scalar:
        if len(self.terms) == 1 and not self.start and self.terms[0][1] == 1:
            return self.terms[0][0]
        low, high = self.lowest(), self.highest()
        if not self.terms:
            return constant(low, INT)
        found = Scalar("affine", INT, *(x for x, _ in self.terms), span=(low, high))
        found.value = self
        if (found.low, found.high) == (low, high):  # or it may wrap
            found.form = self
        return found


ZERO = Affine()


def of(x: Scalar) -> Affine:
    """An int64 as an index."""
    return Affine(x.value) if x.is_constant else x.form or Affine(0, ((x, 1),))


def constant(value: Any, dtype: DType) -> Scalar:
    if is_integer(dtype):
        least, most = _limits(dtype)
        value = (int(value) - least) % (most - least + 1) + least
    else:
        with np.errstate(all="ignore"):
            value = dtype.type(value).item()
    found = Scalar("constant", dtype, span=(value, value) if math.isfinite(value) else None)
    found.value = value
    return found


TRUE, FALSE = constant(True, BOOL), constant(False, BOOL)


def variable(dtype: DType, span: tuple[Any, Any] | None = None) -> Scalar:
    return Scalar("variable", dtype, span=span)


def counter(stop: Affine) -> Scalar:
    found = variable(INT, (0, max(stop.highest() - 1, 0)))
    found.stop = stop
    return found


def part_of(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if is_complex(dtype) else dtype


def parts(x: Element) -> tuple[Scalar, ...]:
    return x if isinstance(x, Pair) else (x,)


def literal(value: Any, dtype: DType) -> Element:
    if not is_complex(dtype):
        return constant(value, dtype)
    return Pair(constant(value.real, part_of(dtype)), constant(value.imag, part_of(dtype)))


_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}


def arithmetic(op: str, a: Scalar, b: Scalar) -> Scalar:
    """Add, subtract or multiply."""
    f, dtype = _ARITHMETIC[op], a.dtype
    if a.is_constant and b.is_constant and dtype != np.float32:
        return constant(f(a.value, b.value), dtype)
    if dtype == INT and (op != "multiply" or a.is_constant or b.is_constant):
        form = f(of(a), of(b)) if op != "multiply" else of(a) * b.value if b.is_constant else of(b) * a.value
        if len(form.terms) <= _MOST_TERMS and all(abs(k) < 2**62 for k in (form.start, *(k for _, k in form.terms))):
            return form.scalar()  # type: ignore[no-any-return]
    if not (a.is_bounded and b.is_bounded) or dtype == np.float32:
        return Scalar(op, dtype, a, b)
    corners = [f(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
    return Scalar(op, dtype, a, b, span=(min(corners), max(corners)))


def compare(op: str, a: Scalar, b: Scalar) -> Scalar:
    """``op`` is one of C's signs."""
    if op in (">", ">="):
        return compare(op.replace(">", "<"), b, a)
    if a is b and not is_float(a.dtype):
        return TRUE if op in ("<=", "==") else FALSE
    if a.is_bounded and b.is_bounded:
        low, high = a.low - b.high, a.high - b.low
        if a.dtype == INT:
            low, high = (of(a) - of(b)).lowest(), (of(a) - of(b)).highest()
        same, apart = low == high == 0, low > 0 or high < 0
        always, never = {
            "<": (high < 0, low >= 0),
            "<=": (high <= 0, low > 0),
            "==": (same, apart),
            "!=": (apart, same),
        }[op]
        if always or never:
            return TRUE if always else FALSE
    if a.dtype == BOOL and b.is_constant and op in ("==", "!="):
        return a if b.value == (op == "==") else negation(a)
    return Scalar(op, BOOL, a, b)


def bitwise(op: str, a: Scalar, b: Scalar) -> Scalar:
    """``op`` is "and", "or" or "xor"."""
    if a.dtype == BOOL and (a.is_constant or b.is_constant) and op != "xor":
        known, other = (a, b) if a.is_constant else (b, a)
        return other if known.value == (op == "and") else known
    if op == "and" and max(a.low, b.low) >= 0:
        return Scalar(op, a.dtype, a, b, span=(0, min(x.high for x in (a, b) if x.low >= 0)))
    return Scalar(op, a.dtype, a, b)


def negation(a: Scalar) -> Scalar:
    """``~a``."""
    if a.is_constant:
        return constant(not a.value if a.dtype == BOOL else ~a.value, a.dtype)
    return Scalar("xor", a.dtype, a, constant(-1, a.dtype))


def negative(a: Scalar) -> Scalar:
    return Scalar("negative", a.dtype, a) if is_float(a.dtype) else arithmetic("subtract", constant(0, a.dtype), a)


def select(flag: Scalar, a: Scalar, b: Scalar) -> Scalar:
    if flag.is_constant or a is b:
        return a if flag.value else b
    low, high = min(a.low, b.low), max(a.high, b.high)
    if flag.op in ("<", "<=") and not is_float(a.dtype) and {*flag.args} == {a, b}:
        pick = min if flag.args[0] is a else max
        low, high = pick(a.low, b.low), pick(a.high, b.high)
    return Scalar("select", a.dtype, flag, a, b, span=(low, high))


def smaller(a: Scalar, b: Scalar) -> Scalar:
    return b if compare("<=", b, a) is TRUE else select(compare("<=", a, b), a, b)


def larger(a: Scalar, b: Scalar) -> Scalar:
    return b if compare("<=", a, b) is TRUE else select(compare("<=", b, a), a, b)


def converted(a: Scalar, dtype: DType) -> Scalar:
    """A cast as in C. A float must fit the integer that it becomes."""
    if a.dtype == dtype:
        return a
    if dtype == BOOL:
        return compare("!=", a, constant(0, a.dtype))
    if a.is_constant and (is_float(dtype) or not is_float(a.dtype)) and (dtype != np.float32 or abs(a.value) < 2**53):
        return constant(a.value, dtype)
    is_known = not is_float(a.dtype) and dtype != np.float32
    span = (float(a.low), float(a.high)) if is_float(dtype) else (a.low, a.high)
    return Scalar("cast", dtype, a, span=span if is_known else None)


def divided(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """``a // b`` and ``a % b`` of integers. Both are 0 for a divisor of 0, as in NumPy."""
    dtype = a.dtype
    zero, one = constant(0, dtype), constant(1, dtype)
    spans: list[Any] = [None, (0, b.high - 1) if b.low > 0 else None]
    if b.is_constant and b.value > 0:
        spans[0] = (a.low // b.value, a.high // b.value)
        if spans[0] == (0, 0):
            return zero, a
        if b.value.bit_count() == 1:
            shift = constant(b.value.bit_length() - 1, dtype)
            return Scalar("shift_right", dtype, a, shift, span=spans[0]), bitwise(
                "and", a, constant(b.value - 1, dtype)
            )
    is_zero = compare("==", b, zero)
    negates = (
        compare("==", b, constant(-1, dtype)) if category_of(dtype) == "i" else FALSE
    )  # the least integer would trap
    safe = select(bitwise("or", is_zero, negates), one, b)
    whole, left = Scalar("quotient", dtype, a, safe), Scalar("modulus", dtype, a, safe)
    if a.low < 0 or b.low < 0:
        is_over = bitwise("and", compare("!=", left, zero), compare("<", bitwise("xor", left, b), zero))
        whole = select(is_over, arithmetic("subtract", whole, one), whole)
        left = select(is_over, arithmetic("add", left, b), left)
    whole = select(is_zero, zero, select(negates, negative(a), whole))
    return Scalar("same", dtype, whole, span=spans[0]), Scalar("same", dtype, left, span=spans[1])


def shifted(op: str, a: Scalar, count: Scalar) -> Scalar:
    """``op`` is "shift_left" or "shift_right". A count that is negative or too large shifts every bit out."""
    dtype, zero = a.dtype, constant(0, a.dtype)
    fits = bitwise("and", compare("<=", zero, count), compare("<", count, constant(8 * dtype.itemsize, dtype)))
    if op == "shift_left":
        return select(fits, Scalar(op, dtype, a, count), zero)
    span = (min(a.low, 0), max(a.high, 0))
    return select(
        fits, Scalar(op, dtype, a, count, span=span), select(compare("<", a, zero), constant(-1, dtype), zero)
    )
