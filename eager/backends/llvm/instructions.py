"""LLVM's spelling of each operation on scalars, and on vectors of them."""

import struct
from functools import cache

import numpy as np

from eager._core.dtypes import category_of, is_float
from eager.codegen import scalars as s
from eager.codegen.scalars import BOOL, DType, Scalar

# For floats, for signed integers and for unsigned ones.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "quotient": ("", "sdiv", "udiv"),
    "modulus": ("", "srem", "urem"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    **{name: ("", name, name) for name in ("and", "or", "xor")},
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
}
_CONTRACTED = ("fadd", "fsub", "fmul")


@cache
def type_of(dtype: DType, width: int = 1) -> str:
    own = (
        "i1"
        if dtype == BOOL
        else f"i{8 * dtype.itemsize}"
        if not is_float(dtype)
        else {4: "float", 8: "double"}[dtype.itemsize]
    )
    return own if width == 1 else f"<{width} x {own}>"


def literal(x: Scalar) -> str:
    if is_float(x.dtype):
        return "0x" + struct.pack(">d", x.value).hex()
    return str(x.value).lower()


def _conversion(source: DType, target: DType) -> str:
    grows, is_signed = target.itemsize > source.itemsize or source == BOOL, category_of(source) == "i"
    if is_float(target):
        return ("fpext" if grows else "fptrunc") if is_float(source) else "sitofp" if is_signed else "uitofp"
    if is_float(source):
        return "fptosi"
    return ("sext" if is_signed else "zext") if grows else "trunc" if target.itemsize < source.itemsize else "bitcast"


def instruction(x: Scalar, args: list[str], width: int, contracts: bool, declared: set[str]) -> str:
    """The right side of an assignment. An intrinsic that it calls is added to the ``declared``."""
    source, own, result = x.args[-1].dtype, type_of(x.args[-1].dtype, width), type_of(x.dtype, width)
    if x.op in _BINARY:
        name = _BINARY[x.op]["fiu".index(category_of(source).replace("b", "u"))]
        return f"{name}{' contract' * (contracts and name in _CONTRACTED)} {own} {args[0]}, {args[1]}"
    if x.op == "select":
        return f"select {type_of(BOOL, width)} {args[0]}, {own} {args[1]}, {own} {args[2]}"
    if x.op == "negative":
        return f"fneg {own} {args[0]}"
    if x.op in ("cast", "bits"):
        return f"{_conversion(source, x.dtype) if x.op == 'cast' else 'bitcast'} {own} {args[0]} to {result}"
    name = f"@llvm.{x.op}.{f'v{width}' * (width > 1)}f{8 * source.itemsize}"
    declared.add(f"declare {own} {name}({', '.join([own] * len(args))})")
    return f"call {own} {name}({', '.join(f'{own} {each}' for each in args)})"


def opaque_mask(flag: Scalar, whole: DType) -> Scalar:
    """All ones or all zeros, in such a way that LLVM does not see the flag in it."""
    real = np.dtype(f"f{whole.itemsize}")
    ones = Scalar("bits", real, s.negative(s.converted(flag, whole)))
    return Scalar("bits", whole, Scalar("arithmetic.fence", real, ones))


def blended(flag: Scalar, a: Scalar, b: Scalar) -> Scalar:
    """A selection of floats by bits. For a flag in memory LLVM would jump, and the data make that hard to foresee."""
    mask = opaque_mask(flag, np.dtype(f"i{a.dtype.itemsize}"))
    first, second = (Scalar("bits", mask.dtype, x) for x in (a, b))
    return Scalar(
        "bits", a.dtype, s.bitwise("or", s.bitwise("and", mask, first), s.bitwise("and", s.negation(mask), second))
    )
