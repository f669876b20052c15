"""The sum of squared magnitudes, under a norm's root."""

from typing import Any

from eager._core.value import Value
from eager._core.views import reshape
from eager._kernels.reduce import total
from eager._kernels.squares import SumOfSquares
from eager.primitives.helpers import scale
from eager.primitives.values import conjugate, real_part


class SquaredLength(SumOfSquares):
    def axes(self, operands: list[Value], count: int) -> tuple[tuple[str, ...], str]:
        return ("".join(chr(ord("a") + k) for k in range(count)),), ""

    def jvp(self, operands: list[Value], result: Any, tangents: list[Any], count: int) -> Value:
        change = real_part(scale(conjugate(operands[0]), tangents[0]))
        return 2 * total(change, params=((1 << count) - 1, False, change.dtype))

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: Any, count: int) -> list[Value]:
        weight = cotangent + cotangent
        return [scale(operands[0], reshape(weight, weight.shape + (1,) * count, None) if weight.ndim else weight)]


squared_length = SquaredLength("sum_of_squares")
