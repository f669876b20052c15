"""Parameter: a named tensor that ``grad`` can differentiate without its being an argument."""

import copyreg
from collections.abc import Iterable
from typing import Any, Self

from eager._core.convert import operand
from eager._core.device import device_numbered
from eager._core.dispatch import unrecorded
from eager._core.tensor import Tensor


class Parameter(Tensor):
    """A trainable tensor holding a copy of ``data``. ``grad(f, weights=[p])`` differentiates ``f`` by it.

    With ``requires_grad=False`` it is frozen: its gradient is zero. It hashes by identity.
    """

    __module__ = "eager"
    __hash__ = object.__hash__
    requires_grad = True  # so each has an attribute of its own, where a plain tensor has a property
    data: Any  # a property, from ``eager.methods.parameter_data``

    def __init__(
        self, data: Any, name: str | None = None, requires_grad: bool = True, *, device: str | None = None
    ) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"Parameter: name must be a string or None, not {type(name).__name__}")
        if not isinstance(requires_grad, bool):
            raise TypeError(f"Parameter: requires_grad must be True or False, not {requires_grad!r}")
        with unrecorded():
            super().__init__(data, device=device)
        self.name = name
        self.requires_grad = requires_grad


def twin_of(model: Tensor, data: Any, kind: Any = None) -> Any:
    """A tensor with the attributes of ``model``, and its class or ``kind``, holding ``data``. No ``__init__`` runs."""
    kind = kind or type(model)
    twin = kind.__new__(kind)
    Tensor.__init__(twin, data, device=device_numbered(operand(data).device))
    getattr(twin, "__dict__", {}).update(getattr(model, "__dict__", {}))
    return twin


class ParameterTuple(tuple[Parameter, ...]):
    """Parameters, each at most once and with different names. As an attribute of a Cell it registers them."""

    __module__ = "eager"
    __slots__ = ()

    def __new__(cls, parameters: Iterable[Parameter] = ()) -> Self:
        members = list({id(each): each for each in parameters}.values())
        names: set[str | None] = set()
        for each in members:
            if not isinstance(each, Parameter):
                raise TypeError(f"ParameterTuple: expected Parameters, not {type(each).__name__}")
            if each.name is not None and each.name in names:
                raise ValueError(f"ParameterTuple: two Parameters are named {each.name!r}")
            names.add(each.name)
        return super().__new__(cls, members)

    def __reduce__(self) -> tuple[Any, ...]:
        # Without the checks: attaching their Cells elsewhere may since have given two of them one name.
        return copyreg._reconstructor, (type(self), tuple, tuple(self))  # type: ignore[attr-defined]

    def clone(self, prefix: str, init: str = "same") -> Self:
        """Copies named ``<prefix>.<name>``, holding the ``"same"`` values, ``"zeros"`` or ``"ones"``."""
        if init not in ("same", "zeros", "ones"):
            raise ValueError(f'clone: init must be "same", "zeros" or "ones", not {init!r}')
        clones: list[Any] = [twin_of(each, each) for each in self]
        for i, each in enumerate(clones):
            each.name = f"{prefix}.{i if each.name is None else each.name}"
            if init != "same":
                with unrecorded():
                    each.fill(init == "ones")
        return type(self)(clones)
