"""What a row of the elementwise table means in a loop nest.

A row's C expression is used where each of its steps is exact, so that it has the bits of the row's CPU loop. For any
other row ``formula`` gives None, and the nest calls that loop.
"""

import math
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from eager._core.dtypes import category_of, is_complex, is_float, is_integer
from eager._core.loops import casting_loop
from eager._kernels.pointwise import Pointwise
from eager.codegen import scalars as s
from eager.codegen.scalars import BOOL, DType, Element, Pair, Scalar, constant, converted, parts

Formula = Callable[..., Any]

_TOKEN = re.compile(r"[\d.]+f?|\w+|\|\||&&|[<>=!]=|\S")
_PRECEDENCE = [["||"], ["&&"], ["|"], ["^"], ["&"], ["==", "!="], ["<", "<=", ">", ">="], ["+", "-"], ["*", "/"]]
_BINDING = {sign: level for level, signs in enumerate(_PRECEDENCE, 1) for sign in signs}
_NAMES = {1: "x", 2: "ab", 3: "cab"}


class _Inexact(Exception):
    """The expression has a step that no instruction makes."""


def _magnitude(x: Scalar) -> Scalar:
    return Scalar("fabs", x.dtype, x) if is_float(x.dtype) else s.larger(x, s.negative(x)) if x.low < 0 else x


def _is_signed(x: Scalar) -> Scalar:
    whole = np.dtype(f"i{x.dtype.itemsize}")
    return s.compare("<", Scalar("bits", whole, x), constant(0, whole))


def _instruction(name: str) -> Formula:
    return lambda *args: Scalar(name, args[0].dtype, *args)


# The functions of OpenCL C, and of `integer.cl`, that are exact.
_OF_FLOATS: dict[str, Formula] = {
    **{name: _instruction(name) for name in "sqrt floor ceil trunc rint copysign".split()},
    "fabs": _magnitude,
    "signbit": _is_signed,
    "isnan": lambda x: s.compare("!=", x, x),
    "isinf": lambda x: s.compare("==", _magnitude(x), constant(math.inf, x.dtype)),
    "isfinite": lambda x: s.compare("<", _magnitude(x), constant(math.inf, x.dtype)),
}
_OF_INTEGERS: dict[str, Formula] = {
    "fabs": _magnitude,
    "floor_divide": lambda a, b: s.divided(a, b)[0],
    "remainder": lambda a, b: s.divided(a, b)[1],
    "bitwise_left_shift": partial(s.shifted, "shift_left"),
    "bitwise_right_shift": partial(s.shifted, "shift_right"),
    "maximum": s.larger,
    "minimum": s.smaller,
    "clip": lambda x, low, high: s.smaller(s.larger(x, low), high),
}


def _parsed(tokens: list[str], least: int = 0) -> Any:
    """A tree of tuples, from the tokens in reverse."""
    tree: Any = tokens.pop()
    if tree in ("-", "~"):
        tree = (tree, _parsed(tokens, len(_PRECEDENCE) + 1))
    elif tree == "(":
        tree = _parsed(tokens)
        tokens.pop()
    elif tokens and tokens[-1] == "(":
        tree = ("call", tree)
        while tokens.pop() != ")":
            tree += (_parsed(tokens),)
    while tokens and _BINDING.get(tokens[-1], -1) >= max(least, 1):
        sign = tokens.pop()
        tree = (sign, tree, _parsed(tokens, _BINDING[sign] + 1))
    if tokens and tokens[-1] == "?" and not least:
        _, first, _, second = tokens.pop(), _parsed(tokens), tokens.pop(), _parsed(tokens)
        tree = ("?", tree, first, second)
    return tree


def _evaluated(tree: Any, names: dict[str, Scalar], dtype: DType) -> Scalar:
    if type(tree) is str:
        if tree not in names and not tree[0].isdigit() and tree != "INFINITY":
            raise _Inexact
        return names.get(tree) or constant(float(tree.rstrip("f")), dtype)
    if tree[0] == "call":
        if (function := (_OF_FLOATS if is_float(dtype) else _OF_INTEGERS).get(tree[1])) is None or dtype == BOOL:
            raise _Inexact
        return function(*[_evaluated(each, names, dtype) for each in tree[2:]])  # type: ignore[no-any-return]
    sign, args = tree[0], [_evaluated(each, names, dtype) for each in tree[1:]]
    if sign == "?":
        return s.select(converted(args[0], BOOL), *args[1:])
    if sign in ("&&", "||"):
        return s.bitwise("and" if sign == "&&" else "or", *[converted(x, BOOL) for x in args])
    if sign in ("&", "|", "^", "~"):
        return s.negation(*args) if sign == "~" else s.bitwise({"&": "and", "|": "or", "^": "xor"}[sign], *args)
    if sign not in ("+", "-", "*", "/"):
        return s.compare(sign, *args)
    if dtype == BOOL or (sign == "/" and not is_float(dtype)):
        raise _Inexact
    if sign == "/":
        return Scalar("divide", dtype, *args)
    return (
        s.negative(*args)
        if len(args) == 1
        else s.arithmetic({"+": "add", "-": "subtract", "*": "multiply"}[sign], *args)
    )


