"""Reductions other than ``sum``. Their parameters are ``(axes mask, keepdims, dtype)``."""

import math
from typing import Any

import numpy as np

from eager._core.dtypes import is_bool, is_complex, is_integer
from eager._core.functions import join
from eager._core.value import Value
from eager._core.views import broadcast, flip, narrow, permute, reshape
from eager._kernels.pointwise import astype
from eager._kernels.reduce import ArgReduction, Reduction, spread, total
from eager._kernels.scan import LineGradient
from eager.primitives.elementwise import conj, equal, isnan, logical_or
from eager.primitives.helpers import scale
from eager.primitives.ordering import along_lines, products_before
from eager.primitives.values import as_type

Params = tuple[int, bool, np.dtype[Any]]


def _bound(dtype: np.dtype[Any], *, upper: bool) -> complex:
    if is_bool(dtype):
        return upper
    if is_integer(dtype):
        return np.iinfo(dtype).max if upper else np.iinfo(dtype).min
    infinity = math.inf if upper else -math.inf
    return complex(infinity, infinity) if is_complex(dtype) else infinity


def _winners(x: Value, extreme: Value, axes: int) -> tuple[Value, Value]:
    winners = logical_or(equal(x, extreme), isnan(x))
    return winners, total(winners, params=(axes, True, np.promote_types(x.dtype, np.float32)))


def _unspread(x: Value, axes: int) -> Value:
    for k in range(axes.bit_length()):
        x = narrow(x, -1 - k, 0, 1) if axes >> k & 1 and x.shape[-1 - k] else x
    return x


class Extreme(Reduction):
    """``max`` and ``min``: the elements that tie for the result share its gradient equally."""

    saves_result = True

    def jvp(self, operands: list[Value], result: Value, tangents: list[Any], params: Params) -> Value:
        winners, count = _winners(operands[0], spread(result, operands[0], params[0]), params[0])
        return total(scale(tangents[0], winners), params=params) / reshape(count, result.shape, None)

    def vjp(
        self, operands: list[Value], result: Value, cotangent: Value, wanted: list[bool], params: Params
    ) -> list[Value]:
        x, axes = operands[0], params[0]
        return [along_lines(extreme_grad, axes, x, spread(cotangent, x, axes), spread(result, x, axes))]


class ExtremeGradient(LineGradient):
    def decompose(self, operands: list[Value], axes: int) -> Value:
        x, cotangent, extreme = operands
        winners, count = _winners(x, extreme, axes)
        return scale(_unspread(cotangent, axes) / count, winners)


def _reduced_last(ndim: int, axes: int) -> list[int]:
    return sorted(range(ndim), key=lambda axis: axes >> (ndim - 1 - axis) & 1)


class Product(Reduction):
    """Its derivatives only multiply, so they are exact at zeros to every order, which result / x is not."""

    def vjp(
        self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], params: Params
    ) -> list[Value]:
        axes, _, dtype = params
        x = as_type(operands[0], dtype)
        return [along_lines(product_grad, axes, x, spread(cotangent, x, axes))]

    def decompose(self, operands: list[Value], params: Params) -> Value:
        (x,) = operands
        axes, _, dtype = params
        result = self.result_spec(operands, params)
        if x.size == 0:
            return total(x, params=params) + 1
        rows = reshape(permute(astype(x, params=dtype), _reduced_last(x.ndim, axes)), (result.size, -1), None)
        while (length := rows.shape[1]) > 1:
            half = length // 2
            pairs = narrow(rows, 1, 0, half) * narrow(rows, 1, half, 2 * half)
            rows = join([pairs, narrow(rows, 1, 2 * half, length)], 1, False) if length % 2 else pairs
        return reshape(rows, result.shape, None)


class ProductGradient(LineGradient):
    def decompose(self, operands: list[Value], axes: int) -> Value:
        x, cotangent = operands
        if x.size == 0:
            return broadcast(cotangent, np.broadcast_shapes(x.shape, cotangent.shape))
        order = _reduced_last(x.ndim, axes)
        moved = permute(conj(x), order)
        rows = reshape(moved, (*moved.shape[: x.ndim - axes.bit_count()], -1), None)
        others = scale(products_before(rows, -1), flip(products_before(flip(rows, -1), -1), -1))
        return scale(cotangent, permute(reshape(others, moved.shape, None), np.argsort(order).tolist()))


extreme_grad = ExtremeGradient("extreme")
product_grad = ProductGradient("prod")
largest = Extreme("max", np.maximum, lambda dtype: _bound(dtype, upper=False))
smallest = Extreme("min", np.minimum, lambda dtype: _bound(dtype, upper=True))
product = Product("prod", np.multiply, lambda dtype: 1)
any_true = Reduction("any", np.logical_or, lambda dtype: False, differentiable=False)
all_true = Reduction("all", np.logical_and, lambda dtype: True, differentiable=False)
first_largest = ArgReduction("argmax", True)
first_smallest = ArgReduction("argmin", False)
