"""The two primitives that make sharded values: one moves a value, and one makes each block where it belongs."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from eager._core.convert import hold, operand
from eager._core.dispatch import Primitive
from eager._core.memory import retain
from eager._core.sharded import layout_of
from eager._core.value import Value, spec
from eager._kernels.pointwise import astype
from eager.distributed.layout import Box, Layout, Shape, grid_of, shape_of
from eager.distributed.resharding import assembled, constant, once_each, pieces_of, whole

_SLAB = 1 << 18  # elements that are made at once, which bounds the temporaries


class Move(NamedTuple):
    """The parameters of ``move``. None stands for dense. It addresses the last ``ndim`` axes."""

    goal: Layout | None
    origin: Layout | None
    ndim: int

    def outcome(self, now: Layout | None) -> Layout | None:
        """The goal, but with the axes that a ``vmap`` hides still sharded wherever the goal leaves room."""
        if now is None or (self.goal is not None and self.goal.mesh != now.mesh):
            return self.goal
        goal = self.goal or Layout(now.mesh, (None,) * len(now.splits))
        seen = now.seen_with(self.ndim).splits
        splits = tuple(split if own is None else None for split, own in zip(now.splits, seen, strict=True))
        if self.goal is None and not any(splits):
            return None
        return goal.filled_from(Layout(now.mesh, splits, tuple(i for i in now.veiled if splits[i])))


class Reshard(Primitive):
    def infer(self, operands: list[Value], params: Move) -> Value:
        return spec(operands[0].shape, operands[0].dtype)

    def axes(self, operands: list[Value], params: Move) -> tuple[tuple[str, ...], str]:
        return ("",), ""

    def layout(self, operands: list[Value], params: Move) -> Layout | None:
        return params.outcome(layout_of(operands[0]))

    def kernel(self, operands: list[Value], params: Move) -> Value:
        (value,), now, goal = operands, layout_of(operands[0]), self.layout(operands, params)
        if goal is None or (now is not None and now.mesh != goal.mesh):
            value = whole(value)
        if value.weak:
            value = astype(value, params=value.dtype)
        if goal is None:
            return retain(value)
        return assembled(value, goal, once_each(retain, pieces_of(value, grid_of(goal.mesh), goal.splits)))

    def vjp(
        self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], params: Move
    ) -> list[Value]:
        # Within a mesh the cotangent stays as it is until something needs it otherwise.
        stays = params.origin is not None and (params.goal is None or params.goal.mesh == params.origin.mesh)
        return [cotangent if stays else conformed(cotangent, params.origin)]


class Recipe(NamedTuple):
    """``make(box, *operands)`` gives that block of the result, after any leading axes of the operands."""

    make: Callable[..., Value]
    shape: Shape
    dtype: Any
    layout: Layout


def _slabs(box: Box) -> Iterator[Box]:
    size = math.prod(shape_of(box))
    if size <= _SLAB:
        yield box
        return
    axis = next(i for i, length in enumerate(shape_of(box)) if length > 1)
    start, stop = box[axis]
    step = max(_SLAB * (stop - start) // size, 1)
    for first in range(start, stop, step):
        yield from _slabs((*box[:axis], (first, min(first + step, stop)), *box[axis + 1 :]))


class Blockwise(Primitive):
    """A new value of which each rank makes only its block. Each operand has one axis of its own, as a key does."""

    def infer(self, operands: list[Value], params: Recipe) -> Value:
        return spec((*operands[0].shape[:-1], *params.shape), params.dtype)

    def axes(self, operands: list[Value], params: Recipe) -> tuple[tuple[str, ...], str]:
        return ("*",) * len(operands), "*" * len(params.shape)

    def layout(self, operands: list[Value], params: Recipe) -> Layout:
        return params.layout

    def kernel(self, operands: list[Value], params: Recipe) -> Value:
        model, grid = self.result_spec(operands, params), grid_of(params.layout.mesh)
        inputs = list(map(whole, operands))

        def piece(box: Box) -> Value:
            if math.prod(shape_of(box)) <= _SLAB:
                return params.make(box, *inputs)
            shape = (*operands[0].shape[:-1], *shape_of(box))
            block = hold(astype(constant(0, shape, model), params=model.dtype))
            for slab in _slabs(box):
                place = [
                    slice(start - corner, stop - corner) for (start, stop), (corner, _) in zip(slab, box, strict=True)
                ]
                block[(..., *place)] = hold(params.make(slab, *inputs))
            return operand(block)

        boxes = [grid.box(params.layout.splits, params.shape, place) for place in grid.local]
        return assembled(model, params.layout, once_each(piece, boxes))


move = Reshard("reshard", linear=1)
blockwise = Blockwise("blockwise", differentiable=False)
move.distributes = blockwise.distributes = True


def conformed(value: Value, layout: Layout | None) -> Value:
    """``value`` in a layout, or dense for None. Axes that a ``vmap`` hides stay as they are."""
    now = layout_of(value)
    goal, seen = (each and each.seen_with(value.ndim) for each in (layout, now))
    return value if goal == seen else move(value, params=Move(goal, seen, value.ndim))


def with_all_examples(batch: Value) -> Value:
    """A batch whose first axis is whole on every rank."""
    if (now := layout_of(batch)) is None:
        return batch
    return conformed(batch, Layout(now.mesh, tuple(None if each == -batch.ndim else each for each in now.splits)))


def placed(value: Value, layout: Layout | None) -> Value:
    """The same by work on the pieces, for a value that no transform follows."""
    return value if layout_of(value) == layout else move.kernel([value], Move(layout, None, value.ndim))
