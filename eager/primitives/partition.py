"""Partial sorting along the last axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.value import Value, spec
from eager.primitives.hosted import Hosted
from eager.primitives.ordering import argsort


class Argpartition(Hosted):
    """An order that is right at the places that its parameter lists. A device sorts the whole axis."""

    def infer(self, operands: list[Value], places: tuple[int, ...]) -> Value:
        return spec(operands[0].shape, np.int64)

    def axes(self, operands: list[Value], places: tuple[int, ...]) -> tuple[tuple[str, ...], str]:
        return ("*",), "*"

    def kernel(self, operands: list[Value], places: tuple[int, ...]) -> Any:
        return argsort.compute(operands[0], params=-1) if operands[0].device else super().kernel(operands, places)

    def on_host(self, arrays: Sequence[NDArray[Any]], places: tuple[int, ...]) -> Any:
        return arrays[0].argpartition(np.array(places, np.intp))


argpartition = Argpartition("argpartition", differentiable=False)
