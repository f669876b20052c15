"""A sharded value as a dense one that holds only this process's pieces, which is what a loop's stack can keep.

Such a value differs from rank to rank, so it must go straight onto a stack and straight back. It is padded to one
shape, so that all ranks still record the same program and give their stacks the same numbers.
"""

from typing import Any, NamedTuple

from eager._core.dispatch import Primitive
from eager._core.functions import join
from eager._core.memory import retain
from eager._core.sharded import layout_of
from eager._core.value import Value, spec
from eager._core.views import narrow
from eager.distributed.job import collectives
from eager.distributed.layout import Layout, Shape, grid_of, replicas_of, shape_of
from eager.distributed.resharding import assembled, constant, padded, pieces_of, whole


class Stowage(NamedTuple):
    layout: Layout
    shape: Shape

    @property
    def chunk(self) -> Shape:
        """The shape of the first piece, than which none is larger."""
        mesh = self.layout.mesh
        return shape_of(grid_of(mesh).box(self.layout.splits, self.shape, (0,) * mesh.ndim))

    @property
    def stowed_shape(self) -> Shape:
        count = 1 if collectives.is_job else len(replicas_of(self.layout).firsts)
        return (count * self.chunk[0], *self.chunk[1:])


class _Stowing(Primitive):
    def axes(self, operands: list[Value], params: Stowage) -> tuple[tuple[str, ...], str]:
        return ("*" * len(params.shape),), "*" * len(params.shape)

    def vjp(
        self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], params: Stowage
    ) -> list[Value]:
        # They only occur as a pair, whose product is the identity.
        return [(unstow if self is stow else stow)(cotangent, params=params)]


class Stow(_Stowing):
    def infer(self, operands: list[Value], params: Stowage) -> Value:
        return spec((*operands[0].shape[: -len(params.shape)], *params.stowed_shape), operands[0].dtype)

    def layout(self, operands: list[Value], params: Stowage) -> None:
        return None

    def kernel(self, operands: list[Value], params: Stowage) -> Value:
        (value,), layout, now = operands, params.layout, layout_of(operands[0])
        value = whole(value) if now is not None and now.mesh != layout.mesh else value
        pieces, chunks = pieces_of(value, grid_of(layout.mesh), layout.splits), []
        for first in replicas_of(layout).firsts:
            piece = pieces[first]
            for axis, length in enumerate(params.chunk, -len(params.shape)):
                piece = piece if piece.shape[axis] == length else padded(piece, axis, 0, length - piece.shape[axis])
            chunks.append(piece)
        if not chunks:
            return constant(0, self.infer(operands, params).shape, value)
        return retain(chunks[0]) if len(chunks) == 1 else join(chunks, -len(params.shape), False)


class Unstow(_Stowing):
    def infer(self, operands: list[Value], params: Stowage) -> Value:
        return spec((*operands[0].shape[: -len(params.shape)], *params.shape), operands[0].dtype)

    def layout(self, operands: list[Value], params: Stowage) -> Layout:
        return params.layout

    def kernel(self, operands: list[Value], params: Stowage) -> Value:
        assert layout_of(operands[0]) is None, "what comes off a stack is dense"
        layout, grid, pieces = params.layout, grid_of(params.layout.mesh), []
        firsts, index = replicas_of(layout)
        for k, first in enumerate(firsts):
            piece, start = operands[0], k * params.chunk[0]
            lengths = shape_of(grid.box(layout.splits, params.shape, grid.local[first]))
            for axis, length in enumerate(lengths, -len(lengths)):
                piece, start = narrow(piece, axis, start, start + length), 0
            pieces.append(retain(piece))
        return assembled(self.result_spec(operands, params), layout, [pieces[i] for i in index])


stow, unstow = Stow("stow", linear=1), Unstow("unstow", linear=1)
stow.distributes = unstow.distributes = True
