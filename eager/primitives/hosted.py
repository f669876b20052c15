"""Primitives whose kernel is a Python function on ndarrays, such as a call to LAPACK."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eager._core.callback import Hosted
from eager._core.convert import hold, operand
from eager._core.dtypes import common_dtype
from eager._core.value import Value, spec
from eager.primitives.helpers import scale
from eager.primitives.values import conjugate

__all__ = ["Elementwise", "Hosted", "OneAtATime", "batch_shape"]


def batch_shape(operands: Sequence[Any], ranks: Sequence[int]) -> tuple[int, ...]:
    """The leading axes that ``vmap`` has given operands of these ranks."""
    shapes = [x.shape[: x.ndim - rank] for x, rank in zip(operands, ranks, strict=True) if x.ndim > rank]
    return np.broadcast_shapes(*shapes) if shapes else ()


class OneAtATime(Hosted):
    """Its function knows no batches, and is called for each example.

    Its parameter has the operands' ``ranks``, the results' ``specs``, and ``compute(arrays)``, which lists the results.
    """

    def infer(self, operands: list[Value], call: Any) -> tuple[Value, ...]:
        batch = batch_shape(operands, call.ranks)
        return tuple(spec((*batch, *each.shape), each.dtype) for each in call.specs)

    def axes(self, operands: list[Value], call: Any) -> Any:
        return tuple("*" * rank for rank in call.ranks), tuple("*" * each.ndim for each in call.specs)

    def on_host(self, arrays: Sequence[NDArray[Any]], call: Any) -> Any:
        if not (batch := batch_shape(arrays, call.ranks)):
            return call.compute(arrays)
        pairs = zip(arrays, call.ranks, strict=True)
        batches = [np.broadcast_to(x, (*batch, *x.shape[x.ndim - rank :])) for x, rank in pairs]
        results = [np.empty((*batch, *each.shape), each.dtype) for each in call.specs]
        for index in np.ndindex(*batch):
            for result, each in zip(results, call.compute([x[(*index, ...)] for x in batches]), strict=True):
                result[index] = each
        return results


class Elementwise(Hosted):
    """An elementwise function of ndarrays, whose result has the dtype that its operands promote to.

    A slope is a function of the result and the operands, as tensors. Where it is a text, a derivative raises that.
    """

    saves_result = True

    def __init__(self, name: str, function: Callable[..., Any], *slopes: Callable[..., Any] | str) -> None:
        super().__init__(name)
        self.function, self.slopes = function, slopes

    def of(self, *arrays: Any) -> Any:
        """The function on tensors."""
        found = self(*map(operand, arrays))
        return hold(found, not found.ndim)

    def infer(self, operands: list[Value], params: None) -> Value:
        return spec(np.broadcast_shapes(*[x.shape for x in operands]), common_dtype(*[x.dtype for x in operands]))

    def axes(self, operands: list[Value], params: None) -> tuple[tuple[str, ...], str]:
        return ("",) * len(operands), ""

    def on_host(self, arrays: Sequence[NDArray[Any]], params: None) -> Any:
        return self.function(*arrays)

    def _slope(self, index: int, operands: list[Value], result: Value) -> Value:
        if isinstance(slope := self.slopes[index], str):
            raise TypeError(f"{self.name} {slope}")
        return operand(slope(hold(result), *map(hold, operands)))

    def jvp(self, operands: list[Value], result: Value, tangents: list[Any], params: None) -> Value:
        terms = [scale(t, self._slope(i, operands, result)) for i, t in enumerate(tangents) if t is not None]
        return sum(terms[1:], terms[0])

    def vjp(self, operands: list[Value], result: Any, cotangent: Value, wanted: list[bool], params: None) -> list[Any]:
        return [
            scale(cotangent, conjugate(self._slope(i, operands, result))) if each else None
            for i, each in enumerate(wanted)
        ]
