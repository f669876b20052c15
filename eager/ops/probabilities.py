"""The softmax along an axis, in plain operations and as one primitive for the CPU."""

from typing import Any

import numpy as np

from eager._core import traits
from eager._core.convert import hold, operand, result
from eager._core.dispatch import Primitive
from eager._core.layout import axis_index
from eager._core.memory import fresh
from eager._core.tensor import Tensor
from eager._core.value import Value, spec
from eager._kernels.softmax import FromResult, softmax_into
from eager.api.arithmetic import where
from eager.primitives.elementwise import exp
from eager.primitives.helpers import scale
from eager.primitives.values import repeated_to
from eager.transforms.reverse import stop_gradient


def shifted(x: Tensor, axis: int) -> Tensor:
    """``x`` less its maximum, which changes no softmax and keeps ``exp`` from overflowing."""
    if not x.size:
        return x
    top: Tensor = stop_gradient(x).max(axis, keepdims=True)
    return x - top


def _plainly(x: Tensor, axis: int, masked: bool) -> Tensor:
    if masked and x.size:
        top = stop_gradient(x).max(axis, keepdims=True)
        powers = exp(x - where(blank := top == -np.inf, 0, top))
        found: Tensor = powers / (powers.sum(axis, keepdims=True) + blank)
        return found
    powers = exp(shifted(x, axis))
    return powers / powers.sum(axis, keepdims=True)


class _OfRows:
    def infer(self, operands: list[Value], masked: bool) -> Value:
        first, last = operands[0].shape, operands[-1].shape
        return spec(first if first == last else np.broadcast_shapes(first, last), np.float32)

    def axes(self, operands: list[Value], masked: bool) -> tuple[tuple[str, ...], str]:
        return ("*",) * len(operands), "*"

    def kernel(self, operands: list[Value], masked: bool) -> Value:
        out = fresh(self.infer(operands, masked).shape, np.float32, 0)
        softmax_into(bool(masked), out, *[repeated_to(each, out.shape, np.float32) for each in operands])
        return out


class _Softmax(_OfRows, FromResult):
    """Of float32 on the CPU, along the last axis. Its Jacobian is symmetric, so one product serves both modes."""

    def jvp(self, operands: list[Value], result: Value, tangents: list[Value], masked: bool) -> Value:
        return _product(result, tangents[0])

    def vjp(self, operands: Any, result: Value, cotangent: Value, wanted: list[bool], masked: bool) -> list[Value]:
        return [_product(result, cotangent)]


class _Product(_OfRows, Primitive):
    """Of that Jacobian, from the softmax, and a vector."""

    def decompose(self, operands: list[Value], masked: bool) -> Value:
        y, vector = map(hold, operands)
        return operand(scale(y, vector - scale(y, vector).sum(-1, keepdims=True)))


_softmax, _product = _Softmax("softmax"), _Product("softmax_grad")


def softmax_along(x: Tensor, axis: int, masked: bool = False) -> Tensor:
    """If it is ``masked``, a line that is all -inf gives zeros."""
    suits = x.dtype == np.float32 and x.device == "cpu" and traits.layout_in(x) is None
    if suits and isinstance(axis, int) and x.ndim and axis_index("softmax", axis, x.ndim) == x.ndim - 1:
        return result(_softmax(operand(x), params=masked))
    return _plainly(x, axis, masked)
