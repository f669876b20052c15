"""Parameter: a named tensor that ``grad`` can differentiate without its being an argument."""

from typing import Any

from eager._core.convert import operand
from eager._core.device import device_numbered
from eager._core.tensor import Tensor


class Parameter(Tensor):
    """A trainable tensor holding a copy of ``data``. ``grad(f, weights=[p])`` differentiates ``f`` by it.

    With ``requires_grad=False`` it is frozen: its gradient is zero. It hashes by identity.
    """

    __module__ = "eager"
    __hash__ = object.__hash__

    def __init__(
        self, data: Any, name: str | None = None, requires_grad: bool = True, *, device: str | None = None
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"Parameter: name must be a string or None, not {type(name).__name__}")
        if not isinstance(requires_grad, bool):
            raise TypeError(f"Parameter: requires_grad must be True or False, not {requires_grad!r}")
        super().__init__(data, device=device)
        self.name = name
        self.requires_grad = requires_grad


def twin_of(model: Tensor, data: Any) -> Tensor:
    """A tensor of the class and with the attributes of ``model``, holding ``data``. No subclass ``__init__`` runs."""
    twin = type(model).__new__(type(model))
    Tensor.__init__(twin, data, device=device_numbered(operand(data).device))
    getattr(twin, "__dict__", {}).update(getattr(model, "__dict__", {}))
    return twin
