"""Random draws on a device, from the same stream as on the CPU."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.callback import on_arrays
from eager._core.dtypes import float_info, is_float
from eager._core.memory import fresh, resident, restrided, write_into
from eager._core.value import Value
from eager._kernels.random import bad_weights
from eager._kernels.reduce import total
from eager.backends.opencl.driver import Driver, arrays, longs, source
from eager.backends.opencl.geometry import c_order
from eager.backends.opencl.library import DType, element_macros
from eager.backends.opencl.ordering import scan, sort
from eager.primitives.elementwise import greater
from eager.primitives.reductions import smallest

_BITS, _LONG, _WEIGHT = np.dtype(np.uint64), np.dtype(np.int64), np.dtype(np.float64)


def _run(driver: Driver, dtype: DType, name: str, values: list[Value], count: int, *sizes: int) -> None:
    digits = float_info(dtype).nmant + 1 if is_float(dtype) else 0
    arguments = arrays(*[value.dtype for value in values]) + longs(count, *sizes)
    driver.launch(element_macros(dtype) + source("random"), name, count, arguments, DIGITS=digits)(*values)


def draw(driver: Driver, mode: str, keys: Value, other: Value, tolerance: float, out: Value) -> None:
    """All are in C order and have the same leading axes. ``other`` holds a number for each key, or the weights."""
    rows = keys.size // 2
    length = out.size // max(rows, 1)
    if mode.startswith("weighted") and rows:
        _choose(driver, mode == "weighted_once", keys, other, tolerance, out)
    elif out.size == 0:
        return
    elif mode == "fill":
        _run(driver, out.dtype, "fill", [keys, out], rows * -(-length * out.dtype.itemsize // 16), length)
    elif mode == "fill_from":
        _run(driver, out.dtype, "fill_from", [keys, other, out], out.size, length)
    elif mode == "fold":
        _run(driver, out.dtype, "fold_in", [keys, other, out], rows)
    else:
        places = fresh(out.shape, _LONG, driver.number)
        _run(driver, out.dtype, "draw_places", [keys, places], out.size, length)
        _run(driver, out.dtype, "trace_back", [places, *sort(driver, places, length), out], out.size, length)


def _check(tolerance: float, needed: int, sums: NDArray[Any], least: NDArray[Any], possible: NDArray[Any]) -> None:
    valid = (abs(sums - 1) <= tolerance).all() and (least >= 0).all()
    if not valid or (possible < needed).any():
        bad_weights(bool(valid))


def _choose(driver: Driver, once: bool, keys: Value, weights: Value, tolerance: float, out: Value) -> None:
    rows, choices = keys.size // 2, weights.shape[-1]
    length = out.size // rows
    if choices == 0:
        bad_weights(False)
    summaries = [
        total.compute(weights, params=(1, False, _WEIGHT)),
        smallest.compute(weights, params=(1, False, _WEIGHT)),
        total.compute(greater.primitive.compute(weights, 0), params=(1, False, _LONG)),
    ]
    on_arrays(partial(_check, tolerance, length if once else 0), *[resident(each, 0) for each in summaries])
    if not once:
        sums = scan(driver, "add", weights, choices, 1)
        _run(driver, _WEIGHT, "choose", [keys, weights, sums, out], out.size, length, choices)
        return
    clocks = fresh(weights.shape, _WEIGHT, driver.number)
    _run(driver, _WEIGHT, "set_clocks", [keys, weights, clocks], clocks.size, choices)
    earliest = restrided(sort(driver, clocks, choices)[1], (rows, length), (choices, 1))
    write_into(restrided(out, (rows, length), c_order((rows, length))), earliest)
