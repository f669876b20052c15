"""Running an elementwise routine on a device."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from eager._core.callback import on_arrays
from eager._core.dtypes import category_of
from eager._core.memory import packed, resident
from eager._core.routine import Routine
from eager._core.value import Value
from eager.backends.opencl._queue import layout_key
from eager.backends.opencl.driver import Driver
from eager.backends.opencl.geometry import Axis, Call, Geometry, Layout, axes_of, layout_of, merged, size_of
from eager.backends.opencl.printer import Listing, Printer, array_names
from eager.primitives.reductions import smallest

_MOST_LAYOUTS = 256  # a routine remembers
_CPU_RUN = 2048
_TILE = 32


def sweep(driver: Driver, routine: Routine, operands: list[Value], space: Value, lead: int) -> None:
    key = layout_key(operands, space)
    call = routine.prepared.get(key)
    if call is None:
        call = remember(routine, key, _prepare(driver, routine, operands, space, lead))
    call(*operands)


def remember(routine: Routine, key: Any, call: Call) -> Call:
    if len(routine.prepared) >= _MOST_LAYOUTS:
        routine.prepared.clear()
    routine.prepared[key] = call
    return call


def uploader(driver: Driver, listing: Listing, operands: list[Value]) -> Callable[..., list[Value]] | None:
    """The function that moves to the device each input on the CPU that is more than one element; None for no need."""
    wanted = {}
    for i, value in enumerate(operands):
        if not value.device and (value.size == 0 or any(layout_of(value).steps_over(value.ndim))):
            # If it is only narrowed, that comes first: there is less to move, and the device may lack its dtype.
            first, *others = listing.casts_of(i) or {None}
            narrows = first is not None and not others and first.itemsize <= value.dtype.itemsize
            wanted[i] = first if narrows and first != value.dtype else None

    def upload(*values: Value) -> list[Value]:
        moved = list(values)
        for i, dtype in wanted.items():
            moved[i] = resident(values[i] if dtype is None else packed(values[i], dtype), driver.number)
        return moved

    return upload if wanted else None


def _prepare(driver: Driver, routine: Routine, operands: list[Value], space: Value, lead: int) -> Call:
    listing = Listing(*routine.listing())
    upload = uploader(driver, listing, operands)
    if upload is not None:
        return partial(_after_upload, driver, routine, upload, lead)
    call = elementwise(driver, listing, list(map(layout_of, operands)), space.shape, lead)
    if any(loop and loop[0] == "pow" and category_of(dtypes[1]) == "i" for loop, dtypes, _ in listing.steps):
        return partial(_integer_power, call)
    return call


def _after_upload(driver: Driver, routine: Routine, upload: Any, lead: int, *values: Value) -> None:
    sweep(driver, routine, upload(*values), values[-1], lead)


def _refuse_negative(exponents: NDArray[Any]) -> None:
    if (exponents < 0).any():
        raise ValueError("Integers to negative integer powers are not allowed.")


def _integer_power(call: Call, base: Value, exponent: Value, result: Value) -> None:
    # It can fail, so it is never fused with anything.
    everything = ((1 << exponent.ndim) - 1, False, exponent.dtype)
    on_arrays(_refuse_negative, resident(smallest.compute(exponent, params=everything), 0))
    call(base, exponent, result)


def array_axes(layouts: list[Layout], shape: tuple[int, ...], lead: int) -> tuple[list[Axis], int]:
    """The axes of the operands that are arrays, and which of those ``lead`` is."""
    steps = [layout.steps_over(len(shape)) for layout in layouts if layout.on_device]
    return axes_of(shape, steps), min(sum(layout.on_device for layout in layouts[:lead]), len(steps) - 1)


def _tiled(axes: list[Axis]) -> list[Axis]:
    """If an operand is contiguous along an outer axis only, the same elements in square tiles, which stay in cache."""
    *outer, last = axes
    for i, axis in enumerate(outer):
        side = math.gcd(axis.length, last.length, _TILE)
        if side >= 8 and any(abs(a) == 1 and abs(b) > side for a, b in zip(axis.steps, last.steps, strict=True)):
            tiles = [Axis(each.length // side, tuple(step * side for step in each.steps)) for each in (axis, last)]
            return [*outer[:i], *outer[i + 1 :], *tiles, Axis(side, axis.steps), Axis(side, last.steps)]
    return axes


def elementwise(driver: Driver, listing: Listing, layouts: list[Layout], shape: tuple[int, ...], lead: int) -> Call:
    names = array_names(layouts)
    axes = _tiled(merged(*array_axes(layouts, shape, lead)) or [Axis(1, (1,) * len(names))])
    geometry = Geometry(driver, names, axes)
    printer = Printer(listing, layouts, geometry)
    parts = printer.parts() | {"locate_row": ""}
    # A CPU driver loops over the last axis; a GPU counts over all of them at once.
    rows, counted = (axes[:-1], axes[-1:]) if driver.on_cpu else ([], axes)
    if len(axes) == 1 and set(axes[0].steps) == {1}:
        parts["locate"] = "\n".join(f"const Offset at_{name} = i;" for name in names)
    elif driver.on_cpu:
        parts["locate_row"] = geometry.locate("row", rows, [3], "row_")
        parts["locate"] = geometry.locate("i", counted, [1], base="row_")
    else:
        parts["locate"] = geometry.locate("i", counted, [2, 4])
    geometry.counts(count=size_of(counted))
    if driver.on_cpu:
        geometry.counts(rows=size_of(rows))
    run = _CPU_RUN if driver.on_cpu else 4 if len(listing.steps) <= 32 and len(names) <= 8 else 1
    return geometry.finish("sweep", printer.library, parts, size_of(rows) * -(-size_of(counted) // run), RUN=run)
