"""For a library that is built on ``eager``, as the faces in ``eager.compat`` are.

Such a library has a subclass of Tensor with conventions of its own. Its functions take plain views of their arguments,
call ``eager``, and give the results its class.

>>> class Metres(eager.Tensor): ...
>>> length = eager.extend.copy_as(eager.ones(2), Metres)
>>> plain = eager.extend.view_as(length, eager.Tensor)
>>> plain += 1
>>> type(length).__name__, length.tolist()
('Metres', [2.0, 2.0])
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np

from eager._core import dispatch, ref, traits, trees
from eager._core.convert import hold, operand
from eager._core.device import device_number
from eager._core.exports import publish
from eager._core.layout import as_dtype, as_shape
from eager._core.parameter import twin_of
from eager._core.tensor import Tensor
from eager._core.value import spec
from eager.ir.folding import is_withheld
from eager.ir.tracing import Tracing
from eager.transforms.imperative import move_grad
from eager.transforms.reverse import weighted_vjp

__all__ = [
    "NeedsData", "Spec", "copy_as", "eval_shape", "flat_vjp", "has_data", "in_graph", "in_transform", "is_scalar",
    "is_tracked", "leaves", "map_leaves", "matching_leaves", "move", "owner", "unflatten", "unrecorded", "view_as",
]  # fmt: skip

_Kind = TypeVar("_Kind", bound=Tensor)


def view_as(x: Tensor, kind: type[_Kind]) -> _Kind:
    """A view of all of ``x`` as an instance of ``kind``. Writes and gradients pass, and no ``__init__`` runs."""
    return ref.alias(x, kind)


def copy_as(x: Tensor, kind: type[_Kind], like: Tensor | None = None) -> _Kind:
    """A copy of ``x`` as an instance of ``kind``, with the attributes of ``like``. No ``__init__`` runs.

    Gradients pass through it. It shares the memory of ``x`` until one of the two is written.
    """
    if not (isinstance(kind, type) and issubclass(kind, Tensor)):
        raise TypeError(f"copy_as: {kind!r} is no tensor class")
    twin: _Kind = twin_of(like, x, kind)  # type: ignore[arg-type]
    return twin


def owner(x: Tensor) -> Tensor:
    """The tensor whose elements a view shows, or ``x`` itself."""
    return traits.owner(x)


def is_scalar(x: Tensor) -> bool:
    """Whether ``x`` stands for one of NumPy's scalars, which cannot be written."""
    return traits.is_scalar(x)


def is_tracked(x: Tensor) -> bool:
    """Whether a derivative is following ``x`` now."""
    return traits.is_tracked(x)


def has_data(x: Tensor) -> bool:
    """Whether Python can see the elements of ``x``, which ``vmap`` and ``jit`` hide."""
    return not is_withheld(operand(x))


def move(x: Tensor, device: str) -> bool:
    """Take the owner of ``x`` to ``device``, in place. It cannot if a transform or NumPy has it, and returns False."""
    root = traits.owner(x)
    if traits.is_on_shared_memory(root):
        return False
    with dispatch.unrecorded():
        value = operand(ref.alias(root, Tensor).to_device(device))
    try:
        ref.relocate(root, value)
    except ValueError:
        return False
    move_grad(root)
    return True


def in_graph() -> bool:
    """Whether ``fuse`` or ``jit`` is recording this thread's operations."""
    return dispatch.recorder() is not None


def in_transform() -> bool:
    """Whether this thread is inside ``jit``, ``vmap``, ``grad`` or another transform. ``fuse`` is none."""
    active = dispatch.recorder()
    return bool(dispatch.thread_state().depth) or (active is not None and active.tracing)


def unrecorded() -> AbstractContextManager[None]:
    """A block that is outside any ``enable_grad``. Unlike ``no_grad``, it stops no transform's derivatives."""
    return dispatch.unrecorded()


def leaves(nest: Any) -> list[Any]:
    """What a nest of tuples, lists and dicts holds, in order. None is an empty nest."""
    return trees.leaves(nest)


def map_leaves(f: Callable[[Any], Any], nest: Any) -> Any:
    """``tree_map`` for one nest, at less cost."""
    return trees.tree_map(f, nest)


def unflatten(model: Any, items: Iterable[Any]) -> Any:
    """A nest like ``model``, with these leaves."""
    return trees.unflatten(model, items)


def matching_leaves(what: str, other: Any, nest: Any, *, prefix: bool = False) -> list[Any]:
    """The item of ``other`` for each leaf of ``nest``. With ``prefix`` one may stand for a whole branch."""
    return trees.matching_leaves(what, other, nest, prefix=prefix)


def flat_vjp(
    f: Callable[..., list[Any]], primals: Sequence[Tensor], weights: Sequence[Any]
) -> tuple[list[Tensor], Callable[[list[Tensor], bool], tuple[list[Tensor], list[Tensor]]]]:
    """``vjp`` of a function that gives a list, by ``primals`` and by the Parameters in ``weights``.

    ``pullback(cotangents, is_last)`` gives a list of gradients for each of the two. Its last call frees what was saved.
    """
    return weighted_vjp(f, primals, weights)


@dataclass(frozen=True)
class Spec:
    """All of a tensor but its elements. One that is sharded has a ``process_mesh`` and ``placements``."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    device: str = "cpu"
    process_mesh: Any = None
    placements: Any = None


class NeedsData(TypeError):
    """The function that ``eval_shape`` was given has asked for a tensor's elements."""


class _Outlining(Tracing):
    def refuse(self, value: object) -> NoReturn:
        raise NeedsData("eval_shape: the function needs the elements of a tensor")

    def tensor_for(self, leaf: Any) -> Any:
        if not isinstance(leaf, Spec):
            return leaf
        shape, dtype, layout = as_shape("eval_shape", leaf.shape), as_dtype(leaf.dtype), None
        if leaf.process_mesh is not None:
            from eager.distributed.layout import layout_for

            layout = layout_for("eval_shape", leaf.process_mesh, leaf.placements, shape, dtype)
        return hold(self.placeholder(spec(shape, dtype, device_number(leaf.device)), layout))


def _described(x: Any) -> Any:
    return Spec(tuple(x.shape), x.dtype, x.device, x.process_mesh, x.placements) if isinstance(x, Tensor) else x


def eval_shape(f: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """What ``f`` would return, with a Spec for each tensor. It gets a tensor for each Spec, and computes nothing.

    >>> eager.extend.eval_shape(lambda x: x @ x.T, eager.extend.Spec((2**20, 3), np.float32)).shape
    (1048576, 1048576)
    """
    outlining = _Outlining(captures=False)
    outer = dispatch.swap_recorder(outlining)
    try:
        args, kwargs = trees.tree_map(outlining.tensor_for, (args, kwargs))
        return trees.tree_map(_described, f(*args, **kwargs))
    finally:
        dispatch.swap_recorder(outer)
        outlining.end()


__dir__ = publish(globals())
