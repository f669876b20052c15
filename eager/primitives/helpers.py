"""Elementwise primitives that rules and the public functions are built from."""

from typing import Any

from eager._core.dispatch import Primitive
from eager._core.functions import Function
from eager._core.memory import retain
from eager._core.value import Value, spec_like
from eager._kernels import arithmetic
from eager.primitives.families import own_pointwise, shared_pointwise

# a * b, but 0 wherever either is 0, even against inf or NaN. Every slope is applied through it.
scale = own_pointwise(
    "scale", arithmetic.SCALE_LOOPS, lambda y, a, b: b, lambda y, a, b: a, c="a == 0 || b == 0 ? 0 : a * b"
)

# a / b for a length b, but 0 wherever a is 0 or b is infinite.
quotient: Function = own_pointwise(
    "quotient",
    arithmetic.QUOTIENT_LOOPS,
    lambda y, a, b: 1 / b,
    lambda y, a, b: -quotient(y, b),
    c="a == 0 || b == INFINITY ? 0 : a / b",
)

# 1 / (1 + exp(-x)). Its slope does not subtract from 1, and so keeps its digits in both tails.
expit: Function = shared_pointwise("expit", lambda y, x: y * expit(-x))

# The part of maximum(a, b) that is due to a: 1, 0, or a half for a tie.
share = own_pointwise("share", arithmetic.SHARE_LOOPS, None, None, c="a > b || a != a ? 1 : a == b ? 0.5f : 0")

select = own_pointwise(
    "where", arithmetic.WHERE_LOOPS, None, lambda y, c, a, b: c, lambda y, c, a, b: 1 - c, c="c ? a : b", skip=1
)
imaginary_part = own_pointwise("imag", arithmetic.IMAG_LOOPS, -1j, c="x.y")
from_parts = own_pointwise("complex", arithmetic.COMPLEX_LOOPS, 1, 1j, c="(PAIR)(a, b)")

# 1j * x. A product would lose the sign of a zero, which tells the two sides of a branch cut apart.
turned = own_pointwise("turned", arithmetic.TURNED_LOOPS, 1j)


class Identity(Primitive):
    def infer(self, operands: list[Value], params: Any) -> Value:
        return spec_like(operands[0])

    def axes(self, operands: list[Value], params: Any) -> tuple[tuple[str, ...], str]:
        return ("",), ""

    def kernel(self, operands: list[Value], params: Any) -> Value:
        return retain(operands[0])


class _Anew(Identity):
    """Its operand as another node, so that a plan does not take work on it for a repeat, and keep the first result."""

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], params: Any) -> list[Value]:
        return [cotangent]


stop = Identity("stop_gradient", differentiable=False)
anew = _Anew("anew", linear=1)
