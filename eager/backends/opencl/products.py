"""Matrix products on a device."""

import math
from functools import lru_cache, partial

import numpy as np

from eager._core.dtypes import category_of, is_bool, is_complex
from eager._core.memory import fresh, packed, resident, restrided
from eager._core.value import Value, operators
from eager.backends.opencl.driver import Argument, Driver, arrays, longs, source
from eager.backends.opencl.folds import Fold, folding
from eager.backends.opencl.geometry import Axis, Call, Layout, axes_of, layout_of, merged, size_of
from eager.backends.opencl.library import DType, c_type, element_macros
from eager.backends.opencl.printer import Listing

_PANEL_ROWS = 8


def matmul(driver: Driver, left: Value, right: Value, out: Value) -> None:
    """Stacks of matrices of one dtype, which is not float16. ``out`` is in C order and not empty."""
    left, right = resident(left, driver.number), resident(right, driver.number)
    _product(driver, layout_of(left), layout_of(right), out.shape)(left, right, out)


@lru_cache(512)
def _product(driver: Driver, left: Layout, right: Layout, shape: tuple[int, ...]) -> Call:
    *stack, m, n = shape
    k, ndim = left.shape[-1], len(shape)
    # A lone matrix may still have stack axes of length 1 that the result has merged away.
    lefts, rights = left.steps_over(ndim)[-ndim:], right.steps_over(ndim)[-ndim:]
    # Tiles would be mostly empty, or too few to keep the device busy.
    if min(m, n) == 1 or (not driver.on_cpu and (k < 4 or (k >= 1024 and math.prod(shape) <= 4096))):
        layouts = [
            Layout(left.dtype, (*shape, k), (*lefts[:-1], 0, lefts[-1])),
            Layout(left.dtype, (*shape, k), (*rights[:-2], 0, rights[-1], rights[-2])),
        ]
        step = (("multiply", operators["multiply"].primitive.expression), (left.dtype,) * 3, (0, 1, 2))
        how = Fold("add", left.dtype.type(0))
        return folding(driver, how, Listing(2, (step,), 2), layouts, (*shape, k), int(n > m), 1, left.dtype)
    axes = merged(axes_of(stack, [lefts, rights]))
    if len(axes) > 2:
        return partial(_on_whole_stacks, driver)
    axes = [*[Axis(1, (0, 0))] * (2 - len(axes)), *axes]
    strides = [longs(*(axis.steps[i] for axis in axes), *own[-2:]) for i, own in enumerate([lefts, rights])]
    if driver.on_cpu and category_of(left.dtype) in "iuf":
        return _by_panels(driver, left.dtype, m, n, k, axes, strides)
    return driver.fitted(partial(_by_tiles, driver, left.dtype, m, n, k, axes, strides))


def _on_whole_stacks(driver: Driver, left: Value, right: Value, out: Value) -> None:
    whole = [
        packed(restrided(each, out.shape[:-2] + each.shape[-2:], layout_of(each).steps_over(out.ndim)), each.dtype)
        for each in (left, right)
    ]
    matmul(driver, whole[0], whole[1], out)


def _by_tiles(
    driver: Driver, dtype: DType, m: int, n: int, k: int, axes: list[Axis], strides: list[list[Argument]], most: int
) -> Call:
    side = 1 << (most.bit_length() - 1) // 2
    step = max(side * 4 // max(dtype.itemsize, 4), side // 4, 1)

    def tiles(per: int) -> int:
        return size_of(axes) * -(-m // (side * per)) * -(-n // (side * per))

    large = dtype.itemsize <= 4 and min(m, n) >= 8 * side and tiles(8) >= driver.hardware.max_compute_units
    per, step = (8, max(step // 2, 1)) if large else (4, step)
    arguments = [*arrays(dtype, dtype, dtype), *longs(m, n, k, axes[1].length), *strides[0], *strides[1]]
    kinds = {"COMPLEX": is_complex(dtype), "BOOLEAN": is_bool(dtype)}
    text, group = element_macros(dtype) + source("matmul"), side * side
    return driver.launch(
        text, "multiply_tiles", tiles(per) * group, arguments, group, SIDE=side, PER=per, STEP=step, **kinds
    )


def _by_panels(
    driver: Driver, dtype: DType, m: int, n: int, k: int, axes: list[Axis], strides: list[list[Argument]]
) -> Call:
    stacked = any(axis.steps[1] for axis in axes)
    across, depth = -(-n // 16), axes[1].length
    panels, blocks = across * (size_of(axes) if stacked else 1), across * -(-m // _PANEL_ROWS) * size_of(axes)
    vector = f"#define VECTOR {c_type(dtype)}16\n"
    launch = partial(driver.launch, vector + element_macros(dtype) + source("matmul"), PANELS=1, ROWS=_PANEL_ROWS)
    make = launch("make_panels", panels, [*arrays(dtype, dtype), *longs(panels, n, k, depth), *strides[1]])
    sizes = longs(blocks, m, n, k, depth)
    multiply = launch("multiply_panels", blocks, [*arrays(dtype, dtype, dtype), *sizes, *strides[0], np.int32(stacked)])

    def call(left: Value, right: Value, out: Value) -> None:
        copied = fresh((panels, k, 16), dtype, driver.number)
        make(right, copied)
        multiply(left, copied, out)

    return call
