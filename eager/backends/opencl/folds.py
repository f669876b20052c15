"""Reductions on a device: the kernel of ``fold.cl``, run again on its own totals until one is left for each result."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from eager._core.memory import fresh
from eager._core.routine import Routine
from eager._core.value import Value, spec
from eager._kernels.reduce import Reduction
from eager.backends.opencl import library
from eager.backends.opencl._queue import layout_key
from eager.backends.opencl.driver import Driver
from eager.backends.opencl.geometry import Axis, Call, Geometry, Layout, c_order, layout_of, merged, size_of
from eager.backends.opencl.library import DType
from eager.backends.opencl.printer import Listing, Printer, array_names
from eager.backends.opencl.sweeps import array_axes, remember, uploader

_BOOL, _POSITION = np.dtype(bool), np.dtype(np.int64)
_WARP = 32  # neighbouring items whose reads a GPU joins


class Fold(NamedTuple):
    """``combine`` names a row of the elementwise table. If it compares, the result is the position of the extreme."""

    combine: str
    identity: np.generic  # in the dtype of the running total

    @property
    def searches(self) -> bool:
        return self.combine in ("greater", "less")


def fold(
    driver: Driver,
    reduction: Reduction,
    routine: Routine,
    operands: list[Value],
    space: Value,
    lead: int,
    axes: int,
    result: Value,
) -> None:
    key = (layout_key(operands, space), axes)
    call = routine.prepared.get(key)
    if call is None:
        listing = Listing(*routine.listing())
        upload = uploader(driver, listing, operands)
        if upload is not None:
            fold(driver, reduction, routine, upload(*operands), space, lead, axes, result)
            return
        total = library.widened(result.dtype)
        how = Fold(reduction.ufunc.__name__, total.type(reduction.identity(total)))
        layouts = list(map(layout_of, operands))
        call = remember(routine, key, folding(driver, how, listing, layouts, space.shape, lead, axes, result.dtype))
    call(*operands, result)


def search(driver: Driver, source: Value, axes: int, largest: bool, result: Value) -> None:
    _searching(driver, layout_of(source), axes, largest)(source, result)


@lru_cache(256)
def _searching(driver: Driver, layout: Layout, axes: int, largest: bool) -> Call:
    how = Fold("greater" if largest else "less", library.widened(layout.dtype).type(0))
    return folding(driver, how, Listing(1, (), 0), [layout], layout.shape, 0, axes, _POSITION)


def _power_of_two(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def _division(driver: Driver, group: int, rows: int, length: int, across: bool) -> tuple[int, int]:
    """The items in a team, and the elements that a team folds."""
    if driver.on_cpu:
        return 1, 128
    most = max(group // min(_power_of_two(rows), _WARP), 1) if across else group
    team = min(most, _power_of_two(length // 8))
    # Short turns keep a large device busy, unless they would cost a small reduction a second launch.
    busy = rows * length // (2048 * driver.hardware.max_compute_units)
    return team, team * (64 if length <= 64 * team else min(max(busy, 8), 64))


def folding(
    driver: Driver,
    how: Fold,
    listing: Listing,
    layouts: list[Layout],
    shape: tuple[int, ...],
    lead: int,
    axes: int,
    dtype: DType,
) -> Call:
    """A call on the operands and then the result, which is in C order. A second input of a search holds positions."""
    reduced = [bool(axes >> k & 1) for k in reversed(range(len(shape)))]
    kept_shape = tuple(1 if gone else length for length, gone in zip(shape, reduced, strict=True))
    result = Layout(dtype, kept_shape, c_order(kept_shape))
    every, lead = array_axes([*layouts, result], shape, lead)
    kept = merged([axis for axis, gone in zip(every, reduced, strict=True) if not gone], lead)
    folded = merged([axis for axis, gone in zip(every, reduced, strict=True) if gone], None if how.searches else lead)
    rows, length = size_of(kept), size_of(folded)
    across = bool(kept) and (not folded or 0 < abs(kept[-1].steps[lead]) < abs(folded[-1].steps[lead]))

    def first_step(group: int) -> tuple[Call, int, list[DType]]:
        team, span = _division(driver, group, rows, length, across)
        chunks = max(-(-length // span), 1)
        outputs = [dtype] if chunks == 1 else [how.identity.dtype, _POSITION][: 1 + how.searches]
        geometry = Geometry(driver, [*array_names(layouts), "out"], kept + folded)
        geometry.counts(rows=rows, length=length, chunks=chunks, span=span, team=team, across=across)
        printer = Printer(listing, layouts, geometry)
        parts = _parts(how, listing, printer, geometry, len(layouts), outputs, kept, folded)
        call = geometry.finish("fold", printer.library, parts, rows * chunks * team, group=group, SEARCHES=how.searches)
        return call, chunks, outputs

    call, chunks, outputs = driver.fitted(first_step)
    if chunks == 1:
        return call
    totals = [Layout(each, (chunks, rows), (rows, 1)) for each in outputs]
    rest = folding(driver, how, Listing(len(totals), (), 0), totals, (chunks, rows), 0, 0b10, dtype)
    return partial(_in_two_steps, call, rest, [spec(each.shape, each.dtype, driver.number) for each in totals])


def _parts(
    how: Fold,
    listing: Listing,
    printer: Printer,
    geometry: Geometry,
    first_output: int,
    outputs: list[DType],
    kept: Sequence[Axis],
    folded: Sequence[Axis],
) -> dict[str, str]:
    assert listing.folded is not None
    total = how.identity.dtype
    element = [printer.register(listing.folded, total)]
    found = [library.converted("total.value", total, library.widened(outputs[0]))]
    if how.searches:
        element.append("i" if listing.inputs == 1 else printer.register(1, _POSITION))
        found = ["total.value", "total.position"][-len(outputs) :]
    finish = []
    for k, (dtype, value) in enumerate(zip(outputs, found, strict=True)):
        geometry.array(f"out{k}", first_output + k, dtype)
        finish.append(library.store(dtype, value, f"out{k}", "chunk * rows + row_out") + ";")
    geometry.element("identity", how.identity, total)
    return printer.parts() | {
        "total": library.c_type(total),
        "combine": printer.library.row(how.combine, total, total, _BOOL if how.searches else total),
        "isnan": printer.library.row("isnan", total, _BOOL) if how.searches else "",
        "locate_row": geometry.locate("row", kept, [2, 4], "row_"),
        "locate": geometry.locate("i", folded, [1, 2, 4], base="row_"),
        "element": ", ".join(element),
        "finish": "\n".join(finish),
    }


def _in_two_steps(first: Call, rest: Call, specs: list[Value], *values: Any) -> None:
    totals = [fresh(each.shape, each.dtype, each.device) for each in specs]
    first(*values[:-1], *totals)
    rest(*totals, values[-1])
