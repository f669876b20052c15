"""Running totals and sorting along one axis, which is their parameter and is counted from the right."""

import math
from typing import Any

import numpy as np

from eager._core.convert import hold, operand
from eager._core.device import backend
from eager._core.functions import join
from eager._core.indexing import add_at
from eager._core.memory import packed, restrided
from eager._core.sharded import layout_of
from eager._core.value import Value
from eager._core.views import broadcast, flip, narrow
from eager._kernels.assign import zeros_like
from eager._kernels.scan import LineGradient, Scan
from eager._kernels.sort import Sorting
from eager.primitives.elementwise import conj
from eager.primitives.helpers import scale
from eager.primitives.values import whole_axis_labels, widened


def along_lines(gradient: Any, axes: int, x: Value, *others: Value) -> Value:
    """A ``LineGradient``: by its kernel where that can run, and otherwise in other primitives."""
    if x.dtype.char not in "fd" or x.device or layout_of(x) is not None:
        return gradient.decompose([widened(each) for each in (x, *others)], axes)  # type: ignore[no-any-return]
    return gradient(x, *others, params=axes)  # type: ignore[no-any-return]


def products_before(x: Value, axis: int) -> Value:
    """For each element, the product of those that come before it along an axis that is not empty."""
    earlier = running_product(narrow(x, axis, 0, x.shape[axis] - 1), params=axis)
    return join([zeros_like(narrow(x, axis, 0, 1)) + 1, earlier], axis, False)


class _Running(Scan):
    def axes(self, operands: list[Value], axis: int) -> tuple[tuple[str, ...], str]:
        return whole_axis_labels(axis)

    def on_device(self, x: Value, axis: int) -> Value:
        inner = math.prod(x.shape[x.ndim + axis + 1 :])
        totals: Value = backend(x.device).scan(self.ufunc.__name__, packed(x, x.dtype), x.shape[axis], inner)
        return totals


class RunningSum(_Running):
    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], axis: int) -> list[Value]:
        return [flip(self(flip(cotangent, axis), params=axis), axis)]


class RunningProduct(_Running):
    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], axis: int) -> list[Value]:
        return [along_lines(running_product_grad, 1 << (-1 - axis), operands[0], cotangent)]

    def decompose(self, operands: list[Value], axis: int) -> Value:
        # Doubling the reach at each step takes only multiplications, so it is exact at zeros to every order.
        (x,) = operands
        length, reach = x.shape[axis], 1
        while reach < length:
            later = narrow(x, axis, reach, length) * narrow(x, axis, 0, length - reach)
            x, reach = join([narrow(x, axis, 0, reach), later], axis, False), 2 * reach
        return x


class RunningProductGradient(LineGradient):
    def decompose(self, operands: list[Value], axes: int) -> Value:
        # What flows back to element i is `flow[i] + x[i + 1] * (what flows back to i + 1)`, solved by doubling.
        shape, axis = np.broadcast_shapes(*[each.shape for each in operands]), -axes.bit_length()
        x, flow = broadcast(conj(operands[0]), shape), broadcast(operands[1], shape)
        length, reach = shape[axis], 1
        if length <= 1:
            return flow
        links = narrow(x, axis, 1, length)
        while reach < length:
            kept = length - reach
            earlier = narrow(flow, axis, 0, kept) + scale(links, narrow(flow, axis, reach, length))
            flow = join([earlier, narrow(flow, axis, kept, length)], axis, False)
            if kept > reach:
                links = scale(narrow(links, axis, 0, kept - reach), narrow(links, axis, reach, kept))
            reach *= 2
        return scale(products_before(x, axis), flow)


def _last_swapped(x: Value, axis: int) -> Value:
    shape, steps = list(x.shape), list(x.steps)
    for each in (shape, steps):
        each[axis], each[-1] = each[-1], each[axis]
    return restrided(x, shape, steps)


def along_key(shape: tuple[int, ...], axis: int, positions: Any) -> tuple[Any, ...]:
    """The index that takes ``positions`` along one axis, and stays where it is along the others."""
    key = [np.arange(length).reshape(length, *[1] * (len(shape) - 1 - i)) for i, length in enumerate(shape)]
    key[axis] = positions
    return tuple(key)


class _Ordering(Sorting):
    def axes(self, operands: list[Value], axis: int) -> tuple[tuple[str, ...], str]:
        return whole_axis_labels(axis)

    def on_device(self, x: Value, axis: int) -> Value:
        rows = packed(_last_swapped(x, axis), x.dtype)
        return _last_swapped(backend(x.device).sort(rows, x.shape[axis])[self.positions], axis)


class Sort(_Ordering):
    def _key(self, x: Value, axis: int) -> tuple[Any, ...]:
        return along_key(x.shape, axis, argsort(x, params=axis))

    def jvp(self, operands: list[Value], result: Value, tangents: list[Any], axis: int) -> Value:
        return operand(hold(tangents[0])[self._key(operands[0], axis)])

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], axis: int) -> list[Value]:
        total = hold(zeros_like(cotangent))
        add_at(total, self._key(operands[0], axis), cotangent)
        return [operand(total)]


running_sum = RunningSum("cumulative_sum", False)
running_product = RunningProduct("cumulative_prod", True)
running_product_grad = RunningProductGradient("cumulative_prod")
argsort = _Ordering("argsort", True)
sort = Sort("sort", False)