def _extreme(name: str, dtype: DType) -> str:
    """Which of two zeros NumPy's ``maximum`` and ``minimum`` give depends on the processor."""
    zeros = np.array([0.0, -0.0], dtype)
    signs, beats = np.signbit(getattr(np, name)(zeros, zeros[::-1].copy())).tolist(), ">" if name == "maximum" else "<"
    tie = {(False, True): "a == b", (True, False): "0"}.get(
        tuple(signs), f"a == b && signbit({'b' if beats == '>' else 'a'})"
    )
    return f"a {beats} b || a != a || {tie} ? a : b"


def _power(x: Scalar, exponent: Scalar) -> Scalar | None:
    one = constant(1, x.dtype)
    known = {0: one, 1: x, 2: s.arithmetic("multiply", x, x), -1: Scalar("divide", x.dtype, one, x)}
    return known.get(exponent.value)


@cache
def _product(dtype: DType) -> Formula | None:
    """NumPy multiplies complex numbers with fused multiply-adds where the processor has them."""
    small = dtype.type(1 + 2.0 ** -(np.finfo(dtype).nmant // 2 + 2)).real
    if (np.full(1, complex(small, 1), dtype) * np.full(1, complex(small, small * small), dtype))[0].real == 0:
        return None

    def multiply(a: Pair, b: Pair) -> Pair:
        cross = s.negative(s.arithmetic("multiply", a.imag, b.imag)), s.arithmetic("multiply", a.imag, b.real)
        return Pair(*[Scalar("fma", a.real.dtype, a.real, x, y) for x, y in zip(b, cross, strict=True)])

    return multiply


def _of_complex(name: str, dtype: DType) -> Formula | None:
    product = _product(dtype)
    table: dict[str, Formula | None] = {
        "add": lambda a, b: Pair(*map(partial(s.arithmetic, "add"), a, b)),
        "subtract": lambda a, b: Pair(*map(partial(s.arithmetic, "subtract"), a, b)),
        "negative": lambda x: Pair(*map(s.negative, x)),
        "positive": lambda x: x,
        "conj": lambda x: Pair(x.real, s.negative(x.imag)),
        "imag": lambda x: x.imag,
        "complex": Pair,
        "where": lambda flag, a, b: Pair(*map(partial(s.select, flag), a, b)),
        "multiply": product,
        "square": product and (lambda x: product(x, x)),
    }
    return table.get(name)


@cache
def formula(primitive: Pointwise, dtypes: tuple[DType, ...]) -> Formula | None:
    """For the loop with these dtypes, the result's last. The formula may give None for some operands."""
    name, dtype, text = primitive.name, dtypes[-2], primitive.expression
    if complexes := [each for each in dtypes if is_complex(each)]:
        return _of_complex(name, complexes[0])
    if len(set(dtypes[name == "where" : -1])) > 1:
        return None
    if name == "pow":
        return _power if is_float(dtype) else None
    if name in ("maximum", "minimum") and is_float(dtype):
        text = _extreme(name, dtype)
    elif not text or (name in _OF_INTEGERS and is_integer(dtype)):
        text = f"{name}({', '.join(_NAMES[primitive.arity])})"
    tokens = _TOKEN.findall(text)[::-1]
    tree = _parsed(tokens)

    def evaluate(*args: Scalar) -> Scalar:
        return converted(_evaluated(tree, dict(zip(_NAMES[len(args)], args, strict=True)), dtype), dtypes[-1])

    try:
        evaluate(*map(s.variable, dtypes[:-1]))
    except _Inexact:
        return None
    return None if tokens else evaluate


def cast(x: Element, dtype: DType, apply: Callable[..., Element]) -> Element:
    """A conversion with the results of the CPU's. ``apply(loop, operands)`` calls an inner loop."""
    real = parts(x)[0]
    if is_complex(dtype):
        imag = x.imag if isinstance(x, Pair) else constant(0, real.dtype)
        return Pair(converted(real, s.part_of(dtype)), converted(imag, s.part_of(dtype)))
    if dtype == BOOL and isinstance(x, Pair):
        return s.bitwise("or", converted(x.real, BOOL), converted(x.imag, BOOL))
    if not is_float(real.dtype) or not is_integer(dtype):
        return converted(real, dtype)
    if category_of(dtype) == "u" or dtype.itemsize < 4:
        return apply(casting_loop(real.dtype, dtype), [real])
    # What does not fit becomes whatever the processor makes of it.
    with np.errstate(all="ignore"):
        above, below, lost = (constant(k, dtype) for k in np.array([np.inf, -np.inf, np.nan], real.dtype).astype(dtype))
    limit = constant(2.0 ** (8 * dtype.itemsize - 1), real.dtype)
    outside = lost
    if not above.value == below.value == lost.value:
        outside = s.select(s.compare("!=", real, real), lost, s.select(_is_signed(real), below, above))
    return s.select(s.compare("<", _magnitude(real), limit), converted(real, dtype), outside)
