"""Raising an error that depends on data, also where a transform hides the data."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from eager._core.value import Value, spec
from eager.primitives.hosted import Hosted

Refusal = tuple[type[Exception], str]


class Refuse(Hosted):
    """Raises if any of its flags is set, and otherwise returns them. A plan keeps it only if its result is used."""

    def infer(self, operands: list[Value], refusal: Refusal) -> Value:
        return spec(operands[0].shape, bool)

    def axes(self, operands: list[Value], refusal: Refusal) -> tuple[tuple[str, ...], str]:
        return ("",), ""

    def on_host(self, arrays: Sequence[NDArray[Any]], refusal: Refusal) -> Any:
        if arrays[0].any():
            raise refusal[0](refusal[1])
        return arrays[0]


refuse = Refuse("refuse", differentiable=False, checks_data=True)
