"""The trace that runs operations on sharded values, and the two primitives that make such values."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from eager._core.convert import hold, operand
from eager._core.dispatch import Primitive, Trace, is_sole, recorder
from eager._core.dtypes import is_complex
from eager._core.memory import retain
from eager._core.path import Path
from eager._core.sharded import install, layout_of
from eager._core.value import Value, spec
from eager._core.views import narrow
from eager._kernels.assign import viewing
from eager._kernels.pointwise import astype
from eager._kernels.reduce import Reduction
from eager.distributed.layout import Box, Layout, Shape, Splits, grid_of, shape_of
from eager.distributed.mesh import ProcessMesh
from eager.distributed.resharding import assembled, constant, once_each, pieces_of, rerouted, whole
from eager.distributed.rule import Decision, Task, decide, described

_SINGLE = np.dtype(np.float32)
_ELEMENTS = 8  # 0-d views that a value remembers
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
        hidden = [
            split if seen is None else None
            for split, seen in zip(now.splits, now.seen_with(self.ndim).splits, strict=True)
        ]
        if self.goal is None and not any(hidden):
            return None
        return Layout(goal.mesh, tuple(wanted or kept for wanted, kept in zip(goal.splits, hidden, strict=True)))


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
        return [cotangent if stays else engine.conformed(cotangent, params.origin)]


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


def _common_mesh(primitive: Primitive, layouts: list[Layout | None]) -> ProcessMesh | None:
    meshes = [layout.mesh for layout in layouts if layout is not None]
    for mesh in meshes[1:]:
        if mesh != meshes[0]:
            raise ValueError(
                f"{primitive.name}: the tensors are on different meshes, {meshes[0]} and {mesh}; move one with reshard"
            )
    return meshes[0] if meshes else None


def _decision(
    mesh: ProcessMesh, primitive: Primitive, params: Any, operands: list[Value], layouts: list[Any], result: Any
) -> Decision:
    if isinstance(result, tuple):
        everywhere = (None,) * mesh.ndim
        return Decision(
            (everywhere,) * len(operands), everywhere, everywhere, (Task(params, ()),) * len(grid_of(mesh).local)
        )
    given = tuple([described(x, layout and layout.splits) for x, layout in zip(operands, layouts, strict=True)])
    return decide(mesh, primitive, params, given, described(result, None))


def _run(primitive: Primitive, model: Value, task: Task, donate: bool, *pieces: Value) -> Any:
    """One rank's part of an operation."""
    if isinstance(primitive, Reduction) and pieces[0].size == 0:
        return astype(constant(primitive.identity(model.dtype), task.shape, model), params=model.dtype)
    if primitive is viewing and (task.idle or task.window):
        # The ranks' results are added up, and negative zero changes nothing, not even a zero's sign.
        blank = hold(constant(complex(-0.0, -0.0) if is_complex(model.dtype) else -0.0, task.shape, model))
        if not task.idle:
            parts = dict(task.window)
            place = [slice(*parts.get(axis, (None,))) for axis in range(-len(task.shape), 0)]
            blank[tuple(place)] = hold(viewing(pieces[0], params=task.params))
        return operand(blank)
    if task.idle:
        return pieces[0]
    for axis, part in task.window:
        if axis >= -pieces[1].ndim and pieces[1].shape[axis] != 1:
            pieces = (pieces[0], narrow(pieces[1], axis, *part))
    return primitive(*pieces, params=task.params, donate=donate)


