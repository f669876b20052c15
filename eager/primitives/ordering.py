"""Running totals and sorting along one axis, which is their parameter and is counted from the right."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.callback import on_arrays
from eager._core.convert import hold, operand
from eager._core.device import backend
from eager._core.dispatch import Primitive
from eager._core.functions import join
from eager._core.memory import fresh, packed, restrided
from eager._core.value import Value, spec
from eager._core.views import narrow


def whole_axis_labels(axis: int, count: int = 1) -> tuple[tuple[str, ...], str]:
    """The labels of an operation that needs all of one axis and treats the others alike."""
    labels = "*" + "".join(chr(ord("a") + k) for k in range(-1 - axis))
    return (labels,) * count, labels


class AlongAxis(Primitive):
    def infer(self, operands: list[Value], axis: int) -> Value:
        return spec(operands[0].shape, operands[0].dtype)

    def axes(self, operands: list[Value], axis: int) -> tuple[tuple[str, ...], str]:
        return whole_axis_labels(axis)


class Scan(AlongAxis):
    """float16 is accumulated in float32."""

    ufunc: np.ufunc

    def kernel(self, operands: list[Value], axis: int) -> Value:
        (x,) = operands
        wide = np.dtype(np.float32) if x.dtype == np.float16 else x.dtype
        if x.device:
            inner = math.prod(x.shape[x.ndim + axis + 1 :])
            return packed(backend(x.device).scan(self.ufunc.__name__, packed(x, wide), x.shape[axis], inner), x.dtype)
        totals = fresh(x.shape, wide, 0)
        on_arrays(lambda x, out: self.ufunc.accumulate(x, axis, wide, out), x, totals)
        return packed(totals, x.dtype)


class RunningSum(Scan):
    ufunc = np.add

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], axis: int) -> list[Value]:
        backwards = (..., slice(None, None, -1), *[slice(None)] * (-1 - axis))
        return [operand(hold(self(operand(hold(cotangent)[backwards]), params=axis))[backwards])]


class RunningProduct(Scan):
    ufunc = np.multiply

    def decompose(self, operands: list[Value], axis: int) -> Value:
        # Doubling the reach at each step takes only multiplications, so it is exact at zeros to every order.
        (x,) = operands
        length, reach = x.shape[axis], 1
        while reach < length:
            later = narrow(x, axis, reach, length) * narrow(x, axis, 0, length - reach)
            x, reach = join([narrow(x, axis, 0, reach), later], axis, False), 2 * reach
        return x


def _last_swapped(x: Value, axis: int) -> Value:
    shape, steps = list(x.shape), list(x.steps)
    for each in (shape, steps):
        each[axis], each[-1] = each[-1], each[axis]
    return restrided(x, shape, steps)


def _sorted_on_device(x: Value, axis: int, which: int) -> Value:
    rows = packed(_last_swapped(x, axis), x.dtype)
    return _last_swapped(backend(x.device).sort(rows, x.shape[axis])[which], axis)


class Argsort(AlongAxis):
    """Stable, with NaN last."""

    def infer(self, operands: list[Value], axis: int) -> Value:
        return spec(operands[0].shape, np.int64)

    def kernel(self, operands: list[Value], axis: int) -> Value:
        (x,) = operands
        if x.device:
            return _sorted_on_device(x, axis, 1)
        order = fresh(x.shape, np.int64, 0)
        on_arrays(lambda x, out: np.copyto(out, x.argsort(axis, "stable")), x, order)
        return order


def _sort_rows(x: NDArray[Any], out: NDArray[Any]) -> None:
    # NumPy's unstable sort is many times faster, and among real numbers only the two zeros can tell.
    out[...] = x
    out.sort(stable=x.dtype.kind == "c")
    if x.dtype.kind == "f" and (zeros := out == 0).any():
        out[zeros] = x[x == 0]


class Sort(AlongAxis):
    def kernel(self, operands: list[Value], axis: int) -> Value:
        (x,) = operands
        if x.device:
            return _sorted_on_device(x, axis, 0)
        result = fresh(x.shape, x.dtype, 0)
        on_arrays(_sort_rows, _last_swapped(x, axis), _last_swapped(result, axis))
        return result

    def decompose(self, operands: list[Value], axis: int) -> Value:
        key: list[Any] = list(np.indices(operands[0].shape, sparse=True))
        key[axis] = hold(argsort(operands[0], params=axis))
        return operand(hold(operands[0])[tuple(key)])


running_sum = RunningSum("cumulative_sum", linear=1)
running_product = RunningProduct("cumulative_prod")
argsort = Argsort("argsort", differentiable=False)
sort = Sort("sort")
