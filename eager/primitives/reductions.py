"""Reductions other than ``sum``. Their parameters are ``(axes mask, keepdims, dtype)``."""

import math
from typing import Any

import numpy as np

from eager._core.functions import join
from eager._core.value import Value
from eager._core.views import narrow, permute, reshape
from eager._kernels.pointwise import astype
from eager._kernels.reduce import ArgReduction, Reduction, spread, total
from eager.primitives.elementwise import equal, isnan, logical_or
from eager.primitives.helpers import scale

Params = tuple[int, bool, np.dtype[Any]]


def _bound(dtype: np.dtype[Any], *, upper: bool) -> complex:
    if dtype.kind == "b":
        return upper
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if upper else np.iinfo(dtype).min
    infinity = math.inf if upper else -math.inf
    return complex(infinity, infinity) if dtype.kind == "c" else infinity


class Extreme(Reduction):
    """``max`` and ``min``: the elements that tie for the result share its gradient equally."""

    saves_result = True

    def _shares(self, x: Value, result: Value, axes: int) -> tuple[Value, Value]:
        winners = logical_or(equal(x, spread(result, x, axes)), isnan(x))
        count = total(winners, params=(axes, True, np.promote_types(x.dtype, np.float32)))
        return winners, count

    def jvp(self, operands: list[Value], result: Value, tangents: list[Any], params: Params) -> Value:
        winners, count = self._shares(operands[0], result, params[0])
        return total(scale(tangents[0], winners), params=params) / reshape(count, result.shape, None)

    def vjp(
        self, operands: list[Value], result: Value, cotangent: Value, wanted: list[bool], params: Params
    ) -> list[Value]:
        winners, count = self._shares(operands[0], result, params[0])
        return [scale(reshape(cotangent, count.shape, None) / count, winners)]


class Product(Reduction):
    def decompose(self, operands: list[Value], params: Params) -> Value:
        # A tree of multiplications is exact at zeros to every order, which result / x is not.
        (x,) = operands
        axes, _, dtype = params
        result = self.result_spec(operands, params)
        if x.size == 0:
            return total(x, params=params) + 1
        order = sorted(range(x.ndim), key=lambda axis: axes >> (x.ndim - 1 - axis) & 1)
        rows = reshape(permute(astype(x, params=dtype), order), (result.size, -1), None)
        while (length := rows.shape[1]) > 1:
            half = length // 2
            pairs = narrow(rows, 1, 0, half) * narrow(rows, 1, half, 2 * half)
            rows = join([pairs, narrow(rows, 1, 2 * half, length)], 1, False) if length % 2 else pairs
        return reshape(rows, result.shape, None)


largest = Extreme("max", np.maximum, lambda dtype: _bound(dtype, upper=False))
smallest = Extreme("min", np.minimum, lambda dtype: _bound(dtype, upper=True))
product = Product("prod", np.multiply, lambda dtype: 1)
any_true = Reduction("any", np.logical_or, lambda dtype: False, differentiable=False)
all_true = Reduction("all", np.logical_and, lambda dtype: True, differentiable=False)
first_largest = ArgReduction("argmax", True)
first_smallest = ArgReduction("argmin", False)