class Sharding(Trace):
    """It lies beneath every transform and above the recorder. The core also calls the methods after ``interpret``."""

    def interpret(self, primitive: Any, operands: list[Any], params: Any, donate: bool, _: bool) -> Any:
        active: Any = recorder()
        if active is not None and active.tracing:
            return active.note(primitive, operands, params)
        if primitive.distributes:
            return primitive.kernel(operands, params)
        if primitive is not viewing or params.ndim or operands[0].ndim != params.rank:
            return self._split_up(primitive, operands, params, donate)
        # A 0-d view is read when it is made, so that one rank alone can then print it.
        known = operands[0].inner.elements
        if params not in known:
            known[params] = retain(self._split_up(primitive, operands, params, False))
            if len(known) > _ELEMENTS:
                del known[next(iter(known))]
        return known[params]

    def _split_up(self, primitive: Any, operands: list[Any], params: Any, donate: bool) -> Any:
        model, layouts = primitive.result_spec(operands, params), list(map(layout_of, operands))
        mesh = _common_mesh(primitive, layouts)
        assert mesh is not None
        decision, grid = _decision(mesh, primitive, params, operands, layouts, model), grid_of(mesh)
        if decision.final is None:
            return primitive(*map(whole, operands), params=params, donate=donate)
        if decision.widens:
            wide = [astype(x, params=_SINGLE) for x in operands]
            total = primitive(*wide, params=(*params[:2], _SINGLE) if isinstance(primitive, Reduction) else params)
            return astype(total, params=model.dtype)
        donations = self._donations(primitive, operands, decision) if donate else [False] * len(grid.local)
        columns = [pieces_of(x, grid, splits) for x, splits in zip(operands, decision.operands, strict=True)]
        if any(donations):
            # Replicas that share a piece may hand it over only if they make one and the same call.
            calls = {(task, *map(id, row)) for task, *row in zip(decision.tasks, *columns, strict=True)}
            firsts = [call[1] for call in calls]
            donations = [free and firsts.count(id(x)) == 1 for free, x in zip(donations, columns[0], strict=True)]
        pieces = once_each(lambda *row: _run(primitive, model, *row), decision.tasks, donations, *columns)
        if isinstance(model, tuple):
            layout = Layout(mesh, decision.final)
            return tuple(assembled(each, layout, [piece[i] for piece in pieces]) for i, each in enumerate(model))
        spares = [x.inner.spare if x.level else x for x in operands]
        spare = primitive(*spares, params=params) if not model.ndim and None not in spares else None
        if decision.final != decision.produced:
            pieces = once_each(retain, rerouted(grid, model.shape, pieces, decision.produced, decision.final))
        result = assembled(model, Layout(mesh, decision.final), pieces, spare)
        if any(donations):
            operands[0].inner.values.clear()  # the result is now their only owner, however long the caller keeps this
        return result

    @staticmethod
    def _donations(primitive: Primitive, operands: list[Any], decision: Decision) -> list[bool]:
        first = operands[0]
        # An integer power can fail on one rank's numbers after another has written its own.
        if not first.level or first.inner.layout.splits != decision.operands[0] or primitive.name.endswith("pow"):
            return [False] * len(decision.tasks)
        first.inner.resolved = first.inner.spare = None
        first.inner.elements.clear()
        return [is_sole(first.inner.values, i) for i in first.inner.index]

    def reveal(self, value: Any) -> Any:
        active = recorder()
        if active is not None and active.tracing:
            active.flush()  # which refuses
        return whole(value)

    def layout_after(self, primitive: Any, operands: list[Value], params: Any) -> Layout | None:
        """How an operation's result will be sharded."""
        if primitive.distributes:
            layout: Layout | None = primitive.layout(operands, params)
            return layout
        return self._foreseen(primitive, operands, list(map(layout_of, operands)), params)

    def layout_along(self, root: Value, layout: Layout, path: Path) -> Layout | None:
        layout = layout.seen_with(root.ndim)
        return layout if path.covers_all else self._foreseen(viewing, [root], [layout], path)

    def _foreseen(self, primitive: Any, operands: list[Value], layouts: list[Any], params: Any) -> Layout | None:
        mesh = _common_mesh(primitive, layouts)
        if mesh is None:
            return None
        final = _decision(mesh, primitive, params, operands, layouts, primitive.result_spec(operands, params)).final
        return None if final is None else Layout(mesh, final)

    def conformed(self, value: Value, layout: Layout | None) -> Value:
        """``value`` in a layout, or dense for None."""
        now = layout_of(value)
        goal, seen = (each and each.seen_with(value.ndim) for each in (layout, now))
        return value if goal == seen else move(value, params=Move(goal, seen, value.ndim))

    def split_like(self, cotangent: Value, layout: Layout) -> Value:
        """A cotangent, cut wherever its value was and it is not. Sums stay pending, so that each is made only once."""
        now = layout_of(cotangent) or Layout(layout.mesh, (None,) * len(layout.splits))
        if now.mesh != layout.mesh:
            return self.conformed(cotangent, layout)
        pairs = zip(now.splits, layout.seen_with(cotangent.ndim).splits, strict=True)
        splits: Splits = tuple(cut if type(cut) is int and type(own) is not int else own for own, cut in pairs)
        return cotangent if splits == now.splits else self.conformed(cotangent, Layout(now.mesh, splits))


engine = Sharding(differentiates=False)
install(engine)
