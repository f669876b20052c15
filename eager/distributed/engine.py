"""The trace that runs operations on sharded values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from eager._core.convert import hold, operand
from eager._core.dispatch import Primitive, Trace, is_sole, recorder
from eager._core.dtypes import is_complex
from eager._core.memory import retain
from eager._core.path import Path
from eager._core.sharded import install, layout_of
from eager._core.tensor import Tensor
from eager._core.value import Value
from eager._core.views import narrow
from eager._kernels.assign import viewing
from eager._kernels.pointwise import astype
from eager._kernels.reduce import Reduction
from eager._kernels.stacks import pop, push
from eager.distributed import programs
from eager.distributed.gradients import finished
from eager.distributed.halos import fetched
from eager.distributed.job import collectives
from eager.distributed.layout import Layout, Splits, grid_of
from eager.distributed.mesh import ProcessMesh
from eager.distributed.moves import conformed, with_all_examples
from eager.distributed.placements import Replicate
from eager.distributed.recording import records_pieces
from eager.distributed.resharding import assembled, constant, once_each, pieces_of, rerouted, whole
from eager.distributed.rule import Decision, Task, decide, described
from eager.distributed.stowing import Stowage, stow, unstow
from eager.distributed.tensors import dtensor_from_fn

_SINGLE = np.dtype(np.float32)
_ELEMENTS = 8  # 0-d views that a value remembers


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
    if primitive is push or primitive is pop:
        return Decision((), (), None, ())  # a stack's number is a place in one process's memory, so it is never cut
    if isinstance(result, tuple):
        everywhere = (None,) * mesh.ndim
        return Decision(
            (everywhere,) * len(operands), everywhere, everywhere, (Task(params, ()),) * len(grid_of(mesh).local)
        )
    given = tuple([described(x, layout) for x, layout in zip(operands, layouts, strict=True)])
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
        if active is not None and active.tracing and not records_pieces():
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
        for halo in decision.halos:
            columns[halo.operand] = fetched(grid, halo, columns[halo.operand])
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
        result = assembled(model, Layout(mesh, decision.final, decision.veiled), pieces, spare)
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
        decision = _decision(mesh, primitive, params, operands, layouts, primitive.result_spec(operands, params))
        return None if decision.final is None else Layout(mesh, decision.final, decision.veiled)

    conformed = staticmethod(conformed)
    with_all_examples = staticmethod(with_all_examples)
    finished = staticmethod(finished)
    result_types = staticmethod(programs.result_types)
    local_form = staticmethod(programs.local_form)
    run_program = staticmethod(programs.run)

    def meet(self, purpose: str) -> None:
        """End the job unless all ranks are here."""
        collectives.exchange(None, purpose)

    def push(self, stack: Value, value: Value, kind: Value) -> Value:
        """A stack with a value of a type that is cut, of which each rank keeps its own piece."""
        stowed = stow(value, params=Stowage(layout_of(kind), kind.shape))
        pushed: Value = push(stack, stowed, params=(kind.ndim, kind.device))
        return pushed

    def pop(self, stack: Value, kind: Value) -> tuple[Value, Value]:
        stowage = Stowage(layout_of(kind), kind.shape)
        beneath, top = pop(stack, params=(stowage.stowed_shape, kind.dtype, kind.device, False))
        return beneath, unstow(top, params=stowage)

    def made_like(self, make: Callable[..., Tensor], model: Tensor, options: dict[str, Any]) -> Tensor:
        """``make(**options)``, cut as ``model`` is, for ``zeros_like`` and its kin."""
        placements = [Replicate() if each.is_partial() else each for each in model.placements]
        return dtensor_from_fn(make, model.process_mesh, placements, **options)

    def split_like(self, cotangent: Value, layout: Layout) -> Value:
        """A cotangent, cut wherever its value was and it is not. Sums stay pending, so that each is made only once."""
        now = layout_of(cotangent) or Layout(layout.mesh, (None,) * len(layout.splits))
        if now.mesh != layout.mesh:
            return conformed(cotangent, layout)
        pairs = zip(now.splits, layout.seen_with(cotangent.ndim).splits, strict=True)
        splits: Splits = tuple(cut if type(cut) is int and type(own) is not int else own for own, cut in pairs)
        return cotangent if splits == now.splits else conformed(cotangent, Layout(now.mesh, splits))


engine = Sharding(differentiates=False)
install(engine)
