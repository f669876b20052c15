"""Pickling a tensor, and loading it where its device or its mesh may not exist."""

import copyreg
import operator
import warnings
from typing import Any

from eager._core import traits
from eager._core.convert import hold, operand
from eager._core.dispatch import unrecorded
from eager._core.host import peek, plain
from eager._core.tensor import Tensor


def _sharding(self: Tensor) -> Any:
    # In plain numbers and strings, so that it can be read where the mesh cannot exist.
    layout = traits.layout_in(self)
    return layout and (layout.mesh.mesh.tolist(), layout.mesh.dim_names, list(layout.shown))


def _resharded(x: Tensor, ranks: Any, names: list[str], splits: list[Any]) -> Tensor:
    from eager.distributed import ProcessMesh, reshard
    from eager.distributed.layout import Layout

    mesh = ProcessMesh(ranks, names)
    return reshard(x, mesh, Layout(mesh, tuple(splits)).placements(x.ndim))


def _restored(data: Any, device: str = "cpu", sharding: Any = None) -> Tensor:
    x = Tensor(data, device="cpu")
    try:
        x = x if sharding is None else _resharded(x, *sharding)
    except ValueError as error:
        warnings.warn(f"a sharded tensor was loaded whole: {error}", RuntimeWarning, stacklevel=3)
    try:
        return x.to_device(device)
    except (RuntimeError, ValueError, TypeError) as error:
        warnings.warn(f"a tensor from {device} was loaded on the CPU: {error}", RuntimeWarning, stacklevel=3)
        return x


def reduce(self: Tensor) -> tuple[Any, ...]:
    # Stored pickles name only public classes and the standard library, so they outlive any refactoring.
    if traits.is_scalar(self):
        return operator.getitem, (hold(operand(self)), ())
    with unrecorded():
        data = peek(plain(operand(self), "pickling")).copy()
    state = (data, getattr(self, "__dict__", None), str(self.device), _sharding(self))
    return copyreg.__newobj__, (type(self),), state  # type: ignore[attr-defined]


def set_state(self: Tensor, state: Any) -> None:
    if isinstance(state, tuple):
        data, state, *place = state
        Tensor.__init__(self, _restored(data, *place))
    if state:
        self.__dict__.update(state)
