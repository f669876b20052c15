"""Integer-array indexing on a device. Offsets are in bytes, as on the CPU, which makes those of its own indices."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.callback import on_arrays
from eager._core.host import borrow
from eager._core.memory import fresh, packed, resident, restrided
from eager._core.value import Value
from eager._kernels.index import out_of_bounds
from eager.backends.opencl.driver import Driver, arrays, longs, source
from eager.backends.opencl.geometry import Call, Geometry, axes_of, layout_of, merged, size_of
from eager.backends.opencl.library import DType, Library, element_macros
from eager.backends.opencl.ordering import sort

_LONG = np.dtype(np.int64)
_WORDS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong", 16: "ulong2"}
_NO_FAULT = borrow(np.zeros(3, _LONG))

Steps = tuple[int, ...]


def _stretched(value: Value, shape: tuple[int, ...]) -> Value:
    return restrided(value, shape, layout_of(value).steps_over(len(shape)))


def _check(fault: NDArray[Any]) -> None:
    if fault[0]:
        out_of_bounds(fault[1], fault[2])


def locate(driver: Driver, indices: list[Value], axes: list[tuple[int, int]], offsets: Value) -> None:
    """Fill ``offsets`` from indices along axes of these lengths and byte strides. It waits, to raise IndexError."""
    fault = resident(_NO_FAULT, driver.number)
    for i, (index, (length, step)) in enumerate(zip(indices, axes, strict=True)):
        index = packed(_stretched(resident(index, driver.number), offsets.shape), _LONG)
        arguments = [*arrays(_LONG, _LONG, _LONG), *longs(offsets.size, length, step), np.int32(i == 0)]
        driver.launch(source("index"), "add_offsets", offsets.size, arguments)(index, offsets, fault)
    on_arrays(_check, resident(fault, 0))


def mark_last(driver: Driver, offsets: Value, runs: int, marks: Value) -> None:
    if marks.size:
        arguments = arrays(_LONG, _LONG, bool) + longs(marks.size, marks.size // runs)
        launch = driver.launch(source("index"), "mark_last", marks.size, arguments)
        launch(*sort(driver, offsets, marks.size // runs), marks)


def _sort_rows(offsets: NDArray[Any], ordered: NDArray[Any], order: NDArray[Any]) -> None:
    rows = offsets.reshape(order.shape)
    order[...] = rows.argsort(kind="stable")
    ordered[...] = np.take_along_axis(rows, order, -1)


def _sorted(driver: Driver, offsets: Value, length: int) -> tuple[Value, Value]:
    if offsets.device:
        return sort(driver, offsets, length)
    ordered, order = (fresh((offsets.size // length, length), _LONG, 0) for _ in range(2))
    on_arrays(_sort_rows, offsets, ordered, order)
    return resident(ordered, driver.number), resident(order, driver.number)


def _tangled(indexed: list[tuple[int, int]], rest: list[tuple[int, int]]) -> int:
    """How many of the ``rest`` axes must join the indexed ones, for unequal offsets never to reach one element.

    Each axis is a length and a step. It is not 0 for windows that overlap.
    """
    axes = [(abs(step), length, -1) for length, step in indexed if length > 1 and step]
    axes += [(abs(step), length, k) for k, (length, step) in enumerate(rest) if length > 1]
    axes.sort()
    reach, overlaps, needed = 0, False, 0
    for i, (step, length, k) in enumerate(axes):
        clashes = step <= reach
        overlaps |= clashes
        reach += (length - 1) * step
        # An address tells the position along an axis if it clears the faster ones, and the slower ones clear it.
        if clashes or 0 < math.gcd(*[each[0] for each in axes[i + 1 :]]) <= reach:
            needed = max(needed, k + 1)
    return needed if overlaps else 0


def _spread(driver: Driver, offsets: Value, length: int, step: int) -> Value:
    spread = fresh((*offsets.shape, length), _LONG, driver.number)
    arguments = arrays(_LONG, _LONG) + longs(spread.size, length, step)
    driver.launch(source("index"), "spread_offsets", spread.size, arguments)(resident(offsets, driver.number), spread)
    return spread


def move(
    driver: Driver, name: str, shape: Steps, lead: int, count: int, offsets: Value, base: Value, other: Value
) -> None:
    """``gather`` into ``other``, or ``scatter`` or ``scatter_add`` from it.

    The selection has ``lead`` leading axes, then the other axes of ``offsets``, then the last ones of ``base``.
    Before those, ``base`` has the ``count`` axes that are indexed.
    """
    if name != "gather":
        # One item makes all the writes to an element, and it finds them by their equal offsets.
        own_axes = list(zip(base.shape, base.steps, strict=True))[base.ndim - count - len(shape) + offsets.ndim :]
        indexed = own_axes[:count] if math.prod(shape[lead : offsets.ndim]) > 1 else []
        for length, step in own_axes[count : count + _tangled(indexed, own_axes[count:])]:
            offsets, count = _spread(driver, offsets, length, step * base.dtype.itemsize), count + 1
    first, ndim = offsets.ndim, len(shape)
    rest = (0,) * (ndim - first)
    places = layout_of(offsets).steps_over(first)
    own = layout_of(base).steps_over(lead + count + len(rest))
    if name == "gather":
        steps = (places + rest, own[:lead] + (0,) * (first - lead) + own[lead + count :])
        call = _mover(driver, name, base.dtype, shape, (*steps, layout_of(other).steps_over(ndim)), 0, 0)
        call(resident(offsets, driver.number), base, other)
        return
    other = resident(other, driver.number)
    if len(merged(axes_of(shape[lead:first], [layout_of(other).steps_over(ndim)[lead:]]))) > 1:
        other = packed(_stretched(other, shape), other.dtype)
    # From here on the index axes are one.
    theirs, length = layout_of(other).steps_over(ndim), math.prod(shape[lead:first])
    step = next((axis.steps[0] for axis in merged(axes_of(shape[lead:first], [theirs[lead:]]))), 0)
    sorted_steps = (*places[:lead], 1, *rest)
    every = (
        sorted_steps,
        (*own[:lead], 0, *own[lead + count :]),
        (*theirs[:lead], 0, *theirs[first:]),
        sorted_steps,
        (*[0] * lead, 1, *rest),
    )
    ordered, order = _sorted(driver, offsets, length)
    call = _mover(driver, name, base.dtype, (*shape[:lead], length, *shape[first:]), every, length, step)
    call(ordered, base, other, order)


@lru_cache(512)
def _mover(
    driver: Driver, name: str, dtype: DType, shape: Steps, steps: tuple[Steps, ...], length: int, step: int
) -> Call:
    gathers, adds = name == "gather", name == "scatter_add"
    axes = merged(axes_of(shape, steps), 2 if gathers else None)
    geometry, library = Geometry(driver, ["offsets", "base", "other", "order", "rank"][: len(steps)], axes), Library()
    geometry.array("offsets", 0, _LONG)
    for position, label in enumerate(["base", "other"], 1):
        geometry.array(label, position, dtype, "" if adds else _WORDS[dtype.itemsize])
    geometry.counts(count=size_of(axes))
    if not gathers:
        geometry.array("order", 3, _LONG)
        geometry.element("length", np.int64(length), _LONG)
        geometry.element("step", np.int64(step), _LONG)
    parts = {"locate": geometry.locate("i", axes, [2, 4]), "add": library.row("add", *[dtype] * 3) if adds else ""}
    macros = {"GATHERS": gathers, "ADDS": adds, "ITEM_BYTES": dtype.itemsize}
    return geometry.finish("move", library, parts, size_of(axes), element_macros(dtype) if adds else "", **macros)
