"""Additions to overlapping boxes of one array, in one pass. The derivative of a stencil is a run of them."""

from collections.abc import Sequence

from eager._core.memory import restrided
from eager._core.value import Value
from eager.backends.opencl.driver import Driver
from eager.backends.opencl.geometry import Geometry, axes_of, layout_of, size_of
from eager.backends.opencl.library import Library, element_macros

Box = tuple[tuple[int, int], ...]  # where it starts and stops on each axis

_MOST_BOXES = 9  # in a launch, so that their numbers fit its arguments
_CPU_RUN = 2048


def add_to_boxes(driver: Driver, whole: Value, boxes: Sequence[Box], sources: Sequence[Value]) -> None:
    """In order and in place. Each source has the array's dtype, broadcasts to its box, and lies in other memory."""
    for k in range(0, len(boxes), _MOST_BOXES):
        _launch(driver, whole, boxes[k : k + _MOST_BOXES], sources[k : k + _MOST_BOXES])


def _launch(driver: Driver, whole: Value, boxes: Sequence[Box], sources: Sequence[Value]) -> None:
    dtype, sides = whole.dtype, list(zip(*boxes, strict=True))
    corner = [min(low for low, _ in side) for side in sides]
    shape = [max(high for _, high in side) - start for side, start in zip(sides, corner, strict=True)]
    region = restrided(whole, shape, whole.steps, sum(a * b for a, b in zip(corner, whole.steps, strict=True)))
    strides = [layout_of(each).steps_over(whole.ndim) for each in sources]
    *outer, last = axes_of(shape, [whole.steps, *strides])
    geometry = Geometry(driver, ["whole"], [*outer, last])  # each source is addressed from its own box
    geometry.array("whole", 0, dtype)
    geometry.offset("whole_step", last.steps[0])
    geometry.counts(rows=size_of(outer), count=last.length)
    additions = []
    for j, (box, steps) in enumerate(zip(boxes, strides, strict=True)):
        geometry.array(f"source{j}", j + 1, dtype)
        *leading, (low, high, step) = [
            [
                geometry.offset(f"{name}{j}_{k}", number)
                for name, number in {"low": low - corner[k], "high": high - corner[k], "step": steps[k]}.items()
            ]
            for k, (low, high) in enumerate(box)
        ]
        is_inside = " && ".join(f"{a} <= (Offset)at_{k} && (Offset)at_{k} < {b}" for k, (a, b, _) in enumerate(leading))
        row = " + ".join(f"((Offset)at_{k} - {a}) * {each}" for k, (a, _, each) in enumerate(leading))
        additions.append(f"ADD_TO_BOX(source{j}, {is_inside or 1}, {row or 0}, {step}, {low}, {high})")
    library, run = Library(), _CPU_RUN if driver.on_cpu else 1
    parts = {
        "add": library.row("add", dtype, dtype, dtype),
        "locate_row": geometry.locate("row", outer, [max(len(outer), 1)]),
        "additions": "\n".join(additions),
    }
    items = size_of(outer) * -(-last.length // run)
    geometry.finish("boxes", library, parts, items, element_macros(dtype), RUN=run)(region, *sources)
