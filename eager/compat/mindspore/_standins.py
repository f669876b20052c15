"""What a derivative follows in place of a face tensor: its plain form, or an integer tensor's carrier."""

from typing import Any

import eager
from eager.compat.mindspore import _integers
from eager.compat.mindspore._conventions import lifted_like, lowered, snapshot
from eager.extend import is_tracked


def followed(x: eager.Tensor) -> Any:
    """The plain floating tensor to differentiate for ``x``."""
    return _integers.new_carrier(x) if _integers.is_whole(x) else lowered(x)


def restored(model: eager.Tensor, stand_in: eager.Tensor) -> Any:
    """The face tensor that ``model`` becomes once a transform has put ``stand_in`` in place of ``followed(model)``."""
    if not _integers.is_whole(model):
        return lifted_like(model, stand_in)
    view = lifted_like(model, lowered(model))
    view._carrier = stand_in
    return view


def derivative(model: eager.Tensor, found: eager.Tensor) -> Any:
    """A gradient or a tangent of ``followed(model)``, as a face tensor of the model's dtype."""
    if not _integers.is_whole(model):
        return snapshot(lowered(found))
    made = snapshot(lowered(found.round().astype(model.dtype)))
    if is_tracked(found):
        made._carrier = _integers.only_slope(found)
    return made


def seed_like(model: eager.Tensor, given: Any) -> eager.Tensor:
    """``given`` in the shape and dtype of the plain tensor ``model``. MindSpore is lenient about both."""
    seed = lowered(given.astype(model.dtype)) if isinstance(given, eager.Tensor) else eager.array(given, model.dtype)
    if seed.size == model.size and seed.squeeze().shape == model.squeeze().shape:
        seed = seed.reshape(model.shape)
    return eager.broadcast_to(seed, model.shape).to_device(model.device)
